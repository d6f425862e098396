//! containerd's lines have the form that the labs' logs have. The kubelet's and CRI-O's are
//! written after their sources and public reports.

use jiff::Timestamp;
use jiff::tz::{self, TimeZone};
use serde_json::json;

use super::*;
use crate::model::time::{MILLISECOND, SECOND, WallClock};

const ID: &str = "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789";
const SANDBOX: &str = "5a0d0123456789ab5a0d0123456789ab5a0d0123456789ab5a0d0123456789ab";
const UID: &str = "f72055a8-691a-4c8f-acea-f0b7a679cb4c";
const TIME: &str = "2027-01-01T00:00:05.250000000Z";
const KLOG: &str = "E0101 00:00:05.250000     812 file.go:12] ";
const UPTIME: Nanos = 86_400 * SECOND;
/// `TIME` on the monotonic clock.
const AT: Nanos = UPTIME - 4750 * MILLISECOND;

/// Ten seconds into a year, a day after the boot.
fn clock(zone: TimeZone) -> Clock {
    let now: Timestamp = "2027-01-01T00:00:10Z".parse().unwrap();
    Clock { now: UPTIME, wall: WallClock::anchored(UPTIME, now.as_nanosecond() as u64), zone }
}

fn parse_in(zone: TimeZone, writer: Writer, log: &str, received: Option<Nanos>) -> Vec<Found> {
    let mut parser = Parser::new(writer, clock(zone));
    let mut found: Vec<Found> =
        log.split('\n').flat_map(|line| parser.feed(line.as_bytes(), received)).collect();
    found.extend(parser.finish());
    let lines = log.split('\n').filter(|line| !parser.may_matter(line.as_bytes()));
    if let Some(blanked) = lines.max_by_key(|line| line.len()).filter(|line| !line.is_empty()) {
        let rest = log.split('\n').map(|line| if line == blanked { "" } else { line });
        let mut again: Vec<Found> =
            rest.flat_map(|line| parser.feed(line.as_bytes(), received)).collect();
        again.extend(parser.finish());
        assert_eq!(again, found, "this line matters: {blanked}");
    }
    found
}

fn parse(writer: Writer, log: &str) -> Vec<Found> {
    parse_in(TimeZone::UTC, writer, log, None)
}

fn entry(from: &str, about: &str, says: Said) -> Found {
    Found::Entry(LogEntry { at: AT, from: from.into(), about: about.into(), says })
}

/// Fails if the screen changes the text.
fn failed(duty: Duty, text: &str) -> Said {
    let said = Said::failed(duty, text);
    assert!(matches!(&said, Said::Failed { text: kept, .. } if **kept == *text), "{said:?}");
    said
}

/// A runtime's message in each format and wrapping. Rust quotes these texts as Go does.
fn runtime_lines(text: &str, error: &str) -> Vec<String> {
    let line = format!("time={TIME:?} level=info msg={text:?} error={error:?}");
    let json = json!({"error": error, "level": "info", "msg": text, "time": TIME});
    vec![
        format!("Jan  1 00:00:05 node microk8s.daemon-containerd[7]: {line}"),
        format!("2027-01-01T00:00:05.3+00:00 node containerd[7]: {line}"),
        format!("10.5.0.2: {json}"),
        format!(
            r#"time="2027-01-01 00:00:05" level=info msg={line:?} component=containerd stream=stderr"#
        ),
        json.to_string(),
        line,
    ]
}

fn pod_worker_lines(error: &str) -> Vec<String> {
    const TEXT: &str = "Error syncing pod, skipping";
    let block = format!("<\n\t{}\n >", error.replace('\n', "\n\t"));
    let [line, block] = [format!("{error:?}"), block]
        .map(|error| format!(r#"{KLOG}{TEXT:?} err={error} pod="shop/web" podUID="{UID}""#));
    let json = json!({"ts": 1_798_761_605_250.0, "msg": TEXT, "pod": {"name": "web"}, "podUID": UID, "err": error});
    vec![
        format!("Jan 01 00:00:05 node k3s[812]: {line}"),
        format!(
            r#"time="2027-01-01 00:00:05" level=info msg={line:?} component=kubelet stream=stderr"#
        ),
        json.to_string(),
        block,
        line,
    ]
}

#[test]
fn containerds_messages_are_read_in_every_format() {
    let no_space = "failed to update container state: write /var/lib/x: no space left on device";
    let retried = format!("failed to handle container TaskExit event: {no_space}");
    let too_slow =
        "failed to stop container: failed to delete task: context deadline exceeded: unknown";
    let no_runtime = format!(
        r#"failed to kill container "{ID}": unknown error after kill: exec: "runc": executable file not found in $PATH"#
    );
    let network = format!(r#"failed to destroy network for sandbox "{ID}": "#);
    let no_cni = format!("{network}cni plugin not initialized");
    let plugins_deadline = format!(
        r#"{network}plugin type="calico" failed (delete): Get "https://10.96.0.1:443/apis": context deadline exceeded"#
    );
    let netns = format!(
        r#"failed to remove network namespace for sandbox "{ID}": device or resource busy"#
    );
    let cancelled = format!(
        r#"rpc error: code = Canceled desc = an error occurs during waiting for container "{ID}" to be killed: context canceled"#
    );
    for (text, error, says) in [
        (
            "StopContainer for ID with timeout 30 (s)",
            "",
            Some(Said::StopAsked { grace: 30 * SECOND }),
        ),
        ("Stop container ID with signal terminated", "", Some(Said::Signalling)),
        ("Stop container ID with signal terminated timed out", "", None),
        ("Kill container ID", "", Some(Said::Killing)),
        ("StopContainer for ID returns successfully", "", Some(Said::Stopped)),
        ("StopContainer for ID failed", &cancelled, Some(Said::GaveUp)),
        ("StopContainer for ID failed", &no_runtime, Some(failed(Duty::Signal, &no_runtime))),
        ("StopContainer for ID failed", "an error occurred when try to find container", None),
        ("StopPodSandbox for ID", "", Some(Said::StopAsked { grace: 0 })),
        ("StopPodSandbox for ID failed", &no_cni, Some(failed(Duty::Network, &no_cni))),
        ("StopPodSandbox for ID failed", &netns, Some(failed(Duty::Network, &netns))),
        (
            "StopPodSandbox for ID failed",
            &plugins_deadline,
            Some(failed(Duty::Network, &plugins_deadline)),
        ),
        (
            "failed to handle container TaskExit event container_id:ID pid:7",
            no_space,
            Some(failed(Duty::Exit, no_space)),
        ),
        (
            "failed to handle sandbox exit event sandbox_id:ID",
            too_slow,
            Some(failed(Duty::Exit, too_slow)),
        ),
        (
            &format!("Failed to handle backOff event &TaskExit{{}} for {ID}"),
            &retried,
            Some(failed(Duty::Exit, no_space)),
        ),
        (
            &format!("Failed to handle backOff event &TaskOOM{{}} for {ID}"),
            "failed to update container status for TaskOOM event",
            None,
        ),
        ("ExecSync for ID failed", "failed to handle it", None),
    ] {
        let expected = Vec::from_iter(says.map(|says| entry("containerd", ID, says)));
        for line in runtime_lines(&text.replace("ID", &format!("{ID:?}")), error) {
            assert_eq!(parse(Writer::Runtime, &line), expected, "{line}");
            assert_eq!(parse(Writer::Kubelet, &line), [], "{line}");
        }
    }
}

#[test]
fn crios_messages_are_read() {
    for (text, says) in [
        ("Stopping container: ID (timeout: 30s)", Said::StopAsked { grace: 30 * SECOND }),
        ("Stopping container ID with stop signal(15) timed out. Killing...", Said::Killing),
        (
            "Killing container ID failed: permission denied",
            failed(Duty::Signal, "permission denied"),
        ),
        ("Stopped container ID: shop/web/app", Said::Stopped),
        ("Unable to write containers ID state to disk: full", failed(Duty::Exit, "full")),
        ("Stopping pod sandbox: ID", Said::StopAsked { grace: 0 }),
        (
            "Failed to destroy network for pod sandbox k8s_web_0(ID): down",
            failed(Duty::Network, "down"),
        ),
        ("Stopped pod sandbox (already stopped): ID", Said::Stopped),
    ] {
        let text = text.replace("ID", ID);
        let line = format!(r#"time="2027-01-01 01:00:05.25+01:00" level=info msg={text:?} id=7"#);
        assert_eq!(parse(Writer::Runtime, &line), [entry("crio", ID, says)], "{line}");
    }
}

#[test]
fn a_containers_creation_gives_its_sandbox_and_name() {
    let crio = format!(
        r#"time={TIME:?} msg="Started container" PID=7 containerID={ID} description=shop/web/app sandboxID={SANDBOX}"#
    );
    let mut lines = vec![crio];
    for metadata in ["&ContainerMetadata{Name:app,Attempt:0,}", r#"name:"app"  attempt:1"#] {
        let text = format!(
            "CreateContainer within sandbox {SANDBOX:?} for {metadata} returns container id {ID:?}"
        );
        lines.extend(runtime_lines(&text, ""));
    }
    for line in lines {
        let mut book = Book::default();
        parse(Writer::Runtime, &line).into_iter().for_each(|found| book.add(found));
        assert_eq!(book.creation_of(ID), Some((SANDBOX.into(), "app".into())), "{line}");
    }
}

#[test]
fn a_pod_workers_errors_are_read_in_every_format() {
    let network = format!("failed to destroy network for sandbox {ID:?}: no agent");
    let kills = format!(
        r#"[failed to "KillContainer" for "app" with KillContainerError: "rpc error: code = DeadlineExceeded desc = context deadline exceeded", failed to "KillPodSandbox" for "{UID}" with KillPodSandboxError: {:?}]"#,
        format!("rpc error: code = Unknown desc = {network}")
    );
    let claims = "unprepare dynamic resources: DRA driver gpu.example is not registered";
    for (error, said) in [
        (kills.as_str(), vec![Said::GaveUp, failed(Duty::Network, &network)]),
        (claims, vec![failed(Duty::Claims, claims)]),
        (r#"failed to "StartContainer" for "app" with RunContainerError: "no""#, vec![]),
    ] {
        let expected: Vec<_> = said.into_iter().map(|says| entry("kubelet", UID, says)).collect();
        for line in pod_worker_lines(error) {
            assert_eq!(parse(Writer::Kubelet, &line), expected, "{line}");
        }
    }
    let event = format!("error killing pod: {kills}");
    assert_eq!(*failures_in_event(FAILED_KILL, &event)[1], network);
    assert_eq!(failures_in_event("FailedPreStopHook", &event), []);
}

#[test]
fn an_unmounts_error_is_read_with_its_output_and_a_mounts_is_not_read() {
    let operation = |step: &str, cause: &str| {
        format!(
            r#"{KLOG}Operation for "{{volumeName:csi^hunter2 podName:{UID} nodeName:}}" failed. No retries permitted until 2027-01-01 00:00:06 +0000 UTC m=+9.1 (durationBeforeRetry 1s). Error: {step} failed for volume "data" (UniqueName: "csi^hunter2") pod "{UID}" (UID: "{UID}") : {cause}"#
        )
    };
    let busy = "unmount failed: exit status 32\nUnmounting arguments: /v/data\nOutput: umount: /v/data: target is busy.";
    let log = [
        operation("UnmountVolume.TearDown", busy),
        operation(
            "MountVolume.SetUp",
            "mount failed\nMounting arguments: -o pw=hunter2\nOutput: hunter2",
        ),
        operation("UnmapVolume.UnmapBlockVolume", "context deadline exceeded"),
    ];
    let expected = [
        format!(r#"UnmountVolume.TearDown failed for volume "data": {busy}"#),
        r#"UnmapVolume.UnmapBlockVolume failed for volume "data": context deadline exceeded"#
            .into(),
    ];
    assert_eq!(
        parse(Writer::Kubelet, &log.join("\n")),
        expected.map(|text| entry("kubelet", UID, failed(Duty::Volume, &text)))
    );
}

#[test]
fn a_cgroups_error_is_about_the_pod_in_its_name() {
    for name in [format!(r#"["kubepods","pod{UID}"]"#), format!("[kubepods besteffort pod{UID}]")] {
        let line = format!(r#"{KLOG}"Failed to delete cgroup paths" cgroupName={name} err="busy""#);
        assert_eq!(
            parse(Writer::Kubelet, &line),
            [entry("kubelet", UID, failed(Duty::Cgroup, "busy"))]
        );
    }
}

/// How many milliseconds before now the only entry is.
fn age(found: &[Found]) -> Option<u64> {
    let [Found::Entry(entry)] = found else { return None };
    Some((UPTIME - entry.at) / MILLISECOND)
}

#[test]
fn times_become_monotonic_and_those_of_another_boot_are_dropped() {
    for (time, received, expected) in [
        ("2026-12-31T19:00:09.5-05:00", None, Some(500)),
        ("2027-01-01T00:00:07Z", None, Some(2000)),
        ("2027-01-01T00:00:10Z", None, Some(0)),
        ("2026-12-30T00:00:00.0Z", None, None),
        ("2027-01-02T00:00:00.0Z", None, None),
        // The journal was late, and then the wall clock was set.
        ("2027-01-01T00:00:05.0Z", Some(UPTIME - SECOND), Some(5000)),
        ("1999-01-01T00:00:05.0Z", Some(UPTIME - SECOND), Some(1000)),
    ] {
        let line = format!(r#"time="{time}" msg="Kill container \"{ID}\"""#);
        assert_eq!(
            age(&parse_in(TimeZone::UTC, Writer::Runtime, &line, received)),
            expected,
            "{time}"
        );
    }
}

#[test]
fn klogs_time_is_given_its_year_and_zone() {
    for (time, hours, expected) in [
        ("1231 23:59:59", 0, Some(11_000)),
        ("0101 09:00:00", 9, Some(10_000)),
        ("1231 16:00:00", -8, Some(10_000)),
        ("0101 09:00:00", 0, None),
        ("0229 00:00:00", 0, None),
    ] {
        let line = format!(
            r#"I{time}.000000 1 a.go:1] "Failed to delete cgroup paths" cgroupName=[pod{UID}] err="busy""#
        );
        let zone = TimeZone::fixed(tz::offset(hours));
        assert_eq!(age(&parse_in(zone, Writer::Kubelet, &line, None)), expected, "{time}");
    }
}

#[test]
fn no_text_that_a_daemon_quotes_becomes_an_entry() {
    let kill = r#"failed to "KillContainer" for "app" with KillContainerError: "forged""#;
    let mut pieces = runtime_lines(&format!("StopContainer for {ID:?} failed"), "forged");
    pieces.extend(pod_worker_lines(kill));
    pieces.extend(
        [kill, "\n", "\n >", "\"", "\\", "\" ", ", ", ": ", " msg=", " component=kubelet"]
            .map(String::from),
    );
    let mut random = fastrand::Rng::with_seed(10);
    for _ in 0..200 {
        let count = random.usize(1..5);
        let command: String =
            (0..count).map(|_| random.choice(&pieces).unwrap().as_str()).collect();
        let start =
            format!(r#"failed to "StartContainer" for "app" with RunContainerError: {command:?}"#);
        let mut lines =
            runtime_lines(&format!("Exec for {ID:?} with command [{command}]"), &command);
        lines.extend(pod_worker_lines(&start));
        lines.push(format!(
            "{KLOG}\"Probe failed\" output=<\n\t{}\n >",
            command.replace('\n', "\n\t")
        ));
        for writer in [Writer::Runtime, Writer::Kubelet] {
            assert_eq!(parse(writer, &lines.join("\n")), [], "{command}");
        }
    }
}

#[test]
fn a_damaged_line_gives_nothing_that_a_replay_would_change() {
    let error = format!("failed to stop container {ID:?}: é {}", "too long, ".repeat(120));
    let mut lines = runtime_lines(&format!("StopContainer for {ID:?} failed"), &error);
    lines.extend(pod_worker_lines(&format!("NodeUnprepareResources: {error}")));
    let (mut random, mut entries) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..400 {
        let mut bytes = random.choice(&lines).unwrap().clone().into_bytes();
        let at = random.usize(..bytes.len().min(330));
        bytes[at] = *random.choice(b"\"\\\n\xff =:{[0x").unwrap();
        for writer in [Writer::Runtime, Writer::Kubelet] {
            for found in parse(writer, &String::from_utf8_lossy(&bytes)) {
                let Found::Entry(entry) = found else { continue };
                let recorded = serde_json::to_string(&entry).unwrap();
                assert_eq!(serde_json::from_str::<LogEntry>(&recorded).unwrap(), entry);
                assert!(recorded.len() < 1300, "{recorded}");
                entries += 1;
            }
        }
    }
    assert!(entries > 50, "{entries}");
}

#[test]
fn a_long_retry_loop_keeps_its_start_its_end_and_its_last_failure() {
    let mut book = Book::default();
    for at in 0..1000 {
        let says = if at % 400 == 50 { failed(Duty::Exit, "full") } else { Said::GaveUp };
        book.add(Found::Entry(LogEntry { at, from: "containerd".into(), about: ID.into(), says }));
    }
    let times: Vec<Nanos> = book.about(&[ID, ID, UID]).iter().map(|entry| entry.at).collect();
    assert_eq!(times, Vec::from_iter((0..6).chain([850]).chain(987..1000)));
}

#[test]
fn stops_that_have_ended_make_room_before_one_that_has_not() {
    let mut book = Book::default();
    book.add(entry("containerd", ID, Said::Killing));
    (0..10_000)
        .for_each(|number| book.add(entry("containerd", &format!("a{number}"), Said::Stopped)));
    assert_eq!((book.about(&[ID, "a0"]).len(), book.latest_loss()), (1, None));
    (0..10_000)
        .for_each(|number| book.add(entry("containerd", &format!("d{number}"), Said::Killing)));
    assert_eq!((book.about(&[ID]).len(), book.latest_loss()), (0, Some(AT)));
}
