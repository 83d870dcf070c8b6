//! The statements that take a query's rows elsewhere: INTO OUTFILE and COPY TO.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::Query;
use futures::StreamExt;
use quayside_sql::ast::Outfile;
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
            None => Ok(with_variants_as_json(rows)),
        }
    }
}

/// Printed, a VARIANT's string "7" would load back as a number.
fn with_variants_as_json(Rows { mut headings, batches }: Rows) -> Rows {
    let variants =
        Vec::from_iter((0..headings.len()).filter(|&at| headings[at].column_type == ColumnType::Variant));
    variants.iter().for_each(|&at| headings[at].column_type = ColumnType::Json);
    let fields = Heading::schema(&headings).fields().clone();
    let convert = move |batch: Result<RecordBatch>| {
        let (schema, mut columns, rows) = batch?.into_parts();
        for &at in &variants {
            columns[at] = Arc::new(variant::documents(&columns[at])?);
        }
        with_schema(
            &Arc::new(Schema::new_with_metadata(fields.clone(), schema.metadata().clone())),
            columns,
            rows,
        )
    };
    Rows { headings, batches: batches.map(convert).boxed() }
}
