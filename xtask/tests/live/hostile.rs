//! What a pod can do to termtrace: nothing.

use anyhow::Result;
use xtask::faults::{self, healthy, until};
use xtask::lab::{ContainerSpec, Lab, PodSpec};
use xtask::tracer::{Tracer, termtrace};

use crate::{delete, steps, verdict};

/// The storm has a shim's name and a shim's kind of socket, and sends a real Kill for the victim.
#[test]
fn a_pod_that_storms_and_imitates_a_shim_crowds_nothing_out() -> Result<()> {
    let lab = Lab::start()?;
    let victim = lab.run_pod(&healthy("victim"))?;
    // A ring that the storm would fill in a few milliseconds.
    let tracer = Tracer::start_with(termtrace(&lab)?, &["--ring-size", "256"])?;
    let script = format!(
        "mkdir -p /tmp/s; cp /bin/lab-helper /tmp/containerd-shim-runc-v2; cp /bin/busybox /tmp/containerd; trap : USR1; trap 'exit 0' TERM
        /tmp/containerd-shim-runc-v2 imitate {} &
        while :; do /tmp/containerd 2> /dev/null; kill -USR1 1; done",
        victim.containers[0].id
    );
    let storm = lab.run_pod(
        &PodSpec::new("storm").container(ContainerSpec::new("app", &["sh", "-c", &script])),
    )?;
    until(&lab, &format!("grep -q 'sent 20000' {}", storm.containers[0].log.display()))?;

    let teardown = delete(&lab, &tracer, &victim)?;
    assert_eq!((verdict(&teardown), steps(&teardown).len()), ("clean".into(), 12), "{teardown:#}");
    assert!(
        teardown["steps"].as_array().unwrap().iter().all(|step| step["attempts"] == 1),
        "{teardown:#}"
    );
    assert_eq!(tracer.stop()?.objects.len(), 2);
    Ok(())
}

#[test]
fn hostile_names_stay_text() -> Result<()> {
    let lab = Lab::start()?;
    let name = "a\u{1b}[2J\nSTUCK\u{202e}";
    let tracer = Tracer::start(&lab)?;
    let pod =
        lab.run_pod(&faults::pod_running("plain", &["clean"]).namespace(name).host_network())?;
    // A process that is named with an escape, a newline and a byte that is no UTF-8 holds the rootfs.
    let program = r#""/run/$(printf 'b\033[2J\n\377')""#;

    let holder = lab.spawn(&format!(
        "cp /bin/sleep {program}; cd {}/rootfs; exec {program} 9999",
        pod.containers[0].bundle.display()
    ))?;
    until(&lab, &format!("grep -qa '^b' /proc/{holder}/comm"))?;
    lab.delete_pod(&pod);

    let finding = tracer.stuck(&pod)?;
    assert_eq!(
        (&finding["cause"], &finding["pod"]["namespace"]),
        (&"rootfs-busy".into(), &name.into()),
        "{finding:#}"
    );
    let text = String::from_utf8(termtrace(&lab)?.arg("why").output()?.stdout)?;
    assert!(
        text.contains(&format!("(pid {holder})")) && text.contains(r"a\u{1b}[2J\nSTUCK"),
        "{text}"
    );
    assert!(!text.contains(['\u{1b}', '\u{202e}']) && !text.contains("\nSTUCK"), "{text}");
    tracer.stop().map(drop)
}
