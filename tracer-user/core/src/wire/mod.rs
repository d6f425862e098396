//! The two formats that leave termtrace and come back: the JSON output, and recordings.

mod from_report;
mod line;
pub mod recording;
#[cfg(test)]
mod tests;
mod values;

pub use line::{Blame, Check, CheckItem, CheckStatus, Line, Ready, Status, Step, Stuck, Teardown};
pub use values::{Milliseconds, Name, Timestamp};
