//! Text that is shown to people, some of which a pod has chosen.

use std::fmt::Write;

/// Makes a pod's text harmless: a terminal acts on control characters and on direction overrides.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let changes_direction =
            matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || changes_direction {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Such as `1 worker` or `3 workers`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn hex(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        let _ = write!(text, "{byte:02x}");
    }
    text
}

/// Where in a teardown something is, such as `delete (container compute)`.
pub fn place(step: &str, container: Option<&str>, is_sandbox: bool) -> String {
    let place = match container {
        Some(_) if is_sandbox => format!("{step} (sandbox)"),
        Some(name) => format!("{step} (container {name})"),
        None => step.to_owned(),
    };
    printable(&place)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_text_cannot_drive_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }
}
