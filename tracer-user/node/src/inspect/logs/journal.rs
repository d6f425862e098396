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
use crate::inspect::procfs::namespace;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::journal::{Entry, next_entry};
use termtrace_core::model::time::Nanos;

const PROGRAMS: [&str; 3] =
    ["/usr/bin/journalctl", "/bin/journalctl", "/run/current-system/sw/bin/journalctl"];

/// Less than the wait for a first read, so that what was read by then still counts.
const TIME_LIMIT: Duration = Duration::from_millis(2500);
const MOST_ENTRIES: usize = 50_000;

/// What to read.
pub struct Query<'a> {
    pub root: Root,
    pub matches: &'a [String],
    /// The other lines are given as empty ones. They are sifted within the time limit, so that
    /// little work is left after it even on a starved node.
    pub wanted: &'a dyn Fn(&[u8]) -> bool,
}

/// How far the journal has been read.
#[derive(Default)]
pub struct Position {
    /// The newest entry of the last read, without its message.
    last: Option<Entry>,
    /// Before systemd 236, `journalctl` cannot leave fields out.
    needs_all_fields: bool,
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
        query: &Query,
        take: &mut dyn FnMut(&[u8], Nanos),
    ) -> Result<Extent, Unreadable> {
        let mut result = self.run(query);
        if matches!(result, Err(Unreadable::Journalctl(_))) {
            self.needs_all_fields = !self.needs_all_fields;
            result = self.run(query);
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

    fn run(&self, query: &Query) -> Result<(Vec<Entry>, Stop), Unreadable> {
        let Query { root, matches, wanted } = *query;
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
        let (entries, stop) =
            self.new_entries(&mut BufReader::with_capacity(64 << 10, output), wanted);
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

    fn new_entries(
        &self,
        output: &mut impl BufRead,
        wanted: &dyn Fn(&[u8]) -> bool,
    ) -> (Vec<Entry>, Stop) {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while entries.len() < MOST_ENTRIES && bytes < MOST_BYTES {
            let mut entry = match next_entry(output) {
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
            if !wanted(&entry.message) {
                entry.message = Vec::new();
            }
            entries.push(entry);
        }
        (entries, Stop::Limit)
    }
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
        namespace(pid, "mnt").is_some_and(|its| Some(its) == namespace(std::process::id(), "mnt"))
    };
    if let Err(error) = std::os::unix::fs::chroot(root)
        && !is_own_root()
    {
        return error;
    }
    Command::new(program).args(arguments).current_dir("/").exec()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What one read gives of a journal whose entries have these fields.
    fn read(position: &mut Position, journal: &[&[u8]]) -> Vec<(String, Nanos)> {
        let mut export = Vec::new();
        for (index, fields) in journal.iter().enumerate().rev() {
            export.extend(format!("__CURSOR=i={index}\n__MONOTONIC_TIMESTAMP={index}\n").bytes());
            export.extend([fields, &b"\n\n"[..]].concat());
        }
        let (entries, _) = position.new_entries(&mut &export[..], &|_| true);
        let mut lines = Vec::new();
        position.give(entries, Extent::Whole, &mut |line, at| {
            lines.push((String::from_utf8_lossy(line).into_owned(), at));
        });
        lines
    }

    #[test]
    fn each_whole_line_is_given_once_and_no_part_of_a_split_one() {
        let journal: [&[u8]; 5] = [
            b"MESSAGE=a=b",
            b"MESSAGE\n\x03\0\0\0\0\0\0\0c\x1bd",
            b"MESSAGE=a very long\n_LINE_BREAK=line-max",
            b"MESSAGE=command",
            b"MESSAGE=e",
        ];
        let mut position = Position::default();
        assert_eq!(
            read(&mut position, &journal[..3]),
            [("a=b".into(), 0), ("c\x1bd".into(), 1000)]
        );
        assert_eq!(read(&mut position, &journal), [("e".into(), 4000)]);
        assert_eq!(read(&mut position, &journal), []);
    }
}
