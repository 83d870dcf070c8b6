//! Messages from a queue. Each stands alone, so damage in one never reaches the next.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use quayside_types::{ColumnType, Result, bail};

use super::csv::first_record;
use super::lines::Header;
use super::{CHUNK_BYTES, Chunk, piece};
use crate::message::{Annex, with_annexes};
use crate::{Blob, Format, Piece, Place, Reader, Record};

#[derive(Clone, Default)]
pub struct Messages {
    bytes: Vec<u8>,
    ranges: Vec<Range<usize>>,
    places: Vec<(i32, i64)>,
    /// Empty, or one for each message.
    annexes: Vec<Annex>,
    /// The messages whose annex has a fault, with their positions. Their ranges are empty.
    unread: Vec<(usize, Record)>,
    /// The types that the messages' schemas give to their fields.
    pub(crate) declared: HashMap<String, ColumnType>,
}

impl Messages {
    /// How many bytes make a good piece.
    pub const FULL: usize = CHUNK_BYTES;

    pub(crate) fn push(&mut self, partition: i32, offset: i64, value: &[u8], annex: Option<Annex>) {
        if self.bytes.len() > Self::FULL / 16 {
            self.bytes.reserve_exact((Self::FULL + Self::FULL / 8).saturating_sub(self.bytes.len()));
        }
        self.add(value.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(value), annex);
        self.places.push((partition, offset));
    }

    fn add(&mut self, mut value: &[u8], annex: Option<Annex>) {
        if annex.as_ref().is_some_and(|annex| annex.fault.is_some()) {
            self.unread.push((self.ranges.len(), Record::of_bytes(value)));
            value = &[];
        }
        self.annexes.extend(annex);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value);
        self.ranges.push(start..self.bytes.len());
        // Keeps half a character at the end of one message from being completed by the next.
        self.bytes.extend((!value.ends_with(b"\n")).then_some(b'\n'));
    }

    pub(crate) fn declare(&mut self, field: &str, of: ColumnType) {
        match self.declared.get_mut(field) {
            Some(known) => *known = known.lossless_common(&of),
            None => _ = self.declared.insert(field.to_owned(), of),
        }
    }
}

impl Reader {
    /// A row's line is the position of its message.
    pub fn read_messages(self: &Arc<Self>, messages: Messages) -> Piece {
        let Messages { bytes, ranges, places, annexes, unread, .. } = messages;
        let chunk = Chunk { bytes, messages: Some(ranges), ..Chunk::default() };
        let place = Arc::new(Place { messages: places, ..Place::default() });
        with_annexes(self, piece(self, self.options.format(""), chunk, &place), annexes, unread, 0)
    }
}

/// Saved records are read as messages are, so that a stray quote in one cannot swallow the next.
pub(crate) fn read_again<'a>(
    reader: &Arc<Reader>,
    format: Format,
    header: Option<&Blob>,
    records: impl Iterator<Item = &'a Record>,
) -> Result<Piece> {
    if format.is_typed() {
        bail!(Invalid, "the rejected rows are text, so their format must be csv or json");
    }
    let (options, mut messages, mut unwrapped) = (&reader.options, Messages::default(), Vec::new());
    for record in records {
        messages.add(&options.mend_encoding(record.bytes()), record.annex.clone());
        unwrapped.push(record.unwrapped);
    }
    let header = header.filter(|_| matches!(format, Format::Csv { headers: 1.. })).map(|line| {
        let line = options.mend_encoding(&line.0).into_owned();
        Arc::new(Header { names: first_record(&options.csv, &line), line })
    });
    let chunk = Chunk {
        bytes: messages.bytes,
        messages: Some(messages.ranges),
        first_line: 1,
        header,
        unwrapped,
        ..Chunk::default()
    };
    let piece = piece(reader, format, chunk, &Arc::default());
    Ok(with_annexes(reader, piece, messages.annexes, messages.unread, 1))
}
