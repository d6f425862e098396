//! Real conmon and crun in CRI-O's layout, driven by a stand-in for CRI-O itself.

use std::time::Duration;

use anyhow::Result;
use xtask::faults::{self, check, clean_and_forced, crio, healthy, until};
use xtask::lab::Lab;
use xtask::tracer::{self, Tracer, patience};

fn lab() -> Result<Lab> {
    Lab::builder().crio_stand_in().start()
}

#[test]
fn the_stand_in_keeps_a_stopped_container_until_it_is_removed() -> Result<()> {
    let lab = lab()?;
    let pod = lab.run_pod(&healthy("web"))?;
    let app = &pod.containers[0];
    let conmon = lab.parent_of(app.pid)?;
    let facts = lab.sh(&format!(
        "cat /proc/{}/comm /proc/{conmon}/comm; readlink /proc/{conmon}/cwd; \
         basename $(cat /proc/{conmon}/cgroup); basename $(cat /proc/{}/cgroup)",
        lab.containerd_pid(),
        app.pid,
    ))?;
    let (id, bundle) = (&app.id, app.bundle.display());
    assert_eq!(facts, format!("crio\nconmon\n{bundle}\ncrio-conmon-{id}\ncrio-{id}"));

    lab.delete_pod(&pod).wait(patience())?;
    assert_eq!(until(&lab, &format!("cat /var/run/crio/exits/{id}"))?, "0");
    let kept = [lab.path(&app.bundle), lab.path(format!("/run/crun/{id}"))];
    assert!(kept.iter().all(|path| path.exists()));
    lab.remove_sandbox(&pod.sandbox_id)?;
    assert!(!kept.iter().any(|path| path.exists()));
    Ok(())
}

#[test]
fn clean_and_forced_teardowns() -> Result<()> {
    clean_and_forced(&lab()?, &[])
}

#[test]
fn a_stopped_container_that_awaits_its_removal_is_no_alarm() -> Result<()> {
    let lab = lab()?;
    let tracer = Tracer::start_with(tracer::termtrace(&lab)?, &["--stuck-after", "5s"])?;
    let (restarting, deleted) =
        (lab.run_pod(&healthy("restarting"))?, lab.run_pod(&healthy("deleted").host_network())?);
    lab.stop_container(&restarting.containers[0].id, 30)?;
    lab.delete_pod(&deleted).wait(patience())?;
    let teardown = tracer.teardown(&deleted)?;
    assert_eq!(teardown["outcome"], "clean", "{teardown:#}");

    std::thread::sleep(Duration::from_secs(8));
    assert_eq!(tracer::why(&lab, &[])?, (0, Vec::new()));
    let trace = tracer.stop()?;
    assert_eq!(trace.objects.len(), 2, "{:#?}", trace.objects);
    Ok(())
}

#[test]
fn failing_kill() -> Result<()> {
    check(&lab()?, crio::failing_kill)
}

#[test]
fn swallowed_kill() -> Result<()> {
    check(&lab()?, crio::swallowed_kill)
}

#[test]
fn hung_runtime() -> Result<()> {
    check(&lab()?, crio::hung_runtime)
}

/// Only traced live: once DEL has ended, nothing on the node shows a late comer that it ran.
#[test]
fn stopped_daemon() -> Result<()> {
    let lab = lab()?;
    let tracer = Tracer::start(&lab)?;
    let (pod, daemon) = (lab.run_pod(&healthy("victim"))?, lab.containerd_pid());
    lab.sabotage_cni(&pod.sandbox_id, &format!("kill -STOP {daemon}"))?;
    lab.delete_pod(&pod);
    let finding = tracer.stuck(&pod)?;
    let resume = format!("kill -CONT {daemon}");
    let names_it = finding["remedy"].as_str().is_some_and(|remedy| remedy.ends_with(&resume));
    assert!(finding["cause"] == "daemon-stalled" && names_it, "{finding:#}");

    lab.repair_cni(&pod.sandbox_id)?;
    lab.sh(&resume)?;
    assert_eq!(tracer.teardown(&pod)?["outcome"], "recovered");
    tracer.stop().map(drop)
}

#[test]
fn stopped_conmon() -> Result<()> {
    check(&lab()?, crio::stopped_conmon)
}

#[test]
fn failing_cni_del() -> Result<()> {
    check(&lab()?, crio::failing_cni_del)
}

#[test]
fn blocked_cni_del() -> Result<()> {
    check(&lab()?, faults::cni_del_blocked)
}
