//! Where connectors should send their loads, and monitoring. The answer is always the address they used.

use axum::Extension;
use axum::extract::Path;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use quayside::Result;
use quayside_types::bail;
use serde_json::json;

use super::{Visitor, answer};

pub(super) async fn metrics(Extension(visitor): Extension<Visitor>) -> Response {
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], visitor.backend.engine.metrics()).into_response()
}

fn host_and_port(visitor: &Visitor) -> Result<(&str, u16)> {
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
