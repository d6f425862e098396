//! The guest's root disk and kernel: Debian's packages, Kubernetes and the container image.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::{IMAGE, gvisor};
use crate::guest::Kernel;
use crate::tools::{Apt, apt_install, cached, copy_into, debian, kubernetes, run, which};

const SUITE: &str = "forky";

/// Not that suite's own. Linux 7 preempts probes, and skips one whose last run is still preempted.
/// Under emulation that happens so often that tests would lose events.
const KERNEL: Kernel = Kernel::V6_12;

const PACKAGES: &str = "base-files bash busybox-static conmon containerd \
    containernetworking-plugins coreutils crun curl dash dbus e2fsprogs etcd-server findutils \
    grep gzip iproute2 kmod mawk mount ncurses-base openssh-server procps \
    runc runsc sed systemd tar util-linux";

const KUBERNETES: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet"];

/// Programs that this machine needs, and their packages.
const HOST_PROGRAMS: [(&str, &str); 5] = [
    ("curl", "curl"),
    ("fakeroot", "fakeroot"),
    ("mkfs.ext4", "e2fsprogs"),
    ("openssl", "openssl"),
    ("ssh", "openssh-client"),
];

/// Run in this order, in the disk's tree.
const SCRIPTS: [&str; 3] = [
    include_str!("scripts/system.sh"),
    include_str!("scripts/image.sh"),
    include_str!("scripts/pack.sh"),
];

/// Fetches Kubernetes' own programs, which Debian does not have.
pub fn fetch_kubernetes() -> Result<()> {
    KUBERNETES.iter().try_for_each(|program| kubernetes(program).map(drop))
}

/// A cached folder with `root.img`, `vmlinuz` and the start of an `initramfs/`.
pub fn prepare() -> Result<PathBuf> {
    let missing = HOST_PROGRAMS.iter().filter(|(program, _)| which(program).is_err());
    apt_install(&missing.map(|(_, package)| *package).collect::<Vec<_>>())?;

    let recipe =
        [&[SUITE, PACKAGES, IMAGE, KERNEL.name(), gvisor::SCRIPT][..], &KUBERNETES, &SCRIPTS]
            .concat();
    let digest = format!("{:x}", Sha256::digest(recipe.concat()));
    cached(&format!("cluster-{}", &digest[..16]), |dir| {
        let tree = tempfile::tempdir_in(dir)?;
        // Unpacking uses one core, and leaves the rest to the compiler.
        let shim = std::thread::scope(|scope| {
            let shim = scope.spawn(|| gvisor::shim(SUITE));
            unpack(tree.path())?;
            shim.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
        copy_into(tree.path(), &shim, "usr/bin/containerd-shim-runsc-v1")?;
        for script in SCRIPTS {
            run(Command::new("sh")
                .args(["-ec", script])
                .env("IMAGE", IMAGE)
                .env("OUT", dir)
                .env("MKFS", which("mkfs.ext4")?)
                .current_dir(tree.path()))?;
        }
        Ok(())
    })
}

fn unpack(root: &Path) -> Result<()> {
    Apt::new(&[SUITE])?.unpack_closure(&PACKAGES.split(' ').collect::<Vec<_>>(), root)?;
    let kernel = tempfile::tempdir_in(root)?;
    KERNEL.download(kernel.path())?;
    // Older packages have /lib where this tree has a link.
    let modules = ["usr/lib/modules", "lib/modules"].map(|path| kernel.path().join(path));
    fs::rename(&modules[usize::from(!modules[0].exists())], root.join("usr/lib/modules"))?;
    fs::rename(kernel.path().join("boot"), root.join("boot"))?;
    for program in KUBERNETES {
        copy_into(root, &kubernetes(program)?, format!("usr/local/bin/{program}"))?;
    }
    // Under its own name, by which the tracer knows a runtime.
    let old_runc = debian("bookworm", &["runc"])?.join("usr/sbin/runc");
    copy_into(root, &old_runc, "opt/runc-old/runc")?;
    Ok(fs::create_dir_all(root.join("etc/kubernetes/manifests"))?)
}
