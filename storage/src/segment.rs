//! The segment format, version 1: a standard Parquet file with these conventions.
//!
//! - A column's Parquet field id is its [`quayside_types::ColumnId`]. Names are only for people.
//! - Each rowset is a run of rows, sorted by key. Small ones share a row group, and the catalog says where each is.
//! - The footer's `quayside.format` is the version. Its `quayside.checksums` is the CRC-32 of every
//!   column chunk, as eight hexadecimal digits each, row group by row group.
//! - The catalog holds the footer's own length and CRC-32, so no byte is used unchecked.

mod blocks;
mod chunks;
mod encode;
mod footer;
mod read;
mod write;

pub use blocks::{Allowance, BlockCache};
pub(crate) use footer::Footer;
pub use footer::Survey;
pub use read::{Blocks, RowGroup, position_columns};
pub(crate) use write::EncodedGroup;
pub use write::SegmentWriter;

/// How many rows are decoded, cached and filtered together.
pub const BLOCK_ROWS: usize = 8192;
/// Rowsets that share a row group have at most this much in all, and one block, so that reading one of them never
/// decodes much of the others.
pub(crate) const MAX_SHARED_BYTES: usize = 2 << 20;
pub(crate) const SUFFIX: &str = ".parquet";
pub(crate) const MAX_GROUP_ROWS: usize = 128 << 10;
pub(crate) const MAX_GROUP_BYTES: usize = 24 << 20;

const FORMAT_KEY: &str = "quayside.format";
const FORMAT_VERSION: &str = "1";
const CHECKSUMS_KEY: &str = "quayside.checksums";
