//! Follows a wait through the graph that the node has gathered, to whatever waits for nobody.
//!
//! A process has many waits that hold nothing up: a daemon's threads sit in reads and its event
//! loop watches idle connections. So each wait is judged firm or only possible, the firmest is
//! followed, and a chain is sure only if every link is firm and no rival leads elsewhere.

mod blame;
mod remedy;
#[cfg(test)]
mod tests;

use std::cell::Cell;

use crate::facts::Pod;
use crate::model::time::{Nanos, SECOND};
use crate::model::waits::{
    Condition, Demand, Effect, Limit, Manner, Role, Task, Wait, WaitGraph, WaitKind,
};
use crate::model::{Pid, SIGTERM, names};
pub use blame::limit_words;
pub use remedy::raise_limit;

const DEEPEST: usize = 16;
/// The graph is small, but the paths through it need not be few.
const MOST_VISITS: u32 = 4096;
/// A process's start is known only to the kernel's tick, and a step's can be stamped late.
const START_SLACK: Nanos = SECOND / 20;
/// A child that is younger than this when it is seen is one turn of its parent's loop.
const ONE_TURN: Nanos = 3 * SECOND / 2;

#[derive(Clone, Debug)]
pub struct Hop<'a> {
    pub task: &'a Task,
    /// What it waits on. The last hop has one only if that leads to no known process.
    pub wait: Option<&'a Wait>,
}

/// Why a chain goes no further than its last task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    /// It waits for nobody, and its condition says why.
    Condition,
    /// It waits on something that is no process of this node, or whose holder was not found.
    Wait,
    AtLimit,
    /// It waits for an earlier link.
    Deadlock,
    /// It traces the link before it.
    Debugger,
    /// It runs one short sleep after another.
    Loop,
    /// It runs one short program after another.
    Series,
}

#[derive(Clone, Debug)]
pub struct Chain<'a> {
    /// From the first task to the last, and never empty.
    hops: Vec<Hop<'a>>,
    pub end: End,
    pub is_sure: bool,
    /// A client of the last task that leaves its output unread, and may be what it waits for.
    deaf_client: Option<&'a Task>,
    /// When the step began, and when the graph was read.
    since: Nanos,
    read_at: Nanos,
}

impl<'a> Chain<'a> {
    pub fn hops(&self) -> &[Hop<'a>] {
        &self.hops
    }

    pub fn last(&self) -> &Hop<'a> {
        &self.hops[self.hops.len() - 1]
    }

    /// The wait through which the last task was reached.
    pub fn last_link(&self) -> Option<&'a Wait> {
        self.hops.iter().rev().nth(1)?.wait
    }

    /// Whether it ends at something that a healthy process is never found at.
    pub fn ends_in_trouble(&self) -> bool {
        let Hop { task, wait } = self.last();
        let is_held = |wait: Option<&Wait>| wait.is_some_and(|wait| wait.manner == Manner::Blocked);
        let is_awaited_server = self.last_link().is_some_and(is_on_a_server_of_the_kernel);
        match self.end {
            End::Condition if is_awaited_server => is_held(self.last_link()),
            End::Condition => {
                is_held_from_outside(task) || matches!(task.condition, Condition::Throttled(_))
            }
            End::Wait => is_held(*wait),
            End::AtLimit | End::Deadlock | End::Debugger => true,
            End::Loop | End::Series => false,
        }
    }

    /// Whether the first task waits for anything, or is in trouble itself.
    pub fn shows_something(&self) -> bool {
        self.hops.len() > 1 || self.end == End::Wait || self.ends_in_trouble()
    }

    /// Whether the hop with this index waits for nothing but its own children, and none is in trouble.
    pub fn is_own_doing_of(&self, index: usize) -> bool {
        let mut waits = self.hops[index..].iter().filter_map(|hop| hop.wait);
        let is_internal = |wait: &Wait| {
            wait.kind == WaitKind::Child || (wait.kind == WaitKind::Pipe && wait.on.is_empty())
        };
        !self.ends_in_trouble()
            && waits.all(is_internal)
            && self.last().task.started + START_SLACK >= self.hops[index].task.started
    }

    /// The same chain, ending at the hop with this index.
    pub fn up_to(mut self, index: usize) -> Self {
        self.hops.truncate(index + 1);
        self.hops[index].wait = None;
        Self { end: End::Condition, ..self }
    }

    fn behind(mut self, task: &'a Task, wait: &'a Wait, is_firm: bool) -> Self {
        self.hops.insert(0, Hop { task, wait: Some(wait) });
        Self { is_sure: self.is_sure && is_firm, ..self }
    }

    fn ends_like(&self, other: &Self) -> bool {
        self.last().task.pid == other.last().task.pid && self.end == other.end
    }
}

/// The kernel itself has put the request to such a server, so its other waits are beside the point.
fn is_on_a_server_of_the_kernel(wait: &Wait) -> bool {
    matches!(wait.kind, WaitKind::Fuse | WaitKind::Fanotify)
}

fn is_held_from_outside(task: &Task) -> bool {
    matches!(task.condition, Condition::Stopped | Condition::Frozen(_) | Condition::DumpingCore)
}

/// The walks for one step of one pod.
pub struct Walk<'a> {
    graph: &'a WaitGraph,
    pod: &'a Pod,
    /// When the step began. A process that is younger was started for it, and has no other work.
    since: Nanos,
    /// When the graph was read.
    read_at: Nanos,
    visits: Cell<u32>,
    /// A sample stands for its own moment, so a young child is no turn of a loop there.
    is_for_a_sample: bool,
}

/// One way to go on from a task.
struct Branch<'a> {
    wait: &'a Wait,
    is_firm: bool,
    /// Of the wait's holders, this one is likelier to be meant.
    stands_out: bool,
    chain: Chain<'a>,
}

impl Branch<'_> {
    /// For choosing between branches that are equally firm.
    fn strength(&self) -> impl Ord + use<> {
        let Self { wait, chain, stands_out, .. } = self;
        let is_at_work = chain.last().task.condition != Condition::Idle;
        let reach = (chain.hops.len(), is_at_work);
        (wait.manner, wait.demand, chain.ends_in_trouble(), *stands_out, reach)
    }
}

impl<'a> Walk<'a> {
    pub fn new(graph: &'a WaitGraph, pod: &'a Pod, since: Nanos, read_at: Nanos) -> Self {
        Self { graph, pod, since, read_at, visits: Cell::new(0), is_for_a_sample: false }
    }

    pub fn for_a_sample(self) -> Self {
        Self { is_for_a_sample: true, ..self }
    }

    pub fn graph(&self) -> &'a WaitGraph {
        self.graph
    }

    /// `None` if the process is not in the graph, as in a recording that has none.
    pub fn from(&self, pid: Pid) -> Option<Chain<'a>> {
        self.visits.set(0);
        Some(self.follow(self.graph.task(pid)?, None, &mut Vec::new()))
    }

    /// `arrival` is the wait that led here, and `path` the tasks before this one.
    fn follow(&self, task: &'a Task, arrival: Option<&Wait>, path: &mut Vec<Pid>) -> Chain<'a> {
        self.visits.set(self.visits.get() + 1);
        if path.len() == DEEPEST || self.visits.get() > MOST_VISITS {
            return self.end_at(task, None, End::Condition, false);
        }
        let arrived_by = arrival.map(|wait| wait.kind);
        if is_held_from_outside(task) && task.tracer().is_none() {
            return self.end_at(task, None, End::Condition, true);
        }
        if arrived_by == Some(WaitKind::Tracer) {
            return self.end_at(task, None, End::Debugger, true);
        }

        path.push(task.pid);
        let leads_back =
            |wait: &Wait| wait.channel != 0 && arrival.is_some_and(|it| it.channel == wait.channel);
        let onward = task.waits.iter().filter(|wait| !leads_back(wait));
        let (unread, waits): (Vec<_>, Vec<_>) = onward.partition(|it| it.is_for_a_deaf_client());
        let branches: Vec<Branch> =
            waits.into_iter().filter_map(|wait| self.branch(task, wait, path)).collect();
        path.pop();

        let (firm, possible): (Vec<_>, Vec<_>) = branches.into_iter().partition(|it| it.is_firm);
        if let Some(chain) = best(firm) {
            return chain;
        }
        if task.limit.as_ref().is_some_and(Limit::is_used_up) {
            return self.end_at(task, None, End::AtLimit, true);
        }
        let has_no_other_wait =
            possible.is_empty() || arrival.is_some_and(is_on_a_server_of_the_kernel);
        let plausible = possible.into_iter().filter(|branch| self.is_plausible(task, branch));
        if let Some(chain) = best(plausible.collect()) {
            return chain;
        }
        let is_understood = !matches!(
            task.condition,
            Condition::Unread | Condition::Zombie | Condition::InKernel(_)
        );
        let may_be_a_relay = matches!(arrived_by, Some(WaitKind::UnixSocket | WaitKind::Tcp))
            && task.condition == Condition::Idle;
        let mut deaf_clients = unread.into_iter().flat_map(|wait| self.holders(wait));
        let deaf_client = deaf_clients.next().filter(|_| may_be_a_relay);
        let is_sure = is_understood && has_no_other_wait && deaf_client.is_none();
        Chain { deaf_client, ..self.end_at(task, None, End::Condition, is_sure) }
    }

    /// `None` if the wait is for another pod, or leads nowhere.
    fn branch(&self, task: &'a Task, wait: &'a Wait, path: &mut Vec<Pid>) -> Option<Branch<'a>> {
        let is_firm = self.is_firm(task, wait)?;
        let others: Vec<Pid> =
            wait.holders.iter().copied().filter(|pid| !path.contains(pid)).collect();
        if others.is_empty() && !wait.holders.is_empty() {
            let chain = self.end_at(task, Some(wait), End::Deadlock, true);
            return is_firm.then_some(Branch { wait, is_firm, stands_out: false, chain });
        }

        let mut branches = Vec::new();
        for holder in others.iter().filter_map(|pid| self.graph.task(*pid)) {
            let awaits_a_request = |its: &Wait| its.channel != 0 && its.channel == wait.channel;
            if !is_firm && holder.waits.iter().any(awaits_a_request) {
                return None;
            }
            let rest = self.follow(holder, Some(wait), path);
            let chain = if self.is_one_turn(wait, &rest) {
                let sleeps = matches!(rest.last().task.condition, Condition::Asleep(_));
                self.end_at(task, None, if sleeps { End::Loop } else { End::Series }, is_firm)
            } else {
                rest.behind(task, wait, is_firm)
            };
            let stands_out = self.stands_out(wait, holder);
            branches.push(Branch { wait, is_firm, stands_out, chain });
        }
        let all_were_read = branches.len() == others.len();
        let chain = match best(branches) {
            Some(chain) => Chain { is_sure: chain.is_sure && all_were_read, ..chain },
            None => {
                let needs_no_process =
                    wait.mount.is_some() || matches!(wait.kind, WaitKind::Tcp | WaitKind::Driver);
                self.end_at(
                    task,
                    Some(wait),
                    End::Wait,
                    is_firm && others.is_empty() && needs_no_process,
                )
            }
        };
        Some(Branch { wait, is_firm, stands_out: false, chain })
    }

    fn stands_out(&self, wait: &'a Wait, holder: &Task) -> bool {
        match (wait.kind, &holder.role) {
            // A shell's `wait` does not say for which child. One that the stop signal would have
            // ended at once is not shutting down, unless it was started for that.
            (WaitKind::Child, Role::Workload(id)) => {
                let mut containers = self.pod.containers_by_id();
                let own = containers.find(|(its, _)| its == id);
                let signal = own.map_or(SIGTERM, |(_, container)| container.stop.signal_number());
                self.is_new(holder) || holder.signals.effect_of(signal) == Effect::Handled
            }
            // A server that forks for a request may keep the connection that its child serves. One
            // that waits for that child alone is itself at work on the request.
            (WaitKind::Tcp | WaitKind::UnixSocket, _) => {
                let is_for_it =
                    |its: &Wait| its.kind == WaitKind::Child && its.holders == [holder.pid];
                let parent = self.holders(wait).find(|other| other.pid == holder.parent);
                self.is_new(holder) && parent.is_some_and(|it| !it.waits.iter().any(is_for_it))
            }
            _ => false,
        }
    }

    /// Whether a wait surely holds up the task's work for this pod. `None` if it surely does not.
    fn is_firm(&self, task: &Task, wait: &Wait) -> Option<bool> {
        if task.role == Role::Daemon && wait.kind != WaitKind::Tracer {
            return self.is_for_this_pod(wait);
        }
        // A request that is older than the step was made for something else.
        let is_older = wait.sent.is_some_and(|sent| sent + START_SLACK < self.since);
        let is_queued = wait.demand == Demand::Queued && !is_older;
        let is_for_a_new_child =
            wait.kind == WaitKind::Child && self.holders(wait).all(|it| self.is_new(it));
        Some(match wait.manner {
            Manner::Blocked => true,
            Manner::Reading => {
                is_queued || task.threads == 1 || self.is_new(task) || is_for_a_new_child
            }
            Manner::Watching => is_queued,
        })
    }

    /// A daemon waits for many pods at once, and only a path or a plugin says for which.
    fn is_for_this_pod(&self, wait: &Wait) -> Option<bool> {
        let mut ids =
            self.pod.containers_by_id().map(|(id, _)| id).chain([self.pod.name().uid.as_str()]);
        if ids.any(|id| !id.is_empty() && wait.on.contains(id)) {
            return Some(wait.manner == Manner::Blocked);
        }
        if wait.on.contains("/pods/")
            || wait.on.split(['/', '-']).any(|part| names::container_id(part).is_some())
        {
            return None;
        }
        // Every stop goes through each NRI plugin.
        let is_nri = names::is_nri_socket(&wait.on)
            || self.holders(wait).any(|it| it.role == Role::NriPlugin);
        Some(is_nri && (wait.kind == WaitKind::Child || wait.demand == Demand::Queued))
    }

    /// Whether a wait that is only possible explains more than the task's own condition does.
    fn is_plausible(&self, task: &Task, Branch { wait, chain, .. }: &Branch) -> bool {
        if chain.ends_in_trouble() {
            return true;
        }
        let is_idle = matches!(task.condition, Condition::Idle | Condition::Asleep(_));
        if !is_idle || task.role == Role::Daemon {
            return false;
        }
        if self.is_new(task) || wait.demand == Demand::SpokeLast || wait.kind == WaitKind::FileLock
        {
            return true;
        }
        // A server has old children and idle connections. Its peer matters if that has one thread,
        // and this is doing something else than to listen.
        let peer = chain.hops.get(1).map(|hop| hop.task);
        wait.kind != WaitKind::Child
            && peer.is_some_and(|peer| peer.threads == 1 || chain.hops.len() > 2)
    }

    fn is_one_turn(&self, wait: &Wait, rest: &Chain) -> bool {
        let child = rest.last().task;
        wait.kind == WaitKind::Child
            && !self.is_for_a_sample
            && !rest.shows_something()
            && child.started + ONE_TURN > self.read_at
            && !matches!(child.condition, Condition::Asleep(Some(time)) if time > 2 * ONE_TURN)
    }

    /// Whether a process was started after the step began.
    pub fn is_new(&self, task: &Task) -> bool {
        task.started + START_SLACK >= self.since
    }

    fn holders(&self, wait: &'a Wait) -> impl Iterator<Item = &'a Task> {
        wait.holders.iter().filter_map(|pid| self.graph.task(*pid))
    }

    fn end_at(&self, task: &'a Task, wait: Option<&'a Wait>, end: End, is_sure: bool) -> Chain<'a> {
        let (hops, since, read_at) = (vec![Hop { task, wait }], self.since, self.read_at);
        Chain { hops, end, is_sure, deaf_client: None, since, read_at }
    }
}

/// The first of the strongest. It is sure only if all the others end at the same place.
fn best(branches: Vec<Branch>) -> Option<Chain> {
    let best = &branches.iter().rev().max_by_key(|branch| branch.strength())?.chain;
    let has_rival = branches.iter().any(|other| !other.chain.ends_like(best));
    Some(Chain { is_sure: best.is_sure && !has_rival, ..best.clone() })
}
