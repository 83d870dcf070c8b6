//! An open data directory.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use parking_lot::{Mutex, RwLock};
use quayside_catalog::Catalog;
use quayside_storage::{LocalStore, SegmentStore, Storage};
use quayside_tvf::Access;
use quayside_types::{Error, Result, TableId, bail};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::backend::{Backends, blocking};
use crate::error::Lift;
use crate::functions::{self, Env};
use crate::jobs::{self, Jobs};
use crate::load::group::{self, Groups};
use crate::load::multi::MultiLoads;
use crate::load::routine::{self, Routines};
use crate::load::two_phase::{self, TwoPhase};
use crate::load::{ErrorLogs, History, MemoryBudget};
use crate::session::Session;
use crate::table::{CATALOG, Databases};
use crate::{Settings, maintenance};

/// A data directory, open in this process alone. Cloning it is cheap.
#[derive(Clone)]
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) catalog: Catalog,
    pub(crate) storage: Arc<Storage>,
    pub(crate) backends: Backends,
    pub(crate) memory: Arc<MemoryBudget>,
    pub(crate) error_logs: Arc<ErrorLogs>,
    pub(crate) access: Access,
    pub(crate) jobs: Jobs,
    pub(crate) groups: Groups,
    pub(crate) two_phase: TwoPhase,
    pub(crate) multi_loads: MultiLoads,
    pub(crate) routines: Routines,
    pub(crate) history: History,
    /// Tables whose rows must stay where they are, for as long as each pin lives.
    pins: Mutex<Vec<Weak<TableId>>>,
    pub(crate) settings: RwLock<Arc<Settings>>,
    /// For sessions that bring no context of their own.
    pub(crate) state: SessionState,
    /// Writers that read the table before they commit hold its lock alone. Other commits share it.
    table_locks: Mutex<HashMap<TableId, Arc<tokio::sync::RwLock<()>>>>,
    /// Held while compacting, so that two compactions never do the same work.
    pub(crate) compacting: tokio::sync::Mutex<()>,
    pub(crate) committed: Arc<Notify>,
    pub(crate) last_housekeeping: AtomicI64,
    pub(crate) closing: CancellationToken,
    pub(crate) tasks: TaskTracker,
    pub(crate) started_at: i64,
    pub(crate) http_port: OnceLock<u16>,
    /// Last, so that the directory stays locked until all else has closed.
    _lock: File,
}

impl Shared {
    pub(crate) fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.read())
    }

    pub(crate) fn table_lock(&self, table: TableId) -> Arc<tokio::sync::RwLock<()>> {
        let mut locks = self.table_locks.lock();
        locks.retain(|_, lock| Arc::strong_count(lock) > 1);
        Arc::clone(locks.entry(table).or_default())
    }

    pub(crate) fn pin_rows(&self, pin: &Arc<TableId>) {
        self.pins.lock().push(Arc::downgrade(pin));
    }

    pub(crate) fn has_pinned_rows(&self, table: TableId) -> bool {
        let mut pins = self.pins.lock();
        pins.retain(|pin| pin.strong_count() > 0);
        pins.iter().any(|pin| pin.upgrade().is_some_and(|pinned| *pinned == table))
    }

    /// Where a user can read the rejected rows of this log.
    pub(crate) fn error_log_url(&self, name: &str) -> String {
        match self.http_port.get() {
            Some(port) => format!("http://127.0.0.1:{port}/api/_load_error_log?file={name}"),
            None => self.error_logs.folder.join(name).display().to_string(),
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

fn lock_directory(directory: &Path) -> Result<File> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(directory)?;
    let lock = File::options().create(true).append(true).open(directory.join("LOCK"))?;
    // A process that was just told to stop needs a moment to let go.
    for _ in 0..100 {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    bail!(Conflict, "another Quayside has it open; stop that one, or connect to it")
}

fn reset_scratch(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir(folder)?)
}

fn open(directory: PathBuf, settings: Settings, store: Option<Arc<dyn SegmentStore>>) -> Result<Shared> {
    if !(1..=1024).contains(&settings.backends) {
        bail!(Invalid, "backends must be from 1 to 1024");
    }
    let lock = lock_directory(&directory)?;
    let directory = directory.canonicalize()?;
    let store = store
        .map_or_else(|| LocalStore::open(directory.join("segments")).map(|store| Arc::new(store) as _), Ok)?;
    let storage = Storage::new(store);
    let catalog = Catalog::open(
        &directory.join("catalog.db"),
        Duration::from_secs(settings.label_keep_max_second),
        storage.reclaim(),
    )?;
    storage.recover(catalog.store_id(), &catalog.state())?;
    let scratch = directory.join("quayside-scratch");
    reset_scratch(&scratch)?;
    let error_logs = Arc::new(ErrorLogs::open(directory.join("rejected-rows"))?);
    // The names of the directory and of what is in it must outlast a power cut too.
    directory
        .ancestors()
        .take(2)
        .try_for_each(|folder| File::open(folder).map_or(Ok(()), |folder| folder.sync_all()))?;
    if let Some(root) = &settings.user_files_secure_path {
        let root = root.canonicalize().map_err(|error| {
            Error::from(error).about(format_args!("user_files_secure_path {}", root.display()))
        })?;
        if directory.starts_with(&root) {
            bail!(Invalid, "user_files_secure_path must not contain the data directory");
        }
    }

    let for_loads = settings.mem_limit as usize / 8;
    let pool = Arc::new(FairSpillPool::new(settings.mem_limit as usize - for_loads));
    let runtime =
        RuntimeEnvBuilder::new().with_memory_pool(pool).with_temp_file_path(&scratch).build_arc().lift()?;
    let state = SessionStateBuilder::new()
        .with_config(SessionConfig::new())
        .with_runtime_env(runtime)
        .with_default_features()
        .build();
    Ok(Shared {
        catalog,
        storage,
        backends: Backends::new(settings.backends as usize),
        memory: Arc::new(MemoryBudget::new(for_loads)),
        error_logs,
        access: Access { local_root: settings.user_files_secure_path.clone(), scratch },
        jobs: Jobs::default(),
        groups: Groups::new(settings.group_commit_queue_mem_limit),
        two_phase: TwoPhase::default(),
        multi_loads: MultiLoads::default(),
        routines: Routines::default(),
        history: History::default(),
        pins: Mutex::default(),
        settings: RwLock::new(Arc::new(settings)),
        state,
        table_locks: Mutex::default(),
        compacting: tokio::sync::Mutex::default(),
        committed: Arc::default(),
        last_housekeeping: AtomicI64::new(0),
        closing: CancellationToken::new(),
        tasks: TaskTracker::new(),
        started_at: quayside_catalog::now(),
        http_port: OnceLock::new(),
        _lock: lock,
    })
}

impl Engine {
    /// Opens or creates a data directory. Compaction and load jobs run on the calling Tokio runtime.
    pub async fn open(directory: impl AsRef<Path>, settings: Settings) -> Result<Self> {
        Self::start(directory.as_ref(), settings, None).await
    }

    /// Like [`Self::open`], but keeps segments in `store` rather than in the directory.
    pub async fn open_with_store(
        directory: impl AsRef<Path>,
        settings: Settings,
        store: Arc<dyn SegmentStore>,
    ) -> Result<Self> {
        Self::start(directory.as_ref(), settings, Some(store)).await
    }

    async fn start(
        directory: &Path,
        settings: Settings,
        store: Option<Arc<dyn SegmentStore>>,
    ) -> Result<Self> {
        let owned = directory.to_owned();
        let shared = blocking(move || open(owned, settings, store)).await;
        let shared = Arc::new(shared.map_err(|error| {
            error.about(format_args!("cannot open the data directory {}", directory.display()))
        })?);
        two_phase::resume(&shared)?;
        group::replay(&shared).await?;
        jobs::resume(&shared).await?;
        routine::start(&shared);
        maintenance::start(&shared);
        Ok(Self { shared })
    }

    /// Stops background work and waits for it. Unfinished jobs run again at the next open. The directory
    /// is unlocked once every clone, session and attached context has been dropped.
    pub async fn close(self) {
        self.shared.closing.cancel();
        self.shared.tasks.close();
        self.shared.tasks.wait().await;
    }

    /// Waits until no LOAD LABEL job is pending or loading.
    pub async fn finish_jobs(&self) {
        self.shared.jobs.until_idle().await;
    }

    /// Adds the tables to `context` as `quayside.<database>.<table>`, with those of Doris's functions
    /// whose names are free, and returns a session whose statements also see the context's own tables.
    pub fn attach(&self, context: &SessionContext) -> Session {
        context.register_catalog(CATALOG, Arc::new(Databases::new(&self.shared)));
        self.register_functions(context, false);
        Session::new(&self.shared, Some(context.clone()), "root")
    }

    /// Replaces DataFusion's functions in `context` with Doris's wherever the two differ, such as `concat`,
    /// `length` and `sum`. Statements run through a [`Session`] use Doris's in any case.
    pub fn override_functions(&self, context: &SessionContext) {
        self.register_functions(context, true);
    }

    fn register_functions(&self, context: &SessionContext, replace: bool) {
        let env = Env { zone: self.shared.settings().time_zone, now: None, checked: false };
        let names = functions::scalar_names().filter(|name| replace || context.udf(name).is_err());
        names
            .filter_map(|name| functions::scalar(name, env))
            .for_each(|function| context.register_udf(function.as_ref().clone()));
        for function in functions::aggregates()
            .iter()
            .filter(|function| replace || context.udaf(function.name()).is_err())
        {
            context.register_udaf(function.as_ref().clone());
        }
    }

    /// Checks a user's password. There are two accounts, `root` and `admin`, and neither has one.
    pub fn authenticate(&self, user: &str, password: &[u8]) -> Result<()> {
        if !matches!(user, "root" | "admin") || !password.is_empty() {
            let user = quayside_types::excerpt(user.as_bytes(), 64);
            bail!(
                AccessDenied,
                "Access denied for user '{user}' (using password: {})",
                if password.is_empty() { "NO" } else { "YES" }
            );
        }
        Ok(())
    }

    /// A session of its own for a user whom the caller has authenticated.
    pub fn session(&self, user: &str) -> Session {
        Session::new(&self.shared, None, user)
    }

    /// The file of rejected rows that a [`crate::LoadReport`] names, while it is kept.
    pub fn error_log(&self, name: &str) -> Option<PathBuf> {
        self.shared.error_logs.find(name)
    }

    /// Makes messages point to rejected rows by a URL on this loopback port, rather than by a path.
    pub fn serve_error_logs_on(&self, port: u16) {
        _ = self.shared.http_port.set(port);
    }
}
