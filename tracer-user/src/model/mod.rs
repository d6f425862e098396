//! The data that flows between the modules: observations into the core, reports out of it.

pub mod api;
pub mod cause;
pub mod error_text;
pub mod evidence;
pub mod identity;
pub mod observation;
pub mod report;
pub mod time;

pub type Pid = u32;

pub const SIGKILL: u32 = 9;
