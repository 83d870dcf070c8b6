//! A window of `row_number()` of which only number 1 is wanted. DataFusion's own keeps a state for each partition.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{partition, take_arrays};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{PhysicalExpr, PlanProperties};
use futures::StreamExt;
use quayside_functions::Lift;
use quayside_types::Result;

use crate::execution::partial_aggregate::evaluate;
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::output::with_schema;

/// Takes rows that are sorted by partition, and gives the first of each with its number.
pub(super) struct LeadersExec {
    pub(super) partition_by: Vec<Arc<dyn PhysicalExpr>>,
    pub(super) properties: Arc<PlanProperties>,
}

impl LeadersExec {
    /// `last` is the key of the row before the batch.
    fn leaders(&self, batch: &RecordBatch, last: &mut Vec<ArrayRef>) -> Result<RecordBatch> {
        let (keys, schema) = (evaluate(&self.partition_by, batch)?, self.schema());
        let Some(end) = batch.num_rows().checked_sub(1) else { return Ok(RecordBatch::new_empty(schema)) };
        let key_of = |row| Vec::from_iter(keys.iter().map(|values| values.slice(row, 1)));
        let goes_on = std::mem::replace(last, key_of(end)) == key_of(0);
        let starts =
            partition(&keys)?.ranges().into_iter().skip(goes_on.into()).map(|rows| rows.start as u32);
        let starts = UInt32Array::from_iter_values(starts);
        let one = ScalarValue::new_one(schema.field(batch.num_columns()).data_type());
        let mut columns = take_arrays(batch.columns(), &starts, None)?;
        columns.push(one.and_then(|one| one.to_array_of_size(starts.len())).lift()?);
        with_schema(&schema, columns, starts.len())
    }
}

impl Operator for LeadersExec {
    const NAME: &'static str = "LeadersExec";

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
        format!(
            "partition_by=[{}]",
            Vec::from_iter(self.partition_by.iter().map(ToString::to_string)).join(", ")
        )
    }

    fn execute(
        self: Arc<Self>,
        partition: usize,
        inputs: &[Plan],
        context: Arc<TaskContext>,
    ) -> Result<BatchStream> {
        let mut last = Vec::new();
        Ok(operator::run(&inputs[0], partition, context)?
            .map(move |batch| self.leaders(&batch?, &mut last))
            .boxed())
    }
}
