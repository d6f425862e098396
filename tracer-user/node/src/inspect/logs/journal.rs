//! Reads what is new in the journal, through the node's own `journalctl`.
//!
//! That is the one reader sure to know the node's format and compression. It is asked for the
//! newest entries first and ended at the last read's cursor, so a limit always cuts off the oldest.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::{Extent, MOST_BYTES, Unreadable};
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::time::Nanos;

const PROGRAMS: [&str; 3] =
    ["/usr/bin/journalctl", "/bin/journalctl", "/run/current-system/sw/bin/journalctl"];

/// Less than the wait for a first read, so that what was read by then still counts.
const TIME_LIMIT: Duration = Duration::from_secs(3);
const MOST_ENTRIES: usize = 50_000;
/// journald splits a longer line than 48 KiB, unless it is configured not to.
const LONGEST_FIELD: u64 = 1 << 20;

/// How far the journal has been read.
#[derive(Default)]
pub struct Position {
    /// The newest entry of the last read, without its message.
    last: Option<Entry>,
    /// Before systemd 236, `journalctl` cannot leave fields out.
    needs_all_fields: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Entry {
    cursor: Vec<u8>,
    received: Nanos,
    message: Vec<u8>,
    /// The message is the start of a line that was too long, and the next one goes on with it.
    is_split: bool,
}

/// Why no more entries were read.
#[derive(Debug, PartialEq)]
enum Stop {
    End,
    Cursor,
    Limit,
}

impl Position {
    /// Gives each new line to `take` with the time of its arrival, oldest first.
    pub fn read(
        &mut self,
        root: Root,
        matches: &[String],
        take: &mut dyn FnMut(&[u8], Nanos),
    ) -> Result<Extent, Unreadable> {
        let mut result = self.run(root, matches);
        if matches!(result, Err(Unreadable::Journalctl(_))) {
            self.needs_all_fields = !self.needs_all_fields;
            result = self.run(root, matches);
        }
        let (entries, stop) = result?;
        let extent = if stop == Stop::Limit { Extent::Cut } else { Extent::Whole };
        self.give(entries, extent, take);
        Ok(extent)
    }

    /// `entries` has the newest first.
    fn give(&mut self, entries: Vec<Entry>, extent: Extent, take: &mut dyn FnMut(&[u8], Nanos)) {
        // The rest of a split line may begin inside a quoted command, and so pass for a line.
        let mut is_rest =
            extent == Extent::Cut || self.last.as_ref().is_some_and(|last| last.is_split);
        for entry in entries.into_iter().rev() {
            if !is_rest && !entry.is_split {
                take(&entry.message, entry.received);
            }
            is_rest = entry.is_split;
            self.last = Some(Entry { message: Vec::new(), ..entry });
        }
    }

    fn run(&self, root: Root, matches: &[String]) -> Result<(Vec<Entry>, Stop), Unreadable> {
        let program = PROGRAMS.iter().find(|path| root.exists(path));
        let program = program.ok_or(Unreadable::NoJournalctl)?;
        // A socket, unlike a pipe, can be read with a time limit.
        let (output, theirs) = UnixStream::pair().map_err(Unreadable::Spawn)?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("termtrace")
            .args(["journal", &root.pid.to_string(), program, "--"])
            .args(["--boot", "--reverse", "--quiet", "--no-pager", "--output=export"])
            .args((!self.needs_all_fields).then_some("--output-fields=MESSAGE,_LINE_BREAK"))
            // Any process that can reach journald's other sockets may have written what came by them.
            .arg("_TRANSPORT=stdout")
            .args(matches)
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()
            .map_err(Unreadable::Spawn)?;
        let output = Timed { socket: output, deadline: Instant::now() + TIME_LIMIT };
        let (entries, stop) = self.new_entries(&mut BufReader::with_capacity(64 << 10, output));
        if stop != Stop::End {
            // It is termtrace's own child.
            let _ = child.kill();
        }
        let status = child.wait().map_err(Unreadable::Spawn)?;
        match stop {
            Stop::End if entries.is_empty() && !status.success() => {
                Err(Unreadable::Journalctl(status))
            }
            Stop::End if !status.success() => Ok((entries, Stop::Limit)),
            Stop::Limit if entries.is_empty() => Err(Unreadable::JournalHangs),
            _ => Ok((entries, stop)),
        }
    }

    fn new_entries(&self, output: &mut impl BufRead) -> (Vec<Entry>, Stop) {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < MOST_ENTRIES && bytes < MOST_BYTES {
            let entry = match next_entry(output) {
                Ok(Some(entry)) => entry,
                Ok(None) => return (entries, Stop::End),
                Err(_) => break,
            };
            // The cursor's own entry is missing if the journal was trimmed or the daemon's pid is new.
            if let Some(last) = &self.last
                && (entry.cursor == last.cursor || entry.received < last.received)
            {
                return (entries, Stop::Cursor);
            }
            bytes += (entry.cursor.len() + entry.message.len()) as u64;
            entries.push(entry);
        }
        (entries, Stop::Limit)
    }
}

/// Reads one entry of the journal's export format.
fn next_entry(output: &mut impl BufRead) -> io::Result<Option<Entry>> {
    let mut entry = Entry::default();
    let mut line = Vec::new();
    loop {
        line.clear();
        if output.by_ref().take(LONGEST_FIELD).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let field = line.strip_suffix(b"\n").ok_or(io::ErrorKind::InvalidData)?;
        if field.is_empty() {
            return Ok(Some(entry));
        }
        let (name, value) = match field.iter().position(|byte| *byte == b'=') {
            Some(at) => (&field[..at], field[at + 1..].to_vec()),
            None => (field, binary_value(output)?),
        };
        match name {
            b"__CURSOR" => entry.cursor = value,
            b"__MONOTONIC_TIMESTAMP" => {
                let micros: u64 = String::from_utf8_lossy(&value).parse().unwrap_or_default();
                entry.received = micros.saturating_mul(1000);
            }
            b"MESSAGE" => entry.message = value,
            b"_LINE_BREAK" => entry.is_split = value == b"line-max",
            _ => {}
        }
    }
}

/// A value that is not plain text has its length before it, and a newline after it.
fn binary_value(output: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    output.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > LONGEST_FIELD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut value = vec![0; length as usize + 1];
    output.read_exact(&mut value)?;
    value.pop();
    Ok(value)
}

/// A socket whose reads fail from a deadline on.
struct Timed {
    socket: UnixStream,
    deadline: Instant,
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.checked_duration_since(Instant::now());
        self.socket.set_read_timeout(Some(left.ok_or(io::ErrorKind::TimedOut)?))?;
        self.socket.read(buffer)
    }
}

/// Becomes `program` in the root of process `pid`, where its libraries and the journal are.
/// Returns only on failure.
pub fn exec_journalctl(pid: Pid, program: &str, arguments: &[String]) -> io::Error {
    // A tracer that runs on the node itself is in that root already, and needs no right to change it.
    let root = format!("/proc/{pid}/root");
    let is_own_root = || {
        use crate::inspect::procfs::namespace;
        namespace(pid, "mnt").is_some_and(|its| Some(its) == namespace(std::process::id(), "mnt"))
    };
    if let Err(error) = std::os::unix::fs::chroot(root)
        && !is_own_root()
    {
        return error;
    }
    Command::new(program).args(arguments).current_dir("/").exec()
}
