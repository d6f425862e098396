//! Debian's kernels, cut down to the image and the modules that the lab loads.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lab;
use crate::tools::{Apt, cached, run};

/// Each is loaded unless it is built in. ext4 asks for crc32c only when it mounts.
const MODULES: [&str; 8] =
    ["overlay", "bridge", "veth", "loop", "crc32c_generic", "ext4", "fuse", "unix_diag"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    V5_10,
    V6_1,
    V6_12,
    V7_2,
    V6_1Arm64,
    V6_12Arm64,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        match self {
            Self::V5_10 => "5.10",
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7_2 => "7.2",
            Self::V6_1Arm64 => "6.1-arm64",
            Self::V6_12Arm64 => "6.12-arm64",
        }
    }

    pub fn is_arm64(self) -> bool {
        matches!(self, Self::V6_1Arm64 | Self::V6_12Arm64)
    }

    fn suite(self) -> &'static str {
        match self {
            Self::V5_10 => "bullseye",
            Self::V6_1 | Self::V6_1Arm64 => "bookworm",
            Self::V6_12 | Self::V6_12Arm64 => "bookworm-backports",
            Self::V7_2 => "forky",
        }
    }

    /// A cached folder with `vmlinuz`, and `modules/` whose names sort in the order of loading.
    pub fn prepare(self) -> Result<PathBuf> {
        cached(&format!("linux-{}", self.name()), |dir| {
            let unpacked = tempfile::tempdir_in(dir)?;
            self.download(unpacked.path())?;
            let files = files_by_name(unpacked.path())?;
            let image = files.iter().find(|(name, _)| name.starts_with("vmlinuz"));
            fs::copy(image.context("the package has no vmlinuz")?.1, dir.join("vmlinuz"))?;

            let busybox = lab::tools_dir()?.join("bin/busybox");
            let mut modules = Modules { files, busybox, dir: dir.join("modules"), count: 0 };
            fs::create_dir(&modules.dir)?;
            MODULES.iter().try_for_each(|name| modules.keep(name))
        })
    }

    pub(crate) fn download(self, dir: &Path) -> Result<()> {
        let (series, architecture) = self.name().split_once('-').unwrap_or((self.name(), "amd64"));
        let apt = Apt::for_architecture(&[self.suite()], architecture)?;
        let names = run(apt.command("apt-cache").args(["pkgnames", "linux-"]))?;
        let release = newest_release(&names, series)
            .with_context(|| format!("Debian {} has no Linux {}", self.suite(), self.name()))?;
        // Recent kernels are split, and the image package only depends on the other two.
        let parts = ["image", "binary", "modules"].map(|part| format!("linux-{part}-{release}"));
        let packages: Vec<&str> = names.lines().filter(|n| parts.iter().any(|p| p == n)).collect();
        apt.unpack(&packages, dir)
    }
}

/// The newest release of `series` among package names, such as `6.1.0-50-cloud-amd64`.
/// The cloud flavour leaves out hardware drivers, so it is a third of the size.
fn newest_release<'a>(names: &'a str, series: &str) -> Option<&'a str> {
    let numbers = |release: &&str| -> Vec<u32> {
        release.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect()
    };
    names
        .lines()
        .filter_map(|name| name.strip_prefix("linux-image-"))
        .filter(|release| release.ends_with("-cloud-amd64") || release.ends_with("-cloud-arm64"))
        .filter(|release| {
            release.strip_prefix(series).is_some_and(|r| r.starts_with(['.', '+', '-']))
        })
        .max_by_key(numbers)
}

/// Keyed as modules refer to each other: with no `.xz`, and `_` for `-`.
fn files_by_name(dir: &Path) -> Result<HashMap<String, PathBuf>> {
    let paths = run(Command::new("find").arg(dir).args(["-type", "f"]))?;
    let name = |path: &str| {
        path.rsplit('/').next().unwrap_or(path).trim_end_matches(".xz").replace('-', "_")
    };
    Ok(paths.lines().map(|path| (name(path), path.into())).collect())
}

struct Modules {
    /// Those not yet kept.
    files: HashMap<String, PathBuf>,
    busybox: PathBuf,
    dir: PathBuf,
    count: usize,
}

impl Modules {
    /// Writes the module out after those it depends on. The packages have no modules.dep.
    fn keep(&mut self, name: &str) -> Result<()> {
        let Some(path) = self.files.remove(&format!("{}.ko", name.replace('-', "_"))) else {
            return Ok(());
        };
        let reader = if path.extension().is_some_and(|e| e == "xz") { "xzcat" } else { "cat" };
        let output = Command::new(&self.busybox).arg(reader).arg(&path).output()?;
        ensure!(output.status.success(), "cannot read {}", path.display());
        let module = output.stdout;
        let depends = module.split(|byte| *byte == 0).find_map(|s| s.strip_prefix(b"depends="));
        for dependency in String::from_utf8_lossy(depends.unwrap_or_default()).split_terminator(',')
        {
            self.keep(dependency)?;
        }
        self.count += 1;
        Ok(fs::write(self.dir.join(format!("{:02}-{name}.ko", self.count)), module)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_release_is_chosen_by_number_within_its_series() {
        let names = "linux-image-6.1.0-9-cloud-amd64\nlinux-image-6.1.0-50-cloud-amd64\n\
            linux-image-6.1.0-59-cloud-amd64-dbg\nlinux-image-6.12.9+deb12-cloud-amd64";
        assert_eq!(newest_release(names, "6.1"), Some("6.1.0-50-cloud-amd64"));
        assert_eq!(newest_release(names, "6.12"), Some("6.12.9+deb12-cloud-amd64"));
        assert_eq!(newest_release(names, "7.2"), None);
    }
}
