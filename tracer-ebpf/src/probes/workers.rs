//! Workers that are killed with no stop signal when their container's first process leaves.
//!
//! In a pid namespace of the container's own, the kernel kills them in the exit of that process.
//! In a shared one the runtime does, one by one or through `cgroup.kill`.

use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use tracer_ebpf::config::{Fact, Loss, Stopping, role};

use crate::exec::comm;
use crate::kernel::{field, opaque};
use crate::maps::{count, role_of};
use crate::signal::{SIGINT, SIGKILL, SIGQUIT, SIGTERM};
use crate::stopping::{increment, stopping};
use crate::task::{Task, current_pid};

const MOST_EXEMPT: u32 = 16_384;
/// How far below an exec a process is still known as a part of it.
const DEEPEST_EXEC: u32 = 12;

/// What is no casualty: a process that has had a stop signal, by its pid and its start, and the
/// session of an exec, by its address and its cgroup. Entries age out, so exits have nothing to do.
#[map]
static EXEMPT: LruHashMap<[u64; 2], u8> = LruHashMap::with_max_entries(MOST_EXEMPT, 0);

/// How many entries `EXEMPT` has ever taken, which shows when a recent one may have aged out.
#[map]
static EXEMPTIONS: Array<u64> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn exemptions() -> u64 {
    EXEMPTIONS.get(0).copied().unwrap_or(0)
}

/// A signal that may mean "stop" was sent to a process that is no container's first.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn on_worker_signalled(worker: u64, signal: u64) -> u32 {
    let worker = Task(worker);
    let is_told_to_stop = if signal == SIGTERM || signal == SIGQUIT {
        // A preStop hook sends these before anything shows that the container is stopping.
        !worker.group_exiting() && !worker.is_on_node()
    } else {
        stopping(worker.cgroup())
            .is_some_and(|it| signal == SIGINT || signal == u64::from(it.tally.stop_signal))
    };
    if is_told_to_stop {
        exempt(worker.identity());
    }
    0
}

/// SIGKILL was queued for a process that is no container's first.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn on_worker_killed(worker: u64, pid: u32, by_a_process: u32) -> u32 {
    let (worker, sender) = (Task(worker), Task::current());
    let cgroup = worker.cgroup();
    let container = match stopping(cgroup) {
        // A pid namespace also takes the workers in other cgroups with it.
        None if by_a_process == 0 && role_of(current_pid()) == role::INIT => {
            stopping(sender.cgroup())
        }
        own => own,
    };
    let Some(container) = container else { return 0 };
    // A runtime that kills the whole cgroup may come to a worker before the first process.
    let goes_with_init = container.init_left != 0 || (by_a_process != 0 && sender.is_on_node());
    // The kernel has acted on the signal by now. One that was dying before keeps its own status.
    let dies_of_this = u64::from(worker.exit_status()) == SIGKILL && !worker.all_threads_exiting();
    if !goes_with_init || !dies_of_this {
        return 0;
    }
    // An exec that is killed can hand its children to a new parent before their turn comes.
    let session = [worker.session(), cgroup];
    if is_exempt(session) || is_part_of_an_exec(worker.0, container.session) {
        exempt(session);
        return 0;
    }
    let name: [u8; 16] = field(worker.leader().0, Fact::TaskName);
    if !is_placeholder(name) && !is_exempt(worker.identity()) {
        add(container, pid, name);
    }
    0
}

#[inline(always)]
fn add(container: &mut Stopping, pid: u32, name: [u8; 16]) {
    if exemptions() - container.exemptions_before > u64::from(MOST_EXEMPT / 2) {
        // It may have had a stop signal that has been forgotten.
        return count(Loss::Casualties);
    }
    let tally = &mut container.tally;
    if let Some(slot) = tally.first_workers.get_mut(opaque(tally.workers) as usize) {
        (slot.pid, slot.name) = (pid, name);
    }
    increment(&mut tally.workers);
}

/// Whether the runtime started it, or an ancestor, beside the container's first process. With
/// `hostPID` the shim adopts that process's orphans too, and only their session tells them apart.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn is_part_of_an_exec(task: u64, session_of_init: u64) -> bool {
    let mut task = Task(task);
    for _ in 0..DEEPEST_EXEC {
        if task.session() == session_of_init {
            return false;
        }
        let parent = task.parent();
        if parent.is_on_node() {
            return !task.is_namespace_init();
        }
        task = parent;
    }
    false
}

/// These only keep a shell waiting, and have no work to lose.
#[inline(always)]
fn is_placeholder(name: [u8; 16]) -> bool {
    // Older kernels leave the rest of an earlier name behind the NUL.
    let is =
        |other: u128, len: u32| u128::from_le_bytes(name) & ((1 << (8 * len + 8)) - 1) == other;
    is(const { comm(b"sleep") }, 5)
        || is(const { comm(b"pause") }, 5)
        || is(const { comm(b"tail") }, 4)
}

#[inline(always)]
fn is_exempt(key: [u64; 2]) -> bool {
    EXEMPT.get_ptr(key).is_some()
}

#[inline(always)]
fn exempt(key: [u64; 2]) {
    if is_exempt(key) {
        return;
    }
    if EXEMPT.insert(key, 1, 0).is_err() {
        count(Loss::Casualties);
    } else if let Some(exemptions) = EXEMPTIONS.get_ptr_mut(0) {
        // SAFETY: an array's values are never freed.
        increment(unsafe { &mut *exemptions });
    }
}
