//! Finishes a plan and runs it: in this process, or on backend processes where it can travel.

mod aggregate;
pub(crate) mod export;
mod first_rows;
pub(crate) mod load;
mod local;
mod numbering;
pub(crate) mod query;
mod step;
