//! Takes out of a text whatever has the shape of a credential, and leaves the words around it.
//!
//! A plugin's or a driver's error is free text, so this goes by shape: it cannot know a secret
//! that is printed as a plain word with nothing to mark it.

use std::ops::Range;

pub const MARK: &str = "(withheld)";

/// A name that ends in one of these has a secret for its value.
const SECRET_NAMES: &[&str] = &[
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "secrets",
    "sig",
    "signature",
    "token",
];

/// All that follows one of these is a command line, an environment or a key.
const BEFORE_THE_REST: &[&str] = &[
    "-----BEGIN",
    "Mounting arguments:",
    "Mounting command:",
    "env:",
    "Env:",
    "environment:",
    "mount options",
    "mountOptions",
    "mount_flags",
];

/// Each is given the text from a word's start, and finds the part of it to withhold.
const SHAPES: [fn(&str) -> Option<Range<usize>>; 5] =
    [rest_of_text, configuration, value_of_a_name, url_secret, token];

pub fn withhold(text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        if let Some(secret) = SHAPES.iter().find_map(|shape| shape(rest)) {
            kept.push_str(&rest[..secret.start]);
            kept.push_str(MARK);
            rest = &rest[secret.end..];
            continue;
        }
        let (word, after) = rest.split_at(name_at(rest).len().max(first.len_utf8()));
        kept.push_str(word);
        rest = after;
    }
    kept
}

fn name_at(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-'));
    &text[..end.unwrap_or(text.len())]
}

fn rest_of_text(text: &str) -> Option<Range<usize>> {
    let lead = BEFORE_THE_REST.iter().find(|lead| text.starts_with(*lead))?;
    Some(lead.len()..text.len())
}

/// A JSON object, which may be a network's configuration, or Multus's dump of one as numbers.
fn configuration(text: &str) -> Option<Range<usize>> {
    const DUMP: &str = "StdinData:";
    if text.starts_with(DUMP) && text[DUMP.len()..].starts_with('[') {
        return Some(DUMP.len()..text.find(']').map_or(text.len(), |end| end + 1));
    }
    let inside = text.strip_prefix('{')?.trim_start();
    if !inside.starts_with(['"', '\\']) {
        return None;
    }
    // Its strings may hold braces under any depth of escaping, so only the last one is sure to end it.
    Some(0..text.rfind('}').map_or(text.len(), |end| end + 1))
}

/// As in `password=x`, `token: x`, `--secret x`, `-o x`, `Bearer x` and any `VARIABLE=x`.
fn value_of_a_name(text: &str) -> Option<Range<usize>> {
    let name = name_at(text);
    let lowercase = name.to_ascii_lowercase();
    let is_secret = SECRET_NAMES.iter().any(|secret| lowercase.ends_with(secret));
    let is_variable = name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(|c: char| c.is_ascii_lowercase());
    let after = text[name.len()..].trim_start_matches(['"', '\'', '\\']);
    let takes_next_word = matches!(name, "-o" | "--options" | "Bearer" | "bearer" | "Basic")
        || (is_secret && name.starts_with('-'));
    let value = match after.chars().next()? {
        '=' if is_secret || is_variable => &after[1..],
        ':' if is_secret && !is_errno(after[1..].trim_start()) => after[1..].trim_start(),
        ' ' if takes_next_word => after.trim_start(),
        _ => return None,
    };
    let start = text.len() - value.len();
    let length = value_length(value);
    (length > 0).then_some(start..start + length)
}

/// A path such as a volume's may end in `secret` or `token`, and Go puts the reason right after it.
fn is_errno(text: &str) -> bool {
    const REASONS: &[&str] = &[
        "device or resource busy",
        "directory not empty",
        "input/output error",
        "no space left on device",
        "no such file or directory",
        "operation not permitted",
        "permission denied",
        "read-only file system",
        "target is busy",
        "too many open files",
    ];
    REASONS.iter().any(|reason| text.starts_with(reason))
}

fn value_length(value: &str) -> usize {
    let word_end = |from: usize| {
        value[from..].find(char::is_whitespace).map_or(value.len(), |length| from + length)
    };
    if let Some(scheme) = ["Bearer ", "Basic "].iter().find(|scheme| value.starts_with(*scheme)) {
        return word_end(scheme.len());
    }
    let unescaped = value.trim_start_matches('\\');
    let close = match unescaped.chars().next() {
        Some(quote @ ('"' | '\'')) => quote,
        Some('[') => ']',
        _ if value.starts_with("map[") => ']',
        _ => return word_end(0),
    };
    // The quote that closes it is escaped just as the one that opens it.
    let escapes = value.len() - unescaped.len();
    let mut closes = value.match_indices(close).map(|(at, _)| at).filter(|at| *at > escapes);
    let is_escaped_alike = |at: &usize| at - value[..*at].trim_end_matches('\\').len() == escapes;
    closes.find(is_escaped_alike).map_or(value.len(), word_end)
}

/// The user and password of a URL, or its query.
fn url_secret(text: &str) -> Option<Range<usize>> {
    if !text.starts_with("://") && !text.starts_with('?') {
        return None;
    }
    let word = &text[..text.find(|c: char| c.is_whitespace() || c == '"').unwrap_or(text.len())];
    if word.starts_with('?') {
        return (word.len() > 1).then_some(1..word.len());
    }
    let before_query = word.split('?').next()?;
    match (before_query.rfind('@'), word.rfind('@')) {
        (_, None) => None,
        (Some(first), Some(last)) if first == last => Some("://".len()..last),
        // It is not clear where the password ends or the query begins.
        _ => Some("://".len()..word.len()),
    }
}

/// A JSON web token, an AWS key, or a long random word. Ids and UIDs have no capitals, and stay.
fn token(text: &str) -> Option<Range<usize>> {
    const SHORTEST: usize = 20;
    let name = name_at(text);
    if name.len() < SHORTEST && !name.starts_with("eyJ") {
        return None;
    }
    let is_random = |part: &str| {
        part.len() >= SHORTEST
            && part.contains(|c: char| c.is_ascii_uppercase())
            && part.contains(|c: char| c.is_ascii_digit())
    };
    if !name.starts_with("eyJ") && !name.split(['-', '_']).any(is_random) {
        return None;
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-.+/=".contains(c));
    Some(0..end.unwrap_or(text.len()))
}
