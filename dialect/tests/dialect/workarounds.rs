//! Each of DataFusion's faults, on the plain library and under the rules that work around it.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use futures::FutureExt;

use crate::support::{corrected, plain_context};

/// The rule, a query in DataFusion's own SQL, and its right rows.
#[rustfmt::skip]
const FAULTS: &[(&str, &str, &str)] = &[
    ("duplicates_in_set_operations", "SELECT customer FROM orders INTERSECT ALL SELECT id FROM customers ORDER BY 1", "1;2"),
    ("duplicates_in_set_operations", "SELECT customer FROM orders EXCEPT ALL SELECT tier FROM customers", "1"),
    ("subqueries_as_joins", "SELECT id FROM orders WHERE amount >= ALL (SELECT amount FROM orders WHERE amount IS NOT NULL)", "4"),
    ("subqueries_as_joins", "SELECT count(*) FROM orders WHERE (SELECT id FROM orders WHERE amount > 99) IS NULL", "4"),
    ("subqueries_as_joins", "SELECT (SELECT max(amount) FROM orders o WHERE o.customer = c.id HAVING count(*) < 2) FROM customers c", "NULL;NULL;NULL"),
    ("subqueries_as_joins", "SELECT id FROM customers c WHERE EXISTS (SELECT o.id FROM orders o JOIN customers d ON d.id = o.customer WHERE d.id = c.id) ORDER BY 1", "1;2"),
    ("subqueries_as_joins", "SELECT (SELECT count(*) FROM orders o WHERE o.id < c.id) FROM customers c ORDER BY id", "0;1;2"),
    ("one_distinct_zero", "SELECT count(DISTINCT (id - 2.5) * 0), count(*) FROM orders", "1|4"),
    ("lists_are_not_sets", "SELECT id FROM orders WHERE customer IN (1, 5, amount, 7) AND customer IN (id, 8, 9, 10)", "1"),
    ("lists_are_not_sets", "SELECT id FROM orders WHERE NOT (upper(city) IN ('OSLO', 'BERN') AND upper(city) IN ('ROME', 'RIGA')) ORDER BY 1", "1;2;4"),
    ("lists_are_not_sets", "SELECT (customer = 1 OR customer = 2) AND (customer = 3 OR customer = 4) FROM orders WHERE id = 4", "NULL"),
    ("lists_are_not_sets", "SELECT id FROM orders WHERE id IN (7, 8, 9, CASE WHEN amount > 15 THEN 0 ELSE customer END)", "1"),
    ("lists_are_not_sets", "SELECT id FROM orders WHERE (id - 1) * -1.0 IN (0, 11, 12, 13)", "1"),
    ("lists_are_not_sets", "SELECT amount ^ amount FROM orders WHERE id = 3", "NULL"),
    ("null_safe_keys", "SELECT count(*) FROM orders a JOIN orders b ON (a.amount IS NOT DISTINCT FROM b.amount) JOIN customers c ON c.id = a.customer", "3"),
    ("lost_join_keys", "SELECT count(*) FROM customers c JOIN (orders a CROSS JOIN orders b) ON a.id + b.id = c.id", "3"),
    ("lost_join_keys", "SELECT count(*) FROM (SELECT CASE WHEN id > 0 THEN 1 END AS n, CASE WHEN 1 = 1 THEN id END AS wanted FROM customers) w JOIN orders o ON o.id = w.wanted AND (o.city IS NULL) = (w.wanted IS NULL)", "2"),
    ("filters_stay_above", "SELECT * FROM (SELECT 'a' AS name, count(*) FROM orders UNION ALL SELECT 'b', count(*) FROM customers) WHERE name = 'b'", "b|3"),
    ("filters_stay_above", "SELECT count(*) FROM orders HAVING (SELECT max(tier) FROM customers) > 9", ""),
    ("window_keys_are_columns", "SELECT count(*) OVER (PARTITION BY abs(CASE WHEN city > 'p' THEN 1 ELSE 7 END), customer) FROM (SELECT city, customer + 0 AS customer FROM orders LIMIT 9) WHERE customer = 1", "1;1"),
    ("window_keys_are_columns", "SELECT sum(id) OVER (PARTITION BY abs(tier)), max(id + (1 - 1)) OVER (PARTITION BY abs(tier)) FROM customers ORDER BY 1", "1|1;2|2;3|3"),
    ("false_unique_keys", "SELECT DISTINCT k FROM (SELECT k, id FROM (SELECT DISTINCT customer AS k FROM orders WHERE customer = 1), customers GROUP BY k, id)", "1"),
    ("false_unique_keys", "SELECT k, count(DISTINCT id) FROM (SELECT DISTINCT customer AS k FROM orders WHERE customer = 1), customers GROUP BY id, k", "1|1;1|1;1|1"),
    ("filtered_totals", "SELECT sum(n + 1) FILTER (WHERE n > 0) FROM (SELECT count(*) AS n FROM orders)", "5"),
    ("duplicates_in_set_operations", "SELECT customer FROM orders INTERSECT ALL SELECT CAST(id AS BIGINT) FROM customers ORDER BY 1", "1;2"),
    ("filters_by_position", "SELECT c.id FROM orders o RIGHT JOIN customers c ON c.id = o.customer WHERE o.id IS NULL AND c.id > 0", "3"),
    ("false_properties", "SELECT o.id FROM orders o LEFT JOIN (SELECT id, 1 AS known FROM customers) k ON k.id = o.customer ORDER BY k.known NULLS FIRST, o.id", "4;1;2;3"),
    ("false_properties", "SELECT customer, city FROM orders WHERE customer = 1 GROUP BY ROLLUP(customer, city) ORDER BY customer, city NULLS FIRST", "1|NULL;1|oslo;1|rome;NULL|NULL"),
    ("false_properties", "SELECT id, amount FROM (SELECT * FROM orders ORDER BY id LIMIT 2 OFFSET 2) ORDER BY id, amount", "3|NULL;4|40"),
    ("false_properties", "SELECT 1 AS one, tier FROM customers WHERE tier > 0 GROUP BY CUBE(one, tier) ORDER BY one, tier", "1|1;1|2;1|NULL;NULL|1;NULL|2;NULL|NULL"),
    ("false_properties", "SELECT max(amount) OVER (ORDER BY amount NULLS FIRST) FROM orders WHERE id > 2 ORDER BY 1 NULLS LAST", "40;NULL"),
    ("false_properties", "SELECT max(amount) OVER (ORDER BY amount ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) FROM orders WHERE id > 2 ORDER BY 1 DESC NULLS FIRST", "NULL;40"),
    ("lost_sorts", "SELECT count(*) OVER (ORDER BY r.c) FROM (SELECT id AS c FROM orders ORDER BY amount LIMIT 1) l JOIN (SELECT CAST(NULL AS INT) AS c FROM orders GROUP BY customer) r ON l.c = r.c", ""),
    ("limits_of_ordered_groups", "SELECT count(*) FROM (SELECT c FROM (SELECT customer AS c, row_number() OVER (PARTITION BY customer) AS n FROM orders) WHERE n = 1 GROUP BY c LIMIT 10)", "3"),
    ("range_frames", "SELECT min(n) FROM (SELECT count(*) OVER (ORDER BY x RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING) AS n FROM (SELECT nullif(value, value) AS x FROM range(20000)))", "20000"),
];

async fn rows(context: &SessionContext, sql: &str) -> Result<String> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in context.sql(sql).await?.collect().await? {
        let formatters = batch.columns().iter().map(|values| ArrayFormatter::try_new(values, &options));
        let formatters = formatters.collect::<Result<Vec<_>, _>>()?;
        let row =
            |row| formatters.iter().map(|values| values.value(row).to_string()).collect::<Vec<_>>().join("|");
        rows.extend((0..batch.num_rows()).map(row));
    }
    Ok(rows.join(";"))
}

#[tokio::test]
async fn each_rule_avoids_a_fault_that_the_plain_library_has() {
    let (plain, corrected, mut surprises) = (plain_context().await, corrected().await, Vec::new());
    for (rule, sql, right) in FAULTS {
        let outcome = AssertUnwindSafe(rows(&plain, sql)).catch_unwind().await;
        if outcome.is_ok_and(|given| given.is_ok_and(|given| given == *right)) {
            surprises.push(format!("{rule} is not needed for {sql}"));
        }
        match rows(&corrected, sql).await {
            Ok(given) if given == *right => {}
            other => surprises.push(format!("{sql} gives {other:?}")),
        }
    }
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));
    let shown: BTreeSet<_> = FAULTS
        .iter()
        .map(|(rule, ..)| *rule)
        .chain(["nested_loops_in_memory", "lambdas_stay_in_calls"])
        .collect();
    assert_eq!(shown, quayside_dialect::workaround_names().collect());
}

#[tokio::test]
async fn nested_loops_in_memory_fails_a_join_that_the_plain_library_gets_wrong() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(400_000, 1.0).build_arc().unwrap();
    let mut state = SessionStateBuilder::new_from_existing(plain_context().await.state())
        .with_runtime_env(runtime)
        .build();
    state.config_mut().options_mut().optimizer.join_reordering = false;
    let sql = "SELECT count(*) FROM range(100000) a LEFT JOIN (SELECT 1 AS n UNION ALL SELECT 2) b ON a.value < b.n";
    let plain = rows(&SessionContext::new_with_state(state.clone()), sql).await;
    assert!(!plain.is_ok_and(|count| count == "100001"), "the rule is not needed");
    let corrected =
        rows(&SessionContext::new_with_state(quayside_dialect::with_workarounds(state)), sql).await;
    assert!(corrected.unwrap_err().to_string().contains("must fit in memory"));
}

#[tokio::test]
async fn lambdas_stay_in_calls_mends_a_join_that_the_plain_library_fails() {
    let mut state = plain_context().await.state();
    state.config_mut().options_mut().sql_parser.dialect = datafusion::config::Dialect::Databricks;
    let sql = "SELECT count(*) FROM range(3) a JOIN (SELECT [value] AS v FROM range(2)) b ON array_any_match(b.v, x -> x = a.value)";
    let plain = rows(&SessionContext::new_with_state(state.clone()), sql).await;
    assert!(plain.is_err_and(|error| error.to_string().contains("unwrap lambda")), "the rule is not needed");
    let guarded = SessionContext::new_with_state(quayside_dialect::with_workarounds(state));
    assert_eq!(rows(&guarded, sql).await.unwrap(), "2");
}
