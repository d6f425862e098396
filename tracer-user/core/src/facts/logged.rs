//! What the daemon's log tells of a stop that began before the tracing.

use crate::model::daemon_log::{Duty, LogEntry, Said};
use crate::model::time::{Nanos, SECOND};

/// The kubelet's request lasts the grace and two minutes, and its retry follows well within this.
const RETRIED_WITHIN: Nanos = 300 * SECOND;
/// The daemon goes on to SIGKILL within this of the grace's end, on a busy node too.
const KILLS_WITHIN: Nanos = 2 * SECOND;

/// The attempts to stop one container or sandbox, none of which has succeeded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LoggedStop {
    pub asked: Nanos,
    /// The start of the latest attempt, and its grace.
    pub renewed: Nanos,
    pub grace: Nanos,
    /// When the daemon set out to send the stop signal, unless that then failed.
    pub signalled: Option<Nanos>,
    pub killing: Option<Nanos>,
    /// An attempt has outlasted its grace with no SIGKILL. The daemon starts the grace only once
    /// the shim has answered for the stop signal, so that answer has not come.
    pub signal_hangs: bool,
    /// Whether the latest attempt's caller still waits. Without one, the daemon sends no SIGKILL.
    pub is_awaited: bool,
    /// The start of the first attempt that failed to release the network.
    pub network_failing: Option<Nanos>,
}

impl LoggedStop {
    /// `None` if no stop is under way at `now`, going by the log.
    pub fn of(log: &[LogEntry], id: &str, now: Nanos) -> Option<Self> {
        let (mut stop, mut last_word): (Option<Self>, _) = (None, 0);
        for LogEntry { at, says, .. } in log.iter().filter(|entry| entry.about == id) {
            last_word = *at;
            match (says, &mut stop) {
                (Said::Stopped, _) => stop = None,
                (Said::StopAsked { grace }, Some(stop)) => {
                    (stop.renewed, stop.grace, stop.is_awaited) = (*at, *grace, true)
                }
                (Said::StopAsked { grace }, None) => stop = Some(Self::new(*at, *grace)),
                (Said::Signalling, Some(stop)) => stop.signalled = stop.signalled.or(Some(*at)),
                (Said::Killing, Some(stop)) => {
                    // After a stop signal that hung, the kill has been held up since it was due.
                    let due = stop.asked.saturating_add(stop.grace).min(*at);
                    stop.killing.get_or_insert(if stop.signal_hangs { due } else { *at });
                }
                (Said::Failed { duty: Duty::Signal, .. }, Some(stop)) if stop.killing.is_none() => {
                    stop.end_attempt(*at);
                    stop.signalled = None;
                }
                (Said::GaveUp, Some(stop)) => stop.end_attempt(*at),
                (Said::Failed { duty: Duty::Network, .. }, Some(stop)) => {
                    stop.network_failing = stop.network_failing.or(Some(stop.renewed));
                }
                _ => {}
            }
        }
        let mut stop = stop?;
        stop.signal_hangs =
            stop.has_outlasted_its_grace(now) || (stop.signal_hangs && stop.killing.is_none());
        (last_word.saturating_add(stop.grace).saturating_add(RETRIED_WITHIN) > now).then_some(stop)
    }

    fn end_attempt(&mut self, at: Nanos) {
        if self.is_awaited {
            self.signal_hangs = self.has_outlasted_its_grace(at);
        }
        self.is_awaited = false;
    }

    fn has_outlasted_its_grace(&self, at: Nanos) -> bool {
        let kill_is_due = self.renewed.saturating_add(self.grace).saturating_add(KILLS_WITHIN);
        self.is_awaited && self.signalled.is_some() && self.killing.is_none() && at > kill_is_due
    }

    fn new(asked: Nanos, grace: Nanos) -> Self {
        Self {
            asked,
            renewed: asked,
            grace,
            signalled: None,
            killing: None,
            signal_hangs: false,
            is_awaited: true,
            network_failing: None,
        }
    }
}
