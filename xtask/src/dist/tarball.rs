//! A platform's tarball. `bin`, `share` and `lib` in it are laid out as under /usr/local.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::archive::{pack, put};
use super::{Binaries, Platform, release_name, workspace};
use crate::tools::{copy_into, run};

/// What the binary prints, and where that goes.
const GENERATED: [(&[&str], &str); 4] = [
    (&["completions", "bash"], "share/bash-completion/completions/termtrace"),
    (&["completions", "fish"], "share/fish/vendor_completions.d/termtrace.fish"),
    (&["completions", "zsh"], "share/zsh/site-functions/_termtrace"),
    (&["man"], "share/man/man1/termtrace.1"),
];

pub fn write(binaries: &Binaries, platform: Platform, folder: &Path) -> Result<()> {
    let (stage, name) = (tempfile::tempdir()?, release_name(platform));
    let (root, binary) = (stage.path().join(&name), &binaries[&platform]);
    let [program, plugin] = ["termtrace", "kubectl-termtrace"].map(|it| platform.program(it));
    copy_into(&root.join("bin"), binary, &program)?;
    if platform == Platform::WindowsAmd64 {
        // A link takes a privilege there.
        copy_into(&root.join("bin"), binary, plugin)?;
    } else {
        symlink(program, root.join("bin").join(plugin))?;
    }
    for (args, path) in GENERATED {
        put(&root, path, run(Command::new(&binaries[&Platform::HOST]).args(args))?)?;
    }
    if platform.is_linux() {
        let unit = workspace().join("deploy/systemd/termtrace.service");
        copy_into(&root, &unit, "lib/systemd/system/termtrace.service")?;
    }
    copy_licences(&root)?;
    run(Command::new("cp").arg("-R").arg(workspace().join("docs")).arg(&root))?;
    put(&root, "README.md", fs::read(workspace().join("README.md"))?)?;
    pack(stage.path(), &folder.join(format!("{name}.tar.gz")))
}

pub fn copy_licences(folder: &Path) -> Result<()> {
    for source in
        ["LICENSE", "LICENSE-APACHE", "LICENSE-MIT", "tracer-ebpf/LICENSE-GPL"].map(Path::new)
    {
        copy_into(folder, &workspace().join(source), source.file_name().unwrap_or_default())?;
    }
    Ok(())
}
