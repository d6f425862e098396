//! What a chain says: in words, as links, and as a culprit with the commands that move it.

use super::{Chain, End, Hop, START_SLACK};
use crate::diagnose::shell::quoted;
use crate::model::answer::{Culprit, Link};
use crate::model::cause::Cause;
use crate::model::diagnosis::Diagnosis;
use crate::model::time::{Nanos, SECOND, human};
use crate::model::waits::{
    Condition, Demand, Effect, Limit, Manner, Role, Task, Wait, WaitKind, WaitedMount,
};
use crate::model::{SIGTERM, names};

/// A sleep between these is work that will end by itself. A shorter one is a turn of a loop, and
/// a longer one outlasts the kubelet's patience.
const PASSING_SLEEP: std::ops::RangeInclusive<Nanos> = 3 * SECOND..=120 * SECOND;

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
            _ if self.silent_fuse_server().is_some() => "does not answer".into(),
            _ => condition_words(&task.condition),
        }
    }

    pub fn links(&self) -> Vec<Link> {
        let link = |Hop { task, wait }: &Hop| Link {
            name: task.name.clone(),
            pid: task.pid,
            waits_for: wait.map(|wait| wait.kind.name().into()),
            on: wait.map(place).filter(|place| !place.is_empty()),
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
            (End::Wait, _) | (End::Condition, Condition::InKernel(_)) => "blocked",
            (End::Loop, _) | (_, Condition::Asleep(_)) => "asleep",
            (_, Condition::Stopped) => "stopped",
            (_, Condition::Frozen(_)) => "frozen",
            (_, Condition::DumpingCore) => "dumping-core",
            (_, Condition::Busy) => "busy",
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
        let is_proven = self.is_sure && (self.hops.len() > 1 || self.state() != "idle");
        let doubt =
            "a link of the chain is only the likeliest of several waits, or could not be read";
        let diagnosis = diagnosis.with((!self.is_sure).then(|| doubt.to_owned()));
        self.add_abort(self.add_commands(diagnosis.proven_if(is_proven, self.culprit())))
    }

    fn advice(&self) -> String {
        let Hop { task, wait } = self.last();
        if let Some(mount) = self.silent_fuse_server() {
            return format!("Find out why {task}, the server of {}, does not answer.", mount.path);
        }
        match (self.end, wait, &task.condition) {
            (End::Wait, Some(Wait { mount: Some(mount), .. }), _) => {
                format!("Restore {}, which is behind {}.", mount.source, mount.path)
            }
            (End::Wait, Some(wait), _) if !wait.on.is_empty() => {
                format!("Restore what should answer on {}.", wait.on)
            }
            (End::Deadlock, ..) => {
                "These processes wait for each other, so one of them has to be mended.".into()
            }
            (End::AtLimit | End::Debugger, ..) => String::new(),
            (_, _, Condition::Stopped | Condition::Frozen(_) | Condition::Throttled(_)) => {
                String::new()
            }
            (_, _, Condition::DumpingCore) => {
                "Wait for the dump to end, and mend the crash.".into()
            }
            (_, _, Condition::Busy | Condition::Starved) => {
                format!("Let {task} finish, as it is at work.")
            }
            (End::Condition, _, Condition::Asleep(Some(time))) if PASSING_SLEEP.contains(time) => {
                format!(
                    "Wait, as {task} goes on when its timer runs out, and find out why it sleeps."
                )
            }
            _ => format!("Find out from its log what {task} is waiting for."),
        }
    }

    fn add_commands(&self, diagnosis: Diagnosis) -> Diagnosis {
        let task = self.last().task;
        let is_tracer = self.last_link().is_some_and(|link| link.kind == WaitKind::Tracer);
        let diagnosis = match (self.end, &task.condition, &task.limit) {
            (End::AtLimit, _, Some(limit)) => raise_limit(diagnosis, task, limit),
            (End::Condition, Condition::Stopped, _) => diagnosis.fixed_by(
                format!("Find out who stopped {task}, then resume it"),
                format!("kill -CONT {}", task.pid),
            ),
            (End::Condition, Condition::Frozen(files), _) => {
                let thaw = |file: &String| {
                    let value = if file.ends_with("freezer.state") { "THAWED" } else { "0" };
                    format!("echo {value} > {}", quoted(file))
                };
                let run = files.iter().map(thaw).collect::<Vec<_>>().join("; ");
                diagnosis.fixed_by(
                    "Find out who froze it (a checkpoint, a backup, a pause), then resume it",
                    run,
                )
            }
            (End::Condition, Condition::Throttled(file), _) => {
                let unlimited = if file.ends_with("cpu.max") { "max" } else { "-1" };
                let run = format!("echo {unlimited} > {}", quoted(file));
                diagnosis.fixed_by("Raise its CPU limit, or lift it for now", run)
            }
            _ => diagnosis,
        };
        if is_tracer {
            let lead = format!("Have {task} detach, or end it");
            return diagnosis.forced_by(lead, kill(task), "the debugging session");
        }
        if self.last_holds_on_for_good() {
            let lead = format!("Have {task} let go, or end it if that is safe");
            return diagnosis.forced_by(lead, kill(task), &format!("the work of {task}"));
        }
        diagnosis
    }

    /// Whether ending the last task frees what is waited for, and interrupts no progress. One that
    /// was started for the step would only be started again by the retry.
    fn last_holds_on_for_good(&self) -> bool {
        let task = self.last().task;
        let rests = match (self.end, &task.condition) {
            (End::Loop, _) | (End::Condition, Condition::Idle) => true,
            (End::Condition, Condition::Asleep(time)) => {
                time.is_none_or(|time| !PASSING_SLEEP.contains(&time))
            }
            _ => false,
        };
        // A server that is ended fails its client, and the retry needs the server too.
        let mut links = self.hops.iter().rev().filter_map(|hop| hop.wait).map(|wait| wait.kind);
        let frees_it = links
            .find(|kind| *kind != WaitKind::Child)
            .is_some_and(|kind| matches!(kind, WaitKind::FileLock | WaitKind::Pipe));
        let is_of_the_runtime =
            |hop: &Hop| !matches!(hop.task.role, Role::Other | Role::Workload(_));
        rests
            && frees_it
            && task.started + START_SLACK < self.since
            && !self.hops[1..].iter().any(is_of_the_runtime)
    }

    /// Not even SIGKILL frees a FUSE client whose request the server has read.
    fn add_abort(&self, diagnosis: Diagnosis) -> Diagnosis {
        let mut held = self
            .hops
            .iter()
            .rev()
            .filter_map(|hop| hop.wait)
            .filter(|wait| wait.manner == Manner::Blocked);
        let Some((mount, connection)) =
            held.find_map(|wait| Some((wait.mount.as_ref()?, wait.mount.as_ref()?.connection?)))
        else {
            return diagnosis;
        };
        let folder = "/sys/fs/fuse/connections";
        let mut run = format!("echo 1 > {folder}/{connection}/abort");
        if !mount.has_fusectl {
            run = format!("mount -t fusectl fusectl {folder}; {run}");
        }
        let loses = format!(
            "unwritten data on {}, which then fails for all its users until it is mounted again",
            mount.path
        );
        diagnosis.forced_by("If the server cannot be revived, abort its connection", run, &loses)
    }

    /// The mount, if the chain ends at its server with nothing else wrong with that.
    fn silent_fuse_server(&self) -> Option<&WaitedMount> {
        let is_unexplained = matches!(self.state(), "idle" | "asleep" | "busy" | "unread");
        self.last_link()?.mount.as_ref().filter(|_| is_unexplained)
    }
}

/// SIGTERM, unless that would do nothing.
fn kill(task: &Task) -> String {
    let takes_it = matches!(task.signals.effect_of(SIGTERM), Effect::Fatal | Effect::Handled);
    if takes_it && task.condition != Condition::Stopped {
        format!("kill {}", task.pid)
    } else {
        format!("kill -KILL {}", task.pid)
    }
}

pub fn raise_limit(diagnosis: Diagnosis, task: &Task, limit: &Limit) -> Diagnosis {
    /// The kernel's default ceiling, `fs.nr_open`.
    const MOST_DESCRIPTORS: u64 = 1 << 20;
    let run = match limit {
        Limit::Descriptors { soft, hard, .. } => {
            let raised = (soft * 2).clamp(4096, MOST_DESCRIPTORS);
            // Only raising the hard limit takes a capability.
            let (soft, hard) =
                if hard > soft { (raised.min(*hard), *hard) } else { (raised, raised) };
            format!("prlimit --pid {} --nofile={soft}:{hard}", task.pid)
        }
        Limit::Pids { most, file, .. } => {
            format!("echo {} > {}", most + (most / 4).max(256), quoted(file))
        }
    };
    diagnosis.fixed_by("Find out what uses them up, and raise the limit for now", run)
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
        Condition::Starved => "waits for a CPU".into(),
        Condition::Throttled(file) => format!("is throttled by the quota in {file}"),
        Condition::Asleep(Some(time)) if *time >= SECOND => {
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
        (WaitKind::Tracer, _) => "is held by a tracer".into(),
    }
}

fn waiting_for(wait: &Wait, holder: &Task) -> String {
    let waiting = waiting_on(wait);
    match wait.kind {
        WaitKind::Child => format!("waits for its child {holder}"),
        WaitKind::Tracer => format!("is traced by {holder}"),
        WaitKind::FileLock => format!("{waiting}, held by {holder}"),
        WaitKind::Fuse => format!("{waiting}, served by {holder}"),
        _ if wait.demand == Demand::Queued => format!("{waiting}, left unread by {holder}"),
        _ => format!("{waiting} for {holder}"),
    }
}
