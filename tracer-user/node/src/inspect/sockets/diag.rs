//! Dumps of the kernel's `sock_diag`, from any network namespace.

use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::thread::LinkNameSpaceType;

use crate::inspect::procfs;
use termtrace_core::model::Pid;

const MESSAGE_HEADER: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// A load balancer's namespace can have more. A socket past this counts as unknown.
const MOST_SOCKETS: usize = 65_536;

pub struct Diag(OwnedFd);

impl Diag {
    /// For the network namespace of `pid`.
    pub fn beside(pid: Pid) -> Option<Self> {
        let open = || {
            let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
            rustix::net::socket_with(family, SocketType::RAW, flags, Some(netlink::SOCK_DIAG)).ok()
        };
        // A socket stays in the namespace where it was made.
        procfs::in_namespace(pid, LinkNameSpaceType::Network, open).map(Self)
    }

    /// Gives each socket's message, without its netlink header, to `parse`.
    pub fn dump<T>(&self, request: &[u32], parse: impl Fn(&[u8]) -> Option<T>) -> Option<Vec<T>> {
        const REQUEST_AND_DUMP: u32 = 0x301;
        let len = (MESSAGE_HEADER + size_of_val(request)) as u32;
        let header = [len, u32::from(SOCK_DIAG_BY_FAMILY) | REQUEST_AND_DUMP << 16, 0, 0];
        let words = [&header, request].concat();
        rustix::net::send(&self.0, bytemuck::cast_slice(&words), SendFlags::empty()).ok()?;

        let (mut sockets, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
        loop {
            // The kernel fills the queue as it is read, so this need never wait.
            let (len, _) = rustix::net::recv(&self.0, &mut buffer[..], RecvFlags::DONTWAIT).ok()?;
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let message = rest.get(..(word(rest, 0)? as usize).max(MESSAGE_HEADER))?;
                if word(message, 4)? as u16 != SOCK_DIAG_BY_FAMILY {
                    return Some(sockets);
                }
                if sockets.len() < MOST_SOCKETS {
                    sockets.extend(parse(&message[MESSAGE_HEADER..]));
                }
                rest = rest.get(message.len().next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// The type and the value of each netlink attribute.
pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let head = word(bytes, 0)?;
        let len = usize::from(head as u16);
        let value = bytes.get(4..len)?;
        bytes = bytes.get(len.next_multiple_of(4)..).unwrap_or_default();
        Some(((head >> 16) as u16, value))
    })
}

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}
