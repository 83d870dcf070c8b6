//! `COPY ... FROM STDIN` and `LOAD DATA LOCAL INFILE`: a Stream Load that is also a statement, and so joins an open transaction.

use std::sync::Arc;

use quayside_sql::ast::TableName;
use quayside_tvf::ByteStream;
use quayside_types::{Properties, Result};

use super::insertion::Insertion;
use super::stream::{LoadReport, StreamLoad, end_request, load_table};
use crate::deadline::Deadline;
use crate::output::Done;
use crate::plan::planner::Planner;
use crate::txn::history::COPY;

pub(crate) async fn copy(
    planner: Planner,
    name: TableName,
    mut options: Properties,
    body: ByteStream,
) -> Result<Done> {
    let (table, label) = (planner.table(&name)?, options.take("label"));
    // The front door has turned the rows into text.
    if options.get("format") == Some("pg_binary") {
        options.insert("format", "pg_text");
        if let Some(key) = ["column_separator", "null_format", "enclose", "skip_lines", "encoding"]
            .into_iter()
            .find(|key| options.get(key).is_some())
        {
            quayside_types::bail!(Invalid, "COPY in the binary format has no use for {key}");
        }
    }
    let adds_columns =
        options.get("unknown_fields").is_some_and(|rule| rule.trim().eq_ignore_ascii_case("add"));
    if adds_columns && planner.transaction.is_some() {
        quayside_types::bail!(
            Unsupported,
            "unknown_fields = add changes the table, so it cannot be used in a transaction"
        );
    }
    let zone = options.take("timezone").unwrap_or_else(|| planner.env.zone.to_string());
    options.insert("timezone", zone);
    planner.variables.compute_group.as_ref().map(|group| options.insert("compute_group", group));
    let request = StreamLoad {
        user: planner.variables.user.clone(),
        options,
        ..StreamLoad::new(planner.database(&name.database)?, &name.name)
    };
    let tracker = planner.track(COPY, &name.database)?;
    let Insertion { planner, mut load, .. } =
        Insertion::begin(planner, Some(&tracker), table.database, label.as_deref())?;
    // Stream Load's timeout applies, not the session's.
    load.deadline = Deadline::never(&planner.cancel);
    let Planner { txns, transaction, context, .. } = planner;
    // These would keep old segments on disk for as long as the client takes.
    drop((context, table));

    let txn = Arc::clone(&load.txn);
    let mut report = LoadReport { label: txn.label.clone(), txn: Some(txn.id), ..LoadReport::default() };
    let outcome = load_table(load, &request, body, None, &mut report).await;
    end_request(&txns, &tracker, outcome, &mut report);
    let counts = report.into_result()?.counts;
    if let Some(transaction) = transaction {
        transaction.pending.lock().labels.extend(label.map(|_| txn));
    }
    Ok(Done { verb: "COPY", rows: counts.loaded, filtered: counts.filtered, ..Done::default() })
}
