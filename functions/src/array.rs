//! Functions that search, rearrange and summarise arrays. Among elements, NULL equals NULL and sorts first.

pub(crate) mod conditions;
pub(crate) mod numbers;
pub(crate) mod reshape;

use std::cmp::Ordering;
use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_comparator};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, interleave, take};
use datafusion::arrow::datatypes::{Float64Type, i256};
use datafusion::arrow::row::{self, RowConverter, Rows, SortField};
use foldhash::{HashSet, HashSetExt};
use quayside_types::convert::{convert, exact_values};
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail, error, size};

use crate::conditional::{as_narrow_number, common};
use crate::definition::{
    Arguments, Behavior, Definition, INT, MANY, Row, TEXT, TIME, Typing, Value, array_of, define_typed,
    define_varying, expect_count, int, parameters,
};
use crate::lambda::Lambda;
use crate::limits::{self, Growth};
use crate::text::joined;

/// An argument, and a position among its elements.
type Element = (usize, usize);

pub(crate) fn element_type(given: &ColumnType) -> Result<ColumnType> {
    match given {
        ColumnType::Array(element) if **element != ColumnType::Null => Ok(*element.clone()),
        ColumnType::Array(_) | ColumnType::Null => Ok(ColumnType::TinyInt),
        other => bail!(Invalid, "it takes an array, not {other}"),
    }
}

/// Takes arrays, which are converted to one type, and gives another of that type.
pub(crate) fn arrays(least: usize, most: usize) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, least, most)?;
        types.iter().try_for_each(|given| element_type(given).map(drop))?;
        let array = array_of(element_type(&common(types))?);
        Ok((vec![array.clone(); types.len()], array))
    }
}

/// Takes an array and a value to look for. Without `returns`, it gives an array of the same type.
fn searching(returns: Option<ColumnType>) -> impl Fn(&[ColumnType], &str) -> Result<Typing> {
    move |types, _| {
        expect_count(types, 2, 2)?;
        let array = array_of(element_type(&types[0])?);
        Ok((vec![array.clone(), types[1].clone()], returns.clone().unwrap_or(array)))
    }
}

/// Builds an array for each row. `choose` adds its elements, from `sources`, or gives `None` for NULL.
pub(crate) fn gather_from(
    arguments: &Arguments,
    sources: &[&dyn Array],
    mut choose: impl FnMut(Row, &mut Vec<Element>) -> Option<()>,
) -> Result<ArrayRef> {
    limits::reserve(sources.iter().map(|source| 2 * source.len() * size_of::<Element>()).sum())?;
    let mut chosen = Vec::new();
    let mut lengths = Vec::with_capacity(arguments.rows);
    let mut valid = Vec::with_capacity(arguments.rows);
    let (mut one, mut growth, mut bytes) = (Vec::new(), Growth::default(), 0);
    for index in 0..arguments.rows {
        one.clear();
        let is_valid = choose(Row { arguments, index }, &mut one).is_some();
        if !is_valid {
            one.clear();
        }
        bytes += one.len() * size_of::<Element>();
        growth.to(bytes, index + 1)?;
        chosen.extend_from_slice(&one);
        lengths.push(one.len());
        valid.push(is_valid);
    }
    let elements = vec![interleave(sources, &chosen)?];
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(assemble(&arguments.returns, elements, offsets, Some(valid.into()), Vec::new())?.array)
}

/// [`gather_from`] the elements of the first `count` arguments.
fn gather(
    arguments: &Arguments,
    count: usize,
    choose: impl FnMut(Row, &mut Vec<Element>) -> Option<()>,
) -> Result<ArrayRef> {
    let sources: Vec<&dyn Array> = (0..count).map(|at| arguments.elements(at).as_ref()).collect();
    gather_from(arguments, &sources, choose)
}

/// Builds each row's array from the positions that `choose` picks among those of the first argument's.
pub(crate) fn select<I: IntoIterator<Item = usize>>(
    arguments: &Arguments,
    choose: impl Fn(Row, Range<usize>) -> Option<I>,
) -> Result<ArrayRef> {
    gather(arguments, 1, |row, chosen| {
        chosen.extend(choose(row, row.items(0)?)?.into_iter().map(|item| (0, item)));
        Some(())
    })
}

pub(crate) fn reverse(arguments: &Arguments) -> Result<ArrayRef> {
    select(arguments, |_, items| Some(items.rev()))
}

pub(crate) fn element_order(arguments: &Arguments) -> Result<impl Fn(usize, usize) -> Ordering> {
    let elements = crate::variant::sortable(arguments.elements(0))?;
    Ok(make_comparator(&elements, &elements, SortOptions::default())?)
}

/// Tells whether an element of the first argument equals the second argument in a row.
fn matcher(arguments: &Arguments) -> Result<impl Fn(Row, usize) -> bool> {
    matcher_of(arguments.elements(0), element_type(&arguments.types[0])?, arguments, 1)
}

/// Tells whether one of `given`, which have the type `element`, equals the argument at `place` in a row.
pub(crate) fn matcher_of(
    given: &ArrayRef,
    element: ColumnType,
    arguments: &Arguments,
    place: usize,
) -> Result<impl Fn(Row, usize) -> bool> {
    let sought = &arguments.types[place];
    // Text gives way, as it does in a comparison.
    let meeting = match (&element, sought) {
        (other, text) | (text, other) if text.is_text() && other.is_temporal() => TIME,
        (other, text) | (text, other) if text.is_text() && (other.is_float() || other.is_quoted()) => {
            other.clone()
        }
        (other, text) if text.is_text() && other.is_number() => other.common(&ColumnType::Decimal(38, 9)),
        (ColumnType::Float, ColumnType::Decimal(..)) => ColumnType::Float,
        _ => element.common(sought),
    };
    let elements = convert(given, &element, &meeting, arguments.env.casting())?.array;
    let values = convert(&arguments.arrays[place], sought, &meeting, arguments.env.casting())?.array;
    let compare = make_comparator(&elements, &values, SortOptions::default())?;
    Ok(move |row: Row, item| {
        let at = row.arguments.position(place, row.index);
        if row.is_null(place) {
            given.is_null(item)
        } else {
            values.is_valid(at) && compare(item, at).is_eq()
        }
    })
}

/// `report` gets the place, from 1, of the first element that equals the second argument, or else 0.
fn search(name: &'static str, returns: ColumnType, report: fn(usize) -> usize) -> Definition {
    define_typed(name, searching(Some(returns))).behavior(Behavior::SeesNull).by_array(move |arguments| {
        let matches = matcher(arguments)?;
        arguments.map_all_rows(|row| {
            int(report(row.items(0)?.position(|item| matches(row, item)).map_or(0, |at| at + 1)))
        })
    })
}

/// The elements of every argument, in a form that can be hashed.
pub(crate) struct Keys(pub(crate) Vec<Rows>);

impl Keys {
    fn new(arguments: &Arguments) -> Result<Self> {
        Self::of_first(arguments, arguments.arrays.len())
    }

    pub(crate) fn of_first(arguments: &Arguments, count: usize) -> Result<Self> {
        // The encoded rows with their offsets, and the sets of them.
        let bytes = |at| 2 * size::of_array(arguments.elements(at)) + 64 * arguments.elements(at).len();
        limits::reserve((0..count).map(bytes).sum())?;
        let converter = RowConverter::new(vec![SortField::new(arguments.elements(0).data_type().clone())])?;
        let keys = |at| Ok(converter.convert_columns(std::slice::from_ref(arguments.elements(at)))?);
        (0..count).map(keys).collect::<Result<_>>().map(Self)
    }

    fn of(&self, row: Row, argument: usize) -> Option<HashSet<row::Row<'_>>> {
        Some(row.items(argument)?.map(|item| self.0[argument].row(item)).collect())
    }
}

fn union(arguments: &Arguments) -> Result<ArrayRef> {
    let keys = Keys::new(arguments)?;
    gather(arguments, arguments.arrays.len(), |row, chosen| {
        let mut seen = HashSet::new();
        for at in 0..row.len() {
            chosen.extend(
                row.items(at)?.filter(|&item| seen.insert(keys.0[at].row(item))).map(|item| (at, item)),
            );
        }
        Some(())
    })
}

/// The distinct elements of the first array that are in every other, or that are in none.
fn sift(arguments: &Arguments, in_others: bool) -> Result<ArrayRef> {
    let keys = Keys::new(arguments)?;
    select(arguments, |row, items| {
        let others = (1..row.len()).map(|at| keys.of(row, at)).collect::<Option<Vec<_>>>()?;
        let mut seen = HashSet::new();
        let first = &keys.0[0];
        Some(items.filter(move |&item| {
            let key = first.row(item);
            others.iter().all(|other| other.contains(&key) == in_others) && seen.insert(key)
        }))
    })
}

fn slice(row: Row, items: Range<usize>) -> Option<Range<usize>> {
    let size = items.len() as i64;
    let from = if row.int(1) < 0 { size + row.int(1) } else { row.int(1) - 1 };
    if !(0..size).contains(&from) {
        return Some(0..0);
    }
    let start = items.start + from as usize;
    Some(start..start + row.int_or(2, size).clamp(0, size - from) as usize)
}

fn extreme(name: &'static str, better: Ordering) -> Definition {
    let typing = |types: &[ColumnType], variant: &str| {
        let (wanted, array) = arrays(1, 1)(types, variant)?;
        Ok((wanted, element_type(&array)?))
    };
    define_typed(name, typing).by_array(move |arguments| {
        let elements = arguments.elements(0);
        let order = element_order(arguments)?;
        let best = |index| {
            let known = Row { arguments, index }.items(0)?.filter(|&item| elements.is_valid(item));
            Some(known.reduce(|best, next| if order(next, best) == better { next } else { best })? as u32)
        };
        Ok(take(elements, &(0..arguments.rows).map(best).collect::<UInt32Array>(), None)?)
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fold {
    Sum,
    Mean,
    Product,
}

impl Fold {
    fn typing(self, types: &[ColumnType]) -> Result<Typing> {
        expect_count(types, 1, 1)?;
        let element = element_type(&types[0])?;
        if element.is_nested() {
            bail!(Invalid, "it takes an array of numbers, not {}", types[0]);
        }
        let element = as_narrow_number(&element)?;
        let result = match element {
            ColumnType::Decimal(_, scale) => ColumnType::Decimal(38, scale),
            _ if element.is_integer() && self == Self::Sum => element.common(&INT),
            _ => ColumnType::Double,
        };
        let is_exact = element.digits().is_some() && (result.digits().is_some() || self == Self::Mean);
        Ok((vec![array_of(if is_exact { element } else { ColumnType::Double })], result))
    }

    /// `None` is overflow. A product is cut to the elements' scale at each step, as in Doris.
    fn exactly<'a>(self, values: &[i128], scale: u8, result: &ColumnType) -> Option<Value<'a>> {
        let unit = i256::from_i128(10_i128.pow(scale.into()));
        let mut wide = values.iter().map(|value| i256::from_i128(*value));
        let total = match self {
            Self::Product => wide.try_fold(unit, |all, one| Some(all.checked_mul(one)? / unit)),
            _ => wide.try_fold(i256::ZERO, i256::checked_add),
        }?;
        let count = values.len() as i64;
        let value = match result.digits() {
            None => return Some(Value::Float(total.to_i128()? as f64 / count as f64)),
            Some(_) if self == Self::Mean => total / i256::from(count),
            Some(_) => total,
        };
        let range = result.exact_range()?;
        value.to_i128().filter(|value| range.contains(value)).map(Value::Int)
    }

    fn evaluate(self, arguments: &Arguments) -> Result<ArrayRef> {
        let elements = arguments.elements(0);
        let known = |row: Row| {
            let known = row.items(0)?.filter(|&item| elements.is_valid(item));
            known.clone().next().map(|_| known)
        };
        let Some((_, scale)) = element_type(&arguments.types[0])?.digits() else {
            let floats = elements.as_primitive::<Float64Type>();
            return arguments.map_rows(|row| {
                let values = known(row)?.map(|item| floats.value(item));
                Some(Value::Float(match self {
                    Self::Sum => values.sum(),
                    Self::Mean => values.clone().sum::<f64>() / values.count() as f64,
                    Self::Product => values.product(),
                }))
            });
        };
        let exact = exact_values(elements)?;
        arguments.map_rows(|row| {
            let values: Vec<i128> = known(row)?.map(|item| exact.value(item)).collect();
            let overflow = || Value::Error(error!(Invalid, "the result overflows {}", arguments.returns));
            Some(self.exactly(&values, scale, &arguments.returns).unwrap_or_else(overflow))
        })
    }
}

fn fold(name: &'static str, fold: Fold) -> Definition {
    define_typed(name, move |types, _| fold.typing(types)).by_array(move |arguments| fold.evaluate(arguments))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let slice_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 3)?;
        let array = array_of(element_type(&types[0])?);
        Ok((parameters(types, &[array.clone(), INT]), array))
    };
    let repeat_types = |types: &[ColumnType], _: &str| {
        expect_count(types, 2, 2)?;
        let element = element_type(&array_of(types[0].clone()))?;
        Ok((vec![element.clone(), INT], array_of(element)))
    };
    let overlap_types =
        |types: &[ColumnType], variant: &str| Ok((arrays(2, 2)(types, variant)?.0, ColumnType::Boolean));
    vec![
        search("array_contains", ColumnType::Boolean, |place| place.min(1)).doc(
            "Whether an array holds a value, which may be NULL",
            "array_contains([5, NULL], NULL)",
            "1",
        ),
        search("array_position", INT, |place| place).doc(
            "The first place of a value, which may be NULL, or 0",
            "array_position([5, 6], 7)",
            "0",
        ),
        define_typed("array_remove", searching(None))
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| {
                let matches = matcher(arguments)?;
                select(arguments, |row, items| {
                    Some(items.filter(|&item| !matches(row, item)).collect::<Vec<_>>())
                })
            })
            .doc(
                "The array without any element that equals a value, which may be NULL",
                "array_remove([7, 8, 7], 7)",
                "[8]",
            ),
        define_typed("countequal", searching(Some(INT)))
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| {
                let matches = matcher(arguments)?;
                arguments.map_all_rows(|row| int(row.items(0)?.filter(|&item| matches(row, item)).count()))
            })
            .doc("How many elements equal a value, which may be NULL", "countequal([7, 8, 7], 7)", "2"),
        define_typed("array_slice", slice_types)
            .by_array(|arguments| {
                select(arguments, |row, items| if row.has_null() { None } else { slice(row, items) })
            })
            .doc(
                "The elements from a place, up to a length if given. Places count from 1, or back \
                 from -1",
                "array_slice([10, 20, 30, 40], 3, 2)",
                "[30, 40]",
            ),
        define_typed("array_concat", arrays(1, MANY))
            .by_array(|arguments| {
                gather(arguments, arguments.arrays.len(), |row, chosen| {
                    (0..row.len()).try_for_each(|at| {
                        row.items(at).map(|items| chosen.extend(items.map(|item| (at, item))))
                    })
                })
            })
            .doc("The arrays end to end", "array_concat([1], [2, 3])", "[1, 2, 3]"),
        define_typed("array_repeat", repeat_types)
            .behavior(Behavior::SeesNull)
            .by_array(|arguments| {
                let count = |row: Row| if row.is_null(1) { 0 } else { row.int(1).max(0) as usize };
                let bytes = |index| {
                    let at = arguments.position(0, index);
                    let each = size::of_rows(&arguments.arrays[0], at..at + 1) + size_of::<Element>();
                    count(Row { arguments, index }).saturating_mul(each)
                };
                limits::reserve_value((0..arguments.rows).map(bytes).max().unwrap_or(0))?;
                let all = (0..arguments.rows).map(bytes).fold(0, usize::saturating_add);
                Growth::default().to(all, arguments.rows)?;
                gather_from(arguments, &[arguments.arrays[0].as_ref()], |row, chosen| {
                    chosen.resize(count(row), (0, arguments.position(0, row.index)));
                    Some(())
                })
            })
            .doc(
                "Copies of a value, which may be NULL. A NULL count gives none",
                "array_repeat('a', 2)",
                r#"["a", "a"]"#,
            ),
        define_typed("array_sort", arrays(1, 1))
            .by_array(|arguments| {
                let order = element_order(arguments)?;
                select(arguments, |_, items| {
                    let mut items: Vec<usize> = items.collect();
                    items.sort_by(|&a, &b| order(a, b));
                    Some(items)
                })
            })
            .lambda(Lambda::Comparator)
            .doc("The elements in ascending order, NULLs first. A lambda `(a, b) -> n` before the array puts `a` later where n is positive", "array_sort([2, NULL, 1])", "[null, 1, 2]"),
        define_typed("array_compact", arrays(1, 1))
            .by_array(|arguments| {
                let order = &element_order(arguments)?;
                select(arguments, |_, items| {
                    let first = items.start;
                    Some(items.filter(move |&item| item == first || order(item - 1, item).is_ne()))
                })
            })
            .doc(
                "One element for each run of equal ones",
                "array_compact([4, 4, NULL, NULL, 4])",
                "[4, null, 4]",
            ),
        define_typed("array_distinct", arrays(1, 1)).by_array(union).doc(
            "The first of each element",
            "array_distinct([2, 1, 2])",
            "[2, 1]",
        ),
        define_typed("array_union", arrays(2, MANY)).by_array(union).doc(
            "The distinct elements of all the arrays",
            "array_union([1, 2], [2, 3])",
            "[1, 2, 3]",
        ),
        define_typed("array_intersect", arrays(2, MANY)).by_array(|arguments| sift(arguments, true)).doc(
            "The distinct elements that every array holds",
            "array_intersect([1, 2, 2], [2, 3])",
            "[2]",
        ),
        define_typed("array_except", arrays(2, 2)).by_array(|arguments| sift(arguments, false)).doc(
            "The distinct elements of the first array that the second lacks",
            "array_except([1, 1, 2], [2])",
            "[1]",
        ),
        define_typed("arrays_overlap", overlap_types)
            .by_array(|arguments| {
                let keys = Keys::new(arguments)?;
                arguments.map_rows(|row| int(!keys.of(row, 0)?.is_disjoint(&keys.of(row, 1)?)))
            })
            .doc("Whether two arrays share an element, NULL included", "arrays_overlap([1, 2], [2, 3])", "1"),
        define_typed("array_contains_all", overlap_types)
            .by_array(|arguments| {
                let keys = Keys::new(arguments)?;
                arguments.map_rows(|row| {
                    let (whole, part) = (row.items(0)?, row.items(1)?);
                    for start in (whole.start..=whole.end).take_while(|start| start + part.len() <= whole.end) {
                        let same = (start..).zip(part.clone()).take_while(|&(a, b)| keys.0[0].row(a) == keys.0[1].row(b));
                        match same.count() {
                            all if all == part.len() => return int(1),
                            64.. if let Err(error) = quayside_watch::check() => return Some(Value::Error(error)),
                            _ => {}
                        }
                    }
                    int(0)
                })
            })
            .aliases(&["hassubstr"])
            .doc("Whether the second array is a run of the first's elements", "array_contains_all([1, 2, 3], [1, 3])", "0"),
        define_varying("array_join", 2, 3, &[array_of(TEXT), TEXT], TEXT)
            .by_row(|row| {
                let stand_in = (row.len() == 3).then(|| row.text(2));
                joined(row.texts(0)?.filter_map(move |part| part.or(stand_in)), row.text(1))
            })
            .doc(
                "The elements as text with a separator. NULLs are skipped, or replaced by a third \
                 argument",
                "array_join([1, NULL, 3], '-', '?')",
                "1-?-3",
            ),
        extreme("array_min", Ordering::Less).doc(
            "The smallest element that is not NULL",
            "array_min([3, NULL, 2])",
            "2",
        ),
        extreme("array_max", Ordering::Greater).doc("The largest element", "array_max([3, NULL, 2])", "3"),
        fold("array_sum", Fold::Sum).doc(
            "The sum of the elements that are not NULL. Overflow is an error",
            "array_sum([1.25, NULL, 2])",
            "3.25",
        ),
        fold("array_avg", Fold::Mean).doc(
            "Their mean: a DOUBLE, or for decimals a DECIMAL cut to their scale",
            "array_avg([1, 2])",
            "1.5",
        ),
        fold("array_product", Fold::Product).doc(
            "Their product: a DOUBLE, or for decimals a DECIMAL cut to their scale at each step",
            "array_product([1.50, 2.00])",
            "3.00",
        ),
        // What `array_agg` of no rows is.
        define_typed("__or_empty", arrays(1, 1)).behavior(Behavior::HandlesNull).by_array(|arguments| {
            if arguments.arrays[0].null_count() == 0 {
                return arguments.full(0);
            }
            gather(arguments, 1, |row, chosen| {
                chosen.extend(row.items(0).into_iter().flatten().map(|item| (0, item)));
                Some(())
            })
        }),
    ]
}
