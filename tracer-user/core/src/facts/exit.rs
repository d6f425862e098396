//! The end of a container, from the start of its exit to its deletion.

use super::Mark;
use crate::model::observation::ExitStatus;
use crate::model::time::Nanos;

/// The facts of one container's end, in the order in which they come about. Each is here only if
/// it was itself seen: `Container` adds that a later one proves the earlier ones.
#[derive(Clone, Debug, Default)]
pub struct Exit {
    begun: Option<Mark>,
    reapable: Option<Mark>,
    reported: Option<Mark>,
    taken_up: Option<Mark>,
    deleted: Option<Mark>,
    record: Record,
    status: Option<ExitStatus>,
    oom_killed: bool,
}

/// A daemon notes an exit in its own files last, and tells the kubelet only then.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Record {
    /// No event shows this, so it is taken to follow the deletion at once.
    #[default]
    Assumed,
    /// The events that should show it have yet to come.
    Awaited,
    /// A look at the node has not found it.
    Missing,
    MadeLate(Mark),
}

impl Exit {
    pub fn record(&self) -> Record {
        self.record
    }

    pub fn on_record_missing(&mut self) {
        self.record = Record::Missing;
    }

    pub fn await_record(&mut self) {
        if self.record != Record::Missing {
            self.record = Record::Awaited;
        }
    }

    pub fn on_recorded(&mut self, mark: Mark) {
        self.record = match (self.record, self.deleted) {
            // Nothing has shown that it was late, so the time until it was noticed is not its own.
            (Record::Awaited, Some(deleted)) if !mark.exact => Record::MadeLate(deleted.as_bound()),
            (Record::Awaited | Record::Missing, _) => Record::MadeLate(mark),
            (other, _) => other,
        };
    }

    /// The first process began to exit.
    pub fn begun(&self) -> Option<Mark> {
        self.begun
    }

    /// It finished, and waited for its parent.
    pub fn reapable(&self) -> Option<Mark> {
        self.reapable
    }

    /// The shim answered Wait, or sent the exit event.
    pub fn reported(&self) -> Option<Mark> {
        self.reported
    }

    /// The daemon acted on that report.
    pub fn taken_up(&self) -> Option<Mark> {
        self.taken_up
    }

    /// The runtime was done with the container.
    pub fn deleted(&self) -> Option<Mark> {
        self.deleted
    }

    pub fn status(&self) -> Option<ExitStatus> {
        self.status
    }

    pub fn was_oom_killed(&self) -> bool {
        self.oom_killed
    }

    /// The kernel's status replaces a shim's, which cannot tell a signal from a high exit code.
    pub fn on_status(&mut self, status: ExitStatus) {
        self.status = Some(status);
    }

    pub fn on_begun(&mut self, mark: Mark) {
        mark.record_in(&mut self.begun);
    }

    pub fn on_reapable(&mut self, mark: Mark) {
        mark.record_in(&mut self.reapable);
    }

    pub fn on_reported(&mut self, at: Nanos, shims_status: u32) {
        Mark::exact(at).record_in(&mut self.reported);
        self.status.get_or_insert(ExitStatus::from_shim(shims_status));
    }

    pub fn on_taken_up(&mut self, mark: Mark) {
        mark.record_in(&mut self.taken_up);
    }

    pub fn on_deleted(&mut self, mark: Mark) {
        mark.record_in(&mut self.deleted);
    }

    /// For a runtime that is done with a container as soon as it has taken its exit up.
    pub fn take_up_with_deletion(&mut self) {
        self.taken_up = self.deleted;
    }

    pub fn on_oom_kill(&mut self) {
        self.oom_killed = true;
    }
}
