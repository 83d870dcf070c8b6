//! Reads by tablet, as Doris's connectors make them: one request plans a query, and many others each scan some of
//! its tablets. The plan that travels between them is a signed token, and all scans read the plan's snapshot.

use std::collections::HashSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use quayside_catalog::Table;
use quayside_functions::Lift;
use quayside_sql::Unparsed;
use quayside_sql::ast::Statement;
use quayside_types::{Result, TabletId, bail, error};
use quayside_watch::Watch;
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::deadline::Deadline;
use crate::operator::{self, Plan};
use crate::output::{Outcome, Rows};
use crate::scan::tablet_scan::TabletScanExec;
use crate::scan::tablets::TabletTable;
use crate::wire::{from_json, to_json};

const SIGNATURE_BYTES: usize = 32;

pub struct TabletPlan {
    /// For [`Session::scan_tablets`], by the same user.
    pub token: String,
    /// The id and version of each tablet that may hold a row of the result.
    pub tablets: Vec<(i64, i64)>,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    snapshot: u64,
    user: i64,
    database: String,
    query: String,
}

/// The one table of a query whose result is that of its tablets put together.
fn only_table(plan: &LogicalPlan) -> Result<Option<Arc<dyn TableProvider>>> {
    let (mut tables, mut is_row_by_row) = (Vec::new(), true);
    let visit = |step: &LogicalPlan| {
        match step {
            LogicalPlan::TableScan(scan) => tables.push(source_as_provider(&scan.source)?),
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {}
            _ => is_row_by_row = false,
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(visit).lift()?;
    Ok(tables.pop().filter(|_| is_row_by_row && tables.is_empty()))
}

fn tablets_read(table: &Table, plan: &Plan) -> Result<Vec<(i64, i64)>> {
    let mut rowsets = HashSet::new();
    let visit = |step: &Plan| {
        rowsets
            .extend(operator::find::<TabletScanExec>(step).into_iter().flat_map(|scan| scan.rowsets_read()));
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(visit).lift()?;
    let mut tablets = Vec::new();
    for partition in table.live_partitions() {
        for (bucket, tablet) in partition.tablets.iter().enumerate() {
            if tablet.iter().any(|rowset| rowsets.contains(&rowset.id)) {
                tablets.push((partition.tablet_id(bucket).0, partition.version));
            }
        }
    }
    Ok(tablets)
}

impl Session {
    fn one_statement(&self, text: &str) -> Result<Unparsed> {
        let statements = <[_; 1]>::try_from(self.split(text)?);
        statements.map(|[only]| only).map_err(|_| error!(Invalid, "a query plan is for exactly one SELECT"))
    }

    /// Plans `query`, which may only filter and project the rows of this table.
    pub fn plan_tablets<'a>(
        &'a mut self,
        database: &'a str,
        table: &'a str,
        query: &'a str,
    ) -> BoxFuture<'a, Result<TabletPlan>> {
        let core = Arc::clone(&self.services.core);
        let watch = Watch::new(core.closing.child_token(), core.settings().mem_limit);
        Box::pin(watch.over(async move {
            core.catalog.check_current().await?;
            self.use_database(database)?;
            let planner = self.planner();
            let refusal = error!(
                Invalid,
                "a query plan is for a SELECT of {database}.{table} alone, with at most a WHERE"
            );
            let Statement::Query(parsed) = self.one_statement(query)?.parse()? else { return Err(refusal) };
            let deadline = Deadline::of_query(self.variables.query_timeout(), &core.closing);
            let mut planned = deadline.limit(planner.query(parsed)).await?;
            let source = only_table(&planned.plan)?;
            let read = source.as_ref().and_then(|source| source.downcast_ref::<TabletTable>());
            let is_named = |read: &Arc<Table>| {
                read.name == table && planner.catalog.database_name(read.database) == database
            };
            let read = read.map(|read| Arc::clone(&read.table)).filter(is_named).ok_or(refusal)?;
            let tablets = tablets_read(&read, &deadline.limit(planner.physical(&mut planned)).await?)?;
            let user = self.user().id;
            let snapshot = core.snapshots.hold(user, read, core.clock.now());
            let claims =
                to_json(&Claims { snapshot, user, database: database.to_owned(), query: query.to_owned() })?;
            let signature = hmac::sign(&core.snapshots.key, &claims);
            Ok(TabletPlan { token: BASE64_STANDARD.encode([signature.as_ref(), &claims].concat()), tablets })
        }))
    }

    /// The rows that a plan gives from some of its tablets. The user must still be allowed to read the table.
    pub async fn scan_tablets(&mut self, token: &str, tablets: &[i64]) -> Result<Rows> {
        let (core, token) =
            (Arc::clone(&self.services.core), BASE64_STANDARD.decode(token).unwrap_or_default());
        let Some((_, claims)) = (token.split_at_checked(SIGNATURE_BYTES))
            .filter(|(signature, claims)| hmac::verify(&core.snapshots.key, claims, signature).is_ok())
        else {
            bail!(
                Invalid,
                "the query plan was altered, or is from before the server's start: start the read again"
            )
        };
        let Claims { snapshot, user, database, query } = from_json(claims)?;
        if user != self.user().id {
            bail!(AccessDenied, "Access denied: the query plan was made for another user");
        }
        let mut table = Table::clone(&*core.snapshots.get(snapshot, core.clock.now())?);
        let mut wanted = HashSet::<_>::from_iter(tablets.iter().copied().map(TabletId));
        for partition in table.partitions.iter_mut().map(Arc::make_mut) {
            for bucket in 0..partition.tablets.len() {
                if !wanted.remove(&partition.tablet_id(bucket)) {
                    partition.tablets[bucket].clear();
                }
            }
        }
        if let Some(unknown) = wanted.into_iter().min() {
            bail!(Invalid, "table {} has no tablet {unknown}", table.name);
        }
        self.use_database(&database)?;
        let statement = self.one_statement(&query)?;
        self.held = Some(Arc::new(table));
        let outcome = self.execute(statement).await;
        self.held = None;
        match outcome? {
            Outcome::Rows(rows) => Ok(rows),
            Outcome::Done(_) => bail!(Internal, "a query plan gave no rows"),
        }
    }
}
