//! What `agent` and `watch` share, as they run for good: their routes, and outputs that never block.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use termtrace_core::model::health::Trouble;
use termtrace_export::console::Console;
use termtrace_export::outlets::Outlets;
use termtrace_export::serve::Routes;
use termtrace_export::spool::Spool;

use crate::{Error, logging};

/// Several hundred teardowns.
const MOST_UNREAD_BYTES: usize = 2 << 20;
/// A write that takes this long has a reader or a disk that has stopped.
pub const WRITE_PATIENCE: Duration = Duration::from_secs(5);
const EXIT_WAIT: Duration = Duration::from_secs(1);

pub struct Service {
    pub address: SocketAddr,
    pub routes: Arc<Routes>,
    output: Spool,
}

impl Service {
    pub fn spool(console: Console) -> Result<(Console, Spool), Error> {
        console.spooled(MOST_UNREAD_BYTES).map_err(Error::System)
    }

    /// `output` is from [`Self::spool`].
    pub fn start(listen: SocketAddr, routes: Arc<Routes>, output: Spool) -> Result<Self, Error> {
        let listener = bind(listen).map_err(|source| Error::Listen { address: listen, source })?;
        let address = listener.local_addr().unwrap_or(listen);
        Arc::clone(&routes).serve(listener).map_err(Error::System)?;
        Ok(Self { address, routes, output })
    }

    pub fn troubles(&self, outlets: &Outlets) -> Vec<Trouble> {
        let is_stopped =
            |spool: &Spool| spool.stalled_for() > WRITE_PATIENCE || spool.result().is_err();
        let mut troubles = Vec::new();
        troubles.extend(outlets.collector_is_failing().then_some(Trouble::Collector));
        troubles.extend(is_stopped(&self.output).then_some(Trouble::Output));
        troubles.extend(logging::spool().is_some_and(is_stopped).then_some(Trouble::Log));
        troubles
    }

    /// Why the results are not being written, once [`Trouble::Output`] says so.
    #[cfg(target_os = "linux")]
    pub fn output_error(&self) -> Error {
        Error::Output(self.output.result().err().unwrap_or(io::Error::other("nothing reads them")))
    }

    pub fn dropped(&self) -> [(&'static str, u64); 3] {
        [
            ("output", self.output.dropped()),
            ("log", logging::spool().map_or(0, Spool::dropped)),
            ("http-connections", self.routes.evicted()),
        ]
    }

    pub fn finish(self) {
        self.output.flush_within(EXIT_WAIT);
        let unwritten = self.output.dropped() + self.output.unwritten();
        if unwritten > 0 {
            log::warn!("{unwritten} results did not reach standard output");
        }
    }
}

/// `[::]` takes IPv4 too, whatever the system's default is, and IPv4 alone where there is no IPv6.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    const BACKLOG: i32 = 128;
    let is_every_address = address.ip() == Ipv6Addr::UNSPECIFIED;
    let socket = match Socket::new(Domain::for_address(address), Type::STREAM, None) {
        Err(_) if is_every_address => return bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        socket => socket?,
    };
    if is_every_address {
        socket.set_only_v6(false)?;
    }
    // It lets a new agent take the port at once. On Windows it would let any process share it.
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
