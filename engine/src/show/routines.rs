//! SHOW ROUTINE LOAD and its relatives.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Expr;
use quayside_catalog::{Position, Routine, RoutineState};
use quayside_sql::ast::{PartitionChoice, TableName};
use quayside_sql::{quote_name, quote_text};
use quayside_types::properties::redact_uri;
use quayside_types::{Properties, Result, Zone, bail};
use serde_json::{Value, json};

use super::{Listing, NULL, time};
use crate::jobs::routine;
use crate::jobs::routine::spec::Spec;
use crate::pipeline::options::Deletion;
use crate::plan::planner::Planner;
use crate::services::Services;

fn chosen<'a>(
    planner: &'a Planner,
    all: bool,
    database: &Option<String>,
    name: Option<&str>,
) -> Result<Vec<&'a Arc<Routine>>> {
    let database = planner.catalog.database(planner.database(database)?)?;
    let is_chosen = |job: &&Arc<Routine>| {
        job.database == database.id
            && routine::check_control(planner, job).is_ok()
            && (all || !job.status.state.is_final())
            && name.is_none_or(|name| name == job.name)
    };
    let mut jobs: Vec<_> = planner.catalog.routines.values().filter(is_chosen).collect();
    if let (Some(name), []) = (name, &jobs[..]) {
        bail!(Invalid, "There is no job named {name} in db {}. Include history? {all}", database.name);
    }
    jobs.sort_by_key(|job| (job.status.state.is_final(), -job.id));
    Ok(jobs)
}

fn joined<T: ToString>(parts: impl IntoIterator<Item = T>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

/// As `kafka_offsets` takes it.
fn position_text(position: Position, zone: Zone) -> String {
    match position {
        Position::Beginning => "OFFSET_BEGINNING".to_owned(),
        Position::End => "OFFSET_END".to_owned(),
        Position::Time(instant) => time(instant, zone),
        Position::Offset(offset) => offset.to_string(),
    }
}

fn job_properties(job: &Routine, spec: &Spec, tasks: usize) -> Value {
    let or_star = |text: String| if text.is_empty() { "*".to_owned() } else { text };
    let expression = |expr: Option<&Expr>| or_star(joined(expr, ""));
    let mappings = spec.rows.mappings.iter().map(|entry| match &entry.value {
        Some(value) => format!("{}={value}", entry.name),
        None => entry.name.clone(),
    });
    let partitions =
        if let PartitionChoice::Named { names, .. } = &spec.rows.partitions { &names[..] } else { &[] };
    let (merge_type, delete) = match &spec.rows.deletion {
        Deletion::None => ("APPEND", None),
        Deletion::All => ("DELETE", None),
        Deletion::Where(condition) => ("MERGE", Some(&**condition)),
    };
    let mut shown = json!({
        "desired_concurrent_number": spec.most_tasks.to_string(),
        "current_concurrent_number": tasks.to_string(),
        "max_batch_interval": spec.interval.as_secs().to_string(),
        "max_batch_rows": spec.batch_rows.to_string(),
        "max_batch_size": spec.batch_bytes.to_string(),
        "max_error_number": spec.most_errors.to_string(),
        "max_filter_ratio": format!("{:?}", spec.options.max_filter_ratio),
        "format": "csv", "jsonpaths": "", "json_root": "", "strip_outer_array": "false", "partial_columns": "false",
        "column_separator": String::from_utf8_lossy(spec.read.column_separator()),
        "line_delimiter": "\n",
        "columnToColumnExpr": or_star(joined(mappings, ",")),
        "precedingFilter": expression(spec.rows.preceding_filter.as_ref()),
        "whereExpr": expression(spec.rows.condition.as_ref()),
        "partitions": or_star(joined(partitions, ",")),
        "merge_type": merge_type,
        "delete": expression(delete),
    });
    job.properties.iter().for_each(|(key, value)| shown[key] = value.into());
    shown
}

fn add_job(listing: &mut Listing, services: &Services, planner: &Planner, job: &Routine) -> Result<()> {
    let (spec, run) = (Spec::of(&planner.core, job)?, services.jobs.routines.latest_run(job));
    let (status, progress) = (&job.status, &job.progress);
    let lanes = run
        .iter()
        .filter(|_| status.state.is_active())
        .flat_map(|run| run.status.lanes.lock().clone())
        .collect::<Vec<_>>();
    let (mut consumed, lag) = (BTreeMap::new(), services.jobs.routines.lag(job));
    for (partition, &position) in &progress.positions {
        let shown = match position {
            Position::Offset(0) => "OFFSET_ZERO".to_owned(),
            Position::Offset(next) => (next - 1).to_string(),
            _ => position_text(position, spec.options.zone),
        };
        consumed.insert(partition, shown);
    }
    let per_second = |amount: u64| (amount as f64 * 1e6 / progress.micros.max(1) as f64) as u64;
    let statistic = json!({
        "receivedBytes": progress.bytes,
        "runningTxns": lanes.iter().filter_map(|lane| Some(lane.task.lock().txn?.0)).collect::<Vec<_>>(),
        "errorRows": progress.counts.filtered,
        "committedTaskNum": progress.committed_tasks,
        "loadedRows": progress.counts.loaded,
        "loadRowsRate": per_second(progress.counts.loaded),
        "abortedTaskNum": progress.aborted_tasks,
        "errorRowsAfterResumed": progress.errors_since_resume,
        "totalRows": progress.counts.total(),
        "unselectedRows": progress.counts.unselected,
        "receivedBytesRate": per_second(progress.bytes),
        "taskExecuteTimeMs": progress.micros / 1000,
    });
    let source = json!({
        "topic": spec.source.topic,
        "currentKafkaPartitions": joined(progress.positions.keys(), ","),
        "brokerList": redact_uri(&spec.source.brokers),
    });
    let mut custom = spec.source.settings.redacted();
    job.source
        .get("property.kafka_default_offsets")
        .map(|start| custom.insert("kafka_default_offsets", start));
    let changed_if = |condition: bool| condition.then(|| time(status.changed_at, planner.env.zone));
    listing.add(&[
        &job.id,
        &job.name,
        &time(job.created_at, planner.env.zone),
        &changed_if(status.state == RoutineState::Paused),
        &changed_if(status.state.is_final()),
        &planner.catalog.databases.get(&job.database).map(|database| database.name.as_str()),
        &job.table
            .map_or(Some("multi-table"), |table| Some(planner.catalog.tables.get(&table)?.name.as_str())),
        &job.table.is_none(),
        &status.state.name(),
        &"KAFKA",
        &lanes.len(),
        &job_properties(job, &spec, lanes.len()).to_string(),
        &source.to_string(),
        &json!(custom).to_string(),
        &statistic.to_string(),
        &json!(consumed).to_string(),
        &json!(lag).to_string(),
        &status.reason,
        &joined(progress.error_logs.iter().map(|name| planner.core.error_log_url(name)), ", "),
        &run.map_or(String::new(), |run| run.status.last_error.lock().clone()),
        &job.user,
        &job.comment,
        &job.properties.get("compute_group").unwrap_or("default"),
        &progress.first_error,
    ]);
    Ok(())
}

pub(super) fn jobs(
    services: &Services,
    planner: &Planner,
    all: bool,
    database: &Option<String>,
    name: Option<&str>,
) -> Result<Listing> {
    listing_of(services, planner, chosen(planner, all, database, name)?)
}

pub(super) fn listing_of(
    services: &Services,
    planner: &Planner,
    jobs: Vec<&Arc<Routine>>,
) -> Result<Listing> {
    let mut listing = Listing::new(
        "Id#, Name, CreateTime, PauseTime, EndTime, DbName, TableName, IsMultiTable, State, DataSourceType, CurrentTaskNum#, \
         JobProperties, DataSourceProperties, CustomProperties, Statistic, Progress, Lag, ReasonOfStateChanged, ErrorLogUrls, \
         OtherMsg, User, Comment, ComputeGroup, FirstErrorMsg",
    );
    listing.like_column = 1;
    jobs.iter().try_for_each(|job| add_job(&mut listing, services, planner, job))?;
    Ok(listing)
}

pub(super) fn tasks(services: &Services, planner: &Planner, name: &TableName) -> Result<Listing> {
    let job = routine::find(planner, name)?;
    let mut listing = Listing::new(
        "TaskId, TxnId#, TxnStatus, JobId#, CreateTime, ExecuteStartTime, Timeout#, BeId#, DataSourceProperties",
    );
    let interval = Spec::of(&planner.core, job)?.interval.as_secs();
    let run = services.jobs.routines.latest_run(job).filter(|_| job.status.state.is_active());
    for lane in run.iter().flat_map(|run| run.status.lanes.lock().clone()) {
        let task = lane.task.lock().clone();
        let backend = *lane.backend.lock();
        let next = |partition| match job.progress.positions.get(partition)? {
            Position::Offset(next) => Some((partition, next)),
            _ => None,
        };
        listing.add(&[
            &task.id.to_string(),
            &task.txn.map_or(-1, |(txn, _)| txn.0),
            &task.txn.map_or(NULL, |_| Some("PREPARE")),
            &job.id,
            &time(task.created_at, planner.env.zone),
            &task.txn.map(|(_, began)| time(began, planner.env.zone)),
            &interval,
            &backend.0,
            &json!(lane.partitions.iter().filter_map(next).collect::<BTreeMap<_, _>>()).to_string(),
        ]);
    }
    Ok(listing)
}

/// The statement carries on from the job's present offsets.
pub(super) fn create(planner: &Planner, all: bool, name: &TableName) -> Result<Listing> {
    let mut listing = Listing::new("JobId#, JobName, CreateStmt");
    for job in chosen(planner, all, &name.database, Some(&name.name))? {
        let (mut source, positions) = (job.source.redacted(), &job.progress.positions);
        if !positions.is_empty() {
            let zone = Spec::of(&planner.core, job)?.options.zone;
            source.insert("kafka_partitions", joined(positions.keys(), ", "));
            source.insert(
                "kafka_offsets",
                joined(positions.values().map(|&position| position_text(position, zone)), ", "),
            );
        }
        let pairs = |properties: &Properties| {
            joined(
                properties.iter().map(|(key, value)| format!("{} = {}", quote_text(key), quote_text(value))),
                ",\n",
            )
        };
        let table = job.table.and_then(|table| planner.catalog.tables.get(&table));
        let lines = [
            format!(
                "CREATE ROUTINE LOAD {}{}",
                quote_name(&job.name),
                joined(table.map(|table| format!(" ON {}", quote_name(&table.name))), "")
            ),
            job.clauses.clone(),
            format!("PROPERTIES (\n{}\n)", pairs(&job.properties)),
            format!("FROM KAFKA (\n{}\n)", pairs(&source)),
            if job.comment.is_empty() {
                String::new()
            } else {
                format!("COMMENT {}", quote_text(&job.comment))
            },
        ];
        listing.add(&[
            &job.id,
            &job.name,
            &(joined(lines.iter().filter(|line| !line.is_empty()), "\n") + ";"),
        ]);
    }
    Ok(listing)
}
