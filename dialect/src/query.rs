//! Plans a query in two steps, between which the caller finds the tables that it names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::context::SQLOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableSource};
use datafusion::sql::sqlparser::ast::{self, Query, VisitMut};
use quayside_functions::{self as functions, Lift};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, Zone};

use crate::ambiguity::Qualified;
use crate::expansion;
use crate::names::{Names, headings};
use crate::provider::Provider;
use crate::rewrite::{Relation, Rewriter};
use crate::typing::Typing;
use crate::{Dialect, aliases, hidden, lambdas, outer_tables, plans, using};

/// The key of a result's time zone in its schema's metadata.
const ZONE: &str = "quayside.zone";

/// A query in the syntax that DataFusion reads.
pub struct Rewritten {
    query: Box<Query>,
    names: Names,
    /// The headings of its select list, as [`headings`] gives them.
    written: Vec<Option<(String, bool)>>,
    merges_keys: bool,
    pub has_wildcard: bool,
    /// The columns that nothing needs as text.
    pub read_as_bytes: HashSet<String>,
}

pub struct Planned {
    pub plan: LogicalPlan,
    pub headings: Vec<Heading>,
    /// Names fit for the columns of a view or table: an expression's text is not one.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Heading {
    pub name: String,
    pub column_type: ColumnType,
}

impl Heading {
    pub fn text(names: &[&str]) -> Vec<Self> {
        names.iter().map(|name| Self { name: (*name).to_owned(), column_type: ColumnType::String }).collect()
    }

    pub fn schema(headings: &[Self]) -> SchemaRef {
        Arc::new(Schema::new(
            headings.iter().map(|heading| heading.column_type.field(&heading.name, true)).collect::<Vec<_>>(),
        ))
    }

    /// The batch with a note of the zone that its TIMESTAMPTZ values print in.
    pub fn in_zone(mut batch: RecordBatch, zone: Zone) -> RecordBatch {
        batch.schema_metadata_mut().insert(ZONE.to_owned(), zone.to_string());
        batch
    }

    pub fn formatters<'a>(headings: &[Self], batch: &'a RecordBatch) -> Result<Vec<Formatter<'a>>> {
        let zone = batch.schema_ref().metadata().get(ZONE).map_or(Ok(Zone::UTC), |name| Zone::parse(name))?;
        batch
            .columns()
            .iter()
            .zip(headings)
            .map(|(values, heading)| Formatter::in_zone(values, &heading.column_type, zone))
            .collect()
    }
}

impl Dialect<'_> {
    /// Also gives what the query reads, each with the key under which [`Self::plan`] wants its table.
    pub fn rewrite(&self, mut query: Box<Query>) -> Result<(Rewritten, Vec<(String, Relation)>)> {
        let (written, read_as_bytes) = (headings(&query), functions::names_read_as_bytes([&*query]));
        let provider = Provider::new(self.state, self.env);
        quayside_sql::build::edit_expressions(&mut query, &mut lambdas::rename);
        if self.session.variable("show_hidden_columns").ok().as_deref() != Some("true") {
            hidden::expose(&mut query);
        }
        aliases::resolve(&mut query, &|name| provider.is_aggregate(name))?;
        let mut rewriter = Rewriter::new(self.session, self.database, &provider);
        rewriter.names.find_qualifiers(&query, self.database);
        query.visit(&mut rewriter).break_value().map_or(Ok(()), Err)?;
        outer_tables::mark(&mut query);
        let Rewriter { relations, names, has_wildcard, merges_keys, .. } = rewriter;
        Ok((Rewritten { query, names, written, merges_keys, has_wildcard, read_as_bytes }, relations))
    }

    /// A failed look-up among `tables` counts only if the name turns out not to be from a WITH clause.
    pub fn plan(
        &self,
        query: Rewritten,
        tables: Vec<(String, Result<Arc<dyn TableProvider>>)>,
    ) -> Result<Planned> {
        let Rewritten { mut query, mut names, written, merges_keys, .. } = query;
        let mut provider = Provider::new(self.state, self.env);
        for (key, table) in tables {
            let folded = table.and_then(|table| fold_names(&key, table, &mut names.spellings));
            provider.tables.insert(key, folded);
        }
        expansion::check(&query, &provider)?;
        if merges_keys {
            using::rewrite(&mut query, &provider)?;
        }
        let mut qualified = Qualified::of(&query);
        for view in provider.tables.values().flatten().filter_map(|table| table.get_logical_plan()) {
            qualified.add_view(&view).lift()?;
        }
        let plan = crate::grouped_aliases::plan(query, |query| {
            provider.planner().sql_statement_to_plan(ast::Statement::Query(query))
        })
        .lift()?;
        SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)
            .lift()?;
        let plan = Typing::new(self.env, qualified).plan(plan).and_then(without_sort_keys).lift()?;

        // Items before the first wildcard and after the last are known by position.
        let count = plan.schema().fields().len();
        let leading = written.iter().map_while(Option::as_ref).enumerate();
        let mut by_position: HashMap<usize, &(String, bool)> =
            (0..count).rev().zip(written.iter().rev().map_while(Option::as_ref)).collect();
        by_position.extend(leading);
        let (mut headings, mut column_names) = (Vec::new(), Vec::new());
        for (index, field) in plan.schema().fields().iter().enumerate() {
            let declared = names.spellings.get(field.name()).unwrap_or(field.name());
            let (heading, is_name) =
                by_position.get(&index).map_or((declared, true), |(heading, is_name)| (heading, *is_name));
            column_names.push(if is_name { heading } else { declared }.clone());
            headings.push(Heading { name: heading.clone(), column_type: ColumnType::of_field(field) });
        }
        Ok(Planned { plan, headings, names: column_names })
    }
}

fn without_sort_keys(plan: LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
    let mut visible = plans::columns(plan.schema());
    visible.retain(|column| !column.qualified_name().1.starts_with(aliases::SORT_KEY));
    if visible.len() == plan.schema().fields().len() { Ok(plan) } else { plans::project(plan, visible) }
}

pub fn renamed(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Result<LogicalPlan> {
    let columns: Vec<Expr> = plan
        .schema()
        .iter()
        .zip(names)
        .map(|(column, name)| Expr::Column(Column::from(column)).alias(name))
        .collect();
    // The builder would search the schema for each column, which on a wide table is much of a short query.
    Projection::try_new(columns, plan.into()).map(LogicalPlan::Projection).lift()
}

/// The table with lower-case column names. How they were spelt goes into `spellings`.
fn fold_names(
    name: &str,
    table: Arc<dyn TableProvider>,
    spellings: &mut HashMap<String, String>,
) -> Result<Arc<dyn TableSource>> {
    let schema = table.schema();
    let names = || schema.fields().iter().map(|field| field.name());
    if names().all(|name| *name == name.to_lowercase()) {
        return Ok(provider_as_source(table));
    }
    spellings.extend(names().map(|name| (name.to_lowercase(), name.clone())));
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(table), None)
        .and_then(LogicalPlanBuilder::build)
        .lift()?;
    let folded = renamed(scan, names().map(|name| name.to_lowercase()))?;
    Ok(provider_as_source(Arc::new(ViewTable::new(folded, None))))
}
