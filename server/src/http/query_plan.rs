//! `_query_plan`, which tells a connector the tablets of a query and where to [scan](crate::scanner) them.

use axum::Extension;
use axum::extract::Path;
use axum::response::Response;
use bytes::Bytes;
use quayside::{ErrorKind, TabletPlan};
use quayside_types::error;
use serde_json::{Map, Value, json};

use super::cluster::host_and_port;
use super::{Visitor, answer};

pub(super) async fn plan(
    Extension(visitor): Extension<Visitor>,
    Path((database, table)): Path<(String, String)>,
    body: Bytes,
) -> Response {
    let work = async {
        let ((host, port), mut session) = (host_and_port(&visitor)?, visitor.session()?);
        let request = serde_json::from_slice::<Value>(&body).unwrap_or_default();
        let query = request["sql"].as_str().map(str::to_owned);
        let query = query.ok_or_else(|| {
            error!(Invalid, "the body must be JSON such as {{\"sql\": \"SELECT * FROM d.t\"}}")
        })?;
        let plan = async move { session.plan_tablets(&database, &table, &query).await };
        let TabletPlan { token, tablets } = visitor.backend.run_as(true, plan).await?;
        let routing = |(id, version): (i64, i64)| {
            (
                id.to_string(),
                json!({"routings": [format!("{host}:{port}")], "version": version, "versionHash": 0, "schemaHash": 0}),
            )
        };
        Ok(
            json!({"status": 200, "opaqued_query_plan": token, "partitions": Map::from_iter(tablets.into_iter().map(routing))}),
        )
    };
    // Connectors look for the reason of a refusal inside the data.
    answer(work.await.or_else(|error: quayside::Error| match error.kind() {
        ErrorKind::AccessDenied => Err(error),
        _ => Ok(json!({"status": 400, "exception": error.to_string()})),
    }))
}
