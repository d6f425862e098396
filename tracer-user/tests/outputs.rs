//! No output replaces an input, by whatever name either goes.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder with a recording `F` under several names, a state folder and kubeconfigs.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let (tests, binary) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests"), env!("CARGO_BIN_EXE_termtrace"));
    let script = format!(
        "cp '{tests}/recordings/clean.jsonl.gz' F; ln F hard; ln -s F soft; ln -s new dangling; ln -s . here
        cp -r '{tests}/state-v1/folder' state; ln state/troubled/$(ls state/troubled | head -1) stored
        mkdir bin .kube; for name in config listed .kube/config; do echo 'kind: Config' > $name; done
        ln -s '{binary}' bin/termtrace; ln -s '{binary}' bin/kubectl-termtrace"
    );
    assert!(sh(&folder, &script).status.success());
    folder
}

fn sh(folder: &TempDir, script: &str) -> Output {
    let mut command = Command::new("/bin/sh");
    command.args(["-ec", script]).current_dir(folder).env_clear();
    command.env("PATH", "bin:/usr/bin:/bin").env("HOME", folder.path()).output().unwrap()
}

fn contents(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for entry in path.read_dir().unwrap().map(Result::unwrap) {
        let kind = entry.file_type().unwrap();
        if kind.is_dir() {
            all.extend(contents(&entry.path()));
        } else if kind.is_file() {
            all.insert(entry.path(), fs::read(entry.path()).unwrap());
        }
    }
    all
}

#[track_caller]
fn assert_refused(folder: &TempDir, script: &str, reason: &str) {
    let before = contents(folder.path());
    let output = sh(folder, script);
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0), "{script}: {log}");
    assert!(log.contains(reason), "{script}: {log}");
    assert!(contents(folder.path()) == before, "{script} has touched a file");
}

#[test]
fn a_replay_spares_its_recording() {
    let folder = folder();
    for program in ["termtrace", "kubectl-termtrace"] {
        for rest in [
            "F --html F",
            "F --html ./F",
            "F --html soft",
            "soft --html hard",
            "F --html here/state/../F",
            "- --html F < soft",
            "/dev/stdin --html F < F",
            "F >> hard",
            "F --html - >> F",
            "new --html new",
        ] {
            let script = format!("{program} replay {rest}");
            assert_refused(&folder, &script, "is the same file as the recording");
        }
        let piped = format!("cat F | {program} replay - --html F");
        assert_refused(&folder, &piped, "--html F would overwrite a recording");
    }
}

#[test]
fn two_outputs_never_share_a_file() {
    let folder = folder();
    for command in ["trace --no-api --duration 1s", "why --no-api --state-dir state"] {
        for (rest, reason) in [
            ("--record F --html soft", "--html soft is the same file as --record F"),
            ("--record new --html here/new", "the same file as --record new"),
            ("--record new --html dangling", "the same file as --record new"),
            ("--record F >> F", "the same file as standard output"),
            ("--html listed >> listed", "the same file as standard output"),
            ("--record /dev/stdout", "the same file as standard output"),
            ("--record -", "a recording needs a file"),
        ] {
            assert_refused(&folder, &format!("termtrace {command} {rest}"), reason);
        }
    }
}

#[test]
fn why_spares_the_flight_recorder() {
    let folder = folder();
    for rest in ["--record stored", "--html stored", "--record state/open/*", "--html state/lock"] {
        let script = format!("termtrace why open --no-api --state-dir here/state {rest}");
        assert_refused(&folder, &script, "is the same file as the flight recorder's here/state/");
    }
}

#[test]
fn a_kubeconfig_is_spared_however_it_is_found() {
    let folder = folder();
    for command in [
        "termtrace why --state-dir state --record",
        "termtrace trace --duration 1s --html",
        "kubectl-termtrace why --html",
    ] {
        for script in [
            format!("{command} ./config --kubeconfig config"),
            format!("KUBECONFIG=config:listed {command} listed"),
            format!("{command} .kube/config"),
        ] {
            assert_refused(&folder, &script, "is the same file as the kubeconfig");
        }
    }
}

#[test]
fn a_dash_gets_the_page_and_nothing_else() {
    let folder = folder();
    // An earlier page may be replaced, and a device may be shared.
    let allowed = "termtrace replay F --html page; termtrace replay F --html page
        termtrace replay F --html /dev/null > /dev/null";
    assert!(sh(&folder, allowed).status.success());
    let (before, page) = (contents(folder.path()), fs::read(folder.path().join("page")).unwrap());
    for script in [
        "termtrace replay F --html -",
        "termtrace replay F --html /dev/stdout",
        "termtrace replay - --html - -o json < F",
        "kubectl-termtrace replay F --html -",
    ] {
        let output = sh(&folder, script);
        assert!(output.status.success() && output.stdout == page, "{script}");
    }
    assert!(contents(folder.path()) == before);
    assert_refused(&folder, "termtrace replay config --html -", "not a termtrace recording");
}
