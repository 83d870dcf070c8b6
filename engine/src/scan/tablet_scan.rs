//! The scan of a table. It [chooses](choose) row groups when it is planned, shares them evenly among the plan's
//! partitions, and [reads](read) each share with its filters.

mod choose;
mod pack;
mod read;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::stats::Precision;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, expressions};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use quayside_catalog::{Rowset, Table, TableDef};
use quayside_storage::{Allowance, ReadMode, Storage, TabletScan};
use quayside_types::{ColumnType, KeyModel, Result, RowsetId};

pub(super) use self::choose::ScanRequest;
pub(crate) use self::choose::UNKNOWN_SELECTIVITY;
pub(crate) use self::pack::PackedTabletScan;
use super::paths::{self, ScanColumn};
use super::reads::TableRead;
use super::row_filter::{self, RowFilter};
use crate::operator::{BatchStream, Operator, Plan};

#[derive(Clone)]
pub(crate) struct TabletScanExec {
    storage: Arc<Storage>,
    def: Arc<TableDef>,
    mode: ReadMode,
    columns: Arc<[ScanColumn]>,
    schema: SchemaRef,
    /// Every row that it gives passes these.
    filters: Vec<RowFilter>,
    /// Over `schema`. They only save work, since the operators that update them apply them too.
    runtime_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// The column that a sort above goes by first, and whether it descends.
    preference: Option<(usize, bool)>,
    /// Whether the query is likely to stop after a few rows.
    has_limit: bool,
    shares: Vec<Vec<TabletScan>>,
    allowance: Arc<Allowance>,
    rows: Precision<usize>,
    ranges: Vec<Option<(ScalarValue, ScalarValue)>>,
    summary: String,
    metrics: ExecutionPlanMetricsSet,
    /// The table as it was read, and what of it. A backend does not know.
    pub(super) origin: Option<(Arc<Table>, TableRead)>,
}

fn group_rows(rowset: &Rowset) -> u64 {
    rowset.extent.rows.div_ceil(rowset.extent.row_groups.len() as u64)
}

/// Each row group that the scans read, with its rowset.
fn groups<'a>(
    scans: impl IntoIterator<Item = &'a TabletScan>,
) -> impl Iterator<Item = (&'a Arc<Rowset>, usize)> {
    scans.into_iter().flat_map(|scan| scan.groups().map(|(rowset, group)| (&scan.rowsets[rowset], group)))
}

impl TabletScanExec {
    fn of_nothing(
        storage: &Arc<Storage>,
        def: Arc<TableDef>,
        mode: ReadMode,
        columns: Arc<[ScanColumn]>,
        schema: SchemaRef,
    ) -> Self {
        Self {
            storage: Arc::clone(storage),
            def,
            mode,
            columns,
            schema,
            filters: Vec::new(),
            runtime_filters: Vec::new(),
            preference: None,
            has_limit: false,
            shares: Vec::new(),
            allowance: Arc::new(storage.blocks().allowance()),
            rows: Precision::Absent,
            ranges: Vec::new(),
            summary: String::new(),
            metrics: ExecutionPlanMetricsSet::new(),
            origin: None,
        }
    }

    pub(crate) fn rowsets_read(&self) -> impl Iterator<Item = RowsetId> {
        groups(self.shares.iter().flatten()).map(|(rowset, _)| rowset.id)
    }

    /// How many rows it reads, before its filters.
    pub(crate) fn estimated_rows(&self) -> u64 {
        groups(self.shares.iter().flatten()).map(|(rowset, _)| group_rows(rowset)).sum()
    }

    /// A scan that gives the paths into VARIANTs which `readers` and its own filters read, with `readers` rewritten
    /// to suit. They must be all that reads it. `None` if there is no path. The result cannot travel to a backend.
    pub(crate) fn with_paths(&self, readers: &mut [&mut Arc<dyn PhysicalExpr>]) -> Result<Option<Self>> {
        let mut read =
            self.columns.iter().chain(self.filters.iter().flat_map(|filter| filter.columns.iter()));
        if self.def.model == KeyModel::Aggregate
            || !read.any(|column| column.stored.column_type == ColumnType::Variant)
        {
            return Ok(None);
        }
        let (mut scan, mut has_changed) = (self.clone(), false);
        for filter in &mut scan.filters {
            if let Some((columns, schema)) =
                paths::extract(&mut [&mut filter.predicate], &filter.columns, &filter.schema)?
            {
                (*filter, has_changed) =
                    (RowFilter::new(columns, schema, Arc::clone(&filter.predicate)), true);
            }
        }
        // Runtime filters know their columns by position.
        if self.runtime_filters.is_empty()
            && let Some(outputs) = paths::extract(readers, &self.columns, &self.schema)?
        {
            ((scan.columns, scan.schema), has_changed) = (outputs, true);
            (scan.ranges, scan.preference) = (Vec::new(), None);
        }
        Ok(has_changed.then_some(scan))
    }

    /// Scans that each have as many partitions as this one, and together read what it does.
    pub(crate) fn divide(&self, count: usize) -> Vec<Self> {
        let (each, all) = (self.shares.len(), count * self.shares.len());
        let shares = share_out(
            self.shares.concat(),
            self.estimated_rows().div_ceil(all as u64).max(1),
            all,
            self.def.model != KeyModel::Aggregate,
        );
        shares.chunks(each).map(|shares| Self { shares: shares.to_vec(), ..self.clone() }).collect()
    }
}

/// A tablet that is merged as it is read has to stay in one share.
fn share_out(
    scans: Vec<TabletScan>,
    share_rows: u64,
    count: usize,
    may_split_tablets: bool,
) -> Vec<Vec<TabletScan>> {
    let mut shares: Vec<Vec<TabletScan>> = vec![Vec::new(); count];
    let mut rows = 0;
    for scan in scans {
        let mut current = None;
        for (index, (rowset, groups)) in scan.rowsets.iter().zip(&scan.row_groups).enumerate() {
            for &group in groups {
                let due = (((rows + group_rows(rowset) / 2) / share_rows) as usize).min(count - 1);
                if current.is_none() || may_split_tablets && current != Some(due) {
                    shares[due].push(TabletScan {
                        rowsets: Arc::clone(&scan.rowsets),
                        row_groups: vec![Vec::new(); scan.rowsets.len()],
                    });
                    current = Some(due);
                }
                if let Some(part) = current.and_then(|share| shares[share].last_mut()) {
                    part.row_groups[index].push(group);
                }
                rows += group_rows(rowset);
            }
        }
    }
    shares
}

impl Operator for TabletScanExec {
    const NAME: &'static str = "TabletScanExec";

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn partitions(&self) -> Option<usize> {
        Some(self.shares.len())
    }

    fn describe(&self) -> String {
        let names = |columns: &[ScanColumn]| {
            Vec::from_iter(columns.iter().map(|column| column.stored.name.as_str())).join(", ")
        };
        let mut text = format!("{}, columns=[{}]", self.summary, names(&self.columns));
        if !self.filters.is_empty() {
            let filters = Vec::from_iter(self.filters.iter().map(|filter| filter.predicate.to_string()));
            text += &format!(", filters=[{}]", filters.join(", "));
        }
        // Only their columns, since their values come from other tables.
        let tested =
            self.runtime_filters.iter().map(|filter| names(&row_filter::columns_of(filter, &self.columns)));
        if !self.runtime_filters.is_empty() {
            text += &format!(", runtime_filters=[{}]", Vec::from_iter(tested).join("; "));
        }
        text
    }

    fn rows(&self) -> Precision<usize> {
        self.rows
    }

    fn ranges(&self) -> &[Option<(ScalarValue, ScalarValue)>] {
        &self.ranges
    }

    fn runtime_filters(&self) -> &[Arc<dyn PhysicalExpr>] {
        &self.runtime_filters
    }

    fn with_runtime_filters(&self, mut filters: Vec<Arc<dyn PhysicalExpr>>) -> Option<Self> {
        let sorted = self.preference.map(|(column, _)| column);
        filters.retain(|filter| row_filter::is_usable_at_runtime(filter, &self.schema, sorted));
        (filters.len() != self.runtime_filters.len())
            .then(|| Self { runtime_filters: filters, ..self.clone() })
    }

    fn preferring(&self, order: &PhysicalSortExpr) -> Option<Self> {
        let column = order.expr.downcast_ref::<expressions::Column>()?.index();
        Some(Self { preference: Some((column, order.options.descending)), ..self.clone() })
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(self: Arc<Self>, partition: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        read::share(self, partition)
    }
}
