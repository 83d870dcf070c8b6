//! A Stream Load written as `INSERT ... SELECT ... FROM http_stream(...)`.

use std::sync::Arc;
use std::time::Instant;

use futures::future::BoxFuture;
use quayside_sql::SqlMode;
use quayside_sql::ast::Statement;
use quayside_tvf::ByteStream;
use quayside_types::{Result, bail};

use super::insertion::Insertion;
use super::stream;
use super::stream::{LoadReport, StreamLoad, end_request, take_options, track_request};
use crate::plan::planner::SystemTables;
use crate::scan::body::BodyReader;
use crate::txn::history::{LoadTracker, STREAM_LOAD, short};
use crate::txn::{TxnManager, two_phase};

/// Stream Load's headers that say what the statement says here, and so would be silently ignored.
const REPLACED_BY_SQL: &str = "columns where partitions temporary_partitions merge_type delete hidden_columns negative \
    partial_columns unique_key_update_mode function_column.sequence_col load_to_single_tablet \
    partial_update_new_key_behavior exact_values source_file";
/// The same, except that scripts often send these as well as giving them to `http_stream()`.
const FORMAT_HEADERS: &str = "format column_separator line_delimiter enclose escape trim_double_quotes skip_lines title_lines \
    compress_type encoding blank_rows jsonpaths json_root strip_outer_array read_json_by_line json_paths \
    empty_field_as_null unknown_fields";

/// Runs the INSERT in the option `sql`, which names the database and table, over `body`.
pub(crate) fn http_stream(
    txns: &Arc<TxnManager>,
    system_tables: Arc<dyn SystemTables>,
    mut request: StreamLoad,
    body: ByteStream,
) -> BoxFuture<'_, LoadReport> {
    Box::pin(async move {
        let mut report = LoadReport::default();
        let tracker = track_request(txns, STREAM_LOAD, &request);
        let outcome = load(txns, system_tables, &mut request, &tracker, body, &mut report).await;
        end_request(txns, &tracker, outcome, &mut report);
        report
    })
}

async fn load(
    txns: &Arc<TxnManager>,
    system_tables: Arc<dyn SystemTables>,
    request: &mut StreamLoad,
    tracker: &Arc<LoadTracker>,
    body: ByteStream,
    report: &mut LoadReport,
) -> Result<()> {
    let (_ticket, sql) = (txns.core.admit_load()?, request.options.take("sql").unwrap_or_default());
    let mut statements = quayside_sql::split(&sql, SqlMode::parse(""))?;
    let (Some(Statement::Insert(insert)), true) =
        (statements.pop().map(|last| last.parse()).transpose()?, statements.is_empty())
    else {
        bail!(Invalid, "the sql header must be one INSERT INTO db.table SELECT ... FROM http_stream(...)")
    };
    let Some(database) = insert.table.database.clone() else {
        bail!(Invalid, "the sql header must name the table with its database, as in db.{}", insert.table.name)
    };
    let unsaid = FORMAT_HEADERS.split(' ').filter(|header| !sql.to_lowercase().contains(header));
    if let Some(header) =
        REPLACED_BY_SQL.split(' ').chain(unsaid).find(|header| request.options.get(header).is_some())
    {
        bail!(Invalid, "the {header} header does not apply to _http_stream: say it in the sql header");
    }
    (request.database, request.table) = (database, insert.table.name.clone());
    if let Some(label) = &insert.label
        && request.options.insert("label", label.clone()).is_some_and(|header| header != *label)
    {
        bail!(Invalid, "the label header and WITH LABEL differ");
    }
    tracker.update(|record| record.database = short(&request.database));
    let mut load = stream::begin(txns, request, tracker, report)?;
    let (options, mut planner) = take_options(&load, request, &mut request.options.clone())?;
    let table = planner.table(&insert.table)?.id;
    let started = Instant::now();
    load.set_timeout(options.timeout_seconds);
    let _abortable = two_phase::allow_abort(&load, table);
    // The columns are inferred from the body, and the query may read it more than once.
    let (file, _spool) = load.deadline.limit(BodyReader::of(&txns.core).spool(body)).await?;
    report.bytes = file.size();
    report.receive_time = started.elapsed();

    planner.refresh();
    planner.system_tables = Some(system_tables);
    planner.function_inputs.body = Some(file);
    let table = Arc::clone(planner.catalog.current(table)?);
    let mut insertion = Insertion { planner, load, strict: options.strict };
    insertion.start_counting(options.max_filter_ratio);
    let plan = insertion.plan_insert(insertion.load.new_attempt(), &table, *insert).await?;
    let outcome = plan.run().await;
    report.write_time = started.elapsed();
    report.fill_in(&plan.load);
    outcome
}
