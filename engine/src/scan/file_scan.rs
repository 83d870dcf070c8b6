//! Reads file splits. Each partition of the plan is one share of them, on one backend.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use futures::{StreamExt, stream};
use quayside_tvf::{Access, File, PackedShares, Piece, Reader, Split};
use quayside_types::{BackendId, Result, bail};
use serde::{Deserialize, Serialize};

use super::prune::Pruning;
use crate::backend::{Backend, Backends, Placement};
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::counters::{LoadCounters, ScanProgress};
use crate::pipeline::decode::map_in_order;
use crate::pipeline::sink::{PackedSink, RowSink};
use crate::pipeline::table_write::TableWrite;
use crate::wire::expression::PackedExpr;

/// How many of a share's splits EXPLAIN names.
const NAMED_SPLITS: usize = 5;

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedFileScan {
    reader: Reader,
    pruning: Option<PackedExpr>,
    sink: PackedSink,
    shares: PackedShares,
}

pub(crate) struct Share {
    backend: Arc<Backend>,
    /// That backend's id, or that of the process which took the share over.
    runner: AtomicI64,
    pub(crate) splits: Vec<Split>,
    rows: AtomicU64,
    pub(crate) bytes_read: AtomicU64,
    started: AtomicBool,
    pub(crate) finished: AtomicBool,
}

impl Share {
    pub(crate) fn runner(&self) -> BackendId {
        BackendId(self.runner.load(Ordering::Relaxed))
    }

    /// For a new attempt, elsewhere.
    pub(crate) fn hand_to(&self, runner: BackendId) {
        self.runner.store(runner.0, Ordering::Relaxed);
        self.rows.store(0, Ordering::Relaxed);
        self.bytes_read.store(0, Ordering::Relaxed);
        self.started.store(true, Ordering::Relaxed);
        self.finished.store(false, Ordering::Relaxed);
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.splits.iter().map(Split::bytes).sum()
    }
}

pub(crate) struct FileScan {
    reader: Arc<Reader>,
    sink: Arc<dyn RowSink>,
    pub(crate) counters: Option<Arc<LoadCounters>>,
    pub(super) pruning: Option<Pruning>,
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
        counters: Option<Arc<LoadCounters>>,
    ) -> Self {
        let share = |(partition, splits)| Share {
            backend: Arc::clone(backends.of_partition(partition)),
            runner: backends.of_partition(partition).id.0.into(),
            splits,
            rows: 0.into(),
            bytes_read: 0.into(),
            started: false.into(),
            finished: false.into(),
        };
        let shares: Vec<Share> = shares.into_iter().enumerate().map(share).collect();
        if let Some(counters) = &counters {
            counters.add_scan(files, shares.iter().map(|share| (share.backend.id, share.bytes())).collect());
        }
        Self { reader, sink, counters, pruning: None, shares, notes: String::new() }
    }

    pub(crate) fn note(&self, reading: ScanProgress) {
        let share = &self.shares[reading.share];
        share.bytes_read.fetch_add(reading.bytes, Ordering::Relaxed);
        share.rows.fetch_add(reading.rows, Ordering::Relaxed);
        if let Some(counters) = &self.counters {
            counters.add_progress(reading);
        }
    }

    /// The scan with only every `count`th share, from this one on. The other partitions stay, and are empty.
    pub(crate) fn part(&self, first: usize, count: usize) -> Self {
        let splits = |(at, share): (usize, &Share)| {
            if at % count == first { share.splits.clone() } else { Vec::new() }
        };
        let backends = Backends {
            local: self.shares.iter().map(|share| Arc::clone(&share.backend)).collect(),
            remote: None,
        };
        let shares = self.shares.iter().enumerate().map(splits).collect();
        Self {
            pruning: self.pruning.clone(),
            ..Self::new(&backends, &[], shares, Arc::clone(&self.reader), Arc::clone(&self.sink), None)
        }
    }

    pub(crate) fn pack(&self) -> Result<PackedFileScan> {
        Ok(PackedFileScan {
            shares: PackedShares::new(self.shares.iter().map(|share| &share.splits[..]))?,
            reader: Reader::clone(&self.reader),
            pruning: self.pruning.as_ref().map(Pruning::pack).transpose()?,
            sink: self.sink.pack()?,
        })
    }

    pub(crate) fn unpack(
        PackedFileScan { mut reader, pruning, sink, shares }: PackedFileScan,
        backends: &Backends,
        access: &Access,
        write: Option<&TableWrite>,
    ) -> Result<Self> {
        reader.pruner =
            pruning.map(|pruning| Pruning::unpack(&pruning)).transpose()?.flatten().map(Pruning::into_pruner);
        let reader = Arc::new(reader);
        let sink: Arc<dyn RowSink> = match (sink, write) {
            (PackedSink::Mapper(mapper), Some(write)) => Arc::new(mapper.unpack(&write.target)?),
            (PackedSink::Mapper(_), None) => bail!(Internal, "a query's plan has a load's mapper"),
            (PackedSink::Projection(projection), _) => projection.unpack(&reader)?,
        };
        let counters = write.map(|write| Arc::clone(&write.counters));
        Ok(Self::new(backends, &[], shares.open(access)?, reader, sink, counters))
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
                share.runner(),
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
        let reader = Arc::clone(&self.reader);
        let pieces = stream::iter(share.splits.clone()).flat_map(move |split| reader.read_split(split));
        let scan = Arc::clone(&self);
        let decode = move |piece: Piece| {
            let bytes = piece.bytes;
            let mut decoded = piece.decode()?;
            scan.note(ScanProgress {
                share: partition,
                file: decoded.place.file.clone(),
                rows: (decoded.rows + decoded.malformed.len() + decoded.blank_rows) as u64,
                bytes,
                usage: decoded.usage.take(),
            });
            scan.sink.accept(decoded)
        };
        let batches = map_in_order(
            pieces,
            Placement::On(Arc::clone(&share.backend)),
            self.counters.clone(),
            |_| false,
            decode,
        );
        let end = stream::poll_fn(move |_| {
            self.shares[partition].finished.store(true, Ordering::Relaxed);
            std::task::Poll::Ready(None)
        });
        Ok(batches.chain(end).boxed())
    }
}
