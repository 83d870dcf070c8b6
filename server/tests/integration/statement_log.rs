//! What an operator can learn of statements and loads that have ended.

use crate::support::files::{TABLE, csv};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

const LISTED: &str =
    "SELECT user_name, total_rows, error FROM information_schema.statements WHERE statement LIKE";

#[test]
fn each_user_finds_their_own_statements_without_secrets() {
    let server = Server::start();
    server.sql(&format!(
        "{TABLE}; CREATE USER reader IDENTIFIED BY 'hush-1'; GRANT SELECT_PRIV ON d.* TO reader"
    ));
    server.sql("INSERT INTO t SELECT number, aes_encrypt('', 'hush-2') IS NULL FROM numbers('number' = '7')");
    let reader = server.connect("user=reader password=hush-1 dbname=d").unwrap();
    server.try_sql_on(&reader, "SELECT id FROM t").unwrap();
    assert!(server.runtime.block_on(reader.prepare("SELECT missing FROM t")).is_err());
    server.error("CREATE USER reader IDENTIFIED BY 'hush-3'");
    server.error("CREATE USER other IDENTIFED WITH 'hush-4'");
    server
        .sql("SELECT length(repeat(CAST(number AS STRING), 16000000)) AS large FROM numbers('number' = '1')");
    server.error("SELECT number AS late FROM numbers('number' = '1000000') HAVING assert_true(number < 900000, 'too far')");

    assert_eq!(server.sql(&format!("{LISTED} 'INSERT%'")), "root|7|NULL");
    assert_eq!(server.sql(&format!("{LISTED} 'SELECT id%'")), "reader|7|NULL");
    assert_has(server.sql(&format!("{LISTED} 'SELECT missing%'")), "reader|0|Unknown column 'missing'");
    assert_has(server.sql(&format!("{LISTED} 'SELECT number%'")), "too far");
    let peak = "SELECT peak_memory_bytes > 15000000 FROM information_schema.statements WHERE statement LIKE 'SELECT length%'";
    assert_eq!(server.sql(&format!("SELECT if(({peak}), 'large', 'small')")), "large");
    let users = "SELECT DISTINCT user_name FROM information_schema.statements";
    assert_eq!(server.try_sql_on(&reader, users).unwrap(), "reader");

    wait_until("the failures are logged", || server.log().contains("too far"));
    assert_has(server.log(), "a statement failed");
    assert!(!(server.sql("SELECT * FROM information_schema.statements") + &server.log()).contains("hush"));

    (0..11).for_each(|_| _ = server.sql(&"SET @a = 1;".repeat(100)));
    assert_eq!(server.sql("SELECT count(*), count(error) FROM information_schema.statements WHERE duration_ms < 5000 OR error IS NOT NULL"), "1004|4");
}

#[test]
fn failed_loads_and_slow_statements_are_logged_and_metrics_have_their_times() {
    let server = Server::with(&[("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")]);
    server.sql("CREATE TABLE t (id INT, name STRING) DISTRIBUTED BY HASH(id) BUCKETS 1");
    (0..6).for_each(|_| assert_loaded(&server.load("t", &[], csv(0..1)), 1));
    assert_failed(&server.load("t", &["label: broken"], "x\ty\n"), "too many filtered rows");
    server.sql("ADMIN SET FRONTEND CONFIG ('qe_slow_log_ms' = '50'); SELECT sleep(1) AS nap");
    wait_until("the slow one is logged", || server.log().contains("AS nap"));
    ["a load failed", "broken", "too many filtered rows", "was slow"]
        .iter()
        .for_each(|part| assert_has(server.log(), part));

    let metrics = || Request::new(server.http_port, "GET /metrics", &[]).response().1;
    for line in [
        "quayside_stream_load_duration_seconds_bucket{le=\"+Inf\"} 7\n",
        "quayside_commit_duration_seconds_count 6\n",
        "quayside_compaction_backlog_tablets 1\n",
    ] {
        assert_has(metrics(), line);
    }
    let up_to = |bound: &str| {
        let start = format!("quayside_statement_duration_seconds_bucket{{le=\"{bound}\"}} ");
        metrics().lines().find_map(|line| line.strip_prefix(&start)?.parse::<u64>().ok()).unwrap()
    };
    assert!(up_to("0.5") < up_to("+Inf"), "the sleep took a second");
    server.sql("ADMIN COMPACT TABLE t");
    assert_has(metrics(), "quayside_compaction_backlog_bytes 0\n");
}
