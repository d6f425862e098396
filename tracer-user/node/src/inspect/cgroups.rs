//! The cgroup trees: one with v2, one per controller with v1.

use std::collections::BTreeMap;

use rustix::thread::LinkNameSpaceType;

use super::procfs;
use super::root::Root;
use termtrace_core::model::Pid;
use termtrace_core::model::names;

const MOUNT: &str = "/sys/fs/cgroup";
/// A workload may nest cgroups without end.
const MOST_DESCENDANTS: usize = 256;
/// How far below the root a pod's cgroup is looked for. kind's are at depth 6 from its host.
const DEEPEST_POD: usize = 8;

pub struct Cgroups {
    root: Root,
    hierarchies: Vec<String>,
}

/// A cgroup and everything below it.
pub struct Tree {
    pub path: String,
    pub pids: Vec<Pid>,
    /// Deepest first.
    pub children: Vec<String>,
    pub threaded: Vec<String>,
}

/// The cgroups that one process is in.
pub struct Membership {
    /// As in `/proc/PID/cgroup`, with the paths that the runtime sees.
    lines: String,
    unified: &'static str,
}

impl Membership {
    pub fn of(pid: Pid, cgroups: &Cgroups) -> Self {
        // The paths in that file begin at the cgroup namespace of its reader.
        let read = || procfs::text(&format!("/proc/{pid}/cgroup"));
        let lines = procfs::in_namespace(cgroups.root.pid, LinkNameSpaceType::ControlGroup, read);
        let unified = if cgroups.version() == "v2" { MOUNT } else { "/sys/fs/cgroup/unified" };
        Self { lines: lines.or_else(read).unwrap_or_default(), unified }
    }

    /// The folder of its cgroup for a v1 controller, or for `""` in v2, and then those above it.
    pub fn line_in(&self, controller: &str) -> impl Iterator<Item = String> + use<> {
        let hierarchy = if controller.is_empty() {
            self.unified.into()
        } else {
            format!("{MOUNT}/{controller}")
        };
        let own = self
            .entries()
            .find(|(controllers, _)| controllers.split(',').any(|it| it == controller));
        let own = own
            .map(|(_, path)| path.trim_end_matches('/').to_owned())
            .filter(|path| !path.contains("/.."));
        let above = |path: &String| (!path.is_empty()).then(|| names::parent(path).to_owned());
        std::iter::successors(own, above).map(move |path| format!("{hierarchy}{path}"))
    }

    /// The id of the pod's container that it is in.
    pub fn container(&self) -> Option<&str> {
        self.entries().find_map(|(_, path)| {
            let mut pairs = path.split('/').zip(path.split('/').skip(1));
            pairs.find_map(|(pod, own)| names::pod_uid(pod).and(names::container_id(own)))
        })
    }

    fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
    }
}

impl Cgroups {
    pub fn of(root: Root) -> Self {
        let hierarchies = if root.is_cgroup2(MOUNT) {
            vec![MOUNT.to_owned()]
        } else {
            root.folders_in(MOUNT).iter().map(|name| format!("{MOUNT}/{name}")).collect()
        };
        Self { root, hierarchies }
    }

    pub fn version(&self) -> &'static str {
        match &self.hierarchies[..] {
            [] => "none",
            [only] if only == MOUNT => "v2",
            several if several.iter().any(|path| path.ends_with("/unified")) => "hybrid",
            _ => "v1",
        }
    }

    pub fn exists(&self, cgroup: &str) -> bool {
        self.directories(cgroup).next().is_some()
    }

    fn directories(&self, cgroup: &str) -> impl Iterator<Item = String> {
        self.hierarchies
            .iter()
            .map(move |hierarchy| format!("{hierarchy}{cgroup}"))
            .filter(|path| self.root.exists(path))
    }

    /// In the hierarchy where most is left, since one is enough to hold a removal up.
    pub fn tree(&self, cgroup: &str) -> Option<Tree> {
        self.directories(cgroup)
            .map(|path| self.read_tree(path))
            .max_by_key(|tree| (tree.pids.len(), tree.children.len()))
    }

    fn read_tree(&self, path: String) -> Tree {
        let children = self.descendants(&path);
        let read =
            |cgroup: &str, file| self.root.text(&format!("{cgroup}/{file}")).unwrap_or_default();
        let members: String = [&path]
            .into_iter()
            .chain(&children)
            .map(|cgroup| read(cgroup, "cgroup.procs"))
            .collect();
        // A process outside the tracer's pid namespace is listed as 0.
        let pids = members.lines().flat_map(str::parse).filter(|pid| *pid != 0).collect();
        let threaded = children
            .iter()
            .filter(|child| read(child, "cgroup.type").trim() == "threaded")
            .cloned()
            .collect();
        Tree { path, pids, children, threaded }
    }

    fn descendants(&self, path: &str) -> Vec<String> {
        let mut found = vec![path.to_owned()];
        let mut next = 0;
        while next < found.len() && found.len() <= MOST_DESCENDANTS {
            let parent = found[next].clone();
            found.extend(
                self.root
                    .folders_in(&parent)
                    .iter()
                    .take(MOST_DESCENDANTS)
                    .map(|name| format!("{parent}/{name}")),
            );
            next += 1;
        }
        found.drain(1..).rev().collect()
    }

    /// The cgroups above, at and below this one that were frozen themselves, not through a parent.
    pub fn frozen(&self, cgroup: &str) -> Vec<String> {
        let Some(path) = self
            .directories(cgroup)
            .find(|path| self.root.exists(&format!("{path}/freezer.state")))
        else {
            return Vec::new();
        };
        let ancestors =
            std::iter::successors(Some(path.as_str()), |path| Some(names::parent(path)));
        let line = ancestors
            .take_while(|path| path.len() > MOUNT.len())
            .map(str::to_owned)
            .chain(self.descendants(&path));
        let says = |cgroup: &str, file, value| {
            self.root.text(&format!("{cgroup}/{file}")).is_some_and(|text| text.trim() == value)
        };
        // FREEZING does not count: a runtime does that briefly, and a blocked task prolongs it.
        line.filter(|cgroup| {
            says(cgroup, "freezer.self_freezing", "1") && says(cgroup, "freezer.state", "FROZEN")
        })
        .collect()
    }

    /// Every pod's cgroup, by UID.
    pub fn pods(&self) -> BTreeMap<String, String> {
        let mut pods = BTreeMap::new();
        for hierarchy in &self.hierarchies {
            let mut pending = vec![(String::new(), 0)];
            while let Some((parent, depth)) = pending.pop() {
                for name in self.root.folders_in(&format!("{hierarchy}{parent}")) {
                    match names::pod_uid(&name) {
                        Some(uid) => drop(pods.insert(uid, format!("{parent}/{name}"))),
                        None if depth < DEEPEST_POD => {
                            pending.push((format!("{parent}/{name}"), depth + 1))
                        }
                        None => {}
                    }
                }
            }
        }
        pods
    }
}
