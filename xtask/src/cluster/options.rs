//! The ways in which nodes differ.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub driver: Driver,
    pub paths: Paths,
}

/// Who makes the cgroups of pods and containers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Driver {
    #[default]
    Cgroupfs,
    Systemd,
}

/// Where containerd and kubelet keep their files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Paths {
    #[default]
    Default,
    K0s,
}

impl Paths {
    pub fn containerd_socket(self) -> &'static str {
        match self {
            Self::Default => "/run/containerd/containerd.sock",
            Self::K0s => "/run/k0s/containerd.sock",
        }
    }

    pub fn containerd_state(self) -> &'static str {
        match self {
            Self::Default => "/run/containerd",
            Self::K0s => "/run/k0s/containerd",
        }
    }

    pub fn containerd_root(self) -> &'static str {
        match self {
            Self::Default => "/var/lib/containerd",
            Self::K0s => "/var/lib/k0s/containerd",
        }
    }

    pub fn kubelet_root(self) -> &'static str {
        match self {
            Self::Default => "/var/lib/kubelet",
            Self::K0s => "/var/lib/k0s/kubelet",
        }
    }
}

impl Options {
    /// As both a shell and systemd read them.
    pub(super) fn variables(self) -> String {
        let systemd = self.driver == Driver::Systemd;
        [
            ("CGROUP_DRIVER", if systemd { "systemd" } else { "cgroupfs" }),
            ("SYSTEMD_CGROUP", if systemd { "true" } else { "false" }),
            ("CONTAINERD_ADDRESS", self.paths.containerd_socket()),
            ("CONTAINERD_STATE", self.paths.containerd_state()),
            ("CONTAINERD_ROOT", self.paths.containerd_root()),
            ("KUBELET_ROOT", self.paths.kubelet_root()),
        ]
        .map(|(name, value)| format!("{name}={value}"))
        .join("\n")
    }
}
