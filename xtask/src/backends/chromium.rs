//! Headless Chromium in a lab, and so without a network, driven over its DevTools pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::{self, Lab, Signal, wait_for};
use crate::tools::{apt_install, is_root, which};
use crate::tracer::patience;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --remote-debugging-pipe";

pub fn prepare() -> Result<PathBuf> {
    which("chromium").or_else(|_| {
        apt_install(&["chromium"])?;
        which("chromium")
    })
}

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    events: Vec<Value>,
    last_id: u64,
    /// Names the tab in each command.
    tab: Value,
    folder: TempDir,
}

impl Browser {
    /// Returns once the page has loaded.
    pub fn open(lab: &Lab, page: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut child = lab
            .command("sh")
            // Chromium reads commands from descriptor 3, and answers on 4.
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#])
            .arg(prepare()?)
            .args(FLAGS.split(' '))
            .args(is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}/profile", folder.path().display()))
            .env("TMPDIR", folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("log"))?)
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("no output")?).split(0);
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let mut parsed = answers.map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser =
            Self { child, messages, events: Vec::new(), last_id: 0, tab: Value::Null, folder };

        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))?;
        let attach = json!({"targetId": target["targetId"], "flatten": true});
        browser.tab = browser.call("Target.attachToTarget", attach)?["sessionId"].take();
        for domain in ["Log", "Network", "Runtime"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        browser.resize(1280)?;
        browser.go_to(page)?;
        Ok(browser)
    }

    /// Returns once the page has loaded. It is far quicker than another browser.
    pub fn go_to(&mut self, page: &Path) -> Result<()> {
        self.value("window.isLeft = true")?;
        self.call("Page.navigate", json!({"url": format!("file://{}", page.display())}))?;
        self.until("!window.isLeft && document.readyState === 'complete'")
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if !self.tab.is_null() {
            command["sessionId"] = self.tab.clone();
        }
        let input = self.child.stdin.as_mut().context("no input")?;
        input.write_all(format!("{command}\0").as_bytes())?;
        loop {
            let mut message = self.messages.recv_timeout(patience()).with_context(|| {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                format!("Chromium did not answer {method}:\n{log}")
            })?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            self.events.push(message);
        }
    }

    /// The value of a JavaScript expression in the page.
    pub fn value(&mut self, expression: &str) -> Result<Value> {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.call("Runtime.evaluate", params)?;
        ensure!(result["exceptionDetails"].is_null(), "{expression}: {}", result["result"]);
        Ok(result["result"]["value"].take())
    }

    pub fn until(&mut self, condition: &str) -> Result<()> {
        wait_for(condition, patience(), || {
            ensure!(self.value(&format!("Boolean({condition})"))? == true, "it is false");
            Ok(())
        })
    }

    /// The text of each element that matches and is rendered.
    pub fn texts(&mut self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", Value::from(selector));
        let texts = format!("{all}.filter(e => e.checkVisibility()).map(e => e.textContent)");
        Ok(serde_json::from_value(self.value(&texts)?)?)
    }

    /// Presses `Tab`, `Enter`, `Escape`, an arrow such as `ArrowUp`, or the key of a character.
    pub fn press(&mut self, key: &str) -> Result<()> {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            "ArrowLeft" => (37, ""),
            "ArrowUp" => (38, ""),
            "ArrowRight" => (39, ""),
            "ArrowDown" => (40, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event)?;
        }
        Ok(())
    }

    /// Moves the mouse to the middle of the first element that matches.
    pub fn hover(&mut self, selector: &str) -> Result<()> {
        self.mouse(selector, &[("mouseMoved", "none")])
    }

    /// As a user does, so the click goes to whatever covers the element.
    pub fn click(&mut self, selector: &str) -> Result<()> {
        self.mouse(selector, &[("mousePressed", "left"), ("mouseReleased", "left")])
    }

    fn mouse(&mut self, selector: &str, events: &[(&str, &str)]) -> Result<()> {
        let middle = self.value(&format!(
            "{{ const target = document.querySelector({});
            target.scrollIntoView({{block: 'center'}});
            const box = target.getBoundingClientRect();
            [box.x + box.width / 2, box.y + box.height / 2] }}",
            Value::from(selector)
        ))?;
        for (kind, button) in events {
            let event = json!({
                "type": kind, "x": middle[0], "y": middle[1], "button": button, "clickCount": 1,
            });
            self.call("Input.dispatchMouseEvent", event)?;
        }
        Ok(())
    }

    /// Replaces what the focused field holds.
    pub fn fill(&mut self, text: &str) -> Result<()> {
        self.value("document.activeElement.select()")?;
        self.call("Input.insertText", json!({"text": text})).map(drop)
    }

    pub fn resize(&mut self, width: u32) -> Result<()> {
        let screen =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen).map(drop)
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) -> Result<()> {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    /// Exceptions, complaints such as a refusal by the page's policy, and requests for anything.
    pub fn problems(&self) -> Vec<&Value> {
        let is_problem = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_problem).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // An orderly exit ends its helpers too, which would still write to the profile.
        self.tab = Value::Null;
        if self.call("Browser.close", json!({})).is_err()
            && matches!(self.child.try_wait(), Ok(None))
        {
            let _ = lab::signal(&self.child, Signal::SIGKILL);
        }
        let _ = self.child.wait();
    }
}
