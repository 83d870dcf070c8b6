//! Has backend processes do a load's reading and writing, and tries again on the others if one is lost.
//!
//! An attempt counts only once every share of it has been reported whole. Its files become the load's at
//! that moment and no other, so nothing that a lost backend does later can reach a table.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_distributed::NetworkCoalesceExec;
use futures::{StreamExt, TryStreamExt, future, stream};
use quayside_functions::Lift;
use quayside_storage::{MAX_BUCKETS, Run, Slot};
use quayside_types::{Error, ErrorKind, Result, bail};

use super::attempts::Attempt;
use super::codec::can_travel;
use super::distribute::{DistributedPlan, lone_task};
use super::relay::{Flushes, LoadHeading, RelayExec, Report};
use super::remote_query::RemoteQueryExec;
use super::remote_scan::{RemoteScanExec, draws_ids};
use super::{ComputeGroup, Member, lost_among};
use crate::operator;
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::counters::CountsUpdate;
use crate::pipeline::table_write::TableWrite;
use crate::plan::operators::{CommitExec, ConvertExec, WriteExec};
use crate::scan::file_scan::FileScan;
use crate::txn::load::LoadTxn;

/// How often an attempt may fail although every backend answers afterwards.
const MAX_UNEXPLAINED: usize = 3;
/// How many attempts may each lose a backend. The load may be what ends them.
const MAX_LOSSES: usize = 2;

/// The physical rule that gives a load's writers to backend processes, by putting a `RemoteWriteExec` or a
/// `RemoteQueryExec` above them.
#[derive(Debug)]
pub(crate) struct DistributeLoads;

impl PhysicalOptimizerRule for DistributeLoads {
    fn name(&self) -> &'static str {
        "DistributeLoads"
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DataFusionResult<Plan> {
        let Some(CommitExec { load, .. }) = operator::find(&plan).map(Arc::as_ref) else { return Ok(plan) };
        let group =
            load.writes.first().and_then(|write| ComputeGroup::of(&load.txns.core, &write.target.backends));
        let Some(group) = group.filter(|_| load.dry_run().is_none()) else { return Ok(plan) };
        let writes: Vec<Plan> = plan.children().into_iter().cloned().collect();
        let remote = match &writes[..] {
            all if all.iter().all(can_move) => {
                Some(operator::plan(RemoteWriteExec { load: Arc::clone(load), group, runner: None }, writes))
            }
            [write] if scan_under(write).is_none() => RemoteQueryExec::plan(load, group, write),
            _ => None,
        };
        Ok(remote.map_or(Arc::clone(&plan), |remote| CommitExec::plan(load, vec![remote])))
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether a backend process can do what a `WriteExec` and its input do.
fn can_move(plan: &Plan) -> bool {
    let Some(WriteExec { write, .. }) = operator::find(plan).map(Arc::as_ref) else { return false };
    !draws_ids(&write.target.table.def) && scan_under(plan).is_some() && can_travel(plan.children()[0])
}

/// The scan that feeds a writer, if each row goes straight from the one to the other.
fn scan_under(plan: &Plan) -> Option<&Arc<FileScan>> {
    let is_row_by_row = operator::find::<WriteExec>(plan).is_some()
        || operator::find::<ConvertExec>(plan).is_some()
        || plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<CooperativeExec>();
    match plan.children()[..] {
        [] => operator::find::<FileScan>(plan).filter(|scan| scan.counters.is_some()),
        [input] if is_row_by_row => scan_under(input),
        _ => None,
    }
}

/// The plan that has `runner` do the one write of `load`. It makes one attempt, since only `runner` has the stream.
pub(crate) fn write_stream(
    load: &Arc<LoadTxn>,
    group: ComputeGroup,
    runner: Arc<Member>,
    rows: RemoteScanExec,
) -> Plan {
    let write = WriteExec::plan(&load.writes[0], None, operator::plan(rows, Vec::new()));
    operator::plan(RemoteWriteExec { load: Arc::clone(load), group, runner: Some(runner) }, vec![write])
}

struct RemoteWriteExec {
    load: Arc<LoadTxn>,
    group: ComputeGroup,
    /// Set if the rows are a stream that this backend reads.
    runner: Option<Arc<Member>>,
}

/// One target's writing, shared out.
struct Assignment<'a> {
    write: &'a TableWrite,
    input: &'a Plan,
    /// `None` for a stream, which is one share.
    scan: Option<&'a FileScan>,
    /// The backend of each task. The tasks take the shares in turn.
    runners: Vec<Arc<Member>>,
}

struct Failure {
    error: Error,
    /// Set if a backend reported it.
    reporter: Option<Arc<Member>>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, reporter: None }
    }
}

impl RemoteWriteExec {
    async fn write_once(&self, writes: &[Plan], runner: &Arc<Member>) -> Result<()> {
        let Err(Failure { error, reporter }) = self.attempt(writes, std::slice::from_ref(runner)).await
        else {
            return Ok(());
        };
        Err(match operator::find::<RemoteScanExec>(writes[0].children()[0]) {
            Some(scan) if reporter.is_none() && error.kind() == ErrorKind::Io => scan.explain_loss(error),
            _ => error,
        })
    }

    async fn write(&self, writes: &[Plan]) -> Result<()> {
        if let Some(runner) = &self.runner {
            return self.write_once(writes, runner).await;
        }
        let (mut shunned, mut unexplained, mut losses, mut last) = (Vec::new(), 0, 0, None::<Error>);
        loop {
            let mut members = self.group.alive_or_revived().await;
            members.retain(|member| !shunned.contains(&member.id()));
            if members.is_empty() {
                let cause =
                    last.map_or(String::new(), |error| format!(". The last attempt failed with: {error}"));
                bail!(
                    Io,
                    "no backend of compute group {} is left to run the load ({}){cause}",
                    self.group.name(),
                    self.group.describe()
                );
            }
            let Err(Failure { error, reporter }) = self.attempt(writes, &members).await else {
                return Ok(());
            };
            if error.kind() != ErrorKind::Io {
                return Err(error);
            }
            tracing::warn!("an attempt at load {} failed: {error}", self.load.txn.label);
            match reporter {
                // It may be cut off from the storage.
                Some(member) => shunned.push(member.id()),
                None => {
                    let lost = lost_among(&members).await;
                    unexplained += usize::from(lost.is_empty());
                    losses += usize::from(!lost.is_empty());
                    shunned.extend(lost);
                }
            }
            if unexplained == MAX_UNEXPLAINED {
                return Err(error);
            }
            if losses == MAX_LOSSES {
                bail!(Limit, "the load lost a backend twice, and is not run again: {error}");
            }
            last = Some(error);
        }
    }

    async fn attempt(&self, writes: &[Plan], members: &[Arc<Member>]) -> Result<(), Failure> {
        let (attempt, mut assignments, mut bytes) =
            (self.group.cluster.attempts.begin(), Vec::new(), Vec::new());
        for (write, plan) in self.load.writes.iter().zip(writes) {
            let scan = scan_under(plan).map(Arc::as_ref);
            let shares = scan.map_or(&[][..], |scan| &scan.shares);
            // The library's planner would keep a lone task on the coordinator.
            let tasks = if self.runner.is_some() { 1 } else { shares.len().min(members.len()).max(2) };
            let runners = self.group.cluster.choose(members, tasks);
            for (share, runner) in shares.iter().zip(runners.iter().cycle()) {
                share.hand_to(runner.id());
                bytes.push((runner.id(), share.bytes()));
            }
            assignments.push(Assignment { write, input: plan.children()[0], scan, runners });
        }
        self.load.counters.start_over(bytes);
        let written =
            future::try_join_all(assignments.iter().map(|assignment| self.run(assignment, &attempt))).await?;
        for (Assignment { write, runners, .. }, shares) in assignments.iter().zip(written) {
            for ((position, flushes), runner) in shares.into_iter().enumerate().zip(runners.iter().cycle()) {
                adopt(&self.load, write, position, runner, flushes)?;
            }
        }
        attempt.keep();
        Ok(())
    }

    /// What each share wrote.
    async fn run(
        &self,
        Assignment { write, input, scan, runners }: &Assignment<'_>,
        attempt: &Attempt,
    ) -> Result<Vec<Flushes>, Failure> {
        let (core, counters) = (&self.load.txns.core, &self.load.counters);
        let heading = LoadHeading::new(&self.load, write, attempt);
        let relay = operator::plan(RelayExec(None), vec![Arc::clone(input)]);
        let tasks = if self.runner.is_some() {
            lone_task(relay)?
        } else {
            let tasks = NetworkCoalesceExec::try_new(relay, runners.len(), 1).lift()?;
            Arc::new(CoalescePartitionsExec::new(Arc::new(tasks)))
        };
        let DistributedPlan { plan, context, .. } =
            self.group.distribute_load(&core.state, tasks, runners, heading).await?;
        let mut batches = operator::run(&plan, 0, context)?;
        let mut written = Vec::from_iter((0..scan.map_or(1, |scan| scan.shares.len())).map(|_| None));
        // Any partition of a task may carry another's counts, so each must be heard to its end.
        let mut unheard = runners.len() * written.len().max(1);
        while let Some(batch) = batches.try_next().await? {
            for report in Report::all_in(&batch)? {
                unheard -= usize::from(matches!(report, Report::Ended { .. }));
                match report {
                    Report::Counted(CountsUpdate::Scanned(progress)) => match scan {
                        Some(scan) => scan.note(progress),
                        None => counters.add_progress(progress),
                    },
                    Report::Read(progress) => {
                        if let Some(stream) = operator::find::<RemoteScanExec>(input) {
                            stream.meter.advance(|known| *known = progress);
                        }
                    }
                    Report::Counted(CountsUpdate::Batch(counts)) => counters.add(counts)?,
                    Report::Ended { task, outcome: Err(error), .. } => {
                        return Err(Failure { error, reporter: Some(Arc::clone(&runners[task])) });
                    }
                    Report::Ended { task, share, outcome: Ok(flushes) }
                        if share % runners.len() == task && share < written.len() =>
                    {
                        scan.inspect(|scan| scan.shares[share].finished.store(true, Relaxed));
                        written[share] = Some(flushes);
                    }
                    Report::Ended { .. } => {}
                }
            }
        }
        Ok(written
            .into_iter()
            .collect::<Option<_>>()
            .filter(|_| unheard == 0)
            .ok_or_else(|| quayside_types::error!(Io, "a backend ended without reporting its share"))?)
    }
}

/// Makes what `runner` wrote part of the load.
pub(super) fn adopt(
    load: &LoadTxn,
    write: &TableWrite,
    position: usize,
    runner: &Member,
    Flushes { destinations, runs }: Flushes,
) -> Result<()> {
    // Each backend numbers the partitions that it would create in its own order.
    let numbers = write.target.router.adopt(destinations)?;
    let renumber = |(slot, extent): (Slot, _)| {
        (Slot(numbers[slot.destination()] * MAX_BUCKETS + slot.bucket() as u32), extent)
    };
    let run = |(file, rowsets): (_, Vec<_>)| Run {
        segment: load.txns.core.storage.adopt(file),
        rowsets: rowsets.into_iter().map(renumber).collect(),
    };
    let written = write.add_runs(position, runner.id(), runs.into_iter().map(run).collect());
    runner.rows_written.fetch_add(written.rows, Relaxed);
    Ok(())
}

impl Operator for RemoteWriteExec {
    const NAME: &'static str = "RemoteWriteExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("compute_group={}, backends={}", self.group.name(), self.group.members.len())
    }

    fn execute(self: Arc<Self>, _: usize, inputs: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let writes = inputs.to_vec();
        Ok(stream::once(
            async move { self.write(&writes).await.map(|()| RecordBatch::new_empty(self.schema())) },
        )
        .boxed())
    }
}
