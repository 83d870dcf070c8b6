//! A lane's tasks: each reads a batch of messages, writes its rows, and commits them with its offsets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use quayside_catalog::{Counts, Edit, Position, Routine, RoutineProgress};
use quayside_functions::Lift;
use quayside_kafka::{Consumer, Message, Offsets, Reached};
use quayside_tvf::{Messages, Piece, Reader, Record};
use quayside_types::{Result, bail, error, excerpt};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::run::check_same_topic;
use super::scheduler::{Lane, Task};
use super::spec::Spec;
use crate::backend::{Backend, Placement, blocking};
use crate::execution::load::log_plan;
use crate::jobs::JobManager;
use crate::operator;
use crate::pipeline::counters::{BatchCounts, LoadCounters};
use crate::pipeline::rejects::{Reject, Rejects};
use crate::plan::operators::{WriteExec, run_plan};
use crate::scan::stream_scan::StreamScanExec;
use crate::txn::history::LoadTracker;
use crate::txn::load::LoadTxn;

const READ_TIME: Duration = Duration::from_millis(100);
/// A lane that keeps up with its partitions commits no more often than this.
const COMMIT_SPACING: Duration = Duration::from_secs(1);
const KEPT_LOGS: usize = 3;

pub(super) struct Tasks {
    pub(super) manager: Arc<JobManager>,
    pub(super) spec: Arc<Spec>,
    pub(super) backend: Arc<Backend>,
    pub(super) lane: Arc<Lane>,
    /// It reads no messages. A question to the lane's own consumer would wait behind a fetch for more of them.
    pub(super) watcher: Arc<dyn Consumer>,
}

/// The messages of one read.
#[derive(Default)]
struct Fetched {
    /// By the table that they name. In a job for one table, that is the empty name.
    tables: Vec<(Vec<u8>, Messages)>,
    nameless: Vec<Reject>,
    count: u64,
    bytes: u64,
}

impl Fetched {
    fn add(&mut self, Message { partition, offset, value }: Message, names_table: bool) {
        if value.is_empty() {
            return;
        }
        (self.count, self.bytes) = (self.count + 1, self.bytes + value.len() as u64);
        let (table, value) = match names_table.then(|| value.iter().position(|&byte| byte == b'|')) {
            None => (&[][..], value),
            Some(Some(bar)) => (&value[..bar], &value[bar + 1..]),
            Some(None) => {
                let reject = Reject::because("the message does not start with a table name and |".to_owned());
                return self.nameless.push(Reject {
                    message: Some((partition, offset)),
                    record: Record::of_bytes(value),
                    ..reject
                });
            }
        };
        let at =
            self.tables.iter().position(|(name, _)| !names_table || name == table).unwrap_or_else(|| {
                self.tables.push((table.to_vec(), Messages::default()));
                self.tables.len() - 1
            });
        self.tables[at].1.push(partition, offset, value);
    }
}

/// What a task has read, for the job's entry.
struct Batch {
    from: Offsets,
    to: Offsets,
    bytes: u64,
    counters: Arc<LoadCounters>,
    tracker: Arc<LoadTracker>,
}

impl Tasks {
    /// Returns only on failure.
    pub(super) async fn run(self, mut next: Offsets) -> Result<()> {
        let (source, first) = (self.spec.source.clone(), next.clone());
        let connect = move || source.connect().and_then(|kafka| kafka.assign(&first).map(|()| kafka));
        let kafka: Arc<dyn Consumer> = blocking(connect).await?.into();
        let mut not_before = Instant::now();
        loop {
            let first = self.fetch(&kafka).await?;
            if first.1.next == next {
                continue;
            }
            let counters = self.manager.txns.counters(1.0);
            let tracker = self.manager.txns.track(
                "ROUTINE_LOAD",
                &self.spec.user,
                self.manager.core.catalog.state().database_name(self.spec.database),
            );
            tracker.update(|record| record.comment.clone_from(&self.spec.name));
            tracker.watch(&counters);
            let batch = Batch {
                from: next.clone(),
                to: next,
                bytes: 0,
                counters: Arc::clone(&counters),
                tracker: Arc::clone(&tracker),
            };
            let outcome = tracker.note(self.load(&kafka, first, batch, not_before).await);
            *self.lane.task.lock() = Task::waiting(self.manager.core.clock.now());
            if outcome.is_err() {
                self.record_abort(counters).await;
            }
            (next, not_before) = (outcome?, Instant::now() + COMMIT_SPACING);
            kafka.announce(&next);
        }
    }

    async fn fetch(&self, kafka: &Arc<dyn Consumer>) -> Result<(Fetched, Reached)> {
        let (kafka, names_table) = (Arc::clone(kafka), self.spec.table.is_none());
        blocking(move || {
            let mut fetched = Fetched::default();
            let reached =
                kafka.read(Messages::FULL, READ_TIME, &mut |message| fetched.add(message, names_table))?;
            Ok((fetched, reached))
        })
        .await
    }

    /// Returns the offsets that it committed.
    async fn load(
        &self,
        kafka: &Arc<dyn Consumer>,
        first: (Fetched, Reached),
        mut batch: Batch,
        not_before: Instant,
    ) -> Result<Offsets> {
        let (spec, started) = (&self.spec, Instant::now());
        let label = format!("routine_{}_{}", spec.id, self.lane.task.lock().id);
        // Stopping the job drops this task, so nothing cancels the load.
        let mut load = LoadTxn::begin(
            &self.manager.txns,
            &batch.tracker,
            spec.database,
            &label,
            &CancellationToken::new(),
        )?;
        load.counters = Arc::clone(&batch.counters);
        self.lane.task.lock().txn = Some((load.txn.id, self.manager.core.clock.now()));

        let (mut sinks, mut writers) = (HashMap::new(), JoinSet::new());
        let ((mut fetched, mut reached), mut count) = (first, 0);
        loop {
            batch.counters.add(BatchCounts {
                rejects: Rejects { rows: fetched.nameless, ..Rejects::default() },
                ..BatchCounts::default()
            })?;
            (count, batch.bytes, batch.to) =
                (count + fetched.count, batch.counters.add_bytes(fetched.bytes), reached.next);
            let mut has_failed = false;
            for (name, messages) in fetched.tables {
                if !sinks.contains_key(&name) {
                    sinks.insert(name.clone(), self.open_sink(&name, &mut load, &mut writers)?);
                }
                let (reader, sink) = &sinks[&name];
                has_failed |= sink.send(reader.read_messages(messages)).await.is_err();
            }
            let is_full = count >= spec.batch_rows
                || batch.bytes >= spec.batch_bytes
                || started.elapsed() >= spec.interval;
            let is_doomed = has_failed || batch.counters.counts().filtered > spec.most_errors;
            if is_full || is_doomed || reached.is_caught_up && Instant::now() >= not_before {
                break;
            }
            (fetched, reached) = self.fetch(kafka).await?;
        }
        drop(sinks);
        while let Some(written) = writers.join_next().await {
            written.lift()??;
        }
        check_same_topic(&self.watcher, &self.lane.topic_id).await?;
        let spec = Arc::clone(spec);
        let next = batch.to.clone();
        let micros = started.elapsed().as_micros() as u64;
        load.hook = Some(Arc::new(move |edit| spec.edit(edit, |job| advance(job, &spec, &batch, micros))));
        load.finish().await.map(|()| next)
    }

    /// Starts the plan that writes a table's messages. Which tables a batch has is known only as it is read, so the
    /// task finishes the load itself.
    fn open_sink(
        &self,
        name: &[u8],
        load: &mut LoadTxn,
        writers: &mut JoinSet<Result<()>>,
    ) -> Result<(Arc<Reader>, mpsc::Sender<Piece>)> {
        let state = self.manager.core.catalog.state();
        let table = match self.spec.table {
            Some(table) => state.current(table)?,
            None => (state.tables_in(self.spec.database).find(|table| table.name.as_bytes() == name))
                .ok_or_else(|| {
                    error!(
                        UnknownTable,
                        "a message names the table [{}], which does not exist",
                        excerpt(name, 100)
                    )
                })?,
        };
        self.spec.authorize(&self.manager.txns)?;
        let (target, reader, mapper) = self.spec.plan(&self.manager.txns, table)?;
        let (sink, mut pieces) = mpsc::channel(1);
        let pieces = stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok);
        let placement = Placement::On(Arc::clone(&self.backend));
        let rows = StreamScanExec::of_pieces(pieces, mapper, placement.clone(), &load.counters);
        let plan =
            WriteExec::plan(&load.add_write(&target), Some(placement), operator::plan(rows, Vec::new()));
        log_plan(load, None, &plan);
        let context = self.manager.core.task_context();
        writers.spawn(async move { run_plan(&plan, context).await });
        Ok((reader, sink))
    }

    async fn record_abort(&self, counters: Arc<LoadCounters>) {
        let spec = Arc::clone(&self.spec);
        let record = move |edit: &mut Edit| {
            spec.edit(edit, |job| {
                job.progress.aborted_tasks += 1;
                note_errors(&mut job.progress, &counters);
                Ok(())
            })
        };
        // The task's own error says more than a failure to count it.
        _ = self.manager.core.catalog.change((), record).await;
    }
}

fn note_errors(progress: &mut RoutineProgress, counters: &LoadCounters) {
    progress.errors_since_resume += counters.counts().filtered;
    progress.error_logs.extend(counters.log_name());
    progress.error_logs.drain(..progress.error_logs.len().saturating_sub(KEPT_LOGS));
    if let Some(first) = counters.first_error() {
        progress.first_error = first;
    }
}

/// Moves the job past a batch, or fails and so keeps the batch's rows out too.
fn advance(job: &mut Routine, spec: &Spec, batch: &Batch, micros: u64) -> Result<()> {
    let (progress, counts) = (&mut job.progress, batch.counters.counts());
    if batch
        .from
        .iter()
        .any(|(partition, &offset)| progress.positions.get(partition) != Some(&Position::Offset(offset)))
    {
        bail!(Conflict, "another task has read these messages");
    }
    let Counts { loaded, filtered, unselected } = counts;
    let (rows, bad) = (progress.window.0 + counts.total(), progress.window.1 + filtered);
    if filtered > 0 && (bad > spec.most_errors || bad as f64 / rows as f64 > spec.options.max_filter_ratio) {
        bail!(
            DataQuality,
            "current error rows is more than max_error_number or the max_filter_ratio is more than the value set: {bad} of {rows} rows. \
             The batch was not loaded, and RESUME reads it again. The first is {}",
            batch.counters.first_error().unwrap_or_default()
        );
    }
    progress.window = if rows > spec.batch_rows.saturating_mul(10) { (0, 0) } else { (rows, bad) };
    progress
        .positions
        .extend(batch.to.iter().map(|(&partition, &offset)| (partition, Position::Offset(offset))));
    progress.counts.loaded += loaded;
    progress.counts.filtered += filtered;
    progress.counts.unselected += unselected;
    progress.bytes += batch.bytes;
    progress.micros += micros;
    progress.committed_tasks += 1;
    note_errors(progress, &batch.counters);
    job.status.retries = 0;
    Ok(())
}
