//! The evidence about a daemon's own work on a container: its record of the exit and, for CRI-O,
//! the runtimes that it runs.

use super::{Examiner, MOST_PROCESSES};
use crate::inspect::layout::crio;
use crate::inspect::{containerd, processes};
use termtrace_core::model::evidence::{Helper, PodState, Subject};
use termtrace_core::model::identity::Identity;
use termtrace_core::model::observation::Verb;

impl Examiner<'_> {
    /// Sorts the containers that have gone by whether their daemon has that on record.
    pub(super) fn add_records(
        &self,
        subject: &Subject,
        present: &[&Identity],
        state: &mut PodState,
    ) {
        let absent = subject.containers.iter().filter(|known| !present.contains(known));
        state.absent = Some(absent.clone().map(|known| known.id.clone()).collect());
        for known in absent {
            if !known.runtime_kind().is_crio() {
                let is_running =
                    |folder| containerd::is_recorded_as_running(self.root, folder, &known.id);
                if self.containerd_root().is_some_and(is_running) {
                    state.unrecorded.push(known.id.clone());
                }
            } else if crio::awaits_its_record(self.root, known)
                || state.runtime_for(&known.id, &[Verb::State]).is_some()
            {
                state.unrecorded.push(known.id.clone());
            } else {
                state.recorded.push(known.id.clone());
            }
        }
    }

    /// CRI-O runs the runtime itself, for all but a container's creation.
    pub(super) fn runtimes_of_crio(&self, subject: &Subject) -> Vec<Helper> {
        if !subject.containers.iter().any(|known| known.runtime_kind().is_crio()) {
            return Vec::new();
        }
        let all = self.children_of_crio.get_or_init(|| {
            let children = self.daemon.into_iter().flat_map(|daemon| self.table.children(daemon));
            children.map(processes::helper).collect()
        });
        let is_its_own = |runtime: &&Helper| {
            let Some(command) = &runtime.command else { return false };
            subject.containers.iter().any(|known| known.id == command.container)
        };
        all.iter().filter(is_its_own).take(MOST_PROCESSES).cloned().collect()
    }
}
