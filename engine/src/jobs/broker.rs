//! LOAD LABEL jobs: durable, queued by priority, and run in the background.
//!
//! A job is stored when it is submitted, and moves to the history when it ends: in the same transaction as its
//! rows if it succeeds. So one that is still queued at start has loaded nothing, and is simply run again.

pub(crate) mod attempt;
pub(crate) mod cancel;
pub(crate) mod queue;
pub(crate) mod stored;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::FutureExt;
use quayside_catalog::{Edit, JobDetails, LoadRecord, QueuedJob, Txn};
use quayside_sql::ast;
use quayside_types::{Error, ErrorKind, Result, bail};

use self::attempt::{AnalyzedLoad, Progress};
use self::queue::LiveJob;
use self::stored::StoredLoad;
use super::JobManager;
use super::retry::{Cause, backoff};
use crate::deadline::Deadline;
use crate::output::Rows;
use crate::pipeline::options::LoadOptions;
use crate::plan::planner::Planner;
use crate::rights::User;
use crate::txn::generated_label;
use crate::txn::history::{LoadTracker, failure_kind, job_details, short};
use crate::txn::load::LoadTxn;

pub(crate) const BROKER_LOAD: &str = "BROKER_LOAD";
/// How often a job is tried when its source fails in a way that may pass.
const MAX_ATTEMPTS: u32 = 3;
/// A job that keeps being interrupted may be what brings the server down.
const MAX_RESTARTS: u32 = 3;

/// Whatever can be found wrong without reading a file fails the statement rather than the job.
pub(crate) async fn submit(manager: &Arc<JobManager>, planner: Planner, load: ast::Load) -> Result<()> {
    let manager = Arc::clone(manager);
    let database = planner.catalog.database(planner.database(&load.label.database)?)?.id;
    let txn = manager.core.catalog.begin(database, &load.label.name)?;
    let (user, compute_group) = (planner.variables.user.clone(), planner.variables.compute_group.clone());
    let checked = AnalyzedLoad::new(planner, &load)?;
    manager.queue.check_room(manager.core.settings().desired_max_waiting_jobs)?;
    let LoadOptions { timeout_seconds, max_filter_ratio, zone, .. } = checked.options;
    let details = job_details(&manager.core, &txn, timeout_seconds, max_filter_ratio);
    let queued = QueuedJob {
        id: details.id,
        database,
        statement: load.text,
        compute_group,
        time_zone: zone.to_string(),
        restarts: 0,
        record: LoadRecord {
            label: txn.label.clone(),
            tables: checked.tables().map(|table| table.id).collect(),
            user: user.name,
            user_id: user.id,
            started_at: manager.core.clock.now(),
            job: Some(JobDetails { comment: checked.comment.clone(), started_at: None, ..details }),
            ..LoadRecord::default()
        },
    };
    let live = manager.queue.admit(queued.clone(), track(&manager, &queued), checked.priority);
    live.tracker.join(&txn);
    // In a task of its own, so that a client that goes away cannot leave a stored job that nobody runs.
    let (stored, is_stored) = tokio::sync::oneshot::channel();
    manager.core.tasks.clone().spawn(async move {
        match store(&manager, queued).await {
            Ok(()) => {
                _ = stored.send(Ok(()));
                run(manager, live, txn).await;
            }
            failed => {
                manager.queue.remove(&live);
                drop(txn);
                _ = stored.send(live.tracker.note(failed));
            }
        }
    });
    is_stored.await.unwrap_or_else(|_| bail!(Internal, "the job's task has stopped"))
}

async fn store(manager: &JobManager, job: QueuedJob) -> Result<()> {
    let store = move |edit: &mut Edit| {
        edit.queue_job(job);
        Ok(())
    };
    manager.core.catalog.change((), store).await
}

/// Starts the record of one run of a job.
fn track(manager: &JobManager, job: &QueuedJob) -> Arc<LoadTracker> {
    let (state, submitted) = (manager.core.catalog.state(), &job.record);
    let user = User::stored(submitted.user_id, &submitted.user);
    let tracker = manager.txns.track(BROKER_LOAD, &user, state.database_name(job.database));
    submitted.tables.iter().filter_map(|id| state.tables.get(id)).for_each(|table| tracker.add_table(table));
    let statement = Some(quayside_sql::redact(&job.statement).unwrap_or_default());
    tracker.update(|record| {
        (record.label, record.started_at) = (submitted.label.clone(), submitted.started_at);
        record.job = submitted.job.clone().map(|details| JobDetails { statement, ..details });
        record.comment = record.job.as_ref().map(|details| short(&details.comment)).unwrap_or_default();
    });
    tracker
}

/// It is stored at once, or the next start would run the job again.
async fn fail(manager: &JobManager, tracker: &Arc<LoadTracker>, kind: &'static str, message: String) {
    let failing = Arc::clone(tracker);
    let store = move |edit: &mut Edit| {
        failing.fail_in(edit, kind, &message);
        Ok(())
    };
    if let Err(error) = manager.core.catalog.change((), store).await {
        tracing::warn!("cannot record that load {} failed: {error}", tracker.record().label);
    }
}

/// Takes up the jobs that the last run left unfinished, before any other load can claim their labels.
pub(crate) async fn resume(manager: &Arc<JobManager>) -> Result<()> {
    for mut job in manager.core.catalog.queued_jobs()? {
        job.restarts += 1;
        let claim = || {
            if job.restarts > MAX_RESTARTS {
                bail!(Invalid, "the server stopped {} times while this job was unfinished", job.restarts);
            }
            let (planner, load) = restore(manager, &job)?;
            let priority = AnalyzedLoad::new(planner, &load)?.priority;
            Ok((priority, manager.core.catalog.begin(job.database, &job.record.label)?))
        };
        match claim() {
            Ok((priority, txn)) => {
                store(manager, job.clone()).await?;
                let tracker = track(manager, &job);
                tracker.join(&txn);
                let live = manager.queue.admit(job, tracker, priority);
                manager.core.tasks.spawn(run(Arc::clone(manager), live, txn));
            }
            Err(error) => fail(manager, &track(manager, &job), "ETL_SUBMIT_FAIL", error.to_string()).await,
        }
    }
    Ok(())
}

fn restore(manager: &Arc<JobManager>, job: &QueuedJob) -> Result<(Planner, ast::Load)> {
    let stored = StoredLoad {
        statement: &job.statement,
        database: job.database,
        tables: &job.record.tables,
        user: User::stored(job.record.user_id, &job.record.user),
        time_zone: &job.time_zone,
        compute_group: &job.compute_group,
    };
    stored.restore(&manager.txns)
}

async fn run(manager: Arc<JobManager>, live: Arc<LiveJob>, txn: Txn) {
    let (submitted, txn) = (&live.queued.record, Arc::new(txn));
    let waited = Duration::from_micros((manager.core.clock.now() - submitted.started_at).max(0) as u64);
    let timeout = submitted.job.as_ref().map_or(0, |job| job.timeout_seconds);
    let deadline = Deadline::after(timeout, &manager.core.closing).shortened_by(waited);
    let stop = deadline.cancel.clone();
    // A task of its own, so that even a panic ends the job.
    let mut work = tokio::spawn(work(Arc::clone(&manager), Arc::clone(&live), Arc::clone(&txn), deadline));
    let outcome = tokio::select! {
        outcome = &mut work => outcome,
        () = live.cancel.cancelled() => {
            stop.cancel();
            work.await
        }
    };
    let failure = match outcome {
        Ok(Ok(())) => None,
        _ if live.cancel.is_cancelled() => Some(("USER_CANCEL", "user cancel".to_owned())),
        _ if manager.core.closing.is_cancelled() => {
            // The job stays queued, and runs again at the next start.
            live.tracker.discard();
            None
        }
        Ok(Err((kind, error))) => Some((kind, error.to_string())),
        Err(panic) => Some(("UNKNOWN", panic.to_string())),
    };
    if let Some((kind, message)) = failure {
        live.was_cancelled.store(true, Ordering::SeqCst);
        fail(&manager, &live.tracker, kind, message).await;
    }
    live.attempt.lock().take();
    drop(txn);
    manager.queue.remove(&live);
}

async fn work(
    manager: Arc<JobManager>,
    live: Arc<LiveJob>,
    txn: Arc<Txn>,
    deadline: Deadline,
) -> Result<(), (&'static str, Error)> {
    let classified = |error: Error| (failure_kind(&error), error);
    deadline.limit(manager.queue.wait_for_turn(&manager.core, &live)).await.map_err(classified)?;
    let mut attempts = 0;
    loop {
        attempts += 1;
        let planned = deadline.limit(async {
            let (planner, statement) = restore(&manager, &live.queued)?;
            let checked = AnalyzedLoad::new(planner, &statement)?;
            let files = checked.list().await?;
            let mut load = LoadTxn::in_txn(
                &manager.txns,
                Arc::clone(&txn),
                Some(Arc::clone(&live.tracker)),
                &deadline.cancel,
            );
            load.deadline = deadline.clone();
            let now = manager.core.clock.now();
            live.tracker
                .update(|record| record.job.iter_mut().for_each(|job| _ = job.started_at.get_or_insert(now)));
            checked.plan(load, files).await
        });
        let (failed, may_have_committed) = match planned.await {
            Ok(plan) => {
                *live.attempt.lock() = Some(Progress::of(&plan));
                match plan.run().await {
                    Ok(()) => return Ok(()),
                    Err(error) => (classified(error), plan.load.may_have_committed()),
                }
            }
            Err(error) if error.kind() == ErrorKind::Timeout => (classified(error), false),
            Err(error) => (("ETL_RUN_FAIL", error), false),
        };
        if may_have_committed
            || attempts == MAX_ATTEMPTS
            || deadline.cancel.is_cancelled()
            || Cause::of(&failed.1) != Cause::Transient
        {
            return Err(failed);
        }
        tracing::warn!("load {} will be tried again: {}", txn.label, failed.1);
        let pause = manager.core.clock.sleep(backoff(attempts));
        deadline.limit(pause.map(Ok)).await.map_err(classified)?;
    }
}

pub(crate) async fn explain(planner: Planner, statement: &ast::Load, verbose: bool) -> Result<Rows> {
    let database = planner.catalog.database(planner.database(&statement.label.database)?)?.id;
    let txn = planner.core.catalog.begin(database, &generated_label("explain_"))?;
    let load = LoadTxn::in_txn(&planner.txns, Arc::new(txn), None, &planner.cancel);
    let checked = AnalyzedLoad::new(planner, statement)?;
    checked.plan(load, checked.list().await?).await?.explain(false, verbose)
}

/// Runs in the statement, without a job.
pub(crate) async fn dry_run(
    planner: Planner,
    tracker: &Arc<LoadTracker>,
    statement: &ast::Load,
) -> Result<()> {
    let database = planner.catalog.database(planner.database(&statement.label.database)?)?.id;
    let mut load = LoadTxn::begin(&planner.txns, tracker, database, &statement.label.name, &planner.cancel)?;
    let checked = AnalyzedLoad::new(planner, statement)?;
    checked.tables().for_each(|table| tracker.add_table(table));
    load.set_timeout(checked.options.timeout_seconds);
    let files = load.deadline.limit(checked.list()).await?;
    checked.plan(load, files).await?.run().await
}

pub(crate) async fn clean_labels(planner: &Planner, database: &str, label: Option<String>) -> Result<()> {
    let database = planner.catalog.database(database)?.id;
    let forget = move |edit: &mut Edit| {
        edit.forget_labels(database, label);
        Ok(())
    };
    planner.core.catalog.change((), forget).await
}
