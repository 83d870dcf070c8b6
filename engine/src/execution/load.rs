//! Optimizes a load, and runs it.

use std::sync::Arc;

use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use quayside_functions::Lift;
use quayside_types::Result;

use crate::backend::Placement;
use crate::cluster::remote_scan::RemoteScanExec;
use crate::cluster::remote_write::{DistributeLoads, write_stream};
use crate::cluster::{ComputeGroup, Member};
use crate::operator;
use crate::operator::Plan;
use crate::output::Rows;
use crate::pipeline::mapper::Mapper;
use crate::plan::explain;
use crate::plan::join_order;
use crate::plan::load::{LoadInput, LoadNode, physical_plan};
use crate::plan::operators::{CommitExec, WriteExec, load_operators, run_plan};
use crate::scan::stream_scan::StreamScanExec;
use crate::txn::load::LoadTxn;
use crate::watching::watched;

pub(crate) fn log_plan(load: &LoadTxn, logical: Option<&LogicalPlan>, physical: &Plan) {
    tracing::debug!(label = load.txn.label, plan = explain::text(logical, physical, false, false));
}

pub(crate) struct LoadPlan {
    pub(crate) load: Arc<LoadTxn>,
    /// `None` for a stream, which has nothing to optimize.
    logical: Option<LogicalPlan>,
    pub(crate) physical: Plan,
    context: Arc<TaskContext>,
}

impl LoadPlan {
    /// There is one input for each of the load's writes.
    pub(crate) async fn new(load: LoadTxn, inputs: Vec<LoadInput>, state: &SessionState) -> Result<Self> {
        let load = Arc::new(load);
        let logical = join_order::optimize(&LoadNode::plan(&load, inputs)?, state).await.lift()?;
        let physical = physical_plan(&logical, state).await?;
        let distributed = DistributeLoads.optimize(Arc::clone(&physical), state.config_options()).lift()?;
        let physical = if Arc::ptr_eq(&distributed, &physical) { watched(physical)? } else { distributed };
        Ok(Self { load, logical: Some(logical), physical, context: state.task_ctx() })
    }

    /// A plan that skips the optimizer, for rows in memory. That is most of the time of a small load.
    pub(crate) fn of_values(
        load: LoadTxn,
        rows: Plan,
        mapper: Mapper,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        let load = Arc::new(load);
        let physical = load_operators(&load, [(Arc::clone(&rows), Some(&mapper))]);
        let input = LoadInput::scan("values", rows, Some(mapper))?;
        Ok(Self { logical: Some(LoadNode::plan(&load, vec![input])?), load, physical, context })
    }

    /// A plan that skips the optimizer, with rows and a mapper for each of the load's writes.
    pub(crate) fn of_inputs(load: LoadTxn, inputs: &[(Plan, Mapper)], context: Arc<TaskContext>) -> Self {
        let load = Arc::new(load);
        let physical =
            load_operators(&load, inputs.iter().map(|(rows, mapper)| (Arc::clone(rows), Some(mapper))));
        Self { load, logical: None, physical, context }
    }

    /// A plan that skips the optimizer, for a load of one table from a stream.
    pub(crate) fn of_stream(
        load: LoadTxn,
        rows: StreamScanExec,
        placement: Placement,
        context: Arc<TaskContext>,
    ) -> Self {
        let load = Arc::new(load);
        let write = WriteExec::plan(&load.writes[0], Some(placement), operator::plan(rows, Vec::new()));
        Self { physical: CommitExec::plan(&load, vec![write]), load, logical: None, context }
    }

    /// The same, for a stream that a backend process reads.
    pub(crate) fn of_remote_stream(
        load: LoadTxn,
        group: ComputeGroup,
        runner: Arc<Member>,
        rows: RemoteScanExec,
        context: Arc<TaskContext>,
    ) -> Self {
        let load = Arc::new(load);
        let write = write_stream(&load, group, runner, rows);
        Self { physical: CommitExec::plan(&load, vec![write]), load, logical: None, context }
    }

    pub(crate) async fn run(&self) -> Result<()> {
        log_plan(&self.load, self.logical.as_ref(), &self.physical);
        let outcome = run_plan(&self.physical, Arc::clone(&self.context)).await;
        self.load.counters.flush_log().await;
        outcome
    }

    pub(crate) fn explain(&self, has_run: bool, verbose: bool) -> Result<Rows> {
        explain::rows(&explain::text(self.logical.as_ref(), &self.physical, has_run, verbose))
    }
}
