//! A kernel `task_struct`.

use aya_ebpf::helpers::{bpf_get_current_pid_tgid, generated::bpf_get_current_task};
use tracer_ebpf::config::Fact;

use crate::kernel::{fact, field};
use crate::maps::is_node_namespace;

/// How deep the tracer's own pid namespace may be nested.
const DEEPEST_PID_NS: u64 = 4;
const SIGNAL_GROUP_EXIT: u32 = 4;

#[derive(Clone, Copy)]
pub struct Task(pub u64);

/// The pid of the running process. On the host, this is all that a bystander pays for.
#[inline(always)]
pub fn current_pid() -> u32 {
    if fact(Fact::TracerPidNs) == 0 {
        (bpf_get_current_pid_tgid() >> 32) as u32
    } else {
        Task::current().pid()
    }
}

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no arguments.
        Self(unsafe { bpf_get_current_task() })
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(field(self.0, Fact::TaskParent))
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(field(self.0, Fact::TaskLeader))
    }

    /// The process's pid as the tracer sees it, or 0 when it is outside the tracer's namespace.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        if fact(Fact::TracerPidNs) == 0 {
            field(self.0, Fact::TaskTgid)
        } else {
            nested_pid(self.0)
        }
    }

    /// Whether this is PID 1 of its own namespace.
    #[inline(always)]
    pub fn is_namespace_init(self) -> bool {
        let (pid, level) = self.pids();
        field::<u32>(upid(pid, level), Fact::UpidNumber) == 1
    }

    #[inline(always)]
    fn pids(self) -> (u64, u64) {
        let pid = field(self.leader().0, Fact::TaskPid);
        (pid, field::<u32>(pid, Fact::PidLevel).into())
    }

    #[inline(always)]
    fn mount_namespace(self) -> u32 {
        field(field(field(self.0, Fact::TaskNsproxy), Fact::NsproxyMountNs), Fact::MountNsInode)
    }

    /// Whether it runs beside the runtime or the kubelet, and so not in a container.
    #[inline(always)]
    pub fn is_on_node(self) -> bool {
        is_node_namespace(self.mount_namespace())
    }

    /// Whether it is in its parent's mount namespace. A thread that exits gives up its namespaces
    /// before its children, as the one that starts a shim does at once.
    #[inline(always)]
    pub fn runs_beside(self, parent: Self) -> bool {
        match parent.mount_namespace() {
            0 => self.is_on_node(),
            inode => inode == self.mount_namespace(),
        }
    }

    #[inline(always)]
    pub fn signals(self) -> u64 {
        field(self.0, Fact::TaskSignal)
    }

    /// Its pid and its start, which no later process has.
    #[inline(always)]
    pub fn identity(self) -> [u64; 2] {
        [field::<u32>(self.0, Fact::TaskTgid).into(), field(self.leader().0, Fact::TaskStart)]
    }

    #[inline(always)]
    pub fn session(self) -> u64 {
        field(self.signals(), Fact::SignalSession)
    }

    /// The serial number of its cgroup, which it keeps through its exit. Of its cgroups under v2
    /// and under v1's pids controller, the newer is a container's own.
    #[inline(always)]
    pub fn cgroup(self) -> u64 {
        let cgroups = field(self.0, Fact::TaskCgroups);
        let unified = field(cgroups, Fact::CgroupsUnified);
        let pids = field(field(cgroups, Fact::CgroupsPids), Fact::ControllerCgroup);
        field::<u64>(unified, Fact::CgroupSerial).max(field(pids, Fact::CgroupSerial))
    }

    /// Whether every thread has at least begun to exit.
    #[inline(always)]
    pub fn all_threads_exiting(self) -> bool {
        field::<u32>(self.signals(), Fact::SignalLive) == 0
    }

    #[inline(always)]
    pub fn group_exiting(self) -> bool {
        field::<u32>(self.signals(), Fact::SignalFlags) & SIGNAL_GROUP_EXIT != 0
    }

    #[inline(always)]
    pub fn exit_status(self) -> u32 {
        if self.group_exiting() {
            field(self.signals(), Fact::SignalExitCode)
        } else {
            field(self.0, Fact::TaskExitCode)
        }
    }
}

// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn nested_pid(task: u64) -> u32 {
    let (pid, own_level) = Task(task).pids();
    for level in 1..=DEEPEST_PID_NS {
        if level > own_level {
            break;
        }
        let upid = upid(pid, level);
        let inode: u32 = field(field(upid, Fact::UpidNs), Fact::PidNsInode);
        if u64::from(inode) == fact(Fact::TracerPidNs) {
            return field(upid, Fact::UpidNumber);
        }
    }
    0
}

#[inline(always)]
fn upid(pid: u64, level: u64) -> u64 {
    pid + fact(Fact::PidNumbers) + level * fact(Fact::UpidSize)
}
