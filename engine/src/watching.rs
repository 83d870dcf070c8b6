//! Makes a finished plan one that can be stopped, and that keeps to its memory.
//!
//! DataFusion's operators yield only where they read their input. A join or a window may work for minutes between two
//! reads, so each is made to [check](quayside_watch::check) as it goes. EXPLAIN shows none of this.

mod joins;
mod window;
pub(crate) mod window_calls;

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{PlanProperties, replace_children_if_necessary};
use datafusion_distributed::NetworkBoundaryExt;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_functions::Lift;
use quayside_types::{Result, size};
use quayside_watch::{Watch, check, claim, fit_row};

use crate::operator::{self, BatchStream, Operator, Plan};

/// What the steps above do with a step's rows, which decides how wide those may be.
#[derive(Clone)]
enum Use {
    Passed,
    /// They are gathered into full batches.
    Gathered,
    /// One of them may be repeated in a whole batch.
    Repeated,
    /// Each is repeated for every element of its lists in these columns.
    Unnested(Vec<usize>),
}

/// The plan under this thread's watch. Each step keeps its properties, so those above it stay as they were planned.
pub(crate) fn watched(plan: Plan) -> Result<Plan> {
    match Watch::current() {
        Some(watch) => add_checks(plan, &watch, Use::Passed),
        None => Ok(plan),
    }
}

/// The step that the user would recognise.
pub(crate) fn unwatched(step: &Plan) -> &Plan {
    if operator::find::<WatchExec>(step).is_some() { step.children()[0] } else { step }
}

fn add_checks(step: Plan, watch: &Arc<Watch>, purpose: Use) -> Result<Plan> {
    macro_rules! is_one_of {
        ($($operator:ty),+) => { $(step.is::<$operator>())||+ };
    }
    let repeats =
        is_one_of!(CrossJoinExec, HashJoinExec, NestedLoopJoinExec, BoundedWindowAggExec, WindowAggExec);
    let gathers = is_one_of!(AggregateExec, FilterExec, RepartitionExec, SortExec, SortPreservingMergeExec);
    let use_of_input = |index| match step.downcast_ref::<UnnestExec>() {
        Some(unnest) => Use::Unnested(
            unnest.list_column_indices().iter().map(|list| list.index_in_input_schema).collect(),
        ),
        None if repeats || index > 0 && step.is::<ScalarSubqueryExec>() => Use::Repeated,
        None if gathers || !matches!(purpose, Use::Passed) => Use::Gathered,
        None => Use::Passed,
    };
    let (properties, is_source) =
        (Arc::clone(step.properties()), step.children().is_empty() || step.is_network_boundary());
    let needs_check = is_source || repeats || is_one_of!(RecursiveQueryExec, UnnestExec);
    let step = if is_source {
        step
    } else {
        let inputs = step.children().into_iter().enumerate();
        let inputs = inputs.map(|(index, input)| add_checks(Arc::clone(input), watch, use_of_input(index)));
        let inputs = inputs.collect::<Result<_>>()?;
        let step = replace_children_if_necessary(Arc::clone(&step), inputs).lift()?;
        window::with_checks(joins::with_checks(step)?)?
    };
    if !needs_check && matches!(purpose, Use::Passed | Use::Gathered) {
        return Ok(step);
    }
    Ok(operator::plan(WatchExec { properties, watch: Arc::clone(watch), purpose }, vec![step]))
}

/// Checks at each batch, and yields now and then.
struct WatchExec {
    properties: Arc<PlanProperties>,
    watch: Arc<Watch>,
    purpose: Use,
}

impl WatchExec {
    fn inspect(&self, batch: &RecordBatch) -> Result<()> {
        let columns = || batch.columns().iter().enumerate();
        match &self.purpose {
            Use::Passed => check(),
            Use::Gathered => fit_row(size::of_batch(batch) / batch.num_rows().max(1)).and_then(|()| check()),
            Use::Repeated => {
                fit_row(columns().map(|(_, values)| size::widest(values)).sum()).and_then(|()| check())
            }
            Use::Unnested(lists) => {
                let others = columns().filter(|(index, _)| !lists.contains(index));
                let width: usize = others.map(|(_, values)| size::widest(values)).sum();
                let lists = lists.iter().filter_map(|&index| batch.column(index).as_list_opt::<i32>());
                let longest = lists.flat_map(|lists| lists.offsets().lengths()).max().unwrap_or(0);
                fit_row(width)
                    .and_then(|()| claim((width + 16) * longest))
                    .map_err(|error| error.about("unnest"))
            }
        }
    }

    /// The pieces are copies, since DataFusion would charge each slice the memory of the whole batch.
    fn cut(&self, batch: RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
        let count = batch.num_rows();
        let most = self.watch.batch_size.rows().unwrap_or(count).max(1);
        (0..count).step_by(most).map(move |start| match most.min(count - start) {
            rows if rows == count || batch.num_columns() == 0 => Ok(batch.slice(start, rows)),
            rows => {
                Ok(take_record_batch(&batch, &UInt32Array::from_iter_values((start as u32..).take(rows)))?)
            }
        })
    }
}

impl Operator for WatchExec {
    const NAME: &'static str = "WatchExec";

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
        String::new()
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let (input, watch) =
            (make_cooperative(inputs[0].execute(partition, context).lift()?), Arc::clone(&self.watch));
        let is_cut = watch.batch_size.rows().is_some();
        let exec = Arc::clone(&self);
        let batches =
            input.map(move |batch| batch.lift().and_then(|batch| exec.inspect(&batch).map(|()| batch)));
        let mut batches = match is_cut {
            true => batches.map_ok(move |batch| stream::iter(self.cut(batch))).try_flatten().boxed(),
            false => batches.boxed(),
        };
        // In an embedding program, DataFusion's tasks do not inherit the watch.
        Ok(stream::poll_fn(move |task| watch.poll(|| batches.poll_next_unpin(task))).boxed())
    }
}
