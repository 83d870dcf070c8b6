use arrow::array::{ArrayRef, UInt64Array};

/// What is known of one column in each of several row groups or partitions. A NULL entry is unknown.
#[derive(Clone)]
pub struct ColumnStats {
    pub least: ArrayRef,
    pub most: ArrayRef,
    pub nulls: UInt64Array,
}
