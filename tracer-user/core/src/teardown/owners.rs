//! Which container or pod each process belongs to, since the kernel's events name only a pid.

use std::collections::{HashMap, VecDeque};

use crate::facts::{Container, Pod};
use crate::model::Pid;
use crate::model::observation::Event;
use crate::model::time::Nanos;

/// Events about first processes whose container is not known yet. The oldest makes room.
const MOST_UNCLAIMED: usize = 256;

/// A process's part in a teardown. Pods go by their sandbox's id.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// A container's first process.
    Init {
        container: String,
    },
    Runtime {
        container: String,
    },
    Shim {
        pod: String,
    },
    Plugin {
        pod: String,
    },
    Unmount {
        pod: String,
    },
}

/// An entry goes when its process exits, or with its container or pod.
#[derive(Default)]
pub struct Owners {
    by_pid: HashMap<Pid, Owner>,
    /// The containers whose first process has gone, by its pid. An entry goes with its container.
    former_inits: HashMap<Pid, String>,
    unclaimed: VecDeque<(Nanos, Pid, Event)>,
}

impl Owners {
    pub fn get(&self, pid: Pid) -> Option<&Owner> {
        self.by_pid.get(&pid)
    }

    pub fn insert(&mut self, pid: Pid, owner: Owner) {
        self.by_pid.insert(pid, owner);
    }

    pub fn remove(&mut self, pid: Pid) -> Option<Owner> {
        self.by_pid.remove(&pid)
    }

    pub fn on_init_gone(&mut self, pid: Pid) {
        if let Some(Owner::Init { container }) = self.remove(pid) {
            self.former_inits.insert(pid, container);
        }
    }

    /// The container whose first process has this pid, and then the last one whose had.
    pub fn containers_of(&self, pid: Pid) -> impl Iterator<Item = &str> {
        let present = match self.get(pid) {
            Some(Owner::Init { container }) => Some(container),
            _ => None,
        };
        present.into_iter().chain(self.former_inits.get(&pid)).map(String::as_str)
    }

    /// Pids are reused, so an entry goes only if it is still this owner's.
    pub fn release(&mut self, pid: Pid, owner: &Owner) {
        if self.get(pid) == Some(owner) {
            self.remove(pid);
        }
    }

    pub fn release_container(&mut self, id: &str, container: &Container) {
        if let Some(pid) = container.pid() {
            self.release(pid, &Owner::Init { container: id.into() });
            if self.former_inits.get(&pid).is_some_and(|former| former == id) {
                self.former_inits.remove(&pid);
            }
        }
        for run in container.runs.iter() {
            self.release(run.pid, &Owner::Runtime { container: id.into() });
        }
    }

    /// Releases the processes of the pod as a whole, and not those of its containers.
    pub fn release_pod(&mut self, key: &str, pod: &Pod) {
        for (pid, _) in pod.shims() {
            self.release(pid, &Owner::Shim { pod: key.into() });
        }
        for run in pod.plugins.iter() {
            self.release(run.pid, &Owner::Plugin { pod: key.into() });
        }
        for run in pod.unmounts.iter() {
            self.release(run.pid, &Owner::Unmount { pod: key.into() });
        }
    }

    /// In a nested pid namespace, only the bundle says whose a process is, and reading it takes time.
    pub fn keep_unclaimed(&mut self, at: Nanos, pid: Pid, event: &Event) {
        if self.unclaimed.len() == MOST_UNCLAIMED {
            self.unclaimed.pop_front();
        }
        self.unclaimed.push_back((at, pid, event.clone()));
    }

    /// Takes the events that were kept about this process. Those from before `since` are about an
    /// earlier process with the same pid.
    pub fn claim(&mut self, pid: Pid, since: Nanos) -> Vec<(Nanos, Event)> {
        let mut claimed = Vec::new();
        self.unclaimed.retain(|(at, subject, event)| {
            let is_its_own = *subject == pid && *at >= since;
            if is_its_own {
                claimed.push((*at, event.clone()));
            }
            !is_its_own
        });
        claimed
    }
}
