//! Finishes a plan and runs it: in this process, or on backend processes where it can travel.

mod first_rows;
pub(crate) mod load;
mod local;
mod numbering;
mod partial_aggregate;
pub(crate) mod query;
mod step;
