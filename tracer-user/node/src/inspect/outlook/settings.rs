//! How the runtime has been told to stop a container: its signal, its grace and its hook.
//!
//! CRI-O has these in the bundle. containerd keeps the signal only in its database, in a record that
//! also holds the environment, which is skipped unread.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use memchr::memmem::Finder;
use serde::Deserialize;

use crate::inspect::examine::Examiner;
use crate::inspect::{bundle, containerd};
use termtrace_core::model::hook::{Handler, PreStop};
use termtrace_core::model::identity::Identity;

/// How containerd's record of a container begins, up to its id.
const OPENING: &[u8] = br#"{"Version":"v1","Metadata":{"ID":""#;
const ID_LENGTH: usize = 64;
const CHUNK: usize = 256 << 10;
const LARGEST_RECORD: u64 = 4 << 20;
/// An image may name any text as its signal.
const LONGEST_SIGNAL: usize = 32;

#[derive(Debug, PartialEq)]
pub struct StopSettings {
    /// Empty for the default.
    pub signal: String,
    pub grace_seconds: Option<u32>,
    pub pre_stop: Option<PreStop>,
}

/// The kubelet writes the last two, so that it can stop a container whose pod it no longer knows.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "org.opencontainers.image.stopSignal")]
    signal: String,
    #[serde(rename = "io.kubernetes.pod.terminationGracePeriod")]
    grace: String,
    #[serde(rename = "io.kubernetes.container.preStopHandler")]
    pre_stop: String,
}

impl From<Annotations> for StopSettings {
    fn from(written: Annotations) -> Self {
        Self {
            signal: written.signal.chars().take(LONGEST_SIGNAL).collect(),
            grace_seconds: written.grace.parse().ok(),
            pre_stop: serde_json::from_str(&written.pre_stop).ok().map(|Handler(hook)| hook),
        }
    }
}

/// By container. One that is missing could not be read.
pub fn of(node: &Examiner, containers: Vec<&Identity>) -> HashMap<String, StopSettings> {
    if let Some(folder) = node.containerd_root() {
        let path = format!("{folder}{}", containerd::DATABASE);
        let database = node.root.with_path(&path, |path| File::open(path).ok()).flatten();
        let ids = containers.iter().map(|known| known.id.as_bytes()).collect();
        return database.map(|database| in_database(&database, ids, CHUNK)).unwrap_or_default();
    }
    let in_bundle = |known: &Identity| {
        let written: Annotations = bundle::annotations(node.root, &known.bundle)?;
        Some((known.id.clone(), written.into()))
    };
    let under_crio = containers.into_iter().filter(|known| known.runtime_kind().is_crio());
    under_crio.filter_map(in_bundle).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Record {
    metadata: Metadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Metadata {
    stop_signal: String,
    config: Config,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    annotations: Annotations,
}

/// The database is a B-tree that containerd rewrites and keeps locked, so it is searched and not
/// walked. A record lies in one piece and never changes, so a copy in a freed page is as good.
fn in_database(
    database: &File,
    mut wanted: HashSet<&[u8]>,
    chunk: usize,
) -> HashMap<String, StopSettings> {
    let (finder, mut found) = (Finder::new(OPENING), HashMap::new());
    // Chunks overlap, so that an opening with its id is whole in one of them.
    let (mut buffer, mut start) = (vec![0; chunk + OPENING.len() + ID_LENGTH], 0);
    while !wanted.is_empty()
        && let Ok(len @ 1..) = database.read_at(&mut buffer, start)
    {
        let bytes = &buffer[..len];
        for at in finder.find_iter(bytes) {
            let Some(id) = bytes[at + OPENING.len()..].get(..ID_LENGTH) else { continue };
            if wanted.contains(id)
                && let Some(settings) = record_at(database, start + at as u64)
            {
                wanted.remove(id);
                found.insert(String::from_utf8_lossy(id).into_owned(), settings);
            }
        }
        start += chunk as u64;
    }
    found
}

fn record_at(mut database: &File, offset: u64) -> Option<StopSettings> {
    database.seek(SeekFrom::Start(offset)).ok()?;
    let reader = BufReader::new(database.take(LARGEST_RECORD));
    let record = Record::deserialize(&mut serde_json::Deserializer::from_reader(reader)).ok()?;
    let Metadata { stop_signal, config } = record.metadata;
    Some(Annotations { signal: stop_signal, ..config.annotations }.into())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn record(id: &str, signal: &str, variable: &str) -> String {
        let annotations = json!({"io.kubernetes.pod.terminationGracePeriod": "7"});
        let config = json!({"envs": [{"value": variable}], "annotations": annotations});
        json!({"Version": "v1", "Metadata": {"ID": id, "Config": config, "StopSignal": signal}})
            .to_string()
    }

    #[test]
    fn a_record_is_found_anywhere_and_neither_a_cut_nor_a_quoted_one_passes_for_it() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..300 {
            let [own, other] =
                [(); 2].map(|()| (0..64).map(|_| random.digit(16)).collect::<String>());
            let forged = record(&own, "SIGKILL", "");
            let mut database = tempfile::tempfile().unwrap();
            for piece in [
                &forged[..random.usize(..forged.len())],
                &record(&other, "", &forged),
                &record(&own, "SIGQUIT", "é"),
            ] {
                let noise: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..)).collect();
                database.write_all(&[&noise, piece.as_bytes(), &[0]].concat()).unwrap();
            }
            let found = in_database(&database, [own.as_bytes()].into(), random.usize(1..400));
            let expected =
                StopSettings { signal: "SIGQUIT".into(), grace_seconds: Some(7), pre_stop: None };
            assert_eq!(found, [(own.clone(), expected)].into());
        }
    }
}
