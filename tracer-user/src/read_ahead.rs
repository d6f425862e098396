//! Parses a recording on a thread of its own, as that is about half the work of a replay.

use std::io;
use std::sync::mpsc::{Receiver, sync_channel};

use termtrace_core::model::observation::Observation;
use termtrace_core::wire::recording::{ReadError, Reader, RunSettings};

/// Each is what one read of the input gave. The reader waits for room, so nothing is dropped.
const MOST_BATCHES: usize = 4;

pub enum Piece {
    Observations(Vec<Observation>),
    /// Another recording begins, at this line of the input.
    Recording {
        line: u64,
        settings: Box<RunSettings>,
    },
    /// The input ends within the header of another recording.
    CutHeader {
        line: u64,
    },
    /// Nothing follows this.
    Damage(ReadError),
}

/// The input's pieces in their order.
pub fn start(mut reader: Reader) -> io::Result<Receiver<Piece>> {
    let (sender, pieces) = sync_channel(MOST_BATCHES);
    let read = move || loop {
        let mut batch = Vec::new();
        let stop = loop {
            match reader.read() {
                Ok(Some(observation)) => batch.push(observation),
                end => break end.err(),
            }
            // What has come is not held back while a pipe is silent.
            if !reader.has_a_line_ready() {
                let next = Vec::with_capacity(batch.len());
                sender.send(Piece::Observations(std::mem::replace(&mut batch, next))).ok()?;
            }
        };
        sender.send(Piece::Observations(batch)).ok()?;
        let line = match stop? {
            ReadError::Another { line } => line,
            error => return sender.send(Piece::Damage(error)).ok(),
        };
        match reader.begin_next() {
            Ok(true) => {
                let settings = Box::new(reader.settings.clone());
                sender.send(Piece::Recording { line, settings }).ok()?;
            }
            Ok(false) => return sender.send(Piece::CutHeader { line }).ok(),
            Err(error) => return sender.send(Piece::Damage(error)).ok(),
        }
    };
    std::thread::Builder::new().name("read-ahead".into()).spawn(read)?;
    Ok(pieces)
}
