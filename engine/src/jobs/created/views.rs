//! Asynchronous materialized views. One is a table that only its job writes, with an overwrite from the view's query.

use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use quayside_catalog::{Edit, Job, Refresh, Schedule, Table, Trigger, Work};
use quayside_functions::Lift;
use quayside_sql::ast::{
    self, Alteration, CreateTable, Insert, JobName, PartitionChoice, TableName, ViewChange,
};
use quayside_types::{Privileges, Properties, Result, Scope, bail, error};
use ring::digest;
use tokio_util::sync::CancellationToken;

use super::task::{self, Task, current, update};
use super::{INNER, add, find, new_job, scheduled};
use crate::context::Context;
use crate::ddl;
use crate::jobs::JobManager;
use crate::jobs::supervisor::JobRun;
use crate::plan::planner::Planner;
use crate::scan::tablets::TabletTable;
use crate::scan::view_barrier::BarrierView;

/// How often the tables of a view that is refreshed ON COMMIT are looked at.
const POLL: Duration = Duration::from_millis(500);
/// The tables whose commits start no refresh.
const EXCLUDED: &str = "excluded_trigger_tables";
/// They steer Doris's rewriting of queries, and its refreshing of single partitions.
const WITHOUT_EFFECT: &[&str] = &[
    "async_mv.query_rewrite.consistency_relaxed_tables",
    "enable_nondeterministic_function",
    "grace_period",
    "refresh_partition_num",
    "use_for_rewrite",
    "workload_group",
];

pub(super) struct Definition {
    pub(super) table: CreateTable,
    pub(super) columns: Vec<String>,
    pub(super) is_deferred: bool,
    pub(super) trigger: ast::Trigger,
    pub(super) query: String,
}

fn resolve(context: &Context, trigger: ast::Trigger) -> Result<Trigger> {
    Ok(match trigger {
        ast::Trigger::Manual => Trigger::Manual,
        ast::Trigger::Commit => Trigger::Commit,
        ast::Trigger::Schedule(schedule) => Trigger::Schedule(scheduled::resolve(context, schedule)?),
    })
}

/// Leaves those that are the table's.
fn take_own_properties(properties: &mut Properties) -> Properties {
    WITHOUT_EFFECT.iter().chain(&[EXCLUDED]).filter_map(|key| Some((*key, properties.take(key)?))).collect()
}

pub(super) async fn create(manager: &JobManager, session: &Planner, view: Definition) -> Result<()> {
    let Definition { mut table, columns, is_deferred, trigger, query } = view;
    let database = session.catalog.database(session.database(&table.name.database)?)?;
    if ddl::is_taken(&session.catalog, database.id, &table.name.name, None, table.if_not_exists)? {
        return Ok(());
    }
    session.rights().require(Privileges::LOAD, &Scope::table(&database.name, &table.name.name))?;
    let mut context = Context::clone(session);
    context.database.get_or_insert_with(|| database.name.clone());
    let (parsed, trigger) = (quayside_sql::parse_stored_query(&query)?, resolve(session, trigger)?);
    let refresh =
        Refresh { view: quayside_types::TableId(0), query, trigger, is_due: !is_deferred, sources: None };
    let mut job = new_job(&context, String::new(), Work::Refresh(refresh.clone()))?;
    job.properties = take_own_properties(&mut table.properties);
    let own = task::planner(&session.txns, &job)?;
    ddl::define_columns(&mut table, columns, &session.write_deadline().limit(own.query(parsed)).await?)?;
    // A view that is to be built later waits for the next commit.
    let sources = if is_deferred { Some(sources(&own, &job, &refresh).await?) } else { None };
    let (database, zone) = (database.id, session.env.zone);
    let store = move |edit: &mut Edit| {
        let mut table = ddl::new_table(&mut edit.state, database, &table, zone)?;
        Arc::make_mut(&mut table.def).is_materialized_view = true;
        (job.name, job.work) = (
            format!("{INNER}mtmv_{}", table.id),
            Work::Refresh(Refresh { view: table.id, sources, ..refresh }),
        );
        edit.state.add_table(table)?;
        add(&mut edit.state, job)
    };
    let id = session.core.catalog.change((), store).await?;
    if is_deferred {
        return Ok(());
    }
    refresh_now(manager, id, &session.cancel)
        .await
        .map_err(|error| error.about("the view was created, but is empty"))
}

pub(super) async fn alter(planner: &Planner, name: TableName, change: ViewChange) -> Result<()> {
    let job = find(planner, &JobName::View(name.clone()))??;
    let (view, zone) = (planner.table(&name)?.id, planner.env.zone);
    let (mut own, mut trigger, mut changes) = (Properties::default(), None, Vec::new());
    match change {
        ViewChange::Rename(name) => changes.push(Alteration::Rename(name)),
        ViewChange::Trigger(given) => trigger = given.map(|given| resolve(planner, given)).transpose()?,
        ViewChange::Set(mut properties) => {
            own = take_own_properties(&mut properties);
            changes.push(Alteration::Set(properties));
        }
    }
    let store = move |edit: &mut Edit| {
        ddl::alter_table(&mut edit.state, view, changes, zone)?;
        update(edit, &job, |job, _| {
            job.revision += 1;
            job.properties.extend(own);
            if let (Work::Refresh(refresh), Some(trigger)) = (&mut job.work, trigger) {
                refresh.trigger = trigger;
            }
        })
    };
    planner.core.catalog.change((), store).await
}

fn tables_read(
    plan: &LogicalPlan,
    found: &mut Vec<Arc<Table>>,
) -> datafusion::error::Result<TreeNodeRecursion> {
    plan.apply_with_subqueries(|step| {
        let LogicalPlan::TableScan(scan) = step else { return Ok(TreeNodeRecursion::Continue) };
        let source = source_as_provider(&scan.source)?;
        found.extend(source.downcast_ref::<TabletTable>().map(|source| Arc::clone(&source.table)));
        match (source.downcast_ref::<BarrierView>(), source.get_logical_plan()) {
            (Some(view), _) => tables_read(view.plan(), found),
            (None, Some(plan)) => tables_read(&plan, found),
            (None, None) => Ok(TreeNodeRecursion::Continue),
        }
    })
}

/// A digest that changes with each commit to a table which the view's query reads.
async fn sources(planner: &Planner, job: &Job, refresh: &Refresh) -> Result<String> {
    let (planned, mut tables) =
        (planner.query(quayside_sql::parse_stored_query(&refresh.query)?).await?, Vec::new());
    tables_read(&planned.plan, &mut tables).lift()?;
    let excluded = job.properties.get(EXCLUDED).unwrap_or_default();
    let is_excluded =
        |table: &Table| excluded.split(',').any(|name| name.trim().rsplit('.').next() == Some(&table.name));
    let mut versions = Vec::from_iter(
        (tables.iter().filter(|table| table.id != refresh.view && !is_excluded(table)))
            .flat_map(|table| table.regular_partitions())
            .map(|partition| (partition.id.0, partition.version)),
    );
    versions.sort_unstable();
    let bytes = Vec::from_iter(
        versions.into_iter().flat_map(|(id, version)| [id, version]).flat_map(i64::to_le_bytes),
    );
    Ok(hex::encode(&digest::digest(&digest::SHA256, &bytes).as_ref()[..16]))
}

/// Whether the view has seen the latest commit to each of its tables.
pub(crate) async fn is_current(planner: &Planner, job: &Job, refresh: &Refresh) -> bool {
    let now = async { sources(&task::planner(&planner.txns, job)?, job, refresh).await }.await;
    job.error.is_none() && job.totals.succeeded > 0 && now.ok() == refresh.sources
}

/// Also refreshes a view whose job is paused.
pub(super) async fn refresh_now(manager: &JobManager, job: i64, cancel: &CancellationToken) -> Result<()> {
    refresh(manager, job, cancel, |_| true).await
}

/// Refreshes of one view take turns, so that an older result never replaces a newer.
async fn refresh(
    manager: &JobManager,
    job: i64,
    cancel: &CancellationToken,
    is_wanted: impl Fn(&Job) -> bool,
) -> Result<()> {
    let Some(_turn) = cancel.run_until_cancelled(manager.lock_job(job)).await else {
        bail!(Cancelled, "the refresh was cancelled")
    };
    let job = manager
        .core
        .catalog
        .state()
        .jobs
        .get(&job)
        .cloned()
        .ok_or_else(|| error!(Conflict, "the view has been dropped"))?;
    let (Work::Refresh(refresh), true) = (&job.work, is_wanted(&job)) else { return Ok(()) };
    let (task, started) = (Task::new(manager, &job, cancel).cancellable(manager), manager.core.clock.now());
    let advance = move |job: &mut Job, edit: &mut Edit, sources: Option<String>| {
        let Work::Refresh(refresh) = &mut job.work else { return };
        (refresh.is_due, refresh.sources) = (false, sources);
        if let Trigger::Schedule(schedule) = &mut refresh.trigger
            && schedule.next.is_some_and(|due| due <= started)
        {
            schedule.advance(edit.state.clock.now());
        }
    };
    let mut seen = None;
    let overwrite = async {
        let mut planner = task.planner()?;
        planner.refreshes_view = true;
        let read = seen.insert(sources(&planner, &job, refresh).await?).clone();
        let view = planner.catalog.current(refresh.view)?;
        let insert = Insert {
            table: TableName {
                database: Some(planner.catalog.database_name(view.database).to_owned()),
                name: view.name.clone(),
            },
            overwrite: true,
            partitions: PartitionChoice::All,
            label: None,
            columns: None,
            source: quayside_sql::parse_stored_query(&refresh.query)?,
            more_rows: None,
        };
        task.insert(planner, insert, task.hook(move |job, edit, _| advance(job, edit, Some(read.clone()))))
            .await
    };
    let outcome = overwrite.await;
    if let (Err(error), false) = (&outcome, cancel.is_cancelled()) {
        task.fail(error, move |job, edit| advance(job, edit, seen)).await?;
    }
    outcome
}

pub(super) async fn work(manager: Weak<JobManager>, run: &JobRun<Job>) {
    let mut examined = Weak::new();
    while let Some(manager) = manager.upgrade().filter(|_| !run.stop.is_cancelled()) {
        let state = manager.core.catalog.state();
        let Ok(job) = current(&state, &run.job).cloned() else { return };
        let Work::Refresh(view) = &job.work else { return };
        let has_changed = !std::mem::replace(&mut examined, Arc::downgrade(&state)).ptr_eq(&examined);
        let is_there = state.current(view.view).is_ok();
        drop(state);
        let wait = match &view.trigger {
            _ if !is_there => Some(POLL),
            _ if view.is_due => None,
            Trigger::Schedule(Schedule { next: Some(due), .. }) => {
                scheduled::time_until(*due, manager.core.clock.now())
            }
            Trigger::Commit if has_changed => {
                let now =
                    async { sources(&task::planner(&manager.txns, &job)?, &job, view).await }.await.ok();
                (now == view.sources).then_some(POLL)
            }
            Trigger::Commit => Some(POLL),
            Trigger::Manual | Trigger::Schedule(_) => Some(Duration::MAX),
        };
        if wait.is_none() {
            // A refresh by hand may have done the work meanwhile. A failure is in the job's entry.
            _ = refresh(&manager, job.id, &run.stop, |now| std::ptr::eq(now, &*job)).await;
        }
        let pause = manager.core.clock.sleep(wait.unwrap_or(POLL));
        drop(manager);
        run.stop.run_until_cancelled(pause).await;
    }
}
