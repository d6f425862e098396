//! How far the events can be trusted to tell the whole story.

/// How much of something's story the events are known to hold, from the most to the least.
///
/// An event that was lost looks like a step that never happened. So only with `Whole` coverage
/// does the absence of an event prove anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// It was watched from its start, and nothing was lost.
    #[default]
    Whole,
    /// The kernel skipped a run of a probe meanwhile. Most runs are for other processes, so an
    /// event is missing only if the story has a gap.
    Skipped,
    /// Events that had passed the probes' filters were lost meanwhile, or the tracer was away.
    Lost,
    /// It began before it was watched, but something else dates its start.
    JoinedLate,
    /// It was found under way, and nothing tells since when.
    Undated,
}

impl Coverage {
    pub fn is_whole(self) -> bool {
        self == Self::Whole
    }

    /// Takes a further reason for doubt into account. The graver of the two counts.
    pub fn reduce_to(&mut self, other: Self) {
        *self = other.max(*self);
    }
}
