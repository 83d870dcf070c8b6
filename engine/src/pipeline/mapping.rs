//! Works out which field or expression feeds each column, from a load's column list.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::sql::sqlparser::ast::{Expr, Visit, visit_expressions};
use quayside_catalog::{Column, DELETE_SIGN, SEQUENCE, Table, TableDef};
use quayside_dialect::Role;
use quayside_functions::{Env, names_read_as_bytes};
use quayside_sql::ast::Mapping;
use quayside_sql::build;
use quayside_tvf::{Field, Format, MessageField, ReadOptions, Reader, UsageRequest};
use quayside_types::{Aggregation, ColumnType, DefaultValue, KeyModel, Result, bail, format, parse};

use super::drift;
use super::mapper::{Compiled, Mapper, Source};
use super::options::{Deletion, LoadOptions, ReplayOptions, RowOptions, UpdateMode};
use super::target::Target;
use crate::context::Context;

/// The value that a row takes if it says nothing about the column. `None` is NULL.
pub(crate) fn default_text(column: &Column, env: Env) -> Option<String> {
    if column.default.is_none() && !column.nullable && column.column_type.is_sketch() {
        return Some(String::new());
    }
    let now = env.local_time();
    column.default.as_ref().map(|default| match (default, &column.column_type) {
        (DefaultValue::Literal(text), _) => text.clone(),
        (DefaultValue::CurrentDate, _) => format::datetime(now, 0)[..10].to_owned(),
        // Cut rather than rounded, so that it is never in the future.
        (DefaultValue::CurrentTimestamp(digits), ColumnType::DateTime(Some(most))) => {
            format::datetime(now, *digits.min(most))
        }
        (DefaultValue::CurrentTimestamp(digits), ColumnType::TimestampTz(most)) => {
            format::datetime(env.instant(), *digits.min(&most.unwrap_or(6))) + "Z"
        }
        (DefaultValue::CurrentTimestamp(digits), _) => format::datetime(now, *digits),
    })
}

pub(crate) fn names_in(expr: &impl Visit) -> HashSet<String> {
    let mut names = HashSet::new();
    _ = visit_expressions(expr, |part| {
        match part {
            Expr::Identifier(name) => names.extend([name.value.to_lowercase()]),
            Expr::CompoundIdentifier(parts) => {
                names.extend(parts.iter().map(|name| name.value.to_lowercase()))
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

/// The names that an expression can see. A later one hides an earlier.
#[derive(Clone, Default)]
struct Scope(Vec<(String, ColumnType)>);

impl Scope {
    fn find(&self, name: &str) -> Option<usize> {
        let name = name.to_lowercase();
        self.0.iter().rposition(|(known, _)| *known == name)
    }

    fn push(&mut self, name: &str, of: ColumnType) {
        if let Some(hidden) = self.find(name) {
            self.0[hidden].0 += &format!(" {hidden}");
        }
        self.0.push((name.to_lowercase(), of));
    }

    fn compile(
        &self,
        context: &Context,
        name: String,
        expr: Expr,
        role: Role,
    ) -> Result<(Compiled, ColumnType)> {
        let schema = Schema::new(self.0.iter().map(|(name, of)| of.field(name, true)).collect::<Vec<_>>());
        let (expr, of) = context.expression(expr, &schema, role).map_err(|error| error.about(&name))?;
        Ok((Compiled { name, column: None, expr, schema: Arc::new(schema), of: of.clone() }, of))
    }
}

/// The source of each column of `target`, given those that the load feeds.
pub(crate) fn sources(
    target: &Target,
    fed: impl Fn(&Column) -> Option<usize>,
    only_deletes: bool,
    env: Env,
) -> Result<Vec<Source>> {
    let source = |column: &Column| {
        if column.generated.is_some() {
            return parse::literal(None, &column.column_type).map(Source::Default);
        }
        if let Some(slot) = fed(column) {
            return Ok(Source::Slot(slot));
        }
        if column.key && column.auto_increment.is_none() && (target.is_patch() || only_deletes) {
            bail!(
                Invalid,
                "a partial update or delete must include every key column, and {} is missing",
                column.name
            );
        }
        if !column.nullable
            && default_text(column, env).is_none()
            && column.auto_increment.is_none()
            && !target.is_patch()
            && !only_deletes
        {
            bail!(
                Invalid,
                "Column has no default value, column={}: it is NOT NULL, so the load must include it",
                column.name
            );
        }
        parse::literal(default_text(column, env).as_deref(), &column.column_type).map(Source::Default)
    };
    target.table.def.columns.iter().map(source).collect()
}

/// Refuses a load of whole rows that does not feed the table's sequence column.
pub(crate) fn require_sequence(table: &Table, is_fed: impl Fn(&Column) -> bool) -> Result<()> {
    let def = &table.def;
    let has_own_value = |column: &Column| {
        column.generated.is_some() || matches!(column.default, Some(DefaultValue::CurrentTimestamp(_)))
    };
    let sequence = def.sequence_column().map(|at| &def.columns[at]);
    if sequence.is_some_and(|column| !is_fed(column) && !has_own_value(column)) {
        bail!(Invalid, "Table {} has sequence column, need to specify the sequence column", table.name);
    }
    Ok(())
}

pub(crate) fn refuse_generated(column: &Column, table: &str) -> Result<()> {
    if column.generated.is_some() {
        bail!(
            Invalid,
            "The value specified for generated column '{}' in table '{table}' is not allowed",
            column.name
        );
    }
    Ok(())
}

fn check_model(def: &TableDef, rows: &RowOptions, options: &LoadOptions, read: &ReadOptions) -> Result<()> {
    if !matches!(rows.deletion, Deletion::None) && def.model != KeyModel::Unique {
        bail!(Invalid, "merge_type DELETE and MERGE need a Unique Key table");
    }
    let can_be_undone = |column: &Column| column.key || column.aggregation == Some(Aggregation::Sum);
    if rows.negative && (def.model != KeyModel::Aggregate || !def.columns.iter().all(can_be_undone)) {
        bail!(Invalid, "a negative load needs an Aggregate Key table whose value columns are all SUM");
    }
    match (&rows.sequence, def.sequence_column().map(|column| &def.columns[column])) {
        (Some(_), None) => {
            bail!(Invalid, "function_column.sequence_col or ORDER BY needs a table with a sequence column")
        }
        (Some(name), Some(column)) if !column.hidden && !column.is_named(name) => {
            bail!(Invalid, "the table's sequence column is {}, not {name}", column.name)
        }
        _ => {}
    }
    if options.update_mode == UpdateMode::FlexibleColumns {
        let conflicts = [
            (read.format("") != Format::Json, "a format other than json"),
            (!rows.mappings.is_empty(), "columns"),
            (read.has_json_paths(), "jsonpaths"),
            (rows.condition.is_some(), "where"),
            (!matches!(rows.deletion, Deletion::None), "merge_type"),
            (!rows.hidden_columns.is_empty(), "hidden_columns"),
            (rows.sequence.is_some(), "function_column.sequence_col"),
        ];
        if let Some((_, option)) = conflicts.iter().find(|(given, _)| *given) {
            bail!(Invalid, "UPDATE_FLEXIBLE_COLUMNS cannot be used with {option}");
        }
    }
    Ok(())
}

/// Doris's oldest mapping functions, which stand for other expressions.
fn modernise(name: &str, expr: Expr, def: &TableDef, env: Env) -> Result<Expr> {
    let Some((function, mut arguments)) = build::call_parts(&expr) else { return Ok(expr) };
    Ok(match (function.as_str(), arguments.len()) {
        ("default_value" | "substitute", 1) => arguments.remove(0),
        ("replace_value", 1 | 2) => {
            let field = || Expr::Identifier(build::column_name(name));
            let default = || {
                def.position(name)
                    .map(|column| default_text(&def.columns[column], env).map_or(build::null(), build::text))
            };
            let new = if arguments.len() == 2 { arguments.remove(1) } else { default()? };
            build::call(
                "if",
                [
                    Expr::IsNotDistinctFrom(Box::new(field()), Box::new(build::call("__text", arguments))),
                    new,
                    field(),
                ],
            )
        }
        _ => expr,
    })
}

/// The names of a record's fields, in order, and whether the user listed them.
fn field_names(def: &TableDef, rows: &RowOptions, flexible: bool) -> Result<(Vec<String>, bool)> {
    let listed: Vec<String> =
        rows.mappings.iter().filter(|entry| entry.value.is_none()).map(|entry| entry.name.clone()).collect();
    let is_listed = !listed.is_empty();
    let mut names = listed;
    if !is_listed {
        let is_constant = |entry: &Mapping| {
            entry.value.as_ref().is_some_and(|value| {
                names_in(value).is_empty() && !value.to_string().to_lowercase().starts_with("replace_value")
            })
        };
        let is_elsewhere = |column: &&Column| {
            rows.path_columns.iter().any(|name| column.is_named(name))
                || rows.mappings.iter().any(|entry| column.is_named(&entry.name) && is_constant(entry))
        };
        names = def
            .columns
            .iter()
            .filter(|column| {
                (flexible || !column.hidden) && column.generated.is_none() && !is_elsewhere(column)
            })
            .map(|column| column.name.clone())
            .collect();
        // The Flink connector names the delete sign for any table, though only a Unique one's rows have it.
        for name in rows.hidden_columns.iter().filter(|_| def.model == KeyModel::Unique) {
            if ![DELETE_SIGN, SEQUENCE].iter().any(|known| name.eq_ignore_ascii_case(known)) {
                bail!(Invalid, "hidden_columns may name only {DELETE_SIGN} and {SEQUENCE}, not {name}");
            }
            names.push(name.clone());
        }
    }
    let mut seen = HashSet::new();
    match names.iter().chain(&rows.path_columns).find(|name| !seen.insert(name.to_lowercase())) {
        Some(name) => bail!(Invalid, "Duplicate column: {name}"),
        None => Ok((names, is_listed)),
    }
}

/// Chooses the columns whose absence from a whole load, beside an unused field, is taken for a rename.
fn usage_request(target: &Target, rows: &RowOptions, fields: &[Field], checks_renames: bool) -> UsageRequest {
    let def = &target.table.def;
    let mut request = UsageRequest { table: target.table.name.clone(), ..UsageRequest::default() };
    for (index, field) in fields.iter().enumerate().filter(|_| checks_renames) {
        let Some(column) = def.find(&field.name).map(|column| &def.columns[column]) else { continue };
        let is_needed =
            field.column_type.is_some() && (column.key || !matches!(rows.deletion, Deletion::All));
        if is_needed && !column.hidden && column.default.is_none() && column.auto_increment.is_none() {
            request.expected_in_typed.push(index);
            // JSON leaves keys out as a matter of course, so it is suspect only where NULL replaces a stored value.
            if def.model == KeyModel::Unique || column.aggregation == Some(Aggregation::Replace) {
                request.expected_in_text.push(index);
            }
        }
    }
    request
}

pub(crate) fn plan_mapping(
    context: &Context,
    target: &Arc<Target>,
    rows: &RowOptions,
    options: &LoadOptions,
    mut read: ReadOptions,
) -> Result<(Arc<Reader>, Mapper)> {
    let (def, env) = (&target.table.def, context.env);
    check_model(def, rows, options, &read)?;
    rows.check_envelope(def)?;
    drift::check(context, &target.table, rows, &read)?;
    let flexible = options.update_mode == UpdateMode::FlexibleColumns;
    let (names, fields_are_listed) = field_names(def, rows, flexible)?;
    let mut derivations = Vec::new();
    for Mapping { name, value } in &rows.mappings {
        derivations.extend(
            value
                .clone()
                .map(|value| modernise(name, value, def, env))
                .transpose()?
                .map(|value| (name.as_str(), value)),
        );
    }
    if let Some(field) = rows.sequence.as_ref().filter(|_| def.find(SEQUENCE).is_some()) {
        derivations.push((SEQUENCE, Expr::Identifier(build::column_name(field))));
    }
    if !options.strict {
        read.be_lenient();
    }
    let conversion = parse::Options {
        zone: options.zone,
        empty_is_null: true,
        cut_text: !options.strict,
        exact: rows.exact_values && options.strict,
        members_by_name: true,
    };
    let (fields, path_fields) = typed_fields(def, rows, &names, &derivations, &read, env)?;
    let checks_renames = options.strict && read.unknown_fields.is_none();
    let reader = Reader {
        usage_request: (!fields_are_listed).then(|| usage_request(target, rows, &fields, checks_renames)),
        path_fields,
        fields_are_listed,
        needs_a_match: true,
        row_width: target.table.def.columns.len(),
        ..Reader::new(read, fields, conversion)
    };

    let mut scope = Scope::default();
    for field in reader.fields.iter().chain(&reader.path_fields) {
        scope.push(&field.name, field.column_type.clone().unwrap_or(ColumnType::Null));
    }
    let condition = |scope: &Scope, name: &str, expr: Option<&Expr>| {
        expr.map(|expr| {
            scope
                .compile(context, name.to_owned(), expr.clone(), Role::Condition)
                .map(|(compiled, _)| compiled)
        })
        .transpose()
    };
    let preceding_filter = condition(&scope, "PRECEDING FILTER", rows.preceding_filter.as_ref())?;
    let mut derived = Vec::new();
    for (name, value) in derivations {
        let role = if options.strict { Role::CheckedValue } else { Role::Value };
        let (compiled, of) = scope.compile(context, format!("column({name})"), value, role)?;
        derived.push(Compiled { column: Some(name.to_owned()), ..compiled });
        scope.push(name, of);
    }
    require_sequence(&target.table, |column| target.is_patch() || scope.find(&column.name).is_some())?;
    let mut fed = def.columns.iter().filter(|column| scope.find(&column.name).is_some());
    fed.try_for_each(|column| refuse_generated(column, &target.table.name))?;
    let sources =
        sources(target, |column| scope.find(&column.name), matches!(rows.deletion, Deletion::All), env)?;
    if options.update_mode == UpdateMode::FixedColumns
        && def.find(SEQUENCE).is_some()
        && scope.find(SEQUENCE).is_none()
    {
        bail!(
            Invalid,
            "Table {} has sequence column, need to specify the sequence column",
            target.table.name
        );
    }
    if !sources.iter().any(|source| matches!(source, Source::Slot(_))) {
        bail!(Invalid, "none of the listed columns is a column of table {}", target.table.name);
    }
    let mut mapper = Mapper::new(
        target,
        scope.0.iter().map(|(_, of)| of.clone()).collect(),
        sources,
        options.strict,
        conversion,
        ReplayOptions::new(target, rows, options.strict, options.zone, flexible),
    )?;
    if options.update_mode == UpdateMode::FixedColumns {
        refuse_unread_columns(def, rows, &scope)?;
    }
    def.columns.iter().for_each(|column| scope.push(&column.name, column.column_type.clone()));
    mapper.delete_on = match &rows.deletion {
        Deletion::All => condition(&scope, "merge_type", Some(&build::number(1)))?,
        Deletion::Where(chosen) => condition(&scope, "the delete condition", Some(chosen))?,
        _ => None,
    };
    let condition = condition(&scope, "the where condition", rows.condition.as_ref())?;
    let read = Some(reader.options.clone());
    let mapper =
        Mapper { read, preceding_filter, derived, condition, flexible, negative: rows.negative, ..mapper };
    Ok((Arc::new(reader), mapper.with_generated(context)?))
}

/// A partial update does not read the stored row, so a condition would take the columns that it leaves out for NULL.
fn refuse_unread_columns(def: &TableDef, rows: &RowOptions, loaded: &Scope) -> Result<()> {
    let delete_on = rows.deletion.condition();
    for (clause, condition) in [("DELETE ON", delete_on), ("WHERE", rows.condition.as_ref())] {
        let is_unread = |name: &String| {
            loaded.find(name).is_none() && def.find(name).is_some_and(|column| !def.columns[column].hidden)
        };
        if let Some(name) = condition.into_iter().flat_map(names_in).find(is_unread) {
            bail!(
                Invalid,
                "unknown reference column in {clause} clause:{name}. A partial update sees only the columns that it loads"
            );
        }
    }
    Ok(())
}

/// The fields of the records, and of the files' paths, each with the type to read it as.
fn typed_fields(
    def: &TableDef,
    rows: &RowOptions,
    names: &[String],
    derivations: &[(&str, Expr)],
    read: &ReadOptions,
    env: Env,
) -> Result<(Vec<Field>, Vec<Field>)> {
    // A field that only feeds its own column is parsed straight into that column's type.
    let read_early: HashSet<String> =
        derivations.iter().map(|(_, value)| value).chain(&rows.preceding_filter).flat_map(names_in).collect();
    let delete_on = rows.deletion.condition();
    let read_late: HashSet<String> = rows.condition.iter().chain(delete_on).flat_map(names_in).collect();
    let expressions = derivations.iter().map(|(_, value)| value).chain(&rows.preceding_filter);
    let mut read_as_bytes = names_read_as_bytes(expressions.chain(&rows.condition).chain(delete_on));
    read_as_bytes.retain(|name| {
        let is_key = rows.message_field(name) == Some(MessageField::Key);
        is_key || read.format("").is_typed() && names.iter().any(|field| field.to_lowercase() == *name)
    });
    let field = |name: &String| {
        let lower = name.to_lowercase();
        let column = def
            .find(name)
            .filter(|_| !derivations.iter().any(|(derived, _)| derived.to_lowercase() == lower))
            .map(|column| &def.columns[column]);
        let column_type = match column.map(|column| &column.column_type) {
            Some(of) if of.is_sketch() => bail!(
                Invalid,
                "column {name} is {of}, so it needs a mapping such as {name} = to_bitmap({name}) or hll_hash({name})"
            ),
            Some(of) if !of.is_text() && !read_early.contains(&lower) => Some(of.clone()),
            None if !read_early.contains(&lower) && !read_late.contains(&lower) => None,
            None if read_as_bytes.contains(&lower) => Some(ColumnType::Varbinary),
            None if let Some(field) = rows.message_field(name) => Some(field.column_type()),
            _ => Some(ColumnType::String),
        };
        Ok(Field {
            name: name.clone(),
            column_type,
            default: column.and_then(|column| default_text(column, env)),
        })
    };
    Ok((
        names.iter().map(field).collect::<Result<_>>()?,
        rows.path_columns.iter().map(field).collect::<Result<_>>()?,
    ))
}
