//! The real binary and probes, against real containerd and runc. Each test has a lab of its own.

mod causes;
mod lab;
