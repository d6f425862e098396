//! Writes recordings to files.

use std::io;
use std::path::Path;

use termtrace_core::model::observation::{Event, Observation};
use termtrace_core::wire::recording::{RunSettings, Writer};

use crate::private_file;

pub fn create(path: &Path, settings: &RunSettings) -> io::Result<Writer> {
    Writer::new(private_file().truncate(true).open(path)?, &path.to_string_lossy(), settings)
}

/// Writes a recording that ends with its last observation.
pub fn save<'a>(
    path: &Path,
    settings: &RunSettings,
    observations: impl IntoIterator<Item = &'a Observation>,
) -> io::Result<()> {
    let (mut writer, mut at) = (create(path, settings)?, 0);
    for observation in observations {
        at = observation.at.max(at);
        writer.write(observation)?;
    }
    writer.write(&Observation { at, event: Event::End })?;
    writer.flush()
}
