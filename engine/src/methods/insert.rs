//! INSERT, INSERT OVERWRITE and CREATE TABLE AS SELECT.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;
use quayside_catalog::{Counts, Edit, Table, Txn};
use quayside_sql::ast::{CreateTable, Insert, PartitionChoice};
use quayside_types::{Result, TxnId, bail};

use super::insertion::{Insertion, Source};
use crate::ddl;
use crate::options::GroupMode;
use crate::output::{Done, Rows};
use crate::pipeline::target::{Effect, Target};
use crate::plan::planner::Planner;
use crate::txn::generated_label;
use crate::txn::history::LoadTracker;
use crate::txn::load::CommitHook;

pub(crate) const INSERT: &str = "INSERT";

/// What SHOW LAST INSERT shows.
pub(crate) struct LastInsert {
    pub(crate) txn: TxnId,
    pub(crate) label: String,
    pub(crate) database: String,
    pub(crate) table: String,
    pub(crate) committed: bool,
    pub(crate) counts: Counts,
}

pub(crate) async fn insert(planner: Planner, insert: Insert, last: &mut Option<LastInsert>) -> Result<Done> {
    let table = planner.table(&insert.table)?;
    let database = planner.database(&insert.table.database)?.to_owned();
    let tracker = planner.track(INSERT, &insert.table.database)?;
    tracker.add_table(&table);
    let may_group = planner.transaction.is_none() && insert.values().is_some();
    let group_mode =
        GroupMode::choose(planner.variables.if_set("group_commit"), &table.def)?.filter(|_| may_group);
    let label = insert.label.clone().or_else(|| group_mode.map(|_| generated_label("group_commit_")));
    let mut insertion = Insertion::begin(planner, Some(&tracker), table.database, label.as_deref())?;
    insertion.load.group_mode = group_mode;
    insertion.load.waits_in = insertion.planner.transaction.clone().filter(|_| insert.values().is_some());
    let outcome = insertion.insert(&table, insert).await;
    let Txn { id, label, .. } = &*insertion.load.txn;
    *last = Some(LastInsert {
        txn: *id,
        label: label.clone(),
        database,
        table: table.name.clone(),
        committed: outcome.is_ok(),
        counts: insertion.load.counters.counts(),
    });
    outcome.map(|(done, _)| done)
}

/// One task of a job, whose `hook` records it in the same commit.
pub(crate) async fn insert_for_job(
    planner: Planner,
    tracker: &Arc<LoadTracker>,
    label: &str,
    insert: Insert,
    hook: CommitHook,
) -> Result<()> {
    let table = tracker.note(planner.table(&insert.table))?;
    let mut insertion = Insertion::begin(planner, Some(tracker), table.database, Some(label))?;
    insertion.load.hook = Some(hook);
    insertion.insert(&table, insert).await.map(drop)
}

pub(crate) async fn dry_insert(planner: Planner, tracker: &Arc<LoadTracker>, insert: Insert) -> Result<()> {
    let table = planner.table(&insert.table)?;
    let mut insertion = Insertion::begin(planner, Some(tracker), table.database, insert.label.as_deref())?;
    insertion.plan_insert(insertion.load.new_attempt(), &table, insert).await?.run().await
}

/// With `analyze`, the rows are loaded, as they would be in Postgres.
pub(crate) async fn explain_insert(
    planner: Planner,
    insert: Insert,
    analyze: bool,
    verbose: bool,
) -> Result<Rows> {
    let table = planner.table(&insert.table)?;
    let tracker = analyze.then(|| planner.track(INSERT, &insert.table.database)).transpose()?;
    let label = insert.label.as_deref().filter(|_| analyze);
    let mut insertion = Insertion::begin(planner, tracker.as_ref(), table.database, label)?;
    let plan = if analyze {
        insertion.insert(&table, insert).await?.1
    } else {
        insertion.plan_insert(insertion.load.new_attempt(), &table, insert).await?
    };
    plan.explain(analyze, verbose)
}

/// The table and its rows appear in one commit, or neither does.
pub(crate) async fn create_table_as(planner: Planner, mut statement: CreateTable) -> Result<Done> {
    let Some((names, query)) = statement.query.take() else { bail!(Internal, "CREATE TABLE has no query") };
    let database = planner.catalog.database(planner.database(&statement.name.database)?)?.id;
    let owner = planner.catalog.viewer.filter(|_| statement.temporary);
    if ddl::is_taken(&planner.catalog, database, &statement.name.name, owner, statement.if_not_exists)? {
        return Ok(Done { verb: "CREATE TABLE", ..Done::default() });
    }
    let tracker = planner.track(INSERT, &statement.name.database)?;
    let insertion = Insertion::begin(planner, Some(&tracker), database, None)?;
    tracker.note(fill_new_table(insertion, statement, names, query).await)
}

async fn fill_new_table(
    mut insertion: Insertion,
    mut statement: CreateTable,
    names: Vec<String>,
    query: Box<Query>,
) -> Result<Done> {
    let database = insertion.load.txn.database;
    let planned = insertion.load.deadline.limit(insertion.planner.query(query)).await?;
    ddl::define_columns(&mut statement, names, &planned)?;
    let zone = insertion.planner.env.zone;
    let owner = insertion.planner.catalog.viewer.filter(|_| statement.temporary);
    // This change only draws ids.
    let draw_ids = move |edit: &mut Edit| ddl::new_table(&mut edit.state, database, &statement, zone);
    let table = Arc::new(Table { owner, ..insertion.planner.core.catalog.change((), draw_ids).await? });
    let target = Target::new(&insertion.planner, &table, &PartitionChoice::All, Effect::Create, true, false)?;
    let columns: Vec<_> = table.def.visible_columns().collect();
    let plan =
        insertion.plan(insertion.load.new_attempt(), &target, &columns, Source::Query(planned)).await?;
    insertion.run(&plan, "CREATE TABLE").await
}
