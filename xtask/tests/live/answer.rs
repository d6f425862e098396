//! How an answer is told: once for many pods, and with its way to the runbook.

use std::process::Command;

use anyhow::Result;
use xtask::faults::{self, Fault, healthy, until};
use xtask::lab::Lab;
use xtask::tracer::{self, Tracer, json_lines, stuck_after, termtrace};

const PODS: usize = 4;
const RUNBOOK: &str = "https://wiki.example/runbook";

/// The exit code, the results and the log.
fn run(command: &mut Command) -> Result<(Option<i32>, String, String)> {
    let output = command.output()?;
    Ok((output.status.code(), String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?))
}

fn why(lab: &Lab) -> Result<String> {
    let (code, text, log) = run(termtrace(lab)?.args(["why", "--stuck-after", stuck_after()]))?;
    assert_eq!(code, Some(1), "{text}{log}");
    Ok(text)
}

/// The text that `trace` would have printed.
fn replayed(tracer: Tracer) -> Result<String> {
    let recording = tempfile::NamedTempFile::new()?;
    std::fs::write(&recording, tracer.stop()?.recording)?;
    Ok(run(Command::new(tracer::binary()?).arg("replay").arg(recording.path()))?.1)
}

#[test]
fn a_cause_is_told_once_and_each_pod_keeps_its_own_command() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let faults: Vec<Fault> = (0..PODS)
        .map(|number| faults::threaded_cgroup(&lab, &format!("vm-{number}")))
        .collect::<Result<_>>()?;
    for fault in &faults {
        tracer.stuck(&fault.pod)?;
    }
    for text in [why(&lab)?, replayed(tracer)?] {
        // The test harness shows this if an assertion fails.
        println!("{text}");
        assert_eq!(text.matches("More: termtrace explain threaded-cgroup").count(), 1);
        assert!(!text.contains("the same") && !text.contains("same culprit"));
        for Fault { pod, .. } in &faults {
            let command = format!("rmdir {}/housekeeping", pod.containers[0].cgroup.display());
            assert!(text.contains(&format!("default/{} ", pod.name)) && text.contains(&command));
        }
    }

    let mut linked = termtrace(&lab)?;
    linked.env("TERMTRACE_RUNBOOK_URL", RUNBOOK);
    let output = linked.args(["why", "-o", "json", "--stuck-after", stuck_after()]).output()?;
    let findings = json_lines(&output.stdout)?;
    assert_eq!(findings.len(), PODS, "the JSON has a line for each");
    assert!(findings.iter().all(|each| each["runbook"] == format!("{RUNBOOK}#threaded-cgroup")));
    Ok(())
}

#[test]
fn pods_that_wait_for_one_stopped_process_are_told_once() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let holder = lab.spawn("exec 7> /run/agent.lock && flock 7 && exec sleep 9999")?;
    until(&lab, &format!("grep -qx sleep /proc/{holder}/comm && kill -STOP {holder}"))?;
    let mut pods = Vec::new();
    for number in 0..PODS {
        let pod = lab.run_pod(&healthy(&format!("web-{number}")))?;
        lab.sabotage_cni(&pod.sandbox_id, "flock /run/agent.lock true")?;
        pods.push(pod);
    }
    for pod in &pods {
        lab.delete_pod(pod);
    }
    for pod in &pods {
        tracer.stuck(pod)?;
    }
    let (answer, trace) = (why(&lab)?, replayed(tracer)?);
    println!("{answer}\n{trace}");
    for text in [&answer, &trace] {
        assert_eq!(text.matches("More: termtrace explain cni-del-blocked").count(), 1);
        assert!(pods.iter().all(|pod| text.contains(&format!("default/{}", pod.name))));
    }
    assert!(answer.contains(&format!("Culprit: process sleep (pid {holder})")));
    assert!(answer.contains(&format!("{} more pods wait for the same process", PODS - 1)));
    assert_eq!(trace.matches("same culprit as").count(), PODS - 1);
    Ok(())
}

#[test]
fn explain_needs_nothing_but_the_binary() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let plugin = folder.path().join("kubectl-termtrace");
    std::os::unix::fs::symlink(tracer::binary()?, &plugin)?;
    for program in [tracer::binary()?, plugin] {
        let explain = |args: &[&str]| {
            run(Command::new(&program).env_clear().current_dir(&folder).arg("explain").args(args))
        };
        let (code, text, _) = explain(&["docs/runbook.md#Threaded_Cgroup"])?;
        assert!(code == Some(0) && text.starts_with("threaded-cgroup\n  Step: "), "{text}");
        assert!(text.contains("`$CG` its") && !text.contains("stdio-held-open"), "{text}");

        let (_, list, _) = explain(&[])?;
        let (_, lines, _) = explain(&["-o", "json", "--runbook-url", RUNBOOK])?;
        let sections = json_lines(lines.as_bytes())?;
        assert!(sections.len() > 20, "{lines}");
        for section in sections {
            let cause = section["cause"].as_str().unwrap();
            assert!(list.lines().any(|row| row.starts_with(&format!("{cause} "))), "{list}");
            assert_eq!(section["type"], "explanation");
            assert_eq!(section["runbook"], format!("{RUNBOOK}#{cause}"));
        }

        let (code, text, log) = explain(&["rootfs-bsy"])?;
        assert!(code == Some(2) && text.is_empty(), "{text}");
        assert!(log.contains("Did you mean rootfs-busy?"), "{log}");
    }
    Ok(())
}

#[test]
fn a_password_in_the_runbooks_url_is_refused_and_never_repeated() -> Result<()> {
    for (args, expected) in [(["explain", "unknown"], 2), (["explain", "--help"], 0)] {
        let mut command = Command::new(tracer::binary()?);
        command.env("TERMTRACE_RUNBOOK_URL", "https://me:hunter2@wiki.example/");
        let (code, text, log) = run(command.args(args))?;
        let said = text + &log;
        assert_eq!(code, Some(expected), "{said}");
        assert!(said.contains("--runbook-url") && !said.contains("hunter2"), "{said}");
    }
    Ok(())
}
