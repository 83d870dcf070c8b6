//! File jobs: a LOAD LABEL that is run on each new file of its pattern, for ever.
//!
//! A statement only changes the job's entry in the catalog, and the supervisor starts or stops a run to
//! match. A file's rows and its line in the ledger are one commit, which is refused if the job has changed.

mod ledger;
mod run;
pub(crate) mod watch;

use std::sync::Arc;

use quayside_catalog::{Edit, FileJob, State};
use quayside_sql::ast::{self, Control, TableName};
use quayside_types::{DatabaseId, Result, bail, error};

use super::JobManager;
use super::broker::attempt::AnalyzedLoad;
use crate::plan::planner::Planner;

const MAX_JOBS: usize = 1000;
const POLL_INTERVAL: &str = "poll_interval";

pub(crate) async fn run(manager: &Arc<JobManager>, planner: Planner, statement: ast::FileJob) -> Result<()> {
    match statement {
        ast::FileJob::Create { replace, load } => create(planner, *load, replace).await?,
        ast::FileJob::Control { verb, name } => control(&planner, verb, &name).await?,
    }
    manager.file_jobs.reconcile(manager);
    Ok(())
}

/// A job is seen and controlled by those who may load its table.
pub(crate) fn check_control(planner: &Planner, job: &FileJob) -> Result<()> {
    planner.rights().require_job_control(job.database, Some(job.table))
}

fn named<'a>(state: &'a State, database: DatabaseId, name: &str) -> Option<&'a Arc<FileJob>> {
    state.file_jobs.values().find(|job| job.database == database && job.name == name)
}

async fn create(planner: Planner, mut load: ast::Load, replace: bool) -> Result<()> {
    let [description] = &load.descriptions[..] else {
        bail!(Invalid, "a file load job has one data description")
    };
    let poll_seconds = load.properties.take_number(POLL_INTERVAL)?.unwrap_or(10);
    if !(1..=86_400).contains(&poll_seconds) {
        bail!(Invalid, "{POLL_INTERVAL} must be from 1 to 86400 seconds");
    }
    let (core, variables) = (Arc::clone(&planner.core), &planner.variables);
    let table = planner.catalog.table(planner.database(&load.label.database)?, &description.table)?;
    let mut job = FileJob {
        id: 0,
        database: table.database,
        name: load.label.name.clone(),
        table: table.id,
        statement: load.text.clone(),
        user: variables.user.name.clone(),
        user_id: variables.user.id,
        compute_group: variables.compute_group.clone(),
        time_zone: planner.env.zone.to_string(),
        strict: core.settings().strict_mode,
        poll_seconds,
        is_paused: false,
        revision: 0,
        created_at: core.clock.now(),
    };
    // Wrong keys, or a wrong address, are better told now than in a status.
    let (deadline, checked) = (planner.write_deadline(), AnalyzedLoad::new(planner, &load)?);
    let listing = watch::Listing::of(checked.locations().collect());
    deadline.limit(listing).await?;
    let store = move |edit: &mut Edit| {
        match named(&edit.state, job.database, &job.name).cloned() {
            Some(_) if !replace => bail!(AlreadyExists, "the file load job {} exists already", job.name),
            Some(old) if old.table != job.table => {
                bail!(Invalid, "the ledger of job {} is for another table: STOP the job first", job.name)
            }
            Some(old) => (job.id, job.revision, job.is_paused) = (old.id, old.revision + 1, old.is_paused),
            None if edit.state.file_jobs.len() >= MAX_JOBS => {
                bail!(Limit, "there are {MAX_JOBS} file load jobs already")
            }
            None => job.id = edit.state.new_ids(1),
        }
        edit.forget_failed_files(job.id);
        edit.state.file_jobs.insert(job.id, Arc::new(job));
        Ok(())
    };
    core.catalog.change((), store).await
}

async fn control(planner: &Planner, verb: Control, name: &TableName) -> Result<()> {
    let database = planner.catalog.database(planner.database(&name.database)?)?.id;
    let missing = error!(Invalid, "there is no file load job named {}", name.name);
    let job = named(&planner.catalog, database, &name.name).ok_or(missing.clone())?;
    check_control(planner, job)?;
    let id = job.id;
    let change = move |edit: &mut Edit| {
        let job = Arc::make_mut(edit.state.file_jobs.get_mut(&id).ok_or(missing)?);
        (job.revision, job.is_paused) = (job.revision + 1, verb == Control::Pause);
        match verb {
            Control::Pause => {}
            Control::Resume => edit.forget_failed_files(id),
            Control::Stop => drop(edit.state.file_jobs.remove(&id)),
        }
        Ok(())
    };
    planner.core.catalog.change((), change).await
}

/// Forgets the jobs whose tables can no longer be recovered, and so their keys.
pub(crate) fn expire(state: &mut State) {
    state.file_jobs.retain(|_, job| state.tables.contains_key(&job.table));
}
