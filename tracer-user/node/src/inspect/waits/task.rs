//! Reads one process: its condition, and everything that its threads wait on.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::channels::{Awaited, Channel};
use super::threads::{self, Call, Thread};
use super::{Reader, limits};
use crate::inspect::bundle;
use crate::inspect::cgroups::Membership;
use crate::inspect::procfs::{self, Status};
use crate::inspect::runtimes::SHIMS;
use crate::inspect::{bounded, cni};
use termtrace_core::model::waits::{Condition, Demand, Manner, Role, Task, Wait, WaitKind};
use termtrace_core::model::{Pid, names};

pub const READ_LIMIT: Duration = Duration::from_millis(400);
/// The surest are kept.
const MOST_WAITS: usize = 12;
const MOST_HOLDERS: usize = 8;

/// Whether the bounds may have left out a wait that holds its work up.
pub fn may_be_cut(task: &Task) -> bool {
    let is_telling = |wait: &Wait| wait.manner == Manner::Blocked || wait.demand == Demand::Queued;
    let has_most_holders = |wait: &Wait| is_telling(wait) && wait.holders.len() == MOST_HOLDERS;
    task.threads as usize > threads::MOST_THREADS
        || task.waits.get(MOST_WAITS - 1).is_some_and(is_telling)
        || task.waits.iter().any(has_most_holders)
}

impl Reader<'_> {
    pub(super) fn read_task(&self, pid: Pid) -> Option<Task> {
        let status = Status::read(pid)?;
        let cgroups = Membership::of(pid, self.node.cgroups);
        let mut task = self.identify(&status, &cgroups);
        if !matches!(task.role, Role::Workload(_)) {
            task.program = program_of(&status);
        }
        if self.is_held_from_outside(&mut task, &status, &cgroups) {
            return Some(task);
        }
        let subject = format!("the threads of {task}");
        if let Some(threads) = bounded::within(READ_LIMIT, subject, move || threads::read(pid)) {
            task.signals.are_awaited =
                threads.iter().any(|thread| matches!(thread.call, Call::SigWait(_)));
            task.limit = limits::reached(self.node.root, pid, &cgroups);
            task.waits = self.waits_of(&task, &status, &threads);
            task.condition = self.condition_of(&threads, &cgroups);
            // One that has gone on meanwhile has closed or reaped what it waited for, or has exited.
            let seems_idle = task.condition == Condition::Idle && task.waits.is_empty();
            if seems_idle && (threads.is_empty() || threads.iter().any(Thread::has_left_its_wait)) {
                task.condition = Condition::Unread;
            }
        }
        Some(task)
    }

    /// Who the process is, and nothing yet of what it does.
    pub(super) fn identify(&self, status: &Status, cgroups: &Membership) -> Task {
        Task {
            pid: status.pid,
            name: status.name.clone(),
            parent: status.parent,
            started: procfs::started(status.pid).unwrap_or(0),
            threads: status.threads,
            role: self.role_of(status, cgroups),
            signals: status.signals,
            ..Task::default()
        }
    }

    /// If so, it gives the task its condition and its tracer, and its threads have no more to tell.
    pub(super) fn is_held_from_outside(
        &self,
        task: &mut Task,
        status: &Status,
        cgroups: &Membership,
    ) -> bool {
        if let Some(tracer) = self.holding_tracer(status) {
            let (kind, manner) = (WaitKind::Tracer, Manner::Blocked);
            task.waits.push(Wait { kind, manner, holders: vec![tracer], ..Wait::default() });
        }
        let freezers = limits::freezers(self.node.root, cgroups);
        task.condition = if status.is_zombie() {
            Condition::Zombie
        } else if status.is_dumping_core {
            Condition::DumpingCore
        } else if !freezers.is_empty() {
            Condition::Frozen(freezers)
        } else if status.state == 'T' || !task.waits.is_empty() {
            Condition::Stopped
        } else {
            return false;
        };
        true
    }

    /// Whether a process is a shim or a CNI plugin.
    fn works_for_one_pod(&self, pid: Pid) -> bool {
        let Some(status) = Status::read(pid) else { return true };
        SHIMS.contains(&status.name.as_str())
            || (Some(status.parent) == self.node.daemon && cni::running(&status).is_some())
    }

    fn role_of(&self, status: &Status, cgroups: &Membership) -> Role {
        let pid = Some(status.pid);
        if pid == self.node.daemon || pid == self.node.kubelet {
            Role::Daemon
        } else if SHIMS.contains(&status.name.as_str())
            && (cgroups.container().is_none() || bundle::vouches_for(self.node.root, status))
        {
            Role::Shim
        } else if let Some(container) = cgroups.container() {
            Role::Workload(container.into())
        } else if Some(status.parent) != self.node.daemon {
            Role::Other
        } else if cni::running(status).is_some() {
            Role::CniPlugin
        } else if is_nri_plugin(status.pid) {
            Role::NriPlugin
        } else {
            Role::Other
        }
    }

    /// A tracer gets a dead tracee before its parent does. `strace` stops one all the time, but
    /// only for a moment.
    fn holding_tracer(&self, status: &Status) -> Option<Pid> {
        let is_held = status.has_exited()
            || (status.state == 't' && self.stays_asleep(status, Instant::now()));
        if status.tracer == 0 || !is_held {
            return None;
        }
        Some(Status::read(status.tracer)?.process)
    }

    pub(super) fn condition_of(&self, threads: &[Thread], cgroups: &Membership) -> Condition {
        if let Some(running) = threads.iter().find(|thread| thread.call == Call::Running) {
            return match limits::throttle(self.node.root, cgroups) {
                Some(quota) => Condition::Throttled(quota),
                None if limits::is_starved(running.status.pid) => Condition::Starved,
                None => Condition::Busy,
            };
        }
        if let Some(held) = threads.iter().find(|thread| thread.status.state == 'D') {
            return Condition::InKernel(held.stack.first().cloned().unwrap_or_default());
        }
        let sleeps = threads.iter().filter_map(|thread| match thread.call {
            Call::Sleep(time) => Some(time),
            _ => None,
        });
        match sleeps.max() {
            // The runtimes of Go and Java have a thread that naps for milliseconds.
            Some(Some(0)) if threads.len() > 1 => Condition::Idle,
            Some(time) => Condition::Asleep(time),
            None => Condition::Idle,
        }
    }

    pub(super) fn waits_of(&self, task: &Task, status: &Status, threads: &[Thread]) -> Vec<Wait> {
        let (pid, mut waits, mut channels) = (task.pid, Vec::new(), Vec::new());
        for thread in threads {
            if let Some(wait) = self.launch_wait(thread).or_else(|| self.kernel_wait(thread)) {
                waits.push(wait);
                continue;
            }
            let mut add = |descriptor: u32, manner: Manner| {
                if let Awaited::Channel(channel) = self.awaited(pid, descriptor, manner) {
                    channels.push(channel);
                }
            };
            match &thread.call {
                Call::Read(descriptor) => add(*descriptor, Manner::Reading),
                Call::Write(descriptor) | Call::Connect(descriptor, None) => {
                    add(*descriptor, Manner::Blocked);
                }
                Call::Connect(_, Some(address)) => channels.push(self.connecting(pid, address)),
                Call::Lock(descriptor) => {
                    waits.extend(self.lock_wait(pid, *descriptor, Manner::Blocked))
                }
                Call::OnPath(path)
                    if thread.stack.iter().any(|function| function == "fifo_open")
                        && !is_opened_in_the_background(task, path) =>
                {
                    let (kind, manner) = (WaitKind::Pipe, Manner::Blocked);
                    waits.push(Wait { kind, on: path.clone(), manner, ..Wait::default() });
                }
                Call::Watch { descriptors, is_exact } => {
                    waits.extend(self.watched(task, descriptors, *is_exact));
                }
                _ => {}
            }
        }
        channels.retain(|channel| is_worth_following(task, &channel.wait));
        channels.truncate(MOST_WAITS);
        waits.extend(channels.into_iter().filter_map(|channel| self.with_holders(pid, channel)));
        waits.extend(self.child_waits(task, status, threads));
        let naps =
            threads.iter().any(|thread| matches!(thread.call, Call::Sleep(_) | Call::Watch { .. }));
        if naps
            && task.role != Role::Daemon
            && waits.iter().all(|wait| wait.manner == Manner::Watching)
        {
            waits.extend(self.polled_locks(pid));
        }

        if task.role == Role::Daemon {
            // Its shims and CNI plugins each work for one pod, whose own graph begins with them.
            waits.retain(|wait| !wait.holders.iter().any(|pid| self.works_for_one_pod(*pid)));
        }
        waits.sort_by_key(|wait| Reverse((wait.manner, wait.demand)));
        waits.dedup();
        waits.truncate(MOST_WAITS);
        for wait in &mut waits {
            wait.holders.truncate(MOST_HOLDERS);
        }
        waits
    }

    /// The waits of a thread in `poll` or `epoll`. If only one thing can wake it, it reads that.
    fn watched(&self, task: &Task, descriptors: &[u32], is_exact: bool) -> Vec<Wait> {
        let (mut channels, mut has_other_reasons): (Vec<(u32, Channel)>, _) = (Vec::new(), false);
        for &descriptor in descriptors {
            match self.awaited(task.pid, descriptor, Manner::Watching) {
                // Output is in the set of some runtimes from the start, and brings no answer.
                Awaited::Channel(_) if matches!(descriptor, 1 | 2) && descriptors.len() > 1 => {}
                Awaited::Channel(channel) if is_worth_following(task, &channel.wait) => {
                    channels.push((descriptor, channel));
                }
                Awaited::Channel(_) | Awaited::Outside => has_other_reasons = true,
                Awaited::Nothing => {}
            }
        }
        channels.sort_by_key(|(_, channel)| Reverse(channel.wait.demand));
        let complete =
            |(descriptor, channel)| Some((descriptor, self.with_holders(task.pid, channel)?));
        let waits: Vec<(u32, Wait)> =
            channels.into_iter().take(MOST_WAITS).filter_map(complete).collect();
        if let [(descriptor, wait)] = &waits[..]
            && !wait.is_for_a_deaf_client()
            && is_exact
            && !has_other_reasons
            && let Awaited::Channel(only) = self.awaited(task.pid, *descriptor, Manner::Reading)
        {
            return self.with_holders(task.pid, only).into_iter().collect();
        }
        waits.into_iter().map(|(_, wait)| wait).collect()
    }

    fn child_waits(&self, task: &Task, status: &Status, threads: &[Thread]) -> Vec<Wait> {
        // A shim's children are the containers, and its runtimes are known from the step.
        if task.role == Role::Shim {
            return Vec::new();
        }
        let all = LazyCell::new(|| procfs::children(task.pid));
        let children = || all.iter().filter(|child| !child.is_zombie() || child.tracer != 0);
        let wait =
            |manner, holders| Wait { kind: WaitKind::Child, manner, holders, ..Wait::default() };
        let catches_exits = status.signals.caught >> (libc::SIGCHLD - 1) & 1 == 1;
        let depth = status.namespace_depth();

        let mut waits = Vec::new();
        for thread in threads {
            let awaited: Vec<Pid> = match thread.call {
                Call::WaitForProcess(pid) => vec![pid],
                Call::WaitForChild(Some(own_pid)) => {
                    let is_it = |child: &&Status| child.nested_pids.get(depth) == Some(&own_pid);
                    children().filter(is_it).map(|child| child.pid).collect()
                }
                Call::WaitForChild(None) | Call::SigWait(_) => in_foreground(status, children()),
                // An init such as catatonit reads its signals, those of its children's exits too.
                Call::Read(descriptor) if is_signalfd(task.pid, descriptor) => {
                    in_foreground(status, children())
                }
                Call::Suspend if catches_exits => in_foreground(status, children()),
                _ => continue,
            };
            if !awaited.is_empty() {
                waits.push(wait(Manner::Reading, awaited));
            }
        }
        let has_event_loop =
            threads.iter().any(|thread| matches!(thread.call, Call::Watch { .. } | Call::Idle));
        if waits.is_empty() && catches_exits && has_event_loop && task.role != Role::Daemon {
            let holders = in_foreground(status, children());
            waits.extend((!holders.is_empty()).then(|| wait(Manner::Watching, holders)));
        }
        waits
    }
}

fn is_signalfd(pid: Pid, descriptor: u32) -> bool {
    procfs::link(pid, &format!("fd/{descriptor}")).is_some_and(|it| it == "anon_inode:[signalfd]")
}

/// containerd and its shims open each FIFO of a container or an exec on a thread of its own,
/// through a descriptor that they hold for it. Nothing waits for that thread, and it stays for as
/// long as the other end is unopened, as stderr always is with a terminal.
fn is_opened_in_the_background(task: &Task, path: &str) -> bool {
    matches!(task.role, Role::Daemon | Role::Shim) && path.starts_with("/proc/self/fd/")
}

/// A server's idle clients are many and mean nothing. A daemon of the node has many idle
/// connections of its own too, of which only those with its NRI plugins are on the stop path.
fn is_worth_following(task: &Task, wait: &Wait) -> bool {
    if wait.manner == Manner::Blocked || wait.is_for_a_deaf_client() {
        return true;
    }
    match task.role {
        Role::Daemon | Role::Shim => {
            wait.demand == Demand::Queued || names::is_nri_socket(&wait.on)
        }
        _ => !wait.is_accepted || (wait.manner == Manner::Reading && task.threads == 1),
    }
}

/// A shell starts a background job with SIGINT and SIGQUIT ignored. While it has another child,
/// that is the one it waits for. The youngest comes first.
fn in_foreground<'a>(parent: &Status, children: impl Iterator<Item = &'a Status>) -> Vec<Pid> {
    const KEYBOARD: u64 = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGQUIT - 1);
    let is_deaf = |status: &Status| status.signals.ignored & KEYBOARD == KEYBOARD;
    let mut children: Vec<&Status> = children.collect();
    if children.len() > 1 {
        children = without_loggers(parent, children);
    }
    if !is_deaf(parent) && !children.iter().all(|child| is_deaf(child)) {
        children.retain(|child| !is_deaf(child));
    }
    children.iter().rev().map(|child| child.pid).collect()
}

/// A child that reads its parent's output, as after `exec > >(tee log)`, ends only after the parent.
fn without_loggers<'a>(parent: &Status, children: Vec<&'a Status>) -> Vec<&'a Status> {
    let pipe = |pid, file| procfs::link(pid, file).filter(|target| target.starts_with("pipe:"));
    let outputs = [pipe(parent.pid, "fd/1"), pipe(parent.pid, "fd/2")];
    let is_a_logger = |child: &Status| {
        let input = pipe(child.pid, "fd/0");
        input.is_some() && outputs.contains(&input)
    };
    // Loggers are started early, and a server may have thousands of other children.
    let places = children.into_iter().enumerate();
    let others = places.filter(|(place, child)| *place >= MOST_HOLDERS || !is_a_logger(child));
    others.map(|(_, child)| child).collect()
}

/// containerd 1.6 runs a plugin with this one argument. Later ones name it in its environment.
fn is_nri_plugin(pid: Pid) -> bool {
    let read = |file| procfs::risky_text(pid, file).unwrap_or_default();
    read("cmdline").ends_with("\0invoke\0")
        || read("environ").split('\0').any(|pair| pair.starts_with("NRI_PLUGIN_NAME="))
}

/// A script's executable is its interpreter, so its path is the first argument. No other is kept.
fn program_of(status: &Status) -> Option<String> {
    let executable = procfs::link(status.pid, "exe")?;
    let arguments = procfs::risky_text(status.pid, "cmdline").unwrap_or_default();
    let is_its_script = |word: &&str| {
        word.starts_with('/')
            && !status.name.is_empty()
            && names::file_name(word).starts_with(&status.name)
    };
    // The interpreter's line may have one option.
    let script = arguments.split('\0').take(3).find(is_its_script);
    Some(script.map_or(executable, str::to_owned))
}
