//! An output that is written on a thread of its own, so that a reader or a disk that stops holds
//! up nothing else.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::otlp::lock;

#[derive(Default)]
struct State {
    waiting: VecDeque<Vec<u8>>,
    /// Of those, and of the one that is being written.
    bytes: usize,
    writing_since: Option<Instant>,
    dropped: u64,
    /// Why the last write failed, unless a later one has worked.
    error: Option<io::Error>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    more: Condvar,
    emptied: Condvar,
}

/// Takes whole pieces, such as lines, so that a piece that is dropped leaves no half behind.
/// Clones share one queue, and its thread lasts as long as the process.
#[derive(Clone)]
pub struct Spool {
    shared: Arc<Shared>,
    most_bytes: usize,
}

impl Spool {
    pub fn start(
        name: &str,
        most_bytes: usize,
        sink: impl Write + Send + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::<Shared>::default();
        let own = Arc::clone(&shared);
        std::thread::Builder::new().name(name.into()).spawn(move || own.write_to(sink))?;
        Ok(Self { shared, most_bytes })
    }

    /// False if there is no room for the piece, which is then dropped and counted.
    pub fn put(&self, piece: Vec<u8>) -> bool {
        let mut state = lock(&self.shared.state);
        if state.bytes > 0 && state.bytes + piece.len() > self.most_bytes {
            state.dropped += 1;
            return false;
        }
        state.bytes += piece.len();
        state.waiting.push_back(piece);
        drop(state);
        self.shared.more.notify_one();
        true
    }

    /// The pieces that found no room, or whose write failed.
    pub fn dropped(&self) -> u64 {
        lock(&self.shared.state).dropped
    }

    /// The pieces that have yet to be written.
    pub fn unwritten(&self) -> u64 {
        let state = lock(&self.shared.state);
        state.waiting.len() as u64 + u64::from(state.writing_since.is_some())
    }

    /// The error of the last write.
    pub fn result(&self) -> io::Result<()> {
        match &lock(&self.shared.state).error {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }

    /// How long the write that is under way has taken.
    pub fn stalled_for(&self) -> Duration {
        lock(&self.shared.state).writing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// False if something is still unwritten after `limit`.
    pub fn flush_within(&self, limit: Duration) -> bool {
        let state = lock(&self.shared.state);
        let waited = self.shared.emptied.wait_timeout_while(state, limit, |state| state.bytes > 0);
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

impl Shared {
    fn write_to(&self, mut sink: impl Write) {
        let mut state = lock(&self.state);
        loop {
            let Some(piece) = state.waiting.pop_front() else {
                state.waiting.shrink_to(64);
                self.emptied.notify_all();
                state = self.more.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.writing_since = Some(Instant::now());
            drop(state);
            let written = sink.write_all(&piece).and_then(|()| sink.flush());
            state = lock(&self.state);
            state.writing_since = None;
            state.bytes -= piece.len();
            state.dropped += u64::from(written.is_err());
            state.error = written.err();
        }
    }
}

/// For a stream that is of no use with a hole in it. Every write after a loss fails.
pub struct Unbroken(pub Spool);

impl Unbroken {
    /// An error if a piece has been lost.
    pub fn check(spool: &Spool) -> io::Result<()> {
        spool.result()?;
        if spool.dropped() > 0 {
            return Err(io::Error::other("it is not being written as fast as it grows"));
        }
        Ok(())
    }
}

impl Write for Unbroken {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Self::check(&self.0)?;
        self.0.put(bytes.to_vec());
        Self::check(&self.0).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Self::check(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn an_unread_pipe_costs_whole_lines_and_each_is_counted() {
        const LINES: u64 = 5000;
        let (reader, writer) = io::pipe().unwrap();
        let spool = Spool::start("test", 16 << 10, writer).unwrap();
        let kept: Vec<u64> =
            (0..LINES).filter(|number| spool.put(format!("{number:99}\n").into())).collect();
        assert!(spool.dropped() > 0 && kept.len() as u64 + spool.dropped() == LINES);
        assert!(Unbroken(spool.clone()).write(b"more").is_err());

        let mut lines = BufReader::new(reader).lines();
        for number in kept {
            assert_eq!(lines.next().unwrap().unwrap(), format!("{number:99}"));
        }
        assert!(spool.flush_within(Duration::MAX) && spool.unwritten() == 0);

        drop(lines);
        assert!(spool.put("to nobody\n".into()) && spool.flush_within(Duration::MAX));
        assert_eq!(spool.result().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}
