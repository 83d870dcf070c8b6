//! SHOW LOAD and its relatives.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query};
use quayside_catalog::{Counts, JobDetails, LoadRecord};
use quayside_sql::ast::TableName;
use quayside_sql::build;
use quayside_types::{Result, bail, error};
use serde_json::json;

use super::{Listing, time};
use crate::backend::blocking;
use crate::jobs::broker::attempt::Progress;
use crate::methods::insert::LastInsert;
use crate::output::{Outcome, Rows};
use crate::plan::planner::Planner;
use crate::services::Services;

/// SHOW LOAD WARNINGS is for a look. The whole log is behind its URL.
const MAX_WARNINGS: usize = 10_000;

/// Gives a WHERE clause Doris's meaning: states ignore case, and LIKE without a wildcard means "contains".
pub(super) fn loosen(query: &mut Query) {
    build::edit_expressions(query, &mut |expr| match expr {
        Expr::Identifier(name) if name.value.eq_ignore_ascii_case("load_job_id") => {
            *name = build::column_name("JobId")
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
            if left.to_string().trim_matches('`').eq_ignore_ascii_case("state") =>
        {
            **right = build::call("upper", [right.as_ref().clone()]);
        }
        Expr::Like { pattern, .. } => {
            if let Some(text) = build::literal_text(pattern).filter(|text| !text.contains('%')) {
                **pattern = build::text(format!("%{text}%"));
            }
        }
        _ => {}
    });
}

/// A load that SHOW LOAD lists.
struct Job {
    load: LoadRecord,
    details: JobDetails,
    /// Of rejected rows. A Multi Load may have one for each upload.
    error_logs: Vec<String>,
    /// Set while it reads.
    progress: Option<Progress>,
}

/// The jobs that the user may see, by id.
fn jobs(services: &Services, planner: &Planner, database: &Option<String>) -> Result<BTreeMap<i64, Job>> {
    let database = planner.catalog.database(planner.database(database)?)?;
    // First, since a job is in the history before it leaves the queue.
    let live = services.jobs.queue.all();
    // It shows as ended only once it has left, by when its rows are visible or its label is free.
    let mut ended = planner.core.catalog.ended_jobs(database.id)?;
    ended.retain(|load| load.job.as_ref().is_some_and(|job| !live.contains_key(&job.id)));
    let running = live.values().map(|job| (job.record(), job.attempt.lock().clone()));
    let mut jobs = BTreeMap::<i64, Job>::new();
    for (mut load, progress) in running.chain(ended.into_iter().map(|load| (load, None))) {
        let Some(details) = load.job.clone().filter(|job| job.database == database.id) else { continue };
        let error_logs = Vec::from_iter(load.error_log.take());
        match jobs.entry(details.id) {
            Entry::Vacant(entry) => _ = entry.insert(Job { load, details, error_logs, progress }),
            // The uploads of a Multi Load are one job.
            Entry::Occupied(entry) => {
                let job = entry.into_mut();
                job.details.files += details.files;
                job.load.counts += load.counts;
                job.load.tables.extend(load.tables);
                job.error_logs.extend(error_logs);
            }
        }
    }
    jobs.retain(|_, job| planner.rights().sees_loading(&database.name, &job.load.tables, job.load.user_id));
    Ok(jobs)
}

fn add_job(listing: &mut Listing, planner: &Planner, Job { load, details: job, error_logs, progress }: &Job) {
    let (mut bytes_read, mut unfinished) = (0, std::collections::BTreeSet::new());
    for share in progress.iter().flat_map(|progress| &progress.scans).flat_map(|scan| &scan.shares) {
        let is_finished = share.finished.load(Relaxed);
        bytes_read +=
            if is_finished { share.bytes() } else { share.bytes_read.load(Relaxed).min(share.bytes()) };
        unfinished.extend((!is_finished).then_some(share.runner()));
    }
    let (state, file_bytes) = (load.job_state(), job.backends.values().sum::<u64>());
    let progress = match state {
        "CANCELLED" => "ETL:N/A; LOAD:N/A".to_owned(),
        "FINISHED" => "ETL:100%; LOAD:100%".to_owned(),
        "LOADING" => format!("ETL:100%; LOAD:{}%", (bytes_read * 100 / file_bytes.max(1)).min(99)),
        _ => "ETL:0%; LOAD:0%".to_owned(),
    };
    let Counts { loaded, filtered, unselected } = load.counts;
    let counts = (state == "FINISHED" || load.counts.total() > 0)
        .then(|| format!("unselected.rows={unselected}; dpp.abnorm.ALL={filtered}; dpp.norm.ALL={loaded}"));
    let task = format!(
        "cluster:N/A; timeout(s):{}; max_filter_ratio:{:?}",
        job.timeout_seconds, job.max_filter_ratio
    );
    let failure = job.failure_kind.as_ref().zip(load.error.as_ref());
    let created_at = job.started_at.map_or(load.started_at, |started_at| started_at.min(load.started_at));
    let [created, started, finished] = [Some(created_at), job.started_at, load.finished_at]
        .map(|at| at.map(|at| time(at, planner.env.zone)));
    let txn = load.txn.map_or(job.id, |txn| txn.0);
    let details = json!({
        "Unfinished backends": {txn.to_string(): unfinished},
        "ScannedRows": load.counts.total(),
        "TaskNumber": job.tasks,
        "All backends": {txn.to_string(): job.backends.keys().collect::<Vec<_>>()},
        "FileNumber": job.files,
        "FileSize": file_bytes,
        "BackendBytes": job.backends,
    });
    listing.add(&[
        &job.id,
        &load.label,
        &state,
        &progress,
        &if job.statement.is_some() { "BROKER" } else { "INSERT" },
        &counts,
        &task,
        &failure.map(|(kind, message)| format!("type:{kind}; msg:{message}")),
        &created,
        &started,
        &started,
        &started,
        &finished,
        &error_logs.first().map(|name| planner.core.error_log_url(name)),
        &details.to_string(),
        &txn,
        &"{}",
        &load.user,
        &job.comment,
    ]);
}

fn listing_of(planner: &Planner, jobs: &BTreeMap<i64, Job>) -> Listing {
    let mut listing = Listing::new(
        "JobId#, Label, State, Progress, Type, EtlInfo, TaskInfo, ErrorMsg, CreateTime, EtlStartTime, EtlFinishTime, LoadStartTime, LoadFinishTime, \
         URL, JobDetails, TransactionId#, ErrorTablets, User, Comment",
    );
    jobs.values().for_each(|job| add_job(&mut listing, planner, job));
    listing
}

pub(super) fn loads(services: &Services, planner: &Planner, database: &Option<String>) -> Result<Listing> {
    Ok(listing_of(planner, &jobs(services, planner, database)?))
}

/// The jobs that a WHERE clause picks from SHOW LOAD.
async fn chosen_jobs(
    services: &Services,
    planner: Planner,
    database: &Option<String>,
    mut chosen: Box<Query>,
) -> Result<Vec<Job>> {
    let mut jobs = jobs(services, &planner, database)?;
    loosen(&mut chosen);
    let rows = listing_of(&planner, &jobs).refined(planner, Some(chosen)).await?;
    let rows = Outcome::Rows(rows).text().await?;
    Ok(rows.iter().filter_map(|row| jobs.remove(&row[0].as_ref()?.parse().ok()?)).collect())
}

/// A URL is only a way to name one of our own logs. It is never fetched.
pub(super) async fn warnings(
    services: &Services,
    planner: Planner,
    database: &Option<String>,
    url: Option<String>,
    chosen: Option<Box<Query>>,
) -> Result<Rows> {
    let logs = std::sync::Arc::clone(&planner.txns.error_logs);
    let jobs = match chosen {
        Some(chosen) => chosen_jobs(services, planner, database, chosen).await?,
        None => Vec::new(),
    };
    blocking(move || {
        let named = url.map(|url| {
            let lines = url.rsplit(['=', '/']).next().and_then(|name| logs.lines(name));
            lines.ok_or_else(|| {
                error!(Invalid, "there is no log of rejected rows at '{url}'; it may have expired")
            })
        });
        let of_jobs = jobs.iter().flat_map(|job| {
            let kept = job.error_logs.iter().filter_map(|name| logs.lines(name));
            kept.map(move |lines| (job.details.id, Some(job.load.label.as_str()), lines))
        });
        let mut listing = Listing::new("JobId#, Label, ErrorMsgDetail");
        for (id, label, lines) in named.transpose()?.map(|lines| (-1, None, lines)).into_iter().chain(of_jobs)
        {
            for line in lines.take(MAX_WARNINGS - listing.rows.len()) {
                listing.add(&[&id, &label, &line?]);
            }
            if listing.rows.len() == MAX_WARNINGS {
                break;
            }
        }
        Rows::from_text(listing.headings, &listing.rows)
    })
    .await
}

pub(super) fn create_load(services: &Services, planner: &Planner, label: &TableName) -> Result<Listing> {
    let mut listing = Listing::new("JobId#, CreateStmt");
    for (id, job) in jobs(services, planner, &label.database)? {
        if let Some(statement) = job.details.statement.filter(|_| job.load.label == label.name) {
            // Again, since an earlier release hid less.
            listing.add(&[&id, &quayside_sql::redact(&statement)?]);
        }
    }
    if listing.rows.is_empty() {
        bail!(Invalid, "there is no LOAD LABEL job with the label {}", label.name);
    }
    Ok(listing)
}

pub(super) fn last_insert(last: Option<&LastInsert>) -> Listing {
    let mut listing =
        Listing::new("TransactionId#, Label, Database, Table, TransactionStatus, LoadedRows#, FilteredRows#");
    if let Some(LastInsert { txn, label, database, table, committed, counts }) = last {
        let (status, loaded) = if *committed { ("VISIBLE", counts.loaded) } else { ("ABORTED", 0) };
        listing.add(&[&txn.0, label, database, table, &status, &loaded, &counts.filtered]);
    }
    listing
}
