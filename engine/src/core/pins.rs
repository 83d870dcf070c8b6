//! A transaction that has deleted rows by their position keeps compaction from moving them, but not for ever.
//! If they do move, its COMMIT fails with a conflict.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quayside_types::TableId;
use tokio::time::Instant;

/// Until when a transaction's pins hold.
pub(crate) type Lease = Arc<Mutex<Instant>>;

#[derive(Default)]
pub(crate) struct Pins(Mutex<Vec<(Weak<TableId>, Lease)>>);

impl Pins {
    /// The pin lasts while `table` has a clone.
    pub(crate) fn add(&self, table: &Arc<TableId>, lease: &Lease) {
        self.0.lock().push((Arc::downgrade(table), Arc::clone(lease)));
    }

    pub(crate) fn hold(&self, table: TableId) -> bool {
        let mut pins = self.0.lock();
        pins.retain(|(pin, _)| pin.strong_count() > 0);
        pins.iter().any(|(pin, lease)| {
            pin.upgrade().is_some_and(|pinned| *pinned == table) && Instant::now() < *lease.lock()
        })
    }
}
