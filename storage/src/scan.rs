//! Reading a tablet's rowsets merged by key.
//!
//! An Aggregate tablet is read so by every query. The others' row groups are read freely, without the rows that
//! their [delete vectors](crate::DeleteVectors) hide.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int8Type;
use quayside_catalog::{Column, DELETE_SIGN, Rowset, TableDef, sorted_runs};
use quayside_types::{KeyModel, Result};

use crate::merge::Merge;
use crate::spill::MergeMemory;
use crate::{Batches, Storage};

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
    pub fn whole(rowsets: &[Arc<Rowset>]) -> Self {
        let row_groups = rowsets.iter().map(|rowset| (0..rowset.extent.row_groups.len()).collect()).collect();
        Self { rowsets: rowsets.into(), row_groups }
    }

    /// Whether its rows must be [folded](Storage::folded), and so cannot be read by row group.
    pub fn needs_folding(&self, def: &TableDef, mode: ReadMode) -> bool {
        def.model == KeyModel::Aggregate
            && mode != ReadMode::Unmerged
            && sorted_runs(&self.rowsets).nth(1).is_some()
    }

    /// Each row group to read, as its rowset's index and its own number.
    pub fn groups(&self) -> impl Iterator<Item = (usize, usize)> + Clone {
        self.row_groups
            .iter()
            .enumerate()
            .flat_map(|(rowset, groups)| groups.iter().map(move |&group| (rowset, group)))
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
    /// `columns` of an Aggregate tablet, with one row for each key.
    pub fn folded(self: &Arc<Self>, def: &TableDef, scan: &TabletScan, columns: &[Column]) -> Batches {
        let def = narrowed(def, |column| columns.iter().any(|wanted| wanted.id == column.id));
        let wanted = def.positions(&columns.iter().map(|column| column.id).collect::<Vec<_>>());
        Box::new(self.merged(def, scan).map(move |batch| Ok(batch?.project(&wanted)?)))
    }

    /// Every column of `def`, merged across the rowsets. Tombstones stay in.
    pub(crate) fn merged(self: &Arc<Self>, def: TableDef, scan: &TabletScan) -> Batches {
        let (columns, mut groups) = (def.columns.as_slice().into(), scan.row_groups.iter());
        let input = MergeMemory::new(self, columns, sorted_runs(&scan.rowsets).count());
        let runs = sorted_runs(&scan.rowsets).map(|pieces| {
            let pieces = pieces.iter().zip(&mut groups);
            input.read(
                pieces
                    .flat_map(|(rowset, groups)| groups.iter().map(|&group| (Arc::clone(rowset), group)))
                    .collect(),
            )
        });
        let runs = runs.collect();
        Merge::batches(Arc::new(def), runs)
    }
}
