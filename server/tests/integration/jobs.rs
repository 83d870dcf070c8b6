//! The life of a LOAD LABEL job, against a store that stalls and fails on demand.

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::mock_store::MockStore;
use crate::support::{Server, assert_has, wait_until};

fn start(rows: i64, environment: &[(&str, &str)]) -> (Server, MockStore) {
    let server = Server::with(environment);
    server.sql(TABLE);
    (server, MockStore::serving(csv(0..rows)))
}

fn stall(server: &Server, store: &MockStore, label: &str) {
    store.state().stalled = true;
    server.sql(&format!("LOAD LABEL {label} {}", store.load_of("a.csv")));
    wait_until("the job runs", || server.job(label).contains("|LOADING|"));
}

#[test]
fn cancel_leaves_no_rows_no_files_and_a_free_label() {
    let (server, store) = start(1_500_000, &[("QUAYSIDE_WRITE_BUFFER_SIZE", "65536")]);
    stall(&server, &store, "job");
    wait_until("progress shows", || !server.segments().is_empty() && !server.job("job").contains("LOAD:0%"));
    server.sql("CANCEL LOAD WHERE LABEL = 'job'");
    assert_has(server.job("job"), "type:USER_CANCEL");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
    wait_until("the files are gone", || server.segments().is_empty());
    server.sql("INSERT INTO t WITH LABEL job VALUES (0, 'n0')");
}

#[test]
fn cancel_chooses_by_label_and_state() {
    let (server, store) = start(10, &[("QUAYSIDE_ASYNC_LOADING_LOAD_TASK_POOL_SIZE", "1")]);
    stall(&server, &store, "day_1");
    for label in ["day_2", "s3"] {
        server.sql(&format!("LOAD LABEL d.{label} {}", store.load_of(label)));
    }
    assert_has(server.sql("SHOW CREATE LOAD FOR `s3`"), "/b/s3");
    assert_has(server.error("CANCEL LOAD WHERE JobId > 0"), "CANCEL LOAD takes LABEL");
    server.sql("CANCEL LOAD WHERE LABEL LIKE 'day' AND STATE = 'pending'");
    let states = || {
        ["day_1", "day_2", "s3"]
            .map(|label| server.field(&format!("SHOW LOAD WHERE LABEL = '{label}'"), "State"))
    };
    assert_eq!(states(), ["LOADING", "CANCELLED", "PENDING"]);
}

#[test]
fn a_job_outlasts_the_history_and_a_stop_does_not_fail_it() {
    let (server, store) = start(10, &[("QUAYSIDE_MAX_LOAD_HISTORY", "2")]);
    stall(&server, &store, "job");
    server.terminate();
    let server = server.restart_after_exit();
    store.resume();
    assert_has(server.ended_job("job"), "|FINISHED|");
    let history = "SELECT state FROM information_schema.loads WHERE label = 'job'";
    assert_eq!(server.sql(history), "FINISHED");
    (0..3).for_each(|_| _ = server.load("t", &[], csv(0..1)));
    assert_eq!(server.sql(history), "");
    assert_has(server.job("job"), "dpp.norm.ALL=10");
}

#[test]
fn a_job_times_out() {
    let (server, store) = start(10, &[]);
    store.state().stalled = true;
    server.sql(&format!("LOAD LABEL job {} PROPERTIES ('timeout' = '1')", store.load_of("a.csv")));
    assert_has(server.ended_job("job"), "type:TIMEOUT");
}

#[test]
fn the_queue_is_bounded_and_served_by_priority() {
    let limits =
        [("QUAYSIDE_ASYNC_LOADING_LOAD_TASK_POOL_SIZE", "1"), ("QUAYSIDE_DESIRED_MAX_WAITING_JOBS", "3")];
    let (server, store) = start(10, &limits);
    stall(&server, &store, "first");
    for priority in ["low", "normal", "high"] {
        server.sql(&format!(
            "LOAD LABEL job_{priority} {} PROPERTIES ('priority' = '{priority}')",
            store.load_of(priority)
        ));
        assert_has(server.job(&format!("job_{priority}")), "|PENDING|");
    }
    assert_has(
        server.error(&format!("LOAD LABEL extra {}", store.load_of("extra"))),
        "desired_max_waiting_jobs",
    );
    store.resume();
    assert_has(server.ended_job("job_low"), "|FINISHED|");
    let requests = store.state().requests.clone();
    let order: Vec<_> =
        requests.iter().filter_map(|head| head.strip_prefix("get /b/")?.split(' ').next()).collect();
    assert_eq!(order, ["a.csv", "high", "normal", "low"]);
}

#[test]
fn a_job_that_a_crash_interrupts_runs_again_once() {
    let (server, store) = start(1000, &[]);
    stall(&server, &store, "job");
    let server = server.crash();
    assert_has(server.error("INSERT INTO t WITH LABEL job VALUES (1, 'x')"), "has already been used");
    store.resume();
    let job = server.ended_job("job");
    assert_has(&job, "|FINISHED|");
    assert!(!format!("{job}{}", server.log()).contains("hush"));
    assert_eq!(server.crash().sql(TOTALS), totals(1000));
}

#[test]
fn a_job_that_is_interrupted_every_time_is_cancelled() {
    let (mut server, store) = start(10, &[]);
    stall(&server, &store, "job");
    for _ in 0..4 {
        server = server.crash();
    }
    assert_has(server.ended_job("job"), "the server stopped 4 times");
}

#[test]
fn a_failing_source_is_tried_again_but_not_for_ever() {
    let (server, store) = start(1000, &[]);
    // More than the client's own retries of one request.
    store.state().failures = 5;
    server.load_label("passing", &store.load_of("a.csv"));
    store.state().failures = u32::MAX;
    server.sql(&format!("LOAD LABEL lasting {}", store.load_of("a.csv")));
    assert_has(server.ended_job("lasting"), "503");
    assert_eq!(server.sql(TOTALS), totals(1000));
}

#[test]
fn an_object_replaced_after_it_was_listed_is_not_read() {
    let (server, store) = start(10, &[]);
    store.state().changing = true;
    server.sql(&format!("LOAD LABEL job {}", store.load_of("a.csv")));
    assert_has(server.ended_job("job"), "changed");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn short_reads_and_a_failing_later_page_lose_and_repeat_nothing() {
    let (server, store) = start(1000, &[]);
    store.state().cuts = 2;
    store.state().page_failures = 2;
    server.load_label("job", &store.load_of("*.csv"));
    assert_eq!(server.sql("SELECT count(*), count(DISTINCT id) FROM t"), "2000|1000");
    let state = store.state();
    assert_eq!((state.cuts, state.page_failures), (0, 0));
}
