//! The rows of a Unique tablet that a reader must not see.
//!
//! A load reads no old rows, so a key may be in many rowsets. The first reader after a commit works out which rows
//! have lost, and the answer is cached for that list of rowsets. It starts from the answer for an earlier list, and
//! looks the new rowsets' keys up in the old, so its time follows the load and not the table:
//!
//! ```text
//! rowset   keys      lost, for [A, B]   lost, for [A, B, C]
//! A        1 2 3 4   2                  2 4
//! B        2 5                          5
//! C        4 5
//! ```
//!
//! Where that would take longer, as after a restart, it merges all the keys instead.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder};
use arrow::datatypes::{Int8Type, Int64Type};
use quayside_catalog::{DELETE_SIGN, Rowset, TableDef, sorted_runs};
use quayside_types::{KeyModel, Result, RowsetId};
use roaring::RoaringBitmap;

use crate::merge::comparator;
use crate::scan::narrowed;
use crate::{ReadMode, Storage, TabletScan, position_columns};

/// Looking a key up in a rowset takes about as long as merging this many.
const LOOKUP_COST: u64 = 3;

/// Positions in each rowset of a tablet.
#[derive(Clone, Default)]
pub struct DeleteVectors {
    /// The rows that were deleted, or that another row for their key beats.
    lost: Vec<Arc<RoaringBitmap>>,
    /// Those, and the tombstones.
    hidden: Vec<Arc<RoaringBitmap>>,
}

impl DeleteVectors {
    /// Whether a tablet needs them. If not, its rowsets' own `deleted` rows are all that is hidden.
    pub fn are_needed(def: &TableDef, rowsets: &[Arc<Rowset>]) -> bool {
        def.model == KeyModel::Unique
            && (sorted_runs(rowsets).nth(1).is_some()
                || rowsets.iter().any(|rowset| rowset.extent.tombstones > 0))
    }

    pub fn of(&self, rowset: usize, mode: ReadMode) -> &Arc<RoaringBitmap> {
        if mode == ReadMode::Visible { &self.hidden[rowset] } else { &self.lost[rowset] }
    }

    fn lose(&mut self, rowset: usize, rows: &[u32]) {
        if !rows.is_empty() {
            Arc::make_mut(&mut self.lost[rowset]).extend(rows);
            Arc::make_mut(&mut self.hidden[rowset]).extend(rows);
        }
    }

    fn bytes(&self) -> usize {
        self.lost.iter().chain(&self.hidden).map(|rows| rows.serialized_size() + 64).sum()
    }
}

fn ids(rowsets: &[Arc<Rowset>]) -> Vec<RowsetId> {
    rowsets.iter().map(|rowset| rowset.id).collect()
}

impl Storage {
    /// It never blocks.
    pub fn cached_delete_vectors(&self, rowsets: &[Arc<Rowset>]) -> Option<Arc<DeleteVectors>> {
        self.delete_vectors.peek(&ids(rowsets))
    }

    pub fn delete_vectors(
        self: &Arc<Self>,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
    ) -> Result<Arc<DeleteVectors>> {
        self.delete_vectors.get(&ids(rowsets), || {
            let earlier =
                (1..rowsets.len()).rev().find_map(|count| self.cached_delete_vectors(&rowsets[..count]));
            let mut vectors = earlier.map(Arc::unwrap_or_clone).unwrap_or_default();
            // The first run has nothing to be looked up in.
            let free = sorted_runs(rowsets).next().map_or(0, <[_]>::len).max(vectors.lost.len());
            let rows = |rowsets: &[Arc<Rowset>]| rowsets.iter().map(|rowset| rowset.extent.rows).sum::<u64>();
            if rows(&rowsets[free..]) * (rowsets.len() as u64 - 1) * LOOKUP_COST > rows(rowsets) {
                vectors = self.merge_keys(def, rowsets)?;
            }
            while vectors.lost.len() < rowsets.len() {
                self.extend_vectors(&mut vectors, def, rowsets)?;
            }
            let bytes = vectors.bytes();
            Ok((vectors, bytes))
        })
    }

    fn push_vectors(
        self: &Arc<Self>,
        vectors: &mut DeleteVectors,
        def: &TableDef,
        rowset: &Arc<Rowset>,
        lost: Arc<RoaringBitmap>,
    ) -> Result<()> {
        let mut hidden = Arc::clone(&lost);
        if rowset.extent.tombstones > 0 {
            let [_, position] = position_columns();
            let columns = [def.columns[def.position(DELETE_SIGN)?].clone(), position].into();
            for batch in self.read_rowset(rowset, (0..rowset.extent.row_groups.len()).collect(), &columns) {
                let batch = batch?;
                let signs = batch.column(0).as_primitive::<Int8Type>().values();
                let rows = batch.column(1).as_primitive::<Int64Type>().values().iter().zip(signs);
                Arc::make_mut(&mut hidden)
                    .extend(rows.filter(|(_, sign)| **sign != 0).map(|(row, _)| *row as u32));
            }
        }
        vectors.lost.push(lost);
        vectors.hidden.push(hidden);
        Ok(())
    }

    /// Takes in the first of `rowsets` that `vectors` lack.
    fn extend_vectors(
        self: &Arc<Self>,
        vectors: &mut DeleteVectors,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
    ) -> Result<()> {
        let newest = vectors.lost.len();
        let added = &rowsets[newest];
        self.push_vectors(vectors, def, added, added.deleted.clone().unwrap_or_default())?;
        // The pieces of one run have no key in common.
        let rivals = newest + 1 - sorted_runs(&rowsets[..=newest]).last().map_or(0, <[_]>::len);
        if rivals == 0 {
            return Ok(());
        }
        let (keys, sequence) =
            (&def.columns[..def.key_count()], def.sequence_column().map(|at| &def.columns[at]));
        let [_, position] = position_columns();
        let columns = keys.iter().chain([&position]).chain(sequence).cloned().collect();
        for batch in self.read_rowset(added, (0..added.extent.row_groups.len()).collect(), &columns) {
            let batch = batch?;
            let positions = batch.column(keys.len()).as_primitive::<Int64Type>().values();
            for (index, rival) in rowsets[..rivals].iter().enumerate() {
                let mut found = self.locate(rival, keys, &batch.columns()[..keys.len()])?;
                found.retain(|found| !vectors.lost[index].contains(found.position));
                let mut beaten: Vec<u32> = found.iter().map(|found| found.position).collect();
                if let Some(sequence) = sequence.filter(|_| !found.is_empty()) {
                    let stored = self.rows_at(rival, std::slice::from_ref(sequence), &beaten)?;
                    let compare = comparator(batch.column(keys.len() + 1), stored.column(0))?;
                    let (stale, fresh): (Vec<usize>, _) =
                        (0..found.len()).partition(|&at| compare(found[at].key, at).is_lt());
                    vectors.lose(
                        newest,
                        &Vec::from_iter(stale.iter().map(|&at| positions[found[at].key] as u32)),
                    );
                    beaten = fresh.iter().map(|&at| found[at].position).collect();
                }
                vectors.lose(index, &beaten);
            }
        }
        Ok(())
    }

    fn merge_keys(self: &Arc<Self>, def: &TableDef, rowsets: &[Arc<Rowset>]) -> Result<DeleteVectors> {
        let mut keys = narrowed(def, |column| Some(column.id) == def.sequence);
        let position = keys.columns.len();
        keys.columns.extend(position_columns());
        let mut lost: Vec<_> = (rowsets.iter().map(|rowset| rowset.extent.rows as usize))
            .map(|rows| {
                let mut all = BooleanBufferBuilder::new(rows);
                all.append_n(rows, true);
                all
            })
            .collect();
        let index_of: HashMap<i64, usize> = rowsets.iter().map(|rowset| rowset.id.0).zip(0..).collect();
        let mut current = (rowsets[0].id.0, 0);
        for winners in self.merged(keys, &TabletScan::whole(rowsets)) {
            let winners = winners?;
            let [ids, rows] =
                [0, 1].map(|offset| winners.column(position + offset).as_primitive::<Int64Type>().values());
            for (&id, &row) in ids.iter().zip(rows) {
                if id != current.0 {
                    current = (id, index_of[&id]);
                }
                lost[current.1].set_bit(row as usize, false);
            }
        }
        let mut vectors = DeleteVectors::default();
        for (rowset, mut rows) in rowsets.iter().zip(lost) {
            self.push_vectors(
                &mut vectors,
                def,
                rowset,
                Arc::new(rows.finish().set_indices_u32().collect()),
            )?;
        }
        Ok(vectors)
    }
}
