//! The functions of LATERAL VIEW. Each gives an array for a row, and the dialect turns its elements into rows.
//! Elements that are structs can be spread over several columns.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray};
use datafusion::arrow::buffer::OffsetBuffer;
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail, bitmap, json};

use crate::array::element_type;
use crate::array::reshape::{numbered, side_by_side, zipped};
use crate::definition::{
    Arguments, Behavior, Definition, INT, MANY, Row, TEXT, Value, array_of, attempt, define, define_typed,
    expect_count, fail, float, int, list, text,
};
use crate::registry::{Kind, find};

/// The name to plan a generator's call under, and whether a row that gets no values is kept, with NULL.
pub fn generator(name: &str) -> Option<(String, bool)> {
    let plain = name.strip_suffix("_outer").unwrap_or(name);
    matches!(find(plain)?.kind, Kind::Generator(_)).then(|| (format!("{plain}:rows"), plain != name))
}

fn generating(mut definition: Definition) -> Definition {
    if let Kind::Scalar(scalar) = definition.kind {
        definition.kind = Kind::Generator(scalar);
    }
    definition
}

/// One array as it is, or several side by side.
fn elements(arguments: &Arguments) -> Result<ArrayRef> {
    if arguments.arrays.len() == 1 {
        return arguments.full(0);
    }
    zipped(arguments, longest)
}

fn longest(row: Row) -> Option<usize> {
    (0..row.len()).filter_map(|at| Some(row.items(at)?.len())).max()
}

fn with_places(arguments: &Arguments) -> Result<ArrayRef> {
    let returns = array_of(numbered(arguments.types.iter().map(element_type).collect::<Result<_>>()?));
    let lists =
        zipped(&arguments.with_arrays(arguments.arrays.clone(), arguments.types.clone(), returns), longest)?;
    let lists: &ListArray = lists.as_list();
    let places = Int32Array::from_iter_values(lists.offsets().lengths().flat_map(|length| 0..length as i32));
    let members = [&[Arc::new(places) as ArrayRef], lists.values().as_struct().columns()].concat();
    of_structs(&arguments.returns, members, lists.offsets(), lists)
}

fn of_structs(
    returns: &ColumnType,
    members: Vec<ArrayRef>,
    offsets: &OffsetBuffer<i32>,
    rows: &dyn Array,
) -> Result<ArrayRef> {
    let structs =
        assemble(&element_type(returns)?, members, OffsetBuffer::new_empty(), None, Vec::new())?.array;
    Ok(assemble(returns, vec![structs], offsets.clone(), rows.nulls().cloned(), Vec::new())?.array)
}

fn json_elements(
    name: &'static str,
    element: ColumnType,
    convert: for<'a> fn(&'a str) -> Option<Value<'a>>,
) -> Definition {
    define(name, &[TEXT], array_of(element)).by_row(move |row| {
        let elements = json::parts(row.text(0))?.into_iter().filter(|(name, _)| name.is_none());
        list(elements.map(|(_, element)| convert(element)))
    })
}

pub(crate) fn definitions() -> Vec<Definition> {
    let of_arrays = |types: &[ColumnType], variant: &str| {
        expect_count(types, 1, MANY)?;
        let array = |of: &ColumnType| if of.is_document() { array_of(of.clone()) } else { of.clone() };
        let element = |mut members: Vec<ColumnType>| {
            array_of(if members.len() == 1 { members.remove(0) } else { numbered(members) })
        };
        side_by_side(element)(&Vec::from_iter(types.iter().map(array)), variant)
    };
    let placed = |members: Vec<ColumnType>| {
        let name = |place: usize| if members.len() == 1 { "col".to_owned() } else { format!("col{place}") };
        array_of(ColumnType::Struct(
            [("pos".to_owned(), ColumnType::Int)]
                .into_iter()
                .chain((1..).map(name).zip(members.clone()))
                .collect(),
        ))
    };
    let of_map = |types: &[ColumnType], _: &str| match types {
        [ColumnType::Map(key, value)] => {
            Ok((types.to_vec(), array_of(numbered(vec![key.plain_key().clone(), *value.clone()]))))
        }
        [ColumnType::Null] => {
            Ok((vec![ColumnType::Map(TEXT.into(), TEXT.into())], array_of(numbered(vec![TEXT; 2]))))
        }
        _ => bail!(Invalid, "it takes one map"),
    };
    let all = [
        define_typed("explode", of_arrays).behavior(Behavior::SeesNull).by_array(elements).aliases(&["explode_variant_array"]).doc(
            "A row for each element. Several arrays go side by side. With `_outer` after its name, any generator keeps a row that gets none",
            "explode([5, 6])",
            "5, 6",
        ),
        define_typed("posexplode", side_by_side(placed)).behavior(Behavior::SeesNull).by_array(with_places).doc(
            "Likewise, with its place from 0. As many names after `AS` as a struct has members make columns of them",
            "posexplode([5])",
            r#"{"pos":0, "col":5}"#,
        ),
        define_typed("explode_map", of_map)
            .by_array(|arguments| {
                let maps = arguments.full(0)?;
                let members = crate::map::entries(&maps, &arguments.types[0])?.map(|(part, _)| Arc::clone(part));
                of_structs(&arguments.returns, members.into(), maps.as_map().offsets(), &maps)
            })
            .doc("A row for each entry", "explode_map(map('a', 1))", r#"{"col1":"a", "col2":1}"#),
        define("explode_split", &[TEXT, TEXT], array_of(TEXT))
            .by_row(|row| match row.text(1) {
                "" => fail("the separator cannot be empty"),
                separator => list(row.text(0).split(separator).map(text)),
            })
            .doc("A row for each part between separators", "explode_split('a,b', ',')", "a, b"),
        define("explode_numbers", &[ColumnType::Int], array_of(ColumnType::Int))
            .by_row(|row| list((0..row.exact(0)).map(int)))
            .doc("The numbers from 0 up to a count", "explode_numbers(3)", "0, 1, 2"),
        define("explode_bitmap", &[ColumnType::Bitmap], array_of(INT))
            .by_row(|row| attempt(bitmap::decode(row.bytes(0)).map(|set| list(set.iter().map(|member| int(member as i64))))))
            .doc("A row for each member", "explode_bitmap(bitmap_from_string('3,1'))", "1, 3"),
        json_elements("explode_json_array_int", INT, |element| {
            int(element.parse::<i64>().ok().or_else(|| element.parse::<f64>().ok().map(|number| number as i64))?)
        })
        .doc("A row for each element of a JSON array, as a BIGINT or NULL", "explode_json_array_int('[1, 2]')", "1, 2"),
        json_elements("explode_json_array_double", ColumnType::Double, |element| float(element.parse().ok()?))
            .doc("Likewise, as a DOUBLE", "explode_json_array_double('[1.5]')", "1.5"),
        json_elements("explode_json_array_string", TEXT, |element| crate::json::unquoted(element).filter(|_| element != "null"))
            .doc("Likewise, as text", r#"explode_json_array_string('["a", 1]')"#, "a, 1"),
        json_elements("explode_json_array_json", ColumnType::Json, |element| text(json::compact(element.as_bytes())?))
            .doc("Likewise, as JSON", r#"explode_json_array_json('[{"a": 1}]')"#, r#"{"a":1}"#),
        define("explode_json_object", &[TEXT], array_of(numbered(vec![TEXT, ColumnType::Json])))
            .by_row(|row| {
                let member = |(name, value): (Option<String>, &str)| list([text(name?), text(json::compact(value.as_bytes())?)]);
                list(json::parts(row.text(0))?.into_iter().filter_map(member).map(Some))
            })
            .doc("A row for each member of a JSON object", r#"explode_json_object('{"a": 1}')"#, r#"{"col1":"a", "col2":1}"#),
    ];
    all.map(generating).into()
}
