//! A TCP server on loopback, whose clients choose with their first byte what becomes of them.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;
use socket2::SockRef;

const ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 8080);

/// Takes clients until one says `q`, and leaves later ones in the accept queue. At SIGTERM it
/// does as `ending` says.
pub fn run(ending: &[&str]) -> Result<()> {
    let mut signals = Signals::new([SIGTERM])?;
    let listener = TcpListener::bind(ADDRESS)?;
    println!("ready");
    let clients = take_clients(&listener)?;
    signals.forever().next();
    match ending {
        // The kernel closes the sockets.
        ["exit"] => std::process::exit(0),
        ["close"] => Ok(()),
        ["stay"] => super::idle(),
        ["drain"] => drain(&listener, clients),
        ["flood", count] => flood(&listener, count.parse()?),
        _ => bail!(super::USAGE),
    }
}

/// Answers each client with a byte once it has done as asked.
fn take_clients(listener: &TcpListener) -> Result<Vec<TcpStream>> {
    let mut clients = Vec::new();
    loop {
        let (mut client, mut wish) = (listener.accept()?.0, [0]);
        client.peek(&mut wish)?;
        match &wish {
            b"u" | b"n" => {}
            b"r" | b"q" => client.read_exact(&mut wish)?,
            b"l" => {
                client.read_exact(&mut wish)?;
                SockRef::from(&client).set_linger(Some(Duration::ZERO))?;
            }
            _ => bail!("a client says u (unread), n (reset now), r (read), l (linger 0) or q"),
        }
        client.write_all(b"+")?;
        match &wish {
            b"q" => return Ok(clients),
            b"n" => drop(client),
            _ => clients.push(client),
        }
    }
}

fn drain(listener: &TcpListener, mut clients: Vec<TcpStream>) -> Result<()> {
    listener.set_nonblocking(true)?;
    clients.extend(listener.incoming().map_while(Result::ok));
    for mut client in clients {
        client.read_exact(&mut [0])?;
    }
    // The kernel refuses this with a reset, which it sends while this process is on the CPU.
    ensure!(TcpStream::connect((Ipv4Addr::LOCALHOST, 1)).is_err(), "port 1 is open");
    Ok(())
}

/// Is its own client, and prints how many resets that saw.
fn flood(listener: &TcpListener, count: u32) -> Result<()> {
    let mut seen = 0;
    for _ in 0..count {
        let mut client = TcpStream::connect(ADDRESS)?;
        SockRef::from(&listener.accept()?.0).set_linger(Some(Duration::ZERO))?;
        let answer = client.read(&mut [0]);
        seen += u32::from(answer.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset));
    }
    println!("saw {seen} resets");
    Ok(())
}
