//! `INSERT ... VALUES`. Literals go to the column parsers as text, without a plan for each.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringBuilder};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::TaskContext;
use datafusion::sql::sqlparser::ast::{Expr, Value};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use quayside_catalog::{Column, TableDef};
use quayside_dialect::Role;
use quayside_functions::Lift;
use quayside_sql::ast::Insert;
use quayside_sql::build::literal_text;
use quayside_sql::{Cell, MoreRows};
use quayside_types::convert::convert;
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, error, parse, variant};

use crate::backend::blocking;
use crate::context::Context;
use crate::operator::{self, BatchStream, Operator, Plan};
use crate::output::with_schema;
use crate::pipeline::mapping::{default_text, refuse_generated};

/// A long list is read in batches of this much of its text.
const BATCH_BYTES: usize = 512 << 10;

/// The columns that an INSERT's values go to, in order.
pub(crate) fn listed_columns<'a>(def: &'a TableDef, names: Option<&[String]>) -> Result<Vec<&'a Column>> {
    let Some(names) = names else { return Ok(def.visible_columns().collect()) };
    let mut columns: Vec<&Column> = Vec::new();
    for name in names {
        let column = &def.columns[def.position(name)?];
        if columns.iter().any(|listed| listed.id == column.id) {
            bail!(Invalid, "Column '{name}' specified twice");
        }
        columns.push(column);
    }
    Ok(columns)
}

pub(super) fn is_default(cell: &Expr) -> bool {
    matches!(cell, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default"))
}

/// The plan that gives an INSERT's rows as text, or in their own types where text cannot hold them.
pub(super) fn plan(
    context: &Context,
    insert: &Insert,
    columns: &[&Column],
    role: Role,
) -> Result<Option<Plan>> {
    let Some(values) = insert.values() else { return Ok(None) };
    let mut rows =
        RowBuilder::new(insert.table.name.clone(), columns.iter().copied().cloned().collect(), role);
    for row in &values.rows {
        rows.add(context, row.len(), |index| Cell::Other(&row[index]))?;
    }
    let mut more = insert.more_rows.clone();
    if let Some(few) = more.take_if(|more| more.bytes() <= BATCH_BYTES).as_mut() {
        rows.add_more(context, few)?;
    }
    let first = rows.finish()?;
    Ok(Some(match more {
        None => in_memory(first)?,
        Some(more) => {
            operator::plan(ValuesExec { first, rest: Some((context.clone(), rows, more)).into() }, Vec::new())
        }
    }))
}

pub(super) fn in_memory(rows: RecordBatch) -> Result<Plan> {
    let schema = rows.schema();
    Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], schema, None).lift()?)
}

enum Values {
    Texts(StringBuilder),
    Typed(Vec<ArrayRef>),
}

struct RowBuilder {
    table: String,
    columns: Vec<Column>,
    role: Role,
    values: Vec<Values>,
    /// Including those of earlier batches.
    rows: usize,
}

impl RowBuilder {
    fn new(table: String, columns: Vec<Column>, role: Role) -> Self {
        let values = |column: &Column| match column.column_type.is_sketch()
            || column.column_type == ColumnType::Varbinary
        {
            true => Values::Typed(Vec::new()),
            false => Values::Texts(StringBuilder::with_capacity(0, 0)),
        };
        Self { table, values: columns.iter().map(values).collect(), columns, role, rows: 0 }
    }

    fn add<'a>(&mut self, context: &Context, count: usize, cell: impl Fn(usize) -> Cell<'a>) -> Result<()> {
        self.rows += 1;
        if count != self.columns.len() && count > 0 {
            bail!(
                Invalid,
                "Column count doesn't match value count at row {}: expected {}, found {count}",
                self.rows,
                self.columns.len()
            );
        }
        for (index, (column, values)) in self.columns.iter().zip(&mut self.values).enumerate() {
            // `VALUES ()` is a row of defaults.
            let cell = if count == 0 {
                Cell::Parsed(Expr::Identifier("default".into()).into())
            } else {
                cell(index)
            };
            if column.generated.is_some() && !is_default(&cell.borrowed().expr()) {
                refuse_generated(column, &self.table)?;
            }
            let added = match (values, cell) {
                (Values::Texts(texts), Cell::Null) => {
                    texts.append_null();
                    continue;
                }
                (Values::Texts(texts), Cell::Text(plain) | Cell::Number(plain))
                    if !column.column_type.is_address() =>
                {
                    texts.append_value(plain);
                    continue;
                }
                (Values::Texts(texts), other) => {
                    text(context, &other.expr(), column, self.role).map(|text| texts.append_option(text))
                }
                (Values::Typed(all), other) => {
                    typed(context, &other.expr(), column, self.role).map(|one| all.push(one))
                }
            };
            added.map_err(|error| error.about(format_args!("column {}", column.name)))?;
        }
        Ok(())
    }

    /// Takes about a batch of rows off the front of `more`.
    fn add_more(&mut self, context: &Context, more: &mut MoreRows) -> Result<()> {
        more.take(BATCH_BYTES, |cells| {
            let cells = cells.map_err(|error| error.about(format_args!("row {}", self.rows + 1)))?;
            if self.rows.is_multiple_of(256) {
                quayside_watch::check()?;
            }
            self.add(context, cells.len(), |index| cells[index].borrowed())
        })
    }

    fn finish(&mut self) -> Result<RecordBatch> {
        let array = |values: &mut Values| match values {
            Values::Texts(texts) => Ok(Arc::new(texts.finish()) as ArrayRef),
            Values::Typed(all) => concat(&Vec::from_iter(std::mem::take(all).iter().map(AsRef::as_ref))),
        };
        let arrays = self.values.iter_mut().map(array).collect::<Result<Vec<_>, _>>()?;
        let field = |(column, values): (&Column, &ArrayRef)| {
            ColumnType::of_arrow(values.data_type()).field(&column.name, true)
        };
        let schema = Arc::new(Schema::new(Vec::from_iter(self.columns.iter().zip(&arrays).map(field))));
        let rows = arrays.first().map_or(self.rows, |values| values.len());
        with_schema(&schema, arrays, rows)
    }
}

/// Reads a long list of VALUES a batch at a time.
struct ValuesExec {
    first: RecordBatch,
    rest: Mutex<Option<(Context, RowBuilder, MoreRows)>>,
}

impl Operator for ValuesExec {
    const NAME: &'static str = "ValuesExec";

    fn schema(&self) -> SchemaRef {
        self.first.schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("columns={}", self.first.num_columns())
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let rest = self.rest.lock().take().ok_or_else(|| error!(Internal, "VALUES can be read only once"))?;
        let rest = stream::try_unfold(rest, |(context, mut rows, mut more)| {
            blocking(move || {
                if more.bytes() == 0 {
                    return Ok(None);
                }
                rows.add_more(&context, &mut more)?;
                Ok(Some((rows.finish()?, (context, rows, more))))
            })
        });
        Ok(stream::iter([Ok(self.first.clone())]).chain(rest).boxed())
    }
}

fn text(context: &Context, cell: &Expr, column: &Column, role: Role) -> Result<Option<String>> {
    let written = if let Expr::Value(value) = cell { Some(&value.value) } else { None };
    let is_json = column.column_type.is_document();
    match (written, literal_text(cell)) {
        (Some(Value::Null), _) => return Ok(None),
        (Some(Value::Boolean(truth)), _) if is_json => return Ok(Some(truth.to_string())),
        (Some(Value::Number(..)) | None, Some(number))
            if column.column_type.is_integer()
                && let Some(digits) = quayside_sql::whole_number_digits(&number) =>
        {
            return Ok(Some(digits));
        }
        // A number stands for an address's bits.
        (Some(Value::Number(..)), _) if column.column_type.is_address() => {}
        // An exact number has no negative zero.
        (Some(Value::Number(..)) | None, Some(number))
            if column.column_type.is_float() && number.trim_start_matches(['-', '0', '.']).is_empty() =>
        {
            return Ok(Some("0".to_owned()));
        }
        // 1e3 is the number 1000, however it is spelt. Drivers that bind every number as a DOUBLE send this form.
        (Some(Value::Number(..)) | None, Some(number))
            if number.contains(['e', 'E'])
                && !column.column_type.is_float()
                && !matches!(column.column_type, ColumnType::Decimal(..) | ColumnType::WideDecimal(..)) => {}
        (_, Some(text)) => return Ok(Some(text)),
        _ if is_default(cell) => return Ok(default_text(column, context.env)),
        _ => {}
    }
    let (value, of) = match bound_value(context, cell)? {
        Some(bound) => bound,
        None => context.constant(cell.clone(), role)?,
    };
    // A value that converts cleanly is written as its column prints it. Any other fails later, by name.
    let options = parse::Options::cast(context.env.zone);
    let converted = convert(&value, &of, &column.column_type, options)?;
    let (value, of) = match (&of, &column.column_type) {
        _ if converted.faults.is_empty() => (converted.array, column.column_type.clone()),
        // Printed, they would load as their hexadecimal digits.
        (ColumnType::Varbinary, _) if column.column_type.is_text() => {
            bail!(Invalid, "the value is not UTF-8: connect with utf8mb4, or make the column VARBINARY")
        }
        // Text pairs members by name, so they take the column's names first.
        (ColumnType::Struct(_), ColumnType::Struct(_)) => {
            let texts = column.column_type.map_leaves(&|_| ColumnType::String);
            (convert(&value, &of, &texts, options)?.array, texts)
        }
        _ => (value, of),
    };
    if of == ColumnType::Variant && is_json {
        // Printed, the string "7" would read back as a number.
        return Ok(variant::documents(&value)?.iter().flatten().next().map(str::to_owned));
    }
    Ok(Formatter::new(&value, &of)?.text(0))
}

/// A prepared statement's parameter arrives as a cast of text or NULL, which needs no plan if it converts cleanly.
fn bound_value(context: &Context, cell: &Expr) -> Result<Option<(ArrayRef, ColumnType)>> {
    let Expr::Cast { expr, data_type, .. } = cell else { return Ok(None) };
    let text = match &**expr {
        Expr::Value(given) if let Value::SingleQuotedString(text) = &given.value => Some(text.as_bytes()),
        Expr::Value(given) if given.value == Value::Null => None,
        _ => return Ok(None),
    };
    let is_plain = |of: &ColumnType| {
        of.is_number()
            || of.is_text()
            || matches!(of, ColumnType::Date | ColumnType::DateTime(_) | ColumnType::Boolean)
    };
    let Some(of) = quayside_sql::parse_type(&data_type.to_string()).ok().filter(is_plain) else {
        return Ok(None);
    };
    let converted = parse::column([text].into_iter(), &of, context.env.casting())?;
    Ok(converted.faults.is_empty().then_some((converted.array, of)))
}

fn typed(context: &Context, cell: &Expr, column: &Column, role: Role) -> Result<ArrayRef> {
    if is_default(cell) {
        return parse::literal(default_text(column, context.env).as_deref(), &column.column_type);
    }
    let (value, of) = context.constant(cell.clone(), role)?;
    Ok(convert(&value, &of, &column.column_type, context.env.casting())?.array)
}

/// The column itself judges lengths and digits.
fn parameter_type(of: &ColumnType) -> ColumnType {
    match of {
        ColumnType::Array(element) if !element.is_nested() && !element.is_document() => {
            ColumnType::Array(parameter_type(element).into())
        }
        _ if of.can_be_key() && !of.is_text() || of.is_float() || *of == ColumnType::Varbinary => of.clone(),
        _ => ColumnType::String,
    }
}

/// The type of each `$n` that is a whole cell, if the INSERT has VALUES.
pub(crate) fn parameters_of_values(
    context: &Context,
    insert: &Insert,
) -> Result<Option<HashMap<String, ColumnType>>> {
    let Some(values) = insert.values() else { return Ok(None) };
    let table = context.table(&insert.table)?;
    let columns = listed_columns(&table.def, insert.columns.as_deref())?;
    let parameter = |(cell, column): (&Expr, &&Column)| match cell {
        Expr::Value(value) if let Value::Placeholder(name) = &value.value => {
            Some((name.clone(), parameter_type(&column.column_type)))
        }
        _ => None,
    };
    Ok(Some(values.rows.iter().flat_map(|row| row.iter().zip(&columns)).filter_map(parameter).collect()))
}
