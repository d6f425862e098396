//! The second engine: what holds up a deletion in the API.
//!
//! An [`Inquiry`] answers one question. It goes through the whole question with the replies that it
//! has, and notes each one that it lacks. Its caller fetches those and asks again, until nothing is
//! lacking. The order of the replies thus changes nothing, and a recording of them replays to the
//! same answer.
//!
//! `search` follows each object to the one that holds it, `hold` and its siblings say what each
//! finalizer waits for, `merge` adds what the nodes say, and `watch` decides when to ask unattended.
//! `ahead` answers the API's part of a forecast.

mod admission;
pub mod ahead;
mod controllers;
mod dependents;
mod finding;
mod hold;
mod merge;
mod namespace;
mod pod;
mod reader;
mod search;
mod storage;
mod target;
#[cfg(test)]
mod tests;
mod usage;
mod verdict;
pub mod watch;

use std::collections::BTreeMap;

use crate::model::inquiry::{Query, Question, Reply, Scope};
use crate::model::objects::Kinds;
use crate::model::observation::{Event, Observation};
use crate::model::time::Nanos;
use ahead::Ahead;
pub use finding::{Conclusion, End, Held};
pub use merge::{Merged, NodeAnswer, merge};
use reader::Reader;

/// Why a question has no answer.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The API server says so.
    #[error("{0}")]
    NoSuchObject(String),
    #[error("the cluster has no kind of object named {0}")]
    NoSuchKind(String),
    #[error("no kind of object named {kind} was found, but {gaps}")]
    KindNotSeen { kind: String, gaps: String },
    /// A request has failed, which says nothing of what there is.
    #[error("{0}")]
    Unread(String),
}

pub struct Inquiry {
    question: Question,
    stuck_after: Nanos,
    /// Every object is judged as of the start, at or after which it was read.
    began_unix_nanos: u64,
    replies: BTreeMap<Query, Reply>,
}

impl Inquiry {
    pub fn new(question: Question, stuck_after: Nanos) -> Self {
        Self { question, stuck_after, began_unix_nanos: 0, replies: BTreeMap::new() }
    }

    pub fn question(&self) -> &Question {
        &self.question
    }

    pub fn stuck_after(&self) -> Nanos {
        self.stuck_after
    }

    /// The first observation is the clock.
    pub fn observe(&mut self, observation: Observation) {
        match observation.event {
            Event::Clock { unix_nanos } => self.began_unix_nanos = unix_nanos,
            Event::Replied { query, reply } => match (self.replies.get_mut(&*query), *reply) {
                (Some(Reply::Objects(start)), Reply::Objects(rest)) => start.append(rest),
                (Some(Reply::Notices(start)), Reply::Notices(rest)) => start.append(rest),
                (Some(Reply::Lines(start)), Reply::Lines(rest)) => start.append(rest),
                (Some(Reply::Outlook(start)), Reply::Outlook(rest)) => start.append(rest),
                (_, reply) => drop(self.replies.insert(*query, reply)),
            },
            _ => {}
        }
    }

    pub fn kinds(&self) -> Option<&Kinds> {
        match self.replies.get(&Query::Kinds)? {
            Reply::Kinds(kinds) => Some(kinds),
            _ => None,
        }
    }

    /// The queries whose replies it lacks so far. Those replies may lead to more.
    pub fn wanted(&self) -> Vec<Query> {
        let Ok(mut reader) = Reader::new(self) else {
            let is_asked = self.replies.contains_key(&Query::Kinds);
            return if is_asked { Vec::new() } else { vec![Query::Kinds] };
        };
        // An error is met again by `conclude`.
        match &self.question {
            Question::Forecast(scope) => drop(ahead::run(&mut reader, scope)),
            _ => drop(search::run(&mut reader)),
        }
        reader.into_wanted()
    }

    /// What the API shows. A reply that is still lacking is a gap.
    pub fn conclude(&self) -> Result<Conclusion, Error> {
        let mut reader = Reader::new(self)?;
        let conclusion = search::run(&mut reader)?;
        Ok(Conclusion { gaps: reader.into_gaps(), ..conclusion })
    }

    /// What the API shows ahead of these pods' deletion. `None` if it was not asked.
    pub fn ahead(&self, scope: &Scope) -> Result<Option<Ahead<'_>>, Error> {
        if !self.replies.contains_key(&Query::Kinds) {
            return Ok(None);
        }
        let mut reader = Reader::new(self)?;
        let ahead = ahead::run(&mut reader, scope)?;
        Ok(Some(Ahead { gaps: reader.into_gaps(), ..ahead }))
    }

    /// By the name of each node that was asked.
    pub fn replies_of_nodes(&self) -> impl Iterator<Item = (&str, &Reply)> {
        self.replies.iter().filter_map(|(query, reply)| match query {
            Query::Node { name } => Some((name.as_str(), reply)),
            _ => None,
        })
    }

    /// What the API and the nodes show together.
    pub fn answer(&self) -> Result<Merged, Error> {
        let replies = self.replies_of_nodes();
        let answers = replies.map(|(name, reply)| NodeAnswer::of_reply(name, reply)).collect();
        match self.conclude() {
            Ok(mut conclusion) => {
                if let Some(Reply::Failed(failure)) = self.replies.get(&Query::Agents) {
                    merge::note_unseen_agents(&mut conclusion, failure);
                }
                Ok(merge(conclusion, answers))
            }
            Err(missing @ Error::NoSuchObject(_)) => merge::of_a_gone_pod(answers).ok_or(missing),
            Err(error) => Err(error),
        }
    }
}
