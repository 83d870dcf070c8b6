//! Casts, and functions that choose among their arguments.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, make_comparator, new_null_array,
};
use datafusion::arrow::compute::{SortOptions, interleave};
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use quayside_types::convert::{convert, map_leaves};
use quayside_types::{ColumnType, Result, bail, error};

use crate::definition::{
    ANY, Arguments, Behavior, Definition, INT, MANY, Row, TEXT, Typing, define, define_typed, define_varying,
    expect_count, fail, int,
};
use crate::registry::Kind;

pub(crate) fn common(types: &[ColumnType]) -> ColumnType {
    // Beside a number, a time is the number that its digits spell.
    let has_number = types.iter().any(ColumnType::is_number) && !types.iter().any(ColumnType::is_text);
    let read = |one: &ColumnType| if has_number && one.is_temporal() { as_number(one) } else { one.clone() };
    types.iter().fold(ColumnType::Null, |all, one| all.common(&read(one)))
}

fn all_alike(least: usize, most: usize) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, least, most).map(|()| (vec![common(types); types.len()], common(types)))
    }
}

/// For a function whose exact arithmetic stops at 38 digits.
pub(crate) fn as_narrow_number(given: &ColumnType) -> Result<ColumnType> {
    if given.is_wide() {
        bail!(Unsupported, "{given} is not supported: cast it to DOUBLE, or to at most 38 digits");
    }
    Ok(as_number(given))
}

/// What an operand of arithmetic is read as.
pub(crate) fn as_number(given: &ColumnType) -> ColumnType {
    match given {
        number if number.is_number() => number.clone(),
        ColumnType::Boolean | ColumnType::Null => ColumnType::TinyInt,
        ColumnType::Date | ColumnType::DateTime(_) | ColumnType::TimestampTz(_) | ColumnType::Time(_) => {
            ColumnType::BigInt
        }
        _ => ColumnType::Double,
    }
}

fn stated_type(given: &ColumnType, stated: &str) -> Result<ColumnType> {
    if let Some(brackets) = stated.strip_prefix("numeric") {
        return Ok(crate::numeric::target(given, !brackets.is_empty()));
    }
    let stated = quayside_sql::parse_type(stated)?;
    // Only a whole value is cut to its length.
    let uncut = |part: &ColumnType| if stated.is_nested() && part.is_text() { TEXT } else { part.clone() };
    Ok(stated.map_leaves(&uncut).cast_from(given))
}

fn cast(
    name: &'static str,
    behavior: Behavior,
    target: fn(&ColumnType, &str) -> Result<ColumnType>,
) -> Definition {
    let resolve = move |types: &[ColumnType], variant: &str| {
        expect_count(types, 1, 1)?;
        target(&types[0], variant).map(|target| (vec![target.clone()], target))
    };
    define_typed(name, resolve).behavior(behavior).by_array(|arguments| arguments.full(0))
}

/// For each row, the argument that `choose` names, or NULL.
fn pick(arguments: &Arguments, first: usize, choose: impl Fn(Row) -> Option<usize>) -> Result<ArrayRef> {
    let null = new_null_array(&arguments.returns.arrow(), 1);
    let sources: Vec<&dyn Array> =
        arguments.arrays[first..].iter().chain([&null]).map(AsRef::as_ref).collect();
    let source = |index| match choose(Row { arguments, index }) {
        Some(argument) => (argument - first, arguments.position(argument, index)),
        None => (sources.len() - 1, 0),
    };
    if arguments.returns == ColumnType::Null {
        return Ok(new_null_array(null.data_type(), arguments.rows));
    }
    Ok(interleave(&sources, &(0..arguments.rows).map(source).collect::<Vec<_>>())?)
}

/// Compares two arguments' values in one row.
fn comparer(arguments: &Arguments) -> Result<impl Fn(usize, usize, usize) -> Ordering> {
    let all =
        datafusion::arrow::compute::concat(&arguments.arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let starts: Vec<usize> = arguments
        .arrays
        .iter()
        .scan(0, |next, array| Some(std::mem::replace(next, *next + array.len())))
        .collect();
    let compare = make_comparator(&all, &all, SortOptions::default())?;
    Ok(move |a: usize, b: usize, row| {
        compare(starts[a] + arguments.position(a, row), starts[b] + arguments.position(b, row))
    })
}

fn first_known(name: &'static str, least: usize, most: usize) -> Definition {
    define_typed(name, all_alike(least, most)).behavior(Behavior::HandlesNull).by_array(|arguments| {
        pick(arguments, 0, |row| (0..row.len()).find(|&argument| !row.is_null(argument)))
    })
}

fn extreme(name: &'static str, better: Ordering) -> Definition {
    define_typed(name, all_alike(1, MANY)).by_array(move |arguments| {
        let compare = comparer(arguments)?;
        pick(arguments, 0, |row| {
            let keep = |best, next| {
                (!row.is_null(next))
                    .then(|| if compare(next, best, row.index) == better { next } else { best })
            };
            (0..row.len()).try_fold(0, keep)
        })
    })
}

/// -0 + 0 is 0.
fn with_one_zero(values: ArrayRef) -> ArrayRef {
    match (values.as_primitive_opt::<Float32Type>(), values.as_primitive_opt::<Float64Type>()) {
        (Some(floats), _) => Arc::new(floats.unary::<_, Float32Type>(|value| value + 0.0)),
        (_, Some(doubles)) => Arc::new(doubles.unary::<_, Float64Type>(|value| value + 0.0)),
        _ => values,
    }
}

pub(crate) fn definitions() -> Vec<Definition> {
    let if_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 3, 3)?;
        let result = common(&types[1..]);
        Ok((vec![ColumnType::Boolean, result.clone(), result.clone()], result))
    };
    let nullif_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2).map(|()| (types.to_vec(), types[0].clone()))
    };
    vec![
        cast("cast", Behavior::Cast, stated_type),
        cast("try_cast", Behavior::HandlesNull, stated_type),
        // Fails where `cast` would give NULL, even inside a CASE.
        cast("__checked_cast", Behavior::Cast, stated_type),
        // The type is in JSON, which can spell what SQL cannot.
        cast("__cast_as", Behavior::Cast, |_, json| {
            serde_json::from_str(json).map_err(|cause| error!(Invalid, "{cause}"))
        }),
        // What the statement's rewriter wraps around conditions, and the arguments of DataFusion's functions.
        cast("__truth", Behavior::Cast, |_, _| Ok(ColumnType::Boolean)),
        cast("__number", Behavior::Cast, |given, _| Ok(as_number(given))),
        cast("__double", Behavior::Cast, |_, _| Ok(ColumnType::Double)),
        cast("__text", Behavior::Cast, |_, _| Ok(TEXT)),
        define_typed("if", if_types)
            .behavior(Behavior::HandlesNull)
            .by_array(|arguments| {
                let truths = arguments.arrays[0].as_boolean();
                pick(arguments, 1, |row| {
                    Some(if !row.is_null(0) && truths.value(arguments.position(0, row.index)) {
                        1
                    } else {
                        2
                    })
                })
            })
            .doc(
                "The second argument if the first is true, else the third, also for a NULL condition",
                "if(NULL, 'yes', 'no')",
                "no",
            ),
        // The branch of a CASE with this number, from 1. `udf` turns it back into a CASE, which is lazy.
        define_typed("__choose", |types, _| {
            expect_count(types, 2, MANY).map(|()| {
                ([vec![INT], vec![common(&types[1..]); types.len() - 1]].concat(), common(&types[1..]))
            })
        })
        .behavior(Behavior::HandlesNull)
        .by_array(|arguments| {
            pick(arguments, 1, |row| {
                usize::try_from(row.int(0)).ok().filter(|branch| (1..row.len()).contains(branch))
            })
        }),
        first_known("coalesce", 1, MANY).doc(
            "The first argument that is not NULL",
            "coalesce(NULL, 2, 3)",
            "2",
        ),
        first_known("ifnull", 2, 2).aliases(&["nvl"]).doc(
            "`coalesce` of two arguments",
            "ifnull(NULL, 2)",
            "2",
        ),
        define_typed("nullif", nullif_types)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| {
                let meeting = common(&arguments.types);
                let [a, b] = [0, 1].map(|at| {
                    convert(&arguments.full(at)?, &arguments.types[at], &meeting, arguments.env.casting())
                });
                let compare = make_comparator(&a?.array, &b?.array, SortOptions::default())?;
                let equal = (0..arguments.rows).map(|row| Some(compare(row, row).is_eq())).collect();
                Ok(datafusion::arrow::compute::nullif(&arguments.full(0)?, &equal)?)
            })
            .doc("The first argument, or NULL if it equals the second", "nullif('n/a', 'n/a')", "NULL"),
        extreme("greatest", Ordering::Greater).doc("The largest argument", "greatest(3, 7.5, 1)", "7.5"),
        extreme("least", Ordering::Less).doc("The smallest argument", "least('pier', 'dock')", "dock"),
        define_typed("field", |types, variant| Ok((all_alike(2, MANY)(types, variant)?.0, ColumnType::Int)))
            .behavior(Behavior::HandlesNull)
            .by_array(|arguments| {
                let compare = comparer(arguments)?;
                let is_equal = |row: Row, at| !row.is_null(0) && compare(0, at, row.index).is_eq();
                arguments.map_all_rows(|row| int((1..row.len()).find(|&at| is_equal(row, at)).unwrap_or(0)))
            })
            .doc("The place of the first argument among the others, or 0", "field('b', 'a', 'b')", "2"),
        define("assert_true", &[ColumnType::Boolean, TEXT], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| if !row.is_null(0) && row.is_true(0) { int(1) } else { fail(row.text(1)) })
            .doc("Fails with a message unless the condition is true", "assert_true(2 > 1, 'broken')", "1"),
        define_varying("ignore", 0, MANY, &[ANY], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|_| int(0))
            .doc("Works its arguments out, and is false", "ignore(1, NULL)", "0"),
        cast("nullable", Behavior::Cast, |given, _| Ok(given.clone())).doc(
            "The argument",
            "nullable(7)",
            "7",
        ),
        define_typed("non_nullable", all_alike(1, 1))
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| match arguments.arrays[0].logical_null_count() {
                0 => arguments.full(0),
                _ => Err(error!(Invalid, "a value is NULL")),
            })
            .doc("The argument. NULL is an error", "non_nullable(7)", "7"),
        cast("positive", Behavior::Cast, |given, _| Ok(as_number(given))).doc(
            "The argument as a number",
            "positive(-7)",
            "-7",
        ),
        Definition::new("negative", Kind::Syntax).doc("`-x`", "negative(-7)", "7"),
        define("isnull", &[ANY], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| int(row.is_null(0)))
            .aliases(&["is_null_pred"])
            .doc("Whether the argument is NULL", "isnull(NULL)", "1"),
        define("is_not_null_pred", &[ANY], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| int(!row.is_null(0)))
            .doc("The opposite", "is_not_null_pred(NULL)", "0"),
        define("null_or_empty", &[TEXT], ColumnType::Boolean)
            .behavior(Behavior::HandlesNull)
            .by_row(|row| int(row.is_null(0) || row.text(0).is_empty()))
            .doc("Whether text is NULL or empty", "null_or_empty('')", "1"),
        // One value for `count(DISTINCT a, b)`, which leaves out a row if any part is NULL.
        define_varying("__tuple", 1, MANY, &[ANY], ColumnType::Varbinary).by_array(|arguments| {
            let columns =
                (0..arguments.arrays.len()).map(|at| arguments.full(at)).collect::<Result<Vec<_>>>()?;
            let named = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?;
            let (_, columns, _) =
                map_leaves(&named, &mut |_, values| Ok(with_one_zero(values)))?.into_parts();
            let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
            let tuples = RowConverter::new(fields)?.convert_columns(&columns)?;
            let is_whole = |index| !(0..columns.len()).any(|at| Row { arguments, index }.is_null(at));
            Ok(Arc::new(
                (0..arguments.rows)
                    .map(|row| is_whole(row).then(|| tuples.row(row).data()))
                    .collect::<BinaryViewArray>(),
            ))
        }),
    ]
}
