//! Spares `row_number() OVER (PARTITION BY user ORDER BY ts) = 1` the sort of every row.
//!
//! Beneath the sort, it drops each row that comes strictly after another of its partition by the first sort key. Such
//! a row cannot be first, so the window and its filter give what they would have. Ties and NULLs are left to them.

mod leaders;

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::Operator as Comparison;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{InputOrderMode, PlanProperties, replace_children_if_necessary};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_dialect::window_calls;
use quayside_functions::Lift;
use quayside_storage::BLOCK_ROWS;
use quayside_types::Result;

use self::leaders::LeadersExec;
use super::numbering::Numbering;
use super::partial_aggregate::evaluate;
use crate::operator::{self, BatchStream, Operator, Plan};

type Expr = Arc<dyn PhysicalExpr>;

/// Past this many partitions it starts afresh.
const MAX_GROUPS: usize = 4_000_000;

struct FirstRowsExec {
    partition_by: Vec<Expr>,
    /// An integer or a time.
    order_by: Expr,
    descending: bool,
    properties: Arc<PlanProperties>,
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
    steps.into_iter().rev().try_fold(operator::plan(operator, vec![input]), above).map(Some)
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
    let is_usable = |key: &Expr, is_fitting: &dyn Fn(&DataType) -> bool| {
        !datafusion::physical_expr_common::physical_expr::is_volatile(key)
            && key.data_type(&schema).is_ok_and(|of| is_fitting(&of))
    };
    let is_match = matches!(name, "row_number" | "rank" | "dense_rank")
        && column == schema.fields().len()
        && sort.downcast_ref::<SortExec>().is_some_and(|sort| sort.fetch().is_none())
        && !call.partition_by().is_empty()
        && call.partition_by().iter().all(|key| is_usable(key, &Numbering::supports))
        && is_usable(&order.expr, &|of| {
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
        let leaders =
            LeadersExec { partition_by: partition_by.clone(), properties: Arc::clone(step.properties()) };
        operator::plan(leaders, vec![Arc::clone(&sort)])
    } else {
        Arc::clone(&step)
    };
    steps.extend([window, sort].into_iter().chain(exchange));
    let properties = Arc::clone(below(steps.last()?)?.properties());
    is_match.then_some((steps, FirstRowsExec { partition_by, order_by, descending, properties }))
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

struct Run {
    step: Arc<FirstRowsExec>,
    input: Option<BatchStream>,
    numbering: Numbering,
    /// Each group's lowest key so far.
    best: Vec<i64>,
    held: VecDeque<Held>,
    /// How many rows are held, and how many were after the last sifting.
    counts: (usize, usize),
    bytes: usize,
    memory: MemoryReservation,
    output: BatchCoalescer,
}

impl Run {
    fn add(&mut self, rows: RecordBatch) -> Result<()> {
        let groups = self.numbering.number(&evaluate(&self.step.partition_by, &rows)?);
        let keys = cast(&evaluate(std::slice::from_ref(&self.step.order_by), &rows)?[0], &DataType::Int64)?;
        let keys = keys.as_primitive::<Int64Type>();
        let keys: Int64Array = if self.step.descending { keys.unary(|key| !key) } else { keys.clone() };
        self.best.resize(self.numbering.count(), i64::MAX);
        for (key, &group) in keys.iter().zip(&groups) {
            let best = &mut self.best[group as usize];
            *best = key.unwrap_or(i64::MAX).min(*best);
        }
        self.hold(Held { rows, groups, keys })?;
        // Where each row beats the one before, as when the latest is wanted, most of those held are beaten by now.
        if self.counts.0 > 3 * self.counts.1.max(self.best.len()) + BLOCK_ROWS {
            (self.counts.0, self.bytes) = (0, 0);
            std::mem::take(&mut self.held).into_iter().try_for_each(|held| self.hold(held))?;
            self.counts.1 = self.counts.0;
        }
        let bytes = self.bytes + self.numbering.bytes() + 8 * self.best.capacity();
        if self.best.len() > MAX_GROUPS || self.memory.try_resize(bytes).is_err() {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn hold(&mut self, rows: Held) -> Result<()> {
        if let Some(held) = rows.sift(&self.best)? {
            self.counts.0 += held.groups.len();
            self.bytes += held.rows.get_array_memory_size() + 12 * held.groups.len();
            self.held.push_back(held);
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        for held in std::mem::take(&mut self.held) {
            held.sift(&self.best)?.map_or(Ok(()), |held| self.output.push_batch(held.rows))?;
        }
        (self.numbering, self.best) = (Numbering::new(self.step.partition_by.len()), Vec::new());
        (self.counts, self.bytes) = ((0, 0), 0);
        self.memory.free();
        Ok(self.output.finish_buffered_batch()?)
    }

    async fn next_batch(mut self) -> Result<Option<(RecordBatch, Self)>> {
        while let (false, Some(input)) = (self.output.has_completed_batch(), &mut self.input) {
            match input.try_next().await? {
                Some(batch) => self.add(batch)?,
                None => {
                    self.input = None;
                    self.flush()?;
                }
            }
        }
        Ok(self.output.next_completed_batch().map(|batch| (batch, self)))
    }
}

impl Operator for FirstRowsExec {
    const NAME: &'static str = "FirstRowsExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(self.properties.eq_properties.schema())
    }

    fn partitions(&self) -> Option<usize> {
        None
    }

    fn properties(&self) -> Option<Arc<PlanProperties>> {
        Some(Arc::clone(&self.properties))
    }

    fn describe(&self) -> String {
        let keys = Vec::from_iter(self.partition_by.iter().map(ToString::to_string)).join(", ");
        format!(
            "partition_by=[{keys}], order_by={}{}",
            self.order_by,
            if self.descending { " DESC" } else { "" }
        )
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let run = Run {
            memory: MemoryConsumer::new(Self::NAME).with_can_spill(true).register(context.memory_pool()),
            input: Some(operator::run(&inputs[0], partition, context)?),
            numbering: Numbering::new(self.partition_by.len()),
            best: Vec::new(),
            held: VecDeque::new(),
            counts: (0, 0),
            bytes: 0,
            output: BatchCoalescer::new(self.schema(), BLOCK_ROWS),
            step: self,
        };
        Ok(stream::try_unfold(run, Run::next_batch).boxed())
    }
}
