//! What differs between container runtimes: which events stand for which facts, and which steps
//! a teardown has. The rest of the core asks an `Adapter`, and never which runtime it is.

pub mod containerd;
mod crio;
mod crio_vm;

use crate::facts::{Container, Mark, Pod, Run};
use crate::model::cause::StepName;
use crate::model::evidence::PodState;
use crate::model::identity::Identity;
use crate::model::observation::{Signal, Verb};
use crate::model::runtime::RuntimeKind;
use crate::model::time::Nanos;

/// One runtime's way of tearing a pod down. The methods that take events do nothing by default.
pub trait Adapter {
    /// The steps of a container from its death on, in order.
    fn closing_steps(&self) -> &'static [StepName];

    /// The one of those that lasts until the daemon has the exit on record.
    fn recording_step(&self) -> StepName {
        StepName::Report
    }

    /// How long after an exit the daemon may have good reason not to have begun that step.
    fn recording_delay(&self, _container: &Container) -> Nanos {
        0
    }

    /// Whether calls to a shim show the start of each container and the sandbox's stop. If not,
    /// they have to be read from the node.
    fn has_shim_calls(&self) -> bool;

    /// The sandbox that this container proves to exist, if no event announces sandboxes.
    fn implied_sandbox(&self, _container: &Identity) -> Option<Identity> {
        None
    }

    /// When the network must be released, for a step that began at `start`. `None` means that it
    /// is not up to the runtime yet, so that there is no such step.
    fn network_deadline(&self, _pod: &Pod, start: Mark) -> Option<Nanos> {
        Some(start.at)
    }

    /// Whether such a run of the OCI runtime is a part of this container's teardown.
    fn follows(&self, _container: &Container, verb: Verb) -> bool {
        verb != Verb::State
    }

    /// A new run of the OCI runtime has begun for this container.
    fn on_runtime_started(&self, _container: &mut Container, _run: &Run) {}

    /// Such a run has ended, at this time.
    fn on_runtime_ended(&self, _pod: &mut Pod, _container: &str, _run: &Run, _at: Nanos) {}

    /// A signal is about to be added to this container's facts.
    fn before_signal(&self, _container: &mut Container, _signal: &Signal) {}

    /// A later step shows that the daemon has left the containers behind.
    fn on_moved_on(&self, _pod: &mut Pod, _at: Nanos) {}

    /// Derives the facts that take more than one event. It is called before each judgement.
    fn settle(&self, _pod: &mut Pod, _evidence: Option<(Nanos, &PodState)>) {}
}

pub fn adapter(kind: RuntimeKind) -> &'static dyn Adapter {
    match kind {
        RuntimeKind::Containerd => &containerd::Containerd,
        RuntimeKind::CriO => &crio::CriO,
        RuntimeKind::CriOVm => &crio_vm::CriOVm,
    }
}
