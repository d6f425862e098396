//! Debian packages of any suite, fetched without root and without changing the machine's apt state.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use super::{as_root, cached, is_root, run};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// A cached folder with `packages` of `suite` unpacked in it, without their dependencies.
pub fn debian(suite: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(&format!("{suite}-{}", packages.join("_")), |dir| {
        Apt::new(&[suite])?.unpack(packages, dir)
    })
}

/// An apt with sources and lists of its own. The machine's proxy settings still apply.
pub struct Apt {
    state: TempDir,
}

impl Apt {
    /// Fetches the lists of `suites` from the machine's Debian mirror, checking their signatures.
    pub fn new(suites: &[&str]) -> Result<Self> {
        Self::with_lists("deb", suites, None)
    }

    /// The same for another architecture than this machine's, such as `arm64`.
    pub fn for_architecture(suites: &[&str], architecture: &str) -> Result<Self> {
        Self::with_lists("deb", suites, Some(architecture))
    }

    /// The same with the lists of source packages, for [`Apt::upstream_source`].
    pub fn for_sources(suite: &str) -> Result<Self> {
        Self::with_lists("deb-src", &[suite], None)
    }

    fn with_lists(kind: &str, suites: &[&str], architecture: Option<&str>) -> Result<Self> {
        let state = tempfile::tempdir()?;
        let dir = state.path();
        for folder in ["lists/partial", "archives/partial", "empty"] {
            fs::create_dir_all(dir.join(folder))?;
        }
        let mirror = mirror()?;
        let source = |suite| format!("{kind} [signed-by={KEYRING}] {mirror} {suite} main\n");
        fs::write(dir.join("sources.list"), suites.iter().map(source).collect::<String>())?;
        let mut config = include_str!("apt.conf").replace("@DIR@", &dir.to_string_lossy());
        if let Some(name) = architecture {
            config += &format!("APT::Architecture \"{name}\";\nAPT::Architectures \"{name}\";\n");
        }
        fs::write(dir.join("apt.conf"), config)?;

        eprintln!("fetching Debian's package lists for {}", suites.join(", "));
        let apt = Self { state };
        run(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    /// `apt-get` or `apt-cache`, set to use this state.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.arg("-c").arg(self.state.path().join("apt.conf"));
        command.current_dir(self.archives()).env("LC_ALL", "C");
        command
    }

    /// Unpacks exactly `packages` into `dir`.
    pub fn unpack(&self, packages: &[&str], dir: &Path) -> Result<()> {
        eprintln!("fetching {}", packages.join(", "));
        run(self.command("apt-get").arg("download").args(packages))?;
        self.unpack_archives(dir)
    }

    /// Unpacks `packages` of `suite` into `dir`, with the dependencies that this machine lacks.
    pub fn unpack_with_deps(&self, suite: &str, packages: &[&str], dir: &Path) -> Result<()> {
        eprintln!("fetching {}, with dependencies", packages.join(", "));
        run(self
            .command("apt-get")
            .args(["install", "--download-only", "--reinstall", "--yes"])
            .args(["--no-install-recommends", "-o", "Dir::State::status=/var/lib/dpkg/status"])
            .args(["--target-release", suite])
            .args(packages))?;
        self.unpack_archives(dir)
    }

    /// Unpacks `packages` and all that they depend on into `dir`. Their scripts are not run.
    pub fn unpack_closure(&self, packages: &[&str], dir: &Path) -> Result<()> {
        eprintln!("fetching {}, with dependencies", packages.join(", "));
        run(self
            .command("apt-get")
            .args(["install", "--download-only", "--yes", "--no-install-recommends"])
            .args(packages))?;
        self.unpack_archives(dir)
    }

    /// Fetches the upstream archive of a source package, without Debian's changes.
    pub fn upstream_source(&self, package: &str, to: &Path) -> Result<()> {
        let files = run(self.command("apt-get").args(["source", "--print-uris", package]))?;
        let line = files.lines().find(|line| line.contains(".orig.tar."));
        let [uri, _name, _size, checksum] = line.unwrap_or("").split(' ').collect::<Vec<_>>()[..]
        else {
            bail!("{package} has no upstream archive:\n{files}");
        };
        let mut helper = self.command("/usr/lib/apt/apt-helper");
        run(helper.args(["download-file", uri.trim_matches('\'')]).arg(to).arg(checksum)).map(drop)
    }

    fn archives(&self) -> PathBuf {
        self.state.path().join("archives")
    }

    fn unpack_archives(&self, dir: &Path) -> Result<()> {
        for entry in fs::read_dir(self.archives())? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg").arg("-x").arg(&path).arg(dir))?;
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// The machine's Debian release, such as `bookworm`.
pub fn host_suite() -> Result<String> {
    fs::read_to_string("/etc/os-release")?
        .lines()
        .find_map(|line| line.strip_prefix("VERSION_CODENAME="))
        .map(|name| name.trim_matches('"').to_owned())
        .context("/etc/os-release names no release")
}

fn mirror() -> Result<String> {
    let first = |filters: &[&str]| -> Result<Option<String>> {
        let uris = run(Command::new("apt-get")
            .args(["indextargets", "--format", "$(REPO_URI)"])
            .args(filters))?;
        Ok(uris.lines().next().map(str::to_owned))
    };
    if let Some(uri) = first(&["Label: Debian"])? {
        return Ok(uri);
    }
    // Labels are known only after the machine's first `apt-get update`.
    let release = format!("Release: {}", host_suite()?);
    first(&["--no-release-info", &release, "Component: main"])?
        .context("apt's sources name no Debian mirror; the labs need Debian 12 or 13")
}

/// Installs those of `packages` that the machine lacks, through sudo unless this is root.
pub fn apt_install(packages: &[&str]) -> Result<()> {
    let installed = |package: &str| {
        run(Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}\n", package]))
            .is_ok_and(|states| states.lines().any(|state| state == "installed"))
    };
    let missing: Vec<&str> = packages.iter().copied().filter(|p| !installed(p)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("installing {}", missing.join(", "));
    if !is_root() {
        eprintln!("using sudo, because apt-get needs root to install packages");
    }
    let apt_get = |args: &[&str]| {
        let mut command = Command::new("apt-get");
        command.args(args).env("DEBIAN_FRONTEND", "noninteractive");
        run(&mut as_root(command))
    };
    // A broken third-party source fails the update, yet need not stop the install.
    if let Err(error) = apt_get(&["update"]) {
        eprintln!("warning: {error:#}");
    }
    apt_get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())?;
    Ok(())
}
