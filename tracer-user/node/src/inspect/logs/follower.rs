//! Follows one daemon's log across reads, rotations and the daemon's restarts.

use std::io::Read;
use std::sync::Mutex;

use jiff::tz::TimeZone;

use super::source::{self, Source};
use super::{Extent, Unreadable, file, is_recent, journal, lock, title};
use crate::clock;
use crate::inspect::procfs;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::{Book, Clock, Found, Parser, Writer};
use termtrace_core::model::time::{Nanos, WallClock};

pub struct Follower {
    writer: Writer,
    /// The process whose log was last found. The log is still read when that has gone.
    pid: Option<Pid>,
    source: Option<Source>,
    zone: TimeZone,
    file: file::Position,
    journal: journal::Position,
    last_cut: Option<Nanos>,
}

impl Follower {
    pub fn new(writer: Writer) -> Self {
        Self {
            writer,
            pid: None,
            source: None,
            zone: TimeZone::UTC,
            file: file::Position::default(),
            journal: journal::Position::default(),
            last_cut: None,
        }
    }

    /// Adds what is new to the book, and gives the gaps. It may block.
    pub fn catch_up(&mut self, root: Root, pid: Option<Pid>, book: &Mutex<Book>) -> Vec<String> {
        let mut gaps = Vec::new();
        match self.read(root, pid, book) {
            Ok(Extent::Whole) => {}
            Ok(Extent::Cut) => self.last_cut = Some(clock::now()),
            Err(reason) => {
                // The next read looks for the log afresh.
                self.pid = None;
                gaps.push(format!("{} {reason}", title(self.writer)));
            }
        }
        if self.last_cut.is_some_and(is_recent) {
            gaps.push(format!("only the latest part of {} was read", title(self.writer)));
        }
        // A node need not have a kubelet.
        if self.writer == Writer::Kubelet && pid.is_none() {
            gaps.clear();
        }
        gaps
    }

    fn read(
        &mut self,
        root: Root,
        pid: Option<Pid>,
        book: &Mutex<Book>,
    ) -> Result<Extent, Unreadable> {
        if let Some(pid) = pid.filter(|pid| Some(*pid) != self.pid) {
            self.source = Some(source::of_process(root, pid, self.writer)?);
            (self.pid, self.zone) = (Some(pid), zone_of(pid));
        } else if self.source.is_none() {
            self.source = source::usual(root, self.writer);
            self.zone = zone_of(root.pid);
        }
        let source = self.source.as_ref().ok_or(Unreadable::NoDaemon)?;

        let wall = WallClock::anchored(clock::now(), clock::unix_nanos());
        let clock = Clock { now: clock::now(), wall, zone: self.zone.clone() };
        let mut parser = Parser::new(self.writer, clock);
        // The book is locked only between reads, so a log that hangs keeps nobody from it.
        let keep = |found: Vec<Found>| found.into_iter().for_each(|found| lock(book).add(found));
        let extent = match source {
            Source::File(place) => {
                self.file.read(root, place, &mut |line| keep(parser.feed(line, None)))
            }
            Source::Journal(matches) => {
                self.journal.read(root, matches, &mut |line, at| keep(parser.feed(line, Some(at))))
            }
        };
        keep(parser.finish());
        extent
    }
}

/// The zone in which a Go program prints local time, as klog does without naming it.
fn zone_of(pid: Pid) -> TimeZone {
    const LARGEST_ZONE_FILE: u64 = 1 << 20;
    let environment = procfs::risky_text(pid, "environ").unwrap_or_default();
    let named = environment.split('\0').find_map(|pair| pair.strip_prefix("TZ="));
    let path = match named.map(|name| name.trim_start_matches(':')) {
        None => "/etc/localtime".to_owned(),
        Some(path) if path.starts_with('/') => path.to_owned(),
        Some(name) => format!("/usr/share/zoneinfo/{name}"),
    };
    let mut bytes = Vec::new();
    let Ok(file) = file::open_in(Root { pid }, &path) else { return TimeZone::UTC };
    if file.take(LARGEST_ZONE_FILE).read_to_end(&mut bytes).is_err() {
        return TimeZone::UTC;
    }
    TimeZone::tzif("local", &bytes).unwrap_or(TimeZone::UTC)
}
