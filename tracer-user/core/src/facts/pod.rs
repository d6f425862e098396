//! All that is known of one incarnation of a pod: a new sandbox for the same UID is another.

use std::collections::BTreeMap;

use super::remains::Remains;
use super::{
    ApiFacts, Container, Coverage, DeletionRequest, Exchange, LEAST_GRACE, Mark, REQUEST_TIMEOUT,
    Runs,
};
use crate::model::Pid;
use crate::model::answer::Casualties;
use crate::model::api::ApiContainer;
use crate::model::evidence::Leftovers;
use crate::model::identity::{Identity, PodName, Sandbox};
use crate::model::observation::Reply;
use crate::model::runtime::RuntimeKind;
use crate::model::time::{Nanos, SECOND};

const MOST_CONTAINERS: usize = 256;

/// A containerd shim, or a conmon.
#[derive(Clone, Debug, Default)]
pub struct Shim {
    shutdown: Option<Exchange>,
    exited: Option<Mark>,
}

impl Shim {
    /// The first Shutdown that was meant for it since its last Delete.
    pub fn shutdown(&self) -> Option<&Exchange> {
        self.shutdown.as_ref()
    }

    pub fn exited(&self) -> Option<Mark> {
        self.exited
    }

    pub fn on_delete(&mut self) {
        self.shutdown = None;
    }

    pub fn on_shutdown(&mut self, call: Exchange) {
        self.shutdown.get_or_insert(call);
    }

    pub fn on_shutdown_reply(&mut self, at: Nanos, reply: &Reply) {
        if let Some(shutdown) = &mut self.shutdown
            && shutdown.call.id == reply.id
        {
            shutdown.on_reply(at, reply);
        }
    }

    pub fn on_exit(&mut self, mark: Mark) {
        mark.record_in(&mut self.exited);
    }
}

/// A pod's containers, and the facts that concern it as a whole. The parts that are public guard
/// their own fields.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// The runs of CNI plugins with DEL.
    pub plugins: Runs,
    pub unmounts: Runs,
    sandbox: Sandbox,
    containers: BTreeMap<String, Container>,
    /// The names that its containers have had, to tell a restart.
    names_seen: Vec<String>,
    shims: BTreeMap<Pid, Shim>,
    api: Option<ApiFacts>,
    coverage: Coverage,
    remains: Remains,
    cgroup_removed: Option<Nanos>,
    /// When its remains were found, if it had no container by then.
    found_dead: Option<Nanos>,
    network_failing: Option<Nanos>,
    replaced: bool,
    kubelet_is_down: bool,
}

impl Pod {
    pub fn new(sandbox: Sandbox, api: Option<ApiFacts>) -> Self {
        Self { sandbox, api, ..Self::default() }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// Remains may be known by their UID alone, and then have an empty name.
    pub fn name(&self) -> &PodName {
        &self.sandbox.pod
    }

    pub fn has_name(&self) -> bool {
        !self.name().name.is_empty()
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.values()
    }

    pub fn containers_by_id(&self) -> impl Iterator<Item = (&str, &Container)> {
        self.containers.iter().map(|(id, container)| (id.as_str(), container))
    }

    pub fn containers_mut(&mut self) -> impl Iterator<Item = (&str, &mut Container)> {
        self.containers.iter_mut().map(|(id, container)| (id.as_str(), container))
    }

    pub fn container(&self, id: &str) -> Option<&Container> {
        self.containers.get(id)
    }

    pub fn container_mut(&mut self, id: &str) -> Option<&mut Container> {
        self.containers.get_mut(id)
    }

    /// The containers that have run, without the sandbox.
    pub fn workloads(&self) -> impl Iterator<Item = &Container> {
        self.containers().filter(|container| container.has_started() && !container.is_sandbox())
    }

    /// Whether any container besides the sandbox has ever been seen.
    pub fn has_had_workloads(&self) -> bool {
        self.names_seen.len() > 1
    }

    pub fn shims(&self) -> impl Iterator<Item = (Pid, &Shim)> {
        self.shims.iter().map(|(pid, shim)| (*pid, shim))
    }

    pub fn shim(&self, pid: Pid) -> Option<&Shim> {
        self.shims.get(&pid)
    }

    /// Adds the shim if it is not known yet.
    pub fn shim_mut(&mut self, pid: Pid) -> &mut Shim {
        self.shims.entry(pid).or_default()
    }

    pub fn api(&self) -> Option<&ApiFacts> {
        self.api.as_ref()
    }

    /// The pod's object, unless that is now about a newer sandbox.
    pub fn own_api(&self) -> Option<&ApiFacts> {
        if self.replaced { None } else { self.api() }
    }

    /// The request to delete this incarnation, if the API has shown one.
    pub fn deletion(&self) -> Option<DeletionRequest> {
        let mut deletion = self.own_api()?.deletion()?;
        if deletion.forced && self.got_the_least_grace(deletion) {
            deletion.grace = LEAST_GRACE;
        }
        Some(deletion)
    }

    /// Whether a forced deletion has left it less than its own grace. The kubelet does that from
    /// 1.31, so only the stop itself can tell.
    pub fn grace_was_cut(&self) -> bool {
        let asked_for = self.own_api().and_then(ApiFacts::deletion);
        asked_for
            .zip(self.deletion())
            .is_some_and(|(asked_for, given)| given.grace < asked_for.grace)
    }

    /// By a request's deadline or, where that has none, by how soon SIGKILL followed it. A request at
    /// the end of the whole grace gets the least too, and so says nothing.
    fn got_the_least_grace(&self, deletion: DeletionRequest) -> bool {
        let spare = deletion.grace.saturating_sub(2 * LEAST_GRACE);
        let early =
            deletion.asked.at.saturating_sub(SECOND)..deletion.asked.at.saturating_add(spare);
        self.workloads().any(|Container { stop, .. }| {
            let request =
                stop.request().filter(|it| it.asked.exact && early.contains(&it.asked.at));
            let Some(request) = request else {
                return false;
            };
            let given = match request.timeout {
                Some(timeout) => timeout.checked_sub(REQUEST_TIMEOUT),
                None => stop.kill_request().map(|kill| kill.at.saturating_sub(request.asked.at)),
            };
            given.is_some_and(|given| given < LEAST_GRACE + SECOND)
        })
    }

    pub fn is_deleted_in_api(&self) -> bool {
        self.deletion().is_some()
    }

    /// How long its containers were given to stop. A stop request has only what a hook has left.
    pub fn grace(&self) -> Option<Nanos> {
        if let Some(deletion) = self.deletion() {
            return Some(deletion.grace);
        }
        let timeouts = self.workloads().filter_map(|container| container.stop.request()?.timeout);
        // The request has spent a moment of its deadline on the way to the shim.
        Some(
            timeouts.max()?.saturating_add(SECOND / 2).checked_sub(REQUEST_TIMEOUT)? / SECOND
                * SECOND,
        )
    }

    pub fn casualties(&self) -> Casualties {
        super::casualties::of(self)
    }

    /// What the pod's object says of one of its containers.
    pub fn spec_of(&self, container: &Container) -> Option<&ApiContainer> {
        self.api()?.object().container(&container.identity()?.name)
    }

    /// Of the time since its teardown began.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    pub fn remains(&self) -> &Remains {
        &self.remains
    }

    /// The event that dates the removal of the pod's cgroup.
    pub fn cgroup_removed(&self) -> Option<Nanos> {
        self.cgroup_removed
    }

    /// Whether it had no container left when it was first seen.
    pub fn was_found_dead(&self) -> bool {
        self.found_dead.is_some()
    }

    /// Since when the daemon's log has it fail to release the network.
    pub fn network_failing(&self) -> Option<Nanos> {
        self.network_failing
    }

    pub(super) fn on_network_failing(&mut self, since: Nanos) {
        self.network_failing.get_or_insert(since);
    }

    /// Whether a new sandbox has its UID, and so keeps its volumes and its cgroup.
    pub fn is_replaced(&self) -> bool {
        self.replaced
    }

    /// As of the last evidence.
    pub fn kubelet_is_down(&self) -> bool {
        self.kubelet_is_down
    }

    /// Remains show nothing of their runtime, and are treated as containerd's.
    pub fn runtime_kind(&self) -> RuntimeKind {
        let mut kinds = self.containers().map(Container::runtime_kind);
        kinds.find(|kind| *kind != RuntimeKind::default()).unwrap_or_default()
    }

    /// Whether nothing of it is known on the node.
    pub fn is_only_in_api(&self) -> bool {
        self.containers.is_empty() && !self.was_found_dead()
    }

    /// Until the sandbox stops, a container's stop may be no more than a restart.
    pub fn sandbox_is_stopping(&self) -> bool {
        self.was_found_dead()
            || !self.plugins.is_empty()
            || self.containers().any(|container| container.is_sandbox() && container.is_stopping())
    }

    /// When the sandbox and every container had been deleted.
    pub fn dead(&self) -> Option<Mark> {
        if !self.sandbox_is_stopping() {
            return None;
        }
        let mut last_deletion: Option<Mark> = None;
        for container in self.containers().filter(|container| container.has_started()) {
            let deleted = container.exit.deleted()?;
            last_deletion = Some(deleted.or_later(last_deletion.unwrap_or(deleted)));
        }
        last_deletion.or(self.found_dead.map(Mark::by))
    }

    pub fn has_leftovers(&self) -> bool {
        let Remains { netns, volumes, cgroup } = self.remains;
        let has_kubelets_part = !volumes.is_gone() || !cgroup.is_gone();
        !netns.is_gone() || (has_kubelets_part && !self.replaced)
    }

    /// A container that runs while the kubelet still counts it as starting, behind its postStart hook.
    pub fn open_post_start(&self) -> Option<&Container> {
        self.containers().find(|container| {
            let runs = container.has_started() && !container.is_stopping();
            runs && self.spec_of(container).is_some_and(|spec| spec.has_post_start && spec.starting)
        })
    }

    pub fn is_full(&self) -> bool {
        self.containers.len() >= MOST_CONTAINERS
    }

    pub fn add_container(&mut self, identity: &Identity, mut container: Container) {
        if self.names_seen.contains(&identity.name) {
            container.mark_as_restart();
        } else if self.names_seen.len() < MOST_CONTAINERS {
            self.names_seen.push(identity.name.clone());
        }
        if identity.is_sandbox() && self.was_found_dead() {
            // A sandbox that is slow to start has its network first, and so was taken for remains.
            self.found_dead = None;
            self.remains = Remains::default();
            self.replaced = false;
        }
        self.containers.insert(identity.id.clone(), container);
    }

    pub fn remove_container(&mut self, id: &str) -> Option<Container> {
        self.containers.remove(id)
    }

    /// The kubelet goes on to the sandbox only once containerd has told it of every exit.
    pub fn on_sandbox_stop(&mut self, at: Nanos) {
        for container in self.containers.values_mut() {
            container.exit.on_recorded(Mark::by(at));
        }
    }

    pub fn remove_unused_shims(&mut self) {
        let containers = &self.containers;
        self.shims.retain(|pid, _| containers.values().any(|user| user.shim() == Some(*pid)));
    }

    /// Only the sandbox's own bundle names the network namespace.
    pub fn set_sandbox(&mut self, sandbox: &Sandbox) {
        self.sandbox.clone_from(sandbox);
    }

    pub fn name_if_unnamed(&mut self, name: &PodName) {
        if !self.has_name() {
            self.sandbox.pod.clone_from(name);
        }
    }

    /// The API's facts, which begin as a copy of `earlier` if the pod has none yet.
    pub fn api_mut(&mut self, earlier: &ApiFacts) -> &mut ApiFacts {
        self.api.get_or_insert_with(|| earlier.clone())
    }

    pub fn on_object_gone(&mut self, mark: Mark) {
        if let Some(api) = &mut self.api {
            api.on_gone(mark);
        }
    }

    pub fn reduce_coverage(&mut self, coverage: Coverage) {
        self.coverage.reduce_to(coverage);
    }

    /// For when nothing is under way, so that earlier losses do not count against the next teardown.
    pub fn reset_coverage(&mut self) {
        self.coverage = Coverage::Whole;
    }

    /// Until the pod is dead, what is missing may as well be still to come.
    pub fn on_leftovers(&mut self, at: Nanos, leftovers: &Leftovers) {
        if self.dead().is_some() {
            self.remains.observe(at, leftovers);
        }
    }

    /// Whatever is left of its network no longer holds it up.
    pub fn on_network_left_behind(&mut self, at: Nanos) {
        self.remains.netns.observe(at, false);
    }

    pub fn on_cgroup_removed(&mut self, at: Nanos) {
        self.cgroup_removed = Some(at);
    }

    pub fn on_found_dead(&mut self, at: Nanos) {
        self.found_dead = Some(at);
    }

    pub fn on_replaced(&mut self) {
        self.replaced = true;
    }

    pub(super) fn set_kubelet_down(&mut self, is_down: bool) {
        self.kubelet_is_down = is_down;
    }
}
