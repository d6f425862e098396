//! The two formats that leave termtrace and come back: the JSON output, and recordings.

pub mod event;
pub mod forecast;
mod from_report;
mod line;
pub mod profile;
pub mod recording;
mod runbook;
#[cfg(test)]
mod tests;
mod values;
pub mod words;

pub use line::{
    Blame, Check, CheckItem, CheckStatus, Explanation, Line, Ready, Status, Step, Stuck, Teardown,
    Wait,
};
pub use runbook::{NoSuchCause, Runbook, cause_named};
pub use values::{Milliseconds, Name, Timestamp};
