//! Adding and replacing partitions.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::Datelike;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use quayside_catalog::{Bounds, Limit, Partition, State, Table, TableDef};
use quayside_functions::print_time;
use quayside_sql::ast::{Bound, PartitionDef, PartitionValues};
use quayside_storage::{MAX_BUCKETS, MAX_PARTITIONS, PartitionKeys, check_partition_count};
use quayside_types::format::Formatter;
use quayside_types::{
    ColumnType, KeyModel, Properties, Result, TimeUnit, bail, calendar, error, format, parse,
};

const MAX_SERIES: usize = 4096;

pub(super) fn check_buckets(buckets: u32) -> Result<u32> {
    if !(1..=MAX_BUCKETS).contains(&buckets) {
        bail!(Invalid, "BUCKETS must be from 1 to {MAX_BUCKETS}");
    }
    Ok(buckets)
}

/// Partitions in the order of their bounds.
pub(crate) fn sorted_partitions(table: &Table, temporary: bool) -> Result<Vec<&Arc<Partition>>> {
    let keys = PartitionKeys::new(&table.def);
    let chosen = table.live_partitions().filter(|partition| partition.temporary == temporary);
    let mut sorted = chosen
        .map(|partition| Ok((keys.spans(&partition.bounds)?, partition)))
        .collect::<Result<Vec<_>>>()?;
    sorted.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(sorted.into_iter().map(|(_, partition)| partition).collect())
}

/// Whether the table keeps one row for each key, and has a partition for the rows that no list takes.
pub(super) fn folds_in_default(table: &Table) -> bool {
    table.def.model != KeyModel::Duplicate
        && table.regular_partitions().any(|partition| partition.bounds.is_default())
}

/// Checks the partitions together, after any change to them.
pub(super) fn check(table: &Table) -> Result<()> {
    let mut names = HashSet::new();
    if let Some(twin) = table.live_partitions().find(|partition| !names.insert(partition.name.to_lowercase()))
    {
        bail!(AlreadyExists, "Duplicate partition name {}", twin.name);
    }
    check_partition_count(names.len())?;
    [false, true].into_iter().try_for_each(|temporary| {
        let group = table.live_partitions().filter(|partition| partition.temporary == temporary);
        PartitionKeys::new(&table.def)
            .check_disjoint(group.map(|partition| (partition.name.as_str(), &partition.bounds)))
    })
}

fn partition_type(def: &TableDef, position: usize) -> Result<&ColumnType> {
    let column = def.partition_columns().get(position).copied();
    Ok(&def.columns[column
        .ok_or_else(|| error!(Invalid, "a bound has more values than there are partition columns"))?]
    .column_type)
}

/// A value spelt as its column prints it, so that equal bounds are equal text.
fn spelt(def: &TableDef, position: usize, text: &str) -> Result<String> {
    let of = partition_type(def, position)?;
    Ok(Formatter::new(&parse::literal(Some(text), of)?, of)?.text(0).unwrap_or_default())
}

pub(super) fn time_limit(def: &TableDef, at: i64) -> Result<Vec<Limit>> {
    Ok(vec![Limit::Value(spelt(def, 0, &format::datetime(at, 0))?)])
}

pub(super) fn parse_time(text: &str) -> Result<i64> {
    Ok(parse::literal(Some(text), &ColumnType::DateTime(None))?
        .as_primitive::<TimestampMicrosecondType>()
        .value(0))
}

fn limits(def: &TableDef, written: &[Bound]) -> Result<Vec<Limit>> {
    let limit = |(position, bound): (usize, &Bound)| match bound {
        Bound::Value(text) => spelt(def, position, text).map(Limit::Value),
        Bound::Max => partition_type(def, position).map(|_| Limit::Max),
        Bound::Null => bail!(Invalid, "a range cannot end at NULL"),
    };
    written.iter().enumerate().map(limit).collect()
}

fn bounds(table: &Table, values: &PartitionValues, temporary: bool, keys: &PartitionKeys) -> Result<Bounds> {
    let def = &table.def;
    match (values, def.partitioning.as_ref().is_some_and(|partitioning| partitioning.list)) {
        (PartitionValues::Range(lower, upper), false) => {
            Ok(Bounds::Range { lower: limits(def, lower)?, upper: limits(def, upper)? })
        }
        (PartitionValues::LessThan(upper), false) => {
            // It starts where the nearest partition below it ends.
            let (upper, mut lower) = (limits(def, upper)?, (Vec::new(), Vec::new()));
            if matches!(&upper[..], [Limit::Value(text)] if ["0000-01-01", "0000-01-01 00:00:00"].contains(&text.as_str()))
            {
                bail!(Invalid, "no time is less than 0000-01-01");
            }
            let end = keys.bound(&upper)?;
            for partition in table.live_partitions().filter(|partition| partition.temporary == temporary) {
                if let Bounds::Range { upper: other, .. } = &partition.bounds {
                    let key = keys.bound(other)?;
                    if key < end && key > lower.0 {
                        lower = (key, other.clone());
                    }
                }
            }
            Ok(Bounds::Range { lower: lower.1, upper })
        }
        (PartitionValues::In(tuples), true) => {
            let value = |(position, bound): (usize, &Bound)| match bound {
                Bound::Value(text) => spelt(def, position, text).map(Some),
                Bound::Null if def.columns[def.partition_columns()[position]].nullable => Ok(None),
                Bound::Null => bail!(Invalid, "a list cannot hold NULL for a column that is NOT NULL"),
                Bound::Max => bail!(Invalid, "a list cannot hold MAXVALUE"),
            };
            if tuples.iter().any(|tuple| tuple.len() != def.partition_columns().len()) {
                bail!(Invalid, "each entry of a list needs one value for each partition column");
            }
            tuples
                .iter()
                .map(|tuple| tuple.iter().enumerate().map(value).collect())
                .collect::<Result<_>>()
                .map(Bounds::List)
        }
        (_, true) => bail!(Invalid, "the table is partitioned by LIST, so write VALUES IN"),
        (_, false) => bail!(
            Invalid,
            "the table is partitioned by RANGE, so write VALUES LESS THAN or VALUES [lower, upper)"
        ),
    }
}

/// What follows the prefix in the name of a partition that starts `at`.
pub(super) fn time_name(at: i64, unit: TimeUnit) -> String {
    let format = match unit {
        TimeUnit::Year => "%Y",
        TimeUnit::Quarter | TimeUnit::Month => "%Y%m",
        TimeUnit::Week => "%x_%v",
        TimeUnit::Day => "%Y%m%d",
        TimeUnit::Hour => "%Y%m%d%H",
        _ => "%Y%m%d%H%i%s",
    };
    print_time(at, format).unwrap_or_default()
}

/// The time from which a series counts its steps: for weeks and longer, `first` moved back to the day on which
/// its week, month, quarter or year began.
fn series_origin(first: i64, unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Week | TimeUnit::Month | TimeUnit::Quarter | TimeUnit::Year => {
            calendar::truncate(first, unit).map_or(first, |day| day + first.rem_euclid(calendar::DAY))
        }
        _ => first,
    }
}

/// In a series, Doris counts the week that holds 1 January as the first, however short it is.
fn series_week_name(at: i64) -> String {
    let day = calendar::civil(at);
    let week = (day.ordinal0() + 6 - day.weekday().num_days_from_monday()) / 7 + 1;
    format!("{:04}_{week:02}", day.year())
}

fn series(
    def: &TableDef,
    from: &str,
    to: &str,
    step: i64,
    unit: Option<TimeUnit>,
) -> Result<Vec<(String, Bounds)>> {
    let of = partition_type(def, 0)?;
    let is_range = def
        .partitioning
        .as_ref()
        .is_some_and(|partitioning| !partitioning.list && partitioning.columns.len() == 1);
    if !is_range || step < 1 || !(of.is_temporal() || of.is_integer() && unit.is_none()) {
        bail!(
            Invalid,
            "FROM ... TO needs RANGE partitioning on one integer or time column, and a positive INTERVAL that suits it"
        );
    }
    let unit = of.is_temporal().then(|| unit.unwrap_or(TimeUnit::Day));
    let parse = |text: &str| {
        if unit.is_some() {
            parse_time(text)
        } else {
            text.trim().parse().map_err(|_| error!(Invalid, "'{text}' is not a whole number"))
        }
    };
    let (first, last) = (parse(from)?, parse(to)?);
    let (mut start, mut partitions) = (first, Vec::new());
    while start < last {
        if partitions.len() == MAX_SERIES {
            bail!(Limit, "FROM ... TO may make at most {MAX_SERIES} partitions");
        }
        let distance = step.saturating_mul(partitions.len() as i64 + 1);
        let end = match unit {
            // Doris lets the last run of days pass the end of the series.
            Some(TimeUnit::Day) => calendar::add(first, distance, TimeUnit::Day),
            Some(unit) => calendar::add(series_origin(first, unit), distance, unit).map(|end| end.min(last)),
            None => first.checked_add(distance).map(|end| end.min(last)),
        };
        let end = end.unwrap_or(last);
        let limit = |at: i64| {
            if unit.is_some() { time_limit(def, at) } else { limits(def, &[Bound::Value(at.to_string())]) }
        };
        let name = match unit {
            Some(TimeUnit::Week) => series_week_name(start),
            Some(unit) => time_name(start, unit),
            None => format!("{start}_{end}").replace('-', "_"),
        };
        partitions.push((format!("p_{name}"), Bounds::Range { lower: limit(start)?, upper: limit(end)? }));
        start = end;
    }
    if partitions.is_empty() {
        bail!(Invalid, "FROM must be less than TO");
    }
    Ok(partitions)
}

pub(super) fn add(
    table: &mut Table,
    state: &mut State,
    written: &[PartitionDef],
    temporary: bool,
    buckets: Option<u32>,
) -> Result<()> {
    if table.def.partitioning.is_none() {
        bail!(Invalid, "table {} is not partitioned, and cannot become so", table.name);
    }
    let (buckets, keys) =
        (check_buckets(buckets.unwrap_or(table.def.buckets))?, PartitionKeys::new(&table.def));
    for definition in written {
        let made = match definition {
            PartitionDef::Named { name, if_not_exists: true, .. } if table.partition(name).is_ok() => {
                continue;
            }
            PartitionDef::Named { name, values, .. } => {
                super::check_name("partition", name)?;
                vec![(
                    name.clone(),
                    bounds(table, values, temporary, &keys)
                        .map_err(|error| error.about(format_args!("partition {name}")))?,
                )]
            }
            PartitionDef::Series { from, to, step, unit } => series(&table.def, from, to, *step, *unit)?,
        };
        table.partitions.extend(made.into_iter().map(|(name, bounds)| {
            Arc::new(Partition { temporary, ..state.new_partition(name, bounds, buckets) })
        }));
        if table.partitions.len() > 2 * MAX_PARTITIONS {
            break;
        }
    }
    check(table)
}

pub(super) fn replace(
    table: &mut Table,
    old: &[String],
    new: &[String],
    mut properties: Properties,
    now: i64,
) -> Result<()> {
    let is_list = table.def.partitioning.as_ref().is_some_and(|partitioning| partitioning.list);
    let must_match = properties.take_flag("strict_range")?.unwrap_or(true) || is_list;
    let keeps_names =
        !properties.take_flag("use_temp_partition_name")?.unwrap_or(false) && old.len() == new.len();
    properties.refuse_rest("REPLACE PARTITION")?;
    let find = |names: &[String], temporary: bool| {
        let found = names.iter().map(|name| table.partition(name).cloned()).collect::<Result<Vec<_>>>()?;
        if found.is_empty() || found.iter().any(|partition| partition.temporary != temporary) {
            bail!(Invalid, "REPLACE PARTITION takes regular partitions, and then temporary ones");
        }
        Ok(found)
    };
    let (old, new) = (find(old, false)?, find(new, true)?);
    let coverage = |partitions: &[Arc<Partition>]| {
        let keys = PartitionKeys::new(&table.def);
        let mut spans = partitions
            .iter()
            .map(|partition| keys.spans(&partition.bounds))
            .collect::<Result<Vec<_>>>()?
            .concat();
        spans.sort();
        spans.dedup_by(|next, joined| (next.0 == joined.1).then(|| joined.1.clone_from(&next.1)).is_some());
        Ok::<_, quayside_types::Error>((
            spans,
            partitions.iter().any(|partition| partition.bounds.is_default()),
        ))
    };
    if must_match && coverage(&old)? != coverage(&new)? {
        bail!(
            Invalid,
            "the temporary partitions must cover exactly what they replace; for ranges, strict_range = false lifts this"
        );
    }
    old.iter().try_for_each(|partition| super::recycle::drop_partition(table, partition.id, false, now))?;
    for (index, partition) in new.iter().enumerate() {
        let partition = table.partition_mut(partition.id)?;
        partition.temporary = false;
        if keeps_names {
            partition.name.clone_from(&old[index].name);
        }
    }
    check(table)
}
