//! The statement layer that every front door uses.

mod delivery;
pub(crate) mod describe;
mod dispatch;
mod dry_run;
mod export;
mod parameters;
mod recording;
mod set;
mod tablets;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{LimitClause, Query};
pub use describe::Description;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt};
use quayside_catalog::{State, Table};
use quayside_sql::ast::Statement;
use quayside_sql::{SqlMode, Unparsed, build};
use quayside_tvf::ByteStream;
use quayside_types::{ErrorKind, Result};
use quayside_watch::{Ending, Watch};

use self::recording::Recording;
pub use self::tablets::TabletPlan;
pub use self::transaction::TransactionState;
use self::transaction::{OpenTransaction, WriteKind};
use crate::access;
use crate::core::admission::Turn;
use crate::deadline::Deadline;
use crate::execution::query::run_query;
use crate::methods::insert::LastInsert;
use crate::output::{Done, Outcome, Rows};
use crate::plan::lookup::Lookup;
use crate::plan::planner::Planner;
use crate::process::{Process, Running};
use crate::rights::User;
use crate::services::Services;
use crate::variables::Variables;

/// One connection's state: its database and variables.
pub struct Session {
    pub(crate) services: Arc<Services>,
    process: Arc<Process>,
    /// The variables as they were at login.
    initial: Variables,
    context: Option<SessionContext>,
    variables: Variables,
    transaction: Option<OpenTransaction>,
    /// Whether more statements came with the next one.
    batch_goes_on: bool,
    /// Whether writes have committed that the client, having turned `autocommit` off, takes to be pending.
    has_committed_early: bool,
    warning: Option<String>,
    last_insert: Option<LastInsert>,
    /// What marks its temporary tables and views, once it has any.
    owner: Option<Arc<i64>>,
    /// Set while it starts a [scan of tablets](Self::scan_tablets).
    held: Option<Arc<Table>>,
}

/// A planner that sees the system tables too.
pub(crate) fn planner(
    services: &Arc<Services>,
    context: Option<&SessionContext>,
    variables: Variables,
) -> Planner {
    let mut planner = Planner::on_state(&services.txns, context.map(SessionContext::state), variables);
    planner.system_tables = Some(Arc::clone(services) as _);
    planner
}

fn done(verb: &'static str) -> Outcome {
    Outcome::Done(Done { verb, ..Done::default() })
}

impl Drop for Session {
    fn drop(&mut self) {
        // A connection that has changed its user has a newer session with this id.
        let mut open = self.services.processes.open.lock();
        if open.get(&self.process.id).is_some_and(|process| Arc::ptr_eq(process, &self.process)) {
            open.remove(&self.process.id);
        }
    }
}

impl Session {
    pub(crate) fn new(
        services: &Arc<Services>,
        context: Option<SessionContext>,
        user: &User,
        id: u32,
        client: String,
    ) -> Self {
        let mut variables = Variables::global(
            user,
            services.core.settings().time_zone,
            &services.core.catalog.state().globals,
        );
        variables.connection_id = id;
        Self {
            services: Arc::clone(services),
            process: services.processes.register(id, user, client),
            initial: variables.clone(),
            context,
            variables,
            transaction: None,
            batch_goes_on: false,
            has_committed_early: false,
            warning: None,
            last_insert: None,
            owner: None,
            held: None,
        }
    }

    pub fn user(&self) -> &User {
        &self.variables.user
    }

    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    /// Gives the session the quoting, the version and the rules for transactions that Postgres clients expect.
    pub fn speak_postgres(&mut self) {
        self.variables.speak_postgres();
        self.keep_variables_as_defaults();
    }

    /// Rolls back, drops temporary tables and restores every variable, as a connection pool asks between users. The
    /// database stays.
    pub fn reset(&mut self) {
        self.owner = None;
        self.transaction = None;
        self.last_insert = None;
        self.has_committed_early = false;
        self.variables.restore(&self.initial);
        self.show_database();
    }

    pub fn sql_mode(&self) -> SqlMode {
        self.variables.sql_mode()
    }

    pub fn split(&self, script: impl Into<String>) -> Result<Vec<Unparsed>> {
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

    /// The present catalog, with the session's temporary tables.
    fn catalog(&self) -> Arc<State> {
        self.services.core.catalog.state().seen_by(self.owner.as_deref().copied())
    }

    fn planner(&self) -> Planner {
        self.planner_with(self.variables.clone())
    }

    /// The statement's own planner, with what its SET_VAR hints set.
    fn planner_for(&self, statement: &Unparsed) -> Result<Planner> {
        let (planner, hints) = (self.planner(), statement.hinted_variables()?);
        Ok(if hints.is_empty() { planner } else { self.planner_with(self.assign(&planner, hints)?) })
    }

    fn planner_with(&self, variables: Variables) -> Planner {
        let mut planner = planner(&self.services, self.context.as_ref(), variables);
        planner.catalog = self.catalog();
        planner.held.clone_from(&self.held);
        planner.variables.globals = Arc::clone(&planner.catalog.globals);
        planner.database = self.database().map(str::to_owned);
        planner.reads_in = self.transaction.as_ref().map(|open| Arc::clone(&open.writes));
        planner
    }

    pub async fn execute(&mut self, statement: Unparsed) -> Result<Outcome> {
        self.track(statement, None).await
    }

    /// Runs `COPY ... FROM STDIN` or `LOAD DATA LOCAL INFILE` over `body`.
    pub async fn copy(
        &mut self,
        statement: Unparsed,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Outcome> {
        self.track(statement, Some(body.boxed())).await
    }

    /// The future's type is erased, or each crate that awaits it would compile the whole engine's state machines again.
    fn track(&mut self, statement: Unparsed, body: Option<ByteStream>) -> BoxFuture<'_, Result<Outcome>> {
        Box::pin(async move {
            let core = Arc::clone(&self.services.core);
            let summary = statement.summary();
            let mut recording = Recording::start(self, summary.clone());
            let running = self.process.begin(&core.closing, summary);
            core.metrics.statements.add(1);
            self.renew_pins(None);
            let outcome = self.attempt(statement, body, running, &mut recording).await;
            self.renew_pins(Some(Duration::from_secs(core.settings().idle_transaction_pin_second)));
            recording
                .note(outcome.map_err(|error| core.catalog.explain(error)))
                .inspect_err(|_| core.metrics.failed_statements.add(1))
        })
    }

    fn renew_pins(&self, idle: Option<Duration>) {
        self.transaction.iter().for_each(|open| open.writes.renew_pins(idle));
    }

    /// Runs the statement under a watch, up to its first rows, and again if that asks for smaller batches.
    async fn attempt(
        &mut self,
        mut statement: Unparsed,
        mut body: Option<ByteStream>,
        running: Running,
        recording: &mut Recording,
    ) -> Result<Outcome> {
        // An embedding program's tables may not give the same rows twice, nor any until it has this result.
        let is_eager = self.context.is_none();
        let (batch_goes_on, mut batch_rows) = (std::mem::take(&mut self.batch_goes_on), None);
        loop {
            let ending = Ending(Watch::new(running.cancel.clone(), self.services.core.settings().mem_limit));
            let (watch, again) =
                (Arc::clone(&ending.0), (is_eager && statement.reads_rows()).then(|| statement.clone()));
            recording.follow(&watch);
            again.iter().for_each(|_| watch.batch_size.allow_restart(batch_rows));
            let mut planner = self.planner_for(&statement)?;
            planner.cancel = running.cancel.clone();
            let run = async {
                let mut outcome =
                    self.run(planner, statement, body.take(), batch_goes_on, &running.turn).await?;
                if let (Outcome::Rows(rows), true) = (&mut outcome, is_eager) {
                    delivery::compute_first(rows).await?;
                }
                Ok(outcome)
            };
            let outcome: Result<Outcome> = Arc::clone(&watch).over(run).await;
            let is_unfinished = match &outcome {
                Ok(outcome) => {
                    matches!(outcome, Outcome::Rows(_))
                        && watch.batch_size.settle().is_some()
                        && !watch.is_write()
                }
                Err(error) => error.kind() == ErrorKind::Limit && watch.batch_size.settle().is_some(),
            };
            match (again.filter(|_| is_unfinished), outcome) {
                (Some(again), _) => (statement, batch_rows) = (again, watch.batch_size.settle()),
                (None, Ok(Outcome::Rows(rows))) => {
                    return Ok(Outcome::Rows(delivery::deliver(rows, ending, running)));
                }
                (None, outcome) => return outcome,
            }
        }
    }

    async fn run(
        &mut self,
        mut planner: Planner,
        statement: Unparsed,
        body: Option<ByteStream>,
        batch_goes_on: bool,
        turn: &Arc<Turn>,
    ) -> Result<Outcome> {
        let statement = statement.parse()?;
        self.services.core.catalog.check_current().await?;
        self.check_runnable(&planner, &statement)?;
        if self.owner.is_none() && matches!(&statement, Statement::Ddl(ddl) if ddl.creates_temporary()) {
            self.owner = Some(self.services.core.temporary_owners.add());
            planner.catalog = self.catalog();
        }
        let kind = WriteKind::of(&statement);
        let is_query = kind.is_none()
            && matches!(
                statement,
                Statement::Query(_)
                    | Statement::Explain { .. }
                    | Statement::CopyOut { .. }
                    | Statement::Outfile(_)
            );
        let uses_tables = kind.is_some() || is_query;
        let zone = planner.env.zone;
        planner.turn = is_query.then(|| Arc::clone(turn));
        Watch::current().filter(|_| kind.is_some()).inspect(|watch| watch.mark_as_write());
        let outcome = async {
            if let Some(kind) = kind {
                self.admit_write(&mut planner, &statement, kind, batch_goes_on).await?;
            }
            if uses_tables {
                planner.refresh();
            }
            // Unboxed, this large future would be copied into each caller's frame, and overflow a 2 MB stack.
            Box::pin(self.dispatch(planner, statement, body)).await
        };
        let outcome = outcome.await.map(|outcome| match outcome {
            Outcome::Rows(rows) => Outcome::Rows(rows.in_zone(zone)),
            done => done,
        });
        if uses_tables && self.transaction.is_none() {
            self.variables.end_transaction();
        }
        if let (Some(kind), Ok(outcome)) = (kind, &outcome) {
            let verb = if let Outcome::Done(done) = outcome { done.verb } else { "EXPLAIN" };
            self.note_write(kind, verb).await;
        }
        outcome
    }

    fn check_runnable(&self, planner: &Planner, statement: &Statement) -> Result<()> {
        if !matches!(
            statement,
            Statement::Commit | Statement::Rollback | Statement::RollbackTo(_) | Statement::UnlockTables
        ) {
            self.check_not_failed()?;
        }
        access::statement::check(planner, statement)
    }

    async fn query(&self, planner: &Planner, mut query: Box<Query>) -> Result<Rows> {
        let limit = |name| planner.variables.if_set(name)?.parse::<i64>().ok().filter(|most| *most >= 0);
        let of_sorted = query.order_by.as_ref().and_then(|_| limit("default_order_by_limit"));
        let most = limit("sql_select_limit").into_iter().chain(of_sorted).min();
        if let (None, Some(most)) = (&query.limit_clause, most) {
            let limit = Some(build::number(most));
            query.limit_clause = Some(LimitClause::LimitOffset { limit, offset: None, limit_by: Vec::new() });
        }
        if let Some(lookup) = Lookup::of(planner, &query) {
            return Deadline::of_query(planner.variables.query_timeout(), &planner.cancel)
                .limit(lookup.run(planner))
                .await;
        }
        self.all_rows(planner, query).await
    }

    /// The rows of a query, without the limits that the session puts on results.
    async fn all_rows(&self, planner: &Planner, query: Box<Query>) -> Result<Rows> {
        let is_guarded = is_guarded(planner, &query);
        let rows = run_query(planner, query).await?;
        if is_guarded {
            guard_reads(planner);
        }
        Ok(rows)
    }
}

/// Whether the transaction's commit must check that what the query read has not changed.
fn is_guarded(planner: &Planner, query: &Query) -> bool {
    planner.repeatable_transaction().is_some() || build::has_locking_clause(query)
}

fn guard_reads(planner: &Planner) {
    if let Some(open) = &planner.reads_in {
        open.depend_on(planner.take_reads());
    }
}
