//! Images of real programs from Debian: nginx, Python, etcd as a Go server, two shells and two inits.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::{Lab, image};
use crate::tools::{Apt, cached};

pub const PLAIN: &str = "lab.invalid/programs:1";
/// Its STOPSIGNAL is that of nginx's own image.
pub const WITH_SIGQUIT: &str = "lab.invalid/programs-sigquit:1";
/// Its STOPSIGNAL is misspelt.
pub const WITH_NO_SUCH_SIGNAL: &str = "lab.invalid/programs-misspelt:1";

const PACKAGES: [&str; 8] = [
    "nginx",
    "python3-minimal",
    "etcd-server",
    "bash",
    "dash",
    "coreutils",
    "dumb-init",
    "catatonit",
];

/// Fetches and packs them. It does not need root.
pub fn prepare() -> Result<PathBuf> {
    let folder = cached("bookworm-programs-1", |folder| {
        let root = tempfile::tempdir_in(folder)?;
        Apt::new(&["bookworm"])?.unpack_closure(&PACKAGES, root.path())?;
        // Every lab that imports them keeps them in memory, twice.
        fs::remove_dir_all(root.path().join("usr/share"))?;
        fs::create_dir_all(root.path().join("tmp"))?;
        fs::write(root.path().join("etc/passwd"), "root:x:0:0::/:/bin/sh\n")?;
        fs::write(root.path().join("etc/group"), "root:x:0:\n")?;
        let config = "daemon off; user root; pid /tmp/pid; error_log stderr notice; events {}";
        fs::write(root.path().join("etc/nginx/nginx.conf"), config)?;
        let path = ["PATH=/usr/sbin:/usr/bin:/bin"];
        let images = [
            (PLAIN, json!({"Env": path})),
            (WITH_SIGQUIT, json!({"Env": path, "StopSignal": "SIGQUIT"})),
            (WITH_NO_SUCH_SIGNAL, json!({"Env": path, "StopSignal": "SIGTREM"})),
        ];
        image::pack(root.path(), &images, &folder.join("images.tar"))
    })?;
    Ok(folder.join("images.tar"))
}

impl Lab {
    pub fn import_programs(&self) -> Result<()> {
        self.import(&prepare()?, &[PLAIN, WITH_SIGQUIT, WITH_NO_SUCH_SIGNAL])
    }
}
