//! Where a slow teardown's time goes, and the profile that adds it up.

use std::process::Stdio;

use anyhow::Result;
use serde_json::{Value, json};
use xtask::agent::Agent;
use xtask::faults::slow::{self, Slow};
use xtask::faults::{actor, healthy, idler, pod_running, until};
use xtask::lab::{ContainerSpec, Lab, PodSpec, Signal, VolumeKind};
use xtask::tracer::{Tracer, json_lines, patience, termtrace};

use crate::delete;

/// Nothing here is stuck, so the samples alone have to find the culprit.
fn check(kinds: &[(&str, slow::Maker)]) -> Result<()> {
    let lab = Lab::start()?;
    slow::check(&lab, Tracer::start_with(termtrace(&lab)?, &["--stuck-after", "60s"])?, kinds)
}

#[test]
fn a_slow_grace_is_blamed_on_what_the_container_waits_for() -> Result<()> {
    check(&[
        ("sleeping", slow::sleeping_drain),
        ("busy", slow::busy_shutdown),
        ("shell", slow::shell_as_init),
        ("unforwarded", slow::signal_not_passed_on),
        ("script", slow::shutdown_script),
        ("helpers", slow::server_among_helpers),
        ("client", slow::slow_server),
    ])
}

#[test]
fn a_slow_step_of_the_node_is_blamed_on_the_end_of_its_chain() -> Result<()> {
    check(&[
        ("runtime", slow::slow_runtime),
        ("shim", slow::stopped_shim),
        ("output", slow::output_held_open),
        ("agent", slow::stopped_network_agent),
        ("volume", slow::busy_volume),
    ])
}

#[test]
fn a_real_plugin_that_waits_for_a_lock_is_followed_to_the_holder() -> Result<()> {
    check(&[("addresses", slow::held_address_lock)])
}

/// A server with a handler looks the same whether or not the signal was passed on to it.
#[test]
fn a_server_that_never_got_its_signal_is_told_from_one_that_is_slow() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let server = "lab-helper act name:server on-term sleep:60";
    let foreground = format!("trap exit TERM; {server}; true");
    let passing_on = format!("{server} & trap 'kill $!; wait' TERM; wait");
    for (name, script, cause, words) in [
        ("foreground", foreground, "stop-signal-not-forwarded", "never got SIGTERM (likely)"),
        ("passing-on", passing_on, "shutdown-overrun", "sleeps on a timer"),
    ] {
        let pod = slow::shell(&lab, name, 3, &script)?;
        until(&lab, &format!("grep -q ready {}", pod.containers[0].log.display()))?;
        let teardown = delete(&lab, &tracer, &pod)?;
        Slow::new(pod, "grace", json!({"name": "server"}), words).verify(&teardown)?;
        let found = [&teardown["cause"], &teardown["culprit"]["name"]];
        assert_eq!(found, [cause, "server"], "{teardown:#}");
    }
    tracer.stop().map(drop)
}

fn waits_of<'a>(teardown: &'a Value, step: &str) -> &'a [Value] {
    let mut steps = teardown["steps"].as_array().unwrap().iter();
    steps.find(|it| it["name"] == step).unwrap()["waits"].as_array().unwrap()
}

#[test]
fn a_step_with_two_waits_has_both_and_time_that_was_not_sampled_is_told_apart() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let server = actor(&lab, "listen-tcp:7002", "registry", "take-request sleep:2")?;
    let actions = ["act", "on-term", "call-tcp:read:7002", "sleep:4"];
    let pod = lab.run_pod(&pod_running("twice", &actions).host_network())?;
    let teardown = delete(&lab, &tracer, &pod)?;
    let pids: Vec<_> =
        waits_of(&teardown, "grace").iter().map(|it| &it["culprit"]["pid"]).collect();
    assert_eq!(pids[..2], [pod.containers[0].pid, server], "{teardown:#}");

    let pod = lab.run_pod(&pod_running("unseen", &["drain", "1"]))?;
    // Its bundle must have been read before the tracer is stopped.
    delete(&lab, &tracer, &lab.run_pod(&healthy("later"))?)?;
    tracer.signal(Signal::SIGSTOP)?;
    let deleted = lab.delete_pod(&pod).wait(patience());
    tracer.signal(Signal::SIGCONT)?;
    deleted?;
    let teardown = tracer.teardown(&pod)?;
    let [wait] = waits_of(&teardown, "grace") else { panic!("{teardown:#}") };
    assert_eq!([&wait["summary"], &wait["culprit"]], [&json!("not sampled"), &Value::Null]);
    tracer.stop().map(drop)
}

/// No process waits for a mount's holder, so only a further close look can find the second.
#[test]
fn a_volume_that_passes_to_another_holder_has_a_wait_for_each() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--stuck-after", "60s"])?;
    let spec = healthy("handed").volume("data", "kubernetes.io~empty-dir", VolumeKind::Tmpfs);
    let pod = lab.run_pod(&spec)?;
    let (volume, netns) = (pod.volumes[0].display(), pod.netns.as_ref().unwrap().display());
    let first = idler(&lab, &format!("cd {volume}"))?;
    let second = lab.spawn(&format!(
        "while [ -e {netns} ]; do sleep 0.1; done; sleep 3; cd {volume}; kill {first}; exec {} act name:backup sleep:8",
        xtask::tools::sibling("lab-helper")?.display()
    ))?;
    let teardown = delete(&lab, &tracer, &pod)?;
    let pids: Vec<_> =
        waits_of(&teardown, "volumes").iter().map(|it| &it["culprit"]["pid"]).collect();
    assert!(pids[0] == second && pids.contains(&&json!(first)), "{teardown:#}");
    tracer.stop().map(drop)
}

#[test]
fn the_flight_recorder_gives_the_same_waits_and_counts_parallel_containers_once() -> Result<()> {
    let lab = Lab::start()?;
    let mut agent = Agent::start(termtrace(&lab)?, &[])?;
    let spec = |name: &str| {
        let drain = |name, time| ContainerSpec::new(name, &["lab-helper", "drain", time]);
        PodSpec::new(name)
            .namespace("shop")
            .container(drain("app", "3"))
            .container(drain("proxy", "1"))
    };
    let specs = [spec("web-7d9f8c6b5-x2kqz"), spec("web-7d9f8c6b5-bn4wq"), healthy("other")];
    let pods = specs.iter().map(|spec| lab.run_pod(spec)).collect::<Result<Vec<_>>>()?;
    pods.iter().for_each(|pod| drop(lab.delete_pod(pod)));
    let live =
        pods.iter().map(|pod| agent.about("teardown", &pod.uid)).collect::<Result<Vec<_>>>()?;
    agent.end_with(Signal::SIGTERM)?;
    Slow::of_init(pods[0].clone(), "grace", "sleeps on a timer").verify(&live[0])?;

    let run = |script: &str| {
        let mut command = lab.observer("sh");
        command.args(["-c", script]).arg(xtask::tracer::binary()?).stderr(Stdio::inherit());
        json_lines(&command.output()?.stdout)
    };
    let replayed = run("cat /var/lib/termtrace/clean/* | $0 replay - -o json")?;
    assert!(live.iter().all(|teardown| replayed.contains(teardown)), "{live:#?}\n{replayed:#?}");

    let profiles = run("$0 profile -n shop --since 1h -o json")?;
    let [web] = &profiles[..] else { panic!("{profiles:#?}") };
    assert_eq!([&web["workload"]["name"], &web["teardowns"]], [&json!("web-*"), &json!(2)]);
    let time = |of: &Value| of["duration_ms"].as_f64().unwrap();
    let steps = web["steps"].as_array().unwrap();
    let (on_the_path, whole) =
        (steps.iter().map(time).sum::<f64>(), time(&live[0]) + time(&live[1]));
    assert!((on_the_path - whole).abs() < 0.1, "{whole}: {web:#}");
    assert_eq!([&steps[0]["name"], &steps[0]["container"]], ["grace", "app"], "{web:#}");
    assert!(!steps.iter().any(|it| it["name"] == "grace" && it["container"] == "proxy"), "{web:#}");
    assert_eq!(web["grace"]["allowed_ms"], 30_000.0);
    assert_eq!(web["saving"]["container"], "app");
    Ok(())
}

/// These run only with `--all`.
mod large {
    use super::*;

    /// Older kernels tell of an exit only after its memory has been freed.
    #[test]
    fn an_exit_that_frees_much_memory_says_so() -> Result<()> {
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&pod_running("large", &["act", "fill:12000", "on-term"]))?;
        let teardown = delete(&lab, &tracer, &pod)?;
        let waits = [waits_of(&teardown, "exit"), waits_of(&teardown, "grace")].concat();
        assert!(
            waits.iter().any(|wait| wait["chain"][0]["state"] == "freeing-memory"),
            "{teardown:#}"
        );
        tracer.stop().map(drop)
    }
}
