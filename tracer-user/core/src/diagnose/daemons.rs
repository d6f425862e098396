//! What the rules for containerd, CRI-O and the kubelet share: their state, and the commands that
//! fit this node's services.

use super::shell::quoted;
use super::{Case, Diagnosis};
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::evidence::Process;
use crate::model::node::Service;
use crate::model::runtime::RuntimeKind;

#[derive(Clone, Copy)]
pub enum Daemon {
    Runtime,
    Kubelet,
}

impl Daemon {
    fn usual_name(self, case: &Case) -> &'static str {
        match (self, case.pod.runtime_kind()) {
            (Self::Kubelet, _) => "kubelet",
            (Self::Runtime, RuntimeKind::Containerd) => "containerd",
            (Self::Runtime, RuntimeKind::CriO | RuntimeKind::CriOVm) => "crio",
        }
    }

    /// A recording that does not name the node's services gets the usual units.
    fn service(self, case: &Case) -> Option<Service> {
        match (&case.state.services, self) {
            (Some(services), Self::Runtime) => services.runtime.clone(),
            (Some(services), Self::Kubelet) => services.kubelet.clone(),
            (None, _) => Some(Service::Systemd(self.usual_name(case).into())),
        }
    }

    /// The command that does `verb`, such as `start`, to it. `None` if no known service runs it.
    pub fn command(self, case: &Case, verb: &str) -> Option<String> {
        Some(match self.service(case)? {
            Service::Systemd(unit) => format!("systemctl {verb} {}", quoted(&unit)),
            Service::Talos { node, name } => {
                format!("talosctl --nodes {} service {name} {verb}", quoted(&node))
            }
        })
    }

    /// Such as ``containerd's log (`journalctl -u k3s`)``.
    pub fn log(self, case: &Case) -> String {
        let name = self.usual_name(case);
        match self.service(case) {
            Some(Service::Systemd(unit)) => {
                format!("the log of {name} (`journalctl -u {}`)", quoted(&unit))
            }
            Some(Service::Talos { node, name: service }) => {
                format!("the log of {name} (`talosctl --nodes {} logs {service}`)", quoted(&node))
            }
            None => format!("the log of {name}"),
        }
    }

    /// For one that is not running.
    pub fn absent(self, case: &Case, summary: String) -> Diagnosis {
        let diagnosis = Diagnosis::new(Cause::DaemonStalled, summary, "");
        let diagnosis = match self.command(case, "start") {
            Some(run) => diagnosis.fixed_by("Find out why it stopped, and start it", run),
            None => diagnosis.advising("Find out why it stopped, and start it."),
        };
        diagnosis.proven(Culprit::absent_process(self.usual_name(case)))
    }
}

/// For a daemon or a shim that is stopped. SIGCONT does nothing for one that a debugger holds.
pub fn stopped(
    case: &Case,
    process: &Process,
    cause: Cause,
    summary: String,
    lead: &str,
) -> Diagnosis {
    let chain = case.chain_from(process.pid);
    if let Some(chain) = chain.as_ref().filter(|chain| chain.hops().len() > 1) {
        return chain.diagnosis(
            Cause::DebuggerAttached,
            format!("{process} {}.", chain.story()),
            Vec::new(),
        );
    }
    let mut diagnosis = Diagnosis::new(cause, summary, "");
    diagnosis.chain = chain.map_or(Vec::new(), |chain| chain.links());
    diagnosis.proven(process.into()).fixed_by(lead, format!("kill -CONT {}", process.pid))
}

/// The same for a daemon.
pub fn stopped_daemon(case: &Case, daemon: &Process, summary: String) -> Diagnosis {
    stopped(case, daemon, Cause::DaemonStalled, summary, "Find out who stopped it, then resume it")
}

/// A daemon runs, and one of its threads is held up by something that may be for this pod.
pub fn blocked(case: &Case, daemon: &Process, cause: Cause) -> Option<Diagnosis> {
    let chain = case.chain_from(daemon.pid).filter(|chain| chain.shows_something())?;
    let diagnosis = chain.diagnosis(cause, format!("{daemon} {}.", chain.story()), Vec::new());
    Some(diagnosis.with([case.waiting_evidence()]))
}
