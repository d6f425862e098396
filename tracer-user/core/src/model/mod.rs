//! The data that flows between the crates: observations into the core, reports out of it.

pub mod answer;
pub mod api;
pub mod cause;
pub mod daemon_log;
pub mod diagnosis;
pub mod error_text;
pub mod evidence;
pub mod finalizer;
pub mod health;
pub mod hook;
pub mod identity;
pub mod inquiry;
pub mod kernel_functions;
pub mod kubelet_work;
pub mod messages;
pub mod names;
pub mod node;
pub mod objects;
pub mod observation;
pub mod outlook;
pub mod policy;
pub mod report;
pub mod runtime;
pub mod sample;
pub mod selector;
pub mod signals;
pub mod text;
pub mod time;
pub mod waits;

pub type Pid = u32;

pub const SIGKILL: u32 = 9;
pub const SIGTERM: u32 = 15;
