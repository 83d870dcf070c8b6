//! Partial updates.
//!
//! A load stages its rows as patches: whole rows that hold defaults where they state nothing, plus a
//! mask of the columns that they do state. At commit, under the table's lock, each patch is laid over
//! the row that its key has then, and the outcome is written as an ordinary upsert.

mod erasure;

use std::panic::resume_unwind;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::Int8Type;
use quayside_catalog::{Column, DELETE_SIGN, Rowset, TableDef};
use quayside_types::{ColumnType, KeyModel, Result, bail};

pub use self::erasure::Erasures;
use crate::merge::{comparator, concatenate};
use crate::sort::sort;
use crate::{BLOCK_ROWS, Run, SegmentWriter, Slot, Storage, TabletScan, batch, internal_column};

/// What a partial update does with a key that the table lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum NewKeys {
    #[default]
    Append,
    Error,
}

/// How patches are stored: unfolded, with a last column of bytes that has a bit for each column stated.
pub fn staged_def(def: &TableDef) -> TableDef {
    let columns = def.columns.iter().map(|column| Column { nullable: true, ..column.clone() });
    let mask = internal_column(0, "__stated", ColumnType::Bitmap);
    TableDef {
        columns: columns.chain([mask]).collect(),
        model: KeyModel::Duplicate,
        sequence: None,
        ..def.clone()
    }
}

/// Fewer patches are not worth a thread.
const ROWS_PER_THREAD: u64 = 100;

/// One tablet's part of a partial update.
pub struct TabletPatches {
    pub tablet: Slot,
    pub stored: Vec<Arc<Rowset>>,
    pub staged: Arc<Rowset>,
}

impl Storage {
    /// Writes the whole rows that the patches make, working on up to `threads` tablets at a time. `None` if every patch
    /// has lost to a stored row's sequence.
    pub fn write_patched(
        self: &Arc<Self>,
        def: &TableDef,
        mut tablets: &[TabletPatches],
        new_keys: NewKeys,
        threads: usize,
        erasures: &mut Erasures,
    ) -> Result<Option<Run>> {
        let patch = |some: &[TabletPatches]| {
            let mut erasures = Erasures::default();
            let patch = |one: &TabletPatches| {
                self.apply_patches(def, &one.stored, &one.staged, new_keys, &mut erasures)
            };
            some.iter().map(patch).collect::<Result<Vec<_>>>().map(|rows| (rows, erasures))
        };
        let mut writer = SegmentWriter::new(self, def)?;
        while !tablets.is_empty() {
            // A round is held in memory, so it has about a block of rows or one tablet for each thread.
            let (mut count, mut rows, round) = (0, 0, tablets);
            while count < round.len() && (count < threads || rows < (threads * BLOCK_ROWS) as u64) {
                (count, rows) = (count + 1, rows + round[count].staged.extent.rows);
            }
            let (round, busy) = (&round[..count], threads.min((rows / ROWS_PER_THREAD) as usize).max(1));
            tablets = &tablets[count..];
            let shares = std::thread::scope(|scope| {
                let mut shares = round.chunks(count.div_ceil(busy));
                let own = shares.next();
                let others = Vec::from_iter(shares.map(|share| scope.spawn(move || patch(share))));
                let others = others
                    .into_iter()
                    .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
                own.map(patch).into_iter().chain(others).collect::<Result<Vec<_>>>()
            })?;
            let (rows, erased): (Vec<_>, Vec<_>) = shares.into_iter().unzip();
            round
                .iter()
                .zip(rows.iter().flatten())
                .try_for_each(|(one, rows)| writer.write(one.tablet, rows))?;
            for (rowset, rows) in erased.into_iter().flat_map(|erased| erased.0) {
                *erasures.0.entry(rowset).or_default() |= rows;
            }
        }
        writer.finish()
    }

    /// The whole rows, sorted by key, that the staged `patches` make of a tablet's `rowsets`. The stored
    /// rows that must go for them to win are added to `erasures`.
    fn apply_patches(
        self: &Arc<Self>,
        def: &TableDef,
        rowsets: &[Arc<Rowset>],
        patches: &Arc<Rowset>,
        new_keys: NewKeys,
        erasures: &mut Erasures,
    ) -> Result<RecordBatch> {
        let staged = self.merged(staged_def(def), &TabletScan::whole(std::slice::from_ref(patches)));
        let mut patches = concatenate(&staged.collect::<Result<Vec<_>>>()?)?;
        let masks = patches.remove(def.columns.len());
        let masks = masks.as_binary::<i32>();
        let stored = self.look_up(def, rowsets, &patches[..def.key_count()])?;
        let stored_rows = stored.as_ref().map_or(0, RecordBatch::num_rows);
        // Stored rows come first, so each key's group is its stored row, if any, and then its patches.
        let columns =
            concatenate(&stored.into_iter().chain([batch(patches, masks.len())?]).collect::<Vec<_>>())?;
        let sorted = sort(&columns[..def.key_count()], stored_rows + masks.len(), true)?;

        let sign = def.position(DELETE_SIGN)?;
        let deletes = |row: u32| columns[sign].as_primitive::<Int8Type>().value(row as usize) != 0;
        let sequence = def.sequence_column();
        let compare = sequence.map(|index| comparator(&columns[index], &columns[index])).transpose()?;
        // For each column, the row that each key takes its value from.
        let mut sources = vec![Vec::with_capacity(sorted.groups()); columns.len()];
        // A row of each key whose sequence starts afresh.
        let mut restarted = Vec::new();
        for group in 0..sorted.groups() {
            let mut current: Option<Vec<u32>> = None;
            let (mut restart, mut is_changed) = (None, false);
            for &row in sorted.group(group) {
                let Some(patch) = (row as usize).checked_sub(stored_rows) else {
                    current = Some(vec![row; columns.len()]);
                    continue;
                };
                let states =
                    |column: usize| column == sign || masks.value(patch)[column / 8] >> (column % 8) & 1 == 1;
                if let (Some(current), Some(index), Some(compare)) = (&current, sequence, &compare)
                    && states(index)
                    && compare(row as usize, current[index] as usize).is_lt()
                {
                    continue;
                }
                is_changed = true;
                let is_new = current.as_ref().is_none_or(|current| deletes(current[sign]));
                if is_new && new_keys == NewKeys::Error && !deletes(row) {
                    bail!(
                        Invalid,
                        "Can't append new rows in partial update when partial_update_new_key_behavior is ERROR"
                    );
                }
                // A tombstone's sequence passes to another tombstone, or to a row that does not show it.
                let inherited = sequence.filter(|&index| deletes(row) || def.columns[index].hidden);
                if is_new
                    && current.is_some()
                    && inherited.is_none()
                    && sequence.is_some_and(|index| !states(index))
                {
                    restart = Some(row);
                }
                for (column, source) in
                    current.get_or_insert_with(|| vec![row; columns.len()]).iter_mut().enumerate()
                {
                    if states(column) || is_new && Some(column) != inherited {
                        *source = row;
                    }
                }
            }
            restarted.extend(restart);
            // A row whose patches all lose keeps its version.
            let changed = current.filter(|_| is_changed).unwrap_or_default();
            sources.iter_mut().zip(changed).for_each(|(sources, row)| sources.push(row));
        }
        if !restarted.is_empty() {
            let rows = UInt32Array::from(restarted);
            let keys = columns[..def.key_count()].iter().map(|values| take(values, &rows, None));
            let keys = keys.collect::<Result<Vec<_>, _>>()?;
            for rowset in rowsets {
                erasures.add(rowset, self.positions_of(rowset, &def.columns[..keys.len()], &keys)?);
            }
        }
        for ((column, values), rows) in def.columns.iter().zip(&columns).zip(&sources) {
            let lacks_value = |(&row, &sign): (&u32, &u32)| values.is_null(row as usize) && !deletes(sign);
            if !column.nullable && values.null_count() > 0 && rows.iter().zip(&sources[sign]).any(lacks_value)
            {
                bail!(
                    Invalid,
                    "the partial update adds a key, but column {} is NOT NULL and has no default",
                    column.name
                );
            }
        }
        let gather = |(values, rows): (&ArrayRef, Vec<u32>)| take(values, &UInt32Array::from(rows), None);
        let rows = sources[sign].len();
        batch(columns.iter().zip(sources).map(gather).collect::<Result<_, _>>()?, rows)
    }
}
