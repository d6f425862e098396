//! A teardown's critical path: for each moment, the one step that the teardown was waiting for.

use std::time::SystemTime;

use crate::model::cause::StepName;
use crate::model::report::{OperationKind, Step, Teardown};
use crate::model::time::{MILLISECOND, Nanos, nanos};

/// The name of the time in which no step ran, where the output needs a step's name.
pub const BETWEEN: &str = "between";
/// A step that set another off may be seen to end this much after that began.
const OVERLAP: Nanos = 20 * MILLISECOND;
/// The stop signal follows a hook within this, unless the container has to wait for its turn.
const SIDECAR_WAIT: Nanos = 250 * MILLISECOND;

/// A part of the critical path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leg<'a> {
    /// `None` for the time after one step's end and before the next one's start.
    pub step: Option<&'a Step>,
    pub duration: Nanos,
}

impl Leg<'_> {
    pub fn name(&self) -> &'static str {
        self.step.map_or(BETWEEN, |step| step.name.name())
    }
}

/// A step, counted from the teardown's start.
#[derive(Clone, Copy)]
struct Placed<'a> {
    step: &'a Step,
    start: Nanos,
    end: Nanos,
}

impl Placed<'_> {
    fn container(&self) -> Option<&str> {
        self.step.container.as_ref().map(|container| container.id.as_str())
    }
}

/// The legs add up to the teardown's duration, so containers that stop side by side count once.
/// It is walked backwards, since only the end shows which container was the last.
pub fn critical_path(teardown: &Teardown) -> Vec<Leg<'_>> {
    let mut left = placed(teardown.start, &teardown.steps);
    let (mut legs, mut cursor, mut container) = (Vec::new(), teardown.duration, None);
    loop {
        left.retain(|placed| placed.start < cursor);
        let Some(before) = predecessor(&left, cursor, container) else { break };
        let end = before.end.min(cursor);
        legs.push(Leg { step: None, duration: cursor - end });
        legs.push(Leg { step: Some(before.step), duration: end - before.start });
        (cursor, container) = (before.start, before.step.container.as_ref().map(|it| &*it.id));
    }
    legs.push(Leg { step: None, duration: cursor });
    legs.retain(|leg| leg.duration > 0);
    legs.reverse();
    legs
}

fn placed(origin: SystemTime, steps: &[Step]) -> Vec<Placed<'_>> {
    let mut placed = Vec::new();
    // Nothing waits for a shim to exit.
    for step in steps.iter().filter(|step| step.name != StepName::ShimExit) {
        let offset = |time: SystemTime| time.duration_since(origin).map_or(0, nanos);
        let start = offset(step.start);
        let mut end = start.saturating_add(step.duration);
        // containerd runs the runtime once more after Delete is answered, and waits for that too.
        for operation in step.operations.iter().filter(|_| step.name == StepName::Delete) {
            if let (OperationKind::Run { .. }, Some(took)) = (&operation.kind, operation.duration) {
                end = end.max(offset(operation.start).saturating_add(took));
            }
        }
        placed.push(Placed { step, start, end });
    }
    placed
}

/// The step that the one which began at `cursor` had waited for: an earlier one of its own
/// container, or else the last to end.
fn predecessor<'a>(
    left: &[Placed<'a>],
    cursor: Nanos,
    container: Option<&str>,
) -> Option<Placed<'a>> {
    // A container that lived on has held nothing back.
    let keeps_it_alive = |placed: &Placed| {
        matches!(placed.step.name, StepName::Prestop | StepName::Grace)
            && placed.end > cursor.saturating_add(OVERLAP)
    };
    let has_died = |placed: &&Placed| {
        !left.iter().any(|it| it.container() == placed.container() && keeps_it_alive(it))
    };
    let lateness = |placed: &&Placed| (placed.end.min(cursor), placed.start);
    let own = left.iter().filter(|placed| container.is_some() && placed.container() == container);
    match (own.max_by_key(lateness), left.iter().filter(has_died).max_by_key(lateness)) {
        // A native sidecar runs its hook at once, and then waits for the main containers.
        (Some(hook), Some(last))
            if hook.step.name == StepName::Prestop
                && hook.end.saturating_add(SIDECAR_WAIT) < last.end.min(cursor) =>
        {
            Some(*last)
        }
        (own, last) => own.or(last).copied(),
    }
}
