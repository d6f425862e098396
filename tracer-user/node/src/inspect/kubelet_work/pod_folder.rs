//! Finds a pod's folder under the kubelet's root, and lists the volumes that are left in it.

use std::fs;
use std::sync::{Mutex, PoisonError};

use crate::inspect::mounts::Mounts;
use crate::inspect::procfs;
use crate::inspect::root::Root;
use termtrace_core::model::{Pid, names};

/// For a kubelet that is not running, or that takes its flags from a file.
const USUAL_ROOTS: [&str; 3] =
    ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
/// In one folder. A node has at most a few hundred block volumes, and a pod fewer of any kind.
const MOST_NAMES: usize = 1024;

/// The last kubelet that was asked about, and its `--root-dir`.
static FLAGGED_ROOT: Mutex<Option<(Pid, Option<String>)>> = Mutex::new(None);

pub struct PodFolder {
    pub root: Root,
    pub kubelet_root: String,
    pub uid: String,
}

/// Where the kubelet's root may be, best first.
pub fn likely_roots(mounts: &Mounts, kubelet: Option<Pid>) -> Vec<String> {
    let mut roots = Vec::from_iter(kubelet.and_then(flagged_root));
    let of_a_volume = mounts.all().find_map(|entry| names::pod_volume(&entry.path));
    for root in of_a_volume.map(|volume| volume.kubelet_root).into_iter().chain(USUAL_ROOTS) {
        if !roots.iter().any(|known| known == root) {
            roots.push(root.to_owned());
        }
    }
    roots
}

fn flagged_root(kubelet: Pid) -> Option<String> {
    let mut last = FLAGGED_ROOT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((pid, root)) = &*last
        && *pid == kubelet
    {
        return root.clone();
    }
    let root = root_in_arguments(&procfs::risky_text(kubelet, "cmdline")?).map(str::to_owned);
    *last = Some((kubelet, root.clone()));
    root
}

/// As with any flag of the kubelet's, the last one counts.
fn root_in_arguments(arguments: &str) -> Option<&str> {
    let mut root = None;
    let mut words = arguments.split('\0');
    while let Some(word) = words.next() {
        if word == "--root-dir" {
            root = words.next();
        } else if let Some(value) = word.strip_prefix("--root-dir=") {
            root = Some(value);
        }
    }
    Some(root?.trim_end_matches('/'))
}

impl PodFolder {
    pub fn find(root: Root, kubelet_roots: Vec<String>, uid: &str) -> Option<Self> {
        if uid.is_empty() {
            return None;
        }
        let mut candidates = kubelet_roots.into_iter().map(|kubelet_root| Self {
            root,
            kubelet_root,
            uid: uid.to_owned(),
        });
        candidates.find(|pod| root.exists(&pod.path()))
    }

    pub fn path(&self) -> String {
        format!("{}/pods/{}", self.kubelet_root, self.uid)
    }

    /// The kubelet makes this folder for a container's termination message.
    pub fn has_run(&self) -> bool {
        self.root.exists(&format!("{}/containers", self.path()))
    }

    /// The path of each volume that is still on disk, mounted or not.
    pub fn volumes(&self) -> Vec<String> {
        let pod = self.path();
        let mut volumes = self.paths_in(&format!("{pod}/volume-subpaths"));
        for kind in ["volumes", "volumeDevices"] {
            for plugin in self.paths_in(&format!("{pod}/{kind}")) {
                volumes.extend(self.paths_in(&plugin));
            }
        }
        // The pod's link to a block device goes before the driver is asked to unpublish it.
        let published = "plugins/kubernetes.io/csi/volumeDevices/publish";
        for volume in self.paths_in(&format!("{}/{published}", self.kubelet_root)) {
            let is_the_pods = |path: &String| names::file_name(path) == self.uid;
            volumes.extend(self.paths_in(&volume).into_iter().filter(is_the_pods));
        }
        volumes.sort();
        volumes
    }

    /// Reads only names. Asking for an entry's type could touch a dead mount on it.
    fn paths_in(&self, folder: &str) -> Vec<String> {
        let list = |reachable: &str| {
            let entries = fs::read_dir(reachable).into_iter().flatten().flatten().take(MOST_NAMES);
            entries.map(|entry| format!("{folder}/{}", entry.file_name().display())).collect()
        };
        self.root.with_path(folder, list).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_is_found_among_any_flags_in_either_form() {
        let others = ["--v=2", "--cert-dir", "/root-dir", "--root-directory=/no", "", "é"];
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..2000 {
            let mut words: Vec<String> =
                (0..random.usize(..6)).map(|_| random.choice(others).unwrap().into()).collect();
            assert_eq!(root_in_arguments(&words.join("\0")), None);
            let root = format!("/data/k {round}");
            let (between, end) =
                (random.choice(["=", "\0"]).unwrap(), random.choice(["", "/"]).unwrap());
            words.insert(random.usize(..=words.len()), format!("--root-dir{between}{root}{end}"));
            assert_eq!(root_in_arguments(&words.join("\0")), Some(&*root));
        }
    }

    #[test]
    fn only_the_pods_own_volumes_are_listed_and_no_plugins_empty_folder() {
        let kubelet = tempfile::tempdir().unwrap();
        let kubelet_root = kubelet.path().display().to_string();
        let published = "plugins/kubernetes.io/csi/volumeDevices/publish";
        let own = [
            format!("{published}/disk/one"),
            "pods/one/volume-subpaths/config".into(),
            "pods/one/volumeDevices/kubernetes.io~csi/disk".into(),
            "pods/one/volumes/kubernetes.io~empty-dir/cache".into(),
        ];
        let others =
            [format!("{published}/disk/two"), "pods/one/volumes/kubernetes.io~projected".into()];
        for path in own.iter().chain(&others) {
            fs::create_dir_all(kubelet.path().join(path)).unwrap();
        }
        let roots = vec!["/nonexistent".into(), kubelet_root.clone()];
        let pod = PodFolder::find(Root { pid: std::process::id() }, roots, "one").unwrap();
        assert_eq!(pod.volumes(), own.map(|path| format!("{kubelet_root}/{path}")));
    }
}
