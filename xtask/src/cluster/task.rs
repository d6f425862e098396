//! `cargo xtask lab`. This file is a module of the binary.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::symlink;

use anyhow::{Context, Result, ensure};
use xtask::cluster::{self, CLUSTER_VARIABLE, Cluster, Driver, IMAGE, Options, Paths};
use xtask::tools::cache_dir;
use xtask::tracer;

use crate::{announce, build_binaries};

#[derive(clap::Args)]
pub struct Args {
    /// The cgroup driver of kubelet and containerd
    #[arg(long, value_enum, default_value_t)]
    driver: Driver,
    /// Keep containerd's and kubelet's files where k0s does
    #[arg(long)]
    k0s: bool,
    /// Open no shell, and leave the guest running until --stop
    #[arg(long)]
    detach: bool,
    /// End the guest that was left running, or the one that TERMTRACE_CLUSTER names
    #[arg(long, exclusive = true)]
    stop: bool,
}

pub fn run(args: Args) -> Result<()> {
    // A link to the state folder of the guest that was left running.
    let detached = cache_dir().join("detached-cluster");
    if args.stop {
        let named = std::env::var_os(CLUSTER_VARIABLE).filter(|dir| !dir.is_empty());
        let dir = named.map_or_else(|| fs::read_link(&detached), |dir| Ok(dir.into()));
        return cluster::stop(&dir.ok().context("no guest was left running")?);
    }
    let detach = args.detach || !io::stdin().is_terminal();
    ensure!(
        !detach || Cluster::attach(&detached).is_err(),
        "a guest is already running: end it with `cargo xtask lab --stop`"
    );

    if std::env::var_os("TERMTRACE_BINARY").is_none() {
        build_binaries()?;
    }
    let termtrace = tracer::binary()?;
    announce("Preparing the guest's disk, which is built only once");
    cluster::prepare()?;
    announce("Booting Kubernetes under emulation, which takes a minute or two");
    let paths = if args.k0s { Paths::K0s } else { Paths::Default };
    let cluster = Cluster::boot(Options { driver: args.driver, paths })?;
    cluster.copy_in(termtrace, "/usr/local/bin/termtrace")?;

    announce(&format!("Ready. Start a pod with: kubectl run web --image={IMAGE}"));
    println!("export KUBECONFIG={}", cluster.kubeconfig().display());
    println!("export {CLUSTER_VARIABLE}={}", cluster.dir().display());
    let ssh_config = cluster.dir().join("ssh_config");
    eprintln!("For a shell: ssh -F {} {}", ssh_config.display(), cluster.node_name());
    if detach {
        let _ = fs::remove_file(&detached);
        symlink(cluster.dir(), &detached)?;
        eprintln!("To end it: cargo xtask lab --stop");
        return cluster.detach();
    }
    announce("A root shell on the node, with termtrace on its PATH. Leaving it ends the guest");
    // Its status is only that of the last command typed.
    cluster.shell().status().context("starting ssh")?;
    Ok(())
}
