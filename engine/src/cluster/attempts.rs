//! Each attempt at a load names its segments after itself, so that those of a lost one can be found and
//! deleted, however late a backend writes them.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use quayside_catalog::State;
use quayside_types::Result;
use tokio::sync::Notify;

use crate::backend::blocking;
use crate::core::Core;

/// The pauses between sweeps, from the last sign that there may be something to sweep. The last repeats.
const PAUSES: [u64; 4] = [1, 4, 55, 600];

pub(crate) struct Attempts {
    /// Differs at each start of the coordinator.
    pub(super) run: String,
    count: AtomicU64,
    lost: Mutex<HashSet<String>>,
    /// The attempts of earlier runs that the catalog named when this one began.
    inherited: HashSet<String>,
    suspicion: Notify,
}

/// It is lost if it is dropped without being kept.
pub(crate) struct Attempt {
    id: Option<String>,
    all: Arc<Attempts>,
}

fn attempt_of(segment: &str) -> Option<&str> {
    segment.split_once('_').map(|(attempt, _)| attempt).filter(|attempt| attempt.starts_with("attempt-"))
}

impl Attempts {
    pub(super) fn new(state: &State) -> Arc<Self> {
        let inherited = state
            .segments()
            .filter_map(|segment| attempt_of(&segment.file.name))
            .map(str::to_owned)
            .collect();
        Arc::new(Self {
            run: format!("attempt-{:016x}-", rand::random::<u64>()),
            count: 1.into(),
            lost: Mutex::default(),
            inherited,
            suspicion: Notify::new(),
        })
    }

    pub(crate) fn begin(self: &Arc<Self>) -> Attempt {
        Attempt {
            id: Some(format!("{}{}", self.run, self.count.fetch_add(1, Ordering::Relaxed))),
            all: Arc::clone(self),
        }
    }

    pub(super) fn sweep_soon(&self) {
        self.suspicion.notify_one();
    }

    fn is_lost(&self, segment: &str) -> bool {
        attempt_of(segment).is_some_and(|id| {
            if id.starts_with(&self.run) {
                self.lost.lock().contains(id)
            } else {
                !self.inherited.contains(id)
            }
        })
    }
}

impl Attempt {
    pub(crate) fn prefix(&self) -> String {
        format!("{}_", self.id.as_deref().unwrap_or_default())
    }

    /// From here on, each of its files lives as long as its segment's handle.
    pub(crate) fn keep(mut self) {
        self.id = None;
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            self.all.lost.lock().insert(id);
            self.all.sweep_soon();
        }
    }
}

async fn sweep(core: Arc<Core>, attempts: &Attempts) -> Result<()> {
    let store = Arc::clone(core.storage.store());
    let mut lost = blocking(move || store.list()).await?;
    lost.retain(|name| attempts.is_lost(name));
    if !lost.is_empty() {
        // A later leader's attempts would look lost too.
        core.catalog.fence().await?;
    }
    lost.iter().try_for_each(|name| core.storage.store().delete(name))
}

pub(super) fn start_sweeping(core: &Arc<Core>, attempts: &Arc<Attempts>) {
    let (weak, attempts) = (Arc::downgrade(core), Arc::clone(attempts));
    core.tasks.spawn(core.closing.clone().run_until_cancelled_owned(async move {
        let mut sweeps = 0;
        loop {
            let pause = Duration::from_secs(PAUSES[sweeps.min(PAUSES.len() - 1)]);
            if tokio::time::timeout(pause, attempts.suspicion.notified()).await.is_ok() {
                sweeps = 0;
                tokio::time::sleep(Duration::from_secs(PAUSES[0])).await;
            }
            let Some(core) = weak.upgrade() else { return };
            if let Err(error) = sweep(core, &attempts).await {
                tracing::warn!("cannot sweep the files of lost attempts: {error}");
            }
            sweeps += 1;
        }
    }));
}
