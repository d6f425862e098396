//! What a real cluster cannot be made to do on cue. The replies come from a stand-in for one.

mod merge;
mod watch;

use super::*;
use crate::model::api::{ApiPod, Deletion, ObjectName};
use crate::model::cause::Cause;
use crate::model::inquiry::{Batch, Select};
use crate::model::objects::{Details, Kind, Object, Owner, PodDetails};
use crate::model::time::SECOND;

const STUCK_AFTER: Nanos = 10 * SECOND;
/// Everything that is being deleted was deleted at this second.
const DELETED: u64 = 1000;

fn object(kind: &str, name: &str) -> Object {
    let namespace = if matches!(kind, "Namespace" | "Node") { "" } else { "prod" };
    let name = ObjectName {
        kind: kind.into(),
        resource: kind.to_lowercase(),
        namespace: namespace.into(),
        name: name.into(),
        uid: name.into(),
    };
    Object { name, ..Object::default() }
}

fn deleted(mut object: Object, finalizers: &[&str]) -> Object {
    object.deletion = Some(Deletion { requested_unix_seconds: DELETED, grace_seconds: 0 });
    object.finalizers = finalizers.iter().map(|name| (*name).into()).collect();
    object
}

fn owned_by(owner: &str, mut object: Object) -> Object {
    object.owners.push(Owner { uid: owner.into(), is_blocked: true, ..Owner::default() });
    object
}

/// A pod that is being deleted on the node `worker`.
fn pod(name: &str, grace_seconds: u32, finalizers: &[&str]) -> Object {
    let mut pod = deleted(object("Pod", name), finalizers);
    pod.deletion = Some(Deletion { requested_unix_seconds: DELETED, grace_seconds });
    let trimmed = ApiPod { finished: true, ..ApiPod::default() };
    let details = PodDetails { node: "worker".into(), pod: trimmed, ..PodDetails::default() };
    Object { details: Some(Details::Pod(Box::new(details))), ..pod }
}

fn reply(objects: &[Object], query: &Query) -> Reply {
    let kind = |name: &str| Kind {
        kind: name.into(),
        plural: format!("{}s", name.to_lowercase()),
        namespaced: !matches!(name, "Namespace" | "Node"),
        ..Kind::default()
    };
    let of = |resource: &str| {
        let mut all = objects.to_vec();
        all.push(object("Node", "worker"));
        all.retain(|object| object.name.resource == resource);
        all
    };
    match query {
        Query::Kinds => {
            let served =
                ["Namespace", "Node", "Pod", "ConfigMap", "Secret", "PersistentVolumeClaim"];
            Reply::Kinds(Kinds { served: served.map(kind).into(), unread: Vec::new() })
        }
        Query::Get { resource, name, .. } => {
            Reply::Object(of(resource).into_iter().find(|object| object.name.name == *name))
        }
        Query::List { resource, select, .. } => {
            let mut items = of(resource);
            items.retain(|object| *select != Select::Deleted || object.is_deleted());
            Reply::Objects(Batch::whole(items))
        }
        Query::Events { .. } => Reply::Notices(Batch::whole(Vec::new())),
        _ => Reply::Accepted,
    }
}

/// Asks at this second.
fn inquire(objects: &[Object], question: Question, at: u64) -> Inquiry {
    let mut inquiry = Inquiry::new(question, STUCK_AFTER);
    inquiry.observe(Observation { at: 0, event: Event::Clock { unix_nanos: at * SECOND } });
    while let Some(query) = inquiry.wanted().pop() {
        let reply = Box::new(reply(objects, &query));
        inquiry.observe(Observation {
            at: 0,
            event: Event::Replied { query: Box::new(query), reply },
        });
    }
    inquiry
}

fn about(target: &str) -> Question {
    Question::Target { target: target.into(), namespace: None, default_namespace: "prod".into() }
}

fn held(objects: &[Object], question: Question) -> Vec<Held> {
    inquire(objects, question, DELETED + 60).conclude().unwrap().held
}

#[test]
fn owners_that_wait_for_each_other_are_held_and_keep_their_finalizers() {
    for finalizer in ["foregroundDeletion", "example.com/x"] {
        let cycle = [("a", "b"), ("b", "a"), ("c", "c")]
            .map(|(name, owner)| owned_by(owner, deleted(object("ConfigMap", name), &[finalizer])));
        let found = held(&cycle, Question::Everything { namespace: None });
        assert_eq!(found.len(), 3);
        assert!(found.iter().all(|held| held.diagnosis().commands().is_empty()), "{found:#?}");
    }
}

#[test]
fn a_chain_that_is_too_long_to_follow_is_still_a_finding() {
    let link = |number: usize| {
        let own = deleted(object("ConfigMap", &number.to_string()), &["foregroundDeletion"]);
        owned_by(&number.wrapping_sub(1).to_string(), own)
    };
    let found = held(&Vec::from_iter((0..40).map(link)), about("configmap/0"));
    let [held] = &found[..] else { panic!("{found:#?}") };
    assert!(held.diagnosis().evidence.concat().contains("could not be followed further"));
}

#[test]
fn what_waits_for_a_pod_within_its_grace_is_not_held() {
    let objects = [deleted(object("Namespace", "prod"), &[]), pod("web", 3600, &[])];
    for question in [Question::Everything { namespace: None }, about("namespace/prod")] {
        assert_eq!(held(&objects, question), []);
    }
}

#[test]
fn an_ephemeral_claim_is_in_use_only_by_its_own_pod_until_that_is_shut_down() {
    let claim =
        deleted(object("PersistentVolumeClaim", "web-data"), &["kubernetes.io/pvc-protection"]);
    let user = |deletion: Option<Deletion>| {
        let mut user = Object { deletion, ..pod("web", 0, &["example.com/x"]) };
        let Some(Details::Pod(details)) = &mut user.details else { panic!() };
        details.ephemeral_claims.push("web-data".into());
        user
    };
    let cause = |objects: &[Object]| {
        held(objects, about("persistentvolumeclaim/web-data"))[0].end.diagnosis.cause
    };
    assert_eq!(cause(&[owned_by("web", claim.clone()), user(None)]), Cause::ObjectInUse);
    assert_eq!(
        cause(&[owned_by("web", claim.clone()), user(claim.deletion)]),
        Cause::FinalizerHeld
    );
    assert_eq!(cause(&[claim, user(None)]), Cause::FinalizerHeld);
}

#[test]
fn a_name_that_looks_like_a_flag_stays_a_name() {
    let objects = [deleted(object("ConfigMap", "--all"), &["example.com/x"])];
    let commands = held(&objects, about("configmaps.v2beta1/--all"))[0].diagnosis().commands();
    assert!(commands[0].run.starts_with("kubectl patch configmap/--all -n prod "), "{commands:?}");
}

#[test]
fn an_unattended_question_never_asks_for_a_secret() {
    let objects = [
        deleted(object("Namespace", "prod"), &[]),
        deleted(object("Secret", "key"), &["example.com/x"]),
    ];
    let asks_for_one = |question| {
        format!("{:?}", inquire(&objects, question, DELETED + 60).replies.keys()).contains("secret")
    };
    let resources = vec!["secret".into()];
    assert!(!asks_for_one(Question::Objects { objects: vec![objects[0].name.clone()], resources }));
    assert!(asks_for_one(about("namespace/prod")));
}
