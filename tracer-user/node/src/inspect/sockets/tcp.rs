//! The TCP sockets of one network namespace.

use std::net::{IpAddr, SocketAddr};

use super::diag::{Diag, attributes, word};
use crate::clock;
use termtrace_core::model::time::{MILLISECOND, Nanos};

const SYN_SENT: u8 = 2;
const TIME_WAIT: u8 = 6;
const LISTEN: u8 = 10;
/// Where a `tcp_info` has the milliseconds since then.
const LAST_DATA_SENT: usize = 44;

pub struct TcpSocket {
    /// 0 until the connection has been accepted.
    pub inode: u32,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub is_listener: bool,
    pub unread: u32,
    /// The other end has not acknowledged the connection, or what was sent on it.
    pub is_unacknowledged: bool,
    pub spoke_last: bool,
    /// When it last sent data, or was connected.
    pub sent: Option<Nanos>,
}

impl TcpSocket {
    pub fn listens_on(&self, address: SocketAddr) -> bool {
        let own = self.local;
        self.is_listener
            && own.port() == address.port()
            && (own.ip().is_unspecified() || own.ip() == address.ip())
    }
}

pub fn dump(diag: &Diag) -> Vec<TcpSocket> {
    const WITH_INFO: u32 = 1 << 1;
    let mut sockets = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = [0; 14];
        request[0] =
            u32::from_ne_bytes([family as u8, libc::IPPROTO_TCP as u8, WITH_INFO as u8, 0]);
        request[1] = !(1 << TIME_WAIT);
        sockets.extend(diag.dump(&request, parse).unwrap_or_default());
    }
    sockets
}

/// From an `inet_diag_msg` and its attributes.
fn parse(message: &[u8]) -> Option<TcpSocket> {
    const INFO: u16 = 2;
    let (family, state) = (i32::from(*message.first()?), *message.get(1)?);
    let address = |port_at: usize, ip_at: usize| {
        let bytes = message.get(ip_at..)?;
        let ip = match family {
            libc::AF_INET => IpAddr::from(*bytes.first_chunk::<4>()?),
            _ => IpAddr::from(*bytes.first_chunk::<16>()?).to_canonical(),
        };
        Some(SocketAddr::new(ip, u16::from_be_bytes(*message.get(port_at..)?.first_chunk()?)))
    };
    let info = attributes(message.get(72..)?).find(|(kind, _)| *kind == INFO);
    let is_listener = state == LISTEN;
    Some(TcpSocket {
        inode: word(message, 68)?,
        local: address(4, 8)?,
        remote: address(6, 24)?,
        is_listener,
        unread: word(message, 56)?,
        is_unacknowledged: state == SYN_SENT || (!is_listener && word(message, 60)? > 0),
        spoke_last: info.and_then(|(_, info)| spoke_last(info)).unwrap_or(false),
        sent: info.and_then(|(_, info)| sent(info)).filter(|_| state != SYN_SENT),
    })
}

fn sent(info: &[u8]) -> Option<Nanos> {
    clock::now().checked_sub(Nanos::from(word(info, LAST_DATA_SENT)?) * MILLISECOND)
}

/// From a `tcp_info`. Its times are in ticks, so a first request can be as old as the connection.
fn spoke_last(info: &[u8]) -> Option<bool> {
    let (since_sent, since_received) = (word(info, LAST_DATA_SENT)?, word(info, 52)?);
    let (data_segments_in, data_segments_out) = (word(info, 152)?, word(info, 156)?);
    Some(data_segments_out > 0 && (data_segments_in == 0 || since_sent < since_received))
}
