//! Cgroups made and removed. A failed removal fires nothing.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_ebpf::record::{Cgroup, kind};

use crate::kernel::copy_text;
use crate::maps::{Then, emit, within_budget};
use crate::stopping::on_cgroup_removed;
use crate::task::{Task, current_pid};

#[raw_tracepoint(tracepoint = "cgroup_mkdir")]
pub fn cgroup_mkdir(ctx: RawTracePointContext) -> u32 {
    report(kind::CGROUP_MADE, ctx.arg(1));
    0
}

#[raw_tracepoint(tracepoint = "cgroup_rmdir")]
pub fn cgroup_rmdir(ctx: RawTracePointContext) -> u32 {
    on_cgroup_removed(ctx.arg(0));
    report(kind::CGROUP_REMOVED, ctx.arg(1));
    0
}

#[inline(always)]
fn report(kind: u32, path: u64) {
    let pid = current_pid();
    if pid != 0 && (Task::current().is_on_node() || within_budget()) {
        emit(kind, pid, |record: &mut Cgroup| {
            copy_text(&mut record.path, path);
            Then::Queue
        });
    }
}
