//! Runs a query, until it is done, times out or is cancelled.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_dialect::Planned;
use quayside_functions::Lift;
use quayside_types::Result;

use super::local::with_own_operators;
use crate::cluster::distribute::{DistributedPlan, distribute_query};
use crate::cluster::losses::Losses;
use crate::deadline::Deadline;
use crate::output::Rows;
use crate::plan::planner::Planner;
use crate::plan::{explain, join_order};
use crate::watching::watched;

async fn finished_plan(planner: &Planner, planned: &mut Planned) -> Result<DistributedPlan> {
    let mut finished = distribute_query(planner, planner.physical(planned).await?).await?;
    if finished.members.is_empty() {
        finished.plan = with_own_operators(finished.plan)?;
    }
    Ok(finished)
}

/// A query that reads no more than system tables takes no turn, so that a busy server can still be looked into.
pub(super) async fn wait_for_turn(planner: &Planner, plan: &LogicalPlan) -> Result<()> {
    let reads_rows = |step: &LogicalPlan| match step {
        LogicalPlan::TableScan(scan)
            if !source_as_provider(&scan.source).is_ok_and(|table| table.is::<MemTable>()) =>
        {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    match &planner.turn {
        Some(turn) if plan.apply_with_subqueries(reads_rows).lift()? == TreeNodeRecursion::Stop => {
            planner.core.admission.wait(turn, planner.core.settings().max_queued_queries).await
        }
        _ => Ok(()),
    }
}

/// Until it has given a row, the query can outlive a backend.
pub(super) async fn start(planner: &Planner, planned: &mut Planned) -> Result<Rows> {
    wait_for_turn(planner, &planned.plan).await?;
    let mut losses = Losses::default();
    loop {
        let DistributedPlan { plan, context, members } = finished_plan(planner, planned).await?;
        losses.check_left(&members)?;
        let batches = execute_stream(watched(plan)?, context).lift()?;
        let rows = Rows::new(planned.headings.clone(), batches, planner.env.casting());
        if members.is_empty() {
            return Ok(rows);
        }
        let mut rest = rows.batches.fuse();
        match rest.try_next().await {
            Err(error) => losses.forgive(error, &members).await?,
            Ok(first) => {
                return Ok(Rows { batches: stream::iter(first.map(Ok)).chain(rest).boxed(), ..rows });
            }
        }
    }
}

pub(crate) async fn run_query(planner: &Planner, query: Box<Query>) -> Result<Rows> {
    let deadline = Deadline::of_query(planner.variables.query_timeout(), &planner.cancel);
    let mut planned = deadline.limit(planner.query(query)).await?;
    let Rows { headings, batches } = deadline.limit(start(planner, &mut planned)).await?;
    let batches = stream::try_unfold((batches, deadline), |(mut batches, deadline)| async {
        Ok(deadline.limit(batches.try_next()).await?.map(|batch| (batch, (batches, deadline))))
    });
    Ok(Rows { headings, batches: batches.boxed() })
}

pub(crate) async fn explain_query(
    planner: &Planner,
    query: Box<Query>,
    analyze: bool,
    verbose: bool,
) -> Result<Rows> {
    let deadline = Deadline::of_query(planner.variables.query_timeout(), &planner.cancel);
    let mut planned = deadline.limit(planner.query(query)).await?;
    if analyze {
        deadline.limit(wait_for_turn(planner, &planned.plan)).await?;
    }
    let DistributedPlan { plan: mut physical, context, .. } =
        deadline.limit(finished_plan(planner, &mut planned)).await?;
    if analyze {
        physical = watched(physical)?;
        let batches = execute_stream(Arc::clone(&physical), context).lift()?;
        deadline.limit(batches.map(Lift::lift).try_for_each(|_| async { Ok(()) })).await?;
    }
    let logical = join_order::optimize(&planned.plan, &planner.state).await.lift()?;
    explain::rows(&explain::text(Some(&logical), &physical, analyze, verbose))
}
