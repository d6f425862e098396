//! The keys and tokens of one boot, and the clients' configurations that use them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::NODE_NAME;
use crate::tools::run;

/// Writes the host's side into `state`, and the guest's into the tree at `root`.
pub fn generate(state: &Path, root: &Path, ssh_port: u16, api_port: u16) -> Result<()> {
    for folder in ["etc/kubernetes/pki", "etc/ssh", "root/.kube"] {
        fs::create_dir_all(root.join(folder))?;
    }
    for_ssh(state, &root.join("etc/ssh"), ssh_port)?;
    for_kubernetes(state, root, api_port)
}

fn for_ssh(state: &Path, guest: &Path, port: u16) -> Result<()> {
    let new_key = |path: &Path| {
        run(Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-C", "", "-f"])
            .arg(path))?;
        anyhow::Ok(fs::read_to_string(path.with_extension("pub"))?)
    };
    fs::write(guest.join("authorized_keys"), new_key(&state.join("ssh_key"))?)?;
    fs::write(state.join("known_hosts"), format!("* {}", new_key(&guest.join("host_key"))?))?;
    let config = include_str!("files/ssh_config")
        .replace("@DIR@", &state.to_string_lossy())
        .replace("@PORT@", &port.to_string());
    Ok(fs::write(state.join("ssh_config"), config)?)
}

fn for_kubernetes(state: &Path, root: &Path, port: u16) -> Result<()> {
    let pki = root.join("etc/kubernetes/pki");
    let openssl = |args: &str| run(Command::new("openssl").args(args.split(' ')).current_dir(&pki));
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365";
    openssl(&format!("{request} -subj /CN=authority -keyout ca.key -out ca.crt"))?;
    // One certificate serves for the API server and the kubelet.
    openssl(&format!(
        "{request} -subj /CN=lab -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
         -keyout lab.key -out lab.crt -addext subjectAltName=IP:127.0.0.1,IP:10.0.2.15,\
         IP:10.96.0.1,DNS:localhost,DNS:{NODE_NAME},DNS:kubernetes.default.svc"
    ))?;
    openssl("ecparam -name prime256v1 -genkey -noout -out service-accounts.key")?;
    let authority = openssl("base64 -A -in ca.crt")?;

    let (admin, node) = (openssl("rand -hex 16")?, openssl("rand -hex 16")?);
    let (admin, node) = (admin.trim(), node.trim());
    let tokens =
        format!("{admin},admin,1,system:masters\n{node},system:node:{NODE_NAME},2,system:nodes\n");
    fs::write(pki.join("tokens.csv"), tokens)?;

    let kubeconfig = |port: u16, token: &str| {
        let server = format!("https://127.0.0.1:{port}");
        let cluster = json!({"server": server, "certificate-authority-data": authority.trim()});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        });
        format!("{config:#}\n")
    };
    fs::write(state.join("kubeconfig"), kubeconfig(port, admin))?;
    fs::write(root.join("root/.kube/config"), kubeconfig(443, admin))?;
    Ok(fs::write(root.join("etc/kubernetes/kubelet.conf"), kubeconfig(443, node))?)
}
