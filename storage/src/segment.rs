//! The segment format, version 1: a standard Parquet file with these conventions.
//!
//! - A column's Parquet field id is its [`quayside_types::ColumnId`]. Names are only for people.
//! - Each rowset is a run of whole row groups, sorted by key.
//! - The footer's `quayside.format` is the version. Its `quayside.checksums` is the CRC-32 of every
//!   column chunk, as eight hexadecimal digits each, row group by row group.
//! - The catalog holds the footer's own length and CRC-32, so no byte is used unchecked.

mod encode;
mod read;
mod write;

pub(crate) use read::Footer;
pub use read::position_columns;
pub(crate) use write::RowGroup;
pub use write::SegmentWriter;

pub(crate) const SUFFIX: &str = ".parquet";
pub(crate) const MAX_GROUP_ROWS: usize = 128 << 10;
pub(crate) const MAX_GROUP_BYTES: usize = 24 << 20;

const FORMAT_KEY: &str = "quayside.format";
const FORMAT_VERSION: &str = "1";
const CHECKSUMS_KEY: &str = "quayside.checksums";
