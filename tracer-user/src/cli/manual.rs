//! `termtrace completions` and `termtrace man`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_mangen::Man;

use super::Cli;
use crate::Error;

pub fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "termtrace", &mut script);
    io::stdout().write_all(&script).map(|()| ExitCode::SUCCESS).map_err(Error::Output)
}

/// One page, with a section for each command.
pub fn page() -> Result<ExitCode, Error> {
    let render = || {
        let (mut page, whole) = (Vec::new(), Cli::command());
        Man::new(whole.clone()).render(&mut page)?;
        for command in whole.get_subcommands().filter(|command| !command.is_hide_set()) {
            let (mut options, name) = (Vec::new(), command.get_name());
            Man::new(command.clone()).render_options_section(&mut options)?;
            writeln!(
                page,
                ".SH \"TERMTRACE {}\"\n{}",
                name.to_uppercase(),
                command.get_about().unwrap_or_default()
            )?;
            page.extend(String::from_utf8_lossy(&options).replace(".SH ", ".SS ").bytes());
        }
        io::stdout().write_all(&page)
    };
    render().map(|()| ExitCode::SUCCESS).map_err(Error::Output)
}
