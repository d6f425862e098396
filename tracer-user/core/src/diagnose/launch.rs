//! A plugin or a runtime that could not be started has not run, and so is not what failed.

use super::Diagnosis;
use crate::model::answer::Culprit;
use crate::model::cause::Cause;
use crate::model::evidence::Process;
use crate::model::messages::Meaning;

/// `None` unless `error` is Go's for a program that `starter` could not start.
pub fn failed(cause: Cause, starter: &Process, error: &str) -> Option<Diagnosis> {
    let (_, rest) = Meaning::CannotStart.split(error)?;
    let (path, reason) = rest.split_once(": ")?;
    let reason = reason.split([':', '\n']).next().unwrap_or_default();
    let summary = format!("{starter} cannot start {path}: {reason}.");
    if Meaning::BadProgram.is_in(reason) {
        let advice = format!("Make {path} a whole program again, on a mount that lets it run.");
        return Some(Diagnosis::new(cause, summary, advice).proven(Culprit::file(path)));
    }
    let advice = format!(
        "The program has not run, so look at the limits, the memory and the environment of {starter}: cat /proc/{}/limits",
        starter.pid
    );
    Some(Diagnosis::new(cause, summary, advice).suspecting(starter.into()))
}
