//! REPLAY LOAD: reads a finished load's rejected rows again, under its options as the statement corrects them.
//!
//! The commit that adds the rows also marks that load as replayed, so they go in once.

mod since;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::{StreamExt, stream};
use quayside_catalog::{LoadFilter, LoadRecord, LoadState, Table};
use quayside_functions::Env;
use quayside_sql::ast::{DataDescription, TableName};
use quayside_tvf::{ReadOptions, Reader};
use quayside_types::{Error, ErrorKind, Properties, Result, TableId, bail, error, parse_flag};

use self::since::Since;
use crate::backend::{Placement, blocking};
use crate::ddl::drift;
use crate::execution::load::LoadPlan;
use crate::options::parse_ratio;
use crate::output::Done;
use crate::pipeline::counters::{BatchCounts, LoadCounters};
use crate::pipeline::decode::map_in_order;
use crate::pipeline::error_logs::{ErrorLogs, Position};
use crate::pipeline::mapper::Mapper;
use crate::pipeline::mapping::plan_mapping;
use crate::pipeline::options::{Clauses, LoadOptions, ReplayOptions, RowOptions};
use crate::pipeline::sink::RowSink;
use crate::pipeline::target::Target;
use crate::plan::load::LoadInput;
use crate::plan::planner::Planner;
use crate::scan::stream_scan::StreamScanExec;
use crate::txn::describe_txn;
use crate::txn::history::LoadTracker;
use crate::txn::load::LoadTxn;

pub(crate) const REPLAY: &str = "REPLAY";

/// Pieces of rejects that were read the same way.
type Part = (Arc<ReplayOptions>, Vec<Position>);

const REPLACE_NEWER_ROWS: &str = "replace_newer_rows";

pub(crate) async fn replay(
    planner: Planner,
    of: TableName,
    label: String,
    properties: Properties,
) -> Result<Done> {
    let tracker = planner.track(REPLAY, &of.database)?;
    tracker.note(run(planner, &tracker, &of, &label, properties).await)?;
    let LoadRecord { counts, txn, .. } = tracker.record();
    let info = txn.map_or(String::new(), |txn| describe_txn(&label, txn, "VISIBLE"));
    Ok(Done { verb: "REPLAY LOAD", rows: counts.loaded, filtered: counts.filtered, info, first_id: None })
}

pub(crate) async fn run(
    mut planner: Planner,
    tracker: &Arc<LoadTracker>,
    of: &TableName,
    label: &str,
    mut corrections: Properties,
) -> Result<()> {
    let about = |error: Error| error.about(format_args!("cannot replay load {}", of.name));
    let database = planner.catalog.database(planner.database(&of.database)?)?.id;
    let mut load = LoadTxn::begin(&planner.txns, tracker, database, label, &planner.cancel)?;
    let ids: Vec<i64> = find(&planner, of).await.map_err(about)?.iter().map(|load| load.id).collect();
    tracker.claim_replay(ids.clone()).map_err(about)?;
    // Again, because another replay may have committed before the claim.
    let loads = find(&planner, of).await.map_err(about)?;
    if !loads.iter().map(|load| &load.id).eq(&ids) {
        return Err(about(error!(Conflict, "its label has just been used again")));
    }
    let since = Since::of(&loads);
    tracker.update(|record| record.first_later_rowset = Some(since.first_rowset));
    let logs = Arc::clone(&planner.txns.error_logs);
    let parts = blocking(move || survey(&logs, &loads)).await.map_err(about)?;
    if let Some(key) = ["skip_lines", "title_lines", "compress_type", "envelope"]
        .iter()
        .find(|key| corrections.get(key).is_some())
    {
        bail!(Invalid, "{key} applies to the whole input, not to the rows that are replayed");
    }
    let ratio = corrections
        .take("max_filter_ratio")
        .map_or(Ok(0.0), |ratio| parse_ratio("max_filter_ratio", &ratio))?;
    let replaces_newer_rows =
        corrections.take(REPLACE_NEWER_ROWS).map(|text| parse_flag(REPLACE_NEWER_ROWS, &text));
    let replaces_newer_rows = replaces_newer_rows.transpose()?.unwrap_or(false);
    load.set_max_filter_ratio(ratio);
    let mut inputs = Vec::new();
    let proposed = propose(&mut planner, &parts, &corrections).await?;
    for (replay_options, pieces) in parts {
        let Planned { reader, mapper, timeout_seconds, .. } =
            plan(&mut planner, &replay_options, &corrections, &proposed)?;
        load.set_timeout(timeout_seconds);
        load.add_write(&mapper.target);
        let rows = crate::operator::plan(scan(&load, pieces, reader, mapper), Vec::new());
        inputs.push(LoadInput::scan("rejected rows", rows, None)?);
    }
    if let Some(reads) = since.reads(&planner.catalog, &load.writes).filter(|_| !replaces_newer_rows) {
        load.reads = reads.into();
    }
    let plan = LoadPlan::new(load, inputs, &planner.state).await?;
    drop(planner);
    plan.run().await.map_err(|error| match error.kind() {
        ErrorKind::Conflict if plan.load.reads.get().is_some() => about(error!(
            Conflict,
            "its rejected rows may be older than those that the table now has for their keys. \
             To replace those all the same, add the property \"{REPLACE_NEWER_ROWS}\" = \"true\""
        )),
        _ => error,
    })
}

/// The parts of the label's latest finished transaction that rejected rows.
async fn find(planner: &Planner, of: &TableName) -> Result<Vec<LoadRecord>> {
    let (txns, filter) =
        (Arc::clone(&planner.txns), LoadFilter { label: Some(of.name.clone()), ..LoadFilter::default() });
    let (mut loads, database) = (
        blocking(move || txns.loads(filter).collect::<Result<Vec<_>>>()).await?,
        planner.database(&of.database)?,
    );
    loads.retain(|load| load.database == database && planner.rights().sees_load(load));
    let Some(txn) = loads.iter().find(|load| load.state == LoadState::Finished).map(|load| load.txn) else {
        if loads.is_empty() {
            bail!(Invalid, "the history has no load with that label");
        }
        bail!(Invalid, "it has not committed any rows, so mend its options and run it again");
    };
    loads.retain(|load| load.state == LoadState::Finished && load.txn == txn && load.counts.filtered > 0);
    if let Some(label) = loads.iter().find_map(|load| load.replayed_by.as_ref()) {
        bail!(AlreadyExists, "its rejected rows have been replayed already, under the label {label}");
    }
    if loads.is_empty() {
        bail!(Invalid, "it rejected no rows");
    }
    loads.reverse();
    Ok(loads)
}

/// Checks that every rejected row is there, and puts the pieces in the order of the input.
fn survey(logs: &ErrorLogs, loads: &[LoadRecord]) -> Result<Vec<Part>> {
    let mut parts: Vec<Part> = Vec::new();
    for LoadRecord { error_log, counts, .. } in loads {
        let (name, mut pieces, mut kept) = (error_log.clone().unwrap_or_default(), Vec::new(), 0);
        for read in logs.read(&name).ok_or_else(expired)? {
            let (position, rejects) = read?;
            kept += rejects.rows.len() as u64;
            if rejects.is_last {
                continue;
            }
            let Some((replay_options, _)) = rejects.replay else {
                bail!(
                    Unsupported,
                    "some rows were rejected before they had a table, by a table function or for naming none"
                );
            };
            let line = rejects.rows.first().filter(|first| first.message.is_none()).map(|first| first.line);
            pieces.push(((rejects.place.file, rejects.place.offset, line), position, replay_options));
        }
        if kept != counts.filtered {
            bail!(
                Limit,
                "only {kept} of its {} rejected rows were kept, because of load_error_log_limit_bytes",
                counts.filtered
            );
        }
        pieces.sort_by(|a, b| a.0.cmp(&b.0));
        for (_, position, replay_options) in pieces {
            match parts.iter_mut().find(|(known, _)| *known == replay_options) {
                Some((_, pieces)) => pieces.push(position),
                None => parts.push((replay_options, vec![position])),
            }
        }
    }
    Ok(parts)
}

fn expired() -> Error {
    error!(
        Invalid,
        "its rejected rows have expired (load_error_log_reserve_hours, load_error_log_total_bytes)"
    )
}

/// The tables as the rows need them to be, for those that `unknown_fields = add` changes.
async fn propose(
    planner: &mut Planner,
    parts: &[Part],
    corrections: &Properties,
) -> Result<HashMap<TableId, Arc<Table>>> {
    let mut proposed = HashMap::new();
    for (replay_options, pieces) in parts {
        let Planned { reader, mapper, rows, .. } = plan(planner, replay_options, corrections, &proposed)?;
        if !reader.options.adds_columns() {
            continue;
        }
        let table = Arc::clone(&mapper.target.table);
        let mut survey = drift::survey(&table, &reader, &rows);
        let logs = Arc::clone(&planner.txns.error_logs);
        let pieces = pieces.clone();
        let look = move || {
            for position in pieces {
                let rejects = logs.read_at(&position)?.ok_or_else(expired)?;
                let (_, context) = rejects.replay.as_ref().ok_or_else(expired)?;
                let records = Vec::from_iter(rejects.rows.iter().map(|reject| &reject.record));
                survey.add_saved(&rejects.place.file, context, &records)?;
            }
            drift::propose(&table, &survey)
        };
        proposed.extend(blocking(look).await?.map(|table| (table.id, table)));
    }
    Ok(proposed)
}

struct Planned {
    reader: Arc<Reader>,
    mapper: Mapper,
    rows: RowOptions,
    timeout_seconds: u64,
}

fn plan(
    planner: &mut Planner,
    replay_options: &ReplayOptions,
    corrections: &Properties,
    proposed: &HashMap<TableId, Arc<Table>>,
) -> Result<Planned> {
    let base = match &replay_options.clauses {
        Some(Clauses::Description(text)) => quayside_sql::parse_stored_description(text)?,
        Some(Clauses::Routine(text)) => quayside_sql::parse_stored_clauses(text)?,
        None => DataDescription::default(),
    };
    let (mut given, settings) = (replay_options.options.clone(), planner.core.settings());
    // The recipe's spelling would win over these aliases.
    for (alias, key) in [
        ("time_zone", "timezone"),
        ("json_paths", "jsonpaths"),
        ("partial_columns", "unique_key_update_mode"),
    ] {
        corrections.get(alias).inspect(|_| drop(given.take(key)));
    }
    given.extend(corrections.clone());
    super::stream::drop_blanks(&mut given);
    let options = LoadOptions::take(
        &mut given,
        &settings,
        planner.core.time_zone(),
        settings.stream_load_default_timeout_second,
    )?;
    let mut rows =
        RowOptions { clauses: replay_options.clauses.clone(), ..RowOptions::take_headers(&mut given, base)? };
    rows.take_message_fields(&mut given)?;
    let read = ReadOptions::take(&mut given)?;
    given.refuse_rest("REPLAY LOAD")?;
    planner.env = Env::new(options.zone);
    let table = planner
        .catalog
        .current(replay_options.table)
        .map_err(|_| error!(Invalid, "the table that rejected the rows has been dropped"))?;
    let table = proposed.get(&table.id).filter(|_| read.adds_columns()).unwrap_or(table);
    let target = Target::for_load(planner, table, &rows.partitions, &options)?;
    let (reader, mapper) = plan_mapping(planner, &target, &rows, &options, read)?;
    Ok(Planned { reader, mapper, rows, timeout_seconds: options.timeout_seconds })
}

/// The rows of some pieces of rejects.
fn scan(load: &LoadTxn, pieces: Vec<Position>, reader: Arc<Reader>, mapper: Mapper) -> StreamScanExec {
    let mapper = Arc::new(mapper);
    let placement = Placement::LeastBusy(mapper.target.backends.clone());
    let read = {
        let logs = Arc::clone(&load.txns.error_logs);
        let mapper = Arc::clone(&mapper);
        let counters = Arc::clone(&load.counters);
        move |position: Position| read_again(&logs, &position, &reader, &mapper, &counters)
    };
    let batches = map_in_order(
        stream::iter(pieces).map(Ok),
        placement,
        Some(Arc::clone(&load.counters)),
        |_| false,
        read,
    );
    StreamScanExec::new(mapper, batches)
}

/// Rows that are rejected again keep their place in the first input.
fn read_again(
    logs: &ErrorLogs,
    position: &Position,
    reader: &Arc<Reader>,
    mapper: &Mapper,
    counters: &LoadCounters,
) -> Result<(RecordBatch, BatchCounts)> {
    let before = logs.read_at(position)?.ok_or_else(expired)?;
    let (_, context) = before.replay.as_ref().ok_or_else(expired)?;
    let mut decoded =
        reader.read_again(&before.place.file, context, before.rows.iter().map(|reject| &reject.record))?;
    counters.add_usage(decoded.usage.take());
    let (batch, mut counts) = mapper.accept(decoded)?;
    for reject in &mut counts.rejects.rows {
        let first = &before.rows[reject.line as usize - 1];
        (reject.line, reject.message) = (first.line, first.message);
    }
    counts.rejects.place = before.place;
    Ok((batch, counts))
}
