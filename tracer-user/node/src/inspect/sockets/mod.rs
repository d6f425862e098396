//! The node's sockets: who is at the other end of each, and what waits unread in it.

mod diag;
mod tcp;
mod unix;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::procfs::{self, Table};
use diag::Diag;
use tcp::TcpSocket;
use termtrace_core::model::identity::is_container_id;
use termtrace_core::model::time::Nanos;
use termtrace_core::model::waits::{Demand, WaitKind};
use termtrace_core::model::{Pid, names};
use unix::UnixSocket;
pub use unix::name as unix_name;

/// More than a node has pods.
const MOST_NAMESPACES: usize = 512;

/// What a socket is to the process that has it.
pub enum Socket {
    Listener,
    Connection(Connection),
}

pub struct Connection {
    pub kind: WaitKind,
    /// The server's.
    pub address: String,
    /// The socket at the other end, or its listener until it is accepted. `None` if it is remote.
    pub peer: Option<u32>,
    pub demand: Demand,
    pub sent: Option<Nanos>,
    pub is_accepted: bool,
}

struct Namespace {
    unix: HashMap<u32, UnixSocket>,
    tcp: OnceCell<Vec<TcpSocket>>,
    /// A process that is in it.
    member: Pid,
}

impl Namespace {
    fn tcp(&self) -> &[TcpSocket] {
        self.tcp
            .get_or_init(|| Diag::beside(self.member).map_or(Vec::new(), |diag| tcp::dump(&diag)))
    }
}

/// Each namespace is read once, when it is first needed.
pub struct Sockets<'a> {
    /// Without it, a peer is looked for only in its socket's own namespace.
    table: Option<&'a Table>,
    read: RefCell<HashMap<u64, Option<Rc<Namespace>>>>,
    /// A process in each namespace of the node.
    members: OnceCell<BTreeMap<u64, Pid>>,
}

impl<'a> Sockets<'a> {
    pub fn new(table: &'a Table) -> Self {
        Self { table: Some(table), ..Self::at_home() }
    }

    /// For samples, which cannot afford to read every pod's namespace.
    pub fn at_home() -> Self {
        Self { table: None, read: RefCell::default(), members: OnceCell::new() }
    }

    /// Bytes that a shim has not read, and bytes from it that containerd has not.
    pub fn unread(&self, shim: Pid, daemon: Pid) -> Option<(u32, u32)> {
        let sockets = &self.namespace_of(daemon)?.unix;
        let (mut requests, mut replies) = (0, 0);
        for (_, link) in procfs::descriptors(shim) {
            let own =
                procfs::inode_in(&link, "socket").and_then(|inode| sockets.get(&(inode as u32)));
            if let Some(own) = own
                && !own.is_listener
                && is_container_id(names::file_name(&own.name))
            {
                requests += own.unread;
                replies += sockets.get(&own.peer).map_or(0, |peer| peer.unread);
            }
        }
        Some((requests, replies))
    }

    /// `None` for a socket that is neither TCP nor a unix stream. `is_awaited` makes it worth
    /// looking for a TCP peer in every other namespace.
    pub fn describe(&self, owner: Pid, inode: u32, is_awaited: bool) -> Option<Socket> {
        let home = self.namespace_of(owner)?;
        if let Some(socket) = home.unix.get(&inode) {
            if socket.is_listener {
                return Some(Socket::Listener);
            }
            return self.unix_connection(&home, inode, socket).map(Socket::Connection);
        }
        let socket = home.tcp().iter().find(|socket| socket.inode == inode)?;
        if socket.is_listener {
            return Some(Socket::Listener);
        }
        Some(Socket::Connection(self.tcp_connection(&home, socket, is_awaited)))
    }

    /// The connection that a `connect` to a listener with a full backlog waits to make.
    pub fn unix_attempt(&self, owner: Pid, address: &str) -> Connection {
        // Each may have the folder mounted at another path, so the name alone comes second.
        let listener = |fits: &dyn Fn(&str) -> bool| {
            self.search(&*self.namespace_of(owner)?, |namespace| {
                let is_full =
                    |socket: &UnixSocket| !socket.backlog.is_empty() && fits(&socket.name);
                namespace.unix.iter().find(|(_, socket)| is_full(socket)).map(|(inode, _)| *inode)
            })
        };
        let peer = listener(&|name| name == address)
            .or_else(|| listener(&|name| names::file_name(name) == names::file_name(address)));
        let (kind, demand) = (WaitKind::UnixSocket, Demand::Queued);
        Connection { kind, address: address.into(), peer, demand, sent: None, is_accepted: false }
    }

    fn unix_connection(
        &self,
        home: &Namespace,
        inode: u32,
        own: &UnixSocket,
    ) -> Option<Connection> {
        let (peer, address, is_queued) = if own.peer == 0 {
            self.search(home, |namespace| {
                let (listener, socket) =
                    namespace.unix.iter().find(|(_, socket)| socket.backlog.contains(&inode))?;
                Some((*listener, socket.name.clone(), true))
            })?
        } else {
            let peer = home.unix.get(&own.peer);
            let name = peer.map_or("", |peer| &peer.name);
            let address = if name.is_empty() { &own.name } else { name };
            (own.peer, address.to_owned(), peer.is_some_and(|peer| peer.unread > 0))
        };
        Some(Connection {
            kind: WaitKind::UnixSocket,
            is_accepted: !own.name.is_empty() && address == own.name,
            address,
            peer: Some(peer),
            sent: None,
            demand: if is_queued { Demand::Queued } else { Demand::Nothing },
        })
    }

    fn tcp_connection(&self, home: &Namespace, own: &TcpSocket, is_awaited: bool) -> Connection {
        let find_peer = |namespace: &Namespace| {
            let mut sockets = namespace.tcp().iter();
            let peer =
                sockets.find(|other| other.local == own.remote && other.remote == own.local)?;
            if peer.inode != 0 {
                return Some((peer.inode, peer.unread > 0));
            }
            let listener = namespace.tcp().iter().find(|other| other.listens_on(own.remote))?;
            Some((listener.inode, true))
        };
        let peer = if own.remote.ip().is_loopback() {
            // A listener with a full backlog drops the attempt, and so has no socket for it.
            let listener = home.tcp().iter().find(|other| other.listens_on(own.remote));
            find_peer(home)
                .or(listener.filter(|_| own.is_unacknowledged).map(|it| (it.inode, true)))
        } else if is_awaited {
            self.search(home, find_peer)
        } else {
            find_peer(home)
        };
        let demand = if own.is_unacknowledged || peer.is_some_and(|(_, is_queued)| is_queued) {
            Demand::Queued
        } else if own.spoke_last {
            Demand::SpokeLast
        } else {
            Demand::Nothing
        };
        let is_accepted = home.tcp().iter().any(|other| other.listens_on(own.local));
        Connection {
            kind: WaitKind::Tcp,
            address: own.remote.to_string(),
            peer: peer.map(|(inode, _)| inode),
            demand,
            sent: own.sent,
            is_accepted,
        }
    }

    /// Looks in `home` first, and then in the node's other namespaces.
    fn search<T>(&self, home: &Namespace, find: impl Fn(&Namespace) -> Option<T>) -> Option<T> {
        if let Some(found) = find(home) {
            return Some(found);
        }
        let table = self.table?;
        let members = self.members.get_or_init(|| {
            let living = table.all().filter(|status| status.has_memory);
            living
                .filter_map(|status| Some((procfs::namespace(status.pid, "net")?, status.pid)))
                .collect()
        });
        members.values().take(MOST_NAMESPACES).find_map(|pid| find(&*self.namespace_of(*pid)?))
    }

    fn namespace_of(&self, member: Pid) -> Option<Rc<Namespace>> {
        let read = || {
            let unix = unix::dump(&Diag::beside(member)?)?;
            Some(Rc::new(Namespace { unix, tcp: OnceCell::new(), member }))
        };
        self.read.borrow_mut().entry(procfs::namespace(member, "net")?).or_insert_with(read).clone()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::{UnixListener, UnixStream};

    use super::*;

    fn inode(socket: impl AsFd) -> u32 {
        rustix::fs::fstat(socket).unwrap().st_ino as u32
    }

    /// The peer of a client's socket, and what shows of a request on it.
    fn other_end(client: impl AsFd) -> (Option<u32>, Demand) {
        let table = Table::read();
        match Sockets::new(&table).describe(std::process::id(), inode(client), true) {
            Some(Socket::Connection(connection)) if !connection.is_accepted => {
                (connection.peer, connection.demand)
            }
            _ => panic!("it is no client"),
        }
    }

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
        assert_eq!(Sockets::new(&Table::read()).unread(own, own), Some((154, 26)));
    }

    #[test]
    fn a_unix_request_is_queued_until_it_is_accepted_and_read() {
        let folder = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(folder.path().join("agent")).unwrap();
        let mut client = UnixStream::connect(folder.path().join("agent")).unwrap();
        client.write_all(b"?").unwrap();
        assert_eq!(other_end(&client), (Some(inode(&listener)), Demand::Queued));
        let (mut server, _) = listener.accept().unwrap();
        assert_eq!(other_end(&client), (Some(inode(&server)), Demand::Queued));
        server.read_exact(&mut [0]).unwrap();
        assert_eq!(other_end(&client), (Some(inode(&server)), Demand::Nothing));
    }

    #[test]
    fn a_tcp_request_is_outstanding_even_after_it_is_read() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert_eq!(other_end(&client), (Some(inode(&listener)), Demand::Queued));
        let (mut server, _) = listener.accept().unwrap();
        assert_eq!(other_end(&client), (Some(inode(&server)), Demand::Nothing));
        client.write_all(b"?").unwrap();
        server.read_exact(&mut [0]).unwrap();
        let (peer, demand) = other_end(&client);
        assert!(peer == Some(inode(&server)) && demand >= Demand::SpokeLast, "{demand:?}");
    }
}
