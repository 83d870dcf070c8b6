//! Transactions: how segments become rows of a table, exactly once.
//!
//! A load claims its label in memory, writes segments that nothing refers to, and ends in a [`commit`]: one catalog
//! transaction that records the rowsets together with the label. A crash before that frees the label, and the next
//! start deletes the segments. After it, the label refuses a second copy.
//!
//! A [`load::LoadTxn`] is that life of one load. The commit may be put off by an SQL [`transaction`], by
//! [`two_phase`] commit or by [`group`] commit.

pub(crate) mod commit;
pub(crate) mod conflicts;
pub(crate) mod group;
mod headroom;
pub(crate) mod history;
pub(crate) mod load;
pub(crate) mod mask;
pub(crate) mod receipt;
pub(crate) mod transaction;
pub(crate) mod two_phase;
mod waiting_rows;
pub(crate) mod written;

use std::sync::Arc;

use quayside_catalog::Txn;

use self::group::Groups;
use self::history::RunningLoads;
use self::two_phase::TwoPhase;
use crate::backend::blocking;
use crate::core::Core;
use crate::pipeline::counters::LoadCounters;
use crate::pipeline::error_logs::ErrorLogs;

/// The transactions that have begun and are not in the catalog yet.
pub(crate) struct TxnManager {
    pub(crate) core: Arc<Core>,
    pub(crate) error_logs: Arc<ErrorLogs>,
    groups: Groups,
    headroom: headroom::Headroom,
    two_phase: TwoPhase,
    trackers: RunningLoads,
}

impl TxnManager {
    /// Takes up what the last run left: prepared loads, and the rows that Group Commit had acknowledged.
    pub(crate) async fn start(core: &Arc<Core>) -> quayside_types::Result<Arc<Self>> {
        let settings = core.settings();
        let owned = Arc::clone(core);
        let error_logs = blocking(move || ErrorLogs::open(&owned)).await?;
        let txns = Arc::new(Self {
            core: Arc::clone(core),
            error_logs,
            groups: Groups::new(settings.group_commit_queue_mem_limit),
            headroom: headroom::Headroom::default(),
            two_phase: TwoPhase::default(),
            trackers: RunningLoads::default(),
        });
        two_phase::resume(&txns)?;
        group::replay(&txns).await?;
        Ok(txns)
    }

    pub(crate) fn counters(&self, max_filter_ratio: f64) -> Arc<LoadCounters> {
        LoadCounters::new(&self.core, &self.error_logs, max_filter_ratio)
    }
}

pub(crate) fn generated_label(prefix: &str) -> String {
    format!("{prefix}{}", uuid::Uuid::new_v4())
}

/// What Doris's INSERT, BEGIN and COMMIT tell the client.
pub(crate) fn info(txn: &Txn, status: &str) -> String {
    describe_txn(&txn.label, txn.id, status)
}

pub(crate) fn describe_txn(label: &str, id: quayside_types::TxnId, status: &str) -> String {
    format!("{{'label':'{label}', 'status':'{status}', 'txnId':'{id}'}}")
}
