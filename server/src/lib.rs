//! Quayside's front doors: HTTP for loads, and the Postgres and MySQL protocols for SQL.
//!
//! They only translate. Sockets are served by a small runtime of their own, and all other work is handed
//! to the runtime that started the server, so a heavy query never stalls a connection.

mod connection;
mod http;
mod mysql;
mod postgres;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use quayside::{Engine, Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};

use crate::connection::Backend;

/// Planning recurses over expressions, as deep as the parser's limits allow.
const STACK_BYTES: usize = 256 << 20;

/// A runtime fit to open the engine and start the server on.
pub fn runtime() -> Result<Runtime> {
    Ok(Builder::new_multi_thread()
        .enable_all()
        .thread_name("quayside-work")
        .thread_stack_size(STACK_BYTES)
        .build()?)
}

/// Ports on 127.0.0.1. Zero picks a free one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ports {
    pub postgres: u16,
    pub mysql: u16,
    pub http: u16,
}

/// Dropping it closes the ports and every connection.
pub struct Server {
    pub ports: Ports,
    network: Option<Runtime>,
}

fn listen(protocol: &str, port: u16) -> Result<TcpListener> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let bind = || {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(1024)
    };
    bind().map_err(|error| {
        Error::from(error)
            .about(format_args!("cannot listen on {address}; choose another with --{protocol}-port"))
    })
}

async fn accept<F: Future<Output = std::io::Result<()>> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F,
) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                _ = socket.set_nodelay(true);
                tokio::spawn(serve(socket));
            }
            // Such as running out of file descriptors, which passes.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Server {
    /// Returns once all three ports accept. Must be called on a Tokio runtime: see [`runtime`].
    pub fn start(engine: &Engine, ports: Ports) -> Result<Self> {
        let backend = Backend { engine: engine.clone(), runtime: Handle::current() };
        let network = Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .thread_name("quayside-network")
            .build()?;
        let handle = network.handle().clone();
        let mut server = Self { ports, network: Some(network) };
        let _on_network = handle.enter();
        let (postgres, mysql, http) =
            (listen("pg", ports.postgres)?, listen("mysql", ports.mysql)?, listen("http", ports.http)?);
        server.ports = Ports {
            postgres: postgres.local_addr()?.port(),
            mysql: mysql.local_addr()?.port(),
            http: http.local_addr()?.port(),
        };
        engine.serve_error_logs_on(server.ports.http);
        let (for_postgres, for_mysql) = (backend.clone(), backend.clone());
        handle.spawn(accept(postgres, move |socket| postgres::serve(socket, for_postgres.clone())));
        handle.spawn(accept(mysql, move |socket| mysql::serve(socket, for_mysql.clone())));
        handle.spawn(http::serve(http, backend));
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.network.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
