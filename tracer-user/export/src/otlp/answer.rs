//! A diagnosis as the attributes of the span that is at fault.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use opentelemetry_semantic_conventions::attribute::ERROR_TYPE;
use termtrace_core::model::answer::{Culprit, Link};
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::text::printable;
use termtrace_core::wire::{Runbook, words};

use super::encode::{list, number, text};

pub fn explain(span: &mut Span, diagnosis: &Diagnosis, runbook: &Runbook) {
    fail(span, diagnosis.cause.name(), &diagnosis.summary);
    span.attributes.extend(attributes(diagnosis, runbook));
}

pub fn fail(span: &mut Span, kind: &str, message: &str) {
    span.status = Some(Status { code: StatusCode::Error.into(), message: message.into() });
    span.attributes.push(text(ERROR_TYPE, kind));
}

/// What is unknown or empty has no attribute, so that a search can ask whether one exists.
fn attributes(diagnosis: &Diagnosis, runbook: &Runbook) -> Vec<KeyValue> {
    let mut attributes = vec![
        text("termtrace.cause", diagnosis.cause),
        text("termtrace.certainty", diagnosis.certainty()),
        list("termtrace.evidence", &diagnosis.evidence),
        text("termtrace.remedy", diagnosis.remedy()),
        text("termtrace.runbook", runbook.reference(diagnosis.cause)),
    ];
    attributes.extend(culprit_and_chain(diagnosis.culprit.as_ref(), &diagnosis.chain));
    attributes.extend(in_words("termtrace.quotes", &diagnosis.quotes, words::quote));
    attributes.extend(in_words("termtrace.commands", &diagnosis.commands(), words::command));
    attributes
}

pub fn culprit_and_chain(culprit: Option<&Culprit>, chain: &[Link]) -> Vec<KeyValue> {
    let mut attributes = Vec::new();
    if let Some(culprit) = culprit {
        attributes.push(text("termtrace.culprit.kind", &culprit.kind));
        attributes.push(text("termtrace.culprit.name", &culprit.name));
        if let Some(pid) = culprit.pid {
            attributes.push(number("termtrace.culprit.pid", pid));
        }
        if let Some(path) = &culprit.path {
            attributes.push(text("termtrace.culprit.path", path));
        }
    }
    attributes.extend(in_words("termtrace.chain", chain, words::link));
    attributes
}

fn in_words<T>(key: &str, items: &[T], words: fn(&T) -> String) -> Option<KeyValue> {
    if items.is_empty() {
        return None;
    }
    let texts: Vec<String> = items.iter().map(|item| printable(&words(item))).collect();
    Some(list(key, &texts))
}

#[cfg(test)]
mod tests {
    use termtrace_core::model::answer::Quote;
    use termtrace_core::model::cause::Cause;

    use super::*;

    #[test]
    fn every_part_of_the_answer_is_an_attribute() {
        let mut diagnosis = Diagnosis::new(Cause::CniDelBlocked, String::new(), "")
            .forced_by("End it", "kill -KILL 812".into(), "its leases")
            .fixed_by("Continue it", "kill -CONT 812".into());
        let keys = |diagnosis: &Diagnosis| -> Vec<String> {
            attributes(diagnosis, &Runbook::default()).into_iter().map(|each| each.key).collect()
        };
        assert_eq!(keys(&diagnosis)[5..], ["termtrace.commands"]);

        diagnosis = diagnosis.proven(Culprit::process("agent", 812).at("/bin/agent"));
        let state = Some("stopped".into());
        diagnosis.chain = vec![Link { name: "agent".into(), pid: 812, state, ..Link::default() }];
        diagnosis.quotes = vec![Quote { from: "containerd".into(), text: "timed out".into() }];
        let found = attributes(&diagnosis, &Runbook::at("https://wiki.example/runbook"));
        let commands = ["kill -CONT 812  # loses nothing", "kill -KILL 812  # loses its leases"];
        for expected in [
            text("termtrace.certainty", "proven"),
            text("termtrace.runbook", "https://wiki.example/runbook#cni-del-blocked"),
            text("termtrace.culprit.kind", "process"),
            text("termtrace.culprit.name", "agent"),
            number("termtrace.culprit.pid", 812_u32),
            text("termtrace.culprit.path", "/bin/agent"),
            list("termtrace.chain", &["agent (pid 812) is stopped".into()]),
            list("termtrace.quotes", &["containerd says: timed out".into()]),
            list("termtrace.commands", &commands.map(String::from)),
        ] {
            assert!(found.contains(&expected), "{expected:?} is not in {found:#?}");
        }
    }
}
