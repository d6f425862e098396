//! Tells the kubelet of the driver, through a socket in its plugin registry.
//!
//! The kubelet sends that socket's path as the `:authority` of its calls, which hyper refuses. So
//! this speaks just enough HTTP/2 to answer without reading any header. One reply does for both
//! GetInfo and NotifyRegistrationStatus, since the second has no fields and skips those it gets.

use std::io::{Read, Result, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use prost::Message;

const PREFACE: usize = 24;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// In HPACK: `:status` 200 by its index, and `content-type` by its index with a literal value.
const RESPONSE: &[u8] = b"\x88\x0f\x10\x10application/grpc";
const TRAILERS: &[u8] = b"\x00\x0bgrpc-status\x010";

#[derive(Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub kind: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, tag = "3")]
    pub endpoint: String,
    #[prost(string, repeated, tag = "4")]
    pub versions: Vec<String>,
}

pub fn start(listener: UnixListener, info: &PluginInfo) {
    let message = info.encode_to_vec();
    let reply = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
    thread::spawn(move || {
        for connection in listener.incoming().flatten() {
            let reply = reply.clone();
            thread::spawn(move || serve(connection, &reply));
        }
    });
}

/// Ends with an error when the kubelet hangs up.
fn serve(mut connection: UnixStream, reply: &[u8]) -> Result<()> {
    connection.read_exact(&mut [0; PREFACE])?;
    connection.write_all(&frame(SETTINGS, 0, [0; 4], &[]))?;
    loop {
        let mut header = [0; 9];
        connection.read_exact(&mut header)?;
        let [high, middle, low, kind, flags, stream @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        connection.read_exact(&mut payload)?;
        let answer = match kind {
            SETTINGS if flags & ACK == 0 => frame(SETTINGS, ACK, stream, &[]),
            PING if flags & ACK == 0 => frame(PING, ACK, stream, &payload),
            DATA if flags & END_STREAM != 0 => [
                frame(HEADERS, END_HEADERS, stream, RESPONSE),
                frame(DATA, 0, stream, reply),
                frame(HEADERS, END_HEADERS | END_STREAM, stream, TRAILERS),
            ]
            .concat(),
            _ => continue,
        };
        connection.write_all(&answer)?;
    }
}

fn frame(kind: u8, flags: u8, stream: [u8; 4], payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream, payload].concat()
}
