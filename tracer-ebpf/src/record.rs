//! The records in the ring buffer. Each starts with a [`Header`].

use bytemuck::{Pod, Zeroable};

pub mod kind {
    pub const SIGNAL_SENT: u32 = 1;
    pub const SIGNAL_DELIVERED: u32 = 2;
    /// A container's first process has begun to exit.
    pub const EXITING: u32 = 3;
    /// It has finished, and its parent was told.
    pub const REAPABLE: u32 = 4;
    /// A daemon, shim or helper has exited.
    pub const EXITED: u32 = 5;
    pub const OOM_KILLED: u32 = 6;
    pub const EXEC: u32 = 7;
    pub const CNI_EXEC: u32 = 8;
    /// A process that may be a runtime daemon or a kubelet has started. Only a header.
    pub const DAEMON_HINT: u32 = 9;
    pub const CGROUP_MADE: u32 = 10;
    pub const CGROUP_REMOVED: u32 = 11;
    pub const FRAME_PIECE: u32 = 12;
    pub const CASUALTIES: u32 = 13;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub at: u64,
    pub kind: u32,
    /// The process that the record is about, in the tracer's pid namespace.
    pub pid: u32,
}

/// `SIGNAL_SENT` and `SIGNAL_DELIVERED`. The latter fills only `signal` and `handler`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Signal {
    pub header: Header,
    /// The target's pending signals, as a mask.
    pub pending: u64,
    pub sender: u32,
    pub signal: u8,
    /// The kernel's `TRACE_SIGNAL_*` result.
    pub result: u8,
    /// 0 for the default action, 1 for ignored, 2 for a handler.
    pub handler: u8,
    pub blocked: u8,
    pub sender_name: [u8; 16],
}

/// `EXITING`, `REAPABLE`, `EXITED` and `OOM_KILLED`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exit {
    pub header: Header,
    /// As `wait` reports it.
    pub status: u32,
    pub role: u32,
}

/// A container's tally so far. The header names its first process, which may be gone.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Casualties {
    pub header: Header,
    pub tally: Tally,
}

/// What a container's stop has cost.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    /// When the counting began.
    pub since: u64,
    pub resets: u64,
    pub workers: u64,
    pub first_workers: [Worker; 16],
    /// 0 if the counting began only with SIGKILL or the exit.
    pub stop_signal: u32,
    pub padding: u32,
}

impl Tally {
    #[inline(always)]
    pub fn total(&self) -> u64 {
        self.resets.wrapping_add(self.workers)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Worker {
    pub pid: u32,
    pub name: [u8; 16],
}

/// The start of a shim, a runtime or `umount`; never that of a workload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Exec {
    pub header: Header,
    pub parent: u32,
    pub role: u16,
    pub arguments_len: u16,
    pub program: [u8; 256],
    pub arguments: [u8; 1024],
}

/// The start of a CNI plugin, with the three variables of its environment that name a pod.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CniExec {
    pub header: Header,
    pub program: [u8; 256],
    pub command: [u8; 16],
    pub container: [u8; 80],
    pub arguments: [u8; 640],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cgroup {
    pub header: Header,
    pub path: [u8; 1024],
}

/// Part of a ttrpc frame. `len` bytes of it follow in the ring.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    pub header: Header,
    /// Inode of the client's end, which names the connection in both directions.
    pub connection: u32,
    pub from_server: u32,
    /// Counts the frames in this direction.
    pub frame: u32,
    pub offset: u32,
    pub len: u32,
    /// How many bytes of the frame leave the kernel in all.
    pub released: u32,
}
