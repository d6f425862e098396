//! Looks replies up for one pass over a question, and notes those that are lacking or have failed.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::{Error, Inquiry};
use crate::model::answer::Gap;
use crate::model::api::{Deletion, ObjectName};
use crate::model::inquiry::{Batch, Failure, Query, Question, Reply, Select};
use crate::model::objects::{Kind, Kinds, Notice, Object, resource};
use crate::model::time::{Nanos, SECOND};

const NO_REPLY: &str = "no reply to this request was recorded";
/// The clock of an Event's source dates it, and the API server's a deletion.
const CLOCK_SKEW_SECONDS: u64 = 5;

/// Why a lookup gives nothing. Neither is ever taken for an absence.
#[derive(Clone, Copy, Debug)]
pub enum Unread<'a> {
    Lacking,
    Failed(&'a Failure),
}

impl Unread<'_> {
    pub fn words(self) -> String {
        match self {
            Self::Lacking => NO_REPLY.into(),
            Self::Failed(failure) => failure.words.clone(),
        }
    }

    pub fn is_forbidden(self) -> bool {
        matches!(self, Self::Failed(failure) if failure.is_forbidden())
    }
}

impl From<Unread<'_>> for Error {
    fn from(unread: Unread) -> Self {
        match unread {
            Unread::Failed(Failure { code: Some(_), words, .. }) => {
                Self::Unread(format!("the API server says: {words}"))
            }
            _ => Self::Unread(unread.words()),
        }
    }
}

/// The objects of one or more lists.
#[derive(Clone, Default)]
pub struct Listing<'a> {
    pub objects: Vec<&'a Object>,
    /// The plurals of the kinds that were not read in full.
    pub unread: Vec<&'a str>,
    /// Some of its replies are still to come.
    pub is_lacking: bool,
    /// The first that is no missing right.
    pub failure: Option<&'a Failure>,
}

pub struct Reader<'a> {
    inquiry: &'a Inquiry,
    pub kinds: &'a Kinds,
    by_resource: BTreeMap<String, &'a Kind>,
    /// The lists of every kind, which many objects of a namespace share.
    inventories: BTreeMap<(Option<String>, Select), Rc<Listing<'a>>>,
    wanted: BTreeSet<Query>,
    gaps: BTreeSet<Gap>,
    /// Rises with each lookup that has failed for another reason than a missing right.
    failures: usize,
}

impl<'a> Reader<'a> {
    pub fn new(inquiry: &'a Inquiry) -> Result<Self, Error> {
        let kinds = match inquiry.replies.get(&Query::Kinds) {
            Some(Reply::Kinds(kinds)) => kinds,
            Some(Reply::Failed(failure)) => return Err(Unread::Failed(failure).into()),
            _ => return Err(Unread::Lacking.into()),
        };
        Ok(Self {
            inquiry,
            kinds,
            by_resource: kinds.served.iter().map(|kind| (kind.resource(), kind)).collect(),
            inventories: BTreeMap::new(),
            wanted: BTreeSet::new(),
            gaps: BTreeSet::new(),
            failures: 0,
        })
    }

    pub fn into_wanted(self) -> Vec<Query> {
        self.wanted.into_iter().collect()
    }

    pub fn into_gaps(self) -> Vec<Gap> {
        self.gaps.into_iter().collect()
    }

    pub fn question(&self) -> &'a Question {
        &self.inquiry.question
    }

    pub fn is_unattended(&self) -> bool {
        matches!(self.question(), Question::Objects { .. })
    }

    pub fn failures(&self) -> usize {
        self.failures
    }

    pub fn count_failure(&mut self) {
        self.failures += 1;
    }

    pub fn add_gap(&mut self, gap: Gap) {
        self.gaps.insert(gap);
    }

    pub fn age(&self, deletion: Deletion) -> Nanos {
        self.inquiry.began_unix_nanos.saturating_sub(deletion.requested_unix_nanos())
    }

    pub fn is_overdue(&self, deletion: Deletion) -> bool {
        let grace = Nanos::from(deletion.grace_seconds) * SECOND;
        self.age(deletion) > grace + self.inquiry.stuck_after
    }

    pub fn kind(&self, resource: &str) -> Option<&'a Kind> {
        self.by_resource.get(resource).copied()
    }

    /// A lookup that notes no gap. It is for a guess, or for what only adds words.
    pub fn probe(&mut self, query: Query) -> Result<&'a Reply, Unread<'a>> {
        match self.inquiry.replies.get(&query) {
            Some(Reply::Failed(failure)) => Err(Unread::Failed(failure)),
            Some(reply) => Ok(reply),
            None => {
                self.wanted.insert(query);
                Err(Unread::Lacking)
            }
        }
    }

    /// The replies to the dry runs that have been sent for objects of one kind, by namespace.
    pub fn dry_runs_of(&self, resource: &str) -> Vec<(&'a str, &'a Reply)> {
        let (namespace, name) = Default::default();
        let first = Query::DryRun { resource: resource.into(), namespace, name };
        let mut found = Vec::new();
        for (query, reply) in self.inquiry.replies.range(first..) {
            match query {
                Query::DryRun { resource: own, namespace, .. } if own == resource => {
                    found.push((namespace.as_str(), reply));
                }
                _ => break,
            }
        }
        found
    }

    pub fn has_reply(&self, query: &Query) -> bool {
        self.inquiry.replies.contains_key(query)
    }

    pub fn probe_object(
        &mut self,
        resource: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<&'a Object>, Unread<'a>> {
        let Some(kind) = self.kind(resource) else { return Ok(None) };
        let namespace = if kind.namespaced { namespace.into() } else { String::new() };
        match self.probe(Query::Get { resource: resource.into(), namespace, name: name.into() })? {
            Reply::Object(object) => Ok(object.as_ref()),
            _ => Err(Unread::Lacking),
        }
    }

    pub fn get(
        &mut self,
        resource: &str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<&'a Object>, Unread<'a>> {
        let found = self.probe_object(resource, namespace, name);
        if let (Err(unread), Some(kind)) = (found, self.kind(resource)) {
            let namespace = Some(namespace).filter(|_| kind.namespaced);
            self.note(Gap::of_kind(kind), "get", namespace, unread);
        }
        found
    }

    /// An object with its labels, and all else that a forecast needs of it.
    pub fn describe(&mut self, resource: &str, namespace: &str, name: &str) -> Option<&'a Object> {
        let kind = self.kind(resource)?;
        let query = Query::Describe {
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        };
        let unread = match self.probe(query) {
            Ok(Reply::Object(object)) => return object.as_ref(),
            Ok(_) => Unread::Lacking,
            Err(unread) => unread,
        };
        self.note(Gap::of_kind(kind), "get", kind.namespaced.then_some(namespace), unread);
        None
    }

    /// The same object with its details, or `None` if it has gone.
    pub fn get_again(&mut self, name: &ObjectName) -> Result<Option<&'a Object>, Unread<'a>> {
        let found = self.get(&name.resource, &name.namespace, &name.name)?;
        Ok(found.filter(|object| object.name.uid == name.uid))
    }

    /// Empty if the cluster has no such kind.
    pub fn list(&mut self, resource: &str, namespace: Option<&str>, select: Select) -> Listing<'a> {
        match self.kind(resource) {
            Some(kind) => self.list_each(vec![kind], namespace, &select),
            None => Listing::default(),
        }
    }

    pub fn list_each(
        &mut self,
        kinds: Vec<&'a Kind>,
        namespace: Option<&str>,
        select: &Select,
    ) -> Listing<'a> {
        let mut listing = Listing::default();
        for kind in kinds {
            let namespace = namespace.filter(|_| kind.namespaced);
            let batch = self.batch(kind, namespace, select);
            listing.is_lacking |= matches!(batch, Err(Unread::Lacking));
            if let Err(Unread::Failed(failure)) = batch
                && !failure.is_forbidden()
            {
                listing.failure.get_or_insert(failure);
            }
            if !batch.is_ok_and(|batch| batch.is_whole) {
                listing.unread.push(&kind.plural);
            }
            let objects = batch.into_iter().flat_map(|batch| &batch.items);
            listing.objects.extend(
                objects.filter(|object| namespace.is_none_or(|own| own == object.name.namespace)),
            );
        }
        listing
    }

    fn batch(
        &mut self,
        kind: &Kind,
        mut namespace: Option<&str>,
        select: &Select,
    ) -> Result<&'a Batch<Object>, Unread<'a>> {
        let query = |namespace: Option<&str>| Query::List {
            resource: kind.resource(),
            namespace: namespace.map(Into::into),
            select: select.clone(),
        };
        // A list of the whole cluster serves for each of its namespaces.
        if self.has_reply(&query(None)) || self.wanted.contains(&query(None)) {
            namespace = None;
        }
        let unread = match self.probe(query(namespace)) {
            Ok(Reply::Objects(batch)) => {
                if !batch.is_whole {
                    let reason = format!("only the first {} were kept", batch.items.len());
                    self.add_gap(Gap { reason, ..Gap::of_kind(kind) });
                }
                return Ok(batch);
            }
            Ok(_) => Unread::Lacking,
            Err(unread) => unread,
        };
        self.note(Gap::of_kind(kind), "list", namespace, unread);
        Err(unread)
    }

    /// The objects of every kind in a namespace or, for `None`, in the cluster.
    pub fn inventory(&mut self, namespace: Option<&str>, select: Select) -> Rc<Listing<'a>> {
        let key = (namespace.map(str::to_owned), select);
        if let Some(known) = self.inventories.get(&key) {
            self.failures += usize::from(known.failure.is_some());
            return Rc::clone(known);
        }
        let mut kinds = self.readable_kinds();
        kinds.retain(|kind| kind.namespaced || namespace.is_none());
        match self.question() {
            Question::Objects { resources, .. } => {
                kinds.retain(|kind| resources.contains(&kind.resource()));
            }
            _ => self.gaps.extend(self.kinds.unread.iter().map(Gap::of_api)),
        }
        let mut listing = self.list_each(kinds, namespace, &key.1);
        if self.is_unattended() {
            listing.unread.push("other kinds");
        }
        let listing = Rc::new(listing);
        self.inventories.insert(key, Rc::clone(&listing));
        listing
    }

    pub fn readable_kinds(&self) -> Vec<&'a Kind> {
        let mut kinds: Vec<&Kind> = self.kinds.served.iter().collect();
        if self.is_unattended() {
            kinds.retain(|kind| kind.resource() != resource::SECRET);
        }
        kinds
    }

    /// What Events with this reason have said of an object since its deletion, the latest first.
    pub fn notices(
        &mut self,
        object: &Object,
        reason: &str,
    ) -> Result<Vec<&'a Notice>, Unread<'a>> {
        let namespace = object.name.events_namespace();
        let gap = Gap::new("events", "");
        let query = Query::Events { namespace: namespace.into(), reason: reason.into() };
        let batch = match self.probe(query) {
            Ok(Reply::Notices(batch)) => batch,
            other => {
                let unread = other.err().unwrap_or(Unread::Lacking);
                self.note(gap, "list", Some(namespace), unread);
                return Err(unread);
            }
        };
        if !batch.is_whole {
            let reason = format!("only some of those in namespace {namespace} were read");
            self.add_gap(Gap { reason, ..gap });
        }
        let deleted = object.deletion.unwrap_or_default().requested_unix_seconds;
        let mut notices: Vec<&Notice> = batch.items.iter().collect();
        notices.retain(|notice| {
            let is_recent =
                notice.last_seen_unix_seconds >= deleted.saturating_sub(CLOCK_SKEW_SECONDS);
            notice.about == object.name.uid && is_recent
        });
        notices.sort_by_key(|notice| std::cmp::Reverse(notice.last_seen_unix_seconds));
        Ok(notices)
    }

    /// The reason of a refusal does not name the kind, so that the text can tell many at once.
    fn note(&mut self, gap: Gap, verb: &str, namespace: Option<&str>, unread: Unread) {
        if !unread.is_forbidden() {
            self.failures += 1;
            return self.add_gap(Gap { reason: unread.words(), ..gap });
        }
        let place = match namespace {
            Some(namespace) => format!("in namespace {namespace}"),
            None => "at the cluster scope".into(),
        };
        let reason = format!("forbidden: the right to {verb} them {place} is missing");
        self.add_gap(Gap { reason, is_forbidden: true, ..gap });
    }
}
