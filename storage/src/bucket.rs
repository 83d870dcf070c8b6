//! The hash that picks a row's bucket. It is part of the stored format: changing it moves keys.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal256Type, Int64Type};
use quayside_types::convert::exact_values;
use quayside_types::{ColumnType, Result};

/// Each row's hash. Its bucket is that modulo the partition's bucket count.
pub(crate) fn hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u32>> {
    let mut states = vec![0_u64; rows];
    for column in columns {
        match column.data_type() {
            DataType::Utf8 => absorb(&mut states, column.as_string::<i32>().iter(), |text| {
                crc32fast::hash(text.as_bytes()).into()
            }),
            DataType::FixedSizeBinary(_) => {
                absorb(&mut states, column.as_fixed_size_binary().iter(), |bytes| {
                    crc32fast::hash(bytes).into()
                });
            }
            wide if ColumnType::of_arrow(wide).is_wide() => {
                absorb(&mut states, column.as_primitive::<Decimal256Type>().iter(), |value| {
                    crc32fast::hash(&value.to_le_bytes()).into()
                });
            }
            DataType::Decimal128(..) | DataType::Decimal256(..) => {
                absorb(&mut states, exact_values(column)?.iter(), |value| {
                    value as u64 ^ (value >> 64) as u64
                });
            }
            _ => absorb(
                &mut states,
                cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().iter(),
                |value| value as u64,
            ),
        }
    }
    Ok(states.into_iter().map(|state| (state >> 32) as u32).collect())
}

fn absorb<T>(states: &mut [u64], values: impl Iterator<Item = Option<T>>, word: impl Fn(T) -> u64) {
    for (state, value) in states.iter_mut().zip(values) {
        let mixed = (*state ^ value.map_or(0, &word)).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *state = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93);
    }
}

/// The bucket of each row of the hash columns.
pub fn buckets(columns: &[ArrayRef], count: u32) -> Result<Vec<u32>> {
    let rows = columns.first().map_or(0, |column| column.len());
    Ok(hashes(columns, rows)?.into_iter().map(|hash| hash % count).collect())
}
