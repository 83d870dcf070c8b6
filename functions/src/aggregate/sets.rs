//! Aggregates of bitmaps, sketches and bits.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{AggregateUDF, Expr};
use quayside_types::{Result, bail};

use super::bits::Bits;
use super::union::{Merging, Union};
use super::{Call, aggregate, as_given};
use crate::call as scalar;
use crate::definition::MANY;
use crate::registry::Definition;

fn merging(merging: Merging) -> AggregateUDF {
    Union::of(merging).into()
}

fn bits(name: &'static str) -> Definition {
    aggregate(name, AggregateUDF::from(Bits::new(name)), 1..=1, |call| {
        if call.distinct {
            bail!(Unsupported, "it cannot be used with DISTINCT");
        }
        Ok(call.converted("__number").unordered())
    })
}

/// The union of the bitmaps in the rows where the second argument equals `key`.
fn of_key(call: &Call, key: Expr) -> Expr {
    let has_key = scalar("__compare:=", vec![call.arguments[1].clone(), key], call.env);
    let filter = Some(Box::new(call.filter.iter().fold(has_key, |all, filter| filter.clone().and(all))));
    Call { filter, arguments: vec![call.arguments[0].clone()], ..call.clone() }.unordered()
}

fn intersection(call: Call) -> Result<Expr> {
    let unions = call.arguments[2..].iter().map(|key| of_key(&call, key.clone()));
    Ok(unions.reduce(|all, one| scalar("bitmap_and", vec![all, one], call.env)).unwrap_or_default())
}

/// Works out a formula such as `(a|b)&c-d` from left to right, where each key stands for its rows' bitmaps.
fn formula(call: Call) -> Result<Expr> {
    const MOST_BYTES: usize = 512;
    let Expr::Literal(ScalarValue::Utf8(Some(written)), _) = &call.arguments[2] else {
        bail!(Invalid, "the formula must be a literal")
    };
    if written.len() > MOST_BYTES {
        bail!(Limit, "the formula may have at most {MOST_BYTES} bytes");
    }
    // For each open bracket, the value so far and the operation that awaits its right side.
    let (mut levels, mut key) = (vec![(None::<Expr>, None::<&str>)], String::new());
    let mut characters = written.chars().map(Some).chain([None]);
    while let Some(character) = characters.next() {
        let operation = match character {
            Some('&') => Some("bitmap_and"),
            Some('|') => Some("bitmap_or"),
            Some('^') => Some("bitmap_xor"),
            Some('-') => Some("bitmap_and_not"),
            Some('(' | ')') | None => None,
            Some(other) => {
                key.extend(if other == '\\' { characters.next().flatten() } else { character });
                continue;
            }
        };
        let name = std::mem::take(&mut key);
        let mut operand =
            (!name.trim().is_empty()).then(|| of_key(&call, datafusion::logical_expr::lit(name.trim())));
        for is_closing in [false, true].into_iter().take(1 + usize::from(character == Some(')'))) {
            operand = if is_closing { levels.pop().and_then(|(value, _)| value) } else { operand };
            match (levels.last_mut(), operand.take()) {
                (Some((value @ None, None)), Some(first)) => *value = Some(first),
                (Some((Some(value), pending @ Some(_))), Some(right)) => {
                    *value = scalar(
                        pending.take().unwrap_or_default(),
                        vec![std::mem::take(value), right],
                        call.env,
                    );
                }
                (Some(_), None) => {}
                _ => bail!(Invalid, "the formula is malformed"),
            }
        }
        match levels.last_mut() {
            Some((_, pending)) if operation.is_some() => *pending = operation,
            _ => levels.extend((character == Some('(')).then_some((None, None))),
        }
    }
    match (levels.pop(), levels.is_empty()) {
        (Some((Some(value), None)), true) => Ok(value),
        _ => bail!(Invalid, "the formula is malformed"),
    }
}

fn counted(set: fn(Call) -> Result<Expr>, call: Call) -> Result<Expr> {
    let env = call.env;
    Ok(scalar("bitmap_count", vec![set(call)?], env))
}

pub(crate) fn definitions() -> Vec<Definition> {
    let bitmaps = || merging(Merging::BitmapUnion);
    vec![
        aggregate("bitmap_union", bitmaps(), 1..=1, as_given).doc("The members of any of the sets", "bitmap_to_string(bitmap_union(to_bitmap(n)))", "10,40"),
        aggregate("bitmap_union_count", bitmaps(), 1..=1, |call| counted(as_given, call))
            .aliases(&["orthogonal_bitmap_union_count"])
            .doc("The number of those members", "bitmap_union_count(to_bitmap(n))", "2"),
        aggregate("bitmap_intersect", merging(Merging::BitmapIntersection), 1..=1, |call| {
            let env = call.env;
            Ok(scalar("coalesce", vec![call.unordered(), scalar("bitmap_empty", Vec::new(), env)], env))
        })
        .doc("The members of all the sets", "bitmap_count(bitmap_intersect(to_bitmap(id)))", "0"),
        aggregate("group_bitmap_xor", merging(Merging::BitmapXor), 1..=1, as_given)
            .doc("The members of an odd number of the sets", "bitmap_to_string(group_bitmap_xor(to_bitmap(n)))", "40"),
        aggregate("bitmap_agg", merging(Merging::BitmapOfNumbers), 1..=1, |call| Ok(call.converted("cast:bigint").unordered()))
            .doc("The set of the numbers from 0 up", "bitmap_to_string(bitmap_agg(n))", "10,40"),
        aggregate("bitmap_union_int", datafusion::functions_aggregate::count::count_udaf(), 1..=1, |call| as_given(Call { distinct: true, ..call }))
            .doc("The number of distinct integers", "bitmap_union_int(n)", "2"),
        aggregate("orthogonal_bitmap_intersect", bitmaps(), 3..=MANY, intersection).doc(
            "Takes a bitmap, a column and values of it. The members that each of those values has in some row",
            "bitmap_to_string(orthogonal_bitmap_intersect(to_bitmap(n), id, 1, 4))",
            "10",
        ),
        aggregate("intersect_count", bitmaps(), 3..=MANY, |call| counted(intersection, call))
            .aliases(&["orthogonal_bitmap_intersect_count"])
            .doc("Their number", "intersect_count(to_bitmap(n), id, 1, 4)", "1"),
        aggregate("orthogonal_bitmap_expr_calculate", bitmaps(), 3..=3, formula).doc(
            "Likewise, by a formula of such values with `&`, `|`, `^`, `-` and brackets, from left to right",
            "bitmap_to_string(orthogonal_bitmap_expr_calculate(to_bitmap(n), id, '(1|3)-4'))",
            "40",
        ),
        aggregate("orthogonal_bitmap_expr_calculate_count", bitmaps(), 3..=3, |call| counted(formula, call))
            .doc("Their number", "orthogonal_bitmap_expr_calculate_count(to_bitmap(n), id, '1|3')", "2"),
        aggregate("hll_union", merging(Merging::HllUnion), 1..=1, as_given)
            .aliases(&["hll_raw_agg"])
            .doc("One sketch of all the sketches' values", "hll_cardinality(hll_union(hll_hash(s)))", "2"),
        aggregate("hll_union_agg", merging(Merging::HllUnion), 1..=1, |call| Ok(call.then("hll_cardinality"))).doc("That sketch's estimate", "hll_union_agg(hll_hash(s))", "2"),
        aggregate("quantile_union", merging(Merging::QuantileUnion), 1..=1, as_given)
            .doc("One state of all the states' numbers", "quantile_percent(quantile_union(to_quantile_state(id, 2048)), 0.5)", "2.5"),
        bits("group_bit_and").doc("The bits that every integer has", "group_bit_and(n)", "8"),
        bits("group_bit_or").doc("The bits that any has", "group_bit_or(n)", "42"),
        bits("group_bit_xor").doc("The bits that an odd number have", "group_bit_xor(n)", "40"),
    ]
}
