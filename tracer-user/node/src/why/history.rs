//! What the agent's flight recorder knows.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use termtrace_core::journal::{Standing, Story, merge};
use termtrace_core::model::observation::Event;
use termtrace_core::model::report::{Report, Teardown};
use termtrace_core::why::Answer;
use termtrace_core::why::target::{self, Candidate, NotFound};
use termtrace_core::wire::recording::RunSettings;

use super::Question;
use crate::Error;
use crate::inspect::bounded;
use crate::run::Run;
use crate::store::{self, Stored};

/// Of a name that has come back again and again, as a StatefulSet's does.
const MOST_PAST: usize = 5;
/// A folder that takes longer than this to list is on a disk that hangs.
const DISK_WAIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct History {
    root: PathBuf,
    open: Vec<Stored>,
    /// Read only when a pod is named.
    ended: std::cell::OnceCell<Vec<Stored>>,
    /// The open recordings whose teardowns a running agent says are under way now.
    claimed: BTreeSet<PathBuf>,
}

pub fn within_disk_wait<T: Send + 'static>(
    root: &Path,
    read: impl FnOnce(&Path) -> T + Send + 'static,
) -> Option<T> {
    let (root, subject) = (root.to_owned(), format!("the state folder {}", root.display()));
    bounded::within(DISK_WAIT, subject, move || read(&root))
}

fn written(stored: &Stored) -> Option<SystemTime> {
    std::fs::metadata(&stored.path).and_then(|file| file.modified()).ok()
}

impl History {
    pub fn read(root: &Path) -> Self {
        let read = within_disk_wait(root, |root| {
            let open = store::list(root, &[Standing::Open]);
            let paths = open.iter().map(|stored| stored.path.clone());
            let claimed = paths.filter(|path| store::is_claimed(path)).collect();
            Self { root: root.into(), open, ended: Default::default(), claimed }
        });
        read.unwrap_or_else(|| {
            log::warn!("{} does not answer, so the flight recorder is left out", root.display());
            Self { ended: Vec::new().into(), ..Self::default() }
        })
    }

    /// The files that an answer may rest on, which no output may replace.
    pub fn files(root: &Path) -> Vec<PathBuf> {
        within_disk_wait(root, store::all_files).unwrap_or_default()
    }

    pub(super) fn is_current(&self, stored: &Stored) -> bool {
        self.claimed.contains(&stored.path)
    }

    pub(super) fn candidates(&self, with_ended: bool) -> impl Iterator<Item = Candidate<'_>> {
        let ended = with_ended.then(|| {
            self.ended
                .get_or_init(|| store::list(&self.root, &[Standing::Clean, Standing::Troubled]))
        });
        let open = self.open.iter().filter(move |stored| with_ended || self.is_current(stored));
        open.chain(ended.into_iter().flatten())
            .map(|stored| (&stored.subject.pod, stored.subject.sandbox.as_str()))
    }

    /// These pods' teardowns that go on, and the latest of those that do not. A file in `open`
    /// does not show by itself that one goes on, as a failing disk may have kept it there.
    pub(super) fn of(
        &self,
        uids: &BTreeSet<String>,
        is_present: impl Fn(&str) -> bool,
    ) -> (Vec<&Stored>, Vec<&Stored>) {
        let open = self.open.iter().filter(|stored| !self.is_superseded(stored));
        let all = open.chain(self.ended.get().into_iter().flatten());
        let (open, mut past): (Vec<_>, Vec<_>) =
            all.filter(|stored| uids.contains(&stored.subject.pod.uid)).partition(|stored| {
                stored.can_go_on()
                    && (self.is_current(stored) || is_present(&stored.subject.pod.uid))
            });
        past.sort_by_cached_key(|stored| written(stored));
        past.drain(..past.len().saturating_sub(MOST_PAST));
        (open, past)
    }

    /// Whether the teardown's end was recorded, and only its open file could not be removed.
    fn is_superseded(&self, open: &Stored) -> bool {
        let mut ended = self.ended.get().into_iter().flatten();
        !self.is_current(open)
            && ended.any(|ended| ended.subject == open.subject && written(ended) >= written(open))
    }

    /// Why the question has no answer here, if its target and its namespace disagree.
    pub fn contradiction(&self, question: &Question) -> Option<NotFound> {
        let (target, namespace) = (question.target.as_ref()?, question.namespace.as_ref()?);
        let all: Vec<Candidate> = self.candidates(true).collect();
        let found = target::resolve(target, Some(namespace), &all);
        found.err().filter(|error| matches!(error, NotFound::Contradiction { .. }))
    }

    /// For a copy of the folder, or a node whose runtime is gone. `None` if it has no such pod.
    pub fn alone(mut self, question: &Question) -> Option<Result<Answer, Error>> {
        self.claimed.clear();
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
    termtrace_local::recordings::save(path, &settings, &observations)
        .map_err(|source| Error::Record { path: path.into(), source })
}
