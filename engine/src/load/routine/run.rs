//! One job from its scheduling until it is paused or stopped.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use quayside_catalog::{Edit, Position, Routine, RoutineState, now};
use quayside_kafka::{Consumer, Offsets, Point};
use quayside_types::{Error, ErrorKind, Result, bail, error};
use tokio::task::JoinSet;

use super::scheduler::{Lane, Run, Task};
use super::set_state;
use super::spec::Spec;
use super::task::Tasks;
use crate::backend::blocking;
use crate::engine::Shared;
use crate::error::Lift;

/// How often the topic is asked for its partitions and their ends.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// After running this long, a job's next retry is immediate again.
const STEADY: Duration = Duration::from_secs(300);

pub(super) async fn run(engine: Arc<Shared>, job: Arc<Routine>, run: Arc<Run>) {
    // However this ends, the scheduler starts another run if the job is still active.
    let (_ended, started) = (run.stop.clone().drop_guard(), Instant::now());
    let work = AssertUnwindSafe(keep_loading(&engine, &job, &run)).catch_unwind();
    let outcome = run.stop.run_until_cancelled(work).await;
    run.lanes.lock().clear();
    let error = match outcome {
        None => return,
        Some(Ok(error)) => error,
        Some(Err(_)) => error!(Internal, "the job's task panicked"),
    };
    tracing::warn!("routine load job {} is paused: {error}", job.name);
    let pause = move |edit: &mut Edit| {
        let stored = edit.state.routine_mut(job.id)?;
        if stored.status.revision == job.status.revision {
            pause(stored, &error, started.elapsed() > STEADY);
        }
        Ok(())
    };
    match engine.catalog.change((), pause).await {
        Ok(()) => engine.routines.wake(),
        Err(error) => tracing::warn!("cannot pause a routine load job: {error}"),
    }
}

fn pause(job: &mut Routine, error: &Error, was_steady: bool) {
    let (code, may_pass) = match error.kind() {
        ErrorKind::DataQuality => (102, false),
        ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::AccessDenied => (105, false),
        _ => (104, true),
    };
    set_state(job, RoutineState::Paused, format!("ErrorReason{{code=errCode = {code}, msg='{error}'}}"));
    if may_pass {
        let retries = if was_steady { 0 } else { job.status.retries };
        let seconds = ((1_i64 << retries.min(6)) - 1).min(60);
        (job.status.resume_at, job.status.retries) =
            (Some(now() + seconds * 1_000_000), retries.saturating_add(1));
    } else {
        job.progress.window = (0, 0);
    }
}

/// Returns what the job must pause for.
async fn keep_loading(engine: &Arc<Shared>, job: &Routine, run: &Arc<Run>) -> Error {
    loop {
        match load_present_partitions(engine, job, run).await {
            Ok(()) => {}
            // Such as a TRUNCATE during a task. Its messages are simply read again.
            Err(error) if error.kind() == ErrorKind::Conflict => {
                *run.last_error.lock() = error.to_string();
                tokio::time::sleep(WATCH_INTERVAL).await;
            }
            Err(error) => return error,
        }
    }
}

async fn ask<T: Send + 'static>(
    kafka: &Arc<dyn Consumer>,
    question: impl FnOnce(&dyn Consumer) -> Result<T> + Send + 'static,
) -> Result<T> {
    let kafka = Arc::clone(kafka);
    blocking(move || question(&*kafka)).await
}

/// Returns when the topic has gained a partition.
async fn load_present_partitions(engine: &Arc<Shared>, job: &Routine, run: &Arc<Run>) -> Result<()> {
    let spec = Arc::new(Spec::of(engine, job)?);
    let (backends, source) = (spec.authorize(engine)?.local, spec.source.clone());
    let kafka: Arc<dyn Consumer> = blocking(move || source.connect()).await?.into();
    let next = schedule(engine, &spec, &kafka).await?;
    let partitions: Vec<i32> = next.keys().copied().collect();

    let count = partitions.len().min(backends.len()).min(spec.most_tasks.try_into().unwrap_or(usize::MAX));
    let (mut lanes, mut working) = (Vec::new(), JoinSet::new());
    for index in 0..count {
        let backend = Arc::clone(&backends[(index + job.id as usize) % backends.len()]);
        let share: Offsets = next.clone().into_iter().skip(index).step_by(count).collect();
        let lane = Arc::new(Lane {
            backend: backend.id,
            partitions: share.keys().copied().collect(),
            task: Task::waiting().into(),
        });
        lanes.push(Arc::clone(&lane));
        working
            .spawn(Tasks { engine: Arc::clone(engine), spec: Arc::clone(&spec), backend, lane }.run(share));
    }
    *run.lanes.lock() = lanes;
    let watch = async {
        loop {
            let known = partitions.clone();
            let look =
                move |kafka: &dyn Consumer| Ok((kafka.partitions()?, kafka.offsets(&known, Point::End)?));
            let (present, ends) = ask(&kafka, look).await?;
            *run.ends.lock() = ends;
            if !job.has_fixed_partitions && present.iter().any(|partition| !next.contains_key(partition)) {
                return Ok(());
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    };
    tokio::select! {
        outcome = watch => outcome,
        Some(ended) = working.join_next() => ended.lift()?,
    }
}

/// Gives every partition an offset, and stores those before anything is read.
async fn schedule(engine: &Shared, spec: &Arc<Spec>, kafka: &Arc<dyn Consumer>) -> Result<Offsets> {
    let job = engine.catalog.state().routines.get(&spec.id).cloned();
    let (job, default) = (job.ok_or_else(|| error!(Conflict, "the job is gone"))?, spec.default_position);
    let found = ask(kafka, move |kafka| find_offsets(kafka, &job, default)).await?;
    let spec = Arc::clone(spec);
    // Offsets are read here, on the catalog's thread, so that they include a commit that was in flight.
    let store = move |edit: &mut Edit| {
        spec.edit(edit, |job| {
            (job.status.state, job.status.reason) = (RoutineState::Running, String::new());
            let mut next = found;
            for (partition, position) in &job.progress.positions {
                if let Position::Offset(offset) = position {
                    next.insert(*partition, *offset);
                }
            }
            job.progress.positions =
                next.iter().map(|(&partition, &offset)| (partition, Position::Offset(offset))).collect();
            Ok(next)
        })
    };
    engine.catalog.change((), store).await
}

/// The offsets of the partitions that have none yet.
fn find_offsets(kafka: &dyn Consumer, job: &Routine, default: Position) -> Result<Offsets> {
    let (present, known) = (kafka.partitions()?, &job.progress.positions);
    if let Some(missing) = known.keys().find(|partition| !present.contains(partition)) {
        bail!(Invalid, "the topic has no partition {missing}");
    }
    let mut wanted: BTreeMap<Position, Vec<i32>> = BTreeMap::new();
    for partition in present {
        let position = match known.get(&partition) {
            Some(position) => *position,
            None if job.has_fixed_partitions => continue,
            None if known.is_empty() => default,
            // All of a partition that was added later is newer than the job.
            None => Position::Beginning,
        };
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
