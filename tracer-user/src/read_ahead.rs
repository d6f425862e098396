//! Parses a recording on a thread of its own, as that is about half the work of a replay.

use std::io;
use std::sync::mpsc::{Receiver, sync_channel};

use termtrace_core::model::observation::Observation;
use termtrace_core::wire::recording::{ReadError, Reader};

/// Each is what one read of the input gave. The reader waits for room, so nothing is dropped.
const MOST_BATCHES: usize = 4;

/// The observations in their order, and last an error if the recording is damaged.
pub fn start(mut reader: Reader) -> io::Result<Receiver<Result<Vec<Observation>, ReadError>>> {
    let (sender, batches) = sync_channel(MOST_BATCHES);
    let read = move || {
        let mut batch = Vec::new();
        let damage = loop {
            match reader.read() {
                Ok(Some(observation)) => batch.push(observation),
                end => break end.err(),
            }
            // What has come is not held back while a pipe is silent.
            if !reader.has_a_line_ready() {
                let next = Vec::with_capacity(batch.len());
                sender.send(Ok(std::mem::replace(&mut batch, next))).ok()?;
            }
        };
        sender.send(Ok(batch)).ok()?;
        sender.send(Err(damage?)).ok()
    };
    std::thread::Builder::new().name("read-ahead".into()).spawn(read)?;
    Ok(batches)
}
