//! A process that has nothing to do with any pod. Prints, as JSON, the nanoseconds that each of its
//! operations takes.

use std::io::{Read, Seek, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};

const EACH: Duration = Duration::from_millis(100);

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

/// To another thread and back.
fn round_trip<S: Read + Write + Send + 'static>(mut near: S, mut far: S) -> Result<f64> {
    std::thread::spawn(move || {
        let mut message = [0; 64];
        while far.read_exact(&mut message).and_then(|()| far.write_all(&message)).is_ok() {}
    });
    let mut message = [0; 64];
    time(10, || Ok(near.write_all(&message).and_then(|()| near.read_exact(&mut message))?))
}

fn main() -> Result<()> {
    let getppid = time(200, || {
        std::hint::black_box(std::os::unix::process::parent_id());
        Ok(())
    })?;
    let (mut file, mut writes) = (tempfile::tempfile_in("/run")?, 0u32);
    let write = time(100, || {
        writes += 1;
        if writes.is_multiple_of(2000) {
            file.rewind()?;
        }
        Ok(file.write_all(&[0; 64])?)
    })?;
    let (near, far) = UnixStream::pair()?;
    let unix = round_trip(near, far)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let tcp = round_trip(TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0)?;
    let exec = time(1, || Ok(Command::new("/bin/true").status().map(drop)?))?;
    signal_hook::flag::register(Signal::SIGUSR1 as i32, Default::default())?;
    let signal = time(25, || Ok(raise(Signal::SIGUSR1)?))?;
    let times = serde_json::json!({
        "getppid": getppid, "file write": write, "unix round trip": unix, "TCP round trip": tcp, "fork, exec, exit": exec, "signal": signal,
    });
    println!("{times}");
    Ok(())
}
