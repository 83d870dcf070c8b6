//! What has happened since the start, in numbers that only go up.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The upper bounds of a histogram's buckets, in seconds.
pub(crate) const BOUNDS: [f64; 14] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1., 5., 30., 300., f64::INFINITY];

#[derive(Default)]
pub(crate) struct Histogram {
    /// Each time is in the first bucket that it fits, and no other.
    pub(crate) buckets: [Counter; BOUNDS.len()],
    pub(crate) micros: Counter,
}

impl Histogram {
    pub(crate) fn add(&self, time: Duration) {
        self.buckets[BOUNDS.partition_point(|bound| *bound < time.as_secs_f64())].add(1);
        self.micros.add(time.as_micros() as u64);
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub(crate) statement_time: Histogram,
    pub(crate) stream_load_time: Histogram,
    pub(crate) commit_time: Histogram,
    pub(crate) statements: Counter,
    pub(crate) failed_statements: Counter,
    pub(crate) stream_loads: Counter,
    pub(crate) failed_stream_loads: Counter,
    pub(crate) stream_load_bytes: Counter,
    pub(crate) read_rows: std::sync::Arc<Counter>,
    pub(crate) commits: Counter,
    pub(crate) committed_rows: Counter,
    pub(crate) compactions: Counter,
}
