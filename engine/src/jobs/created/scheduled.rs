//! `ON SCHEDULE`: an INSERT at set times.

use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use quayside_catalog::{Edit, Job, JobState, Schedule, Work};
use quayside_sql::ast::{self, Moment};
use quayside_types::{ColumnType, ErrorKind, Properties, Result, TimeUnit, bail, calendar, error, parse};

use super::task::{self, Task, VARIABLE, current};
use crate::access::statement::refuse_temporary;
use crate::context::Context;
use crate::jobs::JobManager;
use crate::jobs::retry::backoff;
use crate::jobs::supervisor::JobRun;
use crate::methods::insert::explain_insert;
use crate::plan::planner::Planner;

/// The longest sleep, so that a change of the system's time is noticed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const AFTER_UNRECORDED_FAILURE: Duration = Duration::from_secs(10);
/// How often a run starts again on S3, where the failure may be that of the store.
const STORE_RETRIES: u32 = 3;

/// Times are read in the session's zone. A day is always 24 hours.
pub(super) fn resolve(
    context: &Context,
    ast::Schedule { every, starts, ends }: ast::Schedule,
) -> Result<Schedule> {
    let (now, zone) = (context.core.clock.now(), context.env.zone);
    let instant = |text: &str| {
        let value = parse::literal(Some(text), &ColumnType::DateTime(Some(0)))?;
        Ok::<_, quayside_types::Error>(
            zone.to_instant(value.as_primitive::<TimestampMicrosecondType>().value(0)),
        )
    };
    let interval = every.map(|(count, unit)| match unit {
        TimeUnit::Second | TimeUnit::Minute | TimeUnit::Hour | TimeUnit::Day | TimeUnit::Week
            if count > 0 =>
        {
            calendar::add(0, count.into(), unit).ok_or_else(|| error!(Invalid, "the interval is too long"))
        }
        _ => bail!(Invalid, "EVERY takes 1 or more of SECOND, MINUTE, HOUR, DAY or WEEK"),
    });
    let (interval, ends) = (interval.transpose()?, ends.as_deref().map(instant).transpose()?);
    let first = match starts {
        Some(Moment::Now) => now,
        Some(Moment::At(text)) => instant(&text)?,
        None => now + interval.unwrap_or(0),
    };
    let shown = |at| format!("'{}'", quayside_types::format::datetime(zone.to_local(at), 0));
    let text = match every {
        Some((count, unit)) => {
            let until = ends.map_or(String::new(), |ends| format!(" ENDS {}", shown(ends)));
            format!("EVERY {count} {} STARTS {}{until}", unit.keyword(), shown(first))
        }
        None => format!("AT {}", shown(first)),
    };
    let mut schedule = Schedule {
        text,
        next: Some(first).filter(|first| ends.is_none_or(|ends| *first <= ends)),
        interval,
        ends,
    };
    // A start in the past still fixes the times of day, so a script that has one can be run again.
    if first < now {
        schedule.advance(now);
    }
    if schedule.next.is_none() {
        bail!(Invalid, "the schedule has no run left: its time must be in the future, and before ENDS");
    }
    Ok(schedule)
}

/// `own` is the planner of the job, and `session` that of the statement.
pub(super) async fn analyze(
    session: &Planner,
    own: Planner,
    properties: &Properties,
    insert: &str,
) -> Result<()> {
    let (mut properties, insert) = (properties.clone(), task::parse(insert)?);
    properties.retain(|key, _| !key.starts_with(VARIABLE));
    properties.refuse_rest("a scheduled job")?;
    refuse_temporary(session, own.database(&insert.table.database)?, &insert.table.name)?;
    explain_insert(own, insert, false, false).await.map(drop)
}

/// How long it is until `due`, or `None` if that time has come.
pub(super) fn time_until(due: i64, now: i64) -> Option<Duration> {
    (due > now).then(|| Duration::from_micros((due - now) as u64).min(LONGEST_SLEEP))
}

fn advance(job: &mut Job, edit: &mut Edit) {
    let Work::Scheduled { schedule, .. } = &mut job.work else { return };
    let now = edit.state.clock.now();
    schedule.advance(now);
    if schedule.next.is_none() {
        job.enter(JobState::Finished { at: now });
    }
}

pub(super) async fn work(manager: Weak<JobManager>, run: &JobRun<Job>) {
    while let Some(manager) = manager.upgrade().filter(|_| !run.stop.is_cancelled()) {
        let Ok(job) = current(&manager.core.catalog.state(), &run.job).cloned() else { return };
        let Work::Scheduled { insert, schedule: Schedule { next: Some(due), .. } } = &job.work else {
            return;
        };
        let pause = match time_until(*due, manager.core.clock.now()) {
            Some(pause) => pause,
            None => run_once(&manager, run, &job, insert)
                .await
                .map_or(AFTER_UNRECORDED_FAILURE, |()| Duration::ZERO),
        };
        let pause = manager.core.clock.sleep(pause);
        drop(manager);
        run.stop.run_until_cancelled(pause).await;
    }
}

/// Succeeds once the schedule has moved on. A run that a pause or a shutdown cuts short stays due.
async fn run_once(manager: &JobManager, run: &JobRun<Job>, job: &Arc<Job>, insert: &str) -> Result<()> {
    let is_in_bucket = !manager.core.settings().storage_uri.is_empty();
    let mut retries = (1..=STORE_RETRIES).filter(|_| is_in_bucket).map(backoff);
    loop {
        let task = Task::new(manager, job, &run.stop).cancellable(manager);
        let hook = task.hook(|job, edit, _| advance(job, edit));
        let error = match async { task.insert(task.planner()?, task::parse(insert)?, hook).await }.await {
            Err(error) if !run.stop.is_cancelled() => error,
            outcome => return outcome,
        };
        let Some(pause) = retries.next().filter(|_| error.kind() == ErrorKind::Io) else {
            return task.fail(&error, advance).await;
        };
        _ = task.tracker.note(Err::<(), _>(error));
        drop(task);
        // A commit waits for the store, so an outage of any length costs one try.
        manager.core.catalog.fence().await?;
        run.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
    }
}
