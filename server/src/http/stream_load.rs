//! `_stream_load` and `_http_stream`. The status is 200 whatever happens, because connectors drop a
//! batch on any other. The one exception is the 307 that `stream_load_redirect` asks for.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, RawQuery};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::Stream;
use quayside::{Error, ErrorKind, LoadReport, Properties, Redirect, Result, StreamLoad};
use quayside_types::bail;
use serde_json::{Value, json};

use super::{Visitor, pretty, pretty_text};

pub(super) async fn into_table(
    Extension(visitor): Extension<Visitor>,
    Path(table): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let request = request(&visitor, table, query, &headers);
    if visitor.awaits_continue
        && let Ok(request) = &request
        && let Some(redirect) = redirect(&visitor, request.clone()).await
    {
        // The body that was announced will not come, so the connection can carry no other request.
        let location = [(header::LOCATION, redirect.location()), (header::CONNECTION, "close")]
            .map(|(name, value)| (name, value.to_owned()));
        visitor.redirected.clone().spawn(load_redirected(visitor, request.clone(), redirect));
        let notice =
            json!({"Status": "Fail", "Message": "nothing was loaded: follow the redirect, as curl -L does"});
        return (location, pretty(StatusCode::TEMPORARY_REDIRECT, &notice)).into_response();
    }
    let (engine, body) = (visitor.backend.engine.clone(), receive(body));
    let load = async move { Ok(engine.stream_load(request?, body).await) };
    pretty(StatusCode::OK, &run(&visitor, &headers, load).await)
}

pub(super) async fn by_sql(
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let request = request(&visitor, Default::default(), query, &headers);
    let (engine, body) = (visitor.backend.engine.clone(), receive(body));
    let load = async move { Ok(engine.http_stream(request?, body).await) };
    pretty(StatusCode::OK, &run(&visitor, &headers, load).await)
}

fn request(
    visitor: &Visitor,
    (database, table): (String, String),
    query: Option<String>,
    headers: &HeaderMap,
) -> Result<StreamLoad> {
    let user = visitor.user.clone()?;
    let options = options(headers)?;
    check_query(&query.unwrap_or_default(), &options)?;
    Ok(StreamLoad { database, table, user, client: visitor.client.ip().to_string(), options })
}

async fn redirect(visitor: &Visitor, request: StreamLoad) -> Option<Redirect> {
    let (engine, is_secure) = (visitor.backend.engine.clone(), visitor.scheme == "https");
    if !engine.redirects_stream_loads() {
        return None;
    }
    visitor
        .backend
        .run(async move { Ok(engine.redirect_stream_load(&request, is_secure).await) })
        .await
        .ok()?
}

/// The options are those that the client sends to the backend, as in Doris.
async fn load_redirected(visitor: Visitor, request: StreamLoad, mut redirect: Redirect) {
    let headers = match redirect.arrival().await {
        Ok(headers) => headers,
        Err(error) => {
            tracing::warn!("a Stream Load from {} was redirected, and not loaded: {error}", request.client);
            return;
        }
    };
    let engine = &visitor.backend.engine;
    let load =
        options(&headers).map(|options| engine.load_redirected(StreamLoad { options, ..request }, &redirect));
    let reply = run(&visitor, &headers, async move { Ok(load?.await) }).await;
    redirect.reply(pretty_text(&reply).into()).await;
}

/// Runs a load to its end, and gives the reply.
async fn run(
    visitor: &Visitor,
    headers: &HeaderMap,
    load: impl Future<Output = Result<LoadReport>> + Send + 'static,
) -> Value {
    let started = Instant::now();
    let report = visitor.backend.finish(load).await;
    let text = |name| {
        headers
            .get(name)
            .map_or(String::new(), |value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    let report = report.unwrap_or_else(|error| LoadReport {
        error: Some(error),
        label: text("label"),
        ..LoadReport::default()
    });
    let site = format!("{}://{}", visitor.scheme, visitor.authority);
    let is_two_phase = text("two_phase_commit").eq_ignore_ascii_case("true");
    reply(&report, &text("comment"), is_two_phase, &site, started.elapsed())
}

pub(super) fn options(headers: &HeaderMap) -> Result<Properties> {
    let mut options = Properties::default();
    for (name, value) in headers.iter().filter(|(name, _)| *name != header::AUTHORIZATION) {
        let Ok(value) = std::str::from_utf8(value.as_bytes()) else {
            bail!(Invalid, "the {name} header is not UTF-8")
        };
        options.insert(name.as_str(), value);
    }
    Ok(options)
}

/// Only headers count, so `?dry_run=true` would load the data.
fn check_query(query: &str, headers: &Properties) -> Result<()> {
    let names = query.split('&').filter_map(|parameter| parameter.split('=').next());
    let mut options = names.filter_map(|name| StreamLoad::nearest_option(&name.to_lowercase()));
    match options.find(|option| headers.get(option).is_none()) {
        Some(option) => bail!(Invalid, "{option} must be a header, not a part of the URL"),
        None => Ok(()),
    }
}

pub(super) fn receive(body: Body) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
    quayside::network::read_ahead(body.into_data_stream())
}

fn message(error: &Error) -> String {
    let code = match error.kind() {
        ErrorKind::LabelInUse { .. } => {
            return format!("[LABEL_ALREADY_EXISTS]errCode = 2, detailMessage = {error}");
        }
        ErrorKind::DataQuality => "DATA_QUALITY_ERROR",
        ErrorKind::AccessDenied => "NOT_AUTHORIZED",
        ErrorKind::Timeout => "TIMEOUT",
        ErrorKind::Limit => "EXCEEDED_LIMIT",
        ErrorKind::Conflict => "ABORTED",
        ErrorKind::Cancelled => "CANCELLED",
        ErrorKind::Io => "IO_ERROR",
        ErrorKind::Corrupt | ErrorKind::Internal => "INTERNAL_ERROR",
        _ => "ANALYSIS_ERROR",
    };
    format!("[{code}]{error}")
}

fn reply(report: &LoadReport, comment: &str, is_two_phase: bool, site: &str, elapsed: Duration) -> Value {
    let (status, existing) = match report.error.as_ref().map(Error::kind) {
        None => ("Success", None),
        Some(ErrorKind::LabelInUse { finished, .. }) => {
            ("Label Already Exists", Some(if finished { "FINISHED" } else { "RUNNING" }))
        }
        Some(_) => ("Fail", None),
    };
    let millis = |time: Duration| time.as_millis() as u64;
    let mut reply = json!({
        "TxnId": report.txn.map_or(-1, |txn| txn.0),
        "Label": report.label,
        "Comment": comment,
        "TwoPhaseCommit": report.group_commit.is_none().then(|| is_two_phase.to_string()),
        "GroupCommit": report.group_commit.map(|_| true),
        "GroupCommitMode": report.group_commit,
        "Status": status,
        "ExistingJobStatus": existing,
        "Message": report.error.as_ref().map_or("OK".to_owned(), message),
        "NumberTotalRows": report.counts.total(),
        "NumberLoadedRows": if report.error.is_none() { report.counts.loaded } else { 0 },
        "NumberFilteredRows": report.counts.filtered,
        "NumberUnselectedRows": report.counts.unselected,
        "LoadBytes": report.bytes,
        "LoadTimeMs": millis(elapsed),
        "BeginTxnTimeMs": millis(report.begin_time),
        "StreamLoadPutTimeMs": millis(report.plan_time),
        // The body is parsed as it arrives, so reading and receiving are one stretch of time.
        "ReadDataTimeMs": millis(report.receive_time),
        "WriteDataTimeMs": millis(report.write_time),
        "ReceiveDataTimeMs": millis(report.receive_time),
        "CommitAndPublishTimeMs": millis(report.commit_time),
        "ErrorURL": report.error_log.as_ref().map(|name| format!("{site}/api/_load_error_log?file={name}")),
        "FirstErrorMsg": report.first_error.as_ref().filter(|_| report.error.is_some()),
        "UnusedFields": Some(&report.unused_fields).filter(|names| !names.is_empty()),
        "SchemaChanges": Some(&report.schema_changes).filter(|statements| !statements.is_empty()),
        "DryRun": report.preview.as_ref().map(|_| true),
        "Preview": report.preview.clone().map(|rows| rows.into_iter().map(Value::from_iter).collect::<Value>()),
    });
    reply.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    reply
}
