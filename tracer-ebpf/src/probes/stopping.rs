//! The containers that are stopping, each with a tally of its casualties. A tally leaves the kernel
//! twice at most, so no number of workers or resets can fill the ring.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use tracer_ebpf::config::{Fact, Loss, Stopping};
use tracer_ebpf::record::{Casualties, kind};

use crate::kernel::{copy_prefix, field, now};
use crate::maps::{Then, count, emit};
use crate::signal::{SIGKILL, SIGTERM};
use crate::task::Task;
use crate::workers::exemptions;

/// By the serial number of the container's cgroup, which the kernel never gives out again. An
/// entry lasts from the stop signal, or the start of the exit, to the removal of that cgroup.
#[map]
static STOPPING: HashMap<u64, Stopping> = HashMap::with_max_entries(1024, 0);

// SAFETY: nothing else has the name, and any bytes are a valid `Stopping`.
#[unsafe(no_mangle)]
static NEW_STOPPING: Stopping = unsafe { core::mem::zeroed() };

#[inline(always)]
pub fn stopping(cgroup: u64) -> Option<&'static mut Stopping> {
    // SAFETY: the kernel keeps a map value allocated while a program runs, and the counts that
    // CPUs share go through `increment`.
    STOPPING.get_ptr_mut(cgroup).map(|container| unsafe { &mut *container })
}

/// Gives nothing back, as Linux 5.10 has no instruction that would.
#[inline(always)]
pub fn increment(counter: &mut u64) {
    // SAFETY: a reference is valid to write, and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}

/// A runtime has sent a signal to a container's first process.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn on_init_signalled(init: u64, pid: u32, signal: u64) -> u32 {
    const SIGCONT: u64 = 18;
    const SIGSTOP: u64 = 19;
    if signal == SIGCONT || signal == SIGSTOP {
        return 0;
    }
    let Some(container) = open(Task(init), pid) else { return 0 };
    let earlier = u64::from(container.tally.stop_signal);
    if signal != SIGKILL && signal != earlier && earlier != SIGTERM && container.init_left == 0 {
        // An earlier signal was only a reload, so the stop begins now.
        container.tally.stop_signal = signal as u32;
        container.tally.since = now();
        container.tally.resets = 0;
        container.exemptions_before = exemptions();
    }
    0
}

/// The running process is a container's first, and has yet to close its files.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn on_init_exiting(pid: u32) -> u32 {
    if let Some(container) = open(Task::current(), pid) {
        container.init_left = 1;
    }
    0
}

/// A cgroup can be removed only once its last process has closed its sockets, so the tally is final.
#[inline(always)]
pub fn on_cgroup_removed(cgroup: u64) {
    let serial = field(cgroup, Fact::CgroupSerial);
    if report_casualties(serial) {
        let _ = STOPPING.remove(serial);
    }
}

/// Reports the tally if it has grown. False for a cgroup that has none.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn report_casualties(cgroup: u64) -> bool {
    let Some(container) = stopping(cgroup) else { return false };
    let total = container.tally.total();
    if total != container.reported {
        container.reported = total;
        emit(kind::CASUALTIES, container.init, |record: &mut Casualties| {
            let tally = bytemuck::bytes_of(&container.tally);
            copy_prefix(bytemuck::bytes_of_mut(&mut record.tally), tally, tally.len() as u64);
            Then::Queue
        });
    }
    true
}

#[inline(always)]
fn open(init: Task, pid: u32) -> Option<&'static mut Stopping> {
    let cgroup = init.cgroup();
    if let Some(container) = stopping(cgroup) {
        return Some(container);
    }
    // With no cgroup of its own, its processes cannot be told from the runtime's.
    if cgroup == init.parent().cgroup() {
        return None;
    }
    // This also fails if another thread got there first, which the look-up shows.
    #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy would fill the stack")]
    let _ = STOPPING.insert(cgroup, &NEW_STOPPING, BPF_NOEXIST.into());
    let Some(container) = stopping(cgroup) else {
        count(Loss::Casualties);
        return None;
    };
    container.init = pid;
    container.session = init.session();
    container.exemptions_before = exemptions();
    container.tally.since = now();
    Some(container)
}
