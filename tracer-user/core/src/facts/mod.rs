//! What is known to have happened to each pod and container, with the time of each fact.
//!
//! Facts are the same for every runtime. `runtime` derives them from events, and `infer` from the
//! node's present state. Steps are never stored: `steps` derives them from the facts on each tick.

mod activity;
mod api;
pub mod casualties;
mod container;
mod coverage;
mod exit;
pub mod infer;
mod logged;
mod mark;
mod pod;
mod remains;
mod stop;

pub use activity::{Calls, Exchange, Run, Runs};
pub use api::{ApiFacts, DeletionRequest, LEAST_GRACE};
pub use container::Container;
pub use coverage::Coverage;
pub use exit::Record;
pub use logged::LoggedStop;
pub use mark::{Mark, earliest};
pub use pod::{Pod, Shim};
pub use remains::Presence;
pub use stop::{REQUEST_TIMEOUT, StopRequest};
