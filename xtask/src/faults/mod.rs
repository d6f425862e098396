//! Real faults, one for each cause. Each makes a pod, breaks something and deletes the pod.

mod baseline;
pub mod chains;
mod check;
mod containers;
pub mod crio;
mod crowds;
mod daemons;
mod launches;
pub mod machine;
mod remains;
mod shortages;
pub mod slow;
mod waits;

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::lab::{ContainerSpec, Lab, Pod, PodSpec};
pub use baseline::{EVERY_STEP, clean_and_forced};
pub use check::{check, foresee};
pub use containers::*;
pub use crowds::*;
pub use daemons::*;
pub use launches::*;
pub use remains::*;
pub use shortages::*;
pub use waits::*;

/// Makes a fault in a pod of this name.
pub type Maker = fn(&Lab, &str) -> Result<Fault>;

type Lift = Box<dyn Fn(&Lab) -> Result<()> + Send + Sync>;

/// A pod whose deletion hangs, and what termtrace must say of it.
pub struct Fault {
    pub pod: Pod,
    pub step: &'static str,
    pub cause: &'static str,
    pub container: Option<&'static str>,
    /// Text that the finding must hold: a pid, a path, the runtime's words.
    pub culprits: Vec<String>,
    /// Fields that its `culprit` must have, proven. With null, it may be any or only likely.
    pub blamed: Value,
    /// Who must be quoted, and words of that quote.
    pub quote: Option<(&'static str, &'static str)>,
    /// Words of the first command, which must then free the pod.
    pub command: Option<String>,
    /// False if only a retry shows the cause, so that a late comer needs `why --wait`.
    pub leaves_state: bool,
    pub lift: Lift,
}

impl Fault {
    /// Deletes the pod. A call that hangs is made again after a few seconds, not the kubelet's two minutes.
    fn deleting(lab: &Lab, pod: Pod, step: &'static str, cause: &'static str) -> Self {
        let retry = Duration::from_secs(if crate::guest::in_guest() { 40 } else { 12 });
        lab.delete_pod_retrying(&pod, if step == "network" { Duration::MAX } else { retry });
        Self::of(pod, step, cause)
    }

    fn of(pod: Pod, step: &'static str, cause: &'static str) -> Self {
        let is_pods_step = matches!(step, "network" | "volumes" | "pod-cgroup");
        Self {
            pod,
            step,
            cause,
            container: (!is_pods_step).then_some("app"),
            culprits: Vec::new(),
            blamed: Value::Null,
            quote: None,
            command: None,
            leaves_state: true,
            lift: Box::new(|_| Ok(())),
        }
    }

    fn naming<const N: usize>(self, culprits: [String; N]) -> Self {
        Self { culprits: culprits.into(), ..self }
    }

    fn blaming(self, blamed: Value) -> Self {
        Self { blamed, ..self }
    }

    fn quoting(self, from: &'static str, words: &'static str) -> Self {
        Self { quote: Some((from, words)), ..self }
    }

    /// For a fault that only the finding's own command lifts.
    fn fixed_by(self, words: String) -> Self {
        Self { command: Some(words), ..self.lifted_with(|_| bail!("only its command lifts it")) }
    }

    fn lifted_by(self, script: String) -> Self {
        self.lifted_with(move |lab| lab.sh(&script).map(drop))
    }

    fn lifted_with(self, lift: impl Fn(&Lab) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { lift: Box::new(lift), ..self }
    }

    fn leaving_no_state(self) -> Self {
        Self { leaves_state: false, ..self }
    }
}

/// A pod with one container, `app`, that runs `lab-helper` in this mode.
pub fn pod_running(name: &str, mode: &[&str]) -> PodSpec {
    PodSpec::new(name).container(ContainerSpec::new("app", &[&["lab-helper"], mode].concat()))
}

/// A pod that stops cleanly, unless something is done to it.
pub fn healthy(name: &str) -> PodSpec {
    pod_running(name, &["clean"])
}

fn pid(number: u32) -> String {
    format!("pid {number}")
}

/// Starts a process on the node that runs `prepare` and then idles, and waits for that.
pub fn idler(lab: &Lab, prepare: &str) -> Result<u32> {
    let pid = lab.spawn(&format!("{prepare} && exec sleep 9999"))?;
    until(lab, &format!("grep -qx sleep /proc/{pid}/comm"))?;
    let_it_age();
    Ok(pid)
}

/// Starts `lab-helper act` on the node. It does the actions `before`, takes this name, which is
/// waited for, and does those `after`.
pub fn actor(lab: &Lab, before: &str, name: &str, after: &str) -> Result<u32> {
    let helper = crate::tools::sibling("lab-helper")?;
    let pid = lab.spawn(&format!("exec {} act {before} name:{name} {after}", helper.display()))?;
    until(lab, &format!("grep -qx {name} /proc/{pid}/comm"))?;
    let_it_age();
    Ok(pid)
}

/// A process that starts within a few of the kernel's ticks of a step counts as started for it.
pub fn let_it_age() {
    std::thread::sleep(Duration::from_millis(150));
}

/// Waits until a command succeeds on the node.
pub fn until(lab: &Lab, condition: &str) -> Result<String> {
    crate::lab::wait_for(condition, crate::tracer::patience(), || lab.sh(condition))
}
