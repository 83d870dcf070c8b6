//! Work on rowsets that a transaction has written but not yet published.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_catalog::{Column, Rowset, TableDef};
use quayside_types::Result;

use crate::scan::{narrowed, without_tombstones};
use crate::{Run, SegmentWriter, Slot, Storage, TabletScan};

impl Storage {
    /// Whether a key of `written` has other values in the tablet `now` than it had `before`. Only the values
    /// that a write replaces count, since the order of writes does not matter to the others.
    pub fn keys_have_changed(
        self: &Arc<Self>,
        def: &TableDef,
        written: &Arc<Rowset>,
        before: &[Arc<Rowset>],
        now: &[Arc<Rowset>],
    ) -> Result<bool> {
        let replaced = narrowed(def, Column::is_replaced);
        if !def.replaces_values()
            || before.iter().map(|rowset| rowset.id).eq(now.iter().map(|rowset| rowset.id))
        {
            return Ok(false);
        }
        for keys in self.merged(narrowed(def, |_| false), &TabletScan::whole(std::slice::from_ref(written))) {
            let keys = keys?;
            let rows_in = |rowsets| -> Result<_> {
                let found = self.look_up(&replaced, rowsets, keys.columns())?;
                let live = found.map(|rows| without_tombstones(&replaced, rows)).transpose()?;
                Ok(live.filter(|rows| rows.num_rows() > 0))
            };
            if rows_in(before)? != rows_in(now)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Writes each tablet's rowsets, oldest first, as one rowset of one new segment. Tombstones stay in.
    pub fn merge_tablets(
        self: &Arc<Self>,
        def: &TableDef,
        tablets: &BTreeMap<Slot, Vec<Arc<Rowset>>>,
    ) -> Result<Option<Run>> {
        let mut writer = SegmentWriter::new(self, def)?;
        for (slot, rowsets) in tablets {
            for batch in self.merged(def.clone(), &TabletScan::whole(rowsets)) {
                writer.write(*slot, &batch?)?;
            }
        }
        writer.finish()
    }
}
