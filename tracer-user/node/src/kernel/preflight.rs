//! What the probes need of the machine, and how to get what is missing.

use std::path::Path;

use rustix::thread::CapabilitySet;

pub const BTF: &str = "/sys/kernel/btf/vmlinux";

#[derive(Debug, thiserror::Error)]
#[error("{problem}. {fix}")]
pub struct Unmet {
    pub problem: String,
    pub fix: &'static str,
}

pub fn require_all() -> Result<(), Unmet> {
    bpf_privileges()?;
    inspection_privileges()?;
    btf()?;
    lockdown()
}

pub fn bpf_privileges() -> Result<(), Unmet> {
    let held = capabilities();
    if held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    {
        return Ok(());
    }
    Err(Unmet {
        problem: "loading the probes needs root, or CAP_BPF and CAP_PERFMON".into(),
        fix: "Run termtrace with sudo, or in a privileged container with hostPID",
    })
}

pub fn inspection_privileges() -> Result<(), Unmet> {
    if capabilities().contains(CapabilitySet::SYS_PTRACE) {
        return Ok(());
    }
    Err(Unmet {
        problem: "reading the runtime's processes and bundles needs root with CAP_SYS_PTRACE"
            .into(),
        fix: "Run termtrace with sudo, or in a privileged container with hostPID",
    })
}

pub fn btf() -> Result<(), Unmet> {
    if Path::new(BTF).exists() {
        return Ok(());
    }
    Err(Unmet {
        problem: format!("the kernel offers no BTF at {BTF}"),
        fix: "Mount sysfs there, or boot a kernel built with CONFIG_DEBUG_INFO_BTF=y; `termtrace why` works without it",
    })
}

pub fn lockdown() -> Result<(), Unmet> {
    // A container has no securityfs of its own.
    let read = |root| std::fs::read_to_string(format!("{root}/sys/kernel/security/lockdown")).ok();
    let modes = ["", "/proc/1/root"].into_iter().find_map(read).unwrap_or_default();
    if !modes.contains("[confidentiality]") {
        return Ok(());
    }
    Err(Unmet {
        problem:
            "kernel lockdown is in confidentiality mode, which forbids probes to read kernel memory"
                .into(),
        fix: "Boot with lockdown=integrity; `termtrace why` works as it is",
    })
}

fn capabilities() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}
