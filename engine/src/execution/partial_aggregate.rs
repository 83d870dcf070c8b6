//! The first of an aggregate's two steps, in place of DataFusion's, whose hash table waits for memory at each row.
//!
//! It has DataFusion's accumulators, and gives their states as the second step expects them. That step merges equal
//! keys, so this one may give a key many times: it starts afresh whenever it is large or memory is short.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use quayside_functions::Lift;
use quayside_storage::BLOCK_ROWS;
use quayside_types::Result;

use super::numbering::Numbering;
use super::step::{Expr, Run, Step, evaluate, listed};
use crate::output::with_schema;

/// A larger table would be slower to search than the second step is to merge what it saves.
const MAX_GROUPS: usize = 400_000;

pub(super) struct PartialAggregateExec {
    keys: Vec<Expr>,
    calls: Vec<Call>,
}

struct Call {
    function: Arc<AggregateFunctionExpr>,
    arguments: Vec<Expr>,
    filter: Option<Expr>,
}

impl PartialAggregateExec {
    /// `None` for a step that DataFusion must do itself.
    pub(super) fn of(step: &AggregateExec) -> Option<Self> {
        let (keys, schema) = (step.group_expr().input_exprs(), step.input().schema());
        let is_plain = *step.mode() == AggregateMode::Partial
            && *step.input_order_mode() == InputOrderMode::Linear
            && step.limit_options().is_none()
            && !step.group_expr().has_grouping_set()
            && !keys.is_empty()
            && keys.iter().all(|key| key.data_type(&schema).is_ok_and(|of| Numbering::supports(&of)))
            && step
                .aggr_expr()
                .iter()
                .all(|call| call.groups_accumulator_supported() && call.order_bys().is_empty());
        let call = |(function, filter): (&Arc<AggregateFunctionExpr>, &Option<Expr>)| Call {
            function: Arc::clone(function),
            arguments: function.expressions(),
            filter: filter.clone(),
        };
        let calls = step.aggr_expr().iter().zip(step.filter_expr()).map(call).collect();
        is_plain.then_some(Self { keys, calls })
    }

    /// All that it reads of its input.
    pub(super) fn expressions(&mut self) -> Vec<&mut Expr> {
        let of_calls =
            self.calls.iter_mut().flat_map(|call| call.arguments.iter_mut().chain(&mut call.filter));
        self.keys.iter_mut().chain(of_calls).collect()
    }
}

pub(super) struct Groups {
    numbering: Numbering,
    /// For each key column, its values for the groups that each batch added.
    keys: Vec<Vec<ArrayRef>>,
    key_bytes: usize,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    rows: usize,
    /// Set once the keys have proved to be nearly all different.
    passes_rows_on: bool,
}

impl Groups {
    /// Each row's group. It keeps the keys of the new ones.
    fn number(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let mut next = self.numbering.count();
        let numbers = Vec::from_iter(self.numbering.number(keys).into_iter().map(|number| number as usize));
        if self.numbering.count() > next {
            let mut is_first = |row: &u32| {
                let is_first = numbers[*row as usize] == next;
                next += usize::from(is_first);
                is_first
            };
            let firsts = UInt32Array::from_iter_values((0..numbers.len() as u32).filter(&mut is_first));
            for (kept, values) in self.keys.iter_mut().zip(keys) {
                let values = take(values, &firsts, None)?;
                self.key_bytes += values.get_array_memory_size();
                kept.push(values);
            }
        }
        Ok(numbers)
    }
}

impl Step for PartialAggregateExec {
    const NAME: &'static str = "PartialAggregateExec";
    type State = Groups;

    fn describe(&self) -> String {
        format!(
            "gby={}, aggr={}",
            listed(&self.keys),
            listed(self.calls.iter().map(|call| call.function.name()))
        )
    }

    fn start(&self) -> Result<Groups> {
        let accumulators = self.calls.iter().map(|call| call.function.create_groups_accumulator().lift());
        Ok(Groups {
            numbering: Numbering::new(self.keys.len()),
            keys: vec![Vec::new(); self.keys.len()],
            key_bytes: 0,
            accumulators: accumulators.collect::<Result<_>>()?,
            rows: 0,
            passes_rows_on: false,
        })
    }

    fn add(&self, groups: &mut Groups, batch: RecordBatch, run: &mut Run) -> Result<()> {
        let mut columns = evaluate(&self.keys, &batch)?;
        let numbers = if groups.passes_rows_on { Vec::new() } else { groups.number(&columns)? };
        for (call, accumulator) in self.calls.iter().zip(&mut groups.accumulators) {
            let (arguments, filter) =
                (evaluate(&call.arguments, &batch)?, evaluate(call.filter.as_slice(), &batch)?.pop());
            let filter = filter.as_ref().map(AsArray::as_boolean);
            if groups.passes_rows_on {
                columns.extend(accumulator.convert_to_state(&arguments, filter).lift()?);
            } else {
                accumulator.update_batch(&arguments, &numbers, filter, groups.numbering.count()).lift()?;
            }
        }
        if groups.passes_rows_on {
            run.ready.push_back(with_schema(&run.schema, columns, batch.num_rows())?);
            return Ok(());
        }
        groups.rows += batch.num_rows();
        let states: usize = groups.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        // Text of 2 GiB would not fit one array.
        let is_large = groups.numbering.count() > MAX_GROUPS || groups.key_bytes > 256 << 20;
        if is_large || run.memory.try_resize(groups.numbering.bytes() + groups.key_bytes + states).is_err() {
            let are_different = is_large && groups.numbering.count() > groups.rows / 10 * 8;
            self.flush(groups, run)?;
            groups.passes_rows_on = are_different;
        }
        Ok(())
    }

    fn flush(&self, groups: &mut Groups, run: &mut Run) -> Result<()> {
        let Groups { numbering, keys, mut accumulators, .. } = std::mem::replace(groups, self.start()?);
        run.memory.free();
        let count = numbering.count();
        if count == 0 {
            return Ok(());
        }
        let joined = |pieces: Vec<ArrayRef>| concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)));
        let mut columns = keys.into_iter().map(joined).collect::<Result<Vec<_>, _>>()?;
        for accumulator in &mut accumulators {
            columns.extend(accumulator.state(EmitTo::All).lift()?);
        }
        let all = with_schema(&run.schema, columns, count)?;
        run.ready.extend(
            (0..count).step_by(BLOCK_ROWS).map(|start| all.slice(start, BLOCK_ROWS.min(count - start))),
        );
        Ok(())
    }
}
