//! The sessions that have temporary tables or views. The catalog keeps those like any others, marked with their
//! owner, and maintenance drops the ones whose owner has gone, which after a restart is all of them.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use quayside_catalog::State;

#[derive(Default)]
pub(crate) struct Owners(Mutex<Vec<Weak<i64>>>);

impl Owners {
    /// The owner has gone once this is dropped.
    pub(crate) fn add(&self) -> Arc<i64> {
        let owner = Arc::new(rand::random());
        self.0.lock().push(Arc::downgrade(&owner));
        owner
    }

    /// Those that still have something in `state`.
    pub(crate) fn departed(&self, state: &State) -> Vec<i64> {
        let mut present = self.0.lock();
        present.retain(|owner| owner.strong_count() > 0);
        let of_tables = state.tables.values().filter_map(|table| table.owner);
        (of_tables.chain(state.views.values().filter_map(|view| view.owner)))
            .filter(|owner| !present.iter().filter_map(Weak::upgrade).any(|present| *present == *owner))
            .collect()
    }
}
