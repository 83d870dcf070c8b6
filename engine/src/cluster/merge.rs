//! Has backend processes do the reading, merging and writing of compaction.
//!
//! Each batch is one task on one backend, and an attempt of its own. The coordinator sends where the rowsets are, holds
//! them meanwhile so that their files stay, and is told of the new segments. It reads none of either. Even the smallest
//! batch is sent, because the coordinator would need a request to the storage for each rowset in place of the one task.
//!
//! Say backend 1 is given a batch and falls silent. The attempt is given up, and the batch is picked anew for backend 2.
//! Whatever 1 writes, then or later, has the lost attempt's prefix and is swept. When no backend is left to try, the
//! coordinator merges.

mod task;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::execution::SessionStateBuilder;
use futures::{FutureExt, TryStreamExt, future};
use parking_lot::Mutex;
use quayside_catalog::Worker;
use quayside_storage::Run;
use quayside_types::{BackendId, ErrorKind, Result, error};
use tokio::sync::OwnedSemaphorePermit;

use self::task::Report;
pub(super) use self::task::{PackedMerge, pack, unpack};
use super::distribute::{DistributedPlan, lone_task};
use super::{Cluster, ComputeGroup, Member};
use crate::core::Core;
use crate::core::merges::{Batch, Capacity, PickBatch, RemoteMerger, Turns, Urgency};
use crate::operator::{self, Plan};
use crate::settings::DEFAULT_GROUP;
use crate::wire::reports;

/// On how many backends a batch is tried, before the coordinator merges it.
const MAX_ATTEMPTS: usize = 3;
/// For how long a backend that has failed a merge gets no other. It may answer, and yet be cut off from the storage.
const PASSED_OVER: Duration = Duration::from_secs(30);

/// Has the core's compaction use backend processes, if they are allowed.
pub(crate) fn install(core: &Core) {
    if let Some(cluster) = Cluster::of(core) {
        core.merges.remote.get_or_init(|| Box::new(Merger { cluster, records: Mutex::default() }));
    }
}

struct Merger {
    cluster: Arc<Cluster>,
    records: Mutex<HashMap<BackendId, Record>>,
}

/// What the coordinator knows of one backend's merging.
struct Record {
    /// By the capacity that it last reported, and the least until it has.
    turns: Arc<Turns>,
    failed_at: Option<i64>,
}

impl Default for Record {
    fn default() -> Self {
        Self { turns: Arc::new(Turns::new(Capacity::LEAST)), failed_at: None }
    }
}

impl Merger {
    /// The backends that may be given a merge now: those of the default group, or else those of all the others.
    /// Work on the coordinator would slow every group.
    fn usable(&self, core: &Core) -> Vec<(Arc<Member>, Arc<Turns>)> {
        let state = core.catalog.state();
        let members = self.cluster.members(&state);
        let mut records = self.records.lock();
        records.retain(|id, _| state.workers.contains_key(&id.0));
        let forgiven = core.clock.ago(PASSED_OVER);
        let with_turns = |member: Arc<Member>| {
            let Record { turns, failed_at } = records.entry(member.id()).or_default();
            let is_usable = {
                let health = member.health.lock();
                health.is_alive && failed_at.is_none_or(|at| at < forgiven || Some(at) < health.alive_since)
            };
            is_usable.then(|| (member, Arc::clone(turns)))
        };
        let (default, others): (Vec<_>, Vec<_>) = members
            .into_iter()
            .filter_map(with_turns)
            .partition(|(member, _)| member.worker.compute_group == DEFAULT_GROUP);
        if default.is_empty() { others } else { default }
    }

    /// Waits for a turn on any usable backend. `None` if there is no such backend.
    async fn take_turn(&self, core: &Core, urgency: Urgency) -> Option<(Arc<Member>, OwnedSemaphorePermit)> {
        loop {
            let mut usable = self.usable(core);
            if usable.is_empty() {
                if self.ask_unknown(core).await {
                    continue;
                }
                return None;
            }
            // Of several that are free, the first gets the batch.
            usable.sort_by_cached_key(|(member, turns)| (turns.taken(urgency), member.tasks.load(Relaxed)));
            let waits: Vec<_> = usable.iter().map(|(_, turns)| turns.take(urgency).boxed()).collect();
            let (turn, index, _) = future::select_all(waits).await;
            let member = &usable[index].0;
            // It may have been lost or dropped during the wait.
            if let Some(turn) = turn
                && self.usable(core).iter().any(|(still, _)| still.id() == member.id())
            {
                return Some((Arc::clone(member), turn));
            }
        }
    }

    /// Waits for the first heartbeat of any backend that has had none, as after a start. Returns whether there was one.
    async fn ask_unknown(&self, core: &Core) -> bool {
        let mut members = self.cluster.members(&core.catalog.state());
        members.retain(|member| member.health.lock().rounds == 0);
        if members.is_empty() {
            return false;
        }
        let probes: Vec<_> = members.iter().map(|member| member.probe().boxed()).collect();
        _ = future::select_all(probes).await;
        true
    }

    /// The inner error is the batch's own, which any process would meet. The outer one is the backend's.
    async fn attempt(&self, core: &Core, member: &Arc<Member>, batch: &Batch) -> Result<Result<Vec<Run>>> {
        let attempt = self.cluster.attempts.begin();
        let Report { capacity, outcome } =
            self.send(core, member, task::plan(batch, attempt.prefix())?).await?;
        self.note_capacity(member, capacity);
        let segments = match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Corrupt) => {
                return Ok(Err(error));
            }
            outcome => outcome?,
        };
        let adopt = |(file, rowsets)| Run { segment: core.storage.adopt(file), rowsets };
        let written = segments.into_iter().map(adopt).collect();
        attempt.keep();
        Ok(Ok(written))
    }

    async fn send(&self, core: &Core, member: &Arc<Member>, task: Plan) -> Result<Report> {
        let group = ComputeGroup { cluster: Arc::clone(&self.cluster), members: vec![Arc::clone(member)] };
        // Without the functions of a session, which would take longer to copy than the task takes to send.
        let builder = SessionStateBuilder::new().with_runtime_env(Arc::clone(core.state.runtime_env()));
        let DistributedPlan { plan, context, .. } =
            group.distribute(builder, lone_task(task)?, group.members.clone(), None).await?;
        let mut output = operator::run(&plan, 0, context)?;
        let mut report = None;
        while let Some(batch) = output.try_next().await? {
            report = reports::from_batch::<Report>(&batch)?.pop().or(report);
        }
        report.ok_or_else(|| error!(Io, "it ended without reporting its segments"))
    }

    fn note_capacity(&self, member: &Member, capacity: Capacity) {
        let mut records = self.records.lock();
        let turns = &mut records.entry(member.id()).or_default().turns;
        if turns.capacity != capacity {
            // Those who wait for the old turns come back for the new.
            std::mem::replace(turns, Arc::new(Turns::new(capacity))).close();
        }
    }
}

#[async_trait]
impl RemoteMerger for Merger {
    fn turns(&self, core: &Core, urgency: Urgency) -> usize {
        self.usable(core).iter().map(|(_, turns)| turns.count(urgency)).sum()
    }

    async fn merge(
        &self,
        core: &Core,
        urgency: Urgency,
        pick: &PickBatch<'_>,
    ) -> Result<Option<(Batch, Vec<Run>)>> {
        for _ in 0..MAX_ATTEMPTS {
            let Some((member, _turn)) = self.take_turn(core, urgency).await else { break };
            let batch = pick()?;
            if batch.inputs.is_empty() {
                return Ok(Some((batch, Vec::new())));
            }
            match self.attempt(core, &member, &batch).await {
                Ok(written) => return Ok(Some((batch, written?))),
                Err(error) => {
                    let Worker { host, port, .. } = &*member.worker;
                    tracing::warn!("a merge failed on backend {host}:{port}, and starts again: {error}");
                    self.records.lock().entry(member.id()).or_default().failed_at = Some(core.clock.now());
                }
            }
        }
        Ok(None)
    }
}
