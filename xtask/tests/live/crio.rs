//! A real conmon and runc under CRI-O. That is a stand-in, unless `--crio` supplies the real one,
//! which then runs these same tests and those in `real`.

mod real;

use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use xtask::faults::{self, check, clean_and_forced, crio, healthy, until};
use xtask::lab::{Lab, Runtime};
use xtask::tracer::{self, Tracer, patience};

use crate::{delete, verdict};

fn lab() -> Result<Lab> {
    Lab::builder().crio(Runtime::Runc1_3).start()
}

/// It holds the stand-in to the marks that the real one leaves.
#[test]
fn a_stopped_container_is_kept_until_it_is_removed() -> Result<()> {
    let lab = lab()?;
    let pod = lab.run_pod(&healthy("web"))?;
    let app = &pod.containers[0];
    let conmon = lab.parent_of(app.pid)?;
    let facts = lab.sh(&format!(
        "cat /proc/{}/comm /proc/{conmon}/comm; readlink /proc/{conmon}/cwd; \
         basename $(grep ^0: /proc/{}/cgroup); ls /run/*ns/$(basename {}) | cut -d/ -f3 | xargs",
        lab.containerd_pid(),
        app.pid,
        pod.netns.as_ref().unwrap().display(),
    ))?;
    let (id, bundle) = (&app.id, app.bundle.display());
    assert_eq!(facts, format!("crio\nconmon\n{bundle}\ncrio-{id}\nipcns netns utsns"));

    let record = format!("/var/lib/containers/storage/overlay-containers/{id}/userdata/state.json");
    lab.sh(&format!(r#"grep '"status":"running"' {record}"#))?;
    lab.delete_pod(&pod).wait(patience())?;
    lab.sh(&format!(r#"grep '"status":"stopped"' {record}"#))?;
    until(&lab, &format!("test ! -e /var/run/crio/exits/{id}"))?;
    let kept = [lab.path(&app.bundle), lab.path(format!("/run/lab/runtime/{id}"))];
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
fn stopped_after_del() -> Result<()> {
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
fn hung_state() -> Result<()> {
    check(&lab()?, crio::hung_state)
}

#[test]
fn stopped_in_a_drain() -> Result<()> {
    check(&lab()?, crio::stopped_in_a_drain)
}

#[test]
fn a_del_that_fails_leaks_the_network() -> Result<()> {
    let lab = lab()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("victim"))?;
    lab.sabotage_cni(&pod.sandbox_id, r#"echo '{"code":11,"msg":"the agent is down"}'; exit 1"#)?;
    let teardown = delete(&lab, &tracer, &pod)?;
    assert_eq!(verdict(&teardown), "leaked cni-del-error", "{teardown:#}");
    assert_eq!(teardown["culprit"]["name"], "lab-plugin");
    // host-local comes after the plugin that failed, and so still has the pod's address.
    lab.sh(&format!("grep -r {} /var/lib/cni/networks", pod.sandbox_id))?;
    tracer.stop().map(drop)
}

#[test]
fn blocked_cni_del() -> Result<()> {
    check(&lab()?, faults::cni_del_blocked)
}

mod slow {
    use super::*;

    #[test]
    fn a_del_stays_blocked_by_its_child_once_the_plugin_is_killed() -> Result<()> {
        let lab = lab()?;
        let tracer = Tracer::start(&lab)?;
        let fault = faults::cni_del_blocked(&lab, "victim")?;
        let first = tracer.stuck(&fault.pod)?;
        fault.verify(&first)?;
        let plugin =
            first["chain"].as_array().unwrap().iter().find(|it| it["name"] == "lab-plugin");
        until(&lab, &format!("test ! -e /proc/{}", plugin.unwrap()["pid"]))?;

        let (code, found) = tracer::why(&lab, &[])?;
        let said = (code, &found[0]["cause"], &found[0]["culprit"]["pid"]);
        assert_eq!(said, (1, &json!("cni-del-blocked"), &fault.blamed["pid"]), "{found:#?}");
        let text = found[0].to_string();
        assert!(text.contains("still waits for its output") && !text.contains("utsns"), "{text}");

        (fault.lift)(&lab)?;
        assert_eq!(verdict(&tracer.teardown(&fault.pod)?), "leaked cni-del-blocked");
        let trace = tracer.stop()?;
        let is_the_same = |finding: &serde_json::Value| finding["cause"] == "cni-del-blocked";
        assert!(trace.of_type("stuck").all(is_the_same), "{:#?}", trace.objects);
        Ok(())
    }
}
