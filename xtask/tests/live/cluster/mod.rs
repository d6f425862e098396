//! What a cluster holds, on a real etcd, kube-apiserver and kube-controller-manager. There is no
//! kubelet, so the tests write the statuses of pods and nodes in its place.

mod forecast;
mod gaps;
mod manners;
mod namespaces;
mod owners;
mod storage;
mod strips;
mod tenants;
mod watch;

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::keep;
use xtask::lab::api_server::User;
use xtask::lab::{Lab, wait_for};
use xtask::tools::kubernetes;
use xtask::tracer::{binary, json_lines, patience};

const RECORDING: &str = "/run/lab/why.jsonl";
const PLUGIN: &str = "/run/lab/kubectl-termtrace";

fn cluster() -> Result<Lab> {
    let lab = Lab::start()?;
    lab.start_api_server()?;
    Ok(lab)
}

/// One run of `kubectl termtrace why`.
#[derive(Debug)]
struct Answer {
    code: i32,
    lines: Vec<Value>,
    log: String,
    recording: Vec<u8>,
}

fn plugin(lab: &Lab, user: User) -> Result<Command> {
    if !lab.path(PLUGIN).is_symlink() {
        std::os::unix::fs::symlink(binary()?, lab.path(PLUGIN))?;
    }
    let mut plugin = lab.command(PLUGIN);
    plugin.env("KUBECONFIG", user.kubeconfig());
    Ok(plugin)
}

/// It also checks that the recording replays to the same answer.
fn why_as(lab: &Lab, user: User, words: &str) -> Result<Answer> {
    let mut why = plugin(lab, user)?;
    why.args([
        "why",
        "-o",
        "json",
        "--stuck-after",
        "1s",
        "--pod-timeout",
        "1s",
        "--record",
        RECORDING,
    ]);
    let output = why.args(words.split(' ')).output()?;
    let lines = json_lines(&output.stdout)?;
    let replay = plugin(lab, user)?.args(["replay", "-o", "json", RECORDING]).output()?;
    assert_eq!(json_lines(&replay.stdout)?, lines, "the replay of {words} differs");
    Ok(Answer {
        code: output.status.code().context("why was killed")?,
        lines,
        log: String::from_utf8(output.stderr)?,
        recording: std::fs::read(lab.path(RECORDING))?,
    })
}

/// Asks until the answer is as wanted, and keeps its recording.
fn why_until(
    lab: &Lab,
    user: User,
    words: &str,
    is_wanted: impl Fn(&Answer) -> bool,
) -> Result<Answer> {
    let answer = wait_for(words, patience(), || {
        let answer = why_as(lab, user, words)?;
        ensure!(
            is_wanted(&answer),
            "exit {}: {:#}\n{}",
            answer.code,
            Value::from(answer.lines),
            answer.log
        );
        Ok(answer)
    })?;
    // The expected output of hundreds of findings is too long to be read.
    if answer.of_type("stuck").len() <= 10 {
        keep::recording("why", || Ok(answer.recording.clone()));
    }
    Ok(answer)
}

/// The one finding about a target, once that is overdue.
fn finding(lab: &Lab, words: &str) -> Result<Value> {
    let answer = why_until(lab, User::Admin, words, |answer| answer.code == 1)?;
    let [finding] = answer.of_type("stuck")[..] else {
        panic!("not one finding: {:#?}", answer.lines)
    };
    Ok(finding.clone())
}

impl Answer {
    fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.lines.iter().filter(|line| line["type"] == kind).collect()
    }

    /// What is held, each as `Kind name`, sorted.
    fn subjects(&self) -> Vec<String> {
        let mut subjects: Vec<String> = self.of_type("stuck").into_iter().map(subject).collect();
        subjects.sort();
        subjects
    }

    /// The reason of the gap about `what`.
    #[track_caller]
    fn gap(&self, what: &str) -> &str {
        let gap = self.of_type("gap").into_iter().find(|gap| gap["what"] == what);
        gap.unwrap_or_else(|| panic!("no gap about {what}: {:#?}", self.lines))["reason"]
            .as_str()
            .unwrap()
    }
}

fn name(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap(), object["name"].as_str().unwrap())
}

fn subject(line: &Value) -> String {
    match &line["object"] {
        Value::Null => format!("Pod {}", line["pod"]["name"].as_str().unwrap()),
        object => name(object),
    }
}

/// Such as `object-in-use proven web: PersistentVolumeClaim data -pod-> Pod web not-deleted`, which is
/// the cause, the certainty, the culprit and the chain.
fn blame(finding: &Value) -> String {
    let word = |value: &Value| value.as_str().unwrap_or("nobody").to_owned();
    let [cause, certainty, culprit] =
        [&finding["cause"], &finding["certainty"], &finding["culprit"]["name"]].map(word);
    let mut text = format!("{cause} {certainty} {culprit}:");
    for link in finding["chain"].as_array().unwrap() {
        text += &match link["state"].as_str() {
            Some(state) => format!(" {} {state}", name(&link["object"])),
            None => format!(" {} -{}->", name(&link["object"]), word(&link["waits_for"])),
        };
    }
    text
}

/// Neither its commands nor its prose may offer a patch.
#[track_caller]
fn assert_no_patch(finding: &Value) {
    assert!(!finding.to_string().contains("kubectl patch"), "{finding:#}");
}

/// Runs the finding's only command, which must say what it loses, as a user would paste it.
fn run_command(lab: &Lab, finding: &Value) -> Result<String> {
    let [command] = &finding["commands"].as_array().unwrap()[..] else { panic!("{finding:#}") };
    assert!(command["loses"].is_string(), "{finding:#}");
    let folder = kubernetes("kubectl")?.parent().unwrap().display().to_string();
    let (config, run) = (User::Admin.kubeconfig(), command["run"].as_str().unwrap());
    lab.sh(&format!(
        "export PATH='{folder}' KUBECONFIG={config} KUBECACHEDIR=/run/lab/cache; {run}"
    ))
}

/// Gives the guest these rights in the namespace `default` or, with `clusterrole`, everywhere.
fn grant(lab: &Lab, role: &str, verbs: &str, resources: &str) -> Result<()> {
    let name = format!("{verbs}-{resources}").replace([',', '/'], "-");
    lab.kubectl(&format!("create {role} {name} --verb={verbs} --resource={resources}"))?;
    lab.kubectl(&format!("create {role}binding {name} --{role}={name} --user=guest")).map(drop)
}
