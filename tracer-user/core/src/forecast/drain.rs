//! How long a drain would take. It evicts all pods at once, so the slowest one decides.

use super::history::History;
use super::subjects::Subject;
use crate::holds::ahead::{Ahead, is_evicted_in_a_drain};
use crate::model::cause::{Estimate, Expect};
use crate::model::time::Nanos;
use crate::wire::forecast::Drain;
use crate::wire::{Milliseconds, Name};

pub fn estimate<'a>(
    node: &str,
    subjects: &[Subject<'a>],
    ahead: &Ahead,
    history: &History<'a>,
) -> Drain {
    let mut drain = Drain { node: node.into(), ..Drain::default() };
    for subject in subjects.iter().filter(|subject| is_evicted(subject)) {
        drain.pods += 1;
        let expects = |expect| subject.hazards.iter().any(|hazard| hazard.expect == expect);
        if expects(Expect::Stuck) || expects(Expect::Blocked) {
            drain.held_pods += 1;
            continue;
        }
        if !subject.may_run() {
            continue;
        }
        let (each, basis) = match history.usual_duration(subject) {
            Some(usual) if !expects(Expect::Forced) => (usual, Estimate::History),
            _ => (subject.prospect.grace(), Estimate::Grace),
        };
        drain.pods_with_history += u64::from(basis == Estimate::History);
        let turns = turns(subject, ahead);
        let nanos: Nanos = each.saturating_mul(turns);
        if drain.slowest.is_none() || nanos > drain.duration_ms.nanos {
            drain.duration_ms = Milliseconds { nanos };
            drain.slowest = Some(subject.pod.clone());
            (drain.basis, drain.turns) = (Some(Name::Known(basis)), turns);
        }
    }
    drain
}

fn is_evicted(subject: &Subject) -> bool {
    // A static pod's UID has no dashes.
    subject.object.map_or(subject.pod.uid.contains('-'), is_evicted_in_a_drain)
}

fn turns(subject: &Subject, ahead: &Ahead) -> u64 {
    let mut rations = ahead.rations.iter();
    let own = rations.find(|(_, pods)| pods.iter().any(|pod| pod.name.uid == subject.pod.uid));
    own.map_or(1, |(allowed, pods)| (pods.len() as u64).div_ceil((*allowed).max(1)))
}
