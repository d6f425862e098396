//! What looks like a hazard of a hang and is none, and the hazards that hold up a whole node.

use anyhow::Result;
use xtask::faults::{healthy, idler, isolate_a_thread, pod_running, until};
use xtask::lab::{Containerd, Lab, Runtime, VolumeKind};
use xtask::tracer::{self, patience};

use super::{come_true, foretold};

#[test]
fn a_newer_runc_copes_with_a_threaded_cgroup() -> Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V2_1, Runtime::Runc1_3).start()?;
    let pod = lab.run_pod(&pod_running("launcher", &["threads"]))?;
    isolate_a_thread(&lab, &pod)?;
    come_true(&lab, &[(pod, "clean")]).map(drop)
}

#[test]
fn a_holder_that_holds_only_a_copy_or_only_for_a_moment_holds_nothing_up() -> Result<()> {
    let lab = Lab::start()?;
    let run = |name| {
        lab.run_pod(&healthy(name).volume("data", "kubernetes.io~projected", VolumeKind::Tmpfs))
    };
    let (through_proc, private, walked) = (run("through-proc")?, run("private")?, run("walked")?);
    idler(&lab, &format!("cd /proc/{}/root/volumes/data", through_proc.containers[0].pid))?;
    let script = format!("cd {} && exec sleep 9999", private.volumes[0].display());
    let holder =
        lab.spawn(&format!("exec unshare --mount --propagation private sh -c '{script}'"))?;
    until(&lab, &format!("grep -qx sleep /proc/{holder}/comm"))?;
    // As a backup's walk does, one short-lived process after another is in the volume.
    let volume = walked.volumes[0].display();
    lab.spawn(&format!("while (cd {volume} && exec sleep 0.3); do sleep 0.1; done"))?;
    let (code, found) = tracer::forecast(&lab, &[])?;
    assert_eq!((code, foretold(&found, &walked).as_str()), (0, "clean"), "{found:#?}");
    for pod in [through_proc, private, walked] {
        lab.delete_pod(&pod).wait(patience())?;
    }
    Ok(())
}

#[test]
fn a_pod_on_the_hosts_network_needs_no_cni_plugin() -> Result<()> {
    let lab = Lab::start()?;
    let pod = lab.run_pod(&healthy("node-exporter").host_network())?;
    lab.sh("rm /run/lab/cni/bin/bridge")?;
    come_true(&lab, &[(pod, "clean")]).map(drop)
}

#[test]
fn a_stopped_containerd_holds_up_every_pod_and_is_told_once() -> Result<()> {
    let lab = Lab::start()?;
    let pods = ["web", "db", "cache"].map(|name| lab.run_pod(&healthy(name)).unwrap());
    let containerd = lab.containerd_pid();
    lab.sh(&format!("kill -STOP {containerd}"))?;
    let (_, found) = tracer::forecast(&lab, &[])?;
    for pod in &pods {
        assert_eq!(foretold(&found, pod), "stuck daemon-stalled proven", "{found:#?}");
    }
    let text = String::from_utf8(tracer::termtrace(&lab)?.arg("forecast").output()?.stdout)?;
    assert!(text.starts_with("stuck    3 pods of 3 workloads  daemon-stalled\n"), "{text}");
    assert!(text.contains("would not end: 3 of 3 pods would stay"), "{text}");

    let deletion = lab.delete_pod(&pods[0]);
    assert!(deletion.wait(crate::LONG_ENOUGH_TO_ALARM).is_err(), "it has gone");
    lab.sh(found[0]["commands"][0]["run"].as_str().unwrap())?;
    deletion.wait(patience())?;

    lab.kill_containerd()?;
    let (_, found) = tracer::forecast(&lab, &["db"])?;
    assert_eq!(foretold(&found, &pods[1]), "stuck daemon-stalled proven", "{found:#?}");
    Ok(())
}
