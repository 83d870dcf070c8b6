//! One revision of a job that follows a database: copy it in one commit, and then commit its log a stretch at a time.
//!
//! Each commit holds whole transactions of the source, for all tables, and the position after them. The source is
//! told of a position only once that is durable. After any failure the run starts again from the stored position.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use quayside_catalog::{Edit, Job, JobState, Work};
use quayside_cdc::{Log, Position, SourceTable, Step};
use quayside_types::{Error, Result, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{TargetOptions, capture_of, check_fit, permitted_source, renewal};
use crate::jobs::JobManager;
use crate::jobs::created::task::{self, Task, current, update};
use crate::jobs::retry::{Cause, backoff};
use crate::jobs::supervisor::JobRun;
use crate::methods::mirror::{Mirror, Renewal};
use crate::txn::history::short;

/// While it has caught up, a job commits no more often than this, which spares compaction.
const COMMIT_INTERVAL: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(crate) struct Status {
    pub(crate) is_copying: bool,
    /// The tables have all that the source had committed by this time.
    pub(crate) complete_until: Option<i64>,
    /// Whether the source had nothing more to send, when it was last asked.
    pub(crate) is_caught_up: bool,
    /// A failure that the next attempt may get past.
    pub(crate) error: Option<String>,
}

impl Status {
    pub(crate) fn lag_ms(&self, now: i64) -> Option<i64> {
        self.complete_until.map(|at| if self.is_caught_up { 0 } else { (now - at).max(0) / 1000 })
    }
}

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Internal, "{cause}"))
}

pub(super) fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| error!(Corrupt, "the job's position is unreadable: {cause}"))
}

fn store_progress(job: &mut Job, progress: &(String, Arc<str>)) {
    if let Work::Capture(capture) = &mut job.work {
        (capture.progress, capture.outdated) = (Some(progress.clone()), None);
    }
}

pub(in crate::jobs::created) async fn work(manager: Weak<JobManager>, run: &JobRun<Job>) {
    let Some(turn) = manager.upgrade().map(|manager| manager.lock_job(run.job.id)) else { return };
    // The run before may still be using the slot.
    let Some(_turn) = run.stop.run_until_cancelled(turn).await else { return };
    let mut failures = 0;
    loop {
        let Err(error) = Follower { manager: &manager, run }.follow(&mut failures).await;
        let Some(manager) = manager.upgrade().filter(|_| !run.stop.is_cancelled()) else { return };
        tracing::warn!("job {} has stopped: {error}", run.job.name);
        let reason = short(&error.to_string());
        {
            let mut status = run.status.capture.lock();
            (status.error, status.is_caught_up, status.is_copying) = (Some(reason.clone()), false, false);
        }
        if Cause::of(&error) != Cause::Transient {
            let job = Arc::clone(&run.job);
            let pause = |job: &mut Job, _: &mut Edit| {
                job.enter(JobState::Paused);
                job.error = Some(reason);
                job.totals.failed += 1;
            };
            if manager.core.catalog.change((), move |edit| update(edit, &job, pause)).await.is_ok() {
                return;
            }
        }
        let pause = manager.core.clock.sleep(backoff(failures));
        failures += 1;
        drop(manager);
        run.stop.run_until_cancelled(pause).await;
    }
}

struct Follower<'a> {
    manager: &'a Weak<JobManager>,
    run: &'a JobRun<Job>,
}

impl Follower<'_> {
    fn stopped() -> Error {
        error!(Cancelled, "the job was stopped")
    }

    fn manager(&self) -> Result<Arc<JobManager>> {
        self.manager.upgrade().ok_or_else(Self::stopped)
    }

    /// A commit is never given up midway, but any wait for the source is.
    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.run.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Self::stopped()))
    }

    fn begin(&self, job: &Arc<Job>, tables: &[SourceTable], is_copy: bool) -> Result<(Task, Mirror)> {
        let (task, capture) = (Task::new(&*self.manager()?, job, &self.run.stop), capture_of(job)?);
        let begin = || {
            let (planner, options) = (task.planner()?, TargetOptions::of(capture)?);
            permitted_source(&planner, job)?;
            let mut targets = Vec::new();
            for ((name, id), source) in capture.tables.iter().zip(tables) {
                let table = planner.catalog.current(*id);
                let table = table.map_err(|_| {
                    error!(
                        Invalid,
                        "the table that follows {name} has been dropped: RECOVER it, or copy again"
                    )
                })?;
                if !is_copy || !matches!(renewal(capture, source)?, Renewal::Remake(_)) {
                    check_fit(table, source)?;
                }
                targets.push(Arc::clone(table));
            }
            Mirror::begin(
                planner,
                &task.tracker,
                &task.label,
                targets,
                options.strict,
                options.max_filter_ratio,
            )
        };
        let mirror = task.tracker.note(begin())?;
        Ok((task, mirror))
    }

    async fn follow(&self, failures: &mut u32) -> Result<std::convert::Infallible> {
        let (job, source) = {
            let planner = task::planner(&self.manager()?.txns, &self.run.job)?;
            (
                Arc::clone(current(&planner.catalog, &self.run.job)?),
                permitted_source(&planner, &self.run.job)?,
            )
        };
        let capture = capture_of(&job)?;
        let (mut position, mut tables): (Position, Vec<SourceTable>) = match &capture.progress {
            Some((position, tables)) => (decode(position)?, decode(tables)?),
            None => {
                self.run.status.capture.lock().is_copying = true;
                let names = Vec::from_iter(capture.tables.iter().map(|(name, _)| name.clone()));
                let began_at = self.manager()?.core.clock.now();
                let start = self.unless_stopped(source.start(&names)).await?;
                let (task, mut mirror) = self.begin(&job, &start.tables, true)?;
                let progress = (encode(&start.position)?, encode(&start.tables)?.into());
                let copy = async {
                    let renewals =
                        start.tables.iter().map(|table| renewal(capture, table)).collect::<Result<_>>()?;
                    self.unless_stopped(mirror.copy(&start.tables, start.copy, renewals)).await?;
                    mirror.commit(task.hook(move |job, _, _| store_progress(job, &progress)), true).await
                };
                task.tracker.note(copy.await)?;
                *self.run.status.capture.lock() =
                    Status { complete_until: Some(began_at), ..Status::default() };
                (start.position, start.tables)
            }
        };
        let mut log = self.unless_stopped(source.follow(&position, tables.clone())).await?;
        let mut encoded_tables = encode(&tables)?.into();
        loop {
            log.acknowledge(&position);
            let began = Instant::now();
            let is_caught_up =
                self.commit_next(&job, &mut log, &mut position, &mut tables, &mut encoded_tables).await?;
            *failures = 0;
            if is_caught_up {
                log.acknowledge(&position);
                tokio::time::sleep(COMMIT_INTERVAL.saturating_sub(began.elapsed())).await;
            }
        }
    }

    /// Commits what has arrived, up to the end of a transaction. Returns whether that was all that the source had.
    async fn commit_next(
        &self,
        job: &Arc<Job>,
        log: &mut Log,
        position: &mut Position,
        tables: &mut [SourceTable],
        encoded_tables: &mut Arc<str>,
    ) -> Result<bool> {
        let mut open = None;
        let commit = async {
            let (end, committed_at, is_caught_up) = loop {
                let chunk = self.unless_stopped(log.next(PATIENCE)).await?;
                for (table, step) in chunk.steps {
                    let (_, mirror) = match &mut open {
                        Some(open) => open,
                        none => none.insert(self.begin(job, tables, false)?),
                    };
                    match step {
                        Step::Rows(rows) => mirror.write(table, &tables[table], rows).await?,
                        Step::Truncate => mirror.truncate(table).await?,
                        Step::Alter { changes, after } => {
                            mirror.alter(table, changes).await?;
                            tables[table] = after;
                            *encoded_tables = encode(&tables)?.into();
                        }
                    }
                }
                if let Some(end) = chunk.end {
                    break (end, chunk.committed_at, chunk.is_caught_up);
                }
            };
            let (manager, progress) = (self.manager()?, (encode(&end)?, Arc::clone(encoded_tables)));
            match &mut open {
                Some((task, mirror)) => {
                    mirror.commit(task.hook(move |job, _, _| store_progress(job, &progress)), false).await?
                }
                None if end == *position => {}
                None => {
                    let job = Arc::clone(job);
                    manager
                        .core
                        .catalog
                        .change((), move |edit| update(edit, &job, |job, _| store_progress(job, &progress)))
                        .await?
                }
            }
            *position = end;
            let mut status = self.run.status.capture.lock();
            let complete_until = if is_caught_up {
                Some(manager.core.clock.now())
            } else {
                committed_at.or(status.complete_until)
            };
            *status = Status { complete_until, is_caught_up, ..Status::default() };
            Ok(is_caught_up)
        };
        let outcome = commit.await;
        match open {
            Some((task, _)) => task.tracker.note(outcome),
            None => outcome,
        }
    }
}
