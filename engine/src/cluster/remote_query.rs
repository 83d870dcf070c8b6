//! Has backend processes run the query of an INSERT that reads tables, joins or groups.
//!
//! The library cuts it into stages as it would any query, and the tasks of the last stage write the segments. If that
//! stage has only one task, as after a sort, it stays on the coordinator, which then writes what the backends send.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use datafusion_distributed::{DistributedExec, NetworkBoundaryExt};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_types::{ErrorKind, KeyModel, Result, bail};

use super::attempts::Attempt;
use super::codec::can_travel;
use super::distribute::{DistributedPlan, is_worth_distributing};
use super::losses::Losses;
use super::relay::{LoadHeading, RelayExec, Report};
use super::remote_scan::draws_ids;
use super::remote_write::adopt;
use super::{ComputeGroup, Member};
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::pipeline::counters::CountsUpdate;
use crate::pipeline::table_write::TableWrite;
use crate::plan::operators::{ConvertExec, WriteExec, run_plan};
use crate::scan::file_scan::FileScan;
use crate::txn::load::LoadTxn;
use crate::watching::watched;

/// Its input is the `WriteExec` that one process would run.
pub(super) struct RemoteQueryExec {
    load: Arc<LoadTxn>,
    group: ComputeGroup,
}

/// The step whose partitions those of the plan stem from. In a join, that is the side that is not hashed.
fn source_of(plan: &Plan) -> &Plan {
    match plan.children().last() {
        Some(input) if !plan.is::<RepartitionExec>() && !plan.is::<UnionExec>() => source_of(input),
        _ => plan,
    }
}

/// Whether the rows can be gathered into one stream without changing which row of a key wins.
fn can_gather(query: &Plan) -> bool {
    query.output_partitioning().partition_count() == 1 || source_of(query).is::<RepartitionExec>()
}

fn can_write_remotely(write: &TableWrite, convert: &Plan) -> bool {
    !draws_ids(&write.target.table.def) && can_travel(convert)
}

impl RemoteQueryExec {
    /// `None` if the write is better left on the coordinator, or must be.
    pub(super) fn plan(load: &Arc<LoadTxn>, group: ComputeGroup, plan: &Plan) -> Option<Plan> {
        let WriteExec { write, .. } = operator::find(plan).map(Arc::as_ref)?;
        let convert = *plan.children().first()?;
        let query = operator::find::<ConvertExec>(convert).map(|_| convert.children()[0])?;
        // The library deals a union's branches out in no order, and a later branch's row of a key must win.
        let is_ordered_union =
            write.target.table.def.model != KeyModel::Duplicate && source_of(query).is::<UnionExec>();
        (is_worth_distributing(&load.txns.core, query)
            && !is_ordered_union
            && (can_write_remotely(write, convert) || can_gather(query)))
        .then(|| operator::plan(Self { load: Arc::clone(load), group }, vec![Arc::clone(plan)]))
    }

    async fn write(&self, plan: &Plan, context: &Arc<TaskContext>) -> Result<()> {
        let mut losses = Losses::default();
        let has_files = plan.exists(|step| Ok(operator::find::<FileScan>(step).is_some())).lift()?;
        loop {
            let members = self.group.alive().await;
            losses.check_left(&members)?;
            let error =
                match self.attempt(&reset_plan_states(Arc::clone(plan)).lift()?, &members, context).await {
                    Ok(true) => return Ok(()),
                    Ok(false) => break,
                    Err(error) => error,
                };
            self.load.counters.start_over(Vec::new());
            match error.kind() {
                // Only the last stage reports rows, so a backend's scan stops at a bad one. Here it is counted.
                ErrorKind::DataQuality if has_files => break,
                // Only here can a statement start again in smaller batches.
                ErrorKind::Limit => break,
                _ => losses.forgive(error, &members).await?,
            }
        }
        let writers = CoalescePartitionsExec::new(watched(reset_plan_states(Arc::clone(plan)).lift()?)?);
        run_plan(&(Arc::new(writers) as Plan), Arc::clone(context)).await
    }

    /// False if there turns out to be nothing for the backends to do.
    async fn attempt(&self, plan: &Plan, members: &[Arc<Member>], context: &TaskContext) -> Result<bool> {
        if members.is_empty() {
            return Ok(false);
        }
        let (core, write, convert) = (&self.load.txns.core, &self.load.writes[0], plan.children()[0]);
        let (query, config) = (convert.children()[0], context.session_config());
        if can_write_remotely(write, convert) {
            let attempt = self.group.cluster.attempts.begin();
            let heading = LoadHeading { is_query: true, ..LoadHeading::new(&self.load, write, &attempt) };
            let relay = operator::plan(RelayExec(None), vec![Arc::clone(convert)]);
            let whole = Arc::new(CoalescePartitionsExec::new(relay));
            let tasks = self.group.distribute_insert(core, config, whole, members, Some(heading)).await?;
            if tasks.plan.is::<DistributedExec>()
                && tasks.plan.children()[0].children()[0].is_network_boundary()
            {
                return self.write_remotely(query, tasks, attempt).await.map(|()| true);
            }
            // It has no files to sweep.
            attempt.keep();
        }
        let DistributedPlan { plan: rows, context, .. } =
            self.group.distribute_insert(core, config, Arc::clone(query), members, None).await?;
        if !can_gather(query) || !rows.is::<DistributedExec>() {
            return Ok(false);
        }
        let over =
            |step: &Plan, input: Plan| replace_children_if_necessary(Arc::clone(step), vec![input]).lift();
        run_plan(&over(plan, over(convert, watched(rows)?)?)?, context).await.map(|()| true)
    }

    async fn write_remotely(&self, query: &Plan, tasks: DistributedPlan, attempt: Attempt) -> Result<()> {
        let DistributedPlan { plan, context, members } = tasks;
        let expected = plan.children()[0].children()[0].output_partitioning().partition_count();
        // Tasks take a table's rows in blocks, and the shares of files in turn.
        let is_in_turn = operator::find::<FileScan>(source_of(query)).is_some();
        let (mut batches, mut written) = (operator::run(&plan, 0, context)?, BTreeMap::new());
        while let Some(batch) = batches.try_next().await? {
            for report in Report::all_in(&batch)? {
                match report {
                    Report::Counted(CountsUpdate::Batch(counts)) => self.load.counters.add(counts)?,
                    Report::Ended { task, share, outcome } => {
                        written
                            .insert(if is_in_turn { (share, task) } else { (task, share) }, (task, outcome?));
                    }
                    _ => {}
                }
            }
        }
        if written.len() != expected {
            bail!(Io, "a backend ended without reporting its share");
        }
        for (position, (task, flushes)) in written.into_values().enumerate() {
            adopt(&self.load, &self.load.writes[0], position, &members[task % members.len()], flushes)?;
        }
        attempt.keep();
        Ok(())
    }
}

impl Operator for RemoteQueryExec {
    const NAME: &'static str = "RemoteQueryExec";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("compute_group={}, backends={}", self.group.name(), self.group.members.len())
    }

    fn execute(self: Arc<Self>, _: usize, inputs: &[Plan], context: Arc<TaskContext>) -> Result<BatchStream> {
        let plan = Arc::clone(&inputs[0]);
        let write =
            async move { self.write(&plan, &context).await.map(|()| RecordBatch::new_empty(self.schema())) };
        Ok(stream::once(write).boxed())
    }
}
