//! Runs a query, until it is done, times out or is cancelled.

use std::sync::Arc;

use datafusion::physical_plan::execute_stream;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_dialect::Planned;
use quayside_functions::Lift;
use quayside_types::{ErrorKind, Result};

use super::local::with_own_operators;
use crate::cluster;
use crate::cluster::distribute::{DistributedPlan, distribute_query};
use crate::deadline::Deadline;
use crate::output::Rows;
use crate::plan::planner::Planner;
use crate::plan::{explain, join_order};

async fn finished_plan(planner: &Planner, planned: &mut Planned) -> Result<DistributedPlan> {
    let mut finished = distribute_query(planner, planner.physical(planned).await?).await?;
    if finished.members.is_empty() {
        finished.plan = with_own_operators(finished.plan)?;
    }
    Ok(finished)
}

/// Until it has given a row, a query that loses a backend starts again on the others.
async fn start(planner: &Planner, planned: &mut Planned) -> Result<Rows> {
    loop {
        let DistributedPlan { plan, context, members } = finished_plan(planner, planned).await?;
        let batches = execute_stream(plan, context).lift()?;
        let rows = Rows::new(planned.headings.clone(), batches, planner.env.casting());
        if members.is_empty() {
            return Ok(rows);
        }
        let mut rest = rows.batches.fuse();
        match rest.try_next().await {
            Err(error)
                if error.kind() == ErrorKind::Io && !cluster::lost_among(&members).await.is_empty() =>
            {
                tracing::warn!("a query starts again: {error}");
            }
            first => return Ok(Rows { batches: stream::iter(first?.map(Ok)).chain(rest).boxed(), ..rows }),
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
    let DistributedPlan { plan: physical, context, .. } = finished_plan(planner, &mut planned).await?;
    if analyze {
        let batches = execute_stream(Arc::clone(&physical), context).lift()?;
        deadline.limit(batches.map(Lift::lift).try_for_each(|_| async { Ok(()) })).await?;
    }
    let logical = join_order::optimize(&planned.plan, &planner.state).await.lift()?;
    explain::rows(&explain::text(Some(&logical), &physical, analyze, verbose))
}
