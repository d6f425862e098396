//! Many things at once.

use std::collections::BTreeSet;
use std::time::SystemTime;

use anyhow::Result;
use xtask::faults::{self, Maker, healthy, pod_running};
use xtask::lab::{Lab, Pod, Signal};
use xtask::tracer::{self, Tracer, patience, termtrace};

use crate::{LONG_ENOUGH_TO_ALARM, verdict};

const TEN_FAULTS: [Maker; 10] = [
    faults::threaded_cgroup,
    faults::kill_misdirected,
    faults::runtime_kill_error,
    faults::stopped_shim,
    faults::unreaped_zombie,
    faults::rootfs_busy,
    faults::cni_del_error,
    faults::cni_del_blocked,
    faults::volume_busy,
    faults::pod_cgroup_busy,
];

fn healthy_pods(lab: &Lab, count: usize) -> Result<Vec<Pod>> {
    (0..count).map(|number| lab.run_pod(&healthy(&format!("healthy-{number}")))).collect()
}

#[test]
fn ten_faults_among_fifty_healthy_teardowns_each_go_to_the_right_pod() -> Result<()> {
    let lab = Lab::start()?;
    let pods = healthy_pods(&lab, 50)?;
    // The default, as fifty teardowns on a small machine take seconds.
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--stuck-after", "10s"])?;
    let faults = TEN_FAULTS
        .iter()
        .enumerate()
        .map(|(number, make)| make(&lab, &format!("faulty-{number}")))
        .collect::<Result<Vec<_>>>()?;
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();

    for fault in &faults {
        fault.verify(&tracer.stuck(&fault.pod)?)?;
    }
    deletions.iter().try_for_each(|deletion| deletion.wait(patience()))?;
    for pod in &pods {
        assert_eq!(verdict(&tracer.teardown(pod)?), "clean", "{}", pod.name);
    }
    let (_, found) = tracer::why(&lab, &[])?;
    let with_state: Vec<_> = faults.iter().filter(|fault| fault.leaves_state).collect();
    let has_its_cause = |fault: &faults::Fault| {
        found
            .iter()
            .any(|it| tracer::is_about(it, "stuck", &fault.pod) && it["cause"] == fault.cause)
    };
    assert!(found.len() == faults.len() && faults.iter().all(has_its_cause), "{found:#?}");
    assert!(
        with_state.iter().all(|fault| found.iter().any(|finding| fault.verify(finding).is_ok())),
        "{found:#?}"
    );
    let trace = tracer.stop()?;
    assert_eq!(
        (trace.of_type("stuck").count(), trace.of_type("teardown").count()),
        (10, 60),
        "{:#?}",
        trace.of_type("stuck").collect::<Vec<_>>()
    );
    Ok(())
}

/// The tracer is stopped while its one-page ring overflows.
#[test]
fn lost_events_are_counted_and_raise_no_false_alarm() -> Result<()> {
    let lab = Lab::start()?;
    let pods = healthy_pods(&lab, 3)?;
    let draining = lab.run_pod(&pod_running("draining", &["stubborn"]).grace(600))?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--ring-size", "4"])?;
    tracer.signal(Signal::SIGSTOP)?;
    lab.delete_pod(&draining);
    pods.iter().try_for_each(|pod| lab.delete_pod(pod).wait(patience()))?;
    let fault = faults::volume_busy(&lab, "held")?;
    faults::until(&lab, &format!("test ! -e {}", fault.pod.netns.as_ref().unwrap().display()))?;
    tracer.signal(Signal::SIGCONT)?;

    // The ring may have had room for the first pod's exit, which then shows that it was not forced.
    let verdicts = pods.iter().map(|pod| Ok(verdict(&tracer.teardown(pod)?)));
    let verdicts = verdicts.collect::<Result<Vec<_>>>()?;
    assert!(["clean partial", "unknown partial"].contains(&&*verdicts[0]), "{verdicts:?}");
    assert_eq!(verdicts[1..], ["unknown partial"; 2]);
    fault.verify(&tracer.stuck(&fault.pod)?)?;
    std::thread::sleep(LONG_ENOUGH_TO_ALARM);
    let trace = tracer.stop()?;
    let stuck: BTreeSet<_> =
        trace.of_type("stuck").map(|finding| finding["pod"]["name"].to_string()).collect();
    assert_eq!(Vec::from_iter(stuck), ["\"held\""]);
    assert!(
        trace.of_type("lost").count() > 0 && trace.log.contains("dropped (ring-full)"),
        "{}",
        trace.log
    );
    Ok(())
}

/// The upper bound is checked on the core's own clock, in the replay tests.
#[test]
fn a_step_is_not_reported_before_its_time() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let finding = tracer.stuck(&faults::kill_misdirected(&lab, "victim")?.pod)?;
    let age = SystemTime::now()
        .duration_since(humantime::parse_rfc3339(finding["since"].as_str().unwrap())?)?;
    assert!(age >= humantime::parse_duration(tracer::stuck_after())?, "{age:?}");
    Ok(())
}
