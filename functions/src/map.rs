//! Functions that search maps, and that make them from text and from pairs.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashSet;
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail, map};

use crate::array::matcher_of;
use crate::definition::{
    Arguments, Behavior, Definition, TEXT, define_typed, define_varying, expect_count, int, list, text,
};
use crate::nested::offsets;

fn map_type(given: &ColumnType) -> Result<ColumnType> {
    match given {
        ColumnType::Map(..) => Ok(given.clone()),
        ColumnType::Null => Ok(ColumnType::Map(TEXT.into(), TEXT.into())),
        other => bail!(Invalid, "it takes a map, not {other}"),
    }
}

/// The keys and the values of all the maps, with their types.
pub(crate) fn entries<'a>(maps: &'a ArrayRef, of: &ColumnType) -> Result<[(&'a ArrayRef, ColumnType); 2]> {
    let ColumnType::Map(key, value) = of else { bail!(Invalid, "it takes a map, not {of}") };
    Ok([(map::keys(maps, key), key.plain_key().clone()), (maps.as_map().values(), *value.clone())])
}

/// `parts` says what each argument after the map is compared with: 0 for the keys and 1 for the values.
fn containing(name: &'static str, parts: &'static [usize]) -> Definition {
    let typing = move |types: &[ColumnType], _: &str| {
        expect_count(types, 1 + parts.len(), 1 + parts.len())?;
        Ok(([&[map_type(&types[0])?], &types[1..]].concat(), ColumnType::Boolean))
    };
    define_typed(name, typing).behavior(Behavior::SeesNull).by_array(move |arguments| {
        let entries = entries(&arguments.arrays[0], &arguments.types[0])?;
        let matcher = |(place, &part): (usize, &usize)| {
            matcher_of(entries[part].0, entries[part].1.clone(), arguments, place)
        };
        let matchers = (1..).zip(parts).map(matcher).collect::<Result<Vec<_>>>()?;
        let offsets = offsets(&arguments.arrays[0]);
        arguments.map_all_rows(|row| {
            let at = Some(arguments.position(0, row.index)).filter(|_| !row.is_null(0))?;
            int((offsets[at] as usize..offsets[at + 1] as usize)
                .any(|item| matchers.iter().all(|matches| matches(row, item))))
        })
    })
}

/// Maps of the type `of`, in which each key has its first value or else its last.
pub(crate) fn without_repeats(
    [keys, values]: [&ArrayRef; 2],
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    of: &ColumnType,
    keeps_first: bool,
) -> Result<ArrayRef> {
    crate::limits::reserve(2 * quayside_types::size::of_array(keys) + 64 * keys.len())?;
    let encoded = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(std::slice::from_ref(keys))?;
    let (mut kept, mut lengths, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
    for ends in offsets.windows(2) {
        let (items, start) = (ends[0] as u32..ends[1] as u32, kept.len());
        seen.clear();
        let is_new = |item: &u32| seen.insert(encoded.row(*item as usize));
        if keeps_first {
            kept.extend(items.filter(is_new))
        } else {
            kept.extend(items.rev().filter(is_new))
        }
        kept[start..].sort_unstable();
        lengths.push(kept.len() - start);
    }
    let kept = UInt32Array::from(kept);
    let children = vec![take(keys, &kept, None)?, take(values, &kept, None)?];
    Ok(assemble(of, children, OffsetBuffer::from_lengths(lengths), nulls.cloned(), Vec::new())?.array)
}

fn deduplicate(maps: &ArrayRef, arguments: &Arguments) -> Result<ArrayRef> {
    let parts = entries(maps, &arguments.returns)?.map(|(part, _)| part);
    without_repeats(parts, offsets(maps), maps.nulls(), &arguments.returns, false)
}

fn from_text(arguments: &Arguments) -> Result<ArrayRef> {
    let maps = arguments.map_rows(|row| {
        let (between_pairs, within_pair) = (row.text_or(1, ","), row.text_or(2, ":"));
        let pairs =
            row.text(0).split(between_pairs).filter(|pair| !pair.is_empty() || !between_pairs.is_empty());
        list(pairs.flat_map(|pair| {
            pair.split_once(within_pair).map_or([text(pair), None], |(key, value)| [text(key), text(value)])
        }))
    })?;
    deduplicate(&maps, arguments)
}

pub(crate) fn definitions() -> Vec<Definition> {
    let one_map = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        map_type(&types[0]).map(|of| (vec![of.clone()], of))
    };
    vec![
        containing("map_contains_key", &[0]).doc(
            "Whether a map has a key, which may be NULL",
            "map_contains_key(map('a', 1), 'a')",
            "1",
        ),
        containing("map_contains_value", &[1]).doc(
            "Likewise, a value",
            "map_contains_value(map('a', 1), 2)",
            "0",
        ),
        containing("map_contains_entry", &[0, 1]).doc(
            "Likewise, a key with its value",
            "map_contains_entry(map('a', 1), 'a', 1)",
            "1",
        ),
        define_varying("str_to_map", 1, 3, &[TEXT], ColumnType::Map(TEXT.into(), TEXT.into()))
            .by_array(from_text)
            .doc(
                "A map from pairs in text. The separators are `,` and `:` unless they follow",
                "str_to_map('a=1&b', '&', '=')",
                r#"{"a":"1", "b":null}"#,
            ),
        define_typed("deduplicate_map", one_map)
            .by_array(|arguments| deduplicate(&arguments.full(0)?, arguments))
            .doc(
                "The map with only the last entry for each key",
                "deduplicate_map(cast('{1:2, 1:3}' AS MAP<INT, INT>))",
                "{1:3}",
            ),
    ]
}
