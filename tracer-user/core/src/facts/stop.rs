//! The requests to stop a container, and the signals that they led to.

use super::Mark;
use super::logged::LoggedStop;
use crate::model::observation::{Handler, Signal};
use crate::model::time::{Nanos, SECOND};
use crate::model::{SIGKILL, SIGTERM};

/// The kubelet's default `runtimeRequestTimeout`, which it adds to the grace in a stop's deadline.
pub const REQUEST_TIMEOUT: Nanos = 120 * SECOND;
/// A request is stamped when its write returns, which can be this long after its signal was sent.
pub(super) const REQUEST_LAG: Nanos = 2 * SECOND;

/// A request to send a container its stop signal, which begins the grace.
#[derive(Clone, Copy, Debug)]
pub struct StopRequest {
    pub asked: Mark,
    /// `None` if the request does not show it.
    pub signal: Option<u32>,
    /// What was left of the caller's deadline, if it had one.
    pub timeout: Option<Nanos>,
    /// When the runtime last showed a sign of starting the grace again.
    pub renewed: Nanos,
}

impl StopRequest {
    /// One of which only the time is known.
    pub fn bare(asked: Mark) -> Self {
        Self { asked, signal: None, timeout: None, renewed: asked.at }
    }
}

/// What was done to stop one container: first its stop signal, and after the grace SIGKILL.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    request: Option<StopRequest>,
    kill_request: Option<Mark>,
    attempts: u32,
    /// The last signal but SIGKILL that a runtime sent. It may be no stop signal, but a reload.
    sent: Option<(Nanos, Signal)>,
    assumed_sent: Option<Mark>,
    delivered: Option<Handler>,
    killed: Option<Mark>,
    pending_when_killed: u64,
    is_from_the_log: bool,
}

impl Stop {
    pub fn request(&self) -> Option<StopRequest> {
        self.request
    }

    /// The number of the stop signal. Where no request shows it, it is taken to be the default.
    pub fn signal_number(&self) -> u32 {
        self.request.and_then(|request| request.signal).unwrap_or(SIGTERM)
    }

    /// The first request for SIGKILL.
    pub fn kill_request(&self) -> Option<Mark> {
        self.kill_request
    }

    /// Whether either signal has been asked for.
    pub fn is_requested(&self) -> bool {
        self.request.is_some() || self.kill_request.is_some()
    }

    /// The requests for either signal.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The signal that was requested, as the kernel saw it being sent.
    pub fn signal(&self) -> Option<(Nanos, &Signal)> {
        let request = self.request?;
        let (at, signal) = self.sent.as_ref()?;
        let is_for_request =
            request.signal == Some(signal.signal) && at + REQUEST_LAG >= request.asked.at;
        is_for_request.then_some((*at, signal))
    }

    /// When the stop signal was sent, or is taken to have been.
    pub fn signalled(&self) -> Option<Mark> {
        match self.signal() {
            Some((at, _)) => Some(Mark::exact(at)),
            None => self.assumed_sent,
        }
    }

    /// Whether a runtime sent it any signal at all, requested or not.
    pub fn got_a_signal(&self) -> bool {
        self.sent.is_some() || self.killed.is_some()
    }

    /// What the process did with the signal, if it has taken it.
    pub fn delivered(&self) -> Option<Handler> {
        self.delivered
    }

    /// When SIGKILL was sent.
    pub fn killed(&self) -> Option<Mark> {
        self.killed
    }

    /// Whether the process had still not taken this signal when SIGKILL came.
    pub fn was_pending_when_killed(&self, signal: u32) -> bool {
        let bit = signal.wrapping_sub(1) % 64;
        self.pending_when_killed >> bit & 1 == 1
    }

    /// A lost SIGKILL is never assumed, as one that was sent shows in the process's state.
    pub fn may_assume_sent(&self) -> bool {
        self.kill_request.is_none() && self.assumed_sent.is_none()
    }

    /// Takes the stop signal as sent, though its event was lost.
    pub fn assume_sent(&mut self, by: Nanos) {
        self.assumed_sent = Some(Mark::by(by));
    }

    pub fn count_attempt(&mut self) {
        self.attempts += 1;
    }

    /// The first request stands, since a retry does not begin the step again.
    pub fn on_request(&mut self, request: StopRequest) {
        if std::mem::take(&mut self.is_from_the_log) {
            self.assumed_sent = None;
            self.kill_request.take_if(|asked| !asked.exact);
        }
        self.forget_inferred_request();
        // An earlier signal with no deadline was somebody's `ctr task kill`, and not a stop.
        let was_no_stop =
            |earlier: StopRequest| earlier.timeout.is_none() && earlier.signal != request.signal;
        if self.request.is_none_or(was_no_stop) {
            self.request = Some(request);
        }
    }

    pub fn on_kill_request(&mut self, at: Nanos) {
        if !self.is_from_the_log {
            self.forget_inferred_request();
        }
        if self.kill_request.is_none() {
            self.kill_request = Some(Mark::exact(at));
        }
    }

    pub fn renew(&mut self, at: Nanos) {
        if let Some(request) = &mut self.request {
            request.renewed = at;
        }
    }

    /// The request that was taken for SIGKILL was for the stop signal again.
    pub fn take_kill_request_back(&mut self) {
        if let Some(request) = self.kill_request.take() {
            self.attempts = self.attempts.saturating_sub(1);
            self.renew(request.at);
        }
    }

    /// Completes a request that did not show its signal.
    pub fn name_requested_signal(&mut self, signal: u32) {
        let Some(request) = &mut self.request else { return };
        if signal == SIGKILL {
            self.kill_request = Some(request.asked);
            self.request = None;
        } else {
            request.signal = Some(signal);
        }
    }

    /// Whether the daemon's log dates the requests that no event has shown.
    pub fn is_from_the_log(&self) -> bool {
        self.is_from_the_log
    }

    /// Follows the log, unless an event has shown a request. `is_pending` says that the node shows
    /// one that has not been carried out, so that the stop signal may not have been sent.
    pub(super) fn on_logged(&mut self, logged: LoggedStop, is_pending: bool) {
        let was_seen = self.request.is_some_and(|it| it.asked.exact)
            || self.kill_request.is_some_and(|it| it.exact);
        if was_seen {
            return;
        }
        self.is_from_the_log = true;
        self.kill_request = logged.killing.map(Mark::by);
        self.request = (logged.grace > 0).then(|| StopRequest {
            timeout: Some(logged.grace.saturating_add(REQUEST_TIMEOUT)),
            renewed: logged.renewed,
            ..StopRequest::bare(Mark::by(logged.asked))
        });
        let has_gone_out = !is_pending || logged.killing.is_some();
        self.assumed_sent = logged.signalled.filter(|_| has_gone_out).map(Mark::by);
    }

    /// Follows what the node shows of a request that no event has shown. An event has the last word.
    pub fn infer_request(&mut self, at: Nanos, node_shows_one: bool) {
        let was_seen = self.request.is_some_and(|request| request.asked.exact);
        if was_seen || self.kill_request.is_some() {
            return;
        }
        if node_shows_one {
            self.request.get_or_insert(StopRequest::bare(Mark::by(at)));
        } else {
            self.request = None;
        }
        if std::mem::take(&mut self.is_from_the_log) {
            self.assumed_sent = None;
        }
    }

    pub fn on_signal(&mut self, at: Nanos, signal: &Signal) {
        if signal.signal == SIGKILL {
            if self.killed.is_none() {
                self.killed = Some(Mark::exact(at));
                self.pending_when_killed = signal.pending;
            }
        } else if self.signal().is_none() {
            self.sent = Some((at, signal.clone()));
            self.delivered = None;
        }
    }

    pub fn on_delivery(&mut self, handler: Handler) {
        self.delivered.get_or_insert(handler);
    }

    fn forget_inferred_request(&mut self) {
        self.request.take_if(|request| !request.asked.exact);
    }
}
