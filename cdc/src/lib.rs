//! Copies a PostgreSQL or MySQL database as of one moment, and follows its log from there. It knows no catalog.
//!
//! Values come as text that Quayside's loads parse into [`SourceColumn::column_type`]. The caller commits a
//! [`Position`] together with the rows up to it, and only then [acknowledges](Log::acknowledge) it.
//!
//! A change is followed exactly, or reading stops with the reason. An error of kind `Io` may pass by itself, so
//! the caller tries again from its last position. Any other needs a person.

mod chunk;
mod copy;
mod cursor;
mod errors;
mod log;
mod mysql;
mod options;
mod position;
mod postgres;
mod rows;
mod source;
mod spelling;
mod table;
mod task;

pub use chunk::{Chunk, Step};
pub use copy::CopyStream;
pub use log::Log;
pub use position::{BinlogPlace, Position};
pub use rows::{Rows, Unchanged};
pub use source::{Source, Start};
pub use table::{ColumnChange, SourceColumn, SourceTable};
