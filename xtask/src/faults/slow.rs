//! Teardowns that are slow for a few seconds and then end by themselves, each for another reason.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{actor, healthy, idler, let_it_age, pod_running, until};
use crate::lab::{ContainerSpec, Lab, Pod, PodSpec, VolumeKind};
use crate::tracer::{Tracer, patience};

/// Makes a pod of this name that is ready to be deleted.
pub type Maker = fn(&Lab, &str) -> Result<Slow>;

/// A pod whose teardown will be slow, and who must get the blame.
pub struct Slow {
    pub pod: Pod,
    pub step: &'static str,
    /// Fields of the culprit.
    pub culprit: Value,
    /// Words of the wait's summary.
    pub words: &'static str,
    is_emulated: bool,
}

impl Slow {
    pub fn new(pod: Pod, step: &'static str, culprit: Value, words: &'static str) -> Self {
        Self { pod, step, culprit, words, is_emulated: false }
    }

    /// Under emulation, one sample uses up a step's budget. So the share is of the time that was sampled.
    pub fn in_a_guest(self) -> Self {
        Self { is_emulated: true, ..self }
    }

    pub fn of_init(pod: Pod, step: &'static str, words: &'static str) -> Self {
        let culprit = json!({"pid": pod.containers[0].pid});
        Self::new(pod, step, culprit, words)
    }

    /// The slow step's duration in seconds, and the share of it that the right culprit gets.
    pub fn verify(&self, teardown: &Value) -> Result<(f64, f64)> {
        let time = |of: &Value| of["duration_ms"].as_f64().unwrap_or(0.0);
        let steps = teardown["steps"].as_array().into_iter().flatten();
        let own = steps.filter(|step| step["name"] == self.step);
        let step = own.max_by(|a, b| time(a).total_cmp(&time(b))).context("it has no such step")?;
        let waits = step["waits"].as_array().context("it has no waits")?;
        let is_right = |wait: &&Value| {
            let mut fields = self.culprit.as_object().into_iter().flatten();
            fields.all(|(field, value)| wait["culprit"][field] == *value)
        };
        let counts = |wait: &&Value| !self.is_emulated || wait["summary"] != "not sampled";
        let share = waits.iter().filter(is_right).map(time).sum::<f64>()
            / waits.iter().filter(counts).map(time).sum::<f64>();
        let says_why = |wait: &Value| wait["summary"].to_string().contains(self.words);
        ensure!(
            time(step) >= 1000.0 && share >= 0.8 && waits.iter().filter(is_right).any(says_why),
            "expected {} with {:?}, which has {share:.2} of {step:#}",
            self.culprit,
            self.words
        );
        let all: f64 = waits.iter().map(time).sum();
        ensure!((all - time(step)).abs() < 0.1, "the waits do not add up: {step:#}");
        Ok((time(step) / 1000.0, share))
    }
}

/// Deletes the pods side by side. It also checks that the recording replays to the same waits.
pub fn check(lab: &Lab, tracer: Tracer, kinds: &[(&str, Maker)]) -> Result<()> {
    let all = kinds.iter().map(|(name, make)| make(lab, name)).collect::<Result<Vec<Slow>>>()?;
    let deletions: Vec<_> = all.iter().map(|slow| lab.delete_pod(&slow.pod)).collect();
    for (slow, deletion) in all.iter().zip(deletions) {
        deletion.wait(patience())?;
        let name = &slow.pod.name;
        let (seconds, share) =
            slow.verify(&tracer.teardown(&slow.pod)?).with_context(|| name.clone())?;
        println!(
            "{name}: its culprit has {:.0}% of {} for {seconds:.1} s",
            100.0 * share,
            slow.step
        );
    }
    tracer.stop().map(drop)
}

/// Runs `script` three seconds after `condition` has come true.
fn soon_after(lab: &Lab, condition: &str, script: &str) -> Result<()> {
    lab.spawn(&format!("until {condition}; do sleep 0.1; done; sleep 3; {script}")).map(drop)
}

fn gone(path: &std::path::Path) -> String {
    format!("[ ! -e {} ]", path.display())
}

fn has_exited(pid: u32) -> String {
    format!("! grep -qs VmSize /proc/{pid}/status")
}

/// A pod whose first process is a shell, once that has a child.
pub fn shell(lab: &Lab, name: &str, grace: u32, script: &str) -> Result<Pod> {
    let app = ContainerSpec::new("app", &["sh", "-c", script]);
    let pod = lab.run_pod(&PodSpec::new(name).grace(grace).container(app))?;
    until(lab, &format!("grep -q . /proc/{0}/task/{0}/children", pod.containers[0].pid))?;
    let_it_age();
    Ok(pod)
}

pub fn sleeping_drain(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&pod_running(name, &["drain", "1.2"]))?;
    Ok(Slow::of_init(pod, "grace", "took SIGTERM, and sleeps on a timer"))
}

/// On a loaded machine it waits for a CPU, and otherwise is busy on one.
pub fn busy_shutdown(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&pod_running(name, &["act", "on-term", "spin:2"]))?;
    Ok(Slow::of_init(pod, "grace", " a CPU"))
}

pub fn shell_as_init(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = shell(lab, name, 3, "sleep 1000; true")?;
    Ok(Slow::of_init(pod, "grace", "sh is PID 1 and has no handler for SIGTERM"))
}

pub fn signal_not_passed_on(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = shell(lab, name, 3, "trap exit TERM; lab-helper act name:worker pause; true")?;
    Ok(Slow::new(pod, "grace", json!({"name": "worker"}), "never got SIGTERM"))
}

pub fn shutdown_script(lab: &Lab, name: &str) -> Result<Slow> {
    let script = "trap 'lab-helper act name:flush sleep:3; exit' TERM; sleep 1000 & wait";
    let pod = shell(lab, name, 30, script)?;
    Ok(Slow::new(pod, "grace", json!({"name": "flush"}), "waits for its child flush"))
}

/// The shell waits for the server alone. Its logger and a younger helper never get the signal.
pub fn server_among_helpers(lab: &Lab, name: &str) -> Result<Slow> {
    let script = "exec > >(lab-helper act name:logger pause); \
        lab-helper act name:server on-term sleep:3 & server=$!; sleep 1000 & \
        trap 'kill $server; wait $server; exit' TERM; wait $server";
    let pod = shell(lab, name, 30, script)?;
    Ok(Slow::new(pod, "grace", json!({"name": "server"}), "sleeps on a timer (likely)"))
}

pub fn slow_server(lab: &Lab, name: &str) -> Result<Slow> {
    let server = actor(lab, "listen-tcp:7001", "registry", "take-request sleep:3")?;
    let spec = pod_running(name, &["act", "on-term", "call-tcp:epoll:7001"]).host_network();
    Ok(Slow::new(lab.run_pod(&spec)?, "grace", json!({"pid": server}), "127.0.0.1:7001"))
}

pub fn slow_runtime(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&healthy(name))?;
    let script = r#"case "$*" in *" delete "*) sleep 2.5 ;; esac"#;
    lab.sabotage_runtime(&pod.containers[0].id, script)?;
    Ok(Slow::new(pod, "delete", json!({"name": "sleep"}), "waits for its child sleep"))
}

/// It is stopped once it has sent the stop signal, and so is late to report the exit.
pub fn stopped_shim(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&pod_running(name, &["act", "on-term", "sleep:0.2"]))?;
    let (shim, app) = (pod.shim_pid, &pod.containers[0]);
    let script = format!(r#"case "$*" in *" kill {} 15") kill -STOP {shim} ;; esac"#, app.id);
    lab.sabotage_runtime(&app.id, &script)?;
    soon_after(lab, &has_exited(app.pid), &format!("kill -CONT {shim}"))?;
    Ok(Slow::new(pod, "report", json!({"pid": shim}), "is stopped"))
}

pub fn output_held_open(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&healthy(name))?;
    let init = pod.containers[0].pid;
    let holder = idler(lab, &format!("exec 7> /proc/{init}/fd/1"))?;
    soon_after(lab, &has_exited(init), &format!("kill {holder}"))?;
    Ok(Slow::new(pod, "delete", json!({"pid": holder}), "stdio-held-open"))
}

pub fn stopped_network_agent(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&healthy(name))?;
    let agent = actor(lab, "listen-unix:/run/agent.sock", "net-agent", "stop")?;
    let helper = crate::tools::sibling("lab-helper")?;
    let call = format!("{} act name:calico call-unix:epoll:/run/agent.sock", helper.display());
    lab.sabotage_cni(&pod.sandbox_id, &format!("touch /run/{name}; {call}"))?;
    soon_after(lab, &format!("[ -e /run/{name} ]"), &format!("kill -CONT {agent}"))?;
    Ok(Slow::new(pod, "network", json!({"pid": agent}), "net-agent, which is stopped"))
}

/// The real `bridge` runs the real `host-local`. The lock holds up every pod of the lab.
pub fn held_address_lock(lab: &Lab, name: &str) -> Result<Slow> {
    let pod = lab.run_pod(&healthy(name))?;
    let holder = idler(lab, "exec 7< /var/lib/cni/networks/lab/lock && flock 7")?;
    soon_after(lab, &has_exited(pod.sandbox_pid), &format!("kill {holder}"))?;
    Ok(Slow::new(pod, "network", json!({"pid": holder}), "host-local, which waits for a file lock"))
}

pub fn busy_volume(lab: &Lab, name: &str) -> Result<Slow> {
    let spec = healthy(name).volume("data", "kubernetes.io~empty-dir", VolumeKind::Tmpfs);
    let pod = lab.run_pod(&spec)?;
    let holder = idler(lab, &format!("cd {}", pod.volumes[0].display()))?;
    let netns = pod.netns.as_ref().context("it has no netns")?;
    soon_after(lab, &gone(netns), &format!("kill {holder}"))?;
    Ok(Slow::new(pod, "volumes", json!({"pid": holder}), "volume-busy"))
}
