//! Profiles for other tools: pprof's protobuf, and the folded stacks that flame graph tools read.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use termtrace_core::model::text::printable;
use termtrace_core::profile::stacks;
use termtrace_core::wire::profile::Profile;

const MAPPING: u64 = 1;

/// A line for each stack, with its time in microseconds.
pub fn write_folded(out: &mut dyn Write, profiles: &[Profile]) -> io::Result<()> {
    for stack in profiles.iter().flat_map(stacks) {
        writeln!(out, "{} {}", folded(&stack.frames), stack.duration.div_ceil(1000))?;
    }
    Ok(())
}

/// The format has no escapes, so whatever a reader would take for its syntax is replaced.
fn folded(frames: &[String]) -> String {
    let frames: Vec<String> = frames.iter().map(|frame| frame.replace(';', ",")).collect();
    let mut line = frames.join(";");
    // It would be a comment.
    if line.trim_start().starts_with('#') {
        line.insert(0, '_');
    }
    // A number before the time would be the first of the two times of a differential graph.
    match line.trim_end().rsplit_once(char::is_whitespace) {
        Some((rest, last)) if last.chars().all(|it| it.is_ascii_digit() || it == '.') => {
            format!("{rest}_{last}")
        }
        _ => line,
    }
}

/// Each frame is a function, and each sample has its namespace, kind and workload as tags.
pub fn write_pprof(out: &mut dyn Write, profiles: &[Profile]) -> io::Result<()> {
    let mut builder = Builder::default();
    // The format wants the empty string first.
    builder.string("");
    let wall = ValueType { name: builder.string("wall"), unit: builder.string("nanoseconds") };
    builder.message.sample_types.push(wall);
    // With no mapping that has its names already, pprof looks for a binary and complains.
    builder.message.mappings.push(Mapping { id: MAPPING, has_functions: true });
    for profile in profiles {
        let Profile { namespace, workload, .. } = profile;
        let labels =
            [("namespace", namespace), ("kind", &workload.kind), ("workload", &workload.name)].map(
                |(key, text)| Label {
                    key: builder.string(key),
                    text: builder.string(&printable(text)),
                },
            );
        for stack in stacks(profile) {
            let locations = stack.frames.iter().rev().map(|it| builder.location(it)).collect();
            let values = vec![stack.duration.try_into().unwrap_or(i64::MAX)];
            builder.message.samples.push(Sample { locations, values, labels: labels.into() });
        }
    }
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&builder.message.encode_to_vec())?;
    packed.finish().map(drop)
}

#[derive(Default)]
struct Builder {
    message: Pprof,
    strings: HashMap<String, i64>,
    /// By the index of the frame's name. A location and its function have the same id.
    locations: HashMap<i64, u64>,
}

impl Builder {
    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry(text.into()).or_insert_with(|| {
            self.message.strings.push(text.into());
            self.message.strings.len() as i64 - 1
        })
    }

    fn location(&mut self, frame: &str) -> u64 {
        let name = self.string(frame);
        *self.locations.entry(name).or_insert_with(|| {
            let id = self.message.locations.len() as u64 + 1;
            self.message.functions.push(Function { id, name });
            self.message.locations.push(Location {
                id,
                mapping: MAPPING,
                lines: vec![Line { function: id }],
            });
            id
        })
    }
}

/// As much of pprof's `profile.proto` as is written here. Each text is an index into `strings`.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// The innermost first.
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, Copy, Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_reads_as_a_separator_a_comment_or_a_time() {
        for (frames, line) in [
            (["web", "a;b"], "web;a,b"),
            (["# web", "grace"], "_# web;grace"),
            (["web", "waits for worker 7"], "web;waits for worker_7"),
            (["web", "version\u{a0}1.5 "], "web;version_1.5"),
            (["web 7", "sleeps for 5 s"], "web 7;sleeps for 5 s"),
        ] {
            assert_eq!(folded(&frames.map(String::from)), line);
        }
    }
}
