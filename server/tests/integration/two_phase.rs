use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{ROOT, Request, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

fn decide(port: u16, operation: &str, name: &str) -> String {
    let headers = [ROOT, &format!("txn_operation: {operation}"), name];
    Request::new(port, "PUT /api/d/_stream_load_2pc", &headers).reply()["msg"].as_str().unwrap().to_owned()
}

/// Returns the transaction's id.
fn prepare(server: &Server, label: &str, body: String) -> i64 {
    let reply = server.load("t", &["two_phase_commit: true", &format!("label: {label}")], &body);
    assert_loaded(&reply, body.lines().count() as u64);
    reply["TxnId"].as_i64().unwrap()
}

#[test]
fn kills_between_the_phases_lose_and_double_nothing() {
    let mut server = Server::start();
    server.sql(TABLE);
    for round in 0..6 {
        let label = format!("checkpoint{round}");
        let id = prepare(&server, &label, csv(round * 100..(round + 1) * 100));
        prepare(&server, "dropped", csv(0..5));
        server = server.crash();
        assert_eq!(server.label_state(&label), "PRECOMMITTED");
        assert_eq!(server.sql("SELECT count(*) FROM t"), (round * 100).to_string());
        assert_eq!(server.load("t", &[&format!("label: {label}")], "1\tx")["ExistingJobStatus"], "RUNNING");
        assert_eq!(
            decide(server.http_port, "abort", "label: dropped"),
            "label [dropped] abort successfully."
        );

        let by_id = format!("txn_id: {id}");
        let _unanswered = Request::new(
            server.http_port,
            "PUT /api/d/_stream_load_2pc",
            &[ROOT, "txn_operation: commit", &by_id],
        );
        std::thread::sleep(std::time::Duration::from_millis(round as u64 * 2));
        server = server.crash();
        decide(server.http_port, "commit", &by_id);
        assert_eq!(
            decide(server.http_port, "commit", &by_id),
            format!("errCode = 2, detailMessage = transaction [{id}] is already visible, not pre-committed.")
        );
        assert_has(decide(server.http_port, "abort", &by_id), "is already VISIBLE, could not abort.");
    }
    assert_eq!(server.sql(TOTALS), totals(600));
}

#[test]
fn of_a_commit_and_an_abort_that_race_one_happens() {
    let server = Server::start();
    server.sql(TABLE);
    let (port, mut committed) = (server.http_port, 0);
    for round in 0..10 {
        let name = format!("txn_id: {}", prepare(&server, &format!("race{round}"), csv(0..1)));
        let [commit, abort] = std::thread::scope(|scope| {
            let name = &name;
            ["commit", "abort"]
                .map(|operation| scope.spawn(move || decide(port, operation, name)))
                .map(|thread| thread.join().unwrap())
        });
        assert_ne!(commit.contains("successfully"), abort.contains("successfully"), "{commit} {abort}");
        committed += usize::from(commit.contains("successfully"));
    }
    assert_eq!(server.sql("SELECT count(*) FROM t"), committed.to_string());
}

#[test]
fn a_prepared_load_outlasts_schema_change_and_orders_by_its_commit() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id INT, name STRING) UNIQUE KEY(id)");
    prepare(&server, "late", csv(0..2));
    server.sql("ALTER TABLE t ADD COLUMN c INT DEFAULT '7'; INSERT INTO t VALUES (1, 'between', 0); ADMIN COMPACT TABLE t");
    assert_has(decide(server.http_port, "commit", "label: late"), "successfully");
    assert_eq!(server.sql("SELECT * FROM t ORDER BY id"), "0|n0|7\n1|n1|7");
}

#[test]
fn an_undecided_load_expires_and_leaves_no_files() {
    let server = Server::with(&[("QUAYSIDE_STREAM_LOAD_DEFAULT_PRECOMMIT_TIMEOUT_SECOND", "1")]);
    server.sql(TABLE);
    prepare(&server, "forgotten", csv(0..5));
    wait_until("it expires", || server.label_state("forgotten") == "ABORTED" && server.segments().is_empty());
    assert_has(decide(server.http_port, "commit", "label: forgotten"), "is already aborted");
    assert_has(decide(server.http_port, "abort", "txn_id: 999999"), "transaction [999999] not found");
}

#[test]
fn a_load_in_its_first_phase_can_be_aborted_but_not_committed() {
    let server = Server::start();
    server.sql(TABLE);
    let _stalled =
        Request::load(server.http_port, "t", &["two_phase_commit: true", "label: stalled"]).chunk(csv(0..5));
    wait_until("it begins", || {
        decide(server.http_port, "commit", "label: stalled").contains("is prepare, not pre-committed.")
    });
    wait_until("it is aborted", || {
        decide(server.http_port, "abort", "label: stalled").contains("successfully")
    });
    prepare(&server, "stalled", csv(0..5));
}

#[test]
fn a_rewrite_of_the_table_loses_no_load() {
    let server = Server::start();
    server.sql(TABLE);
    let rewrite = "ALTER TABLE t ORDER BY (name, id)";
    prepare(&server, "prepared", csv(0..5));
    assert_has(server.error(rewrite), "prepared two-phase load");
    assert_has(decide(server.http_port, "commit", "label: prepared"), "successfully");
    assert_loaded(&server.load("t", &["group_commit: async_mode"], csv(5..8)), 3);
    let early = Request::load(server.http_port, "t", &["label: early"]).chunk(csv(8..9));
    wait_until("it begins", || server.label_state("early") == "PREPARE");
    server.sql(rewrite);
    assert_has(early.finish().to_string(), "rewrote the table");
    assert_eq!(server.sql(TOTALS), totals(8));
}
