//! The framer as the probes drive it, with a slice for the sender's memory. The fuzz target uses
//! this file too.

use tracer_ebpf::framer::{Framer, HEAD, HeadBuffer, MOST_RELEASED, Place, Wire};

/// A piece as the ring would hold it.
pub struct Released {
    pub place: Place,
    pub bytes: Vec<u8>,
}

/// One direction of a socket.
pub struct Probe {
    framer: Framer,
    pub garbage: u32,
}

impl Default for Probe {
    fn default() -> Self {
        Self { framer: Framer::NEW, garbage: 0 }
    }
}

impl Probe {
    /// Panics if the framer reads outside the write, or releases more than it may.
    pub fn write(&mut self, bytes: &[u8]) -> Vec<Released> {
        let mut wire = Memory { bytes, pieces: Vec::new(), garbage: &mut self.garbage };
        let mut done = 0;
        while done < bytes.len() {
            let available = (bytes.len() - done) as u32;
            let Some(taken) = self.framer.advance(&mut wire, done as u64, available) else { break };
            assert!((1..=available).contains(&taken));
            done += taken as usize;
        }
        wire.pieces
    }
}

struct Memory<'a> {
    bytes: &'a [u8],
    pieces: Vec<Released>,
    garbage: &'a mut u32,
}

impl Memory<'_> {
    fn release(&mut self, place: Place, source: &[u8]) {
        assert!(place.offset + place.len <= place.released && place.released <= MOST_RELEASED);
        self.pieces.push(Released { place, bytes: source[..place.len as usize].to_vec() });
    }
}

impl Wire for Memory<'_> {
    fn fetch(&mut self, head: &mut HeadBuffer, at: u32, address: u64, len: u32) -> bool {
        assert!(at < HEAD && len < HEAD);
        let len = len as usize;
        head[at as usize..][..len].copy_from_slice(&self.bytes[address as usize..][..len]);
        true
    }

    fn release_head(&mut self, place: Place, head: &HeadBuffer) {
        self.release(place, &head[..HEAD as usize]);
    }

    fn release_body(&mut self, place: Place, address: u64) {
        self.release(place, &self.bytes[address as usize..]);
    }

    fn garbage(&mut self) {
        *self.garbage += 1;
    }
}
