//! Functions that take a lambda. Each is defined on the array of the lambda's results, and can be given that instead.

use datafusion::arrow::array::{ArrayRef, UInt32Array, make_comparator};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, take};
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result};

use super::reshape::check_lengths;
use super::{arrays, element_type, select};
use crate::definition::{
    Arguments, Behavior, Builder, Definition, INT, Row, Value, array_of, define, define_typed, expect_count,
    int, list,
};
use crate::lambda::Lambda;
use crate::registry::Kind;

fn truths() -> ColumnType {
    array_of(ColumnType::Boolean)
}

fn of_truths(
    name: &'static str,
    returns: ColumnType,
    body: for<'a> fn(Row<'a>) -> Option<Value<'a>>,
) -> Definition {
    define(name, &[truths()], returns).by_row(body).lambda(Lambda::Results)
}

fn place(name: &'static str, find: fn(Row) -> Option<usize>) -> Definition {
    define(name, &[truths()], INT)
        .behavior(Behavior::SeesNull)
        .by_row(move |row| int(find(row).unwrap_or(0)))
        .lambda(Lambda::Results)
}

/// Takes an array and one of truths. `returns` gets the type of the first one's elements.
fn beside_truths(name: &'static str, returns: fn(ColumnType) -> ColumnType) -> Builder {
    define_typed(name, move |types, _| {
        expect_count(types, 2, 2)?;
        let element = element_type(&types[0])?;
        Ok((vec![array_of(element.clone()), truths()], returns(element)))
    })
    .behavior(Behavior::SeesNull)
}

/// The first argument's elements where the second is true.
fn chosen(row: Row) -> Option<impl Iterator<Item = usize>> {
    let pairs = row.items(0)?.zip(row.truths(1).into_iter().flatten());
    Some(pairs.filter(|(_, truth)| *truth == Some(true)).map(|(item, _)| item))
}

fn one_chosen(name: &'static str, is_last: bool) -> Definition {
    beside_truths(name, |element| element)
        .by_array(move |arguments| {
            let find = |index| {
                let mut chosen = chosen(Row { arguments, index })?;
                Some(if is_last { chosen.last() } else { chosen.next() }? as u32)
            };
            Ok(take(arguments.elements(0), &(0..arguments.rows).map(find).collect::<UInt32Array>(), None)?)
        })
        .lambda(Lambda::ArrayAndResults)
}

fn split(arguments: &Arguments, cuts_after: bool) -> Result<ArrayRef> {
    check_lengths(arguments)?;
    let (mut items, mut runs, mut counts, mut valid) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for row in (0..arguments.rows).map(|index| Row { arguments, index }) {
        let (whole, before) = (row.items(0).filter(|_| !row.has_null()).unwrap_or_default(), runs.len());
        let cuts = chosen(row).into_iter().flatten().map(|item| item + usize::from(cuts_after));
        let mut start = whole.start;
        for end in cuts
            .filter(|cut| (whole.start + 1..whole.end).contains(cut))
            .chain(whole.clone().last().map(|_| whole.end))
        {
            runs.push(end - std::mem::replace(&mut start, end));
        }
        items.extend(whole.map(|item| item as u32));
        counts.push(runs.len() - before);
        valid.push(!row.has_null());
    }
    let elements = take(arguments.elements(0), &UInt32Array::from(items), None)?;
    let runs =
        assemble(&arguments.types[0], vec![elements], OffsetBuffer::from_lengths(runs), None, Vec::new())?
            .array;
    Ok(assemble(
        &arguments.returns,
        vec![runs],
        OffsetBuffer::from_lengths(counts),
        Some(valid.into()),
        Vec::new(),
    )?
    .array)
}

fn sort_by(arguments: &Arguments) -> Result<ArrayRef> {
    check_lengths(arguments)?;
    let keys = crate::variant::sortable(arguments.elements(1))?;
    let order = make_comparator(&keys, &keys, SortOptions::default())?;
    select(arguments, |row, items| {
        let mut places = Vec::from_iter(0..items.len());
        if let Some(keys) = row.items(1) {
            places.sort_by(|a, b| order(keys.start + a, keys.start + b));
        }
        Some(places.into_iter().map(move |place| items.start + place))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let sorting = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2)?;
        let [values, keys] = [&types[0], &types[1]].map(|of| element_type(of).map(array_of));
        Ok((vec![values.clone()?, keys?], values?))
    };
    let runs = |element| array_of(array_of(element));
    vec![
        define_typed("array_map", arrays(1, 1)).by_array(|arguments| arguments.full(0)).lambda(Lambda::Results).doc(
            "The lambda's result for each element. It has a parameter for each array, and can read the row's columns",
            "array_map((x, y) -> x + y, [1, 2], [10, 20])",
            "[11, 22]",
        ),
        beside_truths("array_filter", array_of)
            .by_array(|arguments| select(arguments, |row, _| chosen(row).map(Vec::from_iter)))
            .lambda(Lambda::ArrayAndResults)
            .doc(
                "The elements for which it is true. Here and below, an array of its results can follow in place of the lambda",
                "array_filter(x -> x > 1, [1, 2, 3])",
                "[2, 3]",
            ),
        Definition::new("array_apply", Kind::Syntax).doc("`array_filter` by a comparison", "array_apply([1, 2, 3], '>=', 2)", "[2, 3]"),
        one_chosen("array_first", false).doc("The first such element, or NULL", "array_first(x -> x > 1, [1, 2, 3])", "2"),
        one_chosen("array_last", true).doc("The last one", "array_last(x -> x > 1, [1, 2, 3])", "3"),
        place("array_first_index", |row| Some(row.truths(0)?.position(|truth| truth == Some(true))? + 1))
            .doc("The first one's place, or 0", "array_first_index(x -> x > 5, [5, 6, 7])", "2"),
        place("array_last_index", |row| Some(row.truths(0)?.rposition(|truth| truth == Some(true))? + 1))
            .doc("The last one's place, or 0", "array_last_index(x -> x > 5, [5, 6, 7])", "3"),
        place("array_count", |row| Some(row.truths(0)?.filter(|truth| *truth == Some(true)).count()))
            .doc("How many there are, or 0 for NULL", "array_count(x -> x > 5, [5, 6, 7])", "2"),
        of_truths("array_exists", truths(), |row| list(row.truths(0)?.map(|truth| int(truth?))))
            .doc("Whether it is true of each element", "array_exists(x -> x > 1, [1, 2])", "[0, 1]"),
        of_truths("array_match_all", ColumnType::Boolean, |row| {
            let mut truths = row.truths(0)?;
            if truths.clone().any(|truth| truth == Some(false)) { int(0) } else { int(truths.all(|truth| truth.is_some()).then_some(1)?) }
        })
        .doc("Its results joined by AND", "array_match_all(x -> x > 1, [1, 2])", "0"),
        of_truths("array_match_any", ColumnType::Boolean, |row| {
            let mut truths = row.truths(0)?;
            if truths.clone().any(|truth| truth == Some(true)) { int(1) } else { int(truths.all(|truth| truth.is_some()).then_some(0)?) }
        })
        .doc("Its results joined by OR", "array_match_any(x -> x > 1, [1, 2])", "1"),
        beside_truths("array_split", runs)
            .by_array(|arguments| split(arguments, false))
            .lambda(Lambda::ArrayAndResults)
            .doc("The array cut before each element of which it is true", "array_split(x -> x = 2, [1, 2, 3])", "[[1], [2, 3]]"),
        beside_truths("array_reverse_split", runs)
            .by_array(|arguments| split(arguments, true))
            .lambda(Lambda::ArrayAndResults)
            .doc("Likewise, after each", "array_reverse_split(x -> x = 2, [1, 2, 3])", "[[1, 2], [3]]"),
        define_typed("array_sortby", sorting)
            .behavior(Behavior::SeesNull)
            .by_array(sort_by)
            .lambda(Lambda::ArrayAndResults)
            .doc("The elements in the order of its results", "array_sortby(x -> -x, [1, 3, 2])", "[3, 2, 1]"),
    ]
}
