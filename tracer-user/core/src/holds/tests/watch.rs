//! When a watcher looks, and what it tells.

use std::ops::Range;

use super::*;
use crate::holds::watch::{MOST_FOLLOWED, Report, Watch};

/// Lets these seconds after the deletion pass, and gives each report with its second.
fn run(watch: &mut Watch, objects: &[Object], seconds: Range<u64>) -> Vec<(u64, &'static str)> {
    let mut told = Vec::new();
    for second in seconds {
        let now = (DELETED + second) * SECOND;
        objects.iter().for_each(|object| watch.on_change(object.clone(), now));
        let due = watch.take_due(now);
        let question = Question::Objects { objects: due.clone(), resources: vec!["pod".into()] };
        let found = inquire(objects, question, DELETED + second).conclude().unwrap();
        told.extend(watch.on_look(&due, found, now).iter().map(|report| match report {
            Report::Held(_) => (second, "held"),
            Report::Still(_) => (second, "still"),
            Report::Moving(_) => (second, "moving"),
            Report::Gone(_) => (second, "gone"),
        }));
    }
    told
}

fn guarded() -> Object {
    deleted(object("ConfigMap", "a"), &["example.com/x"])
}

#[test]
fn an_operators_hold_is_told_at_its_deadline_and_looked_at_ever_less_often() {
    let mut watch = Watch::new(STUCK_AFTER);
    let told = run(&mut watch, &[guarded()], 0..800);
    let later = [26, 56, 116, 236, 476, 716].map(|second| (second, "still"));
    assert_eq!(told, [&[(11, "held")][..], &later].concat());
    let gone = watch.on_list("configmap", Vec::new(), (DELETED + 800) * SECOND);
    assert!(matches!(&gone[..], [Report::Gone(held)] if held.age == 800 * SECOND), "{gone:#?}");
}

#[test]
fn an_empty_namespace_gets_the_time_that_its_controller_may_sleep() {
    let namespace = [deleted(object("Namespace", "prod"), &[])];
    assert_eq!(run(&mut Watch::new(STUCK_AFTER), &namespace, 0..40), [(31, "held")]);

    let mut watch = Watch::new(STUCK_AFTER);
    run(&mut watch, &[namespace[0].clone(), pod("web", 600, &[])], 0..5);
    assert_eq!(watch.on_gone("web", (DELETED + 5) * SECOND), None);
    assert_eq!(run(&mut watch, &namespace, 5..340), [(331, "held")]);
}

#[test]
fn a_deletion_that_an_outage_has_held_up_gets_its_time_anew() {
    let mut watch = Watch::new(STUCK_AFTER);
    run(&mut watch, &[guarded()], 0..5);
    watch.on_api_return((DELETED + 100) * SECOND);
    assert_eq!(run(&mut watch, &[guarded()], 100..140), [(130, "held")]);

    let unused =
        deleted(object("PersistentVolumeClaim", "data"), &["kubernetes.io/pvc-protection"]);
    let mut watch = Watch::new(STUCK_AFTER);
    watch.on_api_return((DELETED + 100) * SECOND);
    assert_eq!(run(&mut watch, &[unused], 100..260), [(255, "held")]);
}

#[test]
fn an_object_that_is_gone_when_it_is_read_again_is_no_finding() {
    let mut watch = Watch::new(STUCK_AFTER);
    run(&mut watch, &[guarded()], 0..1);
    assert_eq!(run(&mut watch, &[], 1..100), []);
}

#[test]
fn an_object_is_no_longer_held_once_it_waits_for_one_that_is_in_time() {
    let mut watch = Watch::new(STUCK_AFTER);
    assert_eq!(run(&mut watch, &[guarded()], 0..20), [(11, "held")]);
    let draining = owned_by("a", pod("web", 3600, &[]));
    assert_eq!(run(&mut watch, &[guarded(), draining], 20..200), [(26, "moving")]);
}

#[test]
fn a_controller_gets_time_once_what_it_has_waited_for_has_gone() {
    let mut watch = Watch::new(STUCK_AFTER);
    assert_eq!(run(&mut watch, &[guarded(), owned_by("a", pod("web", 3600, &[]))], 0..55), []);
    assert_eq!(run(&mut watch, &[guarded()], 55..80), [(76, "held")]);
}

#[test]
fn deletions_past_the_bound_are_counted() {
    let mut watch = Watch::new(STUCK_AFTER);
    for number in 0..MOST_FOLLOWED + 3 {
        watch.on_change(deleted(object("ConfigMap", &number.to_string()), &[]), 0);
    }
    assert_eq!((watch.deleted("configmap").len(), watch.dropped()), (MOST_FOLLOWED, 3));
}
