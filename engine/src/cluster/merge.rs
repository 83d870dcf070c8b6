//! Compaction on backends.

use quayside_types::Result;
use serde::{Deserialize, Serialize};

use super::codec::Host;
use crate::operator::Plan;

#[derive(Serialize, Deserialize)]
pub(super) enum PackedMerge {}

pub(super) fn pack(_: &Plan) -> Result<Option<PackedMerge>> {
    Ok(None)
}

pub(super) fn unpack(packed: PackedMerge, _: &Host) -> Result<Plan> {
    match packed {}
}
