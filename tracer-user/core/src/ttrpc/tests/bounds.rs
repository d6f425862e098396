//! What gives way when the decoder is full.

use super::Link;
use super::frames::*;
use crate::ttrpc::MOST_CONNECTIONS;
use crate::ttrpc::connection::{MOST_EARLY, MOST_UNANSWERED};

fn streams(count: usize) -> impl Iterator<Item = u32> {
    (1..).step_by(2).take(count)
}

#[test]
fn the_oldest_unanswered_call_makes_room() {
    let mut link = Link::default();
    streams(MOST_UNANSWERED + 3).for_each(|stream| link.ask(&kill(stream, 9)));
    streams(MOST_UNANSWERED + 3).for_each(|stream| link.answer(&ok(stream, &[])));
    let replies = link.replies();
    assert_eq!(
        (replies.len(), replies[0].id.1, link.decoder.counters.evicted),
        (MOST_UNANSWERED, 7, 3)
    );
}

#[test]
fn a_wait_that_made_room_still_gives_its_exit() {
    let mut link = Link::default();
    link.ask(&task(1, "Wait"));
    streams(MOST_UNANSWERED).for_each(|stream| link.ask(&task(stream + 2, "Stats")));
    link.answer(&exited(1, 137));
    assert_eq!((link.replies()[0].exit_status, link.replies()[0].inferred), (Some(137), true));
}

#[test]
fn only_the_newest_early_replies_are_kept() {
    let mut link = Link::default();
    streams(MOST_EARLY + 2).for_each(|stream| link.answer(&ok(stream, &[])));
    streams(MOST_EARLY + 2).for_each(|stream| link.ask(&kill(stream, 9)));
    assert_eq!((link.replies().len(), link.replies()[0].id.1), (MOST_EARLY, 5));
}

#[test]
fn idle_connections_make_room_and_a_busy_one_stays() {
    const BUSY: u32 = 0;
    let mut link = Link::default();
    let (request, reply) = (link.client.write(&kill(1, 9)), link.server.write(&ok(1, &[])));
    let poll = link.client.write(&task(3, "Stats"));
    for connection in 0..=MOST_CONNECTIONS as u32 {
        link.deliver(connection, false, &request);
        link.deliver(BUSY, false, &poll);
        assert!(link.decoder.connections.len() <= MOST_CONNECTIONS);
    }
    assert_eq!(link.decoder.counters.evicted, MOST_CONNECTIONS as u64 / 2);
    link.deliver(1, true, &reply);
    link.deliver(BUSY, true, &reply);
    assert_eq!(link.replies().iter().map(|reply| reply.id.0).collect::<Vec<_>>(), [BUSY]);
}
