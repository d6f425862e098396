//! The pieces of syntax that Go's loggers share: quoted strings, and `key=value` pairs.

use crate::model::identity::is_container_id;

/// Reads a string as Go's `%q` writes it, and gives what follows it.
pub fn quoted(text: &str) -> Option<(String, &str)> {
    let mut rest = text.strip_prefix('"')?;
    let mut value = String::new();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        value.push_str(plain);
        if let Some(after) = special.strip_prefix('"') {
            return Some((value, after));
        }
        let (character, after) = escape(&special[1..])?;
        value.push(character);
        rest = after;
    }
}

/// `text` begins after the backslash.
fn escape(text: &str) -> Option<(char, &str)> {
    let (letter, rest) = text.split_at_checked(1)?;
    let digits = match letter {
        "x" => 2,
        "u" => 4,
        "U" => 8,
        "n" => return Some(('\n', rest)),
        "r" => return Some(('\r', rest)),
        "t" => return Some(('\t', rest)),
        "a" | "b" | "f" | "v" => return Some((' ', rest)),
        _ => return Some((letter.chars().next()?, rest)),
    };
    let (number, rest) = rest.split_at_checked(digits)?;
    Some((char::from_u32(u32::from_str_radix(number, 16).ok()?)?, rest))
}

/// The pairs of a line, up to the first thing that is not one. A quoted value is passed over
/// whole, so nothing inside it can pass for a pair.
pub fn pairs(mut text: &str) -> Vec<(String, String)> {
    const MOST_PAIRS: usize = 32;
    let mut pairs = Vec::new();
    while pairs.len() < MOST_PAIRS {
        let Some((key, rest)) = text.trim_start_matches(' ').split_once('=') else { break };
        if key.contains([' ', '"']) {
            break;
        }
        let Some((value, rest)) = value(rest) else { break };
        pairs.push((key.to_owned(), value));
        text = rest;
    }
    pairs
}

fn value(text: &str) -> Option<(String, &str)> {
    if text.starts_with('"') {
        return quoted(text);
    }
    // klog sets a value of several lines between angle brackets, with a tab before each line.
    if let Some(block) = text.strip_prefix("<\n\t") {
        let (lines, rest) = block.split_once("\n >")?;
        return Some((lines.replace("\n\t", "\n"), rest));
    }
    let end = match text.starts_with('[') {
        true => text.find(']')? + 1,
        false => text.find(' ').unwrap_or(text.len()),
    };
    Some((text[..end].to_owned(), &text[end..]))
}

/// The container or sandbox id with which a text begins, and what follows it.
pub fn id(text: &str) -> Option<(&str, &str)> {
    text.split_at_checked(64).filter(|(id, _)| is_container_id(id))
}

/// The same for an id in quotes.
pub fn quoted_id(text: &str) -> Option<(&str, &str)> {
    let (id, rest) = id(text.strip_prefix('"')?)?;
    Some((id, rest.strip_prefix('"')?))
}

/// Takes off the status that gRPC puts before an error.
pub fn without_rpc_status(error: &str) -> &str {
    let status = error.strip_prefix("rpc error: code = ");
    match status.and_then(|status| status.split_once(" desc = ")) {
        Some((_code, description)) => description,
        None => error,
    }
}
