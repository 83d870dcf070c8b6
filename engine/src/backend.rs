//! Backends: executors with their own task slots, among which the CPU work of loads is shared.

use std::sync::Arc;

use quayside_functions::Lift;
use quayside_types::{BackendId, Result, error};
use quayside_watch::{inherit, inherit_blocking, threads};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use crate::settings::{DEFAULT_GROUP, Settings, cores};

const FIRST_ID: i64 = 1;
#[derive(Debug)]
pub(crate) struct Backend {
    pub(crate) id: BackendId,
    pub(crate) compute_group: String,
    pub(crate) slots: usize,
    free: Arc<Semaphore>,
    /// As many again, so that a load never waits for a slot that a query holds.
    free_for_queries: Arc<Semaphore>,
}

impl Backend {
    pub(crate) fn busy_slots(&self) -> usize {
        (2 * self.slots - self.free.available_permits() - self.free_for_queries.available_permits())
            .min(self.slots)
    }

    /// Runs blocking work off the async runtime, once a slot is free. A panic fails only this work.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.spawn(work).await.lift()?
    }

    /// In a task of its own. The semaphore hands slots to waiters in turn, so one whose caller has stopped
    /// polling it, as a writer does while it awaits a flush, would keep its slot from that flush.
    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> AbortOnDropHandle<Result<T>> {
        let free = if threads::is_query_thread() { &self.free_for_queries } else { &self.free };
        let (free, id) = (Arc::clone(free), self.id);
        AbortOnDropHandle::new(tokio::spawn(inherit(async move {
            let slot =
                free.acquire_owned().await.map_err(|_| error!(Internal, "backend {id} has stopped"))?;
            blocking(move || {
                let _slot = slot;
                work()
            })
            .await
        })))
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(inherit_blocking(work)).await.lift()?
}

/// Where a statement's work can run.
#[derive(Clone)]
pub(crate) struct Backends {
    /// In this process. Never empty.
    pub(crate) local: Vec<Arc<Backend>>,
    pub(crate) remote: Option<RemoteBackends>,
}

/// The backend processes of a compute group.
#[derive(Clone)]
pub(crate) struct RemoteBackends {
    pub(crate) group: String,
    pub(crate) count: usize,
}

impl Backends {
    pub(crate) fn new(settings: &Settings) -> Self {
        let others = settings.compute_groups.iter().map(|(name, count)| (name.as_str(), *count));
        let groups = [(DEFAULT_GROUP, settings.backends)].into_iter().chain(others);
        // More slots than cores, because a flush holds its slot while it waits for the disk.
        let slots = (2 * cores()).div_ceil(settings.backends as usize).max(2);
        let backend = |(id, group): (i64, &str)| {
            Arc::new(Backend {
                id: BackendId(id),
                compute_group: group.to_owned(),
                slots,
                free: Arc::new(Semaphore::new(slots)),
                free_for_queries: Arc::new(Semaphore::new(slots)),
            })
        };
        Self {
            remote: None,
            local: (FIRST_ID..)
                .zip(groups.flat_map(|(name, count)| std::iter::repeat_n(name, count as usize)))
                .map(backend)
                .collect(),
        }
    }

    pub(crate) fn in_group(&self, name: &str) -> Result<Self> {
        let members: Vec<_> =
            self.local.iter().filter(|backend| backend.compute_group == name).cloned().collect();
        (!members.is_empty())
            .then_some(Self { local: members, remote: None })
            .ok_or_else(|| error!(Invalid, "Unknown compute group '{name}'"))
    }

    /// How many shares a scan of files is worth splitting into. A backend process is taken to be as large as this one.
    pub(crate) fn width(&self) -> usize {
        self.local.len() * self.remote.as_ref().map_or(1, |remote| remote.count)
    }

    /// The backend that runs this partition of a plan.
    pub(crate) fn of_partition(&self, partition: usize) -> &Arc<Backend> {
        &self.local[partition % self.local.len()]
    }

    pub(crate) fn least_busy(&self) -> &Arc<Backend> {
        self.local.iter().min_by_key(|backend| backend.busy_slots()).unwrap_or(&self.local[0])
    }
}

/// Where the work on one stream of rows runs.
#[derive(Clone)]
pub(crate) enum Placement {
    /// For one of many streams, such as a partition of a plan.
    On(Arc<Backend>),
    /// For a lone stream, which may use every core.
    LeastBusy(Backends),
}

impl Placement {
    /// The backend for the next piece of work.
    pub(crate) fn backend(&self) -> &Arc<Backend> {
        match self {
            Self::On(backend) => backend,
            Self::LeastBusy(backends) => backends.least_busy(),
        }
    }

    /// How many pieces are worth decoding at once.
    pub(crate) fn slots(&self) -> usize {
        match self {
            Self::On(backend) => backend.slots,
            Self::LeastBusy(_) => 2 * cores(),
        }
    }
}
