//! Makes DataFusion plan Doris's SQL with Doris's meaning.
//!
//! [`rewrite`] turns the parsed statement into one that DataFusion's planner can read: names are folded
//! to lower case, and casts, intervals and conditions become calls. [`Planner`] then supplies the tables
//! and functions, and [`coercion`] settles what is compared with what. The caller's `SessionContext`
//! lends its own tables and functions, and is never changed.

mod calls;
mod coercion;
mod names;
mod planner;
mod provider;
mod rewrite;
mod rows;
mod subqueries;
mod using;

pub(crate) use planner::{Planned, Planner, Role, no_database};
