//! What a container's first process would do with its stop signal, and whom it may pass that on to.

use crate::clock;
use crate::inspect::bounded;
use crate::inspect::procfs::{self, Status, Table};
use crate::inspect::waits::READ_LIMIT;
use crate::inspect::waits::threads::{self, Call};
use termtrace_core::model::outlook::Recipient;
use termtrace_core::model::signals::signal_number;
use termtrace_core::model::{Pid, SIGTERM, names};

/// An init, another init, a shell and its child.
const MOST_GENERATIONS: usize = 4;

/// `None` if the process has gone, is on its way out, or does not let itself be read.
pub fn of(table: &Table, pid: Pid, signal: &str) -> Option<Recipient> {
    read(table, pid, signal_number(signal).unwrap_or(SIGTERM), MOST_GENERATIONS)
}

fn read(table: &Table, pid: Pid, signal: u32, generations: usize) -> Option<Recipient> {
    let status = table.get(pid).filter(|status| status.has_memory)?;
    let mut recipient = Recipient {
        pid,
        name: status.name.clone(),
        signals: status.signals,
        ..Recipient::default()
    };
    let may_relay = status.threads == 1 && generations > 1;
    let mut children = if may_relay { procfs::child_pids(pid) } else { Vec::new() };
    children.retain(|child| table.get(*child).is_some_and(|child| child.has_memory));
    let is_first = generations == MOST_GENERATIONS;
    if is_first && children.is_empty() && status.signals.caught >> (signal - 1) & 1 == 1 {
        return Some(recipient);
    }

    let subject = format!("the threads of {} (pid {pid})", status.name);
    let threads = bounded::within(READ_LIMIT, subject, move || threads::read(pid))?;
    // While a thread is in `sigwait`, the kernel shows the signals that it waits for as unblocked.
    // It may have left that call since the table was read, so the masks are read again afterwards.
    let now = Status::read(pid)?;
    recipient.signals = now.signals;
    recipient.signals.blocked |= status.signals.blocked;
    for thread in &threads {
        match thread.call {
            Call::SigWait(awaited) => recipient.signals.blocked |= awaited,
            Call::WaitForChild(_) => recipient.waits_for_child = threads.len() == 1,
            Call::Sleep(time) if threads.len() == 1 => recipient.sleeps_for = time,
            _ => {}
        }
    }
    recipient.executable =
        names::file_name(&procfs::link(pid, "exe").unwrap_or_default()).to_owned();
    recipient.age = procfs::started(pid).map_or(0, |started| clock::now().saturating_sub(started));

    let mut ends = Vec::from_iter(children.first().into_iter().chain(children.last()));
    ends.dedup();
    let read_child = |child: &Pid| read(table, *child, signal, generations - 1);
    recipient.children = ends.into_iter().filter_map(read_child).collect();
    Some(recipient)
}
