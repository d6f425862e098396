//! Just enough HTTP to talk to a server on loopback.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use anyhow::{Context, Result, ensure};

use crate::tracer::patience;

/// The body of a successful answer.
pub fn request(port: u16, method: &str, target: &str, json: &str) -> Result<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(patience()))?;
    // With HTTP/1.0 the answer is never chunked, and ends with the connection.
    let message = format!(
        "{method} {target} HTTP/1.0\r\nHost: 127.0.0.1:{port}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{json}",
        json.len()
    );
    stream.write_all(message.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("the answer is not HTTP")?;
    let succeeded = head.split(' ').nth(1).is_some_and(|status| status.starts_with('2'));
    ensure!(succeeded, "{method} {target}: {answer}");
    Ok(body.to_owned())
}

/// As a value in a query string.
pub fn encoded(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'.' | b'_' | b'-' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}
