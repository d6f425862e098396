//! Real files and pipes. `sleep` is the stand-in for a daemon: only its descriptors matter.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use super::*;
use termtrace_core::model::daemon_log::Said;
use termtrace_core::model::time::timestamp;

const ID: &str = "c0ffee0123456789c0ffee0123456789c0ffee0123456789c0ffee0123456789";

/// Lines that are told apart by their graces.
fn lines(graces: &[u64]) -> String {
    let now = timestamp(SystemTime::now());
    let line = |grace| {
        format!("time=\"{now}\" msg=\"StopContainer for \\\"{ID}\\\" with timeout {grace} (s)\"\n")
    };
    graces.iter().map(line).collect()
}

fn appending(path: &Path) -> File {
    File::options().create(true).append(true).open(path).unwrap()
}

fn append(path: &Path, text: &str) {
    appending(path).write_all(text.as_bytes()).unwrap();
}

fn folder() -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("daemon.log");
    (folder, log)
}

struct StandIn {
    child: Child,
    logs: Logs,
}

impl StandIn {
    fn writing_to(output: impl Into<Stdio>) -> Self {
        let child = Command::new("sleep").arg("600").stderr(output).spawn().unwrap();
        Self { child, logs: Logs::default() }
    }

    /// The shell waits for its input, with the flag among its arguments. Its zone is beside the log.
    fn with_flag(log: &Path) -> Self {
        let mut command = Command::new("sh");
        command.env("TZ", log.with_file_name("zone"));
        command.args(["-c", "echo; read x", "daemon", "--log"]).arg(log);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        Self { child, logs: Logs::default() }
    }

    fn graces(&mut self) -> Vec<u64> {
        self.logs.wait = Duration::MAX;
        self.logs.refresh(Root { pid: std::process::id() }, Some(self.child.id()), None);
        let grace = |entry: LogEntry| match entry.says {
            Said::StopAsked { grace } => grace / SECOND,
            other => panic!("{other:?}"),
        };
        self.logs.about(&[ID]).into_iter().map(grace).collect()
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn each_line_is_read_once_when_it_is_whole_even_from_a_deleted_file() {
    let (_folder, log) = folder();
    let mut daemon = StandIn::writing_to(appending(&log));
    assert_eq!((daemon.graces(), daemon.logs.gaps()), (vec![], vec![]));
    let (mut file, text) = (appending(&log), lines(&[1, 2]));
    let (start, rest) = text.split_at(text.len() - 1);
    file.write_all(start.as_bytes()).unwrap();
    assert_eq!(daemon.graces(), [1]);
    fs::remove_file(&log).unwrap();
    file.write_all(rest.as_bytes()).unwrap();
    assert_eq!((daemon.graces(), daemon.logs.gaps()), (vec![1, 2], vec![]));
}

#[test]
fn no_line_is_lost_to_a_rotation_by_renaming_or_by_copying() {
    let (folder, log) = folder();
    let older = folder.path().join("daemon-2026-01-01T00-00-00.000.log");
    append(&older, &lines(&[1]));
    append(&log, &lines(&[2]));
    let mut daemon = StandIn::with_flag(&log);
    assert_eq!(daemon.graces(), [1, 2]);

    append(&log, &lines(&[3]));
    fs::rename(&log, &older).unwrap();
    append(&log, &lines(&[4]));
    assert_eq!(daemon.graces(), [1, 2, 3, 4]);

    append(&log, &lines(&[5]));
    fs::remove_file(older).unwrap();
    fs::copy(&log, folder.path().join("daemon.log.1")).unwrap();
    fs::write(&log, lines(&[6, 7, 8])).unwrap();
    assert_eq!((daemon.graces(), daemon.logs.gaps()), (Vec::from_iter(1..=8), vec![]));
}

#[test]
fn what_is_truncated_or_beyond_the_bound_is_a_gap() {
    let (_folder, log) = folder();
    let gap = vec!["only the latest part of the runtime's log was read".to_owned()];
    append(&log, &lines(&[1]));
    let mut early = StandIn::writing_to(appending(&log));
    assert_eq!(early.graces(), [1]);
    fs::write(&log, lines(&[2])).unwrap();
    assert_eq!((early.graces(), early.logs.gaps()), (vec![1, 2], gap.clone()));

    append(&log, &format!("{}\n", "x".repeat(1023)).repeat(MOST_BYTES as usize / 1024));
    append(&log, &lines(&[3]));
    let mut late = StandIn::writing_to(appending(&log));
    assert_eq!((late.graces(), late.logs.gaps()), (vec![3], gap));
}

#[test]
fn a_pipe_is_followed_to_the_file_that_its_reader_writes() {
    let (_folder, log) = folder();
    append(&log, &lines(&[1]));
    let mut cat =
        Command::new("cat").stdin(Stdio::piped()).stdout(appending(&log)).spawn().unwrap();
    assert_eq!(StandIn::writing_to(cat.stdin.take().unwrap()).graces(), [1]);
    cat.wait().unwrap();
}

#[test]
fn a_containers_log_is_never_read() {
    let (folder, link) = folder();
    let log = folder.path().join("log/pods/0.log");
    fs::create_dir_all(log.parent().unwrap()).unwrap();
    append(&log, &lines(&[1]));
    std::os::unix::fs::symlink(&log, &link).unwrap();
    for mut daemon in [StandIn::writing_to(appending(&log)), StandIn::with_flag(&link)] {
        assert_eq!(daemon.graces(), [0; 0]);
        assert!(daemon.logs.gaps()[0].ends_with("it is a container's log"));
    }
}

#[test]
fn the_kubelets_log_is_dated_in_its_own_zone() {
    const UID: &str = "f72055a8-691a-4c8f-acea-f0b7a679cb4c";
    let (_folder, log) = folder();
    let offset = jiff::tz::offset(9);
    // The smallest zone file: a header that counts one offset and its name, and then those.
    let counts = [0, 0, 0, 0, 1, 4, offset.seconds()].map(i32::to_be_bytes).concat();
    let zone = [&b"TZif"[..], &[0; 16], &counts, b"\0\0JST\0"].concat();
    fs::write(log.with_file_name("zone"), zone).unwrap();
    let time = offset.to_datetime(jiff::Timestamp::now()).strftime("%m%d %H:%M:%S.%6f");
    let message = format!(r#""Failed to delete cgroup paths" cgroupName=[pod{UID}] err="busy""#);
    append(&log, &format!("I{time} 812 a.go:1] {message}\n"));

    let kubelet = StandIn::with_flag(&log);
    let mut logs = Logs { wait: Duration::MAX, ..Logs::default() };
    logs.refresh(Root { pid: std::process::id() }, None, Some(kubelet.child.id()));
    // In any other zone it would be from the future, and dropped.
    assert_eq!(logs.about(&[UID]).len(), 1, "{:?}", logs.gaps());
}
