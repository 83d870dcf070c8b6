//! Chooses the row groups that a scan reads, and estimates what it gives.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::common::stats::Precision;
use quayside_catalog::{Column, Partition};
use quayside_storage::{BLOCK_ROWS, DeleteVectors, TabletScan};
use quayside_types::{ColumnStats, Result};

use super::{TabletScanExec, group_rows, groups, share_out};
use crate::scan::paths::{self, ScanColumn};
use crate::scan::prune::Pruning;
use crate::scan::reads::TableRead;
use crate::scan::row_filter::RowFilter;
use crate::scan::tablets::TabletTable;

/// The share of rows that is taken to pass filters which have not been tried. It is DataFusion's own guess.
pub(crate) const UNKNOWN_SELECTIVITY: f64 = 0.2;
/// Filters are tried on this many places in the table, and on this many rows of each.
const SAMPLES: usize = 4;
const SAMPLE_ROWS: usize = 2048;

/// What a query wants of a table.
#[derive(Default)]
pub(in crate::scan) struct ScanRequest {
    pub(in crate::scan) projection: Vec<usize>,
    pub(in crate::scan) filters: Vec<RowFilter>,
    pub(in crate::scan) pruning: Option<Pruning>,
    pub(in crate::scan) limit: Option<usize>,
    pub(in crate::scan) parallelism: usize,
    /// Whether the order of a join may depend on the estimates, which makes them worth some reading.
    pub(in crate::scan) may_be_joined: bool,
}

/// The partitions that may hold a match, and the tablets of those that may.
fn tablets<'a>(
    table: &'a TabletTable,
    pruning: Option<&Pruning>,
) -> Result<(Vec<&'a Arc<Partition>>, Vec<TabletScan>)> {
    let (def, mut partitions) = (&table.table.def, Vec::from_iter(&table.partitions));
    if let Some(pruning) = pruning.filter(|_| def.partitioning.is_some()) {
        let mut keep = pruning.keep_partitions(def, &table.partitions)?.into_iter();
        partitions.retain(|_| keep.next().unwrap_or(true));
    }
    let (bucket_keys, mut scans) = (pruning.and_then(|pruning| pruning.bucket_keys(def)), Vec::new());
    for partition in &partitions {
        let buckets = bucket_keys
            .as_ref()
            .map(|keys| quayside_storage::buckets(keys, partition.buckets))
            .transpose()?;
        let kept = (0..)
            .zip(&partition.tablets)
            .filter(|(bucket, _)| buckets.as_ref().is_none_or(|kept| kept.contains(bucket)));
        scans.extend(kept.map(|(_, rowsets)| TabletScan::whole(rowsets)));
    }
    Ok((partitions, scans))
}

fn prune_row_groups(table: &TabletTable, scans: &mut [TabletScan], pruning: &Pruning) -> Result<()> {
    let columns = Vec::from_iter(table.columns.iter().filter(|column| pruning.reads(&column.name)).cloned());
    let survey =
        table.core.storage.survey(groups(&*scans).map(|(rowset, group)| (&**rowset, group)), &columns)?;
    let mut keep = pruning.keep_surveyed(&survey, &columns)?.into_iter();
    for groups in scans.iter_mut().flat_map(|scan| &mut scan.row_groups) {
        groups.retain(|_| keep.next().unwrap_or(true));
    }
    Ok(())
}

/// The bounds of columns of integers or dates, from which DataFusion guesses how many values each has.
fn ranges(
    table: &TabletTable,
    scans: &[TabletScan],
    columns: &[Column],
) -> Result<Vec<Option<(ScalarValue, ScalarValue)>>> {
    let is_ranged = |column: &&Column| {
        let of = column.column_type.arrow();
        (of.is_integer() || of == DataType::Date32) && column.aggregation.is_none()
    };
    let ranged = Vec::from_iter(columns.iter().filter(is_ranged).cloned());
    let survey =
        table.core.storage.survey(groups(scans).map(|(rowset, group)| (&**rowset, group)), &ranged)?;
    let range = |ColumnStats { least, most, .. }: ColumnStats| {
        let [low, high] = [&least, &most].map(|side| cast(side, &DataType::Int64).ok());
        let (low, high) = (min(low?.as_primitive::<Int64Type>())?, max(high?.as_primitive::<Int64Type>())?);
        let scalar = |bound: i64| ScalarValue::Int64(Some(bound)).cast_to(least.data_type()).ok();
        scalar(low).zip(scalar(high)).filter(|_| low != high)
    };
    let mut stats = survey.columns.into_iter();
    Ok(columns
        .iter()
        .map(|column| is_ranged(&column).then(|| stats.next()).flatten().and_then(range))
        .collect())
}

/// The share of some rows, from several places in the table, that pass the filters.
fn sampled_selectivity(table: &TabletTable, scans: &[TabletScan], filters: &[RowFilter]) -> Result<f64> {
    let (storage, all) = (&table.core.storage, Vec::from_iter(groups(scans)));
    let (allowance, mut seen, mut kept) = (storage.blocks().allowance(), 0, 0);
    for (number, (rowset, group)) in all.iter().step_by(all.len().div_ceil(SAMPLES).max(1)).enumerate() {
        let group = storage.row_group(rowset, *group)?;
        let block = group.blocks().start + group.blocks().len() * number / SAMPLES;
        let (rows, mut passing) = (group.positions(block).len().min(SAMPLE_ROWS), None);
        for filter in filters {
            let columns =
                group.read(&Vec::from_iter(&paths::stored(&filter.columns)), &[block], &allowance)?.remove(0);
            passing =
                filter.narrow(columns.iter().map(|values| values.slice(0, rows)).collect(), rows, passing)?;
        }
        (seen, kept) = (seen + rows, kept + passing.map_or(rows, |passing| passing.count_set_bits()));
    }
    Ok((kept as f64).max(0.5) / seen.max(1) as f64)
}

impl TabletScanExec {
    /// It blocks.
    pub(in crate::scan) fn new(table: TabletTable, request: ScanRequest) -> Result<Self> {
        let ScanRequest { projection, filters, pruning, limit, parallelism, may_be_joined } = request;
        let def = &table.table.def;
        let (partitions, mut scans) = tablets(&table, pruning.as_ref())?;
        let stored_groups = groups(&scans).count();
        if let Some(pruning) = &pruning {
            prune_row_groups(&table, &mut scans, pruning)?;
        }
        let names: Vec<&str> = partitions.iter().take(20).map(|partition| partition.name.as_str()).collect();
        let summary = format!(
            "table={}, partitions={}/{} ({}{}), tablets={}/{}, row_groups={}/{stored_groups}",
            table.table.name,
            partitions.len(),
            table.partitions.len(),
            names.join(","),
            if partitions.len() > names.len() { ",..." } else { "" },
            scans.len(),
            partitions.iter().map(|partition| partition.buckets).sum::<u32>(),
            groups(&scans).count(),
        );
        let columns: Vec<Column> = projection.iter().map(|&column| table.columns[column].clone()).collect();
        let estimate: u64 = groups(&scans).map(|(rowset, _)| group_rows(rowset)).sum();
        let has_each_row_once = |scan: &TabletScan| {
            !scan.needs_folding(def, table.mode) && !DeleteVectors::are_needed(def, &scan.rowsets)
        };
        let rows = if filters.is_empty() && pruning.is_none() && scans.iter().all(has_each_row_once) {
            let rowsets = scans.iter().flat_map(|scan| scan.rowsets.iter());
            Precision::Exact(
                rowsets.map(|rowset| (rowset.extent.rows - rowset.deleted_rows()) as usize).sum(),
            )
        } else {
            let selectivity = match (filters.is_empty(), may_be_joined) {
                (true, _) => 1.0,
                // A row that fails a filter here may be one that the query never sees.
                (false, true) => sampled_selectivity(&table, &scans, &filters).unwrap_or(UNKNOWN_SELECTIVITY),
                (false, false) => UNKNOWN_SELECTIVITY,
            };
            Precision::Inexact((estimate as f64 * selectivity).ceil() as usize)
        };
        let ranges = if may_be_joined { ranges(&table, &scans, &columns)? } else { Vec::new() };
        let has_limit = limit.is_some_and(|limit| limit <= BLOCK_ROWS);
        let most = if has_limit && filters.is_empty() { 1 } else { parallelism.max(1) as u64 };
        let count = (estimate / table.core.settings().min_rows_per_scanner).clamp(1, most);
        let may_split_tablets = def.model != quayside_types::KeyModel::Aggregate;
        let columns = columns.into_iter().map(ScanColumn::from).collect();
        let schema = Arc::new(table.schema().project(&projection)?);
        Ok(Self {
            filters,
            has_limit,
            shares: share_out(scans, estimate.div_ceil(count).max(1), count as usize, may_split_tablets),
            rows,
            ranges,
            summary,
            origin: Some((Arc::clone(&table.table), TableRead::of_scan(&table, pruning.as_ref()))),
            ..Self::of_nothing(&table.core.storage, Arc::clone(def), table.mode, columns, schema)
        })
    }
}
