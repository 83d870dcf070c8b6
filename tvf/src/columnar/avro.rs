//! Avro's container files: a header with the schema, and then blocks of records, each followed by the
//! header's marker.

mod column;

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use quayside_types::{Error, Result, bail, error, excerpt};

use self::column::Column;
use super::{BATCH_ROWS, Projection, claims};
use crate::avro::{Input, SchemaParser, Type};
use crate::codec::read_blocking;
use crate::reader::Pieces;
use crate::{ByteStream, Reader};

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: u64 = 16;
const MAX_HEADER_ENTRY_BYTES: u64 = 16 << 20;
const MAX_BLOCK_BYTES: u64 = 1 << 30;
const BATCH_BYTES: usize = 8 << 20;
/// A record of nothing but nulls has no bytes to vouch for it.
const FREE_RECORDS: u64 = 1 << 20;
const XZ_MEMORY_BYTES: u64 = 128 << 20;

struct Header {
    fields: Vec<(String, Arc<Type>)>,
    codec: Vec<u8>,
    marker: Vec<u8>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Invalid, "the data is not a whole Avro file: {cause}")
}

fn read_exactly(input: &mut dyn BufRead, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    loop {
        let step = (length - bytes.len() as u64).min(BATCH_BYTES as u64);
        if step == 0 {
            return Ok(bytes);
        }
        quayside_watch::claim(bytes.len())?;
        if (input.take(step).read_to_end(&mut bytes)? as u64) < step {
            return Err(damaged("it is cut short"));
        }
    }
}

fn read_long(input: &mut dyn BufRead) -> Result<i64> {
    let mut bytes = Vec::new();
    while bytes.len() < 10 && bytes.last().is_none_or(|byte| *byte >= 0x80) {
        bytes.extend(read_exactly(input, 1)?);
    }
    Input::new(&bytes).long().map_err(damaged)
}

fn read_bytes(input: &mut dyn BufRead, most: u64) -> Result<Vec<u8>> {
    let length = read_long(input)?;
    match u64::try_from(length) {
        Ok(length) if length <= most => read_exactly(input, length),
        _ => Err(damaged(format_args!("a part claims {length} bytes, and the limit is {most}"))),
    }
}

fn read_header(input: &mut dyn BufRead) -> Result<Header> {
    if read_exactly(input, MAGIC.len() as u64)? != MAGIC {
        return Err(damaged("it does not start as one"));
    }
    let mut schema = Vec::new();
    let mut codec = b"null".to_vec();
    loop {
        let count = read_long(input)?;
        if count == 0 {
            break;
        }
        if count < 0 {
            read_long(input)?;
        }
        for _ in 0..count.unsigned_abs() {
            let key = read_bytes(input, MAX_HEADER_ENTRY_BYTES)?;
            let value = read_bytes(input, MAX_HEADER_ENTRY_BYTES)?;
            match &key[..] {
                b"avro.schema" => schema = value,
                b"avro.codec" => codec = value,
                _ => {}
            }
        }
    }
    let marker = read_exactly(input, MARKER_BYTES)?;
    match &*SchemaParser::default().parse(&schema)? {
        Type::Record(fields) if !fields.is_empty() => Ok(Header { fields: fields.clone(), codec, marker }),
        _ => bail!(Unsupported, "the Avro file's rows are not records with fields"),
    }
}

fn check_size(packed: &[u8], plain: usize) -> Result<()> {
    if plain as u64 > MAX_BLOCK_BYTES {
        bail!(Limit, "an Avro block expands to over {} GiB", MAX_BLOCK_BYTES >> 30);
    }
    claims::check_expansion("an Avro block", packed.len() as u64, plain as u64)
}

/// The block ends with a CRC-32 of its plain bytes.
fn expand_snappy(block: &[u8]) -> Result<Vec<u8>> {
    let (packed, checksum) = block.split_last_chunk().ok_or_else(|| damaged("a block is too short"))?;
    check_size(packed, snap::raw::decompress_len(packed).map_err(damaged)?)?;
    let plain = snap::raw::Decoder::new().decompress_vec(packed).map_err(damaged)?;
    if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
        return Err(damaged("a block fails its checksum"));
    }
    Ok(plain)
}

fn expand(codec: &[u8], packed: Vec<u8>) -> Result<Vec<u8>> {
    let mut decoder: Box<dyn Read + '_> = match codec {
        b"null" => return Ok(packed),
        b"snappy" => return expand_snappy(&packed),
        b"deflate" => Box::new(flate2::bufread::DeflateDecoder::new(&packed[..])),
        b"bzip2" => Box::new(bzip2::bufread::BzDecoder::new(&packed[..])),
        b"zstandard" => Box::new(zstd::Decoder::with_buffer(&packed[..])?),
        b"xz" => {
            let stream = liblzma::stream::Stream::new_stream_decoder(XZ_MEMORY_BYTES, 0);
            Box::new(liblzma::bufread::XzDecoder::new_stream(&packed[..], stream.map_err(io::Error::other)?))
        }
        _ => bail!(
            Unsupported,
            "the Avro codec '{}' is not supported: use deflate, snappy, zstandard, bzip2 or xz",
            excerpt(codec, 40)
        ),
    };
    let mut plain = Vec::new();
    while (&mut decoder).take(BATCH_BYTES as u64).read_to_end(&mut plain).map_err(damaged)? > 0 {
        check_size(&packed, plain.len())?;
    }
    Ok(plain)
}

/// The records that have been decoded and not yet passed on.
struct Batch {
    columns: Vec<(String, Column)>,
    rows: usize,
    decoded_bytes: usize,
    file_bytes: u64,
}

impl Batch {
    /// Adds the record that `bytes` start with, and returns the rest of them.
    fn add<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let mut input = Input::new(bytes);
        for (name, column) in &mut self.columns {
            column.append(&mut input).map_err(|error| error.about(format_args!("field {name}")))?;
        }
        self.rows += 1;
        self.decoded_bytes += input.decoded_bytes();
        Ok(input.rest())
    }

    fn take(&mut self) -> Result<(RecordBatch, u64)> {
        let arrays =
            self.columns.iter_mut().map(|(name, column)| Ok((name.as_str(), column.finish()?, true)));
        let batch = RecordBatch::try_from_iter_with_nullable(arrays.collect::<Result<Vec<_>>>()?)?;
        self.rows = 0;
        self.decoded_bytes = 0;
        Ok((batch, std::mem::take(&mut self.file_bytes)))
    }
}

/// Each batch comes with the bytes of the file that it stands for. The first is empty, and gives the schema.
fn batches(input: ByteStream) -> BoxStream<'static, Result<(RecordBatch, u64)>> {
    read_blocking(input, |input, emit| {
        if input.fill_buf()?.is_empty() {
            return Ok(());
        }
        let Header { fields, codec, marker } = read_header(input)?;
        let columns = fields.into_iter().map(|(name, of)| (name, Column::new(&of))).collect();
        let mut batch = Batch { columns, rows: 0, decoded_bytes: 0, file_bytes: 0 };
        emit(batch.take()?)?;
        let mut row = 0_u64;
        while !input.fill_buf()?.is_empty() {
            let count = read_long(input)?;
            let packed = read_bytes(input, MAX_BLOCK_BYTES)?;
            if read_exactly(input, MARKER_BYTES)? != marker {
                return Err(damaged("a block does not end with the file's marker"));
            }
            batch.file_bytes += packed.len() as u64;
            let block = expand(&codec, packed)?;
            if count as u64 > FREE_RECORDS.max(block.len() as u64) {
                return Err(damaged(format_args!("a block of {} bytes claims {count} records", block.len())));
            }
            let mut rest = &block[..];
            for _ in 0..count {
                row += 1;
                rest = batch.add(rest).map_err(|error| error.about(format_args!("Avro record {row}")))?;
                if batch.rows == BATCH_ROWS || batch.decoded_bytes >= BATCH_BYTES {
                    emit(batch.take()?)?;
                }
            }
            if !rest.is_empty() {
                return Err(damaged(format_args!("a block holds more than its {count} records")));
            }
        }
        emit(batch.take()?)
    })
}

pub(crate) async fn schema(input: ByteStream) -> Result<SchemaRef> {
    let first = batches(input).try_next().await?;
    Ok(first.map_or_else(|| Arc::new(Schema::empty()), |(batch, _)| batch.schema()))
}

pub(crate) fn read(reader: &Arc<Reader>, input: ByteStream, name: String) -> Pieces {
    let reader = Arc::clone(reader);
    let mut next_row = 0;
    let piece = move |read: Result<(RecordBatch, u64)>| {
        let (batch, bytes) = read?;
        let projection = Projection::by_name(&reader, batch.schema_ref(), name.clone())?;
        let first_row = next_row;
        next_row += batch.num_rows() as u64;
        Ok(projection.piece(batch.project(&projection.columns)?, first_row, bytes))
    };
    batches(input).try_filter(|(batch, _)| future::ready(batch.num_rows() > 0)).map(piece).boxed()
}
