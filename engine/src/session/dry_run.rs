//! A load that goes through every step up to its commit, and reports what it found.

use quayside_catalog::{Counts, LoadRecord};
use quayside_sql::Statement;
use quayside_types::{ErrorKind, Result, bail};

use crate::backend::blocking;
use crate::jobs::broker;
use crate::methods::{insert, replay};
use crate::output::{Heading, Rows};
use crate::pipeline::dry_run::SHOWN;
use crate::plan::planner::Planner;

pub(crate) fn dry_run_headings() -> Vec<Heading> {
    Heading::text(&["Kind", "Detail"])
}

/// Too many rejected rows are a finding. Any other failure is the statement's error.
pub(crate) async fn dry_run(mut planner: Planner, statement: Statement) -> Result<Rows> {
    let (method, database) = match &statement {
        Statement::Insert(insert) => (insert::INSERT, &insert.table.database),
        Statement::Load(load) => (broker::BROKER_LOAD, &load.label.database),
        Statement::Replay { of, .. } => (replay::REPLAY, &of.database),
        _ => bail!(Unsupported, "DRY RUN takes an INSERT, a LOAD LABEL or a REPLAY LOAD"),
    };
    let (tracker, logs) = (planner.track(method, database)?, planner.txns.error_logs.clone());
    let dry = tracker.make_dry(&planner.core)?;
    planner.is_dry_run = true;
    let outcome = match statement {
        Statement::Insert(statement) => insert::dry_insert(planner, &tracker, *statement).await,
        Statement::Load(load) => broker::dry_run(planner, &tracker, &load).await,
        Statement::Replay { of, label, properties } => {
            replay::run(planner, &tracker, &of, &label, properties).await
        }
        _ => Ok(()),
    };
    let verdict = match tracker.note(outcome) {
        Ok(()) => "would commit".to_owned(),
        Err(error) if error.kind() == ErrorKind::DataQuality => format!("would fail: {error}"),
        Err(error) => return Err(error),
    };
    let LoadRecord {
        label,
        counts: Counts { loaded, filtered, unselected },
        error_log,
        unused_fields,
        schema_changes,
        ..
    } = tracker.record();
    let mut lines = vec![("outcome", verdict), ("label", label)];
    lines.extend(
        [("loaded", loaded), ("filtered", filtered), ("unselected", unselected)]
            .map(|(kind, count)| (kind, count.to_string())),
    );
    lines.extend(schema_changes.into_iter().map(|statement| ("schema change", statement)));
    lines.extend(unused_fields.into_iter().map(|name| ("unused field", name)));
    let rejects = blocking(move || {
        error_log
            .and_then(|name| logs.lines(&name))
            .into_iter()
            .flatten()
            .take(SHOWN)
            .collect::<Result<Vec<_>>>()
    });
    lines.extend(rejects.await?.into_iter().map(|line| ("reject", line.trim_end().to_owned())));
    lines.extend(dry.preview().into_iter().map(|row| ("row", serde_json::Value::from_iter(row).to_string())));
    let lines: Vec<_> =
        lines.into_iter().map(|(kind, detail)| vec![Some(kind.to_owned()), Some(detail)]).collect();
    Rows::from_text(dry_run_headings(), &lines)
}
