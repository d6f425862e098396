//! Many findings in one answer: each cause is told once, and its other pods are listed under it.

use std::collections::{BTreeMap, BTreeSet};

use termtrace_core::model::answer::{Command, Culprit, Gap};
use termtrace_core::model::cause::Cause;
use termtrace_core::model::text::printable;
use termtrace_core::wire::{Stuck, words};

use super::blame::doubt;
use super::{Ink, Style, age, indented};

/// A list of names is wrapped at this many characters.
const WIDTH: usize = 100;

impl Style {
    /// One text for each cause, which begins with one of its findings in full.
    pub fn answer(self, findings: &[&Stuck]) -> Vec<String> {
        // Findings that have no known cause are alike only if they are of one step.
        let causes = grouped(findings, |finding| {
            let step = (finding.cause == Cause::Unknown).then_some(finding.step.as_str());
            Some((finding.cause.as_str(), step))
        });
        let mut texts = Vec::new();
        for mut findings in causes {
            sort_proven_first_then_by_name(&mut findings);
            let lead = findings[0];
            let (own, others): (Vec<_>, Vec<_>) =
                findings.into_iter().partition(|finding| is_same_subject(finding, lead));
            let own: Vec<String> = own.iter().map(|finding| self.stuck(finding)).collect();
            let others = indented(1, self.others(lead, &others));
            let gap = if others.is_empty() { "" } else { "\n" };
            texts.push(own.join("\n") + gap + &others);
        }
        texts
    }

    /// Findings with one cause from a whole cluster, with no timeline and no evidence.
    pub fn group(self, findings: &[&Stuck]) -> String {
        let mut findings = findings.to_vec();
        sort_proven_first_then_by_name(&mut findings);
        let Some((lead, others)) = findings.split_first() else { return String::new() };
        let heading = self.paint(Ink::Red, &format!("{} ({})", lead.cause, findings.len()));
        let title = self.paint(Ink::Bold, &lead.title());
        format!(
            "{heading}\n  {title}  {}\n{}{}  {}\n",
            whereabouts(lead),
            indented(2, self.explanation(&lead.summary, &[], &lead.remedy, &lead.blame)),
            indented(1, self.others(lead, others)),
            self.more(lead.cause.as_str(), &lead.runbook)
        )
    }

    /// What could not be seen, with each reason told once.
    pub fn gaps(self, gaps: &[&Gap]) -> String {
        let mut by_reason: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for gap in gaps {
            by_reason.entry(&gap.reason).or_default().insert(printable(&gap.title()));
        }
        let mut rows = Vec::new();
        for (reason, names) in by_reason {
            rows.extend(wrapped(names));
            rows.push(format!("  {}", printable(reason)));
        }
        format!("{}\n{}", self.paint(Ink::Yellow, "Not seen:"), indented(1, rows))
    }

    /// The findings that have the cause of `lead`, which has been told.
    fn others(self, lead: &Stuck, others: &[&Stuck]) -> Vec<String> {
        let (sharing, apart): (Vec<&Stuck>, Vec<&Stuck>) =
            others.iter().partition(|other| shares_culprit(other, lead));
        let mut rows = self.sharers(lead, &sharing);
        if apart.is_empty() {
            return rows;
        }
        let are_known = apart.iter().chain([&lead]).all(|each| each.blame.culprit.is_some());
        let whose = if are_known { "another culprit" } else { "a culprit that may differ" };
        let has = more_of(&apart, "has", "have");
        let hint = format!("`{} why NAME` tells one in full", self.program());
        rows.push(format!("{has} this cause, with {whose} ({hint}):"));
        for findings in grouped(&apart, culprit_key) {
            let (first, rest) = (findings[0], &findings[1..]);
            rows.extend(self.entry(first, lead).iter().map(|row| format!("  {row}")));
            rows.extend(self.sharers(first, rest).iter().map(|row| format!("    {row}")));
        }
        rows
    }

    /// The findings that have the culprit of `told`. Those that add nothing to it are only named.
    fn sharers(self, told: &Stuck, sharing: &[&Stuck]) -> Vec<String> {
        let Some(culprit) = told.blame.culprit.as_ref().filter(|_| !sharing.is_empty()) else {
            return Vec::new();
        };
        let (alike, different): (Vec<&Stuck>, Vec<&Stuck>) = sharing.iter().partition(|other| {
            other.step == told.step
                && other.blame.certainty == told.blame.certainty
                && self.other_fixes(other, &told.remedy, &told.blame.commands).is_empty()
        });
        let waits = more_of(sharing, "waits", "wait");
        let whom = match culprit.kind.as_str() {
            "object" => words::culprit(culprit),
            kind => format!("the same {kind}"),
        };
        let mut rows = vec![format!("{waits} for {}:", printable(&whom))];
        let names: BTreeSet<String> = alike.iter().map(|each| printable(&each.title())).collect();
        rows.extend(wrapped(names).iter().map(|row| format!("  {row}")));
        for finding in different {
            rows.extend(self.entry(finding, told).iter().map(|row| format!("  {row}")));
        }
        rows
    }

    /// A finding by what sets it apart from `told`: one row, and one more for each further fix.
    fn entry(self, finding: &Stuck, told: &Stuck) -> Vec<String> {
        let title = self.paint(Ink::Bold, &finding.title());
        let mut row = format!("{title} {} {}", age(finding), whereabouts(finding));
        let fixes = self.other_fixes(finding, &told.remedy, &told.blame.commands);
        let is_in_a_fix = |path: &String| fixes.iter().any(|fix| fix.contains(path));
        let who = match &finding.blame.culprit {
            Some(_) if shares_culprit(finding, told) => None,
            // A cgroup's path is too long to be given twice.
            Some(Culprit { pid: None, path: Some(path), .. }) if is_in_a_fix(path) => None,
            Some(culprit) => Some(words::culprit(culprit)),
            None if finding.summary == told.summary => None,
            None => Some(finding.summary.clone()),
        };
        if let Some(who) = who {
            row += &format!(": {}", printable(&who));
        }
        if let [fix] = &fixes[..] {
            return vec![format!("{row}  {fix}")];
        }
        [row].into_iter().chain(fixes.iter().map(|fix| format!("  {fix}"))).collect()
    }

    /// The fix of `finding`, unless it is the one that was told with this remedy and these commands.
    pub(super) fn other_fixes(
        self,
        finding: &Stuck,
        remedy: &str,
        commands: &[Command],
    ) -> Vec<String> {
        let own = &finding.blame.commands;
        let labelled =
            |label, fix: &str| format!("{} {}", self.paint(Ink::Bold, label), printable(fix));
        // The prose may hold a command too: one that only reads, or any from an older agent.
        if advice(&finding.remedy, own) != advice(remedy, commands) {
            return match &own[..] {
                [only] if finding.remedy.ends_with(&only.run) => {
                    vec![labelled("Fix:", &format!("{}  # {}", finding.remedy, words::loss(only)))]
                }
                _ => self.fix(&finding.remedy, &finding.blame),
            };
        }
        let (shared, new): (Vec<_>, Vec<_>) = own.iter().partition(|each| commands.contains(each));
        // The removal of a finalizer comes with a condition, which a bare command would lose.
        let stands_alone = shared.is_empty() && finding.cause != Cause::FinalizerHeld;
        let label = if stands_alone { "Fix:" } else { "Same fix, but with:" };
        new.into_iter().map(|command| labelled(label, &words::command(command))).collect()
    }
}

/// A remedy without its commands.
fn advice(remedy: &str, commands: &[Command]) -> String {
    commands.iter().fold(remedy.into(), |advice, command| advice.replace(&command.run, ""))
}

/// Keeps the order in which the keys first occur. A finding with no key is a group of its own.
fn grouped<'a, K: Ord>(
    findings: &[&'a Stuck],
    key: impl Fn(&'a Stuck) -> Option<K>,
) -> Vec<Vec<&'a Stuck>> {
    let (mut groups, mut indexes) = (Vec::new(), BTreeMap::new());
    for finding in findings {
        let index = match key(finding) {
            Some(key) => *indexes.entry(key).or_insert(groups.len()),
            None => groups.len(),
        };
        if index == groups.len() {
            groups.push(Vec::new());
        }
        groups[index].push(*finding);
    }
    groups
}

/// Only a proven finding has every command, so it is the best one to tell in full.
fn sort_proven_first_then_by_name(findings: &mut [&Stuck]) {
    findings.sort_by_cached_key(|finding| (!finding.blame.is_proven(), finding.title()));
}

/// A pid or a path names something else on each node.
fn culprit_key(finding: &Stuck) -> Option<(&Culprit, Option<&str>)> {
    Some((finding.blame.culprit.as_ref()?, finding.node_name()))
}

fn shares_culprit(one: &Stuck, other: &Stuck) -> bool {
    one.blame.culprit.is_some() && culprit_key(one) == culprit_key(other)
}

fn is_same_subject(one: &Stuck, other: &Stuck) -> bool {
    one.pod == other.pod && one.object == other.object
}

/// Such as `at network, on worker-3 (likely)`.
fn whereabouts(finding: &Stuck) -> String {
    let node = finding.node_name().map_or(String::new(), |node| format!(", on {node}"));
    format!("at {}{}{}", finding.place(), printable(&node), doubt(&finding.blame))
}

/// Such as `14 more pods wait`. A pod may have a finding for each container, and counts once.
fn more_of(findings: &[&Stuck], one_does: &str, several_do: &str) -> String {
    let subjects: BTreeSet<_> = findings.iter().map(|each| (each.title(), &each.pod.uid)).collect();
    let noun = if findings.iter().all(|each| each.object.is_none()) { "pod" } else { "object" };
    match subjects.len() {
        1 => format!("1 more {noun} {one_does}"),
        count => format!("{count} more {noun}s {several_do}"),
    }
}

pub(super) fn wrapped(names: BTreeSet<String>) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for name in names {
        match rows.last_mut() {
            Some(row) if row.len() + name.len() < WIDTH => *row += &format!("  {name}"),
            _ => rows.push(name),
        }
    }
    rows
}
