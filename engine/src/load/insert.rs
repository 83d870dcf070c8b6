//! INSERT, INSERT OVERWRITE and CREATE TABLE AS SELECT.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::sql::sqlparser::ast::Query;
use quayside_catalog::{Column, Counts, Job, JobFailure, Table, Txn};
use quayside_sql::ast::{CreateTable, Insert, PartitionChoice};
use quayside_types::{ColumnType, Error, ErrorKind, KeyModel, Result, TxnId, bail, parse};

use super::group::Mode;
use super::mapper::Mapper;
use super::mapping::sources;
use super::plan::ConvertExec;
use super::spec::{Recipe, RowOptions};
use super::target::Effect;
use super::values::{self, as_values, listed_columns};
use super::{
    Account, Deadline, Ending, Load, Target, commit_plan, generated_label, logical_plan, parse_new_keys,
    parse_ratio, run_plan, write_plan,
};
use crate::dialect::{Planned, Planner, Role};
use crate::engine::Shared;
use crate::error::Lift;
use crate::operator::{self, Plan};
use crate::output::{Done, Rows};
use crate::variables::Variables;
use crate::{ddl, explain, functions, jobs, session};

pub(super) const INSERT: &str = "INSERT";

/// What SHOW LAST INSERT shows.
pub(crate) struct LastInsert {
    pub(crate) txn: TxnId,
    pub(crate) label: String,
    pub(crate) database: String,
    pub(crate) table: String,
    pub(crate) committed: bool,
    pub(crate) counts: Counts,
}

/// A statement that writes the rows of a query, from its label to its commit.
pub(super) struct Insertion {
    pub(super) planner: Planner,
    pub(super) txn: Arc<Txn>,
    pub(super) account: Arc<Account>,
    pub(super) strict: bool,
    pub(super) deadline: Deadline,
    pub(super) ending: Ending,
    pub(super) group: Option<Mode>,
}

/// The rows to write, and the plan that they came from if there is one.
pub(super) struct Input {
    logical: Option<LogicalPlan>,
    physical: Plan,
    types: Vec<ColumnType>,
}

impl Insertion {
    pub(super) fn begin(
        mut planner: Planner,
        database: quayside_types::DatabaseId,
        label: Option<&str>,
    ) -> Result<Self> {
        let (engine, joined) = (&planner.engine, planner.transaction.as_ref());
        let shared = joined.map(|transaction| transaction.txn(engine, database)).transpose()?;
        let claim = |label: &str| match &planner.tracker {
            Some(tracker) => tracker.claim(engine, database, label).or_else(|error| tracker.note(Err(error))),
            None => engine.catalog.begin(database, label).map(Arc::new),
        };
        let txn = match (label, shared) {
            (Some(label), _) => claim(label)?,
            (None, Some(shared)) => shared,
            (None, None) => claim(&generated_label("insert_"))?,
        };
        planner.tracker.iter().for_each(|tracker| tracker.join(&txn));
        let ending =
            joined.map_or(Ending::Commit, |transaction| Ending::Join(Arc::clone(&transaction.pending)));
        let strict = planner.variables.flag("enable_insert_strict");
        let ratio = if strict {
            0.0
        } else {
            parse_ratio("insert_max_filter_ratio", &planner.variables.value("insert_max_filter_ratio"))?
        };
        let account = Account::new(&planner.engine, ratio);
        planner.account = Some(Arc::clone(&account));
        let deadline = Deadline::of_statement(&planner);
        Ok(Self { planner, txn, account, strict, deadline, ending, group: None })
    }

    pub(super) async fn query(&mut self, mut planned: Planned, model: KeyModel) -> Result<Input> {
        let options = self.planner.state.config_mut().options_mut();
        // Dealing batches out in turn would lose the order that decides which row of a key wins.
        options.optimizer.enable_round_robin_repartition &=
            model == KeyModel::Duplicate && !reads_files(&planned.plan);
        if self.strict {
            planned.plan = check_conversions(planned.plan).lift()?;
        }
        let physical = self.planner.physical(&mut planned).await?;
        Ok(Input {
            logical: Some(planned.plan),
            physical,
            types: planned.headings.into_iter().map(|heading| heading.column_type).collect(),
        })
    }

    pub(super) fn plan(
        &self,
        target: &Arc<Target>,
        columns: &[&Column],
        input: &Input,
        prepare: impl FnOnce(&mut Load),
    ) -> Result<Plan> {
        if columns.len() != input.types.len() {
            bail!(
                Invalid,
                "Column count doesn't match value count: expected {}, but the query gives {}",
                columns.len(),
                input.types.len()
            );
        }
        let Planner { engine, env, .. } = &self.planner;
        let sources =
            sources(target, |column| columns.iter().position(|listed| listed.id == column.id), false, *env)?;
        // An empty cell of a text file is NULL, but '' written out in VALUES is not a number.
        let conversion =
            parse::Options { zone: env.zone, empty_is_null: input.logical.is_some(), cut_text: !self.strict };
        let mut rows = RowOptions::default();
        rows.given.insert(
            "columns",
            columns
                .iter()
                .map(|column| quayside_sql::quote_name(&column.name))
                .collect::<Vec<_>>()
                .join(", "),
        );
        if let PartitionChoice::Named { names, temporary } = &target.partitions {
            let names: Vec<_> = names.iter().map(|name| quayside_sql::quote_name(name)).collect();
            rows.given
                .insert(if *temporary { "temporary_partitions" } else { "partitions" }, names.join(", "));
        }
        let recipe = Recipe::new(target, &rows, self.strict, env.zone, false);
        let mapper = Mapper::new(target, input.types.clone(), sources, self.strict, conversion, recipe)?;
        let convert = ConvertExec {
            backends: target.backends.clone(),
            mapper,
            account: Arc::clone(&self.account),
            rows_seen: 0.into(),
        };
        let write = write_plan(
            engine,
            target,
            &self.account,
            operator::plan(convert, vec![Arc::clone(&input.physical)]),
        );
        let mut load = Load::new(
            engine,
            Arc::clone(&self.txn),
            Arc::clone(&self.account),
            vec![Arc::clone(target)],
            self.deadline.clone(),
        );
        load.ending = self.ending.clone();
        prepare(&mut load);
        Ok(commit_plan(&Arc::new(load), vec![write]))
    }

    pub(super) async fn run(&self, plan: &Plan, verb: &'static str) -> Result<Done> {
        run_plan(plan, self.planner.state.task_ctx()).await.map_err(|error| {
            match self.account.log_name() {
                Some(log) if error.kind() == ErrorKind::DataQuality => {
                    let headline = if self.strict {
                        "Insert has filtered data in strict mode"
                    } else {
                        "Insert has too many filtered data"
                    };
                    let (Counts { loaded, filtered, .. }, first) =
                        (self.account.counts(), self.account.first_error().unwrap_or_default());
                    let url = self.planner.engine.error_log_url(&log);
                    Error::new(
                        error.kind(),
                        format!(
                            "{headline}: {filtered} of {} rows. The first is {first}. tracking_url={url}",
                            loaded + filtered
                        ),
                    )
                }
                _ => error,
            }
        })?;
        let Counts { loaded, filtered, .. } = self.account.counts();
        let is_visible = matches!(self.ending, Ending::Commit) && self.account.grouped.get().is_none();
        Ok(Done {
            verb,
            rows: loaded,
            filtered,
            info: super::info(&self.txn, if is_visible { "VISIBLE" } else { "PREPARE" }),
        })
    }

    fn note<T>(&self, outcome: Result<T>) -> Result<T> {
        match &self.planner.tracker {
            Some(tracker) => tracker.note(outcome),
            None => outcome,
        }
    }

    fn job(&self) -> Job {
        let job =
            jobs::new_job(&self.planner, &self.txn, self.deadline.seconds, self.account.max_filter_ratio);
        Job { started_at: Some(job.created_at), ..job }
    }

    pub(super) async fn plan_insert(
        &mut self,
        table: &Arc<Table>,
        insert: Insert,
        job: Option<Job>,
    ) -> Result<(LogicalPlan, Plan)> {
        let variables = &self.planner.variables;
        let columns = listed_columns(&table.def, insert.columns.as_deref())?;
        let is_partial = table.def.model == KeyModel::Unique
            && variables.flag("enable_unique_key_partial_update")
            && insert.columns.is_some();
        let effect = match insert.overwrite {
            true => Effect::Overwrite(None),
            false if is_partial => {
                Effect::Patch(parse_new_keys(&variables.value("partial_update_new_key_behavior"))?)
            }
            false => Effect::Append,
        };
        let target = Target::new(
            &self.planner,
            table,
            &insert.partitions,
            effect,
            !insert.overwrite || variables.flag("enable_auto_create_when_overwrite"),
            false,
        )?;
        target.ask_for_group(self.group);
        let input = match as_values(&insert.source) {
            Some(rows) => {
                let batch = values::batch(
                    &self.planner,
                    rows,
                    &columns,
                    if self.strict { Role::CheckedValue } else { Role::Value },
                )?;
                let types = batch.schema().fields().iter().map(|field| ColumnType::of_field(field)).collect();
                Input {
                    logical: None,
                    physical: MemorySourceConfig::try_new_exec(&[vec![batch.clone()]], batch.schema(), None)
                        .lift()?,
                    types,
                }
            }
            None => {
                let planned = self.deadline.limit(self.planner.query(insert.source)).await?;
                self.query(planned, table.def.model).await?
            }
        };
        let physical = self.plan(&target, &columns, &input, |load| load.job = job)?;
        Ok((logical_plan(&[target], Vec::from_iter(input.logical)), physical))
    }

    async fn insert(&mut self, table: &Arc<Table>, insert: Insert) -> Result<(Done, LogicalPlan, Plan)> {
        let (job, transaction) =
            (Job { tables: vec![table.id], ..self.job() }, self.planner.transaction.clone());
        let has_own_label = transaction.is_none() || insert.label.is_some();
        let outcome = async {
            let (logical, physical) =
                self.plan_insert(table, insert, has_own_label.then(|| job.clone())).await?;
            Ok((self.run(&physical, "INSERT").await?, logical, physical))
        };
        let outcome: Result<_> = outcome.await;
        let outcome = self.note(outcome);
        if let (Some(transaction), Ok(_)) = (transaction, &outcome) {
            transaction.note_write(table.id, "INSERT");
            transaction.pending.lock().labels.extend(has_own_label.then(|| Arc::clone(&self.txn)));
        }
        if let (Err(error), true) = (&outcome, has_own_label) {
            let failure =
                JobFailure { kind: jobs::failure_kind(error).to_owned(), message: error.to_string() };
            jobs::store_failure(&self.planner.engine, job, failure, &self.account).await;
        }
        outcome
    }
}

fn reads_files(plan: &LogicalPlan) -> bool {
    let is_function = |node: &LogicalPlan| {
        Ok(
            matches!(node, LogicalPlan::TableScan(scan) if scan.source.table_type() == datafusion::logical_expr::TableType::Temporary),
        )
    };
    plan.exists(is_function).unwrap_or(false)
}

/// Makes a conversion in the select list fail the statement, where it would have stored NULL.
fn check_conversions(plan: LogicalPlan) -> datafusion::error::Result<LogicalPlan> {
    match plan {
        LogicalPlan::Projection(projection)
            if projection.expr.iter().any(|expr| expr.try_as_col().is_none()) =>
        {
            LogicalPlan::Projection(projection)
                .map_expressions(|expr| Ok(Transformed::yes(functions::checked(expr))))
                .data()
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Distinct(_) => {
            plan.map_children(|input| check_conversions(input).map(Transformed::yes)).data()
        }
        other => Ok(other),
    }
}

pub(crate) async fn insert(
    mut planner: Planner,
    insert: Insert,
    last: &mut Option<LastInsert>,
) -> Result<Done> {
    let (table, database) =
        (planner.table(&insert.table)?, planner.database(&insert.table.database)?.to_owned());
    planner.track(INSERT, &insert.table.database)?.add_table(&table);
    let may_group = planner.transaction.is_none() && as_values(&insert.source).is_some();
    let group = Mode::choose(planner.variables.if_set("group_commit"), &table.def)?.filter(|_| may_group);
    let label = insert.label.clone().or_else(|| group.map(|_| generated_label("group_commit_")));
    let mut insertion = Insertion { group, ..Insertion::begin(planner, table.database, label.as_deref())? };
    let outcome = insertion.insert(&table, insert).await;
    let Txn { id, label, .. } = &*insertion.txn;
    *last = Some(LastInsert {
        txn: *id,
        label: label.clone(),
        database,
        table: table.name.clone(),
        committed: outcome.is_ok(),
        counts: insertion.account.counts(),
    });
    outcome.map(|(done, ..)| done)
}

pub(super) async fn dry_insert(planner: Planner, insert: Insert) -> Result<()> {
    let table = planner.table(&insert.table)?;
    let mut insertion = Insertion::begin(planner, table.database, insert.label.as_deref())?;
    let (_, plan) = insertion.plan_insert(&table, insert, None).await?;
    run_plan(&plan, insertion.planner.state.task_ctx()).await
}

/// With `analyze`, the rows are loaded, as they would be in Postgres.
pub(crate) async fn explain_insert(
    mut planner: Planner,
    insert: Insert,
    analyze: bool,
    verbose: bool,
) -> Result<Rows> {
    let table = planner.table(&insert.table)?;
    if analyze {
        planner.track(INSERT, &insert.table.database)?;
    }
    let mut insertion =
        Insertion::begin(planner, table.database, insert.label.as_deref().filter(|_| analyze))?;
    let (logical, physical) = if analyze {
        insertion.insert(&table, insert).await.map(|(_, logical, physical)| (logical, physical))?
    } else {
        insertion.plan_insert(&table, insert, None).await?
    };
    explain::explain(&insertion.planner.state.optimize(&logical).lift()?, &physical, analyze, verbose)
}

/// The table and its rows appear in one commit, or neither does.
pub(crate) async fn create_table_as(mut planner: Planner, mut statement: CreateTable) -> Result<Done> {
    let Some((names, query)) = statement.query.take() else { bail!(Internal, "CREATE TABLE has no query") };
    let database = planner.catalog.database(planner.database(&statement.name.database)?)?.id;
    if ddl::is_taken(&planner.catalog, database, &statement.name.name, statement.if_not_exists)? {
        return Ok(Done { verb: "CREATE TABLE", ..Done::default() });
    }
    let tracker = planner.track(INSERT, &statement.name.database)?;
    tracker.note(fill_new_table(Insertion::begin(planner, database, None)?, statement, names, query).await)
}

async fn fill_new_table(
    mut insertion: Insertion,
    mut statement: CreateTable,
    names: Vec<String>,
    query: Box<Query>,
) -> Result<Done> {
    let database = insertion.txn.database;
    let planned = insertion.deadline.limit(insertion.planner.query(query)).await?;
    ddl::define_columns(&mut statement, names, &planned)?;
    let zone = insertion.planner.env.zone;
    // This change only draws ids.
    let table = insertion
        .planner
        .engine
        .catalog
        .change((), move |edit| ddl::new_table(&mut edit.state, database, &statement, zone))
        .await
        .map(Arc::new)?;
    let target = Target::new(&insertion.planner, &table, &PartitionChoice::All, Effect::Create, true, false)?;
    let input = insertion.query(planned, table.def.model).await?;
    let plan = insertion.plan(&target, &table.def.visible_columns().collect::<Vec<_>>(), &input, |_| {})?;
    insertion.run(&plan, "CREATE TABLE").await
}

/// For DataFusion's own INSERT and `DataFrame::write_table`.
pub(crate) fn insert_plan(
    engine: &Arc<Shared>,
    table: &Arc<Table>,
    input: Plan,
    operation: InsertOp,
) -> Result<Plan> {
    let effect = match operation {
        InsertOp::Append => Effect::Append,
        InsertOp::Overwrite => Effect::Overwrite(None),
        InsertOp::Replace => {
            bail!(Unsupported, "REPLACE INTO is not supported: INSERT into a Unique Key table replaces rows")
        }
    };
    let mut planner = session::planner(
        engine,
        None,
        Variables::new(&crate::User::root(), engine.settings().time_zone),
        None,
    );
    planner.track(INSERT, &Some(planner.catalog.database_name(table.database).to_owned()))?;
    let insertion = Insertion::begin(planner, table.database, None)?;
    let types = input.schema().fields().iter().map(|field| ColumnType::of_arrow(field.data_type())).collect();
    let (target, job) = (
        Target::new(&insertion.planner, table, &PartitionChoice::All, effect, true, false)?,
        insertion.job(),
    );
    insertion.plan(
        &target,
        &table.def.visible_columns().collect::<Vec<_>>(),
        &Input { logical: None, physical: input, types },
        |load| load.job = Some(job),
    )
}
