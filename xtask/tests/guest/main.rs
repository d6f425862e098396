//! Tests that need another kernel, or that would wedge this machine. `cargo xtask test` boots the
//! guests, and picks the modules that fit each.

mod chains;
mod hooks;
mod matrix;
mod waits;

/// The live suite has the rest, with runc.
mod crio {
    use xtask::lab::{Lab, Runtime};

    #[test]
    fn clean_and_forced_teardowns() -> anyhow::Result<()> {
        xtask::faults::clean_and_forced(&Lab::builder().crio(Runtime::Crun).start()?, &[])
    }
}

mod v1 {
    use anyhow::Result;
    use xtask::faults::{check, foresee, machine};
    use xtask::lab::Lab;

    #[test]
    fn frozen_cgroup() -> Result<()> {
        foresee(&Lab::start()?, machine::frozen_cgroup)
    }

    #[test]
    fn rootfs_sync_slow() -> Result<()> {
        check(&Lab::builder().root_on_disk().start()?, machine::rootfs_sync_slow)
    }
}

mod v2 {
    use anyhow::Result;
    use xtask::faults::{check, foresee, machine, pod_running};
    use xtask::lab::Lab;
    use xtask::tracer::{Tracer, patience};

    #[test]
    fn uninterruptible_task() -> Result<()> {
        foresee(&Lab::start()?, machine::uninterruptible_task)
    }

    #[test]
    fn volume_unmount_hang() -> Result<()> {
        check(&Lab::start()?, machine::volume_unmount_hang)
    }

    #[test]
    fn throttled_plugin() -> Result<()> {
        check(&Lab::start()?, machine::throttled_plugin)
    }

    #[test]
    fn shim_out_of_pids() -> Result<()> {
        check(&Lab::start()?, machine::shim_out_of_pids)
    }

    /// Only a guest has a `core_pattern` of its own to set. This collector never reads the core.
    #[test]
    fn a_crash_with_a_slow_core_dump_is_no_slow_shutdown() -> Result<()> {
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&pod_running("crasher", &["act", "on-term", "crash"]).grace(8))?;
        std::fs::write("/proc/sys/kernel/core_pattern", "|/bin/sleep 60")?;
        let deleted = lab.delete_pod(&pod).wait(patience());
        std::fs::write("/proc/sys/kernel/core_pattern", "core")?;
        deleted?;
        let teardown = tracer.teardown(&pod)?;
        assert_eq!(
            [&teardown["outcome"], &teardown["cause"], &teardown["chain"][0]["state"]],
            ["forced", "shutdown-crash", "dumping-core"],
            "{teardown:#}"
        );
        assert_eq!(teardown["culprit"]["pid"], pod.containers[0].pid);
        tracer.stop().map(drop)
    }

    /// Only a guest has a clock of its own to set.
    #[test]
    fn a_step_of_the_wall_clock_gives_a_warning_and_right_durations() -> Result<()> {
        const A_DAY_IN_MS: f64 = 86_400_000.0;
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&pod_running("timed", &["stubborn"]).grace(3))?;
        let deletion = lab.delete_pod(&pod);
        lab.sh("sleep 1; date -s @$(($(date +%s) + 864000))")?;
        deletion.wait(patience())?;
        let teardown = tracer.teardown(&pod)?;
        assert!(
            teardown["duration_ms"]
                .as_f64()
                .is_some_and(|took| (3000.0..A_DAY_IN_MS).contains(&took)),
            "{teardown:#}"
        );
        assert!(tracer.stop()?.log.contains("the wall clock was set"));
        Ok(())
    }

    /// The kernel's own OOM killer. Only a guest has the memory controller to give.
    #[test]
    fn an_oom_kill_is_seen_and_is_no_alarm() -> Result<()> {
        let lab = Lab::start()?;
        let tracer = Tracer::start(&lab)?;
        let pod = lab.run_pod(&pod_running("hungry", &["clean"]))?;
        let app = &pod.containers[0];
        lab.sh(&format!("echo 0 > {}/memory.max", app.cgroup.display()))?;
        xtask::faults::until(&lab, &format!("test ! -e {}", app.bundle.display()))?;
        lab.delete_pod(&pod).wait(patience())?;
        let teardown = tracer.teardown(&pod)?;
        assert_eq!(
            (&teardown["outcome"], &teardown["steps"][0]["detail"]),
            (&"clean".into(), &"killed for want of memory".into()),
            "{teardown:#}"
        );
        assert!(tracer.stop()?.recording.contains("oom_killed"));
        Ok(())
    }
}
