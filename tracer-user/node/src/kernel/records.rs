//! Ring records to observations. Raw arguments and socket bytes go no further than this.

use std::collections::BTreeSet;

use bytemuck::Pod;
use tracer_ebpf::config::role;
use tracer_ebpf::record::{self, Header, kind};

use termtrace_core::model::Pid;
use termtrace_core::model::answer::Casualty;
use termtrace_core::model::names;
use termtrace_core::model::observation::{Event, ExitStatus, Handler, Observation, Signal, Tally};
use termtrace_core::ttrpc::{self, Piece};

/// Helpers run for milliseconds. Only those whose exit was lost stay, until they make room.
const MOST_HELPERS: usize = 4096;
const TRACE_SIGNAL_IGNORED: u8 = 1;

#[derive(Default)]
pub struct Translator {
    pub ttrpc: ttrpc::Decoder,
    /// Processes with a daemon's name that have started or ended. One drain's records bound it.
    pub hints: Vec<Pid>,
    /// Those whose start was passed on. The others, such as `runc exec`, would only be noise.
    helpers: BTreeSet<Pid>,
}

impl Translator {
    pub fn translate(&mut self, bytes: &[u8], out: &mut Vec<Observation>) {
        let Some(header) = parse::<Header>(bytes) else { return };
        if header.kind == kind::FRAME_PIECE {
            if let Some(piece) = piece(bytes) {
                self.ttrpc.push(piece, out);
            }
        } else if let Some(event) = self.event(header, bytes) {
            out.push(Observation { at: header.at, event });
        }
    }

    fn event(&mut self, header: &Header, bytes: &[u8]) -> Option<Event> {
        let pid = header.pid;
        let cgroup = || names::pod_cgroup(&text(&parse::<record::Cgroup>(bytes)?.path));
        match header.kind {
            kind::SIGNAL_SENT => parse(bytes).map(|sent| Event::SignalSent(signal(sent))),
            kind::SIGNAL_DELIVERED => {
                let Signal { signal, handler, .. } = signal(parse(bytes)?);
                Some(Event::SignalDelivered { pid, signal, handler })
            }
            kind::EXITING => Some(Event::Exiting {
                pid,
                status: ExitStatus(parse::<record::Exit>(bytes)?.status),
            }),
            kind::REAPABLE => Some(Event::Reapable { pid }),
            kind::OOM_KILLED => Some(Event::OomKilled { pid }),
            kind::CASUALTIES => parse(bytes).map(|record| Event::Casualties(tally(record))),
            kind::EXITED => {
                let exit: &record::Exit = parse(bytes)?;
                if exit.role == u32::from(role::DAEMON) {
                    self.hints.push(pid);
                }
                let wanted = exit.role == u32::from(role::SHIM) || self.helpers.remove(&pid);
                wanted.then_some(Event::Exited { pid, status: ExitStatus(exit.status) })
            }
            kind::EXEC => helper_started(parse(bytes)?).inspect(|_| self.follow(pid)),
            kind::CNI_EXEC => plugin_started(parse(bytes)?).inspect(|_| self.follow(pid)),
            kind::DAEMON_HINT => {
                self.hints.push(pid);
                None
            }
            kind::CGROUP_MADE => cgroup().map(Event::CgroupMade),
            kind::CGROUP_REMOVED => cgroup().map(Event::CgroupRemoved),
            _ => None,
        }
    }

    fn follow(&mut self, pid: Pid) {
        if self.helpers.len() >= MOST_HELPERS {
            self.helpers.pop_first();
        }
        self.helpers.insert(pid);
    }
}

fn piece(bytes: &[u8]) -> Option<Piece<'_>> {
    let piece: &record::Piece = parse(bytes)?;
    Some(Piece {
        at: piece.header.at,
        sender: piece.header.pid,
        connection: piece.connection,
        from_server: piece.from_server != 0,
        frame: piece.frame,
        offset: piece.offset,
        released: piece.released,
        bytes: bytes[size_of::<record::Piece>()..].get(..piece.len as usize)?,
    })
}

fn signal(record: &record::Signal) -> Signal {
    Signal {
        pid: record.header.pid,
        signal: record.signal.into(),
        sender: record.sender,
        sender_name: text(&record.sender_name),
        discarded: record.result == TRACE_SIGNAL_IGNORED,
        handler: match record.handler {
            0 => Handler::Default,
            1 => Handler::Ignored,
            _ => Handler::Caught,
        },
        blocked: record.blocked != 0,
        pending: record.pending,
    }
}

fn tally(record: &record::Casualties) -> Tally {
    let tally = &record.tally;
    let named = tally.first_workers.iter().filter(|worker| worker.pid != 0);
    Tally {
        pid: record.header.pid,
        since: tally.since,
        saw_stop_signal: tally.stop_signal != 0,
        workers: tally.workers,
        first_workers: named.map(|it| Casualty { name: text(&it.name), pid: it.pid }).collect(),
        resets: tally.resets,
    }
}

fn helper_started(exec: &record::Exec) -> Option<Event> {
    if exec.role != u16::from(role::HELPER) {
        return None;
    }
    let (pid, program) = (exec.header.pid, text(&exec.program));
    let arguments = String::from_utf8_lossy(exec.arguments.get(..exec.arguments_len.into())?);
    if names::file_name(&program) == "umount" {
        let (path, volume) =
            arguments.split('\0').find_map(|path| Some((path, names::pod_volume(path)?)))?;
        return Some(Event::UnmountStarted {
            pid,
            pod_uid: volume.pod_uid.into(),
            path: path.into(),
        });
    }
    Some(Event::RuntimeStarted { pid, program, command: names::runtime_command(&arguments)? })
}

fn plugin_started(exec: &record::CniExec) -> Option<Event> {
    let command = names::plugin_command(
        &text(&exec.command),
        &text(&exec.container),
        &text(&exec.arguments),
    )?;
    Some(Event::PluginStarted { pid: exec.header.pid, program: text(&exec.program), command })
}

fn parse<T: Pod>(bytes: &[u8]) -> Option<&T> {
    bytemuck::try_from_bytes(bytes.get(..size_of::<T>())?).ok()
}

fn text(terminated: &[u8]) -> String {
    String::from_utf8_lossy(terminated.split(|byte| *byte == 0).next().unwrap_or_default())
        .into_owned()
}
