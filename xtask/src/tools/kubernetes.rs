//! Kubernetes' own programs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

use super::{cached, conda, run, which};

const SERIES: &str = "1.34";
const RELEASE: &str = "v1.34.3";

/// `program`, such as `kubelet`: from conda-forge, else from PATH, else from its makers.
pub fn kubernetes(program: &str) -> Result<PathBuf> {
    if which("micromamba").is_ok() {
        let packages =
            ["server", "node", "client"].map(|part| format!("kubernetes-{part}={SERIES}"));
        return Ok(conda(&packages.join(" "), false)?.join("bin").join(program));
    }
    if let Some(installed) = which(program).ok().filter(|path| is_of_series(program, path)) {
        return Ok(installed);
    }
    let url = format!("https://dl.k8s.io/release/{RELEASE}/bin/linux/amd64/{program}");
    let dir = cached(&format!("{program}-{RELEASE}"), |dir| download(&url, &dir.join(program)))?;
    Ok(dir.join(program))
}

fn is_of_series(program: &str, path: &Path) -> bool {
    let args: &[&str] =
        if program == "kubectl" { &["version", "--client"] } else { &["--version"] };
    run(Command::new(path).args(args)).is_ok_and(|banner| banner.contains(&format!(" v{SERIES}.")))
}

/// Fetches a program, and checks it against the checksum that is published beside it.
fn download(url: &str, to: &Path) -> Result<()> {
    let curl = |url: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", url]);
        curl
    };
    let published = run(&mut curl(&format!("{url}.sha256")))?;
    run(curl(url).arg("--output").arg(to))?;
    let actual = format!("{:x}", Sha256::digest(fs::read(to)?));
    ensure!(published.trim() == actual, "{url} does not match its checksum");
    Ok(fs::set_permissions(to, fs::Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_must_match_its_checksum() -> Result<()> {
        let dir = tempfile::tempdir()?;
        let (original, copy) = (dir.path().join("kubelet"), dir.path().join("copy"));
        let url = format!("file://{}", original.display());
        let program = "#!/bin/sh\necho Kubernetes v1.34.3\n";
        fs::write(original.with_extension("sha256"), format!("{:x}", Sha256::digest(program)))?;

        fs::write(&original, "truncated")?;
        assert!(download(&url, &copy).unwrap_err().to_string().contains("checksum"));
        fs::write(&original, program)?;
        download(&url, &copy)?;
        assert!(is_of_series("kubelet", &copy));
        Ok(())
    }
}
