//! CSV and JSON: a sequential framer cuts the bytes into chunks of whole records, and each chunk is
//! then cut into cells and parsed a column at a time.

mod cells;
mod csv;
mod documents;
mod json;
mod keys;
mod lines;
mod marks;
mod messages;
mod postgres;
mod preamble;
mod shapes;
mod template;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
pub(crate) use json::keys as json_keys;
pub use messages::Messages;
pub(crate) use messages::read_again;
use quayside_types::{Result, bail};

use self::lines::{LineFramer, Preamble};
use crate::reader::Pieces;
use crate::{ByteStream, Codec, File, Format, Piece, Place, Reader, Split};

/// Small enough to stay in a core's cache while each of its columns is parsed.
const CHUNK_BYTES: usize = 512 << 10;
/// Short records for a wide table come in smaller chunks, of about this many values.
const CHUNK_VALUES: usize = 4 << 20;
const MAX_RECORD_BYTES: usize = 100 << 20;

/// Whole records.
#[derive(Default)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    first_line: u64,
    /// About how many there are.
    records: usize,
    header: Option<Arc<lines::Header>>,
    /// For JSON that is not read by line: each value, and whether it is an element of the outer array.
    values: Option<Vec<(Range<usize>, bool)>>,
    /// Where each message is, if the records come from a queue.
    messages: Option<Vec<Range<usize>>>,
    /// For messages that are being read again, what has been taken off each.
    unwrapped: Vec<Option<crate::saved::Unwrapped>>,
}

trait Framer: Send {
    /// Takes a chunk off the front of `buffer`, if it holds one. At the `end`, the chunk is all there is.
    fn frame(&mut self, buffer: &mut Vec<u8>, end: bool) -> Result<Option<Chunk>>;
}

/// Splits `buffer` at `at` and returns the front, which keeps the allocation.
fn take_front(buffer: &mut Vec<u8>, at: usize) -> Vec<u8> {
    let mut rest = Vec::with_capacity(if at < buffer.len() { 2 * CHUNK_BYTES } else { 0 });
    rest.extend_from_slice(&buffer[at..]);
    buffer.truncate(at);
    std::mem::replace(buffer, rest)
}

/// Removes a UTF-8 byte order mark, and names the cause if the input is plainly not text.
fn check_start(buffer: &mut Vec<u8>) -> Result<usize> {
    match buffer[..] {
        [0xEF, 0xBB, 0xBF, ..] => return Ok(buffer.drain(..3).len()),
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => {
            bail!(Invalid, "the data is UTF-32: save it as UTF-8")
        }
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, ..] => {
            bail!(Invalid, "the data is UTF-16: set encoding to utf-16")
        }
        [0, 1..0x80, 0, 1..0x80, 0, 1..0x80, 0, 1..0x80, ..] => {
            bail!(Invalid, "the data is UTF-16: set encoding to utf-16be")
        }
        _ if let Some(codec) = Codec::name_for_magic(buffer) => {
            bail!(Invalid, "the data is compressed: set compress_type to {codec}")
        }
        [b'P', b'K', 3, 4, ..] => bail!(Invalid, "the data is a zip archive or a workbook: save it as CSV"),
        [b'O', b'b', b'j', 1, ..] => bail!(Invalid, "the data is Avro: set format to avro"),
        [b'P', b'A', b'R', b'1', 0x15, ..] => bail!(Invalid, "the data is Parquet: set format to parquet"),
        _ => {}
    }
    Ok(0)
}

struct Framing<F> {
    input: ByteStream,
    framer: F,
    buffer: Vec<u8>,
    /// Input that has arrived but would overfill the buffer.
    pending: bytes::Bytes,
    /// The bytes dropped from the start, once that has been checked.
    mark: Option<usize>,
    chunk_bytes: usize,
    most_records: usize,
    /// The length of a record in the last chunk.
    record_bytes: usize,
    ended: bool,
}

impl<F: Framer> Framing<F> {
    fn new(reader: &Reader, input: ByteStream, framer: F, at_start: bool) -> Self {
        let mark = (!at_start).then_some(0);
        Self {
            input,
            framer,
            buffer: Vec::new(),
            pending: bytes::Bytes::new(),
            mark,
            chunk_bytes: CHUNK_BYTES,
            most_records: CHUNK_VALUES / reader.row_width.max(reader.fields.len()).max(1),
            record_bytes: 2,
            ended: false,
        }
    }

    async fn next(&mut self) -> Result<Option<Chunk>> {
        let mut wanted = self.chunk_bytes.min(self.most_records.max(64) * self.record_bytes);
        while !self.ended {
            while self.buffer.len() < wanted && !self.ended {
                if self.pending.is_empty() {
                    let bytes = self.input.try_next().await?;
                    self.ended = bytes.is_none();
                    self.pending = bytes.unwrap_or_default();
                }
                let room = self.pending.len().min(wanted - self.buffer.len());
                self.buffer.extend_from_slice(&self.pending.split_to(room));
            }
            if self.mark.is_none() {
                self.mark = Some(check_start(&mut self.buffer)?);
            }
            if let Some(chunk) = self.framer.frame(&mut self.buffer, self.ended)? {
                self.record_bytes = (chunk.bytes.len() / chunk.records.max(1)).max(2);
                return Ok(Some(chunk));
            }
            if self.buffer.len() > MAX_RECORD_BYTES {
                bail!(
                    Limit,
                    "one line or JSON document is longer than {} MiB: check line_delimiter, strip_outer_array, and that quotes are closed",
                    MAX_RECORD_BYTES >> 20
                );
            }
            // Doubling keeps the work on a long record in proportion to its length.
            wanted = (2 * self.buffer.len()).clamp(self.chunk_bytes, MAX_RECORD_BYTES + 1);
        }
        Ok(None)
    }
}

fn frames(framing: Framing<impl Framer + 'static>) -> BoxStream<'static, Result<Chunk>> {
    stream::try_unfold(framing, |mut framing| async move {
        Ok(framing.next().await?.map(|chunk| (chunk, framing)))
    })
    .boxed()
}

/// `preamble` is given when `input` starts in the middle of a file.
pub(crate) fn chunks(
    reader: &Reader,
    format: Format,
    input: ByteStream,
    preamble: Option<Preamble>,
) -> BoxStream<'static, Result<Chunk>> {
    let at_start = preamble.is_none();
    if format == Format::Json && !reader.options.json.by_line {
        return frames(Framing::new(
            reader,
            input,
            documents::DocumentFramer::new(reader.options.json.strip_outer_array),
            at_start,
        ));
    }
    frames(Framing::new(reader, input, LineFramer::new(reader, format, preamble), at_start))
}

pub(crate) fn piece(reader: &Arc<Reader>, format: Format, chunk: Chunk, place: &Arc<Place>) -> Piece {
    let (reader, place) = (Arc::clone(reader), Arc::clone(place));
    Piece {
        bytes: chunk.bytes.len() as u64,
        decode: Box::new(move || {
            let cells = if format == Format::Json {
                json::cells(&reader, chunk)?
            } else {
                csv::cells(&reader, chunk)?
            };
            cells.decode(&reader, format, place)
        }),
    }
}

pub(crate) fn read(
    reader: &Arc<Reader>,
    format: Format,
    input: ByteStream,
    place: Place,
    preamble: Option<Preamble>,
) -> Pieces {
    let (chunks, reader, place) =
        (chunks(reader, format, input, preamble), Arc::clone(reader), Arc::new(place));
    chunks.map_ok(move |chunk| piece(&reader, format, chunk, &place)).boxed()
}

pub(crate) async fn read_split(
    reader: &Arc<Reader>,
    format: Format,
    split: Split,
    name: String,
) -> Result<Pieces> {
    let (file, delimiter) = (&split.file, &reader.options.csv.delimiter);
    let place = |offset| Place { file: name, offset, ..Place::default() };
    if split.bytes() == file.size() {
        return Ok(read(reader, format, reader.plain_bytes(file), place(0), None));
    }
    let end = line_start(file, split.range.end, delimiter).await?;
    if split.range.start == 0 {
        return Ok(read(reader, format, file.stream(0..end), place(0), None));
    }
    let (preamble, rows_start) = read_preamble(reader, format, file).await?;
    let start = line_start(file, split.range.start, delimiter).await?.max(rows_start);
    Ok(read(reader, format, file.stream(start..end), place(start), Some(preamble)))
}

fn lines_of(reader: &Reader, format: Format, file: &File) -> Framing<LineFramer> {
    Framing::new(reader, reader.plain_bytes(file), LineFramer::new(reader, format, None), true)
}

/// The header, and the offset of the first line that is neither skipped nor header.
async fn read_preamble(reader: &Reader, format: Format, file: &File) -> Result<(Preamble, u64)> {
    let mut framing = lines_of(reader, format, file);
    if framing.framer.has_preamble() {
        framing.next().await?;
    }
    let length = framing.framer.preamble_bytes + framing.mark.unwrap_or(0) as u64;
    Ok((framing.framer.preamble, length))
}

/// The names in a CSV file's header, or else `c1` and so on for each field of its first row.
pub(crate) async fn csv_names(reader: &Reader, format: Format, file: &File) -> Result<Vec<String>> {
    let mut framing = lines_of(reader, format, file);
    let mut width = 0;
    while width == 0
        && let Some(chunk) = framing.next().await?
    {
        width = csv::first_record(&reader.options.csv, &chunk.bytes).len();
    }
    Ok(match framing.framer.preamble.header {
        Some(header) => header.names.clone(),
        None => (1..=width).map(|number| format!("c{number}")).collect(),
    })
}

/// The first offset from `offset` on at which a line starts.
async fn line_start(file: &File, offset: u64, delimiter: &[u8]) -> Result<u64> {
    let (mut from, mut step) = (offset.saturating_sub(delimiter.len() as u64), 16 << 10);
    while offset < file.size() {
        let end = file.size().min(from + step);
        if let Some(at) = memchr::memmem::find(&file.read(from..end).await?, delimiter) {
            return Ok(from + (at + delimiter.len()) as u64);
        }
        if end == file.size() {
            break;
        }
        (from, step) = (end - delimiter.len() as u64, (2 * step).min(8 << 20));
    }
    Ok(file.size())
}
