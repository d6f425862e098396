//! The ways in which termtrace is told to stop.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};
#[cfg(windows)]
use tokio::signal::windows::{CtrlBreak, CtrlC, CtrlClose, ctrl_break, ctrl_c, ctrl_close};

/// It outlives the listener, since results are still written after the tracing has ended.
static HAS_ARRIVED: AtomicBool = AtomicBool::new(false);

#[cfg(unix)]
type Listeners = (Signal, Signal, Signal);
#[cfg(windows)]
type Listeners = (CtrlC, CtrlBreak, CtrlClose);

#[cfg(unix)]
fn listen() -> io::Result<Listeners> {
    Ok((
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    ))
}

#[cfg(windows)]
fn listen() -> io::Result<Listeners> {
    Ok((ctrl_c()?, ctrl_break()?, ctrl_close()?))
}

/// SIGINT, SIGTERM and SIGHUP or, on Windows, Ctrl-C, Ctrl-Break and the closing of the console.
/// Once this exists, none of them ends the process at once.
pub struct StopSignals(Listeners);

impl StopSignals {
    pub fn new() -> io::Result<Self> {
        listen().map(Self)
    }

    pub async fn arrived(&mut self) {
        let (interrupt, terminate, hangup) = &mut self.0;
        tokio::select! { _ = interrupt.recv() => {} _ = terminate.recv() => {} _ = hangup.recv() => {} }
        HAS_ARRIVED.store(true, Ordering::Relaxed);
    }

    /// Whether one has come before, or comes within `limit`.
    pub async fn arrived_within(&mut self, limit: Duration) -> bool {
        HAS_ARRIVED.load(Ordering::Relaxed)
            || tokio::time::timeout(limit, self.arrived()).await.is_ok()
    }
}
