//! An Event's message: as much of a diagnosis as fits, with the fix before all that is optional.

use termtrace_core::model::answer::Command;
use termtrace_core::model::diagnosis::Diagnosis;
use termtrace_core::model::text::printable;
use termtrace_core::wire::event::LONGEST_MESSAGE;
use termtrace_core::wire::{Runbook, words};

/// The summary is cut to this if a command needs the room.
const SHORTEST_SUMMARY: usize = 200;
const FIX_IS_ELSEWHERE: &str = " For the fix, run `termtrace why`.";

/// `lead` says what has happened, such as `Stuck at network`.
pub fn message(lead: &str, diagnosis: &Diagnosis, runbook: &Runbook) -> String {
    let mut text = printable(&format!("{lead}: {} ({}).", diagnosis.cause, diagnosis.certainty()));
    let summary = printable(&format!(" {}", diagnosis.summary));
    let reserved = text.len() + summary.len().min(SHORTEST_SUMMARY);
    let fix = fix(diagnosis, LONGEST_MESSAGE.saturating_sub(reserved));
    let room = LONGEST_MESSAGE - fix.len();

    text += &summary;
    if text.len() > room {
        text.truncate(text.floor_char_boundary(room.saturating_sub(3)));
        text += "...";
    }
    for detail in details(diagnosis, runbook) {
        let detail = printable(&format!(" {detail}"));
        if text.len() + detail.len() <= room {
            text += &detail;
        }
    }
    text + &fix
}

/// The most useful first. Each is given whole or not at all.
fn details(diagnosis: &Diagnosis, runbook: &Runbook) -> Vec<String> {
    let mut details = Vec::new();
    if let Some(culprit) = &diagnosis.culprit {
        details.push(format!("Culprit: {}.", words::culprit(culprit)));
        if culprit.is_node() {
            details.push("The other pods that it holds up get no Event.".into());
        }
    }
    if let Some(link) = runbook.link(diagnosis.cause.name()) {
        details.push(format!("More: <{link}>."));
    }
    if let Some(chain) = words::short_chain(&diagnosis.chain) {
        details.push(format!("Chain: {chain}."));
    }
    for quote in &diagnosis.quotes {
        details.push(format!("{} says: \"{}\".", quote.from, quote.text));
    }
    details
}

/// The remedy if it fits, or else the best commands that do. Half a command is worse than none, and
/// so is one without what it loses.
fn fix(diagnosis: &Diagnosis, room: usize) -> String {
    let commands = diagnosis.commands();
    let losses = match &commands[..] {
        [] => String::new(),
        [only] => format!("  # {}", words::loss(only)),
        several => format!("  # {}", with_losses(several)),
    };
    let whole = printable(&format!(" Fix: {}{losses}", diagnosis.remedy()));
    if whole.len() <= room {
        return whole;
    }
    for count in (1..=commands.len()).rev() {
        let best = printable(&format!(" Fix: {}.", with_losses(&commands[..count])));
        if best.len() <= room {
            return best;
        }
    }
    FIX_IS_ELSEWHERE.into()
}

fn with_losses(commands: &[Command]) -> String {
    let describe = |command: &Command| format!("`{}` {}", command.run, words::loss(command));
    commands.iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use termtrace_core::model::answer::{Culprit, Link, Quote};
    use termtrace_core::model::cause::Cause;

    use super::*;

    #[test]
    fn a_message_has_the_whole_answer_if_that_fits() {
        let mut diagnosis = Diagnosis::new(Cause::CniDelBlocked, "DEL hangs.".into(), "")
            .proven(Culprit::process("agent", 812))
            .fixed_by("Continue it", "kill -CONT 812".into());
        let link = |name: &str, pid| Link { name: name.into(), pid, ..Link::default() };
        diagnosis.chain =
            vec![link("calico", 9), Link { state: Some("stopped".into()), ..link("agent", 812) }];
        diagnosis.quotes = vec![Quote { from: "containerd".into(), text: "timed\nout".into() }];
        assert_eq!(
            message("Stuck at network", &diagnosis, &Runbook::at("https://wiki.example/r")),
            "Stuck at network: cni-del-blocked (proven). DEL hangs. \
            Culprit: process agent (pid 812). More: <https://wiki.example/r#cni-del-blocked>. \
            Chain: calico (pid 9) -> agent (pid 812) is stopped. containerd says: \"timed\\nout\". \
            Fix: Continue it: kill -CONT 812  # loses nothing"
        );
    }

    #[test]
    fn whatever_the_lengths_it_fits_and_no_command_is_cut_or_parted_from_its_loss() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut with_both, mut with_none) = (0, 0);
        for _ in 0..2000 {
            let mut any = |letter: &str| {
                let most = random.choice([10, 200, 700]).unwrap();
                letter.repeat(random.usize(1..most))
            };
            let (gentle, harsh) = (format!("rmdir /{}$", any("g")), format!("kill {}$", any("1")));
            let mut diagnosis = Diagnosis::new(Cause::CgroupBusy, any("é"), any("a"))
                .proven(Culprit::cgroup(&any("c")))
                .forced_by("Or", harsh.clone(), "its work")
                .fixed_by("First", gentle.clone());
            diagnosis.quotes = vec![Quote { from: "shim".into(), text: any("\n") }];
            let text = message("Stuck at delete", &diagnosis, &Runbook::default());
            assert!(text.len() <= LONGEST_MESSAGE, "{text}");
            assert_eq!(text.matches("rmdir").count(), text.matches(&gentle).count(), "{text}");
            assert_eq!(text.matches("kill").count(), text.matches(&harsh).count(), "{text}");
            assert_eq!(text.contains("kill"), text.contains("loses its work"), "{text}");
            assert!(text.contains("rmdir") || text.ends_with(FIX_IS_ELSEWHERE), "{text}");
            with_both += usize::from(text.contains("kill"));
            with_none += usize::from(!text.contains("rmdir"));
        }
        assert!(with_both > 0 && with_both + with_none < 2000, "{with_both} {with_none}");
    }
}
