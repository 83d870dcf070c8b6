//! `unknown_fields = add`.

use serde_json::json;

use crate::load_command::{on_server, run};
use crate::support::avro::{file, long, record};
use crate::support::files::{gzip, parquet};
use crate::support::http::{ROOT, assert_failed, assert_loaded, basic};
use crate::support::kafka::Kafka;
use crate::support::{Server, assert_has, wait_until};

const ADD: &str = "unknown_fields: add";
const JSON: &str = "format: json";
const ROWS: &str = "SELECT * FROM t ORDER BY id";

fn start(table: &str) -> Server {
    let server = Server::start();
    server.sql(&format!("CREATE TABLE t {table}"));
    server
}

fn columns(server: &Server) -> String {
    let column = |line: &str| line.split('|').take(2).collect::<Vec<_>>().join(" ");
    server.sql("DESC t").lines().map(column).collect::<Vec<_>>().join(", ")
}

#[test]
fn new_fields_become_columns_with_the_rows() {
    let server = start("(id INT) UNIQUE KEY(id)");
    server.sql("INSERT INTO t VALUES (0)");
    let early = "{\"id\": 1, \"n\": 1, \"never\": null}\n".repeat(40_000);
    let body = early + r#"{"id": 2, "N": 2.25, "Day": "2030-01-02", "tags": [1], "zip": "007", "ok": true}"#;
    let failed = server.load("t", &[JSON, ADD], format!("{body}\n{{\"id\": \"x\"}}"));
    assert_failed(&failed, "too many filtered rows");
    let dry = server.load("t", &[JSON, ADD, "dry_run: true"], &body);
    assert_eq!(dry["SchemaChanges"][0], "ALTER TABLE `t` ADD COLUMN `n` decimal(18,2)");
    assert_eq!(columns(&server), "id int");

    let reply = server.load(
        "t",
        &[JSON, ADD, "compress_type: gz", "group_commit: async_mode"],
        gzip(body.as_bytes()),
    );
    assert_loaded(&reply, 40_001);
    assert_eq!((&reply["SchemaChanges"], &reply["UnusedFields"]), (&dry["SchemaChanges"], &json!(["never"])));
    let server = server.crash();
    assert_eq!(columns(&server), "id int, n decimal(18,2), Day date, tags json, zip text, ok boolean");
    assert_eq!(
        server.sql(ROWS),
        "0|NULL|NULL|NULL|NULL|NULL\n1|1.00|NULL|NULL|NULL|NULL\n2|2.25|2030-01-02|[1]|007|t"
    );
    let history = "SELECT state FROM information_schema.loads WHERE schema_changes LIKE '%`zip` text; ALTER%' ORDER BY 1";
    assert_eq!(server.sql(history), "DRY_RUN\nFINISHED");
    assert!(server.load("t", &[JSON, ADD], &body)["SchemaChanges"].is_null());
}

#[test]
fn exponents_long_fractions_and_repeated_keys_lose_no_digit() {
    let server = start("(id INT, a DECIMAL(4,2), b INT, c INT, d DECIMAL(10,2)) DUPLICATE KEY(id)");
    let long = "0.1234567890123456789012345678901234567";
    let body = format!(
        r#"{{"id": 1, "a": 1e-05, "b": 3e9, "c": 2.5e-3, "d": {long}, "n": 1.5}}
           {{"id": 2, "id": 3, "a": 1.2345e3, "d": 0.049, "n": 1.23456, "k": 1, "K": 2}}"#
    );
    assert_loaded(&server.load("t", &[JSON, ADD], body), 2);
    assert_eq!(
        columns(&server),
        "id int, a decimal(9,5), b decimal(10,0), c decimal(14,4), d decimal(38,30), n decimal(18,5), k bigint"
    );
    assert_eq!(
        server.sql("SELECT id, a, b, c, d > 0.1234567, n, k FROM t ORDER BY id"),
        "1|0.00001|3000000000|0.0025|t|1.50000|NULL\n2|1234.50000|NULL|NULL|f|1.23456|1"
    );
}

#[test]
fn a_column_widens_only_for_values_that_need_it() {
    let server = start(
        "(id INT, a TINYINT, b INT, c DECIMAL(4,1), d DATE, e DATETIME, f VARCHAR(2), g FLOAT) DUPLICATE KEY(id) \
         DISTRIBUTED BY HASH(id)",
    );
    let load = |rows: &str| {
        let headers = ["format: csv_with_names", "column_separator: ,", ADD, "max_filter_ratio: 1"];
        server.load("t", &headers, format!("id,a,b,c,d,e,f,g\n{rows}"))
    };
    let before = columns(&server);
    assert_loaded(
        &load(
            "1,007,2,1.50,2030-01-02 00:00:00,2030-01-02 03:04:05.000,ab,0.5\n3000000000,,,,,,,\n9,x,,,,,,",
        ),
        1,
    );
    assert_eq!(columns(&server), before);
    assert_loaded(
        &load("2,300,1.5,12345.25,2030-01-02 10:00:00,2030-01-02 03:04:05.25,abc,16777217\n9,x,,,,,,"),
        1,
    );
    assert_loaded(&load(&format!("3,,1.125,,,,{},", "x".repeat(70_000))), 1);
    assert_eq!(
        columns(&server),
        "id int, a bigint, b decimal(13,3), c decimal(7,2), d datetime, e datetime(2), f text, g double"
    );
    assert_eq!(
        server.sql("SELECT id, a, b, c, d, e, length(f), g FROM t ORDER BY id"),
        "1|7|2.000|1.50|2030-01-02 00:00:00|2030-01-02 03:04:05.00|2|0.5\n\
         2|300|1.500|12345.25|2030-01-02 10:00:00|2030-01-02 03:04:05.25|3|16777217\n\
         3|NULL|1.125|NULL|NULL|NULL|70000|NULL"
    );
}

#[test]
fn typed_files_give_their_own_types() {
    let server = start("(k INT, id TINYINT) DUPLICATE KEY(k)");
    assert_loaded(&server.load("t", &["format: parquet", ADD], parquet(200..201)), 1);
    let at = json!(["null", {"type": "long", "logicalType": "timestamp-millis"}]);
    let avro = file(&record("r", &[("id", json!("int")), ("at", at)]), 1, &[long(1), long(0)].concat());
    assert_loaded(&server.load("t", &["format: avro", ADD], avro), 1);
    assert_eq!(columns(&server), "k int, id bigint, name text, at datetime(6)");
    assert_eq!(server.sql(ROWS), "NULL|1|NULL|NULL\nNULL|200|n200|NULL");
}

#[test]
fn every_method_that_goes_by_name_can_add() {
    let server = start("(id INT) UNIQUE KEY(id)");
    let option = "PROPERTIES ('unknown_fields' = 'add')";
    server.write_file("1.json", r#"{"id": 1, "a": 1}"#);
    server.write_file("2.json", r#"{"id": 2, "b": 2, "a": 2}"#);
    let load = format!(
        "(DATA INFILE ('1.json') INTO TABLE t, DATA INFILE ('2.json') INTO TABLE t) WITH LOCAL {option}"
    );
    assert_has(
        server.sql(&format!("DRY RUN LOAD LABEL l {load}")),
        "schema change|ALTER TABLE `t` ADD COLUMN `b` bigint",
    );
    assert_eq!(columns(&server), "id int");
    server.load_label("l", &load);

    server.write_file("3.csv", "c,id\n3,3\n");
    assert_has(run(on_server(&server, "3.csv -t d.t -o unknown_fields=add"), 0), "ADD COLUMN `c` bigint");

    let call = |start: &str, body: &str| server.call(start, &[ROOT], body);
    call("POST /api/d/_multi_start?label=m&format=json&unknown_fields=add", "");
    call("PUT /api/d/t/_load?label=m&sub_label=1", r#"{"id": 4, "d": 4}"#);
    call("PUT /api/d/t/_load?label=m&sub_label=2", r#"{"id": 5, "e": 5}"#);
    assert!(!columns(&server).contains("d bigint, e"));
    call("POST /api/d/_multi_commit?label=m", "");

    let reply =
        server.load("t", &[JSON, ADD, "two_phase_commit: true", "label: two"], r#"{"id": 6, "f": 6}"#);
    assert_loaded(&reply, 1);
    server.call("PUT /api/d/_stream_load_2pc", &[ROOT, "label: two", "txn_operation: commit"], "");

    let headers = [JSON, "label: r", "max_filter_ratio: 1", "unknown_fields: ignore"];
    assert_loaded(&server.load("t", &headers, r#"{"id": 7, "a": 0.5, "g": 7}"#), 0);
    server.sql(&format!("REPLAY LOAD r WITH LABEL again {option}"));

    let flexible = "unique_key_update_mode: UPDATE_FLEXIBLE_COLUMNS";
    assert_loaded(&server.load("t", &[JSON, ADD, flexible], r#"{"id": 1, "h": 1}"#), 1);

    server.write_file("8.json", r#"{"id": 8, "i": 8}"#);
    server.sql("CREATE FILE LOAD j (DATA INFILE ('8*') INTO TABLE t) WITH LOCAL PROPERTIES ('poll_interval' = '1', 'unknown_fields' = 'add')");
    wait_until("the job loads its file", || server.sql("SELECT id FROM t WHERE id = 8") == "8");
    let rows = "1|1.0|||||||1|\n2|2.0|2|||||||\n3|||3||||||\n4||||4|||||\n5|||||5||||\n6||||||6|||\n7|0.5||||||7||\n8|||||||||8";
    assert_eq!(server.sql(ROWS).replace("NULL", ""), rows);
}

#[test]
fn a_routine_load_follows_its_messages() {
    let server = start("(id INT) DUPLICATE KEY(id)");
    let kafka = Kafka::mock(2);
    let filler = "x".repeat(200);
    // Each partition is several reads long, and gains its own field in a late one.
    for (partition, field) in [(0, "a"), (1, "b")] {
        let row = |id| if id < 5000 { json!({"id": id, "s": filler}) } else { json!({"id": id, field: id}) };
        kafka.send(partition, (0..6000).map(|id| row(id).to_string()));
    }
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON t PROPERTIES ('format' = 'json', 'unknown_fields' = 'add') {}",
        kafka.whole_topic()
    ));
    server.await_rows("SELECT count(*), count(DISTINCT id) FROM t", "12000|6000");
    assert_eq!(server.sql("SELECT count(s), sum(a), sum(b) FROM t"), "10000|5499500|5499500");
    kafka.send(0, [r#"{"id": -1, "a": 0.25}"#]);
    server.await_rows("SELECT a FROM t WHERE id = -1", "0.25");
}

#[test]
fn it_is_refused_where_it_cannot_apply() {
    let server = start("(id INT) DUPLICATE KEY(id); CREATE TABLE sums (id INT, n INT SUM) AGGREGATE KEY(id)");
    let row = r#"{"id": 1, "a": 1}"#;
    let many: String = (0..101).map(|n| format!("{{\"id\": 1, \"k{n}\": 1}}\n")).collect();
    for (headers, body, cause) in [
        (&[JSON, ADD, "columns: id"][..], row, "a list of fields"),
        (&[JSON, ADD, "jsonpaths: [\"$.id\"]"], row, "jsonpaths"),
        (&[ADD], "1", "set format to csv_with_names"),
        (&["format: csv_with_names", ADD], "a\n1", "none has a column's name"),
        (&[JSON, ADD], r#"{"id": 1, "a\nb": 1}"#, "Incorrect column name 'a\\nb'"),
        (&[JSON, ADD], r#"{"id": 1, "__DORIS_X": 1}"#, "is reserved"),
        (&[JSON, ADD], &many, "at most 100 columns"),
    ] {
        assert_failed(&server.load("t", headers, body), cause);
    }
    assert_failed(&server.load("sums", &[JSON, ADD], row), "an Aggregate table");
    server.write_file("a.json", row);
    assert_has(
        server.error("SELECT * FROM LOCAL('file_path' = 'a.json', 'unknown_fields' = 'add')"),
        "table function",
    );

    server.sql("CREATE USER loader; GRANT LOAD_PRIV ON d.t TO loader");
    let as_loader = || server.call("PUT /api/d/t/_stream_load", &[&basic("loader", ""), JSON, ADD], row);
    assert_failed(&as_loader(), "ALTER");
    assert_eq!(columns(&server), "id int");
    server.sql("GRANT ALTER_PRIV ON d.t TO loader");
    assert_loaded(&as_loader(), 1);
}
