//! What the API says of a pod, and the registry's share in keeping that.

use super::facts::Mark;
use super::registry::Registry;
use crate::model::api::ApiPod;
use crate::model::identity::Sandbox;
use crate::model::time::{Nanos, SECOND, WallClock};

/// The kubelet gives every container this long at the least.
pub const LEAST_GRACE: Nanos = 2 * SECOND;
/// Pods that have not finished. The kubelet's own limit is a few hundred.
const MOST_KNOWN: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct ApiFacts {
    pub object: ApiPod,
    pub deletion: Option<Requested>,
    pub gone: Option<Mark>,
    /// When the API last spoke of it.
    pub heard: Nanos,
}

/// The first deletion that was seen. A later one with less grace interrupts nothing.
#[derive(Clone, Copy, Debug)]
pub struct Requested {
    /// Exact if it was watched, and otherwise by the API server's clock.
    pub at: Mark,
    pub first_heard: Nanos,
    pub grace: Nanos,
    pub forced: bool,
    pub had_finished: bool,
}

impl ApiFacts {
    fn update(&mut self, at: Nanos, object: &ApiPod, watched: bool, clock: WallClock) {
        self.deletion = self.deletion.or(object.deletion.map(|deletion| {
            let forced = deletion.grace_seconds == 0;
            let seconds = if forced { object.grace_seconds } else { deletion.grace_seconds };
            let stamped = || clock.monotonic_of_unix(deletion.requested_unix_seconds).min(at);
            Requested {
                at: if watched { Mark::exact(at) } else { Mark::by(stamped()) },
                first_heard: at,
                grace: (Nanos::from(seconds) * SECOND).max(LEAST_GRACE),
                forced,
                had_finished: object.finished,
            }
        }));
        (self.object, self.heard) = (object.clone(), at);
    }
}

impl Registry {
    pub fn on_api_pod(&mut self, at: Nanos, object: &ApiPod, watched: bool) {
        let (uid, clock) = (&object.pod.uid, self.clock);
        let mut facts = self.api.remove(uid).unwrap_or_default();
        facts.update(at, object, watched, clock);
        if facts.deletion.is_some() && self.with_uid(uid).is_empty() {
            // Nothing of it is on the node, yet its object can still hang.
            let pod = object.pod.clone();
            if self.add_pod(&Sandbox { id: uid.clone(), pod, ..Sandbox::default() }).is_none() {
                self.dropped += 1;
            }
        }
        for key in self.with_uid(uid) {
            self.update_pod(&key, |tracked| {
                let pod = &mut tracked.pod;
                pod.api.get_or_insert_with(|| facts.clone()).update(at, object, watched, clock);
                if pod.sandbox.pod.name.is_empty() {
                    pod.sandbox.pod.clone_from(&object.pod);
                }
            });
        }
        // Kept for a sandbox that is still to come.
        if !object.finished && self.api.len() < MOST_KNOWN {
            self.api.insert(uid.clone(), facts);
        }
    }

    pub fn on_api_pod_gone(&mut self, uid: &str, gone: Mark) {
        self.api.remove(uid);
        for key in self.with_uid(uid) {
            self.update_pod(&key, |tracked| {
                tracked.pod.api.iter_mut().for_each(|facts| gone.set(&mut facts.gone))
            });
        }
    }
}
