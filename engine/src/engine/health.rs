//! Whether the engine can do its work now.

use std::time::Duration;

use quayside_types::{Result, bail, error};

use super::Engine;
use crate::backend::blocking;

/// How long a catalog that answers may take. It has to finish the commits before this one first.
const PATIENCE: Duration = Duration::from_secs(5);

/// How busy a healthy engine is.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Health {
    pub running_queries: usize,
    pub queued_queries: usize,
}

impl Engine {
    /// Fails unless a load could commit now.
    pub async fn health(&self) -> Result<Health> {
        let core = &self.services.core;
        if core.closing.is_cancelled() {
            bail!(Cancelled, "the server is stopping");
        }
        let round_trip = async { blocking(|| Ok(())).await.and(core.catalog.ping().await) };
        tokio::time::timeout(PATIENCE, round_trip)
            .await
            .map_err(|_| error!(Timeout, "the catalog has not answered for {} s", PATIENCE.as_secs()))??;
        Ok(Health { running_queries: core.admission.running(), queued_queries: core.admission.waiting() })
    }
}
