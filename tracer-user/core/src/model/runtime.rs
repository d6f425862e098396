//! The container runtimes that termtrace knows.

/// How a container is run, which decides the events that it has and the steps that apply to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuntimeKind {
    /// A daemon calls a shim over ttrpc.
    #[default]
    Containerd,
    /// The daemon runs the OCI runtime itself, and each container has a conmon.
    CriO,
    /// CRI-O calls a shim, as it does for Kata.
    CriOVm,
}

impl RuntimeKind {
    /// CRI-O keeps a bundle in `FOLDER/ID/userdata`, and containerd in `FOLDER/ID`.
    pub const CRIO_BUNDLE_END: &str = "/userdata";

    /// The runtime that made a bundle. Only the path can be trusted, as CRI-O copies whatever
    /// annotations a pod has into the bundle.
    pub fn of_bundle(path: &str) -> Self {
        if path.ends_with(Self::CRIO_BUNDLE_END) { Self::CriO } else { Self::Containerd }
    }

    pub fn daemon_name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::CriO | Self::CriOVm => "CRI-O",
        }
    }

    pub fn is_crio(self) -> bool {
        self != Self::Containerd
    }
}
