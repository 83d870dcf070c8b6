//! `_stream_load` and `_http_stream`. The status is 200 whatever happens, because connectors drop a
//! batch on any other.

use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, RawQuery};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use quayside::{Error, ErrorKind, LoadReport, Properties, Result, StreamLoad};
use quayside_types::{bail, error};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Visitor, pretty};

/// How long the sender of a refused body may pause before we hang up.
const DRAIN_PATIENCE: Duration = Duration::from_secs(30);

pub(super) async fn into_table(
    Extension(visitor): Extension<Visitor>,
    Path(table): Path<(String, String)>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    load(visitor, Some(table), query, headers, body).await
}

pub(super) async fn by_sql(
    Extension(visitor): Extension<Visitor>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Body,
) -> Response {
    load(visitor, None, query, headers, body).await
}

async fn load(
    visitor: Visitor,
    table: Option<(String, String)>,
    query: Option<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let Visitor { backend, client, user, authority, scheme } = visitor;
    let (started, body, has_table) = (Instant::now(), receive(body), table.is_some());
    let ((database, table), client) = (table.unwrap_or_default(), client.ip().to_string());
    let request = user.and_then(|user| {
        let options = options(&headers)?;
        check_query(&query.unwrap_or_default(), &options)?;
        Ok(StreamLoad { database, table, user, client, options })
    });
    let engine = backend.engine.clone();
    let work = async move {
        Ok(if has_table {
            engine.stream_load(request?, body).await
        } else {
            engine.http_stream(request?, body).await
        })
    };
    let report = backend.finish(work).await;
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
    let site = format!("{scheme}://{authority}");
    let is_two_phase = text("two_phase_commit").eq_ignore_ascii_case("true");
    pretty(StatusCode::OK, &reply(&report, &text("comment"), is_two_phase, &site, started.elapsed()))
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

/// Reads the body ahead of the load. If the load gives up, the rest is still read and thrown away:
/// a client that is busy sending would otherwise get a broken pipe instead of the reason.
pub(super) fn receive(body: Body) -> impl Stream<Item = Result<Bytes>> + Send + 'static {
    let (sender, receiver) = mpsc::channel(8);
    tokio::spawn(async move {
        let mut pieces = body.into_data_stream();
        loop {
            let piece = tokio::select! {
                piece = pieces.next() => piece.transpose(),
                () = sender.closed() => break,
            };
            let is_last = !matches!(piece, Ok(Some(_)));
            _ = sender.send(piece).await;
            if is_last {
                return;
            }
        }
        while let Ok(Some(Ok(_))) = tokio::time::timeout(DRAIN_PATIENCE, pieces.next()).await {}
    });
    // Only an explicit `None` is the body's end. A channel that just closes is a body cut short.
    stream::try_unfold(receiver, |mut receiver| async move {
        match receiver.recv().await {
            Some(Ok(piece)) => Ok(piece.map(|piece| (piece, receiver))),
            Some(Err(cause)) => Err(error!(Io, "the body ended early: {cause}")),
            None => Err(error!(Io, "the body ended early")),
        }
    })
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
