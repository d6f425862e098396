//! The workload in the lab's containers. Each mode prints `ready` once its signals are set up.

mod act;
mod dying_parent;
mod fuse;
mod serve;

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{SigSet, Signal};
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

const USAGE: &str = "usage: lab-helper pause | clean | threads | drain SECONDS | stubborn \
    | sigwait SECONDS | ignore | write-in-thread PATH | dead-fuse MOUNTPOINT | imitate CONTAINER \
    | raise | serve ENDING | dying-parent COMMAND | act ACTION...";

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["pause" | "clean"] => drain(Duration::ZERO),
        ["threads"] => {
            for _ in 0..3 {
                thread::spawn(|| idle());
            }
            drain(Duration::ZERO)
        }
        ["drain", time] => drain(seconds(time)?),
        ["stubborn"] => drain(Duration::MAX),
        ["sigwait", time] => sigwait(seconds(time)?),
        ["raise"] => raise(),
        ["serve", ref ending @ ..] => serve::run(ending),
        ["ignore"] => ignore(),
        ["write-in-thread", path] => write_in_thread(path),
        ["imitate", container] => imitate_a_shim(container),
        ["dead-fuse", mountpoint] => dead_fuse(mountpoint),
        ["dying-parent", command] => dying_parent::run(command),
        ["act", ref actions @ ..] => act::run(actions),
        _ => bail!(USAGE),
    }
}

fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse().context(USAGE)?)?)
}

fn idle() -> ! {
    loop {
        thread::park();
    }
}

/// Takes a stop signal in a real handler, and returns `time` later.
fn drain(time: Duration) -> Result<()> {
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGUSR1])?;
    println!("ready");
    signals.forever().next();
    thread::sleep(time);
    Ok(())
}

/// Sends SIGTERM to its own thread, and never finishes draining.
fn raise() -> Result<()> {
    let _handled = Signals::new([SIGTERM])?;
    nix::sys::signal::raise(Signal::SIGTERM)?;
    println!("ready");
    idle()
}

fn sigwait(time: Duration) -> Result<()> {
    let signals = SigSet::from(Signal::SIGTERM);
    signals.thread_block()?;
    println!("ready");
    signals.wait()?;
    thread::sleep(time);
    Ok(())
}

/// Setting SIG_IGN takes unsafe code, so a shell does it; the setting survives exec.
fn ignore() -> Result<()> {
    use std::os::unix::process::CommandExt;
    let script = "trap '' TERM; echo ready; exec sleep 2147483647";
    Err(std::process::Command::new("sh").args(["-c", script]).exec().into())
}

fn write_in_thread(path: &str) -> Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    thread::spawn(move || {
        while file.write_all(b"line\n").is_ok() {
            thread::sleep(Duration::from_millis(50));
        }
    });
    drain(Duration::ZERO)
}

/// Sends Kill(SIGKILL) for this container without end, to a socket of its own with a shim's kind of name.
fn imitate_a_shim(container: &str) -> Result<()> {
    let path = format!("/tmp/s/{container}");
    let listener = UnixListener::bind(&path)?;
    let (mut client, (mut server, _)) = (UnixStream::connect(&path)?, listener.accept()?);
    let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8], bytes].concat();
    let payload = [field(0x0a, container.as_bytes()), vec![0x18, 9]].concat();
    let body =
        [field(0x0a, b"containerd.task.v2.Task"), field(0x12, b"Kill"), field(0x1a, &payload)]
            .concat();
    let mut frame = [&[0, 0, 0, body.len() as u8, 0, 0, 0, 1, 1, 0], &body[..]].concat();
    for sent in 1u64.. {
        client.write_all(&frame)?;
        server.read_exact(&mut frame)?;
        if sent == 20_000 {
            println!("sent {sent}");
        }
    }
    Ok(())
}

/// Mounts a FUSE file system whose server answers INIT and then nothing.
fn dead_fuse(mountpoint: &str) -> Result<()> {
    if std::env::var_os("TERMTRACE_GUEST").is_none() {
        bail!("dead-fuse can wedge a machine, so it runs only in a guest");
    }
    let mut server = fuse::Server::mount(mountpoint)?;
    println!("ready");
    while server.take_request().is_ok() {}
    idle()
}
