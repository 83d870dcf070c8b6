//! Changed rows, written straight into the buffers of Arrow arrays.

use std::collections::HashMap;

use arrow::array::{BooleanArray, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use quayside_types::{Result, bail, error};

/// Of several rows with one key, the last counts. A change of key is a deletion and a row.
#[derive(Debug)]
pub struct Rows {
    pub columns: Vec<StringArray>,
    /// A row that deletes its key has NULL in its other columns.
    pub is_deletion: BooleanArray,
    pub unchanged: Vec<Unchanged>,
}

/// Large values that an update left as they were, and that the log does not repeat. They are NULL in [`Rows`].
#[derive(Debug, PartialEq)]
pub struct Unchanged {
    pub row: usize,
    pub columns: Vec<usize>,
    /// The key of the row that has them, in the table as it was before this step.
    pub key: Vec<String>,
}

pub(crate) struct Column {
    values: Vec<u8>,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
}

impl Column {
    pub(crate) fn new() -> Self {
        Self { values: Vec::new(), offsets: vec![0], nulls: NullBufferBuilder::new(0) }
    }

    #[inline]
    pub(crate) fn push(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        write(&mut self.values)?;
        let Ok(end) = i32::try_from(self.values.len()) else { bail!(Limit, "A value is larger than 2 GiB") };
        self.offsets.push(end);
        self.nulls.append_non_null();
        Ok(())
    }

    #[inline]
    pub(crate) fn push_null(&mut self) {
        self.offsets.push(self.values.len() as i32);
        self.nulls.append_null();
    }

    /// Pushes the value of an earlier row again.
    pub(crate) fn repeat(&mut self, row: usize) -> Result<()> {
        let range = self.range(row);
        self.push(|values| {
            values.extend_from_within(range);
            Ok(())
        })
    }

    fn range(&self, row: usize) -> std::ops::Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.values.len() + 4 * self.offsets.len()
    }

    pub(crate) fn finish(mut self) -> Result<StringArray> {
        StringArray::try_new(OffsetBuffer::new(self.offsets.into()), self.values.into(), self.nulls.finish())
            .map_err(|_| {
                error!(Invalid, "The source has text that is not UTF-8: correct it, or leave its column out")
            })
    }
}

/// Ends each part of a key in [`RowsBuilder::last_rows`]. UTF-8 never has this byte.
const KEY_PART_END: u8 = 0xFF;

pub(crate) struct RowsBuilder {
    pub columns: Vec<Column>,
    is_deletion: Vec<bool>,
    unchanged: Vec<Unchanged>,
    /// The last row of each key among the first `indexed` rows. Only unchanged values need it, so it is filled late.
    last_rows: HashMap<Vec<u8>, usize>,
    indexed: usize,
}

impl RowsBuilder {
    pub(crate) fn new(width: usize) -> Self {
        Self {
            columns: (0..width).map(|_| Column::new()).collect(),
            is_deletion: Vec::new(),
            unchanged: Vec::new(),
            last_rows: HashMap::new(),
            indexed: 0,
        }
    }

    /// Called once each column has the row's value.
    pub(crate) fn end_row(&mut self, is_deletion: bool) {
        self.is_deletion.push(is_deletion);
    }

    /// Says where the row that is being written has its missing values.
    pub(crate) fn mark_unchanged(&mut self, columns: Vec<usize>, key: Vec<String>) {
        self.unchanged.push(Unchanged { row: self.is_deletion.len(), columns, key });
    }

    pub(crate) fn unchanged_in(&self, row: usize) -> Option<&Unchanged> {
        self.unchanged.get(self.unchanged.binary_search_by_key(&row, |unchanged| unchanged.row).ok()?)
    }

    /// The last row that gave values to `key`.
    pub(crate) fn last_row(&mut self, key_columns: &[usize], key: &[String]) -> Option<usize> {
        for row in (self.indexed..self.is_deletion.len()).filter(|&row| !self.is_deletion[row]) {
            let columns = key_columns.iter().map(|&index| &self.columns[index]);
            self.last_rows.insert(joined(columns.map(|column| &column.values[column.range(row)])), row);
        }
        self.indexed = self.is_deletion.len();
        self.last_rows.get(&joined(key.iter().map(String::as_bytes))).copied()
    }

    pub(crate) fn bytes(&self) -> usize {
        let columns: usize = self.columns.iter().map(Column::bytes).sum();
        columns + 128 * self.unchanged.len()
    }

    pub(crate) fn finish(self) -> Result<Rows> {
        let columns = self.columns.into_iter().map(Column::finish).collect::<Result<_>>()?;
        Ok(Rows { columns, is_deletion: self.is_deletion.into(), unchanged: self.unchanged })
    }
}

fn joined<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    parts.flat_map(|part| part.iter().copied().chain([KEY_PART_END])).collect()
}
