//! Recordings: JSON Lines, a header and then every observation of a run.

mod unpack;

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::model::identity::PodName;
use crate::model::inquiry::Question;
use crate::model::observation::Observation;
use crate::model::time::{Nanos, SECOND};
use crate::teardown::Settings;
use unpack::Unpacked;

const FORMAT: &str = "termtrace-recording";
/// Raise this for a change that an older termtrace would misread. Every older version must still open.
pub const VERSION: u64 = 1;
/// The evidence about one pod is bounded well below this.
const LONGEST_LINE: u64 = 4 << 20;
/// Nor is it nested nearly this deep.
const DEEPEST_NESTING: usize = 64;
/// serde quotes the value that it rejects, which may be most of a line.
const LONGEST_REASON: usize = 200;
/// Times count from the node's boot. The core adds them up, and within this no sum overflows.
const LATEST_TIME: Nanos = 100 * 365 * 86_400 * SECOND;
/// How a header begins. No string can hold this, as its quotes would be escaped there.
const OPENING: &[u8] = br#"{"format":"termtrace-recording""#;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The settings that decide what a run reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSettings {
    pub stuck_after_ns: u64,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub node: String,
    /// Only `why` sets this: it cannot wait as long as a tracer for a step of unknown age.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undated_after_ns: Option<u64>,
    /// Only in the flight recorder, where each recording is of one pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<Subject>,
    /// Only in the recording of a question about the API, whose observations are its replies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
}

impl RunSettings {
    pub fn for_the_core(&self) -> Settings {
        Settings {
            stuck_after: self.stuck_after_ns,
            undated_after: self
                .undated_after_ns
                .map_or(self.stuck_after_ns, |after| after.min(LATEST_TIME)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub pod: PodName,
    pub sandbox: String,
    /// The kernel's `boot_id`.
    pub boot: String,
}

#[derive(Serialize, Deserialize)]
struct Header<S> {
    format: String,
    version: u64,
    #[serde(default)]
    termtrace: String,
    #[serde(default)]
    settings: S,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is empty, or cut short within its first line")]
    NoHeader,
    #[error("it is not a termtrace recording{0}")]
    NotARecording(&'static str),
    #[error(
        "it has format version {version}, from termtrace {writer}, and this termtrace reads up to version {VERSION}: upgrade it"
    )]
    Newer { version: u64, writer: String },
    #[error("line {line} is damaged: {reason}")]
    Damaged { line: u64, reason: String },
    /// A reader that takes several goes on with [`Reader::begin_next`].
    #[error("a second recording begins at line {line}")]
    Another { line: u64 },
    #[error("the recording that begins at line {line} cannot be read: {source}")]
    Later { line: u64, source: Box<ReadError> },
}

pub struct Writer {
    /// The gzip encoder ends its stream when it is dropped.
    file: Box<dyn Write>,
}

impl Writer {
    /// Writes the header at once. A `name` that ends in `.gz` asks for compression.
    pub fn new(
        output: impl Write + 'static,
        name: &str,
        settings: &RunSettings,
    ) -> io::Result<Self> {
        let file: Box<dyn Write> = if name.ends_with(".gz") {
            Box::new(BufWriter::new(GzEncoder::new(output, Compression::fast())))
        } else {
            Box::new(BufWriter::new(output))
        };
        let mut writer = Self { file };
        writer.line(&Header {
            format: FORMAT.into(),
            version: VERSION,
            termtrace: env!("CARGO_PKG_VERSION").into(),
            settings,
        })?;
        writer.flush()?;
        Ok(writer)
    }

    pub fn write(&mut self, observation: &Observation) -> io::Result<()> {
        self.line(observation)
    }

    /// What was written before this survives a crash, in a compressed file too.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }

    fn line(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.file, value)?;
        self.file.write_all(b"\n")
    }
}

pub struct Reader {
    input: BufReader<Unpacked>,
    opening: Finder<'static>,
    line: Vec<u8>,
    line_number: u64,
    /// The next recording's header, once that has ended this one.
    next_header: Option<Vec<u8>>,
    pub settings: RunSettings,
}

impl Reader {
    /// Goes by the content, not the name.
    pub fn new(mut input: impl Read + Send + 'static) -> Result<Self, ReadError> {
        // One read of a pipe may give a single byte.
        let mut start = Vec::new();
        input.by_ref().take(2).read_to_end(&mut start)?;
        let input = io::Cursor::new(start.clone()).chain(input);
        if start.starts_with(b"\xff\xfe") || start.starts_with(b"\xfe\xff") {
            return Err(ReadError::NotARecording(
                " in UTF-8: it is UTF-16, as PowerShell's `>` writes. Convert it, or copy the original",
            ));
        }
        let mut reader = Self {
            input: BufReader::with_capacity(1 << 16, Unpacked::new(Box::new(input))),
            opening: Finder::new(OPENING),
            line: Vec::new(),
            line_number: 0,
            next_header: None,
            settings: RunSettings::default(),
        };
        reader.settings = reader.first_whole_header()?;
        Ok(reader)
    }

    /// After [`ReadError::Another`], takes that recording's settings and goes on with its
    /// observations. False if the input ends within its header.
    pub fn begin_next(&mut self) -> Result<bool, ReadError> {
        let line = self.line_number;
        match self.first_whole_header() {
            Ok(settings) => self.settings = settings,
            Err(ReadError::NoHeader) => return Ok(false),
            Err(error) => return Err(ReadError::Later { line, source: Box::new(error) }),
        }
        Ok(true)
    }

    /// A recording that is cut short within its header holds nothing, and must not hide the next.
    fn first_whole_header(&mut self) -> Result<RunSettings, ReadError> {
        loop {
            match self.header() {
                Err(ReadError::NoHeader) if self.next_header.is_some() => {}
                other => return other,
            }
        }
    }

    fn header(&mut self) -> Result<RunSettings, ReadError> {
        match self.next_header.take() {
            Some(header) => self.line = header,
            None => match self.any_next_line() {
                Ok(true) => {}
                Ok(false) => return Err(ReadError::NoHeader),
                Err(ReadError::Damaged { .. }) => return Err(ReadError::NotARecording("")),
                Err(error) => return Err(error),
            },
        }
        // Where the line's text starts, its own opening stands.
        let own = self.line.iter().position(|byte| *byte == b'{');
        self.split_off_header(own.map_or(0, |at| at + 1));
        let header = match serde_json::from_slice::<Header<serde_json::Value>>(self.text()) {
            Ok(header) if header.format == FORMAT => header,
            Ok(_) => return Err(ReadError::NotARecording("")),
            Err(error) => return Err(self.explain_first_line(&error)),
        };
        if header.version > VERSION {
            return Err(ReadError::Newer { version: header.version, writer: header.termtrace });
        }
        let settings: RunSettings = serde_json::from_value(header.settings)
            .map_err(|error| self.damaged(reason(&error)))?;
        self.check_time(settings.stuck_after_ns).map(|()| settings)
    }

    fn explain_first_line(&self, error: &serde_json::Error) -> ReadError {
        let line = self.text();
        let is_ours = line.starts_with(OPENING);
        let is_cut = error.is_eof() && !self.line.ends_with(b"\n");
        let is_output = serde_json::from_slice::<serde_json::Value>(line)
            .is_ok_and(|first| first["type"] == "ready");
        if is_cut && (is_ours || OPENING.starts_with(line)) {
            ReadError::NoHeader
        } else if is_ours {
            self.damaged(reason(error))
        } else if is_output {
            ReadError::NotARecording(
                ": it looks like the output of `-o json`. Use `trace --record FILE`",
            )
        } else {
            ReadError::NotARecording("")
        }
    }

    /// `None` at the end, which includes a last line or a gzip stream that is cut short.
    pub fn read(&mut self) -> Result<Option<Observation>, ReadError> {
        if !self.next_line()? {
            return self.end();
        }
        match serde_json::from_slice::<Observation>(self.text()) {
            Ok(observation) => self.check_time(observation.at).map(|()| Some(observation)),
            // A tool may have written the header again in its own way.
            Err(_) if self.is_header() => {
                self.next_header = Some(std::mem::take(&mut self.line));
                self.end()
            }
            Err(error) => {
                let damage = self.damaged(reason(&error));
                // An editor may have ended a cut line, and a crash may have padded it with zeros.
                let is_cut = error.is_eof() || (error.is_syntax() && !self.line.ends_with(b"\n"));
                if is_cut && !self.next_line()? { self.end() } else { Err(damage) }
            }
        }
    }

    fn end(&self) -> Result<Option<Observation>, ReadError> {
        match self.next_header {
            Some(_) => Err(ReadError::Another { line: self.line_number }),
            None => Ok(None),
        }
    }

    fn is_header(&self) -> bool {
        serde_json::from_slice::<Header<serde_json::Value>>(self.text())
            .is_ok_and(|header| header.format == FORMAT)
    }

    /// Whether [`Self::read`] has no need of more input.
    pub fn has_a_line_ready(&self) -> bool {
        let ahead = self.input.buffer().trim_ascii_start();
        ahead.starts_with(b"{") && memchr::memchr(b'\n', ahead).is_some()
    }

    /// False at the end of this recording.
    fn next_line(&mut self) -> Result<bool, ReadError> {
        if self.next_header.is_some() || !self.any_next_line()? {
            return Ok(false);
        }
        self.split_off_header(0);
        Ok(!self.text().is_empty())
    }

    /// After a recording that is cut short, the next one's header starts in the middle of a line.
    fn split_off_header(&mut self, from: usize) {
        let Some(at) = self.opening.find(&self.line[from..]) else { return };
        self.next_header = Some(self.line.split_off(from + at));
        let own = self.line.strip_suffix(BYTE_ORDER_MARK).unwrap_or(&self.line).len();
        self.line.truncate(own);
    }

    /// Skips blank lines. They count towards the length of the next, since a small gzip file can
    /// hold gigabytes of them.
    fn any_next_line(&mut self) -> Result<bool, ReadError> {
        let mut room = LONGEST_LINE + 1;
        loop {
            self.line.clear();
            self.line_number += 1;
            match self.input.by_ref().take(room).read_until(b'\n', &mut self.line) {
                Ok(0) => return Ok(false),
                Ok(len) => room -= len as u64,
                Err(error) => return Err(error.into()),
            }
            if room == 0 {
                let limit = LONGEST_LINE >> 20;
                return Err(self.damaged(format!(
                    "it is longer than {limit} MiB, with any blank lines before it"
                )));
            }
            if is_too_deep(&self.line) {
                return Err(self.damaged(format!("it is nested more than {DEEPEST_NESTING} deep")));
            }
            if !self.text().is_empty() {
                return Ok(true);
            }
        }
    }

    fn check_time(&self, time: Nanos) -> Result<(), ReadError> {
        if time > LATEST_TIME {
            return Err(self.damaged(format!("{time} ns is more than a century")));
        }
        Ok(())
    }

    fn text(&self) -> &[u8] {
        self.line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&self.line).trim_ascii()
    }

    fn damaged(&self, reason: String) -> ReadError {
        ReadError::Damaged { line: self.line_number, reason }
    }
}

/// serde's own limit does not apply inside a field that it skips.
fn is_too_deep(line: &[u8]) -> bool {
    // Few lines have this many brackets at all, and counting them is far quicker than the scan.
    if memchr::memchr2_iter(b'[', b'{', line).nth(DEEPEST_NESTING).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    line.iter().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth > DEEPEST_NESTING
    })
}

/// Without serde's line number, which is always 1.
fn reason(error: &serde_json::Error) -> String {
    let message = error.to_string().replace(" at line 1 column ", " at column ");
    message.chars().take(LONGEST_REASON).collect()
}
