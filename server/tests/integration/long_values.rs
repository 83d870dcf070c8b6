//! A long list of VALUES is read without the parser's tokens, and must mean what its rows do one at a time.

use crate::support::{Server, assert_has};

const CELLS: &[&str] = &[
    "1",
    " -12.50 ",
    "007",
    "-0",
    "-0.0",
    "1e3",
    ".5",
    "5.",
    "+3",
    "- 4",
    "0x41",
    "TRUE",
    "null",
    "DEFAULT",
    "''",
    "'a,b)'",
    "'it''s'",
    r"'a\\'",
    r"'tab\t'",
    r"E'it\'s'",
    "'-- ; # ? $1 /* VALUES (1), (2)'",
    "'né'",
    "'a' 'b'",
    "\"quoted\"",
    "concat('a', (1), ')')",
    "[1, 2][1]",
    "CAST('7' AS INT)",
    "x'41'",
    "N'n'",
    "1 + 2",
];

#[test]
fn each_cell_gives_what_it_does_in_a_short_list() {
    let server = Server::start();
    let padding: String =
        (0..200).map(|row| format!(",\n({}, 1, 1) -- it's padding\n", 1000 + row)).collect();
    for (number, mode) in ["", quayside::SqlMode::POSTGRES].into_iter().enumerate() {
        server.sql(&format!(
            "CREATE TABLE t{number} (k INT, s STRING DEFAULT 'd', f DOUBLE); SET sql_mode = '{mode}'"
        ));
        server.sql("SET enable_insert_strict = false");
        for (key, cell) in (1..).zip(CELLS) {
            let insert = |key: i32, more: &str| {
                server.try_sql(&format!("INSERT INTO t{number} VALUES (0, 0, 0), ({key}, {cell}, {cell}) {more}; SELECT s, f FROM t{number} WHERE k = {key}"))
            };
            assert_eq!(insert(key, &padding).ok(), insert(-key, "").ok(), "{cell} in mode '{mode}'");
        }
    }
}

#[test]
fn a_list_is_cut_out_only_of_an_insert_and_its_errors_name_their_place() {
    let server = Server::start();
    server.sql("CREATE TABLE t (k INT, s STRING)");
    let rows = |count: usize| Vec::from_iter((0..count).map(|k| format!("({k}, 1)"))).join(",\n");
    let list = rows(300);
    let text = format!("INSERT INTO t VALUES {list};");
    assert_eq!(server.sql(&format!("SELECT length('{text}') /* {text} */")), text.len().to_string());
    assert_eq!(server.sql(&format!("VALUES {list}")).lines().count(), 300);
    server.sql(&format!(
        "{text} INSERT INTO t VALUES {list} LIMIT 10; INSERT INTO t SELECT 1, 1 UNION ALL VALUES {list}"
    ));
    assert_eq!(server.sql("SELECT count(*) FROM t"), "611");

    let long = rows(100_000);
    assert_has(server.error(&format!("INSERT INTO t VALUES {long}, (1)")), "at row 100001");
    assert_has(server.error(&format!("INSERT INTO t VALUES {long}, (1, 2 3)")), "row 100001: Syntax error");
    assert_has(server.error(&format!("INSERT INTO t VALUES {long}, ('x', 1)")), "1 of 100001 rows");
    assert_has(server.error(&format!("{text}\nSELECT FROM FROM")), "Line: 301");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "611");
}
