//! The memory of queries, which the cache of decoded columns borrows while they do not need it.
//!
//! DataFusion's operators copy what they have reserved without asking, as when a join puts its batches together or a
//! grouping gives its results. So each reserved byte counts twice.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use quayside_storage::BlockCache;
use quayside_watch::backstop::MARGIN;

pub(super) struct QueryPool {
    queries: FairSpillPool,
    limit: usize,
    cache: Arc<BlockCache>,
}

impl QueryPool {
    pub(super) fn new(limit: usize, cache: &Arc<BlockCache>) -> Self {
        Self {
            queries: FairSpillPool::new(limit.min((limit + MARGIN / 2) / 2)),
            limit,
            cache: Arc::clone(cache),
        }
    }

    fn fit_cache(&self) {
        self.cache.fit_into(self.limit.saturating_sub(2 * self.queries.reserved()));
    }
}

impl MemoryPool for QueryPool {
    fn name(&self) -> &str {
        self.queries.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.queries.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.queries.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.queries.grow(reservation, additional);
        self.fit_cache();
    }

    fn shrink(&self, reservation: &MemoryReservation, shrink: usize) {
        self.queries.shrink(reservation, shrink);
        self.fit_cache();
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.queries.try_grow(reservation, additional).inspect(|()| self.fit_cache())
    }

    fn reserved(&self) -> usize {
        self.queries.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.queries.memory_limit()
    }
}

impl fmt::Display for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.queries, f)
    }
}

impl fmt::Debug for QueryPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.queries, f)
    }
}
