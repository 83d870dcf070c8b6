//! SHOW STREAM LOAD and SHOW TRANSACTION.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr, visit_expressions_mut};
use quayside_catalog::TxnFilter;
use quayside_sql::build;
use quayside_types::{Privileges, Result, Scope, TxnId, format};

use super::{Listing, time};
use crate::dialect::Planner;
use crate::load::two_phase;

pub(super) fn stream_loads(planner: &Planner, database: &Option<String>) -> Result<Listing> {
    let database = &planner.catalog.database(planner.database(database)?)?.name;
    let mut listing = Listing::new(
        "Label, Db, Table, ClientIp, Status, Message, Url, TotalRows#, LoadedRows#, FilteredRows#, UnselectedRows#, \
         LoadBytes#, StartTime, FinishTime, User, Comment",
    );
    let may_load = |table| planner.rights().on(&Scope::table(database, table)).contains(Privileges::LOAD);
    let history = planner.engine.history.0.lock();
    for entry in
        history.iter().filter(|entry| entry.request.database == *database && may_load(&entry.request.table))
    {
        let (request, report) = (&entry.request, &entry.report);
        let [started, finished] = [entry.started_at, entry.finished_at]
            .map(|at| format::datetime(planner.env.zone.to_local(at), 3));
        listing.add(&[
            &report.label,
            database,
            &request.table,
            &request.client,
            &if report.error.is_none() { "Success" } else { "Fail" },
            &report.error.as_ref().map_or("OK".to_owned(), ToString::to_string),
            &report.error_log.as_ref().map_or("N/A".to_owned(), |name| planner.engine.error_log_url(name)),
            &report.counts.total(),
            &if report.error.is_none() { report.counts.loaded } else { 0 },
            &report.counts.filtered,
            &report.counts.unselected,
            &report.bytes,
            &started,
            &finished,
            &request.user.name,
            &entry.comment,
        ]);
    }
    Ok(listing)
}

fn is_column(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Identifier(column) if column.value.eq_ignore_ascii_case(name))
}

/// Makes `STATUS = "x"` test this column, in any case.
pub(super) fn match_status(query: &mut Query, column: &str) {
    _ = visit_expressions_mut(query, |expr| {
        if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = expr
            && is_column(left, "status")
        {
            **left = build::call("upper", [Expr::Identifier(build::column_name(column))]);
            **right = build::call("upper", [right.as_ref().clone()]);
        }
        ControlFlow::<()>::Continue(())
    });
}

/// The part of a condition that an index can answer. There may be millions of labels.
fn narrowing(condition: &mut Expr) -> Option<TxnFilter> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            narrowing(left).into_iter().chain(narrowing(right)).next()
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_column(left, "label") => {
            build::literal_text(right).map(TxnFilter::Label)
        }
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } if is_column(left, "id") => {
            **left = Expr::Identifier(build::column_name("TransactionId"));
            Some(TxnFilter::Id(TxnId(build::literal_text(right)?.parse().ok()?)))
        }
        Expr::Like { negated: false, expr, pattern, .. } if is_column(expr, "label") => Some(
            TxnFilter::LabelPrefix(build::literal_text(pattern)?.split(['%', '_', '\\']).next()?.to_owned()),
        ),
        _ => None,
    }
}

pub(super) fn transactions(
    planner: &Planner,
    database: &Option<String>,
    query: Option<&mut Query>,
) -> Result<Listing> {
    let database = planner.catalog.database(planner.database(database)?)?.id;
    let filter = query.and_then(|query| {
        match_status(query, "TransactionStatus");
        let SetExpr::Select(select) = &mut *query.body else { return None };
        narrowing(select.selection.as_mut()?)
    });
    let mut listing = Listing::new("TransactionId#, Label, TransactionStatus, CommitTime");
    for (txn, status) in two_phase::statuses(
        &planner.engine,
        database,
        &filter.unwrap_or(TxnFilter::LabelPrefix(String::new())),
    )? {
        listing.add(&[
            &txn.id.0,
            &txn.label,
            &status.name(),
            &txn.committed_at.map(|at| time(at, planner.env.zone)),
        ]);
    }
    Ok(listing)
}
