//! Answers the core's requests for samples, within a share of one CPU for the whole node.

use std::cell::RefCell;
use std::time::Duration;

use super::cgroups::Cgroups;
use super::examine::Examiner;
use super::holders::Search;
use super::logs::Logs;
use super::procfs::{self, Table};
use super::sockets::Sockets;
use super::waits::{self, Sampling};
use super::{Runtimes, hangs};
use crate::clock;
use termtrace_core::model::Pid;
use termtrace_core::model::evidence::{PodState, Subject};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::sample::{Origin, Sample, SampleRequest};
use termtrace_core::model::time::{MILLISECOND, Nanos};

/// Each nanosecond of CPU time is paid for by this many of wall time, which makes 50 millicores.
const WAIT_PER_COST: Nanos = 20;
/// So much may be spent at once after a quiet time, as on the first samples of a drain.
const CREDIT: Nanos = 500 * MILLISECOND;
/// Longer than the usual period of a CPU quota.
const BETWEEN_READINGS: Duration = Duration::from_millis(120);
const SEARCH_LIMIT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Sampler {
    sampling: Sampling,
    /// No sample is taken until those before it have been paid for.
    paid_at: Nanos,
}

impl Sampler {
    /// Frees what is only of use while steps are slow.
    pub fn rest(&mut self) {
        self.sampling = Sampling::default();
    }

    /// Takes the samples that were asked for together. It says how many samples and close looks
    /// it could not afford.
    pub fn sample(
        &mut self,
        runtimes: &Runtimes,
        requests: &[SampleRequest],
        mut answer: impl FnMut(Observation),
    ) -> u64 {
        let (mut unaffordable, mut again, mut close_look) = (0, Vec::new(), CloseLook::default());
        let mut unaffordable_looks = 0;
        let mut finish = |this: &mut Self, request: &SampleRequest, at, mut sample: Sample| {
            if let Some(subject) = &request.closely {
                match this.paying(|_| close_look.at(subject)) {
                    Some(state) => sample.state = state,
                    None => unaffordable_looks += 1,
                }
            }
            answer(Observation { at, event: Event::Sample(Box::new(sample)) });
        };

        self.sampling.begin_round();
        let sockets = Sockets::at_home();
        // A close look takes long, so the plain samples go first.
        let mut requests: Vec<&SampleRequest> = requests.iter().collect();
        requests.sort_by_key(|request| request.closely.is_some());
        for request in requests {
            let at = clock::now();
            match self.paying(|this| this.read(runtimes, &sockets, request)) {
                None => unaffordable += 1,
                Some(None) => {}
                Some(Some(sample)) if self.sampling.take_wish_for_second_reading() => {
                    again.push((request, at, sample));
                }
                Some(Some(sample)) => finish(self, request, at, sample),
            }
        }
        if again.is_empty() {
            return unaffordable + unaffordable_looks;
        }

        let last = again.iter().map(|(_, at, _)| *at).max().unwrap_or(0);
        let waited = Duration::from_nanos(clock::now() - last);
        std::thread::sleep(BETWEEN_READINGS.saturating_sub(waited));
        self.sampling.begin_round();
        let sockets = Sockets::at_home();
        for (request, at, first) in again {
            let second = self.paying(|this| this.read(runtimes, &sockets, request)).flatten();
            self.sampling.take_wish_for_second_reading();
            // The first reading stands if the step's owner has gone since.
            let sample = match second.filter(|second| !second.waits.tasks.is_empty()) {
                Some(second) => Sample { cost: first.cost + second.cost, ..second },
                None => first,
            };
            finish(self, request, at, sample);
        }
        unaffordable + unaffordable_looks
    }

    /// `None` if the node's share is used up.
    fn paying<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let (now, before) = (clock::now(), clock::thread_cpu_time());
        if now < self.paid_at {
            return None;
        }
        let result = work(self);
        let price = (clock::thread_cpu_time() - before) * WAIT_PER_COST;
        self.paid_at = self.paid_at.max(now.saturating_sub(CREDIT * WAIT_PER_COST)) + price;
        Some(result)
    }

    /// `None` if the pod's part of the node cannot be read.
    fn read(
        &mut self,
        runtimes: &Runtimes,
        sockets: &Sockets,
        request: &SampleRequest,
    ) -> Option<Sample> {
        let (before, searched_before) = (clock::thread_cpu_time(), self.sampling.search_time());
        let node = runtimes.node_of_pod(&request.sandbox);
        let root = runtimes.root(node)?;
        let daemon = runtimes.daemon(node).map(|daemon| daemon.pid);
        let kubelet = runtimes.kubelet(root).map(|kubelet| kubelet.pid);
        let mut roots: Vec<Pid> = Vec::new();
        for origin in &request.origins {
            match origin {
                Origin::Process(pid) => roots.push(*pid),
                Origin::Daemon => roots.extend(daemon),
                Origin::Kubelet => roots.extend(kubelet),
                Origin::Execs { shim, container, init } => {
                    let is_exec =
                        |pid: &Pid| pid != init && procfs::is_in_cgroup_of(*pid, container);
                    roots.extend(procfs::child_pids(*shim).into_iter().filter(is_exec));
                }
            }
        }
        let cgroups = &Cgroups::of(root);
        let waits =
            self.sampling.graph(waits::Node { root, daemon, kubelet, cgroups, sockets }, roots);
        if !hangs::take_refusals().is_empty() {
            return None;
        }
        let searched = self.sampling.search_time() - searched_before;
        let cost = (clock::thread_cpu_time() - before).saturating_sub(searched);
        Some(Sample {
            sandbox: request.sandbox.id.clone(),
            waits,
            daemon,
            kubelet,
            state: None,
            cost,
        })
    }
}

/// The close looks of one round share the reading of all processes, and the search for holders.
#[derive(Default)]
struct CloseLook(Option<(Table, Runtimes, RefCell<Search>)>);

impl CloseLook {
    fn at(&mut self, subject: &Subject) -> Option<PodState> {
        let (table, runtimes, search) = self.0.get_or_insert_with(|| {
            let table = Table::read();
            let runtimes = Runtimes::find(&table);
            (table, runtimes, RefCell::new(Search::new(SEARCH_LIMIT)))
        });
        let no_logs = Logs::default();
        let examiner = Examiner::new(table, runtimes, subject, search, &no_logs)?;
        let state = examiner.pod(subject);
        // Where something could not be read, things only seemed absent.
        hangs::take_refusals().is_empty().then_some(state)
    }
}
