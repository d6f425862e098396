//! containerd asks a shim for every move, over ttrpc, so the calls and replies are the facts.
//!
//! A call is about containerd's protocol whoever sent it, and can come before the container's
//! bundle has been read. So `on_call` and `on_reply` are not behind the adapter.

use super::Adapter;
use crate::facts::{Container, Exchange, Mark, Pod, Run, StopRequest};
use crate::model::cause::StepName;
use crate::model::observation::{Call, Method, Reply, RpcError, Verb};
use crate::model::time::Nanos;

pub struct Containerd;

impl Adapter for Containerd {
    fn closing_steps(&self) -> &'static [StepName] {
        &[StepName::Exit, StepName::Report, StepName::Delete]
    }

    fn has_shim_calls(&self) -> bool {
        true
    }

    /// When a shim has died, containerd has the runtime delete its containers, and no reply comes.
    fn on_runtime_ended(&self, pod: &mut Pod, container: &str, run: &Run, at: Nanos) {
        if run.verb == Some(Verb::Delete) && run.succeeded().is_some() {
            delete_if_orphaned(pod, container, Mark::exact(at));
        }
    }

    /// containerd does not wait for the clean-up after a dead shim, and leaves the bundles for good
    /// if that fails.
    fn on_moved_on(&self, pod: &mut Pod, at: Nanos) {
        let ids: Vec<String> = pod.containers_by_id().map(|(id, _)| id.to_owned()).collect();
        for id in ids {
            delete_if_orphaned(pod, &id, Mark::by(at));
        }
    }
}

fn delete_if_orphaned(pod: &mut Pod, id: &str, deleted: Mark) {
    let shim = pod.container(id).and_then(Container::shim).and_then(|pid| pod.shim(pid));
    let has_living_shim = shim.is_some_and(|shim| shim.exited().is_none());
    if !has_living_shim && let Some(orphan) = pod.container_mut(id) {
        orphan.exit.on_deleted(deleted);
    }
}

pub fn on_call(container: &mut Container, at: Nanos, call: &Call) {
    let exchange = Exchange::new(at, call);
    if exchange.is_stop() {
        on_stop_call(container, &exchange);
    } else if exchange.is_cleanup() {
        container.calls.count_cleanup(call);
    }
    if container.exit.taken_up().is_none() && shows_exit_taken_up(container, call) {
        let taken_up = match container.exit_complete() {
            // After an exit that was not seen, this call may be the hundredth retry.
            Some(exit) if !exit.exact && container.exit.reported().is_none() => exit,
            _ => Mark::exact(at),
        };
        container.exit.on_taken_up(taken_up);
    }
    // A repeated StopContainer sends no second stop signal: its State is all that shows.
    if call.method == Method::State {
        container.stop.renew(at);
    }
    // containerd opens a Wait when the container starts, which is no part of the teardown.
    let is_first_wait = call.method == Method::Wait && container.exit.reported().is_none();
    if container.is_stopping() && !is_first_wait {
        container.calls.push(exchange);
    }
}

fn on_stop_call(container: &mut Container, exchange: &Exchange) {
    let is_repeat_after_exit = container.exit_complete().is_some() && container.stop.attempts() > 0;
    if !is_repeat_after_exit {
        container.stop.count_attempt();
    }
    let (at, call) = (exchange.sent, &exchange.call);
    if exchange.is_forced_stop() {
        container.stop.on_kill_request(at);
    } else {
        // The protocol sends 0 for a field that is not set.
        container.stop.on_request(StopRequest {
            signal: (call.signal != 0).then_some(call.signal),
            timeout: (call.timeout != 0).then_some(call.timeout),
            ..StopRequest::bare(Mark::exact(at))
        });
    }
}

/// Whether containerd makes this call only once it knows of the exit.
fn shows_exit_taken_up(container: &Container, call: &Call) -> bool {
    match call.method {
        Method::Delete => true,
        Method::Kill if call.all => {
            container.exit_complete().is_some() || container.is_hidden_from_probes()
        }
        Method::State | Method::Connect | Method::Wait => container.exit.reported().is_some(),
        _ => false,
    }
}

pub fn on_reply(container: &mut Container, at: Nanos, reply: &Reply) {
    container.calls.on_reply(at, reply);
    let error_code = reply.error.as_ref().map(|error| error.code);
    match (reply.method, error_code) {
        (Method::Start, None) => container.on_started(),
        // An inferred reply may be an exec's, so the kernel must agree that the container has exited.
        (Method::Wait | Method::WaitSandbox, None)
            if !reply.inferred || container.exit.reapable().is_some() =>
        {
            container.exit.on_reported(at, reply.exit_status.unwrap_or(0));
        }
        (Method::Delete, None | Some(RpcError::NOT_FOUND)) => {
            container.exit.on_deleted(Mark::exact(at));
        }
        // The sandbox API has no Delete.
        (Method::StopSandbox, None) => container.exit.on_deleted(Mark::by(at)),
        _ => {}
    }
}
