//! Carries the guest's configuration, so that a change to it needs no new disk.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{IMAGE, NODE_NAME};
use crate::tools::{run, write_script};

/// The path in the guest of a file in files/, and its text.
macro_rules! file {
    ($folder:literal, $name:literal) => {
        (concat!($folder, "/", $name), include_str!(concat!("files/", $name)))
    };
}

const FILES: &[(&str, &str)] = &[
    file!("etc/cni/net.d", "10-lab.conflist"),
    file!("etc/lab", "configure"),
    file!("etc/lab", "containerd.toml"),
    file!("etc/lab", "kubelet.yaml"),
    file!("etc/lab", "runsc.toml"),
    file!("etc/ssh", "sshd_config"),
    file!("etc/systemd/system", "containerd.service"),
    file!("etc/systemd/system", "etcd.service"),
    file!("etc/systemd/system", "kube-apiserver.service"),
    file!("etc/systemd/system", "kube-controller-manager.service"),
    file!("etc/systemd/system", "kube-scheduler.service"),
    file!("etc/systemd/system", "kubelet.service"),
    file!("etc/systemd/system", "lab.target"),
    file!("etc/systemd/system", "ssh.service"),
    ("usr/local/bin/lab-runtime", "#!/bin/sh\nexec runc \"$@\"\n"),
    ("etc/hostname", "@NODE@\n"),
    // The API server reaches kubelet by this name.
    ("etc/hosts", "127.0.0.1 localhost @NODE@\n"),
];

/// Writes the archive to `to`. `add` may put more files into the tree that is copied to the disk.
pub fn pack(disk: &Path, to: &Path, add: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let tree = tempfile::tempdir()?;
    run(Command::new("cp").arg("-rT").arg(disk.join("initramfs")).arg(tree.path()))?;
    write_script(&tree.path().join("init"), include_str!("scripts/init.sh"))?;

    let root = tree.path().join("files");
    for (path, text) in FILES {
        let path = root.join(path);
        let text = text.replace("@NODE@", NODE_NAME).replace("@IMAGE@", IMAGE);
        fs::create_dir_all(path.parent().unwrap_or(&root))?;
        if text.starts_with("#!") {
            write_script(&path, &text)?;
        } else {
            fs::write(path, text)?;
        }
    }
    add(&root)?;

    run(Command::new("sh")
        .args(["-c", "find . | ./busybox cpio -o -H newc -R 0:0"])
        .current_dir(tree.path())
        .stdout(File::create(to)?))?;
    Ok(())
}
