//! Seeded properties of whole streams.

use fastrand::Rng;
use tracer_ebpf::framer::{MOST_RELEASED, Place};

use super::frames::*;
use super::probe::Released;
use super::{CONNECTION, Link};
use crate::ttrpc::connection::{MOST_EARLY, MOST_UNANSWERED};

/// A request, its reply, and how many observations the two give.
fn any_exchange(random: &mut Rng, stream: u32) -> (Vec<u8>, Vec<u8>, usize) {
    let len = random.usize(..6000);
    match random.u8(..6) {
        0 => (kill(stream, random.u64(1..65)), ok(stream, &[]), 2),
        1 => (task(stream, "Wait"), exited(stream, random.u64(..256)), 2),
        2 => (task(stream, "Delete"), failed(stream, 2, &"e".repeat(len)), 2),
        3 => (create(stream, len), ok(stream, &[number(1, 42)]), 2),
        4 => (event(stream, "/tasks/oom", &[field(1, ID)]), ok(stream, &[]), 1),
        _ => (exec(stream, V3, &vec![b's'; len]), ok(stream, &[]), 0),
    }
}

fn assert_bounded(link: &Link) {
    // A frame for each direction, each early reply and each unanswered call.
    const MOST_HELD: usize = (2 + MOST_EARLY + MOST_UNANSWERED) * MOST_RELEASED as usize;
    assert!(link.decoder.connections.values().all(|known| known.held_bytes() <= MOST_HELD));
}

#[test]
fn any_split_of_a_stream_gives_the_same_calls() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut exchanges: Vec<_> =
            (0..12).map(|index| any_exchange(&mut random, 2 * index + 1)).collect();
        let (mut whole, mut split) = (Link::default(), Link::default());
        let (mut requests, mut replies) = (Vec::new(), Vec::new());
        for (request, ..) in &exchanges {
            whole.ask(request);
            requests.extend_from_slice(request);
        }
        random.shuffle(&mut exchanges);
        for (_, reply, _) in &exchanges {
            whole.answer(reply);
            replies.extend_from_slice(reply);
        }
        any_writes(&mut random, &requests).into_iter().for_each(|write| split.ask(write));
        any_writes(&mut random, &replies).into_iter().for_each(|write| split.answer(write));

        let expected: usize = exchanges.iter().map(|(.., count)| count).sum();
        assert_eq!(whole.seen.len(), expected, "seed {seed}");
        assert_eq!(split.events(), whole.events(), "seed {seed}");
        assert_eq!(split.decoder.counters, Default::default(), "seed {seed}");
    }
}

#[test]
fn damaged_frames_and_noise_keep_memory_bounded() {
    let mut random = Rng::with_seed(2);
    let mut link = Link::default();
    for _ in 0..20_000 {
        let stream = random.u32(..) | 1;
        let (request, reply, _) = any_exchange(&mut random, stream);
        let from_server = random.bool();
        let mut bytes = if from_server { reply } else { request };
        for _ in 0..random.u8(..4) {
            let at = random.usize(..bytes.len().min(150));
            bytes[at] = random.u8(..);
        }
        if random.u8(..10) == 0 {
            random.fill(&mut bytes);
        }
        // Or one damaged length would swallow most of the run.
        if random.u8(..4) == 0 {
            (link.client, link.server) = Default::default();
        }
        if from_server {
            link.answer(&bytes)
        } else {
            link.ask(&bytes)
        }
        assert_bounded(&link);
    }
    let counters = link.decoder.counters;
    assert!(counters.malformed > 0 && counters.evicted > 0, "{counters:?}");
}

#[test]
fn pieces_that_no_framer_would_release_keep_memory_bounded() {
    let mut random = Rng::with_seed(3);
    let mut link = Link::default();
    let mut offset = 0;
    for index in 0..20_000 {
        let bytes: Vec<u8> = (0..random.usize(..100)).map(|_| random.u8(..4)).collect();
        let len = bytes.len() as u32;
        // First pieces in any order, then one frame that claims to have no end.
        let released = if index < 5000 {
            offset = random.choice([0, offset, u32::from(u16::MAX)]).unwrap();
            random.u32(..200)
        } else {
            offset = if index == 5000 { 0 } else { offset };
            u32::MAX
        };
        let place = Place { frame: 0, offset, len, released };
        link.deliver(CONNECTION, false, &[Released { place, bytes }]);
        offset += len;
        assert_bounded(&link);
    }
    assert!(link.decoder.counters.incomplete > 0);
}
