//! Waits on pipes and sockets, and who is at the other end.

use super::Reader;
use crate::inspect::procfs::{self, DescriptorInfo, FileId};
use crate::inspect::sockets::{Connection, Socket};
use termtrace_core::model::Pid;
use termtrace_core::model::waits::{Demand, Manner, Wait, WaitKind};

/// A wait on a descriptor. Its holders cost a search, and so are found only if it is kept.
pub struct Channel {
    pub wait: Wait,
    other_end: OtherEnd,
}

enum OtherEnd {
    Socket(Option<u32>),
    Pipe { target: String, file: FileId, must_write: bool },
    Process(Pid),
}

/// What a descriptor is to a thread that waits on it.
#[expect(clippy::large_enum_variant, reason = "it is only returned, and never stored")]
pub enum Awaited {
    Channel(Channel),
    /// New clients, a timer, signals or a terminal: a reason of its own to sleep.
    Outside,
    /// Something with which a process only wakes itself, or a plain file.
    Nothing,
}

impl Reader<'_> {
    pub(super) fn awaited(&self, pid: Pid, descriptor: u32, manner: Manner) -> Awaited {
        let Some(target) = procfs::link(pid, &format!("fd/{descriptor}")) else {
            return Awaited::Nothing;
        };
        if let Some(inode) = procfs::inode_in(&target, "socket") {
            let is_awaited = manner != Manner::Watching;
            return match self.node.sockets.describe(pid, inode as u32, is_awaited) {
                Some(Socket::Connection(connection)) => {
                    Awaited::Channel(of_connection(connection, inode, manner))
                }
                Some(Socket::Listener) | None => Awaited::Outside,
            };
        }
        let Some(info) = DescriptorInfo::read(pid, descriptor) else { return Awaited::Nothing };
        if let Some(process) = info.pid() {
            let wait = Wait { kind: WaitKind::Child, manner, ..Wait::default() };
            return Awaited::Channel(Channel { wait, other_end: OtherEnd::Process(process) });
        }
        match FileId::of(pid, descriptor) {
            Some(file) if file.is_pipe => {
                let on = if target.starts_with('/') { target.clone() } else { String::new() };
                let wait = Wait {
                    kind: WaitKind::Pipe,
                    on,
                    manner,
                    channel: file.inode,
                    ..Wait::default()
                };
                let is_writing = manner == Manner::Blocked || !info.is_readable();
                let other_end = OtherEnd::Pipe { target, file, must_write: !is_writing };
                Awaited::Channel(Channel { wait, other_end })
            }
            _ if target.contains("eventfd") || target.contains("eventpoll") => Awaited::Nothing,
            _ if target.starts_with("anon_inode:") || target.starts_with("/dev/") => {
                Awaited::Outside
            }
            _ => Awaited::Nothing,
        }
    }

    /// A `connect` that waits for room in a listener's backlog.
    pub(super) fn connecting(&self, pid: Pid, address: &str) -> Channel {
        of_connection(self.node.sockets.unix_attempt(pid, address), 0, Manner::Blocked)
    }

    /// Completes a wait with its holders. `None` if the process is at both ends and merely listens.
    pub(super) fn with_holders(
        &self,
        pid: Pid,
        Channel { mut wait, other_end }: Channel,
    ) -> Option<Wait> {
        let descriptors = match &other_end {
            OtherEnd::Process(process) => vec![(*process, 0)],
            OtherEnd::Socket(None) => Vec::new(),
            OtherEnd::Socket(Some(inode)) => {
                self.holds(Some(pid), &format!("socket:[{inode}]"), &|_| true)
            }
            OtherEnd::Pipe { target, file, must_write } => {
                let is_other_end = |&(holder, number): &(Pid, u32)| {
                    let Some(info) = DescriptorInfo::read(holder, number) else { return false };
                    let can_help =
                        if *must_write { info.is_writable() } else { info.is_readable() };
                    can_help && FileId::of(holder, number) == Some(*file)
                };
                self.holds(Some(pid), target, &is_other_end)
            }
        };
        wait.holders = descriptors.into_iter().map(|(holder, _)| holder).collect();
        wait.holders.dedup();
        // Runtimes wake their event loops through such a pair, and their forks inherit both ends.
        let is_own_pair = wait.holders.contains(&pid) && wait.on.is_empty();
        if is_own_pair && wait.manner != Manner::Blocked {
            return None;
        }
        wait.holders.retain(|holder| *holder != pid);
        Some(wait)
    }
}

fn of_connection(connection: Connection, inode: u64, manner: Manner) -> Channel {
    let Connection { kind, address, peer, demand, sent, is_accepted } = connection;
    let channel = peer.map_or(inode, |peer| inode.min(peer.into()));
    // A server that has answered, and reads the next request, has none of its own outstanding.
    let has_answered = manner == Manner::Reading || demand == Demand::SpokeLast;
    let demand = if is_accepted && has_answered { Demand::Nothing } else { demand };
    let wait =
        Wait { kind, on: address, manner, demand, sent, is_accepted, channel, ..Wait::default() };
    Channel { wait, other_end: OtherEnd::Socket(peer) }
}
