//! What happens to a load's rows between its input and its segments. Nothing here is visible to a query.
//!
//! ```text
//! pieces ── decode ──┐
//!                    ├─ Mapper: derive, convert, check, select, route ── Writer: sort, flush ── segments
//! query rows ────────┘
//! ```
//!
//! | Term | Meaning |
//! | --- | --- |
//! | Piece | Some whole records of the input, which decode by themselves |
//! | Target | A table, with the partitions that may be written and what the commit does to its old rows |
//! | Routed rows | The table's columns, and then each row's tablet |
//! | Filtered row | A bad row. It is kept as a *reject*, and counts against `max_filter_ratio` |
//! | Unselected row | A row that the load's own condition leaves out |
//! | Run | One flush of a memtable: a segment, with a rowset for each tablet in it |

pub(crate) mod counters;
pub(crate) mod decode;
pub(crate) mod drift;
pub(crate) mod dry_run;
pub(crate) mod error_logs;
pub(crate) mod generated;
mod hints;
pub(crate) mod mapper;
pub(crate) mod mapping;
pub(crate) mod options;
pub(crate) mod rejects;
pub(crate) mod sink;
pub(crate) mod table_write;
pub(crate) mod target;
pub(crate) mod writer;
