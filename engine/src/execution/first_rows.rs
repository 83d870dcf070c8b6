//! Spares `row_number() OVER (PARTITION BY user ORDER BY ts) = 1` the sort of every row.
//!
//! Beneath the sort, it drops each row that comes strictly after another of its partition by the first sort key. Such
//! a row cannot be first, so the window and its filter give what they would have. Ties and NULLs are left to them.

mod leaders;

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator as Comparison;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{ScalarFunctionExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{InputOrderMode, replace_children_if_necessary};
use quayside_dialect::window_calls;
use quayside_functions::Lift;
use quayside_storage::BLOCK_ROWS;
use quayside_types::Result;

use self::leaders::LeadersExec;
use super::numbering::Numbering;
use super::step::{self, Expr, Run, Step, evaluate, listed};
use crate::operator::Plan;

/// Past this many partitions it starts afresh.
const MAX_GROUPS: usize = 4_000_000;

struct FirstRowsExec {
    partition_by: Vec<Expr>,
    /// An integer or a time.
    order_by: Expr,
    descending: bool,
}

/// The position of the column that `expr` is, or casts to BIGINT.
fn column_of(expr: &Expr) -> Option<usize> {
    let is_cast = expr.downcast_ref::<CastExpr>().is_some_and(|cast| *cast.cast_type() == DataType::Int64)
        || expr.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| call.name() == "cast:bigint");
    if is_cast { column_of(expr.children().pop()?) } else { expr.downcast_ref().map(Column::index) }
}

/// The column, if the condition lets no number above 1 through.
fn limited_to_one(condition: &Expr) -> Option<usize> {
    let test = condition.downcast_ref::<BinaryExpr>()?;
    let bound = match test.right().downcast_ref::<Literal>()?.value() {
        ScalarValue::Int64(bound) => (*bound)?,
        ScalarValue::UInt64(bound) => (*bound)?.try_into().ok()?,
        _ => return None,
    };
    column_of(test.left()).filter(|_| {
        matches!((test.op(), bound), (Comparison::Eq | Comparison::LtEq, 1) | (Comparison::Lt, 2))
    })
}

/// The filter with this operator beneath its window, if it keeps only first rows.
pub(super) fn add(filter: &Plan) -> Result<Option<Plan>> {
    let Some(step) = filter.downcast_ref::<FilterExec>() else { return Ok(None) };
    let found = split_conjunction(step.predicate())
        .into_iter()
        .filter_map(limited_to_one)
        .find_map(|column| path(filter, column));
    let Some((steps, operator)) = found else { return Ok(None) };
    let input = Arc::clone(steps[steps.len() - 1].children()[0]);
    let above = |input, step: Plan| replace_children_if_necessary(step, vec![input]).lift();
    steps.into_iter().rev().try_fold(step::plan(operator, &input, Arc::clone(&input)), above).map(Some)
}

/// The steps from the filter down to where the operator goes, if `column` is the rank of a window that has no other call.
fn path(filter: &Plan, mut column: usize) -> Option<(Vec<Plan>, FirstRowsExec)> {
    let below = |step: &Plan| step.children().pop().cloned();
    let (mut steps, mut step) = (vec![Arc::clone(filter)], below(filter)?);
    while let Some(projection) = step.downcast_ref::<ProjectionExec>() {
        column = column_of(&projection.expr()[column].expr)?;
        steps.push(Arc::clone(&step));
        step = below(&step)?;
    }
    let [call] = window_calls(&step) else { return None };
    let function = call.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
    let name = function.as_any().downcast_ref::<WindowUDFExpr>()?.fun().name();
    let (sort, order) = (below(&step)?, call.order_by().first()?);
    let schema = sort.schema();
    let is_match = matches!(name, "row_number" | "rank" | "dense_rank")
        && column == schema.fields().len()
        && sort.downcast_ref::<SortExec>().is_some_and(|sort| sort.fetch().is_none())
        && step::can_number(call.partition_by(), &schema)
        && !call.partition_by().iter().chain([&order.expr]).any(is_volatile)
        && order.expr.data_type(&schema).is_ok_and(|of| {
            of.is_signed_integer() || matches!(of, DataType::Date32 | DataType::Timestamp(..))
        });
    let (partition_by, order_by, descending) =
        (call.partition_by().to_vec(), Arc::clone(&order.expr), order.options.descending);
    let exchange = below(&sort).filter(|step| {
        (step.is::<RepartitionExec>() || step.is::<CoalescePartitionsExec>()) && step.fetch().is_none()
    });
    let is_sorted = step
        .downcast_ref::<BoundedWindowAggExec>()
        .is_some_and(|window| window.input_order_mode == InputOrderMode::Sorted);
    let has_floats = partition_by.iter().any(|key| key.data_type(&schema).is_ok_and(|of| of.is_floating()));
    let window = if name == "row_number" && is_sorted && !has_floats {
        step::plan(LeadersExec { partition_by: partition_by.clone() }, &step, Arc::clone(&sort))
    } else {
        Arc::clone(&step)
    };
    steps.extend([window, sort].into_iter().chain(exchange));
    is_match.then_some((steps, FirstRowsExec { partition_by, order_by, descending }))
}

/// Rows that may still be first, with the group and the sort key of each. A lower key comes first.
struct Held {
    rows: RecordBatch,
    groups: Vec<u32>,
    keys: Int64Array,
}

impl Held {
    /// Without the rows that have been beaten.
    fn sift(self, best: &[i64]) -> Result<Option<Self>> {
        let keys = self.keys.values();
        let mut may_win =
            BooleanBuffer::collect_bool(keys.len(), |row| keys[row] <= best[self.groups[row] as usize]);
        if let Some(present) = self.keys.nulls() {
            may_win = &may_win | &!present.inner();
        }
        let groups = Vec::from_iter(may_win.set_indices().map(|row| self.groups[row]));
        let may_win = BooleanArray::from(may_win);
        let keys = datafusion::arrow::compute::filter(&self.keys, &may_win)?.as_primitive().clone();
        Ok((!groups.is_empty()).then_some(Self {
            rows: filter_record_batch(&self.rows, &may_win)?,
            groups,
            keys,
        }))
    }
}

/// The rows of one of the plan's partitions that may still be first.
struct Candidates {
    numbering: Numbering,
    /// Each group's lowest key so far.
    best: Vec<i64>,
    held: Vec<Held>,
    /// How many rows are held, and how many were after the last sifting.
    counts: (usize, usize),
    bytes: usize,
}

impl Candidates {
    fn hold(&mut self, rows: Held) -> Result<()> {
        if let Some(held) = rows.sift(&self.best)? {
            self.counts.0 += held.groups.len();
            self.bytes += held.rows.get_array_memory_size() + 12 * held.groups.len();
            self.held.push(held);
        }
        Ok(())
    }
}

impl Step for FirstRowsExec {
    const NAME: &'static str = "FirstRowsExec";
    type State = Candidates;

    fn describe(&self) -> String {
        let direction = if self.descending { " DESC" } else { "" };
        format!("partition_by={}, order_by={}{direction}", listed(&self.partition_by), self.order_by)
    }

    fn start(&self) -> Result<Candidates> {
        let numbering = Numbering::new(self.partition_by.len());
        Ok(Candidates { numbering, best: Vec::new(), held: Vec::new(), counts: (0, 0), bytes: 0 })
    }

    fn add(&self, state: &mut Candidates, rows: RecordBatch, run: &mut Run) -> Result<()> {
        let groups = state.numbering.number(&evaluate(&self.partition_by, &rows)?);
        let keys = cast(&evaluate(std::slice::from_ref(&self.order_by), &rows)?[0], &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
        let keys: Int64Array = if self.descending { keys.unary(|key| !key) } else { keys.clone() };
        state.best.resize(state.numbering.count(), i64::MAX);
        for (key, &group) in keys.iter().zip(&groups) {
            let best = &mut state.best[group as usize];
            *best = key.unwrap_or(i64::MAX).min(*best);
        }
        state.hold(Held { rows, groups, keys })?;
        // Where each row beats the one before, as when the latest is wanted, most of those held are beaten by now.
        if state.counts.0 > 3 * state.counts.1.max(state.best.len()) + BLOCK_ROWS {
            (state.counts.0, state.bytes) = (0, 0);
            std::mem::take(&mut state.held).into_iter().try_for_each(|held| state.hold(held))?;
            state.counts.1 = state.counts.0;
        }
        let bytes = state.bytes + state.numbering.bytes() + 8 * state.best.capacity();
        if state.best.len() > MAX_GROUPS || run.memory.try_resize(bytes).is_err() {
            self.flush(state, run)?;
        }
        Ok(())
    }

    fn flush(&self, state: &mut Candidates, run: &mut Run) -> Result<()> {
        let Candidates { best, held, .. } = std::mem::replace(state, self.start()?);
        let mut output = BatchCoalescer::new(Arc::clone(&run.schema), BLOCK_ROWS);
        for held in held {
            held.sift(&best)?.map_or(Ok(()), |held| output.push_batch(held.rows))?;
        }
        output.finish_buffered_batch()?;
        run.ready.extend(std::iter::from_fn(|| output.next_completed_batch()));
        run.memory.free();
        Ok(())
    }
}
