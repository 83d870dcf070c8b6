use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use quayside_types::Result;

type Entry<V> = Arc<Mutex<Option<(Arc<V>, usize)>>>;

/// A cache of bounded size that computes each value once, however many threads ask at the same time.
///
/// Entries live in two generations. When the young one is full the old one is dropped, which evicts
/// whatever was not used in between.
pub(crate) struct Cache<K, V> {
    generation_bytes: usize,
    inner: Mutex<Generations<K, V>>,
}

struct Generations<K, V> {
    young: HashMap<K, Entry<V>>,
    old: HashMap<K, Entry<V>>,
    young_bytes: usize,
}

impl<K: Hash + Eq + Clone, V> Cache<K, V> {
    pub(crate) fn new(bytes: usize) -> Self {
        let inner = Generations { young: HashMap::new(), old: HashMap::new(), young_bytes: 0 };
        Self { generation_bytes: bytes / 2, inner: Mutex::new(inner) }
    }

    /// `compute` gives the value and its size in bytes.
    pub(crate) fn get(&self, key: &K, compute: impl FnOnce() -> Result<(V, usize)>) -> Result<Arc<V>> {
        let (entry, is_new) = {
            let Generations { young, old, .. } = &mut *self.inner.lock();
            match young.get(key) {
                Some(entry) => (Arc::clone(entry), false),
                None => (
                    Arc::clone(young.entry(key.clone()).or_insert(old.remove(key).unwrap_or_default())),
                    true,
                ),
            }
        };
        let (value, bytes) = match &mut *entry.lock() {
            Some(known) => known.clone(),
            empty => empty.insert(compute().map(|(value, bytes)| (Arc::new(value), bytes))?).clone(),
        };
        if is_new {
            let mut inner = self.inner.lock();
            inner.young_bytes += bytes + 256;
            if inner.young_bytes > self.generation_bytes {
                inner.old = std::mem::take(&mut inner.young);
                inner.young_bytes = 0;
            }
        }
        Ok(value)
    }
}
