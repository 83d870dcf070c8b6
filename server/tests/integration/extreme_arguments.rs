//! Every function that a query can call gives a result or a plain error for extreme arguments, within the caps.

use std::collections::BTreeSet;

use quayside::datafusion::execution::SessionStateDefaults as Defaults;

use crate::support::caps::{Capped, assert_idle_within_a_second};

/// Each is a column of the table `extremes` too, under its letter.
const VALUES: [(char, &str); 12] = [
    ('n', "2000000000"),
    ('h', "9223372036854775807"),
    ('l', "-9223372036854775807 - 1"),
    ('o', "1"),
    ('f', "1.7e308"),
    ('x', "'x'"),
    ('e', "''"),
    ('t', "repeat('x', 100000)"),
    ('a', "array_repeat(1, 50000)"),
    ('s', "array_repeat('x', 50000)"),
    ('d', "CAST('0000-01-01' AS DATETIME)"),
    ('z', "CAST('9999-12-31' AS DATETIME)"),
];
/// The calls, by those letters. `i` is the shortest interval.
const CALLS: &str = "n h l f t a z on hl lo fl tn tt te aa an st zh dz tnt txt tet onh lho snt sxt dzi";

/// Ours, and a name for each of DataFusion's that ours does not hide.
fn names() -> BTreeSet<String> {
    let mut names: BTreeSet<String> = quayside_functions::names().map(str::to_owned).collect();
    let mut add = |name: &str, aliases: &[String]| {
        let is_free = |name: &&str| !names.contains(*name) && quayside_functions::refusal(name).is_none();
        let free =
            [name].into_iter().chain(aliases.iter().map(String::as_str)).find(is_free).map(str::to_owned);
        names.extend(free);
    };
    Defaults::default_scalar_functions().iter().for_each(|one| add(one.name(), one.aliases()));
    Defaults::default_aggregate_functions().iter().for_each(|one| add(one.name(), one.aliases()));
    Defaults::default_window_functions().iter().for_each(|one| add(one.name(), one.aliases()));
    names
}

fn call_each(half: usize) {
    let server = Capped::start(&[]);
    let columns = VALUES.map(|(letter, value)| format!("{value} AS {letter}")).join(", ");
    server.sql(&format!(
        "CREATE TABLE extremes AS SELECT number AS id, {columns} FROM numbers('number' = '2')"
    ));
    server.sql("SET statement_timeout = 500");
    let (mut results, mut faults) = (0, Vec::new());
    for (place, name) in names().into_iter().enumerate().skip(half).step_by(2) {
        for (turn, letters) in (place / 2..).zip(CALLS.split(' ')) {
            // Calls take turns at constants and columns.
            let argument = |letter: char| match VALUES.iter().find(|(known, _)| *known == letter) {
                Some((_, constant)) if turn % 2 == 0 => (*constant).to_owned(),
                Some(_) => letter.to_string(),
                None => "INTERVAL 1 SECOND".to_owned(),
            };
            let call = format!("{name}({})", Vec::from_iter(letters.chars().map(argument)).join(", "));
            let is_window = quayside_functions::window(&name).is_some();
            let may_be_window = is_window || quayside_functions::aggregate(&name).is_some() && turn % 3 == 0;
            let query = format!(
                "SELECT {call} {} FROM extremes",
                if may_be_window { "OVER (ORDER BY id)" } else { "" }
            );
            match server.runtime.block_on(server.client.simple_query(&query)) {
                Ok(_) => results += 1,
                Err(error) => match error.as_db_error().unwrap_or_else(|| panic!("{query}: {error}")) {
                    error if error.message().contains("panic") => {
                        faults.push(format!("{query}: {}", error.message()))
                    }
                    error if error.code().code() == "57014" => {
                        assert_idle_within_a_second(server.pid(), &query)
                    }
                    _ => {}
                },
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(results > 500, "only {results} calls gave a result");
}

#[test]
fn the_first_half_of_the_functions() {
    call_each(0);
}

#[test]
fn the_second_half_of_the_functions() {
    call_each(1);
}
