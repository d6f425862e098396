//! Answers the core's requests for evidence, and keeps what one look can hand on to the next.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::examine::Examiner;
use super::holders::Search;
use super::logs::Logs;
use super::procfs::{self, Table};
use super::{Runtimes, health};
use crate::clock;
use termtrace_core::model::evidence::{PodState, Subject};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::{Nanos, SECOND};

/// Pods share one reading of the processes and the mounts until it is this old.
const SHARED_FOR: Nanos = SECOND;

pub struct Inspector {
    search: RefCell<Search>,
    /// By the mount namespace of each runtime.
    logs: BTreeMap<u64, Logs>,
    pressure_measured: Nanos,
}

impl Inspector {
    /// `search_limit` is the time that one look may spend in searching for holders.
    pub fn new(search_limit: Duration) -> Self {
        Self {
            search: RefCell::new(Search::new(search_limit)),
            logs: BTreeMap::new(),
            pressure_measured: 0,
        }
    }

    /// Frees what is only of use while pods are stuck.
    pub fn rest(&mut self) {
        self.search.get_mut().forget();
    }

    /// One look at these pods. Each answer goes out as soon as it is there, stamped with the start
    /// of its reading: whatever happened later may be missing from it.
    pub fn examine(&mut self, mut subjects: &[Subject], mut answer: impl FnMut(Observation)) {
        self.search.get_mut().begin_look();
        while let [first, ..] = subjects {
            let at = clock::now();
            let table = Table::read();
            let runtimes = Runtimes::find(&table);
            let nodes = runtimes.nodes();
            // A pod that only the API knows has no mount namespace.
            let node_of = |subject: &Subject| match subject.sandbox.mount_ns {
                0 => nodes.first().copied().unwrap_or(0),
                inode => inode,
            };
            let node = node_of(first);
            let root = runtimes.root(node);
            let mut examiner = None;
            if let Some(root) = root {
                let daemon = runtimes.daemon(node).map(|daemon| daemon.pid);
                if at >= self.pressure_measured + SHARED_FOR {
                    self.pressure_measured = at;
                    let pressure = health::pressure(root, daemon);
                    if pressure.shortage().is_some() {
                        answer(Observation { at, event: Event::Pressure(pressure) });
                    }
                }
                self.logs.retain(|known, _| nodes.contains(known));
                let logs = self.logs.entry(node).or_default();
                logs.refresh(root, daemon, runtimes.kubelet(root).map(|kubelet| kubelet.pid));
                examiner = Examiner::new(&table, &runtimes, root, node, &self.search, logs);
            }

            let until = clock::now() + SHARED_FOR;
            while let [subject, rest @ ..] = subjects
                && node_of(subject) == node
            {
                let sandbox = subject.sandbox.id.clone();
                let state = match &examiner {
                    Some(examiner) => {
                        let state = examiner.pod(subject);
                        // Everything is read through one process: if that has gone, things only seemed absent.
                        PodState {
                            unreadable: procfs::namespace(examiner.root.pid, "mnt").is_none(),
                            ..state
                        }
                    }
                    None => PodState { sandbox, unreadable: root.is_some(), ..PodState::default() },
                };
                answer(Observation { at, event: Event::Evidence(Box::new(state)) });
                subjects = rest;
                if clock::now() > until {
                    break;
                }
            }
        }
    }
}
