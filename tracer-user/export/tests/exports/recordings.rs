//! The core's recordings of real runs, replayed.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use termtrace_core::holds::{Held, Inquiry};
use termtrace_core::model::report::Report;
use termtrace_core::teardown::{Engine, Output};
use termtrace_core::wire::recording::Reader;

/// `None` for a recording of a question to the API server.
pub fn reports(recording: impl Read + Send + 'static) -> Option<Vec<Report>> {
    let mut reader = Reader::new(recording).unwrap();
    if reader.settings.question.is_some() {
        return None;
    }
    let (mut engine, mut output) = (Engine::new(reader.settings.for_the_core()), Output::default());
    while let Some(observation) = reader.read().unwrap() {
        engine.observe(&observation, &mut output);
    }
    Some(output.reports)
}

/// Each with its path. They are replayed once for all the tests.
pub static ALL: LazyLock<Vec<(String, Vec<Report>)>> = LazyLock::new(|| {
    let replay =
        |path: PathBuf| Some((path.display().to_string(), reports(File::open(path).unwrap())?));
    files().filter_map(replay).collect()
});

/// What the questions to the API server have found.
pub fn held() -> impl Iterator<Item = Held> {
    let found = files().filter_map(|path| {
        let mut reader = Reader::new(File::open(path).unwrap()).unwrap();
        let question = reader.settings.question.clone()?;
        let mut inquiry = Inquiry::new(question, reader.settings.stuck_after_ns);
        while let Some(observation) = reader.read().unwrap() {
            inquiry.observe(observation);
        }
        Some(inquiry.conclude().ok()?.held)
    });
    found.flatten()
}

fn files() -> impl Iterator<Item = PathBuf> {
    let paths_in = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let suites = paths_in(Path::new(env!("CARGO_MANIFEST_DIR")).join("../core/tests/recordings"));
    let files = suites.filter(|path| path.is_dir()).flat_map(paths_in);
    files.filter(|path| path.extension().is_some_and(|end| end == "gz"))
}
