//! Gives the text of files that were joined end to end, each compressed or not, whole or cut short.
//!
//! A decoder would take what follows a cut gzip stream for more of that stream. So the bytes are
//! first parted where a recording begins, and each part gets a decoder of its own.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;
use memchr::memmem;

use super::OPENING;

/// The magic number, and the only method that gzip has.
const GZIP_START: &[u8] = &[0x1f, 0x8b, 8];
/// Enough for a gzip header with a file's name, and for the start of the text.
const LOOK_AHEAD: usize = 4096;
/// Enough for a stored block's length and its complement, and a byte order mark.
const LOOK_BEHIND: usize = 7;
const CHUNK: usize = 1 << 16;

pub struct Unpacked {
    /// `None` at the end.
    stage: Option<Stage>,
}

enum Stage {
    Between(Parts),
    Plain(Parts),
    Gzip(Box<GzDecoder<Parts>>),
}

impl Unpacked {
    pub fn new(input: Box<dyn Read + Send>) -> Self {
        let parts = Parts {
            input,
            buffer: Vec::new(),
            at: 0,
            own_until: 0,
            has_ended: false,
            shows_text: true,
        };
        Self { stage: Some(Stage::Between(parts)) }
    }
}

impl Read for Unpacked {
    fn read(&mut self, text: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = match &mut self.stage {
                None => return Ok(0),
                Some(Stage::Between(_)) => Ok(0),
                Some(Stage::Plain(parts)) => parts.read(text),
                Some(Stage::Gzip(decoder)) => decoder.read(text),
            };
            match read {
                Ok(0) if !text.is_empty() => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                other => return other,
            }
            self.stage = match self.stage.take() {
                Some(Stage::Between(parts) | Stage::Plain(parts)) => parts.begin_next()?,
                Some(Stage::Gzip(decoder)) => decoder.into_inner().begin_next()?,
                None => None,
            };
        }
    }
}

/// The input, which seems to end where the next part begins.
struct Parts {
    input: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// The first byte of the buffer that has not been given out.
    at: usize,
    /// The bytes before this are known to be of the present part.
    own_until: usize,
    has_ended: bool,
    /// The part is plain, or is gzip that stores its text as it is, so a header in it begins no other.
    shows_text: bool,
}

enum Boundary {
    Yes,
    No,
    NeedsMoreInput,
}

impl Parts {
    fn begin_next(mut self) -> io::Result<Option<Stage>> {
        // One read of a pipe may give a single byte.
        while self.buffer.len() < self.at + 2 && !self.has_ended {
            self.refill()?;
        }
        if self.at == self.buffer.len() {
            return Ok(None);
        }
        self.own_until = self.own_until.max(self.at + 1);
        self.shows_text = !self.buffer[self.at..].starts_with(&GZIP_START[..2]);
        if self.shows_text {
            return Ok(Some(Stage::Plain(self)));
        }
        Ok(Some(Stage::Gzip(Box::new(GzDecoder::new(self)))))
    }

    fn refill(&mut self) -> io::Result<()> {
        let spent = self.at.saturating_sub(LOOK_BEHIND);
        self.buffer.drain(..spent);
        (self.at, self.own_until) = (self.at - spent, self.own_until - spent);
        let kept = self.buffer.len();
        self.buffer.resize(kept + CHUNK, 0);
        let read = loop {
            match self.input.read(&mut self.buffer[kept..]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                other => break other,
            }
        };
        self.buffer.truncate(kept + read.as_ref().map_or(0, |len| *len));
        self.has_ended = read? == 0;
        Ok(())
    }

    /// Moves `own_until` on as far as the buffer allows, and says what stands there.
    fn scan(&mut self) -> Boundary {
        loop {
            let rest = &self.buffer[self.own_until..];
            let candidate = match self.shows_text {
                true => memchr::memchr(GZIP_START[0], rest),
                false => memchr::memchr2(GZIP_START[0], OPENING[0], rest),
            };
            let Some(offset) = candidate else {
                self.own_until = self.buffer.len();
                return Boundary::NeedsMoreInput;
            };
            self.own_until += offset;
            match self.judge_candidate() {
                Boundary::No => self.own_until += 1,
                Boundary::NeedsMoreInput if self.has_ended => self.own_until += 1,
                other => return other,
            }
        }
    }

    fn judge_candidate(&mut self) -> Boundary {
        let (before, rest) = self.buffer.split_at(self.own_until);
        if rest.starts_with(GZIP_START) {
            return begins_a_compressed_recording(rest);
        }
        if rest.starts_with(OPENING) {
            self.shows_text = ends_with_a_stored_blocks_length(before);
            return if self.shows_text { Boundary::No } else { Boundary::Yes };
        }
        if GZIP_START.starts_with(rest) || OPENING.starts_with(rest) {
            return Boundary::NeedsMoreInput;
        }
        Boundary::No
    }
}

/// Compressed data holds gzip's first bytes by chance too, so only the text behind them decides.
fn begins_a_compressed_recording(bytes: &[u8]) -> Boundary {
    // It leaves room for a byte order mark and a blank line.
    let wanted = OPENING.len() as u64 + 8;
    let mut text = Vec::new();
    let decoder = GzDecoder::new(&bytes[..bytes.len().min(LOOK_AHEAD)]);
    let read = decoder.take(wanted).read_to_end(&mut text);
    let is_cut = read.is_err_and(|error| error.kind() == io::ErrorKind::UnexpectedEof);
    if memmem::find(&text, OPENING).is_some() {
        Boundary::Yes
    } else if is_cut && bytes.len() < LOOK_AHEAD {
        Boundary::NeedsMoreInput
    } else {
        Boundary::No
    }
}

/// An empty block does not count: a flush writes one, so a killed tracer's file ends with it.
fn ends_with_a_stored_blocks_length(bytes: &[u8]) -> bool {
    let is_length = |it: &[u8]| it[..2] != [0, 0] && it[..2] == [!it[2], !it[3]];
    bytes[bytes.len().saturating_sub(LOOK_BEHIND)..].windows(4).any(is_length)
}

impl BufRead for Parts {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.at == self.own_until {
            let is_over = matches!(self.scan(), Boundary::Yes) || self.has_ended;
            if is_over || self.at < self.own_until {
                break;
            }
            self.refill()?;
        }
        Ok(&self.buffer[self.at..self.own_until])
    }

    fn consume(&mut self, len: usize) {
        self.at += len;
    }
}

impl Read for Parts {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(bytes)?;
        self.consume(len);
        Ok(len)
    }
}
