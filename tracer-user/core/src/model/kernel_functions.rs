//! The one table of what it means when a thread sleeps in a kernel function.
//!
//! These names are the kernel's internals, and change with its version and with inlining. So a
//! pattern names a family of functions where it can.

/// What a thread is doing in the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It waits for other processes to exit, as the init of a pid namespace does in its own exit.
    WaitsForChildren,
    /// It has forked, and waits until the child has started its program.
    WaitsForExec,
    /// It opens or runs a file, which a fanotify listener has yet to allow.
    WaitsForPermission,
    /// It writes to a file system that `fsfreeze` holds.
    WaitsForThaw,
    /// A freezer may hold it, which only its cgroup can confirm.
    MayBeFrozen,
    /// It waits until dirty data has been written, in a sync or because there is too much of it.
    WaitsForWriteback,
    /// It unmounts a file system, which first writes its dirty data.
    Unmounts,
    /// It is a client of the server of this kind of file system.
    WaitsForServer(&'static str),
    /// It is a FUSE server that waits for work, and so no client.
    ServesFuse,
    /// It is inside this file system or driver.
    Within(&'static str),
}

/// `*` at either end of a pattern stands for any text. Among the rows for `Within`, the most
/// telling comes first.
const TABLE: &[(Activity, &[&str])] = &[
    (Activity::WaitsForChildren, &["*zap_pid_ns_processes*", "*do_wait*"]),
    (Activity::WaitsForExec, &["kernel_clone", "*wait_for_vfork_done*"]),
    (Activity::WaitsForPermission, &["fanotify_handle_event*", "fanotify_get_response*"]),
    (Activity::MayBeFrozen, &["*freezer_trap*", "get_signal", "__refrigerator"]),
    (Activity::WaitsForThaw, &["*percpu_rwsem_wait*", "*sb_start*"]),
    (
        Activity::WaitsForWriteback,
        &[
            "*writeback*",
            "*write_and_wait*",
            "balance_dirty_pages*",
            "*sync_file*",
            "*sync_fs",
            "sync_inodes_sb",
            "sync_filesystem",
            "wb_wait_for_completion",
        ],
    ),
    (
        Activity::Unmounts,
        &["cleanup_mnt", "deactivate_locked_super", "generic_shutdown_super", "ovl_sync_fs"],
    ),
    (Activity::WaitsForServer("fuse"), &["*fuse*", "*request_wait_answer*"]),
    (Activity::WaitsForServer("nfs"), &["*nfs*", "*rpc_wait*"]),
    (Activity::WaitsForServer("cifs"), &["*cifs*", "*smb*", "*wait_for_response*"]),
    (Activity::WaitsForServer("ceph"), &["*ceph*"]),
    (Activity::WaitsForServer("9p"), &["*p9_*"]),
    (Activity::ServesFuse, &["*fuse_dev*"]),
    (Activity::Within("a FUSE file system"), &["fuse_*"]),
    (Activity::Within("NFS"), &["nfs*"]),
    (Activity::Within("CIFS"), &["cifs*"]),
    (Activity::Within("Ceph"), &["ceph*"]),
    (Activity::Within("ext4"), &["ext4_*"]),
    (Activity::Within("XFS"), &["xfs_*"]),
    (Activity::Within("Btrfs"), &["btrfs_*"]),
    (Activity::Within("the NVIDIA or NVMe driver"), &["nv*"]),
    (Activity::Within("the amdgpu driver"), &["amdgpu*"]),
    (Activity::Within("VFIO"), &["vfio*"]),
    (Activity::Within("block I/O"), &["io_schedule*"]),
];

impl Activity {
    pub fn is_in(self, function: &str) -> bool {
        TABLE.iter().any(|(activity, patterns)| *activity == self && fits_any(patterns, function))
    }

    /// What the clients of a file system do while its server does not answer, if it has a server.
    /// `filesystem` is a type from the mount table, such as `nfs4` or `fuse.s3fs`.
    pub fn of_clients(filesystem: &str) -> Option<Self> {
        let is_its_client = |activity: &Self| match activity {
            Self::WaitsForServer(kind) => filesystem.starts_with(kind),
            _ => false,
        };
        TABLE.iter().map(|(activity, _)| *activity).find(is_its_client)
    }
}

/// The kind of file system whose server a kernel stack waits for, as its type begins.
pub fn awaited_server(stack: &[String]) -> Option<&'static str> {
    if stack.iter().any(|function| Activity::ServesFuse.is_in(function)) {
        return None;
    }
    for (activity, patterns) in TABLE {
        if let Activity::WaitsForServer(kind) = activity
            && stack.iter().any(|function| fits_any(patterns, function))
        {
            return Some(kind);
        }
    }
    None
}

/// The file system or the driver that a kernel stack is in.
pub fn subsystem(stack: &[String]) -> Option<&'static str> {
    for (activity, patterns) in TABLE {
        if let Activity::Within(name) = activity
            && stack.iter().any(|function| fits_any(patterns, function))
        {
            return Some(name);
        }
    }
    None
}

fn fits_any(patterns: &[&str], function: &str) -> bool {
    patterns.iter().any(|pattern| {
        let text = pattern.trim_matches('*');
        match (pattern.starts_with('*'), pattern.ends_with('*')) {
            (true, true) => function.contains(text),
            (true, false) => function.ends_with(text),
            (false, true) => function.starts_with(text),
            (false, false) => function == text,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn functions(names: &str) -> Vec<String> {
        names.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn a_fuse_server_that_waits_for_work_is_no_client() {
        assert_eq!(awaited_server(&functions("request_wait_answer fuse_getattr")), Some("fuse"));
        assert_eq!(awaited_server(&functions("rpc_wait_bit_killable nfs4_do_close")), Some("nfs"));
        assert_eq!(awaited_server(&functions("fuse_dev_do_read fuse_dev_read")), None);
    }

    #[test]
    fn a_file_system_tells_more_than_the_block_layer_below_it() {
        assert_eq!(subsystem(&functions("io_schedule ext4_sync_file")), Some("ext4"));
        assert_eq!(subsystem(&functions("invalidate_inode_pages2")), None);
    }

    #[test]
    fn only_a_file_system_with_a_server_has_clients() {
        assert!(Activity::of_clients("nfs4").unwrap().is_in("rpc_wait_bit_killable"));
        assert!(!Activity::of_clients("fuse.s3fs").unwrap().is_in("rpc_wait_bit_killable"));
        assert_eq!(Activity::of_clients("ext4"), None);
    }
}
