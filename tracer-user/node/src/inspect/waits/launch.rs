//! Waits that keep a program from starting: for a fork to exec, and for leave to open a file.

use super::Reader;
use super::threads::{Call, Thread};
use crate::inspect::procfs::{self, DescriptorInfo};
use termtrace_core::model::Pid;
use termtrace_core::model::kernel_functions::Activity;
use termtrace_core::model::waits::{Wait, WaitKind};

/// The target of a fanotify group's descriptor.
pub const FANOTIFY: &str = "anon_inode:[fanotify]";

impl Reader<'_> {
    pub(super) fn launch_wait(&self, thread: &Thread) -> Option<Wait> {
        let innermost = thread.stack.first()?;
        if Activity::WaitsForExec.is_in(innermost) {
            let (tid, pid) = (thread.status.pid, thread.status.process);
            let children = procfs::text(&format!("/proc/{pid}/task/{tid}/children"))?;
            let youngest = children.split_whitespace().next_back()?.parse().ok()?;
            let (kind, holders) = (WaitKind::Child, vec![youngest]);
            return Some(Wait { kind, holders, ..self.held(thread) });
        }
        if !thread.stack.iter().any(|function| Activity::WaitsForPermission.is_in(function)) {
            return None;
        }
        let on = match &thread.call {
            Call::OnPath(path) => path.clone(),
            _ => String::new(),
        };
        let holders = self.permission_listeners();
        Some(Wait { kind: WaitKind::Fanotify, on, holders, ..self.held(thread) })
    }

    /// Only a group of one of the two content classes can hold a file back.
    fn permission_listeners(&self) -> Vec<Pid> {
        let can_hold_back = |&(pid, number): &(Pid, u32)| {
            let Some(info) = DescriptorInfo::read(pid, number) else { return false };
            let line = info.values("fanotify flags").next().unwrap_or_default();
            let flags = u32::from_str_radix(line.split(' ').next().unwrap_or_default(), 16);
            flags.is_ok_and(|it| it & (libc::FAN_CLASS_CONTENT | libc::FAN_CLASS_PRE_CONTENT) != 0)
        };
        let groups = self.holds(None, FANOTIFY, &can_hold_back).into_iter();
        let mut listeners: Vec<Pid> = groups.map(|(pid, _)| pid).collect();
        listeners.dedup();
        listeners
    }
}
