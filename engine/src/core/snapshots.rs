//! The tables that connectors read in many requests, each held as it was when the read was planned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::Table;
use quayside_types::{Result, error};

/// A snapshot keeps files on disk, so one that no scan has used for this long is let go.
pub(crate) const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
/// One more lets go of the user's least recently used.
const MAX_FOR_USER: usize = 256;

struct Held {
    user: i64,
    table: Arc<Table>,
    used_at: i64,
}

pub(crate) struct Snapshots {
    /// Signs the plans that name them. Like them, it lasts until the server stops.
    pub(crate) key: ring::hmac::Key,
    held: Mutex<BTreeMap<u64, Held>>,
}

impl Snapshots {
    pub(super) fn new() -> Self {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &rand::random::<[u8; 32]>());
        Self { key, held: Mutex::default() }
    }

    pub(crate) fn hold(&self, user: i64, table: Arc<Table>, now: i64) -> u64 {
        let (mut held, id) = (self.held.lock(), rand::random());
        let own = Vec::from_iter(
            held.iter().filter(|(_, held)| held.user == user).map(|(id, held)| (held.used_at, *id)),
        );
        if let Some((_, oldest)) = own.iter().min().filter(|_| own.len() >= MAX_FOR_USER) {
            held.remove(oldest);
        }
        held.insert(id, Held { user, table, used_at: now });
        id
    }

    pub(crate) fn get(&self, id: u64, now: i64) -> Result<Arc<Table>> {
        let mut held = self.held.lock();
        let held = held
            .get_mut(&id)
            .ok_or_else(|| error!(Invalid, "the query plan has expired: start the read again"))?;
        held.used_at = now;
        Ok(Arc::clone(&held.table))
    }

    pub(crate) fn expire(&self, before: i64) {
        self.held.lock().retain(|_, held| held.used_at >= before);
    }
}
