//! Follows one daemon's log across reads, rotations and the daemon's restarts.

use std::io::Read;
use std::sync::Mutex;
use std::time::SystemTime;

use jiff::tz::TimeZone;

use super::source::{self, Source};
use super::{Extent, Unreadable, file, is_recent, journal, lock, title};
use crate::clock;
use crate::inspect::procfs;
use crate::inspect::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::daemon_log::{Book, Clock, Found, Parser, Writer};
use termtrace_core::model::time::{MILLISECOND, Nanos, WallClock};

pub struct Follower {
    writer: Writer,
    /// The process whose log was last found.
    pid: Option<Pid>,
    /// It is still read when that process has gone.
    source: Option<Source>,
    zone: TimeZone,
    wall: WallClock,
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
            wall: WallClock::default(),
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
        gaps
    }

    fn read(
        &mut self,
        root: Root,
        pid: Option<Pid>,
        book: &Mutex<Book>,
    ) -> Result<Extent, Unreadable> {
        self.locate(root, pid)?;
        let clock = self.clock();
        let mut parser = Parser::new(self.writer, clock.clone());
        let source = self.source.as_ref().ok_or(Unreadable::NoDaemon)?;
        // The book is locked only between reads, so a log that hangs keeps nobody from it.
        let keep = |found: Vec<Found>| found.into_iter().for_each(|found| lock(book).add(found));
        let extent = match source {
            Source::File(place) => {
                self.file.read(root, place, &mut |line| keep(parser.feed(line, None)))
            }
            Source::Journal(matches) => {
                let filter = Parser::new(self.writer, clock);
                let query =
                    journal::Query { root, matches, wanted: &|line| filter.may_matter(line) };
                self.journal.read(&query, &mut |line, at| keep(parser.feed(line, Some(at))))
            }
        };
        keep(parser.finish());
        extent
    }

    /// No two anchors are quite alike, and a new one for each read could swap neighbouring lines.
    /// So the anchor moves only when the wall clock has been set.
    fn clock(&mut self) -> Clock {
        const LEAST_STEP: Nanos = 250 * MILLISECOND;
        let (now, time) = (clock::now(), SystemTime::now());
        if self.wall.monotonic(time).abs_diff(now) > LEAST_STEP {
            self.wall = WallClock::anchored(clock::now(), clock::unix_nanos());
        }
        Clock { now: clock::now(), wall: self.wall, zone: self.zone.clone() }
    }

    /// Brings the source up to date with the daemon's process.
    fn locate(&mut self, root: Root, pid: Option<Pid>) -> Result<(), Unreadable> {
        match (pid, &mut self.source) {
            (Some(pid), _) if self.pid != Some(pid) => {
                self.source = Some(source::of_process(root, pid, self.writer)?);
            }
            (None, None) => self.source = source::usual(root, self.writer),
            (None, Some(Source::File(place))) => {
                // Any process may get the daemon's pid next.
                (self.pid, place.descriptor) = (None, None);
                return Ok(());
            }
            _ => return Ok(()),
        }
        self.pid = pid;
        if self.writer == Writer::Kubelet && self.source.is_some() {
            self.zone = zone_of(pid.unwrap_or(root.pid));
        }
        Ok(())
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
