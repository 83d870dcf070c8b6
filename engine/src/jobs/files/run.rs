//! One revision of a file job at work.

use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Edit, FileJob, FileState, LedgerEntry, State};
use quayside_tvf::File;
use quayside_types::{Result, bail};
use tokio_util::sync::CancellationToken;

use super::POLL_INTERVAL;
use super::watch::{self, FileFeed, Listing, Status};
use crate::deadline::Deadline;
use crate::jobs::JobManager;
use crate::jobs::broker::attempt::AnalyzedLoad;
use crate::jobs::broker::stored::StoredLoad;
use crate::jobs::supervisor::{ContinuousJob, JobRun, Supervisor};
use crate::rights::User;
use crate::txn::generated_label;
use crate::txn::history::short;
use crate::txn::load::LoadTxn;

impl Supervisor<FileJob> {
    pub(crate) fn status(&self, job: &FileJob) -> Status {
        let run = self.latest_run(job).filter(|_| job.is_active());
        run.map(|run| run.status.lock().clone()).unwrap_or_default()
    }
}

impl ContinuousJob for FileJob {
    type Status = Mutex<Status>;

    fn unfinished(state: &State) -> impl Iterator<Item = &Arc<Self>> {
        state.file_jobs.values()
    }

    fn id(&self) -> i64 {
        self.id
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn is_active(&self) -> bool {
        !self.is_paused
    }

    fn work(manager: &Arc<JobManager>, run: Arc<JobRun<Self>>) -> impl Future<Output = ()> + Send + 'static {
        let manager = Arc::downgrade(manager);
        async move { watch::work(&*run, manager).await }
    }
}

impl JobRun<FileJob> {
    /// The job's statement, checked against the present catalog and its user's present privileges.
    fn check(&self, manager: &Arc<JobManager>) -> Result<(AnalyzedLoad, Deadline)> {
        let job = &self.job;
        let stored = StoredLoad {
            statement: &job.statement,
            database: job.database,
            tables: &[job.table],
            user: User::stored(job.user_id, &job.user),
            time_zone: &job.time_zone,
            compute_group: &job.compute_group,
        };
        let (planner, mut load) = stored.restore(&manager.txns)?;
        load.properties.take(POLL_INTERVAL);
        if load.properties.get("strict_mode").is_none() {
            load.properties.insert("strict_mode", job.strict.to_string());
        }
        let checked = AnalyzedLoad::new(planner, &load)?;
        let deadline = Deadline::after(checked.options.timeout_seconds, &self.stop);
        Ok((checked, deadline))
    }
}

impl FileFeed for JobRun<FileJob> {
    fn id(&self) -> i64 {
        self.job.id
    }

    fn poll_seconds(&self) -> u64 {
        self.job.poll_seconds
    }

    fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    fn status(&self) -> &Mutex<Status> {
        &self.status
    }

    async fn list(&self, manager: &Arc<JobManager>) -> Result<Listing> {
        let (checked, deadline) = self.check(manager)?;
        let listing = Listing::of(checked.locations().collect());
        deadline.limit(listing).await
    }

    async fn load(&self, manager: &Arc<JobManager>, file: &File) -> Result<()> {
        let job = Arc::clone(&self.job);
        let tracker = manager.txns.track(
            "FILE_LOAD",
            &User::stored(job.user_id, &job.user),
            manager.core.catalog.state().database_name(job.database),
        );
        tracker.update(|record| record.comment.clone_from(&job.name));
        let label = generated_label(&format!("file_{}_", job.id));
        let mut load =
            tracker.note(LoadTxn::begin(&manager.txns, &tracker, job.database, &label, &self.stop))?;
        let (checked, deadline) = tracker.note(self.check(manager))?;
        checked.tables().for_each(|table| tracker.add_table(table));
        load.deadline = deadline;
        let (path, entry) = watch::entry(file, &label, manager.core.clock.now());
        let enter_loaded = {
            let tracker = Arc::clone(&tracker);
            let path = path.clone();
            let entry = entry.clone();
            move |edit: &mut Edit| {
                let entry = LedgerEntry {
                    counts: tracker.record().counts,
                    at: edit.state.clock.now(),
                    ..entry.clone()
                };
                enter(edit, &job, vec![(path.clone(), entry)])
            }
        };
        load.hook = Some(Arc::new(enter_loaded));
        let run = async { checked.plan(load, vec![vec![file.clone()]]).await?.run().await };
        match tracker.note(run.await) {
            Err(error) if watch::is_fault_of_file(&error) => {
                let error = Some(short(&error.to_string()));
                self.enter(manager, vec![(path, LedgerEntry { state: FileState::Failed, error, ..entry })])
                    .await
            }
            outcome => outcome,
        }
    }

    async fn enter(&self, manager: &JobManager, entries: Vec<(String, LedgerEntry)>) -> Result<()> {
        let job = Arc::clone(&self.job);
        manager.core.catalog.change((), move |edit| enter(edit, &job, entries)).await
    }
}

fn enter(edit: &mut Edit, job: &FileJob, entries: Vec<(String, LedgerEntry)>) -> Result<()> {
    if edit.state.file_jobs.get(&job.id).is_none_or(|current| current.revision != job.revision) {
        bail!(Conflict, "the file load job {} has changed", job.name);
    }
    entries.into_iter().for_each(|(path, entry)| edit.enter_in_ledger(job.id, path, entry));
    Ok(())
}
