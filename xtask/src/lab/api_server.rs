//! A real etcd and kube-apiserver on the lab's own loopback, with no kubelet.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Lab, PATIENCE, new_uuid, wait_for};
use crate::tools::{debian, kubernetes};

pub const FOLDER: &str = "/run/lab/api";

/// Whose rights a kubeconfig has. `Guest` has none but those that a test grants to `guest`.
#[derive(Clone, Copy, Debug)]
pub enum User {
    Admin,
    Guest,
}

impl User {
    pub fn kubeconfig(self) -> String {
        format!("{FOLDER}/{self:?}.kubeconfig")
    }
}

/// Fetches etcd and the API server, and gives their paths. It does not need root.
pub fn prepare() -> Result<(PathBuf, PathBuf)> {
    kubernetes("kubectl")?;
    Ok((debian("bookworm", &["etcd-server"])?.join("usr/bin/etcd"), kubernetes("kube-apiserver")?))
}

impl Lab {
    /// Only a [`Lab::command`] can reach it.
    pub fn start_api_server(&self) -> Result<()> {
        self.start_api_server_with("")
    }

    /// `flags` are further ones for kube-apiserver, whose working folder is [`FOLDER`].
    pub fn start_api_server_with(&self, flags: &str) -> Result<()> {
        let (etcd, server) = prepare()?;
        self.sh(&format!(
            "mkdir {FOLDER}; openssl ecparam -name prime256v1 -genkey -noout -out {FOLDER}/accounts.key"
        ))?;
        let mut tokens = String::new();
        for (user, row) in [(User::Admin, "admin,1,system:masters"), (User::Guest, "guest,2")] {
            let token = new_uuid()?;
            tokens.push_str(&format!("{token},{row}\n"));
            let cluster = json!({"server": "https://127.0.0.1:6443", "certificate-authority": format!("{FOLDER}/apiserver.crt")});
            let config = json!({
                "clusters": [{"name": "lab", "cluster": cluster}],
                "users": [{"name": "lab", "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
                "current-context": "lab",
            });
            fs::write(self.path(user.kubeconfig()), config.to_string())?;
        }
        fs::write(self.path(format!("{FOLDER}/tokens.csv")), tokens)?;
        self.spawn(&format!("exec '{}' --data-dir=/var/lib/etcd", etcd.display()))?;
        // No controller would make the service account that admission wants for a pod.
        let script = format!(
            "cd {FOLDER}; echo $$ > pid; exec '{}' --etcd-servers=http://127.0.0.1:2379 \
             --cert-dir=. --bind-address=127.0.0.1 --advertise-address=192.0.2.1 \
             --endpoint-reconciler-type=none --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=lab \
             --service-account-key-file=accounts.key \
             --service-account-signing-key-file=accounts.key \
             --disable-admission-plugins=ServiceAccount {flags} > log 2>&1",
            server.display()
        );
        fs::write(self.path(format!("{FOLDER}/serve")), script)?;
        self.resume_api_server()
    }

    /// One that keeps [`Self::guests_requests`].
    pub fn start_audited_api_server(&self) -> Result<()> {
        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy",
            "rules": [{"level": "Metadata", "users": ["guest"]}],
            "omitStages": ["ResponseStarted", "ResponseComplete"],
        });
        fs::write(self.path("/run/lab/audit.json"), policy.to_string())?;
        self.start_api_server_with("--audit-policy-file=../audit.json --audit-log-path=audit.log")
    }

    /// The audit log's entry for each request that [`User::Guest`] has made.
    pub fn guests_requests(&self) -> Result<Vec<Value>> {
        crate::tracer::json_lines(&fs::read(self.path(format!("{FOLDER}/audit.log")))?)
    }

    /// Kills the API server, and leaves etcd as it is.
    pub fn kill_api_server(&self) -> Result<()> {
        self.sh(&format!("cd {FOLDER}; kill -KILL $(cat pid); rm log")).map(drop)
    }

    pub fn resume_api_server(&self) -> Result<()> {
        self.spawn(&format!("exec sh {FOLDER}/serve"))?;
        wait_for("the API server", PATIENCE, || {
            self.sh(&format!("grep -q 'Serving securely' {FOLDER}/log"))?;
            self.kubectl("get --raw /readyz")?;
            self.kubectl("get namespace default").map(drop)
        })
    }

    /// Starts the real kube-controller-manager with only these controllers, and gives its pid.
    pub fn start_controllers(&self, names: &str) -> Result<u32> {
        self.spawn(&format!(
            "exec '{}' --kubeconfig={} --leader-elect=false --secure-port=0 --controllers={names}",
            kubernetes("kube-controller-manager")?.display(),
            User::Admin.kubeconfig()
        ))
    }

    /// Runs kubectl as the administrator.
    pub fn kubectl(&self, arguments: &str) -> Result<String> {
        let (kubectl, config) = (kubernetes("kubectl")?, User::Admin.kubeconfig());
        let flags = format!("--kubeconfig={config} --cache-dir={FOLDER}/cache");
        self.sh(&format!("'{}' {flags} {arguments}", kubectl.display()))
    }

    pub fn create_objects(&self, objects: &[Value]) -> Result<()> {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(self.path(format!("{FOLDER}/objects.json")), list.to_string())?;
        self.kubectl(&format!("create --validate=false -f {FOLDER}/objects.json")).map(drop)
    }
}
