//! What a real API server cannot be made to do on cue, from a stand-in for one.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};
use xtask::faults::{self, healthy};
use xtask::lab::{Lab, Pod};
use xtask::tracer::{Tracer, termtrace, why};

use crate::{delete, verdict};

fn list(pod: &Pod, owner: &str) -> Value {
    let owners = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": owner, "uid": "1", "controller": true}]);
    let metadata = json!({"namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "ownerReferences": owners});
    json!({"kind": "PodList", "apiVersion": "v1", "metadata": {"resourceVersion": "7"}, "items": [{"metadata": metadata, "status": {"phase": "Succeeded"}}]})
}

/// The next request's first line.
fn request(server: &TcpListener) -> Result<(String, TcpStream)> {
    let (stream, _) = server.accept()?;
    let head: Vec<String> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    Ok((head.into_iter().next().unwrap_or_default(), stream))
}

#[test]
fn an_expired_watch_is_listed_again_and_is_no_outage() -> Result<()> {
    let (lab, server) = (Lab::start()?, TcpListener::bind("127.0.0.1:0")?);
    let (pod, url) = (lab.run_pod(&healthy("web"))?, format!("http://{}", server.local_addr()?));
    let expired = json!({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "reason": "Expired", "code": 410}});
    let answers = [list(&pod, "before"), expired, list(&pod, "after")];
    let stand_in = std::thread::spawn(move || {
        let mut asked = Vec::new();
        for answer in answers {
            let (line, mut stream) = request(&server)?;
            write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{answer}\n")?;
            asked.push(line);
        }
        anyhow::Ok((asked, request(&server)?))
    });
    let mut command = termtrace(&lab)?;
    command.env("NODE_NAME", "node-7");
    let tracer = Tracer::start_with(command, &["--server", &url])?;
    let (asked, _open_watch) = stand_in.join().unwrap()?;
    assert_eq!(
        asked.iter().map(|line| line.contains("watch=true")).collect::<Vec<_>>(),
        [false, true, false]
    );
    assert!(asked.iter().all(|line| line.contains("spec.nodeName%3Dnode-7")), "{asked:?}");

    assert_eq!(delete(&lab, &tracer, &pod)?["workload"]["name"], "after");
    assert!(!tracer.stop()?.log.contains("warning"));
    Ok(())
}

#[test]
fn an_api_server_that_never_answers_costs_only_what_it_would_add() -> Result<()> {
    let (lab, silent) = (Lab::start()?, TcpListener::bind("127.0.0.1:0")?);
    let args = ["--server", &format!("http://{}", silent.local_addr()?)];
    let pod = lab.run_pod(&healthy("web"))?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &args)?;
    assert_eq!(verdict(&delete(&lab, &tracer, &pod)?), "clean");
    let fault = faults::volume_busy(&lab, "held")?;
    tracer.stuck(&fault.pod)?;
    fault.verify(&why(&lab, &args)?.1[0])?;
    let trace = tracer.stop()?;
    assert!(
        trace.objects[0]["api"] == false
            && trace.log.contains("api-delete, the trigger and the workload are not seen"),
        "{}",
        trace.log
    );
    Ok(())
}
