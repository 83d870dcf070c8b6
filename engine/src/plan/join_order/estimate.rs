//! Guesses how many rows the input of a join has, and how many values each of its columns has.

use std::collections::HashMap;

use datafusion::catalog::TableProvider;
use datafusion::common::{JoinType, Result};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::ColumnStatistics;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::scan::tablet_scan::UNKNOWN_SELECTIVITY;
use crate::scan::tablets::TabletTable;

#[derive(Clone)]
pub(super) struct Estimate {
    pub(super) rows: f64,
    pub(super) unfiltered_rows: f64,
    /// For each column, how many values lie between its least and its greatest. Infinite where that is unknown.
    spans: Vec<f64>,
}

pub(super) type Scans = HashMap<TableScan, Estimate>;

impl Estimate {
    /// `None` for a table that is not one of ours, which may be costly to ask twice.
    pub(super) async fn of_scan(scan: &TableScan, state: &SessionState) -> Result<Option<Self>> {
        let provider = source_as_provider(&scan.source).ok();
        let Some(table) = provider.as_deref().and_then(|table| table.downcast_ref::<TabletTable>()) else {
            return Ok(None);
        };
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let plan = table.scan(state, scan.projection.as_ref(), &filters, None).await?;
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
        let span =
            |column: &ColumnStatistics| column.max_value.get_value()?.distance(column.min_value.get_value()?);
        let spans = statistics
            .column_statistics
            .iter()
            .map(|column| span(column).map_or(f64::INFINITY, |span| span as f64 + 1.0));
        Ok(statistics.num_rows.get_value().map(|&rows| Self {
            rows: rows.max(1) as f64,
            unfiltered_rows: table.stored_rows().max(1) as f64,
            spans: spans.collect(),
        }))
    }

    pub(super) fn of(plan: &LogicalPlan, scans: &Scans) -> Option<Self> {
        let filtered =
            |input| Self::of(input, scans).map(|all| Self { rows: all.rows * UNKNOWN_SELECTIVITY, ..all });
        match plan {
            LogicalPlan::TableScan(scan) => scans.get(scan).cloned(),
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input, scans),
            LogicalPlan::Filter(filter) => filtered(&filter.input),
            LogicalPlan::Join(join) if join.join_type == JoinType::LeftSemi => filtered(&join.left),
            LogicalPlan::Join(join) if join.join_type == JoinType::LeftAnti => Self::of(&join.left, scans),
            LogicalPlan::Projection(projection) => {
                let input = Self::of(&projection.input, scans)?;
                let spans = projection.expr.iter().map(|expr| input.span(expr, &projection.input)).collect();
                Some(Self { spans, ..input })
            }
            LogicalPlan::Aggregate(grouping) => {
                let input = Self::of(&grouping.input, scans)?;
                let mut spans =
                    Vec::from_iter(grouping.group_expr.iter().map(|key| input.span(key, &grouping.input)));
                let groups: f64 = spans.iter().product();
                spans.resize(plan.schema().fields().len(), f64::INFINITY);
                Some(Self {
                    rows: input.rows.min(groups),
                    unfiltered_rows: input.unfiltered_rows.min(groups),
                    spans,
                })
            }
            _ => None,
        }
    }

    /// The span of an expression over `plan`, which this estimates.
    pub(super) fn span(&self, expr: &Expr, plan: &LogicalPlan) -> f64 {
        match expr {
            Expr::Alias(alias) => self.span(&alias.expr, plan),
            Expr::Cast(cast) => self.span(&cast.expr, plan),
            // A function of one value has no more results than that has values.
            Expr::ScalarFunction(call) if let [argument] = &call.args[..] => self.span(argument, plan),
            Expr::Column(column) if let Some(index) = plan.schema().maybe_index_of_column(column) => {
                self.spans[index]
            }
            _ => f64::INFINITY,
        }
    }
}
