//! Puts Quayside's own operators into a finished plan that runs in this process. Backends cannot be sent them.
//!
//! Each has the properties of the step that it replaces or feeds, so the steps above it stay as they were planned.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::projection::ProjectionExec;
use quayside_functions::Lift;
use quayside_types::Result;

use super::partial_aggregate::PartialAggregateExec;
use super::{first_rows, step};
use crate::operator::{self, Plan};
use crate::scan::tablet_scan::TabletScanExec;

pub(super) fn with_own_operators(plan: Plan) -> Result<Plan> {
    let rewrite = |step: Plan| Ok(replacement(&step).lift()?.map_or(Transformed::no(step), Transformed::yes));
    Ok(plan.transform_up(rewrite).lift()?.data)
}

fn replacement(step: &Plan) -> Result<Option<Plan>> {
    if let Some(mut aggregate) = step.downcast_ref().and_then(PartialAggregateExec::of) {
        let input = step.children()[0];
        let input = scan_of_paths(input, &mut aggregate.expressions())?.unwrap_or_else(|| Arc::clone(input));
        return Ok(Some(step::plan(aggregate, step, input)));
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

/// If `input` is a scan, one that gives the paths into VARIANTs that `readers` and its filters read.
fn scan_of_paths(input: &Plan, readers: &mut [&mut Arc<dyn PhysicalExpr>]) -> Result<Option<Plan>> {
    if let Some(above) = input.downcast_ref::<CooperativeExec>() {
        return Ok(
            scan_of_paths(above.input(), readers)?.map(|scan| Arc::new(CooperativeExec::new(scan)) as Plan)
        );
    }
    let scan =
        operator::find::<TabletScanExec>(input).map(|scan| scan.with_paths(readers)).transpose()?.flatten();
    Ok(scan.map(|scan| operator::plan(scan, Vec::new())))
}
