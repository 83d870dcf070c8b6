//! Runs a query into drafts of files: on the backends where they can write them, and otherwise here.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::sql::sqlparser::ast::Query;
use futures::{StreamExt, stream};
use quayside_dialect::Planned;
use quayside_tvf::Written;
use quayside_types::Result;

use super::query::{start, wait_for_turn};
use crate::cluster::distribute::{DistributedPlan, distribute_query};
use crate::cluster::export::{ExportExec, adopt_drafts};
use crate::cluster::losses::Losses;
use crate::export::Destination;
use crate::operator;
use crate::output::Rows;
use crate::plan::planner::Planner;
use crate::watching::watched;

pub(crate) async fn export_query(
    planner: &Planner,
    query: Box<Query>,
    destination: Destination,
) -> Result<Written> {
    let mut planned = planner.query(query).await?;
    let destination = Arc::new(destination);
    let (written, rows) = match write_on_backends(planner, &mut planned, &destination).await? {
        Some(written) if written.rows() > 0 => return Ok(written),
        // An empty result has one file, with its header or schema.
        Some(written) => (written, Rows { headings: planned.headings, batches: stream::empty().boxed() }),
        None => (destination.begin().await?, start(planner, &mut planned).await?),
    };
    let export = destination.export_of(rows, planner.env)?;
    export.write(written, &destination.options).await
}

/// `None` if this process must do the writing.
async fn write_on_backends(
    planner: &Planner,
    planned: &mut Planned,
    destination: &Arc<Destination>,
) -> Result<Option<Written>> {
    let has_processes = planner.backends().is_ok_and(|backends| backends.remote.is_some());
    if !has_processes || !destination.target.is_shared() {
        return Ok(None);
    }
    wait_for_turn(planner, &planned.plan).await?;
    let mut losses = Losses::default();
    loop {
        let rows = planner.physical(planned).await?;
        // An order or a limit gathers the rows into one partition.
        if rows.output_partitioning().partition_count() == 1 {
            return Ok(None);
        }
        let mut written = destination.begin().await?;
        let export = ExportExec {
            destination: Arc::clone(destination),
            id: written.id().to_owned(),
            headings: planned.headings.clone(),
            env: planner.env,
        };
        // The library cuts a stage off below this.
        let gathered = Arc::new(CoalescePartitionsExec::new(operator::plan(export, vec![rows])));
        let DistributedPlan { plan, context, members } = distribute_query(planner, gathered).await?;
        losses.check_left(&members)?;
        if members.is_empty() {
            return Ok(None);
        }
        let reports = operator::run(&watched(plan)?, 0, context)?;
        match adopt_drafts(&mut written, reports).await {
            Ok(()) => return Ok(Some(written)),
            Err(error) => losses.forgive(error, &members).await?,
        }
    }
}
