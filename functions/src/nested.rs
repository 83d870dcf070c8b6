//! Building and taking apart arrays, maps and structs.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, StructArray, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{filter, interleave, is_null, nullif, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, SortField};
use quayside_types::json::{Path, Step};
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail, error, map};

use crate::array::matcher_of;
use crate::conditional::common;
use crate::definition::{
    Arguments, Behavior, Definition, INT, MANY, Row, TEXT, Typing, Value, array_of, define_typed,
    expect_count, text,
};
use crate::registry::Kind;

/// The type that every `step`th argument from `first` becomes.
fn element_type(types: &[ColumnType], first: usize, step: usize) -> ColumnType {
    match common(&types.iter().skip(first).step_by(step).cloned().collect::<Vec<_>>()) {
        ColumnType::Null => ColumnType::TinyInt,
        text if text.is_text() => TEXT,
        other => other,
    }
}

/// Builds an array (`width` 1) or a map (2) for each row.
fn construct(arguments: &Arguments, children: &[&ColumnType]) -> Result<ArrayRef> {
    let (width, count) = (children.len(), arguments.arrays.len() / children.len());
    let child = |(first, of): (usize, &&ColumnType)| {
        let sources: Vec<&dyn Array> =
            arguments.arrays.iter().skip(first).step_by(width).map(AsRef::as_ref).collect();
        let cells = (0..arguments.rows).flat_map(|row| {
            (0..count).map(move |item| (item, arguments.position(item * width + first, row)))
        });
        Ok(if count == 0 {
            new_null_array(&of.arrow(), 0)
        } else {
            interleave(&sources, &cells.collect::<Vec<_>>())?
        })
    };
    let mut children: Vec<ArrayRef> = children.iter().enumerate().map(child).collect::<Result<_>>()?;
    let mut lengths = vec![count; arguments.rows];
    if width == 2 && count > 1 {
        let kept = last_of_each_key(&children[0], count)?;
        lengths = (0..arguments.rows).map(|row| kept.slice(row * count, count).true_count()).collect();
        children = children.iter().map(|child| filter(child, &kept)).collect::<Result<_, _>>()?;
    }
    let built =
        assemble(&arguments.returns, children, OffsetBuffer::from_lengths(lengths), None, Vec::new())?;
    if !built.faults.is_empty() {
        bail!(Invalid, "a key is NULL, which only the literal NULL may be");
    }
    Ok(built.array)
}

/// For maps of `count` entries each, whether no later entry of the same map has the key.
fn last_of_each_key(keys: &ArrayRef, count: usize) -> Result<BooleanArray> {
    let rows = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(&[Arc::clone(keys)])?;
    let mut kept = vec![false; keys.len()];
    let mut seen = HashSet::new();
    for (map, entries) in kept.chunks_mut(count).enumerate() {
        seen.clear();
        for (entry, is_kept) in entries.iter_mut().enumerate().rev() {
            *is_kept = seen.insert(rows.row(map * count + entry));
        }
    }
    Ok(kept.into())
}

pub(crate) fn offsets(container: &ArrayRef) -> &OffsetBuffer<i32> {
    container.as_map_opt().map_or_else(|| container.as_list::<i32>().offsets(), |map| map.offsets())
}

fn element_typing(types: &[ColumnType], _: &str) -> Result<Typing> {
    expect_count(types, 2, 2)?;
    let (index, element) = match &types[0] {
        ColumnType::Array(element) => (INT, element),
        ColumnType::Map(_, value) => (types[1].clone(), value),
        ColumnType::Null => return Ok((vec![array_of(ColumnType::TinyInt), INT], ColumnType::TinyInt)),
        document if document.is_document() => {
            return Ok((
                vec![document.clone(), if types[1].is_number() { INT } else { TEXT }],
                document.clone(),
            ));
        }
        other => bail!(Invalid, "it takes an array, a map, JSON or a variant, not {other}"),
    };
    Ok((vec![types[0].clone(), index], *element.clone()))
}

/// Positions count from 1, or back from -1. A position or key that is not there gives NULL.
fn element_at(arguments: &Arguments) -> Result<ArrayRef> {
    let container = &arguments.arrays[0];
    let map = container.as_map_opt();
    let matches = match &arguments.types[0] {
        ColumnType::Map(key, _) => {
            Some(matcher_of(map::keys(container, key), key.plain_key().clone(), arguments, 1)?)
        }
        _ => None,
    };
    let position = |index| {
        let (row, at) = (Row { arguments, index }, arguments.position(0, index));
        let mut items = offsets(container)[at] as u32..offsets(container)[at + 1] as u32;
        match &matches {
            _ if row.is_null(0) => None,
            Some(matches) => items.rfind(|&item| matches(row, item as usize)),
            None if row.is_null(1) => None,
            None if row.int(1) < 0 => items.nth_back(row.int(1).unsigned_abs() as usize - 1),
            None => items.nth((row.int(1) as usize).checked_sub(1)?),
        }
    };
    let values = map.map_or_else(|| container.as_list::<i32>().values(), |map| map.values());
    Ok(take(values, &(0..arguments.rows).map(position).collect::<UInt32Array>(), None)?)
}

fn element_in_json(row: Row<'_>) -> Option<Value<'_>> {
    let step = if row.arguments.types[1] == INT {
        Step::Index(usize::try_from(row.int(1)).ok()?.checked_sub(1)?)
    } else {
        Step::Key(row.text(1).to_owned())
    };
    text(std::str::from_utf8(Path(vec![step]).find(row.text(0).as_bytes())?).ok()?)
}

/// An array with an element for each entry of a map: its key, its value, or a struct of both.
fn map_part(name: &'static str, parts: &'static [&'static str]) -> Definition {
    let typing = move |types: &[ColumnType], _: &str| {
        let (key, value) = match types {
            [ColumnType::Map(key, value)] => (key.clone(), value.clone()),
            [ColumnType::Null] => (Box::new(TEXT), Box::new(TEXT)),
            _ => bail!(Invalid, "it takes one map"),
        };
        let of = |part: &str| if part == "key" { key.plain_key().clone() } else { *value.clone() };
        let element = match parts {
            [part] => of(part),
            _ => ColumnType::Struct(parts.iter().map(|part| ((*part).to_owned(), of(part))).collect()),
        };
        Ok((vec![ColumnType::Map(key, value)], array_of(element)))
    };
    define_typed(name, typing).by_array(move |arguments| {
        let (ColumnType::Map(key, _), ColumnType::Array(element)) = (&arguments.types[0], &arguments.returns)
        else {
            bail!(Internal, "it takes a map and gives an array")
        };
        let maps = arguments.full(0)?;
        let of = |part: &&str| {
            Arc::clone(if *part == "key" { map::keys(&maps, key) } else { maps.as_map().values() })
        };
        let mut elements: Vec<_> = parts.iter().map(of).collect();
        if parts.len() > 1 {
            elements = vec![assemble(element, elements, OffsetBuffer::new_empty(), None, Vec::new())?.array];
        }
        Ok(assemble(&arguments.returns, elements, offsets(&maps).clone(), maps.nulls().cloned(), Vec::new())?
            .array)
    })
}

fn struct_typing(types: &[ColumnType], _: &str) -> Result<Typing> {
    expect_count(types, 1, MANY)?;
    let wanted: Vec<ColumnType> =
        types.iter().map(|given| element_type(std::slice::from_ref(given), 0, 1)).collect();
    let members = (1..).map(|place| format!("col{place}")).zip(wanted.clone()).collect();
    Ok((wanted, ColumnType::Struct(members)))
}

fn build_struct(arguments: &Arguments) -> Result<ArrayRef> {
    let DataType::Struct(fields) = arguments.returns.arrow() else {
        bail!(Internal, "{} is not a struct", arguments.returns)
    };
    let members = (0..fields.len()).map(|at| arguments.full(at)).collect::<Result<_>>()?;
    Ok(Arc::new(StructArray::try_new(fields, members, None)?))
}

/// The position of the field that a name picks, or a place from 1.
fn member(members: &[(String, ColumnType)], choice: &str, is_place: bool) -> Result<usize> {
    let found = if is_place {
        choice.parse::<usize>().ok().and_then(|place| place.checked_sub(1)).filter(|at| *at < members.len())
    } else {
        members.iter().position(|(name, _)| name.eq_ignore_ascii_case(choice))
    };
    found.ok_or_else(|| error!(Invalid, "the struct has no field '{choice}'"))
}

fn member_typing(types: &[ColumnType], choice: &str) -> Result<Typing> {
    match types {
        [ColumnType::Struct(members), given] if !choice.is_empty() => Ok((
            vec![types[0].clone(), if given.is_number() { INT } else { TEXT }],
            members[member(members, choice, given.is_number())?].1.clone(),
        )),
        _ => bail!(Invalid, "it takes a struct, and a field's name or place as a literal"),
    }
}

fn struct_element(arguments: &Arguments) -> Result<ArrayRef> {
    let ColumnType::Struct(members) = &arguments.types[0] else { bail!(Invalid, "it takes a struct") };
    let structs = arguments.full(0)?;
    let values = structs.as_struct().column(member(members, &arguments.variant, arguments.types[1] == INT)?);
    if structs.null_count() == 0 || arguments.returns == ColumnType::Null {
        return Ok(Arc::clone(values));
    }
    Ok(nullif(values, &is_null(&structs)?)?)
}

pub(crate) fn definitions() -> Vec<Definition> {
    let array_typing = |types: &[ColumnType], _: &str| {
        let element = element_type(types, 0, 1);
        Ok((vec![element.clone(); types.len()], ColumnType::Array(Box::new(element))))
    };
    let map_typing = |types: &[ColumnType], _: &str| {
        if types.len() % 2 == 1 {
            bail!(Invalid, "it takes a value for each key");
        }
        let [key, value] = [0, 1].map(|first| element_type(types, first, 2));
        let wanted = [&key, &value].into_iter().cycle().take(types.len()).cloned().collect();
        let key = if types.iter().step_by(2).any(|given| *given == ColumnType::Null) {
            key.nullable_key()
        } else {
            key
        };
        Ok((wanted, ColumnType::Map(Box::new(key), Box::new(value))))
    };
    let size_typing = |types: &[ColumnType], _: &str| match types {
        [ColumnType::Array(_) | ColumnType::Map(..)] => Ok((types.to_vec(), INT)),
        [ColumnType::Null] => Ok((vec![array_of(TEXT)], INT)),
        _ => bail!(Invalid, "it takes one array or map"),
    };
    let build = |arguments: &Arguments| match &arguments.returns {
        ColumnType::Map(key, value) => construct(arguments, &[key.plain_key(), value]),
        ColumnType::Array(element) => construct(arguments, &[element]),
        other => bail!(Internal, "{other} is neither an array nor a map"),
    };
    vec![
        define_typed("array", array_typing).behavior(Behavior::SeesNull).by_array(build).doc(
            "An array of the arguments, which may be NULL. Also written `[1, 2]`",
            "array(1, NULL)",
            "[1, null]",
        ),
        Definition::new("map", Kind::Syntax).doc(
            "A map from keys and values in turn. Of equal keys the last is kept",
            "map('a', 1)",
            r#"{"a":1}"#,
        ),
        // DataFusion's planner keeps the name `map` for itself.
        define_typed("__map", map_typing).behavior(Behavior::SeesNull).by_array(build),
        define_typed("element_at", element_typing)
            .by_array(move |arguments| {
                if arguments.types[0] == ColumnType::Json {
                    arguments.map_rows(element_in_json)
                } else if arguments.types[0] == ColumnType::Variant {
                    crate::variant::element_at(arguments)
                } else {
                    element_at(arguments)
                }
            })
            .doc(
                "`x[i]`: an array's element from 1 or back from -1, a map's value, or a part of JSON. \
                 NULL if absent",
                "element_at([5, 6], -1)",
                "6",
            ),
        define_typed("size", size_typing)
            .by_array(|arguments| {
                let containers = arguments.full(0)?;
                Ok(Arc::new(Int64Array::new(
                    offsets(&containers).lengths().map(|size| size as i64).collect(),
                    containers.nulls().cloned(),
                )))
            })
            .aliases(&["array_size", "map_size", "cardinality"])
            .doc("The number of elements or entries", "size([5, 6])", "2"),
        map_part("map_keys", &["key"]).doc("An array of a map's keys", "map_keys(map('a', 1))", r#"["a"]"#),
        map_part("map_values", &["value"]).doc(
            "An array of a map's values",
            "map_values(map('a', 1))",
            "[1]",
        ),
        map_part("map_entries", &["key", "value"]).doc(
            "An array of a map's entries",
            "map_entries(map('a', 1))",
            r#"[{"key":"a", "value":1}]"#,
        ),
        define_typed("struct", struct_typing).behavior(Behavior::SeesNull).by_array(build_struct).doc(
            "A struct of the arguments, which may be NULL",
            "struct(7, 'tug')",
            r#"{"col1":7, "col2":"tug"}"#,
        ),
        Definition::new("named_struct", Kind::DataFusion).doc(
            "A struct from names and values in turn",
            "named_struct('id', 7)",
            r#"{"id":7}"#,
        ),
        define_typed("struct_element", member_typing)
            .by_array(struct_element)
            .by_literals(|literals| literals.get(1)?.clone())
            .doc("A field, by its name or its place from 1", "struct_element(struct(7, 'tug'), 2)", "tug"),
    ]
}
