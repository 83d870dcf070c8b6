//! What DataFusion's SQL planner asks for: tables and functions. Ours come first, then the context's.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, TableReference, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::{NullOrdering, ParserOptions, SqlToRel};
use quayside_functions::Lift;
use quayside_functions::{self as functions, Env};

use crate::coercion::Coercion;
use crate::lateral_view::LateralViews;
use crate::outer_aggregates::OuterAggregates;

pub(crate) struct Provider<'a> {
    state: &'a SessionState,
    env: Env,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
    /// A failed look-up counts only if the name turns out not to be from a WITH clause.
    pub(crate) tables: HashMap<String, quayside_types::Result<Arc<dyn TableSource>>>,
}

impl<'a> Provider<'a> {
    pub(crate) fn new(state: &'a SessionState, env: Env) -> Self {
        let ours: [Arc<dyn ExprPlanner>; 3] =
            [Arc::new(Coercion(env)), Arc::new(functions::Planner(env)), Arc::new(OuterAggregates::new(env))];
        Self {
            state,
            env,
            expr_planners: [&ours, state.expr_planners()].concat(),
            relation_planners: [Arc::new(LateralViews(env))],
            tables: HashMap::new(),
        }
    }

    pub(crate) fn is_aggregate(&self, name: &str) -> bool {
        self.get_aggregate_meta(name).is_some()
    }

    pub(crate) fn planner(&self) -> SqlToRel<'_, Self> {
        let options = ParserOptions::new()
            .with_parse_float_as_decimal(true)
            .with_enable_ident_normalization(false)
            .with_map_string_types_to_utf8view(false)
            .with_default_null_ordering(NullOrdering::NullsMin);
        SqlToRel::new_with_options(self, options)
    }
}

pub(crate) fn simplify(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let simplifier = ExprSimplifier::new(
        SimplifyContext::builder().with_schema(Arc::new(schema.clone())).with_current_time().build(),
    );
    crate::workarounds::simplify(&simplifier, simplifier.coerce(expr, schema)?)
}

impl ContextProvider for Provider<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        self.tables
            .get(&name.to_vec().join("."))
            .map_or_else(|| plan_err!("table {name} not found"), |source| source.clone().lift())
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let Some(function) = self.state.table_functions().get(name) else {
            return match functions::refusal(name) {
                Some(refusal) => Err(refusal).lift(),
                None => plan_err!("Unknown table function '{name}'"),
            };
        };
        let arguments = arguments
            .into_iter()
            .map(|argument| simplify(argument, &DFSchema::empty()))
            .collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(
            function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, self.state))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::scalar(name, self.env)
            .or_else(|| functions::refused(name, self.state))
            .or_else(|| self.state.scalar_functions().get(name).map(functions::borrowed))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        let is_ours = functions::with_lambda(name).is_some();
        functions::higher_order(name, self.env)
            .or_else(|| self.state.higher_order_functions().get(name).filter(|_| !is_ours).cloned())
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        functions::aggregate(name).or_else(|| self.state.aggregate_functions().get(name).cloned())
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        functions::window(name).or_else(|| self.state.window_functions().get(name).cloned())
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        functions::names().map(str::to_owned).chain(self.state.scalar_functions().keys().cloned()).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.state.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.state.window_functions().keys().cloned().collect()
    }
}
