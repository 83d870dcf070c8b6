//! Arrow IPC streams, one after another, as connectors send them, and IPC files.

use std::collections::VecDeque;
use std::io::{self, BufRead, Cursor, Read};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::MessageHeader;
use arrow::ipc::reader::StreamReader;
use futures::{Stream, StreamExt, TryStreamExt};
use quayside_types::convert::{map_leaves, uuids_as_text};
use quayside_types::size;
use quayside_types::{Error, Result, bail, error};

use super::{Projection, claims};
use crate::codec::read_blocking;
use crate::reader::Pieces;
use crate::{ByteStream, Reader};

/// An IPC file is this, padding, one stream, an index of its batches, and this again.
const FILE_MAGIC: &[u8; 6] = b"ARROW1";
const CONTINUATION: i32 = -1;
/// A column of the type Null has no bytes to vouch for its length.
const FREE_VALUES: u64 = 1 << 24;

/// A batch that may be larger once its dictionaries are expanded is loaded in slices.
const MAX_PIECE_BYTES: usize = 16 << 20;
const MAX_HELD_BYTES: usize = 1 << 30;

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Invalid, "the data is not a whole Arrow IPC stream: {cause}")
}

/// Passes a message on only once all of it has arrived and its sizes have been checked.
struct Messages<'a> {
    input: &'a mut dyn BufRead,
    message: Cursor<Vec<u8>>,
    /// Whether the schema has dictionaries, of which none has come.
    awaits_dictionaries: bool,
    /// A file may have its dictionaries after its batches, as polars's do. Those batches wait here for the end.
    held: VecDeque<Vec<u8>>,
    held_bytes: usize,
    is_file: bool,
    has_ended: bool,
}

fn has_dictionary(field: arrow::ipc::Field) -> bool {
    field.dictionary().is_some() || field.children().into_iter().flatten().any(has_dictionary)
}

impl<'a> Messages<'a> {
    fn new(input: &'a mut dyn BufRead, is_file: bool) -> Self {
        let (message, held) = Default::default();
        Self { input, message, awaits_dictionaries: false, held, held_bytes: 0, is_file, has_ended: false }
    }

    /// Adds to the message, and returns where the new bytes start.
    fn receive(&mut self, length: i64) -> Result<usize> {
        let (start, length) = (self.message.get_ref().len(), u64::try_from(length).map_err(damaged)?);
        self.message.get_mut().reserve(length.min(MAX_PIECE_BYTES as u64) as usize);
        if self.input.take(length).read_to_end(self.message.get_mut())? as u64 != length {
            return Err(damaged("it ends in the middle of a message"));
        }
        Ok(start)
    }

    fn receive_word(&mut self) -> Result<i32> {
        let start = self.receive(4)?;
        self.message.get_ref()[start..].try_into().map(i32::from_le_bytes).map_err(damaged)
    }

    /// Gives the kind of the message, which is `NONE` at the end of a stream.
    fn receive_message(&mut self) -> Result<MessageHeader> {
        let length = match self.receive_word()? {
            CONTINUATION => self.receive_word()?,
            length => length,
        };
        if length == 0 {
            return Ok(MessageHeader::NONE);
        }
        let start = self.receive(length.into())?;
        let heading = self.message.get_ref()[start..].to_vec();
        let heading =
            arrow::ipc::root_as_message(&heading).map_err(|_| damaged("a message is unreadable"))?;
        if heading.header_as_schema().is_some_and(|schema| !schema.endianness().equals_to_target_endianness())
        {
            return Err(error!(Unsupported, "Arrow data in another byte order is not supported"));
        }
        let start = self.receive(heading.bodyLength())?;
        let batch = heading.header_as_record_batch().or_else(|| heading.header_as_dictionary_batch()?.data());
        batch.map_or(Ok(()), |batch| check_batch(batch, &self.message.get_ref()[start..]))?;
        if let Some(schema) = heading.header_as_schema() {
            self.awaits_dictionaries =
                self.is_file && schema.fields().into_iter().flatten().any(has_dictionary);
        }
        Ok(heading.header_type())
    }

    fn hold(&mut self) -> Result<()> {
        let message = std::mem::take(self.message.get_mut());
        self.held_bytes += message.len();
        if self.held_bytes > MAX_HELD_BYTES {
            bail!(
                Limit,
                "the Arrow file has over {} GiB of rows before their dictionaries: save it as a stream, or as Parquet",
                MAX_HELD_BYTES >> 30
            );
        }
        quayside_watch::claim(message.len())?;
        self.held.push_back(message);
        Ok(())
    }

    /// Leaves the message empty at the end of the input.
    fn advance(&mut self) -> Result<()> {
        self.message.get_mut().clear();
        self.message.set_position(0);
        while !self.has_ended && !self.input.fill_buf()?.is_empty() {
            let kind = self.receive_message()?;
            self.awaits_dictionaries &= kind != MessageHeader::DictionaryBatch;
            self.has_ended = kind == MessageHeader::NONE;
            let is_early = kind == MessageHeader::RecordBatch && self.awaits_dictionaries;
            if !is_early && (self.held.is_empty() || kind == MessageHeader::DictionaryBatch) {
                return Ok(());
            }
            self.hold()?;
        }
        if !self.has_ended && !self.held.is_empty() {
            return Err(damaged("the end of the file is missing"));
        }
        *self.message.get_mut() = self.held.pop_front().unwrap_or_default();
        Ok(())
    }
}

impl Read for Messages<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.message.fill_buf()?.is_empty() && !buffer.is_empty() {
            self.advance().map_err(io::Error::other)?;
        }
        self.message.read(buffer)
    }
}

fn check_batch(batch: arrow::ipc::RecordBatch, body: &[u8]) -> Result<()> {
    let mut bytes = body.len() as u64;
    if batch.compression().is_some() {
        // Each buffer starts with its plain size, or with -1 if it is stored as it is.
        let plain_size = |buffer: &arrow::ipc::Buffer| {
            let size = i64::from_le_bytes(*body.get(buffer.offset() as usize..)?.first_chunk()?);
            u64::try_from(size).ok().filter(|_| buffer.length() != 0)
        };
        bytes = batch.buffers().into_iter().flatten().filter_map(plain_size).fold(bytes, u64::saturating_add);
        claims::check_expansion("an Arrow batch", body.len() as u64, bytes)?;
    }
    let lengths = batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()]);
    match lengths.map(|length| length as u64).find(|&length| length > FREE_VALUES.max(8 * bytes)) {
        Some(length) => Err(damaged(format_args!("a batch of {bytes} bytes claims {length} values"))),
        None => Ok(()),
    }
}

/// Takes what precedes the stream in an IPC file, and says whether this is one.
fn take_file_start(input: &mut dyn BufRead) -> Result<bool> {
    if input.fill_buf()?.starts_with(b"FEA1") {
        return Err(error!(
            Unsupported,
            "the data is in version 1 of Feather, which is not Arrow: save it as version 2"
        ));
    }
    // A stream starts with 0xFF, or with a length that is even.
    if !input.fill_buf()?.starts_with(&FILE_MAGIC[..1]) {
        return Ok(false);
    }
    let mut magic = Vec::new();
    input.take(FILE_MAGIC.len() as u64).read_to_end(&mut magic)?;
    while input.fill_buf()?.starts_with(&[0]) {
        input.consume(1);
    }
    if magic != FILE_MAGIC || input.fill_buf()?.is_empty() {
        return Err(damaged("its start is unreadable"));
    }
    Ok(true)
}

/// Takes the first bytes of a file's stream, and gives them back as a stream would have them.
///
/// polars leaves out the mark and the length of the schema's message, which then ends at the next one's mark.
fn take_stream_start(input: &mut dyn BufRead) -> Result<Vec<u8>> {
    /// Where polars's message has its root. No message is so short.
    const ROOT_OFFSET: i32 = 4;
    let mut next_words = || {
        let mut words = [0; 8];
        input
            .read_exact(&mut words)
            .map_err(|cause| cause.downcast().unwrap_or_else(|_| damaged("it ends early")))?;
        Ok::<_, Error>(words)
    };
    let (mut words, mut schema) = (next_words()?, Vec::new());
    if !words.starts_with(&ROOT_OFFSET.to_le_bytes()) {
        return Ok(words.to_vec());
    }
    while !words.starts_with(&CONTINUATION.to_le_bytes()) {
        if schema.len() >= MAX_PIECE_BYTES {
            return Err(damaged("its schema has no end"));
        }
        schema.extend(words);
        words = next_words()?;
    }
    Ok([&CONTINUATION.to_le_bytes()[..], &(schema.len() as i32).to_le_bytes(), &schema, &words].concat())
}

/// Takes what follows the stream in an IPC file.
fn take_file_end(input: &mut dyn BufRead) -> Result<()> {
    let mut last = [0; FILE_MAGIC.len()];
    for byte in input.bytes() {
        last.rotate_left(1);
        last[FILE_MAGIC.len() - 1] = byte?;
    }
    if last == *FILE_MAGIC { Ok(()) } else { Err(damaged("the end of the file is missing")) }
}

fn with_uuids_as_text(batch: RecordBatch) -> Result<RecordBatch> {
    let is_uuid = |field: &Field| {
        field.extension_type_name() == Some("arrow.uuid")
            && *field.data_type() == DataType::FixedSizeBinary(16)
    };
    if !batch.schema_ref().flattened_fields().into_iter().any(is_uuid) {
        return Ok(batch);
    }
    map_leaves(&batch, &mut |field, values| {
        Ok(if is_uuid(field) { uuids_as_text(values.as_fixed_size_binary()) } else { values })
    })
}

/// The batches of an IPC stream or file, whose sizes are checked before they are believed.
pub fn batches(input: ByteStream) -> impl Stream<Item = Result<RecordBatch>> {
    read_blocking(input, |input, emit| {
        let invalid = |cause| match cause {
            ArrowError::IoError(_, cause) if cause.get_ref().is_some_and(|e| e.is::<Error>()) => cause.into(),
            cause => damaged(cause),
        };
        let is_file = take_file_start(input)?;
        let start = if is_file { take_stream_start(input)? } else { Vec::new() };
        let input = &mut Cursor::new(start).chain(input);
        while !input.fill_buf()?.is_empty() {
            let messages = Messages::new(&mut *input, is_file);
            for batch in StreamReader::try_new(messages, None).map_err(invalid)? {
                let batch = with_uuids_as_text(batch.map_err(invalid)?)?;
                if size::of_batch(&batch) <= MAX_PIECE_BYTES {
                    emit(batch)?;
                } else {
                    size::slices(batch, MAX_PIECE_BYTES).try_for_each(emit)?;
                }
            }
            if is_file {
                return take_file_end(input);
            }
        }
        Ok(())
    })
}

pub(crate) async fn schema(input: ByteStream) -> Result<SchemaRef> {
    let first = std::pin::pin!(batches(input)).try_next().await?;
    Ok(first.map_or_else(|| Arc::new(Schema::empty()), |batch| batch.schema()))
}

/// Each batch is matched on its own, since a later stream may have another schema.
pub(crate) fn read(reader: &Arc<Reader>, input: ByteStream, name: String) -> Pieces {
    let (reader, mut next_row) = (Arc::clone(reader), 0);
    let piece = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let projection = Projection::by_name_or_position(&reader, batch.schema_ref(), name.clone())?;
        next_row += batch.num_rows() as u64;
        let bytes = batch
            .columns()
            .iter()
            .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
            .sum::<usize>();
        Ok(projection.piece(
            batch.project(&projection.columns)?,
            next_row - batch.num_rows() as u64,
            bytes as u64,
        ))
    };
    batches(input).map(piece).boxed()
}
