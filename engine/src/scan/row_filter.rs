//! The conditions that a scan tests itself, each on only the columns that it reads.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{ColumnarValue, Expr, Operator};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    self, BinaryExpr, CastExpr, DynamicFilterPhysicalExpr, IsNullExpr, Literal,
};
use datafusion::physical_expr::utils::{collect_columns, split_conjunction};
use quayside_catalog::Column;
use quayside_functions::Lift;
use quayside_types::Result;

use super::paths::ScanColumn;
use super::text_choice::TextChoice;
use super::value_range::ValueRange;
use crate::output::with_schema;

type Predicate = Arc<dyn PhysicalExpr>;

#[derive(Clone)]
pub(super) struct RowFilter {
    pub(super) columns: Arc<[ScanColumn]>,
    pub(super) schema: SchemaRef,
    pub(super) predicate: Predicate,
    /// Whether testing a row takes less time than setting it aside.
    is_cheap: bool,
    /// If either is set, it is tested in place of the predicate.
    range: Option<ValueRange>,
    choice: Option<TextChoice>,
}

/// A hidden row, such as a tombstone, may be NULL in any column.
pub(super) fn nullable(schema: &Schema) -> SchemaRef {
    let fields = schema.fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

fn positions_of(predicate: &Predicate) -> Vec<usize> {
    let mut positions = Vec::from_iter(collect_columns(predicate).iter().map(expressions::Column::index));
    positions.sort_unstable();
    positions.dedup();
    positions
}

pub(super) fn columns_of(predicate: &Predicate, all: &[ScanColumn]) -> Vec<ScanColumn> {
    positions_of(predicate).into_iter().map(|position| all[position].clone()).collect()
}

/// Whether it is a filter that a join or a sort updates, on plain columns. `sorted` is the column that a sort goes by.
pub(super) fn is_usable_at_runtime(filter: &Predicate, schema: &Schema, sorted: Option<usize>) -> bool {
    let is_plain = |key: &Predicate| {
        let key = key.downcast_ref::<CastExpr>().map_or(key, CastExpr::expr);
        key.downcast_ref::<expressions::Column>().is_some_and(|column| {
            let of = schema.field(column.index()).data_type();
            // A join takes 0 and -0 as equal, which its list of keys may not.
            !of.is_nested() && (!of.is_floating() || sorted == Some(column.index()))
        })
    };
    filter.is::<DynamicFilterPhysicalExpr>() && filter.children().into_iter().all(is_plain)
}

impl RowFilter {
    pub(super) fn new(columns: Arc<[ScanColumn]>, schema: SchemaRef, predicate: Predicate) -> Self {
        let is_costly = |part: &Predicate| {
            Ok(!(part.is::<BinaryExpr>() || part.is::<expressions::Column>() || part.is::<Literal>()))
        };
        let is_cheap = schema.fields().iter().all(|field| field.data_type().is_primitive())
            && !predicate.exists(is_costly).unwrap_or(true);
        let range = schema.fields().first().and_then(|first| ValueRange::of(&predicate, first.data_type()));
        Self {
            choice: TextChoice::of(&predicate),
            columns,
            schema,
            predicate,
            is_cheap,
            range: range.filter(|range| range.is_exact),
        }
    }

    /// Joins neighbours that bound the same column, as the two halves of BETWEEN do.
    pub(super) fn fuse(mut filters: Vec<Self>) -> Vec<Self> {
        filters.dedup_by(|later, first| {
            let are_ranges = later.range.is_some() && first.range.is_some() && later.schema == first.schema;
            if are_ranges {
                let both = BinaryExpr::new(
                    Arc::clone(&first.predicate),
                    Operator::And,
                    Arc::clone(&later.predicate),
                );
                *first = Self::new(Arc::clone(&first.columns), Arc::clone(&first.schema), Arc::new(both));
            }
            are_ranges
        });
        filters
    }

    /// `columns` and `schema` are the whole table's.
    pub(super) fn plan(
        session: &dyn Session,
        columns: &[Column],
        schema: &Schema,
        condition: &Expr,
    ) -> Result<Self> {
        let positions = positions_in(schema, [condition])?;
        let schema = nullable(&schema.project(&positions)?);
        let names = DFSchema::try_from(Arc::clone(&schema)).lift()?;
        let predicate = session.create_physical_expr(condition.clone(), &names).lift()?;
        Ok(Self::new(
            positions.iter().map(|&position| columns[position].clone().into()).collect(),
            schema,
            predicate,
        ))
    }

    /// What a runtime filter over `columns` and `schema` says now, unless that is nothing: in full, and in a form
    /// that is quick to test. NULL always passes, since a join may take NULLs as equal. `is_of_sort` if the scan has
    /// been told of a sort above it.
    pub(super) fn of_runtime(
        filter: &Predicate,
        columns: &[ScanColumn],
        schema: &Schema,
        is_of_sort: bool,
    ) -> Option<[Self; 2]> {
        let current = filter.downcast_ref::<DynamicFilterPhysicalExpr>()?.current().ok()?;
        if current
            .downcast_ref::<Literal>()
            .is_some_and(|all| *all.value() == ScalarValue::Boolean(Some(true)))
        {
            return None;
        }
        // In the order of its keys, so that a sort's first comes first.
        let mut positions = Vec::new();
        for position in filter.children().into_iter().flat_map(positions_of) {
            if !positions.contains(&position) {
                positions.push(position);
            }
        }
        let renumbered = |position: usize| -> Option<Predicate> {
            let index = positions.iter().position(|&key| key == position)?;
            Some(Arc::new(expressions::Column::new(schema.field(position).name(), index)))
        };
        let renumber = |part: Predicate| match part
            .downcast_ref::<expressions::Column>()
            .map(expressions::Column::index)
        {
            Some(position) => renumbered(position).map(Transformed::yes).ok_or_else(|| {
                datafusion::common::internal_datafusion_err!("a filter reads a column that is not its key")
            }),
            None => Ok(Transformed::no(part)),
        };
        let current = current.transform_up(renumber).ok()?.data;
        let of_keys = |mut predicate: Predicate, keys: &[usize]| {
            for &position in keys.iter().filter(|&&position| schema.field(position).is_nullable()) {
                let is_null = Arc::new(IsNullExpr::new(renumbered(position)?));
                predicate = Arc::new(BinaryExpr::new(is_null, Operator::Or, predicate));
            }
            let columns = keys.iter().map(|&position| columns[position].clone()).collect();
            Some(Self::new(columns, nullable(&schema.project(keys).ok()?), predicate))
        };
        let whole = of_keys(Arc::clone(&current), &positions)?;
        let range = ValueRange::of(&current, whole.schema.fields().first()?.data_type());
        // A join's filter is its bounds, and then a search among its keys, which makes the bounds needless.
        let search = split_conjunction(&current)
            .pop()
            .filter(|last| !last.is::<BinaryExpr>() && !last.is::<IsNullExpr>());
        let quick = match (range, search) {
            (Some(mut range), None) if is_of_sort => {
                range.is_exact = false;
                Self { range: Some(range), ..of_keys(Arc::clone(&current), &positions[..1])? }
            }
            (_, Some(search)) => of_keys(Arc::clone(search), &positions)?,
            _ => whole.clone(),
        };
        Some([whole, quick])
    }

    /// Which of the `candidates` among some rows pass. `None` is all the rows. A row that is no candidate cannot
    /// make it fail.
    pub(super) fn narrow(
        &self,
        columns: Vec<ArrayRef>,
        rows: usize,
        candidates: Option<BooleanBuffer>,
    ) -> Result<Option<BooleanBuffer>> {
        let among_candidates = |passing: BooleanBuffer| match &candidates {
            Some(candidates) => Some(candidates & &passing),
            None => Some(passing),
        };
        if let Some(range) = &self.range {
            return Ok(among_candidates(range.test(&columns[0])));
        }
        // Few candidates are quicker to set aside first.
        if let (Some(choice), Some(texts)) =
            (&self.choice, columns.first().and_then(|first| first.as_string_opt()))
            && candidates.as_ref().is_none_or(|some| some.count_set_bits() > rows / 16)
        {
            return Ok(among_candidates(choice.test(texts)));
        }
        let batch = with_schema(&self.schema, columns, rows)?;
        let of_some = |some: &BooleanBuffer| {
            self.predicate.evaluate_selection(&batch, &BooleanArray::from(some.clone()))
        };
        let outcome = match &candidates {
            None => self.predicate.evaluate(&batch),
            Some(few) if !self.is_cheap && few.count_set_bits() < rows / 2 => of_some(few),
            Some(many) => self.predicate.evaluate(&batch).or_else(|_| of_some(many)),
        };
        let passing = match &outcome.lift()? {
            ColumnarValue::Scalar(ScalarValue::Boolean(Some(true))) => return Ok(candidates),
            ColumnarValue::Array(truths) if let Some(truths) = truths.as_boolean_opt() => truths
                .nulls()
                .map_or_else(|| truths.values().clone(), |known| truths.values() & known.inner()),
            _ => BooleanBuffer::new_unset(rows),
        };
        Ok(among_candidates(passing))
    }
}

/// Where the columns that some conditions read are in `schema`, in order.
pub(super) fn positions_in<'a>(
    schema: &Schema,
    conditions: impl IntoIterator<Item = &'a Expr>,
) -> Result<Vec<usize>> {
    let read = conditions.into_iter().flat_map(Expr::column_refs).map(|column| schema.index_of(&column.name));
    Ok(read.collect::<Result<std::collections::BTreeSet<_>, _>>()?.into_iter().collect())
}
