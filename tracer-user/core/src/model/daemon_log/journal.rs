//! The journal's export format, as `journalctl --output=export` writes it.

use std::io::{self, BufRead, Read};

use crate::model::time::Nanos;

/// journald splits a longer line than 48 KiB, unless it is configured not to.
const LONGEST_FIELD: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub cursor: Vec<u8>,
    pub received: Nanos,
    pub message: Vec<u8>,
    /// The message is the start of a line that was too long, and the next one goes on with it.
    pub is_split: bool,
}

/// Reads one entry, or nothing at the end of the output.
pub fn next_entry(output: &mut impl BufRead) -> io::Result<Option<Entry>> {
    let mut entry = Entry::default();
    let mut line = Vec::new();
    loop {
        line.clear();
        if output.by_ref().take(LONGEST_FIELD).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
        let field = line.strip_suffix(b"\n").ok_or(io::ErrorKind::InvalidData)?;
        if field.is_empty() {
            return Ok(Some(entry));
        }
        let (name, value) = match field.iter().position(|byte| *byte == b'=') {
            Some(at) => (&field[..at], field[at + 1..].to_vec()),
            None => (field, binary_value(output)?),
        };
        match name {
            b"__CURSOR" => entry.cursor = value,
            b"__MONOTONIC_TIMESTAMP" => {
                let micros: u64 = String::from_utf8_lossy(&value).parse().unwrap_or_default();
                entry.received = micros.saturating_mul(1000);
            }
            b"MESSAGE" => entry.message = value,
            b"_LINE_BREAK" => entry.is_split = value == b"line-max",
            _ => {}
        }
    }
}

/// A value that is not plain text has its length before it, and a newline after it.
fn binary_value(output: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    output.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    if length > LONGEST_FIELD {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut value = vec![0; length as usize + 1];
    output.read_exact(&mut value)?;
    value.pop();
    Ok(value)
}
