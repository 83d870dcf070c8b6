//! Reading a tablet as queries see it.
//!
//! An Aggregate tablet is merged on every read. A Unique one is merged once, on its keys alone, into
//! *delete vectors*: the rows of each rowset that lost. With those masked, its row groups are read as
//! freely as a Duplicate tablet's. They are a cache, so a commit of upserts reads no old data.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int8Type, Int64Type};
use quayside_catalog::{Column, DELETE_SIGN, Rowset, TableDef};
use quayside_types::convert::exact_values;
use quayside_types::{Aggregation, KeyModel, Result};
use roaring::RoaringBitmap;

use crate::merge::Merge;
use crate::{Batches, Storage, position_columns};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ReadMode {
    Visible,
    /// Also the rows that delete a key of a Unique table.
    WithTombstones,
    /// The stored rows of a Duplicate or Aggregate table, for DELETE to find their positions.
    Unmerged,
}

#[derive(Clone, Debug)]
pub struct TabletScan {
    /// All the tablet's rowsets.
    pub rowsets: Arc<[Arc<Rowset>]>,
    /// For each rowset, the row groups to read, numbered from its first.
    pub row_groups: Vec<Vec<usize>>,
}

impl TabletScan {
    pub(crate) fn whole(rowsets: &[Arc<Rowset>]) -> Self {
        let row_groups = rowsets.iter().map(|rowset| (0..rowset.extent.row_groups.len()).collect()).collect();
        Self { rowsets: rowsets.into(), row_groups }
    }
}

/// The definition with only its keys and the columns that `keep` accepts.
pub(crate) fn narrowed(def: &TableDef, keep: impl Fn(&Column) -> bool) -> TableDef {
    TableDef {
        columns: def.columns.iter().filter(|column| column.key || keep(column)).cloned().collect(),
        ..def.clone()
    }
}

pub(crate) fn without_tombstones(def: &TableDef, batch: RecordBatch) -> Result<RecordBatch> {
    let Some(sign) = def.find(DELETE_SIGN) else { return Ok(batch) };
    let live = BooleanArray::from_unary(batch.column(sign).as_primitive::<Int8Type>(), |sign| sign == 0);
    Ok(filter_record_batch(&batch, &live)?)
}

impl Storage {
    pub fn scan(
        self: &Arc<Self>,
        def: &TableDef,
        scan: &TabletScan,
        columns: &Arc<[Column]>,
        mode: ReadMode,
    ) -> Result<Batches> {
        if def.model == KeyModel::Aggregate && mode != ReadMode::Unmerged && scan.rowsets.len() > 1 {
            let def = narrowed(def, |column| columns.iter().any(|wanted| wanted.id == column.id));
            let wanted = def.positions(&columns.iter().map(|column| column.id).collect::<Vec<_>>());
            return Ok(Box::new(self.merged(def, scan).map(move |batch| Ok(batch?.project(&wanted)?))));
        }
        let hidden: Vec<_> = if def.model == KeyModel::Unique
            && (scan.rowsets.len() > 1 || scan.rowsets.iter().any(|r| r.extent.tombstones > 0))
        {
            let compute = || {
                let vectors = self.find_losers(def, &scan.rowsets, mode)?;
                let bytes = vectors.iter().map(|vector| vector.serialized_size() + 64).sum();
                Ok((vectors, bytes))
            };
            let vectors = match mode {
                ReadMode::Visible => self
                    .delete_vectors
                    .get(&scan.rowsets.iter().map(|rowset| rowset.id).collect(), compute)?,
                _ => Arc::new(compute()?.0),
            };
            vectors.iter().cloned().map(Some).collect()
        } else {
            scan.rowsets.iter().map(|rowset| rowset.deleted.clone()).collect()
        };
        let runs: Vec<Batches> = (scan.rowsets.iter().zip(&scan.row_groups).zip(hidden))
            .map(|((rowset, groups), hidden)| self.read_rowset(rowset, groups.clone(), columns, hidden))
            .collect();
        Ok(Box::new(runs.into_iter().flatten()))
    }

    /// Every column of `def`, merged across the rowsets. Tombstones stay in.
    pub(crate) fn merged(self: &Arc<Self>, def: TableDef, scan: &TabletScan) -> Batches {
        let columns = def.columns.as_slice().into();
        let runs = (scan.rowsets.iter().zip(&scan.row_groups)).map(|(rowset, groups)| {
            self.read_rowset(rowset, groups.clone(), &columns, rowset.deleted.clone())
        });
        Merge::batches(Arc::new(def), runs.collect())
    }

    fn find_losers(
        self: &Arc<Self>,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
        mode: ReadMode,
    ) -> Result<Vec<Arc<RoaringBitmap>>> {
        let hides_tombstones =
            mode == ReadMode::Visible && rowsets.iter().any(|rowset| rowset.extent.tombstones > 0);
        let mut def = narrowed(def, |column| {
            Some(column.id) == def.sequence || hides_tombstones && column.name == DELETE_SIGN
        });
        let position = def.columns.len();
        def.columns.extend(position_columns());
        let mut lost: Vec<_> = (rowsets.iter().map(|rowset| rowset.extent.rows as usize))
            .map(|rows| {
                let mut all = BooleanBufferBuilder::new(rows);
                all.append_n(rows, true);
                all
            })
            .collect();
        let index_of: std::collections::HashMap<i64, usize> =
            rowsets.iter().map(|rowset| rowset.id.0).zip(0..).collect();
        let mut current = (rowsets[0].id.0, 0);
        for winners in self.merged(def.clone(), &TabletScan::whole(rowsets)) {
            let winners = without_tombstones(&def, winners?)?;
            let [ids, rows] =
                [0, 1].map(|offset| winners.column(position + offset).as_primitive::<Int64Type>().values());
            for (&id, &row) in ids.iter().zip(rows) {
                if id != current.0 {
                    current = (id, index_of[&id]);
                }
                lost[current.1].set_bit(row as usize, false);
            }
        }
        Ok(lost.iter_mut().map(|rows| Arc::new(rows.finish().set_indices_u32().collect())).collect())
    }

    /// Fails if a SUM column of an Aggregate tablet with these rowsets would overflow when read.
    pub fn check_sums(self: &Arc<Self>, def: &TableDef, rowsets: &[Arc<Rowset>]) -> Result<()> {
        let mut at_risk = Vec::new();
        for column in def.columns.iter().filter(|column| column.aggregation == Some(Aggregation::Sum)) {
            let Some(range) = column.column_type.exact_range() else { continue };
            // No key's sum is larger than the sum of each rowset's largest value.
            let mut bound = 0_u128;
            for rowset in rowsets {
                let largest = match self.column_stats(rowset, column)? {
                    Some(stats) => {
                        let (least, most) = (exact_values(&stats.least)?, exact_values(&stats.most)?);
                        least.iter().chain(&most).flatten().map(i128::unsigned_abs).max().unwrap_or(0)
                    }
                    None => u128::MAX,
                };
                bound = bound.saturating_add(largest);
            }
            at_risk.extend((bound > range.end().unsigned_abs()).then_some(column.id));
        }
        if at_risk.is_empty() {
            return Ok(());
        }
        let def = narrowed(def, |column| at_risk.contains(&column.id));
        self.merged(def, &TabletScan::whole(rowsets)).try_for_each(|batch| batch.map(drop))
    }
}
