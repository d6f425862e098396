//! Fetches, caches and runs the programs that the labs need.

mod cache;
mod conda;
mod debian;
mod kubernetes;
mod pprof;
mod process;
mod rust;

pub use cache::{cache_dir, cached};
pub use conda::conda;
pub use debian::{Apt, apt_install, debian, host_suite};
pub use kubernetes::kubernetes;
pub use pprof::pprof;
pub use process::{
    as_root, copy_into, is_root, libraries, run, show, sibling, which, write_script,
};
pub use rust::{cargo, rust_source};
