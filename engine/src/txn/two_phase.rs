//! Two-phase commit, and what has become of a transaction.
//!
//! A prepared load is an entry in the catalog that keeps its segments. Its commit or abort removes the
//! entry while it holds the load's claim, so of two decisions that race, exactly one goes through.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::{
    Edit, Extent, LoadRecord, LoadState, Prepared, State, Txn, TxnFilter, TxnInfo, TxnStatus,
};
use quayside_functions::Lift;
use quayside_storage::{Run, Slot};
use quayside_types::{DatabaseId, Privileges, Result, Scope, TableId, TxnId, bail, error};
use tokio_util::sync::CancellationToken;

use super::commit::{Change, Commit};
use super::history::ended;
use super::load::Ending;
use super::written::Written;
use super::{TxnManager, group};
use crate::rights::{Rights, User};
use crate::txn::load::LoadTxn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Commit,
    Abort,
}

#[derive(Clone, Debug)]
pub enum TxnName {
    Id(TxnId),
    Label(String),
}

impl std::fmt::Display for TxnName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Id(id) => write!(f, "transaction [{id}]"),
            Self::Label(label) => write!(f, "label [{label}]"),
        }
    }
}

#[derive(Default)]
pub(crate) struct TwoPhase {
    /// Each prepared load's claim on its label, which a decision holds locked.
    prepared: Mutex<HashMap<TxnId, Claim>>,
    /// Loads in their first phase, which a connector that has restarted may abort.
    writing: Mutex<HashMap<TxnId, (TableId, CancellationToken)>>,
}

type Claim = Arc<tokio::sync::Mutex<Option<Arc<Txn>>>>;
/// [`Prepared::plan`]: the write, and the rowsets of each of its segments.
type Plan = (Written, Vec<Vec<(Slot, Extent)>>);

/// Lets a load in its first phase be aborted, until it is dropped.
pub(crate) struct Abortable(Arc<TxnManager>, TxnId);

/// `None` unless the load has two phases.
pub(crate) fn allow_abort(load: &LoadTxn, table: TableId) -> Option<Abortable> {
    matches!(load.ending, Ending::Prepare).then(|| {
        load.txns.two_phase.writing.lock().insert(load.txn.id, (table, load.deadline.cancel.clone()));
        Abortable(Arc::clone(&load.txns), load.txn.id)
    })
}

impl Drop for Abortable {
    fn drop(&mut self) {
        self.0.two_phase.writing.lock().remove(&self.1);
    }
}

pub(super) async fn prepare(txns: &Arc<TxnManager>, txn: &Arc<Txn>, mut commit: Commit) -> Result<()> {
    let (Some(Change::Write(mut written)), true) = (commit.changes.pop(), commit.changes.is_empty()) else {
        bail!(Internal, "a two-phase load writes one table")
    };
    let (table, runs) = (written.table, std::mem::take(&mut written.runs));
    let (segments, rowsets) = runs.into_iter().map(|run| (run.segment, run.rowsets)).unzip();
    // The second phase must not be able to fail, so new columns come with the first.
    let proposed = Arc::clone(&written.def);
    let altered = Arc::make_mut(&mut written.def).based_on.take().map(|_| table);
    let paused = group::pause(txns, Vec::from_iter(altered)).await?;
    let plan: Plan = (written, rowsets);
    let lifetime = txns.core.settings().stream_load_default_precommit_timeout_second as i64;
    let mut prepared = Prepared {
        record: None,
        txn: txn.id,
        database: txn.database,
        label: txn.label.clone(),
        expires_at: txns.core.clock.now().saturating_add(lifetime.saturating_mul(1_000_000)),
        plan: serde_json::to_string(&plan).map_err(|cause| error!(Internal, "{cause}"))?,
        segments,
    };
    let (owned, txn) = (Arc::clone(txns), Arc::clone(txn));
    let store = async move {
        let held = (prepared.segments.clone(), paused);
        let add = move |edit: &mut Edit| {
            prepared.record =
                commit.trackers.first().map(|tracker| tracker.end_with(edit, LoadState::Prepared));
            edit.state.prepared.insert(prepared.txn, Arc::new(prepared));
            // This also stores how many AUTO_INCREMENT values the table has used.
            edit.state.edit_table(table, |table, state| table.adopt(&proposed, state))
        };
        owned.core.catalog.change(held, add).await?;
        owned.two_phase.prepared.lock().insert(txn.id, Arc::new(Some(txn).into()));
        Ok(())
    };
    txns.core.tasks.spawn(store).await.lift()?
}

/// Claims the labels of the loads that the last run left prepared.
pub(crate) fn resume(txns: &TxnManager) -> Result<()> {
    for prepared in txns.core.catalog.state().prepared.values() {
        let txn = Arc::new(txns.core.catalog.resume(prepared)?);
        txns.two_phase.prepared.lock().insert(txn.id, Arc::new(Some(txn).into()));
    }
    Ok(())
}

/// Whether a load into the table awaits its second phase.
pub(super) fn is_prepared_for(state: &State, table: TableId) -> Result<bool> {
    state.prepared.values().try_fold(false, |found, load| Ok(found || plan_of(load)?.0.table == table))
}

fn plan_of(prepared: &Prepared) -> Result<Plan> {
    serde_json::from_str(&prepared.plan)
        .map_err(|cause| error!(Corrupt, "transaction [{}] is unreadable: {cause}", prepared.txn))
}

/// Returns false if the load is not, or is no longer, prepared.
async fn carry_out(txns: &Arc<TxnManager>, id: TxnId, decision: Decision) -> Result<bool> {
    let Some(claim) = txns.two_phase.prepared.lock().get(&id).cloned() else { return Ok(false) };
    let owned = Arc::clone(txns);
    let work = async move {
        let (txns, mut claim) = (owned, claim.lock().await);
        let (Some(txn), Some(prepared)) =
            (claim.clone(), txns.core.catalog.state().prepared.get(&id).cloned())
        else {
            return Ok(false);
        };
        let remove = move |edit: &mut Edit| {
            if let Some(record) = edit.state.prepared.remove(&id).and_then(|load| load.record.clone()) {
                let (state, error) = match decision {
                    Decision::Commit => (LoadState::Finished, None),
                    Decision::Abort => {
                        (LoadState::Failed, Some("the load was prepared, and then aborted".to_owned()))
                    }
                };
                edit.store_load(ended(
                    LoadRecord { state, error, ..record },
                    Vec::new(),
                    edit.state.clock.now(),
                ));
            }
            Ok(())
        };
        if decision == Decision::Abort {
            drop(txn);
            txns.core.catalog.change((), remove).await?;
        } else {
            let (mut written, rowsets) = plan_of(&prepared)?;
            let segments = prepared.segments.iter().cloned();
            written.runs.extend(segments.zip(rowsets).map(|(segment, rowsets)| Run { segment, rowsets }));
            let commit =
                Commit { changes: vec![Change::Write(written)], labels: vec![txn], ..Commit::default() };
            commit.lock(&txns).await?.publish_with(&txns, remove).await?;
        }
        claim.take();
        txns.two_phase.prepared.lock().remove(&id);
        Ok(true)
    };
    txns.core.tasks.spawn(work).await.lift()?
}

pub(crate) async fn abort_expired(txns: &Arc<TxnManager>) -> Result<()> {
    let expired = txns
        .core
        .catalog
        .state()
        .prepared
        .values()
        .filter(|load| load.expires_at <= txns.core.clock.now())
        .cloned()
        .collect::<Vec<_>>();
    for load in expired {
        if carry_out(txns, load.txn, Decision::Abort).await? {
            tracing::warn!("load {} was prepared but never committed, and is now aborted", load.label);
        }
    }
    Ok(())
}

/// The matching transactions, oldest first.
pub(crate) fn statuses(txns: &TxnManager, database: DatabaseId, filter: &TxnFilter) -> Result<Vec<TxnInfo>> {
    let mut found = txns.core.catalog.transactions(database, filter)?;
    let unpublished: std::collections::HashSet<TxnId> = txns.groups.unpublished().into_iter().collect();
    let prepared = txns.two_phase.prepared.lock();
    for txn in &mut found {
        txn.status = match txn.status {
            TxnStatus::Running if prepared.contains_key(&txn.id) => TxnStatus::Prepared,
            TxnStatus::Visible if unpublished.contains(&txn.id) => TxnStatus::Committed,
            status => status,
        };
    }
    Ok(found)
}

impl TxnManager {
    fn find_txn(&self, database: &str, name: &TxnName, user: &User) -> Result<Option<TxnInfo>> {
        Rights::of(&self.core.catalog.state(), user.id).require_loading_in(database)?;
        let filter = match name {
            TxnName::Id(id) => TxnFilter::Id(*id),
            TxnName::Label(label) => TxnFilter::Label(label.clone()),
        };
        Ok(statuses(self, self.core.catalog.state().database(database)?.id, &filter)?.pop())
    }

    pub(crate) fn txn_status(&self, database: &str, name: &TxnName, user: &User) -> Result<TxnStatus> {
        Ok(self.find_txn(database, name, user)?.map_or(TxnStatus::Unknown, |txn| txn.status))
    }

    fn check_decider(&self, database: &str, id: TxnId, writing: Option<TableId>, user: &User) -> Result<()> {
        let state = self.core.catalog.state();
        let prepared =
            state.prepared.get(&id).map(|load| plan_of(load)).transpose()?.map(|(written, _)| written.table);
        let Some(table) = prepared.or(writing) else { return Ok(()) };
        let rights = Rights::of(&state, user.id);
        rights.require(
            Privileges::LOAD,
            &state
                .tables
                .get(&table)
                .map_or(Scope::Database(database.to_owned()), |table| rights.scope_of(table)),
        )
    }

    /// Commits or aborts a load that had `two_phase_commit`. Connectors parse these messages.
    pub(crate) async fn decide(
        self: &Arc<Self>,
        database: &str,
        name: &TxnName,
        decision: Decision,
        user: &User,
    ) -> Result<()> {
        let mut has_cancelled = false;
        loop {
            let Some(TxnInfo { id, status, .. }) = self.find_txn(database, name, user)? else {
                bail!(Invalid, "{name} not found")
            };
            let writing = self.two_phase.writing.lock().get(&id).cloned();
            self.check_decider(database, id, writing.as_ref().map(|(table, _)| *table), user)?;
            match (status, decision) {
                (TxnStatus::Prepared, _) if carry_out(self, id, decision).await? => return Ok(()),
                (TxnStatus::Prepared, _) => {}
                (TxnStatus::Running, Decision::Abort) if has_cancelled || writing.is_some() => {
                    writing.iter().for_each(|(_, cancel)| cancel.cancel());
                    has_cancelled = true;
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                (TxnStatus::Aborted, Decision::Abort) if has_cancelled => return Ok(()),
                (TxnStatus::Running, _) => {
                    bail!(Conflict, "transaction [{id}] is prepare, not pre-committed.")
                }
                (TxnStatus::Aborted, _) => bail!(Conflict, "transaction [{id}] is already aborted."),
                (_, Decision::Commit) => {
                    bail!(
                        Conflict,
                        "transaction [{id}] is already {}, not pre-committed.",
                        status.name().to_lowercase()
                    )
                }
                (_, Decision::Abort) => {
                    bail!(Conflict, "transaction [{id}] is already {}, could not abort.", status.name())
                }
            }
        }
    }
}
