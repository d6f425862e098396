//! Runs a test executable on another kernel.

/// Set in a guest, to the name of its kernel.
const GUEST_VARIABLE: &str = "TERMTRACE_GUEST";

/// Whether this process runs in a guest, where it may wedge the whole machine.
pub fn in_guest() -> bool {
    std::env::var_os(GUEST_VARIABLE).is_some()
}
