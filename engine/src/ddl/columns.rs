//! The rules for columns, and the changes to them. One that stored rows do not fit counts up [`TableDef::rebuilds`].

use std::collections::HashSet;

use datafusion::arrow::compute::cast;
use quayside_catalog::{Column, TableDef};
use quayside_functions::Env;
use quayside_sql::ast::{ColumnDef, Position};
use quayside_types::format::Formatter;
use quayside_types::{
    Aggregation, ColumnId, ColumnType, DeclarationKind, DefaultValue, KeyModel, Result, Zone, bail, parse,
};

use crate::pipeline::generated;
use crate::pipeline::mapping::default_text;

const MAX_COLUMNS: usize = 4096;

pub(super) fn check_column_name(name: &str) -> Result<()> {
    if name.to_lowercase().starts_with("__doris_")
        || matches!(name.to_lowercase().as_str(), "__rowset" | "__row" | "__stated")
    {
        bail!(Invalid, "the column name {name} is reserved");
    }
    super::check_name("column", name)
}

pub(super) fn new_column(def: &mut TableDef, written: &ColumnDef) -> Result<Column> {
    check_column_name(&written.name)?;
    def.next_column_id += 1;
    // Doris lets a value column of a Unique table say what it does anyway.
    let aggregation =
        written.aggregation.filter(|how| *how != Aggregation::Replace || def.model != KeyModel::Unique);
    Ok(Column {
        id: ColumnId(def.next_column_id - 1),
        name: written.name.clone(),
        column_type: written.column_type.clone(),
        nullable: written
            .nullable
            .unwrap_or(written.auto_increment.is_none() && !written.column_type.is_sketch()),
        key: written.key,
        hidden: false,
        aggregation,
        default: written.default.clone(),
        backfill: None,
        auto_increment: written.auto_increment,
        on_update_now: written.on_update_now,
        comment: written.comment.clone(),
        old_type: written.old_type.clone(),
        generated: written.generated.clone(),
    })
}

/// Checks the columns together, after any change to them.
pub(super) fn check(def: &TableDef) -> Result<()> {
    if !(1..=MAX_COLUMNS).contains(&def.visible_columns().count()) {
        bail!(Invalid, "a table must have from 1 to {MAX_COLUMNS} columns");
    }
    if def.columns.iter().filter(|column| column.auto_increment.is_some()).count() > 1 {
        bail!(Invalid, "a table can have only one AUTO_INCREMENT column");
    }
    let mut names = HashSet::new();
    for (position, column) in def.columns.iter().enumerate() {
        if !names.insert(column.name.to_lowercase()) {
            bail!(Invalid, "Duplicate column name '{}'", column.name);
        }
        if column.key && position > 0 && !def.columns[position - 1].key {
            bail!(Invalid, "key column {} must come before every value column", column.name);
        }
        check_one(def.model, column)
            .and_then(|()| generated::check(def, position))
            .map_err(|error| error.about(format_args!("column {}", column.name)))?;
    }
    Ok(())
}

fn check_one(model: KeyModel, column: &Column) -> Result<()> {
    let of = &column.column_type;
    if column.key && !of.can_be_key() {
        bail!(
            Invalid,
            "a key cannot be of type {of}{}",
            if *of == ColumnType::String { "; use VARCHAR" } else { "" }
        );
    }
    match column.aggregation {
        None if model == KeyModel::Aggregate && !column.key => bail!(
            Invalid,
            "a value column of an Aggregate Key table needs an aggregation, such as SUM or REPLACE"
        ),
        Some(how) if model != KeyModel::Aggregate || column.key => {
            bail!(Invalid, "{} is only for the value columns of an Aggregate Key table", how.keyword())
        }
        Some(how) => {
            let fits = match how {
                Aggregation::Sum => of.is_number(),
                Aggregation::Min | Aggregation::Max => of.can_be_key() || of.is_float() || of.is_text(),
                Aggregation::Replace | Aggregation::ReplaceIfNotNull => true,
                Aggregation::BitmapUnion => *of == ColumnType::Bitmap,
                Aggregation::HllUnion => *of == ColumnType::Hll,
                Aggregation::QuantileUnion => *of == ColumnType::QuantileState,
            };
            if !fits {
                bail!(Invalid, "{} does not apply to {of}", how.keyword());
            }
        }
        None => {}
    }
    match &column.default {
        Some(DefaultValue::Literal(text)) => {
            _ = parse::literal(Some(text), of).map_err(|error| error.about("its default"))?
        }
        Some(_) if !of.is_temporal() && !matches!(of, ColumnType::TimestampTz(_)) => {
            bail!(Invalid, "only a DATE or DATETIME can default to the current time")
        }
        _ => {}
    }
    if column.on_update_now && !matches!(column.default, Some(DefaultValue::CurrentTimestamp(_))) {
        bail!(Invalid, "ON UPDATE CURRENT_TIMESTAMP needs DEFAULT CURRENT_TIMESTAMP");
    }
    if column.auto_increment.is_some()
        && (*of != ColumnType::BigInt
            || column.nullable
            || column.default.is_some()
            || model == KeyModel::Aggregate)
    {
        bail!(
            Invalid,
            "AUTO_INCREMENT needs BIGINT NOT NULL without a default, in a Duplicate or Unique table"
        );
    }
    Ok(())
}

pub(super) fn visible(def: &TableDef, name: &str) -> Result<usize> {
    match def.position(name)? {
        position if def.columns[position].hidden => {
            bail!(Invalid, "the hidden column {name} cannot be changed")
        }
        position => Ok(position),
    }
}

fn place(def: &TableDef, position: &Position) -> Result<usize> {
    match position {
        Position::First => Ok(0),
        Position::After(name) => Ok(visible(def, name)? + 1),
    }
}

pub(super) fn add(
    def: &mut TableDef,
    written: &ColumnDef,
    position: Option<&Position>,
    zone: Zone,
) -> Result<()> {
    let mut column = new_column(def, written)?;
    column.key |= def.model == KeyModel::Aggregate && column.aggregation.is_none();
    column.backfill = default_text(&column, Env::new(zone));
    if column.auto_increment.is_some()
        || column.generated.is_some()
        || !column.nullable && column.backfill.is_none()
    {
        bail!(
            Invalid,
            "column {}: a new column cannot be generated, AUTO_INCREMENT, or NOT NULL without a default",
            column.name
        );
    }
    // Each old rowset would add the default once, so compaction would change the sum.
    if column.aggregation == Some(Aggregation::Sum)
        && column.backfill.as_ref().is_some_and(|text| text.trim().parse() != Ok(0.0))
    {
        bail!(Invalid, "column {}: the default of a new SUM column must be 0 or NULL", column.name);
    }
    let last = if column.key { def.key_count() } else { def.visible_columns().count() };
    let at = position.map_or(Ok(last), |position| place(def, position))?;
    def.columns.insert(at, column);
    check(def)
}

fn role(def: &TableDef, column: &Column) -> Option<&'static str> {
    let partitions =
        def.partitioning.as_ref().is_some_and(|partitioning| partitioning.columns.contains(&column.id));
    [(partitions, "partition"), (def.hash_columns.contains(&column.id), "distribution")]
        .into_iter()
        .find_map(|(has, role)| has.then_some(role))
}

/// Refuses a column that stored SQL names.
pub(super) fn check_unused(def: &TableDef, column: &Column) -> Result<()> {
    let name = &column.name;
    if let Some(user) = generated::user_of(def, column, |_| true)? {
        bail!(Invalid, "column {name} is used by the generated column {}", user.name);
    }
    if let Some(view) = def.declared(DeclarationKind::View).find(|view| view.columns.contains(&column.id)) {
        bail!(Invalid, "column {name} is used by the materialized view {}", view.name);
    }
    Ok(())
}

pub(super) fn remove(def: &mut TableDef, name: &str) -> Result<()> {
    let column = def.columns.remove(visible(def, name)?);
    check_unused(def, &column)?;
    // Rows that only this key told apart are folded, which needs an aggregation that ignores their order.
    let is_folding_key = column.key && def.model != KeyModel::Duplicate;
    let is_key = (is_folding_key && (def.replaces_values() || def.key_count() == 0)).then_some("key");
    if let Some(role) =
        role(def, &column).or(is_key).or((def.sequence == Some(column.id)).then_some("sequence"))
    {
        bail!(Invalid, "the {role} column {name} cannot be dropped");
    }
    def.rebuilds += u32::from(is_folding_key);
    def.declarations.retain_mut(|declared| {
        let is_used = declared.columns.contains(&column.id);
        declared.columns.retain(|id| *id != column.id);
        !is_used || declared.kind == DeclarationKind::Rollup && !declared.columns.is_empty()
    });
    check(def)
}

pub(super) fn order(def: &mut TableDef, names: &[String]) -> Result<()> {
    let positions = names.iter().map(|name| visible(def, name)).collect::<Result<Vec<_>>>()?;
    if positions.len() != def.visible_columns().count() {
        bail!(Invalid, "ORDER BY must list every column of the table");
    }
    def.rebuilds += u32::from(!positions.iter().copied().take(def.key_count()).eq(0..def.key_count()));
    let ordered = Vec::from_iter(positions.iter().map(|&at| def.columns[at].clone()));
    def.columns.splice(..positions.len(), ordered);
    check(def)
}

/// The changes of type that Doris allows besides those that [`widens`] does. A value that does not convert fails them.
fn converts(from: &ColumnType, to: &ColumnType) -> bool {
    match (from, to) {
        _ if from.is_text() && to.is_text() => false,
        _ if to.is_text() => {
            from.is_number() || from.is_temporal() || from.is_address() || *from == ColumnType::Json
        }
        _ if from.is_text() => {
            to.is_number() || to.is_temporal() || to.is_address() || *to == ColumnType::Json
        }
        (ColumnType::Int | ColumnType::DateTime(_), ColumnType::Date) => true,
        _ if from.is_integer() && to.is_float() => true,
        _ => matches!(to, ColumnType::WideDecimal(..)) && keeps_digits(from, to),
    }
}

fn keeps_digits(from: &ColumnType, to: &ColumnType) -> bool {
    from.any_digits().zip(to.any_digits()).is_some_and(|((p, s), (q, t))| s <= t && p - s <= q - t)
}

/// Whether every value keeps its meaning, whatever types it went through before. `may_reorder` lets an
/// integer become text, which sorts differently.
fn widens(from: &ColumnType, to: &ColumnType, may_reorder: bool) -> bool {
    let room = |of: &ColumnType| of.max_bytes().unwrap_or(usize::MAX);
    match (from, to) {
        _ if from == to => true,
        (
            ColumnType::Float | ColumnType::TinyInt | ColumnType::SmallInt | ColumnType::Int,
            ColumnType::Double,
        ) => true,
        (ColumnType::Date, ColumnType::DateTime(_)) => true,
        (ColumnType::DateTime(from), ColumnType::DateTime(to)) => from <= to,
        (ColumnType::Array(from), ColumnType::Array(to)) => widens(from, to, true),
        (ColumnType::Map(key, from), ColumnType::Map(same, to)) => key == same && widens(from, to, true),
        _ if from.is_text() && to.is_text() => room(from) <= room(to),
        _ if from.is_integer() && to.is_text() => {
            may_reorder && from.digits().is_some_and(|(digits, _)| usize::from(digits) < room(to))
        }
        _ if from.is_integer() && to.is_integer()
            || from.is_number() && matches!(to, ColumnType::Decimal(..)) =>
        {
            from.digits().is_some() && keeps_digits(from, to)
        }
        _ => false,
    }
}

/// Whether a column of this type can take every value of the type `other`.
pub(crate) fn holds(of: &ColumnType, other: &ColumnType) -> bool {
    widens(other, of, true) || keeps_digits(other, of)
}

/// What the statement leaves out stays as it was.
pub(super) fn modify(def: &mut TableDef, written: &ColumnDef, position: Option<&Position>) -> Result<()> {
    let (index, name) = (visible(def, &written.name)?, &written.name);
    let old = def.columns[index].clone();
    let (from, to) = (&old.column_type, &written.column_type);
    let is_compared = old.key
        || def.sequence == Some(old.id)
        || matches!(old.aggregation, Some(Aggregation::Sum | Aggregation::Min | Aggregation::Max));
    let needs_rebuild = !widens(from, to, !is_compared);
    if needs_rebuild && !converts(from, to) {
        bail!(
            Unsupported,
            "column {name} cannot change from {from} to {to}. Copy the table with a cast instead"
        );
    }
    let keeps_apart = widens(from, to, true) || keeps_digits(from, to) || to.is_text();
    if needs_rebuild && (old.key && def.replaces_values() && !keeps_apart || def.sequence == Some(old.id)) {
        bail!(
            Invalid,
            "column {name} cannot change from {from} to {to}: that could change which rows replace others"
        );
    }
    if written.generated.is_some() || old.generated.is_some() {
        bail!(Invalid, "a generated column cannot be modified: column {name}");
    }
    if from != to
        && let Some(user) = generated::user_of(def, &old, |_| true)?
    {
        bail!(Invalid, "column {name} is used by the generated column {}", user.name);
    }
    if let Some(role) = role(def, &old).filter(|_| needs_rebuild || from != to && !from.is_text()) {
        bail!(Invalid, "the type of {role} column {name} cannot change");
    }
    if written.nullable == Some(false) && old.nullable {
        bail!(Invalid, "column {name} cannot become NOT NULL");
    }
    if written.key && !old.key
        || written.aggregation.is_some_and(|how| how != old.aggregation.unwrap_or(Aggregation::Replace))
        || written.auto_increment.is_some() && old.auto_increment.is_none()
    {
        bail!(Invalid, "whether column {name} is a key, its aggregation and AUTO_INCREMENT cannot change");
    }
    // Widened just as stored values are, so that rows agree before and after compaction.
    let backfill = match needs_rebuild {
        true => parse::literal(None, to)?,
        false => cast(&parse::literal(old.backfill.as_deref(), from)?, &to.arrow())?,
    };
    def.rebuilds += u32::from(needs_rebuild);
    def.columns[index] = Column {
        column_type: to.clone(),
        old_type: written.old_type.clone(),
        nullable: written.nullable.unwrap_or(old.nullable),
        default: written.default.clone().or(old.default),
        backfill: if to.is_sketch() { old.backfill } else { Formatter::new(&backfill, to)?.text(0) },
        on_update_now: old.on_update_now || written.on_update_now,
        comment: if written.comment.is_empty() { old.comment } else { written.comment.clone() },
        ..old
    };
    if let Some(position) = position {
        let column = def.columns.remove(index);
        let at = place(def, position)?;
        def.rebuilds += u32::from(column.key && at != index);
        def.columns.insert(at, column);
    }
    check(def)
}
