//! The function registry: its reference page, its examples, and what an example is too short to show.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use quayside_functions::reference;

use crate::support::{plain_context, query};

/// Runs each query, and reports all whose rows differ. An expected `!words` is an error with those words.
async fn check<S: AsRef<str>>(cases: impl IntoIterator<Item = (S, &'static str)>) {
    let context = plain_context().await;
    let mut failures = Vec::new();
    for (sql, expected) in cases {
        let outcome = query(&context, sql.as_ref()).await.map(|rows| rows.replace('\n', ", "));
        match (&outcome, expected.strip_prefix('!')) {
            (Ok(rows), None) if rows == expected => {}
            (Err(error), Some(words)) if error.to_string().contains(words) => {}
            _ => failures.push(format!("{}\n  expected {expected}\n  got {outcome:?}", sql.as_ref())),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn the_reference_page_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/functions.md");
    if std::env::var_os("QUAYSIDE_REWRITE").is_some() {
        std::fs::write(path, reference::page()).unwrap();
    }
    let is_current = std::fs::read_to_string(path).unwrap() == reference::page();
    assert!(is_current, "docs/functions.md is stale: run this test with QUAYSIDE_REWRITE=1");
}

#[test]
fn no_name_is_defined_twice() {
    let mut seen = HashSet::new();
    let repeated: Vec<&str> = quayside_functions::names().filter(|name| !seen.insert(*name)).collect();
    assert_eq!(repeated, [""; 0]);
}

#[tokio::test]
async fn every_example_gives_its_result() {
    check(reference::examples().map(|example| (example.query, example.result))).await;
}

#[tokio::test]
async fn no_arguments_cause_an_internal_error() {
    let context = plain_context().await;
    let values = ["NULL", "-9223372036854775807", "city", "[amount, NULL]", "1e308"];
    let mut failures = Vec::new();
    // `sleep` would wait as long as it is told.
    for name in quayside_functions::names().filter(|name| *name != "sleep") {
        let mut lists = vec![String::new(), "city, id, id".to_owned(), "NULL, NULL, NULL".to_owned()];
        lists.extend(values.iter().flat_map(|value| [(*value).to_owned(), format!("{value}, {value}")]));
        for arguments in lists {
            let sql = format!("SELECT {name}({arguments}) FROM orders");
            if let Err(error) = query(&context, &sql).await
                && error.kind() == quayside_types::ErrorKind::Internal
            {
                failures.push(format!("{sql}: {error}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[tokio::test]
async fn a_name_of_doriss_never_has_datafusions_meaning() {
    check([
        ("SELECT to_hex('ab')", "0xAB"),
        ("SELECT id FROM orders WHERE st_y(city) = 1", "!function st_y is not supported"),
        ("SELECT ai_agg(id) OVER () FROM orders", "!function ai_agg is not supported"),
        ("SELECT * FROM backends()", "!function backends is not supported"),
        ("SELECT chr(65), list_slice([10, 20, 30], 2, 2), mean(id) FROM orders", "A|[20]|2.5"),
    ])
    .await;
}

#[tokio::test]
async fn a_program_can_supply_a_missing_function() {
    let context = plain_context().await;
    for name in ["st_y", "st_x"] {
        let body = Arc::new(|_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::from(7_i64))));
        context.register_udf(create_udf(
            name,
            vec![DataType::Utf8],
            DataType::Int64,
            Volatility::Immutable,
            body,
        ));
    }
    assert_eq!(query(&context, "SELECT st_y('a'), st_x('a')").await.unwrap(), "7|7");
}

#[tokio::test]
async fn a_value_that_left_the_frame_leaves_no_trace() {
    let moving = |function: &str, first: &str| {
        format!(
            "SELECT v FROM (SELECT id, {function}(if(id = 1, cast('{first}' AS double), id)) \
             OVER (ORDER BY id ROWS 1 PRECEDING) AS v FROM orders) w WHERE id > 2 ORDER BY id"
        )
    };
    let results = [("sum", "5, 7"), ("avg", "2.5, 3.5"), ("variance", "0.25, 0.25"), ("stddev", "0.5, 0.5")];
    for first in ["1e19", "inf", "nan"] {
        check(results.map(|(function, result)| (moving(function, first), result))).await;
    }
}

#[tokio::test]
async fn aggregates() {
    check([
        (
            "SELECT array_agg(id), ndv(id), bitmap_union_count(to_bitmap(id)), group_concat(city), avg(id), \
             corr(id, id) FROM orders WHERE id > 9",
            "[]|0|0|NULL|NULL|NULL",
        ),
        ("SELECT avg(if(id = 1, 9007199254740993, -9007199254740992)) FROM orders WHERE id < 3", "0.5"),
        (
            "SELECT avg(cast(amount AS largeint)) > 23, avg(DISTINCT customer), count(*) FROM orders",
            "1|1.5|4",
        ),
        (
            "SELECT avg(cast(id AS decimal(5,1))) FROM orders GROUP BY customer ORDER BY 1",
            "1.50000, 3.00000, 4.00000",
        ),
        ("SELECT count(customer ORDER BY amount), sum(id ORDER BY city) FROM orders", "3|10"),
        (
            "SELECT count(DISTINCT customer, city), count(DISTINCT bitmap_from_string('1,2,3')) FROM orders",
            "2|3",
        ),
        (
            "SELECT group_concat(city, NULL), group_concat(id ORDER BY id SEPARATOR '+') FROM orders",
            "NULL|1+2+3+4",
        ),
        ("SELECT group_concat(DISTINCT id * 4 ORDER BY id * 4) FROM orders", "4,8,12,16"),
        ("SELECT corr(id, 0.1), covar(id, id) FROM orders GROUP BY customer ORDER BY 2", "0|0, 0|0, 0|0.25"),
        (
            "SELECT min(cast('inf' AS double) * id), max(cast('-inf' AS float)) FROM orders GROUP \
             BY id LIMIT 1",
            "Infinity|-Infinity",
        ),
        ("SELECT max([id DIV 5, amount]), min([id DIV 5, amount]) FROM orders", "[0, 40]|[0, null]"),
        (
            "SELECT json_array(max(json_array(id))), concat(min(from_millisecond(id * 1000))) FROM orders",
            "[[4]]|1970-01-01 00:00:01.000",
        ),
        (
            "SELECT concat(lag(from_millisecond(id * 1000)) OVER (ORDER BY id)) FROM orders ORDER \
             BY id LIMIT 2",
            "NULL, 1970-01-01 00:00:01.000",
        ),
        (
            "SELECT customer FROM orders GROUP BY customer HAVING count(DISTINCT id) > 1 ORDER BY \
             count(DISTINCT id)",
            "1",
        ),
        ("SELECT grouping(customer) FROM orders WHERE id = 1 GROUP BY ROLLUP (customer) ORDER BY 1", "0, 1"),
    ])
    .await;
}

#[tokio::test]
async fn arrays_in_columns() {
    let of = |expression: &str| {
        format!(
            "SELECT {expression} FROM (SELECT *, if(id = 4, NULL, [id, amount, id]) AS a FROM \
             orders) o ORDER BY id"
        )
    };
    check([
        (of("array_position(a, amount)"), "2, 2, 2, NULL"),
        (of("array_contains(a, '20.0')"), "0, 1, 0, NULL"),
        (of("array_remove(a, id)"), "[10], [20], [null], NULL"),
        (of("array_slice(a, -id, 2)"), "[1], [20, 2], [3, null], NULL"),
        (of("array_concat([0], array_distinct(a))"), "[0, 1, 10], [0, 2, 20], [0, 3, null], NULL"),
        (of("array_except(a, [1, NULL])"), "[10], [2, 20], [3], NULL"),
        (of("array_sum(a)"), "12, 24, 6, NULL"),
        (of("concat_ws('-', a)"), "1-10-1, 2-20-2, 3-3, "),
        (of("array_sum([9223372036854775807, id])"), "!overflows"),
    ])
    .await;
}

#[tokio::test]
async fn times() {
    check([
        ("SELECT date_add('2024-1-1 9', INTERVAL 1 DAY), weeks_add('2024-1-1', 1)", "2024-01-02 09:00:00|2024-01-08"),
        ("SELECT hours_add('2024.03.09 10:00:00', 1)", "2024-03-09 11:00:00"),
        ("SELECT years_add('9999-06-01', 1)", "!out of range"),
        ("SELECT str_to_date('2024-03-09 10:00 CET', '%Y-%m-%d %H:%i')", "2024-03-09 10:00:00"),
        ("SELECT str_to_date('2020 53 5', '%x %v %w'), str_to_date('2024 00 Mon', '%Y %U %a')", "2021-01-01|2024-01-01"),
        ("SELECT timestampdiff(YEAR, '2025-02-28', '2024-02-29'), second('100:00:07')", "-1|7"),
        (
            "SELECT unix_timestamp(if(id = 1, from_second(5), from_second(id))), unix_timestamp(from_millisecond(id)) \
             FROM orders WHERE id < 3 ORDER BY id",
            "5|0.001, 2|0.002",
        ),
    ])
    .await;
}

#[tokio::test]
async fn a_wide_pattern_finds_in_a_long_text_what_it_does_in_a_short_one() {
    for count in [3, 100_000] {
        let text = format!("concat('ab12 é', repeat('-', {count}), 'x345')");
        let wide = "(?:z{500})?";
        check([
            (format!("SELECT regexp_count({text}, '{wide}[0-9]+'), {text} REGEXP '^b{wide}'"), "2|0"),
            (format!("SELECT regexp_extract({text}, '-{wide}x([0-9]+)$', 1)"), "345"),
            (format!("SELECT regexp_replace({text}, '{wide}-*', '.')"), ".a.b.1.2. .é.x.3.4.5."),
        ])
        .await;
    }
}

#[tokio::test]
async fn like_means_the_same_with_a_pattern_from_a_column() {
    let context = plain_context().await;
    for pattern in ["", "%", "_", "a%", "%b", "%a%b", "a_b", "%é_", r"a\\%b", r"a\\_b", "%ab%ab", r"%\\\\"] {
        for text in ["", "a", "ab", "a%b", "aéb", "aabab", "abb", r"a\\"] {
            let sql = format!(
                "SELECT ('{text}' LIKE '{pattern}') = ('{text}' LIKE if(id > 0, '{pattern}', city)) FROM orders"
            );
            assert_eq!(query(&context, &sql).await.unwrap(), "1\n1\n1\n1", "{sql}");
        }
    }
}
