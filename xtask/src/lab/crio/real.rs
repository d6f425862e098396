//! CRI-O itself, for which no distribution that the labs use has a package. A contributor supplies it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::super::containerd::LOG;
use super::super::{Assets, Lab, PATIENCE, image, wait_for};
use super::{CONMON, SOCKET};
use crate::tools::run;

/// It names the `crio` binary. `pinns` must be beside that, and `conmonrs` may be.
pub const VARIABLE: &str = "TERMTRACE_CRIO";
const REGISTRY: &str = "127.0.0.1:5000";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn supplied() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// What runs a container's process for CRI-O.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Monitor {
    Conmon,
    ConmonRs,
    /// A stand-in for Kata's shim: containerd's shim for runc, under that name.
    VmShim,
}

impl Lab {
    pub(super) fn set_up_real_crio(&self, assets: &Assets, monitor: Monitor) -> Result<()> {
        let crio = supplied().with_context(|| format!("{VARIABLE} names no CRI-O"))?;
        let handler = match monitor {
            Monitor::Conmon => {
                format!("runtime_path = '/run/lab/lab-runtime'\nmonitor_path = '{CONMON}'")
            }
            Monitor::ConmonRs => format!(
                "runtime_type = 'pod'\nruntime_path = '/run/lab/lab-runtime'\nmonitor_path = '{}'",
                crio.with_file_name("conmonrs").display()
            ),
            Monitor::VmShim => {
                let shim = self.install_shim_as("containerd-shim-kata-v2")?;
                format!("runtime_type = 'vm'\nruntime_path = '{shim}'")
            }
        };
        let config = include_str!("crio.conf")
            .replace("@SOCKET@", SOCKET)
            .replace("@PINNS@", &crio.with_file_name("pinns").to_string_lossy())
            .replace("@PAUSE@", image::PAUSE)
            .replace("@HANDLER@", &handler);
        let registries = format!(
            "[[registry]]\nprefix = 'lab.invalid'\nlocation = '{REGISTRY}'\ninsecure = true\n"
        );
        let policy = json!({"default": [{"type": "insecureAcceptAnything"}]}).to_string();
        for (name, text) in
            [("crio.conf", config), ("registries.conf", registries), ("policy.json", policy)]
        {
            fs::write(self.path(format!("/run/lab/{name}")), text)?;
        }
        std::os::unix::fs::symlink(crio, self.path("/run/lab/crio"))?;
        self.serve_images(&assets.images)?;
        self.start_real_crio()?;
        [image::PAUSE, image::APP, image::APP_SIGUSR1]
            .iter()
            .try_for_each(|name| self.cri.pull(name))
    }

    pub(in super::super) fn start_real_crio(&self) -> Result<()> {
        let pid = self.spawn(&format!(
            "cd /; PATH=/run/lab/shims:$PATH CONTAINERS_REGISTRIES_CONF=/run/lab/registries.conf \
             exec /run/lab/crio --config /run/lab/crio.conf --config-dir '' \
             --registries-conf /run/lab/registries.conf >> {LOG} 2>&1"
        ))?;
        self.containerd_pid.store(pid, Ordering::Relaxed);
        wait_for("CRI-O to answer", PATIENCE, || self.cri.require_ready())
    }

    /// CRI-O takes images only from a registry. This one is on the lab's own loopback.
    fn serve_images(&self, archive: &Path) -> Result<()> {
        let files = tempfile::tempdir()?;
        run(std::process::Command::new("tar").arg("-xf").arg(archive).current_dir(&files))?;
        let routes = routes(files.path())?;
        let listener = self.in_its_network(|| Ok(TcpListener::bind(REGISTRY)?))?;
        listener.set_nonblocking(true)?;
        let dropped = Arc::clone(&self.dropped);
        std::thread::spawn(move || {
            while !dropped.load(Ordering::Relaxed) {
                match listener.accept() {
                    // A client that hangs up has tried TLS first.
                    Ok((stream, _)) => drop(answer(&stream, &routes)),
                    Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
                }
            }
        });
        Ok(())
    }
}

/// The end of each path that is served, with its content.
fn routes(files: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let mut routes = vec![("/v2/".to_owned(), Vec::new())];
    let mut blob = |kind: &str, file: &str| {
        let content = fs::read(files.join(file))?;
        let (digest, size) = (format!("sha256:{:x}", Sha256::digest(&content)), content.len());
        routes.push((format!("/blobs/{digest}"), content));
        let kind = format!("application/vnd.oci.image.{kind}");
        anyhow::Ok(json!({"mediaType": kind, "digest": digest, "size": size}))
    };
    let layer = blob("layer.v1.tar", "layer.tar")?;
    let mut manifests = Vec::new();
    for (index, name) in [image::PAUSE, image::APP, image::APP_SIGUSR1].iter().enumerate() {
        let config = blob("config.v1+json", &format!("{index}.json"))?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let path = name.trim_start_matches("lab.invalid").replace(':', "/manifests/");
        manifests.push((path, manifest.to_string().into_bytes()));
    }
    routes.extend(manifests);
    Ok(routes)
}

fn answer(mut stream: &TcpStream, routes: &[(String, Vec<u8>)]) -> Result<()> {
    let mut reader = BufReader::new(stream);
    let path = if reader.fill_buf()?.starts_with(b"GET ") {
        let head: Vec<String> =
            reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().to_owned()
    } else {
        String::new()
    };
    let (status, body) = match routes.iter().find(|(end, _)| path.ends_with(end)) {
        Some((_, content)) => ("200 OK", &content[..]),
        None => ("404 Not Found", &[][..]),
    };
    let len = body.len();
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {MANIFEST}\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n"
    );
    Ok(stream.write_all(&[head.as_bytes(), body].concat())?)
}
