//! Refreshes the recordings that the core's tests replay, and the output that is expected of them.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use xtask::tools::cache_dir;

use crate::{announce, cargo, show, test, workspace};

const FIXTURES: &str = "tracer-user/core/tests/recordings";
const HEADER_START: &str = r#"{"format":"termtrace-recording""#;
/// A recording names the lab's programs by their paths in this machine's cache and checkout.
const NEUTRAL_CACHE: &str = "/cache";
const NEUTRAL_TARGET: &str = "/target";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    tests: test::Selection,
    /// Run no scenario: only write the expected output of the recordings as they are, and the JSON Schema
    #[arg(long, conflicts_with_all = ["suite", "from"])]
    expected: bool,
    /// Run no scenario: take what a passing run left in the folder that TERMTRACE_KEEP_RECORDINGS named
    #[arg(long, value_name = "DIR", conflicts_with = "suite")]
    from: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    if let Some(kept) = &args.from {
        import(kept, false)?;
    } else if !args.expected {
        let kept = tempfile::tempdir_in(workspace().join("target"))?;
        test::run_scenarios(&args.tests, kept.path())?;
        import(kept.path(), args.tests.takes_whole_suites())?;
    }
    announce("Writing the expected output");
    let update = [
        "test",
        "--locked",
        "--package=termtrace-core",
        "--",
        "expected_output",
        "published_schema",
    ];
    show(cargo(&update).env("TERMTRACE_UPDATE_EXPECTED", "1"))?;
    announce("Read the change before you commit it: git diff");
    Ok(())
}

/// `kept` has a folder for each suite. After a whole suite, its other fixtures are of tests that have gone.
fn import(kept: &Path, suites_are_whole: bool) -> Result<()> {
    let mut count = 0;
    for suite in fs::read_dir(kept).with_context(|| format!("reading {}", kept.display()))? {
        let suite = suite?;
        let folder = workspace().join(FIXTURES).join(suite.file_name());
        if suites_are_whole && folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(&folder)?;
        for recording in fs::read_dir(suite.path())? {
            let recording = recording?;
            let text = read(&recording.path())?;
            // Some tests damage a state folder on purpose, and some pods never have a teardown.
            if text.starts_with(HEADER_START) && text.lines().count() > 2 {
                let name = format!("{}.jsonl.gz", recording.file_name().display());
                let text = text
                    .replace(&*cache_dir().to_string_lossy(), NEUTRAL_CACHE)
                    .replace(&*workspace().join("target").to_string_lossy(), NEUTRAL_TARGET);
                write(&folder.join(name), &text)?;
                count += 1;
            }
        }
    }
    ensure!(count > 0, "{} holds no recording", kept.display());
    announce(&format!("Put {count} recordings in {FIXTURES}"));
    Ok(())
}

fn read(path: &Path) -> Result<String> {
    const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
    let mut bytes = fs::read(path)?;
    if bytes.starts_with(GZIP_MAGIC) {
        let compressed = std::mem::take(&mut bytes);
        // One that a test has cut short still gives what it holds.
        let _ = MultiGzDecoder::new(&compressed[..]).read_to_end(&mut bytes);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn write(path: &Path, text: &str) -> Result<()> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(text.as_bytes())?;
    Ok(fs::write(path, encoder.finish()?)?)
}
