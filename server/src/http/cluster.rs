//! Where connectors should send their loads, and monitoring. The answer is always the address they used.

use std::time::Duration;

use axum::Extension;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use quayside::Result;
use quayside_types::bail;
use serde_json::json;
use tokio::time::timeout;

use super::{Visitor, answer, envelope, refusal};

/// A little longer than the engine waits for its catalog.
const HEALTH_PATIENCE: Duration = Duration::from_secs(6);

pub(super) async fn metrics(Extension(visitor): Extension<Visitor>) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], visitor.backend.engine.metrics()).into_response()
}

/// It goes the way that a load does, through the engine's threads to the catalog's.
pub(super) async fn health(Extension(Visitor { backend, .. }): Extension<Visitor>) -> Response {
    let engine = backend.engine.clone();
    match timeout(HEALTH_PATIENCE, backend.run(async move { engine.health().await })).await {
        Ok(Ok(health)) => envelope(json!({
            "status": "OK",
            "running_queries": health.running_queries,
            "queued_queries": health.queued_queries,
        })),
        Ok(Err(error)) => refusal(StatusCode::SERVICE_UNAVAILABLE, &error.to_string()),
        Err(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, "the engine's threads do not answer"),
    }
}

pub(super) fn host_and_port(visitor: &Visitor) -> Result<(&str, u16)> {
    let usual_port = if visitor.scheme == "https" { 443 } else { 80 };
    visitor
        .user
        .clone()
        .map(|_| (visitor.authority.host(), visitor.authority.port_u16().unwrap_or(usual_port)))
}

pub(super) async fn backends(Extension(visitor): Extension<Visitor>) -> Response {
    answer(
        host_and_port(&visitor)
            .map(|(host, port)| json!({"backends": [{"ip": host, "http_port": port, "is_alive": true}]})),
    )
}

pub(super) async fn nodes(Extension(visitor): Extension<Visitor>, Path(kind): Path<String>) -> Response {
    answer(host_and_port(&visitor).and_then(|(host, port)| {
        if !matches!(kind.as_str(), "frontends" | "backends") {
            bail!(Invalid, "the nodes are frontends or backends");
        }
        let query_port = visitor.backend.engine.address().map(|address| address.mysql_port.to_string());
        Ok(json!({"columnNames": ["Host", "HttpPort", "QueryPort", "Alive"], "rows": [[host, port.to_string(), query_port, "true"]]}))
    }))
}
