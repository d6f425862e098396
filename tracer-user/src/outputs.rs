//! The wait for an output's other end, which a stop signal cuts short.

use std::io;
use std::time::Duration;

use termtrace_export::spool::Spool;
use termtrace_local::signals::StopSignals;

/// After a stop signal, an output that takes nothing for this long is given up.
pub const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// Waits for a reader such as a pager as long as it takes, unless a stop signal has come.
pub async fn finish(spool: &Spool, signals: &mut StopSignals) -> io::Result<()> {
    while !spool.flush_within(POLL) {
        if signals.arrived_within(POLL).await && spool.stalled_for() > PATIENCE {
            return Err(io::Error::other("the other end has stopped"));
        }
    }
    spool.result()
}
