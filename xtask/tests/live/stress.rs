//! Nothing outside can stall the agent, and `/healthz` says what does not work.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use anyhow::{Result, ensure};
use nix::fcntl::{FcntlArg, fcntl};
use serde_json::Value;
use xtask::agent::{Agent, Http};
use xtask::faults::{self, actor, healthy, until};
use xtask::lab::{self, Lab, Signal, wait_for};
use xtask::tracer::{Tracer, patience, termtrace};

use crate::{delete, verdict};

/// The next write to it blocks.
fn full_pipe() -> Result<(PipeReader, PipeWriter)> {
    let (reader, mut writer) = io::pipe()?;
    let size = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(4096))?;
    writer.write_all(&vec![b'\n'; size.try_into()?])?;
    Ok((reader, writer))
}

fn wait_for_teardowns(http: &Http, count: f64) -> Result<()> {
    wait_for("the teardowns to be measured", patience(), || {
        let measured = http.metric(&["teardown_duration_seconds_count"])?;
        ensure!(measured == count, "{measured} are");
        Ok(())
    })
}

fn terminate(child: &mut Child) -> Result<Option<i32>> {
    lab::signal(child, Signal::SIGTERM)?;
    wait_for("its exit", patience(), || {
        child.try_wait()?.map(|status| status.code()).ok_or(anyhow::anyhow!("it runs"))
    })
}

#[test]
fn unread_output_and_an_unread_log_cost_only_themselves() -> Result<()> {
    let lab = Lab::start()?;
    // In the lab's own network the port is free, and the log need not tell it.
    let get = |path: &str| format!("busybox wget -qO- http://127.0.0.1:9464{path}");
    let ((_results, output), (_log, errors)) = (full_pipe()?, full_pipe()?);
    let mut agent = lab.command(xtask::tracer::binary()?);
    agent.args(["agent", "--no-api", "--listen", "127.0.0.1:9464"]);
    let mut agent = agent.stdout(output).stderr(errors).spawn()?;
    until(&lab, &get("/readyz"))?;

    lab.delete_pod(&lab.run_pod(&healthy("web"))?).wait(patience())?;
    until(&lab, &format!("{} | grep -q 'teardown_duration_seconds_count.* 1$'", get("/metrics")))?;
    for part in ["output", "log"] {
        until(&lab, &format!("{} | grep -q '^{part}: '", get("/healthz")))?;
        until(&lab, &format!("{} | grep -q 'degraded.*\"{part}\"}} 1$'", get("/metrics")))?;
    }
    assert_eq!(terminate(&mut agent)?, Some(0));
    Ok(())
}

#[test]
fn output_that_is_read_again_has_lost_nothing_and_a_closed_one_is_counted() -> Result<()> {
    let (lab, log) = (Lab::start()?, tempfile::NamedTempFile::new()?);
    let (mut results, output) = full_pipe()?;
    let mut command = termtrace(&lab)?;
    command.args(["agent", "--listen", "127.0.0.1:0"]).stdout(output).stderr(log.reopen()?);
    let mut agent = command.spawn()?;
    let http = wait_for("its address", patience(), || Http::of(&fs::read_to_string(log.path())?))?;
    http.wait_for_health("output: ")?;
    lab.delete_pod(&lab.run_pod(&healthy("first"))?).wait(patience())?;
    wait_for_teardowns(&http, 1.0)?;

    let (mut text, mut buffer) = (Vec::new(), [0; 4096]);
    while !String::from_utf8_lossy(&text).contains("default/first") {
        let len = results.read(&mut buffer)?;
        ensure!(len > 0, "the output has ended");
        text.extend(&buffer[..len]);
    }
    http.wait_for_health("\r\n\r\nok\n")?;

    drop(results);
    lab.delete_pod(&lab.run_pod(&healthy("second"))?).wait(patience())?;
    wait_for_teardowns(&http, 2.0)?;
    http.wait_for_drop("output")?;
    assert_eq!(terminate(&mut agent)?, Some(0));
    assert!(fs::read_to_string(log.path())?.contains("did not reach standard output"));
    Ok(())
}

#[test]
fn a_trace_that_nobody_reads_still_records_and_ends_on_sigterm() -> Result<()> {
    let (lab, log) = (Lab::start()?, tempfile::NamedTempFile::new()?);
    let (_results, output) = full_pipe()?;
    let mut command = termtrace(&lab)?;
    command.args(["trace", "--record", "/run/kept"]).stdout(output).stderr(log.reopen()?);
    let mut trace = command.spawn()?;
    until(&lab, "grep -q ready /run/kept")?;
    lab.delete_pod(&lab.run_pod(&healthy("web"))?).wait(patience())?;
    until(&lab, "grep -q leftovers /run/kept")?;
    assert_eq!(terminate(&mut trace)?, Some(2));
    assert!(fs::read_to_string(log.path())?.contains("cannot write the results"));
    lab.sh("tail -n 1 /run/kept | grep -q '\"end\"'").map(drop)
}

#[test]
fn a_page_that_nobody_reads_and_a_recording_that_never_opens_give_way_to_sigterm() -> Result<()> {
    let lab = Lab::start()?;
    let (_results, output) = full_pipe()?;
    let mut command = termtrace(&lab)?;
    let mut trace =
        command.args(["trace", "--html", "-", "--record", "/run/kept"]).stdout(output).spawn()?;
    until(&lab, "grep -q ready /run/kept")?;
    assert_eq!(terminate(&mut trace)?, Some(2));

    lab.sh("mkfifo /run/unopened")?;
    let log = File::create(lab.path("/run/trace.log"))?;
    let mut trace =
        termtrace(&lab)?.args(["trace", "--record", "/run/unopened"]).stderr(log).spawn()?;
    until(&lab, "grep -q 'waiting for /run/unopened' /run/trace.log")?;
    assert_eq!(terminate(&mut trace)?, Some(2));
    Ok(())
}

#[test]
fn a_recording_whose_file_hangs_holds_no_finding_up() -> Result<()> {
    let lab = Lab::start()?;
    lab.sh("mkfifo /run/hung")?;
    let mut unread = File::options().read(true).write(true).open(lab.path("/run/hung"))?;
    let size = fcntl(&unread, FcntlArg::F_SETPIPE_SZ(4096))?;
    unread.write_all(&vec![0; size.try_into()?])?;
    let mut command = termtrace(&lab)?;
    command.args(["trace", "-o", "json", "--record", "/run/hung"]);
    let mut trace = xtask::feed::Feed::start(&mut command, patience())?;
    let pod = lab.run_pod(&healthy("web"))?;
    lab.delete_pod(&pod).wait(patience())?;
    assert_eq!(verdict(&trace.about("teardown", &pod.uid)?), "clean");
    assert_eq!(terminate(&mut trace.child)?, Some(2));
    assert!(trace.log().contains("cannot write the recording"), "{}", trace.log());
    Ok(())
}

#[test]
fn idle_clients_make_room_for_a_probe() -> Result<()> {
    let lab = Lab::start()?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    let connect = |_| TcpStream::connect(&agent.http.address);
    let idle = (0..200).map(connect).collect::<io::Result<Vec<_>>>()?;
    assert!(agent.get("/healthz", "*/*")?.ends_with("\r\n\r\nok\n"));

    // The probe was answered beside the newest of them, and not after they had timed out.
    let mut newest = &idle[199];
    write!(newest, "GET /readyz HTTP/1.1\r\nHost: lab\r\n\r\n")?;
    assert!(io::read_to_string(newest)?.starts_with("HTTP/1.1 200"));
    agent.http.wait_for_drop("http-connections")
}

#[test]
fn a_runtime_folder_that_hangs_costs_only_its_own_pod_and_shows_in_healthz() -> Result<()> {
    let lab = Lab::start()?;
    let (hidden, other) = (lab.run_pod(&healthy("hidden"))?, lab.run_pod(&healthy("other"))?);
    let bundle = hidden.containers[0].bundle.display().to_string();
    let server = actor(&lab, &format!("mount-fuse:{bundle}"), "server", "sleep")?;

    let agent = Agent::start(termtrace(&lab)?, &[])?;
    agent.http.wait_for_health("node: a read of the node hangs")?;
    assert!(agent.log().contains(&format!("{bundle} does not answer")), "{}", agent.log());
    lab.delete_pod(&other).wait(patience())?;
    assert_eq!(verdict(&agent.about("teardown", &other.uid)?), "clean");
    let fault = faults::volume_busy(&lab, "held")?;
    fault.verify(&agent.about("stuck", &fault.pod.uid)?)?;

    lab.sh(&format!("umount -cl {bundle}; kill {server}"))?;
    agent.http.wait_for_health("\r\n\r\nok\n")?;
    Ok(())
}

#[test]
fn a_pod_whose_folder_hangs_later_is_not_taken_for_gone() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&healthy("hidden"))?;
    let tracer = Tracer::start(&lab)?;
    let bundle = pod.containers[0].bundle.display().to_string();
    let server = actor(&lab, &format!("mount-fuse:{bundle}"), "server", "sleep")?;
    lab.delete_pod(&pod);
    let fault = faults::cni_del_blocked(&lab, "locked")?;

    fault.verify(&tracer.stuck(&fault.pod)?)?;
    let finding = tracer.stuck(&pod)?;
    let is_said = finding["evidence"].to_string().contains(&format!("{bundle} does not answer"));
    assert!(is_said && finding["commands"] == Value::Array(Vec::new()), "{finding:#}");
    lab.sh(&format!("umount -cl {bundle}; kill {server}"))?;
    tracer.stop().map(drop)
}

#[test]
fn an_agent_that_starts_before_the_runtime_waits_for_it() -> Result<()> {
    let lab = Lab::start()?;
    lab.kill_containerd()?;
    let agent = Agent::start(termtrace(&lab)?, &[])?;
    agent.http.wait_for_health("runtime: no container runtime")?;
    assert!(agent.get("/readyz", "*/*")?.starts_with("HTTP/1.1 503"));
    assert!(agent.log().contains("hostPID"), "{}", agent.log());

    lab.restart_containerd()?;
    let pod = lab.run_pod(&healthy("web"))?;
    lab.delete_pod(&pod).wait(patience())?;
    assert_eq!(verdict(&agent.about("teardown", &pod.uid)?), "clean");
    agent.http.wait_for_health("\r\n\r\nok\n")
}

#[test]
fn a_pod_that_runs_a_namesake_of_the_daemon_starts_no_survey() -> Result<()> {
    let lab = Lab::start()?;
    let mut command = termtrace(&lab)?;
    command.env("RUST_LOG", "termtrace=info,termtrace_node::inspect::workers=debug");
    let tracer = Tracer::start_with(command, &[])?;
    let surveys = || tracer.log().matches("looking for daemons").count();
    lab.run_pod(&faults::namesake("namesake", "0.5"))?;
    std::thread::sleep(crate::LONG_ENOUGH_TO_ALARM);
    // A probe that the kernel has skipped is a reason of its own for a survey.
    let before = surveys();
    let losses = tracer.objects().iter().filter(|line| line["type"] == "lost").count();
    assert!((1..=1 + losses).contains(&before), "{}", tracer.log());

    lab.restart_containerd()?;
    wait_for("a survey for the real daemon", patience(), || {
        ensure!(surveys() > before, "{}", tracer.log());
        Ok(())
    })?;
    assert_eq!(verdict(&delete(&lab, &tracer, &lab.run_pod(&healthy("web"))?)?), "clean");
    tracer.stop().map(drop)
}

#[test]
fn pods_that_share_one_look_all_learn_of_a_new_culprit() -> Result<()> {
    let lab = Lab::start()?;
    let holder = actor(&lab, "lock:flock:/run/shared.lock", "holder", "sleep")?;
    let second = actor(&lab, "lock:flock:/run/second.lock", "second", "sleep")?;
    let pods = (0..4).map(|number| lab.run_pod(&healthy(&format!("pod-{number}"))));
    let pods = pods.collect::<Result<Vec<_>>>()?;
    let tracer = Tracer::start(&lab)?;
    for pod in &pods {
        lab.sabotage_cni(
            &pod.sandbox_id,
            "flock /run/shared.lock true; flock /run/second.lock true",
        )?;
        lab.delete_pod(pod);
    }
    for pod in &pods {
        assert_eq!(tracer.stuck(pod)?["culprit"]["pid"], holder);
    }
    // No event shows that the plugins now wait for another process.
    // The tracer is held meanwhile, since each plugin has the first lock for a moment, and is then
    // truly the others' culprit. That often cuts one of its looks in two.
    tracer.signal(Signal::SIGSTOP)?;
    lab.sh(&format!("kill {holder}"))?;
    let waiters = r#"grep -c -- "->.*:$(stat -c %i /run/second.lock) " /proc/locks"#;
    until(&lab, &format!("test $({waiters}) = {}", pods.len()))?;
    tracer.signal(Signal::SIGCONT)?;
    std::thread::sleep(crate::LONG_ENOUGH_TO_ALARM * 2);
    let trace = tracer.stop()?;
    for pod in &pods {
        let findings = trace.of_type("stuck").filter(|finding| finding["pod"]["uid"] == *pod.uid);
        let culprits: Vec<_> = findings.map(|finding| &finding["culprit"]["pid"]).collect();
        assert_eq!(culprits, [holder, second]);
    }
    assert_eq!(trace.of_type("teardown").count(), pods.len());
    for teardown in trace.of_type("teardown") {
        assert_eq!(teardown["culprit"]["pid"], second, "{teardown:#}");
    }
    Ok(())
}
