//! What each thread of a process sleeps in, from its system call and that call's arguments.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::inspect::procfs::{self, DescriptorInfo, Status};
use crate::inspect::sockets;
use crate::kernel::arch;
use termtrace_core::model::Pid;
use termtrace_core::model::time::{MILLISECOND, Nanos, SECOND};

/// Of a process with more, only the first are read.
pub const MOST_THREADS: usize = 512;
const MOST_WATCHED: usize = 1024;
const SECOND_LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(15);

/// What the arguments of a system call mean, for those that a thread can sleep in.
#[derive(Clone, Copy)]
pub enum Syscall {
    Read,
    Write,
    Connect,
    Flock,
    Fcntl,
    /// Any other whose first argument is a descriptor.
    OnDescriptor,
    OnPath,
    /// A folder's descriptor, and a path from there.
    OnPathAt,
    Wait4,
    WaitId,
    Poll {
        timeout_is_pointer: bool,
    },
    Select,
    Epoll,
    /// The argument with this index points to the time.
    Sleep(usize),
    Suspend,
    SigWait,
    /// It is how a thread idles, and says nothing of what for.
    Idle,
}

fn syscall(number: i64) -> Option<Syscall> {
    use libc::*;
    #[expect(non_upper_case_globals, reason = "they are the kernel's names")]
    Some(match number {
        SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_splice => {
            Syscall::Read
        }
        SYS_write | SYS_writev | SYS_sendto | SYS_sendmsg | SYS_sendmmsg | SYS_sendfile => {
            Syscall::Write
        }
        SYS_connect => Syscall::Connect,
        SYS_flock => Syscall::Flock,
        SYS_fcntl => Syscall::Fcntl,
        SYS_pread64 | SYS_pwrite64 | SYS_preadv | SYS_pwritev | SYS_fsync | SYS_fdatasync
        | SYS_syncfs | SYS_ioctl | SYS_getdents64 | SYS_fstat | SYS_fstatfs | SYS_ftruncate
        | SYS_fallocate | SYS_copy_file_range => Syscall::OnDescriptor,
        SYS_statfs | SYS_umount2 | SYS_chdir | SYS_execve | SYS_truncate | SYS_getxattr
        | SYS_lgetxattr => Syscall::OnPath,
        SYS_openat | SYS_openat2 | SYS_newfstatat | SYS_statx | SYS_unlinkat | SYS_mkdirat
        | SYS_readlinkat | SYS_faccessat | SYS_faccessat2 | SYS_renameat2 => Syscall::OnPathAt,
        SYS_wait4 => Syscall::Wait4,
        SYS_waitid => Syscall::WaitId,
        SYS_ppoll => Syscall::Poll { timeout_is_pointer: true },
        SYS_pselect6 => Syscall::Select,
        SYS_epoll_pwait | SYS_epoll_pwait2 => Syscall::Epoll,
        SYS_nanosleep => Syscall::Sleep(0),
        SYS_clock_nanosleep => Syscall::Sleep(2),
        SYS_rt_sigsuspend => Syscall::Suspend,
        SYS_rt_sigtimedwait => Syscall::SigWait,
        SYS_futex | SYS_accept | SYS_accept4 => Syscall::Idle,
        _ => return arch::own_syscall(number),
    })
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Running,
    Read(u32),
    Write(u32),
    /// With the address, if that is a unix socket's.
    Connect(u32, Option<String>),
    Lock(u32),
    OnDescriptor(u32),
    /// An absolute path, as the thread sees it.
    OnPath(String),
    /// For the child with this pid in the thread's own namespace, or for any.
    WaitForChild(Option<Pid>),
    /// For the process behind a pidfd.
    WaitForProcess(Pid),
    /// `is_exact` says that the thread chose these descriptors, or that nothing else can wake it.
    Watch {
        descriptors: Vec<u32>,
        is_exact: bool,
    },
    Sleep(Option<Nanos>),
    Suspend,
    /// For the signals in this mask, which are all if it could not be read.
    SigWait(u64),
    Idle,
    Other,
}

pub struct Thread {
    pub status: Status,
    pub read_at: Instant,
    pub call: Call,
    /// Read only where the call alone does not say what the thread waits for.
    pub stack: Vec<String>,
    /// The kernel module that the stack is in.
    pub module: Option<String>,
}

impl Thread {
    /// Whether it has woken or ended since it was read. Timers, thread pools and event loops wake
    /// all the time, so they do not count.
    pub fn has_left_its_wait(&self) -> bool {
        if matches!(self.call, Call::Running | Call::Sleep(_) | Call::Idle | Call::Watch { .. }) {
            return false;
        }
        let then = (self.status.state, self.status.switches);
        Status::read(self.status.pid).is_none_or(|now| (now.state, now.switches) != then)
    }
}

/// This takes locks of the process and reads its memory, so it must run on a thread that may hang.
pub fn read_once(pid: Pid) -> Vec<Thread> {
    let tids = procfs::numbers_in(&format!("/proc/{pid}/task")).take(MOST_THREADS);
    tids.filter_map(Status::read).filter(|status| !status.has_exited()).map(thread).collect()
}

/// The same, with further looks at the threads that run.
pub fn read(pid: Pid) -> Vec<Thread> {
    let mut threads = read_once(pid);
    // A thread that wakes on a timer can be caught running, and is busy only if it keeps at it.
    for _ in 0..SECOND_LOOKS {
        if threads.iter().all(|it| it.call != Call::Running) {
            break;
        }
        std::thread::sleep(BETWEEN_LOOKS);
        for running in threads.iter_mut().filter(|it| it.call == Call::Running) {
            if let Some(status) = Status::read(running.status.pid) {
                *running = thread(status);
            }
        }
    }
    threads
}

fn thread(status: Status) -> Thread {
    let call = match status.state {
        'R' => Call::Running,
        _ if !status.has_memory => Call::Other,
        _ => call_of(status.pid).unwrap_or(Call::Other),
    };
    let may_be_in_a_file_system = matches!(
        call,
        Call::Read(_) | Call::Write(_) | Call::OnDescriptor(_) | Call::OnPath(_) | Call::Other
    );
    let (stack, module) = if status.state == 'D' || may_be_in_a_file_system {
        procfs::stack_with_module(status.pid)
    } else {
        (Vec::new(), None)
    };
    Thread { status, read_at: Instant::now(), call, stack, module }
}

fn call_of(tid: Pid) -> Option<Call> {
    let text = procfs::text(&format!("/proc/{tid}/syscall"))?;
    if text.starts_with("running") {
        return Some(Call::Running);
    }
    let (number, arguments) = parse(&text)?;
    // A sleep or a poll that a stop has interrupted goes on under this number, with its arguments lost.
    if number == libc::SYS_restart_syscall {
        let is_asleep = procfs::sleeps_in(tid).is_some_and(|place| place.contains("nanosleep"));
        return Some(if is_asleep { Call::Sleep(None) } else { Call::Idle });
    }
    decode(tid, syscall(number)?, arguments)
}

fn parse(text: &str) -> Option<(i64, [u64; 6])> {
    let mut words = text.split_ascii_whitespace();
    let (number, mut arguments) = (words.next()?.parse().ok()?, [0; 6]);
    for argument in &mut arguments {
        *argument = u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    Some((number, arguments))
}

fn decode(tid: Pid, syscall: Syscall, arguments: [u64; 6]) -> Option<Call> {
    let [first, second, third, fourth, fifth, _] = arguments;
    let (descriptor, memory) = (first as u32, Memory(tid));
    Some(match syscall {
        Syscall::Read => Call::Read(descriptor),
        Syscall::Write => Call::Write(descriptor),
        Syscall::Connect => Call::Connect(descriptor, memory.unix_address(second, third)),
        Syscall::Flock => Call::Lock(descriptor),
        Syscall::Fcntl if matches!(second as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {
            Call::Lock(descriptor)
        }
        Syscall::Fcntl | Syscall::OnDescriptor => Call::OnDescriptor(descriptor),
        Syscall::OnPath => Call::OnPath(memory.path(libc::AT_FDCWD, first)?),
        Syscall::OnPathAt => Call::OnPath(memory.path(first as i32, second)?),
        Syscall::Wait4 => Call::WaitForChild((first as i32 > 0).then_some(first as Pid)),
        Syscall::WaitId => match descriptor {
            libc::P_PID => Call::WaitForChild(Some(second as Pid)),
            libc::P_PIDFD => Call::WaitForProcess(DescriptorInfo::read(tid, second as u32)?.pid()?),
            _ => Call::WaitForChild(None),
        },
        Syscall::Poll { timeout_is_pointer } => {
            let timeout = if timeout_is_pointer {
                (third != 0).then(|| memory.duration(third))
            } else {
                u64::try_from(third as i32).ok().map(|millis| Some(millis * MILLISECOND))
            };
            watch_or_sleep(memory.polled(first, second)?, timeout)
        }
        Syscall::Select => {
            let mut descriptors = memory.selected(second, first)?;
            descriptors.extend(memory.selected(third, first)?);
            watch_or_sleep(descriptors, (fifth != 0).then(|| memory.duration(fifth)))
        }
        Syscall::Epoll => {
            let mut descriptors = DescriptorInfo::read(tid, descriptor)?.watched();
            descriptors.truncate(MOST_WATCHED);
            // Go and Node keep every socket in one epoll, and their timers in its timeout.
            Call::Watch { descriptors, is_exact: (fourth as i32) < 0 }
        }
        Syscall::Sleep(index) => {
            let is_absolute = index == 2 && second & libc::TIMER_ABSTIME as u64 != 0;
            let time = memory.duration(arguments[index]);
            Call::Sleep(if is_absolute { time.map(|until| time_until(first, until)) } else { time })
        }
        Syscall::Suspend => Call::Suspend,
        Syscall::SigWait => Call::SigWait(memory.word(first).unwrap_or(u64::MAX)),
        Syscall::Idle => Call::Idle,
    })
}

fn time_until(clock: u64, until: Nanos) -> Nanos {
    let is_wall_time = clock == libc::CLOCK_REALTIME as u64;
    until.saturating_sub(if is_wall_time {
        crate::clock::unix_nanos()
    } else {
        crate::clock::now()
    })
}

/// With nothing to watch, a poll is a way to sleep.
fn watch_or_sleep(descriptors: Vec<u32>, timeout: Option<Option<Nanos>>) -> Call {
    match timeout {
        _ if !descriptors.is_empty() => Call::Watch { descriptors, is_exact: true },
        Some(time) => Call::Sleep(time),
        None => Call::Suspend,
    }
}

/// A thread's memory. Nothing is read of it but what the arguments of its present call point to.
struct Memory(Pid);

impl Memory {
    fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        let read =
            File::open(format!("/proc/{}/mem", self.0)).ok()?.read_at(&mut bytes, address).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    fn path(&self, folder: i32, address: u64) -> Option<String> {
        let bytes = self.bytes(address, libc::PATH_MAX as usize)?;
        let path = String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next()?);
        if path.starts_with('/') {
            return Some(path.into());
        }
        let link = if folder == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{folder}") };
        let path = format!("{}/{path}", procfs::link(self.0, &link)?.trim_end_matches('/'));
        Some(path.trim_end_matches('/').into())
    }

    fn unix_address(&self, address: u64, len: u64) -> Option<String> {
        let bytes = self.bytes(address, (len as usize).min(size_of::<libc::sockaddr_un>()))?;
        let (family, path) = bytes.split_first_chunk()?;
        (i32::from(u16::from_ne_bytes(*family)) == libc::AF_UNIX).then(|| sockets::unix_name(path))
    }

    /// The whole seconds of a `timespec` or a `timeval`.
    fn duration(&self, address: u64) -> Option<Nanos> {
        Some(self.word(address)?.saturating_mul(SECOND))
    }

    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.bytes(address, 8)?.first_chunk()?))
    }

    fn polled(&self, address: u64, count: u64) -> Option<Vec<u32>> {
        const SIZE: usize = size_of::<libc::pollfd>();
        if count == 0 {
            return Some(Vec::new());
        }
        let bytes = self.bytes(address, SIZE * (count as usize).min(MOST_WATCHED))?;
        let descriptor = |entry: &[u8]| i32::from_ne_bytes(*entry.first_chunk()?).try_into().ok();
        Some(bytes.chunks(SIZE).filter_map(descriptor).collect())
    }

    fn selected(&self, address: u64, count: u64) -> Option<Vec<u32>> {
        let count = (count as u32).min(MOST_WATCHED as u32);
        if address == 0 || count == 0 {
            return Some(Vec::new());
        }
        let bits = self.bytes(address, count.div_ceil(8) as usize)?;
        let is_set =
            |at: &u32| bits.get(*at as usize / 8).is_some_and(|byte| byte >> (at % 8) & 1 == 1);
        Some((0..count).filter(is_set).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_thread_that_wakes_or_ends_has_left_its_wait() {
        let mut cat =
            Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) = (cat.stdin.take().unwrap(), cat.stdout.take().unwrap());
        let pid = cat.id();
        let is_reading = || {
            std::thread::sleep(BETWEEN_LOOKS);
            read(pid)[0].call == Call::Read(0)
        };
        let reading = || {
            assert!((0..4000).any(|_| is_reading()), "cat does not read its input");
            read(pid).remove(0)
        };
        let before = reading();
        input.write_all(b"x").unwrap();
        output.read_exact(&mut [0]).unwrap();
        let after = reading();
        assert!(before.has_left_its_wait() && !after.has_left_its_wait());
        drop(input);
        cat.wait().unwrap();
        assert!(after.has_left_its_wait());
    }

    #[test]
    fn any_call_is_read_back_and_a_cut_one_is_refused() {
        let mut random = fastrand::Rng::with_seed(11);
        for _ in 0..2000 {
            let (number, arguments) = (random.i64(0..500), [(); 6].map(|()| random.u64(..)));
            let words: String = arguments.iter().map(|word| format!(" {word:#x}")).collect();
            assert_eq!(
                parse(&format!("{number}{words} 0x7ffe 0x7f00\n")),
                Some((number, arguments))
            );
            assert_eq!(parse(&format!("{number}{}", &words[..words.rfind(' ').unwrap()])), None);
        }
        // A thread that is blocked outside any call shows only its two pointers.
        assert_eq!(parse("-1 0x7ffe 0x7f00\n"), None);
    }
}
