//! What plans read: tablet tables, files and streams, as DataFusion's table providers and operators.

pub(crate) mod body;
pub(crate) mod file_scan;
pub(crate) mod function;
pub(crate) mod kafka;
mod leakproof;
pub(crate) mod paths;
mod prune;
pub(crate) mod reads;
mod row_filter;
pub(crate) mod stream_scan;
pub(crate) mod tablet_scan;
pub(crate) mod tablets;
pub(crate) mod text_choice;
mod value_range;
pub(crate) mod view_barrier;
