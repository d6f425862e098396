//! The calls and the processes through which a teardown is done.

use crate::model::observation::{Call, ExitStatus, Method, Reply, RpcError, Verb};
use crate::model::time::Nanos;
use crate::model::{Pid, SIGKILL};

/// A stuck step is retried without end, so only its first and its latest tries are kept.
const MOST_KEPT: usize = 48;

pub(super) fn push_bounded<T>(history: &mut Vec<T>, item: T) {
    if history.len() == MOST_KEPT {
        history.remove(MOST_KEPT / 2);
    }
    history.push(item);
}

/// A call to a shim, with its reply once that has come.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub call: Call,
    pub sent: Nanos,
    pub answered: Option<Nanos>,
    pub error: Option<RpcError>,
}

impl Exchange {
    pub fn new(at: Nanos, call: &Call) -> Self {
        Self { call: call.clone(), sent: at, answered: None, error: None }
    }

    pub fn on_reply(&mut self, at: Nanos, reply: &Reply) {
        self.answered = Some(at);
        self.error.clone_from(&reply.error);
    }

    /// A call that asks the container to stop. The Kill(all) that follows its exit is none.
    pub fn is_stop(&self) -> bool {
        self.call.method == Method::StopSandbox
            || (self.call.method == Method::Kill && !self.call.all)
    }

    /// A stop that gives no grace.
    pub fn is_forced_stop(&self) -> bool {
        self.is_stop() && (self.call.signal == SIGKILL || self.call.method == Method::StopSandbox)
    }

    /// A call that clears up after the exit: Kill(all), and then Delete.
    pub fn is_cleanup(&self) -> bool {
        self.call.method == Method::Delete || (self.call.method == Method::Kill && self.call.all)
    }

    /// When it was answered without an error.
    pub fn succeeded(&self) -> Option<Nanos> {
        if self.error.is_some() { None } else { self.answered }
    }

    /// Its error, unless that is NotFound, which is routine once a container has exited.
    pub fn failure(&self) -> Option<&RpcError> {
        self.error.as_ref().filter(|error| error.code != RpcError::NOT_FOUND)
    }

    pub fn name(&self) -> String {
        if self.call.all { "Kill(all)".into() } else { format!("{:?}", self.call.method) }
    }
}

/// The calls that a shim has had about one container since it began to stop.
#[derive(Clone, Debug, Default)]
pub struct Calls {
    exchanges: Vec<Exchange>,
    kill_all_attempts: u32,
    delete_attempts: u32,
    answered_for: Option<String>,
}

impl Calls {
    /// Oldest first.
    pub fn iter(&self) -> std::slice::Iter<'_, Exchange> {
        self.exchanges.iter()
    }

    pub fn push(&mut self, exchange: Exchange) {
        push_bounded(&mut self.exchanges, exchange);
    }

    /// Counts an attempt to clear up, whether or not its exchange is kept.
    pub fn count_cleanup(&mut self, call: &Call) {
        if call.all {
            self.kill_all_attempts += 1;
        } else {
            self.delete_attempts += 1;
        }
    }

    pub fn on_reply(&mut self, at: Nanos, reply: &Reply) {
        if let Some(exchange) = self.exchanges.iter_mut().rfind(|sent| sent.call.id == reply.id) {
            exchange.on_reply(at, reply);
        }
        if reply.method == Method::State && reply.error.is_none() {
            self.answered_for.clone_from(&reply.answered_for);
        }
    }

    pub fn kill_all_attempts(&self) -> u32 {
        self.kill_all_attempts
    }

    pub fn delete_attempts(&self) -> u32 {
        self.delete_attempts
    }

    /// The other container that the shim described, when State last asked about this one.
    pub fn answered_for(&self) -> Option<&str> {
        self.answered_for.as_deref()
    }

    /// Whether a call to stop or to delete the container has failed.
    pub fn has_failure(&self) -> bool {
        self.iter().any(|sent| (sent.is_stop() || sent.is_cleanup()) && sent.failure().is_some())
    }
}

/// One run of an OCI runtime, a CNI plugin or `umount`.
#[derive(Clone, Debug)]
pub struct Run {
    pub pid: Pid,
    pub program: String,
    /// Only a runtime has one.
    pub verb: Option<Verb>,
    /// That of a `kill`, if its arguments were seen to name one.
    pub signal: Option<u32>,
    pub started: Nanos,
    pub ended: Option<(Nanos, ExitStatus)>,
}

impl Run {
    pub fn new(at: Nanos, pid: Pid, program: &str) -> Self {
        Self { pid, program: program.into(), verb: None, signal: None, started: at, ended: None }
    }

    /// When it exited with status 0.
    pub fn succeeded(&self) -> Option<Nanos> {
        match self.ended {
            Some((at, status)) if status.success() => Some(at),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<ExitStatus> {
        match self.ended {
            Some((_, status)) if !status.success() => Some(status),
            _ => None,
        }
    }
}

/// The runs of one kind of helper for one container or pod.
#[derive(Clone, Debug, Default)]
pub struct Runs {
    runs: Vec<Run>,
    failures: u32,
}

impl Runs {
    /// Oldest first.
    pub fn iter(&self) -> std::slice::Iter<'_, Run> {
        self.runs.iter()
    }

    pub fn first(&self) -> Option<&Run> {
        self.runs.first()
    }

    pub fn last(&self) -> Option<&Run> {
        self.runs.last()
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Of all the runs, also those that are no longer kept.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    pub fn last_exit(&self) -> Option<Nanos> {
        self.iter().filter_map(|run| run.ended).map(|(at, _)| at).max()
    }

    /// False if this is no new run: a wrapper that `exec`s the real program is one run, of the latter.
    pub fn start(&mut self, run: Run) -> bool {
        if let Some(wrapper) = self.running(run.pid) {
            // crun, and runc before 1.2, start again from a copy of themselves that has no name.
            if !["/dev/fd/", "/proc/self/"].iter().any(|start| run.program.starts_with(start)) {
                wrapper.program = run.program;
            }
            return false;
        }
        push_bounded(&mut self.runs, run);
        true
    }

    /// Gives the run that has ended, if it is known.
    pub fn end(&mut self, at: Nanos, pid: Pid, status: ExitStatus) -> Option<Run> {
        let run = self.running(pid)?;
        run.ended = Some((at, status));
        let run = run.clone();
        if !status.success() {
            self.failures += 1;
        }
        Some(run)
    }

    fn running(&mut self, pid: Pid) -> Option<&mut Run> {
        self.runs.iter_mut().rfind(|run| run.pid == pid && run.ended.is_none())
    }
}
