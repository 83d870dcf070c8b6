//! The API for programs that embed Quayside, and for its server.

mod databases;
pub(crate) mod health;
mod loads;
mod login;

use std::path::Path;
use std::sync::Arc;

use datafusion::prelude::{DataFrame, SessionContext};
use futures::future::BoxFuture;
use quayside_catalog::Clock;
use quayside_functions::{self as functions, Env};
use quayside_storage::SegmentStore;
use quayside_types::{Error, Result, bail};
use tokio_util::sync::CancellationToken;

use self::databases::Databases;
use crate::backend::blocking;
use crate::cluster::Cluster;
use crate::core::{Address, Core};
use crate::leadership::Standby;
use crate::metrics;
use crate::plan::planner::{CATALOG, Planner};
use crate::plan::relations;
use crate::rights::User;
use crate::services::Services;
use crate::session::Session;
use crate::settings::Settings;
use crate::variables::Variables;

/// A data directory, open in this process alone. Cloning it is cheap.
#[derive(Clone)]
pub struct Engine {
    services: Arc<Services>,
}

impl Engine {
    /// Opens or creates a data directory. Compaction and load jobs run on the calling Tokio runtime.
    pub async fn open(directory: impl AsRef<Path>, settings: Settings) -> Result<Self> {
        Self::start(directory.as_ref(), settings, None, Clock::default(), None).await
    }

    /// Like [`Self::open`], but keeps segments in `store` rather than in the directory.
    pub async fn open_with_store(
        directory: impl AsRef<Path>,
        settings: Settings,
        store: Arc<dyn SegmentStore>,
    ) -> Result<Self> {
        Self::start(directory.as_ref(), settings, Some(store), Clock::default(), None).await
    }

    /// Like [`Self::open`], but labels, the recycle bin, prepared loads and schedules go by `clock`.
    pub async fn open_with_clock(
        directory: impl AsRef<Path>,
        settings: Settings,
        clock: Clock,
    ) -> Result<Self> {
        Self::start(directory.as_ref(), settings, None, clock, None).await
    }

    /// Follows the catalog at `storage_uri`, and opens it once its leader has stopped or fallen silent. The directory
    /// must be empty, or one that has followed or led there. Meanwhile `report` is told how it stands.
    pub async fn stand_by(
        directory: impl AsRef<Path>,
        settings: Settings,
        report: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self> {
        let stop = CancellationToken::new();
        let _stop_if_dropped = stop.clone().drop_guard();
        let standby = Standby { report: Box::new(report), stop };
        Self::start(directory.as_ref(), settings, None, Clock::default(), Some(standby)).await
    }

    /// Waits until another coordinator has taken over, or this one can no longer commit to `storage_uri` for another
    /// reason, which it gives. Every statement then fails with it.
    pub async fn end_of_term(&self) -> Error {
        self.services.core.catalog.end_of_term().await
    }

    fn start(
        directory: &Path,
        settings: Settings,
        store: Option<Arc<dyn SegmentStore>>,
        clock: Clock,
        standby: Option<Standby>,
    ) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            let owned = directory.to_owned();
            let open = move || {
                // A standby must not learn of a mistake only when it is needed.
                Cluster::check_settings(&settings)?;
                let mut core = Core::open(&owned, settings, store, clock, standby)?;
                Cluster::install(&mut core).map(|()| core)
            };
            let about = |error: Error| {
                error.about(format_args!("cannot open the data directory {}", directory.display()))
            };
            let core = blocking(open).await.map_err(about)?;
            Ok(Self { services: Services::start(core).await? })
        })
    }

    /// Stops background work and waits for it. Unfinished jobs run again at the next open. The directory
    /// is unlocked once every clone, session and attached context has been dropped.
    pub async fn close(self) {
        self.services.core.closing.cancel();
        self.services.core.catalog.stop_retrying();
        self.services.core.tasks.close();
        self.services.core.tasks.wait().await;
        self.services.txns.save_history(i64::MAX).await;
        // Should this fail, a standby takes over after its usual wait.
        _ = self.services.core.catalog.resign().await;
    }

    /// Waits until no LOAD LABEL job is pending or loading.
    pub async fn finish_jobs(&self) {
        self.services.jobs.queue.until_idle().await;
    }

    /// Adds the tables to `context` as `quayside.<database>.<table>`, with those of Doris's functions
    /// whose names are free, and returns a session whose statements also see the context's own tables.
    /// The context also gets the rules that keep DataFusion from its wrong answers.
    pub fn attach(&self, context: &SessionContext) -> Session {
        let state = context.state_ref();
        let mut state = state.write();
        *state = quayside_dialect::with_workarounds(state.clone());
        drop(state);
        context.register_catalog(CATALOG, Arc::new(Databases::new(&self.services)));
        self.register_functions(context, false);
        Session::new(
            &self.services,
            Some(context.clone()),
            &User::root(),
            self.new_connection_id(),
            String::new(),
        )
    }

    /// Plans a query as `context.sql` does, in DataFusion's SQL, with `S3()`, `HDFS()`, `LOCAL()`, `FILE()` and
    /// `NUMBERS()` too. It lists their files, so the frame reads the versions that are there now.
    pub async fn query(&self, context: &SessionContext, query: &str) -> Result<DataFrame> {
        let variables = Variables::of_root(&self.services.core);
        let plan =
            relations::plan_query(&Planner::new(&self.services.txns, variables), context.state(), query)
                .await?;
        Ok(DataFrame::new(context.state(), plan))
    }

    /// Replaces DataFusion's functions in `context` with Doris's wherever the two differ, such as `concat`,
    /// `length` and `sum`. Statements run through a [`Session`] use Doris's in any case.
    pub fn override_functions(&self, context: &SessionContext) {
        self.register_functions(context, true);
    }

    fn register_functions(&self, context: &SessionContext, replace: bool) {
        let env = Env { zone: self.services.core.time_zone(), now: None, checked: false };
        functions::register(context, env, replace);
    }

    /// A session with no context of the caller's.
    pub fn session(&self, user: &User) -> Session {
        Session::new(&self.services, None, user, self.new_connection_id(), String::new())
    }

    /// A session for a client, under an id from [`Self::new_connection_id`].
    pub fn connect(&self, user: &User, id: u32, client: std::net::SocketAddr) -> Result<Session> {
        let (session, most) = (
            Session::new(&self.services, None, user, id, client.to_string()),
            self.services.core.settings().qe_max_connection,
        );
        if self.services.processes.open.lock().len() as u64 > most {
            bail!(Limit, "Too many connections: qe_max_connection is {most}");
        }
        Ok(session)
    }

    /// MySQL's greeting gives a connection its id before there is a session.
    pub fn new_connection_id(&self) -> u32 {
        self.services.processes.new_id()
    }

    /// Serves a Postgres cancel request.
    pub fn cancel(&self, id: u32, secret: i32) {
        self.services.processes.cancel(id, secret);
    }

    /// Figures for monitoring, in Prometheus's text format.
    pub fn metrics(&self) -> String {
        metrics::as_text(&self.services)
    }

    /// The lines of the log of rejected rows that a [`crate::LoadReport`] names, while it is kept. It blocks.
    pub fn error_log(&self, name: &str) -> Option<impl Iterator<Item = Result<String>> + Send + use<>> {
        self.services.txns.error_logs.lines(name)
    }

    pub fn address(&self) -> Option<&Address> {
        self.services.core.address.get()
    }

    /// For SHOW FRONTENDS, and so that messages point to rejected rows by a URL rather than by a name.
    pub fn advertise(&self, address: Address) {
        _ = self.services.core.address.set(address);
    }
}
