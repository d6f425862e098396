//! Posts to a stand-in for the API server. The tests block their runtime, and the posts go on.

use std::time::{Instant, SystemTime};

use serde_json::json;
use termtrace_core::model::cause::Cause;
use termtrace_core::model::identity::PodName;
use termtrace_core::model::report::Step;

use super::tests::stuck_at;
use super::*;
use crate::tests::{PATIENCE, Request, StandIn};

async fn start(timeout: Duration) -> (StandIn, Events) {
    let folder = tempfile::tempdir().unwrap();
    let server = StandIn::start(&folder, json!({}));
    let cluster = server.access.connect().await.unwrap().with_timeout(timeout);
    let pause = Duration::from_millis(1);
    (server, Events::with_pause(cluster, "worker-3".into(), Runbook::default(), pause))
}

fn stuck(name: &str) -> Report {
    let step = Step::stuck_since(StepName::Exit, SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH);
    let diagnosis = Diagnosis::new(Cause::Unknown, String::new(), "");
    let pod = PodName { namespace: "prod".into(), name: name.into(), uid: name.into() };
    let teardown = stuck_at(pod, Finding { step, diagnosis });
    Report::Progress(Teardown { sandbox: name.into(), ..teardown })
}

fn pod(request: &Request) -> &str {
    request.body["involvedObject"]["name"].as_str().unwrap()
}

fn wait_for_a_drop(events: &Events) {
    let deadline = Instant::now() + PATIENCE;
    while events.dropped() == 0 {
        assert!(Instant::now() < deadline, "no Event was given up");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[tokio::test]
async fn a_post_that_times_out_is_tried_again_under_the_same_name() {
    let (server, mut events) = start(Duration::from_secs(1)).await;
    events.add(&stuck("a"), SECOND);
    let (unanswered, again) = (server.next(), server.next());
    assert!(unanswered.body["metadata"]["name"].as_str().unwrap().starts_with("termtrace-"));
    assert_eq!(again.body, unanswered.body);
}

#[tokio::test]
async fn an_event_that_exists_is_posted_and_one_that_is_forbidden_is_dropped() {
    let (server, mut events) = start(PATIENCE).await;
    events.add(&stuck("a"), SECOND);
    server.next().refuse(409, "AlreadyExists");
    events.add(&stuck("b"), SECOND);
    server.next().refuse(403, "Forbidden");
    wait_for_a_drop(&events);
    for name in ["a", "b", "c"] {
        events.add(&stuck(name), 2 * SECOND);
    }
    assert_eq!((pod(&server.next()), events.dropped()), ("c", 1));
}

#[tokio::test]
async fn a_post_that_hangs_holds_up_no_other() {
    let (server, mut events) = start(10 * PATIENCE).await;
    events.add(&stuck("a"), SECOND);
    let _unanswered = server.next();
    events.add(&stuck("b"), SECOND);
    assert_eq!(pod(&server.next()), "b");
}

#[tokio::test]
async fn an_event_that_is_given_up_is_counted_and_comes_with_the_next_reminder() {
    let (server, mut events) = start(PATIENCE).await;
    events.add(&stuck("a"), SECOND);
    (0..12).for_each(|_| server.next().refuse(500, "InternalError"));
    wait_for_a_drop(&events);
    events.add(&stuck("a"), 2 * SECOND);
    assert_eq!((pod(&server.next()), events.dropped()), ("a", 1));
}
