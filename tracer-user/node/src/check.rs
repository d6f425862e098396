//! What a node offers, and how to get what is missing.

use termtrace_core::wire::CheckItem;
use termtrace_core::wire::CheckStatus::{self, Missing, Warning};

use crate::inspect::{self, Member, NoRuntime};
use crate::kernel::preflight::{self, Unmet};
use crate::kernel::{self, Probes, TtrpcHook};

const OK: CheckStatus = CheckStatus::Ok;

/// The items about the kernel and the runtime, and the hook that attaches, if any does.
pub fn items(probes: kernel::Options) -> (Vec<CheckItem>, Option<TtrpcHook>) {
    let system = rustix::system::uname();
    let (release, machine) =
        (system.release().to_string_lossy(), system.machine().to_string_lossy());
    let privileges = preflight::bpf_privileges().and(preflight::inspection_privileges());
    let mut items = vec![
        CheckItem::new("kernel", OK, format!("Linux {release} on {machine}")),
        requirement("privileges", privileges, "enough to trace"),
        requirement("btf", preflight::btf(), preflight::BTF),
        requirement("lockdown", preflight::lockdown(), "does not forbid the probes"),
    ];
    let mut hook = None;
    if preflight::require_all().is_ok() {
        hook = try_probes(probes, &mut items);
    }
    if preflight::inspection_privileges().is_ok() {
        items.extend(runtime_items());
    }
    (items, hook)
}

fn requirement(name: &str, result: Result<(), Unmet>, when_met: &str) -> CheckItem {
    match result {
        Ok(()) => CheckItem::new(name, OK, when_met),
        Err(unmet) => CheckItem::new(name, Missing, unmet.problem).with_fix(unmet.fix),
    }
}

/// Attaching is the only test that can be trusted.
fn try_probes(options: kernel::Options, items: &mut Vec<CheckItem>) -> Option<TtrpcHook> {
    let probes = match Probes::attach(options) {
        Ok(probes) => probes,
        Err(error) => {
            let fix = "termtrace needs Linux 5.10 or later, with bpf() allowed by seccomp and any LSM. --verbose shows the verifier's log";
            items.push(CheckItem::new("probes", Missing, error).with_fix(fix));
            return None;
        }
    };
    let refusals = probes.refused_hooks.iter();
    let refused: String =
        refusals.map(|(hook, reason)| format!("; {hook} does not attach: {reason}")).collect();
    items.push(CheckItem::new("probes", OK, "signals, exits, execs and cgroups attach"));
    items.push(match probes.ttrpc_hook {
        TtrpcHook::Syscall => {
            CheckItem::new("ttrpc-hook", Warning, format!("syscall: {}{refused}", TtrpcHook::SYSCALL_COST))
                .with_fix("Use a kernel that allows BPF trampolines or kprobes, or one that has the sock_send_length tracepoint")
        }
        hook => CheckItem::new("ttrpc-hook", OK, format!("{hook}{refused}")),
    });
    Some(probes.ttrpc_hook)
}

fn runtime_items() -> Vec<CheckItem> {
    let (runtimes, survey) = inspect::survey();
    if runtimes.is_empty() {
        return vec![
            CheckItem::new("runtime", Missing, NoRuntime::PROBLEM).with_fix(NoRuntime::FIX),
        ];
    }
    let pods = survey.containers.iter().filter(|container| container.is_sandbox()).count();
    let folders: String =
        runtimes.bundle_folders().iter().map(|folder| format!(", in {folder}")).collect();
    vec![
        processes("runtime", &runtimes.daemons, "there are shims, but containerd is not running"),
        processes("kubelet", &runtimes.kubelets, "none is running"),
        CheckItem::new("cgroups", OK, runtimes.cgroup_version().unwrap_or("unknown")),
        CheckItem::new("pods", OK, format!("{pods}{folders}")),
    ]
}

fn processes(name: &str, members: &[Member], when_absent: &str) -> CheckItem {
    if members.is_empty() {
        return CheckItem::new(name, Warning, when_absent);
    }
    let listed: Vec<String> =
        members.iter().map(|member| format!("{} (pid {})", member.name, member.pid)).collect();
    CheckItem::new(name, OK, listed.join(", "))
}
