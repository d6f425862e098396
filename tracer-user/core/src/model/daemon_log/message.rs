//! Takes a line apart, in any of the formats that the daemons write.
//!
//! Every format is matched from the line's first byte. Searching a line for a message would also
//! find one that a workload has put in a command, which the daemon then quotes.

use serde_json::{Map, Value};

use super::stamp::Stamp;
use super::syntax;

/// One message, whatever its format was.
#[derive(Debug)]
pub struct Message {
    pub stamp: Stamp,
    pub text: String,
    fields: Vec<(String, String)>,
}

impl Message {
    pub fn parse(line: &str) -> Option<Self> {
        if line.starts_with('{') {
            return Self::of_json(line);
        }
        if line.starts_with("time=") {
            return Self::of_fields(syntax::pairs(line));
        }
        Self::of_klog(line)
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        let (_, value) = self.fields.iter().find(|(key, _)| key == name)?;
        Some(value)
    }

    fn of_json(line: &str) -> Option<Self> {
        let object: Map<String, Value> = serde_json::from_str(line).ok()?;
        let as_text = |(key, value)| match value {
            Value::String(text) => (key, text),
            other => (key, other.to_string()),
        };
        Self::of_fields(object.into_iter().map(as_text).collect())
    }

    fn of_fields(fields: Vec<(String, String)>) -> Option<Self> {
        let mut message = Self { stamp: Stamp::Missing, text: String::new(), fields };
        message.text = message.field("msg")?.to_owned();
        if let Some(time) = message.field("time") {
            message.stamp = Stamp::of_text(time);
        } else if let Some(number) = message.field("ts") {
            message.stamp = Stamp::of_number(number);
        }
        Some(message)
    }

    /// Such as `E1227 07:05:09.123456    812 pod_workers.go:1324] "Text" key="value"`.
    fn of_klog(line: &str) -> Option<Self> {
        let (header, body) = line.strip_prefix(['I', 'W', 'E'])?.split_once("] ")?;
        let stamp = Stamp::of_klog(header.get(..20)?)?;
        match syntax::quoted(body) {
            Some((text, rest)) => Some(Self { stamp, text, fields: syntax::pairs(rest) }),
            None => Some(Self { stamp, text: body.to_owned(), fields: Vec::new() }),
        }
    }
}

/// The daemon's own line, without what syslog or `talosctl` has put before it.
pub fn without_prefix(line: &str) -> &str {
    let Some((prefix, rest)) = line.split_once(": ") else { return line };
    // An indented line continues a message, and its text may be a workload's.
    if line.starts_with(char::is_whitespace) {
        return line;
    }
    let words: Vec<&str> = prefix.split_ascii_whitespace().take(6).collect();
    let is_prefix = match words[..] {
        [address] => address.parse::<std::net::IpAddr>().is_ok(),
        [time, _host, _program] => time.parse::<jiff::Timestamp>().is_ok(),
        [month, day, time, _host, _program] => {
            month.len() == 3 && day.parse::<u8>().is_ok() && time.split(':').count() == 3
        }
        _ => false,
    };
    if is_prefix { rest } else { line }
}

/// k0s logs each line of the daemons that it supervises as a message of its own. This gives the
/// daemon's name and its line.
pub fn supervised(line: &str) -> Option<(String, String)> {
    if !line.starts_with("time=") || !line.contains(" component=") {
        return None;
    }
    let outer = Message::parse(line)?;
    Some((outer.field("component")?.to_owned(), outer.text))
}
