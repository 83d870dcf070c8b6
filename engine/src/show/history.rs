//! `loads`, `load_files` and `load_rejects`. They can be large, so they are read as the query asks for rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator as Comparison, TableProviderFilterPushDown, TableType,
};
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_catalog::{LoadFilter, LoadRecord, LoadState, State};
use quayside_types::{Result, Zone, format};

use super::Listing;
use crate::backend::blocking;
use crate::operator;
use crate::operator::{BatchStream, Operator, Plan};
use crate::output::{Heading, Rows};
use crate::pipeline::rejects::Rejects;
use crate::plan::planner::Planner;
use crate::rights::Rights;
use crate::txn::TxnManager;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Loads,
    Files,
    Rejects,
}

const TABLES: [(&str, Kind); 3] =
    [("load_files", Kind::Files), ("load_rejects", Kind::Rejects), ("loads", Kind::Loads)];

pub(super) fn table_names() -> [&'static str; 3] {
    TABLES.map(|(name, _)| name)
}

pub(crate) fn table(planner: &Planner, name: &str) -> Option<HistoryTable> {
    let (_, kind) = TABLES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    let (txns, catalog) = (Arc::clone(&planner.txns), Arc::clone(&planner.catalog));
    Some(HistoryTable { kind, txns, catalog, user: planner.variables.user.id, zone: planner.env.zone })
}

#[derive(Clone)]
pub(crate) struct HistoryTable {
    kind: Kind,
    txns: Arc<TxnManager>,
    catalog: Arc<State>,
    user: i64,
    zone: Zone,
}

impl std::fmt::Debug for HistoryTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.kind.fmt(f)
    }
}

type Listings = Box<dyn Iterator<Item = Result<Listing>> + Send>;

fn state_name(load: &LoadRecord) -> &'static str {
    match load.state {
        LoadState::Running => "RUNNING",
        LoadState::Prepared => "PREPARED",
        LoadState::Finished => "FINISHED",
        LoadState::Failed => "FAILED",
        LoadState::DryRun => "DRY_RUN",
    }
}

impl HistoryTable {
    pub(super) fn empty(&self) -> Listing {
        Listing::new(match self.kind {
            Kind::Loads => {
                "load_id#, label, database_name, table_name, method, state, total_rows#, loaded_rows#, filtered_rows#, unselected_rows#, \
                 bytes#, expected_bytes#, files#, started_at@, finished_at@, duration_ms#, user_name, client, txn_id#, error, replayed_by, comment, \
                 unused_fields, schema_changes"
            }
            Kind::Files => "load_id#, label, database_name, state, path, version, bytes#, total_rows#",
            Kind::Rejects => {
                "load_id#, label, database_name, table_name, state, file, line#, after_byte#, kafka_partition#, kafka_offset#, column_name, \
                 value, value_position#, reason, raw_row"
            }
        })
    }

    fn of_load(&self, load: &LoadRecord) -> Listing {
        let (mut listing, time) = (self.empty(), |at| format::datetime(self.zone.to_local(at), 3));
        listing.add(&[
            &load.id,
            &load.label,
            &load.database,
            &load.table_names.join(", "),
            &load.method,
            &state_name(load),
            &load.counts.total(),
            &if load.state == LoadState::Failed { 0 } else { load.counts.loaded },
            &load.counts.filtered,
            &load.counts.unselected,
            &load.bytes,
            &load.expected_bytes,
            &load.files,
            &time(load.started_at),
            &load.finished_at.map(time),
            &((load.finished_at.unwrap_or_else(|| self.catalog.clock.now()) - load.started_at) / 1000),
            &load.user,
            &load.client,
            &load.txn.map(|txn| txn.0),
            &load.error,
            &load.replayed_by,
            &load.comment,
            &(!load.unused_fields.is_empty()).then(|| load.unused_fields.join(", ")),
            &(!load.schema_changes.is_empty() && load.state != LoadState::Failed)
                .then(|| load.schema_changes.join("; ")),
        ]);
        listing
    }

    fn of_files(&self, load: &LoadRecord) -> Result<Listing> {
        let mut listing = self.empty();
        for file in if load.files > 0 { self.txns.files_of(load)? } else { Vec::new() } {
            listing.add(&[
                &load.id,
                &load.label,
                &load.database,
                &state_name(load),
                &file.path,
                &file.version,
                &file.bytes,
                &file.rows,
            ]);
        }
        Ok(listing)
    }

    fn of_rejects(&self, load: &LoadRecord, rejects: &Rejects) -> Listing {
        let (mut listing, place) = (self.empty(), &rejects.place);
        let table = rejects
            .replay
            .as_ref()
            .and_then(|(replay_options, _)| self.catalog.tables.get(&replay_options.table));
        let table = table.map_or_else(|| load.table_names.join(", "), |table| table.name.clone());
        for reject in &rejects.rows {
            let raw = reject.record.bytes();
            let before = reject.position.and_then(|position| raw.get(..position));
            listing.add(&[
                &load.id,
                &load.label,
                &load.database,
                &table,
                &state_name(load),
                &(!place.file.is_empty()).then_some(place.file.as_str()),
                &reject.message.is_none().then_some(reject.line),
                &(place.offset > 0).then_some(place.offset),
                &reject.message.map(|(partition, _)| i64::from(partition)),
                &reject.message.map(|(_, offset)| offset),
                &reject.column.as_deref(),
                &reject.value.as_deref(),
                &before.map(|before| String::from_utf8_lossy(before).chars().count() + 1),
                &reject.reason,
                &&*String::from_utf8_lossy(raw),
            ]);
        }
        listing
    }

    fn listings(self, filter: LoadFilter) -> Listings {
        let of = move |table: &Self, load: Result<LoadRecord>| -> Listings {
            let one = |listing| -> Listings { Box::new(std::iter::once(listing)) };
            match (load, table.kind) {
                (Err(error), _) => one(Err(error)),
                (Ok(load), _) if !Rights::of(&table.catalog, table.user).sees_load(&load) => {
                    one(Ok(table.empty()))
                }
                (Ok(load), Kind::Loads) => one(Ok(table.of_load(&load))),
                (Ok(load), Kind::Files) => one(table.of_files(&load)),
                (Ok(load), Kind::Rejects) => {
                    let (pieces, table) = (
                        load.error_log.as_ref().and_then(|name| table.txns.error_logs.read(name)),
                        table.clone(),
                    );
                    Box::new(
                        pieces.into_iter().flatten().map(move |piece| Ok(table.of_rejects(&load, &piece?.1))),
                    )
                }
            }
        };
        Box::new(self.txns.loads(filter).flat_map(move |load| of(&self, load)))
    }
}

#[async_trait]
impl TableProvider for HistoryTable {
    fn schema(&self) -> SchemaRef {
        Heading::schema(&self.empty().headings)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> DataFusionResult<Plan> {
        let mut filter = LoadFilter { has_rejects: self.kind == Kind::Rejects, ..LoadFilter::default() };
        for condition in filters {
            let Expr::BinaryExpr(BinaryExpr { left, op: Comparison::Eq, right }) = condition else {
                continue;
            };
            match (left.try_as_col().map(|column| column.name.as_str()), right.as_literal()) {
                (Some("load_id"), Some(ScalarValue::Int64(id))) => filter.id = *id,
                (Some("label"), Some(label)) => {
                    filter.label = label.try_as_str().flatten().map(str::to_owned)
                }
                _ => {}
            }
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let schema = Arc::new(self.schema().project(&projection)?);
        Ok(operator::plan(HistoryScan { table: self.clone(), filter, projection, schema }, Vec::new()))
    }
}

struct HistoryScan {
    table: HistoryTable,
    filter: LoadFilter,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl Operator for HistoryScan {
    const NAME: &'static str = "HistoryScanExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        let LoadFilter { id, label, .. } = &self.filter;
        let narrowed = id
            .iter()
            .map(|id| format!(", load_id={id}"))
            .chain(label.iter().map(|label| format!(", label={label}")));
        format!("{:?}{}", self.table, narrowed.collect::<String>())
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        const BATCH_ROWS: usize = 500;
        let (listings, table) = (self.table.clone().listings(self.filter.clone()), self.table.clone());
        let steps = stream::try_unfold((listings, table), |(mut listings, table)| {
            blocking(move || {
                let mut step = table.empty();
                while step.rows.len() < BATCH_ROWS
                    && let Some(listing) = listings.next()
                {
                    step.rows.append(&mut listing?.rows);
                }
                let is_empty = step.rows.is_empty();
                Ok((!is_empty)
                    .then_some((Rows::from_text(step.headings, &step.rows)?.batches, (listings, table))))
            })
        });
        Ok(steps.try_flatten().map(move |batch| Ok(batch?.project(&self.projection)?)).boxed())
    }
}
