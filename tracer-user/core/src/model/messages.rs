//! The one table of what other programs' error messages mean.
//!
//! Runtimes, shims and the API server give their reasons only as text, so every phrase that
//! termtrace relies on is here, to be checked against a new version of any of them.

/// What an error message can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It is about an exec, a start or a hook, and may quote a command or an environment.
    Launch,
    /// A kill or a delete failed in a way that holds up a teardown.
    StopFailed,
    /// The runtime could not send a signal.
    SignalFailed,
    /// The kernel or a security module refused.
    Denied,
    /// The runtime cannot list the processes of a threaded cgroup, whose path comes before.
    ThreadedCgroup,
    RootfsBusy,
    /// A file system is full or read-only.
    CannotWrite,
    /// A process may open no more files, or start no more processes.
    AtLimit,
    /// A program could not be started. Its path, a colon and the reason follow.
    CannotStart,
    /// The reason why a program could not be started lies in its file.
    BadProgram,
    /// The runtime has no record of the container.
    Forgotten,
    /// containerd has no configuration for CNI loaded.
    NoCniConfig,
    /// The version in CNI's configuration does not fit its plugins or their results.
    BadCniVersion,
    /// A CNI plugin that another one calls was not found. Its name follows.
    PluginMissing,
    /// A CNI plugin failed, whose name follows.
    PluginFailed,
    /// A CNI plugin failed, and gave no error of its own.
    PluginWasSilent,
    /// Something was ended because its time was up, which says nothing of why it was slow.
    TimedOut,
    /// A cgroup may be what could not be removed.
    CgroupInTheWay,
    /// A folder could not be removed, as it has files in it.
    NotEmpty,
    /// A CSI driver could not be called, or has failed the call.
    CsiCallFailed,
    /// The API server could not reach a webhook, whose name follows.
    WebhookDown,
    /// It waited for that webhook until its time was up.
    WebhookTimedOut,
    /// A webhook refused, whose name follows.
    WebhookRefused,
    /// A definition's conversion webhook failed. The version and the kind follow.
    ConversionFailed,
    /// An admission policy refused, whose name follows.
    PolicyRefused,
    /// A dry run was refused for being one, or for the caller's lack of rights.
    DryRunImpossible,
    /// The namespace is being deleted, and so takes no new object.
    NamespaceTerminating,
    /// A kubelet is not ready because its runtime does not answer.
    RuntimeDown,
}

/// A message has a row's meaning if it holds all the phrases of that row, in either case.
const TABLE: &[(Meaning, &[&str])] = &[
    (Meaning::Launch, &["chdir to cwd"]),
    (Meaning::Launch, &["container process"]),
    (Meaning::Launch, &["create failed"]),
    (Meaning::Launch, &["environment variable"]),
    (Meaning::Launch, &["exec failed"]),
    (Meaning::Launch, &["exec: \""]),
    (Meaning::Launch, &["executable file"]),
    (Meaning::Launch, &["executing "]),
    (Meaning::Launch, &["running hook"]),
    (Meaning::Launch, &["start failed"]),
    (Meaning::Launch, &["starting container"]),
    (Meaning::StopFailed, &["cgroup.procs"]),
    (Meaning::StopFailed, &["failed to remove paths"]),
    (Meaning::StopFailed, &["unable to remove"]),
    (Meaning::StopFailed, &["unable to signal"]),
    (Meaning::SignalFailed, &["unable to signal"]),
    (Meaning::Denied, &["eacces"]),
    (Meaning::Denied, &["eperm"]),
    (Meaning::Denied, &["operation not permitted"]),
    (Meaning::Denied, &["permission denied"]),
    (Meaning::ThreadedCgroup, &["/cgroup.procs: operation not supported"]),
    (Meaning::RootfsBusy, &["rootfs", "busy"]),
    (Meaning::CannotWrite, &["disk quota exceeded"]),
    (Meaning::CannotWrite, &["no space left on device"]),
    (Meaning::CannotWrite, &["read-only file system"]),
    (Meaning::AtLimit, &["can't fork"]),
    (Meaning::AtLimit, &["cannot fork"]),
    (Meaning::AtLimit, &["resource temporarily unavailable"]),
    (Meaning::AtLimit, &["too many open files"]),
    (Meaning::CannotStart, &["fork/exec "]),
    (Meaning::BadProgram, &["exec format error"]),
    (Meaning::BadProgram, &["no such file or directory"]),
    (Meaning::BadProgram, &["permission denied"]),
    (Meaning::BadProgram, &["text file busy"]),
    (Meaning::Forgotten, &["container does not exist"]),
    (Meaning::Forgotten, &["no such container"]),
    (Meaning::NoCniConfig, &["cni plugin not initialized"]),
    (Meaning::BadCniVersion, &["config version"]),
    (Meaning::BadCniVersion, &["incompatible cni versions"]),
    (Meaning::PluginMissing, &["failed to find plugin \""]),
    (Meaning::PluginFailed, &["plugin type=\""]),
    (Meaning::PluginWasSilent, &["netplugin failed with no error message"]),
    (Meaning::TimedOut, &["context canceled"]),
    (Meaning::TimedOut, &["context deadline exceeded"]),
    (Meaning::TimedOut, &["signal: killed"]),
    (Meaning::CgroupInTheWay, &["busy"]),
    (Meaning::CgroupInTheWay, &["cgroup"]),
    (Meaning::CgroupInTheWay, &["remove paths"]),
    (Meaning::NotEmpty, &["directory not empty"]),
    (Meaning::CsiCallFailed, &["failed to get csi client"]),
    (Meaning::CsiCallFailed, &["rpc error"]),
    (Meaning::WebhookDown, &["failed calling webhook \""]),
    (Meaning::WebhookTimedOut, &["failed calling webhook \"", "deadline exceeded"]),
    (Meaning::WebhookTimedOut, &["failed calling webhook \"", "i/o timeout"]),
    (Meaning::WebhookTimedOut, &["failed calling webhook \"", "handshake timeout"]),
    (Meaning::WebhookTimedOut, &["failed calling webhook \"", "timeout exceeded"]),
    (Meaning::WebhookRefused, &["admission webhook \""]),
    (Meaning::ConversionFailed, &["conversion webhook for "]),
    (Meaning::PolicyRefused, &["validatingadmissionpolicy '"]),
    (Meaning::DryRunImpossible, &["cannot patch resource"]),
    (Meaning::DryRunImpossible, &["does not support dry run"]),
    (Meaning::NamespaceTerminating, &["being terminated"]),
    (Meaning::RuntimeDown, &["container runtime is down"]),
    (Meaning::RuntimeDown, &["pleg is not healthy"]),
];

impl Meaning {
    pub fn is_in(self, message: &str) -> bool {
        self.split(message).is_some()
    }

    /// What comes before and after the phrase that gives a message this meaning.
    pub fn split(self, message: &str) -> Option<(&str, &str)> {
        // Only ASCII is folded, so positions in the copy hold in the message too.
        let lowercase = message.to_ascii_lowercase();
        for (meaning, phrases) in TABLE {
            if *meaning == self && phrases.iter().all(|phrase| lowercase.contains(phrase)) {
                let start = lowercase.find(phrases[0])?;
                return Some((&message[..start], &message[start + phrases[0].len()..]));
            }
        }
        None
    }

    /// The name that follows the phrase, up to its closing quote.
    pub fn name_in(self, message: &str) -> Option<&str> {
        let (_, rest) = self.split(message)?;
        let (name, _) = rest.split_once(['"', '\''])?;
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_found_in_either_case_among_other_text() {
        for (meaning, phrases) in TABLE {
            let message = format!("İ before {} after", phrases.join(" ").to_uppercase());
            let before = meaning.split(&message).map(|(before, _)| before);
            assert_eq!(before, Some("İ before "), "{message}");
        }
    }

    #[test]
    fn a_row_needs_all_of_its_phrases() {
        assert!(Meaning::RootfsBusy.is_in("failed rootfs umount: device or resource busy"));
        assert!(!Meaning::RootfsBusy.is_in("failed rootfs umount: invalid argument"));
    }
}
