//! Fills in the facts that the probes need about the running kernel.

use tracer_ebpf::config::{FACTS, Fact};

use super::Error;
use super::arch::REGISTERS;
use super::btf::Btf;

/// Each with its names, newest first.
const OFFSETS: &[(Fact, &[&str])] = &[
    (Fact::TaskTgid, &["task_struct.tgid"]),
    (Fact::TaskParent, &["task_struct.real_parent"]),
    (Fact::TaskLeader, &["task_struct.group_leader"]),
    (Fact::TaskPid, &["task_struct.thread_pid"]),
    (Fact::TaskNsproxy, &["task_struct.nsproxy"]),
    (Fact::TaskSignal, &["task_struct.signal"]),
    (Fact::TaskSighand, &["task_struct.sighand"]),
    (Fact::TaskBlocked, &["task_struct.blocked"]),
    (Fact::TaskRealBlocked, &["task_struct.real_blocked"]),
    (Fact::TaskExitCode, &["task_struct.exit_code"]),
    (Fact::TaskExitState, &["task_struct.exit_state"]),
    (Fact::TaskMm, &["task_struct.mm"]),
    (Fact::TaskFiles, &["task_struct.files"]),
    (Fact::TaskName, &["task_struct.comm"]),
    (Fact::TaskStart, &["task_struct.start_time"]),
    (Fact::TaskCgroups, &["task_struct.cgroups"]),
    (Fact::CgroupsUnified, &["css_set.dfl_cgrp"]),
    (Fact::ControllerCgroup, &["cgroup_subsys_state.cgroup"]),
    (Fact::CgroupSerial, &["cgroup.self.serial_nr"]),
    (Fact::NsproxyMountNs, &["nsproxy.mnt_ns"]),
    (Fact::MountNsInode, &["mnt_namespace.ns.inum"]),
    (Fact::PidLevel, &["pid.level"]),
    (Fact::PidNumbers, &["pid.numbers"]),
    (Fact::UpidNumber, &["upid.nr"]),
    (Fact::UpidNs, &["upid.ns"]),
    (Fact::PidNsInode, &["pid_namespace.ns.inum"]),
    (Fact::SignalLive, &["signal_struct.live"]),
    (Fact::SignalFlags, &["signal_struct.flags"]),
    (Fact::SignalExitCode, &["signal_struct.group_exit_code"]),
    (Fact::SignalPending, &["signal_struct.shared_pending.signal"]),
    (Fact::SighandActions, &["sighand_struct.action"]),
    (Fact::ActionHandler, &["k_sigaction.sa.sa_handler"]),
    (Fact::SiginfoCode, &["kernel_siginfo.si_code"]),
    (Fact::MmArgStart, &["mm_struct.arg_start"]),
    (Fact::MmArgEnd, &["mm_struct.arg_end"]),
    (Fact::MmEnvStart, &["mm_struct.env_start"]),
    (Fact::MmEnvEnd, &["mm_struct.env_end"]),
    (Fact::BinprmFilename, &["linux_binprm.filename"]),
    (Fact::SockFamily, &["sock.__sk_common.skc_family"]),
    (Fact::SockFlags, &["sock.__sk_common.skc_flags"]),
    (Fact::SockOwned, &["sock.sk_lock.owned"]),
    (Fact::SockSocket, &["sock.sk_socket"]),
    (Fact::SocketSock, &["socket.sk"]),
    (Fact::SocketFile, &["socket.file"]),
    (Fact::FileInode, &["file.f_inode"]),
    (Fact::FilePrivate, &["file.private_data"]),
    (Fact::InodeNumber, &["inode.i_ino"]),
    (Fact::InodeMode, &["inode.i_mode"]),
    (Fact::UnixAddress, &["unix_sock.addr"]),
    (Fact::UnixPeer, &["unix_sock.peer"]),
    (Fact::AddressLength, &["unix_address.len"]),
    (Fact::AddressName, &["unix_address.name"]),
    (Fact::MessageIter, &["msghdr.msg_iter"]),
    (Fact::IterType, &["iov_iter.iter_type", "iov_iter.type"]),
    (Fact::IterOffset, &["iov_iter.iov_offset"]),
    (Fact::IterBuffer, &["iov_iter.__iov", "iov_iter.iov"]),
    (Fact::FilesTable, &["files_struct.fdt"]),
    (Fact::TableFiles, &["fdtable.fd"]),
    (Fact::BufferSock, &["sk_buff.sk"]),
];

/// The kernel's fixed inode for the initial pid namespace.
const INITIAL_PID_NS: u64 = 0xEFFF_FFFC;

pub fn resolve(btf: &Btf, pid_ns: u64, debug: bool) -> Result<[u32; FACTS], Error> {
    let size = |name| btf.size(name).ok_or(Error::UnknownLayout(name));
    let iterator = |variant| btf.enum_value("iter_type", variant);
    let pointer_in = |array, index: u32| {
        let start = btf.offset(array).ok_or(Error::UnknownLayout(array))?;
        Ok::<_, Error>(start + index * size_of::<u64>() as u32)
    };
    let session =
        btf.enum_value("pid_type", "PIDTYPE_SID").ok_or(Error::UnknownLayout("PIDTYPE_SID"))?;
    // The kubelet needs this controller. Without it, any other will do.
    let pids = btf.enum_value("cgroup_subsys_id", "pids_cgrp_id").unwrap_or(0);
    let others = [
        (Fact::SignalSession, pointer_in("signal_struct.pids", session)?),
        (Fact::CgroupsPids, pointer_in("css_set.subsys", pids)?),
        (Fact::UpidSize, size("upid")?),
        (Fact::ActionSize, size("k_sigaction")?),
        (Fact::IterTypeMask, if btf.offset("iov_iter.iter_type").is_some() { 0xff } else { 0xfe }),
        (Fact::IterIovec, iterator("ITER_IOVEC").ok_or(Error::UnknownLayout("ITER_IOVEC"))?),
        // Before Linux 6.0 there is no such iterator, and no type equals this.
        (Fact::IterUbuf, iterator("ITER_UBUF").unwrap_or(u32::MAX)),
        (Fact::SysWrite, libc::SYS_write as u32),
        (Fact::SysWritev, libc::SYS_writev as u32),
        (Fact::SysSendto, libc::SYS_sendto as u32),
        (Fact::SysSendmsg, libc::SYS_sendmsg as u32),
        (Fact::TracerPidNs, if pid_ns == INITIAL_PID_NS { 0 } else { pid_ns as u32 }),
        (Fact::Debug, debug.into()),
    ];
    debug_assert_eq!(OFFSETS.len() + REGISTERS.len() + others.len(), FACTS);

    let mut facts = [0; FACTS];
    for (fact, names) in OFFSETS {
        facts[*fact as usize] =
            names.iter().find_map(|name| btf.offset(name)).ok_or(Error::UnknownLayout(names[0]))?;
    }
    for (fact, field, index) in REGISTERS {
        facts[fact as usize] = pointer_in(field, index)?;
    }
    for (fact, value) in others {
        facts[fact as usize] = value;
    }
    Ok(facts)
}
