//! Whether the SUM columns of an Aggregate tablet can overflow.
//!
//! A *fill* is a bound on the size of any key's sums, as a share of what their columns hold. Fills add up: rows whose
//! fills come to at most [`SAFE_FILL`] cannot overflow, whatever their keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{Decimal256Type, i256};
use quayside_catalog::{Column, Rowset, TableDef};
use quayside_types::convert::exact_values;
use quayside_types::{Aggregation, ColumnType, Result};

use crate::scan::narrowed;
use crate::{Storage, TabletScan};

/// Less than 1, by more than rounding can come to.
pub const SAFE_FILL: f64 = 0.999;

/// Each SUM column of integers or decimals, with its position and the largest value that it holds.
fn exact_sums(def: &TableDef) -> impl Iterator<Item = (usize, &Column, f64)> {
    let sums =
        def.columns.iter().enumerate().filter(|(_, column)| column.aggregation == Some(Aggregation::Sum));
    sums.filter_map(|(at, column)| match &column.column_type {
        ColumnType::WideDecimal(precision, _) => Some((at, column, 10_f64.powi((*precision).into()))),
        other => Some((at, column, *other.exact_range()?.end() as f64)),
    })
}

/// The unscaled values that are not NULL, without their signs.
fn sizes(values: &ArrayRef) -> Result<Vec<f64>> {
    let size = |value: i256| {
        let (low, high) = value.wrapping_abs().to_parts();
        high as f64 * 2_f64.powi(128) + low as f64
    };
    Ok(match values.as_primitive_opt::<Decimal256Type>() {
        Some(wide) => wide.iter().flatten().map(size).collect(),
        None => exact_values(values)?.iter().flatten().map(|value| value.unsigned_abs() as f64).collect(),
    })
}

/// The fill of rows that have the table's columns.
pub fn fill_of_rows(def: &TableDef, rows: &[RecordBatch]) -> Result<f64> {
    let mut fill = 0_f64;
    for (at, _, largest) in exact_sums(def) {
        let size = |batch: &RecordBatch| Ok(sizes(batch.column(at))?.iter().sum::<f64>());
        fill = fill.max(rows.iter().map(size).sum::<Result<f64>>()? / largest);
    }
    Ok(fill)
}

impl Storage {
    /// A rowset has each key once, so no sum is larger than that of each rowset's largest value.
    fn size_of_sums(&self, column: &Column, rowsets: &[Arc<Rowset>]) -> Result<f64> {
        let largest = |rowset: &Arc<Rowset>| {
            let Some(stats) = self.column_stats(rowset, column)? else { return Ok(f64::INFINITY) };
            Ok(sizes(&stats.least)?.into_iter().chain(sizes(&stats.most)?).fold(0.0, f64::max))
        };
        rowsets.iter().map(largest).sum()
    }

    /// The fill of rowsets of one tablet, from their statistics.
    pub fn fill(&self, def: &TableDef, rowsets: &[Arc<Rowset>]) -> Result<f64> {
        exact_sums(def).try_fold(0_f64, |fill, (_, column, largest)| {
            Ok(fill.max(self.size_of_sums(column, rowsets)? / largest))
        })
    }

    /// Fails if a tablet with these rowsets would overflow when read.
    pub fn check_sums(self: &Arc<Self>, def: &TableDef, rowsets: &[Arc<Rowset>]) -> Result<()> {
        let mut at_risk = Vec::new();
        for (_, column, largest) in exact_sums(def) {
            at_risk.extend((self.size_of_sums(column, rowsets)? / largest > SAFE_FILL).then_some(column.id));
        }
        if at_risk.is_empty() {
            return Ok(());
        }
        let def = narrowed(def, |column| at_risk.contains(&column.id));
        self.merged(def, &TabletScan::whole(rowsets)).try_for_each(|batch| batch.map(drop))
    }
}
