//! What the stand-in for CRI-O cannot do. These run only with `--crio`.

use anyhow::Result;
use xtask::faults::{check, clean_and_forced, crio, healthy, pod_running, until};
use xtask::lab::crio::Monitor;
use xtask::lab::{ContainerSpec, Lab, PodSpec, Runtime, VolumeKind};
use xtask::tracer::{self, Tracer};

use crate::{LONG_ENOUGH_TO_ALARM, delete, steps, verdict};

fn lab(monitor: Monitor) -> Result<Lab> {
    Lab::builder().real_crio(Runtime::Runc1_3, monitor).start()
}

#[test]
fn crun_is_called_crun() -> Result<()> {
    let lab = Lab::builder().real_crio(Runtime::Crun, Monitor::Conmon).start()?;
    clean_and_forced(&lab, &[])?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("victim").grace(1))?;
    // crun refuses a container that it has no record of.
    lab.sh(&format!("mv /run/lab/runtime/{} /run/lab/lost", pod.containers[0].id))?;
    lab.delete_pod(&pod);
    let finding = tracer.stuck(&pod)?;
    assert_eq!([&finding["cause"], &finding["culprit"]["name"]], ["runtime-kill-error", "crun"]);
    assert!(finding["summary"].as_str().unwrap().starts_with("crun 1."), "{finding:#}");
    assert_eq!(finding["quotes"][0]["from"], "crio", "{finding:#}");
    Ok(())
}

#[test]
fn a_restart_in_a_drain_is_clean() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let script = "trap 'echo >> /tmp/signals' TERM; until [ -e /tmp/signals ]; do sleep 0.1; done; \
                  for _ in $(seq 120); do sleep 0.1; done";
    let pod = lab.run_pod(
        &PodSpec::new("draining").container(ContainerSpec::new("app", &["sh", "-c", script])),
    )?;
    let signals = format!("/proc/{}/root/tmp/signals", pod.containers[0].pid);
    until(&lab, &format!("grep -q 'SigCgt.*4...$' /proc/{}/status", pod.containers[0].pid))?;
    lab.delete_pod(&pod);
    until(&lab, &format!("test -e {signals}"))?;
    lab.restart_containerd()?;
    until(&lab, &format!("test $(wc -l < {signals}) = 2"))?;
    let teardown = tracer.teardown(&pod)?;
    assert_eq!(verdict(&teardown), "clean", "{teardown:#}");
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

/// CRI-O then leaves the sandbox's namespaces mounted until garbage collection.
#[test]
fn no_alarm_outlives_a_pod_whose_sandbox_had_died() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let spec = healthy("shared").share_process_namespace();
    let pod = lab.run_pod(&spec.volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs))?;
    lab.sh(&format!("kill -KILL $(cat /run/lab/pids/{})", pod.sandbox_id))?;
    until(&lab, &format!("ls /var/lib/containers/storage/*/{}/userdata/stopped", pod.sandbox_id))?;
    delete(&lab, &tracer, &pod)?;
    lab.sh(&format!("mountpoint {}", pod.netns.as_ref().unwrap().display()))?;
    std::thread::sleep(LONG_ENOUGH_TO_ALARM);
    assert_eq!(tracer::why(&lab, &[])?, (0, Vec::new()));
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

/// CRI-O only logs that, and the kubelet learns of the exit all the same.
#[test]
fn a_record_that_cannot_be_written_is_no_alarm() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let app = lab.run_pod(&healthy("crashing"))?.containers.remove(0);
    let record =
        format!("/var/lib/containers/storage/overlay-containers/{}/userdata/state.json", app.id);
    lab.sh(&format!("mount --bind {record} {record}; kill -KILL {}", app.pid))?;
    std::thread::sleep(LONG_ENOUGH_TO_ALARM);
    lab.sh(&format!(r#"grep '"status":"running"' {record}"#))?;
    assert_eq!(tracer::why(&lab, &[])?, (0, Vec::new()));
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 0);
    Ok(())
}

/// CRI-O's watch stays with the folder that was moved.
#[test]
fn an_exit_that_crio_does_not_hear_of_is_its_stall() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("crashing"))?;
    lab.sh(&format!(
        "cd /run/crio; mv exits old; mkdir exits; kill -KILL {}",
        pod.containers[0].pid
    ))?;
    let finding = tracer.stuck(&pod)?;
    assert_eq!([&finding["step"], &finding["cause"]], ["delete", "daemon-stalled"], "{finding:#}");
    assert!(finding["summary"].as_str().unwrap().contains("has not recorded the exit"));
    Ok(())
}

#[test]
fn the_wait_for_a_dead_conmon_is_not_crios_stall() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("victim"))?;
    let app = pod.containers[0].pid;
    lab.sh(&format!("kill -KILL {}; sleep 1; kill -KILL {app}", lab.parent_of(app)?))?;
    let finding = tracer.stuck(&pod)?;
    assert_eq!([&finding["step"], &finding["cause"]], ["delete", "shim-died"], "{finding:#}");
    assert!(finding["culprit"].is_null(), "{finding:#}");
    assert_eq!(delete(&lab, &tracer, &pod)?["cause"], "shim-died");
    Ok(())
}

#[test]
fn a_conmon_that_died_before_the_tracing_is_named_too() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let pod = lab.run_pod(&healthy("victim"))?;
    let app = pod.containers[0].pid;
    lab.sh(&format!("kill -KILL {}", lab.parent_of(app)?))?;
    let tracer = Tracer::start(&lab)?;
    lab.sh(&format!("kill -KILL {app}"))?;
    let finding = tracer.stuck(&pod)?;
    assert_eq!([&finding["step"], &finding["cause"]], ["delete", "shim-died"], "{finding:#}");
    assert_eq!(delete(&lab, &tracer, &pod)?["cause"], "shim-died");
    Ok(())
}

#[test]
fn a_sandbox_with_a_process_has_steps_of_its_own() -> Result<()> {
    let lab = lab(Monitor::Conmon)?;
    let tracer = Tracer::start(&lab)?;
    let teardown =
        delete(&lab, &tracer, &lab.run_pod(&healthy("shared").share_process_namespace())?)?;
    assert_eq!(verdict(&teardown), "clean", "{teardown:#}");
    assert!(steps(&teardown).contains(&"sandbox/signal".into()), "{teardown:#}");
    tracer.stop().map(drop)
}

/// CRI-O's calls are real, and the shim is a stand-in.
#[test]
fn a_vms_shim_that_gets_no_delete_is_no_alarm() -> Result<()> {
    let lab = lab(Monitor::VmShim)?;
    let old = lab.run_pod(&healthy("old"))?;
    let tracer = Tracer::start(&lab)?;
    let new = lab.run_pod(&pod_running("new", &["stubborn"]).grace(2))?;
    let teardown = delete(&lab, &tracer, &old)?;
    assert_eq!(verdict(&teardown), "clean", "{teardown:#}");
    assert!(steps(&teardown).contains(&"app/grace".into()), "{teardown:#}");
    assert_eq!(delete(&lab, &tracer, &new)?["outcome"], "forced");
    std::thread::sleep(LONG_ENOUGH_TO_ALARM);
    assert_eq!(tracer::why(&lab, &[])?, (0, Vec::new()));

    let hung = lab.run_pod(&healthy("hung"))?;
    let shim = lab.parent_of(hung.containers[0].pid)?;
    lab.sh(&format!("kill -STOP {shim}"))?;
    lab.delete_pod(&hung);
    let finding = tracer.stuck(&hung)?;
    assert!(
        finding["cause"] == "shim-unresponsive" && finding["culprit"]["pid"] == shim,
        "{finding:#}"
    );
    assert_eq!(tracer.stop()?.of_type("stuck").count(), 1);
    Ok(())
}

/// These run only if there is a `conmonrs` beside CRI-O.
mod conmon_rs {
    use super::*;

    #[test]
    fn clean_and_forced_teardowns() -> Result<()> {
        clean_and_forced(&lab(Monitor::ConmonRs)?, &[])
    }

    #[test]
    fn hung_state() -> Result<()> {
        check(&lab(Monitor::ConmonRs)?, crio::hung_state)
    }

    #[test]
    fn a_stopped_one_is_named() -> Result<()> {
        let lab = lab(Monitor::ConmonRs)?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&healthy("victim"))?;
        let monitor = lab.parent_of(pod.containers[0].pid)?;
        lab.sh(&format!("kill -STOP {monitor}"))?;
        lab.delete_pod(&pod);
        let finding = tracer.stuck(&pod)?;
        assert_eq!(finding["commands"][0]["run"], format!("kill -CONT {monitor}"), "{finding:#}");
        Ok(())
    }
}
