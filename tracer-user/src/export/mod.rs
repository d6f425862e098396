//! The shapes that reports take: text, JSON, OpenTelemetry and recordings.

pub mod html;
pub mod json;
pub mod metrics;
pub mod otlp;
pub mod prometheus;
pub mod recording;
pub mod summary;
pub mod text;

use std::fmt::Write;
use std::time::SystemTime;

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
