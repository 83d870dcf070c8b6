//! Reads a rowset's part of a row group, a block at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, filter_record_batch, take};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReaderBuilder, RowSelection};
use quayside_catalog::{Column, Rowset};
use quayside_types::{ColumnId, ColumnType, Result, parse, variant};
use roaring::RoaringBitmap;

use super::BLOCK_ROWS;
use super::blocks::{Allowance, BlockKey};
use super::footer::{Footer, corrupt};
use crate::in_memory::check_may_read_files;
use crate::{Batches, Storage, batch, internal_column};

const ROWSET_ID: ColumnId = ColumnId(-1);
const ROW_NUMBER: ColumnId = ColumnId(-2);

/// Two columns that any rowset can be asked for: its id, and each row's position within it.
pub fn position_columns() -> [Column; 2] {
    [(ROWSET_ID, "__rowset"), (ROW_NUMBER, "__row")]
        .map(|(id, name)| internal_column(id.0, name, ColumnType::BigInt))
}

/// For each block asked for, an array for each column.
pub type Blocks = Vec<Vec<ArrayRef>>;

/// The rows that a rowset has in one row group.
#[derive(Clone)]
pub struct RowGroup {
    storage: Arc<Storage>,
    rowset: Arc<Rowset>,
    footer: Arc<Footer>,
    /// Its number in the file.
    group: usize,
    /// Numbered from the row group's first.
    rows: Range<usize>,
    /// The position in the rowset of the first of `rows`.
    first_position: u32,
}

impl Storage {
    /// `group` is numbered from the rowset's first.
    pub fn row_group(self: &Arc<Self>, rowset: &Arc<Rowset>, group: usize) -> Result<RowGroup> {
        Ok(RowGroup::new(self, rowset, self.footer(&rowset.segment.file)?, group))
    }

    /// Like [`Self::row_group`], but it never blocks: `None` if the file would have to be read.
    pub fn cached_row_group(self: &Arc<Self>, rowset: &Arc<Rowset>, group: usize) -> Option<RowGroup> {
        Some(RowGroup::new(self, rowset, self.footers.peek(&rowset.segment.file.name)?, group))
    }

    /// Reads `columns` from some row groups of a rowset, without its deleted rows. It holds one block of each
    /// column at a time.
    pub(crate) fn read_rowset(
        self: &Arc<Self>,
        rowset: &Arc<Rowset>,
        row_groups: Vec<usize>,
        columns: &Arc<[Column]>,
    ) -> Batches {
        let (storage, rowset, columns) = (Arc::clone(self), Arc::clone(rowset), Arc::clone(columns));
        Box::new(row_groups.into_iter().flat_map(move |group| {
            let batches = storage.row_group(&rowset, group).and_then(|group| group.stream(&columns));
            batches.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        }))
    }
}

impl RowGroup {
    fn new(storage: &Arc<Storage>, rowset: &Arc<Rowset>, footer: Arc<Footer>, group: usize) -> Self {
        let group = rowset.extent.row_groups.start + group;
        let (rows, first_position) = footer.part_of(&rowset.extent, group);
        Self { storage: Arc::clone(storage), rowset: Arc::clone(rowset), footer, group, rows, first_position }
    }

    pub fn blocks(&self) -> Range<usize> {
        self.rows.start / BLOCK_ROWS..self.rows.end.div_ceil(BLOCK_ROWS)
    }

    /// The rowset's rows in a block, numbered from the row group's first.
    fn rows_of(&self, block: usize) -> Range<usize> {
        self.rows.start.max(block * BLOCK_ROWS)..self.rows.end.min((block + 1) * BLOCK_ROWS)
    }

    /// Where a block's rows are in the rowset.
    pub fn positions(&self, block: usize) -> Range<u32> {
        let (rows, position) =
            (self.rows_of(block), |row| self.first_position + (row - self.rows.start) as u32);
        position(rows.start)..position(rows.end)
    }

    /// Which of a block's rows are not among `hidden`. `None` for all.
    pub fn visible(&self, block: usize, hidden: Option<&RoaringBitmap>) -> Option<BooleanBuffer> {
        let positions = self.positions(block);
        let mut rows = hidden?.range(positions.clone()).peekable();
        rows.peek()?;
        let mut visible = BooleanBufferBuilder::new(positions.len());
        visible.append_n(positions.len(), true);
        rows.for_each(|row| visible.set_bit((row - positions.start) as usize, false));
        Some(visible.finish())
    }

    /// Like [`Self::read`], but it never blocks: `None` unless the cache has them all.
    pub fn cached(
        &self,
        columns: &[&Column],
        blocks: &[usize],
        allowance: &Allowance,
    ) -> Result<Option<Blocks>> {
        let (mut found, mut bytes) = (Vec::with_capacity(blocks.len()), 0);
        for &block in blocks {
            let mut arrays = Vec::with_capacity(columns.len());
            for column in columns {
                let stored =
                    self.is_stored(column).then(|| self.storage.blocks().get(&self.key(column, block)));
                if let Some(None) = stored {
                    return Ok(None);
                }
                let (values, size) = stored.flatten().unzip();
                arrays.push(self.present(column, block, values)?);
                bytes += size.unwrap_or(0);
            }
            found.push(arrays);
        }
        allowance.spend(bytes / self.footer.rows_in(self.group) * self.rows.len());
        Ok(Some(found))
    }

    /// Decodes the blocks that the cache lacks, and keeps them there as far as `allowance` goes.
    pub fn read(&self, columns: &[&Column], blocks: &[usize], allowance: &Allowance) -> Result<Blocks> {
        let cache = self.storage.blocks();
        // By column, and then by block.
        let mut found: Vec<Vec<Option<ArrayRef>>> = Vec::new();
        let (mut lacking_columns, mut lacking_blocks) = (Vec::new(), Vec::new());
        for (index, column) in columns.iter().enumerate() {
            let cached = |&block: &usize| Some(cache.get(&self.key(column, block))?.0);
            found.push(blocks.iter().map(cached).collect());
            if self.is_stored(column) && found[index].iter().any(Option::is_none) {
                lacking_columns.push(index);
                lacking_blocks.extend((0..blocks.len()).filter(|&at| found[index][at].is_none()));
            }
        }
        if !lacking_columns.is_empty() {
            lacking_blocks.sort_unstable_by_key(|&at| blocks[at]);
            lacking_blocks.dedup();
            let wanted: Vec<&Column> = lacking_columns.iter().map(|&index| columns[index]).collect();
            let decoded = self.decode(&wanted, lacking_blocks.iter().map(|&at| blocks[at]).collect())?;
            for (at, arrays) in lacking_blocks.iter().copied().zip(decoded) {
                for (&index, values) in lacking_columns.iter().zip(arrays?) {
                    let (column, Some(mut values)) = (&columns[index], values) else { continue };
                    self.offer(self.key(column, blocks[at]), &mut values, allowance);
                    found[index][at] = Some(values);
                }
            }
            cache.settle();
        }
        let mut block = |(at, &block): (usize, &usize)| {
            columns
                .iter()
                .zip(&mut found)
                .map(|(column, found)| self.present(column, block, found[at].take()))
                .collect()
        };
        blocks.iter().enumerate().map(&mut block).collect()
    }

    /// Whether the member of a VARIANT that `names` lead to can be read without the documents.
    pub fn has_member(&self, column: &Column, names: &[String]) -> bool {
        self.footer.member(column.id, names).is_some()
    }

    /// Blocks of what `derive` makes of a column, which the cache keeps under `name` in place of the column's own.
    /// If it [has the member](Self::has_member), `derive` is given that in place of the documents.
    /// Without `derive` it never blocks, and gives `None` unless the cache has them all.
    pub fn derived(
        &self,
        column: &Column,
        member: &[String],
        name: &Arc<str>,
        blocks: &[usize],
        allowance: &Allowance,
        derive: Option<&dyn Fn(ArrayRef) -> Result<ArrayRef>>,
    ) -> Result<Option<Vec<ArrayRef>>> {
        let key = |block| BlockKey { derivation: Some(Arc::clone(name)), ..self.key(column, block) };
        let mut found =
            Vec::from_iter(blocks.iter().map(|&block| Some(self.storage.blocks().get(&key(block))?.0)));
        let mut lacking = Vec::from_iter((0..blocks.len()).filter(|&at| found[at].is_none()));
        if !lacking.is_empty() {
            let Some(derive) = derive else { return Ok(None) };
            lacking.sort_unstable_by_key(|&at| blocks[at]);
            // For every row of the row group, since the rowsets that share it share its blocks in the cache too.
            let whole = Self { rows: 0..self.footer.rows_in(self.group), ..self.clone() };
            let member = self.footer.member(column.id, member);
            let source =
                member.map_or_else(|| column.clone(), |id| internal_column(id.0, "", ColumnType::String));
            let decoded = self.decode(&[&source], lacking.iter().map(|&at| blocks[at]).collect())?;
            for (at, stored) in lacking.into_iter().zip(decoded) {
                let mut stored = whole.present(&source, blocks[at], stored?.remove(0))?;
                if member.is_some() {
                    stored = variant::from_documents(stored.as_string().clone());
                }
                let values = found[at].insert(derive(stored)?);
                self.offer(key(blocks[at]), values, allowance);
            }
            self.storage.blocks().settle();
        }
        let own = |(values, &block): (Option<ArrayRef>, _)| {
            let rows = self.rows_of(block);
            Some(values?.slice(rows.start % BLOCK_ROWS, rows.len()))
        };
        Ok(found.into_iter().zip(blocks).map(own).collect())
    }

    fn offer(&self, key: BlockKey, values: &mut ArrayRef, allowance: &Allowance) {
        if self.storage.blocks().offer(key.clone(), values, allowance) {
            self.footer.cached.lock().insert(BlockKey { block: 0, ..key });
        }
    }

    /// Every block in turn, without deleted rows. Only a row group that other rowsets share goes through the cache,
    /// since each of them would otherwise decode it again.
    pub(crate) fn stream(self, columns: &Arc<[Column]>) -> Result<Batches> {
        let blocks: Box<dyn Iterator<Item = Result<Vec<ArrayRef>>> + Send> =
            if self.rows.len() < self.footer.rows_in(self.group) {
                let read = self.read(
                    &Vec::from_iter(columns.iter()),
                    &Vec::from_iter(self.blocks()),
                    &self.storage.blocks().allowance(),
                )?;
                Box::new(read.into_iter().map(Ok))
            } else {
                let decoded = self.decode(&Vec::from_iter(columns.iter()), self.blocks().collect())?;
                let (group, columns) = (self.clone(), Arc::clone(columns));
                Box::new(self.blocks().zip(decoded).map(move |(block, arrays)| {
                    columns
                        .iter()
                        .zip(arrays?)
                        .map(|(column, values)| group.present(column, block, values))
                        .collect()
                }))
            };
        Ok(Box::new(self.blocks().zip(blocks).map(move |(block, arrays)| {
            let rows = batch(arrays?, self.rows_of(block).len())?;
            Ok(match self.visible(block, self.rowset.deleted.as_deref()) {
                Some(visible) => filter_record_batch(&rows, &BooleanArray::from(visible))?,
                None => rows,
            })
        })))
    }

    /// What a [stream](Self::stream) of these columns holds, beside the block that it has decoded.
    pub(crate) fn reading_bytes(&self, columns: &[Column]) -> usize {
        let fields = columns.iter().filter_map(|column| self.footer.fields.get(&column.id).copied());
        self.footer
            .reading_bytes(self.group, &ProjectionMask::roots(self.footer.metadata.parquet_schema(), fields))
    }

    fn is_stored(&self, column: &Column) -> bool {
        self.footer.fields.contains_key(&column.id)
    }

    fn key(&self, column: &Column, block: usize) -> BlockKey {
        BlockKey {
            segment: Arc::clone(&self.footer.name),
            group: self.group,
            block,
            column: column.id,
            derivation: None,
        }
    }

    /// Whole blocks as they are stored, which must be asked for in order. `None` for a column that is not stored.
    fn decode(
        &self,
        columns: &[&Column],
        blocks: Vec<usize>,
    ) -> Result<impl Iterator<Item = Result<Vec<Option<ArrayRef>>>> + Send + use<>> {
        check_may_read_files()?;
        let footer = Arc::clone(&self.footer);
        let fields: Vec<Option<usize>> =
            columns.iter().map(|column| footer.fields.get(&column.id).copied()).collect();
        let mut stored: Vec<usize> = fields.iter().flatten().copied().collect();
        stored.sort_unstable();
        stored.dedup();
        let mask = ProjectionMask::roots(footer.metadata.parquet_schema(), stored.iter().copied());
        let total = footer.rows_in(self.group);
        let rows = blocks.iter().map(|block| block * BLOCK_ROWS..total.min((block + 1) * BLOCK_ROWS));
        let selection = RowSelection::from_consecutive_ranges(rows, total);
        quayside_watch::claim(footer.reading_bytes(self.group, &mask))?;
        let chunks = self.storage.fetch(&footer, self.group, &mask)?;
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, footer.metadata.clone())
            .with_row_groups(vec![self.group])
            .with_projection(mask)
            .with_batch_size(BLOCK_ROWS);
        if selection.skipped_row_count() > 0 {
            builder = builder.with_row_selection(selection);
        }
        let reader = builder.build().map_err(|cause| corrupt(&footer.name, cause))?;
        Ok(reader.map(move |read| {
            let read = read.map_err(|cause| corrupt(&footer.name, cause))?;
            let values = |field: &Option<usize>| {
                Some(Arc::clone(read.column(stored.binary_search(field.as_ref()?).ok()?)))
            };
            Ok(fields.iter().map(values).collect())
        }))
    }

    /// The rowset's rows of a block, in the column's present type.
    fn present(&self, column: &Column, block: usize, stored: Option<ArrayRef>) -> Result<ArrayRef> {
        let rows = self.rows_of(block);
        Ok(match (stored, column.id) {
            (Some(mut values), _) => {
                if values.len() > rows.len() {
                    values = values.slice(rows.start % BLOCK_ROWS, rows.len());
                }
                // Columns are only ever widened, so this cast is exact.
                let wanted = column.column_type.arrow();
                if *values.data_type() == wanted { values } else { cast(&values, &wanted)? }
            }
            (None, ROWSET_ID) => Arc::new(Int64Array::from_value(self.rowset.id.0, rows.len())),
            (None, Column::VERSION_ID) => Arc::new(Int64Array::from_value(self.rowset.version, rows.len())),
            (None, ROW_NUMBER) => {
                Arc::new(Int64Array::from_iter_values(self.positions(block).map(i64::from)))
            }
            (None, _) => {
                let value = parse::literal(column.backfill.as_deref(), &column.column_type)?;
                take(&value, &UInt32Array::from_value(0, rows.len()), None)?
            }
        })
    }
}
