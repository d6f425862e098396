//! The waits for an output's other end, which a stop signal cuts short.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use termtrace_export::spool::Spool;
use termtrace_node::signals::StopSignals;

/// After a stop signal, an output that takes nothing for this long is given up.
pub const PATIENCE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// Readable by its owner alone, as it names the node's pods and processes. A FIFO opens only once
/// it has a reader.
pub async fn create(path: &Path, signals: &mut StopSignals) -> io::Result<File> {
    let owned = path.to_owned();
    let mut opening = tokio::task::spawn_blocking(move || {
        File::options().write(true).create(true).truncate(true).mode(0o600).open(owned)
    });
    if let Ok(opened) = tokio::time::timeout(PATIENCE, &mut opening).await {
        return opened?;
    }
    log::warn!("waiting for {} to open; tracing begins then", path.display());
    tokio::select! {
        opened = opening => opened?,
        () = signals.arrived() => Err(io::Error::other("it has not opened, or nothing reads it")),
    }
}

/// Waits for a reader such as a pager as long as it takes, unless a stop signal has come.
pub async fn finish(spool: &Spool, signals: &mut StopSignals) -> io::Result<()> {
    while !spool.flush_within(POLL) {
        if signals.arrived_within(POLL).await && spool.stalled_for() > PATIENCE {
            return Err(io::Error::other("the other end has stopped"));
        }
    }
    spool.result()
}
