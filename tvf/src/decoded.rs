//! Pieces of input, before and after decoding.

use std::sync::Arc;

use arrow::array::ArrayRef;
use quayside_types::Result;
use quayside_types::parse::Problem;

use crate::{Context, FieldUsage, Record};

/// A part of the input that can be decoded on its own.
pub struct Piece {
    /// How many bytes of input it stands for.
    pub bytes: u64,
    pub(crate) decode: Box<dyn FnOnce() -> Result<Decoded> + Send>,
}

impl Piece {
    /// Takes a millisecond or more of CPU.
    pub fn decode(self) -> Result<Decoded> {
        (self.decode)()
    }
}

pub struct Decoded {
    /// One array for each field that the reader was given a type for.
    pub columns: Vec<Option<ArrayRef>>,
    pub rows: usize,
    /// Records that could not be cut into fields. They are not among the rows.
    pub malformed: Vec<Malformed>,
    /// How many lines of nothing but separators `blank_rows` has left out.
    pub blank_rows: usize,
    /// Values that did not convert. Their rows hold what lenient mode would keep.
    pub bad_values: Vec<BadValue>,
    pub place: Arc<Place>,
    /// Set if the reader was asked for it.
    pub usage: Option<FieldUsage>,
    pub(crate) origin: Box<dyn Origin>,
}

/// The input behind decoded rows.
pub(crate) trait Origin: Send + Sync {
    fn line(&self, row: usize) -> u64;
    fn record(&self, row: usize) -> Record;
    fn position(&self, row: usize, field: usize) -> Option<usize>;
    fn context(&self, rows: &[usize]) -> Result<Context>;
    fn states(&self, row: usize, field: usize) -> bool;
}

impl Decoded {
    pub fn line(&self, row: usize) -> u64 {
        self.origin.line(row)
    }

    /// The row as it was written.
    pub fn record(&self, row: usize) -> Record {
        self.origin.record(row)
    }

    /// The byte of the record at which a field starts, if it stands there as it was read.
    pub fn position(&self, row: usize, field: usize) -> Option<usize> {
        self.origin.position(row, field)
    }

    pub fn context(&self, rows: &[usize]) -> Result<Context> {
        self.origin.context(rows)
    }

    /// Whether the row has the field at all, even as NULL.
    pub fn states(&self, row: usize, field: usize) -> bool {
        self.origin.states(row, field)
    }
}

pub(crate) const MAX_ROW_TEXT: usize = 4096;
pub(crate) const MAX_VALUE_TEXT: usize = 256;

pub struct Malformed {
    pub line: u64,
    pub reason: String,
    pub record: Record,
    /// How many fields were expected and how many found, if that is what is wrong.
    pub field_counts: Option<(usize, usize)>,
}

pub struct BadValue {
    pub row: usize,
    pub field: usize,
    pub problem: Problem,
    pub value: String,
}

/// What line numbers count from.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Place {
    /// Empty for a request body.
    pub file: String,
    /// Where a split starts. Counting the lines before it would mean reading them.
    pub offset: u64,
    /// Whether the format has rows but no lines.
    pub counts_rows: bool,
    /// For messages from a queue, the partition and offset of each.
    #[serde(skip)]
    pub messages: Vec<(i32, i64)>,
}

impl Place {
    pub fn describe(&self, line: u64) -> String {
        let mut place = format!("{} {line}", if self.counts_rows { "row" } else { "line" });
        if self.offset > 0 {
            place += &format!(" after byte {}", self.offset);
        }
        if !self.file.is_empty() {
            place += &format!(" of {}", self.file);
        }
        place
    }
}
