//! The one routine behind all socket hooks: is this a shim's socket, and what was sent on it?

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_ebpf::config::{Fact, Loss, role};
use tracer_ebpf::framer::{Framer, HEAD, HeadBuffer, MOST_RELEASED, Place, Wire};
use tracer_ebpf::hex::are_hex_digits;
use tracer_ebpf::record::{Piece, kind};

use crate::kernel::{copy_prefix, copy_user, fact, field, opaque, read, read_user};
use crate::maps::{Then, count, emit, role_of};
use crate::task::{Task, current_pid};

pub const IOVEC: u64 = 16;
/// A frame takes up to three steps, and a segment one. Senders flush after each frame.
const STEPS_PER_WRITE: u32 = 24;

#[derive(Clone, Copy)]
#[repr(C)]
struct Stream {
    framer: Framer,
    connection: u32,
}

// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
static NEW_STREAM: Stream = Stream { framer: Framer::NEW, connection: 0 };

/// By the inode of the sending end. A pod has two entries per container, and two more. Closed
/// sockets age out, and one that is evicted between frames loses nothing.
#[map]
static STREAMS: LruHashMap<u32, Stream> = LruHashMap::with_max_entries(4096, 0);

/// The sending end of a connection between containerd and a shim.
pub struct End {
    sock: u64,
    is_server: bool,
}

impl End {
    #[inline(always)]
    pub fn of(sock: u64) -> Option<Self> {
        let own: u64 = field(sock, Fact::UnixAddress);
        let address =
            if own != 0 { own } else { field(field(sock, Fact::UnixPeer), Fact::UnixAddress) };
        Self::at(sock, address, own != 0)
    }

    /// An accepted socket shares the listener's `address`. A client has none of its own, and goes
    /// by its peer's.
    #[inline(always)]
    pub fn at(sock: u64, address: u64, is_server: bool) -> Option<Self> {
        let wanted = address != 0
            && is_ttrpc_address(address)
            // Kata's shim makes a mount namespace of its own.
            && (Task::current().is_on_node() || role_of(current_pid()) == role::SHIM);
        wanted.then_some(Self { sock, is_server })
    }
}

/// A shim listens on `FOLDER/<64 hex digits>`, and containerd takes events on `….ttrpc`. The folder
/// is usually named `s`, but from containerd 2.3 it can be any.
#[inline(always)]
fn is_ttrpc_address(address: u64) -> bool {
    const FAMILY_AND_NUL: u64 = 3;
    const DIGITS: u64 = 64;
    let len = u64::from(field::<u32>(address, Fact::AddressLength));
    let nul = address + fact(Fact::AddressName) + len - 1;
    let end: u64 = read(nul - 8);
    end >> 16 == u64::from_le_bytes(*b".ttrpc\0\0")
        || (len > FAMILY_AND_NUL + DIGITS
            && are_hex_digits(end)
            && read::<u8>(nul - DIGITS - 1) == b'/'
            && are_hex_digits(read(nul - DIGITS)))
}

/// The bytes of one send, in the sender's memory.
#[derive(Clone, Copy)]
pub struct Sent {
    pub address: u64,
    /// How many bytes there are at `address`.
    pub segment: u32,
    pub len: u32,
    /// The `iovec` that follows.
    pub next: u64,
    pub next_in_kernel: bool,
}

impl Sent {
    #[inline(always)]
    pub fn flat(address: u64, len: u32) -> Self {
        Self { address, segment: len, len, next: 0, next_in_kernel: false }
    }
}

#[inline(always)]
pub fn capture(end: &End, sent: &Sent) {
    let own = inode(end.sock);
    let Some(stream) = stream_of(end, own) else { return count(Loss::MapFull) };
    let pid = current_pid();
    let mut sent = *sent;
    for _ in 0..STEPS_PER_WRITE {
        if sent.segment == 0 {
            let [base, size]: [u64; 2] =
                if sent.next_in_kernel { read(sent.next) } else { read_user(sent.next) };
            (sent.address, sent.segment) = (base, size as u32);
            sent.next += IOVEC;
            continue;
        }
        let available = sent.segment.min(sent.len);
        let taken = advance_stream(own, pid, end.is_server.into(), sent.address, available);
        if taken >= sent.len {
            return;
        }
        sent.address += u64::from(taken);
        sent.segment -= taken;
        sent.len -= taken;
    }
    stream.framer.reset();
    count(Loss::Unreadable);
}

/// Takes some of the bytes at `address`, and says how many. `u32::MAX` skips the rest of the send.
// SAFETY: nothing else has the name.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn advance_stream(
    own: u32,
    pid: u32,
    from_server: u32,
    address: u64,
    available: u32,
) -> u32 {
    let Some(stream) = known_stream(own) else {
        count(Loss::MapFull);
        return u32::MAX;
    };
    let mut ring = Ring { pid, connection: stream.connection, from_server };
    stream.framer.advance(&mut ring, address, available).unwrap_or(u32::MAX)
}

#[inline(always)]
fn known_stream(own: u32) -> Option<&'static mut Stream> {
    // SAFETY: the kernel keeps the value allocated while the program runs, and ttrpc's writers
    // take turns on a socket.
    STREAMS.get_ptr_mut(own).map(|stream| unsafe { &mut *stream })
}

#[inline(always)]
fn stream_of(end: &End, own: u32) -> Option<&'static mut Stream> {
    let stream = known_stream(own).or_else(|| {
        #[expect(clippy::needless_borrows_for_generic_args, reason = "a copy needs stack")]
        STREAMS.insert(own, &NEW_STREAM, 0).ok()?;
        known_stream(own)
    })?;
    // Kept, since the client may already have closed its end when the last reply gets here.
    if stream.connection == 0 {
        stream.connection =
            if end.is_server { inode(field(end.sock, Fact::UnixPeer)) } else { own };
    }
    Some(stream)
}

#[inline(always)]
fn inode(sock: u64) -> u32 {
    let file = field(field(sock, Fact::SockSocket), Fact::SocketFile);
    field::<u64>(field(file, Fact::FileInode), Fact::InodeNumber) as u32
}

struct Ring {
    pid: u32,
    connection: u32,
    from_server: u32,
}

#[repr(C)]
struct PieceWith<const N: usize> {
    piece: Piece,
    bytes: [u8; N],
}

impl Ring {
    #[inline(always)]
    fn release<const N: usize>(&self, place: Place, fill: impl FnOnce(&mut [u8; N]) -> bool) {
        emit(kind::FRAME_PIECE, self.pid, |record: &mut PieceWith<N>| {
            let piece = &mut record.piece;
            (piece.connection, piece.from_server) = (self.connection, self.from_server);
            (piece.frame, piece.offset) = (place.frame, place.offset);
            (piece.len, piece.released) = (place.len, place.released);
            if fill(&mut record.bytes) {
                return Then::Queue;
            }
            count(Loss::Unreadable);
            Then::Discard
        });
    }

    #[inline(always)]
    fn release_from<const N: usize>(&self, place: Place, address: u64) {
        self.release::<N>(place, |bytes| copy_user(bytes, address, place.len.into()).is_some());
    }
}

impl Wire for Ring {
    #[inline(always)]
    fn fetch(&mut self, head: &mut HeadBuffer, at: u32, address: u64, len: u32) -> bool {
        let at = opaque(at.into()) as usize % HEAD as usize;
        let fetched = copy_user(&mut head[at..at + HEAD as usize], address, len.into()).is_some();
        if !fetched {
            count(Loss::Unreadable);
        }
        fetched
    }

    #[inline(always)]
    fn release_head(&mut self, place: Place, head: &HeadBuffer) {
        // Only `place.len` bytes: the rest of the head may be the start of an Exec's payload.
        self.release::<{ HEAD as usize }>(place, |bytes| {
            copy_prefix(bytes, head, place.len.into())
        });
    }

    /// A reservation's size must be a constant, so there are three.
    #[inline(always)]
    fn release_body(&mut self, place: Place, address: u64) {
        match place.len {
            0..=192 => self.release_from::<192>(place, address),
            193..=768 => self.release_from::<768>(place, address),
            _ => self.release_from::<{ MOST_RELEASED as usize }>(place, address),
        }
    }

    #[inline(always)]
    fn garbage(&mut self) {
        count(Loss::Garbage);
    }
}
