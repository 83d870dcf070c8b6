//! EXPORT TABLE: an export that outlives its statement. It reads the snapshot of that statement.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::sql::sqlparser::ast::Query;
use parking_lot::Mutex;
use quayside_catalog::{Edit, ExportJob, State};
use quayside_sql::ast::{Export, Outfile};
use quayside_types::{DatabaseId, Privileges, Result, Scope, bail, error};
use quayside_watch::{Ending, Watch};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{JobManager, choice};
use crate::context::Context;
use crate::core::Core;
use crate::deadline::Deadline;
use crate::execution::export::export_query;
use crate::export::{Destination, outfile_headings, summary};
use crate::plan::planner::Planner;
use crate::txn::generated_label;

const DEFAULT_TIMEOUT_SECONDS: u64 = 7200;
/// Of jobs that have ended, the latest so many are kept.
const KEPT_JOBS: usize = 1000;
/// Each holds a query's memory and a snapshot.
const MAX_RUNNING: usize = 64;

/// By id, what stops each running job and what tells that it has ended.
#[derive(Default)]
pub(crate) struct RunningExports(Mutex<HashMap<i64, (CancellationToken, CancellationToken)>>);

/// Ends the jobs that the last stop of the server cut short.
pub(super) async fn end_interrupted(core: &Core) -> Result<()> {
    for job in core.catalog.state().exports.iter().filter(|job| job.end.is_none()) {
        record_end(core, job.id, Err("the server stopped before the job had ended".to_owned())).await?;
    }
    Ok(())
}

async fn record_end(core: &Core, id: i64, outcome: Result<String, String>) -> Result<()> {
    let end = move |edit: &mut Edit| {
        let now = edit.state.clock.now();
        let jobs = Arc::make_mut(&mut edit.state.exports);
        jobs.iter_mut()
            .filter(|job| job.id == id)
            .for_each(|job| Arc::make_mut(job).end = Some((now, outcome.clone())));
        let mut surplus = jobs.len().saturating_sub(KEPT_JOBS);
        jobs.retain(|job| {
            let goes = job.end.is_some() && surplus > 0;
            surplus -= usize::from(goes);
            !goes
        });
        Ok(())
    };
    core.catalog.change((), end).await
}

fn register(state: &mut State, mut job: ExportJob) -> Result<i64> {
    if state
        .exports
        .iter()
        .any(|other| (other.database, &other.label) == (job.database, &job.label) && !other.has_failed())
    {
        bail!(Invalid, "Label [{}] has already been used by an export", job.label);
    }
    if state.exports.iter().filter(|other| other.end.is_none()).count() >= MAX_RUNNING {
        bail!(Limit, "at most {MAX_RUNNING} exports may run at once");
    }
    (job.id, job.created_at) = (state.new_ids(1), state.clock.now());
    let id = job.id;
    Arc::make_mut(&mut state.exports).push(Arc::new(job));
    Ok(id)
}

pub(crate) async fn submit(manager: &Arc<JobManager>, mut planner: Planner, statement: Export) -> Result<()> {
    let Export { table, partitions, columns, condition, files, storage_properties } = statement;
    let Outfile { query, path, format, mut properties } = files;
    let label = properties.take("label").unwrap_or_else(|| generated_label("export_"));
    quayside_catalog::check_label(&label)?;
    let timeout_seconds = properties.take_number("timeout")?.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    // Every export uses all cores, and reads one snapshot.
    properties.take_number::<u32>("parallelism")?;
    let consistency =
        properties.take("data_consistency").map_or("partition".to_owned(), |name| name.to_lowercase());
    if !["none", "partition"].contains(&consistency.as_str()) {
        bail!(Invalid, "data_consistency must be none or partition, not '{consistency}'");
    }
    let database = planner.catalog.database(planner.database(&table.database)?)?.clone();
    let mut task = json!({
        "partitions": partitions,
        "columns": columns.join(","),
        "where expr": condition.map(|text| quayside_sql::redact(&text)).transpose()?,
        "format": format,
        "column_separator": properties.get("column_separator").unwrap_or("\t"),
        "line_delimiter": properties.get("line_delimiter").unwrap_or("\n"),
        "data_consistency": consistency,
        "db": database.name,
        "tbl": table.name,
    });
    properties.extend(storage_properties);
    let destination = Destination::new(&planner, &path, &format, properties, "EXPORT")?;
    task["max_file_size"] = destination.options.max_file_bytes.to_string().into();
    task["delete_existing_files"] = destination.options.deletes_existing.to_string().into();
    // The job may outlast the session's transaction, so it sees only what has been committed.
    planner.reads_in = None;
    // Whatever is wrong with the query fails the statement.
    planner.query(query.clone()).await?;
    let job = ExportJob {
        id: 0,
        database: database.id,
        table: table.name,
        label,
        user_id: planner.variables.user.id,
        path: destination.target.to_string(),
        task: task.to_string(),
        timeout_seconds,
        created_at: 0,
        end: None,
    };
    let (manager, (registered, answer)) = (Arc::clone(manager), tokio::sync::oneshot::channel());
    let tasks = manager.core.tasks.clone();
    // One task registers and runs it, so that a client which hangs up cannot leave a job that nothing runs.
    tasks.spawn(async move {
        let (cancel, ended) = (manager.core.closing.child_token(), CancellationToken::new());
        let (running, tokens) = (Arc::clone(&manager), (cancel.clone(), ended.clone()));
        let start = move |edit: &mut Edit| {
            let id = register(&mut edit.state, job)?;
            running.exports.0.lock().insert(id, tokens);
            Ok(id)
        };
        let id = manager.core.catalog.change((), start).await;
        _ = registered.send(id.clone().map(drop));
        let Ok(id) = id else { return };
        planner.cancel = cancel;
        let outcome = tokio::spawn(run(planner, query, destination, timeout_seconds)).await;
        let outcome = outcome.unwrap_or_else(|cause| Err(error!(Internal, "{cause}")));
        if let Err(error) = record_end(&manager.core, id, outcome.map_err(|error| error.to_string())).await {
            tracing::warn!("cannot record the end of export {id}: {error}");
        }
        manager.exports.0.lock().remove(&id);
        ended.cancel();
    });
    answer.await.map_err(|_| error!(Internal, "the export did not start"))?
}

/// Returns what it wrote, as Doris's JSON.
async fn run(
    planner: Planner,
    query: Box<Query>,
    destination: Destination,
    timeout_seconds: u64,
) -> Result<String> {
    let (started, timeout) = (Instant::now(), std::time::Duration::from_secs(timeout_seconds));
    let deadline = Deadline::of_query(Some((timeout, "the export's timeout")), &planner.cancel);
    let watch = Ending(Watch::new(planner.cancel.clone(), planner.core.settings().mem_limit));
    watch.0.mark_as_write();
    let write = deadline.limit(export_query(&planner, query, destination));
    let exported = Arc::clone(&watch.0).over(write).await?.publish().await?;
    let names = outfile_headings().into_iter().map(|heading| match heading.name.as_str() {
        "URL" => "url".to_owned(),
        name => name[..1].to_lowercase() + &name[1..],
    });
    let info: serde_json::Map<_, _> = names.zip(summary(exported, started).map(Into::into)).collect();
    Ok(json!([[info]]).to_string())
}

/// The jobs of a database that the user has started, or whose table the user may read.
pub(crate) fn visible<'a>(
    context: &'a Context,
    database: &Option<String>,
) -> Result<Vec<&'a Arc<ExportJob>>> {
    let database = context.catalog.database(context.database(database)?)?;
    let may_read = |job: &ExportJob| {
        context.rights().on(&Scope::table(&database.name, &job.table)).contains(Privileges::SELECT)
    };
    let of_database = |id: DatabaseId| context.catalog.exports.iter().filter(move |job| job.database == id);
    Ok(of_database(database.id)
        .filter(|job| job.user_id == context.variables.user.id || may_read(job))
        .collect())
}

/// Returns once the jobs have stopped. Stopping another user's needs ALTER_PRIV on its table.
pub(crate) async fn cancel(
    manager: &JobManager,
    context: &Context,
    database: &Option<String>,
    chosen: &Query,
) -> Result<()> {
    let is_chosen = choice::of("CANCEL EXPORT", chosen)?;
    let mut stopping = Vec::new();
    for job in visible(context, database)?.into_iter().filter(|job| job.end.is_none()) {
        if is_chosen(&job.label, job.state())? {
            if job.user_id != context.variables.user.id {
                context
                    .rights()
                    .require(Privileges::ALTER, &Scope::table(context.database(database)?, &job.table))?;
            }
            stopping.push(job.id);
        }
    }
    if stopping.is_empty() {
        bail!(Invalid, "There is no uncompleted job that matches");
    }
    let tokens = Vec::from_iter(stopping.iter().filter_map(|id| manager.exports.0.lock().get(id).cloned()));
    tokens.iter().for_each(|(cancel, _)| cancel.cancel());
    for (_, ended) in tokens {
        ended.cancelled().await;
    }
    match manager
        .core
        .catalog
        .state()
        .exports
        .iter()
        .find(|job| stopping.contains(&job.id) && !job.has_failed())
    {
        Some(job) => bail!(Conflict, "export {} finished before it could be cancelled", job.label),
        None => Ok(()),
    }
}
