//! Partition bounds and rows as byte strings that compare as the values do.

use arrow::array::ArrayRef;
use arrow::row::{RowConverter, Rows, SortField};
use quayside_catalog::{Bounds, Limit, TableDef};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, calendar, error, format, parse, partition_name};

/// Greater than the first byte of any encoded value.
const MAX: u8 = 0xFF;

#[derive(Clone, PartialEq)]
pub struct PartitionKeys {
    types: Vec<ColumnType>,
}

impl PartitionKeys {
    pub fn new(def: &TableDef) -> Self {
        Self {
            types: def
                .partition_columns()
                .iter()
                .map(|&index| def.columns[index].column_type.clone())
                .collect(),
        }
    }

    pub(crate) fn rows(columns: &[ArrayRef]) -> Result<Rows> {
        let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
        Ok(RowConverter::new(fields)?.convert_columns(columns)?)
    }

    /// A row's key is its columns' keys joined, so a shorter tuple sorts before all that extend it.
    pub fn tuple<'a>(&self, values: impl IntoIterator<Item = Option<&'a str>>) -> Result<Vec<u8>> {
        let mut key = Vec::new();
        for (value, column_type) in values.into_iter().zip(&self.types) {
            key.extend(Self::rows(&[parse::literal(value, column_type)?])?.row(0).data());
        }
        Ok(key)
    }

    pub fn bound(&self, limits: &[Limit]) -> Result<Vec<u8>> {
        let values = limits.iter().map_while(|limit| match limit {
            Limit::Value(text) => Some(Some(text.as_str())),
            Limit::Max => None,
        });
        let mut key = self.tuple(values)?;
        key.extend(limits.contains(&Limit::Max).then_some(MAX));
        Ok(key)
    }

    /// The half-open ranges of keys that a partition takes.
    pub fn spans(&self, bounds: &Bounds) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        match bounds {
            Bounds::All => Ok(vec![(Vec::new(), vec![MAX])]),
            Bounds::Range { lower, upper } => Ok(vec![(self.bound(lower)?, self.bound(upper)?)]),
            Bounds::List(tuples) => (tuples.iter())
                .map(|tuple| self.tuple(tuple.iter().map(Option::as_deref)))
                .map(|key| key.map(|key| (key.clone(), [key, vec![MAX]].concat())))
                .collect(),
        }
    }

    /// Fails if a row could belong to two of these named partitions.
    pub fn check_disjoint<'a>(&self, partitions: impl Iterator<Item = (&'a str, &'a Bounds)>) -> Result<()> {
        let (mut spans, mut default) = (Vec::new(), None);
        for (name, bounds) in partitions {
            if let Some(first) = bounds.is_default().then(|| default.replace(name)).flatten() {
                bail!(Invalid, "partitions {first} and {name} are both the default one");
            }
            spans.extend(self.spans(bounds)?.into_iter().map(|(lower, upper)| (lower, upper, name)));
        }
        spans.sort();
        if let Some((_, _, name)) = spans.iter().find(|(lower, upper, _)| lower >= upper) {
            bail!(Invalid, "partition {name} is empty: its lower bound must be below its upper bound");
        }
        match spans.windows(2).find(|pair| pair[0].1 > pair[1].0) {
            Some(pair) => bail!(Invalid, "partitions {} and {} overlap", pair[0].2, pair[1].2),
            None => Ok(()),
        }
    }
}

/// The name and bounds of the partition that an AUTO table makes for one row of its partition columns.
pub fn auto_partition(def: &TableDef, columns: &[ArrayRef], row: usize) -> Result<Option<(String, Bounds)>> {
    let types = PartitionKeys::new(def).types;
    let mut values = Vec::new();
    for (column, column_type) in columns.iter().zip(&types) {
        values.push(Formatter::new(&column.slice(row, 1), column_type)?.text(0));
    }
    let Some(unit) = def.partitioning.as_ref().and_then(|partitioning| partitioning.unit) else {
        return Ok(Some((
            partition_name::of_list(values.iter().map(Option::as_deref)),
            Bounds::List(vec![values]),
        )));
    };
    if values[0].is_none() {
        return Ok(None);
    }
    let at = parse::literal(values[0].as_deref(), &ColumnType::DateTime(None))?;
    let at = arrow::array::AsArray::as_primitive::<arrow::datatypes::TimestampMicrosecondType>(&at).value(0);
    let start = calendar::truncate(at, unit)
        .ok_or_else(|| error!(Invalid, "no partition can start before year 0"))?;
    let limit = |at: i64| {
        let text = parse::literal(Some(&format::datetime(at, 0)), &types[0])?;
        Ok::<_, quayside_types::Error>(
            Formatter::new(&text, &types[0])?.text(0).map_or(Limit::Max, Limit::Value),
        )
    };
    let upper = calendar::add(start, 1, unit).map_or(Ok(Limit::Max), limit)?;
    Ok(Some((
        partition_name::of_range(start),
        Bounds::Range { lower: vec![limit(start)?], upper: vec![upper] },
    )))
}
