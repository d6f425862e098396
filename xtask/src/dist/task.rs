//! `cargo xtask dist`.

use std::fs;

use anyhow::Result;
use xtask::dist::{self, chart};

use crate::announce;

#[derive(clap::Args)]
pub struct Args {
    /// Only make deploy/termtrace.yaml again, from the chart
    #[arg(long)]
    manifest: bool,
}

pub fn run(args: Args) -> Result<()> {
    if args.manifest {
        return Ok(fs::write(chart::manifest_path(), chart::manifest()?)?);
    }
    announce("Building the packages");
    dist::build()?;
    announce(&format!("They are in {}", dist::folder().display()));
    print!("{}", fs::read_to_string(dist::folder().join(dist::CHECKSUMS))?);
    Ok(())
}
