//! Writes names into the commands that a remedy suggests.

/// A word that is safe to paste into a shell. A workload names its own cgroups and mounts.
pub fn quoted(word: &str) -> String {
    if !word.chars().any(char::is_control) {
        return shlex::try_quote(word).map_or_else(|_| "''".into(), Into::into);
    }
    // A terminal would act on a control character even inside quotes.
    let escaped: String = word
        .bytes()
        .map(|byte| match byte {
            b' '..=b'~' if byte != b'\'' && byte != b'\\' => char::from(byte).to_string(),
            _ => format!("\\x{byte:02x}"),
        })
        .collect();
    format!("$'{escaped}'")
}

pub fn all_quoted(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(clippy::disallowed_types, reason = "only a real shell can tell")]
    fn a_shell_reads_a_quoted_name_back_unchanged() {
        for name in ["/plain/path", "a b", "$(id)`id`;x", "it's", "new\nline\u{1b}[2J'\\", "é"] {
            let word = quoted(name);
            assert!(!word.chars().any(char::is_control), "{word}");
            let echoed = std::process::Command::new("bash")
                .args(["-c", &format!("printf %s {word}")])
                .output()
                .unwrap();
            assert_eq!(String::from_utf8(echoed.stdout).unwrap(), name);
        }
    }
}
