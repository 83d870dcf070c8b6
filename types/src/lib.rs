//! What every other crate shares: Doris's column types, typed ids, errors, and the conversions between
//! text and values that decide whether a loaded row is good.

pub mod address;
pub mod bitmap;
pub mod calendar;
mod column_type;
pub mod convert;
pub mod duration;
mod error;
pub mod exact;
pub mod format;
pub mod hll;
mod ids;
pub mod json;
pub mod map;
mod model;
mod numeral;
pub mod packed;
pub mod parse;
pub mod partition_name;
mod pause;
mod privilege;
pub mod properties;
pub mod quantiles;
pub mod size;
mod stats;
pub mod variant;
pub mod varint;
mod vector;
pub mod wide;
mod zone;

pub use column_type::{ColumnType, MAX_PRECISION, MAX_VARCHAR};
pub use error::{Error, ErrorKind, Result, excerpt, root_cause};
pub use ids::{BackendId, ColumnId, DatabaseId, PartitionId, RowsetId, TableId, TabletId, TxnId};
pub use model::{Aggregation, DeclarationKind, DefaultValue, KeyModel, TimeUnit};
pub use numeral::Numeral;
pub use pause::pause_point;
pub use privilege::{Privileges, Scope};
pub use properties::{Properties, parse_flag};
pub use stats::ColumnStats;
pub use vector::{prefetch, vectorised};
pub use zone::Zone;
