//! A lane's tasks on backend processes.
//!
//! The coordinator watches the partitions' ends, and plans a task only once there is something to read. So an idle
//! job holds no label, and no plan that a change of its table would leave stale.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quayside_kafka::{Offsets, Point};
use quayside_types::{BackendId, ErrorKind, Result, bail, error};

use super::run::ask;
use super::spec::Spec;
use super::task::{Batch, Tasks};
use crate::backend::Backends;
use crate::cluster::remote_scan::kafka::KafkaTask;
use crate::cluster::remote_scan::{RemoteScanExec, RemoteSource, can_map_remotely};
use crate::cluster::remote_write::write_stream;
use crate::cluster::{ComputeGroup, Member};
use crate::execution::load::log_plan;
use crate::plan::operators::run_plan;
use crate::scan::stream_scan::StreamMeter;
use crate::txn::TxnManager;
use crate::txn::load::LoadTxn;

/// How often an idle lane asks where its partitions end.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a lane avoids a backend that has failed it, which may be one that cannot reach Kafka or the storage.
const AVOIDANCE: Duration = Duration::from_secs(60);

/// The processes among `backends`, if the job can use them. One that picks or changes its tables by what the messages
/// hold needs the catalog as it reads, and a file that it names is on the coordinator.
pub(super) fn group_for(spec: &Spec, txns: &Arc<TxnManager>, backends: &Backends) -> Option<ComputeGroup> {
    let group = ComputeGroup::of(&txns.core, backends)?;
    if spec.table.is_none() || spec.read.adds_columns() || spec.source.local_file().is_some() {
        return None;
    }
    let (_, _, mapper) = spec.plan(txns, &spec.table_for(txns, &[]).ok()?).ok()?;
    can_map_remotely(&mapper).then_some(group)
}

pub(super) struct RemoteLane {
    group: ComputeGroup,
    /// Which of the usable backends it takes. It stays with that one, which keeps its consumer.
    turn: usize,
    id: String,
    failed_at: HashMap<BackendId, Instant>,
}

impl RemoteLane {
    pub(super) fn new(group: ComputeGroup, turn: usize) -> Self {
        Self { group, turn, id: uuid::Uuid::new_v4().to_string(), failed_at: HashMap::new() }
    }

    /// The backend for the next task. `None` leaves it to the coordinator.
    pub(super) async fn runner(&mut self) -> Option<Arc<Member>> {
        self.failed_at.retain(|_, at| at.elapsed() < AVOIDANCE);
        let mut members = self.group.alive().await;
        members.retain(|member| !self.failed_at.contains_key(&member.id()));
        members.get(self.turn.checked_rem(members.len())?).cloned()
    }

    /// Returns the offsets that a task committed. `None` if there was nothing to read, or if `runner` failed.
    pub(super) async fn run_task(
        &mut self,
        tasks: &Tasks,
        runner: Arc<Member>,
        next: &Offsets,
        not_before: Instant,
    ) -> Result<Option<Offsets>> {
        let partitions = tasks.lane.partitions.clone();
        if ask(&tasks.watcher, move |kafka| kafka.offsets(&partitions, Point::End)).await? == *next {
            tokio::time::sleep(POLL_INTERVAL).await;
            return Ok(None);
        }
        let backend = runner.id();
        let mut has_written = false;
        let (lane, written) = (&*self, &mut has_written);
        let task = move |mut batch: Batch| async move {
            let load = lane.write(tasks, runner, &mut batch, not_before).await?;
            *written = true;
            tasks.commit(load, batch).await
        };
        match tasks.track(next, task).await {
            Err(error) if !has_written && error.kind() == ErrorKind::Io => {
                tracing::warn!("a task of routine load job {} is tried again: {error}", tasks.spec.name);
                self.failed_at.insert(backend, Instant::now());
                Ok(None)
            }
            outcome => outcome.inspect(|next| tasks.watcher.announce(next)).map(Some),
        }
    }

    /// Has `runner` read and write a batch, and gives the load that is left to commit.
    async fn write(
        &self,
        tasks: &Tasks,
        runner: Arc<Member>,
        batch: &mut Batch,
        not_before: Instant,
    ) -> Result<LoadTxn> {
        let (spec, txns) = (&tasks.spec, &tasks.manager.txns);
        let mut load = tasks.begin(batch)?;
        spec.authorize(txns)?;
        let (target, reader, mapper) = spec.plan(txns, &spec.table_for(txns, &[])?)?;
        if !can_map_remotely(&mapper) {
            bail!(Conflict, "the table has changed, so that backends can no longer load it");
        }
        load.add_write(&target);
        let task = KafkaTask {
            lane: self.id.clone(),
            source: spec.source.clone(),
            messages: spec.messages.clone(),
            layout: spec.layout(&target.table, &reader),
            from: batch.from.clone(),
            limits: spec.limits(not_before),
        };
        let meter = StreamMeter::new(&load.counters);
        let rows = RemoteScanExec::new(RemoteSource::Kafka(Box::new(task)), reader, mapper, &meter);
        // The plan shares its load, and the commit has yet to change this one.
        let mut writing = load.new_attempt();
        writing.writes.clone_from(&load.writes);
        let plan = write_stream(&Arc::new(writing), self.group.clone(), runner, rows);
        log_plan(&load, None, &plan);
        run_plan(&plan, txns.core.task_context()).await?;
        let progress = meter.progress();
        batch.bytes = progress.bytes;
        batch.to = progress.next.ok_or_else(|| error!(Internal, "a backend reported no offsets"))?;
        Ok(load)
    }
}
