//! CANCEL LOAD.

use std::sync::atomic::Ordering;

use datafusion::arrow::array::StringArray;
use datafusion::arrow::compute::like;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr};
use quayside_catalog::LoadRecord;
use quayside_sql::build;
use quayside_types::{Result, bail};

use crate::jobs::JobManager;
use crate::plan::planner::Planner;

/// Returns once the jobs have stopped and their labels are free.
pub(crate) async fn cancel(
    manager: &JobManager,
    planner: &Planner,
    database: &Option<String>,
    chosen: &Query,
) -> Result<()> {
    let database = planner.catalog.database(planner.database(database)?)?;
    let SetExpr::Select(select) = &*chosen.body else { bail!(Internal, "CANCEL LOAD has no condition") };
    let (Some(condition), None, None) = (&select.selection, &chosen.order_by, &chosen.limit_clause) else {
        bail!(Unsupported, "CANCEL LOAD takes a WHERE clause and nothing after it")
    };
    // A condition that cannot be used is refused even if no job is running.
    matches(condition, &LoadRecord::default())?;
    let mut jobs = Vec::new();
    for job in manager.queue.all().into_values().filter(|job| job.queued.database == database.id) {
        let record = job.record();
        let is_visible = planner.rights().sees_loading(&database.name, &record.tables, record.user_id);
        if is_visible && matches(condition, &record)? {
            jobs.push(job);
        }
    }
    if jobs.is_empty() {
        bail!(Invalid, "There is no uncompleted job that matches");
    }
    jobs.iter().for_each(|job| job.cancel.cancel());
    for job in &jobs {
        job.ended.cancelled().await;
    }
    match jobs.iter().find(|job| !job.was_cancelled.load(Ordering::SeqCst)) {
        Some(job) => {
            bail!(Conflict, "load {} committed before it could be cancelled", job.queued.record.label)
        }
        None => Ok(()),
    }
}

fn matches(condition: &Expr, load: &LoadRecord) -> Result<bool> {
    let tested = |column: &Expr, name: &str, value: &Expr| {
        let is_named = matches!(column, Expr::Identifier(found) if found.value.eq_ignore_ascii_case(name));
        build::literal_text(value).filter(|_| is_named)
    };
    Ok(match condition {
        Expr::Nested(inner) => matches(inner, load)?,
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            matches(left, load)? & matches(right, load)?
        }
        Expr::BinaryOp { left, op: BinaryOperator::Or, right } => {
            matches(left, load)? | matches(right, load)?
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
            if let Some(label) = tested(left, "label", right) =>
        {
            label == load.label
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
            if let Some(state) = tested(left, "state", right) =>
        {
            state.eq_ignore_ascii_case(load.job_state())
        }
        Expr::Like { negated: false, expr, pattern, .. }
            if let Some(pattern) = tested(expr, "label", pattern) =>
        {
            // As in SHOW LOAD, a pattern without a wildcard means "contains".
            let pattern = if pattern.contains('%') { pattern } else { format!("%{pattern}%") };
            like(&StringArray::new_scalar(&load.label), &StringArray::new_scalar(pattern))?.value(0)
        }
        _ => bail!(Unsupported, "CANCEL LOAD takes LABEL =, LABEL LIKE and STATE =, joined by AND or OR"),
    })
}
