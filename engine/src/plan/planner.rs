//! Finds what the names in a statement mean, and plans its queries.

mod views;

use std::collections::{HashMap, HashSet};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::Query;
use futures::FutureExt;
use futures::future::BoxFuture;
use quayside_catalog::{Table, View};
use quayside_dialect::{Planned, Relation};
use quayside_functions::Lift;
use quayside_types::{ColumnType, ErrorKind, Privileges, Properties, Result, Scope, bail, error};

use super::join_order;
use crate::context::{Context, no_database};
use crate::core::Core;
use crate::rights::{Rights, is_system_database};
use crate::scan::function;
use crate::scan::function::{FunctionCall, FunctionInputs};
use crate::scan::reads::ReadLog;
use crate::scan::tablets::{NamedTables, TablePart, TabletTable};
use crate::scan::view_barrier::unseal_views;
use crate::txn::TxnManager;
use crate::txn::conflicts::Reads;
use crate::txn::history::LoadTracker;
use crate::txn::transaction::Transaction;
use crate::variables::Variables;

/// What an embedding program's own `SessionContext` calls Quayside's catalog.
pub(crate) const CATALOG: &str = "quayside";

/// The tables of `information_schema` and `mysql`, which show every layer of the engine.
#[async_trait]
pub(crate) trait SystemTables: Send + Sync {
    async fn table(&self, planner: &Planner, database: &str, name: &str) -> Result<Arc<dyn TableProvider>>;

    /// `jobs()`, `tasks()` or `mv_infos()`.
    async fn function(
        &self,
        planner: &Planner,
        name: &str,
        properties: Properties,
    ) -> Result<Arc<dyn TableProvider>>;
}

/// A statement's [`Context`], with the tables that it can name.
#[derive(Clone)]
pub(crate) struct Planner {
    pub(crate) context: Context,
    pub(crate) txns: Arc<TxnManager>,
    /// `None` in a job, which runs no query.
    pub(crate) system_tables: Option<Arc<dyn SystemTables>>,
    /// Tables that only this statement sees, by the name that it uses for them.
    pub(crate) overrides: HashMap<String, Arc<dyn TableProvider>>,
    /// The snapshot of the one table that a connector's scan reads.
    pub(crate) held: Option<Arc<Table>>,
    pub(crate) function_inputs: FunctionInputs,
    /// The open transaction that the statement's writes join.
    pub(crate) transaction: Option<Arc<Transaction>>,
    /// The open transaction whose writes the statement sees, even if it commits by itself.
    pub(crate) reads_in: Option<Arc<Transaction>>,
}

impl Deref for Planner {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl DerefMut for Planner {
    fn deref_mut(&mut self) -> &mut Context {
        &mut self.context
    }
}

impl Planner {
    pub(crate) fn new(txns: &Arc<TxnManager>, variables: Variables) -> Self {
        Self::on_state(txns, None, variables)
    }

    /// A planner that also sees the tables and functions of an embedding program's `state`.
    pub(crate) fn on_state(
        txns: &Arc<TxnManager>,
        state: Option<SessionState>,
        variables: Variables,
    ) -> Self {
        let is_embedded = state.is_some();
        let state = |core: &Core| {
            let mut state = state.unwrap_or_else(|| core.state.clone());
            state.config_mut().set_extension(Arc::new(ReadLog::default()));
            state.config_mut().set_extension(Arc::new(NamedTables::default()));
            state
        };
        Self {
            context: Context { is_embedded, ..Context::new(&txns.core, state, variables) },
            txns: Arc::clone(txns),
            system_tables: None,
            overrides: HashMap::new(),
            held: None,
            function_inputs: FunctionInputs::default(),
            transaction: None,
            reads_in: None,
        }
    }

    /// Gives the statement an entry in the history of loads.
    pub(crate) fn track(&self, method: &str, database: &Option<String>) -> Result<Arc<LoadTracker>> {
        Ok(self.txns.track(method, &self.variables.user, self.database(database)?))
    }

    /// Takes a new snapshot of the catalog, as far as the transaction's isolation allows.
    pub(crate) fn refresh(&mut self) {
        let now = self.core.catalog.state().seen_by(self.catalog.viewer);
        self.catalog =
            self.repeatable_transaction().map_or(Arc::clone(&now), |open| open.repeatable_state(&now));
    }

    /// The open transaction, if it is REPEATABLE READ.
    pub(crate) fn repeatable_transaction(&self) -> Option<&Arc<Transaction>> {
        self.reads_in.as_ref().filter(|_| self.variables.reads_repeatably())
    }

    /// A table of the snapshot, as the open transaction has changed it.
    pub(crate) async fn with_own_writes(&self, table: &Arc<Table>) -> Result<Arc<Table>> {
        match &self.reads_in {
            Some(open) => open.with_own_writes(&self.txns, &self.catalog, table).await,
            None => Ok(Arc::clone(table)),
        }
    }

    /// The scans of the physical plans that it has made since the last call.
    pub(crate) fn take_reads(&self) -> Option<Reads> {
        let scans = std::mem::take(&mut *self.state.if_used()?.config().get_extension::<ReadLog>()?.0.lock());
        (!scans.is_empty()).then(|| Reads { snapshot: Arc::clone(&self.catalog), scans })
    }

    /// Inside a view, it is the definer's privileges that count.
    fn rights_in(&self, views: &[&View]) -> Rights<'_> {
        views.last().map_or(self.rights(), |view| Rights::of(&self.catalog, view.definer))
    }

    pub(crate) async fn query(&self, query: Box<Query>) -> Result<Planned> {
        self.query_in(query, self.database.as_deref(), &[]).await
    }

    /// `views` are those being expanded, outermost first.
    fn query_in<'a>(
        &'a self,
        query: Box<Query>,
        database: Option<&'a str>,
        views: &'a [&'a View],
    ) -> BoxFuture<'a, Result<Planned>> {
        async move {
            let dialect = self.dialect(database);
            let (query, relations) = dialect.rewrite(query)?;
            if let Some(named) = self.state.config().get_extension::<NamedTables>() {
                named.0.fetch_add(relations.len(), std::sync::atomic::Ordering::Relaxed);
            }
            let (mut tables, mut keys) = (Vec::new(), HashSet::new());
            for (key, relation) in relations {
                if !keys.insert(key.clone()) {
                    continue;
                }
                let table = match relation {
                    Relation::Named { parts, partitions, tablets, hidden } => {
                        self.named(
                            &parts,
                            TablePart { partitions: &partitions, tablets: &tablets, hidden: &hidden },
                            database,
                            views,
                        )
                        .await
                    }
                    Relation::Function { name, properties } => {
                        let call = FunctionCall {
                            name,
                            properties,
                            has_wildcard: query.has_wildcard,
                            read_as_bytes: &query.read_as_bytes,
                        };
                        Ok(self.function(call, views).await?)
                    }
                };
                tables.push((key, table));
            }
            dialect.plan(query, tables)
        }
        .boxed()
    }

    pub(crate) async fn function(
        &self,
        mut call: FunctionCall<'_>,
        views: &[&View],
    ) -> Result<Arc<dyn TableProvider>> {
        if ["jobs", "tasks", "mv_infos"].contains(&call.name.as_str()) {
            let tables = self
                .system_tables
                .as_ref()
                .ok_or_else(|| error!(Unsupported, "{}() cannot be read here", call.name))?;
            return tables.function(self, &call.name, call.properties).await;
        }
        if !call.name.eq_ignore_ascii_case("numbers") {
            let mut inputs = self.function_inputs.clone();
            inputs.streamed.take_if(|_| !views.is_empty());
            return function::files(self, self.rights_in(views), call, &inputs).await;
        }
        let count = call.properties.take_number::<u64>("number")?;
        let count = count.ok_or_else(|| error!(Invalid, "NUMBERS() needs the property number"))?;
        let value = call.properties.take_number::<i64>("const_value")?;
        let value = value.map_or("value".to_owned(), |value| format!("CAST({value} AS BIGINT)"));
        call.properties.refuse_rest("NUMBERS()")?;
        let query =
            quayside_sql::parse_stored_query(&format!("SELECT {value} AS number FROM range({count})"))?;
        Ok(Arc::new(ViewTable::new(self.query_in(query, None, &[]).await?.plan, None)))
    }

    pub(crate) async fn system_table(&self, database: &str, name: &str) -> Result<Arc<dyn TableProvider>> {
        let tables = self.system_tables.as_ref();
        tables
            .ok_or_else(|| error!(Unsupported, "{database} cannot be read here"))?
            .table(self, database, name)
            .await
    }

    async fn named(
        &self,
        parts: &[String],
        part: TablePart<'_>,
        database: Option<&str>,
        views: &[&View],
    ) -> Result<Arc<dyn TableProvider>> {
        let (ours, reference) = match parts {
            [name]
                if views.is_empty()
                    && let Some(table) = self.overrides.get(name) =>
            {
                return Ok(Arc::clone(table));
            }
            [name] => (database.map(|database| (database, name)), TableReference::bare(name.as_str())),
            [database, name] => {
                (Some((database.as_str(), name)), TableReference::partial(database.as_str(), name.as_str()))
            }
            [catalog, database, name] => (
                matches!(catalog.as_str(), "internal" | CATALOG).then_some((database.as_str(), name)),
                TableReference::full(catalog.as_str(), database.as_str(), name.as_str()),
            ),
            _ => bail!(Invalid, "'{}' has too many parts for a table's name", parts.join(".")),
        };
        match ours {
            Some((database, name)) if is_system_database(database) => {
                return self.system_table(database, name).await;
            }
            Some((database, name)) => {
                self.rights_in(views).require(Privileges::SELECT, &Scope::table(database, name))?
            }
            None => {}
        }
        let show_hidden = views.is_empty() && self.variables.flag("show_hidden_columns");
        if let Some(table) = &self.held {
            return Ok(Arc::new(TabletTable::for_query(&self.core, table, part, show_hidden)?));
        }
        // A reader must not be able to put a table of their own into another's view.
        let viewer = self.catalog.viewer.filter(|_| views.iter().all(|view| view.owner.is_some()));
        let catalog = Arc::clone(&self.catalog).seen_by(viewer);
        let missing = match ours
            .map(|(database, name)| (catalog.view(database, name), catalog.table(database, name)))
        {
            Some((Some(view), _)) if part.partitions.is_empty() && part.tablets.is_empty() => {
                return self.view(view, views).await;
            }
            Some((_, Ok(table))) => {
                let table = &self.with_own_writes(table).await?;
                return Ok(Arc::new(TabletTable::for_query(&self.core, table, part, show_hidden)?));
            }
            Some((_, Err(error))) => error,
            None if parts.len() == 1 => no_database(),
            None => error!(UnknownTable, "Table [{reference}] does not exist"),
        };
        match self.state.schema_for_ref(reference.clone()) {
            Ok(schema) if missing.kind() != ErrorKind::Invalid || parts.len() == 1 => {
                schema.table(reference.table()).await.lift()?.ok_or(missing)
            }
            _ => Err(missing),
        }
    }

    /// Where DataFusion settles on another type than it first gave, the heading follows it.
    pub(crate) async fn physical(&self, planned: &mut Planned) -> Result<Arc<dyn ExecutionPlan>> {
        let logical = join_order::optimize(&planned.plan, &self.state).await.lift()?;
        let physical = self.state.query_planner().create_physical_plan(&logical, &*self.state).await;
        let physical = physical.and_then(unseal_views).lift()?;
        for (heading, field) in planned.headings.iter_mut().zip(physical.schema().fields()) {
            let actual = ColumnType::of_arrow(field.data_type());
            if actual.arrow() != heading.column_type.arrow() {
                heading.column_type = actual;
            }
        }
        Ok(physical)
    }
}
