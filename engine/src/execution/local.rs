//! Puts Quayside's own operators into a finished plan that runs in this process. Backends cannot be sent them.
//!
//! Each has the properties of the step that it replaces or feeds, so the steps above it stay as they were planned.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode, PhysicalGroupBy};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{Partitioning, PhysicalExpr, replace_children_if_necessary};
use quayside_functions::Lift;
use quayside_types::Result;

use super::aggregate::{self, PartialAggregateExec};
use super::{first_rows, step};
use crate::operator::{self, Plan};
use crate::scan::tablet_scan::TabletScanExec;

pub(super) fn with_own_operators(plan: Plan) -> Result<Plan> {
    let rewrite = |step: Plan| Ok(replacement(&step).lift()?.map_or(Transformed::no(step), Transformed::yes));
    let plan = plan.transform_up(rewrite).lift()?.data;
    // A step that runs again would find what its last run left with the exchange.
    if plan.exists(|step| Ok(step.is::<RecursiveQueryExec>())).lift()? {
        return Ok(plan);
    }
    with_exchanges(plan, false)
}

/// `is_paired` says that a step above takes each partition together with the same one of another input.
fn with_exchanges(step: Plan, is_paired: bool) -> Result<Plan> {
    let step = if is_paired { step } else { aggregate::with_exchange(&step)?.unwrap_or(step) };
    let is_shuffle = step.is::<RepartitionExec>() || step.is::<CoalescePartitionsExec>();
    let is_broadcast = step
        .downcast_ref::<HashJoinExec>()
        .is_some_and(|join| *join.partition_mode() == PartitionMode::CollectLeft);
    let are_paired = is_paired && !is_shuffle || step.children().len() > 1 && !is_broadcast;
    let inputs = step.children().into_iter().map(|input| with_exchanges(Arc::clone(input), are_paired));
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(step, inputs).lift()
}

fn replacement(step: &Plan) -> Result<Option<Plan>> {
    if let Some(mut aggregate) = PartialAggregateExec::of(step)? {
        let input = step.children()[0];
        let input = scan_of_paths(input, &mut Vec::from_iter(&mut aggregate.inputs))?
            .unwrap_or_else(|| Arc::clone(input));
        return Ok(Some(step::plan(aggregate, step, input)));
    }
    if let Some(aggregate) = step.downcast_ref::<AggregateExec>() {
        return aggregate_of_paths(aggregate);
    }
    if let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        let mut outputs = projection.expr().to_vec();
        let input = scan_of_paths(
            projection.input(),
            &mut Vec::from_iter(outputs.iter_mut().map(|output| &mut output.expr)),
        )?;
        return input
            .map(|input| Ok(Arc::new(ProjectionExec::try_new(outputs, input).lift()?) as Plan))
            .transpose();
    }
    if operator::find::<TabletScanExec>(step).is_some() {
        return scan_of_paths(step, &mut []);
    }
    first_rows::add(step)
}

/// DataFusion's aggregate over a scan that gives the paths which it reads, if there are any.
fn aggregate_of_paths(step: &AggregateExec) -> Result<Option<Plan>> {
    let is_ordered = step.aggr_expr().iter().any(|call| !call.order_bys().is_empty());
    if is_ordered
        || step.group_expr().has_grouping_set()
        || step.mode().input_mode() != AggregateInputMode::Raw
    {
        return Ok(None);
    }
    let (mut keys, mut filters) = (step.group_expr().expr().to_vec(), step.filter_expr().to_vec());
    let mut arguments = Vec::from_iter(step.aggr_expr().iter().map(|call| call.expressions()));
    let readers = keys
        .iter_mut()
        .map(|(key, _)| key)
        .chain(arguments.iter_mut().flatten())
        .chain(filters.iter_mut().flatten());
    let Some(input) = scan_of_paths(step.input(), &mut Vec::from_iter(readers))? else { return Ok(None) };
    let calls = step.aggr_expr().iter().zip(arguments).map(|(call, arguments)| {
        let builder =
            AggregateExprBuilder::new(Arc::new(call.fun().clone()), arguments).schema(input.schema());
        let builder = builder.with_distinct(call.is_distinct()).with_ignore_nulls(call.ignore_nulls());
        builder.alias(call.name()).with_reversed(call.is_reversed()).build().map(Arc::new).lift()
    });
    let calls = calls.collect::<Result<_>>()?;
    let (keys, schema) = (PhysicalGroupBy::new_single(keys), input.schema());
    let rebuilt = AggregateExec::try_new(*step.mode(), keys, calls, filters, input, schema).lift()?;
    Ok(Some(Arc::new(rebuilt.with_limit_options(step.limit_options()))))
}

/// If `input` is a scan or only hands on its batches, a plan that gives the paths into VARIANTs that `readers` and its filters read.
fn scan_of_paths(input: &Plan, readers: &mut [&mut Arc<dyn PhysicalExpr>]) -> Result<Option<Plan>> {
    let deals_batches = input.downcast_ref::<RepartitionExec>().is_some_and(|step| {
        matches!(step.partitioning(), Partitioning::RoundRobinBatch(_)) && !step.preserve_order()
    });
    if deals_batches || input.is::<CooperativeExec>() || input.is::<CoalescePartitionsExec>() {
        let above = |scan| replace_children_if_necessary(Arc::clone(input), vec![scan]).lift();
        return scan_of_paths(input.children()[0], readers)?.map(above).transpose();
    }
    let scan =
        operator::find::<TabletScanExec>(input).map(|scan| scan.with_paths(readers)).transpose()?.flatten();
    Ok(scan.map(|scan| operator::plan(scan, Vec::new())))
}
