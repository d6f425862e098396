//! Deadlines, long waits and clocks.

use super::*;
use crate::journal::Journals;
use crate::model::observation::{ExitStatus, PluginCommand};

#[test]
fn a_stuck_step_is_reported_within_two_seconds_even_if_the_node_does_not_answer() {
    for answers in [true, false] {
        let mut stage = Stage::new();
        stage.hang_as_gvisor_does();
        let due = stage.now + STUCK_AFTER;
        stage.state = stage.state.filter(|_| answers);
        stage.until(100 * SECOND);
        let (at, _) = stage.findings()[0];
        assert!((due - 10 * MILLISECOND..due + 2 * SECOND).contains(&at), "{at} for {due}");
    }
}

#[test]
fn an_early_look_stands_in_for_one_that_takes_too_long() {
    let mut stage = Stage::new();
    stage.hang_as_gvisor_does();
    stage.state.as_mut().unwrap().shims[0].process.stopped = true;
    stage.until(stage.now + STUCK_AFTER - SECOND);
    stage.state = None;
    stage.until(100 * SECOND);
    assert_eq!(stage.causes(), [(StepName::Exit, Cause::ShimUnresponsive)]);
}

#[test]
fn a_week_of_being_stuck_costs_bounded_memory() {
    const DAY: u64 = 86_400;
    let mut stage = Stage::new();
    stage.hang_as_gvisor_does();
    for retry in (150..7 * DAY).step_by(135) {
        stage.kill(retry * 1000, SANDBOX, 9, 120);
    }
    assert_eq!(stage.causes().len(), 1);

    let mut reminders_by_day = [0; 7];
    for (at, report) in &stage.reports {
        if let Report::Progress(teardown) = report {
            reminders_by_day[(at / SECOND / DAY) as usize] += 1;
            assert!(teardown.steps.iter().all(|step| step.operations.len() <= 96));
        }
    }
    // One every four minutes, and a few more while the interval grows.
    assert!(
        reminders_by_day.iter().all(|count| (355..375).contains(count)),
        "{reminders_by_day:?}"
    );

    let (mut engine, mut journals) =
        (Engine::new(Settings::tracing(STUCK_AFTER)).leaving_a_trail(), Journals::default());
    for observation in &stage.observations {
        let mut output = Output::default();
        engine.observe(observation, &mut output);
        journals.add(observation, engine.trail(), &output.reports);
    }
    let story = journals.story(SANDBOX).unwrap();
    assert!(story.observations.len() <= 1024 && journals.dropped() > 0);

    // What is kept still tells the same.
    let (mut engine, mut output) = (Engine::new(Settings::tracing(STUCK_AFTER)), Output::default());
    story.observations.iter().for_each(|observation| engine.observe(observation, &mut output));
    let finding = &engine.pods()[0].teardown.clone().unwrap().findings[0];
    assert_eq!(
        (finding.diagnosis.cause, finding.step.start),
        (Cause::KillMisdirected, stage.findings()[0].1.step.start)
    );
}

#[test]
fn a_step_of_the_wall_clock_moves_times_and_no_duration() {
    let finish = |step: Option<u64>| {
        let mut stage = Stage::new();
        stage.hang_as_gvisor_does();
        stage.until(30 * SECOND);
        step.into_iter().for_each(|unix_nanos| stage.see(Event::Clock { unix_nanos }));
        stage.until(60 * SECOND);
        stage.see(Event::End);
        let Some((_, Report::Finished(teardown))) = stage.reports.pop() else {
            panic!("it did not finish")
        };
        (
            teardown.start,
            teardown.duration,
            teardown.steps.iter().map(|step| step.duration).collect::<Vec<_>>(),
        )
    };
    let (steady, stepped) = (finish(None), finish(Some(500_000 * SECOND)));
    assert!(stepped.0 < steady.0);
    assert_eq!((steady.1, steady.2), (stepped.1, stepped.2));
}

#[test]
fn the_mounts_are_left_alone_while_a_plugin_runs_unless_its_exit_may_have_been_lost() {
    for is_seen_to_exit in [true, false] {
        let mut stage = Stage::new();
        stage.stop_the_app(20_000);
        stage.kill(22_000, SANDBOX, 9, 120);
        stage.see(Event::ExitEvent { container: SANDBOX.into(), status: 137 });
        stage.call(22_100, Method::Delete, SANDBOX, |_, _| {});
        stage.until(22_105 * MILLISECOND);
        let command = PluginCommand { deleting: true, sandbox: SANDBOX.into(), pod: pod() };
        stage.see(Event::PluginStarted { pid: 4000, program: "bridge".into(), command });
        stage.until(22_400 * MILLISECOND);
        assert_eq!(stage.quick_scans, 0);

        if is_seen_to_exit {
            stage.see(Event::Exited { pid: 4000, status: ExitStatus(0) });
        } else {
            stage.see(Event::Lost { count: 1, skipped: true });
        }
        // A scan follows an exit after a pause. After a loss, one is overdue.
        stage.until(if is_seen_to_exit { 22_700 } else { 22_500 } * MILLISECOND);
        assert_eq!(stage.quick_scans, 1);
    }
}
