//! Varies the process that holds a CNI plugin's output in a real teardown.
#![cfg(test)]

use termtrace_core::model::SIGTERM;
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::observation::Event;
use termtrace_core::model::report::Report;
use termtrace_core::model::waits::{Manner, Task, Wait, WaitKind};
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::Reader;

const HELD: &[u8] = include_bytes!("recordings/live/causes.plugin_leaves_a_child.trace.jsonl.gz");

/// `vary` changes the holder, and may give another task for the graph.
fn diagnosis(vary: impl Fn(&mut Task) -> Option<Task>) -> Diagnosis {
    let mut reader = Reader::new(HELD).unwrap();
    let (mut engine, mut output) = (Engine::new(reader.settings.for_the_core()), Output::default());
    while let Some(mut observation) = reader.read().unwrap() {
        if let Event::Evidence(state) = &mut observation.event {
            let tasks = &mut state.waits.tasks;
            let added = tasks.iter_mut().find(|task| task.name == "sleep").and_then(&vary);
            tasks.extend(added);
        }
        engine.observe(&observation, &mut output);
    }
    let mut findings = output.reports.into_iter().filter_map(|report| match report {
        Report::Stuck { finding, .. } => Some(finding.diagnosis),
        _ => None,
    });
    findings.find(|diagnosis| diagnosis.summary.contains("still waits for its output")).unwrap()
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
