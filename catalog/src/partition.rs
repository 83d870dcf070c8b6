use std::sync::Arc;

use quayside_types::{PartitionId, TabletId};
use serde::{Deserialize, Serialize};

use crate::Rowset;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Partition {
    pub id: PartitionId,
    pub name: String,
    pub bounds: Bounds,
    pub temporary: bool,
    /// Set while it waits in the recycle bin.
    pub dropped_at: Option<i64>,
    /// Set while it waits there with the rows that an overwrite took from that partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<PartitionId>,
    /// Starts at 1 and grows with each commit.
    pub version: i64,
    pub version_time: i64,
    /// No row of this version or an earlier one is left.
    #[serde(default)]
    pub cleared_through: i64,
    /// The latest version that deleted rows.
    #[serde(default)]
    pub last_delete: i64,
    pub buckets: u32,
    /// Each bucket's rowsets, oldest first.
    #[serde(skip)]
    pub tablets: Vec<Vec<Arc<Rowset>>>,
}

/// The rows that a partition takes. Values are text, spelt as their column prints them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Bounds {
    /// The one partition of a table without partitioning.
    All,
    /// From `lower` up to but not including `upper`. Columns that a bound leaves out count as lowest.
    Range { lower: Vec<Limit>, upper: Vec<Limit> },
    /// With no tuples, it takes the rows that no other list does.
    List(Vec<Vec<Option<String>>>),
}

impl Bounds {
    pub fn is_default(&self) -> bool {
        matches!(self, Self::List(tuples) if tuples.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    Value(String),
    Max,
}

impl Partition {
    /// A partition's tablets take the ids that follow its own.
    pub fn tablet_id(&self, bucket: usize) -> TabletId {
        TabletId(self.id.0 + 1 + bucket as i64)
    }

    /// Whether plain queries and loads see it.
    pub fn is_regular(&self) -> bool {
        !self.temporary && self.dropped_at.is_none()
    }

    pub fn rowsets(&self) -> impl Iterator<Item = &Arc<Rowset>> {
        self.tablets.iter().flatten()
    }

    /// Removes every row before an overwrite. One that `rewrites` them may put any back, so it counts as a delete.
    pub(crate) fn clear(&mut self, rewrites: bool) {
        self.tablets.fill(Vec::new());
        if rewrites {
            self.last_delete = self.version + 1;
        } else {
            self.cleared_through = self.version;
        }
    }

    /// Records that the present version deleted rows.
    pub fn note_delete(&mut self) {
        self.last_delete = self.version;
        if self.rowsets().next().is_none() {
            self.cleared_through = self.version;
        }
    }

    /// Starts the next version and returns its number.
    pub fn advance(&mut self, now: i64) -> i64 {
        self.version += 1;
        self.version_time = now;
        self.version
    }
}
