//! No statement holds up loads or other statements, and one that is stopped does no more work.

use std::thread::scope;

use crate::memory::{metric, never_reading};
use crate::support::caps::{Capped, assert_idle_within_a_second, sized, wait_until_busy};
use crate::support::files::{TABLE, csv};
use crate::support::http::{Request, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

pub(crate) const BIG: &str = "CREATE TABLE big (id BIGINT, g INT) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 4; \
    INSERT INTO big SELECT number, number % 2 FROM numbers('number' = '300000')";
const NESTED_LOOP: &str = "SELECT count(*) FROM big a JOIN big b ON a.id < b.id AND a.id > b.id + b.g";
pub(crate) const HASH_JOIN: &str = "SELECT count(*) FROM big a JOIN big b ON a.g = b.g AND a.id + b.id < 0";
const LEVENSHTEIN: &str = "levenshtein(repeat('a', 500000), repeat('b', 500000))";

/// Each would run for many minutes.
fn endless() -> Vec<String> {
    let windowed = |call: &str| format!("SELECT max(w) FROM (SELECT {call} AS w FROM big) a");
    vec![
        NESTED_LOOP.to_owned(),
        HASH_JOIN.to_owned(),
        "SELECT sum(a.id + b.id) FROM big a JOIN big b ON a.g = b.g".to_owned(),
        "SELECT sum(a.id + b.id) FROM big a CROSS JOIN big b".to_owned(),
        "SELECT count(*) FROM big a LEFT ANTI JOIN big b ON a.g = b.g".to_owned(),
        windowed("median(id) OVER (ORDER BY id)"),
        windowed("median(id) OVER (ORDER BY id ROWS BETWEEN 100000 PRECEDING AND UNBOUNDED FOLLOWING)"),
        "WITH RECURSIVE r AS (SELECT 1 AS n UNION ALL SELECT n FROM r) SELECT count(*) FROM r".to_owned(),
        format!("SELECT {LEVENSHTEIN}, {LEVENSHTEIN} + 1"),
        // DataFusion names a chain in one step that cannot stop, and that is slow in a debug build.
        format!(
            "SELECT {} FROM big a CROSS JOIN big b WHERE a.id + b.id < 0",
            vec!["a.id"; sized(900, 250)].join(" + ")
        ),
        "SELECT regexp(repeat('x', 10000000), '(x|y){20000}z')".to_owned(),
        "SELECT repeat('x', 10000000) LIKE concat('%', repeat('x', 100000), 'y')".to_owned(),
        format!("INSERT INTO t VALUES ({LEVENSHTEIN}, 'a')"),
        format!("INSERT INTO t SELECT n, 'a' FROM ({}) a", NESTED_LOOP.replace("count(*)", "count(*) AS n")),
        "UPDATE latest SET v = (SELECT max(number % 7) FROM numbers('number' = '1000000000000')) WHERE k > 0"
            .to_owned(),
    ]
}

fn start(environment: &[(&str, &str)]) -> Capped {
    let server = Capped::start(environment);
    server.sql(&format!(
        "{BIG}; {TABLE}; CREATE TABLE latest (k INT, v INT) UNIQUE KEY(k); INSERT INTO latest VALUES (1, 1)"
    ));
    server
}

fn session(server: &Server) -> (tokio_postgres::Client, String) {
    let client = server.connect("user=root dbname=d").unwrap();
    let id = server.try_sql_on(&client, "SET sql_mode = ''; SELECT connection_id()").unwrap();
    (client, id)
}

fn health(server: &Server) -> (u16, String) {
    Request::new(server.http_port, "GET /api/health", &[]).response()
}

#[test]
fn a_statement_that_never_ends_holds_up_no_other_and_stops_when_it_is_killed() {
    let server = start(&[]);
    let sessions = [(); 3].map(|()| session(&server));
    for statement in endless() {
        scope(|scope| {
            let running =
                sessions.each_ref().map(|(client, _)| scope.spawn(|| server.try_sql_on(client, &statement)));
            wait_until_busy(&[server.pid()]);
            assert_eq!(server.sql("SELECT 1"), "1");
            assert_loaded(&server.load("t", &[], csv(0..1)), 1);
            assert_eq!(health(&server).0, 200);
            assert_eq!(server.sql("SHOW PROCESSLIST").matches(&statement[..20]).count(), 3, "{statement}");
            sessions.iter().for_each(|(_, id)| _ = server.sql(&format!("KILL QUERY {id}")));
            assert_idle_within_a_second(server.pid(), &statement);
            for outcome in running.map(|thread| thread.join().unwrap().unwrap_err()) {
                assert!(
                    outcome.contains("interrupted") || outcome.contains("cancelled"),
                    "{statement}: {outcome}"
                );
            }
        });
    }
}

#[test]
fn a_statement_stops_at_its_timeout_or_when_its_client_hangs_up() {
    let server = start(&[]);
    server.sql("SET query_timeout = 1; SET insert_timeout = 1");
    for statement in endless() {
        assert_has(server.error(&statement), "timeout");
        assert_idle_within_a_second(server.pid(), &statement);
    }
    let mapping = format!("columns: name, id = {LEVENSHTEIN}");
    assert_has(&server.load("t", &[&mapping, "timeout: 1"], "a")["Message"], "timeout");
    assert_idle_within_a_second(server.pid(), &mapping);

    let client = never_reading(&server, NESTED_LOOP);
    wait_until_busy(&[server.pid()]);
    drop(client);
    wait_until("the server has noticed", || metric(&server, "connections") == 1);
    assert_idle_within_a_second(server.pid(), NESTED_LOOP);
}

#[test]
fn a_function_that_never_ends_does_not_outlast_sigterm() {
    let server = Server::with(&[("QUAYSIDE_GRACE_SHUTDOWN_WAIT_SECONDS", "1")]);
    let _clients = [(); 2].map(|()| never_reading(&server, &format!("SELECT {LEVENSHTEIN}")));
    wait_until_busy(&[server.pid()]);
    server.terminate();
    assert_eq!(server.restart_after_exit().sql("SELECT 1"), "1");
}

#[test]
fn a_scan_that_is_reading_footers_stops() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    (0..3).for_each(|_| assert_loaded(&server.load("t", &[], csv(0..10)), 10));
    let server = server.crash();
    let (client, id) = session(&server);
    let first = server.pause_at("footer-read");
    scope(|scope| {
        let query = scope.spawn(|| server.try_sql_on(&client, "SELECT count(*) FROM t WHERE id > 3"));
        first.reached();
        server.sql(&format!("KILL QUERY {id}"));
        assert_has(query.join().unwrap().unwrap_err(), "interrupted");
    });
    let second = server.pause_at("footer-read");
    drop(first);
    assert_idle_within_a_second(server.pid(), "the scan");
    assert!(!second.is_reached());
}

#[test]
fn queries_wait_in_a_bounded_queue_that_nothing_else_enters() {
    let server = start(&[("QUAYSIDE_MAX_RUNNING_QUERIES", "1"), ("QUAYSIDE_MAX_QUEUED_QUERIES", "1")]);
    let [(first, first_id), (second, _)] = [(); 2].map(|()| session(&server));
    scope(|scope| {
        let running = scope.spawn(|| server.try_sql_on(&first, NESTED_LOOP));
        wait_until("one runs", || metric(&server, "running_queries") == 1);
        let waiting = scope.spawn(|| server.try_sql_on(&second, "SELECT max(id) FROM big"));
        wait_until("one waits", || server.sql("SHOW PROCESSLIST").contains("|queued|SELECT max(id)"));
        assert_has(health(&server).1, r#""queued_queries": 1"#);
        assert_has(server.error("SELECT min(id) FROM big"), "max_queued_queries");

        assert_eq!(server.sql("SELECT v FROM latest WHERE k = 1"), "1");
        assert_eq!(
            server.sql("SELECT count(*) FROM information_schema.tables WHERE table_schema = 'd'"),
            "3"
        );
        server.sql("INSERT INTO t SELECT id, 'a' FROM big WHERE id < 5; DELETE FROM t WHERE id > 2");
        assert_loaded(&server.load("t", &[], csv(0..1)), 1);

        server.sql(&format!("KILL QUERY {first_id}"));
        assert_has(running.join().unwrap().unwrap_err(), "interrupted");
        assert_eq!(waiting.join().unwrap().unwrap(), "299999");
    });
}

#[test]
fn a_client_that_stops_reading_gives_up_its_turn_and_at_its_timeout_its_memory() {
    let server = start(&[("QUAYSIDE_MAX_RUNNING_QUERIES", "1")]);
    let endless = "SELECT a.id, b.id FROM big a, big b";
    let is_listed = || server.sql("SHOW PROCESSLIST").contains(endless);
    let client = never_reading(&server, endless);
    wait_until("it runs", is_listed);
    assert_eq!(server.sql("SELECT max(id) FROM big"), "299999");
    assert!(is_listed());
    drop(client);
    wait_until("it has ended", || !is_listed());

    let _client = never_reading(&server, &format!("SET query_timeout = 3; {endless}"));
    wait_until("it runs", is_listed);
    wait_until("it has ended", || !is_listed());
    assert_eq!(metric(&server, "connections"), 2);
}

#[test]
fn an_idle_or_expired_transaction_that_has_deleted_rows_lets_compaction_go_on() {
    let server = Server::with(&[("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")]);
    server.sql(TABLE);
    let (client, _) = session(&server);
    let idle = "ADMIN SET FRONTEND CONFIG ('idle_transaction_pin_second' = '3')";
    for (round, lapse, cause) in [
        (1, "SET insert_timeout = 3", "timeout"),
        (2, &format!("SET insert_timeout = 1000; {idle}"), "compacted"),
    ] {
        (0..2).for_each(|_| assert_loaded(&server.load("t", &[], csv(0..10)), 10));
        for statement in [lapse, "BEGIN", "DELETE FROM t WHERE id < 5"] {
            server.try_sql_on(&client, statement).unwrap();
        }
        wait_until("the table can be compacted", || server.try_sql("ADMIN COMPACT TABLE t").is_ok());
        assert_has(server.try_sql_on(&client, "COMMIT").unwrap_err(), cause);
        assert_eq!(server.sql("SELECT count(*) FROM t"), (20 * round).to_string());
    }
}

#[test]
fn health_fails_while_nothing_can_commit() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    let pause = server.pause_at("commit-begun");
    scope(|scope| {
        let load = scope.spawn(|| server.load("t", &[], csv(0..1)));
        pause.reached();
        let (status, reply) = health(&server);
        drop(pause);
        assert_eq!(status, 503);
        assert_has(reply, "not answer");
        assert_loaded(&load.join().unwrap(), 1);
    });
    assert_eq!(health(&server).0, 200);
}
