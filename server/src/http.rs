//! Doris's HTTP API.

mod multi_load;
mod stream_load;
mod transactions;

use std::collections::HashMap;
use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::serve::ListenerExt;
use base64::prelude::{BASE64_STANDARD, Engine};
use quayside::Result;
use quayside_types::error;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::connection::Backend;

pub(crate) async fn serve(listener: TcpListener, backend: Backend) -> std::io::Result<()> {
    let routes = axum::Router::new()
        .route("/", get(async || concat!("Quayside ", env!("CARGO_PKG_VERSION"), "\n")))
        .route("/api/health", get(async || envelope(json!({"status": "OK"}))))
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
        });
    axum::serve(
        listener.tap_io(|socket| _ = socket.set_nodelay(true)),
        routes.with_state(backend).into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}

/// The parts of a path, or of a query.
type Fields = HashMap<String, String>;

/// One field to a line, because shell scripts grep these replies.
fn pretty(status: StatusCode, reply: &Value) -> Response {
    let mut text = Vec::new();
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    reply
        .serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter))
        .expect("a JSON value can be written to memory");
    text.push(b'\n');
    (status, [(header::CONTENT_TYPE, "application/json")], text).into_response()
}

fn envelope(data: Value) -> Response {
    pretty(StatusCode::OK, &json!({"msg": "success", "code": 0, "data": data, "count": 0}))
}

fn refusal(status: StatusCode, message: &str) -> Response {
    pretty(status, &json!({"status": "FAILED", "msg": message, "code": status.as_u16()}))
}

/// Returns the user.
fn authenticate(backend: &Backend, headers: &HeaderMap) -> Result<String> {
    let credentials = || {
        let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let decoded = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?)
            .ok()
            .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
        decoded.split_once(':').map(|(user, password)| (user.to_owned(), password.to_owned()))
    };
    let (user, password) = credentials()
        .ok_or_else(|| error!(AccessDenied, "no valid Basic authorization: with curl, add -u root:"))?;
    backend.engine.authenticate(&user, password.as_bytes()).map(|()| user)
}

/// As in Doris, this takes no login. The file's name is the secret.
async fn error_log(State(backend): State<Backend>, Query(query): Query<Fields>) -> Response {
    let Some(path) = query.get("file").and_then(|name| backend.engine.error_log(name)) else {
        return refusal(StatusCode::NOT_FOUND, "there is no such log; it may have expired");
    };
    match tokio::fs::File::open(path).await {
        Ok(file) => {
            // The log holds users' data, which a browser must show as text.
            let headers = [
                (header::CONTENT_TYPE, "text/plain; charset=utf-8"),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            ];
            (headers, Body::from_stream(tokio_util::io::ReaderStream::new(file))).into_response()
        }
        Err(error) => refusal(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}
