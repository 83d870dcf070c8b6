//! Rules out partitions, buckets, row groups and files that a query's filters cannot match.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::physical_expr::expressions::{Column as PhysicalColumn, Literal};
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use quayside_catalog::{Bounds, Limit, Partition, TableDef};
use quayside_functions::Lift;
use quayside_storage::Survey;
use quayside_types::{ColumnStats, ColumnType, Result, Zone, parse};

use crate::wire::expression::PackedExpr;

/// More combinations of values than this would reach every bucket anyway.
const MAX_BUCKET_KEYS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Pruning {
    predicate: Arc<PruningPredicate>,
    filter: Arc<dyn PhysicalExpr>,
    /// What `filter` reads.
    schema: SchemaRef,
    /// To the predicate these are further columns, after those of `schema`.
    derived: Arc<[Derived]>,
}

/// A function such as `date(ts)`, which never falls as its column rises. So the column's bounds give its own.
struct Derived {
    source: FieldRef,
    /// Reads `source` as its only column.
    function: Arc<dyn PhysicalExpr>,
}

impl Derived {
    fn stats(&self, of_source: ColumnStats) -> Option<ColumnStats> {
        let schema = Arc::new(Schema::new(vec![self.source.as_ref().clone().with_nullable(true)]));
        let apply = |bounds: ArrayRef| {
            let bounds = RecordBatch::try_new(Arc::clone(&schema), vec![bounds]).ok()?;
            self.function.evaluate(&bounds).ok()?.into_array(bounds.num_rows()).ok()
        };
        let nulls = UInt64Array::new_null(of_source.nulls.len());
        Some(ColumnStats { least: apply(of_source.least)?, most: apply(of_source.most)?, nulls })
    }
}

/// The column of times that `expr` rises with, if there is one and `expr` reads no other.
fn rises_with<'a>(expr: &'a Arc<dyn PhysicalExpr>, schema: &Schema) -> Option<&'a PhysicalColumn> {
    let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() else { return expr.downcast_ref() };
    let mut varying = call.args().iter().filter(|argument| !argument.is::<Literal>());
    let (Some(argument), None) = (varying.next(), varying.next()) else { return None };
    let (given, result) = (argument.data_type(schema).ok()?, call.return_type());
    rises_with(argument, schema).filter(|_| quayside_functions::keeps_order(call.fun(), &given, result))
}

struct Containers<'a> {
    count: usize,
    rows: Option<ArrayRef>,
    stats: &'a dyn Fn(&str) -> Option<ColumnStats>,
}

impl PruningStatistics for Containers<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some((self.stats)(&column.name)?.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some((self.stats)(&column.name)?.most)
    }

    fn num_containers(&self) -> usize {
        self.count
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new((self.stats)(&column.name)?.nulls))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        self.rows.clone()
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

pub(super) fn values<'a>(
    texts: impl ExactSizeIterator<Item = Option<&'a str>>,
    of: &ColumnType,
) -> Option<ArrayRef> {
    Some(
        parse::column(texts.map(|text| text.map(str::as_bytes)), of, parse::Options::cast(Zone::UTC))
            .ok()?
            .array,
    )
}

impl Pruning {
    pub(super) fn new(
        session: &dyn Session,
        schema: &SchemaRef,
        filters: &[Expr],
    ) -> datafusion::error::Result<Option<Self>> {
        let Some(filter) = conjunction(filters.iter().cloned()) else { return Ok(None) };
        let filter = session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(schema))?)?;
        Ok(Self::of(filter, schema))
    }

    /// `None` if the filter can rule nothing out.
    pub(super) fn of(filter: Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Option<Self> {
        let (mut fields, mut derived) = (schema.fields().to_vec(), Vec::new());
        let as_column = |expr: Arc<dyn PhysicalExpr>| {
            let Some(column) = rises_with(&expr, schema).filter(|_| !expr.is::<PhysicalColumn>()) else {
                return Ok(Transformed::no(expr));
            };
            let (source, alone) =
                (Arc::clone(&fields[column.index()]), PhysicalColumn::new(column.name(), 0));
            let stands_in = PhysicalColumn::new(&format!("\0{}", derived.len()), fields.len());
            fields.push(Arc::new(Field::new(stands_in.name(), expr.data_type(schema)?, true)));
            let function = expr.transform_up(|part| {
                Ok(if part.is::<PhysicalColumn>() {
                    Transformed::yes(Arc::new(alone.clone()))
                } else {
                    Transformed::no(part)
                })
            })?;
            derived.push(Derived { source, function: function.data });
            Ok(Transformed::yes(Arc::new(stands_in) as _))
        };
        let over_columns = Arc::clone(&filter).transform_down(as_column).ok()?.data;
        let builder = PruningPredicateBuilder::new().with_file_schema(Arc::new(Schema::new(fields)));
        let predicate = Arc::new(builder.try_build(over_columns).ok().filter(|built| !built.always_true())?);
        Some(Self { predicate, filter, schema: Arc::clone(schema), derived: derived.into() })
    }

    pub(super) fn pack(&self) -> Result<PackedExpr> {
        PackedExpr::new(&self.filter, &self.schema)
    }

    pub(super) fn unpack(packed: &PackedExpr) -> Result<Option<Self>> {
        let (filter, schema) = packed.unpack()?;
        Ok(Self::of(filter, &schema))
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.schema.column_with_name(column).is_some()
    }

    /// Which row groups of a survey of `columns` may hold a match.
    pub(super) fn keep_surveyed(
        &self,
        survey: &Survey,
        columns: &[quayside_catalog::Column],
    ) -> Result<Vec<bool>> {
        let stats =
            |name: &str| Some(survey.columns[columns.iter().position(|column| column.name == name)?].clone());
        self.keep(survey.rows.len(), Some(survey.rows.clone()), &stats)
    }

    /// For the row groups of Parquet files.
    pub(super) fn into_pruner(self) -> quayside_tvf::Pruner {
        Arc::new(move |rows, stats| self.keep(rows.len(), Some(rows), stats))
    }

    /// Which of `count` containers may hold a match.
    pub(super) fn keep(
        &self,
        count: usize,
        rows: Option<UInt64Array>,
        stats: &dyn Fn(&str) -> Option<ColumnStats>,
    ) -> Result<Vec<bool>> {
        // The library asks for each side of a column by itself.
        let known = RefCell::new(HashMap::new());
        let find = |name: &str| match name.strip_prefix('\0') {
            Some(number) => {
                let derived = self.derived.get(number.parse::<usize>().ok()?)?;
                derived.stats(stats(derived.source.name())?)
            }
            None => stats(name),
        };
        let stats =
            |name: &str| known.borrow_mut().entry(name.to_owned()).or_insert_with(|| find(name)).clone();
        self.predicate
            .prune(&Containers { count, rows: rows.map(|rows| Arc::new(rows) as _), stats: &stats })
            .lift()
    }

    pub(super) fn keep_partitions(&self, def: &TableDef, partitions: &[Arc<Partition>]) -> Result<Vec<bool>> {
        // A range is one container, and a list one for each of its tuples.
        let tuples = |partition: &Partition| {
            if let Bounds::List(tuples) = &partition.bounds { tuples.len() } else { 1 }
        };
        let owners: Vec<(usize, usize)> = (0..partitions.len())
            .flat_map(|owner| (0..tuples(&partitions[owner])).map(move |tuple| (owner, tuple)))
            .collect();
        let columns = def.partition_columns();
        let stats = |name: &str| {
            let position = columns.iter().position(|&column| def.columns[column].name == name)?;
            let of = &def.columns[columns[position]].column_type;
            let end = |(owner, tuple): &(usize, usize), is_upper: bool| match &partitions[*owner].bounds {
                Bounds::List(tuples) => tuples[*tuple][position].as_deref(),
                // Within a range of several columns, only the first is bounded.
                Bounds::Range { lower, upper } => match if is_upper { upper } else { lower }.first() {
                    Some(Limit::Value(text)) if position == 0 => Some(text.as_str()),
                    _ => None,
                },
                Bounds::All => None,
            };
            let [least, most] = [false, true]
                .map(|is_upper| values(owners.iter().map(|container| end(container, is_upper)), of));
            let (least, mut most) = (least?, most?);
            let is_stepped = of.is_temporal() || of.is_integer() && *of != ColumnType::LargeInt;
            if is_stepped
                && columns.len() == 1
                && def.partitioning.as_ref().is_some_and(|partitioning| !partitioning.list)
            {
                // The upper bound itself is outside the range.
                let last: Int64Array = cast(&most, &DataType::Int64)
                    .ok()?
                    .as_primitive::<Int64Type>()
                    .unary(|bound| bound.saturating_sub(1));
                most = cast(&last, least.data_type()).ok()?;
            }
            let nulls = owners.iter().map(|container| end(container, false).map(|_| 0)).collect();
            Some(ColumnStats { least, most, nulls })
        };
        let mut keep = Vec::from_iter(partitions.iter().map(|partition| partition.bounds.is_default()));
        for ((owner, _), may_match) in owners.iter().zip(self.keep(owners.len(), None, &stats)?) {
            keep[*owner] |= may_match;
        }
        Ok(keep)
    }

    /// Every combination of hash column values that a matching row can have, if the filters fix them all.
    pub(super) fn bucket_keys(&self, def: &TableDef) -> Option<Vec<ArrayRef>> {
        let choices = |position: &usize| {
            let column = &def.columns[*position];
            let fixes = |known: &&LiteralGuarantee| {
                known.guarantee == Guarantee::In && known.column.name == column.name
            };
            let literals = &self.predicate.literal_guarantees().iter().find(fixes)?.literals;
            literals
                .iter()
                .all(|literal| literal.data_type() == column.column_type.arrow())
                .then(|| literals.iter().collect::<Vec<_>>())
        };
        let columns: Vec<Vec<&ScalarValue>> =
            def.positions(&def.hash_columns).iter().map(choices).collect::<Option<_>>()?;
        let count = columns
            .iter()
            .try_fold(1_usize, |count, values| count.checked_mul(values.len()))
            .filter(|count| (1..=MAX_BUCKET_KEYS).contains(count))?;
        let mut stride = 1;
        let combine = |values: &Vec<&ScalarValue>| {
            let column =
                ScalarValue::iter_to_array((0..count).map(|key| values[key / stride % values.len()].clone()));
            stride *= values.len();
            column.ok()
        };
        columns.iter().map(combine).collect::<Option<Vec<_>>>().filter(|columns| !columns.is_empty())
    }
}
