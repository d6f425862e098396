//! The state folder on a disk that is full, read-only or silent.

use anyhow::{Result, ensure};
use xtask::agent::Agent;
use xtask::faults::{self, actor, healthy, pod_running, until};
use xtask::lab::{Lab, Signal, wait_for};
use xtask::tracer::{is_about, patience, termtrace, why};

use crate::verdict;

const STATE: &str = "/var/lib/termtrace";
/// Not the usual folder, which a lab reads as it ends.
const SILENT: &str = "/run/silent";

/// A pod hangs and is recorded, then `spoil` runs, and then the pod goes.
fn history_outlasts(spoil: impl FnOnce(&Lab) -> Result<()>, complaint: &str) -> Result<()> {
    let lab = Lab::start()?;
    lab.sh(&format!("mkdir {STATE}; mount -t tmpfs -o size=512k,nr_inodes=64 tmpfs {STATE}"))?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    for spec in [healthy("clean"), pod_running("forced", &["stubborn"]).grace(1)] {
        let pod = lab.run_pod(&spec)?;
        lab.delete_pod(&pod).wait(patience())?;
        until(&lab, &format!("ls {STATE}/*/{}-*", pod.sandbox_id))?;
    }
    let history = lab.sh(&format!("sha256sum {STATE}/clean/* {STATE}/troubled/*"))?;
    let fault = faults::threaded_cgroup(&lab, "hung")?;
    agent.about("stuck", &fault.pod.uid)?;
    wait_for("the finding to be stored", patience(), || {
        let replay =
            format!("cat {STATE}/open/* | {} replay -", xtask::tracer::binary()?.display());
        ensure!(lab.sh(&replay)?.contains(fault.cause));
        Ok(())
    })?;

    spoil(&lab)?;
    (fault.lift)(&lab)?;
    agent.about("teardown", &fault.pod.uid)?;
    wait_for("the loss to be told", patience(), || {
        ensure!(agent.log().contains(complaint), "{}", agent.log());
        ensure!(agent.metric(&["dropped_total", "\"recordings\""])? > 0.0);
        Ok(())
    })?;

    let found = wait_for("the pod to be past", patience(), || {
        let (code, found) = why(&lab, &["hung"])?;
        ensure!(code == 0 && found.len() == 1, "{found:#?}");
        ensure!(is_about(&found[0], "teardown", &fault.pod), "{found:#?}");
        Ok(found)
    })?;
    assert_eq!(found[0]["cause"], fault.cause, "{found:#?}");
    assert_eq!(why(&lab, &[])?, (0, vec![]));
    lab.sh(&format!("echo '{history}' | sha256sum -c")).map(drop)
}

#[test]
fn history_outlasts_a_writer_that_takes_every_freed_block() -> Result<()> {
    let fill = |lab: &Lab| {
        lab.spawn(&format!(
            "while :; do cat /dev/zero >> {STATE}/filler || true; done 2> /dev/null"
        ))?;
        until(lab, &format!("test $(stat -f -c %a {STATE}) = 0")).map(drop)
    };
    history_outlasts(fill, "No space left")
}

#[test]
fn history_outlasts_a_disk_with_no_inode_left() -> Result<()> {
    let fill = |lab: &Lab| {
        lab.spawn(&format!("while :; do mktemp -p {STATE} || true; done > /dev/null 2>&1"))?;
        until(lab, &format!("test $(stat -f -c %d {STATE}) = 0")).map(drop)
    };
    history_outlasts(fill, "No space left")
}

/// Here the open file can be neither moved nor removed.
#[test]
fn history_outlasts_a_disk_that_turns_read_only() -> Result<()> {
    let seal = |lab: &Lab| {
        lab.sh(&format!("mount --bind {STATE} {STATE}; mount -o remount,bind,ro {STATE}")).map(drop)
    };
    history_outlasts(seal, "Read-only file system")
}

#[test]
fn a_folder_that_never_answers_costs_only_the_history() -> Result<()> {
    let lab = Lab::start()?;
    lab.sh(&format!("mkdir {SILENT}"))?;
    actor(&lab, &format!("mount-fuse:{SILENT}"), "server", "sleep")?;
    let mut agent = Agent::start(termtrace(&lab)?, &["--state-dir", SILENT])?;
    assert!(agent.log().contains("its disk does not answer; tracing goes on"), "{}", agent.log());

    let pod = lab.run_pod(&healthy("gone"))?;
    lab.delete_pod(&pod).wait(patience())?;
    assert_eq!(verdict(&agent.about("teardown", &pod.uid)?), "clean");
    assert!(agent.end_with(Signal::SIGTERM)?.success());

    // Only now, as the kernel lets no process end that waits behind another's lookup in a folder.
    let pod = lab.run_pod(&healthy("web"))?;
    let (code, found) = why(&lab, &["web", "--state-dir", SILENT])?;
    assert!(code == 0 && is_about(&found[0], "running", &pod), "{found:#?}");
    Ok(())
}

#[test]
fn a_folder_that_stops_answering_holds_up_neither_tracing_nor_the_exit() -> Result<()> {
    let lab = Lab::start()?;
    let mut agent = Agent::start(termtrace(&lab)?, &["--state-dir", SILENT])?;
    actor(&lab, &format!("mount-fuse:{SILENT}"), "server", "sleep")?;
    for name in ["first", "second"] {
        let pod = lab.run_pod(&healthy(name))?;
        lab.delete_pod(&pod).wait(patience())?;
        assert_eq!(verdict(&agent.about("teardown", &pod.uid)?), "clean");
    }
    assert!(agent.end_with(Signal::SIGTERM)?.success());
    assert!(agent.log().contains("the last recordings may be lost"), "{}", agent.log());
    Ok(())
}

#[test]
fn the_folder_never_fills_a_small_disk_by_itself() -> Result<()> {
    let lab = Lab::start()?;
    lab.sh(&format!("mkdir {STATE}; mount -t tmpfs -o size=32k tmpfs {STATE}"))?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    // More than its eight blocks could hold.
    for number in 0..9 {
        let pod = lab.run_pod(&healthy(&format!("web-{number}")))?;
        lab.delete_pod(&pod).wait(patience())?;
        until(&lab, &format!("ls {STATE}/clean/{}-*", pod.sandbox_id))?;
    }
    assert!(!agent.log().contains("No space left"), "{}", agent.log());
    Ok(())
}
