//! The requests of Doris's Flink and Kafka connectors, in their order, with their recovery.

use serde_json::{Value, json};

use crate::support::files::{TABLE, TOTALS, csv, gzip, totals};
use crate::support::http::{ROOT, Request};
use crate::support::{Server, assert_has};

/// Both connectors name their one layer of gzip twice, and send no bytes at all for an empty load.
fn prepare(server: &Server, label: &str, more: &[&str], rows: &str) -> Value {
    let label = format!("label: {label}");
    let headers =
        [&["two_phase_commit: true", "compress_type: gz", "Content-Encoding: gzip", &label], more].concat();
    let request = Request::load(server.http_port, "t", &headers);
    if rows.is_empty() { request } else { request.chunk(gzip(rows.as_bytes())) }.finish()
}

fn decide(server: &Server, operation: &str, txn: &Value) -> Value {
    server.call(
        "PUT /api/d/_stream_load_2pc",
        &[ROOT, &format!("txn_operation: {operation}"), &format!("txn_id: {txn}")],
        "",
    )
}

fn query(server: &Server, statement: &str) -> Value {
    let reply =
        server.call("POST /api/query/default_cluster/d", &[ROOT], json!({"stmt": statement}).to_string());
    assert_eq!(reply["code"], 0, "{reply}");
    reply["data"].clone()
}

/// Probes checkpoints from `first` on, and aborts what an earlier run left, until it finds a free label.
fn flink_abort_lingering(server: &Server, first: u32) {
    let pattern = regex::Regex::new(
        r"errCode = 2, detailMessage = Label \[.*\] has already been used, relate to txn \[(\d+)\]",
    )
    .unwrap();
    for checkpoint in first.. {
        let reply = prepare(server, &format!("job_d_t_0_{checkpoint}"), &[], "");
        assert_eq!(reply["TwoPhaseCommit"], "true");
        if reply["Status"] == "Success" {
            return assert_eq!(decide(server, "abort", &reply["TxnId"])["status"], "Success");
        }
        assert_eq!(
            (&reply["Status"], &reply["ExistingJobStatus"]),
            (&json!("Label Already Exists"), &json!("RUNNING"))
        );
        let txn = pattern.captures(reply["Message"].as_str().unwrap()).unwrap()[1].parse().unwrap();
        assert_eq!(decide(server, "abort", &txn)["status"], "Success");
    }
}

#[test]
fn flink_commits_each_checkpoint_once_across_a_crash() {
    let server = Server::start();
    server.sql(TABLE);
    assert_eq!(Request::new(server.http_port, "GET /", &[]).response().0, 200);
    for path in ["d/t", "internal/d/t"] {
        let schema = server.call(&format!("GET /api/{path}/_schema"), &[ROOT], "")["data"].clone();
        assert_eq!(
            [&schema["status"], &schema["keysType"], &schema["properties"][1]["type"]],
            [&json!(200), &json!("DUP_KEYS"), &json!("VARCHAR")]
        );
    }
    let backends = server.call("GET /api/backends?is_alive=true", &[ROOT], "");
    assert_eq!(
        backends["data"]["backends"],
        json!([{"ip": "127.0.0.1", "http_port": server.http_port, "is_alive": true}])
    );
    assert_eq!(server.field("SHOW FRONTENDS", "HttpPort"), server.http_port.to_string());

    let checkpoint = |server: &Server, id: i64| {
        prepare(
            server,
            &format!("job_d_t_0_{id}"),
            &["hidden_columns: __DORIS_DELETE_SIGN__"],
            &csv(id * 10 - 10..id * 10),
        )["TxnId"]
            .clone()
    };
    flink_abort_lingering(&server, 1);
    let txns = [1, 2, 3, 4].map(|id| checkpoint(&server, id));
    assert_eq!(decide(&server, "commit", &txns[0])["status"], "Success");

    // Flink restores checkpoint 2, and so commits 1 and 2 again.
    let server = server.crash();
    assert_eq!(
        decide(&server, "commit", &txns[0])["msg"],
        format!(
            "errCode = 2, detailMessage = transaction [{}] is already visible, not pre-committed.",
            txns[0]
        )
    );
    assert_eq!(decide(&server, "commit", &txns[1])["status"], "Success");
    flink_abort_lingering(&server, 3);
    assert_eq!(server.sql(TOTALS), totals(20));
    [3, 4].into_iter().for_each(|id| _ = decide(&server, "commit", &checkpoint(&server, id)));
    assert_eq!(server.sql(TOTALS), totals(40));
}

#[test]
fn flink_cdc_creates_and_evolves_its_tables() {
    let server = Server::start();
    query(
        &server,
        "CREATE TABLE IF NOT EXISTS `d`.`c` (`id` INT COMMENT 'key', `v` VARCHAR(9) DEFAULT 'x') UNIQUE KEY(`id`) COMMENT 'copy' \
        DISTRIBUTED BY HASH(`id`) BUCKETS AUTO PROPERTIES ('light_schema_change' = 'true')",
    );
    assert_eq!(
        server.call(
            "GET /api/enable_light_schema_change/d/c",
            &[ROOT],
            r#"{"isDropColumn": false, "columnName": "n"}"#
        )["code"],
        0
    );
    for change in [
        "ADD COLUMN `n` DECIMAL(9, 2)",
        "RENAME COLUMN `v` `w`",
        "MODIFY COLUMN `w` VARCHAR(20) DEFAULT 'x'",
        "MODIFY COLUMN `n` COMMENT 'new'",
    ] {
        query(&server, &format!("ALTER TABLE `d`.`c` {change}"));
    }
    let row = &query(&server, "SHOW FULL COLUMNS FROM `d`.`c`")["data"][1];
    assert_eq!([&row[0], &row[5]], ["w", "x"]);
    let columns = query(
        &server,
        "SELECT `COLUMN_NAME`, `DATA_TYPE`, `COLUMN_SIZE`, `DECIMAL_DIGITS` FROM `INFORMATION_SCHEMA`.`COLUMNS` WHERE `TABLE_SCHEMA` = 'd' AND `TABLE_NAME` = 'c'",
    );
    assert_eq!(
        (&columns["data"][2], &columns["meta"][0]["name"]),
        (&json!(["n", "decimal", 9, 2]), &json!("COLUMN_NAME"))
    );
    assert_eq!(server.call("GET /api/bootstrap", &[], "")["msg"], "success");
    assert_has(
        server.call("GET /rest/v2/manager/node/frontends", &[ROOT], ""),
        &format!("\"{}\"", server.mysql_port),
    );
}

#[test]
fn the_kafka_connector_resumes_after_its_last_visible_label() {
    let server = Server::start();
    server.sql(TABLE);
    let flush = |server: &Server, offsets: std::ops::Range<i64>, attempt: u32| {
        let rows: String = offsets
            .clone()
            .map(|id| json!({"id": id, "name": format!("n{id}")}).to_string() + "\n")
            .collect();
        let label = format!("events__KC_0__KC_d_t__KC_{}__KC_{attempt}", offsets.end - 1);
        prepare(server, &label, &["format: json", "read_json_by_line: true"], &rows)["TxnId"].clone()
    };
    [0..9, 9..100].into_iter().for_each(|offsets| _ = decide(&server, "commit", &flush(&server, offsets, 1)));
    flush(&server, 100..150, 1);

    let server = server.crash();
    let shown = server.sql("SHOW TRANSACTION FROM d WHERE LABEL LIKE 'events__KC_0__KC_d_t__KC_%'");
    let visible = shown.lines().filter(|row| row.contains("|VISIBLE|"));
    let last = visible.map(|row| row.split("__KC_").nth(3).unwrap().parse::<i64>().unwrap()).max().unwrap();
    query(&server, "ALTER TABLE d.t ADD COLUMN extra STRING");
    decide(&server, "commit", &flush(&server, last + 1..150, 2));
    assert_eq!(server.sql(TOTALS), totals(150));
}
