//! The image, run by the lab's containerd with the chart's capabilities.

use std::fs::{self, File};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use xtask::dist;
use xtask::faults::healthy;
use xtask::lab::Lab;
use xtask::tools::run;

use super::agent::Agent;
use super::capabilities::require_full_findings;
use super::chart::capabilities;
use super::dns;
use crate::collector::{Collector, attribute};

const TRUSTED: &str = "/etc/ssl/certs/ca-certificates.crt";
/// What `ctr run` gives unless it is told otherwise.
const USUAL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FSETID FOWNER MKNOD NET_RAW SETGID SETUID \
    SETFCAP SETPCAP NET_BIND_SERVICE SYS_CHROOT KILL AUDIT_WRITE";

fn ctr(lab: &Lab) -> Command {
    let mut ctr = lab.command("ctr");
    ctr.arg("--address").arg(lab.containerd_socket());
    ctr
}

fn ctr_run(lab: &Lab) -> Command {
    let mut ctr = ctr(lab);
    // The lab's cgroups may have no cpu controller.
    ctr.args(["run", "--cpu-shares=0"]);
    ctr
}

/// The image is also mounted at /run/image.
fn lab_with_image() -> Result<Lab> {
    let (image, lab) = (dist::find()?.image, Lab::start()?);
    run(ctr(&lab).args(["images", "import"]).arg(image))?;
    fs::create_dir(lab.path("/run/image"))?;
    run(ctr(&lab).args(["images", "mount", &format!("{}:latest", dist::IMAGE), "/run/image"]))?;
    Ok(lab)
}

/// `files` are paths in the container, with what they are to hold.
fn agent(lab: &Lab, options: &[String], files: &[(&str, &str)]) -> Result<Agent> {
    let mut command = ctr_run(lab);
    command.args(["--read-only", "--seccomp", "--with-ns=pid:/proc/1/ns/pid"]).args(options);
    // It matters on Linux 5.10 alone, and a machine that is itself a container may not have it.
    let wanted: Vec<_> =
        capabilities()?.into_iter().filter(|name| name != "SYS_RESOURCE").collect();
    let unwanted = USUAL_CAPABILITIES.split(' ').filter(|usual| !wanted.iter().any(|w| w == usual));
    command.args(unwanted.map(|name| format!("--cap-drop=CAP_{name}")));
    command.args(wanted.iter().map(|name| format!("--cap-add=CAP_{name}")));
    for (index, (path, text)) in files.iter().enumerate() {
        let source = format!("/run/mounted-{index}");
        fs::write(lab.path(&source), text)?;
        command.arg(format!("--mount=type=bind,src={source},dst={path},options=bind:ro"));
    }
    command.args([&format!("{}:{}", dist::IMAGE, dist::VERSION), "agent", "termtrace"]);
    Agent::start(command)
}

/// Sockets and threads that `start` makes belong to the lab's network.
fn in_network_of<T: Send>(lab: &Lab, start: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let namespace = File::open(lab.path("/proc/1/ns/net"))?;
    let enter = move || {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        start()
    };
    thread::scope(|scope| scope.spawn(enter).join().expect("it does not panic"))
}

/// An agent that is given these files must deliver a teardown's spans to `host`, over TLS. No
/// variable names the collector's certificate: it is added to the image's own bundle.
fn exports(lab: &Lab, host: &str, files: &[(&str, &str)]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let collector = in_network_of(lab, || Collector::start(Some(folder.path())))?;
    let bundle = fs::read_to_string(lab.path(format!("/run/image{TRUSTED}")))?
        + &fs::read_to_string(folder.path().join("cert.pem"))?;
    let endpoint = collector.endpoint.replace("127.0.0.1", host);
    let options = [
        "--with-ns=network:/proc/1/ns/net".into(),
        format!("--env=OTEL_EXPORTER_OTLP_ENDPOINT={endpoint}"),
    ];
    let agent = agent(lab, &options, &[files, &[(TRUSTED, &bundle)]].concat())?;
    let pod = lab.run_pod(&healthy("web"))?;
    lab.delete_pod(&pod);
    let arrived = collector.wait("the pod's spans", |received| {
        let mut uids = received.spans.iter().map(|span| attribute(&span.attributes, "k8s.pod.uid"));
        uids.any(|uid| uid == Some(&pod.uid)).then_some(())
    });
    arrived.with_context(|| agent.log())
}

#[test]
fn holds_certificates_and_one_program_which_is_the_entrypoint() -> Result<()> {
    let lab = lab_with_image()?;
    let programs = lab.sh("cd /run/image; find . ! -type d -perm /111")?;
    assert_eq!(programs, "./usr/local/bin/termtrace");
    let certificates =
        lab.sh(&format!("grep -cx -e '-----BEGIN CERTIFICATE-----' /run/image{TRUSTED}"))?;
    assert!(certificates.parse::<u32>()? > 100, "{certificates}");
    let output = ctr_run(&lab).args([&format!("{}:latest", dist::IMAGE), "bare"]).output()?;
    assert!(String::from_utf8_lossy(&output.stderr).contains("Usage: termtrace"), "{output:?}");
    Ok(())
}

#[test]
fn resolves_a_name_in_etc_hosts_whatever_nsswitch_conf_names() -> Result<()> {
    let lab = lab_with_image()?;
    let files = [
        ("/etc/hosts", "127.0.0.1 collector.lab.test\n"),
        // The same binary runs on nodes, whose modules it must not load.
        ("/etc/nsswitch.conf", "hosts: resolve myhostname\n"),
    ];
    exports(&lab, "collector.lab.test", &files)
}

#[test]
fn resolves_a_service_through_a_pods_search_list() -> Result<()> {
    let lab = lab_with_image()?;
    in_network_of(&lab, || dns::serve("collector.tracing.svc.lab.test"))?;
    let settings = "search own.svc.lab.test svc.lab.test\nnameserver 127.0.0.1\noptions ndots:5\n";
    exports(&lab, "collector.tracing", &[("/etc/resolv.conf", settings)])
}

#[test]
fn gives_the_cause_and_the_culprit_from_inside_its_container() -> Result<()> {
    let lab = lab_with_image()?;
    require_full_findings(&lab, &agent(&lab, &[], &[])?)
}
