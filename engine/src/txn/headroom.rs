//! Lets loads into a table with an exact SUM commit side by side, and join Group Commit.
//!
//! A sum that overflows must fail its load, and only the table's sole lock makes that check sure. But most tables are
//! far from it. So each has a [fill](quayside_storage::SAFE_FILL) that bounds its rows and all those admitted since,
//! and a load whose own fill fits on top needs no check:
//!
//! | Load | Table's fill | |
//! | --- | --- | --- |
//! | The first since the start | Unknown, then 0.2 | Is checked, and measures the table |
//! | Of 0.5 | 0.7 | Is admitted |
//! | Of 0.4 | Then 0.6, say | Is checked, and measures the table again |
//!
//! A load is admitted while it holds the table's shared lock or its group's gate, and keeps that until it is published
//! or queued. One that is checked holds both alone with the group empty, so nothing admitted is unseen by it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quayside_catalog::{Table, TableDef};
use quayside_storage::{SAFE_FILL, Storage};
use quayside_types::TableId;

/// A table that is found this full is not measured again for so many checked commits.
const NEARLY_FULL: f64 = 0.9;
const COMMITS_BETWEEN_MEASURES: u32 = 100;

#[derive(Default)]
pub(crate) struct Headroom(Mutex<HashMap<TableId, Fill>>);

struct Fill {
    /// A change of the columns makes it unknown.
    def: Weak<TableDef>,
    fill: f64,
    commits_until_measure: u32,
}

impl Headroom {
    /// Returns whether rows that were written under `def` fit, and counts them if so.
    pub(super) fn admit(&self, table: &Table, def: &Arc<TableDef>, fill: f64) -> bool {
        let mut tables = self.0.lock();
        let fits = |known: &&mut Fill| {
            Arc::ptr_eq(def, &table.def)
                && known.def.as_ptr() == Arc::as_ptr(def)
                && known.fill + fill <= SAFE_FILL
        };
        tables.get_mut(&table.id).filter(fits).map(|known| known.fill += fill).is_some()
    }

    /// For a commit that has been checked. It may yet fail, so the table is given as it is `before` and `after`. It blocks.
    pub(super) fn measure(&self, storage: &Storage, before: Option<&Table>, after: &Table) {
        {
            let mut tables = self.0.lock();
            if let Some(mut known) = tables.remove(&after.id).filter(|known| known.commits_until_measure > 0)
            {
                known.commits_until_measure -= 1;
                tables.insert(after.id, known);
                return;
            }
        }
        let mut fill = 0_f64;
        // Dropped partitions too, since RECOVER brings them back.
        for partition in before.into_iter().chain([after]).flat_map(|table| &table.partitions) {
            for rowsets in &partition.tablets {
                fill = fill.max(storage.fill(&after.def, rowsets).unwrap_or(f64::INFINITY));
            }
        }
        let (fill, commits_until_measure) =
            if fill > NEARLY_FULL { (f64::INFINITY, COMMITS_BETWEEN_MEASURES) } else { (fill, 0) };
        let mut tables = self.0.lock();
        tables.retain(|_, known| known.def.strong_count() > 0);
        tables.insert(after.id, Fill { def: Arc::downgrade(&after.def), fill, commits_until_measure });
    }
}
