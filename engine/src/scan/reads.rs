//! What a statement read from a table, kept so that its commit can tell whether that has changed.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use parking_lot::Mutex;
use quayside_catalog::{Partition, Table};
use quayside_functions::Lift;
use quayside_storage::ReadMode;
use quayside_types::{KeyModel, PartitionId, Result, TableId};

use super::prune::Pruning;
use super::tablet_scan::{ScanRequest, TabletScanExec};
use super::tablets::TabletTable;
use crate::core::Core;
use crate::operator;
use crate::operator::Plan;

/// One scan: its table, and the filters that narrowed it.
#[derive(Clone)]
pub(crate) struct TableRead {
    pub(crate) table: TableId,
    /// The partitions that the statement left out by name.
    skipped: HashSet<PartitionId>,
    pruning: Option<Pruning>,
}

/// Gathers a statement's scans as they are planned. The finished plan would not do, since the optimizer
/// answers some scans from their statistics.
#[derive(Default)]
pub(crate) struct ReadLog(pub(crate) Mutex<Vec<TableRead>>);

impl TableRead {
    /// Every row of `partitions`.
    pub(crate) fn of(table: &Table, partitions: &[Arc<Partition>]) -> Self {
        let mut skipped = HashSet::new();
        if table.live_partitions().count() > partitions.len() {
            skipped.extend(table.live_partitions().map(|partition| partition.id));
            partitions.iter().for_each(|partition| _ = skipped.remove(&partition.id));
        }
        Self { table: table.id, skipped, pruning: None }
    }

    pub(super) fn of_scan(source: &TabletTable, pruning: Option<&Pruning>) -> Self {
        Self { pruning: pruning.cloned(), ..Self::of(&source.table, &source.partitions) }
    }

    /// The scans of a plan that has not been optimized, each with its table as the scan saw it.
    pub(crate) fn in_plan(plan: &Plan) -> Result<Vec<(Arc<Table>, Self)>> {
        let mut found = Vec::new();
        let visit = |node: &Plan| {
            found.extend(operator::find::<TabletScanExec>(node).and_then(|scan| scan.origin.clone()));
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply(visit).lift()?;
        Ok(found)
    }

    /// Whether the scan could give other rows on `now` than it gave on `before`. It prunes the rowsets that
    /// came or went just as the scan pruned the table, so it errs only towards yes. It blocks.
    pub(crate) fn may_differ(&self, core: &Arc<Core>, before: &Table, now: &Table) -> Result<bool> {
        let mut partitions = changed_rowsets(before, now);
        partitions.extend(changed_rowsets(now, before));
        partitions.retain(|partition| !self.skipped.contains(&partition.id));
        if partitions.is_empty() {
            return Ok(false);
        }
        // A new row replaces the old one for its key whatever its values are, so only keys rule it out.
        let is_duplicate = before.def.model == KeyModel::Duplicate;
        let columns = before.def.columns.iter().filter(|column| column.key || is_duplicate);
        let changes = Arc::new(Table { partitions, ..before.clone() });
        let mut source =
            TabletTable::new(core, &changes, &[], columns.cloned().collect(), ReadMode::Visible)?;
        source.partitions.clone_from(&changes.partitions);
        let request = ScanRequest { pruning: self.pruning.clone(), ..ScanRequest::default() };
        Ok(TabletScanExec::new(source, request)?.estimated_rows() > 0)
    }
}

/// The partitions of `table` that have had other commits than in `other`, without the rowsets that both have.
fn changed_rowsets(table: &Table, other: &Table) -> Vec<Arc<Partition>> {
    let counterparts: std::collections::HashMap<_, _> =
        other.live_partitions().map(|partition| (partition.id, partition)).collect();
    let changes = |partition: &Arc<Partition>| match counterparts.get(&partition.id) {
        None => Some(Arc::clone(partition)),
        Some(other) if other.version == partition.version => None,
        Some(other) => {
            let shared: HashSet<_> = other.rowsets().map(|rowset| rowset.id).collect();
            let mut partition = Partition::clone(partition);
            for rowsets in &mut partition.tablets {
                rowsets.retain(|rowset| !shared.contains(&rowset.id));
            }
            Some(Arc::new(partition))
        }
    };
    table.live_partitions().filter_map(changes).collect()
}
