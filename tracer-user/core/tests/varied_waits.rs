//! Varies the graph of waits in real teardowns.
#![cfg(test)]

use termtrace_core::model::SIGTERM;
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::observation::Event;
use termtrace_core::model::report::Report;
use termtrace_core::model::waits::{Manner, Task, Wait, WaitKind};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::Reader;

const HELD: &[u8] = include_bytes!("recordings/live/causes.plugin_leaves_a_child.trace.jsonl.gz");
const POST_START: &[u8] = include_bytes!(
    "recordings/kubernetes/causes.a_poststart_hook_keeps_the_kubelet_from_acting.agent.jsonl.gz"
);

fn diagnoses(recording: &'static [u8], vary: impl Fn(&mut Vec<Task>)) -> Vec<Diagnosis> {
    let mut reader = Reader::new(recording).unwrap();
    let (mut engine, mut output) = (Engine::new(reader.settings.for_the_core()), Output::default());
    while let Some(mut observation) = reader.read().unwrap() {
        if let Event::Evidence(state) = &mut observation.event {
            vary(&mut state.waits.tasks);
        }
        engine.observe(&observation, &mut output);
    }
    let findings = output.reports.into_iter().filter_map(|report| match report {
        Report::Stuck { finding, .. } => Some(finding.diagnosis),
        _ => None,
    });
    findings.collect()
}

/// `vary` changes the holder of a CNI plugin's output, and may give another task for the graph.
fn diagnosis(vary: impl Fn(&mut Task) -> Option<Task>) -> Diagnosis {
    let found = diagnoses(HELD, |tasks| {
        let added = tasks.iter_mut().find(|task| task.name == "sleep").and_then(&vary);
        tasks.extend(added);
    });
    found.into_iter().find(|it| it.summary.contains("still waits for its output")).unwrap()
}

#[test]
fn a_holder_that_ignores_sigterm_gets_sigkill() {
    let commands = diagnosis(|holder| {
        holder.signals.ignored = 1 << (SIGTERM - 1);
        None
    })
    .commands();
    assert!(commands.len() == 1 && commands[0].run.starts_with("kill -KILL "), "{commands:?}");
}

#[test]
fn only_a_sure_chain_gets_a_kill() {
    // Only the first child is in the graph, so a second makes the chain unsure.
    for (children, commands) in [(vec![9001], 1), (vec![9001, 9002], 0)] {
        let diagnosis = diagnosis(|holder| {
            let child = Task { pid: 9001, parent: holder.pid, ..holder.clone() };
            let (kind, manner, holders) = (WaitKind::Child, Manner::Blocked, children.clone());
            holder.waits = vec![Wait { kind, manner, holders, ..Wait::default() }];
            Some(child)
        });
        assert_eq!(diagnosis.commands().len(), commands, "{diagnosis:#?}");
    }
}

#[test]
fn a_running_poststart_hook_outranks_whatever_containerd_waits_for() {
    let found = diagnoses(POST_START, |tasks| {
        let daemon = tasks.iter_mut().find(|task| task.name == "containerd").unwrap();
        let (kind, manner) = (WaitKind::Pipe, Manner::Blocked);
        daemon.waits.push(Wait { kind, manner, on: "/run/unrelated".into(), ..Wait::default() });
    });
    assert!(found[0].summary.contains("postStart hook"), "{found:#?}");
}
