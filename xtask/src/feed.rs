//! A running command that prints JSON objects, one a line.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::lab::wait_for;

pub struct Feed {
    pub child: Child,
    objects: Arc<Mutex<Vec<Value>>>,
    reader: Option<JoinHandle<()>>,
    log: NamedTempFile,
    patience: Duration,
}

impl Feed {
    /// Returns once it has said that it is ready. `patience` is how long any wait may take.
    pub fn start(command: &mut Command, patience: Duration) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let mut child = command.stdout(Stdio::piped()).stderr(log.reopen()?).spawn()?;
        let lines =
            BufReader::new(child.stdout.take().context("no output")?).lines().map_while(Result::ok);
        let objects = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&objects);
        let reader = thread::spawn(move || {
            lines.for_each(|line| {
                lock(&sink).push(serde_json::from_str(&line).unwrap_or(Value::String(line)))
            })
        });
        let feed = Self { child, objects, reader: Some(reader), log, patience };
        feed.wait("ready", |object| object["type"] == "ready")?;
        Ok(feed)
    }

    pub fn objects(&self) -> Vec<Value> {
        lock(&self.objects).clone()
    }

    pub fn wait(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut searched = 0;
        let found = wait_for(what, self.patience, || {
            let has_ended = self.reader.as_ref().is_none_or(JoinHandle::is_finished);
            let objects = lock(&self.objects);
            let found = objects[searched..].iter().find(|object| wanted(object)).cloned();
            searched = objects.len();
            ensure!(found.is_some() || has_ended, "not yet");
            Ok(found)
        });
        let Ok(Some(found)) = found else {
            let said: Vec<String> =
                self.objects().iter().rev().take(20).map(Value::to_string).collect();
            bail!(
                "termtrace never said: {what}. It last said:\n{}\n{}",
                said.join("\n"),
                self.log()
            )
        };
        Ok(found)
    }

    /// The first object of this type about the pod with this UID.
    pub fn about(&self, kind: &str, uid: &str) -> Result<Value> {
        self.wait(&format!("{kind} of {uid}"), |object| {
            object["type"] == kind && object["pod"]["uid"] == uid
        })
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap_or_default()
    }

    /// Waits for its exit, and for all that it has printed.
    pub fn end(&mut self) -> Result<ExitStatus> {
        let status = self.child.wait()?;
        self.reader.take().map(JoinHandle::join);
        Ok(status)
    }
}

fn lock(objects: &Mutex<Vec<Value>>) -> MutexGuard<'_, Vec<Value>> {
    objects.lock().unwrap_or_else(PoisonError::into_inner)
}
