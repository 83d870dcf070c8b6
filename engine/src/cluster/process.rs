//! `quayside backend`: runs the plans that come with the cluster's secret. It keeps nothing but caches.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use datafusion_distributed::{DistributedExt, Worker, WorkerQueryContext};
use futures::{StreamExt, future};
use parking_lot::Mutex;
use quayside_storage::{BucketStore, ReadCache, Storage, Workspace};
use quayside_tvf::Access;
use quayside_types::{Error, Result, bail, error};
use tempfile::TempDir;
use tokio_rustls::TlsAcceptor;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Server;
use tonic::transport::server::{Router, TcpIncoming};
use tonic::{Request, Status};

use super::bodies::routes::Bodies;
use super::channel::Dialer;
use super::codec::{EnvelopeCodec, Heading, Host};
use super::hang_up::WithHangUp;
use super::relay::LoadPart;
use super::remote_scan::kafka::Consumers;
use crate::backend::Backends;
use crate::core::memory::MemoryBudget;
use crate::core::{share_memory, workspace};
use crate::network::tls_acceptor;
use crate::settings::Settings;

/// For how many coordinators, or starts of one, a backend keeps its storage client and footers.
const REMEMBERED_RUNS: usize = 4;
/// HTTP/2's frames and windows, large enough that relaying a body takes few system calls and round trips.
const FRAME_BYTES: u32 = 1 << 20;
const WINDOW_BYTES: u32 = 4 << 20;
/// After this long without a packet, the system checks that a client's machine is still there.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(super) struct Resources {
    backends: Backends,
    memory: Arc<MemoryBudget>,
    cache: Arc<ReadCache>,
    workspace: Workspace,
    pub(super) mem_limit: u64,
    access: Access,
    bodies: Bodies,
    consumers: Consumers,
    /// The latest last.
    storages: Mutex<Vec<(String, Arc<Storage>)>>,
}

impl Resources {
    pub(super) fn host(&self, Heading { bucket_location, run, load }: Heading) -> Result<Host> {
        let mut storages = self.storages.lock();
        let storage = match storages.iter().position(|(known, _)| *known == run) {
            Some(at) => storages.remove(at).1,
            None => {
                let has_identity = self.access.has_cloud_identity;
                let store =
                    BucketStore::for_backend(&bucket_location, Arc::clone(&self.cache), has_identity)?;
                Arc::new(Storage::borrowing(Arc::new(store), &self.workspace))
            }
        };
        storages.push((run, Arc::clone(&storage)));
        if storages.len() > REMEMBERED_RUNS {
            storages.remove(0);
        }
        let load = load
            .map(|load| LoadPart::new(load, &storage, &self.memory, &self.backends).map(Arc::new))
            .transpose()?;
        Ok(Host {
            storage,
            backends: self.backends.clone(),
            access: self.access.clone(),
            bodies: self.bodies.clone(),
            consumers: Arc::clone(&self.consumers),
            load,
        })
    }
}

/// A backend that is listening, for a coordinator to `ALTER SYSTEM ADD BACKEND`.
pub struct BackendProcess {
    pub address: SocketAddr,
    router: Router,
    incoming: TcpIncoming,
    tls: Option<TlsAcceptor>,
    /// How long a handshake may take.
    patience: Duration,
    _scratch: TempDir,
}

impl BackendProcess {
    /// `tls` is the PEM files of a certificate chain and its key. Caches and spills go under `folder`.
    /// Must be called on a Tokio runtime.
    pub fn bind(
        address: SocketAddr,
        tls: Option<(PathBuf, PathBuf)>,
        folder: &Path,
        settings: &Settings,
    ) -> Result<Self> {
        let dialer = Dialer::new(settings)?;
        let patience = dialer.patience;
        let mut server = Server::builder()
            .accept_http1(true)
            .max_frame_size(FRAME_BYTES)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .http2_keepalive_interval(Some(patience))
            .http2_keepalive_timeout(Some(patience));
        let tls = match (tls, &settings.cluster_tls_ca) {
            // tonic's own TLS would turn away a redirected client that has only HTTP/1.
            (Some((chain, key)), Some(_)) => Some(tls_acceptor(&chain, &key, &["http/1.1", "h2"])?),
            (None, None) if address.ip().is_loopback() => None,
            (None, None) => bail!(
                Invalid,
                "plans carry storage keys, so a backend beyond loopback needs tls_certificate, tls_key and cluster_tls_ca"
            ),
            _ => bail!(
                Invalid,
                "give tls_certificate, tls_key and cluster_tls_ca together: backends also connect to each other"
            ),
        };
        std::fs::create_dir_all(folder)?;
        let scratch = tempfile::Builder::new().prefix("quayside-backend-").tempdir_in(folder)?;
        crate::directory::make_private(scratch.path(), 0o700)?;
        let workspace = workspace(settings, scratch.path().to_owned());
        let (memory, runtime) = share_memory(settings, &workspace)?;
        let resources = Arc::new(Resources {
            backends: Backends::new(&Settings {
                backends: 1,
                compute_groups: Vec::new(),
                ..settings.clone()
            }),
            memory,
            workspace,
            mem_limit: settings.mem_limit,
            cache: ReadCache::new(scratch.path(), settings.storage_cache_bytes)?,
            // The coordinator has checked the user's privileges.
            access: Access {
                local_root: None,
                scratch: scratch.path().to_owned(),
                has_cloud_identity: settings.enable_cloud_identity,
                is_administrator: true,
                s3: true,
                hdfs: true,
            },
            bodies: Bodies::default(),
            consumers: Consumers::default(),
            storages: Mutex::default(),
        });
        let routes = Routes::from(resources.bodies.routes(&dialer));
        let guard = dialer.clone();
        let authenticate = move |request: Request<()>| match request.metadata().get("authorization") {
            Some(given) if guard.admits(given.as_bytes()) => Ok(request),
            _ => Err(Status::unauthenticated("the backend has another cluster_secret")),
        };
        let session = move |context: WorkerQueryContext| {
            let builder = context.builder.with_distributed_channel_resolver(dialer.clone());
            std::future::ready(Ok(builder
                .with_distributed_user_codec(EnvelopeCodec(Some(Arc::clone(&resources))))
                .build()))
        };
        let worker =
            Worker::from_session_builder(session).with_runtime_env(runtime).with_version(super::VERSION);
        let incoming = TcpIncoming::bind(address)
            .map_err(|error| Error::from(error).about(format_args!("cannot listen on {address}")))?;
        Ok(Self {
            address: incoming.local_addr()?,
            router: server
                .add_routes(routes)
                .add_service(InterceptedService::new(WithHangUp(worker.into_worker_server()), authenticate)),
            incoming: incoming.with_nodelay(Some(true)).with_keepalive(Some(KEEPALIVE)),
            tls,
            patience,
            _scratch: scratch,
        })
    }

    /// Returns only on failure. It can be dropped at any time: the coordinator runs its loads elsewhere.
    pub async fn serve(self) -> Result<()> {
        let Self { router, incoming, tls, patience, .. } = self;
        let served = match tls {
            Some(tls) => {
                let handshakes = incoming
                    .filter_map(|socket| future::ready(socket.ok()))
                    .map(move |socket| tokio::time::timeout(patience, tls.accept(socket)));
                let sockets =
                    handshakes.buffer_unordered(usize::MAX).filter_map(|ended| future::ready(ended.ok()));
                router.serve_with_incoming(sockets).await
            }
            None => router.serve_with_incoming(incoming).await,
        };
        served.map_err(|cause| error!(Io, "{cause}"))
    }
}
