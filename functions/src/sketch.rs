//! Functions that make and read BITMAP and HLL values.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use quayside_types::bitmap::{self, Bitmap};
use quayside_types::hll::Hll;
use quayside_types::{ColumnType, Result, error, excerpt};

use crate::definition::{
    Behavior, Definition, INT, MANY, Row, TEXT, Value, attempt, define, define_varying, int, large, text,
};
use crate::text::murmur3;

const BITMAP: ColumnType = ColumnType::Bitmap;

fn of<'a>(numbers: impl IntoIterator<Item = u64>) -> Option<Value<'a>> {
    Some(Value::Bytes(bitmap::encode(&numbers.into_iter().collect())))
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

/// Combines the arguments that are not NULL.
fn combine(row: Row<'_>, operation: fn(Bitmap, Bitmap) -> Bitmap) -> Option<Value<'_>> {
    let known = (0..row.len()).filter(|&at| !row.is_null(at)).map(|at| bitmap::decode(row.bytes(at)));
    let combined = known.collect::<Result<Vec<_>>>().map(|sets| sets.into_iter().reduce(operation));
    attempt(combined.map(|set| Some(Value::Bytes(bitmap::encode(&set?)))))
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
        define_varying("bitmap_and", 2, MANY, &[BITMAP], BITMAP)
            .by_row(|row| combine(row, |left, right| left & right))
            .doc("The members of all the sets", "bitmap_count(bitmap_and(to_bitmap(7), to_bitmap(8)))", "0"),
        define_varying("bitmap_or", 2, MANY, &[BITMAP], BITMAP)
            .behavior(Behavior::SeesNull)
            .by_row(|row| combine(row, |left, right| left | right))
            .doc(
                "The members of any set, skipping NULLs",
                "bitmap_to_string(bitmap_or(to_bitmap(7), NULL, to_bitmap(8)))",
                "7,8",
            ),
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
    ]
}
