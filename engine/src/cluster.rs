//! Backends as processes of their own, as the coordinator sees them: who they are, and who is alive.
//!
//! datafusion-distributed cuts plans into stages, sends them and runs them. What is added here is what it
//! leaves out: Quayside's own operators on the wire, a secret, TLS, health, and the files of lost attempts.
//!
//! A backend that seems dead may only be slow, and go on writing. That is harmless because only the coordinator
//! commits or deletes, and each attempt at a load has its own prefix for its segments.
//!
//! Say a load is shared between backends 1 and 2, and 2 falls silent. The attempt is given up, with what 1 wrote for
//! it. A second attempt runs on 1 alone, and the commit names only its segments. If 2 wakes and finishes its share,
//! nothing refers to those files, and the next sweep deletes them.

mod attempts;
pub(crate) mod bodies;
mod channel;
mod codec;
pub(crate) mod distribute;
pub(crate) mod export;
mod hang_up;
pub(crate) mod losses;
pub(crate) mod merge;
mod process;
mod relay;
mod remote_query;
pub(crate) mod remote_scan;
pub(crate) mod remote_write;
mod stage;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use futures::future;
use parking_lot::Mutex;
pub use process::BackendProcess;
use quayside_catalog::{Clock, Edit, State, Worker};
use quayside_sql::ast::BackendChange;
use quayside_storage::BucketLocation;
use quayside_types::{BackendId, Result, bail, error};

use self::attempts::Attempts;
use self::channel::Dialer;
use crate::backend::Backends;
use crate::context::Context;
use crate::core::Core;
use crate::settings::DEFAULT_GROUP;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// Plans have no stable form, so a backend must be of the coordinator's own version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(crate) struct Cluster {
    dialer: Dialer,
    bucket_location: BucketLocation,
    pub(crate) attempts: Arc<Attempts>,
    members: Mutex<BTreeMap<i64, Arc<Member>>>,
    turn: AtomicUsize,
}

pub(crate) struct Member {
    pub(crate) worker: Arc<Worker>,
    dialer: Dialer,
    attempts: Arc<Attempts>,
    clock: Clock,
    pub(crate) health: Mutex<Health>,
    /// Held while it is asked, so that a silent backend has one question open.
    asking: tokio::sync::Mutex<()>,
    /// Each task that it is running holds a clone.
    running: Arc<()>,
    /// These count from the coordinator's start.
    pub(crate) tasks: AtomicU64,
    pub(crate) rows_written: AtomicU64,
}

#[derive(Clone, Default)]
pub(crate) struct Health {
    pub(crate) is_alive: bool,
    pub(crate) alive_since: Option<i64>,
    pub(crate) last_heard: Option<i64>,
    pub(crate) error: String,
    /// How many times it has been asked.
    rounds: u64,
}

/// The backend processes of one compute group. Never empty.
#[derive(Clone)]
pub(crate) struct ComputeGroup {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) members: Vec<Arc<Member>>,
}

impl Cluster {
    pub(crate) fn check_settings(settings: &crate::settings::Settings) -> Result<()> {
        settings.allows_backend_processes().then(|| Self::reach(settings)).transpose().map(drop)
    }

    fn reach(settings: &crate::settings::Settings) -> Result<(BucketLocation, Dialer)> {
        let bucket_location = crate::segments::bucket_location(settings).ok_or_else(|| {
            error!(Invalid, "cluster_secret needs storage_uri, so that backends can reach the segments")
        })?;
        Ok((bucket_location, Dialer::new(settings)?))
    }

    /// Makes the cluster an extension of the core's DataFusion state, if backend processes are allowed.
    pub(crate) fn install(core: &mut Core) -> Result<()> {
        let settings = &core.settings();
        if !settings.allows_backend_processes() {
            return Ok(());
        }
        let (bucket_location, dialer) = Self::reach(settings)?;
        let cluster = Self {
            dialer,
            bucket_location,
            attempts: Attempts::new(&core.catalog.state()),
            members: Mutex::default(),
            turn: 0.into(),
        };
        core.state.config_mut().set_extension(Arc::new(cluster));
        Ok(())
    }

    pub(crate) fn of(core: &Core) -> Option<Arc<Self>> {
        core.state.config().get_extension()
    }

    pub(crate) fn members(&self, state: &State) -> Vec<Arc<Member>> {
        let mut members = self.members.lock();
        let new = |worker: &Arc<Worker>| Member {
            worker: Arc::clone(worker),
            dialer: self.dialer.clone(),
            attempts: Arc::clone(&self.attempts),
            clock: state.clock.clone(),
            health: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
            running: Arc::default(),
            tasks: 0.into(),
            rows_written: 0.into(),
        };
        state
            .workers
            .values()
            .map(|worker| Arc::clone(members.entry(worker.id).or_insert_with(|| Arc::new(new(worker)))))
            .collect()
    }

    /// A backend for each task. Work that needs them all finds its caches where it left them; less takes turns.
    pub(crate) fn choose(&self, members: &[Arc<Member>], tasks: usize) -> Vec<Arc<Member>> {
        let first = if tasks == members.len() { 0 } else { self.turn.fetch_add(1, Relaxed) % members.len() };
        members.iter().cycle().skip(first).take(tasks).cloned().collect()
    }
}

impl Member {
    pub(crate) fn id(&self) -> BackendId {
        BackendId(self.worker.id)
    }

    pub(crate) fn running_tasks(&self) -> usize {
        Arc::strong_count(&self.running) - 1
    }

    fn url(&self) -> Result<url::Url> {
        self.dialer.url(&self.worker.host, self.worker.port)
    }

    /// Whether a client can be sent to it: one that came with TLS keeps that, and loopback is only for its own machine.
    pub(crate) fn suits_client(&self, is_secure: bool, is_local: bool) -> bool {
        self.url().is_ok_and(|url| {
            (url.scheme() == "https" || !is_secure) && (is_local || !channel::is_loopback(&url))
        })
    }

    /// Asks it, or waits for the answer to a question that is open already.
    async fn probe(&self) -> bool {
        let rounds = self.health.lock().rounds;
        let _asking = self.asking.lock().await;
        if let Health { is_alive, rounds: latest, .. } = *self.health.lock()
            && latest != rounds
        {
            return is_alive;
        }
        let answer = async {
            match self.dialer.ask_version(&self.url()?).await? {
                version if version == VERSION => Ok(()),
                version => bail!(Unsupported, "it runs version {version}, and the coordinator {VERSION}"),
            }
        };
        let (answer, mut health) = (answer.await, self.health.lock());
        let Worker { host, port, .. } = &*self.worker;
        match (&answer, health.is_alive) {
            (Err(error), true) => tracing::warn!("backend {host}:{port} is down: {error}"),
            (Ok(()), false) => {
                health.alive_since = Some(self.clock.now());
                // It may go on with an attempt that was given up meanwhile.
                self.attempts.sweep_soon();
            }
            _ => {}
        }
        (health.is_alive, health.rounds) = (answer.is_ok(), health.rounds + 1);
        health.last_heard = answer.is_ok().then(|| self.clock.now()).or(health.last_heard);
        health.error = answer.err().map_or(String::new(), |error| error.to_string());
        health.is_alive
    }

    async fn is_still_alive(&self) -> bool {
        let was_alive = self.health.lock().is_alive;
        was_alive && self.probe().await
    }
}

/// Those that no longer answer.
pub(crate) async fn lost_among(members: &[Arc<Member>]) -> Vec<BackendId> {
    let answers = future::join_all(members.iter().map(|member| member.is_still_alive())).await;
    members.iter().zip(answers).filter(|(_, is_alive)| !is_alive).map(|(member, _)| member.id()).collect()
}

impl ComputeGroup {
    /// The processes among `backends`, if there are any.
    pub(crate) fn of(core: &Core, backends: &Backends) -> Option<Self> {
        let name = &backends.remote.as_ref()?.group;
        let cluster = Cluster::of(core)?;
        let mut members = cluster.members(&core.catalog.state());
        members.retain(|member| member.worker.compute_group == *name);
        (!members.is_empty()).then_some(Self { cluster, members })
    }

    pub(crate) fn name(&self) -> &str {
        &self.members[0].worker.compute_group
    }

    /// As of the last heartbeat, or the first.
    pub(crate) async fn alive(&self) -> Vec<Arc<Member>> {
        let unasked: Vec<_> = self
            .members
            .iter()
            .filter(|member| member.health.lock().rounds == 0)
            .map(|member| member.probe())
            .collect();
        future::join_all(unasked).await;
        self.members.iter().filter(|member| member.health.lock().is_alive).cloned().collect()
    }

    /// The next in turn that answers now, for work that cannot be tried again.
    pub(crate) async fn next_answering(&self) -> Option<Arc<Member>> {
        let mut members = self.alive().await;
        while !members.is_empty() {
            let member = self.cluster.choose(&members, 1).remove(0);
            if member.is_still_alive().await {
                return Some(member);
            }
            members.retain(|other| other.id() != member.id());
        }
        None
    }

    /// If none was alive, it asks them again before saying so.
    pub(crate) async fn alive_or_revived(&self) -> Vec<Arc<Member>> {
        if self.alive().await.is_empty() {
            future::join_all(self.members.iter().map(|member| member.probe())).await;
        }
        self.alive().await
    }

    pub(crate) fn describe(&self) -> String {
        let describe = |member: &Arc<Member>| {
            let (Worker { host, port, .. }, health) = (&*member.worker, member.health.lock());
            format!("{host}:{port}: {}", if health.is_alive { "it failed this load" } else { &health.error })
        };
        self.members.iter().take(5).map(describe).collect::<Vec<_>>().join("; ")
    }
}

pub(crate) fn start(core: &Arc<Core>) {
    let Some(cluster) = Cluster::of(core) else { return };
    attempts::start_sweeping(core, &cluster.attempts);
    let (weak, closing) = (Arc::downgrade(core), core.closing.clone());
    core.tasks.spawn(closing.run_until_cancelled_owned(async move {
        let mut probes = tokio::task::JoinSet::new();
        while let Some(state) = weak.upgrade().map(|core| core.catalog.state()) {
            cluster.members.lock().retain(|id, _| state.workers.contains_key(id));
            for member in
                cluster.members(&state).into_iter().filter(|member| member.asking.try_lock().is_ok())
            {
                probes.spawn(async move { member.probe().await });
            }
            drop(state);
            tokio::time::sleep(HEARTBEAT).await;
            while probes.try_join_next().is_some() {}
        }
    }));
}

fn host_and_port(address: &str) -> Result<(String, u16)> {
    let parts = address
        .trim()
        .rsplit_once(':')
        .and_then(|(host, port)| Some((url::Host::parse(host).ok()?.to_string(), port.parse().ok()?)));
    parts.ok_or_else(|| error!(Invalid, "a backend's address must look like host:9050, not '{address}'"))
}

/// `ALTER SYSTEM ADD BACKEND` and `DROP BACKEND`.
pub(crate) async fn alter(context: &Context, change: BackendChange) -> Result<()> {
    let core = &context.core;
    let (addresses, mut properties) = match change {
        BackendChange::Add { addresses, properties } => (addresses, properties),
        BackendChange::Drop(names) => {
            return core
                .catalog
                .change((), move |edit| names.iter().try_for_each(|name| remove(edit, name)))
                .await;
        }
    };
    let cluster = Cluster::of(core).ok_or_else(|| {
        error!(Invalid, "backend processes are off: start the server with cluster_secret and storage_uri")
    })?;
    let compute_group =
        properties.take_any(&["tag.compute_group_name", "tag.location"]).unwrap_or(DEFAULT_GROUP.to_owned());
    properties.refuse_rest("ADD BACKEND")?;
    let addresses = addresses.iter().map(|address| host_and_port(address)).collect::<Result<Vec<_>>>()?;
    addresses
        .iter()
        .try_for_each(|(host, port)| cluster.dialer.endpoint(&cluster.dialer.url(host, *port)?).map(drop))?;
    let add = move |edit: &mut Edit| {
        for (host, port) in addresses {
            if edit.state.workers.values().any(|worker| worker.host == host && worker.port == port) {
                bail!(AlreadyExists, "Same backend already exists[{host}:{port}]");
            }
            let id = edit.state.new_ids(1);
            edit.state
                .workers
                .insert(id, Arc::new(Worker { id, host, port, compute_group: compute_group.clone() }));
        }
        Ok(())
    };
    core.catalog.change((), add).await?;
    // So that SHOW BACKENDS can tell at once.
    ComputeGroup { cluster: Arc::clone(&cluster), members: cluster.members(&core.catalog.state()) }
        .alive()
        .await;
    Ok(())
}

/// `name` is an address or an id.
fn remove(edit: &mut Edit, name: &str) -> Result<()> {
    let address = host_and_port(name).ok();
    let is_named = |worker: &&Arc<Worker>| {
        worker.id.to_string() == name || address == Some((worker.host.clone(), worker.port))
    };
    let id = edit
        .state
        .workers
        .values()
        .find(is_named)
        .map(|worker| worker.id)
        .ok_or_else(|| error!(Invalid, "backend does not exist[{name}]"))?;
    edit.state.workers.remove(&id);
    Ok(())
}
