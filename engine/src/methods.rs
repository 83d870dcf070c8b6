//! The ways in that end with their statement or request. Each makes a [`LoadTxn`](crate::txn::load::LoadTxn), and a plan that fills it.

pub(crate) mod copy;
pub(crate) mod frame;
pub(crate) mod http_stream;
pub(crate) mod insert;
mod insertion;
pub(crate) mod merge;
pub(crate) mod mirror;
pub(crate) mod modify;
pub(crate) mod multi;
pub(crate) mod rebuild;
pub(crate) mod replay;
pub(crate) mod stream;
pub(crate) mod values;
