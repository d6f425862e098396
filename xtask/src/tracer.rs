//! Runs the real `termtrace` binary in a lab, and reads its JSON.

use std::io::BufRead;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::feed::Feed;
use crate::guest::in_guest;
use crate::keep;
use crate::lab::{self, Lab, Pod};
use crate::tools::sibling;

const FORECAST_RECORDING: &str = "/run/forecast.jsonl";

/// How long anything that should happen may take. Only a failing test waits it out.
pub fn patience() -> Duration {
    Duration::from_secs(if in_guest() { 240 } else { 90 })
}

/// Short, to keep tests quick, but well above what a healthy step takes on a busy machine.
pub fn stuck_after() -> &'static str {
    if in_guest() { "10s" } else { "4s" }
}

/// The binary of this build, or the one that `TERMTRACE_BINARY` names.
pub fn binary() -> Result<PathBuf> {
    std::env::var_os("TERMTRACE_BINARY")
        .map_or_else(|| sibling("termtrace"), |path| Ok(path.into()))
}

pub fn termtrace(lab: &Lab) -> Result<Command> {
    let mut command = lab.observer(binary()?);
    // A contributor's own cluster is none of the lab's business.
    command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST");
    Ok(command)
}

pub fn json_lines(text: &[u8]) -> Result<Vec<Value>> {
    text.lines().map(|line| Ok(serde_json::from_str(&line?)?)).collect()
}

/// `termtrace why -o json`: its exit code and its objects.
pub fn why(lab: &Lab, args: &[&str]) -> Result<(i32, Vec<Value>)> {
    why_while(lab, args, |_| Ok(()))
}

/// The same, with `meanwhile` acting on the running process. Its output is read only afterwards,
/// so it has to fit in a pipe if `meanwhile` waits for the end.
pub fn why_while(
    lab: &Lab,
    args: &[&str],
    meanwhile: impl FnOnce(&mut Child) -> Result<()>,
) -> Result<(i32, Vec<Value>)> {
    const RECORDING: &str = "/run/why.jsonl";
    let mut why = termtrace(lab)?;
    why.args(["why", "-o", "json", "--stuck-after", stuck_after()]).args(args);
    let is_kept = keep::folder().is_some() && !args.contains(&"--record");
    if is_kept {
        why.args(["--record", RECORDING]);
    }
    let mut why =
        why.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::inherit()).spawn()?;
    meanwhile(&mut why)?;
    let output = why.wait_with_output()?;
    if is_kept && !output.stdout.is_empty() {
        keep::recording("why", || Ok(std::fs::read(lab.path(RECORDING))?));
    }
    Ok((output.status.code().context("why was killed")?, json_lines(&output.stdout)?))
}

/// Runs `command` as `forecast -o json`, and checks that its recording replays to the same objects.
pub fn forecast_with(lab: &Lab, mut command: Command, args: &[&str]) -> Result<(i32, Vec<Value>)> {
    command.args(["forecast", "-o", "json", "--record", FORECAST_RECORDING]).args(args);
    let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;
    let found = json_lines(&output.stdout)?;
    if !found.is_empty() {
        let replay = termtrace(lab)?.args(["replay", "-o", "json", FORECAST_RECORDING]).output()?;
        ensure!(json_lines(&replay.stdout)? == found, "the replay differs from {found:#?}");
    }
    Ok((output.status.code().context("forecast was killed")?, found))
}

/// The same on the lab's node with no API. It keeps the recording of one that has found something.
pub fn forecast(lab: &Lab, args: &[&str]) -> Result<(i32, Vec<Value>)> {
    let answer = forecast_with(lab, termtrace(lab)?, args)?;
    if answer.0 == 1 {
        keep_forecast(lab);
    }
    Ok(answer)
}

pub fn keep_forecast(lab: &Lab) {
    keep::recording("forecast", || Ok(std::fs::read(lab.path(FORECAST_RECORDING))?));
}

pub fn hazards(lines: &[Value]) -> Vec<&Value> {
    lines.iter().filter(|line| line["type"] == "forecast").collect()
}

pub fn is_about(object: &Value, kind: &str, pod: &Pod) -> bool {
    object["type"] == kind && object["pod"]["uid"] == *pod.uid
}

/// A running `termtrace trace`, which also records.
pub struct Tracer {
    feed: Feed,
    folder: TempDir,
}

/// All that a run produced.
pub struct Trace {
    pub objects: Vec<Value>,
    pub recording: String,
    pub log: String,
}

impl Tracer {
    pub fn start(lab: &Lab) -> Result<Self> {
        Self::start_with(termtrace(lab)?, &[])
    }

    /// Returns once it has said that it is ready.
    pub fn start_with(mut command: Command, args: &[&str]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        command
            .args(["trace", "-o", "json", "--record"])
            .arg(folder.path().join("recording"))
            .args(args);
        if !args.contains(&"--stuck-after") {
            command.args(["--stuck-after", stuck_after()]);
        }
        Ok(Self { feed: Feed::start(&mut command, patience())?, folder })
    }

    pub fn stuck(&self, pod: &Pod) -> Result<Value> {
        self.about("stuck", &pod.uid)
    }

    pub fn teardown(&self, pod: &Pod) -> Result<Value> {
        self.about("teardown", &pod.uid)
    }

    /// As far as it has been written.
    pub fn recording(&self) -> Result<String> {
        Ok(std::fs::read_to_string(self.folder.path().join("recording"))?)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        // Outside a lab there is no nsenter in between.
        match lab::host_pid(&self.child) {
            Ok(_) => lab::signal(&self.child, signal),
            Err(_) => Ok(nix::sys::signal::kill(
                nix::unistd::Pid::from_raw(self.child.id().try_into()?),
                signal,
            )?),
        }
    }

    /// Stops it as Ctrl-C does, and checks that its recording replays to the same output.
    pub fn stop(mut self) -> Result<Trace> {
        self.signal(Signal::SIGINT)?;
        let status = self.feed.end()?;
        ensure!(status.success(), "termtrace ended with {status}: {}", self.log());

        let path = self.folder.path().join("recording");
        let replay = Command::new(binary()?).args(["replay", "-o", "json"]).arg(&path).output()?;
        let (objects, replayed) = (self.objects(), json_lines(&replay.stdout)?);
        ensure!(
            replay.status.success() && replayed == objects,
            "the replay differs:\n{replayed:#?}\n{objects:#?}"
        );
        Ok(Trace { objects, recording: std::fs::read_to_string(path)?, log: self.log() })
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        if let Ok(None) = self.feed.child.try_wait() {
            let _ = self.signal(Signal::SIGINT);
            let _ = self.signal(Signal::SIGCONT);
            let _ = self.feed.end();
        }
        keep::recording("trace", || Ok(std::fs::read(self.folder.path().join("recording"))?));
    }
}

impl Trace {
    pub fn of_type<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |object| object["type"] == kind)
    }

    /// Whether a teardown may lack steps. Linux 7 skips a probe now and then, and the teardown must
    /// then say that it is partial, and name either its true cause or none.
    pub fn is_excused(&self, teardown: &Value, cause: Option<&str>) -> bool {
        let said = teardown["cause"].as_str();
        let is_not_wrong = said == cause || matches!(said, None | Some("unknown"));
        self.has_skips() && teardown["partial"] == true && is_not_wrong
    }

    /// Whether some of the shims' bytes made no sense, though none was skipped.
    pub fn misread_ttrpc(&self) -> bool {
        self.log.contains("dropped (ttrpc") && !self.has_skips()
    }

    fn has_skips(&self) -> bool {
        self.log.contains("dropped (probe-skipped)")
    }
}

impl Deref for Tracer {
    type Target = Feed;

    fn deref(&self) -> &Feed {
        &self.feed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_partial_teardown_with_no_wrong_cause_is_excused_and_only_after_a_skip() {
        const SKIPPED: &str = "termtrace: dropped (probe-skipped): 1";
        for (log, partial, said, is_excused) in [
            (SKIPPED, true, "true-cause", true),
            (SKIPPED, true, "unknown", true),
            (SKIPPED, true, "other-cause", false),
            (SKIPPED, false, "true-cause", false),
            ("", true, "true-cause", false),
        ] {
            let trace = Trace { objects: Vec::new(), recording: String::new(), log: log.into() };
            let teardown = json!({"partial": partial, "cause": said});
            assert_eq!(
                trace.is_excused(&teardown, Some("true-cause")),
                is_excused,
                "{log} {teardown}"
            );
        }
    }
}
