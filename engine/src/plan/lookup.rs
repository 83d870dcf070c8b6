//! Answers a query for one key of a Unique table without DataFusion, whose planning would be nearly all its time.
//!
//! It takes `SELECT columns FROM table WHERE key = literal AND ...` and nothing more. Any other query, and any that
//! would fail, is left to the planner.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, Expr, Ident, Query, SelectItem, SetExpr, TableFactor, TableWithJoins,
    WildcardAdditionalOptions,
};
use futures::{StreamExt, stream};
use quayside_catalog::{Column, Table, TableDef};
use quayside_sql::build;
use quayside_storage::{Router, from_memory};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, KeyModel, Privileges, Result, Scope, parse};

use super::planner::Planner;
use crate::backend::blocking;
use crate::core::Core;
use crate::output::{Heading, Rows, with_schema};

pub(crate) struct Lookup {
    table: Arc<Table>,
    /// One value for each key column.
    key: Vec<ArrayRef>,
    columns: Vec<Column>,
    headings: Vec<Heading>,
}

/// The select list, table and condition of a query that has no other clause.
fn clauses(query: &Query) -> Option<(Vec<SelectItem>, TableWithJoins, Expr)> {
    static BARE: LazyLock<Option<Box<Query>>> =
        LazyLock::new(|| build::select(Vec::new(), Vec::new(), None).ok());
    // These tests only save copying most other queries.
    let is_plain =
        |item: &SelectItem| matches!(item, SelectItem::Wildcard(_)) || column_and_heading(item).is_some();
    let SetExpr::Select(select) = &*query.body else { return None };
    if query.with.is_some() || select.selection.is_none() || !select.projection.iter().all(is_plain) {
        return None;
    }
    let mut rest = query.clone();
    let SetExpr::Select(select) = &mut *rest.body else { return None };
    let (items, from) = (std::mem::take(&mut select.projection), select.from.pop()?);
    let condition = select.selection.take()?;
    (rest == **BARE.as_ref()?).then_some((items, from, condition))
}

fn column_and_heading(item: &SelectItem) -> Option<(&Ident, &Ident)> {
    match item {
        SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some((name, name)),
        SelectItem::ExprWithAlias { expr: Expr::Identifier(name), alias } => Some((name, alias)),
        _ => None,
    }
}

fn column_named<'a>(def: &'a TableDef, name: &Ident) -> Option<&'a Column> {
    // These mean a variable and a function, even where a column has the name.
    let is_other = name.value.starts_with('@') || name.value.eq_ignore_ascii_case("current_user");
    def.visible_columns().find(|column| !is_other && column.is_named(&name.value))
}

/// A literal that is written just as the column prints it, so that no conversion or rounding can be at issue.
fn exact_value(literal: &Expr, of: &ColumnType) -> Option<ArrayRef> {
    let exactly = |text: &str, of: &ColumnType| {
        let value = parse::literal(Some(text), of).ok()?;
        let printed = Formatter::new(&value, of).ok()?.text(0)?;
        (printed == text).then_some(value)
    };
    let (text, is_fitting) = match literal {
        // The Postgres port binds a parameter so.
        Expr::Cast { kind: CastKind::Cast, expr, data_type, format: None, .. } => {
            let (text, given) =
                (build::literal_text(expr)?, quayside_sql::parse_type(&data_type.to_string()).ok()?);
            let is_fitting =
                given.is_integer() && of.is_integer() || given == ColumnType::Date && given == *of;
            exactly(&text, &given).map(|_| (text, is_fitting))?
        }
        Expr::Value(value) if value.value.clone().into_string().is_some() => {
            (build::literal_text(literal)?, of.is_text() || of.is_temporal())
        }
        _ => (build::literal_number(literal)?, of.is_integer()),
    };
    exactly(&text, of).filter(|_| is_fitting)
}

/// One value for each key column, if the condition gives them and says no more.
pub(crate) fn key_of(def: &TableDef, condition: &Expr) -> Option<Vec<ArrayRef>> {
    let (mut key, mut conditions) = (vec![None; def.key_count()], vec![condition]);
    while let Some(condition) = conditions.pop() {
        match condition {
            Expr::Nested(inner) => conditions.push(inner),
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => conditions.extend([&**left, &**right]),
            Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
                if let Expr::Identifier(name) = &**left =>
            {
                let column = column_named(def, name)?;
                let value = key.get_mut(def.find(&column.name)?).filter(|value| value.is_none())?;
                *value = Some(exact_value(right, &column.column_type)?);
            }
            _ => return None,
        }
    }
    key.into_iter().collect()
}

impl Lookup {
    pub(crate) fn of(planner: &Planner, query: &Query) -> Option<Self> {
        // A REPEATABLE READ transaction must note what it reads.
        if planner.repeatable_transaction().is_some() || planner.variables.flag("show_hidden_columns") {
            return None;
        }
        let (items, mut from, condition) = clauses(query)?;
        let TableFactor::Table { name, .. } = &mut from.relation else { return None };
        let parts = std::mem::take(&mut name.0);
        let parts: Vec<&str> =
            parts.iter().map(|part| Some(part.as_ident()?.value.as_str())).collect::<Option<_>>()?;
        let (database, name) = match parts[..] {
            _ if from != build::table(&[], None, &[]) => return None,
            [name] if !name.eq_ignore_ascii_case("dual") => (planner.database.as_deref()?, name),
            [database, name] => (database, name),
            _ => return None,
        };
        planner.rights().require(Privileges::SELECT, &Scope::table(database, name)).ok()?;
        let table =
            planner.catalog.table(database, name).ok().filter(|table| table.def.model == KeyModel::Unique)?;
        let (def, mut chosen) = (&table.def, Vec::new());
        for item in &items {
            match item {
                SelectItem::Wildcard(options) if *options == WildcardAdditionalOptions::default() => {
                    chosen.extend(def.visible_columns().map(|column| (column, &column.name)));
                }
                item => {
                    let (name, heading) = column_and_heading(item)?;
                    chosen.push((column_named(def, name)?, &heading.value));
                }
            }
        }
        let heading = |(column, name): &(&Column, &String)| Heading {
            name: (*name).clone(),
            column_type: ColumnType::of_field(&column.column_type.field("", true)),
        };
        Some(Self {
            key: key_of(def, &condition)?,
            headings: chosen.iter().map(heading).collect(),
            columns: chosen.iter().map(|(column, _)| Column::clone(column)).collect(),
            table: Arc::clone(table),
        })
    }

    pub(crate) async fn run(self, planner: &Planner) -> Result<Rows> {
        let Self { table, key, columns, headings } = self;
        let row = row_of_key(&planner.core, planner.with_own_writes(&table).await?, key, columns).await?;
        let row = row.map(|row| with_schema(&Heading::schema(&headings), row, 1));
        Ok(Rows { headings, batches: stream::iter(row).boxed() })
    }
}

/// `columns` of the row that a Unique table has for a key.
pub(crate) async fn row_of_key(
    core: &Core,
    table: Arc<Table>,
    key: Vec<ArrayRef>,
    columns: Vec<Column>,
) -> Result<Option<Vec<ArrayRef>>> {
    let storage = Arc::clone(&core.storage);
    let read = move || {
        let partitions = table.choose_partitions(&[])?;
        let router = Router::new(Arc::clone(&table.def), &partitions, &[], false, false)?;
        let Some(tablet) = router.route(&key, 1)?[0] else { return Ok(None) };
        let rowsets = &partitions[tablet.destination()].tablets[tablet.bucket()];
        Ok(storage.visible_row(&table.def, rowsets, &key, &columns)?.map(|row| row.into_parts().1))
    };
    match from_memory(&read) {
        Some(row) => Ok(row),
        None => blocking(read).await,
    }
}
