//! What looks wrong and is not. None of it may raise an alarm.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use xtask::faults::{healthy, pod_running, until};
use xtask::lab::{ContainerSpec, Lab, Pod, PodSpec, VolumeKind, wait_for};
use xtask::tracer::{self, Tracer, patience};

use crate::{LONG_ENOUGH_TO_ALARM, delete, steps, verdict};

/// Waits out the time in which an alarm would come; `why` must find nothing either.
fn expect_silence(lab: &Lab, tracer: &Tracer) -> Result<()> {
    assert_eq!(tracer::why(lab, &[])?, (0, vec![]));
    sleep(LONG_ENOUGH_TO_ALARM);
    assert_eq!(tracer.objects()[1..], [] as [Value; 0]);
    Ok(())
}

fn expect_clean(lab: &Lab, tracer: Tracer, pod: &Pod) -> Result<Value> {
    let teardown = delete(lab, &tracer, pod)?;
    assert_eq!(verdict(&teardown), "clean", "{teardown:#}");
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(teardown)
}

fn start(lab: &Lab, pod: &Pod, name: &str, argv: &[&str]) -> Result<xtask::lab::Container> {
    let mut container = lab.create_container(pod, &ContainerSpec::new(name, argv))?;
    lab.start_container(&mut container)?;
    Ok(container)
}

/// In a pod, termtrace has a cgroup namespace whose root is its own container's cgroup.
#[test]
fn the_pod_that_termtrace_runs_in_is_not_being_deleted() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&healthy("termtrace"))?;
    let in_the_pod = || {
        let join = format!(
            r#"echo $$ > {}/cgroup.procs; exec unshare --cgroup "$0" "$@""#,
            pod.containers[0].cgroup.display()
        );
        let mut command = lab.observer("sh");
        command.args(["-ec", &join]).arg(tracer::binary()?).env("KUBECONFIG", "/dev/null");
        anyhow::Ok(command)
    };
    let tracer = Tracer::start_with(in_the_pod()?, &["--no-api"])?;
    let why = in_the_pod()?.args(["why", "--no-api", "-o", "json"]).output()?;
    assert_eq!((why.status.code(), String::from_utf8(why.stdout)?), (Some(0), String::new()));
    expect_silence(&lab, &tracer)?;
    let recording = tracer.stop()?.recording;
    let found = format!(r#""init":{{"pid":{},"#, pod.containers[0].pid);
    assert!(recording.contains(&found), "its first process was not found:\n{recording}");
    Ok(())
}

#[test]
fn restarts_crashes_and_init_containers_are_no_teardown() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let mut pod = lab.run_pod(&PodSpec::new("flaky"))?;
    let gone = |container: xtask::lab::Container| {
        until(&lab, &format!("test ! -e {}", container.bundle.display()))
    };
    gone(start(&lab, &pod, "init", &["true"])?)?;
    gone(start(&lab, &pod, "app", &["false"])?)?;
    // A failed liveness probe, and it even takes a SIGKILL.
    lab.stop_container(&start(&lab, &pod, "app", &["sleep", "9999"])?.id, 1)?;
    // As the OOM killer ends it.
    let killed = start(&lab, &pod, "app", &["sleep", "9999"])?;
    lab.sh(&format!("kill -KILL {}", killed.pid))?;
    gone(killed)?;
    assert!(start(&lab, &pod, "debugger", &["/no/such/program"]).is_err());
    pod.containers.push(start(&lab, &pod, "app", &["lab-helper", "clean"])?);
    expect_silence(&lab, &tracer)?;
    assert_eq!(steps(&expect_clean(&lab, tracer, &pod)?).len(), 12);
    Ok(())
}

#[test]
fn exec_probes_their_timeouts_and_reloads_are_silent() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let workers = "trap : HUP; trap 'exit 0' TERM; while :; do sleep 9 & sleep 0.05; kill $!; done";
    let pod = lab.run_pod(
        &PodSpec::new("probed").container(ContainerSpec::new("app", &["sh", "-c", workers])),
    )?;
    let app = &pod.containers[0];
    for _ in 0..10 {
        assert_eq!(lab.exec_sync(&app.id, &["false"], 10)?.exit_code, 1);
    }
    assert!(lab.exec_sync(&app.id, &["sleep", "30"], 1).is_err());
    lab.sh(&format!("kill -HUP {}", app.pid))?;
    let socket = lab.containerd_socket().display();
    lab.sh(&format!("ctr --address {socket} -n k8s.io tasks kill --signal HUP {}", app.id))?;
    expect_silence(&lab, &tracer)?;
    let teardown = expect_clean(&lab, tracer, &pod)?;
    assert_eq!(teardown["steps"][0]["detail"], "SIGTERM, handled");
    Ok(())
}

#[test]
fn a_long_drain_within_its_grace_is_silent() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let spec = pod_running("draining", &["drain", "12"]).grace(600);
    let pod = lab
        .run_pod(&spec.container(ContainerSpec::new("waiter", &["lab-helper", "sigwait", "12"])))?;
    let deletion = lab.delete_pod(&pod);
    expect_silence(&lab, &tracer)?;
    deletion.wait(patience())?;
    assert_eq!(steps(&expect_clean(&lab, tracer, &pod)?).len(), 17);
    Ok(())
}

#[test]
fn a_kubelet_restart_begins_the_grace_again() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&pod_running("regraced", &["drain", "13"]).grace(6))?;
    // Each call is cut off within its grace, and the drain outlasts the first grace by far.
    lab.delete_pod_retrying(&pod, Duration::from_secs(3)).wait(patience())?;
    expect_clean(&lab, tracer, &pod).map(drop)
}

#[test]
fn another_stop_signal_is_taken_from_the_request() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(
        &PodSpec::new("usr1")
            .container(ContainerSpec::new("app", &["lab-helper", "clean"]).stop_signal_image()),
    )?;
    assert_eq!(expect_clean(&lab, tracer, &pod)?["steps"][0]["detail"], "SIGUSR1, handled");
    Ok(())
}

/// As with a native sidecar, or behind a preStop sleep.
#[test]
fn a_container_that_is_signalled_late_joins_the_same_teardown() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(
        &healthy("meshed").container(ContainerSpec::new("sidecar", &["lab-helper", "clean"])),
    )?;
    lab.stop_container(&pod.containers[0].id, 30)?;
    expect_silence(&lab, &tracer)?;
    assert_eq!(steps(&expect_clean(&lab, tracer, &pod)?).len(), 17);
    Ok(())
}

#[test]
fn a_completed_job_is_a_clean_teardown() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod =
        lab.run_pod(&PodSpec::new("job").container(ContainerSpec::new("app", &["sleep", "1"])))?;
    until(&lab, &format!("test ! -e {}", pod.containers[0].bundle.display()))?;
    assert_eq!(expect_clean(&lab, tracer, &pod)?["trigger"], "completed");
    Ok(())
}

#[test]
fn a_sandbox_recreated_in_place_keeps_its_volumes_and_cgroup() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let old = lab.run_pod(&healthy("phoenix").volume(
        "token",
        "kubernetes.io~projected",
        VolumeKind::Tmpfs,
    ))?;
    lab.stop_container(&old.containers[0].id, 30)?;
    lab.stop_sandbox(&old.sandbox_id)?;
    let new = lab.recreate_sandbox(&old)?;
    sleep(LONG_ENOUGH_TO_ALARM);
    assert_eq!(tracer::why(&lab, &[])?, (0, vec![]));
    lab.delete_pod(&new).wait(patience())?;
    let second =
        tracer.wait("the second teardown", |object| object["sandbox_id"] == *new.sandbox_id)?;
    let first = tracer.teardown(&old)?;
    assert_eq!([verdict(&first), verdict(&second)], ["clean", "clean"]);
    assert_ne!(first["trace_id"], second["trace_id"]);
    assert_eq!(tracer.stop()?.objects.len(), 3);
    Ok(())
}

#[test]
fn a_name_that_comes_back_is_another_pod() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let (old, new) = (lab.run_pod(&healthy("db-0"))?, lab.run_pod(&healthy("db-0"))?);
    assert_eq!(verdict(&delete(&lab, &tracer, &old)?), "clean");
    let (code, found) = tracer::why(&lab, &["db-0"])?;
    assert!(
        code == 0 && found.len() == 1 && tracer::is_about(&found[0], "running", &new),
        "{found:#?}"
    );
    assert_eq!(tracer.stop()?.objects.len(), 2);
    Ok(())
}

#[test]
fn a_brief_freeze_zombie_or_busy_mount_passes() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("hiccup").volume(
        "token",
        "kubernetes.io~projected",
        VolumeKind::Tmpfs,
    ))?;
    let (app, shim) = (&pod.containers[0], pod.shim_pid);
    let freeze = format!("{}/cgroup.freeze", app.cgroup.display());
    lab.sh(&format!("echo 1 > {freeze}; sleep 0.3; echo 0 > {freeze}"))?;
    // The shim sleeps through the exit, and the rootfs and the volume are each held for a moment.
    lab.sabotage_runtime(&app.id, &format!("case \"$*\" in *' 15') kill -STOP {shim}; (sleep 0.5; kill -CONT {shim}) > /dev/null 2>&1 & ;; esac"))?;
    lab.spawn(&format!("cd {}/rootfs; exec sleep 1.2", app.bundle.display()))?;
    lab.spawn(&format!("cd {}; exec sleep 1.8", pod.volumes[0].display()))?;
    expect_clean(&lab, tracer, &pod).map(drop)
}

#[test]
fn a_tracer_that_starts_in_mid_drain_claims_nothing_of_what_it_missed() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&pod_running("late", &["stubborn"]).grace(12))?;
    lab.sabotage_runtime(
        &pod.containers[0].id,
        r#"[ $verb != kill ] || { "$RUNC" "$@"; status=$?; touch /run/signalled; exit $status; }"#,
    )?;
    lab.delete_pod(&pod);
    until(&lab, "test -e /run/signalled")?;
    let tracer = Tracer::start(&lab)?;
    let teardown = tracer.teardown(&pod)?;
    assert_eq!(verdict(&teardown), "forced shutdown-overrun partial");
    // The cause comes from a look at the process. The signal itself was not seen.
    assert!(!teardown["summary"].as_str().unwrap().contains("took"), "{teardown:#}");
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

#[test]
fn a_bundle_that_a_dead_shim_leaves_behind_holds_nothing() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    for spec in [healthy("orphan"), healthy("host-orphan").host_network()] {
        let pod = lab.run_pod(&spec)?;
        let app = &pod.containers[0];
        // The clean-up after the shim outlasts the 5 s that containerd allows it.
        for id in [&app.id, &pod.sandbox_id] {
            lab.sabotage_runtime(id, "[ $verb != delete ] || exec sleep 6")?;
        }
        lab.sh(&format!("kill -KILL {}", pod.shim_pid))?;
        wait_for("the sandbox to stop", patience(), || lab.stop_sandbox(&pod.sandbox_id))?;
        // As the kubelet does with what is left in a pod's cgroup.
        lab.sh(&format!("kill -KILL {} {}", app.pid, pod.sandbox_pid))?;
        let teardown = delete(&lab, &tracer, &pod)?;
        assert_eq!(teardown["outcome"], "clean", "{teardown:#}");
        assert!(lab.path(app.bundle.join("config.json")).exists());
    }
    assert_eq!(tracer::why(&lab, &[])?, (0, vec![]));
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}
