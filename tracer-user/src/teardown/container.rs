//! Turns the events about one container into facts.

use super::facts::{Container, Exchange, Mark, Stop};
use crate::model::SIGKILL;
use crate::model::observation::{Call, ExitStatus, Method, Reply, RpcError, Signal};
use crate::model::time::{Nanos, SECOND};

impl Container {
    /// A sibling's preStop hook is invisible, and can delay the sandbox's stop by a whole grace.
    pub(super) const LONGEST_JOIN: Nanos = 120 * SECOND;

    /// How soon after its stop the sandbox must stop, for the two to be one teardown.
    pub(super) fn joins_within(&self) -> Nanos {
        match (self.restarted, self.stop.is_some() || self.force.is_some()) {
            // It may be in a crash loop, whose shortest back-off is 10 s.
            (true, _) => 5 * SECOND,
            (false, false) => 15 * SECOND,
            (false, true) => Self::LONGEST_JOIN,
        }
    }

    /// Takes the stop signal as sent. A SIGKILL that was sent would show in the process's state.
    pub(super) fn assume_signalled(&mut self, by: Mark) -> bool {
        let applies = self.force.is_none() && self.signal_assumed.is_none();
        self.signal_assumed = self.signal_assumed.or(applies.then_some(by));
        applies
    }

    pub(super) fn on_signal(&mut self, at: Nanos, signal: &Signal) {
        if self.is_crios() {
            self.on_crio_signal(signal);
        }
        if signal.signal != SIGKILL {
            if self.stop_signal().is_none() {
                self.signalled = Some((at, signal.clone()));
                self.delivered = None;
            }
        } else if self.killed.is_none() {
            self.killed = Some(Mark::exact(at));
            self.pending_when_killed = signal.pending;
        }
    }

    pub(super) fn on_call(&mut self, at: Nanos, call: &Call) {
        let exchange = Exchange { call: call.clone(), sent: at, answered: None, error: None };
        let exited = self.exit_complete();
        if exchange.is_stop() {
            self.on_stop_request(&exchange);
        } else if exchange.is_cleanup() {
            *(if call.all { &mut self.kill_all_attempts } else { &mut self.delete_attempts }) += 1;
        }
        let follows_exit = match call.method {
            Method::Delete => true,
            Method::Kill => call.all && (exited.is_some() || self.is_opaque()),
            Method::State | Method::Connect | Method::Wait => self.reported.is_some(),
            _ => false,
        };
        if follows_exit && self.taken_up.is_none() {
            // After an exit that was not seen, this may be the hundredth retry.
            self.taken_up = Some(
                exited
                    .filter(|exit| !exit.exact && self.reported.is_none())
                    .unwrap_or(Mark::exact(at)),
            );
        }
        // A repeated StopContainer sends no second stop signal: its State is all that shows.
        if let (Method::State, Some(stop)) = (call.method, &mut self.stop) {
            stop.renewed = at;
        }
        // The Wait that containerd opens at the start is no part of the teardown.
        if self.is_stopping() && (call.method != Method::Wait || self.reported.is_some()) {
            self.exchanges.push(exchange);
        }
    }

    fn on_stop_request(&mut self, exchange: &Exchange) {
        let asked = Mark::exact(exchange.sent);
        self.stop_attempts += u32::from(self.exit_complete().is_none() || self.stop_attempts == 0);
        if self.stop.is_some_and(|stop| !stop.asked.exact) {
            self.stop = None;
        }
        if exchange.is_forced_stop() {
            return asked.set(&mut self.force);
        }
        // An earlier signal with no deadline was somebody's `ctr task kill`, not a stop.
        let was_no_stop =
            self.stop.is_some_and(|stop| stop.timeout == 0 && stop.signal != exchange.call.signal);
        if self.stop.is_none() || was_no_stop {
            self.stop = Some(Stop {
                asked,
                signal: exchange.call.signal,
                timeout: exchange.call.timeout,
                renewed: asked.at,
            });
        }
    }

    pub(super) fn on_reply(&mut self, at: Nanos, reply: &Reply) {
        if let Some(exchange) = self.exchanges.latest_mut(|exchange| exchange.call.id == reply.id) {
            exchange.answered = Some(at);
            exchange.error.clone_from(&reply.error);
        }
        let failure = reply.error.as_ref().map(|error| error.code);
        match (reply.method, failure) {
            (Method::Start, None) => self.started = true,
            (Method::State, None) => self.answered_for.clone_from(&reply.answered_for),
            // An inferred reply may be an exec's, so the kernel must agree.
            (Method::Wait | Method::WaitSandbox, None)
                if !reply.inferred || self.reapable.is_some() =>
            {
                self.on_exit_reported(at, reply.exit_status.unwrap_or(0));
            }
            (Method::Delete, None | Some(RpcError::NOT_FOUND)) => {
                Mark::exact(at).set(&mut self.deleted)
            }
            // The sandbox API has no Delete.
            (Method::StopSandbox, None) => Mark::by(at).set(&mut self.deleted),
            _ => {}
        }
    }

    pub(super) fn on_exit_reported(&mut self, at: Nanos, status: u32) {
        Mark::exact(at).set(&mut self.reported);
        self.status.get_or_insert(ExitStatus::from_shim(status));
    }
}
