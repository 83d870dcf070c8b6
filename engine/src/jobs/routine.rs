//! Routine Load: jobs that read a Kafka topic for ever.
//!
//! A statement only changes the job's entry in the catalog. The supervisor then starts or stops a run to
//! match, a run shares the partitions among lanes, and each lane loads one task after another. A task's
//! rows and offsets are one commit, which is refused if the job has changed since the run began.

mod remote;
mod run;
pub(crate) mod scheduler;
pub(crate) mod spec;
mod task;

use std::sync::Arc;
use std::time::Duration;

use quayside_catalog::{Edit, Routine, RoutineProgress, RoutineState, RoutineStatus, State};
use quayside_sql::ast::{self, Control, TableName};
use quayside_types::{DatabaseId, Privileges, Properties, Result, Scope, bail, error};

use self::spec::Spec;
use super::JobManager;
use crate::plan::planner::Planner;

/// How long CREATE and RESUME wait for the job to find its offsets, so that OFFSET_END does not skip
/// what the user publishes next.
const SCHEDULING_WAIT: Duration = Duration::from_secs(3);

pub(crate) async fn run(
    manager: &JobManager,
    planner: &Planner,
    statement: ast::Routine,
) -> Result<&'static str> {
    let (verb, changed) = match statement {
        ast::Routine::Create { name, table, clauses, properties, source, comment } => {
            let now = planner.core.clock.now();
            let job = Routine {
                id: 0,
                database: database_of(planner, &name.database)?,
                table: table.map(|table| table_of(planner, &name, table)).transpose()?,
                name: name.name,
                user: planner.variables.user.name.clone(),
                user_id: planner.variables.user.id,
                comment,
                clauses,
                properties: Properties::default(),
                source: Properties::default(),
                has_fixed_partitions: source.get("kafka_partitions").is_some(),
                created_at: now,
                status: RoutineStatus::default(),
                progress: RoutineProgress { requested_at: Some(now), ..RoutineProgress::default() },
            };
            ("CREATE ROUTINE LOAD", vec![create(planner, job, properties, source).await?])
        }
        ast::Routine::Alter { name, properties, source } => {
            ("ALTER ROUTINE LOAD", vec![alter(planner, &name, properties, source).await?])
        }
        ast::Routine::Control { verb, name } => ("ROUTINE LOAD", control(planner, verb, name).await?),
    };
    manager.changed.notify_one();
    let is_waiting = |id| {
        let state = planner.core.catalog.state();
        state.routines.get(id).is_some_and(|job| job.status.state == RoutineState::NeedSchedule)
    };
    let deadline = tokio::time::Instant::now() + SCHEDULING_WAIT;
    while changed.iter().any(is_waiting) && tokio::time::Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(verb)
}

fn database_of(planner: &Planner, name: &Option<String>) -> Result<DatabaseId> {
    let name = planner.database(name)?;
    planner.rights().require_loading_in(name)?;
    Ok(planner.catalog.database(name)?.id)
}

fn table_of(planner: &Planner, job: &TableName, table: TableName) -> Result<quayside_types::TableId> {
    let database = planner.database(&job.database)?;
    if table.database.as_ref().is_some_and(|named| named != database) {
        bail!(Invalid, "a routine load job must be in the database of its table");
    }
    planner.rights().require(Privileges::LOAD, &Scope::table(database, &table.name))?;
    Ok(planner.catalog.table(database, &table.name)?.id)
}

/// The job of that name that has not ended.
pub(crate) fn find<'a>(planner: &'a Planner, name: &TableName) -> Result<&'a Arc<Routine>> {
    let database = database_of(planner, &name.database)?;
    let job = unfinished(&planner.catalog).find(|job| job.database == database && job.name == name.name);
    let job =
        job.ok_or_else(|| error!(Invalid, "There is no operable routine load job with name {}", name.name))?;
    check_control(planner, job).map(|()| job)
}

/// A job is seen and controlled by those who may load its table, or all the tables of its database.
pub(crate) fn check_control(planner: &Planner, job: &Routine) -> Result<()> {
    planner.rights().require_job_control(job.database, job.table)
}

fn unfinished(state: &State) -> impl Iterator<Item = &Arc<Routine>> {
    state.routines.values().filter(|job| !job.status.state.is_final())
}

/// Moves a job to another state, after which none of its present tasks can commit.
fn set_state(job: &mut Routine, state: RoutineState, reason: String, now: i64) {
    let RoutineStatus { revision, retries, .. } = job.status;
    job.status =
        RoutineStatus { state, revision: revision + 1, reason, changed_at: now, resume_at: None, retries };
    if state.is_final() {
        job.source = job.source.redacted();
    }
}

async fn create(
    planner: &Planner,
    mut job: Routine,
    properties: Properties,
    source: Properties,
) -> Result<i64> {
    let settings = planner.core.settings();
    // Fixed now, so that a later change of the server's defaults does not change what the job loads.
    job.properties.insert("strict_mode", settings.strict_mode.to_string());
    job.properties.insert("timezone", planner.env.zone.to_string());
    job.properties.insert("compute_group", planner.backends().map(|_| planner.compute_group())?);
    check_control(planner, &job)?;
    spec::apply(planner, &mut job, properties, source)?;
    let add = move |edit: &mut Edit| {
        if unfinished(&edit.state).any(|other| other.database == job.database && other.name == job.name) {
            bail!(AlreadyExists, "Name {} already used in the database by a routine load job", job.name);
        }
        if unfinished(&edit.state).count() as u64 >= settings.max_routine_load_job_num {
            bail!(
                Limit,
                "There are {} routine load jobs already (max_routine_load_job_num)",
                settings.max_routine_load_job_num
            );
        }
        let id = edit.state.new_ids(1);
        edit.state.routines.insert(id, Arc::new(Routine { id, ..job }));
        Ok(id)
    };
    planner.core.catalog.change((), add).await
}

async fn alter(
    planner: &Planner,
    name: &TableName,
    properties: Properties,
    mut source: Properties,
) -> Result<i64> {
    let mut job = Routine::clone(find(planner, name)?);
    if job.status.state != RoutineState::Paused {
        bail!(
            Invalid,
            "Only supports modification of PAUSED jobs, and {} is {}",
            job.name,
            job.status.state.name()
        );
    }
    // The job keeps its creator's credentials, so nobody else may point it elsewhere.
    let moves_offsets_only =
        source.iter().all(|(key, _)| matches!(key, "kafka_partitions" | "kafka_offsets"));
    if job.user_id != planner.variables.user.id && !moves_offsets_only {
        planner.rights().require_administrator()?;
    }
    if source.get("kafka_topic").is_some_and(|topic| Some(topic) != job.source.get("kafka_topic")) {
        // Offsets in one topic say nothing about another.
        job.progress.positions.clear();
        job.progress.topic_id = None;
        job.progress.requested_at = None;
        job.has_fixed_partitions = source.get("kafka_partitions").is_some();
    }
    let is_removal = |key: &str, value: &str| key.starts_with("property.") && value.is_empty();
    job.source.retain(|key, _| !source.get(key).is_some_and(|value| is_removal(key, value)));
    source.retain(|key, value| !is_removal(key, value));
    spec::apply(planner, &mut job, properties, source)?;
    let replace = move |edit: &mut Edit| {
        let stored = edit.state.routine_mut(job.id)?;
        if stored.status.revision != job.status.revision {
            bail!(Conflict, "job {} changed while it was being altered: PAUSE it and try again", job.name);
        }
        job.status.revision += 1;
        *stored = job;
        Ok(stored.id)
    };
    planner.core.catalog.change((), replace).await
}

async fn control(planner: &Planner, verb: Control, name: Option<TableName>) -> Result<Vec<i64>> {
    let ids: Vec<i64> = match &name {
        Some(name) => vec![find(planner, name)?.id],
        None => {
            let database = database_of(planner, &None)?;
            unfinished(&planner.catalog)
                .filter(|job| job.database == database && check_control(planner, job).is_ok())
                .map(|job| job.id)
                .collect()
        }
    };
    let user = planner.variables.user.name.clone();
    let change = move |edit: &mut Edit| {
        let now = edit.state.clock.now();
        for &id in &ids {
            let job = edit.state.routine_mut(id)?;
            let by_user =
                |did| format!("ErrorReason{{code=errCode = 100, msg='User {user} {did} routine load job'}}");
            match (verb, job.status.state) {
                (Control::Resume, RoutineState::Paused) => {
                    set_state(job, RoutineState::NeedSchedule, String::new(), now);
                    (job.status.retries, job.progress.errors_since_resume) = (0, 0);
                    job.progress.requested_at.get_or_insert(now);
                }
                (Control::Stop, state) if !state.is_final() => {
                    set_state(job, RoutineState::Stopped, by_user("stop"), now)
                }
                // Pausing a job that would resume by itself keeps it paused.
                (Control::Pause, state) if state.is_active() || job.status.resume_at.is_some() => {
                    set_state(job, RoutineState::Paused, by_user("pauses"), now)
                }
                (_, state) if name.is_some() => {
                    let verb = format!("{verb:?}").to_lowercase();
                    bail!(
                        Invalid,
                        "Could not {verb} routine load job {}, which is {}",
                        job.name,
                        state.name()
                    )
                }
                _ => {}
            }
        }
        Ok(ids)
    };
    planner.core.catalog.change((), change).await
}

/// Forgets the jobs that ended before `before`.
pub(crate) fn expire(state: &mut State, before: i64) {
    state.routines.retain(|_, job| !job.status.state.is_final() || job.status.changed_at >= before);
}

impl Spec {
    /// Runs `change` on the job, unless it has been paused, stopped or altered since this was read.
    fn edit<T>(&self, edit: &mut Edit, change: impl FnOnce(&mut Routine) -> Result<T>) -> Result<T> {
        match edit.state.routine_mut(self.id)? {
            job if job.status.revision == self.revision => change(job),
            job => bail!(Conflict, "routine load job {} has changed", job.name),
        }
    }
}
