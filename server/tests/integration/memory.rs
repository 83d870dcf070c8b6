//! Under a `mem_limit` of 256 MiB, work that can stream or spill succeeds, and the rest is refused by name.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;

use quayside::datafusion::arrow::array::{ArrayRef, DictionaryArray, Int32Array, RecordBatch, StringArray};
use quayside::datafusion::arrow::ipc::writer::StreamWriter;
use quayside::datafusion::parquet::arrow::ArrowWriter;
use quayside::datafusion::parquet::basic::Encoding;
use quayside::datafusion::parquet::file::properties::WriterProperties;

use crate::support::caps::{Capped, sized};
use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

fn numbers(count: usize) -> String {
    format!("numbers('number' = '{count}')")
}

/// About 2 KB that differ from row to row, and do not compress much.
const WIDE_TEXT: &str = "concat(repeat(md5(number), 8), repeat(md5(-number), 56))";

pub(crate) fn metric(server: &Server, name: &str) -> u64 {
    let (_, text) = Request::new(server.http_port, "GET /metrics", &[]).response();
    text.lines().find_map(|line| line.strip_prefix(&format!("quayside_{name} "))).unwrap().parse().unwrap()
}

/// A Postgres client that sends a query and never reads.
pub(crate) fn never_reading(server: &Server, query: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", server.postgres_port)).unwrap();
    for (kind, body) in [("", "\0\x03\0\0user\0root\0database\0d\0"), ("Q", query)] {
        let length = (body.len() as u32 + 5).to_be_bytes();
        socket.write_all(&[kind.as_bytes(), &length, body.as_bytes(), &[0]].concat()).unwrap();
    }
    socket
}

#[test]
fn a_function_whose_result_cannot_fit_is_refused_by_name() {
    let server = Capped::start(&[]);
    let megabyte = "repeat('x', 1000000)";
    for (name, arguments) in [
        ("array_repeat", "1, 2000000000"),
        ("range", "1000000000000"),
        ("replace", &format!("{megabyte}, 'x', {megabyte}")),
        ("regexp_replace", &format!("{megabyte}, 'x', {megabyte}")),
        ("array_join", &format!("array_repeat('x', 100000), {megabyte}")),
        ("array_resize", &format!("['x'], 100000, {megabyte}")),
    ] {
        let refusal = server.error(&format!("SELECT {name}({arguments})"));
        assert_has(&refusal, name);
        assert_has(&refusal, "mem_limit");
    }
    assert_eq!(server.sql("SELECT size(array_repeat(1, 2000000)), size(range(1000000))"), "2000000|1000000");
}

#[test]
fn wide_values_are_worked_on_in_smaller_batches() {
    let (server, rows) = (Capped::start(&[]), numbers(10_000));
    server.sql("CREATE TABLE one (k INT, v STRING); INSERT INTO one SELECT 1, repeat('x', 100000)");
    let longest = |value: &str, from: &str| {
        server.sql(&format!(
            "SELECT count(*), max(length(v)) FROM (SELECT {value} AS v FROM {from} LIMIT 20000) a"
        ))
    };
    assert_eq!(longest("repeat('x', 100000 - number % 2)", &rows), "10000|100000");
    assert_eq!(longest(&format!("if(number < 0, '', '{}')", "x".repeat(100_000)), &rows), "10000|100000");
    assert_eq!(longest("v", &format!("one CROSS JOIN {rows} n")), "10000|100000");
    assert_eq!(longest("v", &format!("one JOIN {rows} n ON k = number DIV 100000 + 1")), "10000|100000");
    assert_eq!(longest("if(number < 0, '', (SELECT max(v) FROM one))", &rows), "10000|100000");
    server.sql(&format!(
        "CREATE TABLE copies AS SELECT number, length(concat(v, number)) AS n FROM one, {rows} n"
    ));
    assert_eq!(server.sql("SELECT count(*), min(n) FROM copies"), "10000|100001");
}

#[test]
fn a_long_list_of_values_loads_and_another_long_statement_is_refused() {
    let server = Capped::start(&[]);
    server.sql(TABLE);
    let count = sized(2_700_000, 500_000) as i64;
    let rows = Vec::from_iter((0..count).map(|id| format!("({id}, 'n{id}')"))).join(",");
    server.sql(&format!("INSERT INTO t VALUES {rows}"));
    assert_eq!(server.sql(TOTALS), totals(count));
    let listed = format!("-- it's long\nSELECT 1 IN ({}1)", "1,".repeat(5_000_000));
    assert_has(server.error(&listed), "the statement is too long");
    let doubling: String =
        (1..40).map(|n| format!(", c{n} AS (SELECT a.x FROM c{0} a, c{0} b)", n - 1)).collect();
    assert_has(
        server.error(&format!("WITH c0 AS (SELECT 1 AS x){doubling} SELECT * FROM c39")),
        "4096 tables",
    );
}

#[test]
fn many_runs_of_wide_rows_are_merged_for_a_scan_and_for_compaction() {
    let server = Capped::start(&[("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")]);
    for (name, model, rows) in [
        ("sums", "v STRING REPLACE, n BIGINT SUM) AGGREGATE", sized(1_500_000, 160_000)),
        ("latest", "v STRING, n BIGINT) UNIQUE", sized(500_000, 80_000)),
        ("every", "v STRING, n BIGINT) DUPLICATE", sized(500_000, 80_000)),
    ] {
        server
            .sql(&format!("CREATE TABLE {name} (k BIGINT, {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1"));
        // Every run has keys from the whole range, and one key comes twice.
        server.sql(&format!(
            "INSERT INTO {name} SELECT number * 7919 % {rows}, {WIDE_TEXT}, 1 FROM {}",
            numbers(rows)
        ));
        server.sql(&format!("INSERT INTO {name} VALUES (5, 'short', 1)"));
        let (count, sum) = (rows + usize::from(name == "every"), rows + usize::from(name != "latest"));
        let expected = format!("{count}|{sum}|{}", (count - 1) * 2048 + 5);
        let read = format!("SELECT count(*), sum(n), sum(length(v)) FROM {name}");
        assert_eq!(server.sql(&read), expected);
        server.sql(&format!("ADMIN COMPACT TABLE {name}"));
        assert_eq!(server.sql(&read), expected);
    }
}

#[test]
fn a_small_file_that_repeats_a_long_text_loads_in_small_batches() {
    let (server, count) = (Capped::start(&[]), sized(50_000, 6000));
    let text: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(100_000)]));
    let values: ArrayRef = Arc::new(DictionaryArray::new(Int32Array::from_value(0, count), text));
    let batch = RecordBatch::try_from_iter([("v", values)]).unwrap();
    let parquet = |properties: WriterProperties| {
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    };
    let prefixes =
        WriterProperties::builder().set_dictionary_enabled(false).set_encoding(Encoding::DELTA_BYTE_ARRAY);
    let mut arrow = StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    arrow.write(&batch).unwrap();
    server.sql("CREATE TABLE lengths (n INT); CREATE TABLE texts (k INT, v STRING) DUPLICATE KEY(k)");
    let dictionary = parquet(WriterProperties::default());
    for (format, file) in [
        ("parquet", &dictionary),
        ("parquet", &parquet(prefixes.build())),
        ("arrow", &arrow.into_inner().unwrap()),
    ] {
        let headers = [&format!("format: {format}"), "columns: v, n = length(v)"];
        assert_loaded(&server.load("lengths", &headers, file), count as u64);
    }
    assert_eq!(server.sql("SELECT count(*) FROM lengths WHERE n = 100000"), (3 * count).to_string());
    assert_loaded(&server.load("texts", &["format: parquet", "columns: v, k = 1"], dictionary), count as u64);
    assert_eq!(server.sql("SELECT count(*) FROM texts WHERE length(v) + k = 100001"), count.to_string());
}

#[test]
fn clients_that_never_read_are_stopped_and_one_that_reads_is_served() {
    let server = Capped::start(&[]);
    server.sql("CREATE TABLE wide (k BIGINT, v STRING) DUPLICATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 2");
    server.sql(&format!(
        "INSERT INTO wide SELECT number, {WIDE_TEXT} FROM {}; {TABLE}",
        numbers(sized(200_000, 40_000))
    ));
    let count = sized(100, 40);
    let _clients =
        Vec::from_iter((0..count).map(|_| never_reading(&server, "SELECT k, concat(v, k) FROM wide")));
    assert_loaded(&server.load("t", &[], csv(0..3)), 3);
    wait_until("each has had its turn", || {
        metric(&server, "statements_total") > count as u64
            && metric(&server, "queued_queries") + metric(&server, "running_queries") == 0
    });
    assert!(metric(&server, "memory_stops_total") > 0);
    assert_eq!(server.sql("SELECT k FROM wide WHERE length(v) > 0").lines().count(), sized(200_000, 40_000));
}

#[test]
fn a_line_of_millions_of_separators_is_one_bad_row() {
    let (server, count) = (Capped::start(&[]), 90_000_000);
    server.sql(TABLE);
    let line = ",".repeat(count) + "x";
    assert_failed(&server.load("t", &["column_separator: ,"], &line), &format!("found {}", count + 1));
    assert_failed(&server.load("t", &["column_separator: ,", "format: csv_with_names"], &line), "header");
}

#[test]
fn groups_and_windows_over_millions_of_rows_spill_or_are_refused() {
    let (server, count) = (Capped::start(&[]), sized(8_000_000, 3_000_000));
    let rows =
        format!("(SELECT number AS n, concat(number, repeat('x', 80)) AS pad FROM {}) a", numbers(count));
    let windowed = |call: &str| {
        server.try_sql(&format!("SELECT count(pad), max(w) FROM (SELECT pad, {call} AS w FROM {rows}) b"))
    };
    assert_eq!(windowed("count(*) OVER ()"), Ok(format!("{count}|{count}")));
    assert_has(windowed("ntile(4) OVER (ORDER BY n)").unwrap_err(), "mem_limit");
    assert_eq!(
        server.sql(&format!("SELECT count(*), sum(size(a)) FROM (SELECT array_agg(pad) AS a FROM {rows} GROUP BY n % 100000) b")),
        format!("100000|{count}")
    );
    for call in
        ["array_agg(pad)", "array_agg(pad ORDER BY n)", "group_concat(pad)", "array_agg(DISTINCT pad)"]
    {
        assert_has(server.error(&format!("SELECT {call} IS NULL FROM {rows}")), "mem_limit");
    }
}
