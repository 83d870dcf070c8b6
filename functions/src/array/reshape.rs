//! Functions that add to, take from, reorder and nest arrays.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use super::{arrays, element_order, element_type, gather_from, select};
use crate::conditional::common;
use crate::definition::{
    Arguments, Behavior, Definition, INT, MANY, Row, Typing, array_of, define_typed, expect_count, int, list,
};
use crate::registry::Kind;

fn pushing(name: &'static str, to_front: bool) -> Definition {
    let typing = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2)?;
        let element = element_type(&array_of(common(&[element_type(&types[0])?, types[1].clone()])))?;
        Ok((vec![array_of(element.clone()), element.clone()], array_of(element)))
    };
    define_typed(name, typing).behavior(Behavior::SeesNull).by_array(move |arguments| {
        gather_from(
            arguments,
            &[arguments.elements(0).as_ref(), arguments.arrays[1].as_ref()],
            |row, chosen| {
                chosen.extend(row.items(0)?.map(|item| (0, item)));
                chosen.insert(if to_front { 0 } else { chosen.len() }, (1, arguments.position(1, row.index)));
                Some(())
            },
        )
    })
}

/// Takes arrays of any types, and gives what `returns` makes of their elements' types.
pub(crate) fn side_by_side(
    returns: fn(Vec<ColumnType>) -> ColumnType,
) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, 1, MANY)?;
        let elements = types.iter().map(element_type).collect::<Result<Vec<_>>>()?;
        Ok((elements.iter().cloned().map(array_of).collect(), returns(elements)))
    }
}

/// A struct whose members are `col1`, `col2` and so on.
pub(crate) fn numbered(members: Vec<ColumnType>) -> ColumnType {
    ColumnType::Struct((1..).map(|place| format!("col{place}")).zip(members).collect())
}

pub(super) fn check_lengths(arguments: &Arguments) -> Result<()> {
    for row in (0..arguments.rows).map(|index| Row { arguments, index }).filter(|row| !row.has_null()) {
        let length = |at| row.items(at).map_or(0, |items| items.len());
        if let Some(other) = (1..row.len()).map(length).find(|other| *other != length(0)) {
            bail!(Invalid, "the arrays must have the same size, not {} and {other}", length(0));
        }
    }
    Ok(())
}

/// Each row's arrays as one array of structs. `length` says how long it is, and shorter arrays go on with NULL.
pub(crate) fn zipped(arguments: &Arguments, length: impl Fn(Row) -> Option<usize>) -> Result<ArrayRef> {
    let ColumnType::Array(element) = &arguments.returns else { bail!(Internal, "it gives an array") };
    let rows = || (0..arguments.rows).map(|index| Row { arguments, index });
    let lengths = Vec::from_iter(rows().map(length));
    let member = |at: usize| {
        let places = rows().zip(&lengths).flat_map(|(row, length)| {
            let items = row.items(at).into_iter().flatten().map(|item| Some(item as u32));
            items.chain(std::iter::repeat(None)).take(length.unwrap_or(0))
        });
        let places: datafusion::arrow::array::UInt32Array = places.collect();
        Ok(datafusion::arrow::compute::take(arguments.elements(at), &places, None)?)
    };
    crate::limits::reserve(
        lengths.iter().flatten().sum::<usize>().saturating_mul(16 * arguments.arrays.len()),
    )?;
    let members = (0..arguments.arrays.len()).map(member).collect::<Result<_>>()?;
    let structs = assemble(element, members, OffsetBuffer::new_empty(), None, Vec::new())?.array;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect();
    Ok(assemble(&arguments.returns, vec![structs], offsets, Some(nulls), Vec::new())?.array)
}

fn flatten(arguments: &Arguments) -> Result<ArrayRef> {
    let mut levels = vec![arguments.elements(0)];
    while let Some(lists) = levels[levels.len() - 1].as_list_opt::<i32>() {
        levels.push(lists.values());
    }
    let (lists, leaves) = levels.split_at(levels.len() - 1);
    gather_from(arguments, &[leaves[0].as_ref()], |row, chosen| {
        let within = |items: Vec<usize>, level: &&ArrayRef| {
            let offsets = level.as_list::<i32>().offsets();
            let known = items.into_iter().filter(|&item| level.is_valid(item));
            known.flat_map(|item| offsets[item] as usize..offsets[item + 1] as usize).collect()
        };
        chosen.extend(lists.iter().fold(row.items(0)?.collect(), within).into_iter().map(|item| (0, item)));
        Some(())
    })
}

fn enumerate_equals(arguments: &Arguments) -> Result<ArrayRef> {
    check_lengths(arguments)?;
    let encode = |at: usize| {
        let elements = arguments.elements(at);
        crate::limits::reserve(2 * quayside_types::size::of_array(elements) + 64 * elements.len())?;
        Ok(RowConverter::new(vec![SortField::new(elements.data_type().clone())])?
            .convert_columns(std::slice::from_ref(elements))?)
    };
    let keys = (0..arguments.arrays.len()).map(encode).collect::<Result<Vec<_>>>()?;
    arguments.map_rows(|row| {
        let starts = (0..row.len()).map(|at| Some(row.items(at)?.start)).collect::<Option<Vec<_>>>()?;
        let mut counts = HashMap::<Vec<_>, usize>::default();
        list((0..row.items(0)?.len()).map(|place| {
            let count = counts
                .entry(keys.iter().zip(&starts).map(|(keys, start)| keys.row(start + place)).collect())
                .or_default();
            *count += 1;
            int(*count)
        }))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let flat = |types: &[ColumnType], variant: &str| {
        let (wanted, mut leaf) = arrays(1, 1)(types, variant)?;
        while let ColumnType::Array(element) = leaf {
            leaf = *element;
        }
        Ok((wanted, array_of(leaf)))
    };
    let seeded = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 2)?;
        let array = array_of(element_type(&types[0])?);
        Ok(([array.clone(), INT][..types.len()].to_vec(), array))
    };
    let counting = |types: &[ColumnType], variant: &str| Ok((arrays(1, 1)(types, variant)?.0, array_of(INT)));
    vec![
        pushing("array_pushback", false).aliases(&["array_append"]).doc(
            "The array with a value at its end, which may be NULL",
            "array_pushback([1], NULL)",
            "[1, null]",
        ),
        pushing("array_pushfront", true).doc("Likewise, at its start", "array_pushfront([1], 2)", "[2, 1]"),
        define_typed("array_popback", arrays(1, 1))
            .by_array(|arguments| {
                select(arguments, |_, items| Some(items.start..items.end.saturating_sub(1)))
            })
            .doc("The array without its last element", "array_popback([1, 2])", "[1]"),
        define_typed("array_popfront", arrays(1, 1))
            .by_array(|arguments| select(arguments, |_, items| Some(items.skip(1))))
            .doc("The array without its first element", "array_popfront([1, 2])", "[2]"),
        define_typed("array_reverse_sort", arrays(1, 1))
            .by_array(|arguments| {
                let order = element_order(arguments)?;
                select(arguments, |_, items| {
                    let mut items = Vec::from_iter(items);
                    items.sort_by(|&a, &b| order(b, a));
                    Some(items)
                })
            })
            .doc(
                "The elements in descending order, NULLs last",
                "array_reverse_sort([1, NULL, 2])",
                "[2, 1, null]",
            ),
        define_typed("array_shuffle", seeded)
            .behavior(Behavior::Volatile)
            .by_array(|arguments| {
                select(arguments, |row, items| {
                    let mut items = Vec::from_iter(items);
                    let seed = if row.len() == 1 { rand::random() } else { row.int(1) as u64 };
                    items.shuffle(&mut SmallRng::seed_from_u64(seed));
                    (!row.has_null()).then_some(items)
                })
            })
            .aliases(&["shuffle"])
            .doc(
                "The elements in a random order. A seed fixes it, though not to Doris's",
                "array_sort(array_shuffle([2, 1], 7))",
                "[1, 2]",
            ),
        define_typed("array_flatten", flat).by_array(flatten).doc(
            "The innermost elements of nested arrays",
            "array_flatten([[1], [2, 3]])",
            "[1, 2, 3]",
        ),
        define_typed("array_zip", side_by_side(|members| array_of(numbered(members))))
            .by_array(|arguments| {
                check_lengths(arguments)?;
                zipped(arguments, |row| row.items(0).filter(|_| !row.has_null()).map(|items| items.len()))
            })
            .doc(
                "A struct for each place in arrays of one size",
                "array_zip([1], ['a'])",
                r#"[{"col1":1, "col2":"a"}]"#,
            ),
        Definition::new("array_with_constant", Kind::Syntax).doc(
            "`array_repeat` with the count first",
            "array_with_constant(2, 7)",
            "[7, 7]",
        ),
        define_typed("array_enumerate", counting).by_row(|row| list((1..=row.items(0)?.len()).map(int))).doc(
            "The places of the elements",
            "array_enumerate(['a', 'b'])",
            "[1, 2]",
        ),
        define_typed("array_enumerate_uniq", side_by_side(|_| array_of(INT))).by_array(enumerate_equals).doc(
            "For each element, how many up to it are equal to it. Several arrays are compared together",
            "array_enumerate_uniq([7, 8, 7])",
            "[1, 1, 2]",
        ),
    ]
}
