//! The logs of containerd, CRI-O and the kubelet, which quote what a workload has chosen.
#![no_main]

use jiff::tz::TimeZone;
use serde_json::json;
use termtrace_core::model::daemon_log::{
    Book, Clock, FAILED_KILL, Found, LogEntry, Parser, Said, Writer, failures_in_event,
};
use termtrace_core::model::time::{Nanos, SECOND, WallClock};

const ID: &str = "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789";
const UID: &str = "f72055a8-691a-4c8f-acea-f0b7a679cb4c";
const TIME: &str = "2027-01-01T00:00:05.25Z";
const KLOG: &str = "E0101 00:00:05.250000     812 file.go:12] ";
const UPTIME: Nanos = 86_400 * SECOND;
/// Ten seconds into the year of `TIME`.
const UNIX_NOW: u64 = 1_798_761_610 * SECOND;
/// A text is cut to about 1,000 bytes, and the screen may then add its marks.
const LONGEST_TEXT: usize = 2048;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&format, input)) = input.split_first() else { return };
    // The fuzzer would seldom spell a whole id, so one character stands for it.
    let input = String::from_utf8_lossy(input).replace('@', ID).replace('#', UID);
    let log = in_format(format, &input);
    for writer in [Writer::Runtime, Writer::Kubelet] {
        let received = (format & 0x80 != 0).then_some(UPTIME);
        let found = read(writer, &log, received, false);
        assert_eq!(read(writer, &log, received, true), found, "a line that was skipped matters");
        let mut book = Book::default();
        for found in found {
            if let Found::Entry(entry) = &found {
                check(entry);
            }
            book.add(found);
        }
        assert!(book.about(&[ID]).len() <= 20);
    }
    let texts = failures_in_event(FAILED_KILL, &input);
    assert!(texts.len() <= 8 && texts.iter().all(|text| text.len() <= LONGEST_TEXT));
});

/// The input as a whole log, or as the message and the error of one well-formed line.
fn in_format(format: u8, input: &str) -> String {
    let (text, error) = input.split_once('|').unwrap_or((input, ""));
    match format % 8 {
        0 => format!("time={TIME:?} level=info msg={text:?} error={error:?}"),
        1 => json!({"time": TIME, "msg": text, "error": error, "err": error, "podUID": UID})
            .to_string(),
        2 => format!("{KLOG}{text:?} err={error:?} podUID={UID:?} cgroupName=[pod{UID}]"),
        3 => format!("{KLOG}{input}"),
        4 => format!("time={error:?} msg={text:?}"),
        _ => input.into(),
    }
}

/// The journal's reader blanks the lines that cannot matter, which `skips` imitates.
fn read(writer: Writer, log: &str, received: Option<Nanos>, skips: bool) -> Vec<Found> {
    let wall = WallClock::anchored(UPTIME, UNIX_NOW);
    let mut parser = Parser::new(writer, Clock { now: UPTIME, wall, zone: TimeZone::UTC });
    let mut found = Vec::new();
    for line in log.split('\n').map(str::as_bytes) {
        let line = if skips && !parser.may_matter(line) { b"" } else { line };
        found.extend(parser.feed(line, received));
    }
    found.extend(parser.finish());
    found
}

fn check(entry: &LogEntry) {
    assert!(entry.at <= UPTIME);
    assert!(entry.about.len() <= ID.len());
    assert!(entry.about.chars().all(|c| c.is_ascii_hexdigit() || c == '-'));
    if let Said::Failed { text, .. } = &entry.says {
        assert!(text.len() <= LONGEST_TEXT);
    }
    let recorded = serde_json::to_string(entry).expect("an entry can be recorded");
    assert_eq!(serde_json::from_str::<LogEntry>(&recorded).ok().as_ref(), Some(entry));
}
