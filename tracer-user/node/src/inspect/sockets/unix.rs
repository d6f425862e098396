//! The unix stream sockets of one network namespace.

use std::collections::HashMap;

use super::diag::{Diag, attributes, word};

#[derive(Default)]
pub struct UnixSocket {
    pub is_listener: bool,
    /// An accepted socket has its listener's. An abstract one begins with `@`.
    pub name: String,
    /// 0 until the connection has been accepted.
    pub peer: u32,
    pub unread: u32,
    /// The clients that a listener has not accepted.
    pub backlog: Vec<u32>,
}

/// By inode.
pub fn dump(diag: &Diag) -> Option<HashMap<u32, UnixSocket>> {
    const NAME_PEER_BACKLOG_AND_QUEUES: u32 = 0x1 | 0x4 | 0x8 | 0x10;
    let request = [libc::AF_UNIX as u32, u32::MAX, 0, NAME_PEER_BACKLOG_AND_QUEUES, 0, 0];
    Some(diag.dump(&request, parse)?.into_iter().collect())
}

fn parse(message: &[u8]) -> Option<(u32, UnixSocket)> {
    const LISTEN: u8 = 10;
    const NAME: u16 = 0;
    const PEER: u16 = 2;
    const BACKLOG: u16 = 3;
    const QUEUES: u16 = 4;
    // Datagrams are for logs and notifications, to which nobody expects an answer.
    if i32::from(*message.get(1)?) == libc::SOCK_DGRAM {
        return None;
    }
    let mut socket = UnixSocket { is_listener: *message.get(2)? == LISTEN, ..Default::default() };
    for (kind, value) in attributes(message.get(16..)?) {
        match kind {
            NAME => socket.name = name(value),
            PEER => socket.peer = word(value, 0)?,
            BACKLOG => socket.backlog = value.chunks(4).filter_map(|one| word(one, 0)).collect(),
            QUEUES => socket.unread = word(value, 0)?,
            _ => {}
        }
    }
    Some((word(message, 4)?, socket))
}

/// From the `sun_path` of an address.
pub fn name(path: &[u8]) -> String {
    let text = String::from_utf8_lossy(path);
    match text.strip_prefix('\0') {
        Some(name) => format!("@{}", name.trim_end_matches('\0')),
        None => text.split('\0').next().unwrap_or_default().to_owned(),
    }
}
