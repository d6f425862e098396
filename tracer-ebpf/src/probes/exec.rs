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

/// The environment is searched in this many strides: a variable, or 127 bytes of a long one.
const ENVIRONMENT_STRIDES: u32 = 400;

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
    if of_runtime && task.mount_namespace() != parent.mount_namespace() {
        // A workload: nothing of it is read. User space adds the first processes that share a
        // pid namespace, which look like an exec from here.
        if parent_role == role::SHIM && task.is_namespace_init() {
            watch(pid, role::INIT);
        }
        return 0;
    }

    let name = u128::from_ne_bytes(bpf_get_current_comm().unwrap_or_default());
    let trusted = || of_runtime || (bpf_get_current_uid_gid() as u32 == 0 && task.is_on_node());
    let is_daemon = name == const { comm(b"containerd") } || name == const { comm(b"crio") };
    if is_daemon || name == const { comm(b"kubelet") } {
        if is_daemon && trusted() {
            watch(pid, role::DAEMON);
        }
        if within_budget() {
            emit(kind::DAEMON_HINT, pid, |_: &mut Header| Then::Wake);
        }
        return 0;
    }
    let is_shim = name == const { comm(b"containerd-shim") } || name == const { comm(b"conmon") };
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
        Then::Queue
    });
    0
}

/// A plugin has no arguments, and may be gone before user space could read its environment.
#[inline(never)]
fn report_cni_plugin(pid: u32, program: u64, memory: u64) -> bool {
    // The addresses of the three values.
    let mut values = [0u64; 3];
    let mut stride = [0u8; 128];
    let (mut at, end): (u64, u64) =
        (field(memory, Fact::MmEnvStart), field(memory, Fact::MmEnvEnd));
    for _ in 0..ENVIRONMENT_STRIDES {
        if at >= end {
            break;
        }
        match &read_user::<[u8; 8]>(at) {
            b"CNI_COMM" => values[0] = at + "CNI_COMMAND=".len() as u64,
            b"CNI_CONT" => values[1] = at + "CNI_CONTAINERID=".len() as u64,
            b"CNI_ARGS" => values[2] = at + "CNI_ARGS=".len() as u64,
            _ => {}
        }
        let len = copy_user_text(&mut stride, at);
        if len <= 0 {
            break;
        }
        // A full buffer ends in a NUL that is not the variable's own.
        at += (len as u64).min(stride.len() as u64 - 1);
    }
    if values[0] == 0 {
        return false;
    }
    emit(kind::CNI_EXEC, pid, |record: &mut CniExec| {
        copy_text(&mut record.program, program);
        copy_user_text(&mut record.command, values[0]);
        copy_user_text(&mut record.container, values[1]);
        copy_user_text(&mut record.arguments, values[2]);
        Then::Queue
    });
    true
}

/// A process name as one number, which compares without a loop.
const fn comm(name: &[u8]) -> u128 {
    let mut bytes = [0; 16];
    bytes.split_at_mut(name.len()).0.copy_from_slice(name);
    u128::from_ne_bytes(bytes)
}
