//! What the API adds, in the cases that a lab cannot time or make.

use super::*;
use crate::model::api::{ApiContainer, ApiPod, Deletion, Hook};
use crate::model::cause::Trigger;

impl Stage {
    fn api(&mut self, watched: bool, shape: impl Fn(&mut ApiPod)) {
        let containers = vec![ApiContainer { name: "app".into(), ..ApiContainer::default() }];
        let mut object = ApiPod { pod: pod(), grace_seconds: 300, containers, ..ApiPod::default() };
        shape(&mut object);
        self.see(Event::ApiPod { object: Box::new(object), watched });
    }

    /// Requested now, with 300 s of grace.
    fn delete(&mut self, watched: bool, shape: impl Fn(&mut ApiPod)) {
        let requested_unix_seconds = 1_000_000 + self.now / SECOND - 1;
        self.api(watched, |object| {
            object.deletion = Some(Deletion { requested_unix_seconds, grace_seconds: 300 });
            shape(object);
        });
    }
}

#[test]
fn a_deletion_that_was_not_watched_proves_nothing_until_its_grace_is_over() {
    let mut stage = Stage::new();
    stage.delete(false, |_| {});
    stage.until(329 * SECOND);
    assert_eq!(stage.causes(), []);
    stage.until(332 * SECOND);
    assert_eq!(stage.causes(), [(StepName::Signal, Cause::Unknown)]);
    assert!(stage.findings()[0].1.diagnosis.candidates.contains(&Cause::KubeletNotActing));
}

#[test]
fn an_http_hook_hides_the_pickup_and_may_use_the_whole_grace() {
    let mut stage = Stage::new();
    stage.delete(true, |object| object.containers[0].pre_stop = Some(Hook::Http));
    stage.stop_the_app(320_100);
    stage.see(Event::End);
    assert_eq!(stage.causes(), []);
    let Some((_, Report::Finished(teardown))) = stage.reports.last() else {
        panic!("it did not finish")
    };
    assert_eq!(
        (teardown.steps[0].name, teardown.diagnosis.as_ref().map(|found| found.cause)),
        (StepName::Prestop, Some(Cause::PrestopHang))
    );
}

/// Before 1.31, the kubelet gives the pod's whole grace all the same.
#[test]
fn a_forced_deletion_has_the_grace_that_the_kubelet_gives_it() {
    for (given, is_cut) in [(2, true), (300, false)] {
        let mut stage = Stage::new();
        stage.delete(true, |object| object.deletion.iter_mut().for_each(|it| it.grace_seconds = 0));
        stage.kill(20_100, APP, 15, 120 + given);
        stage.until(60 * SECOND);
        // SIGKILL has not come, which is late only if the grace was cut.
        assert_eq!(stage.causes().len(), usize::from(is_cut));
        stage.see(Event::End);
        let Some((_, Report::Finished(teardown))) = stage.reports.last() else { panic!("no end") };
        assert_eq!(teardown.grace, Some(given * SECOND));
        assert_eq!(teardown.trigger_detail.is_some(), is_cut);
    }
}

#[test]
fn a_container_that_was_not_looked_for_has_not_gone() {
    let mut stage = Stage::new();
    let mut state = stage.state.clone().unwrap();
    state.containers.retain(|present| present.id != APP);
    stage.see(Event::Evidence(Box::new(PodState { absent: Some(Vec::new()), ..state })));
    stage.delete(true, |_| {});
    stage.kill(20_100, APP, 15, 420);
    stage.until(200 * SECOND);
    assert_eq!(stage.causes(), []);
}

#[test]
fn a_grace_that_is_used_up_was_not_cut() {
    let mut stage = Stage::new();
    stage.delete(true, |object| object.deletion.iter_mut().for_each(|it| it.grace_seconds = 0));
    stage.kill(319_000, APP, 15, 122);
    stage.see(Event::End);
    let Some((_, Report::Finished(teardown))) = stage.reports.last() else { panic!("no end") };
    assert_eq!((teardown.grace, &teardown.trigger_detail), (Some(300 * SECOND), &None));
}

#[test]
fn a_sandbox_that_the_kubelet_never_stops_is_its_fault() {
    let mut stage = Stage::new();
    stage.delete(true, |_| {});
    stage.stop_the_app(20_100);
    stage.until(60 * SECOND);
    assert_eq!(stage.causes(), [(StepName::Signal, Cause::KubeletNotActing)]);
}

#[test]
fn a_kubelet_has_time_to_catch_up_after_an_outage_of_the_api() {
    let mut stage = Stage::new();
    for available in [true, false, true] {
        stage.see(Event::ApiAccess { available });
    }
    stage.delete(true, |_| {});
    stage.until(79 * SECOND);
    assert_eq!(stage.causes(), []);
    stage.until(100 * SECOND);
    assert_eq!(stage.causes(), [(StepName::Pickup, Cause::KubeletNotActing)]);
}

#[test]
fn a_watch_that_hangs_does_not_make_an_object_look_held() {
    let mut stage = Stage::new();
    let held = |object: &mut ApiPod| {
        (object.pod.uid, object.finished, object.finalizers) =
            ("other".into(), true, vec!["a/b".into()]);
    };
    stage.state.iter_mut().for_each(|state| state.sandbox = "other".into());
    stage.delete(true, held);
    stage.until(100 * SECOND);
    assert_eq!(stage.causes(), []);
    // The API confirms it.
    stage.delete(false, held);
    stage.until(130 * SECOND);
    assert_eq!(stage.causes(), [(StepName::ApiDelete, Cause::FinalizerHeld)]);
}

#[test]
fn the_trigger_comes_from_the_status_before_the_deletion() {
    for (reason, disruption, expected) in [
        ("Evicted", "TerminationByKubelet", Trigger::Eviction),
        ("", "DeletionByTaintManager", Trigger::Eviction),
        ("", "PreemptionByScheduler", Trigger::Preemption),
        ("Preempting", "", Trigger::Preemption),
        ("Terminated", "TerminationByKubelet", Trigger::NodeShutdown),
        ("OutOfcpu", "", Trigger::KubeletAdmission),
        ("", "", Trigger::ApiDelete),
    ] {
        let mut stage = Stage::new();
        stage.delete(true, |object| {
            (object.reason, object.disruption) = (reason.into(), disruption.into())
        });
        assert_eq!(
            stage.engine.pods()[0].teardown.as_ref().unwrap().trigger,
            expected,
            "{reason} {disruption}"
        );
    }
}

/// Kubernetes 1.34 was seen to leave a rejected pod as Succeeded, with no reason.
#[test]
fn a_rejection_is_known_without_the_kubelets_word() {
    for (restarted, timeout, expected) in [
        (true, 122, Trigger::KubeletAdmission),
        (false, 122, Trigger::Unknown),
        (true, 420, Trigger::Unknown),
    ] {
        let mut stage = Stage::new();
        if restarted {
            stage.see(Event::KubeletStarted { pid: 3121 });
        }
        stage.kill(29_000, APP, 15, timeout);
        stage.api(true, |object| object.finished = true);
        assert_eq!(stage.engine.pods()[0].teardown.as_ref().unwrap().trigger, expected);
    }
}
