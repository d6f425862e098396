//! The core on its own clock, for what no lab can make or wait for.

mod api;
mod shims;
mod time;

use super::{Engine, Output, Settings};
use crate::model::cause::{Cause, StepName};
use crate::model::evidence::{ContainerState, PodState, Process, Request, ShimState};
use crate::model::identity::{Identity, PodName, Sandbox};
use crate::model::observation::{
    Call, CallId, Event, Handler, Method, Observation, Reply, Service, Signal,
};
use crate::model::report::{Finding, Report};
use crate::model::time::{MILLISECOND, Nanos, SECOND};

const STUCK_AFTER: Nanos = 10 * SECOND;
const APP: &str = "b85af6";
const SANDBOX: &str = "15ea22";
const SHIM: u32 = 3593;

/// Plays the live loop's part: ticks when the core asks, and answers for a stand-in node.
struct Stage {
    engine: Engine,
    now: Nanos,
    /// What an examination finds. `None` for a node that does not answer.
    state: Option<PodState>,
    reports: Vec<(Nanos, Report)>,
    observations: Vec<Observation>,
    streams: u32,
    quick_scans: u32,
}

fn pod() -> PodName {
    PodName { namespace: "default".into(), name: "gv4".into(), uid: "0bef9730".into() }
}

fn process(pid: u32, name: &str) -> Process {
    Process { pid, name: name.into(), ..Process::default() }
}

impl Stage {
    /// A gVisor pod with one container, both running.
    fn new() -> Self {
        let container =
            |id: &str| ContainerState { id: id.into(), created: true, ..ContainerState::default() };
        let state = PodState {
            sandbox: SANDBOX.into(),
            containers: vec![container(APP), container(SANDBOX)],
            shims: vec![ShimState {
                process: process(SHIM, "containerd-shim"),
                ..ShimState::default()
            }],
            daemon: Some(process(3384, "containerd")),
            kubelet: Some(process(3121, "kubelet")),
            ..PodState::default()
        };
        let engine = Engine::new(Settings::tracing(STUCK_AFTER));
        let mut stage = Self {
            engine,
            now: SECOND,
            state: Some(state),
            reports: Vec::new(),
            observations: Vec::new(),
            streams: 0,
            quick_scans: 0,
        };
        stage.see(Event::Clock { unix_nanos: 1_000_000 * SECOND });
        for (id, name) in [(SANDBOX, "sandbox"), (APP, "app")] {
            stage.see(Event::Found(Box::new(Identity {
                id: id.into(),
                name: name.into(),
                sandbox: Sandbox { id: SANDBOX.into(), pod: pod(), ..Sandbox::default() },
                shim: Some(SHIM),
                runtime: "runsc".into(),
                virtualised: true,
                ..Identity::default()
            })));
        }
        stage.until(20 * SECOND);
        stage
    }

    fn see(&mut self, event: Event) {
        let (observation, mut output) = (Observation { at: self.now, event }, Output::default());
        self.engine.observe(&observation, &mut output);
        self.observations.push(observation);
        self.reports.extend(output.reports.into_iter().map(|report| (self.now, report)));
        for request in output.requests {
            self.quick_scans += u32::from(matches!(request, Request::QuickScan(_)));
            if let (Request::Examine(_), Some(state)) = (request, &self.state) {
                self.see(Event::Evidence(Box::new(state.clone())));
            }
        }
    }

    /// Makes it a container like runc's, whose process the host sees.
    fn show_the_app_as(&mut self, pid: u32) {
        self.see(Event::Identified(Box::new(Identity {
            id: APP.into(),
            sandbox: Sandbox { id: SANDBOX.into(), pod: pod(), ..Sandbox::default() },
            pid: Some(pid),
            ..Identity::default()
        })));
    }

    fn until(&mut self, end: Nanos) {
        while let Some(tick) = self.engine.next_tick().filter(|tick| *tick <= end) {
            self.now = self.now.max(tick);
            self.see(Event::Tick);
        }
        self.now = end;
    }

    /// A call at this millisecond, answered OK a moment later.
    fn call(
        &mut self,
        at: u64,
        method: Method,
        container: &str,
        shape: impl Fn(&mut Call, &mut Reply),
    ) {
        self.until(at * MILLISECOND);
        self.streams += 2;
        let (id, container) = (CallId(1, self.streams), container.to_owned());
        let mut call = Call {
            id,
            service: Service::TaskV2,
            method,
            container: container.clone(),
            signal: 0,
            all: false,
            timeout: 0,
            traceparent: None,
        };
        let mut reply = Reply {
            id,
            method,
            container,
            shim: SHIM,
            error: None,
            pid: None,
            exit_status: None,
            answered_for: None,
            inferred: false,
        };
        shape(&mut call, &mut reply);
        self.see(Event::Call(call));
        self.now += 3 * MILLISECOND;
        self.see(Event::Reply(reply));
    }

    fn kill(&mut self, at: u64, container: &str, signal: u32, timeout_seconds: u64) {
        self.call(at, Method::Kill, container, |call, _| {
            (call.signal, call.timeout) = (signal, timeout_seconds * SECOND)
        });
    }

    /// The container takes SIGTERM, exits and is deleted, within three seconds from `at`.
    fn stop_the_app(&mut self, at: u64) {
        self.kill(at, APP, 15, 148);
        self.until((at + 1243) * MILLISECOND);
        self.see(Event::ExitEvent { container: APP.into(), status: 0 });
        self.call(at + 1332, Method::Kill, APP, |call, _| (call.signal, call.all) = (9, true));
        self.call(at + 1434, Method::Delete, APP, |_, _| {});
        self.state
            .iter_mut()
            .for_each(|state| state.containers.retain(|container| container.id != APP));
    }

    /// The order and the times of a capture of gVisor's hang under containerd 2.0.1.
    fn hang_as_gvisor_does(&mut self) {
        self.stop_the_app(24_262);
        for at in [26_530, 26_572] {
            self.call(at, Method::State, SANDBOX, |_, reply| reply.answered_for = Some(APP.into()));
        }
        self.kill(26_578, SANDBOX, 9, 120);
    }

    fn findings(&self) -> Vec<(Nanos, &Finding)> {
        let findings = self.reports.iter().filter_map(|(at, report)| match report {
            Report::Stuck { finding, .. } => Some((*at, finding)),
            _ => None,
        });
        findings.collect()
    }

    fn causes(&self) -> Vec<(StepName, Cause)> {
        self.findings()
            .iter()
            .map(|(_, finding)| (finding.step.name, finding.diagnosis.cause))
            .collect()
    }
}

#[test]
fn gvisors_hang_is_a_misdirected_kill() {
    let mut stage = Stage::new();
    stage.hang_as_gvisor_does();
    stage.call(147_761, Method::State, SANDBOX, |_, reply| reply.answered_for = Some(APP.into()));
    stage.kill(147_814, SANDBOX, 9, 120);
    stage.until(200 * SECOND);
    assert_eq!(
        stage.causes().iter().map(|(_, cause)| *cause).collect::<Vec<_>>(),
        [Cause::KillMisdirected]
    );
    let finding = stage.findings()[0].1;
    assert!(finding.step.container.as_ref().unwrap().is_sandbox);
    let words = format!(
        "{} {:?} {}",
        finding.diagnosis.summary,
        finding.diagnosis.evidence,
        finding.diagnosis.remedy()
    );
    for fact in [
        "for the sandbox with OK",
        "no runtime ran",
        "answered for container b85af6",
        "containerd 2.0.6",
    ] {
        assert!(words.contains(fact), "{words}");
    }
}

#[test]
fn a_swallowed_kill_names_the_process_and_not_the_shim_though_the_node_does_not_answer() {
    let mut stage = Stage::new();
    stage.state = None;
    stage.show_the_app_as(4242);
    stage.kill(20_000, APP, 15, 150);
    stage.until(40 * SECOND);
    assert_eq!(stage.causes(), [(StepName::Signal, Cause::KillMisdirected)]);
    assert!(stage.findings()[0].1.diagnosis.remedy().ends_with("kill -KILL 4242"));
}

#[test]
fn a_skipped_probe_marks_no_teardown_that_is_whole() {
    for (skipped, is_partial) in [(true, false), (false, true)] {
        let mut stage = Stage::new();
        stage.kill(20_000, APP, 15, 150);
        stage.see(Event::Lost { count: 1, skipped });
        stage.until(30 * SECOND);
        assert_eq!(stage.engine.pods()[0].teardown.as_ref().unwrap().partial, is_partial);
    }
}

#[test]
fn a_sigkill_whose_request_was_skipped_marks_the_teardown() {
    for request_is_seen in [true, false] {
        let mut stage = Stage::new();
        stage.state = None;
        stage.show_the_app_as(4242);
        let sent = |signal| {
            Event::SignalSent(Signal {
                pid: 4242,
                signal,
                sender: 4300,
                sender_name: "runc".into(),
                discarded: false,
                handler: Handler::Caught,
                blocked: false,
                pending: 0,
            })
        };
        stage.kill(20_000, APP, 15, 122);
        stage.see(sent(15));
        stage.until(22 * SECOND);
        if request_is_seen {
            stage.kill(22_000, APP, 9, 120);
        }
        stage.see(sent(9));
        stage.see(Event::Lost { count: 1, skipped: true });
        stage.until(23 * SECOND);
        assert_eq!(stage.engine.pods()[0].teardown.as_ref().unwrap().partial, !request_is_seen);
    }
}

#[test]
fn a_delete_whose_reply_was_skipped_marks_the_teardown() {
    let mut stage = Stage::new();
    stage.kill(20_000, APP, 15, 150);
    stage.see(Event::ExitEvent { container: APP.into(), status: 0 });
    stage.call(20_100, Method::Kill, APP, |call, _| (call.signal, call.all) = (9, true));
    stage.kill(20_200, SANDBOX, 9, 120);
    let is_partial = |stage: &Stage| stage.engine.pods()[0].teardown.as_ref().unwrap().partial;
    assert!(!is_partial(&stage));

    stage.state.iter_mut().for_each(|state| state.containers.retain(|known| known.id != APP));
    stage.see(Event::Lost { count: 1, skipped: true });
    stage.until(21 * SECOND);
    assert!(is_partial(&stage));
}
