//! The evidence about a pod whose containers have gone: its network, volumes and cgroup.

use super::Examiner;
use crate::inspect::layout::crio;
use crate::inspect::procfs::Status;
use crate::inspect::runtimes::SHIMS;
use crate::inspect::{bundle, cni, kubelet_work, processes, volumes};
use termtrace_core::model::evidence::{Helper, PodState, Subject};
use termtrace_core::model::identity::Identity;
use termtrace_core::model::{Pid, names};

impl Examiner<'_> {
    pub(super) fn add_remains(&self, subject: &Subject, state: &mut PodState) {
        let sandbox = &subject.sandbox;
        let is_done_with = |known: &Identity| {
            known.is_sandbox()
                && known.runtime_kind().is_crio()
                && crio::has_stopped(self.root, known)
        };
        if let Some(path) = &sandbox.netns
            && !subject.containers.iter().any(is_done_with)
        {
            state.netns =
                self.mounts.at_netns(path).map(|entry| self.mounts.describe(entry)).collect();
        }
        let own = |all: &[(String, Pid)]| -> Vec<Helper> {
            let own = all.iter().filter(|(id, _)| *id == sandbox.id);
            own.filter_map(|(_, pid)| self.table.get(*pid)).map(processes::helper).collect()
        };
        state.plugins = own(self.plugins());
        if state.plugins.is_empty() && !state.netns.is_empty() {
            state.plugins = own(self.left_by_plugins());
        }
        let damaged = cni::damaged(self.root, |file| file.contains(&sandbox.id));
        state.damaged_results = damaged.into_iter().map(|(_, path)| path).collect();
        let attachments = cni::attachments(self.root, |file| file.contains(&sandbox.id));
        state.plugins_pending =
            attachments.into_iter().flat_map(|attachment| attachment.plugins).collect();
        state.volumes = if state.plugins.is_empty() {
            volumes::describe(self, &sandbox.pod.uid)
        } else {
            // The kubelet turns to them only after the network, so who holds them is not searched for.
            volumes::outline(&self.mounts, &sandbox.pod.uid)
        };
        state.kubelet_work = kubelet_work::describe(self, sandbox);
        state.cgroup = sandbox.cgroup.as_deref().and_then(|path| self.cgroup(path));
        let is_of_another_sandbox =
            |id: &str| id != sandbox.id && subject.containers.iter().all(|known| known.id != id);
        let runs_in = |child: &String| {
            self.root.text(&format!("{child}/cgroup.procs")).is_some_and(|pids| !pids.is_empty())
        };
        let mut children = state.cgroup.iter().flat_map(|cgroup| &cgroup.children);
        state.superseded = children.any(|child| {
            names::container_id(names::file_name(child))
                .is_some_and(|id| is_of_another_sandbox(id) && self.has_shim(id))
                && runs_in(child)
        });
    }

    fn has_shim(&self, id: &str) -> bool {
        let mut shims = self.table.all().filter(|status| SHIMS.contains(&status.name.as_str()));
        shims.any(|shim| {
            bundle::of_shim(shim.pid).is_some_and(|path| bundle::container_of(&path) == id)
        })
    }

    fn plugins(&self) -> &[(String, Pid)] {
        self.plugins.get_or_init(|| {
            let children = self.daemon.into_iter().flat_map(|daemon| self.table.children(daemon));
            in_del(children)
        })
    }

    /// What plugins have left running with their output open. This reads every process.
    fn left_by_plugins(&self) -> &[(String, Pid)] {
        self.left_by_plugins.get_or_init(|| match self.daemon {
            Some(daemon) => in_del(cni::output_holders(self.table, daemon).into_iter()),
            None => Vec::new(),
        })
    }
}

/// Those that run for a CNI DEL, each with its sandbox.
fn in_del<'a>(processes: impl Iterator<Item = &'a Status>) -> Vec<(String, Pid)> {
    let commands = processes.filter_map(|status| Some((cni::running(status)?.0, status)));
    let deleting = commands.filter(|(command, _)| command.deleting);
    deleting.map(|(command, status)| (command.sandbox, status.pid)).collect()
}
