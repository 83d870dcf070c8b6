//! Reads one share of a scan.
//!
//! Each row group goes through the filters in turn. A filter reads only its own columns, and only the blocks in which
//! rows are left, so the columns that the query wants are decoded only where it has rows:
//!
//! ```text
//! SELECT url FROM hits WHERE status = 500 AND millis > 900
//!
//! block    status = 500   millis > 900   url
//! 0        no row         not read       not read
//! 1        3 rows         no row         not read
//! 2        7 rows         2 rows         read
//! ```
//!
//! Work on what is cached is done where the query runs. When a file has to be read, the reader moves to a blocking
//! thread and takes the same step again. No thread is held between steps, so a client that reads slowly costs none.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, SortOptions, filter_record_batch, sort_to_indices};
use datafusion::physical_plan::metrics::{Count, MetricBuilder};
use futures::{StreamExt, stream};
use quayside_catalog::Column;
use quayside_storage::{BLOCK_ROWS, Batches, Blocks, DeleteVectors, RowGroup, Survey, TabletScan};
use quayside_types::{Result, size};

use super::TabletScanExec;
use crate::backend::blocking;
use crate::operator::BatchStream;
use crate::output::with_schema;
use crate::scan::paths::{self, ScanColumn};
use crate::scan::prune::Pruning;
use crate::scan::row_filter::{self, RowFilter};

/// After reading this many rows, it hands on what it has and lets other tasks run.
const ROWS_BETWEEN_PAUSES: usize = 64 << 10;
/// A full batch of rows that are gathered from several blocks has about this much at most.
const MAX_GATHERED_BYTES: usize = 16 << 20;
/// A runtime filter that lets most rows through is left out for this many row groups.
const REST_OF_WEAK_FILTER: usize = 16;

/// A row group of a tablet in the share, or a whole tablet that must be folded.
#[derive(Clone, Copy)]
struct Part {
    tablet: usize,
    /// The rowset, and its row group.
    group: Option<(usize, usize)>,
    /// Its place in the survey.
    surveyed: usize,
}

/// Blocks of one row group on their way through the filters.
struct Candidates {
    group: RowGroup,
    blocks: Vec<usize>,
    /// The rows left in each. `None` is all.
    rows: Vec<Option<BooleanBuffer>>,
    /// How many filters they have been through.
    passed: usize,
}

/// What a runtime filter said when it was last asked.
#[derive(Default)]
struct RuntimeFilter {
    generation: u64,
    current: Option<RowFilter>,
    resting: usize,
}

struct Reader {
    scan: Arc<TabletScanExec>,
    partition: usize,
    parts: VecDeque<Part>,
    /// Of the columns that runtime filters read. It is made by the first step.
    survey: Option<(Vec<Column>, Survey)>,
    runtime_filters: Vec<RuntimeFilter>,
    /// Those of the latest tablet that needed any.
    vectors: Option<(usize, Arc<DeleteVectors>)>,
    candidates: VecDeque<Candidates>,
    folding: Option<Batches>,
    /// Blocks that have been through every filter, with the rows that passed.
    passed: VecDeque<(RecordBatch, Option<BooleanBuffer>)>,
    output: BatchCoalescer,
    rows_since_pause: usize,
    counts: Counts,
}

struct Counts {
    output_rows: Count,
    rows_read: Count,
    row_groups_skipped: Count,
    file_reads: Count,
}

/// A step that would have to read a file on a thread that must not wait. Nothing of it is lost.
struct WouldBlock;

type Step<T> = Result<Result<T, WouldBlock>>;

pub(super) fn share(scan: Arc<TabletScanExec>, partition: usize) -> Result<BatchStream> {
    let reader = Box::new(Reader::new(scan, partition));
    Ok(stream::try_unfold(reader, Reader::next_batch).boxed())
}

impl Reader {
    fn new(scan: Arc<TabletScanExec>, partition: usize) -> Self {
        let mut parts = VecDeque::new();
        for (tablet, read) in scan.shares[partition].iter().enumerate() {
            if read.needs_folding(&scan.def, scan.mode) {
                parts.push_back(Part { tablet, group: None, surveyed: 0 });
            } else {
                parts.extend(read.groups().map(|group| Part { tablet, group: Some(group), surveyed: 0 }));
            }
        }
        let counter = |name| MetricBuilder::new(&scan.metrics).counter(name, partition);
        let output = BatchCoalescer::new(row_filter::nullable(&scan.schema), BLOCK_ROWS);
        Self {
            partition,
            parts,
            survey: None,
            runtime_filters: scan.runtime_filters.iter().map(|_| RuntimeFilter::default()).collect(),
            vectors: None,
            candidates: VecDeque::new(),
            folding: None,
            passed: VecDeque::new(),
            output,
            rows_since_pause: 0,
            counts: Counts {
                output_rows: MetricBuilder::new(&scan.metrics).output_rows(partition),
                rows_read: counter("rows_read"),
                row_groups_skipped: counter("row_groups_skipped"),
                file_reads: counter("file_reads"),
            },
            scan,
        }
    }

    async fn next_batch(mut self: Box<Self>) -> Result<Option<(RecordBatch, Box<Self>)>> {
        loop {
            if let Some(batch) = self.output.next_completed_batch() {
                return self.give(batch);
            }
            if let Some((batch, rows)) = self.passed.pop_front() {
                let count = rows.as_ref().map_or(batch.num_rows(), BooleanBuffer::count_set_bits);
                let rows = rows.filter(|_| count < batch.num_rows()).map(BooleanArray::from);
                // Enough rows for a batch of their own are not copied again, nor are wide ones gathered.
                let stands_alone = count >= BLOCK_ROWS / 4
                    || size::of_batch(&batch) / batch.num_rows().max(1) * BLOCK_ROWS > MAX_GATHERED_BYTES;
                if stands_alone && !self.output.is_empty() {
                    self.passed.push_front((batch, rows.map(|rows| rows.into_parts().0)));
                    self.output.finish_buffered_batch()?;
                    continue;
                }
                match rows {
                    None if stands_alone => return self.give(batch),
                    Some(rows) if stands_alone => return self.give(filter_record_batch(&batch, &rows)?),
                    None => self.output.push_batch(batch)?,
                    Some(rows) => self.output.push_batch_with_filter(batch, &rows)?,
                }
                continue;
            }
            let has_ended = self.parts.is_empty() && self.candidates.is_empty() && self.folding.is_none();
            if has_ended && self.output.is_empty() {
                return Ok(None);
            }
            if has_ended || self.rows_since_pause >= ROWS_BETWEEN_PAUSES {
                // Only a sort's filter or a limit gains from rows that come early.
                if has_ended || self.stops_early() {
                    self.output.finish_buffered_batch()?;
                }
                self.rows_since_pause = 0;
                tokio::task::yield_now().await;
            } else if self.step(false)?.is_err() {
                self.counts.file_reads.add(1);
                self = blocking(move || self.step(true).map(|_| self)).await?;
            }
        }
    }

    fn give(self: Box<Self>, batch: RecordBatch) -> Result<Option<(RecordBatch, Box<Self>)>> {
        let (_, columns, rows) = batch.into_parts();
        self.counts.output_rows.add(rows);
        Ok(Some((with_schema(&self.scan.schema, columns, rows)?, self)))
    }

    fn stops_early(&self) -> bool {
        self.scan.has_limit || self.preference().is_some()
    }

    /// It counts only under a sort with a limit, which has a runtime filter.
    fn preference(&self) -> Option<(usize, bool)> {
        self.scan.preference.filter(|_| !self.scan.runtime_filters.is_empty())
    }

    fn tablet(&self, index: usize) -> &TabletScan {
        &self.scan.shares[self.partition][index]
    }

    fn step(&mut self, may_block: bool) -> Step<()> {
        quayside_watch::check()?;
        if self.folding.is_some() {
            return if may_block { self.fold().map(Ok) } else { Ok(Err(WouldBlock)) };
        }
        if self.survey.is_none() && !self.runtime_filters.is_empty() && self.parts.len() > 1 {
            if !may_block {
                return Ok(Err(WouldBlock));
            }
            self.make_survey()?;
        }
        if self.candidates.is_empty() {
            self.refresh_runtime_filters();
            if let Err(blocked) = self.open_next(may_block)? {
                return Ok(Err(blocked));
            }
        }
        let Some(mut candidates) = self.candidates.pop_front() else { return Ok(Ok(())) };
        let outcome = self.filter(&mut candidates, may_block)?;
        if outcome.is_err() {
            self.candidates.push_front(candidates);
        } else if !self.candidates.is_empty() {
            // The first block of a row group has gone ahead, so that the rest meet the filter that it sets.
            self.rows_since_pause = ROWS_BETWEEN_PAUSES;
        }
        Ok(outcome)
    }

    /// Also puts first the row groups whose values a sort wants first.
    fn make_survey(&mut self) -> Result<()> {
        let scan = Arc::clone(&self.scan);
        let sorted = self.preference().map(|(column, _)| scan.columns[column].clone());
        let tested =
            scan.runtime_filters.iter().flat_map(|filter| row_filter::columns_of(filter, &scan.columns));
        let columns = Vec::from_iter(sorted.into_iter().chain(tested).map(|column| column.stored));
        let (mut groups, folded): (Vec<Part>, Vec<Part>) =
            self.parts.iter().partition(|part| part.group.is_some());
        groups.iter_mut().zip(0..).for_each(|(part, place)| part.surveyed = place);
        let places = groups.iter().filter_map(|part| {
            part.group.map(|(rowset, group)| (&*self.tablet(part.tablet).rowsets[rowset], group))
        });
        let survey = scan.storage.survey(places, &columns)?;
        if let Some((_, descending)) = self.preference() {
            let best = if descending { &survey.columns[0].most } else { &survey.columns[0].least };
            if let Ok(order) =
                sort_to_indices(best, Some(SortOptions { descending, nulls_first: false }), None)
            {
                self.parts =
                    order.values().iter().map(|&place| groups[place as usize]).chain(folded).collect();
            }
        } else {
            let surveyed = self.parts.iter_mut().filter(|part| part.group.is_some());
            surveyed.zip(0..).for_each(|(part, place)| part.surveyed = place);
        }
        self.survey = Some((columns, survey));
        Ok(())
    }

    /// Takes up the filters that have changed, and drops the row groups that they rule out.
    fn refresh_runtime_filters(&mut self) {
        for (state, filter) in self.runtime_filters.iter_mut().zip(&self.scan.runtime_filters) {
            let generation = filter.snapshot_generation();
            if std::mem::replace(&mut state.generation, generation) == generation {
                continue;
            }
            let current = RowFilter::of_runtime(
                filter,
                &self.scan.columns,
                &self.scan.schema,
                self.scan.preference.is_some(),
            );
            state.current = current.as_ref().map(|[_, quick]| quick.clone());
            let (Some([current, _]), Some((columns, survey))) = (&current, &self.survey) else { continue };
            let pruning = Pruning::of(Arc::clone(&current.predicate), &current.schema);
            if let Some(Ok(keep)) = pruning.map(|pruning| pruning.keep_surveyed(survey, columns)) {
                let before = self.parts.len();
                self.parts.retain(|part| part.group.is_none() || keep[part.surveyed]);
                self.counts.row_groups_skipped.add(before - self.parts.len());
            }
        }
    }

    fn open_next(&mut self, may_block: bool) -> Step<()> {
        let (scan, Some(&part)) = (Arc::clone(&self.scan), self.parts.front()) else { return Ok(Ok(())) };
        let (tablet, storage) = (&scan.shares[self.partition][part.tablet], &scan.storage);
        let Some((index, group)) = part.group else {
            let tested = scan.filters.iter().flat_map(|filter| filter.columns.iter());
            let columns =
                Vec::from_iter(scan.columns.iter().chain(tested).map(|column| column.stored.clone()));
            self.folding = Some(storage.folded(&scan.def, tablet, &columns));
            self.parts.pop_front();
            return Ok(Ok(()));
        };
        let (rowsets, has_vectors) =
            (&tablet.rowsets, self.vectors.as_ref().is_some_and(|(of, _)| *of == part.tablet));
        if !has_vectors && DeleteVectors::are_needed(&scan.def, rowsets) {
            let vectors = if may_block {
                Some(storage.delete_vectors(&scan.def, rowsets)?)
            } else {
                storage.cached_delete_vectors(rowsets)
            };
            let Some(vectors) = vectors else { return Ok(Err(WouldBlock)) };
            self.vectors = Some((part.tablet, vectors));
        }
        let rowset = &rowsets[index];
        let group = if may_block {
            Some(storage.row_group(rowset, group)?)
        } else {
            storage.cached_row_group(rowset, group)
        };
        let Some(group) = group else { return Ok(Err(WouldBlock)) };
        let hidden = match &self.vectors {
            Some((of, vectors)) if *of == part.tablet => Some(vectors.of(index, scan.mode)),
            _ => rowset.deleted.as_ref(),
        };
        let mut blocks = Vec::from_iter(group.blocks());
        // Rows that are sorted by key, or were loaded as they happened, have their highest values last.
        if self.preference().is_some_and(|(_, descending)| descending) {
            blocks.reverse();
        }
        let goes_ahead = self.stops_early() && self.counts.rows_read.value() == 0;
        for blocks in <[_; 2]>::from(blocks.split_at(usize::from(goes_ahead)))
            .into_iter()
            .filter(|some| !some.is_empty())
        {
            let rows = blocks.iter().map(|&block| group.visible(block, hidden.map(AsRef::as_ref))).collect();
            self.candidates.push_back(Candidates {
                group: group.clone(),
                blocks: blocks.to_vec(),
                rows,
                passed: 0,
            });
        }
        let rows = blocks.iter().map(|&block| group.positions(block).len()).sum();
        self.counts.rows_read.add(rows);
        // A small row group takes as long as many rows do.
        self.rows_since_pause += rows.max(256);
        self.parts.pop_front();
        Ok(Ok(()))
    }

    fn read(
        &self,
        candidates: &Candidates,
        columns: &[ScanColumn],
        may_block: bool,
    ) -> Result<Option<Blocks>> {
        paths::read(&candidates.group, columns, &candidates.blocks, &self.scan.allowance, may_block)
    }

    /// Takes blocks through the filters that they have yet to pass, and reads the scan's columns of what is left.
    fn filter(&mut self, candidates: &mut Candidates, may_block: bool) -> Step<()> {
        let scan = Arc::clone(&self.scan);
        self.refresh_runtime_filters();
        while candidates.passed < scan.filters.len() + self.runtime_filters.len()
            && !candidates.blocks.is_empty()
        {
            let runtime = candidates.passed.checked_sub(scan.filters.len());
            let filter = match runtime.map(|index| &mut self.runtime_filters[index]) {
                None => Some(scan.filters[candidates.passed].clone()),
                Some(state) if state.resting == 0 => state.current.clone(),
                Some(state) => {
                    state.resting -= 1;
                    None
                }
            };
            if let Some(filter) = filter {
                let Some(read) = self.read(candidates, &filter.columns, may_block)? else {
                    return Ok(Err(WouldBlock));
                };
                let (before, after) = candidates.narrow(&filter, read, runtime.is_some())?;
                if let Some(index) = runtime.filter(|_| after * 2 > before && self.preference().is_none()) {
                    self.runtime_filters[index].resting = REST_OF_WEAK_FILTER;
                }
            }
            candidates.passed += 1;
        }
        let Some(read) = self.read(candidates, &scan.columns, may_block)? else { return Ok(Err(WouldBlock)) };
        for ((&block, rows), columns) in candidates.blocks.iter().zip(&mut candidates.rows).zip(read) {
            let batch = with_schema(&self.output.schema(), columns, candidates.group.positions(block).len())?;
            self.passed.push_back((batch, rows.take()));
        }
        Ok(Ok(()))
    }

    /// Takes the next rows of a tablet that is being folded. Their columns are the scan's, and then each filter's.
    fn fold(&mut self) -> Result<()> {
        let Some(batch) = self.folding.as_mut().and_then(Iterator::next).transpose()? else {
            self.folding = None;
            return Ok(());
        };
        let (count, mut rows) = (batch.num_rows(), None);
        let (wanted, mut tested) = batch.columns().split_at(self.scan.columns.len());
        for filter in &self.scan.filters {
            let columns;
            (columns, tested) = tested.split_at(filter.columns.len());
            rows = filter.narrow(columns.to_vec(), count, rows)?;
        }
        self.counts.rows_read.add(count);
        self.rows_since_pause += count;
        self.passed.push_back((with_schema(&self.output.schema(), wanted.to_vec(), count)?, rows));
        Ok(())
    }
}

impl Candidates {
    /// Returns how many rows there were before and after. A filter that is `optional` lets through a block that it
    /// fails on.
    fn narrow(&mut self, filter: &RowFilter, read: Blocks, optional: bool) -> Result<(usize, usize)> {
        let (blocks, rows) = (std::mem::take(&mut self.blocks), std::mem::take(&mut self.rows));
        let (mut before, mut after) = (0, 0);
        for ((block, rows), columns) in blocks.into_iter().zip(rows).zip(read) {
            let all = self.group.positions(block).len();
            let count =
                |rows: &Option<BooleanBuffer>| rows.as_ref().map_or(all, BooleanBuffer::count_set_bits);
            let passing = match filter.narrow(columns, all, rows.clone()) {
                Err(_) if optional => rows.clone(),
                passing => passing?,
            };
            let kept = count(&passing);
            (before, after) = (before + count(&rows), after + kept);
            if kept > 0 {
                self.blocks.push(block);
                self.rows.push(passing.filter(|_| kept < all));
            }
        }
        Ok((before, after))
    }
}
