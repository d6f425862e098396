//! How the output points to a cause's section of the runbook, and how such a pointer is read back.

use super::Line;
use crate::model::cause::Cause;

const MOST_SUGGESTIONS: usize = 4;

/// Where the runbook is served, if anywhere.
#[derive(Clone, Debug, Default)]
pub struct Runbook {
    url: Option<String>,
}

impl Runbook {
    /// `url` is that of the whole page, with no fragment.
    pub fn at(url: &str) -> Self {
        Self { url: Some(url.into()) }
    }

    /// `None` if the runbook is served nowhere.
    pub fn link(&self, cause: &str) -> Option<String> {
        self.url.as_ref().map(|url| format!("{url}#{cause}"))
    }

    /// The link, or else the section's path in the source.
    pub fn reference(&self, cause: Cause) -> String {
        self.link(cause.name()).unwrap_or_else(|| cause.runbook())
    }

    /// Makes the line's `runbook` a link. With no address it stays, as an agent may have set one.
    pub fn apply(&self, line: &mut Line) {
        let (cause, runbook) = match line {
            Line::Stuck(stuck) => (&stuck.cause, &mut stuck.runbook),
            Line::Forecast(forecast) => (&forecast.cause, &mut forecast.runbook),
            Line::Explanation(section) => (&section.cause, &mut section.runbook),
            Line::Teardown(super::Teardown {
                cause: Some(cause), runbook: Some(runbook), ..
            }) => (&*cause, runbook),
            _ => return,
        };
        if let Some(link) = self.link(cause.as_str()) {
            *runbook = link;
        }
    }

    /// Whether a line's `runbook` is one that a browser can open.
    pub fn is_link(runbook: &str) -> bool {
        runbook.starts_with("https://") || runbook.starts_with("http://")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no cause is named \"{typed}\". {}", advice(.suggestions))]
pub struct NoSuchCause {
    typed: String,
    suggestions: Vec<&'static str>,
}

fn advice(suggestions: &[&str]) -> String {
    match suggestions {
        [] => "`explain` with no name lists them all".into(),
        near => format!("Did you mean {}?", near.join(" or ")),
    }
}

/// The cause that a user means, in any case, with any separators, or as a pasted `runbook`.
pub fn cause_named(typed: &str) -> Result<Cause, NoSuchCause> {
    let anchor = typed.rsplit('#').next().unwrap_or(typed);
    let wanted = letters(anchor);
    let mut near = Vec::new();
    for cause in Cause::ALL {
        let name = letters(cause.name());
        if name == wanted {
            return Ok(*cause);
        }
        let edits = strsim::damerau_levenshtein(&wanted, &name);
        let is_part = wanted.len() >= 3 && name.contains(&wanted);
        if is_part || wanted.contains(&name) || edits <= 1 + wanted.len() / 5 {
            near.push((edits, cause.name()));
        }
    }
    near.sort_unstable();
    let suggestions = near.into_iter().take(MOST_SUGGESTIONS).map(|(_, name)| name).collect();
    Err(NoSuchCause { typed: anchor.into(), suggestions })
}

fn letters(name: &str) -> String {
    name.to_lowercase().chars().filter(|character| character.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_is_found_however_it_is_typed() {
        for cause in Cause::ALL {
            for typed in [
                cause.to_string(),
                cause.name().to_uppercase().replace('-', "_"),
                format!("{cause:?}"),
                format!(" `{cause}`."),
                cause.runbook(),
                Runbook::at("https://wiki.example/runbook?v=2").reference(*cause),
            ] {
                assert_eq!(cause_named(&typed).unwrap(), *cause, "{typed}");
            }
        }
    }

    #[test]
    fn a_slip_gets_suggestions() {
        for (typed, ending) in [
            ("threded-cgroup", "Did you mean threaded-cgroup?"),
            ("cni", "Did you mean cni-del-error or cni-del-blocked?"),
            ("rootfs-busy (likely)", "Did you mean rootfs-busy?"),
            ("weather", "lists them all"),
            ("", "lists them all"),
        ] {
            let error = cause_named(typed).unwrap_err().to_string();
            assert!(error.ends_with(ending), "{error}");
        }
    }
}
