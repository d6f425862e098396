//! Reads one log, line by line, and joins the messages that klog spreads over several.

use memchr::memmem::Finder;

use super::message::{self, Message};
use super::{Clock, Found, LogEntry, Said, containerd, crio, kubelet};
use crate::model::time::Nanos;

/// The rest of a longer message is left out.
const LONGEST_MESSAGE: usize = 64 << 10;

/// The lines that follow a failed `umount`'s error, in this order.
const UMOUNT_ARGUMENTS: &str = "Unmounting arguments: ";
const UMOUNT_OUTPUT: &str = "Output: ";

/// Whose log it is. A message in another's words is not believed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Writer {
    /// containerd or CRI-O.
    Runtime,
    Kubelet,
}

/// A message that may go on in the next line.
struct Pending {
    text: String,
    received: Option<Nanos>,
}

pub struct Parser {
    writer: Writer,
    clock: Clock,
    marks: Vec<Finder<'static>>,
    pending: Option<Pending>,
}

impl Parser {
    pub fn new(writer: Writer, clock: Clock) -> Self {
        let marks = match writer {
            Writer::Runtime => [containerd::MARKS, crio::MARKS].concat(),
            Writer::Kubelet => kubelet::MARKS.to_vec(),
        };
        Self { writer, clock, marks: marks.into_iter().map(Finder::new).collect(), pending: None }
    }

    /// Takes the next line, and gives what the message before it has told. `received` is the
    /// journal's time for the line.
    pub fn feed(&mut self, line: &[u8], received: Option<Nanos>) -> Vec<Found> {
        // Most lines end here, at the cost of a few searches.
        let is_marked = self.marks.iter().any(|mark| mark.find(line).is_some());
        if !is_marked && self.pending.is_none() {
            return Vec::new();
        }
        let Some(line) = self.own_line(&String::from_utf8_lossy(line)) else { return Vec::new() };
        if let Some(pending) = &mut self.pending
            && continues(&pending.text, &line)
        {
            if pending.text.len() + line.len() < LONGEST_MESSAGE {
                pending.text.push('\n');
                pending.text.push_str(&line);
            }
            return Vec::new();
        }
        let found = self.finish();
        if is_marked && line.len() <= LONGEST_MESSAGE {
            self.pending = Some(Pending { text: line, received });
        }
        found
    }

    /// What the last message has told.
    pub fn finish(&mut self) -> Vec<Found> {
        let Some(pending) = self.pending.take() else { return Vec::new() };
        let Some(message) = Message::parse(&pending.text) else { return Vec::new() };
        let Some(at) = self.clock.date(message.stamp, pending.received) else { return Vec::new() };
        let entry = |from: &str, about: &str, says: Said| {
            Found::Entry(LogEntry { at, from: from.into(), about: about.into(), says })
        };
        if self.writer == Writer::Kubelet {
            let Some((uid, said)) = kubelet::read(&message) else { return Vec::new() };
            return said.into_iter().map(|says| entry("kubelet", &uid, says)).collect();
        }
        if let Some((id, says)) = containerd::read(&message) {
            return vec![entry("containerd", id, says)];
        }
        if let Some((id, says)) = crio::read(&message) {
            return vec![entry("crio", id, says)];
        }
        containerd::creation(&message).or_else(|| crio::creation(&message)).into_iter().collect()
    }

    /// The line as the daemon wrote it. `None` if another one of the same supervisor did.
    fn own_line(&self, line: &str) -> Option<String> {
        let line = message::without_prefix(line.trim_end_matches(['\n', '\r']));
        let Some((component, inner)) = message::supervised(line) else { return Some(line.into()) };
        match (component.as_str(), self.writer) {
            ("containerd", Writer::Runtime) | ("kubelet", Writer::Kubelet) => Some(inner),
            _ => None,
        }
    }
}

fn continues(message: &str, line: &str) -> bool {
    let last = message.rsplit('\n').next().unwrap_or_default();
    if last.ends_with("=<") || last.starts_with('\t') {
        return line.starts_with('\t') || line.starts_with(" >");
    }
    if last.starts_with(UMOUNT_ARGUMENTS) {
        return line.starts_with(UMOUNT_OUTPUT);
    }
    last.contains("unmount failed: ") && line.starts_with(UMOUNT_ARGUMENTS)
}
