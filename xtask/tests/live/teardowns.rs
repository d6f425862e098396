//! Teardowns that end by themselves.

use anyhow::Result;
use xtask::faults::{EVERY_STEP, healthy, pod_running};
use xtask::lab::{ContainerSpec, Lab, PodSpec, VolumeKind};
use xtask::tracer::{Tracer, termtrace};

use crate::{delete, steps, verdict};

/// One pod is there before the tracer, with its Wait already open, and one comes later.
pub fn every_step_is_seen(lab: &Lab, args: &[&str]) -> Result<()> {
    let spec = |name| healthy(name).volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs);
    let old = lab.run_pod(&spec("old"))?;
    let tracer = Tracer::start_with(termtrace(lab)?, args)?;
    for pod in [lab.run_pod(&spec("new"))?, old] {
        let teardown = delete(lab, &tracer, &pod)?;
        assert_eq!(
            (verdict(&teardown), steps(&teardown)),
            ("clean".into(), EVERY_STEP.map(String::from).into()),
            "{teardown:#}"
        );
        assert!(
            teardown["steps"]
                .as_array()
                .unwrap()
                .iter()
                .all(|step| step["state"] == "done" && step["attempts"] == 1)
        );
        // Garbage collection runs CNI DEL again.
        lab.remove_sandbox(&pod.sandbox_id)?;
    }
    let trace = tracer.stop()?;
    assert_eq!(trace.objects.len(), 3, "{:#?}", trace.objects);
    assert!(!trace.log.contains("dropped (ttrpc"), "{}", trace.log);
    Ok(())
}

#[test]
fn a_clean_teardown_has_every_step() -> Result<()> {
    every_step_is_seen(&Lab::start()?, &[])
}

#[test]
fn the_syscall_hook_sees_the_same() -> Result<()> {
    every_step_is_seen(&Lab::start()?, &["--ttrpc-hook", "syscall"])
}

#[test]
fn a_forced_stop_says_what_became_of_the_signal() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    for (argv, cause, words) in [
        (&["sleep", "9999"][..], "stop-signal-unhandled", "has no handler"),
        (&["lab-helper", "ignore"], "stop-signal-unhandled", "ignores"),
        (&["lab-helper", "stubborn"], "shutdown-overrun", "took SIGTERM"),
        (&["lab-helper", "sigwait", "9999"], "shutdown-overrun", "took SIGTERM"),
    ] {
        let pod =
            lab.run_pod(&PodSpec::new("slow").grace(2).container(ContainerSpec::new("app", argv)))?;
        let teardown = delete(&lab, &tracer, &pod)?;
        assert_eq!(verdict(&teardown), format!("forced {cause}"), "{teardown:#}");
        let summary = teardown["summary"].as_str().unwrap();
        assert!(
            summary.contains(words) && summary.contains(&format!("pid {}", pod.containers[0].pid)),
            "{summary}"
        );
    }
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

#[test]
fn containers_that_share_pids_stop_side_by_side() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let spec = pod_running("pair", &["threads"]).share_process_namespace().host_network().grace(2);
    let pod =
        lab.run_pod(&spec.container(ContainerSpec::new("proxy", &["lab-helper", "stubborn"])))?;
    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(verdict(&teardown), "forced shutdown-overrun", "{teardown:#}");
    assert!(teardown["summary"].as_str().unwrap().contains("container proxy"));
    let steps = steps(&teardown);
    assert!(
        ["app/exit", "proxy/exit"].iter().all(|step| steps.contains(&(*step).into()))
            && !steps.contains(&"pod/network".into()),
        "{steps:?}"
    );
    tracer.stop().map(drop)
}

#[test]
fn a_restarted_containerd_is_followed() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let old = lab.run_pod(&healthy("old"))?;
    lab.restart_containerd()?;
    for pod in [lab.run_pod(&healthy("new"))?, old] {
        let teardown = delete(&lab, &tracer, &pod)?;
        assert_eq!(
            (verdict(&teardown), steps(&teardown).len()),
            ("clean".into(), 12),
            "{teardown:#}"
        );
    }
    tracer.stop().map(drop)
}
