//! From a statement to a plan: the [`planner`] for names and queries, and the logical node and operators of a load.

pub(crate) mod explain;
pub(crate) mod join_order;
pub(crate) mod load;
pub(crate) mod lookup;
pub(crate) mod operators;
pub(crate) mod planner;
pub(crate) mod relations;
