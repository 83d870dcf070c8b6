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
use quayside_types::{Result, TableId, error};
use tokio::sync::OwnedRwLockWriteGuard;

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
    /// Set if the writer has kept rows out of its table's Group Commit all along.
    pub(crate) paused: Option<Arc<Vec<OwnedRwLockWriteGuard<()>>>>,
}

/// A commit that holds its tables' locks.
pub(crate) struct Locked {
    commit: Commit,
    locks: Vec<TableLock>,
    /// They keep rows out of Group Commit while sums that were checked without them commit.
    gates: Vec<OwnedRwLockWriteGuard<()>>,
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

    /// The tables that get rows whose sums could overflow.
    fn summed_tables(&self, state: &State) -> BTreeSet<TableId> {
        let has_sums = |written: &&Written| {
            has_exact_sums(state.tables.get(&written.table).map_or(&written.def, |table| &table.def))
        };
        self.changes
            .iter()
            .filter_map(Change::written)
            .filter(has_sums)
            .map(|written| written.table)
            .collect()
    }

    /// Takes the tables' locks, after the rows that Group Commit has acknowledged, which must come first.
    pub(crate) async fn lock(self, txns: &Arc<TxnManager>) -> Result<Locked> {
        for table in self.tables() {
            compaction::clear_backlog(&txns.core, table).await;
            group::drain(txns, table).await?;
        }
        let summed = self.summed_tables(&txns.core.catalog.state());
        // Group Commit holds rows in the form of the present columns.
        let written = self.changes.iter().filter_map(Change::written);
        let altered = Vec::from_iter(
            written
                .filter(|written| written.def.based_on.is_some() || written.effect == Effect::Rebuild)
                .map(|written| written.table),
        );
        if let ([Change::Write(written)], [], false) = (&self.changes[..], &self.reads[..], summed.is_empty())
            && altered.is_empty()
        {
            let (measured, storage) = (written.clone(), Arc::clone(&txns.core.storage));
            let fill = blocking(move || measured.fill(&storage)).await?;
            let lock = txns.core.lock_table(written.table, false).await;
            let state = txns.core.catalog.state();
            if state
                .tables
                .get(&written.table)
                .is_some_and(|table| txns.headroom.admit(table, &written.def, fill))
            {
                return Ok(Locked { commit: self, locks: vec![lock], gates: Vec::new(), validation: None });
            }
        }
        let gates = group::pause(txns, summed.iter().copied().chain(altered).collect()).await?;
        self.lock_and_check(txns, None, summed, gates).await
    }

    /// For a commit to one table whose sole lock is `held`.
    pub(crate) async fn with_lock(self, txns: &Arc<TxnManager>, held: TableLock) -> Result<Locked> {
        let summed = self.summed_tables(&txns.core.catalog.state());
        // The group could not be published now, since that needs the lock.
        let gates = summed
            .iter()
            .filter(|_| self.paused.is_none())
            .map(|&table| group::pause_if_empty(txns, table))
            .collect::<Option<_>>();
        let gates = gates.ok_or_else(|| {
            error!(Conflict, "other loads are adding to the table's sums; run the statement again")
        })?;
        self.lock_and_check(txns, Some(held), summed, gates).await
    }

    /// For the commit of a group, whose rows were all [admitted](super::headroom).
    pub(super) async fn lock_for_group(self, txns: &Arc<TxnManager>) -> Result<Locked> {
        self.lock_and_check(txns, None, BTreeSet::new(), Vec::new()).await
    }

    /// Takes the locks that are not `held`, in the order of their ids, and does the work that needs the tables'
    /// present rows. `gates` are those of the `summed` tables.
    async fn lock_and_check(
        mut self,
        txns: &Arc<TxnManager>,
        held: Option<TableLock>,
        summed: BTreeSet<TableId>,
        gates: Vec<OwnedRwLockWriteGuard<()>>,
    ) -> Result<Locked> {
        let patches = self.changes.iter().filter_map(Change::written).filter(|written| written.is_patch());
        let materialized: BTreeSet<TableId> =
            patches.map(|written| written.table).chain(summed.clone()).collect();
        let mut locks = Vec::from_iter(held);
        for table in self.tables().into_iter().skip(locks.len()) {
            locks.push(
                txns.core.lock_table(table, !self.reads.is_empty() || materialized.contains(&table)).await,
            );
        }
        if self.reads.is_empty() && materialized.is_empty() {
            return Ok(Locked { commit: self, locks, gates, validation: None });
        }
        let txns = Arc::clone(txns);
        // The locks go along, so that a caller who gives up does not free them while the table is being measured.
        blocking(move || {
            let validate = || conflicts::validate(&txns.core, &self.reads, &self.changes);
            let validation = (!self.reads.is_empty()).then(validate).transpose()?;
            let state = txns.core.catalog.state();
            let mut trial = State::clone(&state);
            for change in self.changes.iter_mut().filter(|change| materialized.contains(&change.table())) {
                match change {
                    Change::Write(written) => {
                        *written = written.clone().materialize(&txns.core.storage, &mut trial)?
                    }
                    Change::Mask(mask) => mask.apply(&mut trial)?,
                }
            }
            for table in &summed {
                let before = state.tables.get(table).map(AsRef::as_ref);
                txns.headroom.measure(&txns.core.storage, before, trial.current(*table)?);
            }
            Ok(Locked { commit: self, locks, gates, validation })
        })
        .await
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
    pub(crate) async fn publish_with(
        self,
        txns: &TxnManager,
        also: impl FnOnce(&mut Edit) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Self { commit, locks, gates, validation } = self;
        let commit = Arc::new(commit);
        let rowsets = commit
            .changes
            .iter()
            .filter_map(Change::written)
            .flat_map(|written| &written.runs)
            .flat_map(|run| &run.rowsets);
        let rows = rowsets.map(|(_, extent)| extent.rows).sum();
        let (held, asked) = ((locks, gates, Arc::clone(&commit)), std::time::Instant::now());
        txns.core
            .catalog
            .change(held, move |edit| also(edit).and_then(|()| commit.apply(edit, validation.as_ref())))
            .await?;
        txns.core.metrics.commits.add(1);
        txns.core.metrics.commit_time.add(asked.elapsed());
        txns.core.metrics.committed_rows.add(rows);
        Ok(())
    }
}
