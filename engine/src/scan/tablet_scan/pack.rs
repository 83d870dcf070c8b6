//! A scan as it travels to a backend.

use std::sync::Arc;

use quayside_catalog::{Column, Rowset, TableDef};
use quayside_storage::{ReadMode, Storage, TabletScan};
use quayside_types::Result;
use serde::{Deserialize, Serialize};

use super::TabletScanExec;
use crate::scan::paths::{self, ScanColumn};
use crate::scan::row_filter::RowFilter;
use crate::wire::expression::{PackedExpr, PackedSchema};
use crate::wire::rowset::PackedRowset;

impl TabletScanExec {
    pub(crate) fn pack(&self) -> Result<PackedTabletScan> {
        let rowset = |(rowset, row_groups): (&Arc<Rowset>, &Vec<usize>)| {
            PackedRowset::new(rowset).map(|packed| (packed, row_groups.clone()))
        };
        let tablet =
            |scan: &TabletScan| scan.rowsets.iter().zip(&scan.row_groups).map(rowset).collect::<Result<_>>();
        let filter = |filter: &RowFilter| {
            Ok((paths::stored(&filter.columns), PackedExpr::new(&filter.predicate, &filter.schema)?))
        };
        Ok(PackedTabletScan {
            def: Arc::clone(&self.def),
            mode: self.mode,
            columns: paths::stored(&self.columns),
            schema: PackedSchema::new(&self.schema)?,
            filters: self.filters.iter().map(filter).collect::<Result<_>>()?,
            shares: self
                .shares
                .iter()
                .map(|share| share.iter().map(tablet).collect())
                .collect::<Result<_>>()?,
        })
    }

    pub(crate) fn unpack(
        PackedTabletScan { def, mode, columns, schema, filters, shares }: PackedTabletScan,
        storage: &Arc<Storage>,
    ) -> Result<Self> {
        let rowset = |(packed, row_groups): (PackedRowset, Vec<usize>)| {
            packed.unpack(storage).map(|rowset| (rowset, row_groups))
        };
        let tablet = |rowsets: Vec<_>| {
            let (rowsets, row_groups): (Vec<_>, _) =
                rowsets.into_iter().map(rowset).collect::<Result<_>>()?;
            Ok(TabletScan { rowsets: rowsets.into(), row_groups })
        };
        let shares =
            shares.into_iter().map(|share| share.into_iter().map(tablet).collect()).collect::<Result<_>>()?;
        let to_scan = |columns: Vec<Column>| columns.into_iter().map(ScanColumn::from).collect();
        let filter = |(columns, packed): (_, PackedExpr)| {
            packed.unpack().map(|(predicate, schema)| RowFilter::new(to_scan(columns), schema, predicate))
        };
        let filters = filters.into_iter().map(filter).collect::<Result<_>>()?;
        Ok(Self {
            filters,
            shares,
            ..Self::of_nothing(storage, def, mode, to_scan(columns), schema.unpack()?)
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedTabletScan {
    def: Arc<TableDef>,
    mode: ReadMode,
    columns: Vec<Column>,
    schema: PackedSchema,
    filters: Vec<(Vec<Column>, PackedExpr)>,
    /// By partition, and then by tablet.
    shares: Vec<Vec<PackedTablet>>,
}

/// Each rowset, with the row groups to read.
type PackedTablet = Vec<(PackedRowset, Vec<usize>)>;
