//! The ways in which termtrace is told to stop.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::Error;

/// It outlives the listener, since results are still written after the tracing has ended.
static HAS_ARRIVED: AtomicBool = AtomicBool::new(false);

/// SIGINT, SIGTERM and SIGHUP. Once this exists, none of them ends the process by itself.
pub struct StopSignals([Signal; 3]);

impl StopSignals {
    pub fn new() -> Result<Self, Error> {
        let stop = |kind| signal(kind).map_err(Error::System);
        Ok(Self([
            stop(SignalKind::interrupt())?,
            stop(SignalKind::terminate())?,
            stop(SignalKind::hangup())?,
        ]))
    }

    pub async fn arrived(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} _ = hangup.recv() => {} }
        HAS_ARRIVED.store(true, Ordering::Relaxed);
    }

    /// Whether one has come before, or comes within `limit`.
    pub async fn arrived_within(&mut self, limit: Duration) -> bool {
        HAS_ARRIVED.load(Ordering::Relaxed)
            || tokio::time::timeout(limit, self.arrived()).await.is_ok()
    }
}

/// Makes any input, or its end, act as Ctrl-C does. No signal comes through a Kubernetes exec, and
/// its process outlives the connection.
pub fn stop_on_input() {
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT)
    });
}
