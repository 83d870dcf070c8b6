//! Chooses each column's encoding for one row group, from its first rows.
//!
//! The library would try a dictionary on every column. That is wasted on values that do not repeat, and integers that
//! lie close together are smaller and quicker as deltas.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use arrow::row::{RowConverter, SortField};
use parquet::basic::Encoding;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use quayside_types::{Result, error};

use super::ParquetLayout;

const SAMPLE_ROWS: usize = 2048;
/// Fewer values say too little about the rest.
const LEAST_VALUES: usize = SAMPLE_ROWS / 2;

pub(super) fn sample(batches: &[RecordBatch]) -> Result<RecordBatch> {
    let longest = batches.iter().take(16).max_by_key(|batch| batch.num_rows().min(SAMPLE_ROWS));
    let batch = longest.ok_or_else(|| error!(Internal, "a row group has no rows"))?;
    Ok(batch.slice(0, batch.num_rows().min(SAMPLE_ROWS)))
}

pub(super) fn suited_to(sample: &RecordBatch, layout: &ParquetLayout) -> Result<WriterProperties> {
    let mut properties = layout.properties.clone().into_builder();
    for (field, values) in sample.schema_ref().fields().iter().zip(sample.columns()) {
        let count = values.len() - values.logical_null_count();
        if count < LEAST_VALUES || values.data_type().is_nested() {
            continue;
        }
        let distinct = count_distinct(values)?;
        // Drawn at random, so few repeats mean more than 30,000 values.
        let seldom_repeats = distinct > count - count / 32;
        let suits_deltas = layout.allows_deltas
            && integers(values)?.is_some_and(|(integers, width)| {
                let other_bits = if seldom_repeats { width * 3 / 4 } else { distinct.ilog2() };
                delta_bits(&integers) < other_bits
            });
        let path = ColumnPath::new(vec![field.name().clone()]);
        if seldom_repeats || suits_deltas {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
        }
        if suits_deltas {
            properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
        }
    }
    Ok(properties.build())
}

fn count_distinct(values: &ArrayRef) -> Result<usize> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    Ok(rows.iter().collect::<HashSet<_, foldhash::fast::RandomState>>().len())
}

/// If Parquet stores the values as integers, those and their width in bits.
fn integers(values: &ArrayRef) -> Result<Option<(Vec<i128>, u32)>> {
    let width = match values.data_type() {
        DataType::Int32 | DataType::Date32 | DataType::Decimal128(2..=9, _) => 32,
        DataType::Int64 | DataType::Timestamp(..) | DataType::Decimal128(10..=18, _) => 64,
        _ => return Ok(None),
    };
    let integers = match values.as_primitive_opt::<Decimal128Type>() {
        Some(decimals) => decimals.iter().flatten().collect(),
        None => cast(values, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .map(i128::from)
            .collect(),
    };
    Ok(Some((integers, width)))
}

/// The bits that each value takes as a delta, at most.
fn delta_bits(integers: &[i128]) -> u32 {
    let deltas = integers.windows(2).map(|pair| pair[1] - pair[0]);
    let spread = deltas.clone().max().unwrap_or(0) - deltas.min().unwrap_or(0);
    i128::BITS - spread.leading_zeros()
}
