//! An open data directory: its catalog, segments, settings, memory, clock and locks. It knows nothing of loads or sessions.

pub(crate) mod admission;
pub(crate) mod memory;
pub(crate) mod merges;
pub(crate) mod metrics;
pub(crate) mod pins;
mod query_pool;
pub(crate) mod snapshots;
pub(crate) mod temporary;

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::execution::{SessionState, SessionStateBuilder};
use parking_lot::{Mutex, RwLock};
use quayside_catalog::{Catalog, Clock, Log};
use quayside_functions::Lift;
use quayside_storage::{BlockCache, SegmentStore, Storage, Workspace};
use quayside_types::{Error, Result, TableId, Zone, bail};
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::admission::Admission;
use self::memory::MemoryBudget;
use self::merges::Merges;
use self::metrics::Metrics;
use self::pins::Pins;
use self::query_pool::QueryPool;
use crate::backend::Backends;
use crate::leadership::{self, Candidate, Standby};
use crate::settings::Settings;
use crate::{directory, segments};

/// Where clients reach a server.
#[derive(Clone, Debug)]
pub struct Address {
    pub scheme: &'static str,
    pub host: String,
    pub http_port: u16,
    pub mysql_port: u16,
    pub flight_port: Option<u16>,
}

pub(crate) enum TableLock {
    Shared { _guard: OwnedRwLockReadGuard<()> },
    Sole { _guard: OwnedRwLockWriteGuard<()> },
}

pub(crate) struct Core {
    pub(crate) directory: PathBuf,
    /// A private folder for short-lived files.
    pub(crate) scratch: PathBuf,
    pub(crate) clock: Clock,
    pub(crate) catalog: Catalog,
    pub(crate) storage: Arc<Storage>,
    pub(crate) backends: Backends,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) metrics: Metrics,
    pub(crate) settings: RwLock<Arc<Settings>>,
    /// DataFusion's state, for statements that bring no context of their own.
    pub(crate) state: SessionState,
    task_context: OnceLock<Arc<TaskContext>>,
    /// Each request whose body is loading holds a clone.
    loading: Arc<()>,
    pub(crate) admission: Admission,
    pub(crate) pins: Pins,
    pub(crate) snapshots: snapshots::Snapshots,
    pub(crate) temporary_owners: temporary::Owners,
    table_locks: Mutex<HashMap<TableId, Arc<tokio::sync::RwLock<()>>>>,
    pub(crate) merges: Merges,
    pub(crate) last_housekeeping: AtomicI64,
    pub(crate) closing: CancellationToken,
    /// The background tasks, which closing waits for.
    pub(crate) tasks: TaskTracker,
    pub(crate) started_at: i64,
    pub(crate) address: OnceLock<Address>,
    /// Last, so that the directory stays locked until all else has closed.
    _lock: File,
}

impl Core {
    /// Locks the directory, and recovers from the last run. It blocks.
    pub(crate) fn open(
        directory: &Path,
        settings: Settings,
        store: Option<Arc<dyn SegmentStore>>,
        clock: Clock,
        standby: Option<Standby>,
    ) -> Result<Self> {
        if !(1..=1024).contains(&settings.backends) {
            bail!(Invalid, "backends must be from 1 to 1024");
        }
        let lock = directory::lock(directory)?;
        let directory = directory.canonicalize()?;
        directory::prepare(&directory)?;
        directory::empty_scratch(&directory)?;
        if let Some(root) = &settings.user_files_secure_path {
            let root = root.canonicalize().map_err(|error| {
                Error::from(error).about(format_args!("user_files_secure_path {}", root.display()))
            })?;
            if directory.starts_with(&root) {
                bail!(Invalid, "user_files_secure_path must not contain the data directory");
            }
        }
        let log = leadership::log(&directory, &settings)?;
        if log.is_some() && store.is_some() {
            bail!(Invalid, "storage_uri cannot be used with a store of your own");
        }
        if log.is_none() && standby.is_some() {
            bail!(Invalid, "a standby needs storage_uri, since it follows the catalog's log there");
        }
        let workspace = workspace(&settings, directory.join(directory::SCRATCH));
        let store = store.map_or_else(|| segments::open(&directory, &settings, log.as_ref()), Ok)?;
        let storage = Storage::new(store, &workspace);
        let open_catalog = &|log: Option<&Arc<Log>>| {
            Catalog::open(
                &directory.join(directory::CATALOG_FILE),
                Duration::from_secs(settings.label_keep_max_second),
                settings.max_load_history,
                storage.reclaim(),
                &clock,
                log,
            )
        };
        let catalog = match &log {
            Some(log) => {
                Candidate { directory: &directory, storage: &storage, log, standby, open_catalog }.lead()?
            }
            None => open_catalog(None).and_then(|catalog| storage.recover(&catalog).map(|()| catalog))?,
        };
        directory::sync(&directory)?;

        let (memory, runtime) = share_memory(&settings, &workspace)?;
        let state = SessionStateBuilder::new().with_runtime_env(runtime).with_default_features().build();
        Ok(Self {
            directory,
            scratch: workspace.scratch,
            catalog,
            storage,
            backends: Backends::new(&settings),
            memory,
            merges: Merges::new(&settings),
            admission: Admission::new(&settings),
            metrics: Metrics::default(),
            settings: RwLock::new(Arc::new(settings)),
            state: quayside_dialect::with_workarounds(state),
            task_context: OnceLock::new(),
            loading: Arc::default(),
            pins: Pins::default(),
            snapshots: snapshots::Snapshots::new(),
            temporary_owners: Default::default(),
            table_locks: Mutex::default(),
            last_housekeeping: AtomicI64::new(0),
            closing: CancellationToken::new(),
            tasks: TaskTracker::new(),
            started_at: clock.now(),
            clock,
            address: OnceLock::new(),
            _lock: lock,
        })
    }

    /// That of `state`. Making one copies the list of functions.
    pub(crate) fn task_context(&self) -> Arc<TaskContext> {
        Arc::clone(self.task_context.get_or_init(|| self.state.task_ctx()))
    }

    /// For sessions, and for loads that name none. SET GLOBAL comes before the setting.
    pub(crate) fn time_zone(&self) -> Zone {
        let global = self.catalog.state().globals.get("time_zone").and_then(|name| Zone::parse(name).ok());
        global.unwrap_or_else(|| self.settings().time_zone)
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.read())
    }

    /// Counts a load for as long as the result is held.
    pub(crate) fn admit_load(&self) -> Result<Arc<()>> {
        let (ticket, most) = (Arc::clone(&self.loading), self.settings().max_concurrent_loads);
        if Arc::strong_count(&ticket) as u64 - 1 > most {
            bail!(
                Limit,
                "{most} loads are running already: send this one again later, or raise max_concurrent_loads"
            );
        }
        Ok(ticket)
    }

    /// Writers that read the table before they commit take its lock as `sole`. Other commits share it.
    pub(crate) async fn lock_table(&self, table: TableId, sole: bool) -> TableLock {
        let lock = {
            let mut locks = self.table_locks.lock();
            locks.retain(|_, lock| Arc::strong_count(lock) > 1);
            Arc::clone(locks.entry(table).or_default())
        };
        if sole {
            TableLock::Sole { _guard: lock.write_owned().await }
        } else {
            TableLock::Shared { _guard: lock.read_owned().await }
        }
    }

    /// Where a user can read the rejected rows of this log.
    pub(crate) fn error_log_url(&self, name: &str) -> String {
        match self.address.get() {
            Some(Address { scheme, host, http_port, .. }) => {
                format!("{scheme}://{host}:{http_port}/api/_load_error_log?file={name}")
            }
            None => name.to_owned(),
        }
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

pub(crate) fn workspace(settings: &Settings, scratch: PathBuf) -> Workspace {
    Workspace { blocks: BlockCache::new(settings.mem_limit as usize / 2), scratch }
}

/// Divides `mem_limit` between the memtables of loads, and queries.
pub(crate) fn share_memory(
    settings: &Settings,
    workspace: &Workspace,
) -> Result<(Arc<MemoryBudget>, Arc<RuntimeEnv>)> {
    let for_loads = settings.mem_limit as usize / 8;
    let pool = Arc::new(QueryPool::new(settings.mem_limit as usize - for_loads, &workspace.blocks));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).with_temp_file_path(&workspace.scratch);
    Ok((Arc::new(MemoryBudget::new(for_loads)), runtime.build_arc().lift()?))
}
