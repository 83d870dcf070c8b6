//! Paths into a VARIANT, as columns of a scan. A segment may store the member that a path starts with. Otherwise
//! the documents are parsed, but only by the first query, since a path's values are cached as any column's are.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::physical_expr::expressions::{self, Literal};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use quayside_catalog::Column;
use quayside_functions::Lift;
use quayside_storage::{Allowance, Blocks, RowGroup};
use quayside_types::{ColumnType, Result};

use super::row_filter::nullable;
use crate::output::with_schema;

type Expr = Arc<dyn PhysicalExpr>;

/// A stored column, or a path into one.
#[derive(Clone)]
pub(crate) struct ScanColumn {
    pub(super) stored: Column,
    pub(super) path: Option<Arc<Path>>,
}

pub(super) struct Path {
    /// What the cache knows it by.
    name: Arc<str>,
    /// It reads `input`, which is the stored column alone.
    function: Expr,
    input: SchemaRef,
    /// The names that it starts with, and what it does with the member that they lead to.
    member: (Vec<String>, Expr),
}

/// Splits a function of the first column into the names that it starts with and the rest.
fn split_off_names(function: &Expr) -> DataFusionResult<(Vec<String>, Expr)> {
    let mut names = Vec::new();
    let skip_name = |step: Expr| {
        if let Some(call) =
            step.downcast_ref::<ScalarFunctionExpr>().filter(|call| call.name() == "element_at")
            && let [column, name] = call.args()
            && column.is::<expressions::Column>()
            && let Some(ScalarValue::Utf8(Some(name))) = name.downcast_ref().map(Literal::value)
        {
            names.push(name.clone());
            return Ok(Transformed::yes(Arc::clone(column)));
        }
        Ok(Transformed::no(step))
    };
    let rest = Arc::clone(function).transform_up(skip_name)?.data;
    Ok((names, rest))
}

impl From<Column> for ScanColumn {
    fn from(stored: Column) -> Self {
        Self { stored, path: None }
    }
}

pub(super) fn stored(columns: &[ScanColumn]) -> Vec<Column> {
    columns.iter().map(|column| column.stored.clone()).collect()
}

/// The VARIANT column that `expr` takes a part of, if it does no more and cannot fail on any row.
fn variant_of<'a>(expr: &'a Expr, columns: &[ScanColumn]) -> Option<&'a expressions::Column> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    let (first, rest) = call.args().split_first()?;
    let is_step = call.name() == "element_at"
        || call.name().starts_with("cast:")
        || call.name().starts_with("__variant_");
    // A time depends on the session's zone.
    let never_fails =
        !call.name().starts_with("cast:") || call.name() == format!("cast:{}", ColumnType::String);
    let is_sure = quayside_functions::env_of(call.fun()).is_some_and(|env| never_fails || !env.checked)
        && !call.return_type().is_temporal()
        && (!call.return_type().is_nested()
            || ColumnType::of_arrow(call.return_type()) == ColumnType::Variant);
    if !is_step || !is_sure || !rest.iter().all(|argument| argument.is::<Literal>()) {
        return None;
    }
    match first.downcast_ref::<expressions::Column>() {
        Some(column) => {
            let source = columns.get(column.index())?;
            (source.stored.column_type == ColumnType::Variant && source.path.is_none()).then_some(column)
        }
        None if ColumnType::of_arrow(first.downcast_ref::<ScalarFunctionExpr>()?.return_type())
            == ColumnType::Variant =>
        {
            variant_of(first, columns)
        }
        None => None,
    }
}

/// Rewrites expressions over `columns` to read their paths as columns, and gives the columns that they then read.
/// `None`, with nothing changed, if they have no path.
pub(super) fn extract(
    exprs: &mut [&mut Expr],
    columns: &[ScanColumn],
    schema: &Schema,
) -> Result<Option<(Arc<[ScanColumn]>, SchemaRef)>> {
    let holds = |test: &dyn Fn(&Expr) -> bool| {
        exprs.iter().any(|expr| expr.exists(|part| Ok(test(part))).unwrap_or(false))
    };
    // A lambda numbers its parameters after the columns.
    if !holds(&|part| variant_of(part, columns).is_some())
        || holds(&|part| part.is::<expressions::LambdaExpr>())
    {
        return Ok(None);
    }
    let (mut read, mut fields, mut seen) = (Vec::new(), Vec::new(), Vec::<Expr>::new());
    let mut as_column = |part: Expr| {
        let Some(source) = variant_of(&part, columns).or(part.downcast_ref()) else {
            return Ok(Transformed::no(part));
        };
        let index = seen.iter().position(|known| *known == Arc::clone(&part)).unwrap_or(seen.len());
        if index == seen.len() {
            let mut column = columns[source.index()].clone();
            if !part.is::<expressions::Column>() {
                let alone = |step: Expr| match step.is::<expressions::Column>() {
                    true => Ok(Transformed::yes(Arc::new(expressions::Column::new("", 0)) as Expr)),
                    false => Ok(Transformed::no(step)),
                };
                let function = Arc::clone(&part).transform_up(alone)?.data;
                let input = nullable(&schema.project(&[source.index()])?);
                let (name, member) = (spelling(&function).into(), split_off_names(&function)?);
                column.path = Some(Arc::new(Path { name, function, input, member }));
            }
            read.push(column);
            fields.push(part.return_field(schema)?);
            seen.push(Arc::clone(&part));
        }
        let column = Arc::new(expressions::Column::new(fields[index].name(), index)) as Expr;
        Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
    };
    for expr in exprs {
        **expr = Arc::clone(expr).transform_down(&mut as_column).lift()?.data;
    }
    Ok(Some((read.into(), Arc::new(Schema::new(fields)))))
}

/// Unlike an expression's own text, it tells `v[1]` from `v['1']`, and quotes what it must.
fn spelling(step: &Expr) -> String {
    match (step.downcast_ref::<ScalarFunctionExpr>(), step.downcast_ref::<Literal>()) {
        (Some(call), _) => {
            format!("{}({})", call.name(), Vec::from_iter(call.args().iter().map(spelling)).join(","))
        }
        (_, Some(literal)) => format!(
            "{} {:?}",
            literal.value().data_type(),
            (!literal.value().is_null()).then(|| literal.value().to_string())
        ),
        _ => String::new(),
    }
}

/// Reads blocks of `columns`. `None` if that would block and may not.
pub(super) fn read(
    group: &RowGroup,
    columns: &[ScanColumn],
    blocks: &[usize],
    allowance: &Allowance,
    may_block: bool,
) -> Result<Option<Blocks>> {
    let plain =
        Vec::from_iter(columns.iter().filter(|column| column.path.is_none()).map(|column| &column.stored));
    let mut found = match group.cached(&plain, blocks, allowance)? {
        Some(found) => found,
        None if may_block => group.read(&plain, blocks, allowance)?,
        None => return Ok(None),
    };
    for (index, ScanColumn { stored, path }) in columns.iter().enumerate() {
        let Some(Path { name, function, input, member: (names, rest) }) = path.as_deref() else { continue };
        let function = if group.has_member(stored, names) { rest } else { function };
        let derive = |documents: ArrayRef| {
            let rows = documents.len();
            function
                .evaluate(&with_schema(input, vec![documents], rows)?)
                .and_then(|values| values.into_array(rows))
                .lift()
        };
        let Some(values) =
            group.derived(stored, names, name, blocks, allowance, may_block.then_some(&derive))?
        else {
            return Ok(None);
        };
        found.iter_mut().zip(values).for_each(|(block, values)| block.insert(index, values));
    }
    Ok(Some(found))
}
