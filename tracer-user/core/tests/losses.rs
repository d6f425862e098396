//! Takes each event in turn out of a real teardown, as a probe that the kernel skipped would.
#![cfg(test)]

use std::collections::BTreeSet;

use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::report::{Report, Step, Teardown};
use termtrace_core::teardown::{Engine, Output, Settings};
use termtrace_core::wire::recording::Reader;

const CLEAN: &[u8] =
    include_bytes!("recordings/live/teardowns.a_clean_teardown_has_every_step.trace.jsonl.gz");

fn recorded() -> (Settings, Vec<Observation>) {
    let mut reader = Reader::new(CLEAN).unwrap();
    let observations = std::iter::from_fn(|| reader.read().unwrap()).collect();
    (reader.settings.for_the_core(), observations)
}

fn first_teardown(settings: Settings, observations: &[Observation]) -> Teardown {
    let (mut engine, mut output) = (Engine::new(settings), Output::default());
    for observation in observations {
        engine.observe(observation, &mut output);
    }
    for report in output.reports {
        if let Report::Finished(teardown) = report {
            return teardown;
        }
    }
    panic!("no teardown was reported");
}

fn step_names(teardown: &Teardown) -> BTreeSet<String> {
    let name = |step: &Step| {
        let owner = step.container.as_ref().map_or("pod", |container| &container.name);
        format!("{owner}/{}", step.name)
    };
    teardown.steps.iter().map(name).collect()
}

#[test]
fn after_a_skip_a_teardown_has_every_step_or_is_partial() {
    let (settings, observations) = recorded();
    let whole = first_teardown(settings, &observations);
    assert!(!whole.partial);

    let (mut harmless, mut partial) = (0, 0);
    for (index, skipped) in observations.iter().enumerate() {
        let is_from_a_probe = matches!(
            skipped.event,
            Event::Call(_)
                | Event::Reply(_)
                | Event::SignalSent(_)
                | Event::SignalDelivered { .. }
                | Event::Exiting { .. }
                | Event::Reapable { .. }
                | Event::Exited { .. }
                | Event::RuntimeStarted { .. }
                | Event::PluginStarted { .. }
                | Event::CgroupRemoved { .. }
        );
        if !is_from_a_probe {
            continue;
        }
        let mut seen = observations.clone();
        seen[index].event = Event::Lost { count: 1, skipped: true };
        let teardown = first_teardown(settings, &seen);
        if teardown.partial {
            partial += 1;
        } else {
            assert_eq!(step_names(&teardown), step_names(&whole), "without {skipped:?}");
            harmless += 1;
        }
    }
    // Calling every teardown partial would pass the check above, and help nobody.
    assert!(partial > 0 && harmless > partial, "{partial} partial, {harmless} harmless");
}
