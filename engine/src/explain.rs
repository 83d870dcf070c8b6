//! EXPLAIN, which shows the logical and the physical plan one line to a row.

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use quayside_types::Result;

use crate::operator::Plan;
use crate::output::{Heading, Rows};

pub(crate) fn headings() -> Vec<Heading> {
    Heading::text(&["Explain String"])
}

/// After `physical` has run, its operators show what they did.
pub(crate) fn explain(logical: &LogicalPlan, physical: &Plan, has_run: bool, verbose: bool) -> Result<Rows> {
    let physical = if has_run {
        DisplayableExecutionPlan::with_metrics(physical.as_ref())
    } else {
        DisplayableExecutionPlan::new(physical.as_ref())
    };
    let text = format!(
        "Logical plan\n{}\nPhysical plan\n{}",
        logical.display_indent(),
        physical.set_show_schema(verbose).indent(verbose)
    );
    let lines: Vec<_> =
        text.lines().map(|line| vec![Some(line.trim_end_matches(", metrics=[]").to_owned())]).collect();
    Rows::from_text(headings(), &lines)
}
