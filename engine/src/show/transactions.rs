//! SHOW STREAM LOAD and SHOW TRANSACTION.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SetExpr};
use quayside_catalog::{LoadFilter, LoadRecord, LoadState, TxnFilter};
use quayside_sql::build;
use quayside_types::{Result, TxnId, format};

use super::{Listing, time};
use crate::backend::blocking;
use crate::plan::planner::Planner;
use crate::rights::Rights;
use crate::txn::history::{COPY, STREAM_LOAD};
use crate::txn::two_phase;

const LISTED_STREAM_LOADS: usize = 5000;

pub(super) async fn stream_loads(planner: &Planner, database: &Option<String>) -> Result<Listing> {
    let database = &planner.catalog.database(planner.database(database)?)?.name;
    let mut listing = Listing::new(
        "Label, Db, Table, ClientIp, Status, Message, Url, TotalRows#, LoadedRows#, FilteredRows#, UnselectedRows#, \
         LoadBytes#, StartTime, FinishTime, User, Comment",
    );
    let (txns, catalog, name, user) =
        (planner.txns.clone(), planner.catalog.clone(), database.clone(), planner.variables.user.id);
    let is_listed = move |load: &LoadRecord| {
        load.database == name
            && [STREAM_LOAD, COPY].contains(&load.method.as_str())
            && !matches!(load.state, LoadState::Running | LoadState::DryRun)
            && Rights::of(&catalog, user).sees_load(load)
    };
    let latest = move || {
        txns.loads(LoadFilter::default())
            .filter(|load| load.as_ref().map_or(true, &is_listed))
            .take(LISTED_STREAM_LOADS)
            .collect::<Result<Vec<_>>>()
    };
    let mut loads = blocking(latest).await?;
    loads.sort_by_key(|load| load.id);
    for load in loads {
        let [started, finished] = [Some(load.started_at), load.finished_at]
            .map(|at| at.map(|at| format::datetime(planner.env.zone.to_local(at), 3)));
        listing.add(&[
            &load.label,
            database,
            &load.table_names.join(", "),
            &load.client,
            &if load.error.is_none() { "Success" } else { "Fail" },
            &load.error.as_deref().unwrap_or("OK"),
            &load.error_log.as_ref().map_or("N/A".to_owned(), |name| planner.core.error_log_url(name)),
            &load.counts.total(),
            &if load.error.is_none() { load.counts.loaded } else { 0 },
            &load.counts.filtered,
            &load.counts.unselected,
            &load.bytes,
            &started,
            &finished,
            &load.user,
            &load.comment,
        ]);
    }
    Ok(listing)
}

fn is_column(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Identifier(column) if column.value.eq_ignore_ascii_case(name))
}

/// Makes `STATUS = "x"` test this column, in any case.
pub(super) fn match_status(query: &mut Query, column: &str) {
    build::edit_expressions(query, &mut |expr| {
        if let Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = expr
            && is_column(left, "status")
        {
            **left = build::call("upper", [Expr::Identifier(build::column_name(column))]);
            **right = build::call("upper", [right.as_ref().clone()]);
        }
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
    for txn in two_phase::statuses(
        &planner.txns,
        database,
        &filter.unwrap_or(TxnFilter::LabelPrefix(String::new())),
    )? {
        listing.add(&[
            &txn.id.0,
            &txn.label,
            &txn.status.name(),
            &txn.committed_at.map(|at| time(at, planner.env.zone)),
        ]);
    }
    Ok(listing)
}
