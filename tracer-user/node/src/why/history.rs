//! What the agent's flight recorder knows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use termtrace_core::journal::{Standing, Story, merge};
use termtrace_core::model::observation::Event;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::why::Answer;
use termtrace_core::why::target::{self, Candidate};
use termtrace_core::wire::recording::RunSettings;

use super::Question;
use crate::Error;
use crate::run::Run;
use crate::store::{self, Stored};

/// Of a name that has come back again and again, as a StatefulSet's does.
const MOST_PAST: usize = 5;

pub struct History {
    root: PathBuf,
    open: Vec<Stored>,
    /// Read only when a pod is named.
    ended: std::cell::OnceCell<Vec<Stored>>,
    /// An agent runs, so what is open is under way now.
    pub(super) is_kept: bool,
}

impl History {
    pub fn read(root: &Path) -> Self {
        Self {
            root: root.into(),
            open: store::list(root, &[Standing::Open]),
            ended: Default::default(),
            is_kept: store::is_kept(root),
        }
    }

    pub(super) fn candidates(&self, with_ended: bool) -> impl Iterator<Item = Candidate<'_>> {
        let ended = with_ended.then(|| {
            self.ended
                .get_or_init(|| store::list(&self.root, &[Standing::Clean, Standing::Troubled]))
        });
        let open = self.open.iter().filter(move |_| with_ended || self.is_kept);
        open.chain(ended.into_iter().flatten())
            .map(|stored| (&stored.subject.pod, stored.subject.sandbox.as_str()))
    }

    /// These pods' teardowns that go on, and the latest of those that do not.
    pub(super) fn of(
        &self,
        uids: &BTreeSet<String>,
        is_present: impl Fn(&str) -> bool,
    ) -> (Vec<&Stored>, Vec<&Stored>) {
        let all = self.open.iter().chain(self.ended.get().into_iter().flatten());
        let (open, mut past): (Vec<_>, Vec<_>) =
            all.filter(|stored| uids.contains(&stored.subject.pod.uid)).partition(|stored| {
                stored.can_go_on() && (self.is_kept || is_present(&stored.subject.pod.uid))
            });
        past.sort_by_cached_key(|stored| {
            std::fs::metadata(&stored.path).and_then(|file| file.modified()).ok()
        });
        past.drain(..past.len().saturating_sub(MOST_PAST));
        (open, past)
    }

    /// For a copy of the folder, or a node whose runtime is gone. `None` if it has no such pod.
    pub fn alone(mut self, question: &Question) -> Option<Result<Answer, Error>> {
        self.is_kept = false;
        let all: Vec<Candidate> = self.candidates(true).collect();
        let uids =
            target::resolve(question.target.as_ref()?, question.namespace.as_deref(), &all).ok()?;
        log::info!("no node can be seen from here, so this is what the flight recorder holds");
        let (_, past) = self.of(&uids, |_| false);
        let saved = question.record.as_ref().map_or(Ok(()), |path| {
            save(path, &past[past.len() - 1..], Vec::new(), RunSettings::default())
        });
        Some(saved.map(|()| Answer {
            ended: past.into_iter().flat_map(teardowns).collect(),
            ..Answer::default()
        }))
    }
}

pub fn teardowns(stored: &Stored) -> impl Iterator<Item = Teardown> + use<> {
    let (mut run, observations) = (Run::new(stored.settings.for_the_core()), stored.observations());
    let mut reports = run.recall(observations);
    run.observe(0, Event::End);
    reports.extend(run.take_reports());
    reports.into_iter().filter_map(|report| {
        if let Report::Finished(teardown) = report { Some(teardown) } else { None }
    })
}

/// One recording of what the agent has stored and of what `why` has itself observed.
pub fn save(
    path: &Path,
    stored: &[&Stored],
    own: Vec<Story>,
    settings: RunSettings,
) -> Result<(), Error> {
    let settings = stored
        .first()
        .filter(|_| own.is_empty())
        .map_or(settings, |stored| RunSettings { subject: None, ..stored.settings.clone() });
    let own = own.into_iter().map(|story| {
        story.observations.iter().map(|observation| (**observation).clone()).collect()
    });
    let observations = merge(stored.iter().map(|stored| stored.observations()).chain(own));
    store::save(path, &settings, &observations)
        .map_err(|source| Error::Record { path: path.into(), source })
}
