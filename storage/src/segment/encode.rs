//! Encodes one column of one row group.
//!
//! Encoding decides load speed, so integers, times, narrow decimals and text are turned into standard
//! Parquet pages here, a whole column at a time. Every other type goes through the Parquet library.

mod bits;
#[cfg(test)]
mod tests;
mod text;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Int64Type, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

const PAGE_ROWS: usize = 32 << 10;
/// Smaller pages are not worth compressing.
const SMALL_PAGE: usize = 1024;

pub(super) fn properties() -> WriterProperties {
    WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(PAGE_ROWS)
        .build()
}

pub(super) enum Encoder {
    Integers(ColumnDescPtr),
    Text(ColumnDescPtr),
    Library(FieldRef, ArrowRowGroupWriterFactory),
}

pub(super) enum Chunk {
    Pages(Bytes, Box<ColumnCloseResult>),
    Leaves(Vec<ArrowColumnChunk>),
}

impl Chunk {
    pub(super) fn append_to(self, group: &mut SerializedRowGroupWriter<Vec<u8>>) -> Result<()> {
        match self {
            Self::Pages(bytes, summary) => group.append_column(&bytes, *summary),
            Self::Leaves(leaves) => leaves.into_iter().try_for_each(|leaf| leaf.append_to_row_group(group)),
        }
    }
}

impl Encoder {
    /// `leaf` is the first of the field's Parquet columns.
    pub(super) fn new(field: &FieldRef, leaf: ColumnDescPtr) -> Result<Self> {
        Ok(match field.data_type() {
            DataType::Utf8 => Self::Text(leaf),
            DataType::Decimal128(..=18, _) => Self::Integers(leaf),
            other if other.is_signed_integer() || other.is_temporal() => Self::Integers(leaf),
            _ => {
                let alone = Arc::new(Schema::new([Arc::clone(field)]));
                let writer = ArrowWriter::try_new(Vec::new(), alone, Some(properties()))?;
                Self::Library(Arc::clone(field), writer.into_serialized_writer()?.1)
            }
        })
    }

    /// The pieces as one array, in the smallest form that [`Self::encode`] takes: a decimal as its
    /// unscaled integer, and text that repeats as a dictionary.
    pub(super) fn join(&self, pieces: &[ArrayRef]) -> Result<ArrayRef> {
        match self {
            Self::Integers(_) if matches!(pieces[0].data_type(), DataType::Decimal128(..)) => {
                let mut values = Vec::with_capacity(pieces.iter().map(Array::len).sum());
                for piece in pieces {
                    values.extend(piece.as_primitive::<Decimal128Type>().values().iter().map(|&v| v as i64));
                }
                Ok(Arc::new(Int64Array::new(values.into(), joined_nulls(pieces))))
            }
            Self::Text(_) if let Some(dictionary) = text::dictionary(pieces) => Ok(dictionary),
            _ => Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?),
        }
    }

    pub(super) fn encode(&self, values: &ArrayRef) -> Result<Chunk> {
        match self {
            Self::Integers(leaf) => integers(Pages::new(leaf, values), values),
            Self::Text(leaf) => text::encode(Pages::new(leaf, values), values),
            Self::Library(field, factory) => {
                let leaves =
                    factory.create_column_writers(0)?.into_iter().zip(compute_leaves(field, values)?);
                let chunks =
                    leaves.map(|(mut writer, leaf)| writer.write(&leaf).and_then(|()| writer.close()));
                chunks.collect::<Result<_>>().map(Chunk::Leaves)
            }
        }
    }
}

fn joined_nulls(pieces: &[ArrayRef]) -> Option<NullBuffer> {
    let mut nulls = arrow::array::NullBufferBuilder::new(pieces.iter().map(Array::len).sum());
    for piece in pieces {
        match piece.nulls() {
            Some(some) => nulls.append_buffer(some),
            None => nulls.append_n_non_nulls(piece.len()),
        }
    }
    nulls.finish()
}

fn integers(mut pages: Pages, values: &ArrayRef) -> Result<Chunk> {
    let wide = match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.unary(|value| value as i64),
        None => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    };
    let is_narrow = pages.leaf.physical_type() == Type::INT32;
    let (mut least, mut most) = (i64::MAX, i64::MIN);
    for rows in pages.split(PAGE_ROWS) {
        let present = pages.present(wide.values(), rows.clone());
        let (low, high) = bits::extremes(&present);
        (least, most) = (least.min(low), most.max(high));
        pages.add(rows, Encoding::DELTA_BINARY_PACKED, |out| bits::deltas(&present, is_narrow, out));
    }
    let [least, most] = [least, most].map(|bound| Some(bound).filter(|_| least <= most));
    let nulls = Some(values.null_count() as u64);
    let statistics = if is_narrow {
        Statistics::int32(least.map(|v| v as i32), most.map(|v| v as i32), None, nulls, false)
    } else {
        Statistics::int64(least, most, None, nulls, false)
    };
    pages.finish(statistics, false)
}

/// The pages of a column that is not nested.
struct Pages<'a> {
    leaf: &'a ColumnDescPtr,
    rows: usize,
    nulls: Option<&'a NullBuffer>,
    /// Each page's bytes, count of values and encoding. A dictionary comes first, and alone is PLAIN.
    pages: Vec<(Vec<u8>, usize, Encoding)>,
}

impl<'a> Pages<'a> {
    fn new(leaf: &'a ColumnDescPtr, values: &'a ArrayRef) -> Self {
        let nulls = values.nulls().filter(|nulls| nulls.null_count() > 0);
        Self { leaf, rows: values.len(), nulls, pages: Vec::new() }
    }

    fn split(&self, page_rows: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let rows = self.rows;
        (0..rows).step_by(page_rows).map(move |start| start..rows.min(start + page_rows))
    }

    /// The values of `rows` that are not NULL.
    fn present<'v, T: Copy>(&self, values: &'v [T], rows: Range<usize>) -> std::borrow::Cow<'v, [T]> {
        match self.nulls {
            None => values[rows].into(),
            Some(nulls) => nulls
                .slice(rows.start, rows.len())
                .valid_indices()
                .map(|at| values[rows.start + at])
                .collect(),
        }
    }

    fn add(&mut self, rows: Range<usize>, encoding: Encoding, write_values: impl FnOnce(&mut Vec<u8>)) {
        let mut page = Vec::new();
        if self.leaf.max_def_level() > 0 {
            page.extend([0; 4]);
            bits::validity(
                self.nulls.map(|nulls| nulls.inner().slice(rows.start, rows.len())),
                rows.len(),
                &mut page,
            );
            let length = page.len() as u32 - 4;
            page[..4].copy_from_slice(&length.to_le_bytes());
        }
        write_values(&mut page);
        self.pages.push((page, rows.len(), encoding));
    }

    /// A chunk has one codec, so its first page decides whether compressing pays.
    fn finish(self, statistics: Statistics, mut compresses: bool) -> Result<Chunk> {
        let mut sink =
            TrackedWrite::new(Vec::with_capacity(self.pages.iter().map(|page| page.0.len() + 32).sum()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let (mut encodings, mut plain_bytes, mut data_offset) = (vec![Encoding::RLE], 0, 0);
        for (index, (plain, count, encoding)) in self.pages.into_iter().enumerate() {
            let length = plain.len();
            let packed = (compresses && (index > 0 || length > SMALL_PAGE))
                .then(|| lz4_flex::block::compress(&plain))
                .filter(|packed| index > 0 || packed.len() < length - length / 8);
            compresses = packed.is_some();
            let (buf, num_values) = (packed.unwrap_or(plain).into(), count as u32);
            let page = match encoding {
                Encoding::PLAIN => Page::DictionaryPage { buf, num_values, encoding, is_sorted: false },
                _ => Page::DataPage {
                    buf,
                    num_values,
                    encoding,
                    def_level_encoding: Encoding::RLE,
                    rep_level_encoding: Encoding::RLE,
                    statistics: None,
                },
            };
            let written = writer.write_page(CompressedPage::new(page, length))?;
            plain_bytes += written.uncompressed_size;
            data_offset += if encoding == Encoding::PLAIN { written.bytes_written } else { 0 };
            encodings.push(encoding);
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(Arc::clone(self.leaf))
            .set_compression(if compresses { Compression::LZ4_RAW } else { Compression::UNCOMPRESSED })
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(plain_bytes as i64)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset as i64)
            .set_statistics(statistics)
            .build()?;
        let summary = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok(Chunk::Pages(bytes, Box::new(summary)))
    }
}
