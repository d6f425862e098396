//! Stop signals that would end nothing, beside those that only look like it.

use anyhow::Result;
use xtask::faults::{pod_running, until};
use xtask::lab::programs::{PLAIN, WITH_NO_SUCH_SIGNAL, WITH_SIGQUIT};
use xtask::lab::{ContainerSpec, Lab, PodSpec, Runtime};
use xtask::tracer::{self, hazards};

use super::{SHORT_GRACE, come_true, foretold, run_until};

const UNHANDLED: &str = "forced stop-signal-unhandled proven";
const BEHIND_AN_INIT: &str = "forced stop-signal-unhandled likely";
const NOT_FORWARDED: &str = "forced stop-signal-not-forwarded likely";
const SHELL: [&str; 3] = ["sh", "-c", "echo ready; sleep 1000; true"];

/// It sets its signals up with `setup`, and then sleeps.
fn python(setup: &str) -> String {
    format!("import signal, sys, time\n{setup}\nprint('ready', flush=True)\ntime.sleep(1000)")
}

#[test]
fn real_programs_with_their_images_own_signals() -> Result<()> {
    let lab = Lab::start()?;
    lab.import_programs()?;
    let run = |name: &str, image, argv: &[&str], ready| {
        run_until(&lab, PodSpec::new(name), ContainerSpec::new("app", argv).image(image), ready)
    };
    let run_python =
        |name, image, setup| run(name, image, &["python3", "-c", &python(setup)], "ready");
    let on_term = "signal.signal(signal.SIGTERM, lambda *_: sys.exit())";
    let on_quit = "signal.signal(signal.SIGQUIT, lambda *_: sys.exit())";
    let pods = [
        (run("nginx", WITH_SIGQUIT, &["nginx", "-e", "stderr"], "start worker process")?, "clean"),
        (run("go", PLAIN, &["etcd", "--data-dir=/tmp/data"], "ready to serve")?, "clean"),
        (run_python("python", PLAIN, "")?, UNHANDLED),
        (run_python("on-term", PLAIN, on_term)?, "clean"),
        (run_python("on-quit", WITH_SIGQUIT, on_quit)?, "clean"),
        (run_python("on-the-wrong-one", WITH_SIGQUIT, on_term)?, UNHANDLED),
    ];
    let found = come_true(&lab, &pods)?;
    let wrong =
        hazards(&found).into_iter().find(|it| it["pod"]["name"] == "on-the-wrong-one").unwrap();
    assert!(wrong["summary"].to_string().contains("has no handler for SIGQUIT"), "{wrong:#}");
    assert_eq!(wrong["culprit"]["pid"], pods[5].0.containers[0].pid);
    Ok(())
}

#[test]
fn real_inits_and_shells() -> Result<()> {
    let lab = Lab::start()?;
    lab.import_programs()?;
    let run = |name: &str, argv: &[&str]| {
        let pod = run_until(
            &lab,
            PodSpec::new(name),
            ContainerSpec::new("app", argv).image(PLAIN),
            "ready",
        )?;
        // A shell has yet to start the child that it waits for.
        let init = pod.containers[0].pid;
        until(&lab, &format!("grep -q . /proc/{init}/task/{init}/children"))?;
        anyhow::Ok(pod)
    };
    let (deaf, plain) = (python("signal.signal(signal.SIGTERM, signal.SIG_IGN)"), python(""));
    let script = |trap: &str, end: &str| format!("trap {trap}; echo ready; sleep 1000 {end}");
    let pods = [
        (run("dumb-init", &["dumb-init", "python3", "-c", &plain])?, "clean"),
        (run("dumb-init-deaf", &["dumb-init", "python3", "-c", &deaf])?, BEHIND_AN_INIT),
        (run("catatonit-deaf", &["catatonit", "--", "python3", "-c", &deaf])?, BEHIND_AN_INIT),
        (run("dash", &["dash", "-c", &script("exit TERM", "; true")])?, NOT_FORWARDED),
        (run("dash-waits", &["dash", "-c", &script("exit TERM", "& wait")])?, "clean"),
        (run("bash", &["bash", "-c", &script("exit TERM", "; true")])?, NOT_FORWARDED),
        (run("bash-waits", &["bash", "-c", &script("exit TERM", "& wait")])?, "clean"),
    ];
    come_true(&lab, &pods).map(drop)
}

fn small_programs(lab: &Lab) -> Result<()> {
    let run = |spec, argv: &[&str]| run_until(lab, spec, ContainerSpec::new("app", argv), "ready");
    let named = PodSpec::new;
    let in_a_loop = "trap exit TERM; echo ready; while :; do sleep 0.2; done";
    let on_term = ContainerSpec::new("app", &["lab-helper", "sigwait", "0"]).stop_signal_image();
    let pods = [
        (run(named("shell"), &SHELL)?, UNHANDLED),
        (run(named("ignores"), &["lab-helper", "ignore"])?, UNHANDLED),
        (run(named("sigwait"), &["lab-helper", "sigwait", "0"])?, "clean"),
        (run_until(lab, named("awaits-another"), on_term, "ready")?, UNHANDLED),
        (run(named("tini"), &[&["tini", "--"], &SHELL[..]].concat())?, "clean"),
        (run(named("tini-deaf"), &["tini", "--", "lab-helper", "ignore"])?, BEHIND_AN_INIT),
        (run(named("loop"), &["sh", "-c", in_a_loop])?, "clean"),
    ];
    come_true(lab, &pods).map(drop)
}

#[test]
fn handlers_masks_and_tini() -> Result<()> {
    small_programs(&Lab::start()?)
}

#[test]
fn the_same_under_crio() -> Result<()> {
    small_programs(&Lab::builder().crio(Runtime::Runc1_3).start()?)
}

#[test]
fn only_the_first_process_of_a_pid_namespace_needs_a_handler() -> Result<()> {
    let lab = Lab::start()?;
    let run = |spec| run_until(&lab, spec, ContainerSpec::new("app", &SHELL), "ready");
    let pods = [
        (run(PodSpec::new("shared").share_process_namespace())?, "clean"),
        (run(PodSpec::new("of-the-host").host_pid())?, "clean"),
    ];
    come_true(&lab, &pods).map(drop)
}

#[test]
fn a_first_process_that_is_stopped_or_paused_takes_no_signal() -> Result<()> {
    let lab = Lab::start()?;
    let run = |name| lab.run_pod(&pod_running(name, &["clean"]).grace(SHORT_GRACE));
    let (stopped, paused) = (run("stopped")?, run("paused")?);
    let (socket, id) = (lab.containerd_socket().display(), &paused.containers[0].id);
    lab.sh(&format!("kill -STOP {}", stopped.containers[0].pid))?;
    lab.sh(&format!("ctr --address {socket} -n k8s.io task pause {id}"))?;
    come_true(&lab, &[(stopped, UNHANDLED), (paused, "forced frozen-cgroup proven")]).map(drop)
}

#[test]
fn a_stop_signal_that_is_no_signal_fails_every_stop() -> Result<()> {
    let lab = Lab::start()?;
    lab.import_programs()?;
    let app = ContainerSpec::new("app", &SHELL).image(WITH_NO_SUCH_SIGNAL);
    let pod = run_until(&lab, PodSpec::new("misspelt"), app, "ready")?;
    let (_, found) = tracer::forecast(&lab, &[])?;
    assert_eq!(foretold(&found, &pod), "stuck runtime-kill-error proven");
    let refusal = lab.stop_container(&pod.containers[0].id, SHORT_GRACE).unwrap_err();
    assert!(format!("{refusal:#}").contains("SIGTREM"), "{refusal:#}");
    Ok(())
}
