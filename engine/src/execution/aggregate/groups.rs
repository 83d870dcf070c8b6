//! A GROUP BY's keys and calls, and a hash table of its groups. The accumulators are DataFusion's.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use quayside_functions::Lift;
use quayside_storage::BLOCK_ROWS;
use quayside_types::Result;

use crate::execution::numbering::Numbering;
use crate::execution::step::{Expr, evaluate};
use crate::output::with_schema;

/// A batch that starts with the keys.
pub(super) enum Piece {
    /// The other columns are what the calls read.
    Rows(RecordBatch),
    /// The other columns are the calls' states, as DataFusion's second step takes them.
    States(RecordBatch),
}

pub(super) struct Grouping {
    /// How many columns the key has.
    pub(super) keys: usize,
    calls: Vec<Call>,
    pub(super) rows: SchemaRef,
    pub(super) states: SchemaRef,
}

struct Call {
    function: Arc<AggregateFunctionExpr>,
    /// Constants, and columns of [`Piece::Rows`].
    arguments: Vec<Expr>,
    filter: Option<Expr>,
    /// Its columns in [`Piece::States`].
    states: Range<usize>,
}

impl Grouping {
    /// Also gives the expressions over the step's input that make [`Piece::Rows`].
    pub(super) fn of(partial: &AggregateExec) -> Result<(Self, Vec<Expr>)> {
        let mut inputs = partial.group_expr().input_exprs();
        let (keys, mut calls) = (inputs.len(), Vec::<Call>::new());
        let mut as_column = |expr: Expr| {
            if expr.is::<Literal>() {
                return expr;
            }
            let known = inputs.iter().position(|known| **known == *expr).filter(|_| !is_volatile(&expr));
            let index = known.unwrap_or(inputs.len());
            inputs.extend(known.is_none().then_some(expr));
            Arc::new(Column::new("", index))
        };
        for (function, filter) in partial.aggr_expr().iter().zip(partial.filter_expr()) {
            let start = calls.last().map_or(keys, |call| call.states.end);
            calls.push(Call {
                function: Arc::clone(function),
                arguments: function.expressions().into_iter().map(&mut as_column).collect(),
                filter: filter.clone().map(&mut as_column),
                states: start..start + function.state_fields().lift()?.len(),
            });
        }
        let input = partial.input().schema();
        let field = |expr: &Expr| Ok(Field::new("", expr.data_type(&input).lift()?, true));
        let rows = Arc::new(Schema::new(inputs.iter().map(field).collect::<Result<Vec<_>>>()?));
        Ok((Self { keys, calls, rows, states: partial.schema() }, inputs))
    }

    pub(super) fn call_names(&self) -> impl Iterator<Item = &str> {
        self.calls.iter().map(|call| call.function.name())
    }

    fn accumulators(&self) -> Result<Vec<Box<dyn GroupsAccumulator>>> {
        self.calls.iter().map(|call| call.function.create_groups_accumulator().lift()).collect()
    }

    pub(super) fn groups(self: &Arc<Self>) -> Result<Groups> {
        Ok(Groups {
            grouping: Arc::clone(self),
            numbering: Numbering::new(self.keys),
            keys: vec![Vec::new(); self.keys],
            key_bytes: 0,
            accumulators: self.accumulators()?,
            rows: 0,
        })
    }

    /// Each row as the state of a group of its own.
    pub(super) fn as_states(&self, piece: Piece) -> Result<RecordBatch> {
        let rows = match piece {
            Piece::States(states) => return Ok(states),
            Piece::Rows(rows) => rows,
        };
        let mut columns = rows.columns()[..self.keys].to_vec();
        for (call, accumulator) in self.calls.iter().zip(self.accumulators()?) {
            let (arguments, filter) = call.read(&rows)?;
            columns.extend(
                accumulator.convert_to_state(&arguments, filter.as_ref().map(AsArray::as_boolean)).lift()?,
            );
        }
        with_schema(&self.states, columns, rows.num_rows())
    }
}

impl Call {
    /// Its arguments and its filter.
    fn read(&self, rows: &RecordBatch) -> Result<(Vec<ArrayRef>, Option<ArrayRef>)> {
        Ok((evaluate(&self.arguments, rows)?, evaluate(self.filter.as_slice(), rows)?.pop()))
    }
}

pub(super) struct Groups {
    grouping: Arc<Grouping>,
    numbering: Numbering,
    /// For each key column, its values for the groups that each batch added.
    keys: Vec<Vec<ArrayRef>>,
    pub(super) key_bytes: usize,
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    pub(super) rows: usize,
}

impl Groups {
    pub(super) fn count(&self) -> usize {
        self.numbering.count()
    }

    pub(super) fn bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(|accumulator| accumulator.size()).sum();
        self.numbering.bytes() + self.key_bytes + states
    }

    pub(super) fn add(&mut self, piece: &Piece) -> Result<()> {
        let (Piece::Rows(batch) | Piece::States(batch)) = piece;
        let (numbers, count) = (self.number(&batch.columns()[..self.grouping.keys])?, self.count());
        for (call, accumulator) in self.grouping.calls.iter().zip(&mut self.accumulators) {
            if let Piece::States(_) = piece {
                accumulator.merge_batch(&batch.columns()[call.states.clone()], &numbers, count).lift()?;
                continue;
            }
            let (arguments, filter) = call.read(batch)?;
            accumulator
                .update_batch(&arguments, &numbers, filter.as_ref().map(AsArray::as_boolean), count)
                .lift()?;
        }
        self.rows += batch.num_rows();
        Ok(())
    }

    /// Each row's group. It keeps the keys of the new ones.
    fn number(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let numbers = Vec::from_iter(self.numbering.number(keys).into_iter().map(|number| number as usize));
        if !self.numbering.firsts().is_empty() {
            let firsts = UInt32Array::from(self.numbering.firsts().to_vec());
            for (kept, values) in self.keys.iter_mut().zip(keys) {
                let values = take(values, &firsts, None)?;
                self.key_bytes += values.get_array_memory_size();
                kept.push(values);
            }
        }
        Ok(numbers)
    }

    pub(super) fn take_states(&mut self) -> Result<Vec<RecordBatch>> {
        let schema = Arc::clone(&self.grouping.states);
        self.take(&schema, |accumulator| accumulator.state(EmitTo::All).lift())
    }

    pub(super) fn take_results(&mut self, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.take(schema, |accumulator| Ok(vec![accumulator.evaluate(EmitTo::All).lift()?]))
    }

    /// Leaves it empty.
    fn take(
        &mut self,
        schema: &SchemaRef,
        emit: impl Fn(&mut dyn GroupsAccumulator) -> Result<Vec<ArrayRef>>,
    ) -> Result<Vec<RecordBatch>> {
        let count = self.count();
        if count == 0 {
            return Ok(Vec::new());
        }
        let joined = |pieces: Vec<ArrayRef>| concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref)));
        let mut columns =
            self.keys.iter_mut().map(std::mem::take).map(joined).collect::<Result<Vec<_>, _>>()?;
        for mut accumulator in std::mem::replace(&mut self.accumulators, self.grouping.accumulators()?) {
            columns.extend(emit(accumulator.as_mut())?);
        }
        self.numbering.clear();
        (self.key_bytes, self.rows) = (0, 0);
        let all = with_schema(schema, columns, count)?;
        Ok((0..count)
            .step_by(BLOCK_ROWS)
            .map(|start| all.slice(start, BLOCK_ROWS.min(count - start)))
            .collect())
    }
}
