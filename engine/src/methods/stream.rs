//! Stream Load: one body, parsed on all cores as it arrives, under one label.

mod drift;
pub(crate) mod remote;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use quayside_catalog::{Counts, Table};
use quayside_tvf::ReadOptions;
use quayside_types::{Error, Privileges, Properties, Result, Scope, TxnId, Zone};

pub(super) use self::drift::Proposals;
use self::remote::RequestBody;
use crate::backend::Placement;
use crate::cluster::ComputeGroup;
use crate::cluster::remote_scan::{RemoteScanExec, RemoteSource, can_map_remotely};
use crate::execution::load::LoadPlan;
use crate::options::GroupMode;
use crate::pipeline::drift::proposed_changes;
use crate::pipeline::dry_run::PreviewRow;
use crate::pipeline::mapping::plan_mapping;
use crate::pipeline::options::{LoadOptions, RowOptions, names};
use crate::pipeline::target::Target;
use crate::plan::planner::Planner;
use crate::rights::{Rights, User};
use crate::scan::body::{BodyReader, check_size};
use crate::scan::stream_scan::{StreamMeter, StreamScanExec};
use crate::txn::history::{LoadTracker, STREAM_LOAD, short};
use crate::txn::load::{Ending, LoadTxn};
use crate::txn::{TxnManager, generated_label, receipt, two_phase};
use crate::variables::Variables;

#[derive(Clone, Debug)]
pub struct StreamLoad {
    pub database: String,
    pub table: String,
    pub user: User,
    /// Where it came from, for SHOW STREAM LOAD.
    pub client: String,
    /// Stream Load's headers. As in HTTP, unknown ones are ignored, unless they nearly spell an option.
    pub options: Properties,
}

impl StreamLoad {
    pub fn new(database: &str, table: &str) -> Self {
        Self {
            database: database.to_owned(),
            table: table.to_owned(),
            user: User::root(),
            client: String::new(),
            options: Properties::default(),
        }
    }

    #[must_use]
    pub fn option(mut self, name: &str, value: &str) -> Self {
        self.options.insert(name, value);
        self
    }

    /// The option that a name in lower case spells, or nearly spells.
    pub fn nearest_option(name: &str) -> Option<&'static str> {
        names::nearest_option(name)
    }
}

/// What became of a load. Unless `error` is set, its rows are durable. They are visible too, except
/// after `two_phase_commit` or `async_mode`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadReport {
    pub error: Option<Error>,
    pub label: String,
    /// `None` if it failed before it began.
    pub txn: Option<TxnId>,
    /// On failure, `loaded` is how many rows would have been.
    pub counts: Counts,
    pub bytes: u64,
    /// For [`Engine::error_log`](crate::Engine::error_log), if any row was rejected.
    pub error_log: Option<String>,
    pub first_error: Option<String>,
    /// Up to 100 JSON keys or other named fields that fed no column, if no column list was given.
    pub unused_fields: Vec<String>,
    /// The statements for the columns that `unknown_fields = add` added or widened, or in a dry run would.
    pub schema_changes: Vec<String>,
    /// The mode, if Group Commit took the rows.
    pub group_commit: Option<&'static str>,
    /// For a dry run, the first rows as the table would get them.
    pub preview: Option<Vec<PreviewRow>>,
    pub begin_time: Duration,
    pub plan_time: Duration,
    /// From the start of the body to its end.
    pub receive_time: Duration,
    /// From the start of the body until every segment is durable.
    pub write_time: Duration,
    pub commit_time: Duration,
}

impl LoadReport {
    pub(super) fn fill_in(&mut self, load: &LoadTxn) {
        let counters = &load.counters;
        (self.counts, self.error_log, self.first_error) =
            (counters.counts(), counters.log_name(), counters.first_error());
        self.unused_fields = counters.unused_fields();
        self.group_commit = load.grouped().map(GroupMode::name);
    }

    pub fn into_result(self) -> Result<Self> {
        self.error.clone().map_or(Ok(self), Err)
    }
}

pub(super) fn track_request(txns: &TxnManager, method: &str, request: &StreamLoad) -> Arc<LoadTracker> {
    let (tracker, header) = (txns.track(method, &request.user, &request.database), |name| {
        short(request.options.get(name).unwrap_or_default())
    });
    tracker.update(|record| {
        (record.label, record.comment, record.client) =
            (header("label"), header("comment"), request.client.clone());
        record.table_names.extend((!request.table.is_empty()).then(|| short(&request.table)));
    });
    tracker
}

pub(super) fn end_request(
    txns: &TxnManager,
    tracker: &LoadTracker,
    outcome: Result<()>,
    report: &mut LoadReport,
) {
    report.error = tracker.note(outcome).err();
    report.preview = tracker.dry_run().map(|dry| dry.preview());
    txns.core.metrics.stream_loads.add(1);
    txns.core.metrics.stream_load_time.add(tracker.age());
    txns.core.metrics.failed_stream_loads.add(report.error.is_some().into());
    txns.core.metrics.stream_load_bytes.add(report.bytes);
    if tracing::enabled!(tracing::Level::DEBUG) {
        let record = tracker.record();
        tracing::debug!(
            report.label,
            database = record.database,
            table = record.table_names.join(","),
            user = record.user,
            rows = report.counts.loaded,
            failed = report.error.is_some(),
            "stream load"
        );
    }
}

pub(crate) fn stream_load(
    txns: &Arc<TxnManager>,
    mut request: StreamLoad,
    body: RequestBody,
) -> BoxFuture<'_, LoadReport> {
    Box::pin(async move {
        let mut report = LoadReport::default();
        let tracker = track_request(txns, STREAM_LOAD, &request);
        let outcome = match begin(txns, &mut request, &tracker, &mut report) {
            Ok(load) => load_table(load, &request, body, None, &mut report).await,
            Err(error) => Err(error),
        };
        end_request(txns, &tracker, outcome, &mut report);
        report
    })
}

/// Claims the request's label, and takes the headers that say how its transaction ends.
pub(super) fn begin(
    txns: &Arc<TxnManager>,
    request: &mut StreamLoad,
    tracker: &Arc<LoadTracker>,
    report: &mut LoadReport,
) -> Result<LoadTxn> {
    let started = Instant::now();
    let headers = &mut request.options;
    drop_blanks(headers);
    if headers.take_flag("dry_run")? == Some(true) {
        tracker.make_dry(&txns.core)?;
    }
    let label = headers.take("label");
    report.label = label.clone().unwrap_or_default();
    let table = find_table(txns, &request.user, &request.database, &request.table)?;
    tracker.add_table(&table);
    names::check(headers)?;
    let is_two_phase = headers.take_flag("two_phase_commit")? == Some(true);
    let group_mode = GroupMode::choose(headers.get("group_commit"), &table.def)?.filter(|_| !is_two_phase);
    report.label =
        label.unwrap_or_else(|| generated_label(if group_mode.is_some() { "group_commit_" } else { "" }));
    let mut load = LoadTxn::begin(txns, tracker, table.database, &report.label, &txns.core.closing)?;
    load.group_mode = group_mode;
    if is_two_phase {
        load.ending = Ending::Prepare;
    }
    report.label.clone_from(&load.txn.label);
    report.txn = Some(load.txn.id);
    report.begin_time = started.elapsed();
    Ok(load)
}

/// A header with no value counts as not sent.
pub(super) fn drop_blanks(headers: &mut Properties) {
    headers.retain(|_, value| !value.is_empty());
}

/// The privilege comes first, so that a stranger learns nothing of tables or labels.
fn find_table(txns: &TxnManager, user: &User, database: &str, table: &str) -> Result<Arc<Table>> {
    let state = txns.core.catalog.state();
    Rights::of(&state, user.id).require(Privileges::LOAD, &Scope::table(database, table))?;
    state.table(database, table).cloned()
}

/// The request's options, and a planner for its user, time zone and compute group.
pub(super) fn take_options(
    load: &LoadTxn,
    request: &StreamLoad,
    headers: &mut Properties,
) -> Result<(LoadOptions, Planner)> {
    let settings = load.txns.core.settings();
    let options = LoadOptions::take(
        headers,
        &settings,
        load.txns.core.time_zone(),
        settings.stream_load_default_timeout_second,
    )?;
    let mut planner = planner_for(&load.txns, request, options.zone, headers);
    planner.is_dry_run = load.dry_run().is_some();
    Ok((options, planner))
}

fn planner_for(
    txns: &Arc<TxnManager>,
    request: &StreamLoad,
    zone: Zone,
    headers: &mut Properties,
) -> Planner {
    let mut variables = Variables::new(&request.user, zone);
    variables.compute_group = headers.take_any(&["compute_group", "cloud_cluster"]);
    let mut planner = Planner::new(txns, variables);
    planner.database = Some(request.database.clone());
    planner
}

/// Loads `body` as the request's headers say, and finishes `load`. `proposals` are those of the
/// other loads that it will commit with.
pub(super) fn load_table<'a>(
    mut load: LoadTxn,
    request: &'a StreamLoad,
    body: impl Into<RequestBody>,
    proposals: Option<&'a Proposals>,
    report: &'a mut LoadReport,
) -> BoxFuture<'a, Result<()>> {
    let mut body = body.into();
    Box::pin(async move {
        let txns = Arc::clone(&load.txns);
        let _ticket = txns.core.admit_load()?;
        let planning = Instant::now();
        let table = find_table(&txns, &request.user, &request.database, &request.table)?;
        let mut headers = request.options.clone();
        // Connectors name one layer of compression in both headers.
        if let (None, Some(encoding)) = (headers.get("compress_type"), headers.get("content-encoding")) {
            headers.insert("compress_type", encoding.to_owned());
        }
        let bodies = BodyReader::of(&txns.core);
        let length = headers.take_number("content-length")?;
        check_size(length.unwrap_or(0), bodies.limit)?;
        let (options, planner) = take_options(&load, request, &mut headers)?;
        let rows = RowOptions::take_headers(&mut headers, Default::default())?;
        let mut target = Target::for_load(&planner, &table, &rows.partitions, &options)?;
        load.set_max_filter_ratio(options.max_filter_ratio);
        load.set_timeout(options.timeout_seconds);
        load.counters.expect_bytes(length);
        load.add_write(&target);
        let mut shorter = receipt::request(&planner.catalog, &target, &mut load, &mut headers)?;
        let (reader, mut mapper) =
            plan_mapping(&planner, &target, &rows, &options, ReadOptions::take(&mut headers)?)?;
        let task_context = planner.task_context();
        // The planner holds a snapshot of the catalog, which would keep old segments on disk.
        drop((planner, table));
        let _abortable = two_phase::allow_abort(&load, target.table.id);
        report.plan_time = planning.elapsed();

        let started = Instant::now();
        if !shorter.is_empty() {
            let check =
                move |bytes: Result<Bytes>| bytes.and_then(|bytes| shorter.check(&bytes).map(|()| bytes));
            body = RequestBody::Here(body.into_bytes().map(check).boxed());
        }
        // Group Commit and a dry run keep the rows here, and new columns need the catalog.
        let needs_coordinator =
            load.group_mode.is_some() || load.dry_run().is_some() || reader.options.adds_columns();
        let group = ComputeGroup::of(&txns.core, &target.backends)
            .filter(|_| !needs_coordinator && can_map_remotely(&mapper));
        if let Some(group) = &group {
            body = load.deadline.limit(body.hand_to(&txns.core, group)).await?;
        }
        let waited = started.elapsed();
        let meter = StreamMeter::new(&load.counters);
        let plan = match (body, group) {
            (RequestBody::Parked(parked), Some(group)) => {
                let source = RemoteSource::Body { ticket: parked.ticket, limit: bodies.limit };
                let rows = RemoteScanExec::new(source, reader, mapper, &meter);
                LoadPlan::of_remote_stream(load, group, parked.member, rows, task_context)
            }
            (body, _) => {
                let body = bodies.metered(body.into_bytes(), &meter);
                let pieces = if reader.options.adds_columns() {
                    let table = target.table.id;
                    let surveyed =
                        drift::survey_body(&load, request, table, &reader.options, &rows, proposals, body);
                    let pieces;
                    (pieces, mapper) = load.deadline.limit(surveyed).await?;
                    target = Arc::clone(&mapper.target);
                    load.writes.clear();
                    load.add_write(&target);
                    pieces
                } else {
                    bodies.pieces(reader, body)
                };
                let placement = Placement::LeastBusy(target.backends.clone());
                let rows = StreamScanExec::of_pieces(pieces, mapper, placement.clone(), &load.counters);
                LoadPlan::of_stream(load, rows, placement, task_context)
            }
        };
        let outcome = plan.run().await;

        let written_at = plan.load.written_at.get().copied().unwrap_or_else(Instant::now);
        report.receive_time = waited + meter.progress().receive_time;
        report.write_time = written_at - started;
        report.commit_time = written_at.elapsed();
        report.bytes = plan.load.counters.add_bytes(0);
        report.fill_in(&plan.load);
        if outcome.is_ok() {
            report.schema_changes = proposed_changes(&target.table);
            proposals.inspect(|proposals| proposals.add(&target.table));
        }
        outcome
    })
}
