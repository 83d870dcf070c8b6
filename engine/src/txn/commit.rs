//! Publishes loads.
//!
//! A load's rows and its label must become durable together, or a client that sends it again would lose or double
//! them. So the segments are synced first, and one catalog transaction then records the rowsets, labels and history.
//!
//! | A load labelled `monday` has | After a crash | Sending it again |
//! | --- | --- | --- |
//! | Claimed its label, in memory | Nothing is left | Loads it |
//! | Synced its segments | The next start deletes them | Loads it |
//! | Committed, but not answered | Its rows are there | Is refused, as `FINISHED` |
//!
//! Work that needs the table's present rows, such as laying a partial update over them or checking what the writer
//! read, is done between [`Commit::lock`] and [`Locked::publish`], so that it does not hold up the catalog's thread.

use std::collections::BTreeSet;
use std::sync::Arc;

use quayside_catalog::{Edit, State, Txn};
use quayside_types::{Result, TableId};

use super::conflicts::{Reads, Validation};
use super::history::LoadTracker;
use super::mask::Mask;
use super::receipt::PendingReceipt;
use super::written::Written;
use super::{TxnManager, conflicts, group};
use crate::backend::blocking;
use crate::compaction;
use crate::core::TableLock;
use crate::pipeline::target::{Effect, has_exact_sums};

/// One statement's change to one table.
#[derive(Clone)]
pub(crate) enum Change {
    Write(Written),
    Mask(Mask),
}

impl Change {
    pub(super) fn table(&self) -> TableId {
        match self {
            Self::Write(written) => written.table,
            Self::Mask(mask) => mask.table(),
        }
    }

    pub(super) fn written(&self) -> Option<&Written> {
        if let Self::Write(written) = self { Some(written) } else { None }
    }

    pub(super) fn apply(&self, state: &mut State) -> Result<()> {
        match self {
            Self::Write(written) => written.publish(state).map(drop),
            Self::Mask(mask) => mask.apply(state),
        }
    }
}

/// Everything that becomes visible together.
#[derive(Clone, Default)]
pub(crate) struct Commit {
    /// What the changes were worked out from.
    pub(crate) reads: Vec<Reads>,
    /// In the order in which they apply.
    pub(crate) changes: Vec<Change>,
    pub(crate) labels: Vec<Arc<Txn>>,
    pub(crate) trackers: Vec<Arc<LoadTracker>>,
    /// Only for the commit of one Stream Load.
    pub(crate) receipt: Option<PendingReceipt>,
}

/// A commit that holds its tables' locks.
pub(crate) struct Locked {
    commit: Commit,
    locks: Vec<TableLock>,
    /// Set if the commit depends on reads.
    validation: Option<Validation>,
}

impl Commit {
    pub(crate) fn extend(&mut self, later: Self) {
        self.reads.extend(later.reads);
        self.changes.extend(later.changes);
        self.labels.extend(later.labels);
        self.trackers.extend(later.trackers);
    }

    fn tables(&self) -> BTreeSet<TableId> {
        self.changes.iter().map(Change::table).collect()
    }

    /// Like [`Self::lock_now`], after the rows that Group Commit has acknowledged, which must come first.
    pub(crate) async fn lock(self, txns: &Arc<TxnManager>) -> Result<Locked> {
        for table in self.tables() {
            compaction::clear_backlog(&txns.core, table).await;
            group::drain(txns, table).await?;
        }
        self.lock_now(txns, None).await
    }

    /// Takes the tables' locks, in the order of their ids, and does the work that needs their present rows.
    /// `held` is the lock of a commit to one table, if it was taken already.
    pub(crate) async fn lock_now(
        mut self,
        txns: &Arc<TxnManager>,
        held: Option<TableLock>,
    ) -> Result<Locked> {
        let state = txns.core.catalog.state();
        let needs_rows = |written: &Written| {
            let def = state.tables.get(&written.table).map_or(&written.def, |table| &table.def);
            written.is_patch() || has_exact_sums(def)
        };
        let materialized: BTreeSet<TableId> = (self.changes.iter().filter_map(Change::written))
            .filter(|written| needs_rows(written))
            .map(|written| written.table)
            .collect();
        let mut locks = Vec::from_iter(held);
        for table in self.tables().into_iter().skip(locks.len()) {
            locks.push(
                txns.core.lock_table(table, !self.reads.is_empty() || materialized.contains(&table)).await,
            );
        }
        if self.reads.is_empty() && materialized.is_empty() {
            return Ok(Locked { commit: self, locks, validation: None });
        }
        let txns = Arc::clone(txns);
        let (commit, validation) = blocking(move || {
            let validate = || conflicts::validate(&txns.core, &self.reads, &self.changes);
            let validation = (!self.reads.is_empty()).then(validate).transpose()?;
            let mut trial = State::clone(&txns.core.catalog.state());
            for change in self.changes.iter_mut().filter(|change| materialized.contains(&change.table())) {
                match change {
                    Change::Write(written) => {
                        *written = written.clone().materialize(&txns.core.storage, &mut trial)?
                    }
                    Change::Mask(mask) => mask.apply(&mut trial)?,
                }
            }
            Ok((self, validation))
        })
        .await?;
        Ok(Locked { commit, locks, validation })
    }

    fn apply(&self, edit: &mut Edit, validation: Option<&Validation>) -> Result<()> {
        if let Some(validation) = validation {
            validation.confirm(&mut edit.state, &self.tables())?;
        }
        self.receipt.iter().try_for_each(|receipt| receipt.check(&edit.state))?;
        for change in &self.changes {
            let Change::Write(written) = change else {
                change.apply(&mut edit.state)?;
                continue;
            };
            let tablets = written.publish(&mut edit.state)?;
            self.receipt.iter().try_for_each(|receipt| receipt.store(&mut edit.state, &tablets))?;
            // What an overwrite or a partial update does depends on the rows that it meets, as a DELETE's does.
            if !matches!(written.effect, Effect::Append | Effect::Create) {
                edit.state.note_dependency(written.table, written.table);
            }
        }
        self.labels.iter().for_each(|txn| edit.commit_label(txn));
        self.trackers.iter().for_each(|tracker| tracker.finish_in(edit));
        Ok(())
    }
}

impl Locked {
    pub(crate) async fn publish(self, txns: &TxnManager) -> Result<()> {
        self.publish_with(txns, |_| Ok(())).await
    }

    /// Once the catalog has been asked, the commit goes through even if this future is dropped.
    pub(super) async fn publish_with(
        self,
        txns: &TxnManager,
        also: impl FnOnce(&mut Edit) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Self { commit, locks, validation } = self;
        let commit = Arc::new(commit);
        let rowsets = commit
            .changes
            .iter()
            .filter_map(Change::written)
            .flat_map(|written| &written.runs)
            .flat_map(|run| &run.rowsets);
        let rows = rowsets.map(|(_, extent)| extent.rows).sum();
        let held = (locks, Arc::clone(&commit));
        txns.core
            .catalog
            .change(held, move |edit| also(edit).and_then(|()| commit.apply(edit, validation.as_ref())))
            .await?;
        txns.core.metrics.commits.add(1);
        txns.core.metrics.committed_rows.add(rows);
        txns.core.committed.notify_one();
        Ok(())
    }
}
