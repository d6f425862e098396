//! The OCI image: for each architecture, one layer with the binary and CA certificates, and no shell.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::archive::{self, pack, put};
use super::{Binaries, Platform, VERSION, tarball};
use crate::tools::{copy_into, debian};

/// What a runtime makes of the short name `termtrace`.
pub const NAME: &str = "docker.io/library/termtrace";
const TAGS: [&str; 2] = ["latest", VERSION];

pub fn prepare() -> Result<()> {
    certificate_package().map(drop)
}

/// Not this machine's own bundle, which may trust a company's proxy.
fn certificate_package() -> Result<PathBuf> {
    debian("trixie", &["ca-certificates"])
}

pub fn write(binaries: &Binaries, image: &Path) -> Result<()> {
    let layout = tempfile::tempdir()?;
    let layout = layout.path();
    let for_linux = binaries.iter().filter(|(platform, _)| platform.is_linux());
    let manifests = for_linux
        .map(|(platform, binary)| add_platform(layout, *platform, binary))
        .collect::<Result<Vec<_>>>()?;
    let index = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": manifests,
    });
    let index = blob(layout, "index.v1+json", index.to_string().as_bytes())?;
    let tagged = TAGS.map(|tag| {
        let mut tagged = index.clone();
        tagged["annotations"] = json!({
            "io.containerd.image.name": format!("{NAME}:{tag}"),
            "org.opencontainers.image.ref.name": tag,
        });
        tagged
    });
    put(layout, "index.json", json!({"schemaVersion": 2, "manifests": tagged}).to_string())?;
    put(layout, "oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string())?;
    pack(layout, image)
}

/// Gives the descriptor of its manifest.
fn add_platform(layout: &Path, platform: Platform, binary: &Path) -> Result<Value> {
    let layer = blob(layout, "layer.v1.tar", &layer(binary)?)?;
    let config = json!({
        "architecture": platform.arch(),
        "os": "linux",
        "created": archive::TIMESTAMP,
        "config": {
            "Entrypoint": ["/usr/local/bin/termtrace"],
            "Env": ["PATH=/usr/local/bin"],
            "Labels": {
                "org.opencontainers.image.title": "termtrace",
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
            },
        },
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = blob(layout, "config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config,
        "layers": [layer],
    });
    let mut manifest = blob(layout, "manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["platform"] = json!({"architecture": platform.arch(), "os": "linux"});
    if platform == Platform::HOST {
        // crane and an older `docker load` read this in place of the index. It holds one platform.
        let docker = json!([{
            "Config": path_of(&config),
            "RepoTags": TAGS.map(|tag| format!("termtrace:{tag}")),
            "Layers": [path_of(&layer)],
        }]);
        put(layout, "manifest.json", docker.to_string())?;
    }
    Ok(manifest)
}

/// Not compressed, so that it is quick to import. A push compresses it.
fn layer(binary: &Path) -> Result<Vec<u8>> {
    const NOTICE: &str = "usr/share/doc/ca-certificates/copyright";
    let (stage, package) = (tempfile::tempdir()?, certificate_package()?);
    let (root, layer) = (stage.path().join("root"), stage.path().join("layer.tar"));
    copy_into(&root, binary, "usr/local/bin/termtrace")?;
    tarball::copy_licences(&root.join("usr/share/doc/termtrace"))?;
    put(&root, "etc/ssl/certs/ca-certificates.crt", certificates(&package)?)?;
    copy_into(&root, &package.join(NOTICE), NOTICE)?;
    pack(&root, &layer)?;
    Ok(fs::read(layer)?)
}

fn certificates(package: &Path) -> Result<String> {
    let folder = package.join("usr/share/ca-certificates/mozilla");
    let names = archive::names_in(&folder)?;
    ensure!(!names.is_empty(), "{} is empty", folder.display());
    names.iter().map(|name| Ok(fs::read_to_string(folder.join(name))?)).collect()
}

/// Stores `content`, and gives its descriptor.
fn blob(layout: &Path, kind: &str, content: &[u8]) -> Result<Value> {
    let descriptor = json!({
        "mediaType": format!("application/vnd.oci.image.{kind}"),
        "digest": format!("sha256:{:x}", Sha256::digest(content)),
        "size": content.len(),
    });
    put(layout, &path_of(&descriptor), content)?;
    Ok(descriptor)
}

fn path_of(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}
