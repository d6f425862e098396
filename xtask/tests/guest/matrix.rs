//! The core scenarios, on whichever kernel and cgroup layout the guest has.

use anyhow::Result;
use xtask::faults::{self, check, clean_and_forced};
use xtask::lab::{Containerd, Lab, Runtime};

macro_rules! core_scenarios {
    ($module:ident, $runtime:ident) => {
        mod $module {
            use super::*;

            fn lab() -> Result<Lab> {
                Lab::builder().runtimes(Containerd::V1_6, Runtime::$runtime).start()
            }

            #[test]
            fn clean_and_forced_teardowns() -> Result<()> {
                clean_and_forced(&lab()?, &[])
            }

            #[test]
            fn unreaped_zombie() -> Result<()> {
                check(&lab()?, faults::unreaped_zombie)
            }

            #[test]
            fn pod_cgroup_busy() -> Result<()> {
                check(&lab()?, faults::pod_cgroup_busy)
            }

            #[test]
            fn stopped_shim() -> Result<()> {
                check(&lab()?, faults::stopped_shim)
            }
        }
    };
}

core_scenarios!(with_runc, Runc1_1);
core_scenarios!(with_crun, Crun);
