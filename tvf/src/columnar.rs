//! Formats that carry their own types: Parquet, ORC, Arrow and Avro. Fields are found by name.

mod avro;
mod claims;
mod ipc;
mod orc;
mod parquet;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::datatypes::Schema;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use quayside_types::exact::convert;
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, excerpt, parse};

use crate::decoded::{MAX_VALUE_TEXT, Origin};
use crate::matching::Matching;
use crate::{BadValue, Context, Decoded, Piece, Place, Reader, Record};

pub(crate) use self::avro::{read as read_avro, schema as avro_schema};
pub use self::ipc::batches as arrow_batches;
pub(crate) use self::ipc::{read as read_arrow, schema as arrow_schema};
pub(crate) use self::orc::{ORC_EPOCH, read as read_orc, schema as orc_schema};
pub(crate) use self::parquet::{read as read_parquet, schema as parquet_schema};

const BATCH_ROWS: usize = 8192;

/// Which of a file's columns are read, and which field each one feeds.
struct Projection {
    reader: Arc<Reader>,
    place: Arc<Place>,
    /// The file's columns that are read, in its order.
    columns: Vec<usize>,
    /// For each field, its position in a batch of those columns.
    positions: Vec<Option<usize>>,
    /// The file's columns that no field is named after.
    unused: Vec<String>,
}

fn names_of(schema: &Schema) -> Vec<&str> {
    schema.fields().iter().map(|field| field.name().as_str()).collect()
}

/// The values of a field that the file lacks.
fn defaults(field: &crate::Field, of: &ColumnType, rows: usize) -> Result<ArrayRef> {
    if field.default.is_none() {
        return Ok(new_null_array(&of.arrow(), rows));
    }
    let default = parse::literal(field.default.as_deref(), of)?;
    Ok(arrow::compute::take(&default, &UInt32Array::from_value(0, rows), None)?)
}

impl Projection {
    fn new(reader: &Arc<Reader>, matching: Matching, file: String) -> Arc<Self> {
        let Matching { positions: matched, unused } = matching;
        let needed = || {
            matched
                .iter()
                .zip(&reader.fields)
                .map(|(column, field)| column.filter(|_| field.column_type.is_some()))
        };
        let mut columns: Vec<usize> = needed().flatten().collect();
        columns.sort_unstable();
        columns.dedup();
        let positions = needed().map(|column| columns.binary_search(&column?).ok()).collect();
        Arc::new(Self {
            reader: Arc::clone(reader),
            place: Arc::new(Place { file, counts_rows: true, ..Place::default() }),
            columns,
            positions,
            unused,
        })
    }

    fn by_name(reader: &Arc<Reader>, schema: &Schema, file: String) -> Result<Arc<Self>> {
        Ok(Self::new(reader, reader.match_by_name(&names_of(schema))?, file))
    }

    fn by_name_or_position(reader: &Arc<Reader>, schema: &Schema, file: String) -> Result<Arc<Self>> {
        let names = names_of(schema);
        let matching = match reader.match_optional_names(&names)? {
            Some(matching) => matching,
            None if names.len() == reader.fields.len() => Matching::by_position(names.len()),
            None => bail!(
                Invalid,
                "Column count mismatch: expected {}, but the Arrow stream has {}. To go by name and drop the fields that have no column, set unknown_fields to ignore",
                reader.fields.len(),
                names.len()
            ),
        };
        Ok(Self::new(reader, matching, file))
    }

    fn piece(self: &Arc<Self>, batch: RecordBatch, first_row: u64, bytes: u64) -> Piece {
        let rows = Rows { projection: Arc::clone(self), batch, first_row };
        Piece { bytes, decode: Box::new(move || rows.decode()) }
    }
}

struct Rows {
    projection: Arc<Projection>,
    batch: RecordBatch,
    first_row: u64,
}

impl Rows {
    fn decode(self) -> Result<Decoded> {
        let Projection { reader, positions, place, unused, .. } = &*self.projection;
        let rows = self.batch.num_rows();
        let conversion = parse::Options { members_by_name: true, ..reader.conversion };
        let (mut columns, mut bad_values) = (Vec::new(), Vec::new());
        for (index, (field, position)) in reader.fields.iter().zip(positions).enumerate() {
            columns.push(match (&field.column_type, *position) {
                (None, _) => None,
                (Some(target), None) => Some(defaults(field, target, rows)?),
                (Some(target), Some(position)) => {
                    let values = self.batch.column(position);
                    let converted =
                        convert(values, &ColumnType::of_file(values.data_type()), target, conversion)
                            .map_err(|error| error.about(format_args!("column {}", field.name)))?;
                    bad_values.extend(converted.faults.iter().map(|fault| BadValue {
                        row: fault.row,
                        field: index,
                        problem: fault.problem,
                        value: excerpt(self.value(position, fault.row).as_bytes(), MAX_VALUE_TEXT),
                    }));
                    Some(converted.array)
                }
            });
        }
        Ok(Decoded {
            columns,
            rows,
            malformed: Vec::new(),
            blank_rows: 0,
            bad_values,
            place: Arc::clone(place),
            usage: reader.usage(true, unused, |field| positions[field].is_some()).filter(|_| rows > 0),
            origin: Box::new(self),
        })
    }

    fn value(&self, column: usize, row: usize) -> String {
        let value = self.batch.column(column).slice(row, 1);
        let source = ColumnType::of_file(value.data_type());
        let text = convert(&value, &source, &ColumnType::String, self.projection.reader.conversion).ok();
        match text.and_then(|text| Formatter::new(&text.array, &ColumnType::String).ok()?.text(0)) {
            Some(text) => text,
            None if value.is_null(0) => "\\N".to_owned(),
            // Such as a year past 9999, or bytes that are not UTF-8.
            None => ArrayFormatter::try_new(&value, &FormatOptions::new())
                .and_then(|formatter| formatter.value(0).try_to_string())
                .unwrap_or_else(|_| "(unprintable)".to_owned()),
        }
    }
}

impl Origin for Rows {
    fn line(&self, row: usize) -> u64 {
        self.first_row + row as u64 + 1
    }

    fn record(&self, row: usize) -> Record {
        Record::of_values((0..self.batch.num_columns()).map(|column| self.value(column, row)))
    }

    fn position(&self, _: usize, _: usize) -> Option<usize> {
        None
    }

    fn context(&self, rows: &[usize]) -> Result<Context> {
        let Projection { reader, positions, .. } = &*self.projection;
        let mut columns = Vec::new();
        for (field, position) in reader.fields.iter().zip(positions) {
            let values = match (*position, &field.column_type) {
                (Some(position), _) => Arc::clone(self.batch.column(position)),
                // A replay asks for every listed field, and cannot tell one that the file lacked from one not kept.
                (None, Some(of)) if reader.fields_are_listed => defaults(field, of, self.batch.num_rows())?,
                (None, _) => continue,
            };
            columns.push((field.name.as_str(), values));
        }
        Context::of_rows(columns.iter().map(|(name, values)| (*name, values)), rows)
    }

    fn states(&self, _row: usize, field: usize) -> bool {
        self.projection.positions.get(field).is_none_or(Option::is_some)
    }
}

/// `batch` has the fields that the first reading needed, under their names.
pub(crate) fn read_again(reader: &Arc<Reader>, batch: RecordBatch) -> Result<Piece> {
    let names = names_of(batch.schema_ref());
    let matching = reader.match_names(&names);
    reader.check_unused(&matching.unused)?;
    let mut missing = reader
        .fields
        .iter()
        .zip(&matching.positions)
        .filter(|(field, column)| field.column_type.is_some() && column.is_none());
    if let (Some((field, _)), true) = (missing.next(), reader.fields_are_listed) {
        bail!(
            Invalid,
            "the rejected rows have no field {}, only {}",
            field.name,
            excerpt(names.join(", ").as_bytes(), 1000)
        );
    }
    let projection = Projection::new(reader, matching, String::new());
    Ok(projection.piece(batch.project(&projection.columns)?, 0, 0))
}
