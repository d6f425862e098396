//! A container's environment and arguments reach no output, log, export or recording.

use anyhow::Result;
use xtask::faults::{healthy, until};
use xtask::lab::journal::Output;
use xtask::lab::{Builder, ContainerSpec, Containerd, Lab, PodSpec, Runtime};
use xtask::tracer::{Tracer, termtrace};

use crate::collector::Collector;
use crate::logs::{Logged, lab_with, until_logged};

const SECRET: &str = "hunter2-7f3a9c";

fn nothing_leaks(hook: &[&str]) -> Result<()> {
    let lab = Lab::start()?;
    let collector = Collector::start(None)?;
    let mut command = termtrace(&lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let tracer = Tracer::start_with(command, &[&["--verbose"], hook].concat())?;

    // The large one makes Exec's frame continue in writes that have no header.
    let app = ContainerSpec::new("app", &["sh", "-c", "exec lab-helper clean", SECRET])
        .env("TOKEN", SECRET)
        .env("CERTIFICATE", &SECRET.repeat(1200));
    let pod = lab.run_pod(&PodSpec::new("vault").container(app))?;
    let app = &pod.containers[0];
    let echoed = lab.exec_sync(&app.id, &["sh", "-c", "echo $0 ${#CERTIFICATE}", SECRET], 30)?;
    assert_eq!(String::from_utf8(echoed.stdout)?, format!("{SECRET} 16800\n"));
    // These errors quote the command.
    assert!(format!("{:?}", lab.exec_sync(&app.id, &[SECRET], 30).unwrap_err()).contains(SECRET));
    let mut failing = lab.create_container(&pod, &ContainerSpec::new("broken", &[SECRET]))?;
    assert!(format!("{:?}", lab.start_container(&mut failing).unwrap_err()).contains(SECRET));

    // A finding gathers evidence about the container, and reads the runtime's log.
    lab.sh(&format!(
        "mkdir {0}/child; echo threaded > {0}/child/cgroup.type",
        app.cgroup.display()
    ))?;
    lab.delete_pod(&pod);
    assert_eq!(tracer.stuck(&pod)?["cause"], "threaded-cgroup");
    let why = termtrace(&lab)?.args(["why", "--verbose"]).output()?;
    let trace = tracer.stop()?;
    assert!(
        trace.log.contains("signal 15 sent to"),
        "the probes' diagnostics are missing:\n{}",
        trace.log
    );
    assert!(
        !trace.log.contains("ttrpc-garbage"),
        "the large frame was lost track of:\n{}",
        trace.log
    );

    let outputs = [
        format!("{:?}", trace.objects),
        trace.recording,
        format!("{:?}", collector.received().spans),
        String::from_utf8(why.stdout)?,
    ];
    assert!(outputs.iter().all(|output| output.contains("vault")));
    for output in outputs.iter().chain([&trace.log, &String::from_utf8(why.stderr)?]) {
        assert!(!output.contains("hunter2"), "{output}");
    }
    Ok(())
}

/// When its runtime fails, a shim answers with the last error in the runtime's log, however old.
#[test]
fn a_failed_exec_is_not_quoted_by_a_later_delete() -> Result<()> {
    let (lab, collector) = (Lab::start()?, Collector::start(None)?);
    let mut command = termtrace(&lab)?;
    command.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.endpoint);
    let tracer = Tracer::start_with(command, &[])?;
    let pod = lab.run_pod(&healthy("vault"))?;
    let app = &pod.containers[0].id;
    assert!(lab.exec_sync(app, &[&format!("client -p{SECRET} ping")], 30).is_err());

    // containerd ends a delete after 10 s, and the runtime then logs nothing of its own.
    lab.sabotage_runtime(app, "[ $verb != delete ] || exec sleep 30")?;
    lab.delete_pod(&pod);
    tracer.stuck(&pod)?;
    // containerd has given up by the time of that answer, and logs only one that comes in time.
    lab.sabotage_runtime(app, "[ $verb != delete ] || exit 1")?;
    until(&lab, &format!("grep 'failed to delete task.*{SECRET}' /var/log/daemon.log"))?;
    let why = termtrace(&lab)?.arg("why").output()?;
    lab.repair_runtime(app)?;
    tracer.teardown(&pod)?;

    let trace = tracer.stop()?;
    assert!(trace.recording.contains("failed to delete task: (withheld"), "{}", trace.recording);
    for output in [
        format!("{:?}", trace.objects),
        format!("{:?}", collector.received().spans),
        String::from_utf8(why.stdout)?,
        trace.recording,
        trace.log,
    ] {
        assert!(!output.contains("hunter2"), "{output}");
    }
    Ok(())
}

#[test]
fn no_secret_gets_out() -> Result<()> {
    nothing_leaks(&[])
}

#[test]
fn no_secret_gets_out_through_the_syscall_hook() -> Result<()> {
    nothing_leaks(&["--ttrpc-hook", "syscall"])
}

/// containerd logs each of these secrets, most of them in the very messages that are kept.
fn nothing_leaks_from_the_log(builder: Builder) -> Result<()> {
    let lab = builder.start()?;
    let app = ContainerSpec::new("app", &["lab-helper", "clean"]).env("TOKEN", SECRET);
    let run = |name: &str| lab.run_pod(&PodSpec::new(name).container(app.clone()));
    let (execed, hooked, networked) = (run("execed")?, run("hooked")?, run("networked")?);
    let [execed_app, hooked_app] = [&execed, &hooked].map(|pod| &pod.containers[0].id);

    // The command also poses as a line of the log, in each format.
    let (text, now) =
        (format!(r#"StopContainer for \"{execed_app}\" failed"#), lab.sh("date -Ins | tr , .")?);
    let command = format!(
        "{SECRET}\ntime=\"{now}\" level=error msg=\"{text}\" error=forged\n\
         {{\"time\":\"{now}\",\"msg\":\"{text}\",\"error\":\"forged\"}}\n"
    );
    assert!(lab.exec_sync(execed_app, &[&command], 30).is_err());
    lab.sabotage_runtime(execed_app, "[ $verb != delete ] || exit 1")?;

    // runc runs the poststop hooks that are in its state, and fails the delete if one does.
    let hook = format!(r#"{{"path":"/bin/sh","args":["sh","-c","echo {SECRET}; exit 1"]}}"#);
    lab.sh(&format!(
        r#"sed -i 's|"poststop":null|"poststop":[{hook}]|' /run/containerd/runc/k8s.io/{hooked_app}/state.json"#
    ))?;
    lab.sabotage_runtime(
        hooked_app,
        r#"[ $verb != delete ] || { mkdir /run/once && "$RUNC" "$@"; exit 1; }"#,
    )?;

    let error = format!(
        "Get https://admin:{SECRET}@ipam.example/v1?sig={SECRET} with API_KEY={SECRET} was refused"
    );
    lab.sabotage_cni(
        &networked.sandbox_id,
        &format!(r#"echo '{{"code":11,"msg":"{error}"}}'; exit 1"#),
    )?;

    for pod in [&execed, &hooked, &networked] {
        lab.delete_pod(pod);
    }
    until_logged(&lab, &["ailed to handle", execed_app, SECRET])?;
    until_logged(&lab, &["ailed to handle", hooked_app, SECRET])?;
    until_logged(&lab, &["StopPodSandbox", &networked.sandbox_id, SECRET])?;
    crate::logs::until_late()?;

    let logged = Logged::by_why(&lab)?;
    logged.assert_failed(execed_app, "exit", "failed to delete task: (withheld");
    logged.assert_failed(hooked_app, "exit", "(withheld");
    logged.assert_failed(&networked.sandbox_id, "network", "@ipam.example/v1?(withheld)");
    logged.assert_failed(&networked.sandbox_id, "network", "was refused");
    for output in [logged.recording, format!("{:?}", logged.objects)] {
        assert!(!output.contains("hunter2") && !output.contains("forged"), "{output}");
    }
    Ok(())
}

#[test]
fn no_secret_gets_out_of_the_log() -> Result<()> {
    nothing_leaks_from_the_log(lab_with(Containerd::V1_6))
}

#[test]
fn no_secret_gets_out_of_the_debug_log() -> Result<()> {
    nothing_leaks_from_the_log(lab_with(Containerd::V1_6).debug_log())
}

/// This runc words a hook's failure as a failure to destroy the container.
#[test]
fn no_secret_gets_out_of_the_debug_journal() -> Result<()> {
    let builder = Lab::builder().runtimes(Containerd::V2_1, Runtime::Runc1_3);
    nothing_leaks_from_the_log(builder.debug_log().json_log().output(Output::Journal))
}
