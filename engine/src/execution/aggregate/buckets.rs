//! Divides rows by the hash of their key, and hands the buckets from an aggregate's first step to its last.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::UInt32Array;
use datafusion::arrow::compute::{BatchCoalescer, take_record_batch};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use quayside_functions::Lift;
use quayside_types::Result;

use super::groups::{Grouping, Piece};

const BUCKETS: usize = 128;
/// Each bucket has an unfinished batch, so they are smaller than usual.
const BATCH_ROWS: usize = 2048;

/// All the pieces that have some keys.
pub(super) type Bucket = Vec<Piece>;

/// One thread's rows and states, by bucket.
pub(super) struct Buckets {
    grouping: Arc<Grouping>,
    seed: u64,
    /// Each is empty until it is needed.
    rows: Vec<BatchCoalescer>,
    states: Vec<BatchCoalescer>,
    pub(super) bytes: usize,
}

impl Buckets {
    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.states.is_empty()
    }

    pub(super) fn add(&mut self, piece: &Piece) -> Result<()> {
        let (batch, open) = match piece {
            Piece::Rows(batch) => (batch, &mut self.rows),
            Piece::States(batch) => (batch, &mut self.states),
        };
        open.resize_with(BUCKETS, || BatchCoalescer::new(batch.schema(), BATCH_ROWS));
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(
            &batch.columns()[..self.grouping.keys],
            &RandomState::with_seed(self.seed),
            &mut hashes,
        )
        .lift()?;
        let bucket =
            |hash: &u64| (hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())) as usize;
        // A counting sort. Each bucket's place starts at its first row, and ends past its last.
        let (mut places, mut order, mut total) = ([0; BUCKETS], vec![0; hashes.len()], 0);
        hashes.iter().for_each(|hash| places[bucket(hash)] += 1);
        places.iter_mut().for_each(|place| total += std::mem::replace(place, total));
        for (row, hash) in (0..).zip(&hashes) {
            let place = &mut places[bucket(hash)];
            order[*place] = row;
            *place += 1;
        }
        let (sorted, mut start) = (take_record_batch(batch, &UInt32Array::from(order))?, 0);
        self.bytes += sorted.get_array_memory_size();
        for (open, end) in open.iter_mut().zip(places) {
            if end > start {
                open.push_batch(sorted.slice(start, end - start))?;
            }
            start = end;
        }
        Ok(())
    }

    /// Leaves it empty.
    pub(super) fn take(&mut self) -> Result<Vec<Bucket>> {
        let mut buckets = Vec::from_iter((0..BUCKETS).map(|_| Bucket::new()));
        for (open, piece) in [(&mut self.states, Piece::States as fn(_) -> _), (&mut self.rows, Piece::Rows)]
        {
            for (bucket, mut open) in buckets.iter_mut().zip(std::mem::take(open)) {
                open.finish_buffered_batch()?;
                bucket.extend(std::iter::from_fn(|| open.next_completed_batch()).map(piece));
            }
        }
        self.bytes = 0;
        Ok(buckets)
    }
}

/// What the threads of one aggregate share.
pub(super) struct Exchange {
    pub(super) grouping: Arc<Grouping>,
    seed: u64,
    /// `None` once it has been abandoned.
    held: Mutex<Option<Held>>,
}

#[derive(Default)]
struct Held {
    buckets: Vec<Bucket>,
    /// From threads that had too few groups to divide.
    undivided: Vec<Piece>,
    memory: Vec<MemoryReservation>,
}

impl Exchange {
    pub(super) fn new(grouping: &Arc<Grouping>) -> Self {
        let seed = std::hash::RandomState::new().hash_one(0);
        Self { grouping: Arc::clone(grouping), seed, held: Mutex::new(Some(Held::default())) }
    }

    pub(super) fn buckets(&self) -> Buckets {
        Buckets {
            grouping: Arc::clone(&self.grouping),
            seed: self.seed,
            rows: Vec::new(),
            states: Vec::new(),
            bytes: 0,
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.held.lock().is_none()
    }

    /// Gives back all that it holds, and takes no more.
    pub(super) fn abandon(&self) -> Vec<Bucket> {
        self.held
            .lock()
            .take()
            .map_or(Vec::new(), |held| held.buckets.into_iter().chain([held.undivided]).collect())
    }

    /// Takes a thread's last pieces, with their memory. If it has been abandoned, it leaves them where they are.
    pub(super) fn deposit(
        &self,
        buckets: &mut Vec<Bucket>,
        undivided: &mut Vec<Piece>,
        memory: &mut MemoryReservation,
    ) {
        if let Some(held) = &mut *self.held.lock() {
            held.add(std::mem::take(buckets));
            held.undivided.append(undivided);
            held.memory.push(memory.take());
        }
    }

    /// For when every thread has made its deposit.
    pub(super) fn next_bucket(&self) -> Result<Option<Bucket>> {
        let Some(held) = &mut *self.held.lock() else { return Ok(None) };
        let undivided = std::mem::take(&mut held.undivided);
        if held.buckets.is_empty() {
            held.memory.clear();
            return Ok((!undivided.is_empty()).then_some(undivided));
        }
        if !undivided.is_empty() {
            let mut divided = self.buckets();
            undivided.iter().try_for_each(|piece| divided.add(piece))?;
            held.add(divided.take()?);
        }
        held.memory.iter().for_each(|memory| memory.shrink(memory.size() / held.buckets.len()));
        Ok(held.buckets.pop())
    }
}

impl Held {
    fn add(&mut self, buckets: Vec<Bucket>) {
        self.buckets.resize_with(self.buckets.len().max(buckets.len()), Bucket::new);
        self.buckets.iter_mut().zip(buckets).for_each(|(held, more)| held.extend(more));
    }
}
