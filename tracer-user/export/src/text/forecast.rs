//! A forecast: one entry for each hazard of a workload, and the estimate of a drain.

use std::collections::{BTreeMap, BTreeSet};

use termtrace_core::forecast::group_of;
use termtrace_core::model::cause::{Cause, Estimate, Expect};
use termtrace_core::model::text::{counted, printable};
use termtrace_core::model::time::human;
use termtrace_core::wire::forecast::{Drain, Forecast};
use termtrace_core::wire::{Name, Runbook};

use super::blame::doubt;
use super::group::wrapped;
use super::{Ink, Style, indented};

/// A fault that holds up this many workloads is the node's, and is told once.
const LEAST_SHARERS: usize = 3;

impl Style {
    /// `hazards` are in the order of a forecast, which keeps each workload's together.
    pub fn hazards(self, hazards: &[&Forecast]) -> String {
        let mut sharers: BTreeMap<_, Vec<&Forecast>> = BTreeMap::new();
        let stuck = hazards.iter().filter(|hazard| hazard.expect == Expect::Stuck);
        for hazard in stuck.filter(|hazard| hazard.cause != Cause::Unknown) {
            sharers.entry((&hazard.node, &hazard.summary)).or_default().push(hazard);
        }
        sharers.retain(|_, all| titles(all).len() >= LEAST_SHARERS);
        let mut entries: Vec<String> = sharers.values().map(|all| self.shared_entry(all)).collect();

        let mut rest = hazards.to_vec();
        rest.retain(|hazard| !sharers.contains_key(&(&hazard.node, &hazard.summary)));
        let is_alike = |one: &&Forecast, next: &&Forecast| {
            (&one.expect, &one.cause, &one.container)
                == (&next.expect, &next.cause, &next.container)
                && group_of(one) == group_of(next)
        };
        entries.extend(rest.chunk_by(is_alike).map(|alike| self.workloads_entry(alike)));
        let hint = format!("More: {} explain CAUSE", self.program());
        let has_links = hazards.iter().any(|hazard| Runbook::is_link(&hazard.runbook));
        entries.extend((!has_links).then(|| self.paint(Ink::Faint, &hint) + "\n"));
        entries.join("\n")
    }

    fn shared_entry(self, all: &[&Forecast]) -> String {
        let workloads = titles(all);
        let title =
            format!("{} of {} workloads", counted(pods(all).len() as u64, "pod"), workloads.len());
        self.entry_with(all[0], &title, wrapped(workloads.iter().map(|it| printable(it)).collect()))
    }

    /// The first pod's words stand for the others, whose pids and paths are in the JSON.
    fn workloads_entry(self, alike: &[&Forecast]) -> String {
        let (lead, pods) = (alike[0], pods(alike));
        if lead.object.is_some() {
            return self.entry_with(lead, &title(lead), Vec::new());
        }
        if pods.len() == 1 && lead.workload.is_none() {
            let summaries = alike[1..].iter().map(|other| printable(&other.summary));
            return self.entry_with(lead, &lead.pod.to_string(), summaries.collect());
        }
        let title = format!("{} ({})", title(lead), counted(pods.len() as u64, "pod"));
        let mut names = vec![format!("In {}", printable(&lead.pod.name))];
        if pods.len() > 1 {
            names[0] += ", and likewise in:";
            let others = pods.into_iter().filter(|name| *name != lead.pod.name);
            names.extend(
                wrapped(others.map(printable).collect()).iter().map(|row| format!("  {row}")),
            );
        } else {
            names[0] += ".";
        }
        self.entry_with(lead, &title, names)
    }

    fn entry_with(self, lead: &Forecast, title: &str, more: Vec<String>) -> String {
        let ink = if lead.expect == Expect::Forced { Ink::Yellow } else { Ink::Red };
        let node = lead.node.as_ref().map_or(String::new(), |node| format!("  on {node}"));
        let heading = format!(
            "{}  {}  {}{}{}",
            self.paint(ink, &format!("{:7}", lead.expect)),
            self.paint(Ink::Bold, title),
            printable(lead.cause.as_str()),
            self.paint(Ink::Yellow, &doubt(&lead.blame)),
            self.paint(Ink::Faint, if self.is_plugin { &node } else { "" })
        );
        let mut rows = vec![printable(&lead.summary)];
        rows.extend(more);
        rows.extend(self.fix(&lead.remedy, &lead.blame));
        if Runbook::is_link(&lead.runbook) {
            rows.push(self.more(lead.cause.as_str(), &lead.runbook));
        }
        format!("{heading}\n{}", indented(1, rows))
    }

    pub fn drain(self, drain: &Drain) -> String {
        let (node, pods) = (&drain.node, counted(drain.pods, "pod"));
        let (verdict, link) = match drain.held_pods {
            0 => (format!("A drain of {node} would evict {pods}"), ", and take"),
            held => (
                format!("A drain of {node} would not end: {held} of {pods} would stay"),
                ". The others would take",
            ),
        };
        let Some(slowest) = &drain.slowest else { return printable(&verdict) + "." };
        let (bound, basis) = match drain.basis {
            Some(Name::Known(Estimate::History)) => ("about", "its workload's recorded teardowns"),
            _ => ("up to", "its grace"),
        };
        let verdict = format!("{verdict}{link} {bound} {}.", human(drain.duration_ms.nanos));
        let mut rows = vec![format!(
            "The slowest is {slowest}, going by {basis}. The history is known for {}.",
            counted(drain.pods_with_history, "pod")
        )];
        if drain.turns > 1 {
            rows.push(format!(
                "Its disruption budget makes that {} turns, and the start of each turn's replacements comes on top.",
                drain.turns
            ));
        }
        let rows = rows.iter().map(|row| printable(row)).collect();
        format!("{}\n{}", printable(&verdict), indented(1, rows).trim_end())
    }
}

/// Such as `shop/deployment/web`.
fn title(hazard: &Forecast) -> String {
    let (namespace, workload) = group_of(hazard);
    let parts = [namespace, workload.kind.to_lowercase(), workload.name];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
}

fn titles(hazards: &[&Forecast]) -> BTreeSet<String> {
    hazards.iter().map(|hazard| title(hazard)).collect()
}

fn pods<'a>(hazards: &[&'a Forecast]) -> Vec<&'a str> {
    let all: BTreeSet<_> = hazards.iter().map(|it| (&it.pod.namespace, &it.pod.name)).collect();
    all.into_iter().map(|(_, name)| name.as_str()).collect()
}
