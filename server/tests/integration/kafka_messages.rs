//! Routine Load of Avro, and of a message's key, place, time and headers.

use serde_json::{Value, json};

use crate::support::avro::{EVERY_VALUE, every_type, framed, long, record, text};
use crate::support::files::{TABLE, TOTALS, totals};
use crate::support::kafka::Kafka;
use crate::support::registry::Registry;
use crate::support::{Server, assert_has, wait_until};

const REJECTS: &str =
    "SELECT kafka_offset, reason FROM information_schema.load_rejects WHERE state = 'FINISHED' ORDER BY 1";

fn schema() -> Value {
    record("row", &[("id", json!("long")), ("name", json!("string"))])
}

fn message(id: i64) -> Vec<u8> {
    framed(1, &[long(id), text(format!("n{id}"))])
}

fn start() -> (Server, Kafka, Registry) {
    let server = Server::start();
    server.sql(TABLE);
    let registry = Registry::start();
    registry.add(1, &schema());
    (server, Kafka::mock(1), registry)
}

fn replay_rejects(server: &Server, properties: &str) {
    let labels = "SELECT label FROM information_schema.loads WHERE state = 'FINISHED' AND filtered_rows > 0";
    for label in server.sql(labels).lines() {
        server.sql(&format!("REPLAY LOAD `{label}` WITH LABEL `again_{label}` {properties}"));
    }
}

#[test]
fn avro_messages_keep_every_value() {
    let (server, kafka, registry) = start();
    let (schema, row, table) = every_type();
    server.sql(table);
    registry.add(7, &schema);
    kafka.send(0, [framed(7, &[row])]);
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON every PROPERTIES ('format' = 'avro', 'timezone' = '+08:00') {}",
        kafka.source(&registry.properties())
    ));
    server.await_rows("SELECT * FROM every", EVERY_VALUE);
}

#[test]
fn paths_references_bytes_and_keys_of_avro() {
    let (server, kafka, registry) = start();
    let outer = record("outer", &[("inner", json!("row")), ("raw", json!("bytes"))]);
    let references = json!([{"name": "row", "subject": "a/b", "version": 3}]);
    registry.answer("/schemas/ids/2", json!({"schema": outer.to_string(), "references": references}));
    registry.answer("/subjects/a%2Fb/versions/3", json!({"schema": schema().to_string()}));
    let value = framed(2, &[long(5), text("five"), text([0, 0xFF])]);
    kafka.send_with(&message(9), 1, &[], Some(&value));
    server.sql(&format!(
        r#"CREATE TABLE u (id INT, raw STRING, k STRING) DUPLICATE KEY(id);
        CREATE ROUTINE LOAD job ON u COLUMNS (id, raw, k = __kafka_key)
        PROPERTIES ('format' = 'avro', 'key_format' = 'avro', 'jsonpaths' = '["$.inner.id", "$.raw"]') {}"#,
        kafka.source(&registry.properties())
    ));
    server.await_rows("SELECT * FROM u", r#"5|AP8=|{"id":9,"name":"n9"}"#);
}

#[test]
fn one_bad_message_is_one_rejected_row() {
    let (server, kafka, registry) = start();
    registry.answer("/schemas/ids/2", json!({"schemaType": "PROTOBUF", "schema": ""}));
    registry.add(3, &record("bomb", &[("id", json!({"type": "array", "items": "null"}))]));
    let bad = [
        (framed(99, &[long(1)]), "schema 99: the registry does not have it"),
        (br#"{"id": 77}"#.to_vec(), "does not start with a zero byte"),
        (message(1)[..7].to_vec(), "ends in the middle"),
        ([message(1), vec![0]].concat(), "1 bytes are left over"),
        (framed(2, &[long(1)]), "PROTOBUF, not Avro"),
        (framed(3, &[long(i64::MAX)]), "claim to hold over"),
        (framed(1, &[long(100), text("x".repeat(30))]), "too long"),
    ];
    kafka.send(0, bad.iter().zip(0..).flat_map(|((bad, _), id)| [bad.clone(), message(id)]));
    server.sql(&format!(
        "CREATE ROUTINE LOAD job ON t PROPERTIES ('format' = 'avro', 'max_error_number' = '7') {}",
        kafka.source(&registry.properties())
    ));
    server.await_rows(TOTALS, &totals(7));
    let rejects = server.sql(REJECTS);
    assert_eq!(rejects.lines().count(), bad.len());
    for (index, (line, (_, cause))) in rejects.lines().zip(bad).enumerate() {
        assert!(line.starts_with(&format!("{}|", 2 * index)) && line.contains(cause), "{line}");
    }
    // What was never decoded must not be taken for JSON now.
    server.sql("ALTER TABLE t MODIFY COLUMN name VARCHAR(30)");
    replay_rejects(&server, "PROPERTIES ('max_filter_ratio' = '1')");
    assert_eq!(server.sql("SELECT id, length(name) FROM t WHERE id > 6"), "100|30");
}

#[test]
fn a_registry_that_fails_pauses_the_job_and_its_password_stays_hidden() {
    let (server, kafka, registry) = start();
    registry.set_down(true);
    kafka.send(0, (0..10).map(message));
    let create = |source: &str| {
        let properties = "PROPERTIES ('format' = 'avro', 'max_error_number' = '100')";
        format!("CREATE ROUTINE LOAD job ON t {properties} {}", kafka.source(source))
    };
    let mut shown = String::new();
    let mut await_reason = |reason: &str| {
        wait_until(reason, || server.routine("ReasonOfStateChanged").contains(reason));
        shown += &server.sql("SHOW ROUTINE LOAD; SHOW CREATE ROUTINE LOAD FOR job");
    };
    server.sql(&create(&registry.properties()));
    await_reason("cannot use the schema registry");
    registry.set_down(false);
    server.await_rows(TOTALS, &totals(10));

    for (end, login, reason) in [("", "wrong", "401"), ("/elsewhere", "%2Fsecret", "404")] {
        let url = format!("http://reader:made-up{login}@127.0.0.1:{}{end}", registry.port);
        server.sql(&format!(
            "PAUSE ALL ROUTINE LOAD; ALTER ROUTINE LOAD FOR job FROM KAFKA ('confluent.schema.registry.url' = '{url}')"
        ));
        kafka.send(0, [message(10)]);
        server.sql("RESUME ROUTINE LOAD FOR job");
        await_reason(&format!("it answered {reason}"));
    }
    assert_eq!(server.statistic("errorRows"), 0);
    assert_has(&shown, "http://*XXX@127.0.0.1");
    shown += &server
        .sql("STOP ROUTINE LOAD FOR job; SHOW ALL ROUTINE LOAD; SELECT * FROM information_schema.loads");
    shown +=
        &server.error(&create(", 'confluent.schema.registry.url' = 'http://reader:1/made-up@127.0.0.1'"));
    shown += &server.log();
    assert!(!shown.contains("made-up"), "{shown}");
}

#[test]
fn a_message_has_fields_besides_its_record() {
    let server = Server::start();
    let kafka = Kafka::mock(1);
    let headers = [("a", Some(&b"old"[..])), ("a", Some(b"new")), ("raw", Some(b"\xFF")), ("none", None)];
    kafka.send_with(b"k1", 1_900_000_000_123, &headers, Some(b"1\n2"));
    kafka.send_with(b"a long key", 1000, &[], Some(b"3"));
    kafka.send_with(b"\xFF\x00", 1000, &[], Some(b"4"));
    let create = |name: &str, rest: &str| {
        let properties = "PROPERTIES ('max_error_number' = '2', 'timezone' = '+01:00')";
        server.sql(&format!("CREATE ROUTINE LOAD {name} ON {rest} {properties} {}", kafka.whole_topic()))
    };
    server.sql("CREATE TABLE t (id INT, k VARCHAR(2), p INT, __kafka_offset BIGINT, at DATETIME(3), h JSON)");
    create(
        "job",
        "t COLUMNS (__kafka_offset, id, k = __kafka_key, p = __kafka_partition, at = __kafka_timestamp, h = __kafka_headers)",
    );
    let rest = r#"k1|0|0|2030-03-17 18:46:40.123|{"a":"new","raw":{"base64":"/w=="},"none":null}"#;
    server.await_rows("SELECT * FROM t ORDER BY id", &format!("1|{rest}\n2|{rest}"));
    wait_until("both are rejected", || server.sql(REJECTS).lines().count() == 2);
    assert_has(server.sql(REJECTS), "is not UTF-8");
    server.sql("ALTER TABLE t MODIFY COLUMN k VARCHAR(20)");
    replay_rejects(&server, "PROPERTIES ('max_filter_ratio' = '1')");
    assert_eq!(server.sql("SELECT * FROM t WHERE id > 2"), "3|a long key|0|1|1970-01-01 01:00:01.000|{}");

    server.sql("CREATE TABLE u (id INT, k STRING)");
    create("other", "u COLUMNS (id, k = hex(__kafka_key)), WHERE __kafka_offset >= 2");
    server.await_rows("SELECT * FROM u", "4|FF00");
}

#[test]
fn options_that_cannot_apply_are_refused_by_name() {
    let (server, kafka, registry) = start();
    server.sql("CREATE TABLE u (id INT, v INT) UNIQUE KEY(id)");
    let url = &registry.properties()[..];
    for (table, properties, source, cause) in [
        ("t", "'format' = 'avro'", "", "needs the property confluent.schema.registry.url"),
        ("t", "'format' = 'json'", url, "applies only to the format avro"),
        ("t", "'key_format' = 'avro'", "", "key_format must be"),
        ("t", "'format' = 'json', 'envelope' = 'debezium'", "", "needs a Unique Key table"),
        ("u WHERE id > 0 AND v > 0", "'format' = 'json', 'envelope' = 'debezium'", "", "a filter on v"),
        ("u PRECEDING FILTER v > 0", "'format' = 'json', 'envelope' = 'canal'", "", "a filter on v"),
        ("u", "'format' = 'json', 'envelope' = 'maxwell'", "", "envelope must be"),
        ("u", "'envelope' = 'canal'", "", "needs the format json"),
        ("u", "'format' = 'avro', 'envelope' = 'canal'", url, "needs the format json"),
        ("u", "'format' = 'json', 'envelope' = 'canal', 'json_root' = '$.data'", "", "json_root cannot"),
        ("u", "'unknown_fields' = 'add'", "", "needs fields with names"),
    ] {
        let create =
            format!("CREATE ROUTINE LOAD job ON {table} PROPERTIES ({properties}) {}", kafka.source(source));
        assert_has(server.error(&create), cause);
    }
}
