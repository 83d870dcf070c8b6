//! `ON STREAMING DO INSERT`: a file job whose statement is an INSERT that reads `S3()`, `HDFS()` or `LOCAL()`.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quayside_catalog::{Edit, FileState, Job, JobState, LedgerEntry, Work};
use quayside_dialect::Relation;
use quayside_sql::ast::Insert;
use quayside_tvf::File;
use quayside_types::{ColumnType, Properties, Result, bail, error};
use tokio_util::sync::CancellationToken;

use super::task::{self, Task, VARIABLE, current, update};
use crate::access::statement::refuse_temporary;
use crate::jobs::JobManager;
use crate::jobs::files::watch::{self, FileFeed, Listing};
use crate::jobs::supervisor::JobRun;
use crate::methods::insert::explain_insert;
use crate::plan::planner::Planner;
use crate::scan::function::{self, StreamedFile};

struct Options {
    poll_seconds: u64,
    /// The files up to this key are left out.
    after: Option<String>,
    is_one_time: bool,
}

/// Takes the properties that all streaming jobs have, and gives `max_interval`.
pub(super) fn take_common(properties: &mut Properties) -> Result<u64> {
    properties.retain(|key, _| !key.starts_with(VARIABLE));
    match properties.take_number("max_interval")?.unwrap_or(10) {
        seconds @ 1..=86_400 => Ok(seconds),
        _ => bail!(Invalid, "max_interval must be from 1 to 86400 seconds"),
    }
}

impl Options {
    fn of(job: &Job) -> Result<Self> {
        let mut properties = job.properties.clone();
        let poll_seconds = take_common(&mut properties)?;
        // Each file is a task, which is within any such limit.
        properties.take_number::<u64>("s3.max_batch_files")?;
        properties.take_number::<u64>("s3.max_batch_bytes")?;
        let key = |offset: String| {
            let key = serde_json::from_str::<serde_json::Value>(&offset)
                .ok()
                .and_then(|offset| Some(offset["fileName"].as_str()?.to_owned()));
            key.ok_or_else(|| error!(Invalid, "offset must look like {{\"fileName\": \"data/001.csv\"}}"))
        };
        let after = properties.take("offset").map(key).transpose()?;
        let is_one_time =
            match properties.take("s3.ingestion_mode").map(|mode| mode.to_uppercase()).as_deref() {
                None | Some("ORDERED_LIST") => false,
                Some("ONE_TIME") => true,
                Some(other) => bail!(
                    Unsupported,
                    "s3.ingestion_mode = {other} is not supported: use ORDERED_LIST or ONE_TIME"
                ),
            };
        properties.refuse_rest("a streaming job")?;
        Ok(Self { poll_seconds, after, is_one_time })
    }
}

fn parts(job: &Job) -> Result<(Insert, &[(String, ColumnType)])> {
    let Work::Streaming { insert, fields } = &job.work else {
        bail!(Internal, "job {} reads no files", job.name)
    };
    Ok((task::parse(insert)?, fields))
}

async fn list(planner: &Planner, job: &Job) -> Result<Listing> {
    let (_, relations) = planner.dialect(planner.database.as_deref()).rewrite(parts(job)?.0.source)?;
    let calls = relations.into_iter().filter_map(|(_, relation)| match relation {
        Relation::Function { name, properties } if function::reads_files(&name) => Some((name, properties)),
        _ => None,
    });
    let Ok([(name, properties)]) = <[_; 1]>::try_from(Vec::from_iter(calls)) else {
        bail!(
            Invalid,
            "a streaming INSERT reads exactly one S3(), HDFS() or LOCAL(); for a database, use FROM POSTGRES or FROM MYSQL"
        )
    };
    let mut listing = Listing::of(vec![&function::location(planner, &name, properties)?]).await?;
    let after = Options::of(job)?.after;
    listing.files.retain(|listed| {
        after
            .as_deref()
            .is_none_or(|after| listed.file.path().trim_start_matches('/') > after.trim_start_matches('/'))
    });
    Ok(listing)
}

fn feed(planner: &mut Planner, file: &File, fields: &[(String, ColumnType)]) -> Arc<StreamedFile> {
    let streamed =
        Arc::new(StreamedFile { file: file.clone(), first_fields: fields.to_vec(), fields: OnceLock::new() });
    Arc::clone(planner.function_inputs.streamed.insert(streamed))
}

fn keep_fields(job: &mut Job, streamed: &StreamedFile) {
    if let (Work::Streaming { fields, .. }, Some(found)) = (&mut job.work, streamed.fields.get())
        && fields.is_empty()
    {
        fields.clone_from(found);
    }
}

/// `own` is the planner of the job, and `session` that of the statement. With no file yet, the query cannot be planned.
pub(super) async fn analyze(session: &Planner, mut own: Planner, job: &mut Job) -> Result<()> {
    let (insert, _) = parts(job)?;
    if insert.overwrite {
        bail!(Invalid, "a streaming job cannot overwrite: each file would replace the one before");
    }
    refuse_temporary(session, own.database(&insert.table.database)?, &insert.table.name)?;
    own.table(&insert.table)?;
    let listing = list(&own, job).await?;
    // A new statement may read other columns.
    if let Work::Streaming { fields, .. } = &mut job.work {
        fields.clear();
    }
    let Some(first) =
        listing.files.iter().find(|listed| listed.file.size() > 0 && !listed.has_temporary_name)
    else {
        return Ok(());
    };
    let streamed = feed(&mut own, &first.file, &[]);
    explain_insert(own, insert, false, false).await?;
    keep_fields(job, &streamed);
    Ok(())
}

impl FileFeed for JobRun<Job> {
    fn id(&self) -> i64 {
        self.job.id
    }

    fn poll_seconds(&self) -> u64 {
        Options::of(&self.job).map_or(10, |options| options.poll_seconds)
    }

    fn stop(&self) -> &CancellationToken {
        &self.stop
    }

    fn status(&self) -> &Mutex<watch::Status> {
        &self.status.files
    }

    async fn list(&self, manager: &Arc<JobManager>) -> Result<Listing> {
        let mut planner = task::planner(&manager.txns, &self.job)?;
        planner.cancel = self.stop.clone();
        planner.write_deadline().limit(list(&planner, &self.job)).await
    }

    async fn load(&self, manager: &Arc<JobManager>, file: &File) -> Result<()> {
        let job = Arc::clone(current(&manager.core.catalog.state(), &self.job)?);
        let (task, (insert, fields)) = (Task::new(manager, &job, &self.stop), parts(&job)?);
        let mut planner = task.tracker.note(task.planner())?;
        let streamed = feed(&mut planner, file, fields);
        let (path, entry) = watch::entry(file, &task.label, manager.core.clock.now());
        let loaded = (path.clone(), entry.clone());
        let hook = task.hook(move |job, edit, load| {
            keep_fields(job, &streamed);
            job.totals.files += 1;
            job.totals.bytes += loaded.1.bytes;
            let entry = LedgerEntry { counts: load.counts, at: edit.state.clock.now(), ..loaded.1.clone() };
            edit.enter_in_ledger(job.id, loaded.0.clone(), entry);
        });
        match task.insert(planner, insert, hook).await {
            Err(error) if watch::is_fault_of_file(&error) => {
                let set_aside = move |job: &mut Job, edit: &mut Edit| {
                    edit.enter_in_ledger(
                        job.id,
                        path,
                        LedgerEntry { state: FileState::Failed, error: job.error.clone(), ..entry },
                    );
                };
                task.fail(&error, set_aside).await
            }
            outcome => outcome,
        }
    }

    async fn enter(&self, manager: &JobManager, entries: Vec<(String, LedgerEntry)>) -> Result<()> {
        let job = Arc::clone(&self.job);
        let enter = move |edit: &mut Edit| {
            current(&edit.state, &job)?;
            entries.into_iter().for_each(|(path, entry)| edit.enter_in_ledger(job.id, path, entry));
            Ok(())
        };
        manager.core.catalog.change((), enter).await
    }

    async fn has_caught_up(&self, manager: &JobManager) -> Result<()> {
        if !Options::of(&self.job)?.is_one_time {
            return Ok(());
        }
        let (job, at) = (Arc::clone(&self.job), manager.core.clock.now());
        // One that has set files aside is paused, so that RESUME can try them again.
        let has_failures = manager.core.catalog.ledger_totals(job.id)?.failed_files > 0;
        let state = if has_failures { JobState::Paused } else { JobState::Finished { at } };
        let end = move |edit: &mut Edit| update(edit, &job, |job, _| job.enter(state));
        manager.core.catalog.change((), end).await
    }
}
