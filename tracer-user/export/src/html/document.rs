//! Puts the style, the script and the data into one file.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::entry::Entry;
use termtrace_core::model::text::printable;

const STYLE: &str =
    concat!(include_str!("page.css"), include_str!("charts.css"), include_str!("profile.css"));
const SCRIPT: &str = concat!(
    include_str!("model.js"),
    include_str!("waterfall.js"),
    include_str!("entry.js"),
    include_str!("latency.js"),
    include_str!("list.js"),
    include_str!("flame.js"),
    include_str!("workload.js"),
    include_str!("profile.js"),
    include_str!("page.js"),
);

pub fn write<'a>(
    out: &mut impl Write,
    title: &str,
    run: &Value,
    entries: impl Iterator<Item = &'a Entry>,
    workloads: &[String],
) -> io::Result<()> {
    // A line each, so that grep prints the one teardown that matches.
    let entries: Vec<String> = entries.map(script_json).collect::<io::Result<_>>()?;
    write!(
        out,
        include_str!("page.html"),
        title = printable(title).replace('&', "&amp;").replace('<', "&lt;"),
        style = STYLE,
        style_hash = hash(STYLE),
        script = SCRIPT,
        script_hash = hash(SCRIPT),
        run = script_json(run)?,
        entries = entries.join(",\n"),
        workloads = workloads.join(",\n"),
    )?;
    out.flush()
}

/// JSON that cannot end its `<script>` element, or open a comment in it.
pub fn script_json(value: &impl Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

/// How the content security policy names the one style and the one script that it allows.
fn hash(source: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(source)))
}
