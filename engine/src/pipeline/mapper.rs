//! Turns fields into routed rows of a table, and says what became of every other row.
//!
//! Each row ends as exactly one of loaded, filtered (bad) or unselected, and `max_filter_ratio` is judged on those
//! counts. The first step that drops a row decides which, so the steps have Doris's order and the optimizer cannot
//! see them: preceding filter, derived columns, conversion, generated columns, NOT NULL, `where`, length of text, partition.
//!
//! For a strict load into `(id INT NOT NULL, code VARCHAR(2))` with `where: id > 0`:
//!
//! | Fields | Outcome |
//! | --- | --- |
//! | `1`, `ab` | Loaded |
//! | `x`, `ab` | Filtered: `x` fails to convert before `where` could leave the row out |
//! | `-1`, `abc` | Unselected: `where` comes before the length is checked |
//! | `2`, `abc` | Filtered: too long |
//!
//! A bad row is a value here, never an error.

mod outcomes;
pub(crate) mod packed;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Int8Array, Int64Array, RecordBatch, UInt32Array,
    new_empty_array, new_null_array,
};
use datafusion::arrow::compute::kernels::numeric::neg;
use datafusion::arrow::compute::{FilterBuilder, take};
use datafusion::arrow::datatypes::{Int8Type, Int64Type, Schema, SchemaRef};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::PhysicalExpr;
use quayside_catalog::{Column, DELETE_SIGN};
use quayside_tvf::{Context, Decoded, Place, ReadOptions, Record};
use quayside_types::convert::canonical;
use quayside_types::exact::convert;
use quayside_types::format::Formatter;
use quayside_types::parse::{self, Problem};
use quayside_types::{ColumnType, Result, bail, error, excerpt};

use self::outcomes::RowOutcomes;
use self::packed::PackedMapper;
use super::counters::BatchCounts;
use super::generated;
use super::options::ReplayOptions;
use super::rejects::{Reject, Rejects};
use super::sink::{PackedSink, RowSink};
use super::target::Target;
use crate::output::with_schema;

#[derive(Clone)]
pub(crate) struct Compiled {
    /// What messages call it.
    pub(super) name: String,
    /// The column that it derives, if it is not a condition.
    pub(super) column: Option<String>,
    pub(super) expr: Arc<dyn PhysicalExpr>,
    pub(super) schema: SchemaRef,
    pub(super) of: ColumnType,
}

#[derive(Clone)]
pub(crate) enum Source {
    /// A field, or a derived value: they are numbered in that order.
    Slot(usize),
    /// An array of one value.
    Default(ArrayRef),
}

#[derive(Clone)]
pub(crate) struct Mapper {
    pub(crate) target: Arc<Target>,
    /// How the records were read, for hints. `None` for the rows of a query.
    pub(super) read: Option<ReadOptions>,
    pub(super) replay_options: Arc<ReplayOptions>,
    pub(super) slot_types: Vec<ColumnType>,
    /// One for each column of the table.
    pub(super) sources: Vec<Source>,
    pub(super) strict: bool,
    pub(super) conversion: parse::Options,
    pub(super) preceding_filter: Option<Compiled>,
    pub(super) derived: Vec<Compiled>,
    /// These see the table's columns.
    pub(super) generated: Vec<Compiled>,
    /// These two see the slots and then the table's columns.
    pub(super) delete_on: Option<Compiled>,
    pub(super) condition: Option<Compiled>,
    pub(super) flexible: bool,
    pub(super) negative: bool,
}

/// A value that did not fit its column.
struct Misfit {
    row: usize,
    column: usize,
    problem: Problem,
    value: String,
}

/// For each row of a partial update, a bit for each column that it sets.
fn patch_masks(columns: &[Column], rows: usize, states: impl Fn(usize, usize) -> bool) -> ArrayRef {
    let bit = |row, column: usize| {
        u8::from(column < columns.len() && (states(row, column) || columns[column].on_update_now))
    };
    let mask = |row| {
        (0..columns.len().div_ceil(8))
            .map(|byte| (0..8).map(|at| bit(row, byte * 8 + at) << at).sum())
            .collect::<Vec<u8>>()
    };
    Arc::new(BinaryArray::from_iter_values((0..rows).map(mask)))
}

impl Mapper {
    pub(crate) fn new(
        target: &Arc<Target>,
        slot_types: Vec<ColumnType>,
        sources: Vec<Source>,
        strict: bool,
        conversion: parse::Options,
        replay_options: Arc<ReplayOptions>,
    ) -> Result<Self> {
        // Types that can never meet are refused now, not at the first row.
        for (column, source) in target.table.def.columns.iter().zip(&sources) {
            if let Source::Slot(slot) = source {
                let of = &slot_types[*slot];
                convert(&new_empty_array(&of.arrow()), of, &column.column_type, conversion)
                    .map_err(|error| error.about(format_args!("column {}", column.name)))?;
            }
        }
        Ok(Self {
            target: Arc::clone(target),
            read: None,
            replay_options,
            slot_types,
            sources,
            strict,
            conversion,
            preceding_filter: None,
            derived: Vec::new(),
            generated: Vec::new(),
            delete_on: None,
            condition: None,
            flexible: false,
            negative: false,
        })
    }

    /// The mapper for a query's rows as they really come. DataFusion may settle on other types than it first gave.
    pub(crate) fn for_rows(&self, schema: &Schema) -> Self {
        let mut mapper = self.clone();
        for (planned, field) in mapper.slot_types.iter_mut().zip(schema.fields()) {
            let actual = ColumnType::of_arrow(field.data_type());
            if actual.arrow() != planned.arrow() {
                *planned = actual;
            }
        }
        mapper
    }

    /// Maps rows of a query. `first_row` is how many came before.
    pub(crate) fn accept_batch(
        &self,
        batch: &RecordBatch,
        first_row: u64,
    ) -> Result<(RecordBatch, BatchCounts)> {
        let (routed, mut outcomes) = self.map(batch.columns().to_vec(), batch.num_rows(), None)?;
        let mut counts = BatchCounts {
            loaded: routed.num_rows(),
            unselected: outcomes.unselected,
            ..BatchCounts::default()
        };
        if outcomes.rejects.is_empty() {
            return Ok((routed, counts));
        }
        outcomes.rejects.sort_by_key(|(row, _)| *row);
        let fed =
            self.target.table.def.columns.iter().zip(&self.sources).filter_map(
                |(column, source)| match source {
                    Source::Slot(slot) => Some((column.name.as_str(), batch.column(*slot))),
                    Source::Default(_) => None,
                },
            );
        let context =
            Context::of_rows(fed, &outcomes.rejects.iter().map(|(row, _)| *row).collect::<Vec<_>>())?;
        let locate = |(row, reject): (usize, Reject)| {
            let values =
                batch.columns().iter().zip(&self.slot_types).map(|(values, of)| self.value(values, of, row));
            Reject { line: first_row + row as u64 + 1, record: Record::of_values(values), ..reject }
        };
        counts.rejects = Rejects {
            place: Place { counts_rows: true, ..Place::default() },
            replay: Some((Arc::clone(&self.replay_options), context)),
            rows: outcomes.rejects.into_iter().map(locate).collect(),
            is_last: false,
        };
        Ok((routed, counts))
    }

    fn value(&self, values: &ArrayRef, of: &ColumnType, row: usize) -> String {
        let text = canonical(&values.slice(row, 1), of, self.conversion)
            .and_then(|value| Ok(Formatter::new(&value, of)?.text(0)));
        excerpt(text.ok().flatten().as_deref().unwrap_or("\\N").as_bytes(), 256)
    }

    fn map(
        &self,
        mut slots: Vec<ArrayRef>,
        rows: usize,
        decoded: Option<&Decoded>,
    ) -> Result<(RecordBatch, RowOutcomes)> {
        let def = &self.target.table.def;
        let mut outcomes = RowOutcomes { kept: vec![true; rows], unselected: 0, rejects: Vec::new() };
        if let Some(decoded) = decoded {
            self.reject_unreadable_fields(decoded, &mut outcomes);
        }
        if let Some(filter) = &self.preceding_filter {
            let truths = self.evaluate(filter, &slots, &mut outcomes)?;
            outcomes.select(&truths);
        }
        for derived in &self.derived {
            slots.push(self.evaluate(derived, &slots, &mut outcomes)?);
        }
        let (mut columns, mut misfits) = self.convert(&slots, rows, decoded)?;
        for step in &self.generated {
            let column = def.position(step.column.as_deref().unwrap_or_default())?;
            let values = self.evaluate(step, &columns, &mut outcomes)?;
            let conversion = parse::Options { zone: generated::zone_of(def)?, ..self.conversion };
            columns[column] = self.fit(&values, &step.of, column, conversion, &mut misfits)?;
        }
        let signs = self.mark_deletes(&slots, &mut columns, &mut outcomes)?;
        // A row that deletes its key needs only that key, and its sequence.
        let matters = |row: usize, column: &Column| {
            column.key
                || column.hidden
                || Some(column.id) == def.sequence
                || signs.as_ref().is_none_or(|signs| signs.value(row) == 0)
        };
        let is_sparse = self.is_sparse();
        let states = |row: usize, column: usize| match self.sources[column] {
            Source::Slot(slot) => !is_sparse || decoded.is_none_or(|decoded| decoded.states(row, slot)),
            Source::Default(_) => self.generates(column),
        };
        misfits.retain(|misfit| {
            self.refuses(misfit.problem) && matters(misfit.row, &def.columns[misfit.column])
        });
        let switch = if decoded.is_some() { "strict_mode" } else { "enable_insert_strict" };
        let reject_misfits = |outcomes: &mut RowOutcomes, too_long: bool| {
            for Misfit { row, column, problem, value } in
                misfits.iter().filter(|misfit| (misfit.problem == Problem::TooLong) == too_long)
            {
                let Column { name, column_type, .. } = &def.columns[*column];
                let field = if let Source::Slot(slot) = self.sources[*column] { Some(slot) } else { None };
                outcomes.reject(*row, || Reject {
                    field,
                    ..Reject::bad_value(name, column_type, value, *problem, switch)
                });
            }
        };
        reject_misfits(&mut outcomes, false);
        for (index, (column, values)) in def.columns.iter().zip(&mut columns).enumerate() {
            if let Some(start) = column.auto_increment {
                *values = self.generate(values, start)?;
            }
            for row in (0..rows)
                .filter(|_| is_sparse && column.key && column.auto_increment.is_none())
                .filter(|&row| !states(row, index))
            {
                outcomes.reject(row, || {
                    Reject::in_column(&column.name, format!("the key column {} is missing", column.name))
                });
            }
            if !column.nullable && values.null_count() > 0 {
                for row in (0..rows).filter(|&row| {
                    values.is_null(row)
                        && matters(row, column)
                        && (states(row, index) || !self.target.is_patch())
                }) {
                    outcomes.reject(row, || {
                        Reject::in_column(
                            &column.name,
                            format!("column({}) values is null while columns is not nullable", column.name),
                        )
                    });
                }
            }
        }
        if let Some(condition) = &self.condition {
            let truths = self.evaluate(condition, &[&slots[..], &columns].concat(), &mut outcomes)?;
            outcomes.select(&truths);
        }
        reject_misfits(&mut outcomes, true);
        if self.target.is_patch() {
            columns.push(patch_masks(&def.columns, rows, states));
        }
        Ok((self.route(columns, &mut outcomes)?, outcomes))
    }

    /// Sets the delete sign of the rows that `DELETE ON` chooses, and gives the signs if the table has them.
    fn mark_deletes(
        &self,
        slots: &[ArrayRef],
        columns: &mut [ArrayRef],
        outcomes: &mut RowOutcomes,
    ) -> Result<Option<Int8Array>> {
        let Some(sign) = self.target.table.def.find(DELETE_SIGN) else { return Ok(None) };
        let evaluate = |condition| self.evaluate(condition, &[slots, &*columns].concat(), outcomes);
        let deletes = self.delete_on.as_ref().map(evaluate).transpose()?;
        let is_chosen = |row| {
            deletes.as_ref().is_some_and(|deletes| deletes.is_valid(row) && deletes.as_boolean().value(row))
        };
        let given = columns[sign].as_primitive::<Int8Type>().iter().enumerate();
        let signs = Int8Array::from_iter_values(
            given.map(|(row, sign)| i8::from(sign.unwrap_or(0) != 0 || is_chosen(row))),
        );
        columns[sign] = Arc::new(signs.clone());
        Ok(Some(signs))
    }

    fn refuses(&self, problem: Problem) -> bool {
        self.strict || problem == Problem::NotUtf8
    }

    /// Rejects the rows with a bad value in a field that an expression would otherwise see as NULL.
    fn reject_unreadable_fields(&self, decoded: &Decoded, outcomes: &mut RowOutcomes) {
        if decoded.bad_values.is_empty() {
            return;
        }
        let early = self.preceding_filter.iter().chain(&self.derived);
        let mut read = HashMap::new();
        for step in early.chain(&self.delete_on).chain(&self.condition) {
            let fields = collect_columns(&step.expr).into_iter();
            read.extend(fields.map(|field| (field.index(), field.name().to_owned())));
        }
        for bad in decoded.bad_values.iter().filter(|bad| self.refuses(bad.problem)) {
            if let Some(name) = read.get(&bad.field) {
                let of = &self.slot_types[bad.field];
                outcomes.reject(bad.row, || Reject {
                    field: Some(bad.field),
                    ..Reject::bad_value(name, of, &bad.value, bad.problem, "strict_mode")
                });
            }
        }
    }

    fn convert(
        &self,
        slots: &[ArrayRef],
        rows: usize,
        decoded: Option<&Decoded>,
    ) -> Result<(Vec<ArrayRef>, Vec<Misfit>)> {
        let (mut columns, mut misfits) = (Vec::new(), Vec::new());
        for (index, (column, source)) in self.target.table.def.columns.iter().zip(&self.sources).enumerate() {
            let values = match source {
                Source::Default(value) => take(value, &UInt32Array::from_value(0, rows), None)?,
                &Source::Slot(slot) => {
                    let (values, of) = (&slots[slot], &self.slot_types[slot]);
                    // A row that lacks the field has the column's default, which need not be exact.
                    let is_written = |row| decoded.is_none_or(|decoded| decoded.states(row, slot));
                    let bad_values = decoded
                        .iter()
                        .flat_map(|decoded| &decoded.bad_values)
                        .filter(|bad| bad.field == slot && (!self.conversion.exact || is_written(bad.row)));
                    misfits.extend(bad_values.map(|bad| Misfit {
                        row: bad.row,
                        column: index,
                        problem: bad.problem,
                        value: bad.value.clone(),
                    }));
                    if decoded.is_some_and(|decoded| slot < decoded.columns.len())
                        && *of == column.column_type
                    {
                        Arc::clone(values)
                    } else {
                        self.fit(values, of, index, self.conversion, &mut misfits)?
                    }
                }
            };
            columns.push(if self.negative && !column.key { neg(&values)? } else { values });
        }
        Ok((columns, misfits))
    }

    /// Converts values to the type of a column, and notes those that do not fit.
    fn fit(
        &self,
        values: &ArrayRef,
        of: &ColumnType,
        column: usize,
        conversion: parse::Options,
        misfits: &mut Vec<Misfit>,
    ) -> Result<ArrayRef> {
        let converted = convert(values, of, &self.target.table.def.columns[column].column_type, conversion)?;
        let faults = converted.faults.iter().filter(|fault| self.refuses(fault.problem));
        misfits.extend(faults.map(|fault| Misfit {
            row: fault.row,
            column,
            problem: fault.problem,
            value: self.value(values, of, fault.row),
        }));
        Ok(converted.array)
    }

    /// Whether a column for which a row has no field keeps its stored value.
    pub(super) fn is_sparse(&self) -> bool {
        self.flexible || self.conversion.exact && self.target.is_patch()
    }

    /// Gives each NULL of an AUTO_INCREMENT column a new value.
    fn generate(&self, values: &ArrayRef, start: i64) -> Result<ArrayRef> {
        let count = values.null_count() as i64;
        let first = self.target.table.generated.fetch_add(count, Ordering::SeqCst);
        let end = start
            .checked_add(first + count)
            .ok_or_else(|| error!(Limit, "the AUTO_INCREMENT column has run out of values"))?;
        let mut generated = start + first..end;
        let mut first_id = self.target.first_id.lock();
        *first_id = first_id.take().into_iter().chain(generated.clone().next()).min();
        drop(first_id);
        Ok(Arc::new(
            values
                .as_primitive::<Int64Type>()
                .iter()
                .map(|value| value.or_else(|| generated.next()))
                .collect::<Int64Array>(),
        ))
    }

    /// Drops the rows that are not kept, and adds each remaining row's tablet.
    fn route(&self, mut columns: Vec<ArrayRef>, outcomes: &mut RowOutcomes) -> Result<RecordBatch> {
        let retain = |columns: &mut Vec<ArrayRef>, kept: Vec<bool>| {
            let filter = FilterBuilder::new(&BooleanArray::from(kept)).optimize().build();
            columns
                .iter()
                .map(|column| filter.filter(column))
                .collect::<Result<_, _>>()
                .map(|kept| *columns = kept)
        };
        if !outcomes.keeps_all() {
            retain(&mut columns, outcomes.kept.clone())?;
        }
        let slots = self.target.router.route(&columns, columns[0].len())?;
        if slots.contains(&None) {
            let def = &self.target.table.def;
            let originals: Vec<usize> = (0..outcomes.kept.len()).filter(|&row| outcomes.kept[row]).collect();
            for row in (0..slots.len()).filter(|&row| slots[row].is_none()) {
                let values = def
                    .partition_columns()
                    .into_iter()
                    .map(|column| self.value(&columns[column], &def.columns[column].column_type, row));
                outcomes.reject(originals[row], || {
                    Reject::because(format!(
                        "no partition for this tuple. tuple=({})",
                        values.collect::<Vec<_>>().join(", ")
                    ))
                });
            }
            retain(&mut columns, slots.iter().map(Option::is_some).collect())?;
        }
        let slots = UInt32Array::from_iter_values(slots.into_iter().flatten().map(|slot| slot.0));
        let rows = slots.len();
        columns.push(Arc::new(slots));
        with_schema(&self.target.schema, columns, rows)
    }
}

impl RowSink for Mapper {
    fn pack(&self) -> Result<PackedSink> {
        Ok(PackedSink::Mapper(Box::new(PackedMapper::new(self)?)))
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.target.schema)
    }

    fn describe(&self) -> String {
        let steps = self
            .preceding_filter
            .iter()
            .chain(&self.derived)
            .chain(&self.generated)
            .chain(&self.delete_on)
            .chain(&self.condition);
        let steps: String = steps.map(|step| format!(", {}: {}", step.name, step.expr)).collect();
        format!("strict={}{steps}", self.strict)
    }

    fn accept(&self, mut decoded: Decoded) -> Result<(RecordBatch, BatchCounts)> {
        let unneeded = || new_null_array(&ColumnType::Null.arrow(), decoded.rows);
        let slots = decoded.columns.iter().map(|field| field.clone().unwrap_or_else(unneeded)).collect();
        let (routed, outcomes) = self.map(slots, decoded.rows, Some(&decoded))?;
        let Some(options) = &self.read else { bail!(Internal, "a query's mapper was given records") };
        let rejects = Rejects::of(&mut decoded, outcomes.rejects, options, Some(&self.replay_options))?;
        Ok((
            routed.clone(),
            BatchCounts {
                loaded: routed.num_rows(),
                unselected: outcomes.unselected + decoded.blank_rows,
                rejects,
                ..BatchCounts::default()
            },
        ))
    }
}
