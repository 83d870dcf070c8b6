//! One job from its scheduling until it is paused or stopped.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use quayside_catalog::{Edit, Position, Routine, RoutineProgress, RoutineState};
use quayside_functions::Lift;
use quayside_kafka::{Consumer, Offsets, Point};
use quayside_types::{Error, ErrorKind, Result, bail, error};
use tokio::task::JoinSet;

use super::remote::{RemoteLane, group_for};
use super::scheduler::{Lane, Status, Task};
use super::spec::Spec;
use super::task::Tasks;
use super::{SCHEDULING_WAIT, set_state};
use crate::backend::blocking;
use crate::jobs::JobManager;
use crate::jobs::retry::{Cause, backoff};
use crate::jobs::supervisor::JobRun;

/// How often the topic is asked for its partitions and their ends.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// After running this long, a job's next retry is immediate again.
const STEADY: Duration = Duration::from_secs(300);

pub(super) async fn run(manager: Arc<JobManager>, run: Arc<JobRun<Routine>>) {
    let (job, started) = (Arc::clone(&run.job), Instant::now());
    let work = AssertUnwindSafe(keep_loading(&manager, &job, &run.status)).catch_unwind();
    let outcome = run.stop.run_until_cancelled(work).await;
    run.status.lanes.lock().clear();
    let error = match outcome {
        None => return,
        Some(Ok(error)) => error,
        Some(Err(_)) => error!(Internal, "the job's task panicked"),
    };
    let (name, reason) = (job.name.clone(), error.to_string());
    let pause = move |edit: &mut Edit| {
        let now = edit.state.clock.now();
        let stored = edit.state.routine_mut(job.id)?;
        if stored.status.revision == job.status.revision {
            pause(stored, &error, started.elapsed() > STEADY, now);
        }
        Ok(())
    };
    match manager.core.catalog.change((), pause).await {
        Ok(()) => {
            tracing::warn!("routine load job {name} is paused: {reason}");
            manager.changed.notify_one();
        }
        Err(error) => {
            tracing::warn!("routine load job {name} has stopped ({reason}), and cannot be paused: {error}")
        }
    }
}

fn pause(job: &mut Routine, error: &Error, was_steady: bool, now: i64) {
    let (code, resumes) = match Cause::of(error) {
        _ if error.kind() == ErrorKind::DataQuality => (102, false),
        Cause::Input | Cause::Access => (105, false),
        Cause::Transient | Cause::Other => (104, true),
    };
    set_state(job, RoutineState::Paused, format!("ErrorReason{{code=errCode = {code}, msg='{error}'}}"), now);
    if resumes {
        let retries = if was_steady { 0 } else { job.status.retries };
        (job.status.resume_at, job.status.retries) =
            (Some(now + backoff(retries).as_micros() as i64), retries.saturating_add(1));
    } else {
        job.progress.window = (0, 0);
    }
}

/// Returns what the job must pause for.
async fn keep_loading(manager: &Arc<JobManager>, job: &Routine, status: &Status) -> Error {
    loop {
        match load_present_partitions(manager, job, status).await {
            Ok(()) => {}
            // Such as a TRUNCATE during a task. Its messages are simply read again.
            Err(error) if error.kind() == ErrorKind::Conflict => {
                *status.last_error.lock() = error.to_string();
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            Err(error) => return error,
        }
    }
}

pub(super) async fn ask<T: Send + 'static>(
    kafka: &Arc<dyn Consumer>,
    question: impl FnOnce(&dyn Consumer) -> Result<T> + Send + 'static,
) -> Result<T> {
    let kafka = Arc::clone(kafka);
    blocking(move || question(&*kafka)).await
}

/// Fails if the topic has been deleted and made again, after which librdkafka reads on at the same offsets.
/// The failure is a `Conflict`, so that the job is scheduled anew and [`check_offsets_apply`] decides.
pub(super) async fn check_same_topic(kafka: &Arc<dyn Consumer>, topic_id: &Option<String>) -> Result<()> {
    if topic_id.is_some() && is_replaced(topic_id, &ask(kafka, |kafka| kafka.topic_id()).await?) {
        bail!(Conflict, "the topic was deleted and made again");
    }
    Ok(())
}

fn is_replaced(known_id: &Option<String>, present_id: &Option<String>) -> bool {
    known_id.is_some() && present_id.is_some() && known_id != present_id
}

/// Fails if the job's offsets are those of another topic of the same name, since going on from them would
/// skip this one's first messages. A job that has passed no message has none to skip.
fn check_offsets_apply(progress: &RoutineProgress, present_id: &Option<String>) -> Result<()> {
    let positions = &progress.positions;
    let would_skip = positions.values().any(|position| matches!(position, Position::Offset(1..)));
    if would_skip && is_replaced(&progress.topic_id, present_id) {
        bail!(
            Invalid,
            "the topic was deleted and made again, or is on another cluster, so the job's offsets do not apply to it. \
             To read it from its start, run ALTER ROUTINE LOAD with FROM KAFKA (\"kafka_partitions\" = \"{}\", \
             \"kafka_offsets\" = \"{}\"), then RESUME",
            positions.keys().map(i32::to_string).collect::<Vec<_>>().join(","),
            vec!["OFFSET_BEGINNING"; positions.len()].join(",")
        );
    }
    Ok(())
}

/// Returns when the topic has gained a partition, or a backend process has been added or dropped.
async fn load_present_partitions(manager: &Arc<JobManager>, job: &Routine, status: &Status) -> Result<()> {
    let spec = Arc::new(Spec::of(&manager.core, job)?);
    let processes = || Vec::from_iter(manager.core.catalog.state().workers.keys().copied());
    let known_processes = processes();
    let backends = spec.authorize(&manager.txns)?;
    let group = group_for(&spec, &manager.txns, &backends);
    let source = spec.source.clone();
    let kafka: Arc<dyn Consumer> = blocking(move || source.connect()).await?.into();
    let (next, topic_id) = schedule(manager, &spec, &kafka).await?;
    let partitions: Vec<i32> = next.keys().copied().collect();

    let width = if group.is_some() { backends.width() } else { backends.local.len() };
    let count = partitions.len().min(width).min(spec.most_tasks.try_into().unwrap_or(usize::MAX));
    let (mut lanes, mut working) = (Vec::new(), JoinSet::new());
    for index in 0..count {
        let turn = index + job.id as usize;
        let backend = Arc::clone(backends.of_partition(turn));
        let remote = group.clone().map(|group| RemoteLane::new(group, turn));
        let share: Offsets = next.clone().into_iter().skip(index).step_by(count).collect();
        let lane = Arc::new(Lane {
            backend: backend.id.into(),
            partitions: share.keys().copied().collect(),
            topic_id: topic_id.clone(),
            task: Task::waiting(manager.core.clock.now()).into(),
        });
        lanes.push(Arc::clone(&lane));
        let (manager, spec, watcher) = (Arc::clone(manager), Arc::clone(&spec), Arc::clone(&kafka));
        working.spawn(Tasks { manager, spec, backend, lane, watcher }.run(share, remote));
    }
    *status.lanes.lock() = lanes;
    let watch = async {
        loop {
            check_same_topic(&kafka, &topic_id).await?;
            let known = partitions.clone();
            let look =
                move |kafka: &dyn Consumer| Ok((kafka.partitions()?, kafka.offsets(&known, Point::End)?));
            let (present, ends) = ask(&kafka, look).await?;
            *status.ends.lock() = ends;
            let has_grown = present.iter().any(|partition| !next.contains_key(partition));
            if has_grown && !job.has_fixed_partitions || processes() != known_processes {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    };
    let outcome = tokio::select! {
        outcome = watch => outcome,
        Some(ended) = working.join_next() => ended.lift()?,
    };
    // A new topic that is shorter than the old one shows first as an offset out of range.
    if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Invalid) {
        check_same_topic(&kafka, &topic_id).await?;
    }
    outcome
}

/// Gives every partition an offset, and stores those with the topic's id before anything is read.
async fn schedule(
    manager: &JobManager,
    spec: &Arc<Spec>,
    kafka: &Arc<dyn Consumer>,
) -> Result<(Offsets, Option<String>)> {
    let job = manager.core.catalog.state().routines.get(&spec.id).cloned();
    let (job, default) = (job.ok_or_else(|| error!(Conflict, "the job is gone"))?, spec.default_position);
    let clock = manager.core.clock.clone();
    let look = move |kafka: &dyn Consumer| {
        let present = kafka.partitions()?;
        let topic_id = kafka.topic_id()?;
        check_offsets_apply(&job.progress, &topic_id)?;
        Ok((find_offsets(kafka, &job, &present, default, clock.now())?, present, topic_id))
    };
    let (found, present, topic_id) = ask(kafka, look).await?;
    let spec = Arc::clone(spec);
    // Offsets are read here, on the catalog's thread, so that they include a commit that was in flight.
    let store = move |edit: &mut Edit| {
        spec.edit(edit, |job| {
            check_offsets_apply(&job.progress, &topic_id)?;
            job.progress.topic_id = topic_id.or(job.progress.topic_id.take());
            job.progress.requested_at = None;
            (job.status.state, job.status.reason) = (RoutineState::Running, String::new());
            let mut next = found;
            for (partition, position) in &job.progress.positions {
                if let Position::Offset(offset) = position
                    && present.contains(partition)
                {
                    next.insert(*partition, *offset);
                }
            }
            job.progress.positions =
                next.iter().map(|(&partition, &offset)| (partition, Position::Offset(offset))).collect();
            Ok((next, job.progress.topic_id.clone()))
        })
    };
    manager.core.catalog.change((), store).await
}

/// OFFSET_END is the end as it was when the user's statement returned. If Kafka or the topic was not there
/// then, the present end would skip what has been published since, so the messages' times must tell.
fn requested_end(job: &Routine, now: i64) -> Position {
    let has_returned = |at: &i64| job.status.retries > 0 || now - at > SCHEDULING_WAIT.as_micros() as i64;
    job.progress.requested_at.filter(has_returned).map_or(Position::End, Position::Time)
}

/// The offsets of the partitions that have none yet.
fn find_offsets(
    kafka: &dyn Consumer,
    job: &Routine,
    present: &[i32],
    default: Position,
    now: i64,
) -> Result<Offsets> {
    let known = &job.progress.positions;
    for (partition, position) in known.iter().filter(|(partition, _)| !present.contains(partition)) {
        // A job for the whole topic follows it if it is made again with fewer partitions.
        if job.has_fixed_partitions || matches!(position, Position::Offset(1..)) {
            bail!(Invalid, "the topic has no partition {partition}");
        }
    }
    let mut wanted: BTreeMap<Position, Vec<i32>> = BTreeMap::new();
    for &partition in present {
        let position = match known.get(&partition) {
            Some(position) => *position,
            None if job.has_fixed_partitions => continue,
            None if known.is_empty() => default,
            // All of a partition that was added later is newer than the job.
            None => Position::Beginning,
        };
        let position = if position == Position::End { requested_end(job, now) } else { position };
        wanted.entry(position).or_default().push(partition);
    }
    let mut found = Offsets::new();
    for (position, partitions) in wanted {
        match position {
            Position::Beginning => found.extend(kafka.offsets(&partitions, Point::Beginning)?),
            Position::End => found.extend(kafka.offsets(&partitions, Point::End)?),
            Position::Time(instant) => {
                // The ends are for partitions with nothing so late. Asked first, they miss no message.
                found.extend(kafka.offsets(&partitions, Point::End)?);
                found.extend(kafka.offsets(&partitions, Point::Time(instant / 1000))?);
            }
            Position::Offset(_) => {}
        }
    }
    Ok(found)
}
