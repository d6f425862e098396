//! Why a step is late or a container was killed, and what to do about it.

use super::answer::{Command, Culprit, Link, Quote};
use super::cause::{Cause, Certainty};

/// A cause with its culprit and its remedy.
///
/// Commands leave only through [`Self::commands`] and [`Self::remedy`]. Both hold back those that
/// lose work unless the culprit is proven, so no rule can advise harm on a guess.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    pub cause: Cause,
    /// One sentence that names the culprit.
    pub summary: String,
    pub evidence: Vec<String>,
    pub culprit: Option<Culprit>,
    /// From the step's owner to whatever waits for nobody.
    pub chain: Vec<Link>,
    pub quotes: Vec<Quote>,
    /// The causes that remain when the evidence cannot decide.
    pub candidates: Vec<Cause>,
    pub basis: Basis,
    /// The name of the rule that explained a stuck step. It is in no output.
    pub rule: Option<&'static str>,
    /// What to do, in whole sentences. It may hold a command that only reads.
    advice: String,
    /// Each command, with the words that lead up to it.
    fixes: Vec<(String, Command)>,
}

/// What a diagnosis rests on, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// Nothing else is in the way. A step also looks like that between two retries, so such a
    /// diagnosis must last longer to be believed.
    Elimination,
    /// The evidence shows that something is wrong, but only suggests who is behind it.
    Symptom,
    /// The evidence shows the culprit itself.
    Proof,
}

impl Diagnosis {
    /// It is only likely until [`Self::proven`] or [`Self::suspecting`] says more.
    pub fn new(cause: Cause, summary: String, advice: impl Into<String>) -> Self {
        Self {
            cause,
            summary,
            evidence: Vec::new(),
            culprit: None,
            chain: Vec::new(),
            quotes: Vec::new(),
            candidates: Vec::new(),
            basis: Basis::Symptom,
            rule: None,
            advice: advice.into(),
            fixes: Vec::new(),
        }
    }

    /// The evidence shows this culprit itself.
    pub fn proven(self, culprit: Culprit) -> Self {
        Self { culprit: Some(culprit), basis: Basis::Proof, ..self }
    }

    /// The evidence points to this culprit, and does not show it.
    pub fn suspecting(self, culprit: Culprit) -> Self {
        Self { culprit: Some(culprit), basis: self.basis.min(Basis::Symptom), ..self }
    }

    pub fn proven_if(self, is_proven: bool, culprit: Culprit) -> Self {
        if is_proven { self.proven(culprit) } else { self.suspecting(culprit) }
    }

    /// `ruled_out` completes the sentence "ruled out: ...".
    pub fn by_elimination(self, ruled_out: &str) -> Self {
        Self { basis: Basis::Elimination, ..self.with([format!("ruled out: {ruled_out}")]) }
    }

    pub fn resting_on(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }

    /// Adds evidence: a list of sentences, or an `Option` for one that may not apply.
    pub fn with(mut self, evidence: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(evidence);
        self
    }

    /// Replaces its advice.
    pub fn advising(self, advice: impl Into<String>) -> Self {
        Self { advice: advice.into(), ..self }
    }

    /// Adds a command that loses nothing. `lead` is the sentence that ends in it, without its colon.
    pub fn fixed_by(mut self, lead: impl Into<String>, run: String) -> Self {
        self.fixes.push((lead.into(), Command { run, loses: None }));
        self
    }

    /// Adds a command that loses work. `loses` completes the sentence "It loses ...".
    pub fn forced_by(mut self, lead: impl Into<String>, run: String, loses: &str) -> Self {
        self.fixes.push((lead.into(), Command { run, loses: Some(loses.into()) }));
        self
    }

    /// For a wait that is sure to end by itself, and so is worth no loss of work.
    pub fn without_force(mut self) -> Self {
        self.fixes.retain(|(_, command)| command.loses.is_none());
        self
    }

    /// For a teardown that is over. Its pids may be other processes' by now, so no command is left.
    pub fn for_the_past(mut self) -> Self {
        if self.advice.is_empty()
            && let Some((lead, _)) = self.fixes.first()
        {
            self.advice = format!("{lead}.");
        }
        Self { fixes: Vec::new(), ..self }
    }

    pub fn certainty(&self) -> Certainty {
        if self.basis == Basis::Proof { Certainty::Proven } else { Certainty::Likely }
    }

    /// The harmless ones first.
    pub fn commands(&self) -> Vec<Command> {
        self.allowed_fixes().into_iter().map(|(_, command)| command.clone()).collect()
    }

    /// The advice and the commands, as prose.
    pub fn remedy(&self) -> String {
        let fixes = self.allowed_fixes();
        let mut sentences = vec![self.advice.clone()];
        for (index, (lead, Command { run, .. })) in fixes.iter().enumerate() {
            // A full stop would be copied with the command, so the last one has none.
            let is_last = index + 1 == fixes.len();
            sentences.push(if is_last {
                format!("{lead}: {run}")
            } else {
                format!("{lead}: `{run}`.")
            });
        }
        sentences.retain(|sentence| !sentence.is_empty());
        if sentences.is_empty() {
            return "Check the evidence by hand before you act on it.".into();
        }
        sentences.join(" ")
    }

    fn allowed_fixes(&self) -> Vec<&(String, Command)> {
        let mut fixes: Vec<_> = self.fixes.iter().collect();
        if self.certainty() != Certainty::Proven {
            fixes.retain(|(_, command)| command.loses.is_none());
        }
        fixes.sort_by_key(|(_, command)| command.loses.is_some());
        fixes
    }
}
