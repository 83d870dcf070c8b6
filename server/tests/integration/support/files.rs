//! Files of the rows `(id, name)`, where the name is `n` and the id.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use quayside::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use quayside::datafusion::parquet::arrow::ArrowWriter;
use quayside::datafusion::parquet::file::properties::WriterProperties;

pub(crate) const TABLE: &str =
    "CREATE TABLE t (id BIGINT, name VARCHAR(20)) DISTRIBUTED BY HASH(id) BUCKETS 2";
pub(crate) const TOTALS: &str =
    "SELECT count(*), sum(id), count(*) FILTER (WHERE name = concat('n', id)) FROM t";

/// What [`TOTALS`] gives for the ids below `count`.
pub(crate) fn totals(count: i64) -> String {
    format!("{count}|{}|{count}", count * (count - 1) / 2)
}

pub(crate) fn csv(ids: Range<i64>) -> String {
    ids.map(|id| format!("{id}\tn{id}\n")).collect()
}

pub(crate) fn batch(ids: Range<i64>, names: [&str; 2]) -> RecordBatch {
    let texts: ArrayRef = Arc::new(StringArray::from_iter_values(ids.clone().map(|id| format!("n{id}"))));
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(ids));
    RecordBatch::try_from_iter(names.into_iter().zip([numbers, texts])).unwrap()
}

/// In row groups of 1,000 rows.
pub(crate) fn parquet(ids: Range<i64>) -> Vec<u8> {
    let batch = batch(ids, ["id", "name"]);
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1000)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

/// In stripes of 1,000 rows.
pub(crate) fn orc(batch: &RecordBatch) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = orc_rust::ArrowWriterBuilder::new(&mut bytes, batch.schema()).try_build().unwrap();
    for start in (0..batch.num_rows()).step_by(1000) {
        writer.write(&batch.slice(start, 1000.min(batch.num_rows() - start))).unwrap();
        writer.flush_stripe().unwrap();
    }
    writer.close().unwrap();
    bytes
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A file that `tests/samples/make.py` wrote.
pub(crate) fn sample(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/samples/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
