//! SHOW FILE LOAD, and the jobs' ledgers.

use quayside_catalog::FileJob;
use quayside_types::Result;
use quayside_types::properties::redact_uri;

use super::{Listing, time};
use crate::jobs::created::is_own;
use crate::jobs::files::check_control;
use crate::plan::planner::Planner;
use crate::services::Services;

fn visible(planner: &Planner) -> impl Iterator<Item = &FileJob> {
    planner.catalog.file_jobs.values().map(AsRef::as_ref).filter(|job| check_control(planner, job).is_ok())
}

pub(super) fn jobs(
    services: &Services,
    planner: &Planner,
    is_wanted: impl Fn(&FileJob) -> bool,
) -> Result<Listing> {
    let mut listing = Listing::new(
        "Name, DbName, TableName, State, Paths, PollInterval#, LoadedFiles#, FailedFiles#, ChangedFiles#, WaitingFiles#, LoadedRows#, \
         FilteredRows#, LastListTime, LastError, User, CreateTime",
    );
    for job in visible(planner).filter(|job| is_wanted(job)) {
        let (totals, status) =
            (planner.core.catalog.ledger_totals(job.id)?, services.jobs.file_jobs.status(job));
        let paths: Vec<String> = quayside_sql::parse_stored_load(&job.statement)?
            .descriptions
            .into_iter()
            .flat_map(|description| description.paths)
            .map(|path| redact_uri(&path))
            .collect();
        listing.add(&[
            &job.name,
            &planner.catalog.database_name(job.database),
            &planner.catalog.tables.get(&job.table).map(|table| table.name.as_str()),
            &if job.is_paused { "PAUSED" } else { "RUNNING" },
            &paths.join(", "),
            &job.poll_seconds,
            &(totals.loaded_files + totals.changed_files),
            &totals.failed_files,
            &totals.changed_files,
            &status.waiting,
            &totals.loaded_rows,
            &totals.filtered_rows,
            &status.listed_at.map(|at| time(at, planner.env.zone)),
            &status.error,
            &job.user,
            &time(job.created_at, planner.env.zone),
        ]);
    }
    Ok(listing)
}

pub(super) fn ledgers(planner: &Planner) -> Result<Listing> {
    let mut listing = Listing::new(
        "database_name, job_name, path, state, version, bytes#, label, loaded_rows#, filtered_rows#, error, read_at@",
    );
    let created = planner.catalog.jobs.values().filter(|job| is_own(planner, job));
    let file_jobs = visible(planner).map(|job| (job.id, job.database, &job.name));
    for (id, database, name) in file_jobs.chain(created.map(|job| (job.id, job.database, &job.name))) {
        for (path, entry) in planner.core.catalog.ledger(id)? {
            listing.add(&[
                &planner.catalog.database_name(database),
                name,
                &path,
                &format!("{:?}", entry.state).to_uppercase(),
                &entry.version,
                &entry.bytes,
                &entry.label,
                &entry.counts.loaded,
                &entry.counts.filtered,
                &entry.error,
                &time(entry.at, planner.env.zone),
            ]);
        }
    }
    Ok(listing)
}
