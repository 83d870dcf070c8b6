//! Hands a finished plan to datafusion-distributed, and tells it how Quayside's scans divide.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_expr::{Partitioning, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExec, DistributedExt,
    DistributedLeafExec, NetworkBoundary, NetworkCoalesceExec, RouteTasksEvent, RouteTasksEventResponse,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, Stage, WorkerResolver,
};
use quayside_dialect::PassExec;
use quayside_functions::Lift;
use quayside_types::Result;
use url::Url;

use super::codec::{EnvelopeCodec, Heading, can_travel};
use super::export::ExportExec;
use super::relay::LoadHeading;
use super::{ComputeGroup, Member};
use crate::context::Context;
use crate::core::Core;
use crate::operator;
use crate::operator::Plan;
use crate::scan::file_scan::FileScan;
use crate::scan::tablet_scan::TabletScanExec;
use crate::scan::view_barrier::ViewExec;

pub(super) struct Dispatch {
    pub(super) heading: Heading,
    pub(super) members: Vec<Arc<Member>>,
}

/// How many tasks a scan has work for. Above one of a single partition, nothing gathers what several would give.
fn worthwhile_tasks(plan: &Plan, min_rows: u64) -> usize {
    match (plan.output_partitioning().partition_count(), operator::find::<TabletScanExec>(plan)) {
        (1, _) => 1,
        (partitions, Some(scan)) => (scan.estimated_rows() / min_rows / partitions as u64).max(1) as usize,
        (partitions, None) if operator::find::<FileScan>(plan).is_some() => partitions,
        _ => 1,
    }
}

/// Whether the operator gives the same rows when the library runs it as several tasks.
fn runs_as_tasks(plan: &Plan) -> bool {
    macro_rules! is_one_of {
        ($($operator:ty),+) => { $(plan.is::<$operator>())||+ };
    }
    operator::find::<FileScan>(plan).is_some()
        || operator::find::<TabletScanExec>(plan).is_some()
        || operator::find::<ViewExec>(plan).is_some()
        || operator::find::<ExportExec>(plan).is_some()
        || is_one_of!(DataSourceExec, EmptyExec, PlaceholderRowExec)
        || is_one_of!(CooperativeExec, FilterExec, PassExec, ProjectionExec)
        || is_one_of!(CoalescePartitionsExec, InterleaveExec, RepartitionExec, UnionExec)
        || is_one_of!(CrossJoinExec, HashJoinExec, NestedLoopJoinExec)
        || is_one_of!(GlobalLimitExec, LocalLimitExec, SortExec, SortPreservingMergeExec)
        || is_one_of!(AggregateExec, BoundedWindowAggExec, WindowAggExec)
}

fn is_divisible(plan: &Plan) -> bool {
    // The library encodes a shuffle's keys by itself, without Doris's functions, and keeps no order across one.
    let is_sound_shuffle = |shuffle: &RepartitionExec| match shuffle.partitioning() {
        Partitioning::Hash(keys, _) => {
            plan.output_ordering().is_none()
                && keys
                    .iter()
                    .all(|key| !key.exists(|part| Ok(part.is::<ScalarFunctionExpr>())).unwrap_or(true))
        }
        _ => true,
    };
    runs_as_tasks(plan)
        && plan.downcast_ref().is_none_or(is_sound_shuffle)
        && plan.children().into_iter().all(is_divisible)
}

pub(crate) struct DistributedPlan {
    pub(crate) plan: Plan,
    pub(crate) context: Arc<TaskContext>,
    /// The backends that it may use. None, if it stays on the coordinator.
    pub(crate) members: Vec<Arc<Member>>,
}

/// Whether the query is large enough, and could run on backends.
pub(super) fn is_worth_distributing(core: &Core, query: &Plan) -> bool {
    let min_rows = core.settings().min_rows_per_scanner;
    query.exists(|node| Ok(worthwhile_tasks(node, min_rows) > 1)).unwrap_or(false)
        && is_divisible(query)
        && can_travel(query)
}

/// Has the library give each scan as many tasks as it has work for.
fn with_task_counts(core: &Core, state: &SessionState) -> SessionStateBuilder {
    let min_rows = core.settings().min_rows_per_scanner;
    let tasks = move |event: DesiredTaskCountEvent| match worthwhile_tasks(event.plan, min_rows) {
        _ if !event.plan.children().is_empty() => None,
        1 => Some(Ok(DesiredTaskCountEventResponse::maximum(1))),
        tasks => Some(Ok(DesiredTaskCountEventResponse::desired(tasks))),
    };
    SessionStateBuilder::new_from_existing(state.clone()).with_distributed_desired_task_count_handler(tasks)
}

/// A query that is small, or cannot travel, comes back as it is.
pub(crate) async fn distribute_query(context: &Context, plan: Plan) -> Result<DistributedPlan> {
    if context.core.settings().allows_backend_processes()
        && is_worth_distributing(&context.core, &plan)
        && let Some(group) = ComputeGroup::of(&context.core, &context.backends()?)
        && let members = group.alive().await
        && !members.is_empty()
    {
        return group.distribute(with_task_counts(&context.core, &context.state), plan, members, None).await;
    }
    Ok(DistributedPlan { plan, context: context.state.task_ctx(), members: Vec::new() })
}

fn divide(
    ScaleUpLeafNodeEvent { plan, task_count, .. }: ScaleUpLeafNodeEvent,
) -> Option<DataFusionResult<ScaleUpLeafNodeEventResponse>> {
    let parts: Vec<Plan> = match (operator::find::<TabletScanExec>(plan), operator::find::<FileScan>(plan)) {
        _ if task_count == 1 => return None,
        (Some(scan), _) => {
            scan.divide(task_count).into_iter().map(|part| operator::plan(part, Vec::new())).collect()
        }
        (_, scan) => {
            let scan = scan?;
            (0..task_count).map(|task| operator::plan(scan.part(task, task_count), Vec::new())).collect()
        }
    };
    Some(
        DistributedLeafExec::try_new(Arc::clone(plan), parts)
            .map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))),
    )
}

/// A finished distributed plan that runs `task` on one backend. The library's planner would keep it on the coordinator.
pub(super) fn lone_task(task: Plan) -> Result<Plan> {
    let boundary = NetworkCoalesceExec::try_new(task, 1, 1).lift()?;
    let mut stage = boundary.input_stage().clone();
    if let Stage::Local(stage) = &mut stage {
        // A backend tells its tasks apart by this.
        stage.query_id = uuid::Uuid::new_v4();
    }
    let boundary: Plan = boundary.with_input_stage(stage).lift()?;
    Ok(Arc::new(DistributedExec::new(boundary)))
}

struct Urls(Vec<Url>);

impl WorkerResolver for Urls {
    fn get_urls(&self) -> DataFusionResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// The library takes its input from the planner before it.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DataFusionResult<Plan> {
        Ok(Arc::clone(&self.0))
    }
}

impl ComputeGroup {
    /// `plan` has its one stage marked already, with a task for each of `runners`.
    pub(crate) async fn distribute_load(
        &self,
        state: &SessionState,
        plan: Plan,
        runners: &[Arc<Member>],
        load: LoadHeading,
    ) -> Result<DistributedPlan> {
        self.distribute(
            SessionStateBuilder::new_from_existing(state.clone()),
            plan,
            runners.to_vec(),
            Some(load),
        )
        .await
    }

    /// The query of an INSERT, under its writers if there is a `load`.
    pub(super) async fn distribute_insert(
        &self,
        core: &Core,
        config: &SessionConfig,
        plan: Plan,
        members: &[Arc<Member>],
        load: Option<LoadHeading>,
    ) -> Result<DistributedPlan> {
        let state =
            SessionStateBuilder::new_from_existing(core.state.clone()).with_config(config.clone()).build();
        self.distribute(with_task_counts(core, &state), plan, members.to_vec(), load).await
    }

    pub(super) async fn distribute(
        &self,
        mut builder: SessionStateBuilder,
        plan: Plan,
        members: Vec<Arc<Member>>,
        load: Option<LoadHeading>,
    ) -> Result<DistributedPlan> {
        let urls =
            |members: &[Arc<Member>]| members.iter().map(|member| member.url()).collect::<Result<Vec<_>>>();
        let (cluster, all, most_tasks) =
            (Arc::clone(&self.cluster), Urls(urls(&members)?), members.len().max(2));
        let is_load = load.is_some();
        let heading = Heading {
            bucket_location: cluster.bucket_location.clone(),
            run: cluster.attempts.run.clone(),
            load,
        };
        builder
            .config()
            .get_or_insert_default()
            .set_extension(Arc::new(Dispatch { heading, members: members.clone() }));
        let choices = members.clone();
        let route = move |event: RouteTasksEvent| {
            // A load must know which backend had each task.
            let chosen = if is_load {
                choices.iter().cycle().take(event.task_count).cloned().collect()
            } else {
                cluster.choose(&choices, event.task_count)
            };
            Some(urls(&chosen).map(RouteTasksEventResponse::new).lift())
        };
        let mut builder = builder
            .with_query_planner(Arc::new(Planned(plan)))
            .with_distributed_planner()
            .with_distributed_worker_resolver(all)
            .with_distributed_channel_resolver(self.cluster.dialer.clone())
            .with_distributed_user_codec(EnvelopeCodec(None))
            .with_distributed_scale_up_leaf_node_handler(divide)
            .with_distributed_route_tasks_handler(route)
            // The library would keep a lone task on the coordinator.
            .with_distributed_max_tasks_per_stage(most_tasks)
            .lift()?
            .with_distributed_metrics_collection(false)
            .lift()?;
        if is_load {
            // The library would give a stage fewer tasks than those before it, but the last one has the writing to do.
            builder.set_distributed_cardinality_effect_task_scale_factor(1.0).lift()?;
        }
        let state = builder.build();
        let nothing = LogicalPlanBuilder::empty(false).build().lift()?;
        let plan = state.query_planner().create_physical_plan(&nothing, &state).await.lift()?;
        Ok(DistributedPlan { plan, context: state.task_ctx(), members })
    }
}
