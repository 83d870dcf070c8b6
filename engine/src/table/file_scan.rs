//! Reads file splits. Each partition of the plan is one share of them, on one backend.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_tvf::{Decoded, File, Reader, Split};
use quayside_types::Result;

use crate::backend::{Backend, Backends};
use crate::load::{Account, Reading, Tally};
use crate::operator::{BatchStream, Operator, Plan};

/// How many of a share's splits EXPLAIN names.
const NAMED_SPLITS: usize = 5;

/// Turns decoded rows into the scan's output.
pub(crate) trait RowSink: Send + Sync + 'static {
    fn schema(&self) -> SchemaRef;
    fn describe(&self) -> String;
    fn accept(&self, rows: Decoded) -> Result<(RecordBatch, Tally)>;
}

pub(crate) struct Share {
    pub(crate) backend: Arc<Backend>,
    pub(crate) splits: Vec<Split>,
    rows: AtomicU64,
    pub(crate) bytes_read: AtomicU64,
    started: AtomicBool,
    pub(crate) finished: AtomicBool,
}

impl Share {
    pub(crate) fn bytes(&self) -> u64 {
        self.splits.iter().map(Split::bytes).sum()
    }
}

pub(crate) struct FileScan {
    reader: Arc<Reader>,
    sink: Arc<dyn RowSink>,
    account: Option<Arc<Account>>,
    pub(crate) shares: Vec<Share>,
    /// What was pushed down, for EXPLAIN.
    pub(crate) notes: String,
}

impl FileScan {
    pub(crate) fn new(
        backends: &Backends,
        files: &[File],
        shares: Vec<Vec<Split>>,
        reader: Arc<Reader>,
        sink: Arc<dyn RowSink>,
        account: Option<Arc<Account>>,
    ) -> Self {
        let share = |(partition, splits)| Share {
            backend: Arc::clone(backends.of_partition(partition)),
            splits,
            rows: 0.into(),
            bytes_read: 0.into(),
            started: false.into(),
            finished: false.into(),
        };
        let shares: Vec<Share> = shares.into_iter().enumerate().map(share).collect();
        if let Some(account) = &account {
            account.add_scan(files, shares.iter().map(|share| (share.backend.id, share.bytes())).collect());
        }
        Self { reader, sink, account, shares, notes: String::new() }
    }

    fn note(&self, share: usize, reading: &Reading, tally: Tally) -> Result<()> {
        self.shares[share].bytes_read.fetch_add(reading.bytes, Ordering::Relaxed);
        self.shares[share].rows.fetch_add(reading.rows, Ordering::Relaxed);
        let Some(account) = &self.account else { return tally.rejects.refuse() };
        account.add_reading(reading);
        account.add(tally)
    }
}

impl Operator for FileScan {
    const NAME: &'static str = "FileScanExec";

    fn schema(&self) -> SchemaRef {
        self.sink.schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(self.shares.len().max(1))
    }

    fn describe(&self) -> String {
        let mut text = format!("{}{}", self.sink.describe(), self.notes);
        for share in &self.shares {
            let names: Vec<String> =
                share.splits.iter().take(NAMED_SPLITS).map(ToString::to_string).collect();
            let more = if share.splits.len() > NAMED_SPLITS { ", ..." } else { "" };
            _ = write!(
                text,
                "\n        backend {}: splits={}, bytes={}",
                share.backend.id,
                share.splits.len(),
                share.bytes()
            );
            if share.started.load(Ordering::Relaxed) {
                _ = write!(
                    text,
                    ", rows_read={}, bytes_read={}",
                    share.rows.load(Ordering::Relaxed),
                    share.bytes_read.load(Ordering::Relaxed)
                );
            }
            _ = write!(text, " [{}{more}]", names.join(", "));
        }
        text
    }

    fn execute(self: Arc<Self>, partition: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let Some(share) = self.shares.get(partition) else { return Ok(stream::empty().boxed()) };
        share.started.store(true, Ordering::Relaxed);
        let (reader, ahead) = (Arc::clone(&self.reader), share.backend.slots);
        let pieces = stream::iter(share.splits.clone()).flat_map(move |split| reader.read_split(split));
        let (scan, ending) = (Arc::clone(&self), Arc::clone(&self));
        let decoded = pieces.map_ok(move |piece| {
            let scan = Arc::clone(&scan);
            async move {
                let backend = Arc::clone(&scan.shares[partition].backend);
                let decode = move || {
                    let (bytes, decoded) = (piece.bytes, piece.decode()?);
                    let reading = Reading {
                        file: decoded.place.file.clone(),
                        rows: (decoded.rows + decoded.malformed.len()) as u64,
                        bytes,
                    };
                    Ok((scan.sink.accept(decoded)?, reading))
                };
                backend.run(decode).await
            }
        });
        let batches = decoded.try_buffered(ahead).map(move |outcome| {
            let ((batch, tally), reading) = outcome?;
            self.note(partition, &reading, tally)?;
            Ok(batch)
        });
        let end = stream::poll_fn(move |_| {
            ending.shares[partition].finished.store(true, Ordering::Relaxed);
            std::task::Poll::Ready(None)
        });
        Ok(batches.chain(end).boxed())
    }
}
