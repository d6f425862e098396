//! Loads the embedded object and attaches it. Hooks are chosen by trying, never by version.

use std::cell::LazyCell;
use std::error::Error as StdError;
use std::fmt;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use aya::maps::{Map, MapError};
use aya::programs::{BtfTracePoint, FExit, KProbe, Program, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use aya_log::EbpfLogger;

use super::btf::Btf;
use super::stopping::Sweeper;
use super::{Error, Probes, facts, preflight};

/// Built from `tracer-ebpf` by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../probes.o");

/// Each program is named after its tracepoint.
const TRACEPOINTS: [&str; 6] = [
    "signal_generate",
    "signal_deliver",
    "sched_process_exit",
    "sched_process_exec",
    "cgroup_mkdir",
    "cgroup_rmdir",
];

/// Its runs that the kernel skips are no steps of a teardown, and so are counted apart.
const RESETS: &str = "tcp_send_reset";

/// Where the shims' bytes are taken from, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TtrpcHook {
    /// A trampoline on `unix_stream_sendmsg`.
    Fexit,
    /// The `sock_send_length` tracepoint.
    SockSend,
    /// A kprobe where `unix_stream_sendmsg` copies the bytes.
    Kprobe,
    /// The `sys_exit` tracepoint.
    Syscall,
}

impl TtrpcHook {
    const ALL: [Self; 4] = [Self::Fexit, Self::SockSend, Self::Kprobe, Self::Syscall];

    pub const SYSCALL_COST: &str = "the syscall hook slows every system call on this node while termtrace runs, small ones by a third or more";
}

impl fmt::Display for TtrpcHook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Fexit => "fexit",
            Self::SockSend => "sock-send",
            Self::Kprobe => "kprobe",
            Self::Syscall => "syscall",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// `None` takes the first that attaches.
    pub ttrpc_hook: Option<TtrpcHook>,
    pub ring_bytes: u32,
}

impl Probes {
    pub fn attach(options: Options) -> Result<Self, Error> {
        preflight::require_all()?;
        let debug = log::log_enabled!(log::Level::Debug);
        let mut programs = load(options, debug)?;
        let logger = debug.then(|| EbpfLogger::init(&mut programs).ok()).flatten();

        for name in TRACEPOINTS {
            attach_tracepoint(&mut programs, name)
                .map_err(|error| Error::Attach { name, reason: explain(&*error) })?;
        }
        if let Err(error) = attach_tracepoint(&mut programs, "mark_victim") {
            log::warn!("OOM kills are seen only through the shims: {}", explain(&*error));
        }
        if let Err(error) = attach_tracepoint(&mut programs, RESETS) {
            log::warn!("connections that are reset are not counted: {}", explain(&*error));
        }
        let (ttrpc_hook, refused_hooks) = attach_ttrpc_hook(&mut programs, options.ttrpc_hook)?;

        super::release_memory();

        Ok(Self {
            ring: take_map(&mut programs, "EVENTS")?,
            watched: take_map(&mut programs, "WATCHED")?,
            namespaces: take_map(&mut programs, "NODE_NAMESPACES")?,
            counters: take_map(&mut programs, "LOSSES")?,
            stopping: Sweeper::new(take_map(&mut programs, "STOPPING")?),
            reset_statistics: programs.program(RESETS).and_then(statistics),
            statistics: programs
                .programs()
                .filter(|(name, _)| *name != RESETS)
                .filter_map(|(_, it)| statistics(it))
                .collect(),
            _programs: programs,
            logger,
            translator: Default::default(),
            unwatched: 0,
            overflows: 0,
            ttrpc_hook,
            refused_hooks,
        })
    }
}

fn statistics(program: &Program) -> Option<File> {
    File::open(format!("/proc/self/fdinfo/{}", program.fd().ok()?.as_fd().as_raw_fd())).ok()
}

fn load(options: Options, debug: bool) -> Result<Ebpf, Error> {
    let failed = |error: &dyn StdError| Error::Load(explain(error));
    let pid_ns = std::fs::metadata("/proc/self/ns/pid").map_err(|error| failed(&error))?.ino();
    let facts = {
        let bytes = std::fs::read(preflight::BTF).map_err(|error| failed(&error))?;
        facts::resolve(&Btf::parse(&bytes).ok_or(Error::BadBtf)?, pid_ns, debug)?
    };
    // Before Linux 5.11, maps count against this limit. Later kernels do not mind a failure.
    let unlimited = rustix::process::Rlimit { current: None, maximum: None };
    let _ = rustix::process::setrlimit(rustix::process::Resource::Memlock, unlimited);

    EbpfLoader::new()
        .btf(None)
        .override_global("FACTS", &facts[..], true)
        .map_max_entries("EVENTS", options.ring_bytes)
        .load(OBJECT)
        .map_err(|error| failed(&error))
}

fn attach_ttrpc_hook(
    programs: &mut Ebpf,
    only: Option<TtrpcHook>,
) -> Result<(TtrpcHook, Vec<(TtrpcHook, String)>), Error> {
    let (mut refused, types) = (Vec::new(), LazyCell::new(aya::Btf::from_sys_fs));
    for hook in TtrpcHook::ALL.into_iter().filter(|hook| only.is_none_or(|only| only == *hook)) {
        let attached = match hook {
            TtrpcHook::Fexit => attach_fexit(programs, "unix_stream_sendmsg", &types),
            TtrpcHook::SockSend => {
                attach_typed(programs, "sock_send_length", &types).or_else(|error| {
                    log::debug!("the typed form of the hook does not attach: {}", explain(&*error));
                    attach_tracepoint(programs, "sock_send_length")
                })
            }
            TtrpcHook::Kprobe => attach_kprobe(programs, "skb_copy_datagram_from_iter"),
            TtrpcHook::Syscall => attach_tracepoint(programs, "sys_exit"),
        };
        match attached {
            Ok(()) => return Ok((hook, refused)),
            Err(error) => refused.push((hook, explain(&*error))),
        }
    }
    let reasons: Vec<String> =
        refused.iter().map(|(hook, reason)| format!("{hook}: {reason}")).collect();
    Err(Error::NoTtrpcHook(reasons.join("; ")))
}

fn attach_tracepoint(programs: &mut Ebpf, name: &str) -> Result<(), Box<dyn StdError>> {
    let program: &mut RawTracePoint =
        programs.program_mut(name).ok_or("not in the object")?.try_into()?;
    program.load()?;
    program.attach(name)?;
    Ok(())
}

fn attach_kprobe(programs: &mut Ebpf, name: &str) -> Result<(), Box<dyn StdError>> {
    // Without this, aya's error is only that a file is missing.
    if !Path::new("/sys/bus/event_source/devices/kprobe").exists() {
        return Err("this kernel offers no kprobes".into());
    }
    let program: &mut KProbe = programs.program_mut(name).ok_or("not in the object")?.try_into()?;
    program.load()?;
    program.attach(name, 0)?;
    Ok(())
}

type Types = Result<aya::Btf, aya::BtfError>;

fn attach_fexit(programs: &mut Ebpf, name: &str, types: &Types) -> Result<(), Box<dyn StdError>> {
    let program: &mut FExit = programs.program_mut(name).ok_or("not in the object")?.try_into()?;
    program.load(name, types.as_ref().map_err(ToString::to_string)?)?;
    program.attach()?;
    Ok(())
}

fn attach_typed(programs: &mut Ebpf, name: &str, types: &Types) -> Result<(), Box<dyn StdError>> {
    let program = programs.program_mut(&format!("typed_{name}")).ok_or("not in the object")?;
    let program: &mut BtfTracePoint = program.try_into()?;
    program.load(name, types.as_ref().map_err(ToString::to_string)?)?;
    program.attach()?;
    Ok(())
}

fn take_map<M: TryFrom<Map, Error = MapError>>(
    programs: &mut Ebpf,
    name: &str,
) -> Result<M, Error> {
    let map = programs
        .take_map(name)
        .ok_or_else(|| Error::Load(format!("the object has no map {name}")))?;
    map.try_into().map_err(|error: MapError| Error::Load(explain(&error)))
}

/// The innermost cause. The rest, which may be a verifier's whole log, goes to the debug log.
fn explain(error: &dyn StdError) -> String {
    log::debug!("{error}");
    match error.source() {
        Some(source) => explain(source),
        None => error.to_string(),
    }
}
