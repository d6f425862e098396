//! What whole frames mean, and which reply answers which request.

use super::frames::*;
use super::{CONNECTION, Link, SHIM};
use crate::model::observation::{Call, CallId, Event, Method, RpcError, Service};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn metadata(key: &str, value: &str) -> Vec<u8> {
    field(5, [field(1, key), field(2, value)].concat())
}

#[test]
fn a_kill_is_read_in_both_task_apis() {
    for (name, service) in [(V2, Service::TaskV2), (V3, Service::TaskV3)] {
        let body = [
            request_body(name, "Kill", &[field(1, ID), number(3, 9), number(4, 1)]),
            number(4, 150_000_000_000),
            metadata("containerd-namespace-ttrpc", "k8s.io"),
            metadata("traceparent", TRACEPARENT),
        ];
        let mut link = Link::default();
        link.ask(&frame(5, 1, &body.concat()));
        link.answer(&ok(5, &[]));
        let expected = Call {
            id: CallId(CONNECTION, 5),
            service,
            method: Method::Kill,
            container: ID.into(),
            signal: 9,
            all: true,
            timeout: 150_000_000_000,
            traceparent: Some(TRACEPARENT.into()),
        };
        let reply = &link.replies()[0];
        assert_eq!((reply.id, reply.shim, &reply.error), (expected.id, SHIM, &None));
        assert_eq!(link.calls(), [expected]);
    }
}

#[test]
fn a_call_is_read_though_its_metadata_is_too_long_to_be_released() {
    // Every place at which the cut can fall in an entry.
    for padding in 1800..2000 {
        let body = [
            request_body(V3, "Kill", &[field(1, ID), number(3, 15)]),
            metadata("baggage", &"b".repeat(padding)),
            metadata("traceparent", TRACEPARENT),
            metadata("tracestate", &"t".repeat(500)),
        ];
        let mut link = Link::default();
        link.ask(&frame(1, 1, &body.concat()));
        let call = link.calls().pop().unwrap();
        assert_eq!(call.signal, 15);
        assert!(call.traceparent.is_none_or(|whole| whole == TRACEPARENT), "{padding}");
    }
}

#[test]
fn the_sandbox_api_is_read() {
    let mut link = Link::default();
    link.ask(&request(1, SANDBOX, "WaitSandbox", &[field(1, ID)]));
    link.ask(&request(3, SANDBOX, "StopSandbox", &[field(1, ID), number(2, 30)]));
    link.ask(&request(5, SANDBOX, "ShutdownSandbox", &[field(1, ID)]));
    link.answer(&exited(1, 137));
    let methods: Vec<Method> = link.calls().iter().map(|call| call.method).collect();
    assert_eq!(methods, [Method::WaitSandbox, Method::StopSandbox, Method::ShutdownSandbox]);
    assert!(
        link.calls().iter().all(|call| call.service == Service::Sandbox && call.container == ID)
    );
    assert_eq!(link.replies()[0].exit_status, Some(137));
}

#[test]
fn exits_of_first_processes_and_oom_kills_are_the_only_events_kept() {
    let mut link = Link::default();
    link.ask(&event(1, "/tasks/create", &[field(1, ID), field(3, "m".repeat(3000))]));
    link.ask(&event(3, "/tasks/exit", &[field(1, ID), field(2, "probe"), number(4, 1)]));
    link.ask(&event(5, "/tasks/oom", &[field(1, ID)]));
    link.ask(&event(
        7,
        "/tasks/exit",
        &[field(1, ID), field(2, ID), number(3, 42), number(4, 137)],
    ));
    link.ask(&event(9, "/tasks/delete", &[field(1, ID), number(2, 42)]));
    link.answer(&ok(7, &[]));
    assert_eq!(
        link.events(),
        [
            Event::OomEvent { container: ID.into() },
            Event::ExitEvent { container: ID.into(), status: 137 }
        ]
    );
    assert_eq!(link.decoder.counters, Default::default());
}

#[test]
fn calls_about_execs_and_other_methods_and_services_are_left_out() {
    let mut link = Link::default();
    link.ask(&request(1, V3, "Kill", &[field(1, ID), field(2, "probe"), number(3, 9)]));
    link.ask(&request(3, V3, "Wait", &[field(1, ID), field(2, "probe")]));
    link.ask(&task(5, "Stats"));
    link.ask(&request(7, "containerd.task.v9.Task", "Kill", &[field(1, ID)]));
    link.ask(&task(9, "Connect"));
    for reply in [ok(1, &[]), exited(3, 137), ok(5, &[field(1, "stats")]), ok(7, &[])] {
        link.answer(&reply);
    }
    assert_eq!((link.called_streams(), link.replies()), (vec![9], vec![]));
}

#[test]
fn replies_find_their_requests_in_any_order() {
    let mut link = Link::default();
    for request in [task(1, "Start"), task(3, "Wait"), kill(5, 15)] {
        link.ask(&request);
    }
    for reply in [ok(5, &[]), ok(1, &[number(1, 42)]), exited(3, 143)] {
        link.answer(&reply);
    }
    let replies: Vec<_> =
        link.replies().iter().map(|reply| (reply.method, reply.pid, reply.exit_status)).collect();
    assert_eq!(
        replies,
        [
            (Method::Kill, None, None),
            (Method::Start, Some(42), None),
            (Method::Wait, None, Some(143))
        ]
    );
}

#[test]
fn a_reply_that_overtakes_its_request_follows_it_with_its_own_time() {
    let mut link = Link::default();
    link.answer(&failed(3, 5, "not found"));
    link.ask(&task(1, "State"));
    assert_eq!(link.replies(), []);
    link.ask(&kill(3, 9));
    let last = link.seen.last().unwrap();
    assert!(matches!(&last.event, Event::Reply(reply) if reply.method == Method::Kill));
    assert_eq!((link.seen.len(), last.at), (3, 1));
}

#[test]
fn a_wait_opened_before_tracing_is_known_by_its_reply() {
    for reply_comes_first in [false, true] {
        let mut link = Link::default();
        if reply_comes_first {
            link.answer(&exited(5, 143));
            link.ask(&task(41, "State"));
        } else {
            link.ask(&kill(41, 15));
            link.answer(&exited(5, 143));
        }
        let reply = link.replies().pop().unwrap();
        assert_eq!(
            (reply.method, reply.container.as_str(), reply.exit_status, reply.inferred),
            (Method::Wait, ID, Some(143), true)
        );
    }
}

#[test]
fn no_other_reply_to_an_unseen_request_passes_for_a_wait() {
    let mut link = Link::default();
    link.ask(&kill(41, 15));
    link.answer(&ok(1, &[]));
    link.answer(&ok(3, &[number(1, 42)]));
    link.answer(&ok(5, &[number(1, 42), number(2, 137), timestamp(3)]));
    link.answer(&ok(7, &[field(1, ID), field(2, "/bundle")]));
    link.answer(&failed(9, 2, "failed"));
    assert_eq!(link.replies(), []);
}

#[test]
fn a_state_reply_about_another_container_is_noticed() {
    let mut link = Link::default();
    for (stream, id) in [(1, ID), (3, "other")] {
        link.ask(&task(stream, "State"));
        link.answer(&ok(stream, &[field(1, id), field(2, "/bundle"), number(3, 42)]));
    }
    let others: Vec<_> = link.replies().into_iter().map(|reply| reply.answered_for).collect();
    assert_eq!(others, [None, Some("other".into())]);
}

#[test]
fn an_errors_text_is_kept_and_a_long_one_as_far_as_it_was_released() {
    let long = "busy ".repeat(2000);
    let mut link = Link::default();
    for (stream, text) in [(1, "read cgroup.procs: operation not supported\n"), (3, &long)] {
        link.ask(&task(stream, "Delete"));
        link.answer(&failed(stream, 2, text));
    }
    let errors: Vec<RpcError> =
        link.replies().into_iter().filter_map(|reply| reply.error).collect();
    assert_eq!(
        errors[0],
        RpcError { code: 2, text: "read cgroup.procs: operation not supported".to_owned().into() }
    );
    assert!(long.starts_with(&*errors[1].text) && (2000..2048).contains(&errors[1].text.len()));
}
