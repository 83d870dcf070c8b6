//! `get_load_state` and `_stream_load_2pc`.

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use quayside::{Decision, TxnId, TxnName};
use quayside_types::{bail, error};
use serde_json::json;

use super::stream_load::options;
use super::{Fields, authenticate, envelope, pretty, refusal};
use crate::connection::Backend;

pub(super) async fn load_state(
    State(backend): State<Backend>,
    Path(database): Path<String>,
    Query(mut query): Query<Fields>,
    headers: HeaderMap,
) -> Response {
    if let Err(error) = authenticate(&backend, &headers) {
        return refusal(StatusCode::UNAUTHORIZED, &error.to_string());
    }
    let label = query.remove("label").ok_or_else(|| error!(Invalid, "No label selected"));
    match label.and_then(|label| backend.engine.txn_status(&database, &TxnName::Label(label))) {
        Ok(status) => envelope(json!(status.name())),
        Err(error) => {
            pretty(StatusCode::OK, &json!({"msg": error.to_string(), "code": 1, "data": null, "count": 0}))
        }
    }
}

pub(super) async fn decide(
    State(backend): State<Backend>,
    Path(path): Path<Fields>,
    headers: HeaderMap,
) -> Response {
    let (user, engine) = (authenticate(&backend, &headers), backend.engine.clone());
    let work = async move {
        let mut options = user.and_then(|_| options(&headers))?;
        let operation = options.take("txn_operation").unwrap_or_default().to_lowercase();
        let decision = match operation.as_str() {
            "commit" => Decision::Commit,
            "abort" => Decision::Abort,
            _ => bail!(Invalid, "txn_operation must be commit or abort"),
        };
        let name = match (options.take_number("txn_id")?, options.take("label")) {
            (Some(id), _) => TxnName::Id(TxnId(id)),
            (None, Some(label)) => TxnName::Label(label),
            (None, None) => bail!(Invalid, "give the header txn_id or label"),
        };
        engine.decide(&path["database"], &name, decision).await?;
        Ok(format!("{name} {operation} successfully."))
    };
    let reply = match backend.run(work).await {
        Ok(message) => json!({"status": "Success", "msg": message}),
        Err(error) => json!({"status": "Fail", "msg": format!("errCode = 2, detailMessage = {error}")}),
    };
    pretty(StatusCode::OK, &reply)
}
