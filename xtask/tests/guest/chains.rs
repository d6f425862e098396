//! Chains of waits. Each kind rests on other system calls, whose numbers and registers differ
//! between architectures.

use anyhow::Result;
use xtask::faults::{self, check};
use xtask::lab::Lab;

#[test]
fn a_plugin_behind_a_file_lock() -> Result<()> {
    check(&Lab::start()?, faults::cni_del_blocked)
}

#[test]
fn a_plugin_behind_a_stopped_agents_socket() -> Result<()> {
    check(&Lab::start()?, faults::stopped_network_agent)
}
