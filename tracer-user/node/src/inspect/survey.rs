//! Lists the pods that are on the node now, and the remains of those that have lost their containers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::cgroups::Cgroups;
use super::kubelet_work::KubeletRoots;
use super::layout::{self, Folder, crio};
use super::logs::Logs;
use super::mounts::{Entry, Mounts};
use super::procfs::Table;
use super::root::Root;
use super::runtimes::Runtimes;
use super::{bundle, cni, containerd, volumes};
use termtrace_core::model::Pid;
use termtrace_core::model::identity::{Identity, PodName, Sandbox};
use termtrace_core::model::names;
use termtrace_core::model::observation::Event;

const POD_LOGS: &str = "/var/log/pods";
const CONTAINER_LOGS: &str = "/var/log/containers";
/// A sandbox has a network shortly before it has a bundle.
const STARTING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Survey {
    pub containers: Vec<Identity>,
    pub remains: Vec<Sandbox>,
}

impl Survey {
    pub fn pods(&self) -> Vec<PodName> {
        let sandboxes =
            self.containers.iter().filter(|known| known.is_sandbox()).map(|known| &known.sandbox);
        sandboxes
            .chain(&self.remains)
            .map(|sandbox| sandbox.pod.clone())
            .filter(|pod| !pod.name.is_empty())
            .collect()
    }

    pub fn into_events(self) -> impl Iterator<Item = Event> {
        let remains =
            self.remains.into_iter().map(|sandbox| Event::FoundRemains(Box::new(sandbox)));
        self.containers.into_iter().map(|identity| Event::Found(Box::new(identity))).chain(remains)
    }
}

pub fn survey(table: &Table, runtimes: &Runtimes) -> Survey {
    let nodes: Vec<(u64, Root)> = runtimes
        .nodes()
        .into_iter()
        .filter_map(|node| Some((node, runtimes.root(node)?)))
        .collect();
    let mut survey = Survey::default();
    for &(mount_ns, root) in &nodes {
        let shims = runtimes
            .shims
            .iter()
            .filter(|shim| runtimes.node_of(shim.member.pid, shim.member.mount_ns) == mount_ns);
        let has_crio = runtimes.daemons_in(mount_ns).any(|daemon| daemon.name == crio::DAEMON);
        let folders: BTreeSet<Folder> = shims
            .map(|shim| Folder::beside(&shim.bundle))
            .chain(has_crio.then(crio::usual_folder))
            .collect();
        let reader = bundle::Reader { root, mount_ns, cgroups: &Cgroups::of(root) };
        for folder in folders {
            let identify = |id: &String| {
                reader.identify(&folder.bundle(id), |id| runtimes.shim_of(id)).filter(|known| {
                    layout::of(known.runtime_kind()).is_present(root, known)
                        || awaits_crios_record(root, known)
                })
            };
            survey.containers.extend(root.folders_in(&folder.path).iter().filter_map(identify));
        }
    }
    survey.containers.retain(|known| {
        let Some(root) = runtimes.root(known.sandbox.mount_ns) else { return known.shim.is_some() };
        !is_litter(known, root)
    });
    for (mount_ns, root) in nodes {
        let unrecorded = unrecorded_exits(&survey, runtimes, mount_ns, root);
        survey.containers.extend(unrecorded);
        let found = Mounts::of(root.pid).map(|mounts| {
            Remains { survey: &survey, runtimes, mounts, root, mount_ns }.find(table)
        });
        survey.remains.extend(found.unwrap_or_default());
    }
    survey
}

/// CRI-O keeps a bundle until garbage collection, so one whose container has gone usually says nothing.
fn awaits_crios_record(root: Root, known: &Identity) -> bool {
    known.runtime_kind().is_crio() && crio::awaits_its_record(root, known)
}

/// Whether a bundle is left over from a pod that has gone. The kubelet removes a pod's cgroup
/// last, so after that even a shim that still runs has only been leaked.
fn is_litter(known: &Identity, root: Root) -> bool {
    let has_cgroup = known.sandbox.cgroup.as_ref().map(|path| Cgroups::of(root).exists(path));
    match known.shim {
        Some(_) => has_cgroup == Some(false) && known.pid.is_none() && !known.virtualised,
        None => has_cgroup != Some(true),
    }
}

/// The containers that have gone, bundle and all, while containerd's records say that they run.
fn unrecorded_exits(
    survey: &Survey,
    runtimes: &Runtimes,
    mount_ns: u64,
    root: Root,
) -> Vec<Identity> {
    let Some(daemon) = runtimes.daemon(mount_ns).map(|daemon| daemon.pid) else {
        return Vec::new();
    };
    let Some(folder) = containerd::root_folder(daemon) else { return Vec::new() };
    let mut ids = containerd::recorded_containers(root, &folder);
    ids.retain(|id| {
        survey.containers.iter().all(|known| known.id != *id)
            && containerd::is_recorded_as_running(root, &folder, id)
    });
    if ids.is_empty() {
        return Vec::new();
    }

    // Nothing that is left of such a container names its pod, but the log and the kubelet's links do.
    let mut logs = Logs::default();
    logs.refresh(root, Some(daemon), None);
    let links = root.files_in(CONTAINER_LOGS);
    let sandboxes = || survey.containers.iter().filter(|known| known.is_sandbox());
    let owner = |id: &str| {
        if let Some((sandbox, name)) = logs.creation_of(id) {
            return Some((sandboxes().find(|known| known.id == sandbox)?, name));
        }
        let link = links.iter().find_map(|link| link.strip_suffix(&format!("-{id}.log")))?;
        sandboxes().find_map(|known| {
            let PodName { namespace, name, .. } = &known.sandbox.pod;
            Some((known, link.strip_prefix(&format!("{name}_{namespace}_"))?.to_owned()))
        })
    };
    let identity = |id: String| {
        let (sandbox, name) = owner(&id)?;
        let bundle = Folder::beside(&sandbox.bundle).bundle(&id);
        // One with a bundle has only started since the others were listed.
        let is_gone = !root.exists(&bundle);
        is_gone.then(|| Identity {
            id,
            name,
            bundle,
            cgroup: None,
            pid: None,
            pipes: Vec::new(),
            ..sandbox.clone()
        })
    };
    ids.into_iter().filter_map(identity).collect()
}

struct Remains<'a> {
    survey: &'a Survey,
    runtimes: &'a Runtimes,
    mounts: Mounts,
    root: Root,
    mount_ns: u64,
}

impl Remains<'_> {
    fn known(&self) -> impl Iterator<Item = &Sandbox> {
        self.survey.containers.iter().map(|known| &known.sandbox).chain(&self.survey.remains)
    }

    fn find(&self, table: &Table) -> Vec<Sandbox> {
        let cgroups = Cgroups::of(self.root);
        let pod_cgroups = cgroups.pods();
        let (mut found, starting) = self.with_networks(table);
        let folders = self.root.folders_in(POD_LOGS);
        let logged: BTreeMap<String, PodName> = folders
            .iter()
            .filter_map(|name| names::pod_of_log_folder(name))
            .map(|pod| (pod.uid.clone(), pod))
            .collect();

        let kubelet = self.runtimes.kubelet(self.root).map(|kubelet| kubelet.pid);
        let mounted =
            self.mounts.all().filter_map(|entry| Some(names::pod_volume(&entry.path)?.pod_uid));
        for uid in pod_cgroups.keys().map(String::as_str).chain(mounted).collect::<BTreeSet<_>>() {
            if starting.contains(uid)
                || self.known().chain(&found).any(|sandbox| sandbox.pod.uid == uid)
            {
                continue;
            }
            // The kubelet makes the cgroup and mounts the volumes before the sandbox, and the log
            // folder with it. A cgroup with containers in it may be another runtime's.
            let tree = pod_cgroups.get(uid).and_then(|path| cgroups.tree(path));
            let is_container =
                |child: &String| names::container_id(names::file_name(child)).is_some();
            let is_shims_child = |pid: &Pid| {
                table.get(*pid).is_some_and(|status| self.runtimes.is_shim(status.parent))
            };
            let occupied = tree.is_some_and(|tree| match tree.pids.is_empty() {
                true => !tree.children.is_empty() && !tree.children.iter().any(is_container),
                false => !tree.pids.iter().any(is_shims_child),
            });
            let has_volumes = volumes::mounts_of(&self.mounts, uid).next().is_some();
            // The log folder goes once the containers have, however long the volumes take.
            let has_work = || {
                let roots = KubeletRoots::likely(&self.mounts, kubelet);
                roots.has_work_after_running(self.root, uid) == Some(true)
            };
            if logged.contains_key(uid) || occupied || has_volumes || has_work() {
                let pod = logged
                    .get(uid)
                    .cloned()
                    .unwrap_or(PodName { uid: uid.into(), ..PodName::default() });
                found.push(Sandbox { id: uid.into(), pod, ..Sandbox::default() });
            }
        }
        for sandbox in &mut found {
            sandbox.mount_ns = self.mount_ns;
            sandbox.cgroup = pod_cgroups.get(&sandbox.pod.uid).cloned();
        }
        self.assign_covered_netns(&mut found);
        if found.iter().any(|sandbox| sandbox.id == sandbox.pod.uid) {
            self.assign_by_host_name(&mut found);
        }
        found
    }

    /// Gives remains their sandbox's id, if that sandbox has left an image volume mounted or a damaged
    /// record of its network. Only its host name ties it to a pod, so just one pod may have that.
    fn assign_by_host_name(&self, found: &mut [Sandbox]) {
        /// The kubelet cuts a pod's name to this, to make its host name.
        const LONGEST_HOST_NAME: usize = 63;
        let Some(daemon) = self.runtimes.daemon(self.mount_ns) else { return };
        let Some(folder) = containerd::root_folder(daemon.pid) else { return };
        let is_known = |name: &str| self.known().chain(&*found).any(|it| name.contains(&it.id));
        let damaged = cni::damaged(self.root, |file| !is_known(file));
        let mut ids: BTreeSet<&str> = damaged.iter().map(|(id, _)| id.as_str()).collect();
        ids.extend(self.mounts.all().filter_map(|it| names::sandbox_of_image_volume(&it.path)));
        ids.retain(|id| !is_known(id));
        for id in ids {
            let Some(host) = containerd::host_name(self.root, &folder, id) else { continue };
            let mut owners = found.iter_mut().filter(|sandbox| {
                let name = &sandbox.pod.name;
                let cut = name.get(..LONGEST_HOST_NAME).unwrap_or(name);
                sandbox.id == sandbox.pod.uid && cut.trim_end_matches(['-', '.']) == host.trim()
            });
            if let (Some(owner), None) = (owners.next(), owners.next()) {
                owner.id = id.to_owned();
            }
        }
    }

    /// Sandboxes with no bundle whose network is still there, and the UIDs of pods that are getting one.
    fn with_networks(&self, table: &Table) -> (Vec<Sandbox>, BTreeSet<String>) {
        let is_live = |name: &str| self.known().any(|sandbox| name.contains(&sandbox.id));
        let mut found = BTreeMap::new();
        let mut starting = BTreeSet::new();
        let mut add = |id: String, pod: PodName, netns: Option<String>, is_starting: bool| {
            if is_starting {
                starting.insert(pod.uid);
            } else if !is_live(&id)
                && netns.as_ref().is_some_and(|path| self.mounts.at_netns(path).next().is_some())
            {
                found.insert(id.clone(), Sandbox { id, pod, netns, ..Sandbox::default() });
            }
        };
        let children =
            self.runtimes.daemons_in(self.mount_ns).flat_map(|daemon| table.children(daemon.pid));
        let plugins: Vec<_> = children.filter_map(cni::running).collect();
        let is_deleted = |id: &str| plugins.iter().any(|(it, _)| it.deleting && it.sandbox == id);
        for attachment in cni::attachments(self.root, |file| !is_live(file)) {
            let recent = attachment
                .added
                .and_then(|added| added.elapsed().ok())
                .is_some_and(|age| age < STARTING);
            let is_starting = (recent || self.runtimes.shim_of(&attachment.sandbox).is_some())
                && !is_deleted(&attachment.sandbox);
            add(attachment.sandbox, attachment.pod, attachment.netns, is_starting);
        }
        for (command, netns) in plugins {
            add(command.sandbox, command.pod, Some(netns), !command.deleting);
        }
        (
            found.into_values().filter(|sandbox| !starting.contains(&sandbox.pod.uid)).collect(),
            starting,
        )
    }

    /// Once DEL has succeeded, nothing on the node ties a netns path to its pod. A path that
    /// something else is mounted on is still assigned if only one pod can own it.
    fn assign_covered_netns(&self, found: &mut [Sandbox]) {
        let is_claimed = |path: &str| {
            self.known().chain(&*found).any(|sandbox| {
                sandbox.netns.as_deref().map(names::file_name) == Some(names::file_name(path))
            })
        };
        let is_covered = |entry: &&Entry| {
            entry.path.contains("/netns/cni-")
                && (entry.filesystem != "nsfs"
                    || self.mounts.at_netns(&entry.path).nth(1).is_some())
        };
        let covered = self.mounts.all().filter(is_covered);
        let unclaimed: BTreeSet<&str> =
            covered.map(|entry| entry.path.as_str()).filter(|path| !is_claimed(path)).collect();
        let mut owners: Vec<&mut Sandbox> =
            found.iter_mut().filter(|sandbox| sandbox.netns.is_none()).collect();
        if let ([owner], Some(path), 1) = (&mut owners[..], unclaimed.first(), unclaimed.len()) {
            owner.netns = Some((*path).to_owned());
        }
    }
}
