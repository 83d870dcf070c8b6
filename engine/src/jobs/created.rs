//! CREATE JOB, and the statements that control its jobs. A job's work is one of four kinds:
//!
//! | Kind | A task | What its commit moves |
//! | --- | --- | --- |
//! | [`scheduled`] | The INSERT | The time of the next run |
//! | [`streaming`] | The INSERT, on one new file | The ledger |
//! | [`views`] | An overwrite of a materialized view | The versions of the tables that it read |
//! | [`capture`] | Some whole transactions of another database | The position in its log |
//!
//! So a task that has committed is never run again, and one that has not always is.

pub(crate) mod capture;
mod scheduled;
mod streaming;
pub(crate) mod task;
pub(crate) mod views;

use std::sync::Arc;

use parking_lot::Mutex;
use quayside_catalog::{Edit, Job, JobState, JobTotals, State, Work};
use quayside_sql::ast::{self, Control, JobName, JobWork};
use quayside_types::{Privileges, Properties, Result, Scope, bail, error};

use self::task::update;
use super::JobManager;
use super::files::watch;
use super::supervisor::{ContinuousJob, JobRun};
use crate::context::Context;
use crate::plan::planner::Planner;

const MAX_JOBS: usize = 1024;
/// Doris keeps the names that start so for the jobs of materialized views.
const INNER: &str = "inner_";

/// What a run shows of itself.
#[derive(Default)]
pub(crate) struct Status {
    pub(crate) files: Mutex<watch::Status>,
    pub(crate) capture: Mutex<capture::Status>,
}

impl ContinuousJob for Job {
    type Status = Status;

    fn unfinished(state: &State) -> impl Iterator<Item = &Arc<Self>> {
        state.jobs.values()
    }

    fn id(&self) -> i64 {
        self.id
    }

    fn revision(&self) -> u64 {
        self.revision
    }

    fn is_active(&self) -> bool {
        self.state == JobState::Running
    }

    fn work(manager: &Arc<JobManager>, run: Arc<JobRun<Self>>) -> impl Future<Output = ()> + Send + 'static {
        let manager = Arc::downgrade(manager);
        async move {
            match run.job.work {
                Work::Scheduled { .. } => scheduled::work(manager, &run).await,
                Work::Streaming { .. } => watch::work(&*run, manager).await,
                Work::Refresh(_) => views::work(manager, &run).await,
                Work::Capture(_) => capture::work(manager, &run).await,
            }
        }
    }
}

/// Returns the statement's verb.
pub(crate) async fn run(
    manager: &Arc<JobManager>,
    planner: Planner,
    statement: ast::Job,
) -> Result<&'static str> {
    let outcome = match statement {
        ast::Job::Create { name, properties, schedule, comment, work } => {
            create(&planner, name, properties, schedule, comment, work).await.map(|()| "CREATE JOB")
        }
        ast::Job::Alter { name, properties, work } => {
            alter(&planner, name, properties, work).await.map(|()| "ALTER JOB")
        }
        ast::Job::Control { verb, of, if_exists, force } => match find(&planner, &of)? {
            Err(_) if if_exists => Ok("DROP"),
            found => control(manager, &planner, &*found?, verb, force).await,
        },
        ast::Job::CancelTask { of, task } => {
            manager.tasks.cancel(find(&planner, &of)??.id, task).await.map(|()| "CANCEL TASK")
        }
        ast::Job::CreateView { table, columns, is_deferred, trigger, query } => {
            let view = views::Definition { table: *table, columns, is_deferred, trigger, query: query.text };
            views::create(manager, &planner, view).await.map(|()| "CREATE MATERIALIZED VIEW")
        }
        ast::Job::AlterView { name, change } => {
            views::alter(&planner, name, change).await.map(|()| "ALTER MATERIALIZED VIEW")
        }
        ast::Job::Refresh(name) => {
            let job = find(&planner, &JobName::View(name))??;
            views::refresh_now(manager, job.id, &planner.cancel).await.map(|()| "REFRESH MATERIALIZED VIEW")
        }
    };
    manager.jobs.reconcile(manager);
    outcome
}

/// A job runs with its creator's privileges and holds their keys, so it is for them and for administrators.
pub(crate) fn is_own(context: &Context, job: &Job) -> bool {
    job.user_id == context.variables.user.id || context.rights().is_administrator()
}

/// The inner error says that there is no such job. Privileges on a view have been checked with the statement.
fn find(context: &Context, name: &JobName) -> Result<Result<Arc<Job>>> {
    let mut jobs = context.catalog.jobs.values();
    Ok(match name {
        JobName::Job(name) => {
            let found =
                jobs.find(|job| job.name == *name && !name.starts_with(INNER) && is_own(context, job));
            found.cloned().ok_or_else(|| {
                error!(Invalid, "job not exist, jobName:{name}; see jobs(\"type\" = \"insert\")")
            })
        }
        JobName::View(name) => match context.table(name) {
            Err(missing) => Err(missing),
            Ok(table) => {
                let found =
                    jobs.find(|job| matches!(&job.work, Work::Refresh(refresh) if refresh.view == table.id));
                Ok(found.cloned().ok_or_else(|| {
                    error!(Invalid, "[{}] is not an asynchronous materialized view", table.name)
                })?)
            }
        },
    })
}

/// A job of the statement's user, which has no id yet.
fn new_job(context: &Context, name: String, work: Work) -> Result<Job> {
    let variables = &context.variables;
    Ok(Job {
        id: 0,
        name,
        database: context.catalog.database(context.database(&None)?)?.id,
        user: variables.user.name.clone(),
        user_id: variables.user.id,
        compute_group: variables.compute_group.clone(),
        time_zone: context.env.zone.to_string(),
        comment: String::new(),
        properties: Properties::default(),
        created_at: context.core.clock.now(),
        revision: 0,
        state: JobState::Running,
        error: None,
        totals: JobTotals::default(),
        work,
    })
}

fn check_room(state: &State, name: &str) -> Result<()> {
    if state.jobs.values().any(|job| job.name == name) {
        bail!(AlreadyExists, "job name exist, jobName:{name}");
    }
    if state.jobs.len() >= MAX_JOBS {
        bail!(Limit, "there are {MAX_JOBS} jobs and materialized views already");
    }
    Ok(())
}

fn add(state: &mut State, mut job: Job) -> Result<i64> {
    check_room(state, &job.name)?;
    job.id = state.new_ids(1);
    Ok(state.jobs.entry(job.id).or_insert(Arc::new(job)).id)
}

async fn create(
    planner: &Planner,
    name: String,
    properties: Properties,
    schedule: Option<ast::Schedule>,
    comment: String,
    work: JobWork,
) -> Result<()> {
    quayside_catalog::check_label(&name).map_err(|error| error.about("a job is named like a label"))?;
    if name.starts_with(INNER) {
        bail!(Invalid, "job name can not start with {INNER}");
    }
    let mut context = Context::clone(planner);
    if let JobWork::Capture { database, .. } = &work {
        context.database.get_or_insert_with(|| database.clone());
    }
    planner.rights().require(Privileges::LOAD, &Scope::Database(context.database(&None)?.to_owned()))?;
    check_room(&planner.catalog, &name)?;
    let work = match (work, schedule) {
        (JobWork::Insert(insert), Some(schedule)) => {
            planner.rights().require_administrator()?;
            Work::Scheduled { insert: insert.text, schedule: scheduled::resolve(planner, schedule)? }
        }
        (JobWork::Insert(insert), None) => Work::Streaming { insert: insert.text, fields: Vec::new() },
        (JobWork::Capture { kind, source_options, database, target_options }, None) => {
            Work::Capture(capture::new(planner, kind, source_options, &database, target_options)?)
        }
        (JobWork::Capture { .. }, Some(_)) => bail!(Invalid, "a job that follows a database is ON STREAMING"),
    };
    let job = Job { comment, properties, ..new_job(&context, name, work)? };
    let (job, tables) = analyze(planner, job, true).await?;
    let store = move |edit: &mut Edit| tables.create(edit, job).and_then(|job| add(&mut edit.state, job));
    planner.core.catalog.change((), store).await.map(drop)
}

/// Tries the job's work as far as that changes nothing, since a mistake is better told now than in a status.
async fn analyze(planner: &Planner, mut job: Job, starts_afresh: bool) -> Result<(Job, capture::NewTables)> {
    let mut own = task::planner(&planner.txns, &job)?;
    own.cancel = planner.cancel.clone();
    let analyze = async {
        match &job.work {
            Work::Scheduled { insert, .. } => {
                scheduled::analyze(planner, own, &job.properties, insert).await?
            }
            Work::Streaming { .. } => streaming::analyze(planner, own, &mut job).await?,
            Work::Capture(_) => return capture::analyze(&own, &job, starts_afresh).await,
            Work::Refresh(_) => {}
        }
        Ok(capture::NewTables::default())
    };
    let tables = planner.write_deadline().limit(analyze).await?;
    Ok((job, tables))
}

async fn alter(planner: &Planner, name: String, properties: Properties, work: Option<JobWork>) -> Result<()> {
    let before = find(planner, &JobName::Job(name))??;
    if before.state != JobState::Paused {
        bail!(Invalid, "only a paused job can be altered: PAUSE JOB WHERE jobName = '{}'", before.name);
    }
    let (mut job, mut starts_afresh) = (Job::clone(&before), false);
    match (&mut job.work, work) {
        (Work::Capture(capture), work) => {
            starts_afresh = capture::alter(planner, capture, &properties, work)?
        }
        (Work::Scheduled { insert, .. } | Work::Streaming { insert, .. }, Some(JobWork::Insert(new))) => {
            *insert = new.text
        }
        (_, Some(_)) => bail!(Invalid, "a job that runs an INSERT cannot come to follow a database"),
        (_, None) => {}
    }
    job.properties.extend(properties);
    let (job, tables) = analyze(planner, job, starts_afresh).await?;
    let store = move |edit: &mut Edit| {
        let job = tables.create(edit, job)?;
        edit.forget_failed_files(job.id);
        update(edit, &before, |stored, _| *stored = Job { revision: job.revision + 1, ..job })
    };
    planner.core.catalog.change((), store).await
}

async fn control(
    manager: &Arc<JobManager>,
    planner: &Planner,
    job: &Job,
    verb: Control,
    force: bool,
) -> Result<&'static str> {
    let id = job.id;
    let set_state = |state: JobState| {
        planner.core.catalog.change((), move |edit| {
            let job = edit
                .state
                .jobs
                .get_mut(&id)
                .map(Arc::make_mut)
                .ok_or_else(|| error!(Conflict, "the job has been dropped"))?;
            if matches!(job.state, JobState::Finished { .. }) {
                bail!(Invalid, "job {} has finished", job.name);
            }
            job.enter(state);
            if state == JobState::Running {
                job.error.take_if(|_| !matches!(job.work, Work::Refresh(_)));
                if let Work::Capture(capture) = &mut job.work {
                    capture.is_restored = false;
                }
                edit.forget_failed_files(id);
            }
            Ok(())
        })
    };
    let view = match (verb, &job.work) {
        (Control::Pause, _) => return set_state(JobState::Paused).await.map(|()| "PAUSE"),
        (Control::Resume, _) => return set_state(JobState::Running).await.map(|()| "RESUME"),
        (Control::Stop, Work::Capture(capture)) if !capture.is_restored => {
            set_state(JobState::Paused).await?;
            manager.jobs.reconcile(manager);
            capture::release(manager, planner, job)
                .await
                .or_else(|error| if force { Ok(()) } else { Err(error) })?;
            None
        }
        (Control::Stop, Work::Refresh(refresh)) => Some(refresh.view),
        (Control::Stop, _) => None,
    };
    let remove = move |edit: &mut Edit| {
        edit.state.tables.retain(|table, _| Some(*table) != view);
        edit.state.jobs.remove(&id);
        Ok("DROP")
    };
    planner.core.catalog.change((), remove).await
}

/// Forgets the jobs that finished before `time`, and those whose database or view cannot be recovered any more. One
/// that follows a database stays until it is dropped, since only that frees the source's log.
pub(crate) fn expire(state: &mut State, time: i64) {
    state.jobs.retain(|_, job| match &job.work {
        Work::Capture(_) => true,
        Work::Refresh(refresh) => state.tables.contains_key(&refresh.view),
        _ => {
            state.databases.contains_key(&job.database)
                && !matches!(job.state, JobState::Finished { at } if at < time)
        }
    });
}
