//! The output of a task that writes files rather than giving rows: one column of reports, each as JSON.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use quayside_types::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{from_json, to_json};
use crate::output::with_schema;

static SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("report", DataType::LargeBinary, false)])));

pub(crate) fn schema() -> SchemaRef {
    Arc::clone(&SCHEMA)
}

pub(crate) fn to_batch(report: &impl Serialize) -> Result<RecordBatch> {
    with_schema(&SCHEMA, vec![Arc::new(LargeBinaryArray::from_iter_values([to_json(report)?]))], 1)
}

pub(crate) fn from_batch<T: DeserializeOwned>(batch: &RecordBatch) -> Result<Vec<T>> {
    batch.column(0).as_binary::<i64>().iter().flatten().map(from_json).collect()
}
