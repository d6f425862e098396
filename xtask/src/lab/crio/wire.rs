//! CRI's messages with one call to a connection, since nothing observes the gRPC around them.
//! A request is the method, a newline and the message. A reply starts with its outcome.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

const SUCCESS: u8 = b'+';
const FAILURE: u8 = b'-';

pub fn call(
    socket: &Path,
    method: &str,
    message: &[u8],
    gives_up: impl Fn() -> bool,
) -> Result<Vec<u8>> {
    let mut stream = UnixStream::connect(socket)?;
    stream.write_all(&[method.as_bytes(), b"\n", message].concat())?;
    stream.shutdown(Shutdown::Write)?;
    stream.set_read_timeout(Some(Duration::from_millis(20)))?;
    let mut reply = Vec::new();
    while let Err(error) = stream.read_to_end(&mut reply) {
        ensure!(error.kind() == ErrorKind::WouldBlock, error);
        ensure!(!gives_up(), "cancelled");
    }
    match reply.split_first().context("the daemon hung up")? {
        (&SUCCESS, message) => Ok(message.to_vec()),
        (_, error) => bail!("{}", String::from_utf8_lossy(error)),
    }
}

pub fn answer(
    mut stream: UnixStream,
    handle: impl FnOnce(&str, &[u8]) -> Result<Vec<u8>>,
) -> Result<()> {
    let mut request = Vec::new();
    stream.read_to_end(&mut request)?;
    let end = request.iter().position(|byte| *byte == b'\n').context("no method")?;
    let (outcome, body) = match handle(str::from_utf8(&request[..end])?, &request[end + 1..]) {
        Ok(message) => (SUCCESS, message),
        Err(error) => (FAILURE, format!("{error:#}").into_bytes()),
    };
    Ok(stream.write_all(&[&[outcome], &body[..]].concat())?)
}
