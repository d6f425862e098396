//! Judges a run by what the guest printed.

use anyhow::{Context, Result, bail, ensure};

/// init.sh prints this, then the tests' exit status.
const EXIT_MARK: &str = "guest: tests exited with status ";

#[derive(Default)]
pub struct Console {
    status: Option<u32>,
    passed: u32,
    panic: Option<String>,
}

impl Console {
    pub fn read(&mut self, line: &str) {
        // The kernel shares the console, so a mark may be anywhere in a line.
        let number_after = |mark: &str| -> Option<u32> {
            line.split_once(mark)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        self.status = self.status.or(number_after(EXIT_MARK));
        self.passed += number_after("test result: ok. ").unwrap_or(0);
        if line.contains("Kernel panic - ") {
            self.panic = Some(line.to_owned());
        }
    }

    pub fn finished(&self) -> bool {
        self.status.is_some()
    }

    pub fn verdict(&self) -> Result<()> {
        if let Some(panic) = &self.panic {
            bail!("the kernel panicked: {panic}");
        }
        let status = self.status.context("the machine stopped before the tests ended")?;
        ensure!(status == 0, "the tests exited with status {status}");
        ensure!(self.passed > 0, "no test ran");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(output: &str) -> String {
        let mut console = Console::default();
        output.lines().for_each(|line| console.read(line));
        console.verdict().map_or_else(|error| error.to_string(), |()| "ok".into())
    }

    #[test]
    fn only_a_clean_run_of_some_tests_passes() {
        let run =
            |passed, status| format!("test result: ok. {passed} passed;\n{EXIT_MARK}{status}");
        assert_eq!(verdict(&run(10, 0)), "ok");
        assert_eq!(verdict(&run(0, 0)), "no test ran");
        assert_eq!(verdict(&run(1, 101)), "the tests exited with status 101");
        assert!(verdict("test result: ok. 1 passed;").contains("stopped before"));
        assert!(verdict("[ 3.1] Kernel panic - not syncing").contains("kernel panicked"));
    }
}
