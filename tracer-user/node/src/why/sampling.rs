//! Samples the node until each open step is cleared or found stuck, or has had its last look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use termtrace_core::model::evidence::{Request, Subject};
use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::model::time::{Nanos, SECOND};
use termtrace_core::teardown::{LEAST_UNDATED_AGE, PodStatus};

use super::{LAST_RESORT, hangs};
use crate::inspect::Inspector;
use crate::run::Run;
use crate::{Error, clock};

/// The core looks at an undecided step once a second or more, so nothing later is worth a wait.
const LONGEST_WAIT: Nanos = LEAST_UNDATED_AGE + SECOND;
/// It goes on for this long while the search for holders is not through.
const LONGEST_SEARCH: Nanos = 30 * SECOND;
/// Long enough for a starved node. `why` takes only a few looks, so one that missed a holder would
/// spoil the answer, and nothing else waits for it.
const SEARCH_LIMIT: Duration = Duration::from_secs(4);

/// Which pods may still be looked at. A pod's last look is the first that is late enough to find
/// an undated step stuck. A fixed end could come just before that look on a busy node, and a pod
/// that hangs would then pass for healthy.
struct Window {
    began: Nanos,
    opened: Nanos,
    /// When each sandbox was first looked at, from which its undated steps are timed.
    first_looks: BTreeMap<String, Nanos>,
    /// The sandboxes that have had their last look.
    done: BTreeSet<String>,
}

impl Window {
    fn open(at: Nanos) -> Self {
        Self { began: at, opened: at, first_looks: BTreeMap::new(), done: BTreeSet::new() }
    }

    /// True if the sandbox may be looked at, which the caller must then do.
    fn take_look(&mut self, sandbox: &str, at: Nanos) -> bool {
        if self.done.contains(sandbox) {
            return false;
        }
        let first_look = *self.first_looks.entry(sandbox.into()).or_insert(at);
        if at >= first_look + LEAST_UNDATED_AGE {
            self.done.insert(sandbox.into());
        }
        true
    }

    /// A look that has not come through the search for holders decides nothing.
    fn reopen(&mut self, sandbox: &str, at: Nanos) {
        if at < self.began + LONGEST_SEARCH {
            self.opened = at;
            self.first_looks.remove(sandbox);
            self.done.remove(sandbox);
        }
    }

    fn may_wait(&self, sandbox: &str, until: Nanos) -> bool {
        !self.done.contains(sandbox) && until <= self.opened + LONGEST_WAIT
    }
}

/// An inspector on a thread of its own, which a runtime folder that is dead can hold for good.
struct Examinations {
    questions: Sender<Vec<Subject>>,
    answers: Receiver<Observation>,
}

impl Examinations {
    fn start() -> Result<Self, Error> {
        let ((questions, asked), (answer, answers)) = (channel::<Vec<Subject>>(), channel());
        let work = move || {
            let mut inspector = Inspector::new(SEARCH_LIMIT);
            for subjects in asked {
                inspector.examine(&subjects, |observation| drop(answer.send(observation)));
            }
        };
        std::thread::Builder::new().spawn(work).map_err(Error::System)?;
        Ok(Self { questions, answers })
    }

    /// It gives up only when the answers stop coming, since a starved node is slow at everything.
    fn look(&self, subjects: Vec<Subject>, at: Nanos, run: &mut Run) -> Result<(), Error> {
        let mut missing = subjects.len();
        self.questions.send(subjects).map_err(|_| hangs())?;
        while missing > 0 {
            let event = self.answers.recv_timeout(LAST_RESORT).map_err(|_| hangs())?.event;
            missing -= usize::from(matches!(event, Event::Evidence(_)));
            run.observe(at, event);
        }
        Ok(())
    }
}

pub(super) fn sample(run: &mut Run) -> Result<Vec<PodStatus>, Error> {
    let examinations = Examinations::start()?;
    let mut at = clock::now();
    let mut window = Window::open(at);
    loop {
        run.observe(at, Event::Tick);
        for pod in run.engine.pods().iter().filter(|pod| pod.undecided && pod.search_is_cut) {
            window.reopen(&pod.sandbox, at);
        }
        let mut subjects = Vec::new();
        for request in run.take_requests() {
            if let Request::Examine(subject) = request
                && window.take_look(&subject.sandbox.id, at)
            {
                subjects.push(subject);
            }
        }
        if subjects.is_empty() {
            let pods = run.engine.pods();
            let Some(tick) = run.engine.next_tick() else { return Ok(pods) };
            let is_worth_a_wait =
                |pod: &PodStatus| pod.undecided && window.may_wait(&pod.sandbox, tick.max(at));
            if !pods.iter().any(is_worth_a_wait) {
                return Ok(pods);
            }
            std::thread::sleep(Duration::from_nanos(tick.saturating_sub(clock::now())));
        } else {
            examinations.look(subjects, at, run)?;
        }
        at = clock::now();
    }
}

#[cfg(test)]
mod tests {
    use termtrace_core::model::time::MILLISECOND;

    use super::*;

    #[test]
    fn a_look_that_comes_just_too_early_to_decide_is_followed_by_one_more() {
        let mut window = Window::open(0);
        for millis in [0, 1470, 1970, 2470] {
            assert!(window.may_wait("busy", millis * MILLISECOND), "{millis} ms");
            assert!(window.take_look("busy", millis * MILLISECOND), "{millis} ms");
        }
        assert!(!window.may_wait("busy", 2970 * MILLISECOND));
        assert!(!window.take_look("busy", 2970 * MILLISECOND));
    }

    #[test]
    fn each_pod_has_its_own_last_look_however_late_but_is_not_waited_for_long() {
        let mut window = Window::open(0);
        assert!(window.take_look("first", 0) && window.take_look("second", 0));
        assert!(window.take_look("first", 2 * SECOND));
        assert!(window.may_wait("second", 3 * SECOND));
        assert!(!window.may_wait("second", 4 * SECOND));
        assert!(window.take_look("second", 9 * SECOND));
        assert!(!window.take_look("second", 10 * SECOND));
    }
}
