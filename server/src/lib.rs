//! Quayside's front doors: HTTP for loads, and the Postgres, MySQL and Flight protocols for SQL.
//!
//! They only translate. Sockets are served by a small runtime of their own. Queries are handed to theirs,
//! and all other work to the runtime that started the server.

mod connection;
mod flight;
mod http;
mod mysql;
mod postgres;
mod scanner;
mod socket;
mod standby;
mod upload;

use std::any::Any;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use futures::future::BoxFuture;
use quayside::datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use quayside::{Address, Engine, Error, Result};
use quayside_types::bail;
use quayside_watch::{inherit, inherit_blocking, threads};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Backend;
pub use crate::standby::stand_by;

/// A runtime fit to open the engine and start the server on.
pub fn runtime() -> Result<Runtime> {
    // It fails only if it has been set already.
    _ = set_join_set_tracer(&Inheritance);
    Ok(threads::work_runtime()?)
}

/// Has the tasks that DataFusion starts work for the statement that started them.
struct Inheritance;

type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Inheritance {
    fn trace_future(&self, task: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        Box::pin(inherit(task))
    }

    fn trace_block(&self, task: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        Box::new(inherit_blocking(task))
    }
}

/// Zero picks a free one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ports {
    pub postgres: u16,
    pub mysql: u16,
    pub http: u16,
    /// A second port with the same API, where Doris's backends listen.
    pub backend_http: Option<u16>,
    pub flight_sql: Option<u16>,
}

/// The default is free ports on 127.0.0.1, without TLS.
#[derive(Clone, Debug)]
pub struct Network {
    pub address: IpAddr,
    pub ports: Ports,
    /// The name that SHOW FRONTENDS and error URLs give.
    pub advertised_host: Option<String>,
    /// PEM files: the certificate chain, and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub requires_tls: bool,
}

impl Default for Network {
    fn default() -> Self {
        Self {
            address: Ipv4Addr::LOCALHOST.into(),
            ports: Ports::default(),
            advertised_host: None,
            tls: None,
            requires_tls: false,
        }
    }
}

impl Network {
    fn tls_acceptor(&self) -> Result<Option<TlsAcceptor>> {
        if self.requires_tls && self.tls.is_none() {
            bail!(Invalid, "require_secure_transport needs tls_certificate and tls_key");
        }
        self.tls.as_ref().map(|(chain, key)| quayside::network::tls_acceptor(chain, key, &[])).transpose()
    }
}

/// Dropping it closes the ports and every connection.
pub struct Server {
    pub ports: Ports,
    stopping: CancellationToken,
    connections: TaskTracker,
    network: Option<Runtime>,
}

async fn accept<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    stopping: CancellationToken,
    connections: TaskTracker,
    serve: impl Fn(TcpStream, SocketAddr) -> F,
) {
    while let Some(accepted) = stopping.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, client)) => {
                _ = socket.set_nodelay(true);
                connections.spawn(serve(socket, client));
            }
            // Such as running out of file descriptors, which passes.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn accept_for<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    (backend, connections): (Backend, TaskTracker),
    serve: fn(TcpStream, SocketAddr, Backend) -> F,
) -> impl Future<Output = ()> {
    let stopping = backend.stopping.clone();
    accept(listener, stopping, connections, move |socket, client| serve(socket, client, backend.clone()))
}

fn listen_for_http(address: IpAddr, ports: &mut Ports) -> Result<Vec<TcpListener>> {
    let mut http = vec![listen(address, "http", &mut ports.http)?];
    http.extend(ports.backend_http.as_mut().map(|port| listen(address, "be-http", port)).transpose()?);
    Ok(http)
}

/// Replaces a `port` of zero with the one that it got.
fn listen(address: IpAddr, flag: &str, port: &mut u16) -> Result<TcpListener> {
    let address = SocketAddr::from((address, *port));
    let mut bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // So that the sessions and loads of a machine that has vanished end at last.
        socket.set_keepalive(true)?;
        socket.bind(address)?;
        *port = socket.local_addr()?.port();
        socket.listen(1024)
    };
    bind().map_err(|error| {
        Error::from(error)
            .about(format_args!("cannot listen on {address}; choose another with --{flag}-port"))
    })
}

impl Server {
    /// Returns once every port accepts. Must be called on a Tokio runtime: see [`runtime`].
    pub fn start(engine: &Engine, network: &Network) -> Result<Self> {
        let backend = Backend {
            engine: engine.clone(),
            runtime: Handle::current(),
            queries: threads::queries()?,
            tls: network.tls_acceptor()?,
            requires_tls: network.requires_tls,
            scans: Default::default(),
            stopping: CancellationToken::new(),
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .thread_name("quayside-network")
            .build()?;
        let (handle, connections) = (runtime.handle().clone(), TaskTracker::new());
        let mut server = Self {
            ports: network.ports,
            stopping: backend.stopping.clone(),
            connections: connections.clone(),
            network: Some(runtime),
        };
        let (_on_network, ports, address) = (handle.enter(), &mut server.ports, network.address);
        let (postgres, mysql) =
            (listen(address, "pg", &mut ports.postgres)?, listen(address, "mysql", &mut ports.mysql)?);
        let http = listen_for_http(address, ports)?;
        let flight =
            ports.flight_sql.as_mut().map(|port| listen(address, "arrow-flight-sql", port)).transpose()?;
        let own_host = match address {
            _ if address.is_unspecified() => Ipv4Addr::LOCALHOST.to_string(),
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        engine.advertise(Address {
            scheme: if network.requires_tls { "https" } else { "http" },
            host: network.advertised_host.clone().unwrap_or(own_host),
            http_port: ports.http,
            mysql_port: ports.mysql,
            flight_port: ports.flight_sql,
        });
        let shared = (backend, connections);
        handle.spawn(accept_for(postgres, shared.clone(), postgres::serve));
        handle.spawn(accept_for(mysql, shared.clone(), mysql::serve));
        http.into_iter()
            .for_each(|listener| _ = handle.spawn(accept_for(listener, shared.clone(), http::serve)));
        flight
            .into_iter()
            .for_each(|listener| _ = handle.spawn(accept_for(listener, shared.clone(), flight::serve)));
        Ok(server)
    }

    /// Closes the ports and the idle connections, and waits up to `patience` for the others to finish.
    pub async fn drain(&self, patience: Duration) {
        self.stopping.cancel();
        self.connections.close();
        _ = tokio::time::timeout(patience, self.connections.wait()).await;
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.network.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
