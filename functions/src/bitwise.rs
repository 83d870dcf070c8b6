//! Operations on the bits of integers, in two's complement.

use quayside_types::{ColumnType, Result};

use crate::conditional::{as_number, common};
use crate::definition::{
    Definition, INT, MANY, Row, Typing, define, define_typed, define_varying, expect_count, int,
};

/// Reads `count` arguments as BIGINT or LARGEINT. The result has the widest of their types.
pub(crate) fn integers(types: &[ColumnType], count: usize) -> Result<Typing> {
    expect_count(types, count, count)?;
    let integer = |given: &ColumnType| match as_number(given) {
        integer if integer.is_integer() => integer,
        ColumnType::Decimal(precision, scale) if precision - scale > 18 => ColumnType::LargeInt,
        _ => INT,
    };
    let result = common(&types.iter().map(integer).collect::<Vec<_>>());
    Ok((vec![result.common(&INT); count], result))
}

fn binary(name: &'static str, operation: fn(i128, i128) -> i128) -> Definition {
    define_typed(name, |types, _| integers(types, 2))
        .by_row(move |row| int(operation(row.exact(0), row.exact(1))))
}

fn shift(name: &'static str, operation: fn(u64, u32) -> Option<u64>) -> Definition {
    define(name, &[INT, INT], INT).by_row(move |row| {
        int(u32::try_from(row.int(1)).ok().and_then(|bits| operation(row.int(0) as u64, bits)).unwrap_or(0)
            as i64)
    })
}

fn count_bits(row: Row) -> u32 {
    let width = match row.arguments.types[0] {
        ColumnType::TinyInt => 8,
        ColumnType::SmallInt => 16,
        ColumnType::Int => 32,
        ColumnType::BigInt => 64,
        _ => 128,
    };
    (row.exact(0) << (128 - width)).count_ones()
}

pub(crate) fn definitions() -> Vec<Definition> {
    let own_width = |types: &[ColumnType], _: &str| Ok((vec![integers(types, 1)?.1], ColumnType::SmallInt));
    vec![
        define_typed("bit_count", own_width).by_row(|row| int(count_bits(row))).doc(
            "How many bits are set, at the integer's own width",
            "bit_count(cast(-1 AS smallint))",
            "16",
        ),
        shift("bit_shift_left", u64::checked_shl).doc(
            "Shifts a BIGINT's bits. A negative count gives 0",
            "bit_shift_left(3, 2)",
            "12",
        ),
        shift("bit_shift_right", u64::checked_shr).doc(
            "The same to the right, with zeros coming in",
            "bit_shift_right(-1, 62)",
            "3",
        ),
        define_varying("bit_test", 2, MANY, &[ColumnType::LargeInt, INT], ColumnType::TinyInt)
            .by_row(|row| {
                int((1..row.len())
                    .all(|at| (0..128).contains(&row.int(at)) && row.exact(0) >> row.int(at) & 1 == 1))
            })
            .aliases(&["bit_test_all"])
            .doc("Whether all the bits at these places, from 0, are set", "bit_test(5, 0, 2)", "1"),
        define("xor", &[ColumnType::Boolean, ColumnType::Boolean], ColumnType::Boolean)
            .by_row(|row| int(row.is_true(0) != row.is_true(1)))
            .doc("Whether just one is true", "xor(TRUE, FALSE)", "1"),
        binary("bitand", |left, right| left & right).doc(
            "The bits that both integers have",
            "bitand(12, 10)",
            "8",
        ),
        binary("bitor", |left, right| left | right).doc("The bits that either has", "bitor(12, 10)", "14"),
        binary("bitxor", |left, right| left ^ right).doc("The bits that just one has", "bitxor(12, 10)", "6"),
        define_typed("bitnot", |types, _| integers(types, 1)).by_row(|row| int(!row.exact(0))).doc(
            "Every bit flipped",
            "bitnot(12)",
            "-13",
        ),
    ]
}
