//! Percentiles, histograms and the shape of a distribution. All but the approximate ones hold every value of a group.

use datafusion::arrow::array::ArrayRef;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::{AggregateUDF, Expr, lit};
use quayside_types::format::Formatter;
use quayside_types::quantiles::{Quantiles, percentile};
use quayside_types::{ColumnType, Result, bail};

use super::union::{Merging, Union};
use super::{Call, aggregate};
use crate::array::{element_order, element_type};
use crate::call as scalar;
use crate::definition::{
    Arguments, Behavior, Definition, INT, Row, TEXT, Value, array_of, attempt, define, define_typed,
    define_varying, expect_count, fail, float, large, list, parameters, text,
};
use crate::json::quoted;
use crate::sketch::with_share;

const DOUBLE: ColumnType = ColumnType::Double;

fn values(row: Row) -> Vec<f64> {
    row.floats(0).into_iter().flatten().flatten().collect()
}

fn of_doubles(call: Call, finish: &str) -> Result<Expr> {
    Ok(call.converting(0, "__double").gathered(1, finish))
}

/// Takes a value, a weight, a percentile and perhaps a compression. Doris keeps the values as FLOATs.
fn approximate(mut call: Call) -> Result<Expr> {
    let (share, env) = (call.arguments.remove(2), call.env);
    call.arguments.resize(3, lit(10_000_f64));
    Ok(scalar(
        "__percentile_approx",
        vec![call.converting(0, "cast:float").converted("__double").unordered(), share],
        env,
    ))
}

/// The mean of each value's distance from the mean, in standard deviations, to this power.
fn standard_moment(row: Row, power: i32) -> Option<f64> {
    let values = values(row);
    let mean_of =
        |each: &dyn Fn(f64) -> f64| values.iter().copied().map(each).sum::<f64>() / values.len() as f64;
    let mean = mean_of(&|value| value);
    let variance = Some(mean_of(&|value| (value - mean).powi(2))).filter(|variance| *variance > 0.0)?;
    Some(mean_of(&|value| (value - mean).powi(power)) / variance.powf(f64::from(power) / 2.0))
}

/// Runs of equal values, each as one's place and their count, in at most `most` buckets of about equal counts.
fn buckets(runs: &[(usize, usize)], most: usize) -> Vec<&[(usize, usize)]> {
    let needed = |capacity: usize| {
        let fill = |(count, held): (usize, usize), &(_, more): &(usize, usize)| {
            if held + more > capacity && held > 0 { (count + 1, more) } else { (count, held + more) }
        };
        runs.iter().fold((1, 0), fill).0
    };
    // Doris searches for the least capacity in at most ten steps, and so may settle on a larger one.
    let total: usize = runs.iter().map(|(_, count)| count).sum();
    let (mut low, mut high) = (0, if most == 1 { total } else { 2 * total / (most - 1) + 1 });
    for _ in 0..10 {
        if most > 1 && high > low + 1 {
            let middle = low.midpoint(high);
            if needed(middle) <= most { high = middle } else { low = middle }
        }
    }
    let (mut all, mut rest) = (Vec::new(), runs);
    while !rest.is_empty() {
        let (spare, mut held) = (most.saturating_sub(all.len() + 1), rest[0].1);
        // A bucket ends early if each remaining run can have one of its own.
        let fits = |next: &usize| {
            held += rest[*next].1;
            spare == 0 || rest.len() - next > spare && held <= high
        };
        let (bucket, later) = rest.split_at(1 + (1..rest.len()).take_while(fits).count());
        all.push(bucket);
        rest = later;
    }
    all
}

fn histogram(arguments: &Arguments) -> Result<ArrayRef> {
    let (order, of) = (element_order(arguments)?, element_type(&arguments.types[0])?);
    let printer = Formatter::new(arguments.elements(0), &of)?;
    let bound = |item: usize| quoted(&printer.text(item).unwrap_or_default());
    arguments.map_all_rows(|row| {
        let Ok(most @ 1..) = usize::try_from(row.int_or(1, 128)) else {
            return fail("the number of buckets must be positive");
        };
        let mut items = Vec::from_iter(row.items(0).unwrap_or_default());
        items.sort_unstable_by(|&a, &b| order(a, b));
        let runs =
            Vec::from_iter(items.chunk_by(|&a, &b| order(a, b).is_eq()).map(|run| (run[0], run.len())));
        let mut before = 0;
        let describe = |bucket: &[(usize, usize)]| {
            let (lower, upper, ndv) = (bound(bucket[0].0), bound(bucket[bucket.len() - 1].0), bucket.len());
            let count: usize = bucket.iter().map(|(_, count)| count).sum();
            before += count;
            format!(
                r#"{{"lower":{lower},"upper":{upper},"ndv":{ndv},"count":{count},"pre_sum":{}}}"#,
                before - count
            )
        };
        as_document(buckets(&runs, most).into_iter().map(describe).collect())
    })
}

fn as_document<'a>(buckets: Vec<String>) -> Option<Value<'a>> {
    text(format!(r#"{{"num_buckets":{},"buckets":[{}]}}"#, buckets.len(), buckets.join(",")))
}

fn linear_histogram(row: Row<'_>) -> Result<Option<Value<'_>>> {
    let (width, offset) = (row.float(1), if row.len() > 2 { row.float(2) } else { 0.0 });
    if !(0.0..width).contains(&offset) {
        bail!(Invalid, "the width must be positive, and the offset from 0 up to it");
    }
    let numbers = Vec::from_iter(
        values(row)
            .into_iter()
            .filter(|value| !value.is_nan())
            .map(|value| ((value - offset) / width).floor() as i64),
    );
    let (Some(&first), Some(&last)) = (numbers.iter().min(), numbers.iter().max()) else {
        return Ok(as_document(Vec::new()));
    };
    let count = (last.abs_diff(first) as usize).saturating_add(1);
    Ok(large(count.saturating_mul(128), || {
        let (mut counts, mut total) = (vec![0; count], 0);
        numbers.iter().for_each(|number| counts[number.abs_diff(first) as usize] += 1);
        let describe = |(number, count): (i64, usize)| {
            let [lower, upper] = [number as f64, number as f64 + 1.0].map(|number| number * width + offset);
            total += count;
            format!(r#"{{"lower":{lower:?},"upper":{upper:?},"count":{count},"acc_count":{total}}}"#)
        };
        as_document((first..=last).zip(counts).map(describe).collect())
    }))
}

fn finishers() -> Vec<Definition> {
    let numbers = || array_of(DOUBLE);
    let any_values = |types: &[ColumnType], _: &str| {
        expect_count(types, 1, 2)?;
        Ok((parameters(types, &[array_of(element_type(&types[0])?), INT]), TEXT))
    };
    vec![
        define("__percentile", &[numbers(), DOUBLE], DOUBLE)
            .by_row(|row| with_share(row.float(1), |share| float(percentile(&mut values(row), share)?))),
        define("__percentile_array", &[numbers(), numbers()], numbers()).behavior(Behavior::SeesNull).by_row(
            |row| {
                let mut values = values(row);
                let shares = row.floats(1)?.take(if values.is_empty() { 0 } else { usize::MAX });
                list(shares.map(|share| {
                    with_share(share.unwrap_or(f64::NAN), |share| float(percentile(&mut values, share)?))
                }))
            },
        ),
        define("__percentile_approx", &[ColumnType::QuantileState, DOUBLE], DOUBLE).by_row(|row| {
            with_share(row.float(1), |share| {
                attempt(Quantiles::decode(row.bytes(0)).map(|mut state| float(state.estimate(share)?)))
            })
        }),
        define("__skew", &[numbers()], DOUBLE).by_row(|row| float(standard_moment(row, 3)?)),
        define("__kurt", &[numbers()], DOUBLE).by_row(|row| float(standard_moment(row, 4)? - 3.0)),
        define_typed("__histogram", any_values).behavior(Behavior::SeesNull).by_array(histogram),
        define_varying("__linear_histogram", 2, 3, &[numbers(), DOUBLE], TEXT)
            .behavior(Behavior::SeesNull)
            .by_row(|row| attempt(linear_histogram(row))),
    ]
}

pub(crate) fn definitions() -> Vec<Definition> {
    let digest = || AggregateUDF::from(Union::of(Merging::QuantilesOfNumbers));
    let aggregates = [
        aggregate("percentile", array_agg_udaf(), 2..=2, |call| of_doubles(call, "__percentile"))
            .aliases(&["percentile_reservoir", "percentile_cont"])
            .doc(
                "The exact percentile, from 0 to 1, between two values if need be",
                "percentile(id, 0.5)",
                "2.5",
            ),
        aggregate("percentile_array", array_agg_udaf(), 2..=2, |call| of_doubles(call, "__percentile_array"))
            .doc("Several of them", "percentile_array(id, [0, 0.5])", "[1, 2.5]"),
        aggregate("percentile_approx", digest(), 2..=3, |mut call| {
            call.arguments.insert(1, lit(1_f64));
            approximate(call)
        })
        .doc(
            "An estimate of it in bounded memory, from 2048 to 10,000 points as a third argument says",
            "percentile_approx(id, 0.5)",
            "2.5",
        ),
        aggregate("percentile_approx_weighted", digest(), 3..=4, approximate).doc(
            "Likewise, with a weight after the value",
            "percentile_approx_weighted(id, n, 0.5)",
            "3",
        ),
        aggregate("skew", array_agg_udaf(), 1..=1, |call| of_doubles(call, "__skew"))
            .aliases(&["skew_pop", "skewness"])
            .doc(
                "The skewness of a population, or NULL if its values are all equal",
                "round(skew(n), 3)",
                "0.707",
            ),
        aggregate("kurt", array_agg_udaf(), 1..=1, |call| of_doubles(call, "__kurt"))
            .aliases(&["kurt_pop", "kurtosis"])
            .doc("Its excess kurtosis, likewise", "round(kurt(n), 3)", "-1.5"),
        aggregate("histogram", array_agg_udaf(), 1..=2, |call| Ok(call.gathered(1, "__histogram")))
            .aliases(&["hist"])
            .doc(
                "Buckets of about equal counts, at most 128 or a given number, as JSON text",
                "histogram(s, 1)",
                r#"{"num_buckets":1,"buckets":[{"lower":"a","upper":"b","ndv":2,"count":3,"pre_sum":0}]}"#,
            ),
        aggregate("linear_histogram", array_agg_udaf(), 2..=3, |call| of_doubles(call, "__linear_histogram"))
            .doc(
                "Buckets of a given width, moved by an offset if given",
                "linear_histogram(n, 50)",
                r#"{"num_buckets":1,"buckets":[{"lower":0.0,"upper":50.0,"count":3,"acc_count":3}]}"#,
            ),
    ];
    aggregates.into_iter().chain(finishers()).collect()
}
