//! EXPLAIN, which shows the logical and the physical plan one line to a row.

use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use quayside_types::Result;

use crate::operator;
use crate::operator::Plan;
use crate::output::{Heading, Rows};
use crate::scan::view_barrier::ViewExec;
use crate::watching::unwatched;

pub(crate) fn headings() -> Vec<Heading> {
    Heading::text(&["Explain String"])
}

/// After `physical` has run, its operators show what they did.
pub(crate) fn text(logical: Option<&LogicalPlan>, physical: &Plan, has_run: bool, verbose: bool) -> String {
    let mut text = logical.map_or(String::new(), |plan| format!("Logical plan\n{}\n", plan.display_indent()));
    text += "Physical plan\n";
    describe(physical, 0, has_run, verbose, &mut text);
    text
}

pub(crate) fn rows(text: &str) -> Result<Rows> {
    let lines: Vec<_> =
        text.lines().map(|line| vec![Some(line.trim_end_matches(", metrics=[]").to_owned())]).collect();
    Rows::from_text(headings(), &lines)
}

/// Writes an operator and those below it, except the inside of a view that the user may not look into.
fn describe(plan: &Plan, depth: usize, has_run: bool, verbose: bool, text: &mut String) {
    let plan = unwatched(plan);
    let line = if has_run {
        DisplayableExecutionPlan::with_metrics(plan.as_ref())
    } else {
        DisplayableExecutionPlan::new(plan.as_ref())
    };
    *text += &format!("{}{}", "  ".repeat(depth), line.set_show_schema(verbose).one_line());
    if operator::find::<ViewExec>(plan).is_none_or(|view| view.access.is_transparent()) {
        plan.children().into_iter().for_each(|input| describe(input, depth + 1, has_run, verbose, text));
    }
}
