//! The names of steps, causes and outcomes. They are output: add to them, and rename none.

use std::fmt;

/// An enum whose variants have fixed names in the output.
pub trait Named: Copy + 'static {
    const VARIANTS: &[Self];

    fn as_str(self) -> &'static str;
}

macro_rules! names {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl Named for $name {
            const VARIANTS: &[Self] = Self::ALL;

            fn as_str(self) -> &'static str {
                self.name()
            }
        }
    };
}

names! {
    /// In the order of a typical teardown.
    StepName {
        Pickup = "pickup",
        Prestop = "prestop",
        Signal = "signal",
        Grace = "grace",
        Exit = "exit",
        Report = "report",
        Delete = "delete",
        ShimExit = "shim-exit",
        Network = "network",
        Volumes = "volumes",
        PodCgroup = "pod-cgroup",
        ApiDelete = "api-delete",
    }
}

names! {
    StepState {
        Done = "done",
        Running = "running",
        Stuck = "stuck",
        Recovered = "recovered",
    }
}

names! {
    Outcome {
        Clean = "clean",
        Forced = "forced",
        Recovered = "recovered",
        Leaked = "leaked",
        Unfinished = "unfinished",
        Unknown = "unknown",
    }
}

names! {
    Certainty {
        Proven = "proven",
        Likely = "likely",
    }
}

names! {
    /// What a forecast expects of a pod, from the worst to the least.
    Expect {
        Stuck = "stuck",
        Forced = "forced",
        Killed = "killed",
        Blocked = "blocked",
    }
}

names! {
    /// What the estimate of a drain rests on.
    Estimate {
        History = "history",
        Grace = "grace",
    }
}

names! {
    Trigger {
        ApiDelete = "api-delete",
        ForceDelete = "force-delete",
        Eviction = "eviction",
        Preemption = "preemption",
        KubeletAdmission = "kubelet-admission",
        NodeShutdown = "node-shutdown",
        Completed = "completed",
        Unknown = "unknown",
    }
}

names! {
    /// Each has a section in `docs/runbook.md`.
    Cause {
        StopSignalUnhandled = "stop-signal-unhandled",
        ShutdownOverrun = "shutdown-overrun",
        StopSignalNotForwarded = "stop-signal-not-forwarded",
        ShutdownCrash = "shutdown-crash",
        ShimDied = "shim-died",
        PrestopHang = "prestop-hang",
        KubeletNotActing = "kubelet-not-acting",
        DaemonStalled = "daemon-stalled",
        ShimUnresponsive = "shim-unresponsive",
        HookBlocked = "hook-blocked",
        NriPluginBlocked = "nri-plugin-blocked",
        LogWriteBlocked = "log-write-blocked",
        DebuggerAttached = "debugger-attached",
        RuntimeKillError = "runtime-kill-error",
        RuntimeDeleteError = "runtime-delete-error",
        SignalDenied = "signal-denied",
        KillMisdirected = "kill-misdirected",
        UninterruptibleTask = "uninterruptible-task",
        FrozenCgroup = "frozen-cgroup",
        UnreapedZombie = "unreaped-zombie",
        ExitNotReported = "exit-not-reported",
        ThreadedCgroup = "threaded-cgroup",
        StdioHeldOpen = "stdio-held-open",
        RootfsBusy = "rootfs-busy",
        RootfsSyncSlow = "rootfs-sync-slow",
        CniDelError = "cni-del-error",
        CniDelBlocked = "cni-del-blocked",
        LeftoverMount = "leftover-mount",
        VolumeUnmountHang = "volume-unmount-hang",
        NodePluginError = "node-plugin-error",
        VolumeBusy = "volume-busy",
        VolumeRemovalError = "volume-removal-error",
        DraDriverError = "dra-driver-error",
        CgroupBusy = "cgroup-busy",
        FinalizerHeld = "finalizer-held",
        ObjectInUse = "object-in-use",
        ApiUnavailable = "api-unavailable",
        NodeUnreachable = "node-unreachable",
        NodeStarved = "node-starved",
        CpuThrottled = "cpu-throttled",
        DiskUnwritable = "disk-unwritable",
        LimitReached = "limit-reached",
        NodeSelectorUnmatched = "node-selector-unmatched",
        DisruptionBudget = "disruption-budget",
        Unknown = "unknown",
    }
}

impl Cause {
    pub fn runbook(self) -> String {
        format!("docs/runbook.md#{self}")
    }
}
