//! What the real containerd logs about a stop reaches the evidence, from a file or a real journal.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use xtask::faults::{self, healthy};
use xtask::lab::journal::Output;
use xtask::lab::{Builder, ContainerSpec, Containerd, Lab, Pod, Runtime, wait_for};
use xtask::tracer::{Tracer, binary, json_lines, patience, stuck_after, why};

/// What a run has recorded of the daemons' logs.
pub struct Logged {
    pub recording: String,
    pub objects: Vec<Value>,
    entries: Vec<Value>,
    gaps: Vec<String>,
}

impl Logged {
    pub fn by_why(lab: &Lab) -> Result<Self> {
        const RECORDING: &str = "/run/logs.jsonl";
        let (_, objects) = why(lab, &["--record", RECORDING])?;
        Self::of(fs::read_to_string(lab.path(RECORDING))?, objects)
    }

    pub fn by_tracer(tracer: Tracer) -> Result<Self> {
        let trace = tracer.stop()?;
        Self::of(trace.recording, trace.objects)
    }

    fn of(recording: String, objects: Vec<Value>) -> Result<Self> {
        let (mut entries, mut gaps) = (Vec::new(), Vec::new());
        for line in json_lines(recording.as_bytes())? {
            let evidence = line.get("event").unwrap_or(&line)["evidence"].clone();
            entries.extend(evidence["log"].as_array().into_iter().flatten().cloned());
            let all_gaps = evidence["gaps"].as_array().into_iter().flatten().map(Value::to_string);
            gaps.extend(all_gaps.filter(|gap| gap.contains("'s log")));
        }
        Ok(Self { recording, objects, entries, gaps })
    }

    fn about(&self, id: &str) -> Vec<Value> {
        let entries = self.entries.iter().filter(|entry| entry["about"] == id);
        entries.map(|entry| entry["says"].clone()).collect()
    }

    pub fn assert_failed(&self, id: &str, duty: &str, words: &str) {
        let said = self.about(id);
        let tells = |says: &Value| {
            let failure = &says["failed"];
            failure["duty"] == duty && failure["text"].as_str().unwrap().contains(words)
        };
        assert!(said.iter().any(tells), "no {duty}: {words}\n{said:#?}\n{:?}", self.gaps);
    }
}

pub fn lab_with(containerd: Containerd) -> Builder {
    Lab::builder().runtimes(containerd, Runtime::Runc1_1)
}

/// Waits until one line of containerd's log holds all these words.
pub fn until_logged(lab: &Lab, words: &[&str]) -> Result<()> {
    wait_for(&format!("{words:?} in the log"), patience(), || {
        let log = lab.containerd_log()?;
        ensure!(log.lines().any(|line| words.iter().all(|word| line.contains(word))));
        Ok(())
    })
}

/// `why` records only the pods that are stuck, and the log shows how young a failure is.
pub fn until_late() -> Result<()> {
    std::thread::sleep(humantime::parse_duration(stuck_after())?);
    Ok(())
}

/// Deletes a pod whose runtime does this first, and gives its container's id too.
fn sabotaged(lab: &Lab, name: &str, sabotage: &str) -> Result<(Pod, String)> {
    let pod = lab.run_pod(&healthy(name).grace(7))?;
    let app = pod.containers[0].id.clone();
    lab.sabotage_runtime(&app, sabotage)?;
    lab.delete_pod_retrying(&pod, Duration::from_secs(3));
    Ok((pod, app))
}

/// A pod for each way in which containerd's part of a stop can fail.
fn each_failure_is_read(builder: Builder) -> Result<()> {
    let lab = builder.start()?;
    let tracer = Tracer::start(&lab)?;
    let networked = faults::cni_del_error(&lab, "network")?.pod;
    let (pod, refused) =
        sabotaged(&lab, "signal", "[ $verb != kill ] || { echo not today; exit 1; }")?;
    let (_, undeleted) = sabotaged(&lab, "exit", "[ $verb != delete ] || exit 1")?;
    until_logged(&lab, &["StopContainer", &undeleted, "context canceled"])?;
    tracer.stuck(&pod)?;

    let live = Logged::by_tracer(tracer)?;
    live.assert_failed(&refused, "signal", "exit status 1: not today");
    let start = [json!({"stop_asked": {"grace": 7_000_000_000_u64}}), json!("signalling")];
    assert_eq!(live.about(&refused)[..2], start);

    let (late, sandbox) = (Logged::by_why(&lab)?, &networked.sandbox_id);
    late.assert_failed(sandbox, "network", "failed (delete): the agent is down");
    assert_eq!(late.about(sandbox)[0], json!({"stop_asked": {"grace": 0}}));
    late.assert_failed(&undeleted, "exit", "lab-runtime did not terminate successfully");
    assert!(late.about(&undeleted).contains(&json!("gave_up")));
    assert_eq!([live.gaps, late.gaps].concat(), [""; 0]);
    Ok(())
}

#[test]
fn failures_are_read_from_the_file_of_containerd_1_6() -> Result<()> {
    each_failure_is_read(lab_with(Containerd::V1_6))
}

#[test]
fn failures_are_read_from_the_json_file_of_containerd_1_7() -> Result<()> {
    each_failure_is_read(lab_with(Containerd::V1_7).json_log())
}

#[test]
fn failures_are_read_from_the_file_of_containerd_2_1() -> Result<()> {
    each_failure_is_read(lab_with(Containerd::V2_1))
}

#[test]
fn failures_are_read_from_the_journal_of_containerd_1_6_by_its_pid() -> Result<()> {
    each_failure_is_read(lab_with(Containerd::V1_6).output(Output::Journal))
}

#[test]
fn failures_are_read_from_the_journal_of_containerd_2_1_by_its_unit() -> Result<()> {
    each_failure_is_read(lab_with(Containerd::V2_1).output(Output::JournalOfUnit))
}

/// A pod whose CNI DEL has failed, and is not tried again.
fn failed_once(lab: &Lab) -> Result<Pod> {
    let pod = lab.run_pod(&healthy("web"))?;
    lab.sabotage_cni(&pod.sandbox_id, r#"echo '{"code":11,"msg":"the agent is down"}'; exit 1"#)?;
    assert!(lab.stop_sandbox(&pod.sandbox_id).is_err());
    until_logged(lab, &["the agent is down"])?;
    until_late()?;
    Ok(pod)
}

#[test]
fn the_journal_of_a_daemon_that_has_restarted_or_died_is_found_by_its_unit() -> Result<()> {
    let lab = Lab::builder().output(Output::JournalOfUnit).start()?;
    let pod = failed_once(&lab)?;
    // Its shim is what still shows that this is a node.
    lab.run_pod(&healthy("bystander"))?;
    lab.restart_containerd()?;
    Logged::by_why(&lab)?.assert_failed(&pod.sandbox_id, "network", "the agent is down");

    let daemon = lab.containerd_pid();
    lab.sh(&format!("kill -KILL {daemon}"))?;
    faults::until(&lab, &format!("[ ! -e /proc/{daemon} ]"))?;
    Logged::by_why(&lab)?.assert_failed(&pod.sandbox_id, "network", "the agent is down");
    Ok(())
}

#[test]
fn a_long_journal_gives_its_latest_part_and_a_gap() -> Result<()> {
    let lab = Lab::builder().output(Output::JournalOfUnit).start()?;
    // journald looks up a writer's unit while it reads, so the writer must outlast its lines.
    lab.spawn(
        "echo $$ > /sys/fs/cgroup/system.slice/containerd.service/cgroup.procs
         exec systemd-cat sh -c 'seq -f %0400g 22000; echo filled; exec sleep 9999'",
    )?;
    faults::until(&lab, "journalctl --lines 50 --output cat | grep -x filled")?;
    let pod = failed_once(&lab)?;
    let logged = Logged::by_why(&lab)?;
    logged.assert_failed(&pod.sandbox_id, "network", "the agent is down");
    assert!(logged.gaps[0].contains("only the latest part"), "{:?}", logged.gaps);
    Ok(())
}

/// As in the chart's container, which has neither the journal nor `journalctl`.
#[test]
fn the_journal_is_read_from_another_root_with_four_capabilities() -> Result<()> {
    let lab = Lab::builder().output(Output::JournalOfUnit).start()?;
    let pod = failed_once(&lab)?;
    let why_with = |capabilities: &str| {
        let script = format!(
            "mount -t tmpfs tmpfs /run/log; mount --bind /dev/null /usr/bin/journalctl
             exec setpriv --no-new-privs --bounding-set=-all,{capabilities} \\
                 \"$0\" why --no-api --stuck-after {} --record /run/logs.jsonl",
            stuck_after()
        );
        lab.observer("unshare").args(["--mount", "sh", "-ec", &script]).arg(binary()?).output()?;
        Logged::of(fs::read_to_string(lab.path("/run/logs.jsonl"))?, Vec::new())
    };
    let allowed = why_with("+sys_admin,+sys_ptrace,+dac_read_search,+sys_chroot")?;
    allowed.assert_failed(&pod.sandbox_id, "network", "the agent is down");
    let denied = why_with("+sys_admin,+sys_ptrace,+dac_read_search")?;
    assert!(denied.gaps[0].contains("journalctl failed"), "{:?}", denied.gaps);
    Ok(())
}

#[test]
fn a_journalctl_that_hangs_is_a_gap_and_is_ended() -> Result<()> {
    let lab = Lab::builder().output(Output::Journal).start()?;
    failed_once(&lab)?;
    lab.sh("printf '#!/bin/sh\\necho $$ >> /run/hung; exec /bin/sleep 999\\n' > /run/stand-in
         chmod +x /run/stand-in; mount --bind /run/stand-in /usr/bin/journalctl")?;
    let logged = Logged::by_why(&lab);
    // A failure's report needs the real one.
    lab.sh("umount -l /usr/bin/journalctl")?;
    let logged = logged?;
    assert!(logged.gaps[0].contains("did not answer in time"), "{:?}", logged.gaps);
    assert_eq!(logged.objects[0]["step"], "network");
    faults::until(&lab, "[ ! -e /proc/$(head -1 /run/hung) ]").map(drop)
}

#[test]
fn a_log_that_was_deleted_is_still_read() -> Result<()> {
    let lab = Lab::start()?;
    let pod = failed_once(&lab)?;
    lab.sh("rm /var/log/daemon.log")?;
    Logged::by_why(&lab)?.assert_failed(&pod.sandbox_id, "network", "the agent is down");
    Ok(())
}

#[test]
fn a_runtime_that_is_missing_is_named() -> Result<()> {
    let lab = Lab::start()?;
    let tracer = Tracer::start(&lab)?;
    let pod = lab.run_pod(&healthy("web"))?;
    lab.sh("rm /run/lab/lab-runtime")?;
    lab.delete_pod(&pod);
    tracer.stuck(&pod)?;
    let words = "fork/exec /run/lab/lab-runtime: no such file or directory";
    Logged::by_tracer(tracer)?.assert_failed(&pod.containers[0].id, "signal", words);
    Ok(())
}

/// The pod's other container is what makes the tracer look at it.
fn a_full_disk_is_named(containerd: Containerd) -> Result<()> {
    let lab = lab_with(containerd).start()?;
    let tracer = Tracer::start(&lab)?;
    let other = ContainerSpec::new("other", &["lab-helper", "clean"]);
    let pod = lab.run_pod(&healthy("web").container(other))?;
    let [app, other] = [0, 1].map(|index| &pod.containers[index].id);
    lab.sabotage_runtime(other, "[ $verb != delete ] || exit 1")?;
    lab.sh("mount -o remount,size=$(df -k --output=used /var/lib | tail -1 | tr -d ' ')k /var/lib
         cat /dev/zero > /var/lib/filler || true")?;
    lab.delete_pod(&pod);
    until_logged(&lab, &["ailed to handle", app, "no space left on device"])?;
    tracer.stuck(&pod)?;
    let logged = Logged::by_tracer(tracer)?;
    logged.assert_failed(app, "exit", "no space left on device");
    logged.assert_failed(app, "exit", "/var/lib/containerd/");
    Ok(())
}

#[test]
fn a_full_disk_is_named_by_containerd_1_6() -> Result<()> {
    a_full_disk_is_named(Containerd::V1_6)
}

#[test]
fn a_full_disk_is_named_by_containerd_2_1() -> Result<()> {
    a_full_disk_is_named(Containerd::V2_1)
}
