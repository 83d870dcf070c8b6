//! `jobs()`, `tasks()` and `mv_infos()`, and the text of a materialized view.

use std::collections::HashMap;
use std::sync::Arc;

use quayside_catalog::{Job, JobState, LoadFilter, LoadRecord, LoadState, Refresh, Table, Trigger, Work};
use quayside_sql::ast::TableName;
use quayside_sql::{quote_name, quote_text};
use quayside_types::{Privileges, Properties, Result, Scope, bail, error};
use serde_json::json;

use super::{Listing, NULL, time};
use crate::backend::blocking;
use crate::jobs::created::{capture, is_own, task, views};
use crate::plan::planner::Planner;
use crate::services::Services;

/// Of each job, the latest so many are listed.
const KEPT_TASKS: usize = 100;

pub(super) async fn function(
    services: &Services,
    planner: &Planner,
    name: &str,
    mut properties: Properties,
) -> Result<Listing> {
    let key = if name == "mv_infos" { "database" } else { "type" };
    let value = properties.take(key).ok_or_else(|| error!(Invalid, "{name}() needs the property {key}"))?;
    properties.refuse_rest(&format!("{name}()"))?;
    match (name, value.to_lowercase().as_str()) {
        ("mv_infos", _) => view_details(planner, &value).await,
        ("jobs", "insert") => jobs(services, planner),
        ("jobs", "mv") => Ok(view_jobs(planner)),
        ("tasks", "insert") => tasks(planner).await,
        ("tasks", "mv") => view_tasks(planner).await,
        _ => bail!(Invalid, "the type of {name}() must be insert or mv"),
    }
}

fn own_jobs(planner: &Planner) -> impl Iterator<Item = &Arc<Job>> {
    planner.catalog.jobs.values().filter(|job| !matches!(job.work, Work::Refresh(_)) && is_own(planner, job))
}

fn visible_views(planner: &Planner) -> impl Iterator<Item = (&Arc<Job>, &Refresh, &Arc<Table>)> {
    planner.catalog.jobs.values().filter_map(|job| {
        let Work::Refresh(refresh) = &job.work else { return None };
        let view = planner.catalog.current(refresh.view).ok()?;
        planner
            .rights()
            .sees_table(planner.catalog.database_name(view.database), &view.name)
            .then_some((job, refresh, view))
    })
}

fn state(job: &Job) -> &'static str {
    match job.state {
        JobState::Running => "RUNNING",
        JobState::Paused => "PAUSED",
        JobState::Finished { .. } => "FINISHED",
    }
}

fn as_json(properties: &Properties) -> String {
    let shown = properties.redacted();
    serde_json::Value::from_iter(shown.iter()).to_string()
}

fn jobs(services: &Services, planner: &Planner) -> Result<Listing> {
    let mut listing = Listing::new(
        "Id#, Name, Definer, ExecuteType, RecurringStrategy, Status, ExecuteSql, CreateTime, SucceedTaskCount#, FailedTaskCount#, \
         CanceledTaskCount#, Comment, Properties, CurrentOffset, EndOffset, LoadStatistic, ErrorMsg, JobRuntimeMsg, LagMs#",
    );
    let (zone, now) = (planner.env.zone, planner.core.clock.now());
    for job in own_jobs(planner) {
        let run = services.jobs.jobs.latest_run(job).filter(|_| job.state == JobState::Running);
        let (mut error, mut offset, mut lag) = (job.error.clone(), None, None);
        let (kind, strategy, statement, activity) = match &job.work {
            Work::Scheduled { insert, schedule } => {
                let next = schedule.next.map(|at| format!("The next run is due at {}", time(at, zone)));
                let kind = if schedule.interval.is_some() { "RECURRING" } else { "ONE_TIME" };
                (kind, Some(&schedule.text), quayside_sql::redact(insert)?, next)
            }
            Work::Streaming { insert, .. } => {
                let status = run.map(|run| run.status.files.lock().clone()).unwrap_or_default();
                let totals = planner.core.catalog.ledger_totals(job.id)?;
                error = status.error.or(error);
                let activity = format!(
                    "Files: {} waiting, {} failed, {} changed",
                    status.waiting, totals.failed_files, totals.changed_files
                );
                ("STREAMING", None, quayside_sql::redact(insert)?, Some(activity))
            }
            Work::Capture(work) => {
                let status = run.map(|run| run.status.capture.lock().clone()).unwrap_or_default();
                let position = work
                    .progress
                    .as_ref()
                    .and_then(|(position, _)| serde_json::from_str::<quayside_cdc::Position>(position).ok());
                lag = status.lag_ms(now);
                (offset, error) = (position.map(|position| position.to_string()), status.error.or(error));
                let database = quote_name(planner.catalog.database_name(work.database));
                let statement =
                    format!("FROM {} ({}) TO DATABASE {database}", work.kind, capture::source_of(job)?);
                ("STREAMING", None, statement, status.is_copying.then(|| "Copying the tables".to_owned()))
            }
            Work::Refresh(_) => continue,
        };
        let totals = job.totals;
        listing.add(&[
            &job.id,
            &job.name,
            &job.user,
            &kind,
            &strategy.cloned(),
            &state(job),
            &statement,
            &time(job.created_at, zone),
            &totals.succeeded,
            &totals.failed,
            &totals.cancelled,
            &job.comment,
            &as_json(&job.properties),
            &offset,
            &NULL,
            &statistic(totals.rows, totals.files, totals.bytes),
            &error,
            &activity,
            &lag,
        ]);
    }
    Ok(listing)
}

fn statistic(rows: u64, files: u64, bytes: u64) -> String {
    json!({"scannedRows": rows, "loadBytes": bytes, "fileNumber": files, "fileSize": bytes}).to_string()
}

/// The latest tasks of these jobs that the history still has, oldest first, each with its job.
async fn latest_tasks(planner: &Planner, jobs: Vec<i64>) -> Result<Vec<(Arc<Job>, LoadRecord)>> {
    let (txns, state) = (Arc::clone(&planner.txns), Arc::clone(&planner.catalog));
    blocking(move || {
        let (mut room, mut found) =
            (HashMap::<_, _>::from_iter(jobs.into_iter().map(|job| (job, KEPT_TASKS))), Vec::new());
        for load in txns.loads(LoadFilter::default()) {
            let load = load?;
            if let Some(job) = task::job_of(&load)
                && let Some(room @ 1..) = room.get_mut(&job)
            {
                *room -= 1;
                found.push((Arc::clone(&state.jobs[&job]), load));
            }
        }
        found.sort_by_key(|(_, load)| load.id);
        Ok(found)
    })
    .await
}

fn task_state(load: &LoadRecord) -> &'static str {
    match load.state {
        LoadState::Running => "RUNNING",
        LoadState::Finished => "SUCCESS",
        _ if load.error.as_ref().is_some_and(|reason| reason.ends_with("was cancelled")) => "CANCELED",
        _ => "FAILED",
    }
}

async fn tasks(planner: &Planner) -> Result<Listing> {
    let mut listing = Listing::new(
        "TaskId#, JobId#, JobName, Label, Status, ErrorMsg, CreateTime, StartTime, FinishTime, TrackingUrl, LoadStatistic, User, RunningOffset",
    );
    for (job, load) in latest_tasks(planner, own_jobs(planner).map(|job| job.id).collect()).await? {
        let started = time(load.started_at, planner.env.zone);
        listing.add(&[
            &load.id,
            &job.id,
            &job.name,
            &load.label,
            &task_state(&load),
            &load.error,
            &started,
            &started,
            &load.finished_at.map(|at| time(at, planner.env.zone)),
            &load.error_log.as_ref().map(|log| planner.core.error_log_url(log)),
            &statistic(load.counts.total(), load.files, load.bytes),
            &load.user,
            &NULL,
        ]);
    }
    Ok(listing)
}

fn trigger_text(trigger: &Trigger) -> String {
    match trigger {
        Trigger::Manual => "ON MANUAL".to_owned(),
        Trigger::Commit => "ON COMMIT".to_owned(),
        Trigger::Schedule(schedule) => format!("ON SCHEDULE {}", schedule.text),
    }
}

fn view_jobs(planner: &Planner) -> Listing {
    let mut listing = Listing::new(
        "Id#, Name, MvId#, MvName, MvDatabaseId#, MvDatabaseName, ExecuteType, RecurringStrategy, Status, CreateTime",
    );
    for (job, refresh, view) in visible_views(planner) {
        let (kind, strategy) = match &refresh.trigger {
            Trigger::Schedule(schedule) => ("RECURRING", schedule.text.as_str()),
            _ => ("MANUAL", "MANUAL TRIGGER"),
        };
        let (database, created) =
            (planner.catalog.database_name(view.database), time(job.created_at, planner.env.zone));
        listing.add(&[
            &job.id,
            &job.name,
            &view.id.0,
            &view.name,
            &view.database.0,
            &database,
            &kind,
            &strategy,
            &state(job),
            &created,
        ]);
    }
    listing
}

/// A view's query, and the errors that it meets, tell of tables that its readers may have no right to.
fn sees_query(planner: &Planner, job: &Job, view: &Table) -> bool {
    let scope = Scope::table(planner.catalog.database_name(view.database), &view.name);
    is_own(planner, job) || planner.rights().on(&scope).contains(Privileges::SHOW_VIEW)
}

async fn view_tasks(planner: &Planner) -> Result<Listing> {
    let mut listing = Listing::new(
        "TaskId#, JobId#, JobName, MvId#, MvName, MvDatabaseId#, MvDatabaseName, Status, ErrorMsg, CreateTime, StartTime, FinishTime, DurationMs#, RefreshMode",
    );
    let views = HashMap::<_, _>::from_iter(visible_views(planner).map(|(job, _, view)| (job.id, view)));
    for (job, load) in latest_tasks(planner, views.keys().copied().collect()).await? {
        let (view, started) = (views[&job.id], time(load.started_at, planner.env.zone));
        listing.add(&[
            &load.id,
            &job.id,
            &job.name,
            &view.id.0,
            &view.name,
            &view.database.0,
            &planner.catalog.database_name(view.database),
            &task_state(&load),
            &load.error.clone().filter(|_| is_own(planner, &job)),
            &started,
            &started,
            &load.finished_at.map(|at| time(at, planner.env.zone)),
            &load.finished_at.map(|at| (at - load.started_at) / 1000),
            &"COMPLETE",
        ]);
    }
    Ok(listing)
}

async fn view_details(planner: &Planner, database: &str) -> Result<Listing> {
    planner.rights().require_sight(database, None)?;
    let database = planner.catalog.database(database)?.id;
    let mut listing = Listing::new(
        "Id#, Name, JobName, State, SchemaChangeDetail, RefreshState, RefreshInfo, QuerySql, MvProperties, SyncWithBaseTables#",
    );
    for (job, refresh, view) in
        Vec::from_iter(visible_views(planner).filter(|(.., view)| view.database == database))
    {
        let (is_built, is_current) =
            (job.totals.succeeded > 0, views::is_current(planner, job, refresh).await);
        listing.add(&[
            &view.id.0,
            &view.name,
            &job.name,
            &if is_built { "NORMAL" } else { "INIT" },
            &"",
            &if job.error.is_some() {
                "FAIL"
            } else if is_built {
                "SUCCESS"
            } else {
                "INIT"
            },
            &format!("REFRESH COMPLETE {}", trigger_text(&refresh.trigger)),
            &sees_query(planner, job, view).then(|| quayside_sql::redact(&refresh.query)).transpose()?,
            &as_json(&job.properties),
            &i64::from(is_current),
        ]);
    }
    Ok(listing)
}

pub(super) fn create_view(planner: &Planner, name: &TableName) -> Result<Listing> {
    let table = planner.table(name)?;
    let Some((job, refresh, view)) = visible_views(planner).find(|(.., view)| view.id == table.id) else {
        bail!(Invalid, "[{}] is not an asynchronous materialized view", table.name)
    };
    if !sees_query(planner, job, view) {
        planner.rights().require(Privileges::SHOW_VIEW, &planner.rights().scope_of(view))?;
    }
    let columns =
        Vec::from_iter(view.def.visible_columns().map(|column| quote_name(&column.name))).join(", ");
    let trigger = trigger_text(&refresh.trigger);
    let mut text = format!(
        "CREATE MATERIALIZED VIEW {} ({columns})\nREFRESH COMPLETE {trigger}\n",
        quote_name(&view.name)
    );
    if !view.def.comment.is_empty() {
        text += &format!("COMMENT {}\n", quote_text(&view.def.comment));
    }
    let properties = Vec::from_iter(
        job.properties.iter().map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value))),
    );
    if !properties.is_empty() {
        text += &format!("PROPERTIES ({})\n", properties.join(", "));
    }
    let mut listing = Listing::new("Materialized View, Create Materialized View");
    listing.add(&[&view.name, &format!("{text}AS {}", quayside_sql::redact(&refresh.query)?)]);
    Ok(listing)
}
