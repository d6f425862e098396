//! Values that the loader gives the probes, and the contents of their maps.

use bytemuck::{Pod, Zeroable};

use crate::record::Tally;

/// A fact about the running kernel: the offset of a field, the size of a struct, a constant.
/// Rust has no CO-RE relocations, so the loader looks each one up.
#[derive(Clone, Copy, Debug)]
#[repr(usize)]
pub enum Fact {
    TaskTgid,
    TaskParent,
    TaskLeader,
    TaskPid,
    TaskNsproxy,
    TaskSignal,
    TaskSighand,
    TaskBlocked,
    TaskRealBlocked,
    TaskExitCode,
    TaskExitState,
    TaskMm,
    TaskFiles,
    TaskName,
    TaskStart,
    TaskCgroups,
    CgroupsUnified,
    /// The place in a `css_set` of the pids controller's state.
    CgroupsPids,
    ControllerCgroup,
    CgroupSerial,
    NsproxyMountNs,
    MountNsInode,
    PidLevel,
    PidNumbers,
    UpidSize,
    UpidNumber,
    UpidNs,
    PidNsInode,
    SignalLive,
    SignalFlags,
    SignalExitCode,
    SignalPending,
    SignalSession,
    SighandActions,
    ActionSize,
    ActionHandler,
    SiginfoCode,
    MmArgStart,
    MmArgEnd,
    MmEnvStart,
    MmEnvEnd,
    BinprmFilename,
    SockFamily,
    SockFlags,
    SockOwned,
    SockSocket,
    SocketSock,
    SocketFile,
    FileInode,
    FilePrivate,
    InodeNumber,
    InodeMode,
    UnixAddress,
    UnixPeer,
    AddressLength,
    AddressName,
    MessageIter,
    IterType,
    IterOffset,
    IterBuffer,
    /// Old kernels keep the direction in the low bit of the iterator's type.
    IterTypeMask,
    IterIovec,
    IterUbuf,
    FilesTable,
    TableFiles,
    BufferSock,
    /// The places in `pt_regs` of a system call's number and arguments.
    RegsSyscall,
    RegsFirst,
    RegsSecond,
    /// The places there of a kernel function's arguments.
    CallFirst,
    CallThird,
    CallFourth,
    SysWrite,
    SysWritev,
    SysSendto,
    SysSendmsg,
    /// Inode of the tracer's pid namespace, or 0 for the initial one. All pids are given in it.
    TracerPidNs,
    /// Non-zero turns the aya-log diagnostics on. Otherwise the verifier removes them.
    Debug,
}

/// The length of the probes' `FACTS` array.
pub const FACTS: usize = Fact::Debug as usize + 1;

/// Why a process is in the `WATCHED` map.
pub mod role {
    /// containerd or CRI-O.
    pub const DAEMON: u8 = 1;
    /// A containerd shim or conmon.
    pub const SHIM: u8 = 2;
    /// A container's first process.
    pub const INIT: u8 = 3;
    /// A runtime, a CNI plugin or `umount`.
    pub const HELPER: u8 = 4;
}

/// A value of the `WATCHED` map, whose key is a pid.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Watch {
    pub role: u8,
    /// The signal whose delivery is still to be reported.
    pub awaited_signal: u8,
    /// Set once each has been reported, so that a pod cannot repeat it to fill the ring.
    pub killed: u8,
    pub exiting: u8,
}

impl Watch {
    pub const fn new(role: u8) -> Self {
        Self { role, awaited_signal: 0, killed: 0, exiting: 0 }
    }
}

/// A value of the `STOPPING` map.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stopping {
    /// The container's first process.
    pub init: u32,
    /// Set once that has begun to exit.
    pub init_left: u32,
    /// The kernel's address of that process's session.
    pub session: u64,
    /// The value of `EXEMPTIONS` when the stop began.
    pub exemptions_before: u64,
    /// The tally's total when it was last reported.
    pub reported: u64,
    pub tally: Tally,
}

/// An index into the `LOSSES` map.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Loss {
    RingFull,
    MapFull,
    /// Bytes on a shim's socket that could not be read, or came in too many pieces.
    Unreadable,
    /// Bytes on a shim's socket that were no ttrpc frame.
    Garbage,
    /// Events from outside the runtime's mount namespaces, past their shared budget.
    OverBudget,
    /// A container or a worker whose casualties could not be told, for want of room.
    Casualties,
}

/// The length of the `LOSSES` map.
pub const LOSSES: u32 = Loss::Casualties as u32 + 1;
