//! What a standby shows until it leads: 503 on its HTTP ports. Its SQL ports stay closed, so that clients with a list
//! of hosts go on to the next.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use quayside::{Engine, Result, Settings};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::socket::{PATIENCE, with_or_without_tls};
use crate::{Network, accept, http};

#[derive(Clone)]
struct Door {
    tls: Option<TlsAcceptor>,
    status: watch::Receiver<Arc<str>>,
}

/// Follows the leader until this process takes over. Ports of zero become those that it listened on.
pub async fn stand_by(directory: &Path, settings: Settings, network: &mut Network) -> Result<Engine> {
    let (report, status) = watch::channel(Arc::from("it is starting"));
    let (door, stopping) = (Door { tls: network.tls_acceptor()?, status }, CancellationToken::new());
    let listeners = crate::listen_for_http(network.address, &mut network.ports)?;
    let accepting = listeners.into_iter().map(|listener| {
        let door = door.clone();
        accept(listener, stopping.clone(), TaskTracker::new(), move |socket, _| refuse(socket, door.clone()))
    });
    let accepting = futures::future::join_all(accepting);
    tracing::info!("standing by on {}: http {}", network.address, network.ports.http);
    let following = async {
        let _close_ports = stopping.clone().drop_guard();
        Engine::stand_by(directory, settings, move |status| _ = report.send(status.into())).await
    };
    tokio::join!(following, accepting).0
}

async fn refuse(socket: TcpStream, Door { tls, status }: Door) -> std::io::Result<()> {
    let (socket, _) = with_or_without_tls(socket, tls.as_ref()).await?;
    let answer = service_fn(|_| {
        let message = format!("this coordinator is a standby, and {}", *status.borrow());
        std::future::ready(Ok::<_, Infallible>(http::refusal(StatusCode::SERVICE_UNAVAILABLE, &message)))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    // A connection that stayed open would be refused after the takeover too.
    builder.keep_alive(false).timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    _ = builder.serve_connection(TokioIo::new(socket), answer).await;
    Ok(())
}
