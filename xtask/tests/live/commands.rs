//! What the commands say when something is missing, and how they end.

use std::process::Command;

use anyhow::Result;
use xtask::faults::{healthy, until};
use xtask::lab::Lab;
use xtask::tracer::{self, Tracer, json_lines, patience, termtrace};

use crate::delete;

/// Runs termtrace after `setup`, in mount and pid namespaces of its own.
fn isolated(setup: &str, command: &str) -> Result<(Option<i32>, String)> {
    let script = format!("{setup} \"$0\" {command} 2>&1");
    let output = Command::new("unshare")
        .args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", &script])
        .arg(tracer::binary()?)
        .output()?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?))
}

#[test]
fn what_is_missing_is_named_with_the_way_to_get_it() -> Result<()> {
    let powerless = "setpriv --bounding-set -all --inh-caps -all --ambient-caps -all";
    for (setup, problem, fix, why_works) in [
        (powerless, "needs root", "sudo", false),
        ("mount -t tmpfs none /sys/kernel/btf;", "no BTF", "CONFIG_DEBUG_INFO_BTF", true),
        ("", "no container runtime", "hostPID", false),
    ] {
        for (command, code) in [("trace", 2), ("check", 1), ("why", 2)]
            .into_iter()
            .filter(|(command, _)| *command != "why" || !why_works)
        {
            let (status, text) = isolated(setup, command)?;
            assert!(
                status == Some(code) && text.contains(problem) && text.contains(fix),
                "{command}: {status:?} {text}"
            );
        }
    }
    Ok(())
}

#[test]
fn why_away_from_a_node_asks_for_a_kubeconfig() -> Result<()> {
    let (status, text) = isolated("env -i HOME=/nonexistent", "why namespace/vms")?;
    assert!(status == Some(2) && text.contains("needs --kubeconfig"), "{status:?} {text}");
    Ok(())
}

#[test]
fn check_finds_the_runtime_and_its_pods() -> Result<()> {
    let lab = Lab::builder().state_dir("/run/k3s/containerd").start()?;
    lab.run_pod(&healthy("web"))?;
    let output = termtrace(&lab)?.args(["check", "-o", "json"]).output()?;
    let report = &json_lines(&output.stdout)?[0];
    assert!(
        output.status.success() && report["ok"] == true && report["ttrpc_hook"].is_string(),
        "{report:#}"
    );
    assert!(report.to_string().contains("1, in /run/k3s/containerd/"), "{report:#}");
    Ok(())
}

#[test]
fn only_the_selected_pods_are_shown_live_and_in_the_replay() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start_with(termtrace(&lab)?, &["-n", "prod", "--pod", "web-*"])?;
    for (namespace, name) in [("test", "web-1"), ("prod", "db-0")] {
        lab.delete_pod(&lab.run_pod(&healthy(name).namespace(namespace))?).wait(patience())?;
    }
    delete(&lab, &tracer, &lab.run_pod(&healthy("web-1").namespace("prod"))?)?;
    assert_eq!(tracer.stop()?.objects.len(), 2);
    Ok(())
}

#[test]
fn a_timed_run_ends_with_the_table_and_a_compressed_recording_of_it() -> Result<()> {
    let lab = Lab::start()?;
    let (pod, binary) = (lab.run_pod(&healthy("web"))?, tracer::binary()?.display().to_string());
    lab.spawn(&format!(
        "{binary} trace --duration 10s --record /run/run.gz > /run/live.txt && touch /run/ended"
    ))?;
    until(&lab, "grep -q Tracing /run/live.txt")?;
    lab.delete_pod(&pod);
    let text = until(&lab, "test -e /run/ended && cat /run/live.txt")?;
    assert!(
        text.contains("default/web  clean in")
            && text.contains("p99")
            && !text.contains(['\x1b', '█']),
        "{text}"
    );
    assert_eq!(lab.sh(&format!("gzip -t /run/run.gz; {binary} replay /run/run.gz"))?, text);
    Ok(())
}
