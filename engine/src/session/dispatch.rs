//! Hands each kind of statement to the code that runs it.

use quayside_sql::ast::{Ddl, Statement};
use quayside_tvf::ByteStream;
use quayside_types::{Properties, Result, bail, error};
use std::sync::Arc;

use super::{Session, done, dry_run, export};
use crate::execution::query::explain_query;
use crate::jobs::{broker, files, routine};
use crate::methods::{copy, insert, merge, modify, rebuild, replay};
use crate::output::{Outcome, Rows};
use crate::plan::planner::Planner;
use crate::settings::{DORIS_CONFIG, Settings};
use crate::{access, backup, cluster, ddl, jobs, show};

impl Session {
    pub(super) async fn dispatch(
        &mut self,
        planner: Planner,
        statement: Statement,
        body: Option<ByteStream>,
    ) -> Result<Outcome> {
        Ok(match statement {
            Statement::Query(query) if planner.held.is_some() => {
                Outcome::Rows(self.all_rows(&planner, query).await?)
            }
            Statement::Query(query) if planner.variables.flag("dry_run_query") => {
                Outcome::Rows(self.query(&planner, query).await?.counted().await?)
            }
            Statement::Query(query) if planner.variables.is_of_dump() && !planner.variables.is_postgres() => {
                Outcome::Rows(export::for_dump(self.query(&planner, query).await?)?)
            }
            Statement::Query(query) => Outcome::Rows(self.query(&planner, query).await?),
            Statement::Copy { table, file, options } => {
                let (statement, port) =
                    if file.is_some() { ("LOAD DATA", "MySQL") } else { ("COPY", "Postgres") };
                let body = body.ok_or_else(|| {
                    error!(Unsupported, "{statement} is not supported here: it needs the {port} port")
                })?;
                Outcome::Done(copy::copy(planner, table, options, body).await?)
            }
            Statement::CopyOut { query, .. } => Outcome::Rows(self.copy_out(&planner, query).await?),
            Statement::Outfile(outfile) => Outcome::Rows(self.outfile(&planner, *outfile).await?),
            Statement::Export(export) => {
                jobs::export::submit(&self.services.jobs, planner, *export).await.map(|()| done("EXPORT"))?
            }
            Statement::CancelExport { database, chosen } => {
                jobs::export::cancel(&self.services.jobs, &planner, &database, &chosen).await?;
                done("CANCEL EXPORT")
            }
            Statement::Access(change) => done(access::change::run(&planner, *change).await?),
            Statement::Backup(statement) => backup::run(planner.context, statement).await?,
            Statement::Kill { id, only_query } => {
                self.services.processes.kill(planner.rights(), id, only_query).map(|()| done("KILL"))?
            }
            Statement::Reset => {
                self.reset();
                done("DISCARD ALL")
            }
            Statement::Savepoint(name) => self.save(name).map(|()| done("SAVEPOINT"))?,
            Statement::Release(name) => self.leave_savepoint(&name, false).map(|()| done("RELEASE"))?,
            Statement::RollbackTo(name) => self.leave_savepoint(&name, true).map(|()| done("ROLLBACK TO"))?,
            Statement::Explain { analyze, verbose, statement } => {
                Outcome::Rows(explain(planner, *statement, analyze, verbose).await?)
            }
            Statement::Insert(insert) => {
                Outcome::Done(insert::insert(planner, *insert, &mut self.last_insert).await?)
            }
            Statement::Update { target, assignments } => {
                Outcome::Done(modify::update(planner, *target, assignments).await?)
            }
            Statement::Delete(target) => Outcome::Done(modify::delete(planner, *target).await?),
            Statement::Merge(merge) => Outcome::Done(merge::merge(planner, *merge).await?),
            Statement::Ddl(statement) => define(planner, *statement).await?,
            Statement::Load(load) => {
                broker::submit(&self.services.jobs, planner, *load).await.map(|()| done("LOAD"))?
            }
            Statement::CancelLoad { database, chosen } => {
                broker::cancel::cancel(&self.services.jobs, &planner, &database, &chosen).await?;
                done("CANCEL LOAD")
            }
            Statement::CleanLabel { database, label } => {
                broker::clean_labels(&planner, &database, label).await.map(|()| done("CLEAN LABEL"))?
            }
            Statement::Routine(statement) => {
                done(routine::run(&self.services.jobs, &planner, *statement).await?)
            }
            Statement::FileJob(statement) => {
                files::run(&self.services.jobs, planner, statement).await.map(|()| done("FILE LOAD"))?
            }
            Statement::Job(statement) => {
                done(jobs::created::run(&self.services.jobs, planner, *statement).await?)
            }
            Statement::Replay { of, label, properties } => {
                Outcome::Done(replay::replay(planner, of, label, properties).await?)
            }
            Statement::DryRun(statement) => Outcome::Rows(dry_run::dry_run(planner, *statement).await?),
            Statement::Backends(change) => {
                cluster::alter(&planner, change).await.map(|()| done("ALTER SYSTEM"))?
            }
            Statement::SetConfig(changes) => self.set_config(&changes).map(|()| done("SET"))?,
            Statement::Show { what, like, refine } => Outcome::Rows(
                show::show(&self.services, planner, what, like, refine, self.last_insert.as_ref()).await?,
            ),
            Statement::Use(name) => self.use_database(&name).map(|()| done("USE"))?,
            Statement::Set(assignments) => self.set(&planner, assignments).await.map(|()| done("SET"))?,
            Statement::Begin { label, modes } => {
                self.unlock_tables();
                Outcome::Done(self.begin(&planner, label, modes)?)
            }
            Statement::Commit => Outcome::Done(self.commit().await?),
            Statement::Rollback => Outcome::Done(self.rollback()?),
            Statement::LockTables { tables, modes } => {
                self.lock_tables(&planner, &tables, modes).map(|()| done("LOCK TABLES"))?
            }
            Statement::UnlockTables => {
                self.unlock_tables();
                done("UNLOCK TABLES")
            }
            Statement::Nothing { verb, table } => {
                table.map(|name| planner.table(&name)).transpose().map(|_| done(verb))?
            }
        })
    }

    fn set_config(&self, changes: &Properties) -> Result<()> {
        let mut current = self.services.core.settings.write();
        let mut settings = Settings::clone(&current);
        for (name, value) in
            changes.iter().filter(|(name, _)| DORIS_CONFIG.lines().all(|known| known != *name))
        {
            if settings.describe().iter().any(|setting| setting.name == name && !setting.mutable) {
                bail!(Invalid, "{name} can only be set when the server starts");
            }
            settings.set(name, value)?;
        }
        *current = Arc::new(settings);
        self.services.jobs.queue.wake();
        Ok(())
    }
}

async fn explain(planner: Planner, statement: Statement, analyze: bool, verbose: bool) -> Result<Rows> {
    match statement {
        Statement::Query(query) => explain_query(&planner, query, analyze, verbose).await,
        Statement::Insert(insert) => insert::explain_insert(planner, *insert, analyze, verbose).await,
        Statement::Load(load) if !analyze => broker::explain(planner, &load, verbose).await,
        _ => bail!(Unsupported, "EXPLAIN takes a query or an INSERT, or without ANALYZE a LOAD LABEL"),
    }
}

/// Runs DDL, of which three kinds write rows.
async fn define(planner: Planner, statement: Ddl) -> Result<Outcome> {
    match statement {
        Ddl::CreateTable(table) if table.query.is_some() => {
            insert::create_table_as(planner, *table).await.map(Outcome::Done)
        }
        Ddl::Truncate { name, partitions, force } if planner.transaction.is_some() => {
            modify::truncate(planner, &name, &partitions, force).await.map(|()| done("TRUNCATE TABLE"))
        }
        Ddl::Alter { name, changes, .. } if ddl::needs_rebuild(&planner, &name, &changes)? => {
            rebuild::rebuild(planner, &name, changes).await.map(|()| done("ALTER TABLE"))
        }
        statement => ddl::run(&planner, statement).await.map(done),
    }
}
