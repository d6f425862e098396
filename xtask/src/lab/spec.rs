//! What a test asks for: pods, containers and volumes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Qos {
    Guaranteed,
    Burstable,
    BestEffort,
}

/// Which of kubelet's cgroup drivers the folders are named after. cgroupfs makes them either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CgroupNaming {
    Cgroupfs,
    Systemd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeKind {
    Tmpfs,
    /// ext4 on a loop device: for guests only.
    Disk,
    Dir,
}

#[derive(Clone, Debug)]
pub(super) struct VolumeSpec {
    pub name: String,
    pub plugin_dir: String,
    pub kind: VolumeKind,
}

#[derive(Clone, Debug)]
pub struct PodSpec {
    pub(super) name: String,
    pub(super) namespace: String,
    pub(super) uid: Option<String>,
    qos: Qos,
    naming: CgroupNaming,
    pub(super) host_network: bool,
    pub(super) share_process_namespace: bool,
    pub(super) host_pid: bool,
    pub(super) grace: u32,
    pub(super) containers: Vec<ContainerSpec>,
    pub(super) volumes: Vec<VolumeSpec>,
}

impl PodSpec {
    /// A best-effort pod in `default`, with 30 s of grace, no containers and a fresh UID on each run.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            namespace: "default".into(),
            uid: None,
            qos: Qos::BestEffort,
            naming: CgroupNaming::Cgroupfs,
            host_network: false,
            share_process_namespace: false,
            host_pid: false,
            grace: 30,
            containers: Vec::new(),
            volumes: Vec::new(),
        }
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.namespace = namespace.into();
        self
    }

    pub fn uid(mut self, uid: &str) -> Self {
        self.uid = Some(uid.into());
        self
    }

    pub fn qos(mut self, qos: Qos) -> Self {
        self.qos = qos;
        self
    }

    pub fn cgroup_naming(mut self, naming: CgroupNaming) -> Self {
        self.naming = naming;
        self
    }

    pub fn host_network(mut self) -> Self {
        self.host_network = true;
        self
    }

    pub fn share_process_namespace(mut self) -> Self {
        self.share_process_namespace = true;
        self
    }

    pub fn host_pid(mut self) -> Self {
        self.host_pid = true;
        self
    }

    pub fn grace(mut self, seconds: u32) -> Self {
        self.grace = seconds;
        self
    }

    pub fn container(mut self, container: ContainerSpec) -> Self {
        self.containers.push(container);
        self
    }

    /// A volume under a `plugin_dir` such as `kubernetes.io~empty-dir`.
    /// Every container has it at /volumes/NAME.
    pub fn volume(mut self, name: &str, plugin_dir: &str, kind: VolumeKind) -> Self {
        self.volumes.push(VolumeSpec { name: name.into(), plugin_dir: plugin_dir.into(), kind });
        self
    }

    /// The pod's cgroup as kubelet names it, relative to kubelet's cgroup root.
    pub(super) fn cgroup(&self, uid: &str) -> String {
        let pod = format!("pod{uid}");
        let levels = match self.qos {
            Qos::Guaranteed => vec!["kubepods", &pod],
            Qos::Burstable => vec!["kubepods", "burstable", &pod],
            Qos::BestEffort => vec!["kubepods", "besteffort", &pod],
        };
        if self.naming == CgroupNaming::Cgroupfs {
            return levels.join("/");
        }
        // A slice's name repeats those of its parents, joined by dashes.
        let escaped: Vec<String> = levels.iter().map(|level| level.replace('-', "_")).collect();
        let slices = (1..=escaped.len()).map(|depth| escaped[..depth].join("-") + ".slice");
        slices.collect::<Vec<_>>().join("/")
    }
}

#[derive(Clone, Debug)]
pub struct ContainerSpec {
    pub(super) name: String,
    pub(super) argv: Vec<String>,
    pub(super) env: Vec<(String, String)>,
    pub(super) image: &'static str,
    pub(super) tty: bool,
}

impl ContainerSpec {
    /// `argv` runs in an image of busybox, tini and `lab-helper`.
    pub fn new(name: &str, argv: &[&str]) -> Self {
        Self {
            name: name.into(),
            argv: argv.iter().map(|arg| arg.to_string()).collect(),
            env: Vec::new(),
            image: super::image::APP,
            tty: false,
        }
    }

    pub fn tty(mut self) -> Self {
        self.tty = true;
        self
    }

    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.env.push((key.into(), value.into()));
        self
    }

    /// Uses one of [`super::programs`], which the lab must have imported.
    pub fn image(mut self, name: &'static str) -> Self {
        self.image = name;
        self
    }

    /// Uses the image whose STOPSIGNAL is SIGUSR1.
    pub fn stop_signal_image(mut self) -> Self {
        self.image = super::image::APP_SIGUSR1;
        self
    }
}
