//! The form in which rows wait in a transaction, or in a group and its log: the table's columns, then each row's
//! tablet as its partition's id times [`MAX_BUCKETS`] plus its bucket. A [`Slot`] means something to one load only.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Int64Type, UInt32Type};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, stream};
use quayside_catalog::TableDef;
use quayside_storage::{Destination, MAX_BUCKETS, Slot};
use quayside_types::{PartitionId, Result, TableId};

use super::TxnManager;
use super::written::Written;
use crate::backend::{Backends, Placement};
use crate::pipeline::target::Effect;
use crate::pipeline::writer::{WriteResources, Writer};

fn replace_last(batch: &RecordBatch, last: ArrayRef) -> Result<RecordBatch> {
    quayside_storage::batch([&batch.columns()[..batch.num_columns() - 1], &[last]].concat(), batch.num_rows())
}

/// Also gives the partitions that get rows. `None` if one of them does not exist yet.
pub(super) fn with_tablets(
    routed: &[RecordBatch],
    destinations: &[Destination],
) -> Result<Option<(Vec<RecordBatch>, HashSet<PartitionId>)>> {
    let (mut batches, mut partitions) = (Vec::new(), HashSet::new());
    for batch in routed {
        let mut tablets = Vec::with_capacity(batch.num_rows());
        for slot in batch.column(batch.num_columns() - 1).as_primitive::<UInt32Type>().values() {
            let Destination::Existing(partition) = destinations[Slot(*slot).destination()] else {
                return Ok(None);
            };
            partitions.insert(partition);
            tablets.push(partition.0 * i64::from(MAX_BUCKETS) + Slot(*slot).bucket() as i64);
        }
        batches.push(replace_last(batch, Arc::new(Int64Array::from(tablets)))?);
    }
    Ok(Some((batches, partitions)))
}

/// Writes the rows as an append.
pub(super) async fn write(
    txns: &TxnManager,
    table: TableId,
    def: Arc<TableDef>,
    backends: Backends,
    batches: Vec<RecordBatch>,
) -> Result<Written> {
    let (routed, destinations) = with_slots(batches)?;
    let writer = Writer {
        resources: WriteResources::of(&txns.core),
        def: Arc::clone(&def),
        counters: txns.counters(0.0),
        placement: Placement::LeastBusy(backends),
    };
    let runs = writer.write(stream::iter(routed).map(Ok)).await?;
    let erasures = Default::default();
    Ok(Written {
        table,
        def,
        effect: Effect::Append,
        destinations,
        runs,
        created: None,
        erasures,
        is_rewrite: false,
    })
}

pub(super) fn size(batches: &[RecordBatch]) -> usize {
    batches.iter().map(RecordBatch::get_array_memory_size).sum()
}

fn with_slots(batches: Vec<RecordBatch>) -> Result<(Vec<RecordBatch>, Vec<Destination>)> {
    let (mut routed, mut destinations, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
    for batch in batches {
        let slot = |tablet: &i64| {
            let (partition, bucket) =
                (tablet / i64::from(MAX_BUCKETS), (tablet % i64::from(MAX_BUCKETS)) as u32);
            let number = numbers.entry(partition).or_insert_with(|| {
                destinations.push(Destination::Existing(PartitionId(partition)));
                destinations.len() as u32 - 1
            });
            *number * MAX_BUCKETS + bucket
        };
        let tablets = batch.column(batch.num_columns() - 1).as_primitive::<Int64Type>().values();
        routed.push(replace_last(&batch, Arc::new(UInt32Array::from_iter_values(tablets.iter().map(slot))))?);
    }
    Ok((routed, destinations))
}

/// `batches` must not be empty.
pub(super) fn encode(batches: &[RecordBatch]) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(Vec::new(), &batches[0].schema())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    let mut bytes = writer.into_inner()?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Vec<RecordBatch>> {
    let (stream, _) = (bytes.split_last_chunk())
        .filter(|(stream, checksum)| crc32fast::hash(stream).to_le_bytes() == **checksum)
        .ok_or_else(|| quayside_types::error!(Corrupt, "the group commit log in catalog.db is damaged"))?;
    Ok(StreamReader::try_new(stream, None)?.collect::<Result<_, _>>()?)
}
