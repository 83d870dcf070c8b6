//! One task of a job: a load in the history, whose end is counted in the job's entry.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Edit, Job, LoadRecord, State};
use quayside_sql::ast::Insert;
use quayside_types::{Error, Result, Zone, bail, error};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::jobs::JobManager;
use crate::methods::insert::insert_for_job;
use crate::plan::planner::Planner;
use crate::rights::User;
use crate::txn::history::{LoadTracker, short};
use crate::txn::load::CommitHook;
use crate::txn::{TxnManager, generated_label};
use crate::variables::Variables;

/// The method that the history gives tasks.
const METHOD: &str = "JOB";
/// The properties that start so set a variable for the job's tasks.
pub(super) const VARIABLE: &str = "session.";

/// By task id: its job, what cancels it, and what tells that it has ended.
type Registry = Mutex<HashMap<i64, (i64, CancellationToken, CancellationToken)>>;

/// The tasks that CANCEL TASK can stop.
#[derive(Default)]
pub(crate) struct RunningTasks(Arc<Registry>);

impl RunningTasks {
    /// Returns once the task has ended.
    pub(super) async fn cancel(&self, job: i64, task: i64) -> Result<()> {
        let found = self.0.lock().get(&task).filter(|(of, ..)| *of == job).cloned();
        let (_, cancel, ended) = found.ok_or_else(|| {
            error!(
                Invalid,
                "the job has no running task {task} that can be cancelled; pause a streaming job instead"
            )
        })?;
        cancel.cancel();
        ended.cancelled().await;
        Ok(())
    }
}

/// The id of the job whose task the load is.
pub(crate) fn job_of(load: &LoadRecord) -> Option<i64> {
    load.label.strip_prefix("job_").filter(|_| load.method == METHOD)?.split('_').next()?.parse().ok()
}

/// The job's entry, unless a statement has changed it since `job` was read.
pub(super) fn current<'a>(state: &'a State, job: &Job) -> Result<&'a Arc<Job>> {
    (state.jobs.get(&job.id).filter(|found| found.revision == job.revision))
        .ok_or_else(|| error!(Conflict, "job {} has been paused, altered or dropped", job.name))
}

pub(super) fn update(edit: &mut Edit, job: &Job, change: impl FnOnce(&mut Job, &mut Edit)) -> Result<()> {
    let mut changed = Job::clone(current(&edit.state, job)?);
    change(&mut changed, edit);
    edit.state.jobs.insert(job.id, Arc::new(changed));
    Ok(())
}

/// A planner with the present privileges of the job's user.
pub(super) fn planner(txns: &Arc<TxnManager>, job: &Job) -> Result<Planner> {
    let (user, globals) = (User::stored(job.user_id, &job.user), &txns.core.catalog.state().globals);
    let mut variables = Variables::global(&user, Zone::parse(&job.time_zone)?, globals);
    variables.set("time_zone", None)?;
    variables.compute_group.clone_from(&job.compute_group);
    for (name, value) in
        job.properties.iter().filter_map(|(key, value)| Some((key.strip_prefix(VARIABLE)?, value)))
    {
        variables.set(name, Some(value.to_owned()))?;
    }
    let mut planner = Planner::new(txns, variables);
    let database = planner.catalog.live_databases().find(|database| database.id == job.database);
    planner.database = database.map(|database| database.name.clone());
    Ok(planner)
}

/// A job's INSERT.
pub(super) fn parse(text: &str) -> Result<Insert> {
    let insert = quayside_sql::parse_stored_insert(text)?;
    if insert.label.is_some() {
        bail!(Invalid, "a job gives each task a label of its own: leave out WITH LABEL");
    }
    Ok(insert)
}

pub(super) struct Task {
    pub(super) job: Arc<Job>,
    pub(super) tracker: Arc<LoadTracker>,
    pub(super) label: String,
    pub(super) cancel: CancellationToken,
    txns: Arc<TxnManager>,
    registered: Option<(Arc<Registry>, DropGuard)>,
}

impl Task {
    pub(super) fn new(manager: &JobManager, job: &Arc<Job>, stop: &CancellationToken) -> Self {
        let (user, state) = (User::stored(job.user_id, &job.user), manager.core.catalog.state());
        let tracker = manager.txns.track(METHOD, &user, state.database_name(job.database));
        let label = generated_label(&format!("job_{}_", job.id));
        tracker.update(|record| (record.label, record.comment) = (label.clone(), job.name.clone()));
        Self {
            job: Arc::clone(job),
            tracker,
            label,
            cancel: stop.child_token(),
            txns: Arc::clone(&manager.txns),
            registered: None,
        }
    }

    pub(super) fn cancellable(mut self, manager: &JobManager) -> Self {
        let (registry, ended) = (Arc::clone(&manager.tasks.0), CancellationToken::new());
        registry.lock().insert(self.tracker.record().id, (self.job.id, self.cancel.clone(), ended.clone()));
        self.registered = Some((registry, ended.drop_guard()));
        self
    }

    pub(super) fn planner(&self) -> Result<Planner> {
        let mut planner = planner(&self.txns, &self.job)?;
        planner.cancel = self.cancel.clone();
        Ok(planner)
    }

    /// For the task's commit. `advance` is also given the load as it has ended.
    pub(super) fn hook(
        &self,
        advance: impl Fn(&mut Job, &mut Edit, &LoadRecord) + Send + Sync + 'static,
    ) -> CommitHook {
        let (began, tracker) = (Arc::clone(&self.job), Arc::clone(&self.tracker));
        Arc::new(move |edit| {
            update(edit, &began, |job, edit| {
                let load = tracker.record();
                job.error = None;
                job.totals.succeeded += 1;
                job.totals.rows += load.counts.loaded;
                advance(job, edit, &load);
            })
        })
    }

    pub(super) async fn insert(&self, planner: Planner, insert: Insert, hook: CommitHook) -> Result<()> {
        insert_for_job(planner, &self.tracker, &self.label, insert, hook).await
    }

    /// Counts the task as failed or cancelled, in a change that `advance` adds to.
    pub(super) async fn fail(
        &self,
        error: &Error,
        advance: impl FnOnce(&mut Job, &mut Edit) + Send + 'static,
    ) -> Result<()> {
        _ = self.tracker.note(Err::<(), _>(error.clone()));
        tracing::warn!("a task of job {} has failed: {error}", self.job.name);
        let (began, is_cancelled, reason) =
            (Arc::clone(&self.job), self.cancel.is_cancelled(), short(&error.to_string()));
        let count = move |job: &mut Job, edit: &mut Edit| {
            *if is_cancelled { &mut job.totals.cancelled } else { &mut job.totals.failed } += 1;
            job.error = Some(reason);
            advance(job, edit);
        };
        self.txns.core.catalog.change((), move |edit| update(edit, &began, count)).await
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.registered
            .iter()
            .for_each(|(registry, _)| drop(registry.lock().remove(&self.tracker.record().id)));
    }
}
