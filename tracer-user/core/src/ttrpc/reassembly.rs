//! Joins the pieces of one direction of a connection into frames.

use bytes::{Buf, Bytes, BytesMut};
use tracer_ebpf::framer::{HEADER, MOST_RELEASED};

use super::{Counters, Piece};

pub struct Frame {
    pub stream: u32,
    pub kind: u8,
    pub body: Bytes,
    /// The probes held back the end of the body.
    pub cut: bool,
}

#[derive(Default)]
pub struct Reassembly {
    /// The frame that is being joined, or skipped for want of a piece.
    frame: Option<u32>,
    bytes: BytesMut,
}

impl Reassembly {
    #[cfg(test)]
    pub fn held_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, piece: &Piece, counters: &mut Counters) -> Option<Frame> {
        let continues = self.frame == Some(piece.frame) && piece.offset > 0;
        if !continues && !self.bytes.is_empty() {
            counters.incomplete += 1;
            self.bytes.clear();
        }
        self.frame = Some(piece.frame);
        if piece.offset as usize != self.bytes.len() {
            // Count a frame once, however many more of its pieces come.
            counters.incomplete += u64::from(!continues || !self.bytes.is_empty());
            self.bytes.clear();
            return None;
        }
        self.bytes.extend_from_slice(piece.bytes);
        if self.bytes.len() < piece.released.clamp(HEADER, MOST_RELEASED) as usize {
            return None;
        }
        // Taken whole, so that an idle connection holds no buffer.
        let mut body = std::mem::take(&mut self.bytes).freeze();
        let (len, stream, kind, _flags) =
            (body.get_u32(), body.get_u32(), body.get_u8(), body.get_u8());
        Some(Frame { stream, kind, cut: body.len() < len as usize, body })
    }
}
