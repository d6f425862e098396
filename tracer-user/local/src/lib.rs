//! What termtrace needs of the computer that it runs on, whether that is a node or a laptop.
//!
//! This crate is internal to termtrace, and is no stable interface.

pub mod recordings;
pub mod signals;
pub mod state_folder;

use std::fs::{File, OpenOptions};

/// Options that create a file for writing. Only its owner may read it, as it names a node's pods
/// and processes. On Windows it inherits its folder's permissions.
pub fn private_file() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options
}
