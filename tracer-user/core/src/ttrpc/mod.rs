//! Turns the pieces of ttrpc frames that the probes release into shim calls. Pure.

mod connection;
mod message;
mod reassembly;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use crate::model::Pid;
use crate::model::observation::Observation;
use crate::model::time::Nanos;
use connection::Connection;

/// A node has one per container and one per shim. The least recently used makes room.
const MOST_CONNECTIONS: usize = 4096;

/// Part of a frame, as one write held it.
#[derive(Clone, Copy, Debug)]
pub struct Piece<'a> {
    pub at: Nanos,
    pub sender: Pid,
    pub connection: u32,
    pub from_server: bool,
    pub frame: u32,
    pub offset: u32,
    /// How many bytes of this frame will come in all.
    pub released: u32,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counters {
    /// Frames that lacked a piece.
    pub incomplete: u64,
    /// Frames that were not the protobuf that they should be.
    pub malformed: u64,
    /// Unanswered calls that were dropped to stay within a bound.
    pub evicted: u64,
}

#[derive(Default)]
pub struct Decoder {
    connections: HashMap<u32, Connection>,
    pub counters: Counters,
}

impl Decoder {
    pub fn push(&mut self, piece: Piece, out: &mut Vec<Observation>) {
        if self.connections.len() >= MOST_CONNECTIONS
            && !self.connections.contains_key(&piece.connection)
        {
            self.evict_idle_half();
        }
        self.connections.entry(piece.connection).or_default().push(piece, &mut self.counters, out);
    }

    /// No event says that a connection closed, so those that are gone leave this way. A live one
    /// that goes with them is picked up again in mid-stream.
    fn evict_idle_half(&mut self) {
        let mut by_age: Vec<(Nanos, u32)> =
            self.connections.iter().map(|(id, known)| (known.last_used, *id)).collect();
        by_age.sort_unstable();
        for (_, id) in &by_age[..by_age.len() / 2] {
            self.counters.evicted +=
                self.connections.remove(id).map_or(0, |gone| gone.unanswered() as u64);
        }
    }
}
