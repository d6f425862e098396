//! How many bytes wait unread in the shims' sockets, from the kernel's `unix_diag`.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::thread::LinkNameSpaceType;

use super::procfs;
use termtrace_core::model::Pid;
use termtrace_core::model::identity::is_container_id;
use termtrace_core::model::names;

const MESSAGE_HEADER: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NAME: u16 = 0;
const PEER: u16 = 2;
const QUEUES: u16 = 4;

#[derive(Default)]
struct Socket {
    /// Accepted on a shim's address.
    serves_tasks: bool,
    peer: u32,
    unread: u32,
}

#[derive(Default)]
pub struct Sockets(HashMap<u32, Socket>);

impl Sockets {
    /// The connected unix sockets in the network namespace of `pid`.
    pub fn beside(pid: Pid) -> Option<Self> {
        const REQUEST_AND_DUMP: u32 = 0x301;
        const AF_UNIX: u32 = 1;
        const ESTABLISHED: u32 = 1 << 1;
        const SHOW: u32 = 1 << NAME | 1 << PEER | 1 << QUEUES;
        let socket = diagnostic_socket(pid)?;
        let kind = u32::from(SOCK_DIAG_BY_FAMILY) | REQUEST_AND_DUMP << 16;
        let request: [u32; 10] = [40, kind, 0, 0, AF_UNIX, ESTABLISHED, 0, SHOW, 0, 0];
        rustix::net::send(&socket, bytemuck::bytes_of(&request), SendFlags::empty()).ok()?;

        let mut sockets = Self::default();
        let mut buffer = vec![0; 32 << 10];
        loop {
            // The kernel fills the queue as it is read, so this need never wait.
            let (len, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let message = rest.get(..(word(rest, 0)? as usize).max(MESSAGE_HEADER))?;
                if word(message, 4)? as u16 != SOCK_DIAG_BY_FAMILY {
                    return Some(sockets);
                }
                sockets.0.insert(
                    word(message, MESSAGE_HEADER + 4)?,
                    parse(message.get(MESSAGE_HEADER + 16..)?)?,
                );
                rest = rest.get(message.len().next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }

    /// Bytes that the shim has not read, and bytes that containerd has not.
    pub fn unread(&self, shim: Pid) -> (u32, u32) {
        let inodes =
            procfs::descriptors(shim).filter_map(|(_, link)| procfs::inode_in(&link, "socket"));
        let own = inodes
            .filter_map(|inode| self.0.get(&(inode as u32)))
            .filter(|socket| socket.serves_tasks);
        own.fold((0, 0), |(requests, replies), socket| {
            (
                requests + socket.unread,
                replies + self.0.get(&socket.peer).map_or(0, |peer| peer.unread),
            )
        })
    }
}

fn diagnostic_socket(pid: Pid) -> Option<OwnedFd> {
    let open = || {
        rustix::net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            Some(netlink::SOCK_DIAG),
        )
        .ok()
    };
    if procfs::namespace(pid, "net") == procfs::namespace(std::process::id(), "net") {
        return open();
    }
    // A socket stays in the namespace where it was made, so a short-lived thread visits it.
    let visit = || {
        let namespace = File::open(format!("/proc/{pid}/ns/net")).ok()?;
        rustix::thread::move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::Network),
        )
        .ok()?;
        open()
    };
    std::thread::scope(|scope| scope.spawn(visit).join().ok()?)
}

fn parse(mut attributes: &[u8]) -> Option<Socket> {
    let mut socket = Socket::default();
    while let Some(head) = word(attributes, 0) {
        let len = usize::from(head as u16);
        let value = attributes.get(4..len)?;
        match (head >> 16) as u16 {
            NAME => {
                socket.serves_tasks = is_container_id(names::file_name(
                    String::from_utf8_lossy(value).trim_end_matches('\0'),
                ))
            }
            PEER => socket.peer = word(value, 0)?,
            QUEUES => socket.unread = word(value, 0)?,
            _ => {}
        }
        attributes = attributes.get(len.next_multiple_of(4)..).unwrap_or_default();
    }
    Some(socket)
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    #[test]
    fn counts_the_unread_bytes_in_each_direction() {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let path = folder.path().join("ab".repeat(32));
        let listener = UnixListener::bind(&path).unwrap();
        let mut client = UnixStream::connect(&path).unwrap();
        let (mut server, _) = listener.accept().unwrap();
        client.write_all(&[0; 154]).unwrap();
        server.write_all(&[0; 26]).unwrap();
        let own = std::process::id();
        assert_eq!(Sockets::beside(own).unwrap().unread(own), (154, 26));
    }
}
