//! The core scenarios on newer containerd and runc. The other modules use 1.6 with runc 1.1.

use anyhow::Result;
use xtask::faults::{self, check, clean_and_forced};
use xtask::lab::{Containerd, Lab, Runtime};

macro_rules! core_scenarios {
    ($module:ident, $containerd:ident, $version:literal, $runtime:ident) => {
        mod $module {
            use super::*;

            fn lab() -> Result<Lab> {
                Lab::builder().runtimes(Containerd::$containerd, Runtime::$runtime).start()
            }

            #[test]
            fn clean_and_forced_teardowns() -> Result<()> {
                let lab = lab()?;
                let shim = lab.run_pod(&faults::healthy("bystander"))?.shim_pid;
                for version in [format!("{shim}/exe -v"), format!("{}/exe -v", lab.containerd_pid())] {
                    let banner = lab.sh(&format!("/proc/{version}"))?;
                    assert!(banner.contains($version), "{banner}");
                }
                clean_and_forced(&lab, &[])
            }

            core_scenarios!(@stuck runtime_kill_error, stopped_shim, rootfs_busy, cni_del_error);
        }
    };
    (@stuck $($fault:ident),*) => {$(
        #[test]
        fn $fault() -> Result<()> {
            check(&lab()?, faults::$fault)
        }
    )*};
}

core_scenarios!(containerd_1_7_runc_1_1, V1_7, "1.7.", Runc1_1);
core_scenarios!(containerd_2_1_runc_1_3, V2_1, "2.1.", Runc1_3);

#[test]
fn containerd_2_1_also_waits_for_a_held_pipe() -> Result<()> {
    let lab = Lab::builder().runtimes(Containerd::V2_1, Runtime::Runc1_3).start()?;
    check(&lab, faults::stdio_held_open)
}
