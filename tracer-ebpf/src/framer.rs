//! Finds the ttrpc frames in one direction of a socket, and decides how much of each may leave
//! the kernel.
//!
//! An Exec request holds the container's whole environment, and a large one continues in writes
//! that have no header. So nothing is released until the head of its frame has shown what it is.

/// Length, stream id, type and flags.
pub const HEADER: u32 = 10;
/// The header and enough of a request to hold its service and the start of its method.
pub const HEAD: u32 = 64;
/// The most that is released of one frame. It leaves room for a long error text.
pub const MOST_RELEASED: u32 = 2048;
/// ttrpc's own limit.
const LONGEST_BODY: u32 = 4 << 20;
const LONGEST_SERVICE: u32 = HEAD - HEADER - 8;

pub const REQUEST: u8 = 1;
pub const RESPONSE: u8 = 2;
const DATA: u8 = 3;

/// Twice [`HEAD`], so that the verifier can bound an offset and a length separately.
pub type HeadBuffer = [u8; 2 * HEAD as usize];

/// Where a piece belongs.
#[derive(Clone, Copy)]
pub struct Place {
    pub frame: u32,
    pub offset: u32,
    pub len: u32,
    pub released: u32,
}

/// The sender's memory on one side, and user space on the other.
pub trait Wire {
    /// Copies `len` bytes at `address` to `head[at..]`. Both `at` and `len` are below [`HEAD`].
    fn fetch(&mut self, head: &mut HeadBuffer, at: u32, address: u64, len: u32) -> bool;
    fn release_head(&mut self, place: Place, head: &HeadBuffer);
    fn release_body(&mut self, place: Place, address: u64);
    fn garbage(&mut self);
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Framer {
    head: HeadBuffer,
    frame: u32,
    /// Bytes of the current frame seen so far.
    seen: u32,
    /// Its length with the header, once that is complete.
    total: u32,
    released: u32,
}

impl Framer {
    pub const NEW: Self = Self { head: [0; _], frame: 0, seen: 0, total: 0, released: 0 };

    /// Forgets the current frame. The next write is tried as the start of a new one.
    #[inline(always)]
    pub fn reset(&mut self) {
        self.seen = 0;
        self.frame = self.frame.wrapping_add(1);
    }

    /// Takes some of the `available` bytes at `address`, and says how many. `None` means that
    /// the rest of this write must be skipped: senders start each frame with a new write, so that
    /// is where the stream is found again.
    #[inline(always)]
    pub fn advance(&mut self, wire: &mut impl Wire, address: u64, available: u32) -> Option<u32> {
        let taken = if self.seen < HEAD {
            self.collect_head(wire, address, available)
        } else {
            Some(self.pass_body(wire, address, available))
        };
        if taken.is_none() || (self.seen >= HEADER && self.seen >= self.total) {
            self.reset();
        }
        taken
    }

    #[inline(always)]
    fn collect_head(&mut self, wire: &mut impl Wire, address: u64, available: u32) -> Option<u32> {
        let goal = if self.seen < HEADER { HEADER } else { self.total.min(HEAD) };
        let len = goal.wrapping_sub(self.seen).min(available);
        if !wire.fetch(&mut self.head, self.seen, address, len) {
            return None;
        }
        self.seen += len;
        if self.seen == HEADER {
            let Some(body) = self.body_len() else {
                wire.garbage();
                return None;
            };
            self.total = HEADER + body;
        }
        if self.seen >= HEADER && self.seen == self.total.min(HEAD) {
            self.released = self.releasable().min(self.total);
            wire.release_head(self.place(0, self.seen.min(self.released)), &self.head);
        }
        Some(len)
    }

    #[inline(always)]
    fn pass_body(&mut self, wire: &mut impl Wire, address: u64, available: u32) -> u32 {
        let len = self.total.wrapping_sub(self.seen).min(available);
        if self.seen < self.released {
            wire.release_body(self.place(self.seen, len.min(self.released - self.seen)), address);
        }
        self.seen += len;
        len
    }

    #[inline(always)]
    fn place(&self, offset: u32, len: u32) -> Place {
        Place { frame: self.frame, offset, len, released: self.released }
    }

    /// ttrpc has no magic number, but text and protobuf almost never pass these checks.
    #[inline(always)]
    fn body_len(&self) -> Option<u32> {
        let head = &self.head;
        let len = u32::from_be_bytes([head[0], head[1], head[2], head[3]]);
        let odd_stream = head[7] & 1 == 1;
        let known_type = (REQUEST..=DATA).contains(&head[8]);
        (len <= LONGEST_BODY && odd_stream && known_type && head[9] < 8).then_some(len)
    }

    /// A request is released only when it is laid out as service, then method, and is no Exec.
    #[inline(always)]
    fn releasable(&self) -> u32 {
        const SERVICE_TAG: u8 = 0x0a;
        const METHOD_TAG: u8 = 0x12;
        let byte = |at: u32| self.head[at as usize % self.head.len()];
        if byte(8) == RESPONSE {
            return MOST_RELEASED;
        }
        let service_len = u32::from(byte(HEADER + 1));
        if byte(8) != REQUEST || byte(HEADER) != SERVICE_TAG || service_len > LONGEST_SERVICE {
            return HEADER;
        }
        let tag = HEADER + 2 + service_len;
        if byte(tag) != METHOD_TAG {
            return HEADER;
        }
        let name = u32::from_be_bytes([byte(tag + 2), byte(tag + 3), byte(tag + 4), byte(tag + 5)]);
        if name == u32::from_be_bytes(*b"Exec") { tag + 6 } else { MOST_RELEASED }
    }
}
