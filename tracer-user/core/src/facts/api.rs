//! What the Kubernetes API says of a pod.

use super::Mark;
use crate::model::api::ApiPod;
use crate::model::time::{Nanos, SECOND, WallClock};

/// The kubelet gives every container this long at the least.
pub const LEAST_GRACE: Nanos = 2 * SECOND;

/// The request to delete a pod.
#[derive(Clone, Copy, Debug)]
pub struct DeletionRequest {
    /// Exact if it was watched, and otherwise by the API server's clock.
    pub asked: Mark,
    pub first_heard: Nanos,
    pub grace: Nanos,
    /// It asked for no grace, so the object goes before the pod does.
    pub forced: bool,
    /// The pod had ended before it was deleted.
    pub had_finished: bool,
}

/// A pod's object as it last stood, and when it was deleted.
#[derive(Clone, Debug, Default)]
pub struct ApiFacts {
    object: ApiPod,
    deletion: Option<DeletionRequest>,
    gone: Option<Mark>,
    last_heard: Nanos,
}

impl ApiFacts {
    pub fn object(&self) -> &ApiPod {
        &self.object
    }

    /// The first that was seen. A later one with less grace interrupts nothing on the node.
    pub fn deletion(&self) -> Option<DeletionRequest> {
        self.deletion
    }

    /// When the object left the API.
    pub fn gone(&self) -> Option<Mark> {
        self.gone
    }

    pub fn last_heard(&self) -> Nanos {
        self.last_heard
    }

    /// `watched` says that the object changed at `at`, and was not merely read then.
    pub fn update(&mut self, at: Nanos, object: &ApiPod, watched: bool, clock: WallClock) {
        self.object = object.clone();
        self.last_heard = at;
        if self.deletion.is_some() {
            return;
        }
        let Some(deletion) = object.deletion else { return };
        let forced = deletion.grace_seconds == 0;
        let seconds = if forced { object.grace_seconds } else { deletion.grace_seconds };
        let asked = if watched {
            Mark::exact(at)
        } else {
            Mark::by(clock.monotonic_of_unix(deletion.requested_unix_seconds).min(at))
        };
        self.deletion = Some(DeletionRequest {
            asked,
            first_heard: at,
            grace: (Nanos::from(seconds) * SECOND).max(LEAST_GRACE),
            forced,
            had_finished: object.finished,
        });
    }

    pub(super) fn on_gone(&mut self, mark: Mark) {
        mark.record_in(&mut self.gone);
    }
}
