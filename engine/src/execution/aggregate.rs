//! GROUP BY with hash tables that stay in the processor's cache. DataFusion's wait for memory at each row.
//!
//! ```text
//! FinishAggregateExec          takes one bucket after another from the exchange, and gives its groups' results
//!   AggregateExec: Final       DataFusion's second step, which can spill. It gets no row while memory lasts
//!     RepartitionExec
//!       PartialAggregateExec   merges rows in a small table, and divides what that leaves among the buckets
//! ```
//!
//! Every key is finished in one place. Either all threads leave all their pieces with the [`Exchange`], or one runs
//! short of memory and abandons it, and then every piece, those left earlier too, goes to DataFusion's step. That step
//! ends only after every thread has, so the exchange is complete when it is first asked for a bucket.
//!
//! A first step that does not have such a second one above it has no exchange, and passes all its states on.

mod buckets;
mod groups;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{InputOrderMode, Partitioning, replace_children_if_necessary};
use quayside_functions::Lift;
use quayside_types::Result;

use self::buckets::{Bucket, Buckets, Exchange};
use self::groups::{Grouping, Groups, Piece};
use super::step::{self, Expr, Run, Step, evaluate, listed};
use crate::operator::Plan;
use crate::output::with_schema;

/// When a thread's table is full, and how many rows each of its groups must have had for another table to pay.
struct Limits {
    groups: usize,
    rows_per_group: f64,
}

const BEFORE_BUCKETS: Limits = Limits { groups: 40_000, rows_per_group: 2.5 };
/// DataFusion's step is slower, so more is worth doing to spare it rows.
const BEFORE_DATAFUSION: Limits = Limits { groups: 400_000, rows_per_group: 1.25 };
/// So few groups of a thread are not divided.
const FEW_GROUPS: usize = 4096;
/// A thread merges its buckets at this size or this share of the memory for queries, and then each time that they have
/// doubled, so that memory follows the groups and not the rows.
const MERGE_AT_BYTES: usize = 256 << 20;
const MERGE_AT_SHARE: usize = 32;

pub(super) struct PartialAggregateExec {
    /// All that it reads of its input.
    pub(super) inputs: Vec<Expr>,
    exchange: Arc<Exchange>,
}

fn is_plain(step: &AggregateExec) -> bool {
    *step.input_order_mode() == InputOrderMode::Linear
        && step.limit_options().is_none()
        && !step.group_expr().has_grouping_set()
}

impl PartialAggregateExec {
    /// `None` for a step that DataFusion must do itself.
    pub(super) fn of(step: &Plan) -> Result<Option<Self>> {
        let Some(step) = step.downcast_ref::<AggregateExec>() else { return Ok(None) };
        let is_supported = *step.mode() == AggregateMode::Partial
            && is_plain(step)
            && step::can_number(&step.group_expr().input_exprs(), &step.input().schema())
            && step
                .aggr_expr()
                .iter()
                .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty());
        if !is_supported {
            return Ok(None);
        }
        let (grouping, inputs) = Grouping::of(step)?;
        let exchange = Arc::new(Exchange::new(&Arc::new(grouping)));
        exchange.abandon();
        Ok(Some(Self { inputs, exchange }))
    }
}

/// A second step with [`FinishAggregateExec`] above it, if its first is one of ours. Its rows are then in other
/// partitions than DataFusion's hash would put them in, though each key is still in one.
pub(super) fn with_exchange(last: &Plan) -> Result<Option<Plan>> {
    let Some(second) = last.downcast_ref::<AggregateExec>().filter(|step| is_plain(step)) else {
        return Ok(None);
    };
    let (shuffle, keys) = (second.input(), second.group_expr().expr().len());
    let is_by_key =
        match (second.mode(), shuffle.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning)) {
            (AggregateMode::FinalPartitioned, Some(Partitioning::Hash(hashed, _))) => hashed.len() == keys,
            (AggregateMode::Final, _) => shuffle.is::<CoalescePartitionsExec>() && shuffle.fetch().is_none(),
            _ => false,
        };
    // Our tables tell 0 from -0.
    let has_floats =
        last.schema().fields().iter().take(keys).map(|key| key.data_type()).any(DataType::is_floating);
    let Some(first) = shuffle.children().pop().filter(|_| is_by_key && !has_floats) else { return Ok(None) };
    let Some(PartialAggregateExec { inputs, exchange }) = step::find(first) else { return Ok(None) };
    if exchange.grouping.keys != keys || !exchange.is_abandoned() {
        return Ok(None);
    }
    let exchange = Arc::new(Exchange::new(&exchange.grouping));
    let partial = PartialAggregateExec { inputs: inputs.clone(), exchange: Arc::clone(&exchange) };
    let first = step::plan(partial, first, Arc::clone(first.children()[0]));
    let above = |step: &Plan, input| replace_children_if_necessary(Arc::clone(step), vec![input]).lift();
    Ok(Some(step::plan(FinishAggregateExec { exchange }, last, above(last, above(shuffle, first)?)?)))
}

/// What one thread has of the first step.
pub(super) struct Gathered {
    groups: Groups,
    /// Set once the table has proved to merge too few rows.
    passes_rows_on: bool,
    /// `None` once the exchange has been abandoned.
    buckets: Option<Buckets>,
    /// The size of the buckets when they were last merged.
    merged_bytes: usize,
    /// These are merged one at a time, and their states passed on.
    unmerged: Vec<Bucket>,
}

impl PartialAggregateExec {
    fn pass_on(&self, piece: Piece, state: &mut Gathered, run: &mut Run) -> Result<()> {
        match &mut state.buckets {
            Some(buckets) => buckets.add(&piece),
            None => self.exchange.grouping.as_states(piece).map(|states| run.ready.push_back(states)),
        }
    }

    fn pass_groups_on(&self, state: &mut Gathered, run: &mut Run) -> Result<()> {
        let batches = state.groups.take_states()?;
        batches.into_iter().try_for_each(|states| self.pass_on(Piece::States(states), state, run))
    }
}

impl Step for PartialAggregateExec {
    const NAME: &'static str = "PartialAggregateExec";
    type State = Gathered;

    fn describe(&self) -> String {
        let grouping = &self.exchange.grouping;
        format!("gby={}, aggr={}", listed(&self.inputs[..grouping.keys]), listed(grouping.call_names()))
    }

    fn start(&self) -> Result<Gathered> {
        Ok(Gathered {
            groups: self.exchange.grouping.groups()?,
            passes_rows_on: false,
            buckets: (!self.exchange.is_abandoned()).then(|| self.exchange.buckets()),
            merged_bytes: 0,
            unmerged: Vec::new(),
        })
    }

    fn add(&self, state: &mut Gathered, batch: RecordBatch, run: &mut Run) -> Result<()> {
        let columns = evaluate(&self.inputs, &batch)?;
        let rows = Piece::Rows(with_schema(&self.exchange.grouping.rows, columns, batch.num_rows())?);
        if state.passes_rows_on { self.pass_on(rows, state, run) } else { state.groups.add(&rows) }?;

        let bytes = state.groups.bytes() + state.buckets.as_ref().map_or(0, |buckets| buckets.bytes);
        let is_short = run.memory.try_resize(bytes).is_err();
        if let Some(mut buckets) = state.buckets.take_if(|_| is_short || self.exchange.is_abandoned()) {
            state.unmerged = buckets.take()?.into_iter().chain(self.exchange.abandon()).collect();
            state.passes_rows_on = false;
        }
        let limits = if state.buckets.is_some() { BEFORE_BUCKETS } else { BEFORE_DATAFUSION };
        // Text of 2 GiB would not fit one array.
        let is_full = state.groups.count() > limits.groups || state.groups.key_bytes > 256 << 20;
        if is_full || is_short {
            state.passes_rows_on |=
                is_full && (state.groups.rows as f64) < state.groups.count() as f64 * limits.rows_per_group;
            self.pass_groups_on(state, run)?;
            if is_short || state.passes_rows_on {
                state.groups = self.exchange.grouping.groups()?;
            }
        }
        let most = MERGE_AT_BYTES.min(run.memory_limit / MERGE_AT_SHARE).max(2 * state.merged_bytes);
        if let Some(buckets) = state.buckets.as_mut().filter(|buckets| buckets.bytes > most) {
            state.unmerged = buckets.take()?;
        }
        Ok(())
    }

    fn go_on(&self, state: &mut Gathered, run: &mut Run) -> Result<bool> {
        let Some(bucket) = state.unmerged.pop() else { return Ok(false) };
        bucket.into_iter().try_for_each(|piece| state.groups.add(&piece))?;
        self.pass_groups_on(state, run)?;
        if state.unmerged.is_empty() {
            state.merged_bytes = state.buckets.as_ref().map_or(0, |buckets| buckets.bytes);
            run.memory.resize(state.merged_bytes);
        }
        Ok(true)
    }

    fn flush(&self, state: &mut Gathered, run: &mut Run) -> Result<()> {
        let mut undivided = Vec::new();
        if state.groups.count() <= FEW_GROUPS && state.buckets.as_ref().is_some_and(Buckets::is_empty) {
            undivided.extend(state.groups.take_states()?.into_iter().map(Piece::States));
        } else {
            self.pass_groups_on(state, run)?;
        }
        state.groups = self.exchange.grouping.groups()?;
        if let Some(mut buckets) = state.buckets.take() {
            state.unmerged = if buckets.is_empty() { Vec::new() } else { buckets.take()? };
            self.exchange.deposit(&mut state.unmerged, &mut undivided, &mut run.memory);
            state.unmerged.extend((!undivided.is_empty()).then_some(undivided));
        }
        Ok(())
    }
}

struct FinishAggregateExec {
    exchange: Arc<Exchange>,
}

impl Step for FinishAggregateExec {
    const NAME: &'static str = "FinishAggregateExec";
    /// `None` until the input has ended.
    type State = Option<Groups>;

    fn describe(&self) -> String {
        format!("aggr={}", listed(self.exchange.grouping.call_names()))
    }

    fn start(&self) -> Result<Self::State> {
        Ok(None)
    }

    fn add(&self, _: &mut Self::State, results: RecordBatch, run: &mut Run) -> Result<()> {
        run.ready.push_back(results);
        Ok(())
    }

    fn flush(&self, groups: &mut Self::State, _: &mut Run) -> Result<()> {
        *groups = Some(self.exchange.grouping.groups()?);
        Ok(())
    }

    fn go_on(&self, groups: &mut Self::State, run: &mut Run) -> Result<bool> {
        let Some(groups) = groups else { return Ok(false) };
        let Some(bucket) = self.exchange.next_bucket()? else { return Ok(false) };
        bucket.into_iter().try_for_each(|piece| groups.add(&piece))?;
        run.ready.extend(groups.take_results(&run.schema)?);
        Ok(true)
    }
}
