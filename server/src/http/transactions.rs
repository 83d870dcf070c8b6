//! `get_load_state` and `_stream_load_2pc`.

use axum::Extension;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use quayside::{Decision, TxnId, TxnName};
use quayside_types::{bail, error};
use serde_json::json;

use super::stream_load::options;
use super::{Fields, Visitor, answer, pretty};

pub(super) async fn load_state(
    Extension(visitor): Extension<Visitor>,
    Path(database): Path<String>,
    Query(mut query): Query<Fields>,
) -> Response {
    answer(visitor.user.and_then(|user| {
        let label = query.remove("label").ok_or_else(|| error!(Invalid, "No label selected"))?;
        Ok(json!(visitor.backend.engine.txn_status(&database, &TxnName::Label(label), &user)?.name()))
    }))
}

pub(super) async fn decide(
    Extension(Visitor { backend, user, .. }): Extension<Visitor>,
    Path(path): Path<Fields>,
    headers: HeaderMap,
) -> Response {
    let engine = backend.engine.clone();
    let work = async move {
        let (user, mut options) = (user?, options(&headers)?);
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
        engine.decide(&path["database"], &name, decision, &user).await?;
        Ok(format!("{name} {operation} successfully."))
    };
    let reply = match backend.run(work).await {
        Ok(message) => json!({"status": "Success", "msg": message}),
        Err(error) => json!({"status": "Fail", "msg": format!("errCode = 2, detailMessage = {error}")}),
    };
    pretty(StatusCode::OK, &reply)
}
