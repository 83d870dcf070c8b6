//! UPDATE and DELETE. Each holds the table's lock from before it reads until it commits, so no other
//! write can fall in between. In a transaction it lets go early, and COMMIT [checks](crate::txn::conflicts) what
//! came between.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{Int64Type, Schema};
use datafusion::sql::sqlparser::ast::{Expr, Query, TableWithJoins};
use futures::TryStreamExt;
use quayside_catalog::{Column, DELETE_SIGN, Table, TableDef};
use quayside_dialect::Role;
use quayside_sql::ast::{PartitionChoice, RowTarget, TableName};
use quayside_sql::build;
use quayside_storage::{ReadMode, position_columns};
use quayside_types::convert::canonical;
use quayside_types::{Error, ErrorKind, KeyModel, Result, RowsetId, TableId, bail};
use roaring::RoaringBitmap;

use super::insertion::{Insertion, Source};
use crate::core::TableLock;
use crate::execution::query::run_query;
use crate::output::{Done, with_schema};
use crate::pipeline::generated;
use crate::pipeline::mapping::{default_text, refuse_generated};
use crate::pipeline::target::{Effect, Target};
use crate::plan::lookup::{key_of, row_of_key};
use crate::plan::planner::Planner;
use crate::scan::reads::TableRead;
use crate::scan::tablets::TabletTable;
use crate::txn::commit::{Change, Commit};
use crate::txn::conflicts::Reads;
use crate::txn::group;
use crate::txn::mask::Mask;

/// What the statement's query calls the table that it changes.
pub(super) const CHANGED: &str = "__changed";

/// A table that no one else can write to for now.
pub(super) struct LockedTable {
    pub(super) committed: Arc<Table>,
    /// With the open transaction's writes.
    visible: Arc<Table>,
    lock: TableLock,
}

impl LockedTable {
    /// Has the planner know the table, hidden columns and all, and gives it as a query names it.
    pub(super) fn source(&self, planner: &mut Planner, rows: &RowTarget) -> Result<TableWithJoins> {
        let columns = self.committed.def.columns.clone();
        let table =
            TabletTable::new(&planner.core, &self.visible, &rows.partitions, columns, ReadMode::Visible)?;
        Ok(as_changed(planner, table, rows))
    }
}

/// The rows that take the place of those with their keys, with a value for every column.
pub(super) enum NewRows {
    One(RecordBatch),
    Query(Box<Query>),
}

pub(super) async fn lock(planner: &mut Planner, name: &TableName) -> Result<LockedTable> {
    let table = planner.table(name)?;
    table.refuse_view()?;
    let id = table.id;
    let lock = lock_and_refresh(planner, id).await?;
    let committed = Arc::clone(planner.catalog.current(id)?);
    Ok(LockedTable { visible: planner.with_own_writes(&committed).await?, committed, lock })
}

/// Takes the table's sole lock, and has the planner see every write that was acknowledged before it.
pub(super) async fn lock_and_refresh(planner: &mut Planner, table: TableId) -> Result<TableLock> {
    group::drain(&planner.txns, table).await?;
    let wait = async { Ok(planner.core.lock_table(table, true).await) };
    let lock = planner.write_deadline().limit(wait).await?;
    planner.refresh();
    Ok(lock)
}

pub(super) fn column_of(rows: &RowTarget, column: &Column) -> Expr {
    Expr::CompoundIdentifier(vec![
        build::column_name(rows.alias.as_ref().unwrap_or(&rows.table.name)),
        build::column_name(&column.name),
    ])
}

fn as_changed(planner: &mut Planner, table: TabletTable, rows: &RowTarget) -> TableWithJoins {
    planner.overrides.insert(CHANGED.to_owned(), Arc::new(table));
    build::table(&[CHANGED], Some(rows.alias.as_ref().unwrap_or(&rows.table.name)), &[])
}

fn select(changed: TableWithJoins, rows: &RowTarget, items: Vec<Expr>) -> Result<Box<Query>> {
    build::select(items, [vec![changed], rows.others.clone()].concat(), rows.condition.clone())
}

/// The new row, if the statement names the key of a stored one and needs no plan. Whatever would fail is left to the
/// planner, for its error.
async fn changed_row(
    planner: &Planner,
    table: &Arc<Table>,
    rows: &RowTarget,
    changed: &HashMap<usize, Expr>,
) -> Result<Option<RecordBatch>> {
    let is_alone = rows.others.is_empty() && rows.partitions.is_empty() && planner.reads_in.is_none();
    let Some(key) =
        rows.condition.as_ref().filter(|_| is_alone).and_then(|condition| key_of(&table.def, condition))
    else {
        return Ok(None);
    };
    let columns = &table.def.columns;
    let Some(old) = row_of_key(&planner.core, Arc::clone(table), key, columns.clone()).await? else {
        return Ok(None);
    };
    let mut fields = Vec::from_iter(
        columns.iter().map(|column| column.column_type.field(column.name.to_lowercase(), true)),
    );
    let old = with_schema(&Arc::new(Schema::new(fields.clone())), old, 1)?;
    let mut values = old.columns().to_vec();
    let role = if planner.variables.flag("enable_insert_strict") { Role::CheckedValue } else { Role::Value };
    for (&index, value) in changed {
        if *value == build::null() {
            values[index] = new_null_array(fields[index].data_type(), 1);
            continue;
        }
        let Ok((value, of)) = planner.expression(value.clone(), &old.schema(), role) else { return Ok(None) };
        let Ok(value) = value.evaluate(&old).and_then(|value| value.into_array(1)) else { return Ok(None) };
        values[index] = canonical(&value, &of, planner.env.casting())?;
        fields[index] = of.field(fields[index].name(), true);
    }
    with_schema(&Arc::new(Schema::new(fields)), values, 1).map(Some)
}

/// Writes the chosen rows of a Unique table again, with `changed` values in place of their own.
async fn rewrite(
    mut planner: Planner,
    locked: LockedTable,
    rows: RowTarget,
    mut changed: HashMap<usize, Expr>,
    verb: &'static str,
) -> Result<Done> {
    let new_rows = match changed_row(&planner, &locked.committed, &rows, &changed).await? {
        Some(row) => NewRows::One(row),
        None => {
            let columns = locked.committed.def.columns.iter().enumerate();
            let items = columns
                .map(|(index, column)| changed.remove(&index).unwrap_or_else(|| column_of(&rows, column)));
            NewRows::Query(select(locked.source(&mut planner, &rows)?, &rows, items.collect())?)
        }
    };
    write(planner, locked, rows.partitions, new_rows, verb).await
}

pub(super) async fn write(
    planner: Planner,
    LockedTable { committed: table, lock, .. }: LockedTable,
    partitions: Vec<String>,
    rows: NewRows,
    verb: &'static str,
) -> Result<Done> {
    // A partition that only the open transaction has made so far cannot be named, and its rows make it again.
    let partitions = match table.choose_partitions(&partitions).unwrap_or_default().first() {
        Some(first) if !partitions.is_empty() => {
            PartitionChoice::Named { names: partitions, temporary: first.temporary }
        }
        _ => PartitionChoice::All,
    };
    let target = Target::new(&planner, &table, &partitions, Effect::Append, true, false)?;
    let mut insertion = Insertion::begin(planner, None, table.database, None)?;
    let mut load = insertion.load.new_attempt();
    let source = match rows {
        NewRows::One(row) => {
            let scans = vec![TableRead::of(&table, &table.choose_partitions(&[])?)];
            _ = load.reads.set(Reads { snapshot: Arc::clone(&insertion.planner.catalog), scans });
            Source::Computed(row)
        }
        NewRows::Query(query) => Source::Query(insertion.planner.query(query).await?),
    };
    *load.lock.get_mut() = Some(lock);
    let plan = insertion.plan(load, &target, &Vec::from_iter(&table.def.columns), source).await?;
    insertion.run(&plan, verb).await
}

pub(super) fn default_of(column: &Column, planner: &Planner) -> Expr {
    default_text(column, planner.env).map_or(build::null(), build::text)
}

/// The values that an UPDATE gives a row, by their columns' positions.
pub(super) fn assigned(
    planner: &Planner,
    table: &Table,
    assignments: Vec<(String, Expr)>,
) -> Result<HashMap<usize, Expr>> {
    let (def, mut changed) = (&table.def, HashMap::new());
    for (name, mut value) in assignments {
        let index = def.position(&name)?;
        let column = &def.columns[index];
        if super::values::is_default(&value) {
            value = default_of(column, planner);
        } else {
            refuse_generated(column, &table.name)?;
        }
        if column.key {
            bail!(Invalid, "Only value columns of unique table could be updated, and {name} is a key column");
        }
        if changed.insert(index, value).is_some() {
            bail!(Invalid, "UPDATE sets {name} twice");
        }
        if let Some(key) = generated::user_of(def, column, |user| user.key)? {
            bail!(Invalid, "UPDATE cannot set {name}: the key column {} is generated from it", key.name);
        }
    }
    for (index, column) in def.columns.iter().enumerate().filter(|(_, column)| column.on_update_now) {
        changed.entry(index).or_insert_with(|| default_of(column, planner));
    }
    Ok(changed)
}

/// The values that make a row of a Unique table a tombstone.
pub(super) fn deleted(def: &TableDef) -> HashMap<usize, Expr> {
    // NULL would draw a new value for an AUTO_INCREMENT column, or generate another key.
    let keeps_all =
        def.columns.iter().any(|column| column.generated.is_some() && def.tombstones_keep(column));
    let is_dropped =
        |column: &Column| !def.tombstones_keep(column) && column.auto_increment.is_none() && !keeps_all;
    let dropped = (0..def.columns.len()).filter(|&index| is_dropped(&def.columns[index]));
    dropped
        .map(|index| (index, build::null()))
        .chain(def.find(DELETE_SIGN).map(|sign| (sign, build::number(1))))
        .collect()
}

pub(crate) async fn update(
    mut planner: Planner,
    rows: RowTarget,
    assignments: Vec<(String, Expr)>,
) -> Result<Done> {
    let locked = lock(&mut planner, &rows.table).await?;
    let table = &locked.committed;
    if table.def.model != KeyModel::Unique {
        bail!(Invalid, "UPDATE needs a Unique Key table, and {} is not one", table.name);
    }
    let changed = assigned(&planner, table, assignments)?;
    rewrite(planner, locked, rows, changed, "UPDATE").await
}

pub(crate) async fn delete(mut planner: Planner, rows: RowTarget) -> Result<Done> {
    let locked = lock(&mut planner, &rows.table).await?;
    if locked.committed.def.model == KeyModel::Unique {
        let changed = deleted(&locked.committed.def);
        return rewrite(planner, locked, rows, changed, "DELETE").await;
    }
    let LockedTable { visible: table, lock, .. } = locked;
    let source = TabletTable::with_positions(&planner.core, &table, &rows.partitions)?;
    let query = select(
        as_changed(&mut planner, source, &rows),
        &rows,
        position_columns().iter().map(|column| column_of(&rows, column)).collect(),
    )?;
    let mut found = run_query(&planner, query).await.map_err(|error| match error.kind() {
        ErrorKind::UnknownColumn if table.def.model == KeyModel::Aggregate => Error::new(
            error.kind(),
            format!("{error}: DELETE on an Aggregate Key table can test only key columns"),
        ),
        _ => error,
    })?;
    let mut deleted: HashMap<RowsetId, RoaringBitmap> = HashMap::new();
    while let Some(batch) = found.batches.try_next().await? {
        let [rowsets, positions] =
            [0, 1].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
        for (rowset, position) in rowsets.iter().zip(positions) {
            deleted.entry(RowsetId(*rowset)).or_default().insert(*position as u32);
        }
    }
    let count = deleted.values().map(RoaringBitmap::len).sum();
    commit_mask(&planner, &table, Mask::delete(&table, deleted), planner.take_reads(), lock).await?;
    Ok(Done { verb: "DELETE", rows: count, ..Done::default() })
}

/// TRUNCATE as part of a transaction, so that ROLLBACK undoes it.
pub(crate) async fn truncate(
    mut planner: Planner,
    name: &TableName,
    partitions: &[String],
    force: bool,
) -> Result<()> {
    let LockedTable { committed, visible: table, lock } = lock(&mut planner, name).await?;
    let scans = vec![TableRead::of(&table, &table.choose_partitions(partitions)?)];
    let reads = Reads { snapshot: Arc::clone(&planner.catalog), scans };
    commit_mask(&planner, &table, Mask::truncate(&table, &committed, partitions, force)?, Some(reads), lock)
        .await
}

async fn commit_mask(
    planner: &Planner,
    table: &Table,
    mask: Mask,
    reads: Option<Reads>,
    lock: TableLock,
) -> Result<()> {
    let txns = &planner.txns;
    let Some(transaction) = &planner.transaction else {
        let changes = vec![Change::Mask(mask)];
        let commit = Commit { reads: Vec::from_iter(reads), changes, ..Commit::default() };
        return commit.with_lock(txns, lock).await?.publish(txns).await;
    };
    transaction.txn(&txns.core, table.database)?;
    transaction.add_mask(&txns.core, mask);
    transaction.depend_on(reads);
    Ok(())
}
