//! Finding the frames, however they are written and whatever is missed.

use super::frames::*;
use super::{CONNECTION, Link};

#[test]
fn a_frame_may_be_split_anywhere() {
    let mut whole = Link::default();
    whole.ask(&kill(1, 15));
    assert_eq!(whole.called_streams(), [1]);
    for at in 1..kill(1, 15).len() {
        let mut link = Link::default();
        link.ask(&kill(1, 15)[..at]);
        link.ask(&kill(1, 15)[at..]);
        assert_eq!(link.events(), whole.events(), "split at {at}");
    }
}

#[test]
fn one_write_may_hold_several_frames() {
    let mut link = Link::default();
    link.ask(&[task(1, "State"), frame(3, 3, b"streamed data"), kill(5, 15)].concat());
    link.answer(&[ok(5, &[]), ok(1, &[])].concat());
    assert_eq!((link.called_streams(), link.replies().len()), (vec![1, 5], 2));
}

#[test]
fn async_rust_writes_a_header_in_four_parts() {
    let mut link = Link::default();
    link.ask(&[task(1, "Wait"), kill(3, 15)].concat());
    for reply in [ok(3, &[]), exited(1, 143)] {
        async_rust_writes(&reply).into_iter().for_each(|write| link.answer(write));
    }
    let statuses: Vec<_> = link.replies().iter().map(|reply| reply.exit_status).collect();
    assert_eq!(statuses, [None, Some(143)]);
}

#[test]
fn the_rest_of_a_long_frame_is_not_taken_for_a_new_one() {
    let mut long = create(1, 6000);
    let lookalike = kill(99, 9);
    long[GO_BUFFER..][..lookalike.len()].copy_from_slice(&lookalike);
    let mut link = Link::default();
    for write in [&long[..GO_BUFFER], &long[GO_BUFFER..], &task(3, "Start")] {
        link.ask(write);
    }
    assert_eq!((link.called_streams(), link.client.garbage), (vec![1, 3], 0));
    assert_eq!(link.calls()[0].container, ID);
}

#[test]
fn a_start_inside_a_frame_costs_at_most_the_next_one() {
    let missed = create(1, 200);
    for start in 1..missed.len() {
        let mut link = Link::default();
        for write in [&missed[start..], &kill(3, 15), &kill(5, 9)] {
            link.ask(write);
        }
        // A tail shorter than a header is judged only with the start of the next write.
        let expected: &[u32] = if missed.len() - start < 10 { &[5] } else { &[3, 5] };
        assert_eq!((&link.called_streams()[..], link.client.garbage), (expected, 1), "{start}");
    }
}

#[test]
fn a_start_inside_an_async_rust_header_costs_only_that_frame() {
    let frames = [kill(1, 15), kill(3, 9)];
    for missed in 1..5 {
        let mut link = Link::default();
        for write in frames.iter().flat_map(|frame| async_rust_writes(frame)).skip(missed) {
            link.ask(write);
        }
        assert_eq!(link.called_streams(), [3], "{missed} writes missed");
    }
}

#[test]
fn garbage_is_counted_and_the_next_write_is_read() {
    let altered = |at: usize, byte| {
        let mut frame = kill(1, 9);
        frame[at] = byte;
        frame
    };
    let (too_long, even_stream) = (altered(1, 0x40), altered(7, 2));
    let (unknown_type, unknown_flag) = (altered(8, 4), altered(9, 8));
    let grpc = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    for garbage in [too_long, even_stream, unknown_type, unknown_flag, grpc, vec![0; 100]] {
        let mut link = Link::default();
        link.ask(&garbage);
        link.ask(&kill(3, 15));
        assert_eq!((link.called_streams(), link.client.garbage), (vec![3], 1), "{garbage:?}");
    }
}

#[test]
fn a_body_that_is_no_protobuf_is_counted() {
    let mut link = Link::default();
    link.ask(&request(1, V3, "Kill", &[vec![0xff; 20]]));
    link.ask(&kill(3, 15));
    link.answer(&frame(3, 2, &[0xff; 20]));
    assert_eq!((link.called_streams(), link.replies()), (vec![3], vec![]));
    assert_eq!(link.decoder.counters.malformed, 2);
}

#[test]
fn a_frame_that_lost_some_pieces_is_counted_once_and_the_next_is_read() {
    // A bit for each of four pieces; neither none nor all are lost.
    for lost in 1..0b1111 {
        let mut link = Link::default();
        let frame = create(1, 200);
        let mut pieces: Vec<_> =
            frame.chunks(110).flat_map(|write| link.client.write(write)).collect();
        assert_eq!(pieces.len(), 4);
        let mut bits = (0..).map(|index| lost >> index & 1);
        pieces.retain(|_| bits.next() == Some(0));
        link.deliver(CONNECTION, false, &pieces);
        link.ask(&kill(3, 15));
        assert_eq!(
            (link.called_streams(), link.decoder.counters.incomplete),
            (vec![3], 1),
            "{lost:04b}"
        );
    }
}

#[test]
fn the_start_of_one_frame_is_never_joined_to_the_end_of_another() {
    let mut link = Link::default();
    let (first, second) = (link.client.write(&kill(1, 15)), link.client.write(&kill(3, 9)));
    link.deliver(CONNECTION, false, &first[..1]);
    link.deliver(CONNECTION, false, &second[1..]);
    assert_eq!((link.events(), link.decoder.counters.incomplete), (vec![], 2));
}
