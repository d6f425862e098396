//! The agent is stopped or down while pods go. What it then says rests on the events' own times.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use xtask::agent::Agent;
use xtask::faults::{healthy, pod_running, until};
use xtask::lab::api_server::User;
use xtask::lab::{self, Lab, PodSpec, Signal, VolumeKind};
use xtask::tracer::{self, Tracer, binary, patience, termtrace};

use crate::{LONG_ENOUGH_TO_ALARM, steps, verdict};

fn with_volume(spec: PodSpec) -> PodSpec {
    spec.volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs)
}

#[test]
fn a_step_that_was_stuck_while_the_tracer_was_stopped_is_recovered() -> Result<()> {
    let lab = Lab::start()?;
    let (held, quick) =
        (lab.run_pod(&healthy("held"))?, lab.run_pod(&with_volume(healthy("quick")))?);
    let tracer = Tracer::start(&lab)?;
    tracer.signal(Signal::SIGSTOP)?;
    lab.delete_pod(&quick).wait(patience())?;
    lab.sabotage_cni(&held.sandbox_id, &format!("sleep {}", LONG_ENOUGH_TO_ALARM.as_secs()))?;
    lab.delete_pod(&held).wait(patience())?;
    tracer.signal(Signal::SIGCONT)?;

    let teardown = tracer.teardown(&held)?;
    let mut all = teardown["steps"].as_array().unwrap().iter();
    let network = all.find(|step| step["name"] == "network").unwrap();
    assert_eq!(
        (verdict(&teardown), &network["state"]),
        ("recovered unknown".into(), &json!("recovered")),
        "{teardown:#}"
    );
    // The time for which it lay unread is no part of a teardown.
    let teardown = tracer.teardown(&quick)?;
    assert_eq!((verdict(&teardown), steps(&teardown).len()), ("clean".into(), 13), "{teardown:#}");
    let trace = tracer.stop()?;
    assert!(trace.log.contains("was held up"), "{}", trace.log);
    assert_eq!(trace.of_type("stuck").count(), 0);
    Ok(())
}

#[test]
fn pods_that_come_and_go_while_it_is_stopped_are_reported_as_partial() -> Result<()> {
    let lab = Lab::start()?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    lab::signal(&agent.child, Signal::SIGSTOP)?;
    let specs = [
        (healthy("plain"), "clean partial"),
        (with_volume(healthy("mounted")), "clean partial"),
        (healthy("on-host").host_network(), "clean partial"),
        (healthy("shared").share_process_namespace(), "clean partial"),
        (
            healthy("pair").container(lab::ContainerSpec::new("more", &["lab-helper", "clean"])),
            "clean partial",
        ),
        (pod_running("killed", &["stubborn"]).grace(1), "forced shutdown-overrun partial"),
    ];
    let mut gone = Vec::new();
    for (spec, expected) in specs {
        let pod = lab.run_pod(&spec)?;
        lab.delete_pod(&pod).wait(patience())?;
        lab.remove_sandbox(&pod.sandbox_id)?;
        gone.push((pod, expected));
    }
    lab::signal(&agent.child, Signal::SIGCONT)?;

    for (pod, expected) in &gone {
        let teardown = agent.about("teardown", &pod.uid)?;
        // Only CNI's variables name a pod, so one on the host's network goes by its UID.
        let name = if pod.netns.is_some() { &pod.name } else { "" };
        assert_eq!(
            (verdict(&teardown), &teardown["pod"]["name"], &teardown["sandbox_id"]),
            ((*expected).into(), &json!(name), &json!(pod.sandbox_id)),
            "{teardown:#}"
        );
    }
    let (killed, _) = &gone[5];
    until(&lab, &format!("ls /var/lib/termtrace/troubled/{}-*", killed.sandbox_id))?;
    assert_eq!(tracer::why(&lab, &["killed"])?.1, [agent.about("teardown", &killed.uid)?]);
    assert_eq!(agent.objects().len(), 1 + gone.len(), "{:#?}", agent.objects());
    Ok(())
}

#[test]
fn a_forced_kill_while_the_agent_is_down_is_not_clean() -> Result<()> {
    let lab = Lab::start()?;
    let mut first = Agent::start(termtrace(&lab)?, &[])?;
    let killed = lab.run_pod(&pod_running("killed", &["stubborn"]).grace(8))?;
    let drained = lab.run_pod(&pod_running("drained", &["drain", "8"]).grace(600))?;
    let deletions = [&killed, &drained].map(|pod| lab.delete_pod(pod));
    for pod in [&killed, &drained] {
        until(
            &lab,
            &format!("zcat /var/lib/termtrace/open/{}* | grep -q signal_sent", pod.sandbox_id),
        )?;
    }
    first.end_with(Signal::SIGKILL)?;
    deletions.iter().try_for_each(|deletion| deletion.wait(patience()))?;

    let second = Agent::start(termtrace(&lab)?, &[])?;
    assert_eq!(verdict(&second.about("teardown", &killed.uid)?), "unknown partial");
    // This one was found gone long before its grace could have run out.
    assert_eq!(verdict(&second.about("teardown", &drained.uid)?), "clean partial");
    Ok(())
}

/// The test makes the kubelet's two moves in a real API server.
#[test]
fn what_the_api_said_meanwhile_is_not_dated_by_when_it_was_read() -> Result<()> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    let overrides = json!({"spec": {"nodeName": "lab"}});
    let uid = lab.kubectl(&format!(
        "run web --image=app --overrides='{overrides}' -o jsonpath={{.metadata.uid}}"
    ))?;
    let pod = lab.run_pod(&healthy("web").uid(&uid))?;
    let mut command = lab.command(binary()?);
    command.env("KUBECONFIG", User::Admin.kubeconfig()).env("NODE_NAME", "lab");
    let tracer = Tracer::start_with(command, &[])?;

    tracer.signal(Signal::SIGSTOP)?;
    lab.kubectl("delete pod web --wait=false")?;
    lab.delete_pod(&pod).wait(patience())?;
    lab.kubectl("delete pod web --wait=false --force --grace-period=0")?;
    // Longer than the kubelet may take for the final delete.
    sleep(Duration::from_secs(25));
    tracer.signal(Signal::SIGCONT)?;

    let teardown = tracer.teardown(&pod)?;
    let is_honest = teardown["partial"] == true && teardown["outcome"] != "recovered";
    assert!(is_honest && teardown["trigger"] == "api-delete", "{teardown:#}");
    tracer.stop().map(drop)
}
