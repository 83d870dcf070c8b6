//! What a statement needs before it is planned. This comes before any look-up, so that an error does not
//! tell a stranger which tables exist.

use quayside_sql::ast::{
    Alteration, Control, Ddl, FileJob, Job, JobName, Recoverable, Routine, ServerListing, SetScope, Show,
    Statement, TableName, ViewChange,
};
use quayside_types::{Privileges as P, Result, Scope, bail};

use crate::context::Context;

pub(crate) fn check(context: &Context, statement: &Statement) -> Result<()> {
    let rights = context.rights();
    match statement {
        Statement::Explain { statement, .. } | Statement::DryRun(statement) => check(context, statement),
        Statement::Insert(insert) => on_table(context, P::LOAD, &insert.table),
        Statement::Copy { table, .. } => on_table(context, P::LOAD, table),
        // What they count or set tells what the table holds.
        Statement::Update { target, .. } | Statement::Delete(target) => {
            on_table(context, P::LOAD | P::SELECT, &target.table)
        }
        Statement::Merge(merge) => on_table(context, P::LOAD | P::SELECT, &merge.target.table),
        Statement::Nothing { table: Some(table), .. } => {
            rights.require_sight(context.database(&table.database)?, Some(&table.name))
        }
        Statement::Set(all) if all.iter().any(|one| one.scope == SetScope::Global) => {
            rights.require_administrator()
        }
        Statement::Load(load) | Statement::FileJob(FileJob::Create { load, .. }) => {
            let database = context.database(&load.label.database)?;
            load.descriptions.iter().try_for_each(|data| {
                rights.require(P::LOAD, &Scope::table(database, &data.table))?;
                refuse_temporary(context, database, &data.table)
            })
        }
        Statement::Routine(routine) if let Routine::Create { name, table: Some(table), .. } = &**routine => {
            refuse_temporary(
                context,
                context.database(&table.database).or(context.database(&name.database))?,
                &table.name,
            )
        }
        Statement::CancelLoad { database, .. }
        | Statement::Replay { of: TableName { database, .. }, .. }
        | Statement::FileJob(FileJob::Control { name: TableName { database, .. }, .. }) => {
            rights.require_loading_in(context.database(database)?)
        }
        Statement::CleanLabel { database, .. } => rights.require(P::LOAD, &Scope::Database(database.clone())),
        Statement::SetConfig(_) | Statement::Backends(_) | Statement::Backup(_) => {
            rights.require_administrator()
        }
        Statement::LockTables { tables, .. } => tables.iter().try_for_each(|table| {
            rights.require_sight(context.database(&table.database)?, Some(&table.name))
        }),
        Statement::Export(export) => on_table(context, P::SELECT, &export.table),
        Statement::CancelExport { database, .. } => rights.require_sight(context.database(database)?, None),
        Statement::Job(job) => check_job(context, job),
        Statement::Ddl(ddl) => check_ddl(context, ddl),
        Statement::Show { what, .. } => check_show(context, what),
        // These depend on the tables, jobs or accounts that they turn out to touch.
        Statement::Query(_)
        | Statement::CopyOut { .. }
        | Statement::Outfile(_)
        | Statement::Routine(_)
        | Statement::Access(_)
        | Statement::Kill { .. }
        | Statement::Use(_) => Ok(()),
        Statement::Set(_)
        | Statement::Reset
        | Statement::Begin { .. }
        | Statement::Commit
        | Statement::Rollback
        | Statement::Savepoint(_)
        | Statement::Release(_)
        | Statement::RollbackTo(_)
        | Statement::UnlockTables
        | Statement::Nothing { .. } => Ok(()),
    }
}

/// A job outlives its session, and would find the lasting table of the same name.
pub(crate) fn refuse_temporary(context: &Context, database: &str, table: &str) -> Result<()> {
    if context.catalog.table(database, table).is_ok_and(|table| table.owner.is_some()) {
        bail!(Invalid, "a job cannot use the temporary table {table}");
    }
    Ok(())
}

fn scope(context: &Context, table: &TableName) -> Result<Scope> {
    Ok(Scope::table(context.database(&table.database)?, &table.name))
}

fn on_table(context: &Context, needed: P, table: &TableName) -> Result<()> {
    context.rights().require(needed, &scope(context, table)?)
}

fn check_job(context: &Context, job: &Job) -> Result<()> {
    match job {
        Job::CreateView { table, .. } => on_table(context, P::CREATE, &table.name),
        Job::Control { verb: Control::Stop, of: JobName::View(name), .. } => on_table(context, P::DROP, name),
        Job::AlterView { name, change: ViewChange::Rename(other) } => check_ddl(
            context,
            &Ddl::Alter {
                name: name.clone(),
                if_exists: false,
                changes: vec![Alteration::Rename(other.clone())],
            },
        ),
        Job::Control { of: JobName::View(name), .. }
        | Job::CancelTask { of: JobName::View(name), .. }
        | Job::AlterView { name, .. }
        | Job::Refresh(name) => on_table(context, P::ALTER, name),
        // These depend on the job.
        Job::Create { .. } | Job::Alter { .. } | Job::Control { .. } | Job::CancelTask { .. } => Ok(()),
    }
}

fn check_ddl(context: &Context, ddl: &Ddl) -> Result<()> {
    let rights = context.rights();
    match ddl {
        Ddl::CreateDatabase { name, .. } => rights.require(P::CREATE, &Scope::Database(name.clone())),
        Ddl::DropDatabase { name, .. } => rights.require(P::DROP, &Scope::Database(name.clone())),
        Ddl::CreateTable(table) => on_table(context, P::CREATE, &table.name),
        Ddl::CreateTableLike { name, source, .. } => {
            on_table(context, P::CREATE, name).and_then(|()| on_table(context, P::SELECT, source))
        }
        Ddl::CreateView(view) => {
            let exists =
                context.catalog.view(context.database(&view.name.database)?, &view.name.name).is_some();
            on_table(context, if view.replace && exists { P::ALTER } else { P::CREATE }, &view.name)
        }
        Ddl::DropTable { name, .. } | Ddl::DropView { name, .. } => on_table(context, P::DROP, name),
        Ddl::Truncate { name, .. } => on_table(context, P::LOAD, name),
        Ddl::Compact { name, .. } => on_table(context, P::ALTER, name),
        Ddl::Alter { name, changes, .. } => {
            let own = scope(context, name)?;
            rights.require(P::ALTER, &own)?;
            // Grants go by name, so rows must not move to a name on which the user holds more.
            for change in changes {
                let (Alteration::Rename(other) | Alteration::ReplaceWithTable { other, .. }) = change else {
                    continue;
                };
                let other = scope(context, &TableName { name: other.clone(), ..name.clone() })?;
                rights.require(rights.on(&other), &own)?;
                rights.require(
                    if matches!(change, Alteration::Rename(_)) { P::CREATE } else { rights.on(&own) },
                    &other,
                )?;
            }
            Ok(())
        }
        Ddl::Recover { what: Recoverable::Table(name) | Recoverable::Partition(name, _), .. } => rights
            .require(
                P::ALTER | P::CREATE | P::SELECT,
                &Scope::Database(context.database(&name.database)?.to_owned()),
            ),
        Ddl::Recover { what: Recoverable::Database(_), .. }
        | Ddl::AddBrokers { .. }
        | Ddl::DropBrokers { .. } => rights.require_administrator(),
    }
}

fn check_show(context: &Context, what: &Show) -> Result<()> {
    let rights = context.rights();
    match what {
        Show::Columns { table, .. }
        | Show::Describe(table)
        | Show::Indexes { table, .. }
        | Show::DescribeAll(table)
        | Show::Constraints(table)
        | Show::CreateMaterializedView { table, .. }
        | Show::CreateRefreshedView(table)
        | Show::CreateTable(table)
        | Show::Partitions { table, .. }
        | Show::Tablets(table) => rights.require_sight(context.database(&table.database)?, Some(&table.name)),
        Show::CreateDatabase(name) => rights.require_sight(name, None),
        Show::Transactions { database } => rights.require_loading_in(context.database(database)?),
        Show::RecycleBin
        | Show::Backups(_)
        | Show::AllGrants
        | Show::Roles
        | Show::Server(ServerListing::Config | ServerListing::Brokers) => rights.require_administrator(),
        // The rest list only the rows that the user may see.
        Show::Tables { database, .. }
        | Show::TableStatus { database }
        | Show::DynamicPartitionTables { database }
        | Show::SchemaChanges { database }
        | Show::Loads { database }
        | Show::Exports { database }
        | Show::Builds { database, .. }
        | Show::Data { database, .. }
        | Show::Views { database }
        | Show::LoadWarnings { database, url: None, .. }
        | Show::CreateLoad(TableName { database, .. })
        | Show::StreamLoads { database }
        | Show::FileJobs { database, .. }
        | Show::Routines { database, .. }
        | Show::RoutineTasks { database, .. }
        | Show::CreateRoutine { name: TableName { database, .. }, .. } => {
            rights.require_sight(context.database(database)?, None)
        }
        Show::Databases
        | Show::Function { .. }
        | Show::Functions
        | Show::LoadWarnings { .. }
        | Show::Server(_)
        | Show::Grants(_)
        | Show::Property(_)
        | Show::LastInsert
        | Show::Help(_)
        | Show::Variable(_) => Ok(()),
    }
}
