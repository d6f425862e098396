//! The probes on this guest's kernel, with each ttrpc hook that it has.

use std::process::Command;

use anyhow::Result;
use xtask::lab::{ContainerSpec, Lab, PodSpec};
use xtask::tracer::{Tracer, binary, json_lines, patience, termtrace};

const SECRET: &str = "hunter2-7f3a9c";

#[test]
fn every_hook_sees_the_same_teardown_and_fexit_comes_first() -> Result<()> {
    let has_sock_send = std::fs::exists("/sys/kernel/tracing/events/sock/sock_send_length")?;
    let lab = Lab::start()?;
    let app =
        ContainerSpec::new("app", &["sleep", "9999"]).env("CERTIFICATE", &SECRET.repeat(1200));
    let old = lab.run_pod(&PodSpec::new("old").grace(2).container(app.clone()))?;

    let mut tracers = vec![("fexit", Tracer::start(&lab)?)];
    for hook in ["syscall"].into_iter().chain(has_sock_send.then_some("sock-send")) {
        tracers.push((hook, Tracer::start_with(termtrace(&lab)?, &["--ttrpc-hook", hook])?));
    }
    let new = lab.run_pod(&PodSpec::new("new").grace(2).container(app))?;
    lab.exec_sync(&new.containers[0].id, &["echo", SECRET], 60)?;
    for pod in [&old, &new] {
        lab.delete_pod(pod).wait(patience())?;
    }

    for (hook, tracer) in tracers {
        let teardowns = [tracer.teardown(&old)?, tracer.teardown(&new)?];
        let trace = tracer.stop()?;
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

/// The verifier sees the probes' own logging only when it is turned on.
#[test]
fn the_probes_load_with_their_diagnostics_on() -> Result<()> {
    let output = Command::new(binary()?).args(["check", "--verbose", "-o", "json"]).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(json_lines(&output.stdout)?[0]["ttrpc_hook"], "fexit", "{log}");
    Ok(())
}
