//! The statement layer that every front door uses.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{self, LogicalPlan};
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use futures::{StreamExt, TryStreamExt, stream};
use quayside_sql::ast::{Ddl, Statement};
use quayside_sql::{Parameter, SqlMode, Unparsed};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Properties, Result, bail, error};
use tokio::time::Instant;

use crate::dialect::{Planner, Role};
use crate::engine::Shared;
use crate::error::Lift;
use crate::functions::Env;
use crate::load::{self, Deadline, LastInsert, Transaction};
use crate::output::{Done, Heading, Outcome, Rows};
use crate::variables::Variables;
use crate::{ddl, explain, jobs, show};

/// One connection's state: its database and variables.
pub struct Session {
    engine: Arc<Shared>,
    context: Option<SessionContext>,
    variables: Variables,
    database: Option<String>,
    /// Dropping it rolls it back.
    transaction: Option<Arc<Transaction>>,
    last_insert: Option<LastInsert>,
}

/// What a statement takes and gives, found without running it.
#[derive(Clone, Debug)]
pub struct Description {
    pub parameters: Vec<ColumnType>,
    /// Empty if it gives no rows.
    pub headings: Vec<Heading>,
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
        transaction: None,
        body: None,
    }
}

fn done(verb: &'static str) -> Outcome {
    Outcome::Done(Done { verb, ..Done::default() })
}

impl Session {
    pub(crate) fn new(engine: &Arc<Shared>, context: Option<SessionContext>, user: &str) -> Self {
        let variables = Variables::new(user, engine.settings().time_zone);
        Self {
            engine: Arc::clone(engine),
            context,
            variables,
            database: None,
            transaction: None,
            last_insert: None,
        }
    }

    pub fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    pub fn use_database(&mut self, name: &str) -> Result<()> {
        let name = name.strip_prefix("internal.").unwrap_or(name);
        self.database = Some(self.engine.catalog.state().database(name)?.name.clone());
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
        let statement = statement.parse()?;
        let planner = Planner { transaction: self.transaction.clone(), ..self.planner() };
        Ok(match statement {
            Statement::Query(query) => Outcome::Rows(run_query(&planner, query).await?),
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

    fn begin(&mut self, planner: &Planner, label: Option<String>) -> Result<Outcome> {
        let open = match (&self.transaction, label) {
            (Some(_), Some(_)) => {
                bail!(Invalid, "a transaction is open already, so BEGIN cannot give it a label")
            }
            (Some(open), None) => open,
            (None, label) => {
                let claim = |label: String| {
                    self.engine.catalog.begin(planner.catalog.database(planner.database(&None)?)?.id, &label)
                };
                let seconds = Some(self.variables.seconds("insert_timeout")).filter(|&seconds| seconds > 0);
                let deadline = Deadline::from_now(&self.engine, seconds.unwrap_or(u64::MAX));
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

    /// `declared` holds the parameter types that the client has fixed. The rest are inferred, or else text.
    pub async fn describe(
        &self,
        statement: &Unparsed,
        declared: &[Option<ColumnType>],
    ) -> Result<Description> {
        let count = statement.parameter_count().max(declared.len());
        let declared = |index: usize| declared.get(index).cloned().flatten();
        let mut inferred = HashMap::new();
        if (0..count).any(|index| declared(index).is_none()) {
            // Whatever is wrong with the statement comes up again below, where its parameters have types.
            inferred = self.infer_parameters(statement).await.unwrap_or_default();
        }
        let parameters: Vec<ColumnType> = (0..count)
            .map(|index| {
                declared(index).or(inferred.remove(&format!("${}", index + 1))).unwrap_or(ColumnType::String)
            })
            .collect();
        let nulls: Vec<Parameter> =
            parameters.iter().map(|of| Parameter { text: None, column_type: of.clone() }).collect();
        let headings = match statement.bind(&nulls)?.parse()? {
            Statement::Query(query) => self.planner().query(query).await?.headings,
            Statement::Explain { .. } => explain::headings(),
            Statement::Show { what, .. } => {
                show::show(self.planner(), what, None, None, None).await?.headings
            }
            _ => Vec::new(),
        };
        Ok(Description { parameters, headings })
    }

    async fn infer_parameters(&self, statement: &Unparsed) -> Result<HashMap<String, ColumnType>> {
        let query = match statement.clone().parse()? {
            Statement::Query(query) => query,
            Statement::Insert(insert) => match load::parameters_of_values(&self.planner(), &insert)? {
                Some(types) => return Ok(types),
                None => insert.source,
            },
            _ => return Ok(HashMap::new()),
        };
        let plan = self.planner().query(query).await?.plan;
        let mut types = plan.get_parameter_types().lift()?;
        // DataFusion leaves these untyped.
        let type_limits = |node: &LogicalPlan| {
            if let LogicalPlan::Limit(_) = node {
                for count in node.expressions() {
                    if let logical_expr::Expr::Placeholder(parameter) = count {
                        types.insert(parameter.id, Some(DataType::Int64));
                    }
                }
            }
            Ok(TreeNodeRecursion::Continue)
        };
        plan.apply_with_subqueries(type_limits).lift()?;
        let known =
            types.into_iter().filter_map(|(name, data_type)| Some((name, ColumnType::of_arrow(&data_type?))));
        Ok(known.filter(|(_, of)| *of != ColumnType::Null).collect())
    }
}

pub(crate) async fn run_query(planner: &Planner, query: Box<Query>) -> Result<Rows> {
    let mut planned = planner.query(query).await?;
    let batches = execute_stream(planner.physical(&mut planned).await?, planner.state.task_ctx()).lift()?;
    let mut rows = Rows::new(planned.headings, batches, planner.env.casting());
    let seconds = planner.variables.seconds("query_timeout");
    if seconds > 0 {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        rows.batches = stream::try_unfold(rows.batches, move |mut batches| async move {
            let next = tokio::time::timeout_at(deadline, batches.try_next())
                .await
                .ok()
                .filter(|_| Instant::now() < deadline);
            Ok(next
                .ok_or_else(|| error!(Timeout, "the query took longer than query_timeout, {seconds} s"))??
                .map(|batch| (batch, batches)))
        })
        .boxed();
    }
    Ok(rows)
}

async fn explain_query(planner: &Planner, query: Box<Query>, analyze: bool, verbose: bool) -> Result<Rows> {
    let mut planned = planner.query(query).await?;
    let physical = planner.physical(&mut planned).await?;
    if analyze {
        execute_stream(Arc::clone(&physical), planner.state.task_ctx())
            .lift()?
            .try_for_each(|_| async { Ok(()) })
            .await
            .lift()?;
    }
    explain::explain(&planner.state.optimize(&planned.plan).lift()?, &physical, analyze, verbose)
}
