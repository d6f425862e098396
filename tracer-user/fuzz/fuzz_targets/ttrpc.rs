//! Writes on both ends of a socket, through the probes' framer into the decoder.
#![no_main]

#[path = "../../core/src/ttrpc/tests/probe.rs"]
mod probe;

use probe::{Probe, Released};
use termtrace_core::model::observation::{Event, Method};
use termtrace_core::ttrpc::{Decoder, Piece};

// Each write is a byte of flags, two of length, and its bytes.
const FROM_SERVER: u8 = 1;
const LOSES_FIRST_PIECE: u8 = 2;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut probes: [Probe; 2] = Default::default();
    let (mut decoder, mut seen) = (Decoder::default(), Vec::new());
    let mut input = input;
    while let Some((&[flags, high, low], rest)) = input.split_first_chunk() {
        let write;
        (write, input) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        let from_server = flags & FROM_SERVER != 0;
        let pieces = probes[usize::from(from_server)].write(write);
        for Released { place, bytes } in
            pieces.iter().skip(usize::from(flags & LOSES_FIRST_PIECE != 0))
        {
            let (frame, offset, released) = (place.frame, place.offset, place.released);
            let piece = Piece {
                at: 0,
                sender: 1,
                connection: 1,
                from_server,
                frame,
                offset,
                released,
                bytes,
            };
            decoder.push(piece, &mut seen);
        }
    }
    for observation in seen {
        if let Event::Reply(reply) = observation.event
            && matches!(reply.method, Method::Create | Method::Start)
        {
            assert!(reply.error.is_none_or(|error| error.text.is_empty()));
        }
    }
});
