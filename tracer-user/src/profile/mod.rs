//! `termtrace profile`, and the half of the plugin's that shows what the nodes have sent.

mod recordings;

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::process::ExitCode;

use termtrace_core::model::answer::Gap;
use termtrace_core::model::time::{human, nanos};
use termtrace_core::profile::Profiler;
use termtrace_core::wire::profile::Profile;
use termtrace_export::console::Console;
use termtrace_export::stacks;

use crate::Error;
use crate::cli::commands;
use crate::cli::shared::{Api, Html, is_standard_output};
use crate::files::{Clash, Files};
use crate::output_file::OutputFile;
use crate::page::with_page;
use recordings::Reading;

const TITLE: &str = "Where teardown time goes";

type WriteStacks = fn(&mut dyn Write, &[Profile]) -> io::Result<()>;

/// The teardowns that have been added up, and what could not be.
#[derive(Default)]
pub struct Gathered {
    pub profiler: Profiler,
    pub gaps: Vec<Gap>,
    /// It comes after the results, which are those of all that could be read.
    pub failure: Option<Error>,
}

pub fn run(args: commands::Profile, console: Console) -> Result<ExitCode, Error> {
    let commands::Profile { profiling, state_dir, remote } = args;
    let mut files = files(&profiling);
    if profiling.files.is_empty() {
        files = files.reading_state(&state_dir);
    }
    files.check()?;
    show(&profiling, console, remote, || {
        let reading = Reading::new(&profiling);
        if profiling.files.is_empty() {
            reading.flight_recorder(&state_dir)
        } else {
            reading.named(&profiling.files)
        }
    })
}

/// For the plugin, which asks the nodes unless it is given recordings.
pub fn run_across_nodes(
    profiling: &commands::Profiling,
    api: &Api,
    console: Console,
    ask: impl FnOnce() -> Result<Gathered, Error>,
) -> Result<ExitCode, Error> {
    files(profiling).reading_kubeconfig(api).check()?;
    if profiling.files.is_empty() {
        return show(profiling, console, false, ask);
    }
    show(profiling, console, false, || Reading::new(profiling).named(&profiling.files))
}

fn files(profiling: &commands::Profiling) -> Files<'_> {
    let mut files = Files::written(&profiling.html, None);
    for (flag, path, _) in stack_outputs(profiling) {
        files = files.writing_results(flag, path);
    }
    for path in &profiling.files {
        files = files.reading_recording(path);
    }
    files
}

fn stack_outputs(
    profiling: &commands::Profiling,
) -> impl Iterator<Item = (&'static str, &Path, WriteStacks)> {
    let all: [(_, _, WriteStacks); 2] = [
        ("--pprof", &profiling.pprof, stacks::write_pprof),
        ("--folded", &profiling.folded, stacks::write_folded),
    ];
    all.into_iter().filter_map(|(flag, path, write)| Some((flag, path.as_deref()?, write)))
}

/// `is_for_plugin` adds what it takes to merge the profiles with those of other nodes.
fn show(
    profiling: &commands::Profiling,
    mut console: Console,
    is_for_plugin: bool,
    gather: impl FnOnce() -> Result<Gathered, Error>,
) -> Result<ExitCode, Error> {
    let html: &Html = &profiling.html;
    let mut on_standard_output = html.is_for_standard_output().then_some("--html");
    let mut outputs = Vec::new();
    for (flag, path, write) in stack_outputs(profiling) {
        let mut file = None;
        if !is_standard_output(path) {
            file = Some(OutputFile::open(path).map_err(|error| Error::stacks(path, error))?);
        } else if let Some(other) = on_standard_output.replace(flag) {
            return Err(Clash::StandardOutput(other, flag).into());
        } else {
            console = console.silent();
        }
        outputs.push((path, file, write));
    }
    with_page(console, html.clone(), TITLE, |console| {
        let Gathered { profiler, gaps, failure } = gather()?;
        let profiles = if is_for_plugin { profiler.mergeable() } else { profiler.profiles() };
        for (path, file, write) in outputs {
            match file {
                Some(file) => save(file, write, &profiles).map_err(|it| Error::stacks(path, it))?,
                None => write(&mut io::stdout(), &profiles).map_err(Error::Output)?,
            }
        }
        let is_whole = gaps.is_empty() && failure.is_none();
        let otherwise = no_teardown(profiling, is_whole);
        console.show_profiles(profiles, gaps, &otherwise).map_err(Error::Output)?;
        failure.map_or(Ok(ExitCode::SUCCESS), Err)
    })
}

/// It names each thing that may have hidden one.
fn no_teardown(profiling: &commands::Profiling, is_whole: bool) -> String {
    let mut text = String::from("No teardown was seen");
    if let Some(namespace) = &profiling.namespace {
        text += &format!(" in namespace {namespace}");
    }
    if let Some(age) = profiling.since {
        text += &format!(" within the last {}", human(nanos(age)));
    }
    text + if is_whole { "." } else { ", but not everything could be read." }
}

fn save(file: OutputFile, write: WriteStacks, profiles: &[Profile]) -> io::Result<()> {
    let mut out = BufWriter::new(file.emptied()?);
    write(&mut out, profiles)?;
    out.flush()
}
