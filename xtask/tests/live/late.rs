//! The agent is stopped or down while pods go. What it then says rests on the events' own times.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::agent::Agent;
use xtask::faults::{actor, healthy, pod_running, until};
use xtask::lab::api_server::User;
use xtask::lab::{self, Lab, Pod, PodSpec, Signal, VolumeKind};
use xtask::tracer::{self, Tracer, binary, patience, termtrace};

use crate::{LONG_ENOUGH_TO_ALARM, steps, verdict};

fn with_volume(spec: PodSpec) -> PodSpec {
    spec.volume("token", "kubernetes.io~projected", VolumeKind::Tmpfs)
}

fn step<'a>(teardown: &'a Value, name: &str) -> &'a Value {
    let mut all = teardown["steps"].as_array().into_iter().flatten();
    all.find(|step| step["name"] == name).unwrap_or(&Value::Null)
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
    let network = step(&teardown, "network");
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

/// Deletes the pods, and has no agent run from their stop signals until they have gone.
fn go_unseen(lab: &Lab, pods: &[&Pod], args: &[&str]) -> Result<Agent> {
    let mut first = Agent::start(termtrace(lab)?, args)?;
    let deletions: Vec<_> = pods.iter().map(|pod| lab.delete_pod(pod)).collect();
    for pod in pods {
        until(
            lab,
            &format!("zcat /var/lib/termtrace/open/{}* | grep -q signal_sent", pod.sandbox_id),
        )?;
    }
    first.end_with(Signal::SIGKILL)?;
    deletions.iter().try_for_each(|deletion| deletion.wait(patience()))?;
    Agent::start(termtrace(lab)?, args)
}

#[test]
fn a_forced_kill_while_the_agent_is_down_is_not_clean() -> Result<()> {
    let lab = Lab::start()?;
    let killed = lab.run_pod(&pod_running("killed", &["stubborn"]).grace(8))?;
    let drained = lab.run_pod(&pod_running("drained", &["drain", "8"]).grace(600))?;
    let second = go_unseen(&lab, &[&killed, &drained], &["--stuck-after", "300s"])?;
    assert_eq!(verdict(&second.about("teardown", &killed.uid)?), "unknown partial");
    // This one was found gone before its grace could have run out, or any step have been stuck.
    assert_eq!(verdict(&second.about("teardown", &drained.uid)?), "clean partial");
    Ok(())
}

#[test]
fn a_hang_that_follows_a_grace_while_the_agent_is_down_is_not_clean() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&pod_running("held", &["drain", "8"]).grace(600))?;
    lab.sabotage_cni(&pod.sandbox_id, &format!("sleep {}", LONG_ENOUGH_TO_ALARM.as_secs()))?;
    let teardown = go_unseen(&lab, &[&pod], &[])?.about("teardown", &pod.uid)?;
    assert_eq!(
        (verdict(&teardown), &step(&teardown, "grace")["detail"]),
        ("unknown partial".into(), &json!("end not seen"))
    );
    Ok(())
}

#[test]
fn the_time_for_which_the_agent_was_down_makes_no_later_step_stuck() -> Result<()> {
    let lab = Lab::start()?;
    let holder = actor(&lab, "lock:flock:/run/shared.lock", "holder", "sleep")?;
    let mut first = Agent::start(termtrace(&lab)?, &[])?;
    let pod = lab.run_pod(&healthy("held"))?;
    lab.sabotage_cni(&pod.sandbox_id, "flock /run/shared.lock true")?;
    let deletion = lab.delete_pod(&pod);
    first.about("stuck", &pod.uid)?;
    first.end_with(Signal::SIGTERM)?;
    lab.sh(&format!("kill {holder}"))?;
    deletion.wait(patience())?;
    sleep(LONG_ENOUGH_TO_ALARM);

    let teardown = Agent::start(termtrace(&lab)?, &[])?.about("teardown", &pod.uid)?;
    let all = teardown["steps"].as_array().unwrap().iter();
    let stuck: Vec<_> = all.filter(|step| step["state"] != "done").map(|it| &it["name"]).collect();
    assert_eq!(stuck, ["network"], "{teardown:#}");
    let detail = step(&teardown, "network")["detail"].to_string();
    assert!(detail.contains("end not seen"), "{detail}");
    Ok(())
}

#[test]
fn a_pod_whose_containers_went_before_the_tracing_is_reported_as_unknown() -> Result<()> {
    let lab = Lab::start()?;
    let holder = actor(&lab, "lock:flock:/run/shared.lock", "holder", "sleep")?;
    let pod = lab.run_pod(&healthy("going"))?;
    lab.sabotage_cni(&pod.sandbox_id, "touch /run/began; flock /run/shared.lock true")?;
    lab.delete_pod(&pod);
    until(&lab, "test -e /run/began")?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--stuck-after", "300s"])?;
    lab.sh(&format!("kill {holder}"))?;
    let teardown = tracer.teardown(&pod)?;
    assert_eq!(
        (verdict(&teardown), &teardown["pod"]["name"]),
        ("unknown partial".into(), &json!("going"))
    );
    tracer.stop().map(drop)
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
