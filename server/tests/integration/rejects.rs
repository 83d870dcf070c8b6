//! The history of loads, their rejected rows, dry runs and replays, through the binary.

use serde_json::json;

use crate::support::files::{TABLE, TOTALS, csv, parquet, totals};
use crate::support::http::{ROOT, Request, assert_failed, assert_loaded};
use crate::support::kafka::Kafka;
use crate::support::{Server, assert_has, wait_until};

pub(crate) const MEND: &str = "PROPERTIES ('columns' = 'raw, name, id = replace(raw, \"#\", \"\")')";

/// Every tenth id has a mark before it.
pub(crate) fn marked(count: i64) -> String {
    (0..count).map(|id| format!("{}{id}\tn{id}\n", if id % 10 == 3 { "#" } else { "" })).collect()
}

#[test]
fn dry_run_then_load_then_query_then_replay_and_the_counts_reconcile() {
    let (server, body) = (Server::on_faulty_disk(&[]), marked(100_000));
    server.sql(TABLE);
    let dry = server.load("t", &["label: day", "dry_run: true"], &body);
    assert_failed(&dry, "10000 of 100000");
    assert_eq!(
        (&dry["Preview"][3], dry["Preview"].as_array().unwrap().len()),
        (&json!({"id": "4", "name": "n4"}), 20)
    );
    assert_loaded(
        &server.load("t", &["label: day", "dry_run: true", "max_filter_ratio: 0.1"], &body),
        90_000,
    );
    assert!(server.segments().is_empty() && server.label_state("day") == "UNKNOWN");

    assert_loaded(&server.load("t", &["label: day", "max_filter_ratio: 0.1"], &body), 90_000);
    let disk = server.disk();
    let server = server.crash_and(|_| disk.lose_power(0.0, &mut rand::SeedableRng::seed_from_u64(1)));
    let rejects = "SELECT count(*), min(line), max(line), min(column_name), sum(raw_row = concat(value, '\t', 'n', line - 1)) \
        FROM information_schema.load_rejects WHERE label = 'day'";
    assert_eq!(server.sql(rejects), "10000|4|99994|id|10000");
    assert_has(server.sql(&format!("EXPLAIN {rejects}")), "Rejects, label=day");

    let replay = format!("REPLAY LOAD day WITH LABEL mended {MEND}");
    let report = server.sql(&format!("DRY RUN {replay}"));
    ["outcome|would commit", "loaded|10000", r#"row|{"id":"3","name":"n3"}"#]
        .iter()
        .for_each(|line| assert_has(&report, line));
    assert_has(
        server.sql("DRY RUN REPLAY LOAD day WITH LABEL mended"),
        "reject|Reason: column(id) value is incorrect",
    );
    server.sql(&replay);
    assert_has(server.error(&replay.replace("mended", "twice")), "replayed already");
    assert_eq!(server.sql(TOTALS), totals(100_000));
    assert_eq!(server.sql("SELECT sum(loaded_rows), sum(filtered_rows) FROM information_schema.loads WHERE state = 'FINISHED'"), "100000|10000");
}

#[test]
fn a_replay_goes_in_once_across_a_race_and_a_crash() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    assert_loaded(&server.load("t", &["label: day", "max_filter_ratio: 0.1"], marked(100)), 90);
    let start = |server: &Server, label: &str| {
        let body = json!({"stmt": format!("REPLAY LOAD day WITH LABEL {label} {MEND}")}).to_string();
        Request::new(server.http_port, "POST /api/query/internal/d", &[ROOT, "Transfer-Encoding: chunked"])
            .chunk(body)
            .chunk("")
    };
    let (pause, _first) = (server.pause_at("segment-synced"), start(&server, "lost"));
    pause.reached();
    assert_has(start(&server, "rival").reply(), "being replayed under the label lost");
    let server = server.crash();
    let (pause, _second) = (server.pause_at("commit-stored"), start(&server, "unheard"));
    pause.reached();
    let server = server.crash();
    assert_has(start(&server, "again").reply(), "replayed already, under the label unheard");
    assert_eq!(server.sql(TOTALS), totals(100));
}

#[test]
fn rows_of_parquet_kafka_and_another_encoding_can_be_replayed() {
    let (server, kafka) = (Server::start(), Kafka::mock(1));
    server.sql(&TABLE.replace("VARCHAR(20)", "VARCHAR(3)"));
    assert_loaded(
        &server.load("t", &["label: typed", "format: parquet", "max_filter_ratio: 1"], parquet(0..2500)),
        100,
    );
    kafka.send(0, ["2500\tn2500"]);
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON t PROPERTIES ('max_error_number' = '9') {}",
        kafka.whole_topic()
    ));
    let of_task = "FROM information_schema.load_rejects WHERE kafka_offset = 0 AND kafka_partition = 0 AND state = 'FINISHED'";
    wait_until("the task commits", || !server.sql(&format!("SELECT label {of_task}")).is_empty());
    server.sql("ALTER TABLE t MODIFY COLUMN name VARCHAR(20)");
    server.sql(&format!(
        "REPLAY LOAD typed WITH LABEL a; REPLAY LOAD '{}' WITH LABEL b",
        server.sql(&format!("SELECT label {of_task}"))
    ));
    assert_eq!(server.sql(TOTALS), totals(2501));

    assert_loaded(&server.load("t", &["label: latin", "max_filter_ratio: 1"], b"-1\tZo\xEB\n"), 0);
    server.sql("REPLAY LOAD latin WITH LABEL c PROPERTIES ('encoding' = 'windows-1252')");
    assert_eq!(server.sql("SELECT name FROM t WHERE id = -1"), "Zoë");
}

#[test]
fn a_damaged_log_is_not_replayed() {
    let server = Server::start();
    server.sql(TABLE);
    assert_loaded(&server.load("t", &["label: day", "max_filter_ratio: 0.1"], marked(10)), 9);
    let log = server.data().join("rejected-rows").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(&log, std::fs::read_to_string(&log).unwrap().replace("n3", "n4")).unwrap();
    assert_has(server.error(&format!("REPLAY LOAD day WITH LABEL a {MEND}")), "damaged");
    std::fs::remove_file(log).unwrap();
    assert_has(server.error(&format!("REPLAY LOAD day WITH LABEL a {MEND}")), "have expired");
}

#[test]
fn the_history_has_every_method_and_keeps_the_latest() {
    let server = Server::with(&[("QUAYSIDE_MAX_LOAD_HISTORY", "6")]);
    server.sql(&format!("{TABLE} PROPERTIES ('group_commit_interval_ms' = '10')"));
    (0..4).for_each(|_| assert_loaded(&server.load("t", &[], csv(0..1)), 1));
    assert_loaded(&server.load("t", &["label: async", "group_commit: async_mode"], csv(0..2)), 2);
    assert_loaded(&server.load("t", &["label: sync", "group_commit: sync_mode"], csv(0..3)), 3);
    for label in ["kept", "dropped"] {
        assert_loaded(
            &server.load("t", &[&format!("label: {label}"), "two_phase_commit: true"], csv(0..4)),
            4,
        );
    }
    for (call, body) in [
        ("POST /api/d/_multi_start?", ""),
        ("PUT /api/d/t/_load?sub_label=a&", "1\tn1"),
        ("POST /api/d/_multi_commit?", ""),
    ] {
        assert_has(server.call(&format!("{call}label=multi"), &[ROOT], body), "OK");
    }
    server.sql("CREATE TABLE copied AS SELECT 1 AS k");
    let server = server.crash();
    let history =
        "SELECT left(label, 7), method, state, loaded_rows FROM information_schema.loads ORDER BY load_id";
    assert_has(server.sql(history), "kept|STREAM_LOAD|PREPARED|4");
    for (label, decision) in
        [("label: kept", "txn_operation: commit"), ("label: dropped", "txn_operation: abort")]
    {
        assert_eq!(
            server.call("PUT /api/d/_stream_load_2pc", &[ROOT, label, decision], "")["status"],
            "Success"
        );
    }
    let _open = Request::load(server.http_port, "t", &["label: open"]).chunk(csv(0..100_000));
    wait_until("progress shows", || {
        server.sql("SELECT bytes > 0 AND loaded_rows > 0 FROM information_schema.loads WHERE label = 'open'")
            == "t"
    });
    let expected = "async|STREAM_LOAD|FINISHED|2\nsync|STREAM_LOAD|FINISHED|3\nkept|STREAM_LOAD|FINISHED|4\ndropped|STREAM_LOAD|FAILED|0\n\
        multi|MULTI_LOAD|FINISHED|1\ninsert_|INSERT|FINISHED|1\nopen|STREAM_LOAD|RUNNING|";
    assert!(server.sql(history).starts_with(expected), "{}", server.sql(history));
}

#[test]
fn only_those_who_may_load_a_table_see_its_loads() {
    let server = Server::start();
    server.sql(&format!("{TABLE}; CREATE TABLE other (k INT); CREATE USER u; GRANT SELECT_PRIV ON d.* TO u; GRANT LOAD_PRIV ON d.other TO u"));
    server.write_file("a.csv", marked(10));
    server.load_label(
        "day",
        "(DATA INFILE ('a.csv') INTO TABLE t) WITH LOCAL PROPERTIES ('max_filter_ratio' = '1')",
    );
    server.sql("CREATE FILE LOAD watch (DATA INFILE ('none/*') INTO TABLE t) WITH LOCAL");
    let user = server.connect("user=u dbname=d").unwrap();
    let counts = || {
        ["loads", "load_files", "load_rejects", "file_load_job"].map(|name| {
            server.try_sql_on(&user, &format!("SELECT count(*) FROM information_schema.{name}")).unwrap()
        })
    };
    assert_eq!(counts(), ["0"; 4]);
    for (statement, refusal) in [
        ("REPLAY LOAD day WITH LABEL mine", "has no load"),
        ("DRY RUN INSERT INTO t VALUES (1, 'a')", "LOAD_PRIV"),
        ("STOP FILE LOAD FOR watch", "LOAD_PRIV"),
    ] {
        assert_has(server.try_sql_on(&user, statement).unwrap_err(), refusal);
    }
    server.sql("GRANT LOAD_PRIV ON d.t TO u");
    // The refused replay is the user's own load.
    assert_eq!(counts(), ["2", "1", "1", "1"]);
}
