//! termtrace's test labs, and the tools they are built from.

pub mod guest;
pub mod lab;
pub mod tools;
