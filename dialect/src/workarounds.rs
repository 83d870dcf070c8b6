//! Rules that keep DataFusion from its wrong answers. They work on plans, so they hold for any SQL or DataFrame.
//!
//! `tests/dialect/workarounds.rs` shows each fault on the plain library. Once it no longer shows, delete the rule.

mod filters;
mod forget;
mod join_keys;
mod negative_zero;
mod null_safe;
mod operators;
mod pass;
mod set_operations;
mod simplifier;
mod subqueries;
mod unique_keys;
mod window_keys;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
pub use forget::window_calls;
pub use pass::PassExec;
use quayside_functions::Lift;
pub(crate) use simplifier::simplify;
pub use subqueries::spool::Preparation;

type Plan = Arc<dyn ExecutionPlan>;
type Rewritten = Result<Transformed<LogicalPlan>>;
/// Takes one of DataFusion's rules, and calls it where that is safe.
type Guard = fn(&dyn OptimizerRule, LogicalPlan, &dyn OptimizerConfig) -> Rewritten;
type PhysicalGuard = fn(&dyn PhysicalOptimizerRule, Plan, &ConfigOptions) -> Result<Plan>;

#[derive(Clone, Copy, Debug)]
enum Place {
    /// After DataFusion's analyzer.
    Analysis(fn(LogicalPlan, &ConfigOptions) -> Result<LogicalPlan>),
    /// Around the optimizer rule of this name.
    Logical(&'static str, Guard),
    /// Around the physical rules whose names begin so.
    Physical(&'static str, PhysicalGuard),
}

const WORKAROUNDS: &[(&str, Place)] = &[
    ("duplicates_in_set_operations", Place::Analysis(set_operations::count_duplicates)),
    ("subqueries_as_joins", Place::Analysis(subqueries::rewrite)),
    ("one_distinct_zero", Place::Analysis(negative_zero::rewrite)),
    ("window_keys_are_columns", Place::Analysis(window_keys::rewrite)),
    ("lists_are_not_sets", Place::Logical("simplify_expressions", simplifier::guard)),
    ("null_safe_keys", Place::Logical("extract_equijoin_predicate", null_safe::guard)),
    ("lost_join_keys", Place::Logical("eliminate_cross_join", join_keys::guard)),
    ("filters_stay_above", Place::Logical("push_down_filter", filters::guard)),
    ("false_unique_keys", Place::Logical("replace_distinct_aggregate", unique_keys::guard)),
    ("false_unique_keys", Place::Logical("eliminate_join", unique_keys::guard)),
    ("false_unique_keys", Place::Logical("eliminate_duplicated_expr", unique_keys::guard)),
    ("false_unique_keys", Place::Logical("optimize_projections", unique_keys::guard)),
    ("filtered_totals", Place::Physical("aggregate_statistics", operators::guard_statistics)),
    ("filters_by_position", Place::Physical("FilterPushdown", operators::guard_filters)),
    ("false_properties", Place::Physical("EnsureRequirements", forget::guard)),
    ("range_frames", Place::Physical("OptimizeAggregateOrder", operators::guard_range_frames)),
    ("lambdas_stay_in_calls", Place::Physical("ProjectionPushdown", operators::guard_lambdas)),
    ("lost_sorts", Place::Physical("SanityCheckPlan", operators::guard_check)),
    ("limits_of_ordered_groups", Place::Physical("SanityCheckPlan", operators::guard_distinct_limits)),
    ("nested_loops_in_memory", Place::Physical("SanityCheckPlan", operators::guard_nested_loops)),
];

pub fn workaround_names() -> impl Iterator<Item = &'static str> {
    WORKAROUNDS.iter().map(|(name, _)| *name)
}

/// Adds the rules to `state`, unless it has them.
pub fn with_workarounds(state: SessionState) -> SessionState {
    if state.analyzer().rules.iter().any(|rule| rule.name() == WORKAROUNDS[0].0) {
        return state;
    }
    let mut analysis = state.analyzer().rules.clone();
    let (mut logical, mut physical) = (state.optimizers().to_vec(), state.physical_optimizers().to_vec());
    for &(name, place) in WORKAROUNDS {
        match place {
            Place::Analysis(rewrite) => analysis.push(Arc::new(Analysis { name, rewrite })),
            Place::Logical(target, guard) => {
                for rule in logical.iter_mut().filter(|rule| rule.name() == target) {
                    *rule = Arc::new(Guarded { rule: Arc::clone(rule), guard });
                }
            }
            Place::Physical(target, guard) => {
                for rule in physical.iter_mut().filter(|rule| rule.name().starts_with(target)) {
                    *rule = Arc::new(Guarded { rule: Arc::clone(rule), guard });
                }
            }
        }
    }
    let id = state.session_id().to_owned();
    let mut builder = SessionStateBuilder::new_from_existing(state).with_session_id(id);
    builder.analyzer().get_or_insert_default().rules = analysis;
    builder.optimizer().get_or_insert_default().rules = logical;
    builder.physical_optimizers().get_or_insert_default().rules = physical;
    builder.build()
}

#[derive(Debug)]
struct Analysis {
    name: &'static str,
    rewrite: fn(LogicalPlan, &ConfigOptions) -> Result<LogicalPlan>,
}

impl AnalyzerRule for Analysis {
    fn name(&self) -> &str {
        self.name
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        (self.rewrite)(plan, options)
    }
}

/// It keeps the name of the rule within, by which programs look that up.
#[derive(Debug)]
struct Guarded<R: ?Sized, G> {
    rule: Arc<R>,
    guard: G,
}

impl OptimizerRule for Guarded<dyn OptimizerRule + Send + Sync, Guard> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
        quayside_watch::check().lift()?;
        (self.guard)(self.rule.as_ref(), plan, config)
    }
}

impl PhysicalOptimizerRule for Guarded<dyn PhysicalOptimizerRule + Send + Sync, PhysicalGuard> {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        quayside_watch::check().lift()?;
        (self.guard)(self.rule.as_ref(), plan, options)
    }

    fn schema_check(&self) -> bool {
        self.rule.schema_check()
    }
}
