//! Generated columns. Every write computes them from the row's other columns, once those have their types.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::sql::sqlparser::ast::{Expr, visit_expressions};
use quayside_catalog::{Column, TableDef};
use quayside_dialect::Role;
use quayside_functions::Env;
use quayside_sql::build::call_parts;
use quayside_sql::parse_stored_expression;
use quayside_types::{Aggregation, Result, Zone, bail};

use super::mapper::{Compiled, Mapper, Source};
use super::mapping::names_in;
use crate::context::Context;
use crate::variables::Variables;

/// The lower-case names that the column's expression uses.
fn inputs(column: &Column) -> Result<HashSet<String>> {
    column
        .generated
        .as_deref()
        .map_or(Ok(HashSet::new()), |text| Ok(names_in(&parse_stored_expression(text)?)))
}

/// A generated column that `is_wanted` and that is computed from `input`, directly or through others.
pub(crate) fn user_of<'a>(
    def: &'a TableDef,
    input: &Column,
    is_wanted: impl Fn(&Column) -> bool,
) -> Result<Option<&'a Column>> {
    let mut affected = HashSet::from([input.name.to_lowercase()]);
    let mut generated = Vec::from_iter(def.columns.iter().filter(|column| column.generated.is_some()));
    generated.sort_by_key(|column| column.id);
    for column in generated {
        if !inputs(column)?.is_disjoint(&affected) {
            if is_wanted(column) {
                return Ok(Some(column));
            }
            affected.insert(column.name.to_lowercase());
        }
    }
    Ok(None)
}

/// The rules for the column at `position`, if it is generated.
pub(crate) fn check(def: &TableDef, position: usize) -> Result<()> {
    let column = &def.columns[position];
    if column.generated.is_none() {
        return Ok(());
    }
    if column.default.is_some() || column.auto_increment.is_some() {
        bail!(Invalid, "a generated column cannot have a default or AUTO_INCREMENT");
    }
    if column
        .aggregation
        .is_some_and(|how| !matches!(how, Aggregation::Replace | Aggregation::ReplaceIfNotNull))
    {
        bail!(
            Invalid,
            "a generated column of an Aggregate Key table must be a key, REPLACE or REPLACE_IF_NOT_NULL"
        );
    }
    for name in inputs(column)? {
        let input = def.find(&name).map(|at| &def.columns[at]);
        if name.starts_with('@')
            || input.is_some_and(|input| {
                input.auto_increment.is_some() || input.generated.is_some() && input.id >= column.id
            })
        {
            bail!(
                Invalid,
                "a generated column cannot use {name}: it is a variable, AUTO_INCREMENT, or not generated before it"
            );
        }
    }
    Ok(())
}

/// The expressions over the table's columns, in the order of their declaration.
pub(crate) fn steps(context: &Context, def: &TableDef, strict: bool) -> Result<Vec<Compiled>> {
    let mut generated =
        Vec::from_iter(def.columns.iter().filter_map(|column| Some((column, column.generated.as_ref()?))));
    if generated.is_empty() {
        return Ok(Vec::new());
    }
    generated.sort_by_key(|(column, _)| column.id);
    let fields = def.columns.iter().map(|column| column.column_type.field(column.name.to_lowercase(), true));
    let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
    // No session's settings may count, or an UPDATE could give a row another key.
    let (mut context, zone) = (context.clone(), zone_of(def)?);
    (context.variables, context.env) = (Variables::new(&context.variables.user, zone), Env::new(zone));
    let role = if strict { Role::CheckedValue } else { Role::Value };
    let step = |(column, text): (&Column, &String)| {
        let (name, written) = (format!("column({})", column.name), parse_stored_expression(text)?);
        let (expr, of) = context.expression(written, &schema, role).map_err(|error| error.about(&name))?;
        if is_volatile(&expr) || reads_clock(text)? {
            bail!(Invalid, "the generated {name} must give the same value each time");
        }
        Ok(Compiled { name, column: Some(column.name.clone()), expr, schema: Arc::clone(&schema), of })
    };
    generated.into_iter().map(step).collect()
}

pub(super) fn zone_of(def: &TableDef) -> Result<Zone> {
    def.time_zone.as_deref().map_or(Ok(Zone::UTC), Zone::parse)
}

fn reads_clock(text: &str) -> Result<bool> {
    const CLOCKS: [&str; 14] = [
        "now",
        "curdate",
        "curtime",
        "current_date",
        "current_time",
        "current_timestamp",
        "localtime",
        "localtimestamp",
        "sysdate",
        "unix_timestamp",
        "utc_date",
        "utc_time",
        "utc_timestamp",
        "connection_id",
    ];
    let found = visit_expressions(&parse_stored_expression(text)?, |part| match part {
        Expr::Function(call)
            if CLOCKS.contains(&call.name.to_string().to_lowercase().as_str())
                && call_parts(part)
                    .is_none_or(|(name, arguments)| name != "unix_timestamp" || arguments.is_empty()) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    Ok(found.is_break())
}

impl Mapper {
    /// A partial update computes the columns whose inputs it sets, and so must set all of those.
    pub(crate) fn with_generated(mut self, context: &Context) -> Result<Self> {
        let def = Arc::clone(&self.target.table.def);
        for step in steps(context, &def, self.strict)? {
            let column = &def.columns[def.position(step.column.as_deref().unwrap_or_default())?];
            let inputs = Vec::from_iter(inputs(column)?.iter().filter_map(|name| def.find(name)));
            let is_set = |at: &usize| matches!(self.sources[*at], Source::Slot(_)) || self.generates(*at);
            match (self.target.is_patch(), inputs.iter().filter(|at| is_set(at)).count()) {
                (true, 0) if !column.key => {}
                (true, set) if set < inputs.len() || self.is_sparse() => bail!(
                    Invalid,
                    "a partial update must set, in every row, all or none of the columns that the generated column {} uses",
                    column.name
                ),
                _ => self.generated.push(step),
            }
        }
        Ok(self)
    }

    pub(super) fn generates(&self, column: usize) -> bool {
        let name = &self.target.table.def.columns[column].name;
        self.generated.iter().any(|step| step.column.as_ref() == Some(name))
    }
}
