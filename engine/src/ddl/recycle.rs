//! DROP, TRUNCATE and RECOVER. What is dropped stays in the catalog, marked with the time, until it expires.

use std::sync::Arc;

use quayside_catalog::{Partition, State, Table};
use quayside_sql::ast::Recoverable;
use quayside_types::{DatabaseId, PartitionId, Result, TableId, bail, error};

use super::{DdlContext, alter, check_name, is_taken, partitions};

pub(super) fn drop_database(state: &mut State, id: DatabaseId, force: bool) {
    if force {
        state.databases.remove(&id);
        state.tables.retain(|_, table| table.database != id);
        state.views.retain(|_, view| view.database != id);
    } else if let Some(database) = state.databases.get_mut(&id) {
        Arc::make_mut(database).dropped_at = Some(state.clock.now());
    }
}

pub(super) fn drop_table(state: &mut State, id: TableId, force: bool) -> Result<()> {
    state.edit_table(id, |table, state| Ok(table.dropped_at.replace(state.clock.now())))?;
    state.tables.retain(|_, table| !force || table.id != id);
    Ok(())
}

pub(super) fn drop_partition(table: &mut Table, id: PartitionId, force: bool, now: i64) -> Result<()> {
    let partition = table.partition_mut(id)?;
    partition.dropped_at = Some(now);
    let is_gone = force || partition.temporary;
    table.partitions.retain(|partition| !is_gone || partition.id != id);
    Ok(())
}

/// The empty partitions get new ids, so a load that began before cannot commit after.
pub(super) fn truncate(table: &mut Table, state: &mut State, names: &[String], force: bool) -> Result<()> {
    let dropped_at = Some(state.clock.now());
    for old in table.choose_partitions(names)? {
        let fresh = Partition {
            temporary: old.temporary,
            ..state.new_partition(old.name.clone(), old.bounds.clone(), old.buckets)
        };
        table.partitions.retain(|partition| partition.id != old.id);
        if !force && !old.temporary && old.rowsets().next().is_some() {
            table.partitions.push(Arc::new(Partition { dropped_at, ..Partition::clone(&old) }));
        }
        table.partitions.push(Arc::new(fresh));
    }
    table.partitions.retain(|partition| !(names.is_empty() && partition.temporary));
    Ok(())
}

/// Forgets what was dropped before `time`, which frees its files.
pub(crate) fn empty_recycle_bin(state: &mut State, time: i64) {
    let has_expired = |dropped_at: Option<i64>| dropped_at.is_some_and(|at| at < time);
    let databases: Vec<DatabaseId> = state
        .databases
        .values()
        .filter(|database| has_expired(database.dropped_at))
        .map(|database| database.id)
        .collect();
    databases.into_iter().for_each(|id| drop_database(state, id, true));
    state.tables.retain(|_, table| !has_expired(table.dropped_at));
    for table in state
        .tables
        .values_mut()
        .filter(|table| table.partitions.iter().any(|partition| has_expired(partition.dropped_at)))
    {
        Arc::make_mut(table).partitions.retain(|partition| !has_expired(partition.dropped_at));
    }
}

/// The id of the most recently dropped candidate, or of the one asked for.
fn latest(candidates: impl Iterator<Item = (Option<i64>, i64)>, wanted: Option<i64>) -> Option<i64> {
    candidates
        .filter(|(dropped_at, id)| dropped_at.is_some() && wanted.is_none_or(|wanted| wanted == *id))
        .max()
        .map(|(_, id)| id)
}

pub(super) fn recover(
    state: &mut State,
    scope: &DdlContext,
    what: Recoverable,
    id: Option<i64>,
    new_name: Option<String>,
) -> Result<()> {
    let absent = |kind: &str, name: &str| {
        error!(Invalid, "there is no {kind} '{name}' in the recycle bin; see SHOW CATALOG RECYCLE BIN")
    };
    let now = state.clock.now();
    match what {
        Recoverable::Database(name) => {
            let named = state.databases.values().filter(|database| database.name == name);
            let id = DatabaseId(
                latest(named.map(|database| (database.dropped_at, database.id.0)), id)
                    .ok_or_else(|| absent("database", &name))?,
            );
            let name = new_name.unwrap_or(name);
            check_name("database", &name)?;
            if state.database(&name).is_ok() {
                bail!(AlreadyExists, "database '{name}' exists: recover the old one AS another name");
            }
            state.databases.insert(id, Arc::new(quayside_catalog::Database { id, name, dropped_at: None }));
        }
        Recoverable::Table(name) => {
            let database = scope.database(state, &name)?;
            if let (Ok(live), None, None) = (scope.table(state, &name), id, &new_name)
                && let Some(time) = live.partitions.iter().filter_map(|partition| partition.dropped_at).max()
            {
                // Undoes the last TRUNCATE, INSERT OVERWRITE or REPLACE PARTITION.
                let mut truncated =
                    live.partitions.iter().filter(|partition| partition.dropped_at == Some(time));
                return state.edit_table(live.id, |table, state| {
                    truncated
                        .try_for_each(|partition| restore(table, state, partition.id, None, now))
                        .and_then(|()| partitions::check(table))
                });
            }
            let named = state.tables.values().filter(|table| {
                table.database == database && table.name == name.name && table.owner.is_none()
            });
            let id = TableId(
                latest(named.map(|table| (table.dropped_at, table.id.0)), id)
                    .ok_or_else(|| absent("table", &name.name))?,
            );
            let name = new_name.unwrap_or(name.name);
            is_taken(state, database, &name, None, false)?;
            if let Some(table) = state.tables.get_mut(&id).map(Arc::make_mut) {
                table.dropped_at = None;
                alter::rename(table, name);
            }
        }
        Recoverable::Partition(table, name) => {
            state.edit_table(scope.table(state, &table)?.id, |table, state| {
                let named =
                    table.partitions.iter().filter(|partition| partition.name.eq_ignore_ascii_case(&name));
                let id = latest(named.map(|partition| (partition.dropped_at, partition.id.0)), id)
                    .ok_or_else(|| absent("partition", &name))?;
                new_name.iter().try_for_each(|name| check_name("partition", name))?;
                let before = table.regular_partitions().count();
                restore(table, state, PartitionId(id), new_name, now)
                    .and_then(|()| partitions::check(table))?;
                if table.regular_partitions().count() > before && partitions::folds_in_default(table) {
                    bail!(
                        Invalid,
                        "partition {name} cannot come back: its keys may be in the default partition by now"
                    );
                }
                Ok(())
            })?
        }
    }
    Ok(())
}

/// Brings a partition back in place of the one that followed it. Any rows of that one go into the bin in their turn.
fn restore(
    table: &mut Table,
    state: &mut State,
    id: PartitionId,
    new_name: Option<String>,
    now: i64,
) -> Result<()> {
    let Some(index) = table.partitions.iter().position(|partition| partition.id == id) else {
        bail!(Internal, "partition {id} is gone")
    };
    let mut restored = Partition::clone(&table.partitions.remove(index));
    if let Some(index) =
        table.partitions.iter().position(|other| other.is_regular() && other.bounds == restored.bounds)
    {
        let successor = table.partitions.remove(index);
        let has_rows = successor.rowsets().next().is_some();
        if has_rows && Some(successor.version_time) > restored.dropped_at {
            bail!(
                Invalid,
                "partition {} has been loaded since: TRUNCATE it, then RECOVER PARTITION {} {id}",
                successor.name,
                restored.name
            );
        }
        let dropped_at = Some(now);
        table
            .partitions
            .extend(has_rows.then(|| Arc::new(Partition { dropped_at, ..Partition::clone(&successor) })));
    }
    if let Some(original) = restored.copy_of.take() {
        // An overwrite from the table itself has left the receipts where they were.
        let versions = restored.cleared_through + 1..=restored.version;
        state.move_receipts(|of, version| (of == original && versions.contains(&version)).then_some(id));
    }
    (restored.dropped_at, restored.name) = (None, new_name.unwrap_or(restored.name));
    table.partitions.push(Arc::new(restored));
    Ok(())
}
