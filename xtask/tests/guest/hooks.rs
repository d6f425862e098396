//! The probes on this guest's kernel, with each ttrpc hook that it has.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread;

use anyhow::{Result, anyhow};
use nix::sched::{CloneFlags, setns};
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec};
use xtask::tracer::{Tracer, binary, json_lines, patience, termtrace};

const SECRET: &str = "hunter2-7f3a9c";

/// Cheapest first. On arm64, fexit is younger than the tracepoint.
fn hooks() -> Result<Vec<&'static str>> {
    let has_sock_send = std::fs::exists("/sys/kernel/tracing/events/sock/sock_send_length")?;
    let has_fexit = cfg!(target_arch = "x86_64") || has_sock_send;
    let all =
        [("fexit", has_fexit), ("sock-send", has_sock_send), ("kprobe", true), ("syscall", true)];
    Ok(all.into_iter().filter(|(_, is_there)| *is_there).map(|(hook, _)| hook).collect())
}

#[test]
fn every_hook_sees_the_same_teardown_and_the_cheapest_comes_first() -> Result<()> {
    let hooks = hooks()?;
    let lab = Lab::start()?;
    let app =
        ContainerSpec::new("app", &["sleep", "9999"]).env("CERTIFICATE", &SECRET.repeat(1200));
    let old = lab.run_pod(&PodSpec::new("old").grace(2).container(app.clone()))?;

    let mut tracers = vec![(hooks[0], Tracer::start(&lab)?)];
    for &hook in &hooks[1..] {
        tracers.push((hook, Tracer::start_with(termtrace(&lab)?, &["--ttrpc-hook", hook])?));
    }
    let new = lab.run_pod(&PodSpec::new("new").grace(2).container(app))?;
    // PID 1 adopts this server, which has a request unread when both are killed.
    let orphan = "lab-helper serve stay > /tmp/log 2>&1 &
        until grep -qs ready /tmp/log; do sleep 0.1; done";
    lab.exec_sync(&new.containers[0].id, &["sh", "-c", orphan], 60)?;
    let _client = leave_a_request_unread(&lab, &new)?;
    lab.exec_sync(&new.containers[0].id, &["echo", SECRET], 60)?;
    for pod in [&old, &new] {
        lab.delete_pod(pod).wait(patience())?;
    }

    for (hook, tracer) in tracers {
        let teardowns = [tracer.teardown(&old)?, tracer.teardown(&new)?];
        let trace = tracer.stop()?;
        let lost = &teardowns[1]["casualties"];
        let counts =
            (lost["processes"].as_array().map(Vec::len), lost["connections_reset"].as_u64());
        let has_losses = trace.log.contains("dropped (probe-skipped)")
            || trace.log.contains("dropped (casualties)");
        let is_excused = has_losses && matches!(counts, (Some(0 | 1), Some(0 | 1)));
        assert!(counts == (Some(1), Some(1)) || is_excused, "{hook}: {lost:#}");
        eprintln!("{hook}: {lost}");
        for teardown in teardowns {
            let is_whole = teardown["steps"].as_array().map(Vec::len) == Some(12);
            let cause = "stop-signal-unhandled";
            assert!(
                (teardown["cause"] == cause && is_whole)
                    || trace.is_excused(&teardown, Some(cause)),
                "{hook}: {teardown:#}\n{}",
                trace.log
            );
        }
        eprintln!("{hook}: {}", trace.log.trim());
        assert_eq!(
            (trace.objects[0]["ttrpc_hook"].as_str(), trace.of_type("stuck").count()),
            (Some(hook), 0)
        );
        assert!(
            !trace.recording.contains("hunter2") && !trace.misread_ttrpc(),
            "{hook}: {}",
            trace.log
        );
    }
    Ok(())
}

fn leave_a_request_unread(lab: &Lab, pod: &Pod) -> Result<TcpStream> {
    let network = File::open(lab.path(format!("/proc/{}/ns/net", pod.sandbox_pid)))?;
    let inside = thread::spawn(|| {
        setns(network, CloneFlags::CLONE_NEWNET)?;
        let mut client = TcpStream::connect((Ipv4Addr::LOCALHOST, 8080))?;
        client.write_all(b"u")?;
        client.read_exact(&mut [0])?;
        Ok(client)
    });
    inside.join().map_err(|_| anyhow!("it has panicked"))?
}

/// The verifier sees the probes' own logging only when it is turned on.
#[test]
fn the_probes_load_with_their_diagnostics_on() -> Result<()> {
    let output = Command::new(binary()?).args(["check", "--verbose", "-o", "json"]).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(json_lines(&output.stdout)?[0]["ttrpc_hook"], hooks()?[0], "{log}");
    Ok(())
}
