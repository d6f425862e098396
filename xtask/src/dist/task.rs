//! `cargo xtask dist`.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use xtask::dist::{self, Platform, chart};

use crate::announce;

#[derive(clap::Args)]
pub struct Args {
    /// Such as windows-amd64, or darwin-arm64=FILE for a binary that was built elsewhere; may be
    /// repeated. This machine's is always packed
    #[arg(long, value_name = "NAME[=FILE]", value_parser = choice, default_values = ["linux-amd64", "linux-arm64"])]
    platform: Vec<(Platform, Option<PathBuf>)>,
    /// Where you will serve the packages, for krew's manifest
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Only make deploy/termtrace.yaml again, from the chart
    #[arg(long, exclusive = true)]
    manifest: bool,
}

fn choice(text: &str) -> Result<(Platform, Option<PathBuf>)> {
    Ok(match text.split_once('=') {
        Some((name, file)) => (name.parse()?, Some(file.into())),
        None => (text.parse()?, None),
    })
}

pub fn run(args: Args) -> Result<()> {
    if args.manifest {
        return Ok(fs::write(chart::manifest_path(), chart::manifest()?)?);
    }
    announce("Building the packages");
    dist::build_from(args.platform, args.base_url.as_deref())?;
    announce(&format!("They are in {}", dist::folder().display()));
    print!("{}", fs::read_to_string(dist::folder().join(dist::CHECKSUMS))?);
    Ok(())
}
