//! Bitmaps combined, compared and cut.

use quayside_types::bitmap::{self, Bitmap};
use quayside_types::{ColumnType, Result};

use super::{BITMAP, encoded, with_bitmap};
use crate::definition::{Behavior, Definition, INT, MANY, Row, Value, attempt, define, define_varying, int};

type Operation = fn(Bitmap, Bitmap) -> Bitmap;

/// Combines the arguments that are not NULL.
fn combine(row: Row, operation: Operation) -> Result<Option<Bitmap>> {
    let known = (0..row.len()).filter(|&at| !row.is_null(at)).map(|at| bitmap::decode(row.bytes(at)));
    Ok(known.collect::<Result<Vec<_>>>()?.into_iter().reduce(operation))
}

/// The function that gives the set, and the one that counts its members.
fn combining(
    [name, count]: [&'static str; 2],
    most: usize,
    skips_nulls: bool,
    operation: Operation,
) -> [Definition; 2] {
    let combined =
        move |row: Row| if row.has_null() && !skips_nulls { Ok(None) } else { combine(row, operation) };
    let function =
        |name, returns| define_varying(name, 2, most, &[BITMAP], returns).behavior(Behavior::SeesNull);
    [
        function(name, BITMAP).by_row(move |row| attempt(combined(row).map(|set| encoded(&set?)))),
        function(count, INT)
            .by_row(move |row| attempt(combined(row).map(|set| int(set.map_or(0, |set| set.len()))))),
    ]
}

fn comparing(name: &'static str, test: fn(&Bitmap, &Bitmap) -> bool) -> Definition {
    define(name, &[BITMAP, BITMAP], ColumnType::Boolean).by_row(move |row| {
        with_bitmap(row, |first| {
            attempt(bitmap::decode(row.bytes(1)).map(|second| int(test(&first, &second))))
        })
    })
}

/// At most `count` members, after the `skipped` smallest.
fn by_rank<'a>(mut set: Bitmap, skipped: u64, count: u64) -> Option<Value<'a>> {
    if let Some(end) = set.select(skipped.saturating_add(count)) {
        set.remove_range(end..);
    }
    match set.select(skipped) {
        Some(first) => _ = set.remove_range(..first),
        None => set.clear(),
    }
    encoded(&set)
}

fn cutting(name: &'static str, cut: fn(Bitmap, i64, u64) -> Option<Value<'static>>) -> Definition {
    define(name, &[BITMAP, INT, INT], BITMAP)
        .by_row(move |row| with_bitmap(row, |set| cut(set, row.int(1), row.int(2).try_into().ok()?)))
}

fn below(set: &Bitmap, member: u64) -> u64 {
    set.rank(member) - u64::from(set.contains(member))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let sets = "bitmap_from_string('1,2'), bitmap_from_string('2,3')";
    let documented = |[set, count]: [Definition; 2], summary: &str, members: &str| {
        let examples =
            (format!("bitmap_to_string({}({sets}))", set.names[0]), format!("{}({sets})", count.names[0]));
        [
            set.doc(summary, &examples.0, members),
            count.doc(
                "Their number, or 0 in place of NULL",
                &examples.1,
                &members.split(',').count().to_string(),
            ),
        ]
    };
    let [difference, its_count] =
        combining(["bitmap_and_not", "bitmap_and_not_count"], 2, false, |left, right| left - right);
    let combinations = [
        documented(
            combining(["bitmap_and", "bitmap_and_count"], MANY, false, |left, right| left & right),
            "The members of all the sets",
            "2",
        ),
        documented(
            combining(["bitmap_or", "bitmap_or_count"], MANY, true, |left, right| left | right),
            "The members of any set, skipping NULLs",
            "1,2,3",
        ),
        documented(
            combining(["bitmap_xor", "bitmap_xor_count"], MANY, false, |left, right| left ^ right),
            "The members of an odd number of the sets",
            "1,3",
        ),
        documented(
            [
                difference.aliases(&["bitmap_andnot", "bitmap_not"]),
                its_count.aliases(&["bitmap_andnot_count"]),
            ],
            "The members of the first set that the second lacks",
            "1",
        ),
    ];
    let cut = |name: &str, arguments: &str| {
        format!("bitmap_to_string({name}(bitmap_from_string('2,4,6,8'), {arguments}))")
    };
    let others = [
        comparing("bitmap_has_any", |first, second| !first.is_disjoint(second)).doc(
            "Whether two sets share a member",
            &format!("bitmap_has_any({sets})"),
            "1",
        ),
        comparing("bitmap_has_all", Bitmap::is_superset).doc(
            "Whether the first has every member of the second",
            &format!("bitmap_has_all({sets})"),
            "0",
        ),
        define("bitmap_min", &[BITMAP], INT)
            .by_row(|row| with_bitmap(row, |set| int(set.min()? as i64)))
            .doc("The smallest member, or NULL", "bitmap_min(bitmap_empty())", "NULL"),
        define("bitmap_max", &[BITMAP], INT)
            .by_row(|row| with_bitmap(row, |set| int(set.max()? as i64)))
            .doc("The largest member, or NULL", "bitmap_max(bitmap_from_string('3,1'))", "3"),
        define("bitmap_remove", &[BITMAP, INT], BITMAP)
            .by_row(|row| with_bitmap(row, |set| encoded(&(set - Bitmap::from([row.int(1) as u64])))))
            .doc("The set without a member", &cut("bitmap_remove", "4"), "2,6,8"),
        cutting("bitmap_subset_in_range", |set, start, end| {
            let skipped = below(&set, u64::try_from(start).ok().filter(|start| *start < end)?);
            let count = below(&set, end) - skipped;
            by_rank(set, skipped, count)
        })
        .doc(
            "The members from one number up to another, or NULL if there is no such range",
            &cut("bitmap_subset_in_range", "4, 8"),
            "4,6",
        ),
        cutting("bitmap_subset_limit", |set, start, count| {
            let skipped = below(&set, start.try_into().ok()?);
            by_rank(set, skipped, count)
        })
        .doc("At most n members from a number on", &cut("bitmap_subset_limit", "3, 2"), "4,6"),
        cutting("sub_bitmap", |set, place, count| {
            let skipped = if place < 0 { set.len().checked_add_signed(place)? } else { place as u64 };
            (skipped < set.len() && count > 0).then(|| by_rank(set, skipped, count))?
        })
        .doc(
            "At most n members from a place that counts from 0, or back from -1. NULL if there are none",
            &cut("sub_bitmap", "-3, 2"),
            "4,6",
        ),
    ];
    combinations.into_iter().flatten().chain(others).collect()
}
