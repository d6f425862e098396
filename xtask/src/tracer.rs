//! Runs the real `termtrace` binary in a lab, and reads its JSON.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::guest::in_guest;
use crate::lab::{self, Lab, Pod, wait_for};
use crate::tools::sibling;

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
    let output = termtrace(lab)?
        .args(["why", "-o", "json", "--stuck-after", stuck_after()])
        .args(args)
        .stderr(Stdio::inherit())
        .output()?;
    Ok((output.status.code().context("why was killed")?, json_lines(&output.stdout)?))
}

pub fn is_about(object: &Value, kind: &str, pod: &Pod) -> bool {
    object["type"] == kind && object["pod"]["uid"] == *pod.uid
}

/// A running `termtrace trace`, which also records.
pub struct Tracer {
    child: Child,
    objects: Arc<Mutex<Vec<Value>>>,
    reader: Option<JoinHandle<()>>,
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
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(folder.path().join("log"))?)
            .spawn()?;
        let lines =
            BufReader::new(child.stdout.take().context("no output")?).lines().map_while(Result::ok);
        let objects = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&objects);
        let reader = thread::spawn(move || {
            lines.for_each(|line| {
                lock(&sink).push(serde_json::from_str(&line).unwrap_or(Value::String(line)))
            })
        });
        let tracer = Self { child, objects, reader: Some(reader), folder };
        tracer.wait("ready", |object| object["type"] == "ready")?;
        Ok(tracer)
    }

    pub fn objects(&self) -> Vec<Value> {
        lock(&self.objects).clone()
    }

    pub fn wait(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let found = wait_for(what, patience(), || {
            let has_ended = self.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let found = lock(&self.objects).iter().find(|object| wanted(object)).cloned();
            ensure!(found.is_some() || has_ended, "not yet");
            Ok(found)
        });
        let Ok(Some(found)) = found else {
            bail!("termtrace never said: {what}\n{:#}\n{}", Value::from(self.objects()), self.log())
        };
        Ok(found)
    }

    pub fn stuck(&self, pod: &Pod) -> Result<Value> {
        self.wait(&format!("{} is stuck", pod.name), |object| is_about(object, "stuck", pod))
    }

    pub fn teardown(&self, pod: &Pod) -> Result<Value> {
        self.wait(&format!("{} is torn down", pod.name), |object| is_about(object, "teardown", pod))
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

    fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Stops it as Ctrl-C does, and checks that its recording replays to the same output.
    pub fn stop(mut self) -> Result<Trace> {
        self.signal(Signal::SIGINT)?;
        let status = self.child.wait()?;
        ensure!(status.success(), "termtrace ended with {status}: {}", self.log());
        self.reader.take().map(JoinHandle::join);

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
        if let Ok(None) = self.child.try_wait() {
            let _ = self.signal(Signal::SIGINT);
            let _ = self.signal(Signal::SIGCONT);
            let _ = self.child.wait();
        }
        // For a look at a failure, and as the source of the fixtures.
        if let (Some(keep), Some(test)) =
            (std::env::var_os("TERMTRACE_KEEP_RECORDINGS"), thread::current().name())
        {
            let _ = std::fs::copy(
                self.folder.path().join("recording"),
                PathBuf::from(keep).join(format!("{}.jsonl", test.replace("::", "."))),
            );
        }
    }
}

impl Trace {
    pub fn of_type<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |object| object["type"] == kind)
    }
}

fn lock(objects: &Mutex<Vec<Value>>) -> MutexGuard<'_, Vec<Value>> {
    objects.lock().unwrap_or_else(PoisonError::into_inner)
}
