//! The surroundings of one statement: who runs it, with which settings, on which snapshot of the catalog.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::Schema;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::sql::sqlparser::ast;
use quayside_catalog::State;
use quayside_dialect::{Dialect, Preparation, Role};
use quayside_functions::{Env, Lift};
use quayside_types::{ColumnType, Privileges, Result, Scope, error};
use quayside_watch::Watch;
use tokio_util::sync::CancellationToken;

use crate::backend::{Backends, RemoteBackends};
use crate::core::Core;
use crate::core::admission::Turn;
use crate::deadline::Deadline;
use crate::rights::Rights;
use crate::settings::DEFAULT_GROUP;
use crate::variables::Variables;
use crate::watching::watched;

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) core: Arc<Core>,
    pub(crate) state: LazyState,
    /// Whether `state` is an embedding program's. Otherwise the core's serves where nothing is planned.
    pub(crate) is_embedded: bool,
    /// The snapshot.
    pub(crate) catalog: Arc<State>,
    pub(crate) variables: Variables,
    pub(crate) database: Option<String>,
    pub(crate) env: Env,
    /// Whether the statement must leave no trace in its tables.
    pub(crate) is_dry_run: bool,
    /// Whether it may write a materialized view.
    pub(crate) refreshes_view: bool,
    pub(crate) cancel: CancellationToken,
    /// Set if the statement must wait for its turn before it reads a table.
    pub(crate) turn: Option<Arc<Turn>>,
}

/// DataFusion's state for a statement. It is copied at its first use, since that takes longer than a lookup by key.
pub(crate) struct LazyState(LazyLock<SessionState, Box<dyn FnOnce() -> SessionState + Send>>);

impl LazyState {
    fn new(make: impl FnOnce() -> SessionState + Send + 'static) -> Self {
        Self(LazyLock::new(Box::new(make)))
    }

    /// `None` if nothing has used it yet.
    pub(crate) fn if_used(&self) -> Option<&SessionState> {
        LazyLock::get(&self.0)
    }
}

impl Clone for LazyState {
    fn clone(&self) -> Self {
        let state = SessionState::clone(self);
        Self::new(|| state)
    }
}

impl Deref for LazyState {
    type Target = SessionState;

    fn deref(&self) -> &SessionState {
        &self.0
    }
}

impl DerefMut for LazyState {
    fn deref_mut(&mut self) -> &mut SessionState {
        &mut self.0
    }
}

fn for_statement(mut state: SessionState, core: &Core) -> SessionState {
    state.mark_start_execution();
    state.config_mut().set_extension(Arc::new(Preparation(|plan| watched(plan).lift())));
    if let Some(rows) = Watch::current().and_then(|watch| watch.batch_size.rows()) {
        *state.config_mut() = state.config().clone().with_batch_size(rows);
    }
    let options = state.config_mut().options_mut();
    // It compares field metadata, which here only guides printing.
    options.execution.skip_physical_aggregate_schema_check = true;
    if core.settings().allows_backend_processes() {
        // A plan of one partition has no place to be cut.
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        // These filters are shared through memory.
        options.optimizer.enable_dynamic_filter_pushdown = false;
        options.optimizer.enable_join_dynamic_filter_pushdown = false;
        options.optimizer.enable_topk_dynamic_filter_pushdown = false;
        options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    } else {
        // One core builds a join's table sooner than a few can shuffle both of its sides.
        let bytes = &mut options.optimizer.hash_join_single_partition_threshold;
        *bytes = (*bytes)
            .max(core.settings().mem_limit as usize / 128 / options.execution.target_partitions.max(1));
        let rows = &mut options.optimizer.hash_join_single_partition_threshold_rows;
        *rows = (*rows).max(2_000_000 / options.execution.target_partitions.max(1));
        if core.settings().mem_limit >= 1 << 30 {
            // An array with a slot for each integer beats a hash table even when most slots are empty.
            let density = &mut options.execution.perfect_hash_join_min_key_density;
            *density = density.min(0.02);
        }
    }
    state
}

impl Context {
    pub(crate) fn new(
        core: &Arc<Core>,
        state: impl FnOnce(&Core) -> SessionState + Send + 'static,
        variables: Variables,
    ) -> Self {
        let shared = Arc::clone(core);
        Self {
            core: Arc::clone(core),
            state: LazyState::new(move || for_statement(state(&shared), &shared)),
            catalog: core.catalog.state(),
            env: Env { checked: variables.flag("enable_strict_cast"), ..Env::new(variables.zone()) },
            variables,
            database: None,
            is_embedded: false,
            is_dry_run: false,
            refreshes_view: false,
            cancel: core.closing.clone(),
            turn: None,
        }
    }

    pub(crate) fn database<'a>(&'a self, written: &'a Option<String>) -> Result<&'a str> {
        written.as_deref().or(self.database.as_deref()).ok_or_else(no_database)
    }

    pub(crate) fn table(&self, name: &quayside_sql::ast::TableName) -> Result<Arc<quayside_catalog::Table>> {
        self.catalog.table(self.database(&name.database)?, &name.name).cloned()
    }

    pub(crate) fn rights(&self) -> Rights<'_> {
        Rights::of(&self.catalog, self.variables.user.id)
    }

    /// The compute group that the request or session names, or else the user's own.
    pub(crate) fn compute_group(&self) -> &str {
        let users = || self.catalog.grantees.get(&self.variables.user.id)?.compute_group.as_deref();
        self.variables.compute_group.as_deref().or_else(users).unwrap_or(DEFAULT_GROUP)
    }

    pub(crate) fn backends(&self) -> Result<Backends> {
        self.backends_of(self.compute_group())
    }

    pub(crate) fn backends_of(&self, group: &str) -> Result<Backends> {
        if group != DEFAULT_GROUP {
            self.rights().require(Privileges::USAGE, &Scope::ComputeGroup(group.to_owned()))?;
        }
        let count = self.catalog.workers.values().filter(|worker| worker.compute_group == group).count();
        let remote = (count > 0 && self.core.settings().allows_backend_processes())
            .then(|| RemoteBackends { group: group.to_owned(), count });
        let here = match self.core.backends.in_group(group) {
            // For the work that stays on the coordinator.
            Err(_) if remote.is_some() => self.core.backends.in_group(DEFAULT_GROUP),
            here => here,
        };
        Ok(Backends { remote, ..here? })
    }

    /// For a write that the session's timeouts limit, and that KILL can stop.
    pub(crate) fn write_deadline(&self) -> Deadline {
        self.variables.write_deadline(&self.cancel)
    }

    pub(crate) fn dialect<'a>(&'a self, database: Option<&'a str>) -> Dialect<'a> {
        Dialect { state: &self.state, env: self.env, session: &self.variables, database }
    }

    /// Compiles an expression over columns with lower-case names, without the optimizer.
    pub(crate) fn expression(
        &self,
        expr: ast::Expr,
        schema: &Schema,
        role: Role,
    ) -> Result<(Arc<dyn PhysicalExpr>, ColumnType)> {
        let state = if self.is_embedded { &*self.state } else { &self.core.state };
        let (env, database) = (self.env, self.database.as_deref());
        Dialect { state, env, session: &self.variables, database }.expression(expr, schema, role)
    }

    /// For a plan that has skipped the optimizer.
    pub(crate) fn task_context(&self) -> Arc<TaskContext> {
        if self.is_embedded { self.state.task_ctx() } else { self.core.task_context() }
    }

    /// Evaluates an expression that refers to no column, as an array of one value.
    pub(crate) fn constant(
        &self,
        expr: ast::Expr,
        role: Role,
    ) -> Result<(datafusion::arrow::array::ArrayRef, ColumnType)> {
        let (expr, of) = self.expression(expr, &Schema::empty(), role)?;
        let value = expr
            .evaluate(&quayside_storage::batch(Vec::new(), 1)?)
            .and_then(|value| value.into_array(1))
            .lift()?;
        Ok((quayside_types::convert::canonical(&value, &of, self.env.casting())?, of))
    }
}

pub(crate) fn no_database() -> quayside_types::Error {
    error!(NoDatabase, "No database selected: run USE, or write the table as database.table")
}
