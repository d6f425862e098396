//! What a chain says: in words, as links, and as a culprit.

use super::{Chain, End, Hop};
use crate::model::answer::{Culprit, Link};
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::names;
use crate::model::time::{Nanos, SECOND, human};
use crate::model::waits::{Condition, Demand, Limit, Task, Wait, WaitKind, WaitedMount};

/// The length of a sleep is given if it is between a second and a year. A longer one means for ever.
const TELLING_SLEEP: std::ops::Range<Nanos> = SECOND..365 * 86_400 * SECOND;

impl Chain<'_> {
    /// What the first task does, as the end of a sentence about it: `waits for its child a (pid 7),
    /// which is stopped`.
    pub fn story(&self) -> String {
        let mut text = String::new();
        for (hop, next) in self.hops.iter().zip(&self.hops[1..]) {
            if let Some(wait) = hop.wait {
                text += &format!("{}, which ", waiting_for(wait, next.task));
            }
        }
        text + &self.ending()
    }

    fn ending(&self) -> String {
        let Hop { task, wait } = self.last();
        match (self.end, wait, &task.limit) {
            (End::Wait, Some(wait), _) if task.condition == Condition::Writeback => {
                match &wait.mount {
                    Some(mount) => format!("waits for writeback to {}", mount.source),
                    None => condition_words(&task.condition),
                }
            }
            (End::Wait, Some(wait), _) => waiting_on(wait),
            (End::Deadlock, Some(wait), _) => {
                let pids: Vec<String> =
                    wait.holders.iter().map(|pid| format!("pid {pid}")).collect();
                format!(
                    "{}, and so in turn for {}: a deadlock",
                    waiting_on(wait),
                    pids.join(" and ")
                )
            }
            (End::AtLimit, _, Some(limit)) => limit_words(limit),
            (End::Debugger, ..) => "does not let it go".into(),
            (End::Loop, ..) => "polls in a loop".into(),
            (End::Series, ..) => "runs one short program after another".into(),
            (End::Condition, ..) if self.deaf_client.is_some() => "does not answer".into(),
            _ if self.silent_fuse_server().is_some() => "does not answer".into(),
            _ => condition_words(&task.condition),
        }
    }

    pub fn links(&self) -> Vec<Link> {
        let link = |Hop { task, wait }: &Hop| Link {
            object: None,
            name: task.name.clone(),
            pid: task.pid,
            waits_for: wait.map(|wait| wait.kind.name().into()),
            on: wait.map(place).filter(|place| !place.is_empty()),
            on_client: wait.is_some_and(|wait| wait.kind == WaitKind::Tcp && wait.is_accepted),
            state: None,
        };
        let mut links: Vec<Link> = self.hops.iter().map(link).collect();
        if let Some(last) = links.last_mut() {
            last.state = Some(self.state().into());
        }
        links
    }

    fn state(&self) -> &'static str {
        match (self.end, &self.last().task.condition) {
            (End::AtLimit, _) => "at-limit",
            (End::Deadlock, _) => "deadlocked",
            (_, Condition::Writeback) => "writeback",
            (End::Wait, _) | (End::Condition, Condition::InKernel(_)) => "blocked",
            (End::Series, _) => "busy",
            (End::Loop, _) | (_, Condition::Asleep(_)) => "asleep",
            (_, Condition::Stopped) => "stopped",
            (_, Condition::Frozen(_)) => "frozen",
            (_, Condition::DumpingCore) => "dumping-core",
            (_, Condition::Busy | Condition::BusyInKernel) => "busy",
            (_, Condition::FreeingMemory) => "freeing-memory",
            (_, Condition::Starved) => "starved",
            (_, Condition::Throttled(_)) => "throttled",
            (_, Condition::Unread) => "unread",
            (_, Condition::Idle | Condition::Zombie | Condition::InKernel(_)) => "idle",
        }
    }

    pub fn culprit(&self) -> Culprit {
        let Hop { task, wait } = self.last();
        let process = Culprit::process(&task.name, task.pid);
        if let Some(mount) = self.silent_fuse_server() {
            return Culprit { pid: Some(task.pid), ..Culprit::mount(&task.name, &mount.path) };
        }
        match (self.end, wait, &task.condition) {
            (End::Wait, Some(Wait { mount: Some(mount), .. }), _) => {
                Culprit::mount(&mount.source, &mount.path)
            }
            (End::Wait, Some(wait), _) if wait.kind == WaitKind::Tcp => Culprit::address(&wait.on),
            (End::Wait, Some(wait), _) if wait.kind == WaitKind::Driver => {
                Culprit::driver(&wait.on)
            }
            (End::Wait, Some(wait), _) if wait.on.starts_with('/') => Culprit::file(&wait.on),
            (End::Condition, _, Condition::Frozen(files)) if !files.is_empty() => {
                process.at(names::parent(&files[0]))
            }
            (End::Condition, _, Condition::Throttled(file)) => process.at(names::parent(file)),
            _ => process,
        }
    }

    /// A diagnosis with this chain, its culprit and its remedy. `before` are the links that lead to it.
    pub fn diagnosis(&self, cause: Cause, summary: String, before: Vec<Link>) -> Diagnosis {
        let is_throttled = self.end == End::Condition && self.state() == "throttled";
        let cause = if is_throttled { Cause::CpuThrottled } else { cause };
        let mut diagnosis = Diagnosis::new(cause, summary, self.advice());
        diagnosis.chain = [before, self.links()].concat();
        // That an idle process waits for nothing which can be seen does not show what is wrong with it.
        let is_only_idle = self.hops.len() == 1 && self.state() == "idle";
        // Nor does a loop of the step's own making show what it polls for.
        let is_own_loop = matches!(self.end, End::Loop | End::Series) && self.is_own_doing_of(0);
        let is_proven = self.is_sure && !is_only_idle && !is_own_loop;
        let diagnosis = diagnosis.with(self.doubt());
        self.add_abort(self.add_commands(diagnosis.proven_if(is_proven, self.culprit())))
    }

    fn doubt(&self) -> Option<String> {
        if let Some(client) = self.deaf_client {
            return Some(format!(
                "{client} leaves unread what {} has sent it, and is the culprit if that only relays the request",
                self.last().task
            ));
        }
        let doubt =
            "a link of the chain is only the likeliest of several waits, or could not be read";
        (!self.is_sure).then(|| doubt.into())
    }

    /// The mount, if the chain ends at its server with nothing else wrong with that.
    pub(super) fn silent_fuse_server(&self) -> Option<&WaitedMount> {
        let is_unexplained = matches!(self.state(), "idle" | "asleep" | "busy" | "unread");
        self.last_link()?.mount.as_ref().filter(|_| is_unexplained)
    }
}

pub fn limit_words(limit: &Limit) -> String {
    match limit {
        Limit::Descriptors { soft, .. } => format!("is at its limit of {soft} open files"),
        Limit::Pids { most, file, .. } => format!("is at the limit of {most} processes in {file}"),
    }
}

fn condition_words(condition: &Condition) -> String {
    match condition {
        Condition::Unread => "could not be read in time".into(),
        Condition::Stopped => "is stopped".into(),
        Condition::Frozen(files) => format!("is frozen by {}", files.join(" and ")),
        Condition::DumpingCore => "has crashed, and is writing its core".into(),
        Condition::Busy => "is busy on a CPU".into(),
        Condition::BusyInKernel => "is busy in the kernel".into(),
        Condition::FreeingMemory => "is exiting, and the kernel frees its memory".into(),
        Condition::Writeback => "waits in the kernel for writeback".into(),
        Condition::Starved => "waits for a CPU".into(),
        Condition::Throttled(file) => format!("is throttled by the quota in {file}"),
        Condition::Asleep(Some(time)) if TELLING_SLEEP.contains(time) => {
            format!("sleeps on a timer of {}", human(*time))
        }
        Condition::Asleep(_) => "sleeps on a timer".into(),
        Condition::InKernel(function) => format!("is held in the kernel, in {function}"),
        Condition::Idle => "is idle, and waits for no other process".into(),
        Condition::Zombie => "has exited".into(),
    }
}

/// What a link's `on` holds.
fn place(wait: &Wait) -> String {
    wait.mount.as_ref().map_or(&wait.on, |mount| &mount.path).clone()
}

fn waiting_on(wait: &Wait) -> String {
    let (on, of) = match wait.on.as_str() {
        "" => (String::new(), String::new()),
        name => (format!(" on {name}"), format!(" {name}")),
    };
    match (wait.kind, &wait.mount) {
        (_, Some(WaitedMount { path, filesystem, source, .. })) => {
            let file = if wait.on.is_empty() || wait.on == *path {
                String::new()
            } else {
                format!(" for {}", wait.on)
            };
            format!("waits{file} on the {filesystem} mount {path} from {source}")
        }
        (WaitKind::Child, _) => "waits for a child".into(),
        (WaitKind::Pipe, _) if wait.on.is_empty() => "waits on a pipe".into(),
        (WaitKind::Pipe, _) => format!("waits on the FIFO{of}"),
        (WaitKind::UnixSocket, _) if wait.on.is_empty() => "waits on a unix socket".into(),
        (WaitKind::UnixSocket, _) => format!("waits on the socket{of}"),
        (WaitKind::Tcp, _) => format!("waits on a TCP connection with{of}"),
        (WaitKind::FileLock, _) => format!("waits for a file lock{on}"),
        (WaitKind::Fuse, _) => "waits on a FUSE file system".into(),
        (WaitKind::NetworkFilesystem, _) => "waits on a network file system".into(),
        (WaitKind::Disk | WaitKind::Driver, _) => format!("is held in the kernel, in{of}"),
        (WaitKind::Fanotify, _) => format!("waits for a fanotify verdict{on}"),
        (WaitKind::Tracer, _) => "is held by a tracer".into(),
    }
}

fn waiting_for(wait: &Wait, holder: &Task) -> String {
    let waiting = waiting_on(wait);
    match wait.kind {
        WaitKind::Child => format!("waits for its child {holder}"),
        WaitKind::Tracer => format!("is traced by {holder}"),
        WaitKind::FileLock => format!("{waiting}, held by {holder}"),
        WaitKind::Fanotify => format!("{waiting} from {holder}"),
        WaitKind::Fuse => format!("{waiting}, served by {holder}"),
        _ if wait.demand == Demand::Queued => format!("{waiting}, left unread by {holder}"),
        _ => format!("{waiting} for {holder}"),
    }
}
