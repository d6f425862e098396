//! A preStop hook. Its command may hold a secret, so only the length of a sleep is kept of that.

use serde::{Deserialize, Serialize};

use super::api::Hook;
use super::names::file_name;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreStop {
    pub hook: Hook,
    /// For how long it sleeps before it does anything else.
    pub sleep_seconds: u32,
}

/// A hook as Kubernetes writes it, which is cut down as it is read.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "Written")]
pub struct Handler(pub PreStop);

#[derive(Deserialize)]
struct Written {
    exec: Option<Exec>,
    sleep: Option<Sleep>,
}

#[derive(Deserialize)]
struct Exec {
    #[serde(default)]
    command: Vec<String>,
}

#[derive(Deserialize)]
struct Sleep {
    #[serde(default)]
    seconds: i64,
}

impl From<Written> for Handler {
    fn from(written: Written) -> Self {
        Self(match (written.exec, written.sleep) {
            (Some(exec), _) => {
                PreStop { hook: Hook::Exec, sleep_seconds: leading_sleep(&exec.command) }
            }
            (_, Some(sleep)) => {
                let seconds = sleep.seconds.clamp(0, u32::MAX.into()) as u32;
                PreStop { hook: Hook::Sleep { seconds }, sleep_seconds: seconds }
            }
            _ => PreStop { hook: Hook::Http, sleep_seconds: 0 },
        })
    }
}

/// A sleep after another command does not count, since that command may end the container.
fn leading_sleep(command: &[String]) -> u32 {
    let words: Vec<&str> = command.iter().map(String::as_str).collect();
    let seconds = match words[..] {
        [shell, flags, script, ..] if shell.ends_with("sh") && flags.ends_with('c') => {
            let commands = script.split([';', '\n']).flat_map(|line| line.split("&&"));
            let commands = commands.map(|it| it.split_whitespace().collect::<Vec<_>>());
            commands.filter(|words| !words.is_empty()).map_while(|words| sleep(&words)).sum()
        }
        _ => sleep(&words).unwrap_or(0.0),
    };
    seconds as u32
}

fn sleep(words: &[&str]) -> Option<f64> {
    let (["exec", program, time] | [program, time]) = words else { return None };
    if file_name(program) != "sleep" {
        return None;
    }
    let units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0), ("", 1.0)];
    units.into_iter().find_map(|(suffix, seconds)| {
        Some(time.strip_suffix(suffix)?.parse::<f64>().ok()? * seconds)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn seconds(command: &[&str]) -> u32 {
        let Handler(kept) = serde_json::from_value(json!({"exec": {"command": command}})).unwrap();
        kept.sleep_seconds
    }

    #[test]
    fn only_a_sleep_that_comes_first_and_is_waited_for_counts() {
        assert_eq!(seconds(&["/bin/sleep", "30"]), 30);
        for (script, expected) in [
            ("sleep 1m && nginx -s quit", 60),
            ("\n  exec sleep infinity\n", u32::MAX),
            ("nginx -s quit; sleep 60", 0),
            ("sleep 60 &", 0),
            ("sleep $DELAY", 0),
        ] {
            assert_eq!(seconds(&["/bin/bash", "-ec", script]), expected, "{script}");
        }
    }

    #[test]
    fn any_run_of_sleeps_adds_up_until_another_command() {
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..2000 {
            let (mut script, mut expected) = (String::new(), 0);
            for _ in 0..random.usize(..4) {
                let (time, (unit, factor)) =
                    (random.u32(..99), random.choice([("", 1), ("s", 1), ("m", 60)]).unwrap());
                let separator = random.choice([";", " && ", "\r\n"]).unwrap();
                script += &format!("sleep  {time}{unit}{separator}");
                expected += time * factor;
            }
            let other: String = (0..3).map(|_| random.char('!'..='%')).collect();
            assert_eq!(seconds(&["sh", "-c", &format!("{script}{other}; sleep 9")]), expected);
        }
    }
}
