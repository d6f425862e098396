//! Follows each object that is being deleted to the one that holds it up.

use std::collections::HashMap;
use std::rc::Rc;

use super::finding::{Conclusion, End, Held};
use super::hold::{self, Wait};
use super::reader::Reader;
use super::{Error, dependents, pod, target, verdict};
use crate::model::answer::{Gap, Link};
use crate::model::api::ObjectName;
use crate::model::cause::Certainty;
use crate::model::inquiry::{Question, Select};
use crate::model::objects::{Object, resource};
use crate::why::{NotStuck, Phase};

/// A chain is followed no further. The object at which it stops is then its end.
const DEEPEST: usize = 16;
/// Each may take a few requests. More are told as a gap.
const MOST_OVERDUE: usize = 2000;

/// What a visit has found of one object and of all that it waits for.
#[derive(Default)]
struct Visit {
    /// What holds it, with itself as the subject.
    held: Option<Held>,
    /// It, or something that it owns, is being deleted.
    is_under_way: bool,
}

struct Search<'r, 'a> {
    reader: &'r mut Reader<'a>,
    visits: HashMap<&'a str, Rc<Visit>>,
    /// The objects that lead to the one being visited, each waiting for the next.
    path: Vec<(&'a Object, Option<Link>)>,
    overdue: usize,
    conclusion: Conclusion,
}

pub fn run(reader: &mut Reader) -> Result<Conclusion, Error> {
    let question = reader.question();
    let (visits, path, overdue, conclusion) = Default::default();
    let mut search = Search { reader, visits, path, overdue, conclusion };
    match question {
        Question::Everything { namespace } => search.everything(namespace.as_deref())?,
        Question::Target { target, namespace, default_namespace } => {
            let object =
                target::find(search.reader, target, namespace.as_deref(), default_namespace)?;
            search.around(object);
        }
        Question::Objects { objects, .. } => {
            objects.iter().for_each(|name| search.named(name));
        }
        // Nothing is held yet.
        Question::Forecast(_) => {}
    }
    Ok(search.conclusion)
}

impl<'a> Search<'_, 'a> {
    fn everything(&mut self, namespace: Option<&str>) -> Result<(), Error> {
        let mut objects = Vec::new();
        if let Some(name) = namespace {
            objects.extend(target::namespace(self.reader, name)?.filter(|own| own.is_deleted()));
        }
        objects.extend(&self.reader.inventory(namespace, Select::Deleted).objects);
        for object in objects {
            self.visit(object);
        }
        self.conclusion.namespace = namespace.map(Into::into);
        Ok(())
    }

    fn named(&mut self, name: &ObjectName) {
        let found = match self.reader.get_again(name) {
            Ok(found) => found,
            // One who may only list and watch its kind has the object from those.
            Err(unread) if unread.is_forbidden() => {
                let listed =
                    self.reader.list(&name.resource, Some(&name.namespace), Select::Deleted);
                listed.objects.into_iter().find(|object| object.name.uid == name.uid)
            }
            Err(_) => None,
        };
        if let Some(object) = found {
            self.visit(object);
        }
    }

    /// Looks below the object and, if nothing is being deleted there, at its owners and its namespace.
    fn around(&mut self, start: &'a Object) {
        let mut is_under_way = self.visit(start).is_under_way;
        let mut object = start;
        for _ in 0..DEEPEST {
            if is_under_way {
                break;
            }
            let Some(above) = dependents::above(self.reader, object) else { break };
            // A living owner's other dependents are no concern of this object's.
            is_under_way = above.is_deleted() && self.visit(above).is_under_way;
            object = above;
        }

        let not_stuck = |phase, summary| NotStuck::new(start.name.clone(), phase, summary);
        self.conclusion.named = Some(match start.pod() {
            _ if start.is_deleted() => {
                not_stuck(Phase::Terminating, "It is being deleted, and nothing is overdue yet.")
            }
            Some(details) => NotStuck::in_api(&details.pod),
            None if is_under_way => not_stuck(
                Phase::Running,
                "It has not been deleted. What is being deleted around it is not overdue.",
            ),
            None => not_stuck(
                Phase::Running,
                "It has not been deleted, and nor has anything that it is seen to own.",
            ),
        });
        self.conclusion.named_node = pod::node_of(start);
    }

    fn visit(&mut self, object: &'a Object) -> Rc<Visit> {
        if let Some(known) = self.visits.get(object.name.uid.as_str()) {
            return Rc::clone(known);
        }
        let visit = if object.is_deleted() { self.deleted(object) } else { self.living(object) };
        let visit = Rc::new(visit);
        self.visits.insert(&object.name.uid, Rc::clone(&visit));
        visit
    }

    /// Owner references may form a cycle, and an object may even own itself.
    fn can_descend(&self, from: &Object, to: &Object) -> bool {
        let mut above = self.path.iter().map(|(object, _)| *object).chain([from]);
        let is_above = above.any(|object| object.name.uid == to.name.uid);
        !is_above && self.path.len() < DEEPEST
    }

    /// `link` says how `from` waits for the object, unless it only owns it.
    fn descend(&mut self, from: &'a Object, link: Option<Link>, to: &'a Object) -> Rc<Visit> {
        self.path.push((from, link));
        let visit = self.visit(to);
        self.path.pop();
        visit
    }

    fn living(&mut self, object: &'a Object) -> Visit {
        let mut is_under_way = false;
        for below in dependents::below_the_living(self.reader, object) {
            if self.can_descend(object, below) {
                is_under_way |= self.descend(object, None, below).is_under_way;
            }
        }
        Visit { held: None, is_under_way }
    }

    fn deleted(&mut self, listed: &'a Object) -> Visit {
        let under_way = Visit { held: None, is_under_way: true };
        let deletion = listed.deletion.unwrap_or_default();
        let is_overdue = self.reader.is_overdue(deletion);
        let has_target = matches!(self.reader.question(), Question::Target { .. });
        if !is_overdue && !has_target {
            // Whatever is overdue below it is found in its own right.
            self.conclusion.in_time.insert(listed.name.uid.clone());
            return under_way;
        }
        if self.overdue == MOST_OVERDUE {
            let reason = format!("only {MOST_OVERDUE} that are being deleted were examined");
            self.reader.add_gap(Gap::new("objects", &reason));
            return under_way;
        }
        self.overdue += 1;

        let failures = self.reader.failures();
        let Some(object) = self.with_details(listed) else { return Visit::default() };
        let (own, below) = if pod::waits_for_node(object) {
            (pod::on_node(self.reader, object, is_overdue), None)
        } else {
            self.in_api(object, is_overdue)
        };
        let held = |waiting, end| Held {
            subject: object.name.clone(),
            deletion,
            age: self.reader.age(deletion),
            waiting,
            end,
            is_doubtful: self.reader.failures() > failures,
        };
        let held = match (own, below) {
            (Some(end), _) => held(Vec::new(), end),
            (None, Some(below)) if is_overdue => {
                let held = held(below.waiting, below.end);
                Held { is_doubtful: held.is_doubtful || below.is_doubtful, ..held }
            }
            (None, below) => {
                if self.reader.failures() == failures {
                    self.conclusion.in_time.insert(object.name.uid.clone());
                }
                if let Some(node) = pod::node_of(object) {
                    self.conclusion.draining.push((object.name.clone(), node));
                }
                return Visit { held: below, ..under_way };
            }
        };
        self.report(&held, has_target);
        Visit { held: Some(held), ..under_way }
    }

    /// `None` if it has gone since it was listed.
    fn with_details(&mut self, listed: &'a Object) -> Option<&'a Object> {
        let has_details = resource::WITH_DETAILS.contains(&listed.name.resource.as_str());
        // A watch that hangs looks like one with nothing to tell, so what it has listed is read again.
        if listed.details.is_some() || !(has_details || self.reader.is_unattended()) {
            return Some(listed);
        }
        self.reader.get_again(&listed.name).unwrap_or(Some(listed))
    }

    /// What holds the object itself, and the best explained of the held objects that it waits for.
    fn in_api(&mut self, object: &'a Object, is_overdue: bool) -> (Option<End>, Option<Held>) {
        let holds = hold::of(self.reader, object);
        let (mut is_waiting, mut below) = (false, Vec::new());
        for Wait { relation, on } in holds.iter().flat_map(|hold| &hold.waits) {
            if !on.is_deleted() || !self.can_descend(object, on) {
                continue;
            }
            let link = Link::waiting(&object.name, relation.name());
            let visit = self.descend(object, Some(link.clone()), on);
            is_waiting |= visit.is_under_way;
            if let Some(mut held) = visit.held.clone() {
                held.waiting.insert(0, link);
                below.push(held);
            }
        }
        let own =
            if is_overdue { verdict::of(self.reader, object, holds, is_waiting) } else { None };
        let own = own.map(|diagnosis| pod::with_node(self.reader, object, diagnosis));
        let best = below
            .into_iter()
            .min_by_key(|held| held.end.diagnosis.certainty() != Certainty::Proven);
        (own, best)
    }

    /// Each held object is a finding. Of those below a target, only the ends are, and their chains
    /// begin at the target.
    fn report(&mut self, held: &Held, has_target: bool) {
        if !has_target {
            self.conclusion.held.push(held.clone());
        } else if held.is_end() {
            let waiting = self.path.iter().filter_map(|(_, link)| link.clone()).collect();
            self.conclusion.held.push(Held { waiting, ..held.clone() });
        }
    }
}
