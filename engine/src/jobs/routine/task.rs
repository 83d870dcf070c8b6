//! A lane's tasks: each reads a batch of messages, writes its rows, and commits them with its offsets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use quayside_catalog::{Counts, Edit, Position, Routine, RoutineProgress, Table};
use quayside_functions::Lift;
use quayside_kafka::{Consumer, Offsets};
use quayside_tvf::{Piece, Reader};
use quayside_types::{Result, bail};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::remote::RemoteLane;
use super::run::check_same_topic;
use super::scheduler::{Lane, Task};
use super::spec::Spec;
use crate::backend::{Backend, Placement, blocking};
use crate::ddl::drift;
use crate::execution::load::log_plan;
use crate::jobs::JobManager;
use crate::operator;
use crate::pipeline::counters::{BatchCounts, LoadCounters};
use crate::pipeline::rejects::Rejects;
use crate::plan::operators::{WriteExec, run_plan};
use crate::scan::kafka::{Fetched, Fetcher};
use crate::scan::stream_scan::StreamScanExec;
use crate::txn::history::LoadTracker;
use crate::txn::load::LoadTxn;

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

/// Where a task sends one table's messages.
struct Sink {
    table: Arc<Table>,
    reader: Arc<Reader>,
    pieces: mpsc::Sender<Piece>,
}

/// What a task has read, for the job's entry.
pub(super) struct Batch {
    pub(super) from: Offsets,
    pub(super) to: Offsets,
    pub(super) bytes: u64,
    started: Instant,
    counters: Arc<LoadCounters>,
    tracker: Arc<LoadTracker>,
}

/// A lane's consumer in this process.
struct Reading {
    fetcher: Arc<Fetcher>,
    /// A read that the last task left for the next.
    left_over: Option<Fetched>,
}

impl Tasks {
    /// Returns only on failure.
    pub(super) async fn run(self, mut next: Offsets, mut remote: Option<RemoteLane>) -> Result<()> {
        let mut reading = None;
        let mut not_before = Instant::now();
        loop {
            let committed = if let Some(remote) = &mut remote
                && let Some(runner) = remote.runner().await
            {
                reading = None;
                *self.lane.backend.lock() = runner.id();
                remote.run_task(&self, runner, &next, not_before).await?
            } else {
                *self.lane.backend.lock() = self.backend.id;
                self.run_task(&mut reading, &next, not_before).await?
            };
            if let Some(committed) = committed {
                next = committed;
                not_before = Instant::now() + COMMIT_SPACING;
            }
        }
    }

    /// Returns the offsets that a task in this process committed. `None` if there was nothing to read.
    async fn run_task(
        &self,
        reading: &mut Option<Reading>,
        next: &Offsets,
        not_before: Instant,
    ) -> Result<Option<Offsets>> {
        let reading = match reading {
            Some(reading) => reading,
            none => {
                let fetcher = Fetcher::connect(&self.spec.source, &self.spec.messages, next).await?;
                none.insert(Reading { fetcher, left_over: None })
            }
        };
        let first = match reading.left_over.take() {
            Some(fetched) => fetched,
            None => self.fetch(&reading.fetcher).await?,
        };
        if first.reached.next == *next {
            return Ok(None);
        }
        let fetcher = Arc::clone(&reading.fetcher);
        let committed = self.track(next, move |batch| self.load(reading, first, batch, not_before)).await?;
        fetcher.kafka.announce(&committed);
        Ok(Some(committed))
    }

    async fn fetch(&self, fetcher: &Arc<Fetcher>) -> Result<Fetched> {
        let spec = Arc::clone(&self.spec);
        let txns = Arc::clone(&self.manager.txns);
        let layout_of = move |name: &[u8]| {
            let table = spec.table_for(&txns, name)?;
            let (_, reader, _) = spec.plan(&txns, &table)?;
            Ok(spec.layout(&table, &reader))
        };
        fetcher.fetch(layout_of).await
    }

    /// Runs a task that starts at `from`, with an entry in the history.
    pub(super) async fn track<F: Future<Output = Result<Offsets>>>(
        &self,
        from: &Offsets,
        task: impl FnOnce(Batch) -> F,
    ) -> Result<Offsets> {
        let counters = self.manager.txns.counters(1.0);
        let tracker = self.manager.txns.track(
            "ROUTINE_LOAD",
            &self.spec.user,
            self.manager.core.catalog.state().database_name(self.spec.database),
        );
        tracker.update(|record| record.comment.clone_from(&self.spec.name));
        tracker.watch(&counters);
        let batch = Batch {
            from: from.clone(),
            to: from.clone(),
            bytes: 0,
            started: Instant::now(),
            counters: Arc::clone(&counters),
            tracker: Arc::clone(&tracker),
        };
        let outcome = tracker.note(task(batch).await);
        *self.lane.task.lock() = Task::waiting(self.manager.core.clock.now());
        if outcome.is_err() {
            self.record_abort(counters).await;
        }
        outcome
    }

    pub(super) fn begin(&self, batch: &Batch) -> Result<LoadTxn> {
        let label = format!("routine_{}_{}", self.spec.id, self.lane.task.lock().id);
        // Stopping the job drops this task, so nothing cancels the load.
        let mut load = LoadTxn::begin(
            &self.manager.txns,
            &batch.tracker,
            self.spec.database,
            &label,
            &CancellationToken::new(),
        )?;
        load.counters = Arc::clone(&batch.counters);
        self.lane.task.lock().txn = Some((load.txn.id, self.manager.core.clock.now()));
        Ok(load)
    }

    /// Commits what `load` has written with the offsets that `batch` has reached, and returns those.
    pub(super) async fn commit(&self, mut load: LoadTxn, batch: Batch) -> Result<Offsets> {
        check_same_topic(&self.watcher, &self.lane.topic_id).await?;
        let spec = Arc::clone(&self.spec);
        let next = batch.to.clone();
        let micros = batch.started.elapsed().as_micros() as u64;
        load.hook = Some(Arc::new(move |edit| spec.edit(edit, |job| advance(job, &spec, &batch, micros))));
        load.finish().await.map(|()| next)
    }

    /// For each table of a read, the table as its messages need it to be, if that is not as its sink has it.
    async fn tables_for(
        &self,
        fetched: Fetched,
        sinks: &HashMap<Vec<u8>, Sink>,
    ) -> Result<(Fetched, Vec<Option<Arc<Table>>>)> {
        let mut tables = Vec::new();
        for (name, _) in &fetched.tables {
            tables.push(match sinks.get(name) {
                Some(sink) => (Arc::clone(&sink.table), true),
                None => (self.spec.table_for(&self.manager.txns, name)?, false),
            });
        }
        if !self.spec.read.adds_columns() {
            return Ok((
                fetched,
                tables.into_iter().map(|(table, is_open)| (!is_open).then_some(table)).collect(),
            ));
        }
        let spec = Arc::clone(&self.spec);
        let txns = Arc::clone(&self.manager.txns);
        blocking(move || {
            let mut needed = Vec::new();
            for ((_, messages), (table, is_open)) in fetched.tables.iter().zip(tables) {
                let (_, reader, _) = spec.plan(&txns, &table)?;
                let mut survey = drift::survey(&table, &reader, &spec.rows);
                survey.add_messages(messages)?;
                needed.push(drift::propose(&table, &survey)?.or((!is_open).then_some(table)));
            }
            Ok((fetched, needed))
        })
        .await
    }

    /// Returns the offsets that it committed.
    async fn load(
        &self,
        reading: &mut Reading,
        first: Fetched,
        mut batch: Batch,
        not_before: Instant,
    ) -> Result<Offsets> {
        let limits = self.spec.limits(not_before);
        let mut load = self.begin(&batch)?;
        let (mut sinks, mut writers) = (HashMap::new(), JoinSet::new());
        let mut unsurveyed = first;
        let mut count = 0;
        reading.left_over = loop {
            let (fetched, tables) = self.tables_for(unsurveyed, &sinks).await?;
            // A sink keeps its columns, so messages that need others begin a new task.
            if fetched
                .tables
                .iter()
                .zip(&tables)
                .any(|((name, _), table)| table.is_some() && sinks.contains_key(name))
            {
                break Some(fetched);
            }
            let reached = fetched.reached;
            batch.counters.add(BatchCounts {
                rejects: Rejects { rows: fetched.nameless, ..Rejects::default() },
                ..BatchCounts::default()
            })?;
            (count, batch.bytes, batch.to) =
                (count + fetched.count, batch.counters.add_bytes(fetched.bytes), reached.next);
            let mut has_failed = false;
            for ((name, messages), table) in fetched.tables.into_iter().zip(tables) {
                if let Some(table) = table {
                    sinks.insert(name.clone(), self.open_sink(table, &mut load, &mut writers)?);
                }
                let Sink { reader, pieces, .. } = &sinks[&name];
                has_failed |= pieces.send(reader.read_messages(messages)).await.is_err();
            }
            if has_failed
                || limits.are_reached(
                    count,
                    batch.bytes,
                    &batch.counters,
                    batch.started,
                    reached.is_caught_up,
                )
            {
                break None;
            }
            unsurveyed = self.fetch(&reading.fetcher).await?;
        };
        drop(sinks);
        while let Some(written) = writers.join_next().await {
            written.lift()??;
        }
        self.commit(load, batch).await
    }

    /// Starts the plan that writes a table's messages. Which tables a batch has is known only as it is read, so the
    /// task finishes the load itself.
    fn open_sink(
        &self,
        table: Arc<Table>,
        load: &mut LoadTxn,
        writers: &mut JoinSet<Result<()>>,
    ) -> Result<Sink> {
        self.spec.authorize(&self.manager.txns)?;
        let (target, reader, mapper) = self.spec.plan(&self.manager.txns, &table)?;
        let (sink, mut pieces) = mpsc::channel(1);
        let pieces = stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok);
        let placement = Placement::On(Arc::clone(&self.backend));
        let rows = StreamScanExec::of_pieces(pieces, mapper, placement.clone(), &load.counters);
        let plan =
            WriteExec::plan(&load.add_write(&target), Some(placement), operator::plan(rows, Vec::new()));
        log_plan(load, None, &plan);
        let context = self.manager.core.task_context();
        writers.spawn(async move { run_plan(&plan, context).await });
        Ok(Sink { table, reader, pieces: sink })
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
