//! Doris's HTTP API.

mod cluster;
mod expect;
mod multi_load;
mod page;
mod query_plan;
mod sql;
mod stream_load;
mod transactions;
mod visitor;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Query;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Extension, Router};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use quayside::Result;
use quayside_tvf::thrift;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use self::expect::{ContinueGate, GatedSocket};
use self::visitor::Visitor;
use crate::connection::Backend;
use crate::scanner;
use crate::socket::with_or_without_tls;

/// Connectors keep a connection idle for a whole checkpoint interval.
const IDLE: Duration = Duration::from_secs(3600);

pub(crate) async fn serve(socket: TcpStream, client: SocketAddr, backend: Backend) -> io::Result<()> {
    static ROUTES: LazyLock<Router> = LazyLock::new(|| routes().with_state(()));
    let stopping = backend.stopping.clone();
    let Some(opened) = stopping.run_until_cancelled(with_or_without_tls(socket, backend.tls.as_ref())).await
    else {
        return Ok(());
    };
    let (socket, is_secure) = opened?;
    let mut socket = BufReader::new(socket);
    let Some(first) = stopping.run_until_cancelled(timeout(IDLE, socket.fill_buf())).await else {
        return Ok(());
    };
    if first??.first() == Some(&thrift::FIRST_BYTE) {
        return scanner::serve(socket, is_secure, client, backend).await;
    }
    let routes = TowerToHyperService::new(ROUTES.clone());
    let gate = ContinueGate::default();
    let socket = GatedSocket { socket: Box::new(socket), gate: gate.clone() };
    let redirected = TaskTracker::new();
    let loads = redirected.clone();
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        let visitor = Visitor::new(&backend, client, is_secure, request.headers(), &loads);
        request.extensions_mut().insert(visitor);
        let request = gate.watch(request.map(Body::new));
        let routes = routes.clone();
        async move { routes.call(request.await).await }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE);
    let mut connection = Box::pin(builder.serve_connection(TokioIo::new(socket), service));
    if stopping.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.as_mut().await;
    }
    drop(connection);
    // A server that is stopping waits for its connections, and so for these.
    redirected.close();
    redirected.wait().await;
    Ok(())
}

fn routes() -> Router {
    Router::new()
        .merge(page::routes())
        .route("/metrics", get(cluster::metrics))
        .route("/api/health", get(cluster::health))
        .route("/api/bootstrap", get(async || envelope(json!({}))))
        .route("/api/backends", get(cluster::backends))
        .route("/rest/v2/manager/node/{kind}", get(cluster::nodes))
        .route("/api/query/{catalog}/{database}", post(sql::query))
        .route("/api/enable_light_schema_change/{database}/{table}", get(sql::light_schema_change))
        .route("/api/{database}/{table}/_schema", get(sql::schema))
        .route("/api/internal/{database}/{table}/_schema", get(sql::schema))
        .route("/api/{database}/{table}/_query_plan", post(query_plan::plan).get(query_plan::plan))
        .route("/api/_load_error_log", get(error_log))
        .route("/api/{database}/get_load_state", get(transactions::load_state))
        .route("/api/_http_stream", put(stream_load::by_sql))
        .route("/api/{database}/_stream_load_2pc", put(transactions::decide))
        .route("/api/{database}/{table}/_stream_load_2pc", put(transactions::decide))
        .route("/api/{database}/_multi_start", post(multi_load::start))
        .route("/api/{database}/_multi_desc", post(multi_load::describe))
        .route("/api/{database}/_multi_list", post(multi_load::list))
        .route("/api/{database}/_multi_unload", post(multi_load::unload))
        .route("/api/{database}/_multi_commit", post(multi_load::commit))
        .route("/api/{database}/_multi_abort", post(multi_load::abort))
        .route("/api/{database}/{table}/_load", put(multi_load::upload))
        .route("/api/{database}/{table}/_stream_load", put(stream_load::into_table))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such endpoint"))
        .method_not_allowed_fallback(async || {
            refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                "wrong method: a load is a PUT, as curl -T sends, and a _multi call is a POST",
            )
        })
}

/// The parts of a path, or of a query.
type Fields = HashMap<String, String>;

/// One field to a line, because shell scripts grep these replies.
fn pretty_text(reply: &Value) -> Vec<u8> {
    let mut text = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    reply
        .serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter))
        .expect("a JSON value can be written to memory");
    text.push(b'\n');
    text
}

fn pretty(status: StatusCode, reply: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], pretty_text(reply)).into_response()
}

fn envelope(data: Value) -> Response {
    pretty(StatusCode::OK, &json!({"msg": "success", "code": 0, "data": data, "count": 0}))
}

pub(crate) fn refusal(status: StatusCode, message: &str) -> Response {
    pretty(status, &json!({"status": "FAILED", "msg": message, "code": status.as_u16()}))
}

/// Doris's envelope, which carries a failure in `code`.
fn answer(outcome: Result<Value>) -> Response {
    match outcome {
        Ok(data) => envelope(data),
        Err(error) => {
            let (status, code) = if error.kind() == quayside::ErrorKind::AccessDenied {
                (StatusCode::UNAUTHORIZED, 401)
            } else {
                (StatusCode::OK, 1)
            };
            pretty(status, &json!({"msg": error.to_string(), "code": code, "data": null, "count": 0}))
        }
    }
}

/// As in Doris, this takes no login. The file's name is the secret.
async fn error_log(Extension(visitor): Extension<Visitor>, Query(query): Query<Fields>) -> Response {
    let open = move || query.get("file").and_then(|name| visitor.backend.engine.error_log(name));
    let Ok(Some(lines)) = tokio::task::spawn_blocking(open).await else {
        return refusal(StatusCode::NOT_FOUND, "there is no such log; it may have expired");
    };
    let pieces = futures::stream::try_unfold(lines, async |mut lines| {
        let read = move || {
            let piece = lines
                .by_ref()
                .take(1000)
                .map(|line| Ok(line? + "\n"))
                .collect::<Result<String>>()
                .map_err(io::Error::other)?;
            Ok::<_, io::Error>((!piece.is_empty()).then_some((piece, lines)))
        };
        tokio::task::spawn_blocking(read).await?
    });
    // The log holds users' data, which a browser must show as text.
    let headers =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (headers, Body::from_stream(pieces)).into_response()
}
