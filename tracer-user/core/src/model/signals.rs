//! The names and the numbers of signals, which are the same on x86-64 and arm64.

use super::SIGTERM;

const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];
const ALIASES: [(&str, &str); 3] = [("IOT", "ABRT"), ("CLD", "CHLD"), ("POLL", "IO")];
/// As the runtimes count them, which leave two to the C library.
const RTMIN: u32 = 34;
const RTMAX: u32 = 64;

pub fn signal_name(signal: u32) -> String {
    match NAMES.get((signal as usize).wrapping_sub(1)) {
        Some(name) => format!("SIG{name}"),
        None => format!("signal {signal}"),
    }
}

/// The signal that an image's `STOPSIGNAL` stands for, such as `SIGQUIT`, `quit`, `3` or
/// `SIGRTMIN+3`. An empty one is SIGTERM.
pub fn signal_number(written: &str) -> Option<u32> {
    let upper = written.to_ascii_uppercase();
    let name = upper.strip_prefix("SIG").unwrap_or(&upper);
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, own)| own);
    let offset = |start: &str| name.strip_prefix(start)?.parse::<u32>().ok();
    let number = if let Some(place) = NAMES.iter().position(|known| *known == name) {
        place as u32 + 1
    } else if let Some(offset) = offset("RTMIN+") {
        RTMIN.saturating_add(offset)
    } else if let Some(offset) = offset("RTMAX-") {
        RTMAX.saturating_sub(offset)
    } else {
        match name {
            _ if written.is_empty() => SIGTERM,
            "RTMIN" => RTMIN,
            "RTMAX" => RTMAX,
            _ => written.parse().ok()?,
        }
    };
    (1..=RTMAX).contains(&number).then_some(number)
}

/// The bits of these signals in a mask such as `SigCgt`.
pub fn mask_of(names: &[&str]) -> u64 {
    names.iter().filter_map(|name| signal_number(name)).map(|signal| 1 << (signal - 1)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_found_however_an_image_writes_it() {
        for signal in 1..=31 {
            let name = signal_name(signal);
            for written in [&name, &name[3..].to_lowercase(), &signal.to_string()] {
                assert_eq!(signal_number(written), Some(signal), "{written}");
            }
        }
        let found = ["", "SIGRTMIN+3", "RTMAX-1", "SIGCLD", "0", "SIG", "SIGTREM"];
        assert_eq!(
            found.map(signal_number),
            [Some(15), Some(37), Some(63), Some(17), None, None, None]
        );
    }

    #[test]
    fn no_text_gives_a_number_that_is_no_signal() {
        let mut random = fastrand::Rng::with_seed(15);
        let atoms = ["SIG", "RTMIN", "RTMAX", "+", "-", "4294967295", "9", "31", "é", "TERM"];
        for _ in 0..5000 {
            let text: String =
                (0..random.usize(..5)).map(|_| random.choice(atoms).unwrap()).collect();
            assert!(signal_number(&text).is_none_or(|it| (1..=64).contains(&it)), "{text}");
        }
    }
}
