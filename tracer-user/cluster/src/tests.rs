//! The client against a stand-in for the API server, and against credentials that misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};

use serde_json::{Value, json};
use termtrace_core::model::observation::Event;

use super::*;
use crate::watch::{LocalNode, Watch};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// A stand-in for the API server. A test answers each request, or does not.
pub struct StandIn {
    pub access: Access,
    requests: Receiver<Request>,
}

pub struct Request {
    pub body: Value,
    stream: TcpStream,
}

impl StandIn {
    /// `user` is that entry of the kubeconfig, which is written in `folder`.
    pub fn start(folder: &tempfile::TempDir, user: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        let kubeconfig = json!({
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {"server": server}}],
            "users": [{"name": "lab", "user": user}],
        });
        let path = folder.path().join("kubeconfig");
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            let mut all = listener.incoming().flatten().filter_map(Request::read);
            all.try_for_each(|request| sender.send(request))
        });
        Self { access: Access { kubeconfig: Some(path), ..Access::default() }, requests }
    }

    /// Blocks the thread, and so the test's runtime, as a busy main loop would.
    pub fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).unwrap()
    }
}

impl Request {
    fn read(stream: TcpStream) -> Option<Self> {
        let (mut reader, mut length) = (BufReader::new(&stream), 0);
        loop {
            let mut line = String::new();
            reader.read_line(&mut line).ok().filter(|count| *count > 0)?;
            match line.trim().split_once(": ") {
                Some(("content-length", value)) => length = value.parse().ok()?,
                None if line.trim().is_empty() => break,
                _ => {}
            }
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;
        Some(Self { body: serde_json::from_slice(&body).unwrap_or_default(), stream })
    }

    pub fn answer(self, code: u16, body: &Value) {
        self.answer_with_text(code, &body.to_string());
    }

    fn answer_with_text(mut self, code: u16, body: &str) {
        let head =
            format!("HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {}", body.len());
        // The client may have given up.
        let _ = write!(self.stream, "{head}\r\n\r\n{body}");
    }

    pub fn refuse(self, code: u16, reason: &str) {
        let status =
            json!({"status": "Failure", "code": code, "reason": reason, "message": reason});
        self.answer(code, &status);
    }
}

fn plugin(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "sh",
        "args": ["-c", script],
    }})
}

#[tokio::test]
async fn the_watch_runs_while_the_callers_thread_is_blocked() {
    let folder = tempfile::tempdir().unwrap();
    let server = StandIn::start(&folder, json!({}));
    let node = LocalNode { given_name: None, host_name: "worker".into(), residents: Vec::new() };
    let mut watch = Watch::start(server.access.connect().await.unwrap(), node, || 0);
    server.next().answer(200, &json!({"metadata": {"resourceVersion": "1"}, "items": []}));
    // An answer with no event opens the watch, and its end has the watch resumed.
    server.next().answer_with_text(200, "");
    let _resumed = server.next();
    let first = watch.observations.try_recv().unwrap();
    assert!(matches!(first.event, Event::ApiAccess { available: true }));
}

#[tokio::test]
async fn a_credential_plugin_that_hangs_is_given_up() {
    let folder = tempfile::tempdir().unwrap();
    // It ends once the folder is removed.
    let script = format!("while [ -d '{}' ]; do sleep 0.1; done", folder.path().display());
    let server = StandIn::start(&folder, plugin(&script));
    let result = server.access.connect_within(Duration::from_millis(200)).await;
    assert!(matches!(result, Err(Error::LoginHangs(_))));
}

#[tokio::test]
async fn what_a_failed_plugin_has_printed_is_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let server = StandIn::start(&folder, plugin("echo hunter2; echo log in first >&2; exit 3"));
    let error = server.access.connect().await.err().unwrap().to_string();
    assert!(error.contains("the credential plugin sh failed (exit status: 3)"), "{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_malformed_kubeconfig_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let access = Access { kubeconfig: Some(file.path().into()), ..Access::default() };
    for user in ["hunter2", "\n    token: hunter2\n   bad: [", "{exec: {interactiveMode: hunter2}}"]
    {
        std::fs::write(&file, format!("users:\n- name: a\n  user: {user}\n")).unwrap();
        let error = access.connect().await.err().unwrap().to_string();
        assert!(error.contains(" line ") && !error.contains("hunter2"), "{error}");
    }
}
