//! The time of a fact.

use crate::model::time::Nanos;

/// When something happened. An event gives the exact time. A look at the node, or a later fact,
/// only shows that it had happened by some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub at: Nanos,
    pub exact: bool,
}

impl Mark {
    pub fn exact(at: Nanos) -> Self {
        Self { at, exact: true }
    }

    /// It happened at this time or earlier.
    pub fn by(at: Nanos) -> Self {
        Self { at, exact: false }
    }

    /// The mark for something that must have happened before this did.
    pub fn as_bound(self) -> Self {
        Self::by(self.at)
    }

    /// Stores this as the time of a fact. The first time stands, unless an exact one replaces a bound.
    pub fn record_in(self, fact: &mut Option<Self>) {
        match fact {
            Some(known) if known.exact || !self.exact => {}
            _ => *fact = Some(self),
        }
    }

    /// `self` if the two are at the same time.
    pub fn or_later(self, other: Self) -> Self {
        if other.at > self.at { other } else { self }
    }
}

pub fn earliest(marks: impl IntoIterator<Item = Option<Mark>>) -> Option<Mark> {
    marks.into_iter().flatten().min_by_key(|mark| mark.at)
}
