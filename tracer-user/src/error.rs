//! Why a command has failed.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use termtrace_core::why::target;
use termtrace_core::wire::NoSuchCause;
use termtrace_core::wire::recording::ReadError;
use termtrace_export::runbook::NoSection;

use crate::cli::runbook_url::BadUrl;
use crate::files::Clash;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[cfg(target_os = "linux")]
    #[error(transparent)]
    Node(#[from] termtrace_node::Error),
    #[cfg(not(target_os = "linux"))]
    #[error(transparent)]
    Node(#[from] crate::node::NeedsLinux),
    #[error(transparent)]
    Api(#[from] termtrace_cluster::Error),
    #[error(transparent)]
    Remote(#[from] termtrace_cluster::remote::Error),
    #[error(transparent)]
    Holds(#[from] termtrace_core::holds::Error),
    #[error("this is no all-clear, as not everything could be seen")]
    Inconclusive,
    #[error(transparent)]
    Export(#[from] termtrace_export::otlp::StartError),
    #[error(transparent)]
    Target(#[from] target::NotFound),
    #[error(transparent)]
    Cause(#[from] NoSuchCause),
    #[error(transparent)]
    Section(#[from] NoSection),
    #[error("--runbook-url (or TERMTRACE_RUNBOOK_URL) cannot be used: {0}")]
    RunbookUrl(#[from] BadUrl),
    #[error(transparent)]
    Clash(#[from] Clash),
    /// `verb` is the command.
    #[error("cannot {verb} {}: {source}", path.display())]
    Read { verb: &'static str, path: PathBuf, source: ReadError },
    #[error("cannot write the recording {}: {source}", path.display())]
    Record { path: PathBuf, source: io::Error },
    #[error("the folder {} holds no recording, and its own folders are not searched", .0.display())]
    NoRecording(PathBuf),
    #[error("{} is a folder: replay a recording in it, or `profile` them all", .0.display())]
    Folder(PathBuf),
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("cannot write the page {}: {source}", path.display())]
    Page { path: PathBuf, source: io::Error },
    #[error("cannot write the stacks to {}: {source}", path.display())]
    Stacks { path: PathBuf, source: io::Error },
    #[error(
        "cannot read the flight recorder {}: {source}. Run this as root where an agent records, or name a recording",
        path.display()
    )]
    Recorder { path: PathBuf, source: io::Error },
    #[error(
        "{0} is no pod of this node, and anything else takes the API to find: give a kubeconfig"
    )]
    #[cfg(target_os = "linux")]
    NeedsApi(String),
    #[error("no agent has answered, and only agents keep a history of teardowns")]
    NoAgent,
    #[error("cannot write the results: {0}")]
    Output(io::Error),
    #[error("a system call failed: {0}")]
    System(io::Error),
}

impl Error {
    pub fn record(path: &Path, source: io::Error) -> Self {
        Self::Record { path: path.into(), source }
    }

    pub fn stacks(path: &Path, source: io::Error) -> Self {
        Self::Stacks { path: path.into(), source }
    }

    /// Whether the command may have shown something before it failed.
    pub fn leaves_results(&self) -> bool {
        match self {
            Self::Read { source, .. } => {
                matches!(source, ReadError::Damaged { .. } | ReadError::Later { .. })
            }
            Self::Output(_)
            | Self::Inconclusive
            | Self::NoAgent
            | Self::NoRecording(_)
            | Self::Record { .. } => true,
            #[cfg(target_os = "linux")]
            Self::Node(termtrace_node::Error::Record { .. }) => true,
            _ => false,
        }
    }
}
