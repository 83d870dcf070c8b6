//! Doris's HTTP API.

mod stream_load;

use std::collections::HashMap;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::serve::ListenerExt;
use base64::prelude::{BASE64_STANDARD, Engine};
use quayside::{LabelState, Result};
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
        .route("/api/{database}/get_load_state", get(load_state))
        .route("/api/{database}/{table}/_stream_load", put(stream_load::handle))
        .fallback(async || refusal(StatusCode::NOT_FOUND, "there is no such endpoint"))
        .method_not_allowed_fallback(async || {
            refusal(StatusCode::METHOD_NOT_ALLOWED, "wrong method: a load is a PUT, as curl -T sends")
        });
    axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), routes.with_state(backend)).await
}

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

async fn load_state(
    State(backend): State<Backend>,
    Path(database): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Response {
    if let Err(error) = authenticate(&backend, &headers) {
        return refusal(StatusCode::UNAUTHORIZED, &error.to_string());
    }
    let label = query.get("label").ok_or_else(|| error!(Invalid, "No label selected"));
    match label.and_then(|label| backend.engine.label_state(&database, label)) {
        Ok(LabelState::Unknown) => envelope(json!("UNKNOWN")),
        Ok(LabelState::Running(_)) => envelope(json!("PREPARE")),
        Ok(LabelState::Committed(_)) => envelope(json!("VISIBLE")),
        Ok(LabelState::Aborted) => envelope(json!("ABORTED")),
        Err(error) => {
            pretty(StatusCode::OK, &json!({"msg": error.to_string(), "code": 1, "data": null, "count": 0}))
        }
    }
}

/// As in Doris, this takes no login. The file's name is the secret.
async fn error_log(State(backend): State<Backend>, Query(query): Query<HashMap<String, String>>) -> Response {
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
