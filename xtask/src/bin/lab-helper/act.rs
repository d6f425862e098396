//! `lab-helper act ACTION...`: one link of a chain of waits. It does its actions in order, each
//! written as `verb:argument:argument`, and keeps open whatever they open.

use std::any::Any;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
use nix::sys::signal::{Signal, raise};
use nix::unistd::Pid;
use signal_hook::iterator::Signals;

use crate::fuse;

#[derive(Default)]
struct Actor {
    kept: Vec<Box<dyn Any>>,
    unix: Option<UnixListener>,
    tcp: Option<TcpListener>,
    fuse: Option<fuse::Server>,
    /// A connection that has no request on it, which an event loop watches all the same.
    idle: Option<OwnedFd>,
    /// A connection that has been written to, for a later `await`.
    pending: Option<OwnedFd>,
}

pub fn run(actions: &[&str]) -> Result<()> {
    let mut actor = Actor::default();
    for (index, action) in actions.iter().enumerate() {
        match action.split(':').collect::<Vec<_>>()[..] {
            // The rest of the actions are the child's.
            ["child"] => return Ok(child(&actions[index + 1..])?.status().map(drop)?),
            ["child-output"] => {
                let mut child = child(&actions[index + 1..])?.stdout(Stdio::piped()).spawn()?;
                child.stdout.take().context("no pipe")?.read_to_end(&mut Vec::new())?;
                return Ok(child.wait().map(drop)?);
            }
            ref words => actor.perform(words).with_context(|| format!("in {action}"))?,
        }
    }
    Ok(())
}

fn child(actions: &[&str]) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("act").args(actions);
    Ok(command)
}

/// Starts processes that sleep, each with these many descriptors besides the standard ones.
fn crowd(processes: usize, descriptors: usize) -> Result<()> {
    let file = File::open(std::env::current_exe()?)?;
    // Unlike the original, a duplicate stays open in a child.
    let _copies =
        (0..descriptors).map(|_| nix::unistd::dup(&file)).collect::<Result<Vec<_>, _>>()?;
    (0..processes).try_for_each(|_| Ok(Command::new("sleep").arg("9999").spawn().map(drop)?))
}

impl Actor {
    fn perform(&mut self, words: &[&str]) -> Result<()> {
        match *words {
            ["name", name] => fs::write("/proc/self/comm", name)?,
            ["on-term"] => {
                let mut signals = Signals::new([libc::SIGTERM])?;
                println!("ready");
                signals.forever().next();
            }

            ["lock", kind, path] => self.keep(lock(kind, path)?),
            ["open", path] => self.keep(File::options().read(true).write(true).open(path)?),
            ["listen-unix", path] => self.unix = Some(UnixListener::bind(path)?),
            ["listen-tcp", port] => {
                self.tcp = Some(TcpListener::bind(("127.0.0.1", port.parse()?))?)
            }
            ["mount-fuse", path] => self.fuse = Some(fuse::Server::mount(path)?),
            ["take-request"] => self.take_request()?,
            ["serve-all-but-writes"] => {
                self.fuse.as_mut().context("no mount")?.serve_all_but_writes()?
            }
            ["guard", path] => self.keep(guard(path)?),
            ["attach", port, path] => self.keep(attach(port.parse()?, path)?),
            ["trace", pid] => nix::sys::ptrace::attach(Pid::from_raw(pid.parse()?))?,

            ["call-unix", style, path] => self.call(style, UnixStream::connect(path)?.into())?,
            ["call-tcp", style, port] => {
                self.call(style, TcpStream::connect(("127.0.0.1", port.parse()?))?.into())?;
            }
            ["read-fifo", style, path] => self.await_input(style, File::open(path)?.into())?,
            ["send-tcp", port] => {
                let mut socket = TcpStream::connect(("127.0.0.1", port.parse()?))?;
                socket.write_all(b"?")?;
                self.pending = Some(socket.into());
            }
            ["greet"] => {
                let (mut client, _) = self.unix.as_ref().context("no listener")?.accept()?;
                client.write_all(b"!")?;
                self.pending = Some(client.into());
            }
            ["await", style] => {
                let source = self.pending.take().context("nothing is pending")?;
                self.await_input(style, source)?;
            }
            ["stat", path] => drop(fs::metadata(path)),

            ["idle-connection", path] => self.idle = Some(UnixStream::connect(path)?.into()),
            ["idle-child"] => {
                self.keep(child(&["name:decoy", "sleep"])?.stdout(Stdio::null()).spawn()?)
            }
            ["idle-threads"] => {
                let (mut own, other) = UnixStream::pair()?;
                self.keep(other);
                thread::spawn(move || own.read(&mut [0]));
                thread::spawn(crate::idle);
            }
            ["serve-idly"] => {
                for client in self.unix.take().context("no listener")?.incoming() {
                    self.keep(client?);
                }
            }

            ["crowd", processes, descriptors] => crowd(processes.parse()?, descriptors.parse()?)?,
            ["sleep"] => thread::sleep(Duration::from_secs(9999)),
            ["sleep", time] => thread::sleep(crate::seconds(time)?),
            ["spin", time] => {
                let until = Instant::now() + crate::seconds(time)?;
                while Instant::now() < until {
                    // A guest's clock may take a system call, and the time must go to user space.
                    for turn in 0..100_000 {
                        std::hint::black_box(turn);
                    }
                }
            }
            // It is never freed, so that the kernel has to do that.
            ["fill", mebibytes] => std::mem::forget(vec![1_u8; mebibytes.parse::<usize>()? << 20]),
            ["pause"] => nix::unistd::pause(),
            ["stop"] => raise(Signal::SIGSTOP)?,
            ["work"] => loop {
                thread::sleep(Duration::from_millis(100));
            },
            ["crash"] => std::process::abort(),
            ["spin"] => loop {
                std::hint::spin_loop();
            },
            _ => bail!("there is no such action"),
        }
        Ok(())
    }

    fn keep(&mut self, thing: impl Any) {
        self.kept.push(Box::new(thing));
    }

    /// Reads one request, and does not answer it.
    fn take_request(&mut self) -> Result<()> {
        let connection: OwnedFd = match (&self.unix, &self.tcp, &mut self.fuse) {
            (Some(listener), ..) => listener.accept()?.0.into(),
            (_, Some(listener), _) => listener.accept()?.0.into(),
            (.., Some(server)) => return server.take_request().map(drop),
            _ => bail!("nothing is served"),
        };
        let mut connection = File::from(connection);
        connection.read_exact(&mut [0])?;
        self.keep(connection);
        Ok(())
    }

    fn call(&mut self, style: &str, socket: OwnedFd) -> Result<()> {
        let mut socket = File::from(socket);
        socket.write_all(b"?")?;
        self.await_input(style, socket.into())
    }

    /// As a shell does, as Python does with a timeout, or as Go does with a deadline.
    fn await_input(&mut self, style: &str, source: OwnedFd) -> Result<()> {
        const AN_HOUR: i32 = 3_600_000;
        match style {
            "read" => drop(File::from(source).read(&mut [0])),
            "poll" => {
                let mut watched = [PollFd::new(source.as_fd(), PollFlags::POLLIN)];
                poll(&mut watched, PollTimeout::try_from(AN_HOUR)?)?;
            }
            "epoll" => {
                let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
                for watched in [&source].into_iter().chain(&self.idle) {
                    epoll.add(watched, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
                }
                epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::try_from(AN_HOUR)?)?;
            }
            _ => bail!("there is no such style"),
        }
        Ok(())
    }
}

/// Has every run of this one file wait for a verdict, as a virus scanner does, and gives none.
fn guard(path: &str) -> Result<Fanotify> {
    let group = Fanotify::init(InitFlags::FAN_CLASS_CONTENT, EventFFlags::O_RDONLY)?;
    let runs = MaskFlags::FAN_OPEN_EXEC_PERM;
    group.mark(MarkFlags::FAN_MARK_ADD, runs, nix::fcntl::AT_FDCWD, Some(path))?;
    Ok(group)
}

/// Opens a stream of containerd's as a WebSocket, and reads no more than the answer's start.
fn attach(port: u16, path: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    let headers = [
        "Host: localhost",
        "Origin: http://localhost",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Protocol: v4.channel.k8s.io",
    ];
    write!(stream, "GET {path} HTTP/1.1\r\n{}\r\n\r\n", headers.join("\r\n"))?;
    stream.read_exact(&mut [0; 12])?;
    Ok(stream)
}

/// Waits for the lock if another process has it.
fn lock(kind: &str, path: &str) -> Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    let whole = libc::flock {
        l_type: libc::F_WRLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    match kind {
        "flock" => file.lock()?,
        "posix" => drop(fcntl(&file, FcntlArg::F_SETLKW(&whole))?),
        "ofd" => drop(fcntl(&file, FcntlArg::F_OFD_SETLKW(&whole))?),
        _ => bail!("there is no such kind of lock"),
    }
    Ok(file)
}
