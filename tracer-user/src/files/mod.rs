//! Refuses a command whose output would replace one of its inputs, or another of its outputs.

mod identity;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use termtrace_core::wire::recording::{ReadError, Reader};

use crate::cli::shared::{Api, Html, is_standard_output};
use crate::node;
use identity::{Identity, Stream};

#[derive(Debug, thiserror::Error)]
pub enum Clash {
    #[error("{output} is the same file as {other}, and would overwrite it: name another file")]
    SameFile { output: String, other: String },
    #[error("{0} {path} would overwrite a recording: name another file", path = .1.display())]
    OverRecording(&'static str, PathBuf),
    #[error("{0} and {1} cannot both have standard output: name a file for one")]
    StandardOutput(&'static str, &'static str),
}

/// A file, with the words for it in an error.
struct Named {
    words: String,
    identity: Option<Identity>,
}

impl Named {
    fn path(role: &str, path: &Path) -> Self {
        Self { words: format!("{role} {}", path.display()), identity: Identity::of_path(path) }
    }

    fn stream(words: &str, stream: impl Stream) -> Self {
        Self { words: words.into(), identity: Identity::of_stream(stream) }
    }

    fn must_spare<'a>(&self, others: impl IntoIterator<Item = &'a Self>) -> Result<(), Clash> {
        let is_same = |other: &&Self| self.identity.is_some() && self.identity == other.identity;
        match others.into_iter().find(is_same) {
            Some(other) => {
                Err(Clash::SameFile { output: self.words.clone(), other: other.words.clone() })
            }
            None => Ok(()),
        }
    }
}

/// The files of one command.
pub struct Files<'a> {
    /// The outputs that are no recordings, with their flags.
    results: Vec<(&'static str, &'a Path)>,
    inputs: Vec<Named>,
    outputs: Vec<Named>,
}

impl<'a> Files<'a> {
    pub fn written(html: &'a Html, record: Option<&Path>) -> Self {
        let outputs = Vec::from_iter(record.map(|path| Named::path("--record", path)));
        let files = Self { results: Vec::new(), inputs: Vec::new(), outputs };
        match html.file() {
            Some(page) => files.writing_results("--html", page),
            None => files,
        }
    }

    pub fn writing_results(mut self, flag: &'static str, path: &'a Path) -> Self {
        if !is_standard_output(path) {
            self.results.push((flag, path));
            self.outputs.push(Named::path(flag, path));
        }
        self
    }

    pub fn reading_recording(mut self, path: &Path) -> Self {
        self.inputs.push(match path.to_str() {
            Some("-") => Named::stream("the recording on standard input", io::stdin()),
            _ => Named::path("the recording", path),
        });
        self
    }

    pub fn reading_kubeconfig(mut self, api: &Api) -> Self {
        // A home folder may be on the very mount that hangs, so it is not looked at for nothing.
        if !self.outputs.is_empty() {
            let paths = api.kubeconfigs();
            self.inputs.extend(paths.iter().map(|path| Named::path("the kubeconfig", path)));
        }
        self
    }

    pub fn reading_state(mut self, folder: &Path) -> Self {
        // The folder may hold thousands of files, so it is listed only if it could be harmed.
        if !self.outputs.is_empty() {
            let paths = node::state_files(folder);
            self.inputs.extend(paths.iter().map(|path| Named::path("the flight recorder's", path)));
        }
        self
    }

    /// Touches no file.
    pub fn check(self) -> Result<(), Clash> {
        let results = Named::stream("standard output", io::stdout());
        let log = Named::stream("standard error", io::stderr());
        results.must_spare(&self.inputs)?;
        for (index, output) in self.outputs.iter().enumerate() {
            output.must_spare(self.inputs.iter().chain(&self.outputs[..index]))?;
            output.must_spare([&results, &log])?;
        }
        // In `cat F | termtrace replay - --html F`, only its content shows that F is the input.
        match self.results.into_iter().find(|(_, path)| is_a_recording(path)) {
            Some((flag, path)) => Err(Clash::OverRecording(flag, path.into())),
            None => Ok(()),
        }
    }
}

fn is_a_recording(path: &Path) -> bool {
    let read = || File::open(path).map_err(ReadError::from).and_then(Reader::new);
    path.is_file()
        && matches!(read(), Ok(_) | Err(ReadError::Newer { .. } | ReadError::Damaged { .. }))
}
