//! Takes each event to the container or the pod that it is about.

use super::facts::{Container, Exchange, Exec, History, Mark, Run};
use super::judge::Tracked;
use super::registry::{Owner, Registry};
use crate::model::Pid;
use crate::model::evidence::Request;
use crate::model::identity::{Identity, Sandbox};
use crate::model::observation::{
    Call, Event, ExitStatus, Method, PluginCommand, PodCgroup, Reply, RuntimeCommand, Verb,
};
use crate::model::time::Nanos;

impl Registry {
    pub fn route(&mut self, at: Nanos, event: &Event, requests: &mut Vec<Request>) {
        let now = Mark::exact(at);
        let run = |pid: &Pid, program: &String, verb| Run {
            pid: *pid,
            program: program.clone(),
            verb,
            started: at,
            ended: None,
        };
        if let Some(pid) = event
            .first_process()
            .filter(|pid| !matches!(self.owners.get(pid), Some(Owner::Init { .. })))
        {
            return self.keep_unclaimed(at, pid, event);
        }
        match event {
            Event::SignalSent(signal) => {
                self.of_init(signal.pid, |container| container.on_signal(at, signal))
            }
            Event::SignalDelivered { pid, handler, .. } => self.of_init(*pid, |container| {
                container.delivered.get_or_insert(*handler);
            }),
            Event::Exiting { pid, status } => self.of_init(*pid, |container| {
                now.set(&mut container.exiting);
                container.status = Some(*status);
            }),
            Event::Reapable { pid } => {
                self.of_init(*pid, |container| now.set(&mut container.reapable));
                self.owners.remove(pid);
            }
            Event::OomKilled { pid } => self.of_init(*pid, |container| container.oom_killed = true),
            Event::OomEvent { container } => {
                self.update(container, |container| {
                    container.oom_killed |= container.killed.is_some()
                });
            }
            Event::ExitEvent { container, status } => {
                self.update(container, |container| container.on_exit_reported(at, *status));
            }

            Event::RuntimeStarted { command, .. } if command.verb == Verb::Start => {
                self.on_runtime_start(at, &command.container, requests)
            }
            Event::RuntimeStarted { pid, program, command } => {
                self.on_runtime(run(pid, program, Some(command.verb)), command)
            }
            Event::PluginStarted { pid, program, command } => {
                self.on_plugin(run(pid, program, None), command)
            }
            Event::UnmountStarted { pid, pod_uid, .. } => {
                self.on_unmount(run(pid, &"umount".into(), None), pod_uid)
            }
            Event::Exited { pid, status } => self.on_exit(at, *pid, *status),
            Event::CgroupMade(cgroup) => self.on_cgroup_made(cgroup),
            Event::CgroupRemoved(cgroup) => self.on_cgroup_removed(at, cgroup),
            Event::Call(call) => self.on_call(at, call),
            Event::Reply(reply) => self.on_reply(at, reply, requests),

            Event::ExecStarted { container, exec } => {
                self.update(container, |known| {
                    known.execs.push(Exec { id: exec.clone(), started: at, ended: None })
                });
            }
            Event::ExecEnded { container, exec } => {
                self.update(container, |known| {
                    known.execs.latest_mut(|run| run.id == *exec)?.ended.replace(at)
                });
            }
            Event::ApiPod { object, watched } => self.on_api_pod(at, object, *watched),
            Event::ApiPodGone { uid, watched } => {
                self.on_api_pod_gone(uid, Mark { at, exact: *watched })
            }

            Event::Resumed { sandbox } => self.update_pod(sandbox, Tracked::resume),
            Event::Found(identity) => self.identify(at, identity, true),
            Event::Identified(identity) => self.identify(at, identity, false),
            Event::FoundRemains(sandbox) => self.on_remains(at, sandbox),
            Event::Leftovers(leftovers) => {
                self.update_pod(&leftovers.sandbox, |tracked| tracked.on_leftovers(at, leftovers))
            }
            Event::Evidence(state) => {
                self.update_pod(&state.sandbox, |tracked| tracked.on_evidence(at, state))
            }
            Event::Clock { .. }
            | Event::Ready { .. }
            | Event::Tick
            | Event::ApiAccess { .. }
            | Event::KubeletStarted { .. }
            | Event::Lost { .. }
            | Event::End => {}
        }
    }

    fn of_init(&mut self, pid: Pid, change: impl FnOnce(&mut Container)) {
        if let Some(Owner::Init { container }) = self.owners.get(&pid).cloned() {
            self.update(&container, change);
        }
    }

    fn on_call(&mut self, at: Nanos, call: &Call) {
        let id = &call.container;
        match call.method {
            Method::Create => {
                self.add_stranger(id, Container { known_since: at, ..Container::default() })
            }
            Method::StopSandbox => self.add_sandbox_without_task(at, id),
            Method::Shutdown | Method::ShutdownSandbox | Method::Delete => {
                let shutdown =
                    Exchange { call: call.clone(), sent: at, answered: None, error: None };
                self.of_shim(id, |slot| match call.method {
                    Method::Delete => *slot = None,
                    _ => *slot = slot.take().or(Some(shutdown)),
                });
            }
            _ => {}
        }
        if !matches!(call.method, Method::Shutdown | Method::ShutdownSandbox) {
            self.update(id, |container| container.on_call(at, call));
        }
    }

    /// Changes the pending Shutdown of a container's shim.
    fn of_shim(&mut self, container: &str, change: impl FnOnce(&mut Option<Exchange>)) {
        let (Some(key), Some(Some(pid))) =
            (self.pod_of(container), self.update(container, |known| known.shim))
        else {
            return;
        };
        self.update_pod(&key, |tracked| {
            change(&mut tracked.pod.shims.entry(pid).or_default().shutdown)
        });
    }

    /// A shim that serves the sandbox API has no task, and so no bundle, for the sandbox itself.
    fn add_sandbox_without_task(&mut self, at: Nanos, id: &str) {
        let Some(tracked) =
            self.pods.get(id).filter(|tracked| !tracked.pod.containers.contains_key(id))
        else {
            return;
        };
        let identity = Identity {
            id: id.into(),
            name: "sandbox".into(),
            sandbox: tracked.pod.sandbox.clone(),
            shim: tracked.pod.shims.keys().next().copied(),
            virtualised: true,
            ..Identity::default()
        };
        self.add_stranger(id, Container { started: true, known_since: at, ..Container::default() });
        self.identify(at, &identity, false);
    }

    fn on_reply(&mut self, at: Nanos, reply: &Reply, requests: &mut Vec<Request>) {
        let id = &reply.container;
        if matches!(reply.method, Method::Shutdown | Method::ShutdownSandbox) {
            return self.of_shim(id, |slot| {
                if let Some(shutdown) =
                    slot.as_mut().filter(|shutdown| shutdown.call.id == reply.id)
                {
                    (shutdown.answered, shutdown.error) = (Some(at), reply.error.clone());
                }
            });
        }
        if let Some(pid) = reply.pid {
            // Start too, in case Create was missed or the first reading of the bundle failed.
            self.add_stranger(id, Container { known_since: at, ..Container::default() });
            requests.push(Request::Identify { container: id.clone(), shim: reply.shim });
            // The bundle has the last word, as this pid is in the shim's namespace.
            if self.update(id, |known| known.identity.is_none()) == Some(true)
                && !self.owners.contains_key(&pid)
            {
                self.set_init(id, pid);
            }
        }
        if self.update(id, |container| {
            container.on_reply(at, reply);
            container.deleted.is_some()
        }) == Some(true)
        {
            self.remove_stranger(id);
        }
    }

    fn on_runtime(&mut self, run: Run, command: &RuntimeCommand) {
        let pid = run.pid;
        let add = |container: &mut Container| {
            let started = run.started;
            if add_run(&mut container.runs, run)
                && command.verb == Verb::Kill
                && container.is_crios()
            {
                container.on_crio_kill(started);
            }
        };
        if self.update(&command.container, add).is_some() {
            self.owners.insert(pid, Owner::Runtime { container: command.container.clone() });
        }
    }

    fn on_plugin(&mut self, run: Run, command: &PluginCommand) {
        if !command.deleting {
            return self.supersede(&command.pod.uid, &command.sandbox);
        }
        // Remains with no trace of their sandbox go by the UID. A DEL for no pod that is known is
        // garbage collection, or the clean-up of a sandbox that never ran.
        let Some(key) = [&command.sandbox, &command.pod.uid]
            .into_iter()
            .find(|key| self.pods.contains_key(*key))
        else {
            return;
        };
        self.owners.insert(run.pid, Owner::Plugin { pod: key.clone() });
        self.update_pod(key, |tracked| {
            let pod = &mut tracked.pod;
            if pod.sandbox.pod.name.is_empty() {
                pod.sandbox.pod.clone_from(&command.pod);
            }
            pod.give_up_orphans(run.started);
            if pod.netns.gone.is_none() {
                add_run(&mut pod.plugins, run);
            }
            tracked.wants_survey |= tracked.pod.may_have_missed_a_crio_exit();
        });
    }

    fn on_unmount(&mut self, run: Run, uid: &str) {
        // A running pod's subpaths are unmounted too, when a container restarts.
        let is_stopping = |key: &String| {
            self.pods.get(key).is_some_and(|tracked| tracked.pod.sandbox_is_stopping())
        };
        if let Some(key) = self.with_uid(uid).into_iter().find(is_stopping) {
            self.owners.insert(run.pid, Owner::Unmount { pod: key.clone() });
            self.update_pod(&key, |tracked| {
                add_run(&mut tracked.pod.unmounts, run);
            });
        } else {
            self.look_for_crio_stop(uid);
        }
    }

    fn on_exit(&mut self, at: Nanos, pid: Pid, status: ExitStatus) {
        let end = |runs: &mut History<Run>| {
            let run = runs.latest_mut(|run| run.pid == pid && run.ended.is_none())?;
            run.ended = Some((at, status));
            Some(run.clone())
        };
        let failures = |run: Option<Run>| u32::from(run.is_some_and(|run| run.failure().is_some()));
        match self.owners.remove(&pid) {
            Some(Owner::Runtime { container }) => {
                let run = self.update(&container, |container| end(&mut container.runs)).flatten();
                if run.is_some_and(|run| run.verb == Some(Verb::Delete)) && status.success() {
                    self.on_deleted_by_runtime(at, &container);
                }
            }
            Some(Owner::Plugin { pod }) => self.update_pod(&pod, |tracked| {
                tracked.pod.failed_plugins += failures(end(&mut tracked.pod.plugins));
                tracked.glance_soon(at);
            }),
            Some(Owner::Unmount { pod }) => self.update_pod(&pod, |tracked| {
                tracked.pod.failed_unmounts += failures(end(&mut tracked.pod.unmounts));
                tracked.glance_soon(at);
            }),
            Some(Owner::Shim { pod }) => self.update_pod(&pod, |tracked| {
                Mark::exact(at).set(&mut tracked.pod.shims.entry(pid).or_default().exited);
            }),
            Some(Owner::Init { .. }) | None => {}
        }
    }

    /// When a shim has died, containerd has the runtime delete its containers, and no reply comes.
    fn on_deleted_by_runtime(&mut self, at: Nanos, id: &str) {
        let Some(key) = self.pod_of(id) else { return };
        self.update_pod(&key, |tracked| {
            if let Some((_, orphan)) = tracked.pod.orphans().find(|(known, _)| *known == id) {
                Mark::exact(at).set(&mut orphan.deleted);
            }
        });
    }

    /// A new container in the cgroup of a pod whose sandbox has stopped belongs to a new sandbox.
    fn on_cgroup_made(&mut self, cgroup: &PodCgroup) {
        if let Some(container) = &cgroup.container {
            self.supersede(&cgroup.pod_uid, container);
        }
    }

    fn on_cgroup_removed(&mut self, at: Nanos, cgroup: &PodCgroup) {
        if let Some(container) = &cgroup.container {
            self.update(container, |container| container.cgroup_removed = Some(at));
            return;
        }
        for key in self.with_uid(&cgroup.pod_uid) {
            self.update_pod(&key, |tracked| {
                tracked.pod.cgroup_removed = Some(at);
                if tracked.pod.sandbox_is_stopping() {
                    tracked.pod.give_up_orphans(at);
                }
                tracked.wants_survey |= tracked.pod.dead().is_none();
                tracked.glance_soon(at);
            });
        }
    }

    fn on_remains(&mut self, at: Nanos, sandbox: &Sandbox) {
        let lives_on = !self.with_uid(&sandbox.pod.uid).is_empty();
        if self.pods.contains_key(&sandbox.id)
            || self.went_after(at, &sandbox.id)
            || (lives_on && sandbox.netns.is_none())
        {
            return;
        }
        match self.add_pod(sandbox) {
            Some(pod) => (pod.found_dead, pod.replaced) = (Some(at), lives_on),
            None => self.dropped += 1,
        }
        self.update_pod(&sandbox.id, |tracked| tracked.wants_survey = true);
    }
}

/// A wrapper that `exec`s the real program is one run, of the latter. True for a new run.
fn add_run(runs: &mut History<Run>, run: Run) -> bool {
    if let Some(earlier) =
        runs.latest_mut(|earlier| earlier.pid == run.pid && earlier.ended.is_none())
    {
        earlier.program = run.program;
        return false;
    }
    runs.push(run);
    true
}
