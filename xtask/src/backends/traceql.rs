//! Grafana's grammar of TraceQL. Tempo itself is in neither Debian nor conda-forge.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::tools::{apt_install, cached, run, which};

const PACKAGES: [&str; 3] =
    ["@grafana/lezer-traceql@1.0.0", "@lezer/lr@1.4.14", "@lezer/common@1.5.7"];

/// The folder whose `node_modules` holds the grammar.
pub fn prepare() -> Result<PathBuf> {
    if which("node").is_err() {
        apt_install(&["nodejs"])?;
    }
    cached("lezer-traceql-1.0.0", |dir| {
        if which("npm").is_err() {
            apt_install(&["npm"])?;
        }
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"]);
        run(npm.arg(dir).args(PACKAGES)).map(drop)
    })
}

/// Those of `queries` that do not parse.
pub fn malformed(queries: &[String]) -> Result<Vec<String>> {
    let mut node = Command::new("node");
    node.current_dir(prepare()?).args(["--eval", include_str!("traceql.cjs"), "--"]).args(queries);
    Ok(run(&mut node)?.lines().map(str::to_owned).collect())
}
