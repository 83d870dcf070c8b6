//! The HTTP that a backend serves beside the library's gRPC, on the same port.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::put;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, future, stream};
use quayside_tvf::ByteStream;
use quayside_types::{Result, error};
use serde_json::json;
use tokio::sync::mpsc;

use super::{encode_headers, receive, send};
use crate::cluster::channel::Dialer;
use crate::cluster::waiting::{PATIENCE, Waiting};
use crate::network::read_ahead;

pub(super) const BODIES: &str = "/bodies";
pub(super) const REDIRECTS: &str = "/redirects";
pub(super) const LOADS: &str = "/api/_stream_load";

/// What a backend holds, by ticket.
#[derive(Clone, Default)]
pub(crate) struct Bodies {
    parked: Arc<Waiting<ByteStream>>,
    expected: Arc<Waiting<ExpectedClient>>,
}

struct ExpectedClient {
    to_coordinator: mpsc::Sender<Bytes>,
    reply: Body,
}

impl Bodies {
    pub(crate) fn take(&self, ticket: &str) -> ByteStream {
        self.parked.take(ticket).unwrap_or_else(|| {
            let gone = error!(Io, "the backend no longer has the body: send it again under the same label");
            stream::iter([Err(gone)]).boxed()
        })
    }

    pub(in crate::cluster) fn routes(&self, dialer: &Dialer) -> Router {
        Router::new()
            .route(&format!("{BODIES}/{{ticket}}"), put(park).get(give_back))
            .route(&format!("{REDIRECTS}/{{ticket}}"), put(expect))
            .route_layer(middleware::from_fn_with_state(dialer.clone(), require_secret))
            .route(&format!("{LOADS}/{{ticket}}"), put(arrive))
            .fallback(async || {
                (StatusCode::NOT_FOUND, "this is a backend: send requests to the coordinator\n")
            })
            .with_state(self.clone())
    }
}

async fn require_secret(State(dialer): State<Dialer>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION);
    if given.is_some_and(|given| dialer.admits(given.as_bytes())) {
        next.run(request).await
    } else {
        StatusCode::UNAUTHORIZED.into_response()
    }
}

/// An answer that lasts as long as its sender.
fn open_answer() -> (mpsc::Sender<Bytes>, Body) {
    let (sender, mut pieces) = mpsc::channel(1);
    let pieces = stream::poll_fn(move |context| pieces.poll_recv(context));
    (sender, Body::from_stream(pieces.map(Ok::<_, Infallible>)))
}

async fn park(State(bodies): State<Bodies>, Path(ticket): Path<String>, body: Body) -> Body {
    // The end of the answer stops a coordinator that is still sending.
    let (open, answer) = open_answer();
    bodies.parked.put(&ticket, receive(body).inspect(move |_| _ = &open).boxed());
    answer
}

async fn give_back(State(bodies): State<Bodies>, Path(ticket): Path<String>) -> Body {
    send(bodies.take(&ticket))
}

async fn expect(State(bodies): State<Bodies>, Path(ticket): Path<String>, reply: Body) -> Body {
    let (to_coordinator, answer) = open_answer();
    bodies.expected.put(&ticket, ExpectedClient { to_coordinator, reply });
    answer
}

/// The ticket stands for the login, which the coordinator has checked.
async fn arrive(
    State(bodies): State<Bodies>,
    Path(ticket): Path<String>,
    mut headers: HeaderMap,
    body: Body,
) -> Response {
    let reply = match bodies.expected.take(&ticket) {
        Some(client) => {
            headers.remove(header::AUTHORIZATION);
            bodies.parked.put(&ticket, read_ahead(body.into_data_stream()).boxed());
            let reply = client.announce(&headers).await;
            // A load that was refused has not read it.
            bodies.parked.take(&ticket);
            reply.map_or_else(hang_up, Body::from)
        }
        None => {
            let message = format!(
                "[NOT_AUTHORIZED]a redirect serves once, and for {} s: send the load to the coordinator",
                PATIENCE.as_secs()
            );
            Body::from(format!("{:#}\n", json!({"Status": "Fail", "Message": message})))
        }
    };
    ([(header::CONTENT_TYPE, "application/json")], reply).into_response()
}

/// The load may have committed, so no reply would be true.
fn hang_up(cause: quayside_types::Error) -> Body {
    tracing::warn!("a redirected load has lost its coordinator: {cause}");
    Body::from_stream(stream::once(future::err::<Bytes, _>(cause)))
}

impl ExpectedClient {
    /// Tells the coordinator that the client has come, and waits for the reply to it.
    async fn announce(self, headers: &HeaderMap) -> Result<Vec<u8>> {
        // If the coordinator has gone, the reply says so.
        _ = self.to_coordinator.send(encode_headers(headers)?).await;
        receive(self.reply).map_ok(Vec::from).try_concat().await
    }
}
