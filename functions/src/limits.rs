//! Keeps a call within the statement's memory, and lets it be stopped. Every scalar function is called through here.

use std::cell::Cell;
use std::ops::Range;
use std::thread::LocalKey;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::{concat, take};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use quayside_types::{Result, bail, size};

use crate::Lift;

/// A function is given about this many bytes at a time, in which a constant counts once for each row.
const SLICE_BYTES: usize = 4 << 20;
/// Less is not worth asking for.
const SMALL_BYTES: usize = 64 << 10;
/// The planner leaves larger work for when the query runs. It would copy, hash and print the constant many times.
const MOST_FOLDED: usize = 256 << 10;

/// A generator may give this many rows long arrays at once, as far as memory allows.
const FEW_ROWS: usize = 16;

thread_local! {
    static IS_FOLDING: Cell<bool> = const { Cell::new(false) };
    /// Set where smaller batches would only slow the narrow rows around a wide value: before it, as with a whole
    /// table's `array_agg`, or after it, as with a generator's long array.
    static KEEPS_BATCHES: Cell<bool> = const { Cell::new(false) };
}

fn with_flag<T>(flag: &'static LocalKey<Cell<bool>>, value: bool, work: impl FnOnce() -> T) -> T {
    struct Restore(&'static LocalKey<Cell<bool>>, bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _restore = Restore(flag, flag.replace(value));
    work()
}

/// Runs a part of the planner that works out constants.
pub fn folding<T>(plan: impl FnOnce() -> T) -> T {
    with_flag(&IS_FOLDING, true, plan)
}

fn fit_row(bytes: usize) -> Result<()> {
    if KEEPS_BATCHES.get() { Ok(()) } else { quayside_watch::fit_row(bytes) }
}

/// Comes before a function allocates `bytes`.
#[inline]
pub(crate) fn reserve(bytes: usize) -> Result<()> {
    if bytes < SMALL_BYTES { Ok(()) } else { spend(bytes, bytes) }
}

/// Comes before a function makes a value of `bytes` for one row. It is then copied into the result.
#[inline]
pub(crate) fn reserve_value(bytes: usize) -> Result<()> {
    if bytes > SMALL_BYTES && !IS_FOLDING.get() {
        fit_row(bytes)?;
    }
    reserve(bytes.saturating_mul(2))
}

/// Comes before about `steps` of work, which allocate `bytes`.
pub(crate) fn spend(steps: usize, bytes: usize) -> Result<()> {
    if steps > MOST_FOLDED && IS_FOLDING.get() {
        bail!(Limit, "it is too large to work out while the query is planned");
    }
    quayside_watch::claim(bytes.min(isize::MAX as usize))
}

/// Follows the results of one call as they grow, in buffers that double.
#[derive(Default)]
pub(crate) struct Growth {
    claimed: usize,
}

impl Growth {
    /// The first `rows` results are about to have `bytes`.
    #[inline]
    pub(crate) fn to(&mut self, bytes: usize, rows: usize) -> Result<()> {
        if bytes <= self.claimed + SLICE_BYTES {
            return Ok(());
        }
        if bytes > 1 << 30 {
            bail!(Limit, "the results for one batch of rows are larger than 1 GiB");
        }
        self.claimed = bytes;
        spend(bytes, 0).and_then(|()| fit_row(bytes / rows.max(1)))?;
        reserve(bytes)
    }
}

fn bytes_in(argument: &ColumnarValue, rows: Range<usize>) -> usize {
    match argument {
        ColumnarValue::Array(values) => size::of_rows(values, rows),
        ColumnarValue::Scalar(value) if value.data_type().is_primitive() => 8 * rows.len(),
        ColumnarValue::Scalar(value) => value.size() * rows.len(),
    }
}

fn rows_of(argument: &ColumnarValue, rows: &Range<usize>) -> Result<ColumnarValue> {
    let ColumnarValue::Array(values) = argument else { return Ok(argument.clone()) };
    Ok(ColumnarValue::Array(if values.data_type().is_nested() {
        // A slice of lists would still have the elements of all.
        take(values, &UInt32Array::from_iter_values(rows.start as u32..rows.end as u32), None)?
    } else {
        values.slice(rows.start, rows.len())
    }))
}

/// Calls `function` on as many rows at a time as are quickly done. `extra` is what some rows cost beyond the size of
/// their arguments.
pub(crate) fn call_in_slices(
    name: &str,
    is_volatile: bool,
    call: ScalarFunctionArgs,
    extra: &dyn Fn(Range<usize>) -> usize,
    function: &dyn Fn(ScalarFunctionArgs) -> Result<ColumnarValue>,
) -> Result<ColumnarValue> {
    let named = |error: quayside_types::Error| error.about(name);
    let is_constant =
        !is_volatile && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
    let count = if is_constant { 1 } else { call.number_rows };
    let given =
        |rows: Range<usize>| call.args.iter().map(|argument| bytes_in(argument, rows.clone())).sum::<usize>();
    let cost = |rows: Range<usize>| given(rows.clone()).saturating_add(extra(rows));
    let whole = cost(0..count);
    if whole <= SLICE_BYTES || count == 1 {
        reserve(given(0..count)).map_err(named)?;
        let is_unnested = name.contains("explode") && call.number_rows <= FEW_ROWS;
        let keeps_batches = is_unnested || !is_constant && count == 1 && given(0..1) > SMALL_BYTES;
        return with_flag(&KEEPS_BATCHES, keeps_batches, || {
            let result = function(call)?;
            let bytes = bytes_in(&result, 0..count);
            if bytes > SMALL_BYTES {
                spend(bytes, 0).and_then(|()| fit_row(bytes / count)).map_err(named)?;
            }
            Ok(result)
        });
    }
    let (mut results, mut bytes, mut growth) = (Vec::<ArrayRef>::new(), 0, Growth::default());
    for rows in size::runs(count, SLICE_BYTES, cost) {
        spend(0, given(rows.clone())).map_err(named)?;
        let slice = ScalarFunctionArgs {
            args: call.args.iter().map(|argument| rows_of(argument, &rows)).collect::<Result<_>>()?,
            arg_fields: call.arg_fields.clone(),
            number_rows: rows.len(),
            return_field: call.return_field.clone(),
            config_options: call.config_options.clone(),
        };
        let result = function(slice)?.into_array(rows.len()).lift()?;
        bytes += size::of_array(&result);
        growth.to(bytes, rows.end).map_err(named)?;
        results.push(result);
    }
    Ok(ColumnarValue::Array(concat(&Vec::from_iter(results.iter().map(AsRef::as_ref)))?))
}
