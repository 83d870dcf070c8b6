//! A window of `row_number()` of which only number 1 is wanted. DataFusion's own keeps a state for each partition.

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{partition, take_arrays};
use datafusion::common::ScalarValue;
use quayside_functions::Lift;
use quayside_types::Result;

use crate::execution::step::{Expr, Run, Step, evaluate, listed};
use crate::output::with_schema;

/// Takes rows that are sorted by partition, and gives the first of each with its number.
pub(super) struct LeadersExec {
    pub(super) partition_by: Vec<Expr>,
}

impl Step for LeadersExec {
    const NAME: &'static str = "LeadersExec";
    /// The key of the last row so far.
    type State = Vec<ArrayRef>;

    fn describe(&self) -> String {
        format!("partition_by={}", listed(&self.partition_by))
    }

    fn start(&self) -> Result<Self::State> {
        Ok(Vec::new())
    }

    fn add(&self, last: &mut Self::State, batch: RecordBatch, run: &mut Run) -> Result<()> {
        let Some(end) = batch.num_rows().checked_sub(1) else { return Ok(()) };
        let keys = evaluate(&self.partition_by, &batch)?;
        let key_of = |row| Vec::from_iter(keys.iter().map(|values| values.slice(row, 1)));
        let goes_on = std::mem::replace(last, key_of(end)) == key_of(0);
        let starts =
            partition(&keys)?.ranges().into_iter().skip(goes_on.into()).map(|rows| rows.start as u32);
        let starts = UInt32Array::from_iter_values(starts);
        let one = ScalarValue::new_one(run.schema.field(batch.num_columns()).data_type());
        let mut columns = take_arrays(batch.columns(), &starts, None)?;
        columns.push(one.and_then(|one| one.to_array_of_size(starts.len())).lift()?);
        run.ready.push_back(with_schema(&run.schema, columns, starts.len())?);
        Ok(())
    }
}
