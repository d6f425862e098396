//! An agent that runs until its lab ends.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;
use xtask::lab::{Pod, wait_for};
use xtask::tracer::{is_about, json_lines, patience, stuck_after};

pub struct Agent {
    child: Child,
    folder: TempDir,
}

impl Agent {
    /// `command` ends with the path of termtrace. This returns once the agent is ready.
    pub fn start(mut command: Command) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let child = command
            .args(["agent", "--output=json", "--listen=127.0.0.1:0", "--state-size=0", "--no-api"])
            .args(["--stuck-after", stuck_after()])
            .stdin(Stdio::null())
            .stdout(File::create(folder.path().join("output"))?)
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()?;
        let agent = Self { child, folder };
        agent.wait("the agent to be ready", |object| object["type"] == "ready")?;
        Ok(agent)
    }

    pub fn stuck(&self, pod: &Pod) -> Result<Value> {
        self.wait("a finding", |object| is_about(object, "stuck", pod))
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    fn wait(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(what, patience(), || {
            let objects = json_lines(&fs::read(self.folder.path().join("output"))?)?;
            objects.into_iter().find(&wanted).with_context(|| self.log())
        })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // This is only nsenter. The lab ends what that started.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
