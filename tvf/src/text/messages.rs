//! Messages from a queue. Each stands alone, so damage in one never reaches the next.

use std::ops::Range;
use std::sync::Arc;

use super::{CHUNK_BYTES, Chunk, piece};
use crate::{Piece, Place, Reader};

#[derive(Default)]
pub struct Messages {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
    places: Vec<(i32, i64)>,
}

impl Messages {
    /// How many bytes make a good piece.
    pub const FULL: usize = CHUNK_BYTES;

    pub fn push(&mut self, partition: i32, offset: i64, value: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(value));
        self.ranges.push(start..self.bytes.len());
        // Keeps half a character at the end of one message from being completed by the next.
        self.bytes.push(b'\n');
        self.places.push((partition, offset));
    }
}

impl Reader {
    /// A row's line is the position of its message.
    pub fn read_messages(self: &Arc<Self>, Messages { bytes, ranges, places }: Messages) -> Piece {
        let chunk = Chunk { bytes, messages: Some(ranges), ..Chunk::default() };
        piece(self, self.options.format(""), chunk, &Arc::new(Place { messages: places, ..Place::default() }))
    }
}
