//! Aggregates that give arrays and maps of the values. Each gathers them with `array_agg`, and a scalar function whose
//! name starts with `__` finishes the result.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, make_comparator};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::{Expr, lit};
use foldhash::{HashMap, HashSet};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail};

use super::{Call, aggregate};
use crate::array::{element_type, gather_from};
use crate::call as scalar;
use crate::definition::{
    Arguments, Behavior, Definition, INT, MANY, Row, TEXT, array_of, define, define_typed, expect_count,
    fail, parameters, text,
};
use crate::json::quoted;

fn gathering(
    name: &'static str,
    arity: std::ops::RangeInclusive<usize>,
    plan: fn(Call) -> Result<Expr>,
) -> Definition {
    aggregate(name, array_agg_udaf(), arity, plan)
}

/// A second argument limits the array's size.
fn listed(mut call: Call) -> Result<Expr> {
    let (most, env) = (call.arguments.split_off(1), call.env);
    let all = call.gathered(1, "__or_empty");
    Ok(if most.is_empty() { all } else { scalar("array_slice", [vec![all, lit(1_i64)], most].concat(), env) })
}

/// The members of the structs in a gathered array, with their types.
pub(super) fn members(arguments: &Arguments) -> Result<Vec<(&ArrayRef, ColumnType)>> {
    Ok(arguments.elements(0).as_struct().columns().iter().zip(member_types(&arguments.types[0])?).collect())
}

fn member_types(gathered: &ColumnType) -> Result<Vec<ColumnType>> {
    let ColumnType::Struct(members) = element_type(gathered)? else {
        bail!(Invalid, "it takes an array of structs")
    };
    Ok(members.into_iter().map(|(_, of)| of).collect())
}

fn encoded(values: &ArrayRef) -> Result<datafusion::arrow::row::Rows> {
    crate::limits::reserve(2 * quayside_types::size::of_array(values) + 64 * values.len())?;
    Ok(RowConverter::new(vec![SortField::new(values.data_type().clone())])?
        .convert_columns(std::slice::from_ref(values))?)
}

/// For a row of gathered values and weights, the heaviest values' places and total weights. Ties go to the larger value.
fn ranking(arguments: &Arguments) -> Result<impl Fn(Row) -> Option<Vec<(usize, i128)>>> {
    let members = members(arguments)?;
    let (values, weights) = (members[0].0, members[1].0.as_primitive::<Int64Type>());
    let (keys, order) = (encoded(values)?, make_comparator(values, values, SortOptions::default())?);
    Ok(move |row: Row| {
        let mut totals = HashMap::default();
        for item in row.items(0).filter(|items| !items.is_empty() && !row.has_null())? {
            totals.entry(keys.row(item)).or_insert((item, 0)).1 += i128::from(weights.value(item));
        }
        let mut ranked = Vec::from_iter(totals.into_values());
        ranked.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| order(b.0, a.0)));
        ranked.truncate(row.int(1).max(0) as usize);
        Some(ranked)
    })
}

fn unweighted(mut call: Call, finish: &str) -> Result<Expr> {
    call.arguments.insert(1, lit(1_i64));
    Ok(call.gathered(2, finish))
}

/// Ranks the combinations of columns, each as the start of a JSON object. The last two arguments are constants.
fn top_combinations(mut call: Call, total: &str) -> Result<Expr> {
    let (constants, env) = (call.arguments.split_off(call.arguments.len() - 2), call.env);
    let mut members = Vec::new();
    for value in call.arguments.clone() {
        let name =
            value.try_as_col().map_or_else(|| value.schema_name().to_string(), |column| column.name.clone());
        call = call.where_known(&value);
        members.extend([lit(name), scalar("__text", vec![value], env)]);
    }
    let weight = call.arguments.pop().filter(|_| total == "sum").unwrap_or(lit(1_i64));
    call.arguments =
        [vec![scalar("__text", vec![scalar("json_object", members, env)], env), weight], constants].concat();
    Ok(call.gathered(2, &format!("__approx_top:{total}")))
}

/// The elements that every gathered array has.
fn common_elements(arguments: &Arguments) -> Result<ArrayRef> {
    let lists = arguments.elements(0).as_list::<i32>();
    let keys = encoded(lists.values())?;
    let items = |list: usize| match lists.is_null(list) {
        true => 0..0,
        false => lists.offsets()[list] as usize..lists.offsets()[list + 1] as usize,
    };
    gather_from(arguments, &[lists.values().as_ref()], |row, chosen| {
        let mut all = row.items(0).unwrap_or_default();
        let mut seen = HashSet::default();
        chosen.extend(
            all.next()
                .map(items)
                .unwrap_or_default()
                .filter(|&item| seen.insert(keys.row(item)))
                .map(|item| (0, item)),
        );
        for list in all {
            let present: HashSet<_> = items(list).map(|item| keys.row(item)).collect();
            chosen.retain(|(_, item)| present.contains(&keys.row(*item)));
        }
        Some(())
    })
}

fn counts_by_value(call: Call) -> Result<Expr> {
    let call = call.converted("__text");
    let each = call.arguments.iter().map(|value| {
        scalar(
            "__count_by_enum",
            vec![call.beside(array_agg_udaf(), vec![value.clone()]).unordered()],
            call.env,
        )
    });
    Ok(scalar("__text", vec![scalar("json_array_ignore_null", each.collect(), call.env)], call.env))
}

fn finishers() -> Vec<Definition> {
    let ranked = |returns: fn(ColumnType) -> ColumnType| {
        move |types: &[ColumnType], _: &str| {
            expect_count(types, 2, 3)?;
            let value = member_types(&types[0])?.remove(0);
            let gathered = array_of(crate::array::reshape::numbered(vec![value.clone(), INT]));
            Ok((parameters(types, &[gathered, INT]), returns(value)))
        }
    };
    let pairs = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        match &member_types(&types[0])?[..] {
            [key, value] if !key.is_nested() => {
                Ok((types.to_vec(), ColumnType::Map(key.clone().into(), value.clone().into())))
            }
            _ => bail!(Invalid, "a map's keys cannot be nested"),
        }
    };
    let inner = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 1)?;
        let list = array_of(element_type(&element_type(&types[0])?)?);
        Ok((vec![array_of(list.clone())], list))
    };
    vec![
        define_typed("__topn_array", ranked(array_of)).by_array(|arguments| {
            let ranking = ranking(arguments)?;
            gather_from(arguments, &[members(arguments)?[0].0.as_ref()], |row, chosen| {
                chosen.extend(ranking(row)?.into_iter().map(|(item, _)| (0, item)));
                Some(())
            })
        }),
        define_typed("__topn", ranked(|_| TEXT)).by_array(|arguments| {
            let (ranking, members) = (ranking(arguments)?, members(arguments)?);
            let values = Formatter::new(members[0].0, &members[0].1)?;
            let entry = |(item, count): (usize, i128)| {
                format!("{}:{count}", quoted(&values.text(item).unwrap_or_default()))
            };
            arguments.map_rows(|row| {
                text(format!("{{{}}}", Vec::from_iter(ranking(row)?.into_iter().map(entry)).join(",")))
            })
        }),
        define_typed("__approx_top", ranked(|_| TEXT)).behavior(Behavior::HandlesNull).by_array(
            |arguments| {
                let (ranking, objects) =
                    (ranking(arguments)?, members(arguments)?[0].0.as_string_opt::<i32>());
                let entry = |(item, total): (usize, i128)| {
                    let start = objects?.value(item).strip_suffix('}')?;
                    Some(format!("\n    {start},\"{}\":\"{total}\"}}", arguments.variant))
                };
                arguments.map_all_rows(|row| match ranking(row) {
                    _ if !row.is_null(1) && row.int(1) <= 0 => fail("the number of results must be positive"),
                    Some(ranked) => text(format!(
                        "[{}\n]",
                        ranked.into_iter().map(entry).collect::<Option<Vec<_>>>()?.join(",")
                    )),
                    None => text("[]"),
                })
            },
        ),
        define_typed("__map_agg", pairs).behavior(Behavior::HandlesNull).by_array(|arguments| {
            let lists = arguments.full(0)?;
            let parts = lists.as_list::<i32>().values().as_struct();
            crate::map::without_repeats(
                [parts.column(0), parts.column(1)],
                lists.as_list::<i32>().offsets(),
                None,
                &arguments.returns,
                true,
            )
        }),
        define_typed("__group_array_intersect", inner)
            .behavior(Behavior::HandlesNull)
            .by_array(common_elements),
        define_typed("__group_array_union", inner).behavior(Behavior::HandlesNull).by_array(|arguments| {
            let lists = arguments.elements(0).as_list::<i32>();
            let keys = encoded(lists.values())?;
            gather_from(arguments, &[lists.values().as_ref()], |row, chosen| {
                let (all, mut seen) = (row.items(0).unwrap_or_default(), HashSet::default());
                let items = lists.offsets()[all.start] as usize..lists.offsets()[all.end] as usize;
                chosen.extend(items.filter(|&item| seen.insert(keys.row(item))).map(|item| (0, item)));
                Some(())
            })
        }),
        define("__count_by_enum", &[array_of(TEXT)], ColumnType::Json).by_row(|row| {
            let mut counts = std::collections::BTreeMap::<&str, usize>::new();
            row.texts(0)?.flatten().for_each(|value| *counts.entry(value).or_default() += 1);
            let (all, known) = (row.items(0)?.len(), counts.values().sum::<usize>());
            let counts =
                Vec::from_iter(counts.iter().map(|(value, count)| format!("{}:{count}", quoted(value))))
                    .join(",");
            text(format!(r#"{{"cbe":{{{counts}}},"notnull":{known},"null":{},"all":{all}}}"#, all - known))
        }),
    ]
}

pub(crate) fn definitions() -> Vec<Definition> {
    let aggregates = [
        gathering("collect_list", 1..=2, listed)
            .aliases(&["group_array"])
            .doc("An array of the values, up to a size if given. It is empty for none", "collect_list(n ORDER BY id)", "[10, 40, 10]"),
        gathering("collect_set", 1..=2, |call| listed(Call { distinct: true, ..call }))
            .aliases(&["group_uniq_array"])
            .doc("Likewise, of the distinct values, in no order", "array_sort(collect_set(n))", "[10, 40]"),
        gathering("group_array_union", 1..=1, |call| Ok(call.gathered(1, "__group_array_union")))
            .doc("The distinct elements of all the arrays", "array_sort(group_array_union([id % 2, 7]))", "[0, 1, 7]"),
        gathering("group_array_intersect", 1..=1, |call| {
            let arrays = Call { function: array_agg_udaf(), ..call };
            let env = arrays.env;
            Ok(scalar("__group_array_intersect", vec![arrays.ordered()], env))
        })
            .doc("The distinct elements that every array has. NULL has none", "group_array_intersect([id % 2, 7])", "[7]"),
        gathering("map_agg", 2..=2, |call| {
            let pair = scalar("struct", call.arguments.clone(), call.env);
            Ok(call.beside(array_agg_udaf(), vec![pair]).where_known(&call.arguments[0]).gathered(1, "__map_agg"))
        })
        .aliases(&["map_agg_v1", "map_agg_v2"])
        .doc("A map from keys to values, which may be NULL. One value is kept for each key", "map_agg(s, n)['b']", "10"),
        gathering("topn", 2..=3, |call| unweighted(call.converting(0, "__text"), "__topn"))
            .doc("The n most frequent values and their counts, as JSON text. It is exact, so a third argument has no effect", "topn(s, 1)", r#"{"b":2}"#),
        gathering("topn_array", 2..=3, |call| unweighted(call, "__topn_array")).doc("An array of those values", "topn_array(n, 2)", "[10, 40]"),
        gathering("topn_weighted", 3..=4, |call| Ok(call.gathered(2, "__topn_array")))
            .doc("Likewise, with a whole weight for each row before n", "topn_weighted(n, n, 2)", "[40, 10]"),
        gathering("approx_top_k", 3..=MANY, |call| top_combinations(call, "count")).doc(
            "For `(columns..., n, capacity)`, the n most frequent combinations, as JSON text. It is exact, so the capacity has no effect",
            "json_extract(approx_top_k(s, 1, 100), '$[0]')",
            r#"{"s":"b","count":"2"}"#,
        ),
        gathering("approx_top_sum", 3..=MANY, |call| top_combinations(call, "sum")).doc(
            "Likewise, by the sum of the last column",
            "json_extract(approx_top_sum(n, 1, 100), '$[0]')",
            r#"{"n":"40","sum":"40"}"#,
        ),
        gathering("count_by_enum", 1..=MANY, counts_by_value).doc(
            "For each argument, how often it has each value, as JSON text",
            "count_by_enum(s)",
            r#"[{"cbe":{"a":1,"b":2},"notnull":3,"null":1,"all":4}]"#,
        ),
    ];
    aggregates.into_iter().chain(finishers()).collect()
}
