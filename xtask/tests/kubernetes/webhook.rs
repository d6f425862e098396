//! A stand-in for KubeVirt's webhook, on the host: it refuses to update an object once the
//! ConfigMap that it needs is gone. The API server really calls it, through the guest's ssh.

use std::process::Command;

use anyhow::Result;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use serde_json::{Value, json};
use xtask::tools::run;

use crate::collector::acceptor;
use crate::node::Node;

pub const REFUSAL: &str = "the instancetype small does not exist";

pub struct Webhook {
    /// For a webhook configuration.
    pub client_config: Value,
    _runtime: tokio::runtime::Runtime,
}

/// Makes a port of the host's loopback answer on the guest's too.
pub fn forward(node: &Node, port: u16) -> Result<()> {
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(node.dir().join("ssh_config"));
    run(ssh.args([
        "-O",
        "forward",
        "-R",
        &format!("127.0.0.1:{port}:127.0.0.1:{port}"),
        node.node_name(),
    ]))
    .map(drop)
}

impl Webhook {
    pub fn start(node: &'static Node) -> Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let (port, folder) = (listener.local_addr()?.port(), tempfile::tempdir()?);
        let acceptor = acceptor(folder.path())?;
        forward(node, port)?;
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = acceptor.accept(stream).await else { continue };
                let service = hyper::service::service_fn(move |request| review(node, request));
                tokio::spawn(async move {
                    auto::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service)
                        .await
                });
            }
        });
        let authority = run(Command::new("base64").arg("-w0").arg(folder.path().join("cert.pem")))?;
        Ok(Self {
            client_config: json!({"url": format!("https://127.0.0.1:{port}/"), "caBundle": authority}),
            _runtime: runtime,
        })
    }
}

async fn review(node: &Node, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let mut review: Value =
        serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let asked = review["request"].take();
    let namespace = asked["namespace"].as_str().unwrap_or_default();
    let allowed = node.kubectl(&["get", "configmap", "small", "--namespace", namespace]).is_ok();
    review["response"] =
        json!({"uid": asked["uid"], "allowed": allowed, "status": {"message": REFUSAL}});
    Ok(Response::builder()
        .header("content-type", "application/json")
        .body(review.to_string().into())?)
}
