//! The parts of a diagnosis in plain words, so that the text, the page, spans and Events agree.
//!
//! A newer agent may send a word that is unknown here, which is shown as it came. Nothing here is
//! printable yet.

use crate::model::answer::{Command, Culprit, Link, Quote};

/// Such as `process net-agent (pid 812)` or `cgroup /kubepods/pod1/housekeeping`.
pub fn culprit(culprit: &Culprit) -> String {
    let Culprit { kind, name, pid, path, object } = culprit;
    if let Some(object) = object {
        return object.to_string();
    }
    // It is a finalizer, a webhook or a policy, and the summary says which.
    if kind == "object" {
        return name.clone();
    }
    if culprit.is_node() {
        return format!("the node, which is short of {name}");
    }
    let pid = pid.map_or(String::new(), |pid| format!(" (pid {pid})"));
    match path {
        // The name of these is only the end of the path.
        Some(path) if kind == "file" || kind == "cgroup" => format!("{kind} {path}{pid}"),
        Some(path) => format!("{kind} {name}{pid} at {path}"),
        None => format!("{kind} {name}{pid}"),
    }
}

/// Such as `calico (pid 9041) waits on the unix socket /run/agent.sock`.
pub fn link(link: &Link) -> String {
    let who = name(link);
    match (link.state.as_deref().map(state), wait(link)) {
        (Some(state), Some(wait)) => format!("{who} {state}, and {wait}"),
        (Some(what), None) | (None, Some(what)) => format!("{who} {what}"),
        (None, None) => who,
    }
}

/// A chain on one line. Only its end is told in full, and a long one loses its middle.
pub fn short_chain(chain: &[Link]) -> Option<String> {
    const MOST_BEFORE_THE_END: usize = 3;
    let (end, waiting) = chain.split_last()?;
    let mut links: Vec<String> = waiting.iter().map(name).collect();
    if links.len() > MOST_BEFORE_THE_END {
        links.splice(1..links.len() - 1, ["...".to_owned()]);
    }
    links.push(link(end));
    Some(links.join(" -> "))
}

fn name(link: &Link) -> String {
    if let Some(object) = &link.object {
        return object.to_string();
    }
    match link.pid {
        0 => link.name.clone(),
        pid => format!("{} (pid {pid})", link.name),
    }
}

fn wait(link: &Link) -> Option<String> {
    let Some(kind) = link.waits_for.as_deref() else {
        return link.on.as_ref().map(|on| format!("waits on {on}"));
    };
    let (unnamed, before_name) = match kind {
        "child" => ("for its child", "for its child"),
        "shim" => ("for the shim", "for the shim on"),
        "pipe" => ("on a pipe", "on the pipe"),
        "unix-socket" => ("on a unix socket", "on the unix socket"),
        "tcp" => ("on a TCP connection", "on a TCP connection to"),
        "file-lock" => ("for a file lock", "for a lock on"),
        "fuse" => ("on a FUSE mount", "on the FUSE mount"),
        "network-filesystem" => ("on a network file system", "on the network file system"),
        "disk" => ("for a disk", "for the disk of"),
        "driver" => ("in a driver", "in the driver"),
        "tracer" => ("for its debugger", "for its debugger"),
        "fanotify" => ("for a fanotify listener", "for a fanotify listener to allow"),
        "content" => ("for an object in it", "for its content"),
        "dependent" => ("for an object that it owns", "for its dependent"),
        "instance" => ("for an object of its kind", "for its instance"),
        "pod" => ("for a pod", "for the pod"),
        "claim" => ("for its claim", "for the claim"),
        "attachment" => ("for its attachment", "for the attachment"),
        "api" => ("for an API", "for the API"),
        "node" => ("for its node", "for node"),
        "finalizer" => ("for a finalizer", "for the removal of"),
        "admission" => ("for admission", "for admission by"),
        newer => {
            let on = link.on.as_ref().map_or(String::new(), |on| format!(" on {on}"));
            return Some(format!("waits for {newer}{on}"));
        }
    };
    Some(match &link.on {
        Some(on) => format!("waits {before_name} {on}"),
        None => format!("waits {unnamed}"),
    })
}

fn state(state: &str) -> String {
    let words = match state {
        "asleep" => "is asleep on a timer",
        "dumping-core" => "is dumping core",
        "busy" => "is busy on the CPU",
        "throttled" => "is throttled by its cgroup's limit",
        "starved" => "is ready to run and gets no CPU",
        "freeing-memory" => "is having its memory freed",
        "writeback" => "waits for writeback",
        "at-limit" => "has reached a limit",
        "blocked" => "is blocked in the kernel",
        "ignores-signal" => "ignores the stop signal",
        "not-signalled" => "never got the stop signal",
        "not-deleted" => "has not been deleted",
        "not-ready" => "is not ready",
        "unread" => "was not followed further",
        // Such as `stopped`, `frozen`, `idle` and `deadlocked`.
        plain => return format!("is {plain}"),
    };
    words.into()
}

/// Such as `containerd says: no space left on device`.
pub fn quote(quote: &Quote) -> String {
    format!("{} says: {}", quote.from, quote.text)
}

/// Whether a line of evidence adds nothing to a quote but a few words on who said it.
pub fn repeats_a_quote(evidence: &str, quotes: &[Quote]) -> bool {
    const MOST_WORDS_OF_ATTRIBUTION: usize = 5;
    for quote in quotes.iter().filter(|quote| !quote.text.is_empty()) {
        let Some((before, after)) = evidence.split_once(&quote.text) else { continue };
        // A number, such as a count of attempts, is a fact of its own.
        let is_attribution = before.split_whitespace().count() <= MOST_WORDS_OF_ATTRIBUTION
            && !before.contains(|character: char| character.is_ascii_digit());
        if is_attribution && !after.contains(char::is_alphanumeric) {
            return true;
        }
    }
    false
}

/// Such as `loses nothing`.
pub fn loss(command: &Command) -> String {
    format!("loses {}", command.loses.as_deref().unwrap_or("nothing"))
}

/// What it loses is a shell comment, so that the whole can be pasted and the warning goes with it.
pub fn command(command: &Command) -> String {
    format!("{}  # {}", command.run, loss(command))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evidence_repeats_a_quote_only_if_it_adds_no_fact() {
        let quotes = [Quote { from: "shim".into(), text: "device busy".into() }, Quote::default()];
        for (evidence, repeats) in [
            ("device busy", true),
            ("the shim says: \"device busy\"", true),
            ("Delete failed 7 times: device busy", false),
            ("device busy, since sleep holds it", false),
            ("no process is left", false),
        ] {
            assert_eq!(repeats_a_quote(evidence, &quotes), repeats, "{evidence}");
        }
    }

    #[test]
    fn a_long_chain_keeps_its_owner_and_its_end() {
        let link = |pid| Link { name: "sh".into(), pid, ..Link::default() };
        let mut chain: Vec<Link> = (1..=6).map(link).collect();
        chain[5].state = Some("stopped".into());
        assert_eq!(
            short_chain(&chain).unwrap(),
            "sh (pid 1) -> ... -> sh (pid 5) -> sh (pid 6) is stopped"
        );
        assert_eq!(short_chain(&[]), None);
    }
}
