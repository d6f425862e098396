//! From a late step and the evidence to a cause, its culprit and a remedy. Pure.

mod case;
mod crio;
mod daemons;
mod delete;
pub mod finalizers;
mod forced;
mod kill;
mod kubelet;
mod network;
mod tasks;
mod unknown;
mod volumes;

use crate::model::cause::Cause;
use crate::model::report::Diagnosis;
pub use case::Case;
pub use forced::{forced, prestop_hang};

type Rule = fn(&Case) -> Option<Diagnosis>;

/// Deepest cause first: a shim that waits for a runtime that waits for a blocked task is only
/// the messenger.
const CONTAINERD_RULES: &[Rule] = &[
    tasks::frozen_cgroup,
    tasks::uninterruptible_task,
    tasks::unreaped_zombie,
    delete::rootfs_sync_slow,
    daemons::stopped_shim,
    delete::threaded_cgroup,
    delete::rootfs_busy,
    delete::cgroup_busy,
    delete::stdio_held_open,
    network::cni_del_blocked,
    daemons::waiting_shim,
    daemons::stalled_containerd,
    kill::kill_error,
    kill::kill_misdirected,
    daemons::exit_not_reported,
    daemons::idle_containerd,
];

/// Tried after those of either runtime.
const SHARED_RULES: &[Rule] = &[
    network::covered_netns,
    network::cni_del_error,
    volumes::leftover_mount,
    volumes::volume_unmount_hang,
    volumes::volume_busy,
    volumes::node_plugin_error,
    finalizers::finalizer_held,
    kubelet::stalled_kubelet,
    kubelet::idle_kubelet,
];

pub fn stuck(case: &Case) -> Diagnosis {
    let rules = if case.pod.is_crios() { crio::RULES } else { CONTAINERD_RULES };
    let mut diagnosis = rules
        .iter()
        .chain(SHARED_RULES)
        .find_map(|rule| rule(case))
        .unwrap_or_else(|| unknown::unknown(case));
    diagnosis.evidence.extend(case.state.gaps.iter().cloned());
    diagnosis
}

impl Diagnosis {
    fn new(cause: Cause, summary: String, remedy: String) -> Self {
        Self {
            cause,
            summary,
            remedy,
            evidence: Vec::new(),
            candidates: Vec::new(),
            is_indirect: false,
        }
    }

    fn by_elimination(self) -> Self {
        Self { is_indirect: true, ..self }
    }

    fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }
}

/// A word that is safe to paste into a shell. A workload names its own cgroups and mounts.
fn quoted(word: &str) -> String {
    if !word.chars().any(char::is_control) {
        return shlex::try_quote(word).map_or_else(|_| "''".into(), Into::into);
    }
    // A terminal would act on a control character even inside quotes.
    let escaped: String = word
        .bytes()
        .map(|byte| match byte {
            b' '..=b'~' if byte != b'\'' && byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        })
        .collect();
    format!("$'{escaped}'")
}

fn all_quoted(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_a_quoted_name_back_unchanged() {
        for name in ["/plain/path", "a b", "$(id)`id`;x", "it's", "new\nline\u{1b}[2J'\\", "é"] {
            let word = quoted(name);
            assert!(!word.chars().any(char::is_control), "{word}");
            let echoed = std::process::Command::new("bash")
                .args(["-c", &format!("printf %s {word}")])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8(echoed.stdout).unwrap(), name);
        }
    }
}
