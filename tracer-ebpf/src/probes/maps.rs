//! The maps, each with its bound, and the way into the ring.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use tracer_ebpf::config::{self, Loss, Watch};
use tracer_ebpf::record::Header;

use crate::kernel::now;

/// The loader sets the size.
#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The processes that matter, by pid. A full node has a few thousand.
#[map]
static WATCHED: HashMap<u32, Watch> = HashMap::with_max_entries(8192, 0);

/// Inodes of the mount namespaces in which the runtime and the kubelet run. A container never
/// shares one, so its processes cannot pass for a shim by taking a name or a socket path.
#[map]
static NODE_NAMESPACES: HashMap<u32, u8> = HashMap::with_max_entries(256, 0);

/// By number, 1 once a runtime has sent that signal to a container. It spares the delivery of any
/// other a look-up in `WATCHED`.
#[map]
static STOP_SIGNALS: Array<u8> = Array::with_max_entries(256, 0);

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(config::LOSSES, 0);

/// The current second, and the events that it has seen from strangers.
#[map]
static BUDGET: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn watched(pid: u32) -> Option<&'static mut Watch> {
    // SAFETY: the kernel keeps a map value allocated while a program runs, and a race between
    // CPUs can only repeat a record.
    WATCHED.get_ptr_mut(pid).map(|watch| unsafe { &mut *watch })
}

#[inline(always)]
pub fn role_of(pid: u32) -> u8 {
    watched(pid).map_or(0, |watch| watch.role)
}

#[inline(always)]
pub fn watch(pid: u32, role: u8) {
    if WATCHED.insert(pid, Watch::new(role), 0).is_err() {
        count(Loss::MapFull);
    }
}

/// False when another thread got there first.
#[inline(always)]
pub fn unwatch(pid: u32) -> bool {
    WATCHED.remove(pid).is_ok()
}

#[inline(always)]
pub fn is_node_namespace(inode: u32) -> bool {
    NODE_NAMESPACES.get_ptr(inode).is_some()
}

#[inline(always)]
pub fn is_stop_signal(signal: u8) -> bool {
    STOP_SIGNALS.get(signal.into()) == Some(&1)
}

#[inline(always)]
pub fn note_stop_signal(signal: u8) {
    if let Some(flag) = STOP_SIGNALS.get_ptr_mut(signal.into()) {
        // SAFETY: an array's values are never freed, and every writer writes the same.
        unsafe { *flag = 1 };
    }
}

#[inline(always)]
pub fn count(loss: Loss) {
    if let Some(counter) = LOSSES.get_ptr_mut(loss as u32) {
        // SAFETY: the value belongs to this CPU.
        unsafe { *counter += 1 };
    }
}

/// Rations the events that any process can cause, so that a pod cannot fill the ring with them.
#[inline(always)]
pub fn within_budget() -> bool {
    const PER_SECOND_AND_CPU: u64 = 32;
    let Some(budget) = BUDGET.get_ptr_mut(0) else { return false };
    // SAFETY: the value belongs to this CPU.
    let [second, spent] = unsafe { &mut *budget };
    let this_second = now() >> 30;
    if *second != this_second {
        (*second, *spent) = (this_second, 0);
    }
    *spent += 1;
    if *spent > PER_SECOND_AND_CPU {
        count(Loss::OverBudget);
    }
    *spent <= PER_SECOND_AND_CPU
}

/// What `emit` does with a record once it is filled.
#[derive(PartialEq)]
pub enum Then {
    /// Leave it for the reader's next poll. A wake-up for each record would be most of the cost.
    Queue,
    Wake,
    Discard,
}

/// Builds a record in its ring reservation: a probe can be preempted, so no scratch buffer is safe.
/// `T` must be `repr(C)`, start with a [`Header`], and be valid for any bytes.
#[inline(always)]
pub fn emit<T: 'static>(kind: u32, pid: u32, fill: impl FnOnce(&mut T) -> Then) {
    let Some(mut entry) = EVENTS.reserve::<T>(0) else {
        return count(Loss::RingFull);
    };
    // SAFETY: the ring's memory is always initialised, and `T` is as described above.
    let then = unsafe {
        entry.as_mut_ptr().cast::<Header>().write(Header { at: now(), kind, pid });
        fill(entry.assume_init_mut())
    };
    if then == Then::Discard {
        return entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    let filling =
        EVENTS.query(BPF_RB_AVAIL_DATA.into()) > EVENTS.query(BPF_RB_RING_SIZE.into()) / 8;
    entry.submit(
        if then == Then::Wake || filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into(),
    );
}
