//! A process that has nothing to do with any pod. For each line that it reads, it prints as JSON the
//! nanoseconds that each of its operations takes. Each process has its own luck with the layout of
//! its memory, so one serves all the observers of a round, and the next round has another.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;

const EACH: Duration = Duration::from_millis(50);

/// A probe adds to every batch, and other work on the machine only to some. So this takes one of
/// the quickest.
fn time(batch: u32, mut operation: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut batches) = (Instant::now(), Vec::new());
    while began.elapsed() < EACH {
        let start = Instant::now();
        (0..batch).try_for_each(|_| operation())?;
        batches.push(start.elapsed());
    }
    batches.sort();
    Ok(batches[batches.len() / 20].as_nanos() as f64 / f64::from(batch))
}

/// Gives the near end, once another thread sends back whatever comes to the far one.
fn echoed<S: Read + Write + Send + 'static>((near, mut far): (S, S)) -> S {
    std::thread::spawn(move || {
        let mut message = [0; 64];
        while far.read_exact(&mut message).and_then(|()| far.write_all(&message)).is_ok() {}
    });
    near
}

fn round_trip(near: &mut (impl Read + Write)) -> Result<f64> {
    let mut message = [0; 64];
    time(10, || Ok(near.write_all(&message).and_then(|()| near.read_exact(&mut message))?))
}

fn write(file: &mut File) -> Result<f64> {
    let mut writes = 0u32;
    time(100, || {
        if writes.is_multiple_of(2000) {
            file.rewind()?;
        }
        writes += 1;
        Ok(file.write_all(&[0; 64])?)
    })
}

fn getppid() -> Result<f64> {
    time(200, || {
        std::hint::black_box(std::os::unix::process::parent_id());
        Ok(())
    })
}

fn main() -> Result<()> {
    let mut file = tempfile::tempfile_in("/run")?;
    let mut unix = echoed(UnixStream::pair()?);
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut tcp = echoed((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0));
    signal_hook::flag::register(Signal::SIGUSR1 as i32, Default::default())?;
    let this = Pid::this();
    for line in std::io::stdin().lines() {
        line?;
        let times = serde_json::json!({
            "getppid": getppid()?,
            "file write": write(&mut file)?,
            "unix round trip": round_trip(&mut unix)?,
            "TCP round trip": round_trip(&mut tcp)?,
            "fork, exec, exit": time(1, || Ok(Command::new("/bin/true").status().map(drop)?))?,
            "signal to a thread": time(25, || Ok(raise(Signal::SIGUSR1)?))?,
            "signal to a process": time(25, || Ok(kill(this, Signal::SIGUSR1)?))?,
        });
        println!("{times}");
    }
    Ok(())
}
