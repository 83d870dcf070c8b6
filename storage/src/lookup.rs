//! Finds rows by key in the rowsets of a Unique or Aggregate tablet, which are sorted and hold each key once.
//!
//! Statistics choose the row groups, and binary search the rows. Only the blocks that have one are decoded beyond
//! their keys, so the time follows the number of keys and not of rows.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::interleave;
use quayside_catalog::{Column, DELETE_SIGN, Rowset, TableDef};
use quayside_types::Result;

use crate::merge::{comparator, concatenate, fold};
use crate::scan::{narrowed, without_tombstones};
use crate::sort::sort;
use crate::{Storage, batch};

pub(crate) struct Found {
    /// Which of the keys that were asked for.
    pub(crate) key: usize,
    pub(crate) position: u32,
}

/// The first of `range` that `is_before` does not hold for. It holds for none after that.
fn first_not(mut range: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        if is_before(middle) { range.start = middle + 1 } else { range.end = middle }
    }
    range.start
}

/// Compares one of `keys` with one of the `stored` rows.
fn key_comparator(
    keys: &[ArrayRef],
    stored: &[ArrayRef],
) -> Result<impl Fn(usize, usize) -> Ordering + use<>> {
    let comparators = keys.iter().zip(stored).map(|(keys, stored)| comparator(keys, stored));
    let comparators = comparators.collect::<Result<Vec<_>>>()?;
    Ok(move |key, row| {
        let mut orders = comparators.iter().map(|compare| compare(key, row));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    })
}

impl Storage {
    /// The row of a Unique tablet that a query sees for one key, with these columns.
    pub fn visible_row(
        self: &Arc<Self>,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
        key: &[ArrayRef],
        columns: &[Column],
    ) -> Result<Option<RecordBatch>> {
        let is_wanted = |column: &Column| columns.iter().any(|wanted| wanted.id == column.id);
        let def = narrowed(def, |column| {
            is_wanted(column) || column.name == DELETE_SIGN || Some(column.id) == def.sequence
        });
        let Some(row) = self.look_up(&def, rowsets, key)? else { return Ok(None) };
        let wanted = def.positions(&columns.iter().map(|column| column.id).collect::<Vec<_>>());
        Ok(Some(without_tombstones(&def, row)?.project(&wanted)?).filter(|row| row.num_rows() > 0))
    }

    /// The winning rows, tombstones too, for these sorted keys.
    pub(crate) fn look_up(
        self: &Arc<Self>,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
        keys: &[ArrayRef],
    ) -> Result<Option<RecordBatch>> {
        let mut found = Vec::new();
        for rowset in rowsets {
            let positions = self.positions_of(rowset, &def.columns[..keys.len()], keys)?;
            if !positions.is_empty() {
                found.push(self.rows_at(rowset, &def.columns, &positions)?);
            }
        }
        if found.len() <= 1 {
            return Ok(found.pop());
        }
        let columns = concatenate(&found)?;
        let sorted = sort(&columns[..keys.len()], columns[0].len(), true)?;
        fold(def, &columns, &sorted).map(Some)
    }

    /// Where the rows of these sorted keys are, unless they have been deleted.
    pub(crate) fn positions_of(
        self: &Arc<Self>,
        rowset: &Arc<Rowset>,
        columns: &[Column],
        keys: &[ArrayRef],
    ) -> Result<Vec<u32>> {
        let mut positions: Vec<u32> =
            self.locate(rowset, columns, keys)?.iter().map(|found| found.position).collect();
        positions.dedup();
        positions
            .retain(|&position| rowset.deleted.as_ref().is_none_or(|deleted| !deleted.contains(position)));
        Ok(positions)
    }

    /// The rows that have these sorted keys, deleted or not, in order. `columns` are the key columns.
    pub(crate) fn locate(
        self: &Arc<Self>,
        rowset: &Arc<Rowset>,
        columns: &[Column],
        keys: &[ArrayRef],
    ) -> Result<Vec<Found>> {
        let (mut found, allowance) = (Vec::new(), self.blocks().allowance());
        for (group, mut wanted) in self.keys_by_group(rowset, &columns[0], &keys[0])? {
            let group = self.row_group(rowset, group)?;
            let mut blocks = group.blocks();
            // A block that the cache lacks ends the search, since the rest are best decoded together.
            while wanted.len() == 1 && blocks.len() > 1 {
                let middle = blocks.start.midpoint(blocks.end);
                let Some(stored) = group.cached(&Vec::from_iter(columns), &[middle], &allowance)? else {
                    break;
                };
                let is_before = key_comparator(keys, &stored[0])?(wanted.start, 0).is_lt();
                if is_before { blocks.end = middle } else { blocks.start = middle }
            }
            let blocks = Vec::from_iter(blocks);
            for (&block, stored) in
                blocks.iter().zip(group.read(&Vec::from_iter(columns), &blocks, &allowance)?)
            {
                if wanted.is_empty() {
                    break;
                }
                let compare = key_comparator(keys, &stored)?;
                let (positions, mut rows) = (group.positions(block), 0..stored[0].len());
                let beyond = first_not(wanted.clone(), |key| compare(key, rows.end - 1).is_le());
                for key in wanted.start..beyond {
                    rows.start = first_not(rows.clone(), |row| compare(key, row).is_gt());
                    if compare(key, rows.start).is_eq() {
                        found.push(Found { key, position: positions.start + rows.start as u32 });
                    }
                }
                wanted.start = beyond;
            }
        }
        Ok(found)
    }

    /// The row groups whose range of the first key column holds some of the sorted `values`, with which those are.
    fn keys_by_group(
        &self,
        rowset: &Rowset,
        column: &Column,
        values: &ArrayRef,
    ) -> Result<Vec<(usize, Range<usize>)>> {
        let (groups, all) = (0..rowset.extent.row_groups.len(), 0..values.len());
        let Some(stats) = self.column_stats(rowset, column)? else {
            return Ok(groups.map(|group| (group, all.clone())).collect());
        };
        let (against_least, against_most) =
            (comparator(values, &stats.least)?, comparator(values, &stats.most)?);
        let wanted = |group| {
            if stats.most.is_null(group) {
                return all.clone();
            }
            // NULL sorts first, and the bounds leave it out.
            let may_have_nulls =
                values.null_count() > 0 && (stats.nulls.is_null(group) || stats.nulls.value(group) > 0);
            let start = first_not(all.clone(), |key| !may_have_nulls && against_least(key, group).is_lt());
            start..first_not(start..all.end, |key| against_most(key, group).is_le())
        };
        Ok(groups.map(|group| (group, wanted(group))).filter(|(_, keys)| !keys.is_empty()).collect())
    }

    /// The rows at some ascending positions, of which there is at least one.
    pub(crate) fn rows_at(
        self: &Arc<Self>,
        rowset: &Arc<Rowset>,
        columns: &[Column],
        positions: &[u32],
    ) -> Result<RecordBatch> {
        let (mut rest, mut parts, allowance) = (positions, Vec::new(), self.blocks().allowance());
        for group in 0..rowset.extent.row_groups.len() {
            if rest.is_empty() {
                break;
            }
            let group = self.row_group(rowset, group)?;
            let (mut blocks, mut places) = (Vec::new(), Vec::new());
            for block in group.blocks() {
                let held = group.positions(block);
                let here;
                (here, rest) = rest.split_at(rest.partition_point(|&position| position < held.end));
                places.extend(here.iter().map(|position| (blocks.len(), (position - held.start) as usize)));
                blocks.extend((!here.is_empty()).then_some(block));
            }
            if !blocks.is_empty() {
                let read = group.read(&Vec::from_iter(columns), &blocks, &allowance)?;
                let gather = |at: usize| {
                    interleave(&Vec::from_iter(read.iter().map(|block| block[at].as_ref())), &places)
                };
                parts.push(batch((0..columns.len()).map(gather).collect::<Result<_, _>>()?, places.len())?);
            }
        }
        if parts.len() == 1 { Ok(parts.remove(0)) } else { batch(concatenate(&parts)?, positions.len()) }
    }
}
