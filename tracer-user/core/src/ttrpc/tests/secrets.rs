//! A workload's command and environment stay in the kernel, or at least out of the observations.

use super::Link;
use super::frames::*;
use super::probe::Probe;
use crate::model::observation::RpcError;

const SECRET: &str = "PASSWORD=hunter2;";

fn released<'a>(writes: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut probe = Probe::default();
    writes.into_iter().flat_map(|write| probe.write(write)).flat_map(|piece| piece.bytes).collect()
}

/// The header, the service and the method.
fn before_payload(exec: &[u8]) -> &[u8] {
    &exec[..exec.windows(4).position(|word| word == b"Exec").unwrap() + 4]
}

#[test]
fn nothing_after_an_execs_method_is_released_however_it_is_split() {
    let mut random = fastrand::Rng::with_seed(1);
    // A workload chooses its environment, so that may look like frames.
    let specs = [SECRET.into(), SECRET.repeat(1000).into_bytes(), failed(1, 2, SECRET).repeat(500)];
    assert!(specs[1..].iter().all(|spec| spec.len() >= 16 << 10));
    for (spec, service) in specs.iter().flat_map(|spec| [(spec, V2), (spec, V3)]) {
        let (exec, next) = (exec(1, service, spec), kill(3, 15));
        let expected = [before_payload(&exec), &next].concat();
        let stream = [&exec[..], &next].concat();
        for at in 0..stream.len() {
            assert_eq!(released([&stream[..at], &stream[at..]]), expected, "split at {at}");
        }
        for size in [1, 7, GO_BUFFER] {
            assert_eq!(released(stream.chunks(size)), expected, "writes of {size}");
        }
        for _ in 0..100 {
            assert_eq!(released(any_writes(&mut random, &stream)), expected);
        }
    }
}

#[test]
fn an_exec_is_held_back_under_a_service_name_of_any_length() {
    for len in 0..200 {
        let exec = exec(1, &"s".repeat(len), SECRET.as_bytes());
        assert!(before_payload(&exec).starts_with(&released([&exec[..]])), "{len}");
    }
}

#[test]
fn only_the_header_is_released_of_data_and_of_a_request_in_another_order() {
    let (service, method, payload) = (field(1, V3), field(2, "Exec"), field(3, SECRET));
    for frame in [
        frame(1, 1, &[&payload[..], &service, &method].concat()),
        frame(1, 1, &[&service[..], &payload, &method].concat()),
        frame(1, 3, &request_body(V3, "Kill", &[SECRET.into()])),
    ] {
        assert_eq!(released([&frame[..]]), frame[..10]);
    }
}

#[test]
fn nothing_is_released_of_an_exec_whose_start_was_missed() {
    let exec = exec(1, V3, SECRET.repeat(300).as_bytes());
    for start in 1..exec.len() {
        assert_eq!(released([&exec[start..]]), [0_u8; 0], "{start}");
    }
}

#[test]
fn the_error_text_of_a_launch_is_dropped() {
    let mut link = Link::default();
    link.answer(&failed(7, 2, SECRET));
    link.ask(&create(3, 10));
    link.ask(&task(5, "Start"));
    link.ask(&exec(7, V3, b""));
    link.ask(&exec(9, V3, b""));
    link.ask(&request(11, V3, "Start", &[field(1, ID), field(2, "probe")]));
    // The first answers a request from before tracing began.
    for stream in [1, 3, 5, 9, 11] {
        link.answer(&failed(stream, 2, SECRET));
    }
    let errors: Vec<_> =
        link.replies().into_iter().map(|reply| (reply.id.1, reply.error)).collect();
    let bare = Some(RpcError { code: 2, text: String::new().into() });
    assert_eq!(errors, [(3, bare.clone()), (5, bare)]);
}
