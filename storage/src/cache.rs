//! Values that are costly to read or work out, and never change.

use std::hash::Hash;
use std::sync::Arc;

use quayside_types::Result;

/// What an entry takes beside its value.
const ENTRY_BYTES: usize = 256;

/// It is bounded in bytes, and computes each value once, however many threads ask at the same time.
pub(crate) struct Cache<K, V>(moka::sync::Cache<K, (Arc<V>, u32)>);

impl<K: Hash + Eq + Clone + Send + Sync + 'static, V: Send + Sync + 'static> Cache<K, V> {
    pub(crate) fn new(bytes: usize) -> Self {
        let builder = moka::sync::Cache::builder().eviction_policy(moka::policy::EvictionPolicy::lru());
        Self(builder.max_capacity(bytes as u64).weigher(|_, entry: &(_, u32)| entry.1).build())
    }

    pub(crate) fn peek(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key).map(|entry| entry.0)
    }

    pub(crate) fn remove(&self, key: &K) -> Option<Arc<V>> {
        self.0.remove(key).map(|entry| entry.0)
    }

    /// `compute` gives the value and its size in bytes.
    pub(crate) fn get(&self, key: &K, compute: impl FnOnce() -> Result<(V, usize)>) -> Result<Arc<V>> {
        let weighed = || {
            compute()
                .map(|(value, bytes)| (Arc::new(value), (bytes + ENTRY_BYTES).try_into().unwrap_or(u32::MAX)))
        };
        // Other statements may be waiting for the same value.
        let entry = quayside_watch::outside(|| self.0.try_get_with_by_ref(key, weighed));
        entry.map(|entry| entry.0).map_err(Arc::unwrap_or_clone)
    }
}
