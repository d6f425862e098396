//! Whether an overdue object is held itself, and whether its finalizers may be removed by hand.

use super::admission::{self, DryRun, Refusal};
use super::hold::{Hold, Relation, add_quote};
use super::reader::Reader;
use super::{storage, usage};
use crate::diagnose::finalizers::{IF_GONE_FOR_GOOD, held_by, kubectl, strip_command};
use crate::model::answer::{Culprit, Link};
use crate::model::cause::Cause;
use crate::model::diagnosis::{Basis, Diagnosis};
use crate::model::objects::{Object, PodDetails, resource};

const IF_ALL_GONE_FOR_GOOD: &str =
    "Only if all of those are gone for good, and what they guard is cleaned up";

/// `is_waiting` says that it waits for another deletion. It is then held itself only if it could not
/// go even after that one.
pub fn of<'a>(
    reader: &mut Reader<'a>,
    object: &'a Object,
    mut holds: Vec<Hold<'a>>,
    is_waiting: bool,
) -> Option<Diagnosis> {
    if let Some(fault) = holds.iter_mut().find_map(|hold| hold.fault.take()) {
        return Some(fault);
    }
    if let Some(diagnosis) = in_use(reader, object, &holds) {
        return Some(diagnosis);
    }
    let (mut evidence, mut is_allowed) = (None, false);
    let holding = || held_by(&object.name, &object.finalizers);
    if !object.finalizers.is_empty() {
        evidence = Some(match admission::dry_run(reader, &object.name) {
            DryRun::Gone => return None,
            DryRun::Refused(words) => {
                let evidence =
                    format!("a dry run that removes the finalizers was refused: {words}");
                return Some(refused(object, words, &holding()).with([evidence]));
            }
            DryRun::RefusedToItsKind(words) => {
                let evidence = "no dry run was sent for it, as that of another object of its kind has timed out";
                let diagnosis = refused(object, words, &holding()).with([evidence.into()]);
                return Some(diagnosis.resting_on(Basis::Symptom));
            }
            DryRun::Inconclusive(words) => {
                format!(
                    "a dry run could not show whether a webhook or a policy refuses the removal: {words}"
                )
            }
            DryRun::Accepted => {
                is_allowed = true;
                "a dry run that removes the finalizers was accepted, so no webhook or policy is in the way".into()
            }
        });
    }
    if is_waiting {
        return None;
    }
    // With nothing left to protect and nothing in its way, only its controller can be at fault. A
    // watcher may have looked just before that acts, and so never knows.
    let protects_nothing = holds.iter().all(|hold| hold.removal_loses.is_some());
    if protects_nothing && is_allowed && !reader.is_unattended() {
        holds.iter_mut().for_each(|hold| hold.basis = Basis::Proof);
    }
    let diagnosis =
        not_deleted(object, &holds).unwrap_or_else(|| unreleased(reader, object, holds));
    Some(diagnosis.with(evidence))
}

fn living<'a>(hold: &Hold<'a>) -> Option<(Relation, Vec<&'a Object>)> {
    let mut objects: Vec<&Object> = hold.waits.iter().map(|wait| wait.on).collect();
    objects.retain(|object| !object.is_deleted());
    // One that runs is a better reason than one that has finished.
    objects.sort_by_key(|object| object.pod().is_some_and(PodDetails::has_ended));
    if objects.is_empty() { None } else { Some((hold.waits[0].relation, objects)) }
}

fn in_use<'a>(reader: &mut Reader<'a>, object: &Object, holds: &[Hold<'a>]) -> Option<Diagnosis> {
    // A volume stays attached for as long as its claim is in use, so only the first wait counts.
    let first = holds.iter().find(|hold| !hold.waits.is_empty())?;
    match living(first)? {
        (relation @ (Relation::Pod | Relation::Claim | Relation::Attachment), users) => {
            Some(storage::in_use(reader, object, relation, &users))
        }
        _ => None,
    }
}

/// `words` are those of the refusal, and `holding` begins the summary.
pub fn refused(object: &Object, words: &str, holding: &str) -> Diagnosis {
    let names = object.finalizers.join(", ");
    let refusal = Refusal::in_words(words).unwrap_or_else(|| Refusal::by_the_api_server(&names));
    let summary = format!("{holding}, and {} refuses the removal: {words}", refusal.who);
    let mut diagnosis = refusal.diagnosis(&object.name, summary);
    add_quote(&mut diagnosis.quotes, "kube-apiserver", words);
    diagnosis
}

/// It waits for an object that Kubernetes should have deleted, and has not.
fn not_deleted(object: &Object, holds: &[Hold]) -> Option<Diagnosis> {
    let (hold, (relation, others)) = holds.iter().find_map(|hold| Some((hold, living(hold)?)))?;
    let (name, other) = (&object.name, &others[0].name);
    let summary = format!("{name} waits for {other}, whose deletion has not begun.");
    let advice = format!(
        "{} A webhook or a policy that refuses the deletion shows in: {} --dry-run=server",
        hold.advice,
        kubectl("delete", other)
    );
    let mut diagnosis =
        Diagnosis::new(Cause::FinalizerHeld, summary, advice).suspecting(Culprit::of_object(other));
    diagnosis.chain =
        vec![Link::waiting(name, relation.name()), Link::ending(other, "not-deleted")];
    diagnosis.quotes.clone_from(&hold.quotes);
    Some(diagnosis.resting_on(Basis::Elimination))
}

/// It waits for nothing, and its finalizers are still there.
fn unreleased(reader: &mut Reader, object: &Object, holds: Vec<Hold>) -> Diagnosis {
    let name = &object.name;
    // The best explained comes first.
    let Some(lead) =
        holds.iter().min_by_key(|hold| (std::cmp::Reverse(hold.basis), hold.quotes.is_empty()))
    else {
        let summary = format!("{name} has no finalizer, and has not gone.");
        let diagnosis = Diagnosis::new(Cause::Unknown, summary, "").fixed_by(
            "Its deletion may have been cut short, so delete it again",
            kubectl("delete", name),
        );
        return diagnosis.resting_on(Basis::Elimination);
    };
    let finalizers: Vec<String> = holds.iter().map(|hold| hold.finalizer.to_owned()).collect();
    let culprit = lead.culprit.clone().unwrap_or_else(|| Culprit::object(lead.finalizer));
    let summary = format!("{}.", held_by(name, &finalizers));
    let mut diagnosis = Diagnosis::new(Cause::FinalizerHeld, summary, &lead.advice)
        .suspecting(culprit)
        .resting_on(lead.basis);
    diagnosis.chain = vec![Link::waiting(name, "finalizer").on(&finalizers.join(", "))];
    for hold in &holds {
        diagnosis.evidence.extend(hold.evidence.iter().cloned());
        for quote in &hold.quotes {
            add_quote(&mut diagnosis.quotes, &quote.from, &quote.text);
        }
    }

    if let Some(refusal) = diagnosis.quotes.iter().find_map(|quote| Refusal::in_words(&quote.text))
    {
        let summary =
            format!("{}, and {} may be in the way.", held_by(name, &finalizers), refusal.who);
        let mut refused = refusal.diagnosis(name, summary).with(diagnosis.evidence.clone());
        refused.quotes.clone_from(&diagnosis.quotes);
        return refused.resting_on(Basis::Symptom);
    }
    if let Some(wait) = holds.iter().flat_map(|hold| &hold.waits).next() {
        let evidence =
            format!("it waits for {}, which could not be followed further", wait.on.name);
        return diagnosis.with([evidence]).resting_on(Basis::Elimination);
    }
    with_removal(reader, object, &holds, diagnosis)
}

/// The object goes only if all its finalizers are removed, so either that is safe or nothing is offered.
fn with_removal(
    reader: &mut Reader,
    object: &Object,
    holds: &[Hold],
    diagnosis: Diagnosis,
) -> Diagnosis {
    let mut losses = Vec::new();
    if object.name.resource == resource::CLAIM {
        losses.push(storage::CLAIM_AND_DATA);
    }
    for hold in holds {
        let Some(loses) = hold.removal_loses.filter(|_| hold.basis == Basis::Proof) else {
            return diagnosis;
        };
        if !losses.contains(&loses) {
            losses.push(loses);
        }
    }
    if let Some(objection) = usage::objection(reader, object) {
        // Its controller may be waiting for just that.
        return diagnosis.with([objection]).resting_on(Basis::Symptom);
    }
    let condition = if holds.len() == 1 { IF_GONE_FOR_GOOD } else { IF_ALL_GONE_FOR_GOOD };
    let advice: Vec<&str> = holds.iter().map(|hold| hold.advice.as_str()).collect();
    diagnosis.advising(advice.join(" ")).forced_by(
        condition,
        strip_command(&object.name, &object.finalizers),
        &losses.join(", and "),
    )
}
