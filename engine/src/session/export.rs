//! The statements that take a query's rows elsewhere: INTO OUTFILE, COPY TO and mysqldump's SELECT.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::Query;
use futures::StreamExt;
use quayside_sql::ast::Outfile;
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, variant};
use quayside_watch::Watch;

use super::{Session, guard_reads, is_guarded};
use crate::deadline::Deadline;
use crate::execution::export::export_query;
use crate::export::{Destination, has_sketch, outfile_headings, summary};
use crate::output::{Heading, Rows, with_schema};
use crate::plan::planner::Planner;

impl Session {
    pub(super) async fn outfile(&self, planner: &Planner, outfile: Outfile) -> Result<Rows> {
        let Outfile { query, path, format, properties } = outfile;
        let (started, deadline) =
            (Instant::now(), Deadline::of_query(planner.variables.query_timeout(), &planner.cancel));
        let destination = Destination::new(planner, &path, &format, properties, "INTO OUTFILE")?;
        // A statement that has written its files must not be run again.
        Watch::current().inspect(|watch| watch.mark_as_write());
        let is_guarded = is_guarded(planner, &query);
        let written = deadline.limit(export_query(planner, query, destination)).await?;
        if is_guarded {
            guard_reads(planner);
        }
        let exported = written.publish().await?;
        Rows::from_text(outfile_headings(), &[summary(exported, started).map(Some).into()])
    }

    /// The front door puts the rows into COPY's format.
    pub(super) async fn copy_out(&self, planner: &Planner, query: Box<Query>) -> Result<Rows> {
        if !planner.variables.is_postgres() {
            bail!(Unsupported, "COPY is not supported here: it needs the Postgres port");
        }
        let rows = self.all_rows(planner, query).await?;
        match rows.headings.iter().find(|heading| has_sketch(&heading.column_type)) {
            Some(heading) => bail!(
                Unsupported,
                "column {} is a {}, which has no text: select a function of it, such as bitmap_to_base64",
                heading.name,
                heading.column_type
            ),
            None => Ok(respelt(rows, |of| (*of == ColumnType::Variant).then_some(ColumnType::Json))),
        }
    }
}

/// The rows in a form that mysqldump's script restores exactly. It would write NULL for a float that is not finite.
pub(super) fn for_dump(rows: Rows) -> Result<Rows> {
    if let Some(Heading { name, column_type }) =
        rows.headings.iter().find(|heading| has_sketch(&heading.column_type))
    {
        bail!(
            Unsupported,
            "column {name} is a {column_type}, which a dump cannot hold: leave its table out, and export it as Parquet"
        );
    }
    Ok(respelt(rows, |of| match of {
        ColumnType::Variant => Some(ColumnType::Json),
        _ => of.is_float().then_some(ColumnType::String),
    }))
}

/// Turns into text the columns to which `text_type` gives a type. A VARIANT becomes JSON, since its string "7" would
/// otherwise load back as a number.
fn respelt(Rows { mut headings, batches }: Rows, text_type: fn(&ColumnType) -> Option<ColumnType>) -> Rows {
    let mut changed = Vec::new();
    for (at, heading) in headings.iter_mut().enumerate() {
        if let Some(new) = text_type(&heading.column_type) {
            changed.push((at, std::mem::replace(&mut heading.column_type, new)));
        }
    }
    let fields = Heading::schema(&headings).fields().clone();
    let convert = move |batch: Result<RecordBatch>| {
        let (schema, mut columns, rows) = batch?.into_parts();
        for (at, of) in &changed {
            columns[*at] = texts(&columns[*at], of)?;
        }
        with_schema(
            &Arc::new(Schema::new_with_metadata(fields.clone(), schema.metadata().clone())),
            columns,
            rows,
        )
    };
    Rows { headings, batches: batches.map(convert).boxed() }
}

fn texts(values: &ArrayRef, of: &ColumnType) -> Result<ArrayRef> {
    if *of == ColumnType::Variant {
        return Ok(Arc::new(variant::documents(values)?));
    }
    let formatter = Formatter::new(values, of)?;
    Ok(Arc::new((0..values.len()).map(|row| formatter.text(row)).collect::<StringArray>()))
}
