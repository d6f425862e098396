//! The value of `--runbook-url`.
//!
//! It is checked here and not by clap, whose error would repeat a password into the log.

use termtrace_core::wire::Runbook;

/// A link has to leave room for the finding in an Event.
const LONGEST: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadUrl {
    #[error("give the address of the runbook's page, such as https://wiki.example/runbook")]
    NotAWebAddress,
    #[error("it holds a user or a password, which every finding and Event would show")]
    Credentials,
    #[error("leave out the # and what follows, as termtrace adds #CAUSE")]
    Fragment,
    #[error("it is longer than {LONGEST} bytes")]
    TooLong,
}

/// An empty one counts as none, so that a variable can be cleared.
pub fn parse(url: &str) -> Result<Runbook, BadUrl> {
    if url.is_empty() {
        return Ok(Runbook::default());
    }
    let is_plain = url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if !Runbook::is_link(url) || !is_plain {
        return Err(BadUrl::NotAWebAddress);
    }
    let uri: http::Uri = url.parse().map_err(|_| BadUrl::NotAWebAddress)?;
    let authority = uri.authority().ok_or(BadUrl::NotAWebAddress)?;
    if authority.as_str().contains('@') {
        return Err(BadUrl::Credentials);
    }
    // A password with a slash in it reads as a host with a port that is no number.
    let has_bad_port = authority.as_str() != authority.host() && authority.port_u16().is_none();
    if authority.host().is_empty() || has_bad_port {
        return Err(BadUrl::NotAWebAddress);
    }
    if url.contains('#') {
        return Err(BadUrl::Fragment);
    }
    if url.len() > LONGEST {
        return Err(BadUrl::TooLong);
    }
    Ok(Runbook::at(url))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_web_address_is_taken() {
        for good in ["https://wiki.example", "http://[::1]:8080/a@b/runbook.md?at=main"] {
            assert_eq!(parse(good).unwrap().link("unknown"), Some(format!("{good}#unknown")));
        }
        assert_eq!(parse("").unwrap().link("unknown"), None);
        for (bad, error) in [
            ("wiki.example/runbook", BadUrl::NotAWebAddress),
            ("javascript:alert(1)", BadUrl::NotAWebAddress),
            ("https://", BadUrl::NotAWebAddress),
            ("https://:80/runbook", BadUrl::NotAWebAddress),
            ("https://wiki.example/run book", BadUrl::NotAWebAddress),
            ("https://me:se/cret@wiki.example/", BadUrl::NotAWebAddress),
            ("https://me:secret@wiki.example/", BadUrl::Credentials),
            ("https://token@wiki.example/", BadUrl::Credentials),
            ("https://wiki.example/runbook#unknown", BadUrl::Fragment),
            (&format!("https://wiki.example/{}", "a".repeat(LONGEST)), BadUrl::TooLong),
        ] {
            assert_eq!(parse(bad).unwrap_err(), error, "{bad}");
        }
    }
}
