//! The command itself: its targets, its exit codes, its text, and what it leaves alone.

use std::process::Output;

use anyhow::Result;
use xtask::faults::{healthy, pod_running};
use xtask::lab::{ContainerSpec, Lab, PodSpec};
use xtask::tracer::{binary, termtrace};

fn forecast(lab: &Lab, words: &str) -> Result<(i32, String)> {
    let mut command = termtrace(lab)?;
    command.env("NODE_NAME", "worker").arg("forecast").args(words.split_whitespace());
    let Output { status, stdout, stderr } = command.output()?;
    Ok((status.code().unwrap(), String::from_utf8([stdout, stderr].concat())?))
}

#[test]
fn targets_and_exit_codes_suit_a_gate() -> Result<()> {
    let lab = Lab::start()?;
    for name in ["web-7d9f8c6b5-x2kqz", "web-7d9f8c6b5-b4dfg"] {
        lab.run_pod(&pod_running(name, &["ignore"]).namespace("shop"))?;
    }
    lab.run_pod(&healthy("db").namespace("data"))?;
    for (words, code, said) in [
        ("", 1, "forced   shop/pod/web-* (2 pods)  stop-signal-unhandled\n"),
        ("node/worker", 1, "A drain of worker would evict 3 pods, and take up to 30.0 s."),
        ("node worker --fail-on stuck,killed", 0, "stop-signal-unhandled"),
        ("--fail-on blocked", 2, "the PodDisruptionBudgets were not read"),
        ("--fail-on gap", 1, "stop-signal-unhandled"),
        ("shop/web-7d9f8c6b5-x2kqz", 1, "forced   shop/web-7d9f8c6b5-x2kqz  "),
        ("ns/shop", 1, "(2 pods)"),
        ("-n data", 0, "No hazard was found in 1 pod of namespace data on node worker."),
        ("pod db", 0, "No hazard was found in 1 pod on node worker."),
        ("-n shpo", 2, "Did you mean shop?"),
        ("shop/web", 2, "Did you mean shop/web-7d9f8c6b5-"),
        ("deploy/web", 2, "takes the API to find"),
        ("node/other", 2, "takes the API to find"),
        ("-A", 2, "kubeconfig"),
    ] {
        let (actual, text) = forecast(&lab, words)?;
        assert!(actual == code && text.contains(said), "forecast {words} gave {actual}:\n{text}");
    }
    Ok(())
}

#[test]
fn it_signals_nothing_writes_nothing_and_keeps_no_secret() -> Result<()> {
    let lab = Lab::start()?;
    let app =
        ContainerSpec::new("app", &["sh", "-c", "sleep 1000; : hunter2"]).env("KEY", "hunter2");
    lab.run_pod(&PodSpec::new("web").container(app))?;
    let calls = "kill,tkill,tgkill,pidfd_send_signal,ptrace,connect,mkdir,mkdirat,unlink,unlinkat,rmdir,umount2,open,openat,openat2";
    let mut traced = lab.observer("strace");
    traced.args(["--follow-forks", "--output=/run/calls", "--trace", calls]).arg(binary()?);
    let output =
        traced.args(["forecast", "--no-api", "-o", "json", "--record", "/run/kept"]).output()?;
    assert_eq!(output.status.code(), Some(1), "{output:?}");

    let calls = std::fs::read_to_string(lab.path("/run/calls"))?;
    let only_reads = |call: &&str| {
        call.contains("O_RDONLY")
            || ["resumed>", "+++ exited", "/run/kept"].iter().any(|it| call.contains(it))
    };
    assert!(calls.contains("meta.db"), "{calls}");
    assert_eq!(calls.lines().find(|call| !only_reads(call)), None);
    let kept = std::fs::read_to_string(lab.path("/run/kept"))? + &String::from_utf8(output.stdout)?;
    assert!(!kept.contains("hunter2"), "{kept}");
    Ok(())
}
