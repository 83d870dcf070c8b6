//! The statement layer that every front door uses.

mod describe;
mod query;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Expr, LimitClause};
pub use describe::Description;
use futures::{Stream, StreamExt, TryStreamExt};
use quayside_sql::ast::{Ddl, Statement};
use quayside_sql::{SqlMode, Unparsed, build};
use quayside_tvf::ByteStream;
use quayside_types::format::Formatter;
use quayside_types::{Properties, Result, bail, error};
pub(crate) use query::run_query;

use self::query::explain_query;
use crate::access::{self, Rights, User};
use crate::dialect::{Planner, Role};
use crate::engine::Shared;
use crate::functions::Env;
use crate::load::{self, Deadline, LastInsert, Transaction};
use crate::output::{Done, Outcome, Rows};
use crate::process::{self, Process};
use crate::variables::Variables;
use crate::{backup, ddl, jobs, show};

/// One connection's state: its database and variables.
pub struct Session {
    pub(crate) engine: Arc<Shared>,
    process: Arc<Process>,
    /// The variables as they were at login.
    initial: Variables,
    context: Option<SessionContext>,
    variables: Variables,
    database: Option<String>,
    /// Dropping it rolls it back.
    transaction: Option<Arc<Transaction>>,
    last_insert: Option<LastInsert>,
}

pub(crate) fn planner(
    engine: &Arc<Shared>,
    context: Option<&SessionContext>,
    variables: Variables,
    database: Option<String>,
) -> Planner {
    let mut state = context.map_or_else(|| engine.state.clone(), SessionContext::state);
    state.mark_start_execution();
    // It compares field metadata, which here only guides printing.
    state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
    if engine.cluster.is_some() {
        crate::cluster::prepare_planning(state.config_mut().options_mut());
    }
    let env = Env { checked: variables.flag("enable_strict_cast"), ..Env::new(variables.zone()) };
    Planner {
        engine: Arc::clone(engine),
        state,
        catalog: engine.catalog.state(),
        variables,
        database,
        env,
        overrides: HashMap::new(),
        account: None,
        tracker: None,
        transaction: None,
        body: None,
        cancel: engine.closing.clone(),
    }
}

fn done(verb: &'static str) -> Outcome {
    Outcome::Done(Done { verb, ..Done::default() })
}

impl Drop for Session {
    fn drop(&mut self) {
        self.engine.processes.open.lock().remove(&self.process.id);
    }
}

impl Session {
    pub(crate) fn new(
        engine: &Arc<Shared>,
        context: Option<SessionContext>,
        user: &User,
        id: u32,
        client: String,
    ) -> Self {
        let mut variables = Variables::new(user, engine.settings().time_zone);
        variables.connection_id = id;
        Self {
            engine: Arc::clone(engine),
            process: Process::open(engine, id, user, client),
            initial: variables.clone(),
            context,
            variables,
            database: None,
            transaction: None,
            last_insert: None,
        }
    }

    pub fn user(&self) -> &User {
        &self.variables.user
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// Gives the session the quoting and the version that Postgres clients expect.
    pub fn speak_postgres(&mut self) {
        self.variables.speak_postgres();
        self.initial = self.variables.clone();
    }

    /// Rolls back and restores every variable, as a connection pool asks between users.
    pub fn reset(&mut self) {
        (self.variables, self.transaction, self.last_insert) = (self.initial.clone(), None, None);
    }

    pub fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    /// Also takes `database@group` and `@group`, which choose a compute group.
    pub fn use_database(&mut self, name: &str) -> Result<()> {
        let (state, name) = (self.engine.catalog.state(), name.strip_prefix("internal.").unwrap_or(name));
        let (name, group) = match name.rsplit_once('@') {
            Some((database, group)) if state.database(name).is_err() => (database, Some(group)),
            _ => (name, None),
        };
        group.map(|group| self.planner().backends_of(group)).transpose()?;
        if !name.is_empty() || group.is_none() {
            Rights::of(&state, self.user().id).require_sight(name, None)?;
            self.database = Some(if show::is_system_database(name) {
                name.to_lowercase()
            } else {
                state.database(name)?.name.clone()
            });
            self.process.activity.lock().database.clone_from(&self.database);
        }
        self.variables.compute_group = group.map(str::to_owned).or(self.variables.compute_group.take());
        Ok(())
    }

    pub fn variable(&self, name: &str) -> Result<String> {
        self.variables.get(name)
    }

    pub fn set_variable(&mut self, name: &str, value: &str) -> Result<()> {
        self.variables.set(name, Some(value.to_owned()))
    }

    pub fn sql_mode(&self) -> SqlMode {
        self.variables.sql_mode()
    }

    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn split(&self, script: &str) -> Result<Vec<Unparsed>> {
        quayside_sql::split(script, self.sql_mode())
    }

    /// Runs the statements of a script in order, stopping at the first error, and gives the last outcome.
    pub async fn sql(&mut self, script: &str) -> Result<Outcome> {
        let mut outcome = done("");
        for statement in self.split(script)? {
            if let Outcome::Rows(rows) = outcome {
                rows.batches.try_for_each(|_| async { Ok(()) }).await?;
            }
            outcome = self.execute(statement).await?;
        }
        Ok(outcome)
    }

    fn planner(&self) -> Planner {
        planner(&self.engine, self.context.as_ref(), self.variables.clone(), self.database.clone())
    }

    pub async fn execute(&mut self, statement: Unparsed) -> Result<Outcome> {
        self.track(statement, None).await
    }

    /// Runs `COPY ... FROM STDIN` over `body`.
    pub async fn copy(
        &mut self,
        statement: Unparsed,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Outcome> {
        self.track(statement, Some(body.boxed())).await
    }

    async fn track(&mut self, statement: Unparsed, body: Option<ByteStream>) -> Result<Outcome> {
        let running = self.process.begin(&self.engine, statement.summary());
        let planner = Planner {
            transaction: self.transaction.clone(),
            cancel: running.cancel.clone(),
            ..self.planner()
        };
        self.engine.counters.statements.add(1);
        match self.run(planner, statement, body).await {
            Ok(Outcome::Rows(Rows { headings, batches })) => {
                // It is running until its rows have been read.
                let batches = batches.inspect(move |_| _ = &running).boxed();
                Ok(Outcome::Rows(Rows { headings, batches }))
            }
            other => other.inspect_err(|_| self.engine.counters.failed_statements.add(1)),
        }
    }

    async fn run(
        &mut self,
        planner: Planner,
        statement: Unparsed,
        body: Option<ByteStream>,
    ) -> Result<Outcome> {
        let statement = statement.parse()?;
        access::statement::check(&planner, &statement)?;
        Ok(match statement {
            Statement::Query(mut query) => {
                if let (None, Some(most)) = (
                    &query.limit_clause,
                    self.variables.if_set("sql_select_limit").and_then(|most| most.parse::<i64>().ok()),
                ) {
                    query.limit_clause = Some(LimitClause::LimitOffset {
                        limit: Some(build::number(most)),
                        offset: None,
                        limit_by: Vec::new(),
                    });
                }
                Outcome::Rows(run_query(&planner, query).await?)
            }
            Statement::Copy { table, options } => {
                let body = body.ok_or_else(|| {
                    error!(Unsupported, "COPY is not supported here: it needs the Postgres port")
                })?;
                Outcome::Done(load::copy(planner, table, options, body).await?)
            }
            Statement::Access(change) => done(access::run(&planner, *change).await?),
            Statement::Backup(name) => backup::run(planner, &name).await.map(|()| done("BACKUP"))?,
            Statement::Kill { id, only_query } => {
                process::kill(&self.engine, planner.rights(), id, only_query).map(|()| done("KILL"))?
            }
            Statement::Reset => {
                self.reset();
                done("DISCARD ALL")
            }
            Statement::Savepoint(name) => {
                self.open_transaction()?.save(name);
                done("SAVEPOINT")
            }
            Statement::Release(name) => {
                self.open_transaction()?.leave(&name, false).map(|()| done("RELEASE"))?
            }
            Statement::RollbackTo(name) => {
                self.open_transaction()?.leave(&name, true).map(|()| done("ROLLBACK TO"))?
            }
            Statement::Explain { analyze, verbose, statement } => Outcome::Rows(match *statement {
                Statement::Query(query) => explain_query(&planner, query, analyze, verbose).await?,
                Statement::Insert(insert) => load::explain_insert(planner, *insert, analyze, verbose).await?,
                Statement::Load(load) if !analyze => jobs::explain(planner, &load, verbose).await?,
                _ => {
                    bail!(Unsupported, "EXPLAIN takes a query or an INSERT, or without ANALYZE a LOAD LABEL")
                }
            }),
            Statement::Insert(insert) => {
                Outcome::Done(load::insert(planner, *insert, &mut self.last_insert).await?)
            }
            Statement::Update { target, assignments } => {
                Outcome::Done(load::update(planner, *target, assignments).await?)
            }
            Statement::Delete(target) => Outcome::Done(load::delete(planner, *target).await?),
            Statement::Ddl(statement) => match *statement {
                Ddl::CreateTable(table) if table.query.is_some() => Outcome::Done(
                    load::create_table_as(Planner { transaction: None, ..planner }, *table).await?,
                ),
                statement => done(ddl::run(&planner, statement).await?),
            },
            Statement::Load(load) => jobs::submit(planner, *load).await.map(|()| done("LOAD"))?,
            Statement::CancelLoad { database, chosen } => {
                jobs::cancel(planner, &database, chosen).await.map(|()| done("CANCEL LOAD"))?
            }
            Statement::CleanLabel { database, label } => {
                jobs::clean_labels(&planner, &database, label).await.map(|()| done("CLEAN LABEL"))?
            }
            Statement::Routine(statement) => done(load::routine::run(&planner, *statement).await?),
            Statement::FileJob(statement) => {
                jobs::watch::run(planner, statement).await.map(|()| done("FILE LOAD"))?
            }
            Statement::Replay { of, label, properties } => {
                Outcome::Done(load::replay(planner, of, label, properties).await?)
            }
            Statement::DryRun(statement) => Outcome::Rows(load::dry_run(planner, *statement).await?),
            Statement::Backends(change) => {
                crate::cluster::alter(&planner, change).await.map(|()| done("ALTER SYSTEM"))?
            }
            Statement::SetConfig(changes) => self.set_config(&changes).map(|()| done("SET"))?,
            Statement::Show { what, like, refine } => {
                Outcome::Rows(show::show(planner, what, like, refine, self.last_insert.as_ref()).await?)
            }
            Statement::Use(name) => self.use_database(&name).map(|()| done("USE"))?,
            Statement::Set(assignments) => self.set(&planner, assignments).map(|()| done("SET"))?,
            Statement::Begin(label) => self.begin(&planner, label)?,
            Statement::Commit => self.end_transaction("COMMIT").await?,
            Statement::Rollback => self.end_transaction("ROLLBACK").await?,
            Statement::Deallocate => done("DEALLOCATE"),
        })
    }

    fn open_transaction(&self) -> Result<&Transaction> {
        self.transaction
            .as_deref()
            .ok_or_else(|| error!(Invalid, "a savepoint needs a transaction: run BEGIN first"))
    }

    fn begin(&mut self, planner: &Planner, label: Option<String>) -> Result<Outcome> {
        let open = match (&self.transaction, label) {
            (Some(_), Some(_)) => {
                bail!(Invalid, "a transaction is open already, so BEGIN cannot give it a label")
            }
            (Some(open), None) => open,
            (None, label) => {
                let claim = |label: String| {
                    planner.rights().require_loading_in(planner.database(&None)?)?;
                    self.engine.catalog.begin(planner.catalog.database(planner.database(&None)?)?.id, &label)
                };
                let deadline =
                    Deadline { cancel: self.engine.closing.child_token(), ..Deadline::of_statement(planner) };
                let transaction = Transaction::new(label.map(claim).transpose()?, deadline);
                self.transaction.insert(Arc::new(transaction))
            }
        };
        Ok(Outcome::Done(Done { verb: "BEGIN", info: open.info("PREPARE"), ..Done::default() }))
    }

    /// A commit that fails has rolled back.
    async fn end_transaction(&mut self, verb: &'static str) -> Result<Outcome> {
        let Some(transaction) = self.transaction.take() else { return Ok(done(verb)) };
        let info = transaction.info(if verb == "COMMIT" { "VISIBLE" } else { "ABORTED" });
        if verb == "COMMIT" {
            transaction.commit(&self.engine).await?;
        }
        Ok(Outcome::Done(Done { verb, info, ..Done::default() }))
    }

    fn set(&mut self, planner: &Planner, assignments: Vec<(String, Option<Expr>)>) -> Result<()> {
        let mut variables = self.variables.clone();
        for (name, value) in assignments {
            let value = value.map(|value| planner.constant(value, Role::Value)).transpose()?;
            variables.set(
                &name,
                value
                    .map(|(value, of)| Formatter::new(&value, &of).map(|value| value.text(0)))
                    .transpose()?
                    .flatten(),
            )?;
        }
        self.variables = variables;
        Ok(())
    }

    fn set_config(&self, changes: &Properties) -> Result<()> {
        let mut current = self.engine.settings.write();
        let mut settings = crate::Settings::clone(&current);
        for (name, value) in changes.iter() {
            if settings.describe().iter().any(|setting| setting.name == name && !setting.mutable) {
                bail!(Invalid, "{name} can only be set when the server starts");
            }
            settings.set(name, value)?;
        }
        *current = Arc::new(settings);
        self.engine.jobs.wake();
        Ok(())
    }
}
