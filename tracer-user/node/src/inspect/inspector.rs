//! Answers the core's requests for evidence, and keeps what one look can hand on to the next.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use super::examine::Examiner;
use super::holders::Search;
use super::logs::Logs;
use super::procfs::{self, Table};
use super::root::Root;
use super::{Member, Runtimes, hangs, health};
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

    /// The first reading of a log takes longer than a finding waits for its evidence.
    pub fn read_the_logs(&mut self) {
        let runtimes = Runtimes::running();
        for node in runtimes.nodes() {
            if let Some(root) = runtimes.root(node) {
                refresh(self.logs.entry(node).or_default(), &runtimes, node, root);
            }
        }
    }

    /// Does a share of the work that the last look has left. False if there is none.
    pub fn go_on(&mut self) -> bool {
        self.search.get_mut().go_on()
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
            let node_of = |subject: &Subject| runtimes.node_of_pod(&subject.sandbox);
            let node = node_of(first);
            let daemon_of = |subject: &Subject| runtimes.daemon_of(subject).map(|it| it.pid);
            let (root, daemon) = (runtimes.root(node), daemon_of(first));
            let mut examiner = None;
            if let Some(root) = root {
                if !first.is_urgent && at >= self.pressure_measured + SHARED_FOR {
                    self.pressure_measured = at;
                    let pressure = health::pressure(root, daemon, &table);
                    if pressure.shortage().is_some() {
                        answer(Observation { at, event: Event::Pressure(pressure) });
                    }
                }
                self.logs.retain(|known, _| nodes.contains(known));
                let logs = self.logs.entry(node).or_default();
                if !first.is_urgent {
                    refresh(logs, &runtimes, node, root);
                }
                examiner = Examiner::new(&table, &runtimes, first, &self.search, logs);
            }

            let until = clock::now() + SHARED_FOR;
            while let [subject, rest @ ..] = subjects
                && (node_of(subject), subject.is_urgent) == (node, first.is_urgent)
                && (std::ptr::eq(subject, first) || daemon_of(subject) == daemon)
            {
                let state = match &examiner {
                    Some(examiner) => examine_one(examiner, subject),
                    None => nothing_of(subject, root.is_some()),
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

/// Where something could not be read, things only seemed absent.
fn examine_one(examiner: &Examiner, subject: &Subject) -> PodState {
    let state = examiner.pod(subject);
    let gaps = hangs::take_refusals();
    // Everything is read through one process, which may have gone.
    if gaps.is_empty() && procfs::namespace(examiner.root.pid, "mnt").is_some() {
        return state;
    }
    PodState { gaps, ..nothing_of(subject, true) }
}

fn nothing_of(subject: &Subject, unreadable: bool) -> PodState {
    PodState { sandbox: subject.sandbox.id.clone(), unreadable, ..PodState::default() }
}

fn refresh(logs: &mut Logs, runtimes: &Runtimes, node: u64, root: Root) {
    let pid = |member: &Member| member.pid;
    logs.refresh(root, runtimes.daemon(node).map(pid), runtimes.kubelet(root).map(pid));
}
