//! Reads pods and containers out of paths, arguments and variables.

use super::SIGKILL;
use super::identity::{PodName, is_container_id};
use super::observation::{PluginCommand, PodCgroup, RuntimeCommand, Verb};

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The UID in `pod<uid>`, or in `…-pod<uid>.slice`, where systemd has made its dashes underscores.
pub fn pod_uid(component: &str) -> Option<String> {
    let uid = match component.strip_suffix(".slice") {
        Some(unit) => unit.rsplit_once("-pod")?.1.replace('_', "-"),
        None => component.strip_prefix("pod")?.to_owned(),
    };
    is_uid(&uid).then_some(uid)
}

/// A UUID, or the 32 hex digits of a static pod. What follows `pod` in `podman` is neither.
fn is_uid(text: &str) -> bool {
    text.len() >= 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

/// The id in `<id>`, `crio-<id>` or `cri-containerd-<id>.scope`. conmon's cgroup is no container's.
pub fn container_id(component: &str) -> Option<&str> {
    let name = component.strip_suffix(".scope").unwrap_or(component);
    let id = name.rsplit(['-', ':']).next()?;
    (is_container_id(id) && !name.starts_with("crio-conmon-")).then_some(id)
}

/// CRI-O leaves its containers' and conmons' cgroups for the kubelet to remove with the pod's.
pub fn is_left_by_crio(cgroup: &str) -> bool {
    file_name(cgroup).starts_with("crio-")
}

/// A pod's cgroup or a container's, under any prefix. Cgroups below a container's are neither.
pub fn pod_cgroup(path: &str) -> Option<PodCgroup> {
    let leaf = file_name(path);
    if let Some(pod_uid) = pod_uid(leaf) {
        return Some(PodCgroup { pod_uid, container: None });
    }
    let container = Some(container_id(leaf)?.to_owned());
    Some(PodCgroup { pod_uid: pod_uid(file_name(parent(path)))?, container })
}

/// Whether `path` is inside a pod's container. The part that it shares with `base`, the cgroup of
/// PID 1, does not count: the whole node may itself run in a pod.
pub fn is_in_container(path: &str, base: &str) -> bool {
    let shared = path.split('/').zip(base.split('/')).take_while(|(own, base)| own == base).count();
    let own: Vec<&str> = path.split('/').skip(shared).collect();
    own.windows(2).any(|pair| pod_uid(pair[0]).is_some() && container_id(pair[1]).is_some())
}

/// The directory for an OCI `cgroupsPath`, which is a path or systemd's `slice:prefix:name`.
pub fn cgroup_directory(cgroups_path: &str) -> String {
    let [slice, prefix, name] = cgroups_path.split(':').collect::<Vec<_>>()[..] else {
        return format!("/{}", cgroups_path.trim_matches('/'));
    };
    let unit = slice.strip_suffix(".slice").unwrap_or(slice);
    let ancestors = unit.match_indices('-').map(|(at, _)| &unit[..at]).chain([unit]);
    ancestors
        .map(|unit| format!("/{unit}.slice"))
        .chain([format!("/{prefix}-{name}.scope")])
        .collect()
}

/// The name of the CSI plugin's folder in a pod's `volumes` and `volumeDevices`.
pub const CSI_PLUGIN: &str = "kubernetes.io~csi";

#[derive(Debug, PartialEq)]
pub struct PodVolume<'a> {
    pub kubelet_root: &'a str,
    pub pod_uid: &'a str,
    /// Such as `kubernetes.io~csi`. A subpath has none.
    pub plugin: Option<&'a str>,
    /// The volume's name in the pod, or that of its PersistentVolume.
    pub name: &'a str,
    /// It is a raw block device, and not a file system.
    pub is_block: bool,
    /// The path is inside the volume, not its mount point.
    pub inside: bool,
}

/// A path at or below a volume's mount point, wherever the kubelet's root is.
pub fn pod_volume(path: &str) -> Option<PodVolume<'_>> {
    let path = path.trim_end_matches('/');
    for (at, _) in path.match_indices("/p") {
        let (kubelet_root, rest) = path.split_at(at);
        if let Some(volume) = volume_under(kubelet_root, &rest[1..]) {
            return Some(volume);
        }
    }
    None
}

fn volume_under<'a>(kubelet_root: &'a str, rest: &'a str) -> Option<PodVolume<'a>> {
    let parts: Vec<&str> = rest.split('/').collect();
    let volume = |pod_uid, plugin, name, inside| PodVolume {
        kubelet_root,
        pod_uid,
        plugin,
        name,
        is_block: false,
        inside,
    };
    let device = |uid: &'a str, plugin, name| {
        let found = PodVolume { is_block: true, ..volume(uid, Some(plugin), name, false) };
        is_uid(uid).then_some(found)
    };
    match parts[..] {
        // A CSI volume is mounted on `mount` in its folder.
        ["pods", uid, "volumes", CSI_PLUGIN, name, ref below @ ..] => {
            Some(volume(uid, Some(CSI_PLUGIN), name, below.len() > 1))
        }
        ["pods", uid, "volumes", plugin, name, ref below @ ..] => {
            Some(volume(uid, Some(plugin), name, !below.is_empty()))
        }
        // A subpath is mounted on CONTAINER/INDEX.
        ["pods", uid, "volume-subpaths", name, ref below @ ..] => {
            Some(volume(uid, None, name, below.len() > 2))
        }
        // The pod's folder has only a link to a block device. Its mounts are in the plugin's.
        ["pods", uid, "volumeDevices", plugin, name] => device(uid, plugin, name),
        ["plugins", "kubernetes.io", "csi", "volumeDevices", "publish", name, uid]
        | ["plugins", "kubernetes.io", "csi", "volumeDevices", name, "dev", uid] => {
            device(uid, CSI_PLUGIN, name)
        }
        ["plugins", "kubernetes.io", "csi", ..] => None,
        ["plugins", "kubernetes.io", plugin, "volumeDevices", .., name, uid]
        | ["plugins", plugin, "volumeDevices", .., name, uid] => device(uid, plugin, name),
        _ => None,
    }
}

/// The sandbox whose image volume containerd has mounted at this path.
pub fn sandbox_of_image_volume(path: &str) -> Option<&str> {
    let folder = parent(path);
    let sandbox = file_name(folder);
    (file_name(parent(folder)) == "image-volumes" && is_container_id(sandbox)).then_some(sandbox)
}

/// The socket on which containerd and CRI-O serve their NRI plugins.
pub fn is_nri_socket(path: &str) -> bool {
    file_name(path) == "nri.sock"
}

/// The verb, container and signal of an OCI runtime's NUL-separated arguments, if it acts on a teardown.
pub fn runtime_command(arguments: &str) -> Option<RuntimeCommand> {
    let is_verb = |word: &&str| {
        matches!(*word, "create" | "start" | "run" | "exec" | "kill" | "delete" | "state")
    };
    let mut words = arguments.split('\0').skip(1).skip_while(|word| !is_verb(word));
    let verb = match words.next()? {
        "start" => Verb::Start,
        "kill" if words.clone().any(|word| matches!(word, "--all" | "-a")) => Verb::KillAll,
        "kill" => Verb::Kill,
        "delete" => Verb::Delete,
        "state" => Verb::State,
        _ => return None,
    };
    let container = words.find(|word| is_container_id(word))?.to_owned();
    // CRI-O names SIGKILL, and gives any other signal by its number.
    let signal = match words.next().filter(|_| verb == Verb::Kill) {
        Some("KILL" | "SIGKILL") => Some(SIGKILL),
        other => other.and_then(|number| number.parse().ok()),
    };
    Some(RuntimeCommand { verb, container, signal })
}

/// From the values of `CNI_COMMAND`, `CNI_CONTAINERID` and `CNI_ARGS`.
pub fn plugin_command(command: &str, container: &str, arguments: &str) -> Option<PluginCommand> {
    matches!(command, "ADD" | "DEL").then(|| PluginCommand {
        deleting: command == "DEL",
        sandbox: container.to_owned(),
        pod: pod_in_cni_arguments(arguments.split(';').filter_map(|pair| pair.split_once('='))),
    })
}

pub fn pod_in_cni_arguments<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> PodName {
    let mut pod = PodName::default();
    for (key, value) in pairs {
        match key {
            "K8S_POD_NAMESPACE" => pod.namespace = value.into(),
            "K8S_POD_NAME" => pod.name = value.into(),
            "K8S_POD_UID" => pod.uid = value.into(),
            _ => {}
        }
    }
    pod
}

/// The pod of a folder `NAMESPACE_NAME_UID` in `/var/log/pods`.
pub fn pod_of_log_folder(name: &str) -> Option<PodName> {
    let (namespace, rest) = name.split_once('_')?;
    let (name, uid) = rest.rsplit_once('_')?;
    Some(PodName { namespace: namespace.into(), name: name.into(), uid: uid.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0bef9730-12ab-4cde-8f01-23456789abcd";
    const STATIC_UID: &str = "5f1e0c7a9b3d4e2f8a6c1b0d9e8f7a6b";

    fn id() -> String {
        "d4f2".repeat(16)
    }

    #[test]
    fn every_driver_class_and_prefix_gives_the_pod_and_container() {
        let id = id();
        for uid in [UID, STATIC_UID] {
            let unit = uid.replace('-', "_");
            for (pod, container) in [
                (format!("/kubepods/pod{uid}"), id.clone()),
                (format!("/kubepods/burstable/pod{uid}"), format!("crio-{id}")),
                (format!("/docker/{id}/kubelet/kubepods/besteffort/pod{uid}"), id.clone()),
                (format!("/kubepods.slice/kubepods-pod{unit}.slice"), format!("crio-{id}.scope")),
                (
                    format!(
                        "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable-pod{unit}.slice"
                    ),
                    format!("cri-containerd-{id}.scope"),
                ),
            ] {
                assert_eq!(
                    pod_cgroup(&pod),
                    Some(PodCgroup { pod_uid: uid.into(), container: None })
                );
                let expected = PodCgroup { pod_uid: uid.into(), container: Some(id.clone()) };
                assert_eq!(pod_cgroup(&format!("{pod}/{container}")), Some(expected));
                assert_eq!(pod_cgroup(&format!("{pod}/{container}/housekeeping")), None);
                assert_eq!(pod_cgroup(&format!("{pod}/crio-conmon-{id}.scope")), None);
            }
        }
        for other in [
            "/podruntime",
            "/user.slice/user-podman.slice",
            "/kubepods.slice",
            &format!("/docker/{id}"),
        ] {
            assert_eq!(pod_cgroup(other), None, "{other}");
        }
    }

    #[test]
    fn a_node_inside_a_pod_is_not_itself_a_container() {
        let node = format!("/kubepods/pod{UID}/{}", id());
        assert!(is_in_container(&format!("{node}/system.slice"), "/init.scope"));
        assert!(!is_in_container(&format!("{node}/system.slice"), &format!("{node}/init.scope")));
        assert!(is_in_container(&format!("{node}{node}"), &format!("{node}/init.scope")));
    }

    #[test]
    fn a_systemd_slice_expands_to_its_ancestors() {
        assert_eq!(
            cgroup_directory("a-b-pod1.slice:cri:x"),
            "/a.slice/a-b.slice/a-b-pod1.slice/cri-x.scope"
        );
        assert_eq!(cgroup_directory("/kubepods/pod1/x"), "/kubepods/pod1/x");
    }

    #[test]
    fn a_mount_inside_a_volume_is_told_from_the_volume() {
        let inside = |rest| {
            pod_volume(&format!("/var/lib/k0s/kubelet/pods/{UID}/{rest}")).map(|found| found.inside)
        };
        assert_eq!(inside("volumes/kubernetes.io~empty-dir/cache"), Some(false));
        assert_eq!(inside("volumes/kubernetes.io~empty-dir/cache/bucket"), Some(true));
        assert_eq!(inside("volumes/kubernetes.io~csi/pvc-1/mount"), Some(false));
        assert_eq!(inside("volume-subpaths/config/app/0"), Some(false));
        assert_eq!(inside("etc-hosts"), None);
    }

    #[test]
    fn any_volumes_path_leads_back_to_its_root_its_pod_and_its_name() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let root = random.choice(["/var/lib/kubelet", "/pods/plugins/k", ""]).unwrap();
            let (uid, name) = (any_uid(&mut random), format!("pvc-{}", hex(&mut random, 6)));
            let csi = "plugins/kubernetes.io/csi/volumeDevices";
            for (rest, is_block) in [
                (format!("pods/{uid}/volumes/kubernetes.io~nfs/{name}/pods/x/volumes/y/z"), false),
                (format!("pods/{uid}/volumes/{CSI_PLUGIN}/{name}/mount"), false),
                (format!("pods/{uid}/volume-subpaths/{name}/app/0"), false),
                (format!("pods/{uid}/volumeDevices/{CSI_PLUGIN}/{name}"), true),
                (format!("{csi}/publish/{name}/{uid}"), true),
                (format!("{csi}/{name}/dev/{uid}"), true),
                (format!("plugins/kubernetes.io~local-volume/volumeDevices/{name}/{uid}"), true),
                (format!("plugins/kubernetes.io/iscsi/volumeDevices/iface/{name}/{uid}"), true),
            ] {
                let path = format!("{root}/{rest}");
                let found = pod_volume(&path).unwrap();
                assert_eq!(
                    (found.kubelet_root, found.pod_uid, found.name, found.is_block),
                    (root, &*uid, &*name, is_block)
                );
            }
            // A staged volume is the node's, and no pod waits for it.
            assert_eq!(pod_volume(&format!("{root}/{csi}/staging/{uid}/{uid}")), None);
            let sandbox = hex(&mut random, 64);
            let image = format!("{root}/image-volumes/{sandbox}/{}", id());
            assert_eq!(sandbox_of_image_volume(&image), Some(&*sandbox));
            assert_eq!(sandbox_of_image_volume(parent(&image)), None);
        }
    }

    #[test]
    fn only_the_verb_container_and_signal_are_kept_of_a_runtimes_arguments() {
        let verb = |line: &str| {
            runtime_command(&line.replace("ID", &id()).replace(' ', "\0")).map(|found| found.verb)
        };
        assert_eq!(verb("runc --root /run/runc --log-format json kill ID 15"), Some(Verb::Kill));
        assert_eq!(verb("/bin/sh /opt/wrapper --root=/run kill --all ID 9"), Some(Verb::KillAll));
        assert_eq!(verb("runc delete --force ID"), Some(Verb::Delete));
        assert_eq!(verb("runc exec ID kill ID"), None);
        let signal = |word: &str| runtime_command(&format!("crun\0kill\0{}\0{word}", id()))?.signal;
        assert_eq!(["15", "KILL", "TERM"].map(signal), [Some(15), Some(SIGKILL), None]);
    }

    #[test]
    fn any_text_parses_to_a_part_of_itself_or_to_nothing() {
        let id = id();
        let atoms = [
            "/", "pod", "pods", "volumes", UID, &id, ".slice", ".scope", "-", ":", "_", "\0",
            "kill", "é", "=", ";",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..12)).map(|_| atoms[random.usize(..atoms.len())]).collect();
            if let Some(found) = pod_cgroup(&text) {
                assert!(text.replace('_', "-").contains(&found.pod_uid));
                assert!(found.container.is_none_or(|id| is_container_id(&id)));
            }
            assert!(cgroup_directory(&text).starts_with('/'));
            assert!(pod_volume(&text).is_none_or(|found| text.contains(found.pod_uid)));
            assert!(runtime_command(&text).is_none_or(|found| is_container_id(&found.container)));
            assert!(pod_of_log_folder(&text).is_none_or(|found| text.ends_with(&found.uid)));
        }
    }

    fn hex(random: &mut fastrand::Rng, len: usize) -> String {
        (0..len).map(|_| random.digit(16)).collect()
    }

    fn any_uid(random: &mut fastrand::Rng) -> String {
        let dash = if random.bool() { "-" } else { "" };
        [8, 4, 4, 4, 12].map(|len| hex(random, len)).join(dash)
    }

    #[test]
    fn any_bundles_cgroups_path_leads_back_to_its_pod_and_container() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..2000 {
            let (uid, id) = (any_uid(&mut random), hex(&mut random, 64));
            let root =
                random.choice(["kubepods", "kubelet/kubepods", "podruntime/kubepods"]).unwrap();
            let class = random.choice(["", "/burstable", "/besteffort"]).unwrap();
            let runtime = random.choice(["cri-containerd", "crio"]).unwrap();
            let slice = format!("{root}{class}/pod{}", uid.replace('-', "_")).replace('/', "-");
            for cgroups_path in
                [format!("/{root}{class}/pod{uid}/{id}"), format!("{slice}.slice:{runtime}:{id}")]
            {
                let path = cgroup_directory(&cgroups_path);
                let pod = |container| Some(PodCgroup { pod_uid: uid.clone(), container });
                assert_eq!(pod_cgroup(&path), pod(Some(id.clone())), "{path}");
                assert_eq!(pod_cgroup(parent(&path)), pod(None), "{path}");
                assert_eq!(pod_cgroup(parent(parent(&path))), None, "{path}");
                assert!(is_in_container(&format!("{path}/child"), "/init.scope"), "{path}");
                assert!(!is_in_container(parent(&path), "/init.scope"), "{path}");
            }
        }
    }

    #[test]
    fn any_pod_is_read_back_from_its_cni_arguments_and_its_log_folder() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let mut label = || -> String {
                (0..random.usize(1..20))
                    .map(|_| random.choice(['a', '0', '-', '.']).unwrap())
                    .collect()
            };
            let (namespace, name, uid) = (label(), label(), any_uid(&mut random));
            let folder = format!("{namespace}_{name}_{uid}");
            let mut pairs = [
                "IgnoreUnknown=1".to_owned(),
                format!("K8S_POD_INFRA_CONTAINER_ID={}", id()),
                format!("K8S_POD_NAMESPACE={namespace}"),
                format!("K8S_POD_NAME={name}"),
                format!("K8S_POD_UID={uid}"),
            ];
            random.shuffle(&mut pairs);
            let pod = PodName { namespace, name, uid };
            assert_eq!(plugin_command("DEL", &id(), &pairs.join(";")).unwrap().pod, pod);
            assert_eq!(pod_of_log_folder(&folder), Some(pod));
        }
    }
}
