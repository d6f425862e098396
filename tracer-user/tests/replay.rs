//! `termtrace replay` and its reader, on real recordings and on what becomes of them in transit.
#![cfg(test)]

use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::process::{Command, Stdio};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;
use termtrace_core::model::observation::Observation;
use termtrace_core::wire::recording::{ReadError, Reader, VERSION};

const MIB: usize = 1 << 20;
const TICK: &str = r#"{"at":1,"event":"tick"}"#;

#[derive(Debug, PartialEq)]
struct Replay {
    code: Option<i32>,
    results: Vec<Value>,
    log: String,
}

impl Replay {
    fn of(recording: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("input"), recording).unwrap();
        let output = Command::new(env!("CARGO_BIN_EXE_termtrace"))
            .args(["replay", "-o", "json", "input"])
            .current_dir(&folder)
            // Or a developer's `OTEL_*` variables would export these replays.
            .env_clear()
            .output()
            .unwrap();
        let results = String::from_utf8(output.stdout).unwrap();
        Self {
            code: output.status.code(),
            results: results.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
            log: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// A few words for each finding and teardown.
    fn verdicts(&self) -> Vec<String> {
        let verdict = |result: &Value| {
            let words = ["type", "outcome", "step", "container", "cause"];
            words.iter().filter_map(|key| result[key].as_str()).collect::<Vec<_>>().join(" ")
        };
        self.results.iter().filter(|result| result["type"] != "ready").map(verdict).collect()
    }

    #[track_caller]
    fn assert_refused(&self, reason: &str) {
        assert_eq!(self.code, Some(2), "{}", self.log);
        assert!(self.log.starts_with("termtrace: cannot replay input: "), "{}", self.log);
        assert!(self.log.contains(reason) && self.log.len() < 400, "{}", self.log);
    }
}

fn compressed(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/recordings/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn plain(name: &str) -> String {
    std::io::read_to_string(GzDecoder::new(&compressed(name)[..])).unwrap()
}

fn first_lines(count: usize) -> String {
    plain("clean").split_inclusive('\n').take(count).collect()
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn observations(input: impl Read + Send + 'static) -> Result<Vec<Observation>, ReadError> {
    let mut reader = Reader::new(input)?;
    std::iter::from_fn(|| reader.read().transpose()).collect()
}

#[test]
fn each_recording_gives_its_outcome_step_and_cause() {
    let (unhandled, overrun) =
        ("teardown forced stop-signal-unhandled", "teardown forced shutdown-overrun");
    let cases: [(&str, &[&str]); 4] = [
        ("clean", &["teardown clean", "teardown clean"]),
        ("forced", &[unhandled, unhandled, overrun, overrun]),
        (
            "threaded-cgroup",
            &["stuck delete app threaded-cgroup", "teardown recovered threaded-cgroup"],
        ),
        (
            "kill-misdirected",
            &["stuck signal sandbox kill-misdirected", "teardown recovered kill-misdirected"],
        ),
    ];
    for (name, verdicts) in cases {
        let replay = Replay::of(compressed(name));
        assert_eq!((replay.code, replay.log.as_str()), (Some(0), ""), "{name}");
        assert_eq!(replay.verdicts(), verdicts);
    }
}

/// The agent that recorded this could not find its own pod's process, which was alive and well.
#[test]
fn a_container_whose_process_was_not_recognised_is_not_being_deleted() {
    const RECORDING: &[u8] =
        include_bytes!("../core/tests/recordings/contributed/kubernetes-overloaded-why.jsonl.gz");
    let replay = Replay::of(RECORDING);
    let about = |name: &str| replay.results.iter().any(|result| result["pod"]["name"] == name);
    assert!(
        std::io::read_to_string(GzDecoder::new(RECORDING)).unwrap().contains("termtrace-xwxwr")
    );
    assert!(!replay.results.is_empty() && !about("termtrace-xwxwr"), "{:#?}", replay.verdicts());
}

#[test]
fn a_byte_order_mark_line_ends_and_blank_lines_change_nothing() {
    let text = plain("threaded-cgroup");
    let expected = Replay::of(compressed("threaded-cgroup"));
    for variant in [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        format!("\u{feff}\r\n{}", text.replace('\n', "\n\n \t\r\n")),
        text.trim_end().to_owned(),
    ] {
        assert_eq!(Replay::of(&variant), expected);
        assert_eq!(Replay::of(gzip(&variant)), expected);
    }
}

#[test]
fn gzip_is_recognised_when_a_pipe_gives_its_first_byte_alone() {
    let mut first = compressed("clean");
    let rest = first.split_off(1);
    let read = observations(Cursor::new(first).chain(Cursor::new(rest))).unwrap();
    assert_eq!(read.len(), plain("clean").lines().count() - 1);
}

#[test]
fn results_come_while_the_pipe_is_still_open() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_termtrace"));
    command.args(["replay", "-o", "json", "-"]).env_clear();
    let mut replay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (replay.stdin.take().unwrap(), replay.stdout.take().unwrap());
    let (sender, results) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        BufReader::new(output).lines().try_for_each(|line| sender.send(line))
    });

    let recording = plain("clean");
    let (ready, _) = recording
        .split_inclusive('\n')
        .enumerate()
        .find(|(_, line)| line.contains(r#""ready""#))
        .unwrap();
    let (early, late) = recording.split_at(first_lines(ready + 1).len() + 5);
    input.write_all(early.as_bytes()).unwrap();
    let first = results.recv_timeout(std::time::Duration::from_secs(60)).unwrap().unwrap();
    assert!(first.contains(r#""type":"ready""#), "{first}");

    input.write_all(late.as_bytes()).unwrap();
    drop(input);
    assert_eq!((results.iter().count(), replay.wait().unwrap().code()), (2, Some(0)));
}

#[test]
fn a_cut_at_any_byte_leaves_the_whole_lines_before_it() {
    let text = first_lines(10);
    let all = observations(Cursor::new(text.clone())).unwrap();
    for len in 0..text.len() {
        let whole_lines = text[..=len].matches('\n').count();
        match observations(Cursor::new(text[..len].to_owned())) {
            Ok(read) => assert_eq!(read, all[..whole_lines - 1], "{len}"),
            Err(error) => {
                assert!(matches!(error, ReadError::NoHeader) && whole_lines == 0, "{len}: {error}")
            }
        }
    }
}

#[test]
fn a_gzip_cut_at_any_byte_leaves_no_less_than_an_earlier_cut() {
    let bytes = gzip(first_lines(10));
    let all = observations(Cursor::new(bytes.clone())).unwrap();
    let mut most = None;
    for len in 2..bytes.len() {
        match observations(Cursor::new(bytes[..len].to_vec())) {
            Ok(read) => {
                assert!(all.starts_with(&read) && Some(read.len()) >= most, "{len}");
                most = Some(read.len());
            }
            Err(error) => {
                assert!(matches!(error, ReadError::NoHeader) && most.is_none(), "{len}: {error}")
            }
        }
    }
    assert_eq!(most, Some(9));
}

#[test]
fn a_cut_recording_replays_with_a_warning() {
    let mut random = fastrand::Rng::with_seed(1);
    for bytes in [plain("threaded-cgroup").into_bytes(), compressed("threaded-cgroup")] {
        for _ in 0..15 {
            let len = random.usize(500..bytes.len() - 50);
            let replay = Replay::of(&bytes[..len]);
            assert_eq!(replay.code, Some(0), "{len}: {}", replay.log);
            assert!(replay.log.contains("warning: input is cut short"), "{len}: {}", replay.log);
        }
    }
}

#[test]
fn a_pod_that_is_stuck_at_the_cut_is_reported_unfinished() {
    let text = plain("threaded-cgroup");
    let cut = &text[..text.rfind("operation not supported").unwrap()];
    for ending in ["", "\n", "\0\0\0\0"] {
        let replay = Replay::of(format!("{cut}{ending}"));
        assert_eq!(replay.code, Some(0), "{}", replay.log);
        assert_eq!(
            replay.verdicts(),
            ["stuck delete app threaded-cgroup", "teardown unfinished threaded-cgroup"]
        );
    }
}

#[test]
fn a_damaged_line_is_named_after_the_results_before_it() {
    let text = plain("clean");
    let line = text.lines().count() + 1;
    let long_name = format!("{{\"at\":1,\"event\":\"{}\"}}", "x".repeat(10_000));
    for damage in ["not json\n".to_owned(), format!("{{\"at\":1,\n{TICK}\n"), long_name] {
        let replay = Replay::of(format!("{text}{damage}"));
        replay.assert_refused(&format!("line {line} is damaged"));
        assert_eq!(replay.verdicts(), ["teardown clean", "teardown clean"]);
    }
}

#[test]
fn a_damaged_header_is_told_from_a_cut_one() {
    Replay::of(first_lines(3).replace('\n', "\r")).assert_refused("line 1 is damaged: trailing");
    Replay::of(first_lines(1).replace(":1,", ":1.0,")).assert_refused("line 1 is damaged: invalid");
}

#[test]
fn a_time_that_would_overflow_is_refused() {
    let text = plain("threaded-cgroup");
    let header = text.lines().next().unwrap().replace("4000000000", &u64::MAX.to_string());
    let stuck = &text[..text.rfind("operation not supported").unwrap()];
    let (stuck, _) = stuck.rsplit_once('\n').unwrap();
    let tick = TICK.replace('1', &u64::MAX.to_string());
    for recording in [header, format!("{stuck}\n{tick}\n")] {
        Replay::of(recording).assert_refused("is more than a century");
    }
}

#[test]
fn a_newer_format_is_refused_by_its_version() {
    let newer = VERSION + 1;
    let header = format!(
        r#"{{"format":"termtrace-recording","version":{newer},"termtrace":"9.1.0","settings":[]}}"#
    );
    Replay::of(header).assert_refused(&format!("format version {newer}, from termtrace 9.1.0"));
}

#[test]
fn a_file_that_is_no_recording_is_refused_for_what_it_is() {
    let utf16: Vec<u8> =
        format!("\u{feff}{}", first_lines(2)).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let output = Replay::of(compressed("clean")).results[0].to_string();
    Replay::of("").assert_refused("it is empty");
    Replay::of(&first_lines(1)[..50]).assert_refused("cut short within its first line");
    Replay::of(utf16).assert_refused("it is UTF-16");
    Replay::of(output).assert_refused("the output of `-o json`");
    for other in [&b"apiVersion: v1\n"[..], b"\x7fELF\x02\0\xff", TICK.as_bytes(), &gzip("text\n")]
    {
        Replay::of(other).assert_refused("it is not a termtrace recording");
    }
}

#[test]
fn a_folder_is_refused_with_what_to_do_instead() {
    let output =
        Command::new(env!("CARGO_BIN_EXE_termtrace")).args(["replay", "."]).output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{log}");
    assert!(log.contains(". is a folder: replay a recording in it"), "{log}");
}

#[test]
fn a_line_may_have_4_mib_and_no_more() {
    let with_line_of = |len: usize| {
        let padding = " ".repeat(len - TICK.len() - 1);
        Replay::of(format!("{}{TICK}{padding}\n", first_lines(1)))
    };
    assert_eq!(with_line_of(4 * MIB).code, Some(0));
    with_line_of(4 * MIB + 1).assert_refused("line 2 is damaged: it is longer than 4 MiB");
}

#[test]
fn a_line_may_be_nested_64_deep_and_no_more() {
    let with_field = |value: String| {
        Replay::of(format!("{}{{\"at\":1,\"event\":\"end\",\"new\":{value}}}\n", first_lines(1)))
    };
    let nested = |depth: usize| "[".repeat(depth - 1) + &"]".repeat(depth - 1);
    assert_eq!(with_field(nested(64)).code, Some(0));
    assert_eq!(with_field(format!(r#""\"{}""#, "[".repeat(100))).code, Some(0));
    for depth in [65, MIB] {
        with_field(nested(depth))
            .assert_refused("line 2 is damaged: it is nested more than 64 deep");
    }
}

#[test]
fn a_gzip_bomb_is_refused_within_its_first_megabytes() {
    for filler in ["x".repeat(1024), " ".repeat(1023) + "\n"] {
        // A gigabyte, as gzip members may follow one another.
        let bomb = gzip(filler.repeat(64)).repeat(16 << 10);
        Replay::of(&bomb).assert_refused("it is not a termtrace recording");
        Replay::of([gzip(first_lines(1)), bomb].concat()).assert_refused("longer than 4 MiB");
    }
}
