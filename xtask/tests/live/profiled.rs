//! Recordings with waits in them, and the files that `profile` makes of those.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;
use xtask::faults::actor;
use xtask::lab::{ContainerSpec, Lab, PodSpec};
use xtask::tools::run;
use xtask::tracer::{self, Tracer, json_lines};

use crate::delete;

/// Real ones that are never refreshed. The workload with the most time is `default/pod/victim`.
pub const FIXED: [&[u8]; 4] = [
    include_bytes!("../../../tracer-user/tests/recordings/clean.jsonl.gz"),
    include_bytes!("../../../tracer-user/tests/recordings/forced.jsonl.gz"),
    include_bytes!("../../../tracer-user/tests/recordings/kill-misdirected.jsonl.gz"),
    include_bytes!("../../../tracer-user/tests/recordings/threaded-cgroup.jsonl.gz"),
];

pub struct Profiled {
    /// The `profile` lines of the JSON output.
    pub profiles: Vec<Value>,
    folder: TempDir,
}

impl Profiled {
    pub fn of(recordings: &[&[u8]]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut profile = Command::new(tracer::binary()?);
        profile.current_dir(folder.path()).args(["profile", "-o", "json"]);
        profile.args(["--html", "page.html", "--pprof", "pprof", "--folded", "folded"]);
        for (number, recording) in recordings.iter().enumerate() {
            fs::write(folder.path().join(number.to_string()), recording)?;
            profile.arg(number.to_string());
        }
        Ok(Self { profiles: json_lines(run(&mut profile)?.as_bytes())?, folder })
    }

    /// `page.html`, `pprof` or `folded`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn total_ms(&self) -> f64 {
        self.profiles.iter().map(|profile| milliseconds(&profile["total_ms"])).sum()
    }
}

pub fn milliseconds(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// A pod whose shutdown waits for a file lock until it is killed. Its namespace, its own name, its
/// container, a process and the file are all called `placeholder`, for [`renamed`] to replace.
pub fn record_a_wait_for_a_lock(lab: &Lab) -> Result<String> {
    let tracer = Tracer::start(lab)?;
    let argv = ["lab-helper", "act", "name:placeholder", "on-term", "lock:flock:/placeholder.lock"];
    let spec = PodSpec::new("placeholder").namespace("placeholder").grace(3);
    let pod = lab.run_pod(&spec.container(ContainerSpec::new("placeholder", &argv)))?;
    let lock = format!("lock:flock:/proc/{}/root/placeholder.lock", pod.containers[0].pid);
    actor(lab, &lock, "holder", "sleep")?;
    delete(lab, &tracer, &pod)?;
    Ok(tracer.stop()?.recording)
}

/// The kernel and the API would refuse or cut some hostile names, but a recording can hold any.
pub fn renamed(recording: &str, name: &str) -> String {
    let quoted = Value::from(name).to_string();
    recording.replace("placeholder", &quoted[1..quoted.len() - 1])
}

/// Each with how it must be shown.
pub fn hostile_names() -> [(String, String); 2] {
    let markup = r#"</script><!--<img src=x onerror="window.ran=1">&amp;'`${x};\"#;
    let long = "w".repeat(3000);
    [
        (
            format!("# {markup}\u{202e}gpj\u{1b}[2J\n\0{long} 7"),
            format!("# {markup}\\u{{202e}}gpj\\u{{1b}}[2J\\n\\u{{0}}{long} 7"),
        ),
        ("__proto__".into(), "__proto__".into()),
    ]
}
