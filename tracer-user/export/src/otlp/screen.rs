//! Makes a collector's words safe to log. It may well repeat the credentials that it has refused.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use termtrace_core::model::error_text::ErrorText;
use termtrace_core::model::text::printable;

use super::config::Destination;

const LONGEST_QUOTE: usize = 512;
/// A shorter value, such as a tenant's number, is found in any text by chance.
const SHORTEST_SECRET: usize = 4;

pub struct Screen {
    /// The longest come first, since one may hold another.
    secrets: Vec<String>,
}

impl Screen {
    pub fn of(destination: &Destination) -> Self {
        let of_proxy = destination.proxy.as_ref().and_then(|proxy| proxy.credentials.as_ref());
        let mut secrets = Vec::new();
        for value in destination.headers.values().chain(of_proxy) {
            let value = String::from_utf8_lossy(value.as_bytes());
            // This leaves out a scheme, such as `Bearer`.
            let token = value.split_once(' ').map_or(&*value, |(_, token)| token);
            if let Ok(login) = BASE64_STANDARD.decode(token) {
                secrets.extend(String::from_utf8_lossy(&login).splitn(2, ':').map(String::from));
            }
            secrets.push(token.into());
        }
        for pair in destination.uri.query().unwrap_or_default().split('&') {
            let value = pair.split_once('=').map_or(pair, |(_, value)| value);
            secrets.extend([value.into(), percent_decode_str(value).decode_utf8_lossy().into()]);
        }
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets }
    }

    /// The text is cut last, so that no secret is cut in two and missed.
    pub fn quote(&self, words: &str) -> String {
        let mut text = words.trim().to_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "(withheld)");
        }
        let mut text = printable(&ErrorText::shortened(&text));
        if text.len() > LONGEST_QUOTE {
            text.truncate(text.floor_char_boundary(LONGEST_QUOTE));
            text.push_str("...");
        }
        text
    }
}
