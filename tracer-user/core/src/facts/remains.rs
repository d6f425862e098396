//! What is left of a pod once its containers have gone: its network, volumes and cgroup.

use super::Mark;
use crate::model::evidence::Leftovers;
use crate::model::time::Nanos;

/// Whether something is still there, going by looks at the node. It cannot come back once gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Presence {
    last_seen: Option<Nanos>,
    gone: Option<Nanos>,
    last_progress: Option<Nanos>,
}

impl Presence {
    pub fn was_seen(self) -> bool {
        self.last_seen.is_some()
    }

    pub fn last_seen(self) -> Option<Nanos> {
        self.last_seen
    }

    pub fn was_seen_after(self, at: Nanos) -> bool {
        self.last_seen.is_some_and(|seen| seen > at)
    }

    /// When a part of it last went, if it goes bit by bit.
    pub fn last_progress(self) -> Option<Nanos> {
        self.last_progress
    }

    /// The first look that did not find it.
    pub fn found_gone(self) -> Option<Nanos> {
        self.gone
    }

    pub fn is_gone(self) -> bool {
        self.gone.is_some()
    }

    /// When it went. Only a look shows that it has, but the last event that could have removed it
    /// gives the better time.
    pub fn removal(self, last_event: Option<Nanos>) -> Option<Mark> {
        let gone = self.gone?;
        Some(match (last_event, self.last_seen) {
            (Some(event), Some(seen)) => Mark::exact(event.max(seen)),
            (Some(event), None) => Mark::exact(event),
            (None, Some(_)) => Mark::exact(gone),
            (None, None) => Mark::by(gone),
        })
    }

    pub(super) fn observe(&mut self, at: Nanos, is_present: bool) {
        if self.is_gone() {
            return;
        }
        if is_present {
            self.last_seen = Some(at);
        } else {
            self.gone = Some(at);
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Remains {
    pub netns: Presence,
    pub volumes: Presence,
    pub cgroup: Presence,
}

impl Remains {
    pub(super) fn observe(&mut self, at: Nanos, leftovers: &Leftovers) {
        self.netns.observe(at, leftovers.netns);
        self.volumes.observe(at, leftovers.volumes > 0);
        self.volumes.last_progress = self.volumes.last_progress.max(leftovers.volumes_progressed);
        self.cgroup.observe(at, leftovers.cgroup);
    }
}
