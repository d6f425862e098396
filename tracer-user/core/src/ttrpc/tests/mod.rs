//! The probes' own framer, driven into the decoder.

mod bounds;
mod calls;
mod frames;
mod framing;
mod probe;
mod properties;
mod secrets;

use super::{Decoder, Piece};
use crate::model::Pid;
use crate::model::observation::{Call, Event, Observation, Reply};
use probe::{Probe, Released};

const CONNECTION: u32 = 7;
const DAEMON: Pid = 100;
const SHIM: Pid = 200;

/// One connection, from the senders' writes to the observations.
#[derive(Default)]
struct Link {
    client: Probe,
    server: Probe,
    decoder: Decoder,
    now: u64,
    seen: Vec<Observation>,
}

impl Link {
    /// One write by the client.
    fn ask(&mut self, bytes: &[u8]) {
        let pieces = self.client.write(bytes);
        self.deliver(CONNECTION, false, &pieces);
    }

    /// One write by the server.
    fn answer(&mut self, bytes: &[u8]) {
        let pieces = self.server.write(bytes);
        self.deliver(CONNECTION, true, &pieces);
    }

    fn deliver(&mut self, connection: u32, from_server: bool, pieces: &[Released]) {
        self.now += 1;
        for Released { place, bytes } in pieces {
            let piece = Piece {
                at: self.now,
                sender: if from_server { SHIM } else { DAEMON },
                connection,
                from_server,
                frame: place.frame,
                offset: place.offset,
                released: place.released,
                bytes,
            };
            self.decoder.push(piece, &mut self.seen);
        }
    }

    fn events(&self) -> Vec<Event> {
        self.seen.iter().map(|observation| observation.event.clone()).collect()
    }

    fn calls(&self) -> Vec<Call> {
        let call = |event| if let Event::Call(call) = event { Some(call) } else { None };
        self.events().into_iter().filter_map(call).collect()
    }

    fn called_streams(&self) -> Vec<u32> {
        self.calls().iter().map(|call| call.id.1).collect()
    }

    fn replies(&self) -> Vec<Reply> {
        let reply = |event| if let Event::Reply(reply) = event { Some(reply) } else { None };
        self.events().into_iter().filter_map(reply).collect()
    }
}
