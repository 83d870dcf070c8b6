//! One table at one moment.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use quayside_catalog::{Column, Partition, Table};
use quayside_functions::{Lift, with_analyzer};
use quayside_storage::{ReadMode, position_columns};
use quayside_types::{DeclarationKind, KeyModel, Result, bail};

use super::prune::Pruning;
use super::reads::ReadLog;
use super::row_filter::{RowFilter, positions_in};
use super::tablet_scan::{ScanRequest, TabletScanExec};
use crate::backend::blocking;
use crate::core::Core;
use crate::operator;
use crate::operator::Plan;

/// How many times a statement names a table. With only one, it has no join to order.
#[derive(Default)]
pub(crate) struct NamedTables(pub(crate) AtomicUsize);

/// What a query asks of a table.
#[derive(Clone, Copy, Default)]
pub(crate) struct TablePart<'a> {
    /// Empty for all regular ones.
    pub(crate) partitions: &'a [String],
    /// Ids, or empty for all.
    pub(crate) tablets: &'a [String],
    /// The hidden columns that it names.
    pub(crate) hidden: &'a [String],
}

#[derive(Clone)]
pub(crate) struct TabletTable {
    pub(super) core: Arc<Core>,
    pub(crate) table: Arc<Table>,
    pub(super) partitions: Vec<Arc<Partition>>,
    pub(super) columns: Vec<Column>,
    pub(super) mode: ReadMode,
    schema: SchemaRef,
}

impl TabletTable {
    /// `partitions` is empty for all regular ones.
    pub(crate) fn new(
        core: &Arc<Core>,
        table: &Arc<Table>,
        partitions: &[String],
        columns: Vec<Column>,
        mode: ReadMode,
    ) -> Result<Self> {
        let field = |column: &Column| {
            let field =
                column.column_type.field(&column.name, column.nullable || mode == ReadMode::WithTombstones);
            let mut indexes = table.def.declared(DeclarationKind::Index);
            match indexes.find(|index| index.detail == "INVERTED" && index.columns == [column.id]) {
                Some(index) => with_analyzer(field, index.properties.iter()),
                None => field,
            }
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Ok(Self {
            core: Arc::clone(core),
            table: Arc::clone(table),
            partitions: table.choose_partitions(partitions)?,
            columns,
            mode,
            schema,
        })
    }

    pub(crate) fn for_query(
        core: &Arc<Core>,
        table: &Arc<Table>,
        part: TablePart,
        show_hidden: bool,
    ) -> Result<Self> {
        let mut columns = table.def.query_columns(show_hidden || !part.hidden.is_empty());
        columns.retain(|column| {
            show_hidden || !column.hidden || part.hidden.iter().any(|name| column.is_named(name))
        });
        let mode = if show_hidden && table.def.model == KeyModel::Unique {
            ReadMode::WithTombstones
        } else {
            ReadMode::Visible
        };
        Self::new(core, table, part.partitions, columns, mode)?.only_tablets(part.tablets)
    }

    fn only_tablets(mut self, ids: &[String]) -> Result<Self> {
        let mut unknown = HashSet::<_>::from_iter(ids);
        for partition in self.partitions.iter_mut().filter(|_| !ids.is_empty()).map(Arc::make_mut) {
            for bucket in 0..partition.tablets.len() {
                if !unknown.remove(&partition.tablet_id(bucket).to_string()) {
                    partition.tablets[bucket].clear();
                }
            }
        }
        match unknown.into_iter().min() {
            Some(id) => bail!(Invalid, "table {} has no tablet {id}", self.table.name),
            None => Ok(self),
        }
    }

    pub(crate) fn stored_rows(&self) -> u64 {
        self.partitions
            .iter()
            .flat_map(|partition| partition.rowsets())
            .map(|rowset| rowset.extent.rows)
            .sum()
    }

    /// The stored rows with their positions. An Aggregate table's values mean nothing unmerged, so it has only keys.
    pub(crate) fn with_positions(
        core: &Arc<Core>,
        table: &Arc<Table>,
        partitions: &[String],
    ) -> Result<Self> {
        let columns = table.def.columns.iter().filter(|column| column.aggregation.is_none()).cloned();
        Self::new(core, table, partitions, columns.chain(position_columns()).collect(), ReadMode::Unmerged)
    }
}

impl std::fmt::Debug for TabletTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.table.name)
    }
}

#[async_trait]
impl TableProvider for TabletTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// A stored value of an Aggregate table says nothing about the folded one, so the scan tests only its keys.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        let is_folded = |name: &str| {
            self.columns.iter().any(|column| column.name == name && column.aggregation.is_some())
        };
        let support = |filter: &&Expr| match filter.column_refs().iter().any(|column| is_folded(&column.name))
        {
            true => TableProviderFilterPushDown::Unsupported,
            false => TableProviderFilterPushDown::Exact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Plan> {
        let tested = Arc::new(self.schema.project(&positions_in(&self.schema, filters).lift()?)?);
        let conditions = filters.iter().flat_map(split_conjunction);
        let plan_filter = |condition| RowFilter::plan(session, &self.columns, &self.schema, condition);
        let named = session.config().get_extension::<NamedTables>();
        let request = ScanRequest {
            projection: projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect()),
            filters: RowFilter::fuse(conditions.map(plan_filter).collect::<Result<_>>().lift()?),
            pruning: Pruning::new(session, &tested, filters)?,
            limit,
            parallelism: session.config().target_partitions(),
            may_be_joined: named.is_none_or(|named| named.0.load(Ordering::Relaxed) != 1),
        };
        let table = self.clone();
        // Pruning may have to read footers.
        let scan = blocking(move || TabletScanExec::new(table, request)).await.lift()?;
        if let Some(log) = session.config().get_extension::<ReadLog>() {
            log.0.lock().extend(scan.origin.iter().map(|(_, read)| read.clone()));
        }
        Ok(operator::plan(scan, Vec::new()))
    }
}
