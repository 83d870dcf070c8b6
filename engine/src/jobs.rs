//! Work that outlives its statement: LOAD LABEL ([`broker`]), [`files`] jobs, Routine Load, those [`created`] by
//! CREATE JOB, [`export`]s and maintenance.

pub(crate) mod broker;
mod choice;
pub(crate) mod created;
pub(crate) mod export;
pub(crate) mod files;
mod maintenance;
mod retry;
pub(crate) mod routine;
mod supervisor;

use std::sync::Arc;

use quayside_catalog::{FileJob, Job, Routine};
use quayside_types::{Result, TableId};
use tokio::sync::Notify;

use self::broker::queue::JobQueue;
use self::maintenance::Maintenance;
use self::supervisor::Supervisor;
use crate::core::{Core, TableLock};
use crate::methods::multi::MultiLoads;
use crate::txn::TxnManager;

/// The jobs that are running. Between rounds of work they hold it weakly, so that dropping the engine ends them.
pub(crate) struct JobManager {
    core: Arc<Core>,
    txns: Arc<TxnManager>,
    pub(crate) queue: JobQueue,
    exports: export::RunningExports,
    pub(crate) file_jobs: Supervisor<FileJob>,
    pub(crate) routines: Supervisor<Routine>,
    pub(crate) jobs: Supervisor<Job>,
    tasks: created::task::RunningTasks,
    /// Told when a job's entry in the catalog has changed.
    changed: Arc<Notify>,
    pub(crate) multi_loads: Arc<MultiLoads>,
    maintenance: Maintenance,
}

impl JobManager {
    /// Takes up the jobs that the catalog has.
    pub(crate) async fn start(txns: &Arc<TxnManager>) -> Result<Arc<Self>> {
        let manager = Arc::new(Self {
            core: Arc::clone(&txns.core),
            txns: Arc::clone(txns),
            queue: JobQueue::default(),
            exports: Default::default(),
            file_jobs: Supervisor::new(),
            routines: Supervisor::new(),
            jobs: Supervisor::new(),
            tasks: Default::default(),
            changed: Arc::default(),
            multi_loads: MultiLoads::new(txns),
            maintenance: Maintenance::new(&txns.core),
        });
        broker::resume(&manager).await?;
        export::end_interrupted(&manager.core).await?;
        supervisor::repeat(&manager, Arc::clone(&manager.changed), |manager| async move {
            if let Err(error) = routine::scheduler::advance(&manager).await {
                tracing::warn!("cannot update routine load jobs: {error}");
            }
            manager.routines.reconcile(&manager);
            manager.file_jobs.reconcile(&manager);
            manager.jobs.reconcile(&manager);
        });
        maintenance::start(&manager);
        Ok(manager)
    }

    /// For work that only one at a time may do for a job. Jobs and tables share their ids, and so their locks.
    fn lock_job(&self, job: i64) -> impl Future<Output = TableLock> + Send + use<> {
        let core = Arc::clone(&self.core);
        async move { core.lock_table(TableId(job), true).await }
    }
}
