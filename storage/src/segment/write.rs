use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Int8Type, Schema, SchemaRef};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::basic::{Compression, Encoding};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::schema::types::ColumnPath;
use quayside_catalog::{DELETE_SIGN, Extent, Segment, SegmentFile, TableDef};
use quayside_types::{ColumnType, Error, KeyModel, Result, bail, error};

use super::{CHECKSUMS_KEY, FORMAT_KEY, FORMAT_VERSION, MAX_GROUP_BYTES, MAX_GROUP_ROWS, SUFFIX};
use crate::{SegmentSink, Storage};

type OpenFile = (ArrowWriter<Vec<u8>>, Box<dyn SegmentSink>);

/// Writes sorted rowsets, one after another, to a new segment. Dropping it deletes the file.
pub struct SegmentWriter<'a> {
    storage: &'a Storage,
    def: &'a TableDef,
    name: String,
    schema: SchemaRef,
    /// Opened by the first rows, which also choose the encodings.
    open: Option<OpenFile>,
    created: bool,
    written: u64,
    checksums: String,
    group_bytes: usize,
    rowset: Extent,
}

fn failure(error: ParquetError) -> Error {
    error!(Internal, "cannot encode a segment: {error}")
}

impl<'a> SegmentWriter<'a> {
    pub fn new(storage: &'a Storage, def: &'a TableDef) -> Self {
        let fields = def.columns.iter().map(|column| {
            // A row that deletes a key need not have values.
            let nullable = column.nullable || def.model == KeyModel::Unique && !column.key;
            Field::new(&column.name, column.column_type.arrow(), nullable)
                .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string())]))
        });
        Self {
            storage,
            def,
            name: format!("{}{SUFFIX}", uuid::Uuid::new_v4().simple()),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            open: None,
            created: false,
            written: 0,
            checksums: String::new(),
            group_bytes: 0,
            rowset: Extent { row_groups: 0..0, rows: 0, bytes: 0, tombstones: 0 },
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (parquet, _) = match &mut self.open {
            Some(open) => open,
            closed => {
                let properties = properties(self.def, batch.columns());
                let parquet = ArrowWriter::try_new(Vec::new(), self.schema.clone(), Some(properties))
                    .map_err(failure)?;
                self.created = true;
                closed.insert((parquet, self.storage.store.create(&self.name)?))
            }
        };
        parquet
            .write(&RecordBatch::try_new(self.schema.clone(), batch.columns().to_vec())?)
            .map_err(failure)?;
        self.rowset.rows += batch.num_rows() as u64;
        if let Some(index) = self.def.find(DELETE_SIGN) {
            let signs = batch.column(index).as_primitive::<Int8Type>();
            self.rowset.tombstones +=
                signs.iter().filter(|sign| sign.is_some_and(|sign| sign != 0)).count() as u64;
        }
        self.group_bytes +=
            batch.columns().iter().map(|c| c.to_data().get_slice_memory_size().unwrap_or(0)).sum::<usize>();
        if parquet.in_progress_rows() >= MAX_GROUP_ROWS || self.group_bytes >= MAX_GROUP_BYTES / 2 {
            self.end_row_group()?;
        }
        Ok(())
    }

    fn end_row_group(&mut self) -> Result<()> {
        let Some((parquet, sink)) = &mut self.open else { return Ok(()) };
        parquet.flush().map_err(failure)?;
        parquet.sync()?;
        let bytes = parquet.inner();
        for group in &parquet.flushed_row_groups()[self.rowset.row_groups.end..] {
            for (start, length) in group.columns().iter().map(|chunk| chunk.byte_range()) {
                let chunk = &bytes[(start - self.written) as usize..][..length as usize];
                _ = write!(self.checksums, "{:08x}", crc32fast::hash(chunk));
            }
        }
        sink.append(bytes)?;
        self.written += bytes.len() as u64;
        self.rowset.bytes += bytes.len() as u64;
        self.rowset.row_groups.end = parquet.flushed_row_groups().len();
        self.group_bytes = 0;
        parquet.inner_mut().clear();
        Ok(())
    }

    /// Ends the rowset that the rows since the last call make up, if there were any.
    pub fn end_rowset(&mut self) -> Result<Option<Extent>> {
        self.end_row_group()?;
        let end = self.rowset.row_groups.end;
        let ended = std::mem::replace(
            &mut self.rowset,
            Extent { row_groups: end..end, rows: 0, bytes: 0, tombstones: 0 },
        );
        Ok((ended.rows > 0).then_some(ended))
    }

    /// Writes the footer and makes the file durable. There must be at least one ended rowset.
    pub fn finish(mut self) -> Result<Arc<Segment>> {
        let Some((mut parquet, mut sink)) = self.open.take() else {
            bail!(Internal, "a segment has no rows")
        };
        parquet.append_key_value_metadata(KeyValue::new(FORMAT_KEY.to_owned(), FORMAT_VERSION.to_owned()));
        parquet.append_key_value_metadata(KeyValue::new(
            CHECKSUMS_KEY.to_owned(),
            std::mem::take(&mut self.checksums),
        ));
        let footer = parquet.into_inner().map_err(failure)?;
        sink.append(&footer)?;
        sink.finish()?;
        self.created = false;
        Ok(self.storage.adopt(SegmentFile {
            name: self.name.clone(),
            bytes: self.written + footer.len() as u64,
            footer_bytes: footer.len() as u64,
            footer_checksum: crc32fast::hash(&footer),
        }))
    }
}

impl Drop for SegmentWriter<'_> {
    fn drop(&mut self) {
        if self.created {
            (self.storage.reclaim)(&self.name);
        }
    }
}

/// Encoding decides load speed, so a column gets a dictionary only if a sample shows that it repeats.
fn properties(def: &TableDef, sample: &[ArrayRef]) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::LZ4_RAW)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None)
        .set_write_batch_size(8192)
        .set_data_page_row_count_limit(32 << 10);
    for (column, values) in def.columns.iter().zip(sample) {
        let path = ColumnPath::new(vec![column.name.clone()]);
        properties = match &column.column_type {
            text if text.is_text() => properties.set_column_dictionary_enabled(path, repeats(values)),
            packed
                if packed.is_temporal()
                    || *packed != ColumnType::Boolean
                        && packed
                            .digits()
                            .is_some_and(|(digits, _)| digits <= 18 || *packed == ColumnType::BigInt) =>
            {
                properties
                    .set_column_encoding(path.clone(), Encoding::DELTA_BINARY_PACKED)
                    .set_column_compression(path, Compression::UNCOMPRESSED)
            }
            _ => properties,
        };
    }
    properties.build()
}

fn repeats(text: &ArrayRef) -> bool {
    const SAMPLE: usize = 512;
    let sample = text.as_string::<i32>().iter().step_by(text.len().div_ceil(SAMPLE).max(1));
    sample.len() >= 16 && sample.clone().collect::<HashSet<_>>().len() <= sample.len() / 2
}
