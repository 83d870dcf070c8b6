//! ALTER TABLE, one clause at a time.

use std::sync::Arc;

use quayside_catalog::{Bounds, Partition, State, Table, TableDef};
use quayside_sql::ast::{Alteration, Declaration, Distribution};
use quayside_types::{DeclarationKind, Result, TableId, Zone, bail};

use super::{check_name, columns, create, declarations, is_taken, partitions, properties, recycle, schedule};

/// The one partition of a table without partitioning is named after it.
pub(super) fn rename(table: &mut Table, name: String) {
    for partition in table.partitions.iter_mut().filter(|partition| partition.bounds == Bounds::All) {
        Arc::make_mut(partition).name.clone_from(&name);
    }
    table.name = name;
}

pub(crate) fn alter_table(
    state: &mut State,
    id: TableId,
    changes: Vec<Alteration>,
    zone: Zone,
) -> Result<()> {
    let is_schema_change = changes.iter().any(|change| {
        matches!(
            change,
            Alteration::AddColumn { .. }
                | Alteration::DropColumn { .. }
                | Alteration::ModifyColumn(..)
                | Alteration::OrderColumns(_)
                | Alteration::AddSequence(_)
                | Alteration::ChangeRollup { .. }
                | Alteration::Declare(Declaration { kind: DeclarationKind::Index, .. })
                | Alteration::Undeclare { kind: DeclarationKind::Index, .. }
        )
    });
    for change in changes {
        state.edit_table(id, |table, state| alter(table, state, change, zone))?;
    }
    if is_schema_change {
        state.edit_table(id, |table, state| {
            Arc::make_mut(&mut table.def).record_schema_change(state.new_ids(1), state.clock.now());
            Ok(())
        })?;
    }
    Ok(())
}

/// `def`, which is one for `table`, after a change of columns that a load can make with its rows.
pub(crate) fn altered_columns(
    table: &Table,
    def: TableDef,
    change: Alteration,
    zone: Zone,
) -> Result<TableDef> {
    let mut altered = Table { def: Arc::new(def), ..table.clone() };
    alter(&mut altered, &mut State::default(), change, zone)?;
    if altered.def.rebuilds != table.def.rebuilds {
        bail!(Unsupported, "the change needs the rows rewritten: make it with ALTER TABLE");
    }
    Ok(Arc::unwrap_or_clone(altered.def))
}

fn alter(table: &mut Table, state: &mut State, change: Alteration, zone: Zone) -> Result<()> {
    match change {
        Alteration::AddColumn { column, if_not_exists: true, .. }
            if table.def.find(&column.name).is_some() => {}
        Alteration::AddColumn { column, position, .. } => {
            columns::add(Arc::make_mut(&mut table.def), &column, position.as_ref(), zone)?
        }
        Alteration::DropColumn { name, if_exists: true } if table.def.find(&name).is_none() => {}
        Alteration::DropColumn { name, .. } => columns::remove(Arc::make_mut(&mut table.def), &name)?,
        Alteration::OrderColumns(names) => columns::order(Arc::make_mut(&mut table.def), &names)?,
        Alteration::AddSequence(_) if table.def.sequence.is_some() => {
            bail!(Invalid, "table {} has a sequence column already", table.name)
        }
        Alteration::AddSequence(of) => create::add_sequence(Arc::make_mut(&mut table.def), None, Some(of))?,
        Alteration::Declare(declared) => declarations::add(Arc::make_mut(&mut table.def), state, &declared)?,
        Alteration::Undeclare { kind, name, if_exists } => {
            match declarations::position(&table.def, kind, &name) {
                Err(_) if if_exists => {}
                found => _ = Arc::make_mut(&mut table.def).declarations.remove(found?),
            }
        }
        Alteration::RenameRollup { from, to } => {
            declarations::rename(Arc::make_mut(&mut table.def), &from, to)?
        }
        Alteration::ChangeRollup { name, change } => {
            declarations::change(Arc::make_mut(&mut table.def), &name, change)?
        }
        Alteration::BuildIndex(name) => {
            name.map(|name| declarations::position(&table.def, DeclarationKind::Index, &name)).transpose()?;
        }
        Alteration::ModifyPartitions(names) => _ = table.choose_partitions(&names)?,
        Alteration::Distribute(distribution) => {
            if table.def.partitioning.is_none() {
                bail!(
                    Invalid,
                    "table {} is not partitioned, so it gets no partitions with other buckets",
                    table.name
                );
            }
            check_hash_columns(&table.def, &distribution)?;
            let def = Arc::make_mut(&mut table.def);
            def.buckets = partitions::check_buckets(distribution.buckets.unwrap_or(def.buckets))?;
        }
        Alteration::ModifyColumn(column, position) => {
            columns::modify(Arc::make_mut(&mut table.def), &column, position.as_ref())?
        }
        Alteration::CommentColumn { name, comment } => {
            let column = columns::visible(&table.def, &name)?;
            Arc::make_mut(&mut table.def).columns[column].comment = comment;
        }
        Alteration::RenameColumn { from, to } => {
            let column = columns::visible(&table.def, &from)?;
            columns::check_column_name(&to)?;
            columns::check_unused(&table.def, &table.def.columns[column])?;
            Arc::make_mut(&mut table.def).columns[column].name = to;
            columns::check(&table.def)?;
        }
        Alteration::Comment(comment) => Arc::make_mut(&mut table.def).comment = comment,
        Alteration::Set(given) => {
            properties::set(Arc::make_mut(&mut table.def), &given)?;
            schedule::maintain_partitions(table, state, zone)?;
        }
        Alteration::AddPartition { partition, temporary, distribution } => {
            distribution.iter().try_for_each(|distribution| check_hash_columns(&table.def, distribution))?;
            // A key that is in the default partition has to move, or it would come to be in two.
            if !temporary && partitions::folds_in_default(table) {
                Arc::make_mut(&mut table.def).rebuilds += 1;
            }
            partitions::add(
                table,
                state,
                &[partition],
                temporary,
                distribution.and_then(|distribution| distribution.buckets),
            )?;
        }
        Alteration::DropPartition { .. } | Alteration::RenamePartition { .. }
            if table.def.partitioning.is_none() =>
        {
            bail!(Invalid, "table {} is not partitioned", table.name)
        }
        Alteration::DropPartition { name, temporary, if_exists, force } => match table
            .partition(&name)
            .map(|found| (found.id, found.temporary))
        {
            Ok((id, is_temporary)) if is_temporary == temporary => {
                recycle::drop_partition(table, id, force, state.clock.now())?
            }
            _ if if_exists => {}
            Ok(_) => bail!(Invalid, "partition {name} is {}temporary", if temporary { "not " } else { "" }),
            Err(unknown) => return Err(unknown),
        },
        Alteration::RenamePartition { from, to } => {
            check_name("partition", &to)?;
            table.partition_mut(table.partition(&from)?.id)?.name = to;
            partitions::check(table)?;
        }
        Alteration::ReplacePartitions { old, new, properties } => {
            partitions::replace(table, &old, &new, properties, state.clock.now())?
        }
        Alteration::Rename(name) => {
            is_taken(state, table.database, &name, table.owner, false)?;
            rename(table, name);
        }
        Alteration::ReplaceWithTable { other, mut properties } => {
            let swaps = properties.take_flag("swap")?.unwrap_or(true);
            properties.refuse_rest("REPLACE WITH TABLE")?;
            let Some(id) = state
                .tables_in(table.database)
                .find(|found| found.name == other && found.id != table.id && found.owner == table.owner)
                .map(|found| found.id)
            else {
                bail!(UnknownTable, "Table [{other}] does not exist, or is the table that it should replace");
            };
            state.edit_table(id, |replacement, _| {
                rename(replacement, table.name.clone());
                Ok(())
            })?;
            if swaps { rename(table, other) } else { table.dropped_at = Some(state.clock.now()) }
        }
    }
    Ok(())
}

fn check_hash_columns(def: &TableDef, distribution: &Distribution) -> Result<()> {
    let named =
        distribution.hash_columns.iter().map(|name| def.position(name)).collect::<Result<Vec<_>>>()?;
    if named != def.positions(&def.hash_columns) {
        bail!(Invalid, "a partition must be distributed by the same columns as its table");
    }
    Ok(())
}

/// The table as `changes` leave it, but with new and empty partitions. Of `state`, only ids are used up.
pub(crate) fn rebuilt_table(
    state: &mut State,
    id: TableId,
    changes: Vec<Alteration>,
    zone: Zone,
) -> Result<Table> {
    let old = Arc::clone(state.current(id)?);
    let keeps_rows = |change: &Alteration| {
        !matches!(
            change,
            Alteration::Rename(_)
                | Alteration::ReplaceWithTable { .. }
                | Alteration::DropPartition { .. }
                | Alteration::ReplacePartitions { .. }
        )
    };
    if !changes.iter().all(keeps_rows) {
        bail!(
            Invalid,
            "a change that rewrites the table cannot share its statement with RENAME, REPLACE or DROP PARTITION"
        );
    }
    alter_table(state, id, changes, zone)?;
    let mut table = Table::clone(state.current(id)?);
    state.tables.insert(id, old);
    if table.live_partitions().any(|partition| partition.temporary) {
        bail!(Invalid, "table {} cannot be rewritten while it has temporary partitions", table.name);
    }
    let fresh = |old: &Arc<Partition>| {
        let fresh = state.new_partition(old.name.clone(), old.bounds.clone(), old.buckets);
        Arc::new(Partition { version: old.version, cleared_through: old.version, ..fresh })
    };
    table.partitions = table.regular_partitions().map(fresh).collect();
    Ok(table)
}
