//! Bounds the memory of a merge, however many runs it has and however wide their rows are.
//!
//! Reading a run takes a row group's column chunks and a decoded block. Only as many runs as fit the merge's allowance
//! keep theirs in memory. Each of the others decodes its row group into a scratch file, and reads that back in small batches.

use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use quayside_catalog::{Column, Rowset};
use quayside_types::{Result, size};

use crate::{Batches, Storage};

/// A merge's allowance is a quarter of the cache's capacity, within these bounds.
const LEAST_BYTES: usize = 16 << 20;
const MOST_BYTES: usize = 256 << 20;
/// The batches of all runs together have about this much. A window of the merge copies them twice.
const WINDOW_BYTES: usize = 16 << 20;
const LEAST_BATCH_BYTES: usize = 32 << 10;

pub(crate) struct MergeMemory {
    storage: Arc<Storage>,
    columns: Arc<[Column]>,
    batch_bytes: usize,
    /// What is left of the allowance. `None` for one run, which gains nothing from a file.
    left: Option<AtomicUsize>,
}

/// A row group's part of the allowance.
struct Held(Arc<MergeMemory>, usize);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.left.iter().for_each(|left| _ = left.fetch_add(self.1, Relaxed));
    }
}

impl MergeMemory {
    pub(crate) fn new(storage: &Arc<Storage>, columns: Arc<[Column]>, runs: usize) -> Arc<Self> {
        let allowance = (storage.blocks().capacity() / 4).clamp(LEAST_BYTES, MOST_BYTES);
        Arc::new(Self {
            storage: Arc::clone(storage),
            columns,
            batch_bytes: (WINDOW_BYTES.min(allowance / 4) / runs.max(1)).max(LEAST_BATCH_BYTES),
            left: (runs > 1).then(|| allowance.into()),
        })
    }

    /// The rows of one run, given its row groups.
    pub(crate) fn read(self: &Arc<Self>, groups: Vec<(Arc<Rowset>, usize)>) -> Batches {
        let memory = Arc::clone(self);
        Box::new(groups.into_iter().flat_map(move |(rowset, group)| {
            memory.open(&rowset, group).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        }))
    }

    fn open(self: &Arc<Self>, rowset: &Arc<Rowset>, group: usize) -> Result<Batches> {
        let group = self.storage.row_group(rowset, group)?;
        let reading = group.reading_bytes(&self.columns);
        let mut blocks = group.stream(&self.columns)?.peekable();
        let decoded = blocks.peek().into_iter().flatten().map(|block| block.get_array_memory_size());
        let (bytes, most) = (reading + decoded.sum::<usize>(), self.batch_bytes);
        let batches = blocks.flat_map(move |block| -> Batches {
            match block {
                Ok(block) => Box::new(size::slices(block, most).map(Ok)),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        match self
            .left
            .as_ref()
            .map(|left| left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)))
        {
            Some(Ok(_)) => {
                let held = Held(Arc::clone(self), bytes);
                Ok(Box::new(batches.inspect(move |_| _ = &held)))
            }
            // It is no larger than what would be read back.
            Some(Err(_)) if bytes > 4 * most => self.spill(Box::new(batches)),
            _ => Ok(Box::new(batches)),
        }
    }

    fn spill(&self, batches: Batches) -> Result<Batches> {
        let mut batches = batches.peekable();
        let Some(schema) = batches.peek().into_iter().flatten().next().map(|first| first.schema()) else {
            return Ok(Box::new(batches));
        };
        let mut file = tempfile::tempfile_in(&self.storage.workspace.scratch)?;
        let mut writer = StreamWriter::try_new(BufWriter::new(&file), &schema)?;
        batches.try_for_each(|batch| writer.write(&batch?).map_err(disk_failure))?;
        writer.into_inner().map_err(disk_failure)?.into_inner().map_err(std::io::Error::from)?;
        file.rewind()?;
        let reader = StreamReader::try_new(BufReader::new(file), None).map_err(disk_failure)?;
        Ok(Box::new(reader.map(|batch| batch.map_err(disk_failure))))
    }
}

fn disk_failure(cause: arrow::error::ArrowError) -> quayside_types::Error {
    quayside_types::error!(Io, "a merge cannot use its scratch file: {cause}")
}
