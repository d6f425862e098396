//! The chart's capabilities are enough, and what is lost without one.

use anyhow::Result;
use serde_json::Value;
use xtask::dist;
use xtask::faults::{self, healthy, until};
use xtask::lab::{Lab, VolumeKind};

use super::agent::Agent;
use super::chart::capabilities;

/// As in its pod: root with only these capabilities, in a network namespace of its own.
fn agent_with(lab: &Lab, capabilities: &[String]) -> Result<Agent> {
    let kept: String = capabilities.iter().map(|name| format!(",+{name}").to_lowercase()).collect();
    let mut command = lab.command("unshare");
    command.args(["--net", "sh", "-ec", r#"busybox ip link set lo up; exec setpriv "$@""#, "sh"]);
    command.args(["--inh-caps=-all", &format!("--bounding-set=-all{kept}")]);
    command.arg(dist::find()?.binary);
    Agent::start(command)
}

fn without(dropped: &str) -> Result<Vec<String>> {
    Ok(capabilities()?.into_iter().filter(|name| name != dropped).collect())
}

fn counts_unread_bytes(finding: &Value) -> bool {
    let mut evidence = finding["evidence"].as_array().into_iter().flatten().flat_map(Value::as_str);
    evidence.any(|line| line.contains("bytes of requests are unread") && !line.starts_with("0 "))
}

/// Between them, these faults need the node's root, its processes and its network namespace.
pub fn require_full_findings(lab: &Lab, agent: &Agent) -> Result<()> {
    for fault in [faults::threaded_cgroup(lab, "threaded")?, faults::volume_busy(lab, "volume")?] {
        fault.verify(&agent.stuck(&fault.pod)?)?;
    }
    let fault = faults::stopped_shim(lab, "shim")?;
    let finding = agent.stuck(&fault.pod)?;
    assert!(counts_unread_bytes(&finding), "{finding:#}");
    fault.verify(&finding)
}

#[test]
fn the_charts_list_gives_the_cause_and_the_culprit() -> Result<()> {
    let lab = Lab::start()?;
    let agent = agent_with(&lab, &capabilities()?)?;
    require_full_findings(&lab, &agent)
}

#[test]
fn bpf_and_perfmon_name_a_stopped_shim_but_not_its_unread_bytes() -> Result<()> {
    let lab = Lab::start()?;
    let lesser = [without("SYS_ADMIN")?, vec!["BPF".into(), "PERFMON".into()]].concat();
    let agent = agent_with(&lab, &lesser)?;
    let mut fault = faults::stopped_shim(&lab, "shim")?;
    let finding = agent.stuck(&fault.pod)?;
    fault.culprits.retain(|culprit| culprit != "unread");
    fault.verify(&finding)?;
    assert!(!counts_unread_bytes(&finding), "{finding:#}");
    Ok(())
}

#[test]
fn only_dac_read_search_shows_another_users_descriptor() -> Result<()> {
    let lab = Lab::start()?;
    let full = agent_with(&lab, &capabilities()?)?;
    let lesser = agent_with(&lab, &without("DAC_READ_SEARCH")?)?;
    let pod =
        lab.run_pod(&healthy("web").volume("data", "kubernetes.io~projected", VolumeKind::Tmpfs))?;
    let holder = lab.spawn(&format!(
        "exec setpriv --reuid=1000 --regid=1000 --clear-groups sleep 9999 7< {}",
        pod.volumes[0].display()
    ))?;
    until(&lab, &format!("grep -qx sleep /proc/{holder}/comm"))?;
    lab.delete_pod(&pod);

    let culprit = format!("sleep (pid {holder})");
    let (full, lesser) = (full.stuck(&pod)?, lesser.stuck(&pod)?);
    assert!(full["cause"] == "volume-busy" && full.to_string().contains(&culprit), "{full:#}");
    assert!(!lesser.to_string().contains(&culprit), "{lesser:#}");
    Ok(())
}
