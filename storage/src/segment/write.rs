use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Field, Int8Type, Schema, SchemaRef};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;
use quayside_catalog::{DELETE_SIGN, Extent, Segment, SegmentFile, TableDef};
use quayside_types::{Error, KeyModel, Result, bail, error, pause_point};

use super::encode::{self, Chunk, Encoder};
use super::{CHECKSUMS_KEY, FORMAT_KEY, FORMAT_VERSION, MAX_GROUP_BYTES, MAX_GROUP_ROWS, SUFFIX};
use crate::{SegmentSink, Storage, bytes_of};

/// Writes sorted rowsets, one after another, to a new segment. Dropping it deletes the file.
pub struct SegmentWriter<'a> {
    storage: &'a Storage,
    name: String,
    schema: SchemaRef,
    encoders: Vec<Encoder>,
    delete_sign: Option<usize>,
    parquet: SerializedFileWriter<Vec<u8>>,
    /// Created by the first rows.
    sink: Option<Box<dyn SegmentSink>>,
    created: bool,
    written: u64,
    checksums: String,
    pending: Pending,
    rowset: Extent,
}

/// The rows of the next row group.
#[derive(Default)]
struct Pending {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

/// Columns that have been encoded, from the first on.
#[derive(Default)]
pub(crate) struct RowGroup {
    chunks: Vec<Chunk>,
    tombstones: u64,
}

fn failure(error: ParquetError) -> Error {
    error!(Internal, "cannot encode a segment: {error}")
}

impl<'a> SegmentWriter<'a> {
    pub fn new(storage: &'a Storage, def: &TableDef) -> Result<Self> {
        let fields = def.columns.iter().map(|column| {
            // A row that deletes a key need not have values.
            let nullable = column.nullable || def.model == KeyModel::Unique && !column.key;
            Field::new(&column.name, column.column_type.arrow(), nullable)
                .with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), column.id.to_string())]))
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let (parquet, _) = ArrowWriter::try_new(Vec::new(), Arc::clone(&schema), Some(encode::properties()))
            .and_then(ArrowWriter::into_serialized_writer)
            .map_err(failure)?;
        let leaves = parquet.schema_descr();
        let mut firsts: Vec<usize> = (0..leaves.num_columns()).collect();
        firsts.dedup_by_key(|leaf| leaves.get_column_root_idx(*leaf));
        let encoders =
            schema.fields().iter().zip(firsts).map(|(field, leaf)| Encoder::new(field, leaves.column(leaf)));
        Ok(Self {
            storage,
            name: format!("{}{}{SUFFIX}", storage.prefix, uuid::Uuid::new_v4().simple()),
            encoders: encoders.collect::<Result<_, _>>().map_err(failure)?,
            delete_sign: def.find(DELETE_SIGN),
            schema,
            parquet,
            sink: None,
            created: false,
            written: 0,
            checksums: String::new(),
            pending: Pending::default(),
            rowset: Extent { row_groups: 0..0, rows: 0, bytes: 0, tombstones: 0 },
        })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let Pending { batches, rows, bytes } = &mut self.pending;
        batches.push(batch.clone());
        (*rows, *bytes) = (*rows + batch.num_rows(), *bytes + bytes_of(batch));
        if *rows >= MAX_GROUP_ROWS || *bytes >= MAX_GROUP_BYTES { self.write_pending() } else { Ok(()) }
    }

    fn write_pending(&mut self) -> Result<()> {
        let (Pending { batches, rows, .. }, mut group) =
            (std::mem::take(&mut self.pending), RowGroup::default());
        if rows == 0 {
            return Ok(());
        }
        for column in 0..self.encoders.len() {
            let pieces: Vec<_> = batches.iter().map(|batch| Arc::clone(batch.column(column))).collect();
            self.encode(&mut group, &self.join(column, &pieces)?)?;
        }
        self.append(group)
    }

    /// A column's pieces as one array, in a form that is quick to reorder and to [encode](Self::encode).
    pub(crate) fn join(&self, column: usize, pieces: &[ArrayRef]) -> Result<ArrayRef> {
        let field = self.schema.field(column);
        if let Some(other) = pieces.iter().map(Array::data_type).find(|&given| given != field.data_type()) {
            bail!(Internal, "column {} was given values of type {other}", field.name());
        }
        self.encoders[column].join(pieces).map_err(failure)
    }

    /// Adds the next column to `group`.
    pub(crate) fn encode(&self, group: &mut RowGroup, values: &ArrayRef) -> Result<()> {
        let (column, field) = (group.chunks.len(), self.schema.field(group.chunks.len()));
        if values.null_count() > 0 && !field.is_nullable() {
            bail!(Internal, "column {} was given NULL", field.name());
        }
        if self.delete_sign == Some(column) {
            group.tombstones =
                values.as_primitive::<Int8Type>().iter().flatten().filter(|&sign| sign != 0).count() as u64;
        }
        group.chunks.push(self.encoders[column].encode(values).map_err(failure)?);
        Ok(())
    }

    pub(crate) fn append(&mut self, group: RowGroup) -> Result<()> {
        let mut writer = self.parquet.next_row_group().map_err(failure)?;
        group.chunks.into_iter().try_for_each(|chunk| chunk.append_to(&mut writer)).map_err(failure)?;
        let metadata = writer.close().map_err(failure)?;
        self.parquet.flush()?;
        for (start, length) in metadata.columns().iter().map(|chunk| chunk.byte_range()) {
            let chunk = &self.parquet.inner()[(start - self.written) as usize..][..length as usize];
            _ = write!(self.checksums, "{:08x}", crc32fast::hash(chunk));
        }
        self.rowset.bytes += self.drain()?;
        self.rowset.rows += metadata.num_rows() as u64;
        self.rowset.tombstones += group.tombstones;
        self.rowset.row_groups.end += 1;
        Ok(())
    }

    /// Moves what has been encoded to the file, and returns its length.
    fn drain(&mut self) -> Result<u64> {
        self.created = true;
        let sink = match &mut self.sink {
            Some(sink) => sink,
            none => none.insert(self.storage.store.create(&self.name)?),
        };
        sink.append(self.parquet.inner())?;
        let length = self.parquet.inner().len() as u64;
        self.parquet.inner_mut().clear();
        self.written += length;
        Ok(length)
    }

    /// Ends the rowset that the rows since the last call make up, if there were any.
    pub fn end_rowset(&mut self) -> Result<Option<Extent>> {
        self.write_pending()?;
        let end = self.rowset.row_groups.end;
        let ended = std::mem::replace(
            &mut self.rowset,
            Extent { row_groups: end..end, rows: 0, bytes: 0, tombstones: 0 },
        );
        Ok((ended.rows > 0).then_some(ended))
    }

    /// Writes the footer and makes the file durable. There must be at least one ended rowset.
    pub fn finish(mut self) -> Result<Arc<Segment>> {
        let Some(mut sink) = self.sink.take() else { bail!(Internal, "a segment has no rows") };
        for (key, value) in [(FORMAT_KEY, FORMAT_VERSION), (CHECKSUMS_KEY, &self.checksums)] {
            self.parquet.append_key_value_metadata(KeyValue::new(key.to_owned(), value.to_owned()));
        }
        self.parquet.finish().map_err(failure)?;
        let footer = self.parquet.inner();
        sink.append(footer)?;
        pause_point("segment-written");
        sink.finish()?;
        pause_point("segment-synced");
        self.created = false;
        Ok(self.storage.adopt(SegmentFile {
            name: self.name.clone(),
            bytes: self.written + footer.len() as u64,
            footer_bytes: footer.len() as u64,
            footer_checksum: crc32fast::hash(footer),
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
