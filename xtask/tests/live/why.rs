//! Coming after the pod has hung.

use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use nix::sys::signal::Signal;
use xtask::faults::{self, healthy, until};
use xtask::lab::{Lab, host_pid, signal};
use xtask::tracer::{Tracer, is_about, termtrace, why, why_while};

use crate::verdict;

#[test]
fn a_pod_is_found_by_any_of_its_names() -> Result<()> {
    let lab = Lab::start()?;
    let bystander = lab.run_pod(&healthy("web-7d9f").namespace("prod"))?;
    let fault = faults::threaded_cgroup(&lab, "vm-2ngnb")?;
    let (pod, app) = (&fault.pod, &fault.pod.containers[0]);
    until(&lab, &format!("grep -q cgroup.procs {}/log.json", app.bundle.display()))?;

    for args in [
        &["default/vm-2ngnb"][..],
        &["pod/vm-2ngnb", "-n", "default"],
        &["vm-2ngnb"],
        &[&pod.uid],
        &[&app.id[..12]],
        &["-n", "default"],
    ] {
        let (code, found) = why(&lab, args)?;
        assert_eq!((code, found.len(), found[0]["since"].is_null()), (1, 1, true), "{args:?}");
        fault.verify(&found[0])?;
    }
    assert_eq!(why(&lab, &["-n", "prod"])?, (0, vec![]));
    let (code, found) = why(&lab, &["prod/web-7d9f"])?;
    assert!(code == 0 && is_about(&found[0], "running", &bystander), "{found:#?}");

    let slip = termtrace(&lab)?.args(["why", "prod/web"]).output()?;
    assert_eq!((slip.status.code(), slip.stdout.len()), (Some(2), 0));
    assert!(String::from_utf8(slip.stderr)?.contains("Did you mean prod/web-7d9f?"));
    Ok(())
}

#[test]
fn what_the_present_state_cannot_decide_is_said_so() -> Result<()> {
    let lab = Lab::start()?;
    let fault = faults::exit_not_reported(&lab, "silent")?;
    until(&lab, &format!("test ! -e /proc/{}", fault.pod.containers[0].pid))?;
    let (code, found) = why(&lab, &[])?;
    assert_eq!(
        (code, &found[0]["step"], &found[0]["cause"]),
        (1, &"report".into(), &"unknown".into()),
        "{found:#?}"
    );
    assert!(found[0]["candidates"].as_array().unwrap().contains(&"exit-not-reported".into()));
    assert!(found[0]["remedy"].as_str().unwrap().contains("--wait"));
    Ok(())
}

#[test]
fn trace_reports_pods_that_were_stuck_before_it_came() -> Result<()> {
    let lab = Lab::start()?;
    let makers = [
        faults::threaded_cgroup,
        faults::unreaped_zombie,
        faults::cni_del_error,
        faults::volume_busy,
    ];
    let early = Tracer::start(&lab)?;
    let faults = makers
        .iter()
        .enumerate()
        .map(|(number, make)| make(&lab, &format!("old-{number}")))
        .collect::<Result<Vec<_>>>()?;
    let first = faults.iter().map(|fault| early.stuck(&fault.pod)).collect::<Result<Vec<_>>>()?;
    early.stop()?;

    let tracer = Tracer::start(&lab)?;
    for (fault, first) in faults.iter().zip(first) {
        let finding = tracer.stuck(&fault.pod)?;
        fault.verify(&finding)?;
        // Once the network is gone, nothing on the node ties the pod to its sandbox's id.
        assert_eq!(
            finding["trace_id"] == first["trace_id"],
            fault.step != "volumes",
            "{}",
            fault.cause
        );
        (fault.lift)(&lab)?;
    }
    for fault in &faults {
        assert_eq!(
            verdict(&tracer.teardown(&fault.pod)?),
            format!("recovered {} partial", fault.cause)
        );
    }
    tracer.stop().map(drop)
}

/// If termtrace kept anything open, the lab could not unmount it or remove it.
#[test]
fn nothing_of_a_pod_stays_open() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    for fault in [faults::volume_busy(&lab, "volume")?, faults::rootfs_busy(&lab, "rootfs")?] {
        tracer.stuck(&fault.pod)?;
    }
    let pid = lab.sh("grep -lx termtrace /proc/[0-9]*/comm | cut -d/ -f3")?;
    // A descriptor may be open for the moment of one read. Those for its own probes' counts stay.
    until(
        &lab,
        &format!(
            "links=$(readlink /proc/{pid}/fd/* | grep -v ^/proc/{pid}/fdinfo/); ! echo \"$links\" | grep -E 'pods|cgroup|containerd|net:|mnt:|/proc/'"
        ),
    )?;
    tracer.stop().map(drop)
}

/// A starved node takes the CPU away at any moment. Here that is in every search for the holder.
#[test]
fn a_holder_is_named_though_each_search_for_it_is_held_up() -> Result<()> {
    let lab = Lab::start()?;
    // Its pid is below the holder's, and its descriptors take long enough to catch the search in.
    let hoarder = lab.spawn(
        "ulimit -n 16384; exec bash -c 'for _ in {1..16000}; do exec {fd}</dev/null; done; exec sleep 9999'",
    )?;
    until(&lab, &format!("grep -qx sleep /proc/{hoarder}/comm"))?;
    let fault = faults::volume_busy(&lab, "starved")?;
    until(&lab, "! grep -q /rootfs /proc/mounts && ! grep -q /netns/ /proc/mounts")?;

    let mut pauses = 0;
    let (code, found) = why_while(&lab, &[], |why| {
        let descriptors = format!("/proc/{}/fd", host_pid(why)?);
        let is_searching = || {
            let open = fs::read_dir(&descriptors).into_iter().flatten().flatten();
            open.filter_map(|entry| fs::read_link(entry.path()).ok())
                .any(|target| target.ends_with(format!("{hoarder}/fd")))
        };
        let mut was_searching = false;
        while why.try_wait()?.is_none() {
            let is_searching = is_searching();
            // The signal fails if `why` has ended in the meantime.
            if is_searching && !was_searching && signal(why, Signal::SIGSTOP).is_ok() {
                thread::sleep(Duration::from_millis(700));
                pauses += u32::from(signal(why, Signal::SIGCONT).is_ok());
            }
            was_searching = is_searching;
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    })?;

    assert!(pauses > 0, "no search was held up");
    assert_eq!((code, found.len()), (1, 1), "{found:#?}");
    fault.verify(&found[0])
}
