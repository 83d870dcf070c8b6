//! Statements that change definitions. Each is one catalog change, so a failed one changes nothing.

mod alter;
mod columns;
mod create;
mod declarations;
pub(crate) mod drift;
mod partitions;
mod properties;
mod recycle;
mod schedule;

use std::sync::Arc;

pub(crate) use alter::{alter_table, altered_columns, rebuilt_table};
pub(crate) use columns::holds;
pub(crate) use create::{define_columns, new_table};
pub(crate) use partitions::sorted_partitions;
use quayside_catalog::{Broker, Database, State, Table, View};
use quayside_sql::ast::{Alteration, CreateView, Ddl, Declaration, Recoverable, TableName};
use quayside_types::{ColumnType, DatabaseId, DeclarationKind, Result, TableId, Zone, bail, error};
pub(crate) use recycle::empty_recycle_bin;
pub(crate) use schedule::{is_scheduled, maintain_partitions};

use crate::compaction;
use crate::context::no_database;
use crate::pipeline::generated;
use crate::pipeline::mapping::names_in;
use crate::plan::planner::Planner;
use crate::rights::is_system_database;
use crate::txn::group;

/// The longest name of a database, a table or a column.
pub const MAX_NAME_BYTES: usize = 256;

fn check_name(kind: &str, name: &str) -> Result<()> {
    // A column's name is only ever compared. The others also appear in URLs and dotted names.
    let is_allowed =
        |character: char| !character.is_control() && (kind == "column" || !"./#".contains(character));
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.trim() != name || !name.chars().all(is_allowed)
    {
        let name = quayside_types::excerpt(name.as_bytes(), 80);
        let marks = if kind == "column" { "" } else { ", '.', '/' or '#'" };
        bail!(
            Invalid,
            "Incorrect {kind} name '{name}': use 1 to {MAX_NAME_BYTES} bytes, without outer spaces, control characters{marks}"
        );
    }
    Ok(())
}

/// Whether a table or view of this owner has this name. Unless that is `tolerated`, it is an error.
pub(crate) fn is_taken(
    state: &State,
    database: DatabaseId,
    name: &str,
    owner: Option<i64>,
    tolerated: bool,
) -> Result<bool> {
    check_name("table", name)?;
    let taken = state.has_name(database, name, owner);
    if taken && !tolerated {
        bail!(AlreadyExists, "Table '{name}' already exists");
    }
    Ok(taken)
}

/// What a change needs from its session.
struct DdlContext {
    database: Option<String>,
    zone: Zone,
    user: i64,
    /// The columns of the view that is being created.
    shape: Vec<(String, ColumnType)>,
}

impl DdlContext {
    fn of(planner: &Planner) -> Self {
        Self {
            database: planner.database.clone(),
            zone: planner.env.zone,
            user: planner.variables.user.id,
            shape: Vec::new(),
        }
    }

    fn database_name<'a>(&'a self, name: &'a TableName) -> Result<&'a str> {
        name.database.as_deref().or(self.database.as_deref()).ok_or_else(no_database)
    }

    fn database(&self, state: &State, name: &TableName) -> Result<DatabaseId> {
        Ok(state.database(self.database_name(name)?)?.id)
    }

    fn table(&self, state: &State, name: &TableName) -> Result<Arc<Table>> {
        state.table(self.database_name(name)?, &name.name).cloned()
    }
}

/// Fails where the statement would, and changes nothing.
pub(crate) fn try_out(planner: &Planner, statement: &Ddl) -> Result<()> {
    match statement {
        Ddl::Compact { name, .. } => planner.table(name).map(drop),
        _ => {
            apply(&mut State::clone(&planner.catalog), &DdlContext::of(planner), statement.clone()).map(drop)
        }
    }
}

/// Whether the stored rows must be written anew for these changes.
pub(crate) fn needs_rebuild(planner: &Planner, name: &TableName, changes: &[Alteration]) -> Result<bool> {
    // Whether a missing table is an error is up to the statement.
    let Ok(table) = planner.table(name) else { return Ok(false) };
    let mut trial = State::clone(&planner.catalog);
    alter::alter_table(&mut trial, table.id, changes.to_vec(), planner.env.zone)?;
    Ok(trial.tables[&table.id].def.rebuilds != table.def.rebuilds)
}

/// Returns the statement's verb.
pub(crate) async fn run(planner: &Planner, statement: Ddl) -> Result<&'static str> {
    let mut scope = DdlContext::of(planner);
    match &statement {
        Ddl::Compact { name, partitions } => {
            return compaction::compact_now(&planner.core, &*planner.table(name)?, partitions)
                .await
                .map(|()| "ADMIN COMPACT");
        }
        Ddl::CreateView(view) => {
            let names = names_in(&quayside_sql::parse_stored_query(&view.text)?);
            if let Some(name) = names.iter().find(|name| name.starts_with('@') && !name.starts_with("@@")) {
                bail!(Invalid, "a view cannot use the user variable {name}");
            }
            let planned =
                planner.plan_view(&new_view(TableId(0), &planner.catalog, &scope, view)?, &[]).await?;
            scope.shape = planned
                .names
                .into_iter()
                .zip(planned.headings.into_iter().map(|heading| heading.column_type))
                .collect();
        }
        Ddl::CreateTable(table) => {
            let has_generated = table.columns.iter().any(|column| column.generated.is_some());
            if has_generated && table.query.is_none() {
                generated::steps(planner, &create::definition(table)?, true)?;
            }
        }
        Ddl::Alter { name, changes, .. } => {
            for change in changes {
                if let Alteration::Declare(Declaration { kind: DeclarationKind::View, detail, .. }) = change {
                    let mut planner = planner.clone();
                    planner.database = Some(scope.database_name(name)?.to_owned());
                    planner.query(quayside_sql::parse_stored_query(detail)?).await?;
                }
            }
        }
        _ => {}
    }
    let viewer = planner.catalog.viewer;
    let expected = affected_tables(&planner.core.catalog.state().seen_by(viewer), &scope, &statement);
    let paused = group::pause(&planner.txns, expected.clone()).await?;
    let change = move |edit: &mut quayside_catalog::Edit| {
        edit.state.viewer = viewer;
        if affected_tables(&edit.state, &scope, &statement).iter().any(|table| !expected.contains(table)) {
            bail!(Conflict, "a table was created or renamed while the statement ran; run it again");
        }
        let rebuilds = |state: &State| {
            Vec::from_iter(expected.iter().map(|id| state.tables.get(id).map(|table| table.def.rebuilds)))
        };
        let (before, alters) = (rebuilds(&edit.state), matches!(statement, Ddl::Alter { .. }));
        let verb = apply(&mut edit.state, &scope, statement)?;
        if alters && before != rebuilds(&edit.state) {
            bail!(Conflict, "the table was altered while the statement ran; run it again");
        }
        edit.state.viewer = None;
        Ok(verb)
    };
    planner.core.catalog.change(paused, change).await
}

/// The tables whose columns or partitions the statement may change or drop.
fn affected_tables(state: &State, scope: &DdlContext, statement: &Ddl) -> Vec<TableId> {
    let mut names = Vec::new();
    match statement {
        Ddl::DropDatabase { name, .. } => {
            return state
                .database(name)
                .iter()
                .flat_map(|found| state.tables_in(found.id))
                .map(|table| table.id)
                .collect();
        }
        Ddl::DropTable { name, .. }
        | Ddl::Truncate { name, .. }
        | Ddl::Recover { what: Recoverable::Table(name) | Recoverable::Partition(name, _), .. } => {
            names.push(name.clone())
        }
        Ddl::Alter { name, changes, .. } => {
            names.push(name.clone());
            for change in changes {
                if let Alteration::ReplaceWithTable { other, .. } = change {
                    names.push(TableName { name: other.clone(), ..name.clone() });
                }
            }
        }
        _ => {}
    }
    names.iter().filter_map(|name| Some(scope.table(state, name).ok()?.id)).collect()
}

fn new_view(id: TableId, state: &State, scope: &DdlContext, view: &CreateView) -> Result<View> {
    Ok(View {
        id,
        database: scope.database(state, &view.name)?,
        name: view.name.name.clone(),
        columns: view.columns.clone(),
        comment: view.comment.clone(),
        query: view.text.clone(),
        definer: scope.user,
        shape: scope.shape.clone(),
        owner: state.viewer.filter(|_| view.temporary),
        default_database: scope.database.clone().or_else(|| view.name.database.clone()),
    })
}

/// Turns "there is no such thing" into `None` under IF EXISTS.
fn unless_missing<T>(found: Result<T>, if_exists: bool) -> Result<Option<T>> {
    use quayside_types::ErrorKind::{UnknownDatabase, UnknownTable};
    match found {
        Err(error) if if_exists && matches!(error.kind(), UnknownDatabase | UnknownTable) => Ok(None),
        found => found.map(Some),
    }
}

fn apply(state: &mut State, scope: &DdlContext, statement: Ddl) -> Result<&'static str> {
    let is_declaration = |change: &Alteration| {
        matches!(change, Alteration::Declare(_) | Alteration::Undeclare { .. } | Alteration::BuildIndex(_))
    };
    if !matches!(&statement, Ddl::DropDatabase { .. })
        && !matches!(&statement, Ddl::Alter { changes, .. } if changes.iter().all(is_declaration))
    {
        affected_tables(state, scope, &statement)
            .iter()
            .try_for_each(|table| state.tables[table].refuse_view())?;
    }
    Ok(match statement {
        Ddl::CreateDatabase { name, if_not_exists } => {
            check_name("database", &name)?;
            if state.database(&name).is_err() && !is_system_database(&name) {
                let id = DatabaseId(state.new_ids(1));
                state.databases.insert(id, Arc::new(Database { id, name, dropped_at: None }));
            } else if !if_not_exists {
                bail!(DatabaseExists, "Can't create database '{name}'; database exists");
            }
            "CREATE DATABASE"
        }
        Ddl::DropDatabase { name, if_exists, force } => {
            if let Some(id) = unless_missing(state.database(&name).map(|database| database.id), if_exists)? {
                recycle::drop_database(state, id, force);
            }
            "DROP DATABASE"
        }
        Ddl::CreateTable(table) => {
            let database = scope.database(state, &table.name)?;
            let owner = state.viewer.filter(|_| table.temporary);
            if !is_taken(state, database, &table.name.name, owner, table.if_not_exists)? {
                let table = new_table(state, database, &table, scope.zone)?;
                state.add_table(Table { owner, ..table })?;
            }
            "CREATE TABLE"
        }
        Ddl::CreateTableLike { name, if_not_exists, temporary, source } => {
            let (database, source) = (scope.database(state, &name)?, scope.table(state, &source)?);
            let owner = state.viewer.filter(|_| temporary);
            if !is_taken(state, database, &name.name, owner, if_not_exists)? {
                let table = create::table_like(state, database, name.name, &source);
                state.add_table(Table { owner, ..table })?;
            }
            "CREATE TABLE"
        }
        Ddl::CreateView(statement) => {
            let view = new_view(TableId(state.new_ids(1)), state, scope, &statement)?;
            state.views.retain(|_, old| {
                !(statement.replace
                    && (old.database, &old.name, old.owner) == (view.database, &view.name, view.owner))
            });
            if !is_taken(state, view.database, &view.name, view.owner, statement.if_not_exists)? {
                state.views.insert(view.id, Arc::new(view));
            }
            "CREATE VIEW"
        }
        Ddl::DropTable { name, if_exists, only_temporary, force } => {
            // mysqldump writes this for each view too.
            let is_skipped = state.view(scope.database_name(&name)?, &name.name).is_some() && if_exists;
            let found = scope.table(state, &name).and_then(|table| match table.owner {
                None if only_temporary => bail!(UnknownTable, "Table [{}] is not temporary", table.name),
                _ => Ok(table),
            });
            if !is_skipped && let Some(table) = unless_missing(found, if_exists)? {
                recycle::drop_table(state, table.id, force || table.owner.is_some())?;
            }
            "DROP TABLE"
        }
        Ddl::DropView { name, if_exists } => {
            match state.view(scope.database_name(&name)?, &name.name).map(|view| view.id) {
                Some(id) => _ = state.views.remove(&id),
                None if unless_missing(scope.table(state, &name), if_exists)?.is_some() => {
                    bail!(Invalid, "[{}] is a table, not a view", name.name)
                }
                None => {}
            }
            "DROP VIEW"
        }
        Ddl::Truncate { name, partitions, force } => {
            state.edit_table(scope.table(state, &name)?.id, |table, state| {
                recycle::truncate(table, state, &partitions, force)
            })?;
            "TRUNCATE TABLE"
        }
        Ddl::Alter { name, if_exists, changes } => {
            if let Some(table) = unless_missing(scope.table(state, &name), if_exists)? {
                alter::alter_table(state, table.id, changes, scope.zone)?;
            }
            "ALTER TABLE"
        }
        Ddl::Recover { what, id, new_name } => {
            recycle::recover(state, scope, what, id, new_name).map(|()| "RECOVER")?
        }
        Ddl::AddBrokers { name, addresses } => {
            add_brokers(state, name, addresses).map(|()| "ALTER SYSTEM")?
        }
        Ddl::DropBrokers { name, addresses } => {
            drop_brokers(state, &name, &addresses).map(|()| "ALTER SYSTEM")?
        }
        Ddl::Compact { .. } => bail!(Internal, "compaction is not a change of definition"),
    })
}

fn add_brokers(state: &mut State, name: String, addresses: Vec<String>) -> Result<()> {
    for address in addresses {
        let (host, port) = (address
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?))))
        .ok_or_else(|| error!(Invalid, "a broker's address must look like host:port, not '{address}'"))?;
        if state
            .brokers
            .values()
            .any(|broker| (&broker.name, &broker.host, broker.port) == (&name, &host, port))
        {
            bail!(AlreadyExists, "Broker({address}) has already in brokers");
        }
        let id = state.new_ids(1);
        state.brokers.insert(id, Arc::new(Broker { id, name: name.clone(), host, port }));
    }
    Ok(())
}

/// With no addresses, all of that name.
fn drop_brokers(state: &mut State, name: &str, addresses: &[String]) -> Result<()> {
    let before = state.brokers.len();
    state.brokers.retain(|_, broker| {
        broker.name != name
            || !addresses.is_empty() && !addresses.contains(&format!("{}:{}", broker.host, broker.port))
    });
    if before - state.brokers.len() < addresses.len().max(1) {
        bail!(Invalid, "Unknown broker name({name}), or unknown address for it");
    }
    Ok(())
}
