//! A stand-in for a cluster's DNS server, which knows one name.

use std::net::{Ipv4Addr, UdpSocket};
use std::thread;

use anyhow::Result;

/// Serves on loopback, in the calling thread's network namespace. `name` is 127.0.0.1.
pub fn serve(name: &'static str) -> Result<()> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?;
    socket.set_read_timeout(Some(xtask::tracer::patience()))?;
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((len, client)) = socket.recv_from(&mut query) {
            let _ = socket.send_to(&reply(&query[..len], name), client);
        }
    });
    Ok(())
}

fn reply(query: &[u8], name: &str) -> Vec<u8> {
    const HEADER: usize = 12;
    const TYPE_A: [u8; 2] = [0, 1];
    const NO_SUCH_NAME: u8 = 3;
    /// A pointer to the question's name, type A, class IN, a minute to live, and the address.
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];

    let label = |label: &str| [&[label.len() as u8], label.as_bytes()].concat();
    let encoded: Vec<u8> = name.split('.').chain([""]).flat_map(label).collect();
    let question = &query[HEADER..];
    let (code, answers) = match question.strip_prefix(&encoded[..]) {
        Some(kind) => (0, u8::from(kind.starts_with(&TYPE_A))),
        None => (NO_SUCH_NAME, 0),
    };
    let header = [query[0], query[1], 0x81, 0x80 | code, 0, 1, 0, answers, 0, 0, 0, 0];
    [&header, question, &ANSWER.repeat(answers.into())].concat()
}
