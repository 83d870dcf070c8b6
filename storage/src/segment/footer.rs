//! A segment's footer, and the statistics in it.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array, new_null_array};
use arrow::compute::interleave;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::metadata::ParquetMetaDataReader;
use quayside_catalog::{Column, Extent, Rowset, SegmentFile};
use quayside_types::{ColumnId, ColumnStats, Error, Result, error, pause_point};

use super::blocks::{BlockCache, BlockKey};
use super::{BLOCK_ROWS, CHECKSUMS_KEY, FORMAT_KEY, FORMAT_VERSION, MEMBERS_KEY, StoredMember};
use crate::Storage;
use crate::in_memory::check_may_read_files;

pub(crate) struct Footer {
    pub(super) name: Arc<str>,
    pub(super) metadata: ArrowReaderMetadata,
    pub(super) checksums: Vec<u32>,
    /// Where each column is among the file's top-level fields.
    pub(super) fields: HashMap<ColumnId, usize>,
    members: Vec<StoredMember>,
    /// The rows before each row group, then the total.
    row_offsets: Vec<u64>,
    /// For each field, over all the row groups.
    stats: Vec<OnceLock<Option<ColumnStats>>>,
    /// The first block of each column chunk that has had any in the cache.
    pub(super) cached: Mutex<HashSet<BlockKey>>,
}

pub(super) fn corrupt(name: &str, cause: impl std::fmt::Display) -> Error {
    error!(Corrupt, "segment {name} is damaged: {cause}")
}

impl Footer {
    fn parse(file: &SegmentFile, bytes: &bytes::Bytes) -> Result<Self> {
        if crc32fast::hash(bytes) != file.footer_checksum {
            return Err(corrupt(&file.name, "its footer fails its checksum"));
        }
        let metadata = (ParquetMetaDataReader::new().parse_and_finish(bytes))
            .and_then(|metadata| ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new()))
            .map_err(|cause| corrupt(&file.name, cause))?;
        let pairs = metadata.metadata().file_metadata().key_value_metadata();
        let value = |key| pairs?.iter().find(|pair| pair.key == key)?.value.as_deref();
        if value(FORMAT_KEY) != Some(FORMAT_VERSION) {
            return Err(error!(
                Unsupported,
                "segment {} has a format that this Quayside cannot read", file.name
            ));
        }
        let digits = value(CHECKSUMS_KEY).unwrap_or_default();
        let checksums = (0..digits.len() / 8)
            .filter_map(|at| u32::from_str_radix(digits.get(at * 8..at * 8 + 8)?, 16).ok());
        let fields = metadata.parquet_schema().root_schema().get_fields();
        let mut row_offsets = vec![0];
        for group in metadata.metadata().row_groups() {
            row_offsets.push(row_offsets[row_offsets.len() - 1] + group.num_rows() as u64);
        }
        Ok(Self {
            name: file.name.as_str().into(),
            checksums: checksums.collect(),
            fields: fields
                .iter()
                .map(|field| ColumnId(field.get_basic_info().id().into()))
                .zip(0..)
                .collect(),
            members: serde_json::from_str(value(MEMBERS_KEY).unwrap_or("[]"))
                .map_err(|cause| corrupt(&file.name, cause))?,
            row_offsets,
            stats: fields.iter().map(|_| OnceLock::new()).collect(),
            cached: Mutex::default(),
            metadata,
        })
    }

    /// The column that repeats a member of a VARIANT, if there is one.
    pub(super) fn member(&self, variant: ColumnId, wanted: &[String]) -> Option<ColumnId> {
        self.members.iter().find(|(_, of, names)| *of == variant && names == wanted).map(|(id, ..)| *id)
    }

    pub(super) fn groups(&self) -> usize {
        self.row_offsets.len() - 1
    }

    pub(super) fn rows_in(&self, group: usize) -> usize {
        (self.row_offsets[group + 1] - self.row_offsets[group]) as usize
    }

    /// Which rows of a row group are the rowset's, and how many of its rows come before them.
    pub(super) fn part_of(&self, extent: &Extent, group: usize) -> (Range<usize>, u32) {
        let first = self.row_offsets[extent.row_groups.start] + u64::from(extent.first_row);
        let (start, end) = (self.row_offsets[group], self.row_offsets[group + 1]);
        let rows = first.max(start)..(first + extent.rows).min(end);
        ((rows.start - start) as usize..(rows.end - start) as usize, (rows.start - first) as u32)
    }

    /// `None` where the statistics say nothing safe: for a column added or retyped since, a nested
    /// one, or floats, whose statistics leave NaN out.
    fn stats(&self, column: &Column) -> Option<&ColumnStats> {
        let (metadata, index) = (&self.metadata, *self.fields.get(&column.id)?);
        let field = metadata.schema().field(index);
        let comparable = column.column_type.can_be_key() || column.column_type.is_text();
        if !comparable || *field.data_type() != column.column_type.arrow() {
            return None;
        }
        let read = || {
            let groups = metadata.metadata().row_groups();
            let stats =
                StatisticsConverter::try_new(field.name(), metadata.schema(), metadata.parquet_schema())
                    .ok()?;
            let (least, most) = (stats.row_group_mins(groups).ok()?, stats.row_group_maxes(groups).ok()?);
            Some(ColumnStats { least, most, nulls: stats.row_group_null_counts(groups).ok()? })
        };
        self.stats[index].get_or_init(read).as_ref()
    }

    /// Drops the blocks of a segment that has been deleted.
    pub(crate) fn forget_blocks(&self, cache: &BlockCache) {
        for first in self.cached.lock().drain() {
            for block in 0..self.rows_in(first.group).div_ceil(BLOCK_ROWS) {
                cache.remove(&BlockKey { block, ..first.clone() });
            }
        }
    }
}

/// The statistics of some row groups. A row group that rowsets share has the bounds and counts of them all.
pub struct Survey {
    pub rows: UInt64Array,
    /// One for each column asked for.
    pub columns: Vec<ColumnStats>,
}

impl Storage {
    pub(super) fn footer(&self, file: &SegmentFile) -> Result<Arc<Footer>> {
        if let Some(footer) = self.footers.peek(&file.name) {
            return Ok(footer);
        }
        check_may_read_files()?;
        self.footers.get(&file.name, || {
            pause_point("footer-read");
            let range = file.bytes - file.footer_bytes..file.bytes;
            let footer =
                Footer::parse(file, &self.store.read(&file.name, std::slice::from_ref(&range))?.remove(0))?;
            let bytes = footer.metadata.metadata().memory_size();
            Ok((footer, bytes))
        })
    }

    /// How many of a rowset's rows its segment has.
    pub fn stored_rows(&self, rowset: &Rowset) -> Result<u64> {
        let footer = self.footer(&rowset.segment.file)?;
        let groups = rowset.extent.row_groups.clone().filter(|&group| group < footer.groups());
        Ok(groups.map(|group| footer.part_of(&rowset.extent, group).0.len() as u64).sum())
    }

    /// `None` for a column whose statistics say nothing safe.
    pub(crate) fn column_stats(&self, rowset: &Rowset, column: &Column) -> Result<Option<ColumnStats>> {
        let (start, count) = (rowset.extent.row_groups.start, rowset.extent.row_groups.len());
        Ok(self.footer(&rowset.segment.file)?.stats(column).map(|ColumnStats { least, most, nulls }| {
            let [least, most] = [least, most].map(|bounds| bounds.slice(start, count));
            ColumnStats { least, most, nulls: nulls.slice(start, count) }
        }))
    }

    /// Each of `groups` is numbered from its rowset's first. A file is opened once, however many are in it.
    pub fn survey<'a>(
        &self,
        groups: impl Iterator<Item = (&'a Rowset, usize)>,
        columns: &[Column],
    ) -> Result<Survey> {
        let unknown = |column: &Column, count| {
            let bounds = new_null_array(&column.column_type.arrow(), count);
            ColumnStats { least: Arc::clone(&bounds), most: bounds, nulls: UInt64Array::new_null(count) }
        };
        let (mut numbers, mut places) = (HashMap::new(), Vec::new());
        let mut files: Vec<(UInt64Array, Vec<ColumnStats>)> = Vec::new();
        for (rowset, group) in groups {
            let number = *numbers.entry(Arc::as_ptr(&rowset.segment)).or_insert(files.len());
            if number == files.len() {
                quayside_watch::check()?;
                let footer = self.footer(&rowset.segment.file)?;
                let stats = |column| {
                    footer.stats(column).cloned().unwrap_or_else(|| unknown(column, footer.groups()))
                };
                let rows = (0..footer.groups()).map(|group| footer.rows_in(group) as u64).collect();
                files.push((rows, columns.iter().map(stats).collect()));
            }
            places.push((number, rowset.extent.row_groups.start + group));
        }
        if places.is_empty() {
            let columns = columns.iter().map(|column| unknown(column, 0)).collect();
            return Ok(Survey { rows: UInt64Array::new_null(0), columns });
        }
        let gather = |column: usize, side: fn(&ColumnStats) -> &dyn Array| -> Result<ArrayRef> {
            Ok(interleave(&files.iter().map(|(_, stats)| side(&stats[column])).collect::<Vec<_>>(), &places)?)
        };
        let stats = |column| {
            Ok(ColumnStats {
                least: gather(column, |stats| &stats.least)?,
                most: gather(column, |stats| &stats.most)?,
                nulls: gather(column, |stats| &stats.nulls)?.as_primitive().clone(),
            })
        };
        Ok(Survey {
            rows: places.iter().map(|&(file, group)| files[file].0.value(group)).collect(),
            columns: (0..columns.len()).map(stats).collect::<Result<_>>()?,
        })
    }
}
