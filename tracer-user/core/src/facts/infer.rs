//! Infers facts from the node's present state. This picks up teardowns that began before the
//! tracing, and keeps a lost event from looking like a step that never happened.

use super::logged::LoggedStop;
use super::{Container, Mark, Pod, Record};
use crate::model::daemon_log::{Duty, LogEntry};
use crate::model::evidence::{ContainerState, PodState, ShimState};
use crate::model::observation::Verb;
use crate::model::time::{Nanos, SECOND};
use crate::model::waits::{Condition, Effect, Role, Task, Wait, WaitKind};
use crate::model::{Pid, SIGKILL};

/// The kubelet retries a failed stop within this, so an older error is not of a teardown under way.
const RETRY_WITHIN: Nanos = 300 * SECOND;

/// Adds what `state`, which was read at `at`, proves to have happened.
pub fn from_evidence(pod: &mut Pod, at: Nanos, state: &PodState) {
    let next_to_stop = next_to_stop(pod, state);
    for (id, container) in pod.containers_mut() {
        // One that started during the reading is rightly missing from it.
        if !container.has_started() || container.known_since() > at {
            continue;
        }
        let Some(present) = state.container(id) else {
            // One that was identified while the look was queued has not been looked for.
            if state.absent.as_ref().is_none_or(|ids| ids.iter().any(|absent| absent == id)) {
                on_absence(container, id, at, state);
            }
            continue;
        };
        let seen = Seen {
            at,
            state,
            present,
            shim: container.shim().and_then(|pid| state.shim(pid)),
            is_next_to_stop: next_to_stop.as_deref() == Some(id),
        };
        seen.add_to(container);
    }

    let shims: Vec<Pid> = pod.shims().map(|(pid, _)| pid).collect();
    for pid in shims {
        if state.shim(pid).is_none() {
            pod.shim_mut(pid).on_exit(Mark::by(at));
        }
    }
    if let Some(since) =
        LoggedStop::of(&state.log, &pod.sandbox().id, at).and_then(|it| it.network_failing)
    {
        pod.on_network_failing(since);
    }
    if state.superseded {
        pod.on_replaced();
    }
    pod.set_kubelet_down(state.running_kubelet().is_none());
    if state.containers.is_empty() {
        pod.on_leftovers(at, &state.leftovers());
    }
}

fn on_absence(container: &mut Container, id: &str, at: Nanos, state: &PodState) {
    // In a healthy teardown the record follows the deletion within this.
    const RECORD_DELAY: Nanos = SECOND;
    let was_just_deleted = match container.exit.deleted() {
        Some(deleted) => deleted.exact && deleted.at + RECORD_DELAY > at,
        None => container.coverage().is_whole(),
    };
    container.exit.on_deleted(Mark::by(at));
    let is_among = |ids: &[String]| ids.iter().any(|listed| listed == id);
    if is_among(&state.unrecorded) {
        if !was_just_deleted {
            container.exit.on_record_missing();
        }
    } else if container.exit.record() != Record::Awaited || is_among(&state.recorded) {
        container.exit.on_recorded(Mark::by(at));
    }
}

/// The container that an unread request to the shim is probably for, since that cannot be seen.
/// It is for none that lives while another is on its way out, and the sandbox is stopped last.
fn next_to_stop(pod: &Pod, state: &PodState) -> Option<String> {
    let mut living = Vec::new();
    for (id, container) in pod.containers_by_id() {
        let present = state.container(id);
        // Behind another kernel no process shows, so a container lives until its exit is known.
        let may_live =
            container.is_virtualised() && present.is_some() && container.exit_begun().is_none();
        if may_live || present.and_then(ContainerState::living_init).is_some() {
            living.push((id, container));
        } else if container.has_started() && container.exit.deleted().is_none() {
            return None;
        }
    }
    let (id, _) = living.into_iter().min_by_key(|(_, container)| container.is_sandbox())?;
    Some(id.to_owned())
}

/// What the node shows of one container.
struct Seen<'a> {
    at: Nanos,
    state: &'a PodState,
    present: &'a ContainerState,
    shim: Option<&'a ShimState>,
    is_next_to_stop: bool,
}

impl Seen<'_> {
    fn add_to(&self, container: &mut Container) {
        let now = Mark::by(self.at);
        // If no event was missed, the events alone say what the daemon has asked for.
        let may_have_missed_calls = !container.coverage().is_whole();

        let task = self.present.init.as_ref().and_then(|init| self.state.waits.task(init.pid));
        // A process that writes its core has killed its other threads, but is still within its grace.
        let is_dumping_core = task.is_some_and(|task| task.condition == Condition::DumpingCore);
        if let Some(init) = &self.present.init
            && init.dying
            && !is_dumping_core
        {
            // After a SIGKILL that was seen, the step already has a better start.
            if container.stop.killed().is_none() {
                container.exit.on_begun(now);
            }
            if init.zombie {
                container.exit.on_reapable(now);
            }
        } else if self.present.has_lost_its_process() && !container.is_virtualised() {
            container.exit.on_reapable(now);
            if may_have_missed_calls && self.shows_a_delete() {
                let exited = container.exit_complete().unwrap_or(now);
                container.exit.on_taken_up(exited.as_bound());
            }
        } else {
            match self.logged_stop(container).filter(|_| may_have_missed_calls) {
                Some(logged) => {
                    let hangs = logged.signal_hangs && self.daemon_runs();
                    container.stop.on_logged(logged, hangs || self.shows_a_stop());
                }
                None => container
                    .stop
                    .infer_request(self.at, may_have_missed_calls && self.shows_a_stop()),
            }
        }

        // The answer may come after SIGKILL, and still show the processes as they were before.
        let was_signalled = container.stop.signalled().is_some_and(|sent| sent.at <= self.at);
        let was_killed = container.stop.killed().is_some_and(|killed| killed.at <= self.at);
        let is_whole = |task: &Task| {
            task.condition != Condition::Zombie
                && task.signals.effect_of(SIGKILL) != Effect::Pending
        };
        let lives =
            is_dumping_core || (self.present.living_init().is_some() && task.is_some_and(is_whole));
        if was_signalled && !was_killed && lives {
            container.on_look_in_grace(self.at, &self.state.waits);
        }
    }

    fn logged_stop(&self, container: &Container) -> Option<LoggedStop> {
        let logged = LoggedStop::of(&self.state.log, &self.present.id, self.at)?;
        if !container.is_sandbox() {
            return Some(logged);
        }
        // The daemon logs no kill of a sandbox, which comes once the other containers have gone.
        let is_due = self.is_next_to_stop
            || (container.is_virtualised() && self.state.containers.len() == 1);
        let has_process = !container.is_sandbox_without_process();
        (is_due && has_process).then_some(LoggedStop { killing: Some(logged.asked), ..logged })
    }

    fn daemon_runs(&self) -> bool {
        self.state.daemon.as_ref().is_some_and(|daemon| !daemon.stopped)
    }

    fn runtime_runs(&self, verbs: &[Verb]) -> bool {
        self.state.runtime_for(&self.present.id, verbs).is_some()
    }

    /// Whether somebody is trying to stop a container that lives.
    fn shows_a_stop(&self) -> bool {
        let error = self.present.runtime_error.as_ref();
        let failed_lately = error.is_some_and(|error| error.at + RETRY_WITHIN > self.at);
        let has_unread_request = self.shim.is_some_and(|shim| shim.unread_requests > 0);
        self.runtime_runs(&[Verb::Kill])
            || failed_lately
            || (has_unread_request && self.is_next_to_stop)
    }

    /// containerd calls its NRI plugins and drains the log only once it has taken the exit up.
    fn daemon_is_past_the_exit(&self) -> bool {
        let (graph, id) = (&self.state.waits, &self.present.id);
        let is_nri_plugin =
            |pid: &Pid| graph.task(*pid).is_some_and(|it| it.role == Role::NriPlugin);
        let is_of_a_delete = |wait: &Wait| match wait.kind {
            WaitKind::Child => wait.holders.iter().any(is_nri_plugin),
            _ => wait.mount.is_some() && wait.on.ends_with(".log"),
        };
        let daemon = self.state.daemon.as_ref().and_then(|daemon| graph.task(daemon.pid));
        let has_failed =
            |entry: &LogEntry| entry.about == *id && entry.failure_of(Duty::Exit).is_some();
        daemon.is_some_and(|daemon| daemon.waits.iter().any(is_of_a_delete))
            || self.state.log.iter().any(has_failed)
    }

    /// Whether a dead container is being deleted, or is in the state that a failed Delete leaves.
    fn shows_a_delete(&self) -> bool {
        let present = self.present;
        if self.runtime_runs(&[Verb::KillAll, Verb::Delete]) || self.daemon_is_past_the_exit() {
            return true;
        }
        let output_is_held = !present.stdio_holders.is_empty();
        let Some(cgroup) = &present.cgroup else {
            // systemd removes an empty cgroup by itself, so its absence alone shows no Delete.
            return match &present.rootfs {
                Some(rootfs) => rootfs.is_held() || output_is_held,
                None => true,
            };
        };
        let shim_runs = self.shim.is_some_and(|shim| !shim.process.stopped);
        let has_obstacle = output_is_held
            || !cgroup.threaded_children.is_empty()
            || !cgroup.processes.is_empty()
            || present.runtime_error.is_some();
        self.daemon_runs() && shim_runs && has_obstacle
    }
}
