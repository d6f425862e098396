//! Reads the outlook of running pods. It signals nothing, and asks no daemon for anything.
//!
//! A healthy node always has some thread on a disk and some process in a volume. So a first look
//! only finds suspects, and those count that are unchanged at a second one.

mod recipients;
mod settings;
mod suspects;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::examine::{Examiner, has_a_program};
use super::holders::Search;
use super::kubelet_work::drivers;
use super::logs::Logs;
use super::procfs::Table;
use super::runtime_facts::WHOLE_WAIT;
use super::{Runtimes, bounded, containerd, health, runtime_facts, volumes};
use crate::clock;
use settings::StopSettings;
use suspects::Suspects;
use termtrace_core::model::answer::Gap;
use termtrace_core::model::evidence::Subject;
use termtrace_core::model::identity::Identity;
use termtrace_core::model::names;
use termtrace_core::model::node::{BadProgram, CniSetup, Disk, DiskTrouble};
use termtrace_core::model::outlook::{ContainerOutlook, Item, PodOutlook};

/// For the search for holders, of which there is only one.
const SEARCH_LIMIT: Duration = Duration::from_secs(15);

/// `containers` are those of the pods in question, with their sandboxes.
pub fn read(node_name: &str, runtimes: &Runtimes, containers: Vec<Identity>) -> Vec<Item> {
    let (table, logs) = (Table::read(), Logs::default());
    let search = RefCell::new(Search::new(SEARCH_LIMIT));
    let (mut items, mut unread) = (Vec::new(), BTreeSet::new());
    for pods in by_daemon(runtimes, containers) {
        let Some(examiner) = Examiner::new(&table, runtimes, &pods[0], &search, &logs) else {
            unread.insert("the files of a runtime could not be read".to_owned());
            continue;
        };
        let mut reader = Reader::new(&examiner, &pods);
        let looks: Vec<_> = pods.iter().map(|pod| reader.first_look(pod)).collect();
        suspects::give_time(looks.iter().map(|(_, suspects)| suspects));
        for (mut outlook, suspects) in looks {
            suspects.confirm(&examiner, &mut outlook);
            items.push(Item::Pod(Box::new(outlook)));
        }
        unread.append(&mut reader.unread);
        for pod in pods.iter().filter(|pod| pod.containers.iter().any(|known| known.virtualised)) {
            let reason = "its processes run behind another kernel";
            items.push(Item::Hidden(Gap::new(&format!("pod {}", pod.sandbox.pod), reason)));
        }
    }
    unread.extend(search.borrow().gap().map(str::to_owned));
    unread.extend(bounded::unanswered());
    items.extend(unread.iter().map(|reason| Item::Gap(Gap::of_node(node_name, reason))));
    items
}

/// No group is empty.
fn by_daemon(runtimes: &Runtimes, containers: Vec<Identity>) -> Vec<Vec<Subject>> {
    let mut sandboxes: BTreeMap<String, Subject> = BTreeMap::new();
    for known in containers {
        let pod = sandboxes.entry(known.sandbox.id.clone()).or_insert_with(|| Subject {
            sandbox: known.sandbox.clone(),
            containers: Vec::new(),
            stalled: false,
            is_urgent: false,
            runtime: None,
        });
        // Only the sandbox's own bundle names the netns.
        if known.is_sandbox() {
            pod.sandbox.clone_from(&known.sandbox);
        }
        pod.containers.push(known);
    }
    let mut groups: BTreeMap<(u64, bool), Vec<Subject>> = BTreeMap::new();
    for pod in sandboxes.into_values() {
        let key = (runtimes.node_of_pod(&pod.sandbox), is_under_crio(&pod));
        groups.entry(key).or_default().push(pod);
    }
    groups.into_values().collect()
}

fn is_under_crio(pod: &Subject) -> bool {
    pod.containers.iter().any(|known| known.runtime_kind().is_crio())
}

/// What one daemon's pods share.
struct Reader<'a> {
    node: &'a Examiner<'a>,
    /// By container.
    settings: HashMap<String, StopSettings>,
    unwritable_root: Option<Disk>,
    faulty_cni: Option<CniSetup>,
    /// containerd's, which matters only where there is a gVisor pod.
    daemon_version: Option<String>,
    bad_runtimes: HashMap<String, Option<BadProgram>>,
    unread: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    fn new(node: &'a Examiner<'a>, pods: &[Subject]) -> Self {
        let containers = pods.iter().flat_map(|pod| &pod.containers).filter(|it| !it.is_sandbox());
        let mut reader = Self {
            node,
            settings: settings::of(node, containers.collect()),
            unwritable_root: None,
            faulty_cni: None,
            daemon_version: None,
            bad_runtimes: HashMap::new(),
            unread: BTreeSet::new(),
        };
        if let (Some(daemon), Some(folder)) = (node.daemon, node.containerd_root()) {
            let disk = health::full_disks(node.root, &node.mounts, vec![folder.into()]).pop();
            reader.unwritable_root = disk.filter(|disk| {
                disk.trouble != DiskTrouble::Full || !health::has_reserve(node.root, folder)
            });
            match containerd::present_cni_setup(node.root, daemon) {
                Some(setup) => {
                    let is_whole = setup.missing_plugins.is_empty() && setup.bad_plugins.is_empty();
                    reader.faulty_cni = (!setup.has_config || !is_whole).then_some(setup);
                }
                None => reader.note("containerd's configuration could not be read"),
            }
            let mut all = pods.iter().flat_map(|pod| &pod.containers);
            if all.any(|known| known.runtime.contains("runsc")) {
                reader.daemon_version =
                    runtime_facts::daemon_version(node.root, daemon, WHOLE_WAIT);
                if reader.daemon_version.is_none() {
                    reader.note("containerd's version could not be read");
                }
            }
        }
        reader
    }

    fn note(&mut self, unread: &str) {
        self.unread.insert(unread.into());
    }

    fn first_look(&mut self, pod: &'a Subject) -> (PodOutlook, Suspects<'a>) {
        let (node, sandbox) = (self.node, &pod.sandbox);
        let mut suspects = Suspects::of_pod(node, pod);
        let mut settings = pod.containers.iter().filter_map(|known| self.settings.get(&known.id));
        let mut outlook = PodOutlook {
            pod: sandbox.pod.clone(),
            read_at: clock::now(),
            is_under_crio: is_under_crio(pod),
            grace_seconds: settings.find_map(|settings| settings.grace_seconds),
            has_no_daemon: node.daemon.is_none(),
            daemon_version: self.daemon_version.clone(),
            unwritable_root: self.unwritable_root.clone(),
            cni: self.faulty_cni.clone().filter(|_| sandbox.netns.is_some()),
            ..PodOutlook::default()
        };
        for known in &pod.containers {
            let tree = known.cgroup.as_deref().and_then(|path| node.cgroups.tree(path));
            let (pids, threaded) = tree.map(|tree| (tree.pids, tree.threaded)).unwrap_or_default();
            suspects.add_container(node, known, &pids);
            outlook.containers.push(self.container(known, threaded));
        }
        for entry in volumes::mounts_of(&node.mounts, &sandbox.pod.uid).take(volumes::MOST_VOLUMES)
        {
            let Some(place) = names::pod_volume(&entry.path).filter(|it| !it.inside) else {
                continue;
            };
            suspects.add_volume(node, entry, &entry.path[place.kubelet_root.len()..]);
            let driver = drivers::of_volume(node.root, &place);
            outlook.csi_volumes.extend(driver.map(|driver| (entry.path.clone(), driver)));
        }
        (outlook, suspects)
    }

    fn container(&mut self, known: &Identity, threaded_children: Vec<String>) -> ContainerOutlook {
        let node = self.node;
        let mut container = ContainerOutlook {
            name: known.name.clone(),
            is_sandbox: known.is_sandbox(),
            runtime: known.runtime.clone(),
            is_in_scope: known.cgroup.as_ref().is_some_and(|path| path.ends_with(".scope")),
            threaded_children,
            ..ContainerOutlook::default()
        };
        let flaw = self.bad_runtimes.entry(known.runtime.clone()).or_insert_with(|| {
            runtime_facts::flaw(node.root, known.shim, &known.runtime)
                .filter(|_| has_a_program(known))
        });
        container.bad_runtime.clone_from(flaw);
        if !container.threaded_children.is_empty() && container.bad_runtime.is_none() {
            container.runtime_version = node.version(&known.runtime, known.shim, WHOLE_WAIT);
            if container.runtime_version.is_none() && has_a_program(known) {
                self.note(&format!("the version of {} could not be read", known.runtime));
            }
        }
        let settings = self.settings.get(&known.id);
        container.pre_stop = settings.and_then(|settings| settings.pre_stop);
        container.stop_signal = settings.map(|settings| settings.signal.clone());
        if let Some(pid) = known.pid.filter(|_| !known.is_sandbox()) {
            match &container.stop_signal {
                Some(signal) => container.first_process = recipients::of(node.table, pid, signal),
                None => self.note("the stop signal of a container could not be read"),
            }
        }
        container
    }
}
