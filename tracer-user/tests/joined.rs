//! Recordings that were joined end to end, as by `cat`.
#![cfg(test)]

use std::io::{self, Cursor, Read, Write};
use std::process::Command;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use termtrace_core::model::observation::Observation;
use termtrace_core::wire::recording::{ReadError, Reader, VERSION};

fn compressed(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/recordings/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

fn plain(name: &str) -> String {
    io::read_to_string(GzDecoder::new(&compressed(name)[..])).unwrap()
}

fn first_lines(name: &str, count: usize) -> String {
    plain(name).split_inclusive('\n').take(count).collect()
}

fn gzip(text: impl AsRef<[u8]>, level: u32) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// The exit code, the results and the log.
fn replay(input: impl AsRef<[u8]>, format: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("input"), input).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_termtrace"));
    command.args(["replay", "-o", format, "input"]).current_dir(&folder).env_clear();
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn recordings(input: impl Read + Send + 'static) -> Result<Vec<Vec<Observation>>, ReadError> {
    let (mut reader, mut all) = (Reader::new(input)?, vec![Vec::new()]);
    loop {
        match reader.read() {
            Ok(Some(observation)) => all.last_mut().unwrap().push(observation),
            Ok(None) => return Ok(all),
            Err(ReadError::Another { .. }) => all.extend(reader.begin_next()?.then(Vec::new)),
            Err(error) => return Err(error),
        }
    }
}

#[test]
fn each_gives_what_it_gives_alone_in_any_form() {
    let (first, second) = (plain("clean"), plain("threaded-cgroup"));
    let alone = replay(&first, "json").1 + &replay(&second, "json").1;
    let forms = |text: &str| {
        let edited = format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n"));
        [text.as_bytes().to_vec(), edited.into_bytes(), gzip(text, 6), gzip(text, 0)]
    };
    let mut inputs = vec![gzip(format!("{first}{second}"), 6), gzip(format!("{first}{second}"), 0)];
    inputs.push(format!("{first}{}", second.replacen("\":", "\": ", 1)).into_bytes());
    for one in forms(&first) {
        inputs.extend(forms(&second).map(|next| [&one[..], &next].concat()));
    }
    for (number, input) in inputs.iter().enumerate() {
        assert_eq!(replay(input, "json"), (0, alone.clone(), String::new()), "{number}");
    }
}

#[test]
fn each_has_its_own_settings() {
    let text = plain("threaded-cgroup");
    let patient = text.replacen("4000000000", "4000000000000", 1);
    let elsewhere = text.replacen(r#""namespace":null"#, r#""namespace":"other""#, 1);
    let parts = [&patient, &text, &elsewhere, &text];
    let alone = parts.map(|part| replay(part, "json").1);
    assert!(alone[0] != alone[1] && alone[2] != alone[1]);
    assert_eq!(replay(parts.map(String::as_str).concat(), "json").1, alone.concat());
}

#[test]
fn a_cut_at_any_byte_of_the_first_costs_nothing_of_the_second() {
    let (first, second) = (first_lines("clean", 6), first_lines("forced", 6));
    let whole = recordings(Cursor::new(second.clone())).unwrap();
    for one in [first.clone().into_bytes(), gzip(&first, 6)] {
        for len in 2..=one.len() {
            let mut expected = recordings(Cursor::new(one[..len].to_vec())).unwrap_or_default();
            expected.extend(whole.clone());
            for next in [second.clone().into_bytes(), gzip(&second, 6)] {
                let read = recordings(Cursor::new([&one[..len], &next].concat()));
                assert_eq!(read.unwrap(), expected, "{len}");
            }
        }
    }
}

#[test]
fn a_pipe_may_give_one_byte_at_a_time() {
    struct Trickle(Cursor<Vec<u8>>);
    impl Read for Trickle {
        fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(1).read(bytes)
        }
    }
    let text = first_lines("clean", 6);
    let packed = gzip(&text, 6);
    let cut = &packed[..packed.len() - 20];
    let input = [cut, &packed, cut, text.as_bytes(), &gzip(&text, 0)].concat();
    let at_once = recordings(Cursor::new(input.clone())).unwrap();
    assert_eq!(at_once.len(), 5);
    assert_eq!(recordings(Trickle(Cursor::new(input))).unwrap(), at_once);
}

#[test]
fn a_cut_one_is_named_and_its_stuck_pod_is_unfinished() {
    let text = plain("threaded-cgroup");
    let cut = &text[..text.rfind("operation not supported").unwrap()];
    let (clean, line) = (plain("clean"), cut.lines().count());
    let (code, results, log) = replay(format!("{cut}{cut}{clean}{}", &clean[..50]), "json");
    assert_eq!((code, results), (0, replay(cut, "json").1.repeat(2) + &replay(clean, "json").1));
    let warnings: Vec<&str> = log.lines().collect();
    assert!(warnings[0].contains("warning: input is cut short"), "{log}");
    assert!(warnings[1].contains(&format!("the recording at line {line} of input is cut short")));
    assert!(warnings[2].ends_with("is cut short within its first line"), "{log}");
}

#[test]
fn a_later_one_that_is_too_new_is_refused_after_the_results_before_it() {
    let text = plain("clean");
    let newer = text.replacen(r#""version":1"#, &format!(r#""version":{}"#, VERSION + 1), 1);
    let (code, results, log) = replay(format!("{text}{newer}"), "text");
    assert_eq!((code, results), (2, replay(&text, "text").1));
    let line = text.lines().count() + 1;
    assert!(log.contains(&format!("begins at line {line} cannot be read: it has format")), "{log}");
}

#[test]
fn a_reader_of_one_recording_says_where_the_second_begins() {
    let mut reader = Reader::new(Cursor::new(first_lines("clean", 3).repeat(2))).unwrap();
    let error = std::iter::from_fn(|| reader.read().transpose()).find_map(Result::err).unwrap();
    assert_eq!(error.to_string(), "a second recording begins at line 4");
}
