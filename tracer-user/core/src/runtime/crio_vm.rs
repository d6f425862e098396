//! For Kata and its like, CRI-O calls a containerd shim, so the calls and replies are the facts.
//! But it keeps its own order: the network goes first, and Delete and Shutdown are put off until
//! garbage collection.

use super::Adapter;
use super::crio::CriO;
use crate::facts::{Mark, Pod};
use crate::model::cause::StepName;
use crate::model::evidence::PodState;
use crate::model::time::Nanos;

pub struct CriOVm;

impl Adapter for CriOVm {
    fn closing_steps(&self) -> &'static [StepName] {
        &[StepName::Exit, StepName::Report]
    }

    fn has_shim_calls(&self) -> bool {
        true
    }

    fn network_deadline(&self, pod: &Pod, start: Mark) -> Option<Nanos> {
        CriO.network_deadline(pod, start)
    }

    fn settle(&self, pod: &mut Pod, _evidence: Option<(Nanos, &PodState)>) {
        for (_, container) in pod.containers_mut() {
            if let Some(taken_up) = container.exit.taken_up() {
                container.exit.on_deleted(taken_up);
            }
        }
        super::crio::end_with_the_cgroup(pod);
    }
}
