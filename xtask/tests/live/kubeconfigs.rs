//! termtrace takes the kubeconfigs that the real kubectl takes. Every made-up secret is `hunter2`.

mod stand_ins;

use std::ffi::OsStr;
use std::fs;
use std::process::Output;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;
use xtask::faults::until;
use xtask::lab::Lab;
use xtask::lab::api_server::{FOLDER as API, User};
use xtask::tools::kubernetes;
use xtask::tracer::{binary, json_lines};

use crate::collector;

/// The kubeconfig under test is `config` in this folder, beside the certificates.
const FOLDER: &str = "/run/lab/kubeconfigs";
const FLAG: &str = "--kubeconfig=kubeconfigs/config";

const CERTIFICATES: &str = "
    new='openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    $new -x509 -subj /CN=ca -keyout ca.key -out ca.crt
    for name in own other; do
        $new -x509 -subj /CN=own -addext subjectAltName=DNS:own.test -keyout $name.key -out $name.crt
        openssl x509 -in $name.crt -text | grep -q CA:TRUE
    done
    $new -x509 -subj /CN=leaf -addext subjectAltName=DNS:leaf.test -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -keyout leaf.key -out leaf.crt
    openssl genrsa -traditional -out pkcs1.key 2048
    openssl pkey -in pkcs1.key -out pkcs8.key
    openssl ecparam -name secp384r1 -genkey -out sec1.key
    openssl genpkey -algorithm ed25519 -out ed25519.key
    openssl ecparam -name secp521r1 -genkey -out p521.key
    admin='-subj /CN=admin/O=system:masters' issuer='-CA ca.crt -CAkey ca.key'
    for name in pkcs1 pkcs8 sec1 ed25519 p521; do
        openssl req -x509v1 $admin $issuer -key $name.key -out $name.crt ||
            openssl req -new $admin -key $name.key | openssl x509 -req $issuer -out $name.crt
        openssl x509 -in $name.crt -text | grep -q 'Version: 1'
    done
    $new -x509 $admin $issuer -addext basicConstraints=CA:FALSE -keyout v3.key -out v3.crt
";

struct Bench {
    lab: Lab,
    /// The administrator's.
    token: String,
    /// For the stand-ins. Its certificate is `cert.pem`.
    tls: TlsAcceptor,
}

impl Bench {
    fn start() -> Result<Self> {
        let lab = Lab::start()?;
        lab.sh(&format!("mkdir {FOLDER}; cd {FOLDER}; {CERTIFICATES}"))?;
        let serve = |name| format!("--tls-sni-cert-key={FOLDER}/{name}.crt,{FOLDER}/{name}.key");
        let (own, leaf) = (serve("own"), serve("leaf"));
        lab.start_api_server_with(&format!(
            "--client-ca-file={FOLDER}/ca.crt {own} {leaf}:leaf.test,misnamed.test"
        ))?;
        lab.kubectl("run web --image=app")?;
        let token = lab.kubectl("config view --raw -o jsonpath={..token}")?;
        // The stand-ins do not speak HTTP/2.
        let mut tls = collector::acceptor(&lab.path(FOLDER))?.config().as_ref().clone();
        tls.alpn_protocols.clear();
        Ok(Self { lab, token, tls: Arc::new(tls).into() })
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.lab.path(format!("{FOLDER}/{name}")), text)?)
    }

    fn sh(&self, script: &str) -> Result<String> {
        self.lab.sh(&format!("cd {FOLDER}; {script}"))
    }

    /// The fields of `cluster` are laid over those that lead straight to the API server.
    fn configure(&self, cluster: Value, user: Value) -> Result<()> {
        let authority = format!("{API}/apiserver.crt");
        let mut all =
            json!({"server": "https://127.0.0.1:6443", "certificate-authority": authority});
        all.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        let config = json!({
            "clusters": [{"name": "lab", "cluster": all}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        });
        self.write("config", config.to_string())
    }

    fn admin(&self) -> Value {
        json!({"token": self.token})
    }

    /// `words` are flags, and variables of the environment.
    fn run(&self, program: impl AsRef<OsStr>, verb: &str, words: &str) -> Result<Output> {
        let (flags, variables): (Vec<_>, Vec<_>) =
            words.split(' ').partition(|word| word.starts_with('-'));
        let path = format!("PATH={}", kubernetes("kubectl")?.parent().unwrap().display());
        let mut command = self.lab.command("env");
        command.args(["-i", "-C", "/run/lab", "HOME=/run/lab", &path]).args(variables).arg(program);
        Ok(command.args([verb, "pod/web", "-n", "default", "-o", "json"]).args(flags).output()?)
    }

    fn kubectl_takes(&self, words: &str) -> Result<bool> {
        Ok(self.run(kubernetes("kubectl")?, "get", words)?.status.success())
    }

    #[track_caller]
    fn both_take(&self, words: &str) -> Result<()> {
        let output = self.run(binary()?, "why", words)?;
        assert!(output.status.success(), "{words}: {output:?}");
        assert_eq!(json_lines(&output.stdout)?[0]["pod"]["name"], "web");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
        assert!(self.kubectl_takes(words)?, "kubectl refuses {words}");
        Ok(())
    }

    #[track_caller]
    fn termtrace_refuses(&self, words: &str, cause: &str) -> Result<()> {
        let output = self.run(binary()?, "why", words)?;
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains(cause), "{cause}: {output:?}");
        assert!(!format!("{output:?}").contains("hunter2"), "{output:?}");
        Ok(())
    }

    #[track_caller]
    fn both_refuse(&self, words: &str, cause: &str) -> Result<()> {
        assert!(!self.kubectl_takes(words)?, "kubectl takes it: {cause}");
        self.termtrace_refuses(words, cause)
    }
}

/// The cases share an API server, which takes longer to start than they take to run.
#[test]
fn what_kubectl_takes() -> Result<()> {
    let bench = Bench::start()?;
    files(&bench)?;
    addresses(&bench)?;
    proxies(&bench)?;
    server_certificates(&bench)?;
    client_certificates(&bench)?;
    tokens_and_plugins(&bench)?;
    oidc(&bench)
}

fn files(bench: &Bench) -> Result<()> {
    let yaml = bench.lab.kubectl("config view --raw")?;
    bench.write("config", format!("\u{feff}{}", yaml.replace('\n', "\r\n")))?;
    bench.both_take(FLAG)?;
    bench.write("empty", "")?;
    bench.write("unset", "current-context: \"\"\nclusters: null\n")?;
    bench.both_take(&format!("KUBECONFIG=gone::{FOLDER}/empty:{FOLDER}/unset:{FOLDER}/config"))?;
    bench.both_refuse("--kubeconfig=gone", "No such file")?;
    for kind in ["context", "cluster", "user"] {
        bench.both_refuse(&format!("{FLAG} --{kind}=x"), &format!("no {kind} named x"))?;
    }
    bench.write("config", yaml.replace("current-context: lab", ""))?;
    bench.both_take(&format!("{FLAG} --cluster=lab --user=lab"))?;
    bench.termtrace_refuses(FLAG, "no current context")?;

    let wrapped = bench.sh(&format!("base64 {API}/apiserver.crt"))?;
    bench.configure(
        json!({"certificate-authority": "", "certificate-authority-data": wrapped, "tls-server-name": ""}),
        json!({"token": bench.token, "tokenFile": "", "client-certificate": "", "client-key-data": ""}),
    )?;
    bench.both_take(FLAG)
}

fn addresses(bench: &Bench) -> Result<()> {
    let (kubectl, config) = (kubernetes("kubectl")?, User::Admin.kubeconfig());
    for (port, prefix) in [(8001, "/"), (8002, "/k8s/lab/")] {
        let flags = format!("--kubeconfig={config} --port={port} --api-prefix={prefix}");
        bench
            .lab
            .spawn(&format!("exec '{}' proxy {flags} > {FOLDER}/{port}", kubectl.display()))?;
        until(&bench.lab, &format!("grep Starting {FOLDER}/{port}"))?;
    }
    // The API server would refuse this token, so it cannot have been sent in the clear.
    bench.configure(json!({"server": "127.0.0.1:8001"}), json!({"token": "hunter2"}))?;
    bench.both_take(FLAG)?;
    bench.both_take("--server=localhost:8001")?;
    bench.configure(json!({"server": "http://127.0.0.1:8002/k8s/lab/"}), json!({}))?;
    bench.both_take(FLAG)
}

fn proxies(bench: &Bench) -> Result<()> {
    let open = stand_ins::socks_proxy(&bench.lab, None)?;
    let closed = stand_ins::socks_proxy(&bench.lab, Some("hunter2@:"))?;
    let http = stand_ins::http_proxy(&bench.lab)?;
    let https = stand_ins::https_proxy(&bench.lab, bench.tls.clone(), http.clone())?;
    bench.sh(&format!("cat {API}/apiserver.crt cert.pem > both.crt"))?;
    let through = |url: String| {
        let server = "https://kubernetes:1";
        let cluster =
            json!({"server": server, "proxy-url": url, "certificate-authority": "both.crt"});
        bench.configure(cluster, bench.admin())
    };
    for url in [
        format!("socks5://{open}"),
        format!("socks5://me:hunter2%40%3A@{closed}"),
        format!("http://me:hunter2@{http}"),
        format!("https://me:hunter2@{https}"),
    ] {
        through(url)?;
        bench.both_take(&format!("{FLAG} NO_PROXY=*"))?;
    }
    through(String::new())?;
    bench.both_take(&format!("{FLAG} HTTPS_PROXY=socks5://{open}"))?;
    through(format!("socks5://me:hunter2@{closed}"))?;
    bench.both_refuse(FLAG, "SOCKS error")?;
    through(format!("socks4://me:hunter2@{closed}"))?;
    bench.both_refuse(FLAG, "is not http://, https:// or socks5://")?;
    bench.configure(json!({}), bench.admin())?;
    bench.both_take(&format!("{FLAG} HTTPS_PROXY=http://127.0.0.1:1"))
}

fn server_certificates(bench: &Bench) -> Result<()> {
    let trust = |file: &str, name: &str| {
        let cluster = json!({"certificate-authority": file, "tls-server-name": name});
        bench.configure(cluster, bench.admin())
    };
    for (file, name) in [("own.crt", "own.test"), ("leaf.crt", "leaf.test")] {
        trust(file, name)?;
        bench.both_take(FLAG)?;
    }
    for (file, name, cause) in [
        ("other.crt", "own.test", "marked as a CA"),
        ("other.crt", "leaf.test", "UnknownIssuer"),
        ("leaf.crt", "misnamed.test", "not valid for name"),
        ("own.key", "own.test", "holds no PEM certificate"),
        ("gone.crt", "own.test", "No such file"),
    ] {
        trust(file, name)?;
        bench.both_refuse(FLAG, cause)?;
    }
    bench.both_take(&format!("{FLAG} --insecure-skip-tls-verify"))
}

fn client_certificates(bench: &Bench) -> Result<()> {
    let present = |certificate: &str, key: &str| {
        let (certificate, key) = (format!("{certificate}.crt"), format!("{key}.key"));
        bench.configure(json!({}), json!({"client-certificate": certificate, "client-key": key}))
    };
    for name in ["pkcs1", "pkcs8", "sec1", "ed25519", "v3"] {
        present(name, name)?;
        bench.both_take(FLAG)?;
    }
    present("v3", "sec1")?;
    bench.both_refuse(FLAG, "does not belong")?;
    present("p521", "p521")?;
    bench.termtrace_refuses(FLAG, "P-256, P-384 or Ed25519")?;

    let (certificate, key) = (bench.sh("base64 pkcs1.crt")?, bench.sh("base64 -w0 pkcs1.key")?);
    let mut user = plugin("exit 1");
    (user["client-certificate-data"], user["client-key-data"]) = (certificate.into(), key.into());
    bench.configure(json!({}), user.clone())?;
    bench.both_take(FLAG)?;
    user["client-key-data"] = "hunter2".into();
    bench.configure(json!({}), user)?;
    bench.both_refuse(FLAG, "client-key-data is not padded base64")
}

const EXEC_VERSION: &str = "client.authentication.k8s.io/v1";

fn plugin(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": EXEC_VERSION, "interactiveMode": "Never",
        "command": "/bin/sh", "args": ["-c", script],
    }})
}

fn tokens_and_plugins(bench: &Bench) -> Result<()> {
    bench.write("token", format!("{}\n", bench.token))?;
    for user in [json!({"tokenFile": "token"}), json!({"tokenFile": "token", "token": "hunter2"})] {
        bench.configure(json!({}), user)?;
        bench.both_take(FLAG)?;
    }
    let give = |status: Value| {
        let answer =
            json!({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": status});
        bench.configure(json!({}), plugin(&format!("echo >> {FOLDER}/runs; printf %s '{answer}'")))
    };
    let give_certificate = |name: &str| {
        let pem = |kind| bench.sh(&format!("cat {name}.{kind}"));
        give(json!({"clientCertificateData": pem("crt")?, "clientKeyData": pem("key")?}))
    };
    give(bench.admin())?;
    bench.both_take(FLAG)?;
    assert_eq!(bench.sh("wc -l < runs")?, "2", "termtrace and kubectl each run it once");
    give_certificate("v3")?;
    bench.both_take(FLAG)?;
    give_certificate("pkcs1")?;
    bench.termtrace_refuses(FLAG, "must give an X.509 v3 certificate")?;

    let mut absent = plugin("");
    (absent["exec"]["command"], absent["exec"]["installHint"]) = ("gone".into(), "Get it".into());
    for (user, cause) in [
        (plugin("echo hunter2"), "is not an ExecCredential"),
        (absent, "plugin gone: No such file or directory (os error 2): Get it"),
        (json!({"token": "hunter2\nhunter2"}), "line break"),
    ] {
        bench.configure(json!({}), user)?;
        bench.both_refuse(FLAG, cause)?;
        bench.both_take(&format!("{FLAG} --token={}", bench.token))?;
    }
    Ok(())
}

fn oidc(bench: &Bench) -> Result<()> {
    // A service account's token is a JWT that the API server takes, so it serves as the id-token.
    bench.lab.kubectl("create serviceaccount me")?;
    bench.lab.kubectl(
        "create clusterrolebinding me --clusterrole=cluster-admin --serviceaccount=default:me",
    )?;
    let id_token = bench.lab.kubectl("create token me")?;
    let address = stand_ins::identity_provider(&bench.lab, bench.tls.clone(), id_token)?;
    let expired = |refresh_token: &str| {
        let config = json!({
            "idp-issuer-url": format!("https://{address}"),
            "idp-certificate-authority": format!("{FOLDER}/cert.pem"),
            "client-id": "lab",
            // Its claims are {"exp":1}.
            "id-token": "e30.eyJleHAiOjF9.hunter2",
            "refresh-token": refresh_token,
        });
        bench.configure(json!({}), json!({"auth-provider": {"name": "oidc", "config": config}}))
    };
    let saved = || bench.sh("grep -o 'hunter2-[0-9]*' config");

    expired("hunter2-0")?;
    bench.both_take(&format!("{FLAG} --token={}", bench.token))?;
    bench.termtrace_refuses(&format!("{FLAG} PATH=/gone"), "running kubectl to refresh it")?;
    bench.both_take(FLAG)?;
    assert_eq!(saved()?, "hunter2-1");
    // An id-token that is still good needs no kubectl.
    bench.both_take(&format!("{FLAG} PATH=/gone"))?;

    expired("hunter2-1")?;
    bench.both_take(&format!("KUBECONFIG={FOLDER}/empty:{FOLDER}/config"))?;
    assert_eq!(saved()?, "hunter2-2");

    for (refresh_token, cause) in [("hunter2-0", "invalid_grant"), ("", "no refresh-token")] {
        expired(refresh_token)?;
        bench.both_refuse(FLAG, cause)?;
    }
    Ok(())
}
