//! How many bytes the values of an array take, whatever larger buffers they lie in.

use std::ops::Range;

use arrow::array::{Array, AsArray, OffsetSizeTrait, RecordBatch, make_array};
use arrow::datatypes::DataType;

pub fn of_array(array: &dyn Array) -> usize {
    of_rows(array, 0..array.len())
}

pub fn of_batch(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| of_array(column)).sum()
}

pub fn of_rows(array: &dyn Array, rows: Range<usize>) -> usize {
    fn span<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
        offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
    }
    let count = rows.len();
    let of_views = |views: &[u128]| views[rows.clone()].iter().map(|view| *view as u32 as usize + 16).sum();
    let of_items = |items: &dyn Array, span| 4 * count + of_rows(items, span);
    match array.data_type() {
        DataType::Utf8 => 4 * count + span(array.as_string::<i32>().value_offsets(), &rows).len(),
        DataType::Binary => 4 * count + span(array.as_binary::<i32>().value_offsets(), &rows).len(),
        DataType::LargeUtf8 => 8 * count + span(array.as_string::<i64>().value_offsets(), &rows).len(),
        DataType::LargeBinary => 8 * count + span(array.as_binary::<i64>().value_offsets(), &rows).len(),
        DataType::Utf8View => of_views(array.as_string_view().views()),
        DataType::BinaryView => of_views(array.as_binary_view().views()),
        DataType::List(_) => {
            of_items(array.as_list::<i32>().values(), span(array.as_list::<i32>().value_offsets(), &rows))
        }
        DataType::LargeList(_) => {
            of_items(array.as_list::<i64>().values(), span(array.as_list::<i64>().value_offsets(), &rows))
        }
        DataType::Map(..) => of_items(array.as_map().entries(), span(array.as_map().value_offsets(), &rows)),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|member| of_rows(member, rows.clone())).sum()
        }
        // As large as they may be once decoded.
        DataType::Dictionary(..) => count * widest(array.as_any_dictionary().values()),
        DataType::RunEndEncoded(..) => count * widest(&make_array(array.to_data().child_data()[1].clone())),
        DataType::Boolean | DataType::Null => count,
        other => {
            count
                * other
                    .primitive_width()
                    .unwrap_or_else(|| array.get_buffer_memory_size() / array.len().max(1))
        }
    }
}

/// The bytes of the largest value.
pub fn widest(array: &dyn Array) -> usize {
    match array.as_string_opt::<i32>().map(|texts| texts.value_offsets()) {
        Some(offsets) => offsets.windows(2).map(|ends| ends[1] - ends[0]).fold(0, i32::max) as usize,
        None => (array.data_type().primitive_width())
            .unwrap_or_else(|| (0..array.len()).map(|row| of_rows(array, row..row + 1)).max().unwrap_or(0)),
    }
}

/// Cuts `0..count` into runs of rows that each have about `most` bytes, or else one row. `bytes` measures a run.
pub fn runs(
    count: usize,
    most: usize,
    bytes: impl Fn(Range<usize>) -> usize,
) -> impl Iterator<Item = Range<usize>> {
    let (mut start, mut guess) = (0, count);
    std::iter::from_fn(move || {
        let mut rows = (start < count).then_some(start..count.min(start + guess))?;
        while rows.len() > 1
            && let size = bytes(rows.clone())
            && size > most
        {
            rows.end = start + (rows.len() / size.div_ceil(most)).max(1);
        }
        (start, guess) = (rows.end, 2 * rows.len());
        Some(rows)
    })
}

/// The batch in slices of about `most` bytes.
pub fn slices(batch: RecordBatch, most: usize) -> impl Iterator<Item = RecordBatch> {
    let columns = batch.columns().to_vec();
    let bytes = move |rows: Range<usize>| columns.iter().map(|column| of_rows(column, rows.clone())).sum();
    runs(batch.num_rows(), most, bytes).map(move |rows| batch.slice(rows.start, rows.len()))
}
