//! Input past a limit is refused by name, and the server lives, within a cap on memory. Each request's
//! socket caps its time.

use std::io::Write;

use crate::support::files::{TABLE, TOTALS, csv, gzip, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

fn start(environment: &[(&str, &str)]) -> Server {
    let server = Server::with(environment);
    server.sql(TABLE);
    server
}

#[track_caller]
fn assert_unharmed(server: &Server) {
    assert_loaded(&server.load("t", &[], csv(0..3)), 3);
    assert_eq!(server.sql(TOTALS), totals(3));
    assert!(!server.log().contains("panicked"), "{}", server.log());
    assert!(server.peak_megabytes() < 1000, "{} MB", server.peak_megabytes());
}

#[test]
fn an_endless_line_or_quote_is_refused_however_small_it_is_compressed() {
    let server = start(&[]);
    let bomb = gzip(&vec![b'x'; 1 << 20]).repeat(20_000);
    for (header, opening) in
        [("format: csv", "1\t"), ("format: json", "{\"name\": \""), ("strip_outer_array: true", "1\t\n")]
    {
        let body = [gzip(opening.as_bytes()), bomb.clone()].concat();
        assert_failed(
            &server.load("t", &["compress_type: gz", "max_filter_ratio: 1", header], body),
            "longer than 100 MiB",
        );
    }
    assert_failed(
        &server.load("t", &["enclose: \"", "max_filter_ratio: 1"], format!("1\t\"{}", csv(0..1000))),
        "never closed",
    );
    assert_failed(&server.load("t", &[], format!("1\t{}", "x".repeat(5 << 20))), "too long");
    assert_unharmed(&server);
}

#[test]
fn nesting_100_000_deep_overflows_no_stack() {
    let server = start(&[]);
    let deep = |open: &str, inner: &str, close: &str| {
        format!("{}{inner}{}", open.repeat(100_000), close.repeat(100_000))
    };
    server.sql("CREATE TABLE j (id INT, doc JSON, list ARRAY<INT>)");
    for nested in [deep("[", "1", "]"), deep("{\"a\":", "1", "}")] {
        assert_failed(
            &server.load("j", &["format: json"], format!("{{\"id\": 1, \"doc\": {nested}}}")),
            "recursion limit",
        );
        assert_failed(&server.load("j", &[], format!("1\t{nested}\t[]")), "column(doc)");
        assert_failed(&server.load("j", &[], format!("1\t1\t{nested}")), "column(list)");
    }
    for header in ["where", "columns"] {
        assert_failed(
            &server.load("t", &[&format!("{header}: id = {}", deep("(", "1", ")"))], csv(0..1)),
            "more than 64 deep",
        );
    }
    assert_has(server.error(&format!("SELECT {}", deep("(", "1", ")"))), "more than 64 deep");
    let chains = [
        deep("NOT ", "true", ""),
        deep("- ", "1", ""),
        deep("", "1", " + 1"),
        deep("", "1", " UNION SELECT 1"),
        deep("CASE WHEN true THEN ", "1", " END"),
        deep("", "1", " IS NULL"),
        deep("", "1", "::INT"),
        deep("", "1 FROM t", " JOIN t"),
        deep("", "[1]", "[1]"),
        deep("", "[1][1]", ".a"),
        deep("", "1", " DIV 1"),
    ];
    for chain in chains {
        let refusal = server.error(&format!("SELECT {chain}"));
        assert!(
            ["more than", "recursion", "deep"].iter().any(|cause| refusal.contains(cause)),
            "{}: {refusal:.200}",
            &chain[..40]
        );
    }
    assert!(
        server.try_sql(&format!("CREATE TABLE deep (id INT, c {})", deep("ARRAY<", "INT", "> "))).is_err()
    );
    assert!(server.try_sql(&deep("EXPLAIN ", "SELECT 1", "")).is_err());
    assert_unharmed(&server);
}

#[test]
fn counts_of_columns_files_and_partitions_are_limited() {
    let server = start(&[]);
    let columns = |count: usize| (0..count).map(|n| format!("c{n} BIGINT")).collect::<Vec<_>>().join(", ");
    assert_has(server.error(&format!("CREATE TABLE wide ({})", columns(4097))), "4096");
    assert_has(
        server.error("SELECT * FROM LOCAL('file_path' = '{1..99999999999}', 'format' = 'csv')"),
        "10000",
    );
    server.sql(
        "CREATE TABLE auto (k INT NOT NULL) AUTO PARTITION BY LIST (k) () DISTRIBUTED BY HASH(k) BUCKETS 1",
    );
    assert_failed(
        &server.load("auto", &[], (0..2001).map(|k| format!("{k}\n")).collect::<String>()),
        "at most 2000 partitions",
    );
    // As one chunk, these rows would come to 2 GB.
    server.sql(&format!("CREATE TABLE wide ({}) DUPLICATE KEY(c0)", columns(4096)));
    assert_loaded(&server.load("wide", &["columns: c0", "where: c0 > 1"], "1\n".repeat(60_000) + "2"), 1);
    assert_unharmed(&server);
}

#[test]
fn too_many_loads_sessions_or_bytes_are_turned_away() {
    let server = start(&[("QUAYSIDE_MAX_CONCURRENT_LOADS", "3"), ("QUAYSIDE_QE_MAX_CONNECTION", "2")]);
    let stalled = ["a", "b", "c"]
        .map(|label| Request::load(server.http_port, "t", &[&format!("label: {label}")]).chunk("\n"));
    wait_until("three begin", || ["a", "b", "c"].iter().all(|label| server.label_state(label) == "PREPARE"));
    wait_until("three run", || server.load("t", &[], "")["Status"] == "Fail");
    assert_failed(&server.load("t", &[], csv(0..9)), "max_concurrent_loads");
    server.sql("CREATE TABLE other (k INT); INSERT INTO other VALUES (1)");
    stalled.into_iter().for_each(|request| drop(request.finish()));

    let second = server.connect("user=root").unwrap();
    assert_has(format!("{:?}", server.connect("user=root").err()), "qe_max_connection");
    assert_has(
        server.try_sql_on(&second, &format!("SELECT '{}'", "x".repeat(80 << 20))).unwrap_err(),
        "at most 67108864 bytes",
    );
    assert_unharmed(&server);
}

#[test]
fn open_transactions_are_limited() {
    let server = start(&[]);
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.http_port)).unwrap();
    let reading = socket.try_clone().unwrap();
    let replies = std::thread::spawn(|| std::io::read_to_string(reading).unwrap());
    for label in 0..=10_000 {
        let last = if label == 10_000 { "Connection: close\r\n" } else { "" };
        let request = format!(
            "POST /api/d/_multi_start?label=m{label} HTTP/1.1\r\nHost: localhost\r\n{}\r\n{last}\r\n",
            crate::support::http::ROOT
        );
        socket.write_all(request.as_bytes()).unwrap();
    }
    assert_eq!(replies.join().unwrap().matches("10000 transactions are open").count(), 1);
    server.call("POST /api/d/_multi_abort?label=m0", &[crate::support::http::ROOT], "");
    assert_unharmed(&server);
}

#[test]
fn rejected_rows_fill_only_their_share_of_the_disk() {
    let server = start(&[
        ("QUAYSIDE_LOAD_ERROR_LOG_LIMIT_BYTES", "10000"),
        ("QUAYSIDE_LOAD_ERROR_LOG_TOTAL_BYTES", "50000"),
    ]);
    let replies: Vec<_> = (0..12).map(|_| server.load("t", &[], "bad\n".repeat(1000))).collect();
    assert!(replies.iter().all(|reply| reply["NumberFilteredRows"] == 1000));
    let logs = server.data().join("rejected-rows").read_dir().unwrap().count();
    assert!((1..=5).contains(&logs), "{logs} logs");
    assert_has(
        server.sql(&format!("SHOW LOAD WARNINGS ON {}", replies[11]["ErrorURL"])),
        "load_error_log_limit_bytes",
    );
}

#[test]
fn a_query_past_the_memory_limit_spills_or_fails() {
    let server = start(&[("QUAYSIDE_MEM_LIMIT", "40000000")]);
    let rows = "(SELECT number AS n, repeat('x', 200) AS pad FROM numbers('number' = '400000'))";
    assert_eq!(
        server.sql(&format!(
            "SELECT count(*), max(c) FROM (SELECT concat(pad, n), count(*) AS c FROM {rows} a GROUP BY 1) b"
        )),
        "400000|1"
    );
    assert_has(server.error(&format!("SELECT max(concat(a.pad, b.pad)) FROM {rows} a JOIN {rows} b ON concat(a.pad, a.n) = concat(b.pad, b.n)")), "mem_limit");
    assert_unharmed(&server);
}

#[test]
fn loads_wait_for_a_compaction_that_is_far_behind() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    (0..200).for_each(|_| assert_loaded(&server.load("t", &[], csv(0..1)), 1));
    let pause = server.pause_at("compaction-merged");
    server.sql("ADMIN SET FRONTEND CONFIG ('disable_auto_compaction' = 'false')");
    assert_failed(&server.load("t", &["timeout: 1"], csv(0..1)), "[TIMEOUT]");
    drop(pause);
    assert_loaded(&server.load("t", &[], csv(0..1)), 1);
    assert_eq!(server.sql("SELECT count(*) FROM t"), "201");
    assert_eq!(server.sql("SHOW TABLETS FROM t WHERE CAST(VersionCount AS INT) >= 200"), "");
}
