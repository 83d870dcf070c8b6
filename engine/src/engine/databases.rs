//! The catalog as a caller's own `SessionContext` sees it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, SchemaProvider, Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use quayside_functions::Lift;

use crate::methods::frame::insert_plan;
use crate::operator::Plan;
use crate::plan::planner::CATALOG;
use crate::scan::tablets::{TablePart, TabletTable};
use crate::services::Services;
use crate::session;
use crate::txn::TxnManager;
use crate::variables::Variables;

pub(crate) struct Databases {
    services: Arc<Services>,
}

impl Databases {
    pub(crate) fn new(services: &Arc<Services>) -> Self {
        Self { services: Arc::clone(services) }
    }
}

impl std::fmt::Debug for Databases {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(CATALOG)
    }
}

impl CatalogProvider for Databases {
    fn schema_names(&self) -> Vec<String> {
        self.services.core.catalog.state().live_databases().map(|database| database.name.clone()).collect()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        self.services.core.catalog.state().database(name).ok()?;
        Some(Arc::new(Database { all: Self::new(&self.services), name: name.to_owned() }))
    }
}

#[derive(Debug)]
struct Database {
    all: Databases,
    name: String,
}

#[async_trait]
impl SchemaProvider for Database {
    fn table_names(&self) -> Vec<String> {
        let catalog = self.all.services.core.catalog.state();
        let Ok(database) = catalog.database(&self.name) else { return Vec::new() };
        let tables = catalog.tables_in(database.id).map(|table| table.name.clone());
        tables.chain(catalog.views_in(database.id).map(|view| view.name.clone())).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let services = &self.all.services;
        services.core.catalog.check_current().await.lift()?;
        let catalog = services.core.catalog.state();
        if let Some(view) = catalog.view(&self.name, name) {
            let planner = session::planner(services, None, Variables::of_root(&services.core));
            return planner.view(view, &[]).await.map(Some).lift();
        }
        let Ok(table) = catalog.table(&self.name, name) else { return Ok(None) };
        let rows = TabletTable::for_query(&services.core, table, TablePart::default(), false).lift()?;
        Ok(Some(Arc::new(WritableTable { rows, txns: Arc::clone(&services.txns) })))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|known| known == name)
    }
}

/// A table that takes DataFusion's own INSERT too.
struct WritableTable {
    rows: TabletTable,
    txns: Arc<TxnManager>,
}

impl std::fmt::Debug for WritableTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.rows.fmt(f)
    }
}

#[async_trait]
impl TableProvider for WritableTable {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        self.rows.table_type()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.rows.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        self.rows.scan(session, projection, filters, limit).await
    }

    async fn insert_into(&self, _: &dyn Session, input: Plan, operation: InsertOp) -> Result<Plan> {
        insert_plan(&self.txns, &self.rows.table, input, operation).lift()
    }
}
