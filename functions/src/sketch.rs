//! Functions that make and read BITMAP, HLL and QUANTILE_STATE values.

mod exchange;
pub(crate) mod sets;

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::Int64Type;
use quayside_types::bitmap::{self, Bitmap};
use quayside_types::hll::Hll;
use quayside_types::quantiles::Quantiles;
use quayside_types::{ColumnType, error, excerpt};

use crate::definition::{
    Behavior, Definition, INT, Row, TEXT, Value, array_of, attempt, bytes, define, fail, float, int, large,
    list, text,
};
use crate::hash::{murmur3, murmur3_64};

const BITMAP: ColumnType = ColumnType::Bitmap;

fn of<'a>(numbers: impl IntoIterator<Item = u64>) -> Option<Value<'a>> {
    encoded(&numbers.into_iter().collect())
}

fn encoded<'a>(set: &Bitmap) -> Option<Value<'a>> {
    Some(Value::Bytes(bitmap::encode(set)))
}

/// What is not a whole number from 0 up gives the empty set, unless that is `refused`.
fn to_bitmap(row: Row<'_>, refused: bool) -> Option<Value<'_>> {
    let written = if row.is_null(0) { "" } else { row.text(0).trim() };
    match written.parse() {
        Err(_) if refused && !written.is_empty() => Some(Value::Error(error!(
            DataQuality,
            "'{}' is not a whole number from 0 to {}",
            excerpt(written.as_bytes(), 256),
            u64::MAX
        ))),
        number => of(number.ok()),
    }
}

fn with_bitmap<'a>(row: Row<'a>, read: impl FnOnce(Bitmap) -> Option<Value<'a>>) -> Option<Value<'a>> {
    attempt(bitmap::decode(row.bytes(0)).map(read))
}

pub(crate) fn with_share<'a>(share: f64, then: impl FnOnce(f64) -> Option<Value<'a>>) -> Option<Value<'a>> {
    if (0.0..=1.0).contains(&share) {
        then(share)
    } else if share.is_nan() {
        fail("a percentile must be from 0 to 1, not null or NaN")
    } else {
        fail(format!("a percentile must be from 0 to 1, not {share}"))
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let sketch = |sketch: Hll| Some(Value::Bytes(sketch.encode()));
    vec![
        define("to_bitmap", &[TEXT], BITMAP)
            .behavior(Behavior::SeesNull)
            .by_row(|row| to_bitmap(row, row.env().checked))
            .doc(
                "The set of one whole number from 0 up. Anything else, NULL too, gives the empty set",
                "bitmap_to_string(to_bitmap(7))",
                "7",
            ),
        define("to_bitmap_with_check", &[TEXT], BITMAP)
            .behavior(Behavior::SeesNull)
            .by_row(|row| to_bitmap(row, true))
            .doc("The same, but a bad value is an error", "bitmap_count(to_bitmap_with_check('7'))", "1"),
        define("bitmap_empty", &[], BITMAP).by_row(|_| of([])).doc(
            "The empty set",
            "bitmap_count(bitmap_empty())",
            "0",
        ),
        define("bitmap_hash", &[TEXT], BITMAP)
            .behavior(Behavior::SeesNull)
            .by_row(|row| of((!row.is_null(0)).then(|| murmur3(row.text(0).as_bytes(), 104_729).into())))
            .doc(
                "The set of a text's 32-bit hash, or the empty set for NULL",
                "bitmap_count(bitmap_hash('tug'))",
                "1",
            ),
        define("bitmap_from_string", &[TEXT], BITMAP)
            .behavior(Behavior::Conversion)
            .by_row(|row| {
                of(row
                    .text(0)
                    .split_terminator(',')
                    .map(|number| number.trim().parse().ok())
                    .collect::<Option<Vec<_>>>()?)
            })
            .doc(
                "The set of a list of numbers with commas, or NULL if one is bad",
                "bitmap_count(bitmap_from_string('3,1,3'))",
                "2",
            ),
        define("bitmap_to_string", &[BITMAP], TEXT)
            .by_row(|row| {
                with_bitmap(row, |set| {
                    let digits = set.max().map_or(0, |most| most.checked_ilog10().unwrap_or(0) as usize + 2);
                    large(set.len() as usize * digits, || {
                        let mut all = String::new();
                        set.iter().for_each(|number| _ = write!(all, "{number},"));
                        all.pop();
                        text(all)
                    })
                })
            })
            .doc("The members in order, with commas", "bitmap_to_string(bitmap_from_string('3,1'))", "1,3"),
        define("bitmap_count", &[BITMAP], INT)
            .behavior(Behavior::SeesNull)
            .by_row(|row| if row.is_null(0) { int(0) } else { with_bitmap(row, |set| int(set.len())) })
            .doc("The number of members, or 0 for NULL", "bitmap_count(NULL)", "0"),
        define("bitmap_contains", &[BITMAP, TEXT], ColumnType::Boolean)
            .by_row(|row| {
                with_bitmap(row, |set| int(row.text(1).parse().is_ok_and(|number| set.contains(number))))
            })
            .doc("Whether a number is a member", "bitmap_contains(to_bitmap(7), 7)", "1"),
        define("bitmap_hash64", &[TEXT], BITMAP)
            .behavior(Behavior::SeesNull)
            .by_row(|row| of((!row.is_null(0)).then(|| murmur3_64(row.text(0).as_bytes(), 0))))
            .doc(
                "`bitmap_hash` with 64 bits",
                "bitmap_to_string(bitmap_hash64('hello'))",
                "15231136565543391023",
            ),
        define("bitmap_from_array", &[array_of(INT)], BITMAP)
            .behavior(Behavior::Conversion)
            .by_row(|row| {
                let numbers = row.arguments.elements(0).as_primitive::<Int64Type>();
                let member = |item| u64::try_from(numbers.is_valid(item).then(|| numbers.value(item))?).ok();
                of(row.items(0)?.map(member).collect::<Option<Vec<_>>>()?)
            })
            .doc(
                "The set of an array's numbers, or NULL if one is negative or NULL",
                "bitmap_to_string(bitmap_from_array([3, 1, 3]))",
                "1,3",
            ),
        define("bitmap_to_array", &[BITMAP], array_of(INT))
            .by_row(|row| with_bitmap(row, |set| list(set.iter().map(|member| int(member as i64)))))
            .doc("The members in order", "bitmap_to_array(bitmap_from_string('3,1'))", "[1, 3]"),
        define("bitmap_from_base64", &[TEXT], BITMAP)
            .behavior(Behavior::Conversion)
            .by_row(|row| encoded(&exchange::read(&BASE64_STANDARD.decode(row.text(0)).ok()?).ok()?))
            .doc(
                "A set from Doris's encoding in Base64, or NULL",
                "bitmap_to_string(bitmap_from_base64('AQcAAAA='))",
                "7",
            ),
        define("bitmap_to_base64", &[BITMAP], TEXT)
            .by_row(|row| {
                with_bitmap(row, |set| {
                    attempt(exchange::write(set).map(|bytes| text(BASE64_STANDARD.encode(bytes))))
                })
            })
            .doc("A set in that encoding", "bitmap_to_base64(to_bitmap(7))", "AQcAAAA="),
        define("hll_hash", &[TEXT], ColumnType::Hll)
            .behavior(Behavior::SeesNull)
            .by_row(move |row| {
                sketch(if row.is_null(0) { Hll::default() } else { Hll::of(row.text(0).as_bytes()) })
            })
            .doc(
                "The sketch of one value, or the empty sketch for NULL",
                "hll_cardinality(hll_hash('tug'))",
                "1",
            ),
        define("hll_empty", &[], ColumnType::Hll).by_row(move |_| sketch(Hll::default())).doc(
            "The sketch of no values",
            "hll_cardinality(hll_empty())",
            "0",
        ),
        define("hll_from_base64", &[TEXT], ColumnType::Hll)
            .behavior(Behavior::Conversion)
            .by_row(move |row| sketch(Hll::decode(&BASE64_STANDARD.decode(row.text(0)).ok()?).ok()?))
            .doc(
                "A sketch from Doris's encoding in Base64, or NULL",
                "hll_cardinality(hll_from_base64('AA=='))",
                "0",
            ),
        define("hll_to_base64", &[ColumnType::Hll], TEXT)
            .by_row(|row| text(BASE64_STANDARD.encode(row.bytes(0))))
            .doc("A sketch in that encoding", "hll_to_base64(hll_empty())", "AA=="),
        define("hll_cardinality", &[ColumnType::Hll], INT)
            .behavior(Behavior::SeesNull)
            .by_row(|row| {
                if row.is_null(0) {
                    int(0)
                } else {
                    attempt(Hll::decode(row.bytes(0)).map(|sketch| int(sketch.cardinality())))
                }
            })
            .doc("An estimate of the number of distinct values, or 0 for NULL", "hll_cardinality(NULL)", "0"),
        define("to_quantile_state", &[ColumnType::Double, ColumnType::Double], ColumnType::QuantileState)
            .behavior(Behavior::SeesNull)
            .by_row(|row| {
                let mut state = Quantiles::default();
                state.set_compression(row.float(1));
                if !row.is_null(0) {
                    state.add(row.float(0), 1.0);
                }
                bytes(state.encode())
            })
            .doc("The state of one number, or the empty state for NULL. It keeps about as many points as the second argument says, from 2048 to 10,000", "quantile_percent(to_quantile_state(7, 2048), 0.5)", "7"),
        define("quantile_state_empty", &[], ColumnType::QuantileState).by_row(|_| bytes(Quantiles::default().encode())).doc("The state of no numbers", "quantile_percent(quantile_state_empty(), 0.5)", "NULL"),
        define("quantile_percent", &[ColumnType::QuantileState, ColumnType::Double], ColumnType::Double)
            .by_row(|row| with_share(row.float(1), |share| attempt(Quantiles::decode(row.bytes(0)).map(|mut state| float(state.percentile(share)?)))))
            .doc("A state's percentile from 0 to 1, which is exact for up to 2048 numbers", "quantile_percent(to_quantile_state(7, 2048), 1)", "7"),
    ]
}
