//! Runs a program as the child of a thread that is halfway through its exit: it has given up its
//! namespaces, and not yet its children. That moment is short, so this holds the thread there.
//!
//! The thread's files are released in between, and the release of a pipe needs the pipe's lock.
//! A splice into a full socket keeps that lock for as long as it waits.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::fcntl::{SpliceFFlags, splice};
use nix::libc::SYS_splice;
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{SigSet, Signal};

/// Prints `child PID of thread TID`, and waits until it is killed.
pub fn run(command: &str) -> Result<()> {
    let (pipe, mut writer) = io::pipe()?;
    writer.write_all(b"?")?;
    let (mut socket, _unread) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    while socket.write(&[0; 4096]).is_ok() {}
    socket.set_nonblocking(false)?;

    let (command, descriptor) = (command.to_owned(), pipe.as_raw_fd());
    let (has_the_pipe, wait) = mpsc::channel();
    thread::spawn(move || {
        if let Err(error) = start_and_exit(&command, descriptor, &has_the_pipe) {
            eprintln!("{error:#}");
        }
    });
    // The child's exit would interrupt the splice, which lets go of the lock before it starts again.
    SigSet::from(Signal::SIGCHLD).thread_block()?;
    wait.recv()?;
    splice(&pipe, None, &socket, None, 1, SpliceFFlags::empty())?;
    bail!("the socket was not full")
}

fn start_and_exit(command: &str, pipe: RawFd, has_the_pipe: &Sender<()>) -> Result<()> {
    let tid = nix::unistd::gettid();
    let namespace = format!("/proc/{tid}/ns/mnt");
    let script = format!("while [ -e {namespace} ]; do sleep 0.02; done; exec {command}");
    let child = Command::new("sh").args(["-c", &script]).spawn()?;
    println!("child {} of thread {tid}", child.id());

    // This copy of the pipe is in a table of the thread's own, and is left for its exit to release.
    unshare(CloneFlags::CLONE_FILES)?;
    let _left_open = File::open(format!("/proc/self/fd/{pipe}"))?.into_raw_fd();
    has_the_pipe.send(())?;
    while !fs::read_to_string("/proc/self/syscall")?.starts_with(&format!("{SYS_splice} ")) {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}
