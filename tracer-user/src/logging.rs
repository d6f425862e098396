//! The log on standard error.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use termtrace_export::spool::Spool;

const MOST_BYTES: usize = 256 << 10;
/// A line is waited for this long, so that it keeps its place among the results in a terminal.
const LINE_WAIT: Duration = Duration::from_millis(20);
const EXIT_WAIT: Duration = Duration::from_secs(1);

static SPOOL: OnceLock<Spool> = OnceLock::new();

/// With `must_not_block`, lines are dropped while nothing reads them.
pub fn start(verbose: bool, must_not_block: bool) -> io::Result<()> {
    // A target is matched by its start, so `termtrace` stands for all of the crates.
    let default = if verbose { "termtrace=debug,probes=debug" } else { "termtrace=info" };
    let mut logger =
        env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(default));
    logger.format(|out, record| match record.level() {
        log::Level::Warn => writeln!(out, "termtrace: warning: {}", record.args()),
        log::Level::Debug | log::Level::Trace => {
            writeln!(out, "termtrace: {}: {}", record.target(), record.args())
        }
        _ => writeln!(out, "termtrace: {}", record.args()),
    });
    if must_not_block {
        let spool = Spool::start("log", MOST_BYTES, io::stderr())?;
        let lines = Lines(SPOOL.get_or_init(|| spool));
        logger.target(env_logger::Target::Pipe(Box::new(lines)));
    }
    logger.init();
    Ok(())
}

/// `None` unless the log must not block.
pub fn spool() -> Option<&'static Spool> {
    SPOOL.get()
}

/// Writes the reason for a failure, whatever the log's level, and waits briefly for the log.
pub fn finish(failure: Option<String>) {
    let line = failure.map(|reason| format!("termtrace: {reason}\n")).unwrap_or_default();
    let Some(spool) = spool() else {
        let _ = io::stderr().write_all(line.as_bytes());
        return;
    };
    spool.put(line.into());
    spool.flush_within(EXIT_WAIT);
}

struct Lines(&'static Spool);

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let keeps_up = self.0.unwritten() == 0;
        if self.0.put(line.to_vec()) && keeps_up {
            self.0.flush_within(LINE_WAIT);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
