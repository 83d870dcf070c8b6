//! Receipts: which files a table has been given, so that none is loaded twice.
//!
//! A receipt is stored by the commit that adds the file's rows, and names the partition versions that
//! they made. Whether the rows are still there is worked out from the partitions when it is asked, so a
//! statement that removes rows or brings them back need not know of receipts. For a file that made
//! version 5 of partition 70:
//!
//! | Since then | Partition 70 | The rows are |
//! | --- | --- | --- |
//! | Loads, UPDATE, compaction | has later versions | there |
//! | TRUNCATE, DROP PARTITION | is dropped, until RECOVER | gone |
//! | INSERT OVERWRITE | has passed them to a dropped copy, until RECOVER | gone |
//! | DELETE, or an overwrite from the same table | has a delete after version 5 | in doubt |

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use quayside_types::{PartitionId, Properties, TableId, TxnId};
use serde::{Deserialize, Serialize};

use crate::{State, Table};

/// A file, and how it is read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceFile {
    /// The first 16 bytes of its SHA-256, in hex.
    pub digest: String,
    /// `None`, like `path` and `options`, in a receipt that was made from a label of format 4.
    pub bytes: Option<u64>,
    pub path: Option<String>,
    /// The options that decide which rows it gives.
    pub options: Option<Properties>,
    /// Set to load the content once more under this prefix, whatever other receipts there are.
    pub label_prefix: Option<String>,
    /// The values that its folders' names give to every row. The same bytes with other values are other rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub path_values: Vec<(String, Option<String>)>,
}

impl SourceFile {
    /// Whether `receipt` has a bearing on loading this file into `table`.
    pub fn is_compared_with(&self, receipt: &Receipt, table: &Table) -> bool {
        let differs = |(name, value): &(String, Option<String>)| {
            receipt.file.path_values.iter().any(|(other, earlier)| other == name && earlier != value)
        };
        receipt.table == table.id
            && !self.path_values.iter().any(differs)
            && (self.label_prefix.is_none() || receipt.file.label_prefix == self.label_prefix)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub txn: TxnId,
    pub table: TableId,
    pub file: SourceFile,
    pub loaded_at: i64,
    /// The partitions that got rows, and the version that those made.
    pub versions: Vec<(PartitionId, i64)>,
    /// False if it was made from a label of format 4, and the table had fewer rows than had been loaded.
    pub is_verified: bool,
}

/// How much of a file a table still holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    All,
    Nothing,
    /// Some of its partitions have been emptied or dropped.
    SomePartitions,
    /// Rows have been deleted from its partitions, and they may be the file's.
    AfterDelete,
    Unverified,
}

impl Receipt {
    pub fn holding(&self, table: &Table) -> Holding {
        let versions: HashMap<PartitionId, i64> = self.versions.iter().copied().collect();
        let mut kept = 0;
        let mut has_deletes = false;
        for partition in table.live_partitions() {
            if let Some(&version) = versions.get(&partition.id)
                && version > partition.cleared_through
                && partition.rowsets().next().is_some()
            {
                kept += 1;
                has_deletes |= partition.last_delete > version;
            }
        }
        match kept {
            0 => Holding::Nothing,
            _ if !self.is_verified => Holding::Unverified,
            _ if kept < versions.len() => Holding::SomePartitions,
            _ if has_deletes => Holding::AfterDelete,
            _ => Holding::All,
        }
    }
}

impl State {
    /// Follows rows into partitions with new ids. `new_id` takes a partition and the version that added the rows.
    pub fn move_receipts(&mut self, new_id: impl Fn(PartitionId, i64) -> Option<PartitionId>) {
        let moves =
            |receipt: &Receipt| receipt.versions.iter().any(|&(id, version)| new_id(id, version).is_some());
        for receipt in Arc::make_mut(&mut self.receipts).iter_mut().filter(|receipt| moves(receipt)) {
            for (id, version) in &mut Arc::make_mut(receipt).versions {
                *id = new_id(*id, *version).unwrap_or(*id);
            }
        }
    }

    /// Forgets the receipts for rows that not even RECOVER can bring back.
    pub(crate) fn prune_receipts(&mut self) {
        let tables: HashSet<TableId> = self.receipts.iter().map(|receipt| receipt.table).collect();
        let partitions =
            tables.iter().filter_map(|id| self.tables.get(id)).flat_map(|table| &table.partitions);
        let cleared: HashMap<PartitionId, i64> =
            partitions.map(|partition| (partition.id, partition.cleared_through)).collect();
        let is_needed = |receipt: &Arc<Receipt>| {
            receipt
                .versions
                .iter()
                .any(|(id, version)| cleared.get(id).is_some_and(|through| version > through))
        };
        if !self.receipts.iter().all(is_needed) {
            Arc::make_mut(&mut self.receipts).retain(is_needed);
        }
    }
}
