//! Merges many source transactions into one stretch of the log.

use std::mem;

use quayside_types::Result;

use crate::rows::RowsBuilder;
use crate::{ColumnChange, Position, Rows, SourceTable};

/// A chunk of this size ends with the transaction that is being read.
const FULL_BYTES: usize = 16 << 20;
/// A chunk of this size ends at once.
const MAX_BYTES: usize = 24 << 20;
/// What a step counts for, apart from its rows.
const STEP_BYTES: usize = 1024;

/// A stretch of the log.
#[derive(Debug)]
pub struct Chunk {
    /// Each with its table's index. Those of one table are in the log's order.
    pub steps: Vec<(usize, Step)>,
    /// Set if the chunk ends between transactions. Otherwise one is so large that it goes on in the next.
    pub end: Option<Position>,
    /// When the source committed the last transaction in it, in microseconds since 1970.
    pub committed_at: Option<i64>,
    /// Whether the source had nothing more to send.
    pub is_caught_up: bool,
}

#[derive(Debug)]
pub enum Step {
    Rows(Rows),
    Truncate,
    /// Later rows have the columns of `after`. It is to be stored even if `changes` is empty.
    Alter {
        changes: Vec<ColumnChange>,
        after: SourceTable,
    },
}

pub(crate) struct ChunkBuilder {
    steps: Vec<(usize, Step)>,
    /// For each table, the rows since its last step.
    open: Vec<Option<RowsBuilder>>,
    bytes: usize,
    committed_at: Option<i64>,
    /// Whether every step so far belongs to a transaction that has ended.
    pub is_whole: bool,
    /// Whether the last message showed that the source has no backlog.
    pub is_current: bool,
}

impl ChunkBuilder {
    pub(crate) fn new(tables: usize) -> Self {
        let open = (0..tables).map(|_| None).collect();
        Self { steps: Vec::new(), open, bytes: 0, committed_at: None, is_whole: true, is_current: false }
    }

    pub(crate) fn write_rows(
        &mut self,
        table: usize,
        width: usize,
        write: impl FnOnce(&mut RowsBuilder) -> Result<()>,
    ) -> Result<()> {
        self.is_whole = false;
        let rows = self.open[table].get_or_insert_with(|| RowsBuilder::new(width));
        let before = rows.bytes();
        write(rows)?;
        self.bytes += rows.bytes() - before;
        Ok(())
    }

    pub(crate) fn push(&mut self, table: usize, step: Step) -> Result<()> {
        self.is_whole = false;
        self.close(table)?;
        self.steps.push((table, step));
        self.bytes += STEP_BYTES;
        Ok(())
    }

    /// Ends a transaction that was committed at `committed_at` and sent at `now`.
    pub(crate) fn commit(&mut self, committed_at: i64, now: i64) {
        self.is_whole = true;
        self.is_current = now.saturating_sub(committed_at) < 1_000_000;
        self.committed_at = Some(committed_at);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes >= if self.is_whole { FULL_BYTES } else { MAX_BYTES }
    }

    /// `position` is the end of the last transaction that was read.
    pub(crate) fn take(&mut self, position: Position, is_drained: bool) -> Result<Chunk> {
        (0..self.open.len()).try_for_each(|table| self.close(table))?;
        // The rest of a transaction is owed to the caller, even if it has no more steps.
        self.bytes = if self.is_whole { 0 } else { STEP_BYTES };
        Ok(Chunk {
            steps: mem::take(&mut self.steps),
            end: self.is_whole.then_some(position),
            committed_at: self.committed_at.take(),
            is_caught_up: is_drained && self.is_whole && self.is_current,
        })
    }

    fn close(&mut self, table: usize) -> Result<()> {
        if let Some(rows) = self.open[table].take() {
            self.steps.push((table, Step::Rows(rows.finish()?)));
        }
        Ok(())
    }
}
