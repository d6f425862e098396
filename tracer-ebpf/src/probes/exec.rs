//! Starts of daemons, shims and their helpers. This is how the probes learn of new processes
//! without waiting for user space.

use aya_ebpf::helpers::{bpf_get_current_comm, bpf_get_current_uid_gid};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::config::{Fact, role};
use tracer_ebpf::record::{CniExec, Exec, Header, kind};

use crate::kernel::{copy_text, copy_user, copy_user_text, field, read_user};
use crate::maps::{Then, emit, role_of, watch, within_budget};
use crate::task::{Task, current_pid};

/// A stride is a variable, or 127 bytes of a long one. Each of the six CNI variables ends a leap,
/// which leaves 400 strides for the rest of the environment.
const LEAPS: u32 = 27;
const STRIDES_PER_LEAP: u32 = 20;

#[raw_tracepoint(tracepoint = "sched_process_exec")]
pub fn sched_process_exec(ctx: RawTracePointContext) -> u32 {
    let task = Task::current();
    let pid = current_pid();
    if pid == 0 {
        return 0;
    }
    let parent = task.parent();
    let parent_pid = parent.pid();
    let parent_role = role_of(parent_pid);
    let of_runtime = parent_role == role::DAEMON || parent_role == role::SHIM;
    let name = u128::from_ne_bytes(bpf_get_current_comm().unwrap_or_default());
    // MicroK8s builds it into kubelite.
    let is_kubelet = name == const { comm(b"kubelet") } || name == const { comm(b"kubelite") };
    if of_runtime && !task.runs_beside(parent) {
        // A workload: nothing of it is read. User space adds the first processes that share a
        // pid namespace, which look like an exec from here.
        if parent_role == role::SHIM && task.is_namespace_init() {
            watch(pid, role::INIT);
        }
        // Talos runs the kubelet in a container. User space tells that from a pod's namesake.
        if is_kubelet && within_budget() {
            emit(kind::DAEMON_HINT, pid, |_: &mut Header| Then::Queue);
        }
        return 0;
    }

    let trusted = || of_runtime || (bpf_get_current_uid_gid() as u32 == 0 && task.is_on_node());
    let is_daemon = name == const { comm(b"containerd") } || name == const { comm(b"crio") };
    if is_daemon || is_kubelet {
        let is_trusted = trusted();
        if is_daemon && is_trusted {
            watch(pid, role::DAEMON);
        }
        // A pod that uses the budget up must not hide the real daemon's start.
        if is_trusted || within_budget() {
            emit(kind::DAEMON_HINT, pid, |_: &mut Header| Then::Queue);
        }
        return 0;
    }
    let is_shim = name == const { comm(b"containerd-shim") }
        || name == const { comm(b"conmon") }
        || name == const { comm(b"conmonrs") };
    if !((is_shim || of_runtime || name == const { comm(b"umount") }) && trusted()) {
        return 0;
    }
    let role = if is_shim { role::SHIM } else { role::HELPER };
    watch(pid, role);
    diagnose!(&ctx, "watching {} in role {}", pid, role);

    let program: u64 = field(ctx.arg(2), Fact::BinprmFilename);
    let memory: u64 = field(task.0, Fact::TaskMm);
    let (start, end): (u64, u64) = (field(memory, Fact::MmArgStart), field(memory, Fact::MmArgEnd));
    if parent_role == role::DAEMON && !is_shim && report_cni_plugin(pid, program, memory) {
        return 0;
    }
    emit(kind::EXEC, pid, |record: &mut Exec| {
        record.parent = parent_pid;
        record.role = role.into();
        copy_text(&mut record.program, program);
        record.arguments_len =
            copy_user(&mut record.arguments, start, end - start).unwrap_or(0) as u16;
        // A new container's bundle must be read before the container is gone again.
        if starts_a_container(end) { Then::Wake } else { Then::Queue }
    });
    0
}

/// Whether the arguments that end at this address end in `start` and a container's id.
#[inline(always)]
fn starts_a_container(end: u64) -> bool {
    const ID_AND_NUL: u64 = 65;
    read_user::<u64>(end - ID_AND_NUL - 8) >> 8 == u64::from_le_bytes(*b"\0start\0\0")
}

/// A plugin has no arguments, and may be gone before user space could read its environment.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn report_cni_plugin(pid: u32, program: u64, memory: u64) -> bool {
    let mut is_plugin = false;
    emit(kind::CNI_EXEC, pid, |record: &mut CniExec| {
        find_cni_variables(record, memory);
        is_plugin = record.command[0] != 0;
        copy_text(&mut record.program, program);
        if is_plugin { Then::Queue } else { Then::Discard }
    });
    is_plugin
}

/// What is found goes straight into the record, whose contents the verifier does not track. On
/// the stack, each combination of finds would be a state that older kernels explore in each stride.
#[inline(always)]
fn find_cni_variables(record: &mut CniExec, memory: u64) {
    // As numbers, so that each is one comparison and not eight.
    const COMMAND: u64 = u64::from_ne_bytes(*b"CNI_COMM");
    const CONTAINER: u64 = u64::from_ne_bytes(*b"CNI_CONT");
    const ARGUMENTS: u64 = u64::from_ne_bytes(*b"CNI_ARGS");
    (record.command[0], record.container[0], record.arguments[0]) = (0, 0, 0);
    let (mut at, end): (u64, u64) =
        (field(memory, Fact::MmEnvStart), field(memory, Fact::MmEnvEnd));
    for _ in 0..LEAPS {
        if at >= end {
            break;
        }
        let value = |name: &str| at + name.len() as u64;
        match read_user(at) {
            COMMAND => copy_user_text(&mut record.command, value("CNI_COMMAND=")),
            CONTAINER => copy_user_text(&mut record.container, value("CNI_CONTAINERID=")),
            ARGUMENTS => copy_user_text(&mut record.arguments, value("CNI_ARGS=")),
            _ => 0,
        };
        at = leap_to_cni_variable(at, end);
    }
}

/// The address of the next variable that starts with `CNI_`, or as far as one leap gets.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn leap_to_cni_variable(mut at: u64, end: u64) -> u64 {
    let mut stride = [0u8; 128];
    for _ in 0..STRIDES_PER_LEAP {
        let len = copy_user_text(&mut stride, at);
        if len <= 0 {
            return end;
        }
        // A full buffer ends in a NUL that is not the variable's own.
        at += (len as u64).min(stride.len() as u64 - 1);
        if at >= end || read_user::<u32>(at) == u32::from_ne_bytes(*b"CNI_") {
            break;
        }
    }
    at
}

/// A process name as one number, which compares without a loop.
pub const fn comm(name: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes.split_at_mut(name.len()).0.copy_from_slice(name);
    u128::from_ne_bytes(bytes)
}
