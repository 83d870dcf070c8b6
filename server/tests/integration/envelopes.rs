//! Routine Load of Debezium's and Canal's changes.

use serde_json::{Value, json};

use crate::support::avro::{framed, long, record, text};
use crate::support::kafka::Kafka;
use crate::support::registry::Registry;
use crate::support::{Server, assert_has, wait_until};

const ROWS: &str = "SELECT * FROM u ORDER BY id";
const REASONS: &str =
    "SELECT reason FROM information_schema.load_rejects WHERE state = 'FINISHED' ORDER BY kafka_offset";

/// Loads `messages` into the table `u`, or else as `clauses` say.
fn follow(columns: &str, clauses: &str, properties: &str, messages: &[Value]) -> (Server, Kafka) {
    let server = Server::start();
    let kafka = Kafka::mock(1);
    kafka.send(0, messages.iter().map(Value::to_string));
    server.sql(&format!(
        "CREATE TABLE u (id INT NOT NULL, {columns}) UNIQUE KEY(id); CREATE TABLE w LIKE u;
         CREATE ROUTINE LOAD job {clauses} PROPERTIES ('format' = 'json', 'max_error_number' = '9', {properties}) {}",
        kafka.whole_topic()
    ));
    (server, kafka)
}

fn event(op: &str, before: Value, after: Value) -> Value {
    json!({"before": before, "after": after, "source": {"db": "shop", "table": "u"}, "op": op, "ts_ms": 1})
}

fn assert_reasons(server: &Server, causes: &[&str]) {
    wait_until("the rejects are in", || server.sql(REASONS).lines().count() == causes.len());
    server.sql(REASONS).lines().zip(causes).for_each(|(reason, cause)| assert_has(reason, cause));
}

#[test]
fn delete_on_keeps_the_chosen_rows_through_updates_and_deletes() {
    let row = |id: i32, v: Option<i32>| json!({"id": id, "v": v});
    let mut messages = Vec::from_iter((0..4).map(|id| event("c", Value::Null, row(id, Some(1)))));
    messages.push(event("d", row(1, None), Value::Null));
    messages.push(event("u", Value::Null, row(2, Some(-1))));
    messages.push(event("c", Value::Null, row(4, Some(2))));
    let clauses = "ON u WITH MERGE WHERE id > 0, DELETE ON v <= 0";
    let (server, _kafka) = follow("v INT", clauses, "'envelope' = 'debezium'", &messages);
    server.await_rows("SELECT * FROM u ORDER BY id", "3|1\n4|2");
}

#[test]
fn debezium_inserts_updates_and_deletes() {
    let row = |id: i32, v: &str| json!({"id": id, "v": v});
    let messages = [
        event("r", Value::Null, row(1, "read")),
        event("c", Value::Null, row(2, "b")),
        event("c", Value::Null, row(3, "c")),
        event("c", Value::Null, row(4, "d")),
        event("u", Value::Null, row(2, "no before")),
        event("u", row(3, "c"), row(30, "moved")),
        json!({"schema": null, "payload": event("d", json!({"id": 4, "v": null}), Value::Null)}),
        Value::Null,
        json!({"schema": null, "payload": null}),
        json!({"ddl": "ALTER TABLE u", "source": {}}),
        event("t", Value::Null, Value::Null),
        event("d", Value::Null, Value::Null),
        row(5, "no envelope"),
        event("u", row(1, "read"), row(1, "too long to fit")),
    ];
    let (server, kafka) = follow("v VARCHAR(9) NOT NULL", "ON u", "'envelope' = 'debezium'", &messages);
    kafka.send_with(b"4", 1, &[], None);
    kafka.send(
        0,
        [
            "{\"op\": \"c\", \"after\": {\"id\": 6".to_owned(),
            event("c", Value::Null, row(7, "last")).to_string(),
        ],
    );
    server.await_rows(ROWS, "1|read\n2|no before\n7|last\n30|moved");
    assert_reasons(
        &server,
        &["truncated", "delete event has no before", "has no op", "too long", "Parse json"],
    );
    assert_eq!(server.statistic("loadedRows"), 9);
}

#[test]
fn a_key_that_is_derived_or_found_by_path_can_change() {
    let row = |code: i32| json!({"code": {"n": code}, "v": "x"});
    let messages = [event("c", Value::Null, row(1)), event("u", row(1), row(2))];
    let clauses = "ON u COLUMNS (n, v, id = n * 10, op = concat(__envelope_op, ' ', __envelope_database))";
    let properties = r#"'envelope' = 'debezium', 'jsonpaths' = '["$.code.n", "$.v"]'"#;
    let (server, _kafka) = follow("v STRING, op STRING", clauses, properties, &messages);
    server.await_rows(ROWS, "20|x|update shop");
}

#[test]
fn debezium_dates_times_and_decimals_follow_their_schema() {
    let named = |field: &str, of: &str, name: &str| json!({"field": field, "type": of, "name": name});
    let mut price = named("price", "bytes", "org.apache.kafka.connect.data.Decimal");
    price["parameters"] = json!({"scale": "2", "connect.decimal.precision": "9"});
    let fields = json!([
        {"field": "id", "type": "int32"},
        named("day", "int32", "io.debezium.time.Date"),
        named("ms", "int64", "io.debezium.time.Timestamp"),
        named("us", "int64", "io.debezium.time.MicroTimestamp"),
        named("zoned", "string", "io.debezium.time.ZonedTimestamp"),
        named("clock", "int64", "io.debezium.time.MicroTime"),
        named("any", "struct", "io.debezium.data.VariableScaleDecimal"),
        {"field": "days", "type": "array", "items": named("", "int32", "io.debezium.time.Date")},
        price,
    ]);
    let schema =
        json!({"type": "struct", "fields": [{"field": "before", "type": "struct", "fields": fields}]});
    let row = json!({
        "id": 1, "day": 19000, "ms": -1, "us": 1_900_000_000_000_001_i64, "zoned": "2030-01-01T00:00:00Z",
        "clock": -90_000_000_001_i64, "any": {"scale": 4, "value": "AQ=="}, "days": [0, null], "price": "z8c=",
    });
    let messages = [
        json!({"schema": schema, "payload": event("c", Value::Null, row)}),
        event("c", Value::Null, json!({"id": 2, "day": 100_101, "ms": "2030-01-01 00:00:00", "any": "1.5"})),
        event("c", Value::Null, json!({"id": 3, "ms": 20_300_101_000_000_i64})),
    ];
    let columns = "day DATE, ms DATETIME(3), us DATETIME(6), zoned DATETIME, clock STRING, `any` DECIMAL(9,4), days ARRAY<DATE>";
    let properties = "'envelope' = 'debezium', 'timezone' = '+08:00', 'unknown_fields' = 'add'";
    let (server, _kafka) = follow(columns, "ON u", properties, &messages);
    server.await_rows(
        ROWS,
        "1|2022-01-08|1969-12-31 23:59:59.999|2030-03-17 17:46:40.000001|2030-01-01 08:00:00|-25:00:00.000001|0.0001|\
         [\"1970-01-01\", null]|-123.45\n2|2244-01-26|2030-01-01 00:00:00.000|NULL|NULL|NULL|1.5000|NULL|NULL",
    );
    assert_has(server.sql("DESC u"), "price|decimal(9,2)");
    assert_reasons(&server, &["no schema to give its unit"]);
}

#[test]
fn a_value_that_debezium_did_not_send_is_never_stored() {
    let messages = [
        event("c", Value::Null, json!({"id": 1, "n": 1, "big": "kept"})),
        event("c", Value::Null, json!({"id": 2, "n": 1, "big": "gone"})),
        event("u", Value::Null, json!({"id": 1, "n": 2, "big": "__debezium_unavailable_value"})),
        event("d", json!({"id": 2, "big": "__debezium_unavailable_value"}), Value::Null),
    ];
    for (columns, rule) in [("n INT, big STRING", "ignore"), ("n INT", "add")] {
        let properties = format!("'envelope' = 'debezium', 'unknown_fields' = '{rule}'");
        let (server, _kafka) = follow(columns, "ON u", &properties, &messages);
        server.await_rows(ROWS, "1|1|kept");
        assert_reasons(&server, &["unchanged value of big"]);
    }
    let properties = "'envelope' = 'debezium', 'unique_key_update_mode' = 'UPDATE_FLEXIBLE_COLUMNS'";
    let (server, _kafka) = follow("n INT, big STRING", "ON u", properties, &messages);
    server.await_rows(ROWS, "1|2|kept");
}

#[test]
fn debezium_in_avro() {
    let server = Server::start();
    let kafka = Kafka::mock(1);
    let registry = Registry::start();
    let at = json!({"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"});
    let price = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let row = record("Value", &[("id", json!("int")), ("at", at), ("price", price)]);
    let fields =
        [("before", json!(["null", row])), ("after", json!(["null", "Value"])), ("op", json!("string"))];
    registry.add(1, &record("shop.u.Envelope", &fields));
    let row = |id| [long(1), long(id), long(1_000_001), text([0x30, 0x39])].concat();
    kafka.send(
        0,
        [
            framed(1, &[long(0), row(1), text("r")]),
            framed(1, &[long(0), row(2), text("c")]),
            framed(1, &[row(1), long(0), text("d")]),
            framed(1, &[row(2), row(3), text("u")]),
        ],
    );
    server.sql(&format!(
        "CREATE TABLE u (id INT) UNIQUE KEY(id); CREATE ROUTINE LOAD job ON u
         PROPERTIES ('format' = 'avro', 'envelope' = 'debezium', 'unknown_fields' = 'add') {}",
        kafka.source(&registry.properties())
    ));
    server.await_rows(ROWS, "3|1970-01-01 00:00:01.000001|123.45");
}

#[test]
fn canal_has_several_rows_and_tables() {
    let change = |table: &str, kind: &str, data: Value, old: Value| {
        let types = json!({"id": "int(11)", "v": "varchar(9)", "n": "bigint(20) unsigned"});
        json!({"database": "shop", "table": table, "type": kind, "isDdl": false, "data": data, "old": old, "mysqlType": types})
    };
    let row = |id: &str, v: &str| json!({"id": id, "v": v});
    let ddl =
        |kind: &str| json!({"table": "nowhere", "type": kind, "isDdl": true, "data": null, "sql": "..."});
    let messages = [
        change(
            "u",
            "INSERT",
            json!([row("1", "a"), row("2", "b"), row("x", "bad"), row("3", "c")]),
            Value::Null,
        ),
        ddl("ALTER"),
        change("u", "UPDATE", json!([row("1", "A"), row("20", "b")]), json!([{"v": "a"}, {"id": "2"}])),
        change("u", "DELETE", json!([row("3", "c")]), Value::Null),
        ddl("TRUNCATE"),
        change("w", "INSERT", json!([{"id": "1", "n": "18446744073709551615"}]), Value::Null),
    ];
    let (server, _kafka) =
        follow("v STRING", "", "'envelope' = 'canal', 'unknown_fields' = 'add'", &messages);
    server.await_rows("SELECT * FROM w", "1|NULL|18446744073709551615");
    assert_has(server.sql("DESC w"), "n|decimal(20,0)");
    assert_eq!(server.sql(ROWS), "1|A\n20|b");
    assert_reasons(&server, &["src value is x", "truncated"]);

    let clauses = "ON u PRECEDING FILTER __envelope_table = 'u'";
    let (server, _kafka) = follow("v STRING", clauses, "'envelope' = 'canal'", &messages);
    wait_until("the other table's row is left out", || server.statistic("unselectedRows") == 1);
    assert_eq!(server.sql(ROWS), "1|A\n20|b");
}

#[test]
fn a_rejected_delete_is_replayed_as_a_delete() {
    let messages = [event("d", json!({"id": "#1"}), Value::Null)];
    let (server, _kafka) = follow("v STRING", "ON u", "'envelope' = 'debezium'", &messages);
    assert_reasons(&server, &["#1"]);
    let label = server.sql("SELECT label FROM information_schema.load_rejects");
    server.sql(&format!(
        "INSERT INTO u VALUES (1, 'a'), (2, 'b'); REPLAY LOAD `{label}` WITH LABEL again
         PROPERTIES ('columns' = 'id, id = substr(id, 2)', 'replace_newer_rows' = 'true')"
    ));
    assert_eq!(server.sql(ROWS), "2|b");
}
