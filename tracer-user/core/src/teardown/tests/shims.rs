//! Shims and daemons that have no package. The calls are stand-ins, in the order of their sources.

use super::*;
use crate::model::cause::Outcome;
use crate::model::evidence::Leftovers;
use crate::model::report::Teardown;

impl Stage {
    /// The same pod, with only these containers found, in bundles whose paths end like this.
    fn with(containers: &[&str], bundle_end: &str) -> Self {
        let mut stage = Self::new();
        stage.engine = Engine::new(Settings::tracing(STUCK_AFTER));
        stage.see(Event::Clock { unix_nanos: 1_000_000 * SECOND });
        for id in containers {
            stage.see(Event::Found(Box::new(Identity {
                id: (*id).into(),
                name: (*id).into(),
                sandbox: Sandbox { id: SANDBOX.into(), pod: pod(), ..Sandbox::default() },
                bundle: format!("/run/{id}{bundle_end}"),
                shim: Some(SHIM),
                runtime: "kata".into(),
                virtualised: true,
                ..Identity::default()
            })));
        }
        stage.until(21 * SECOND);
        stage
    }

    fn finished(&self) -> Vec<&Teardown> {
        let teardowns = self.reports.iter().filter_map(|(_, report)| match report {
            Report::Finished(teardown) => Some(teardown),
            _ => None,
        });
        teardowns.collect()
    }
}

/// After 2.3, containerd sends Shutdown after each Delete. Such a shim has no task for its sandbox.
#[test]
fn a_shutdown_after_a_containers_delete_does_not_make_a_sandboxs_shim_late() {
    let mut stage = Stage::with(&[APP], "");
    stage.stop_the_app(22_000);
    stage.call(24_000, Method::Shutdown, APP, |_, _| {});
    stage.until(100 * SECOND);
    assert_eq!(stage.causes(), []);

    // The one that is meant for it still counts.
    stage.call(101_000, Method::StopSandbox, SANDBOX, |_, _| {});
    stage.call(102_000, Method::ShutdownSandbox, SANDBOX, |_, _| {});
    stage.until(130 * SECOND);
    assert_eq!(stage.causes(), [(StepName::ShimExit, Cause::ShimUnresponsive)]);
}

/// CRI-O's `runtimeVM` sends Wait, Kill and State, and leaves Delete to garbage collection.
#[test]
fn a_shim_under_crio_is_done_without_a_delete() {
    let mut stage = Stage::with(&[SANDBOX, APP], "/userdata");
    for (at, id) in [(22_000, APP), (24_000, SANDBOX)] {
        stage.kill(at, id, 15, 0);
        stage.call(at + 500, Method::Wait, id, |_, reply| reply.exit_status = Some(0));
        stage.call(at + 510, Method::State, id, |_, _| {});
    }
    // The shim rightly ignores what follows the removal of one container.
    stage.call(24_600, Method::Shutdown, APP, |_, _| {});
    stage.see(Event::Leftovers(Leftovers { sandbox: SANDBOX.into(), ..Leftovers::default() }));
    stage.until(100 * SECOND);
    stage.see(Event::End);
    assert_eq!(stage.causes(), []);
    let [teardown] = stage.finished()[..] else { panic!("{:#?}", stage.reports) };
    assert_eq!(teardown.outcome, Outcome::Clean, "{teardown:#?}");
    assert!(teardown.steps.iter().all(|step| step.name != StepName::Delete));
}

/// runwasi answers Create with the shim's own pid. No signal ever goes to that.
#[test]
fn a_shims_own_pid_is_not_taken_for_its_containers() {
    const WASM: &str = "77a5e1";
    let mut stage = Stage::with(&[SANDBOX], "");
    stage.state = None;
    for method in [Method::Create, Method::Start] {
        stage.call(22_000, method, WASM, |_, reply| reply.pid = Some(SHIM));
    }
    stage.see(Event::Identified(Box::new(Identity {
        id: WASM.into(),
        sandbox: Sandbox { id: SANDBOX.into(), pod: pod(), ..Sandbox::default() },
        shim: Some(SHIM),
        runtime: "wasmtime".into(),
        ..Identity::default()
    })));
    stage.kill(30_000, WASM, 15, 420);
    stage.until(300 * SECOND);
    assert_eq!(stage.causes(), []);
}
