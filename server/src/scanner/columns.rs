//! A scan's columns, in the types that every version of the connectors reads.

use std::sync::Arc;

use quayside::datafusion::arrow::array::RecordBatch;
use quayside::datafusion::arrow::ipc::writer::StreamWriter;
use quayside::{ColumnType, Heading, Result, Zone};
use quayside_tvf::Portable;
use quayside_tvf::thrift::Value;
use quayside_types::convert::convert;
use quayside_types::parse::Options;

use super::Batch;

pub(super) struct Columns {
    headings: Vec<Heading>,
    sent: Portable,
}

/// Its number in Doris's `TPrimitiveType`. The types that travel as text are VARCHAR.
fn primitive_type(of: &ColumnType) -> i32 {
    match of {
        ColumnType::Boolean => 2,
        ColumnType::TinyInt => 3,
        ColumnType::SmallInt => 4,
        ColumnType::Int => 5,
        ColumnType::BigInt => 6,
        ColumnType::Float => 7,
        ColumnType::Double => 8,
        ColumnType::Varbinary => 11,
        ColumnType::LargeInt => 14,
        ColumnType::Array(_) => 20,
        ColumnType::Map(..) => 21,
        ColumnType::Struct(_) => 22,
        ColumnType::Date => 26,
        ColumnType::DateTime(_) | ColumnType::TimestampTz(_) => 27,
        ColumnType::Decimal(..) => 31,
        _ => 15,
    }
}

impl Columns {
    pub(super) fn new(headings: &[Heading]) -> Self {
        // Some connectors would move a timestamp without a zone into that of their JVM. As on other ports, a sketch is NULL.
        let sent = |Heading { name, column_type }: &Heading| match column_type {
            of if of.is_sketch() || matches!(of, ColumnType::DateTime(_)) => {
                (name.clone(), ColumnType::String)
            }
            of => (name.clone(), of.clone()),
        };
        Self { headings: headings.to_vec(), sent: Portable(headings.iter().map(sent).collect()) }
    }

    pub(super) fn describe(&self) -> Value {
        let column = |Heading { name, column_type }: &Heading| {
            Value::Struct(vec![(1, name.as_str().into()), (2, Value::I32(primitive_type(column_type)))])
        };
        Value::List(self.headings.iter().map(column).collect())
    }

    pub(super) fn encode(&self, batch: &RecordBatch, most_rows: usize) -> Result<Vec<Batch>> {
        let mut columns = Vec::new();
        for (Heading { name, column_type }, values) in self.headings.iter().zip(batch.columns()) {
            let values = match column_type {
                ColumnType::DateTime(_) => {
                    convert(values, column_type, &ColumnType::String, Options::cast(Zone::UTC))?.array
                }
                of if of.is_sketch() => quayside::datafusion::arrow::array::new_null_array(
                    &ColumnType::String.arrow(),
                    values.len(),
                ),
                _ => Arc::clone(values),
            };
            columns.push((name, values));
        }
        let batch = self.sent.convert(&RecordBatch::try_from_iter(columns)?)?;
        let slice = |start: usize| {
            let rows = most_rows.min(batch.num_rows() - start);
            let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
            writer.write(&batch.slice(start, rows))?;
            Ok((rows as i64, writer.into_inner()?.into()))
        };
        (0..batch.num_rows()).step_by(most_rows).map(slice).collect()
    }
}
