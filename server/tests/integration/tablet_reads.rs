//! The requests with which Doris's Flink and Spark connectors read a table, in their order.

use std::io::Write;
use std::net::TcpStream;

use quayside::datafusion::arrow::array::RecordBatch;
use quayside::datafusion::arrow::ipc::reader::StreamReader;
use quayside::datafusion::arrow::util::display::array_value_to_string;
use quayside_tvf::thrift::{Message, Value};
use serde_json::json;

use crate::support::http::{ROOT, basic};
use crate::support::{Server, assert_has};

fn plan_as(server: &Server, login: &str, query: &str) -> serde_json::Value {
    server.call("POST /api/d/t/_query_plan", &[login], json!({"sql": query}).to_string())
}

/// The token and the tablets.
fn plan(server: &Server, login: &str, query: &str) -> (String, Vec<i64>) {
    let data = &plan_as(server, login, query)["data"];
    assert_eq!(data["status"], 200, "{data}");
    let tablets = data["partitions"].as_object().unwrap();
    assert!(
        tablets
            .values()
            .all(|tablet| tablet["routings"] == json!([format!("127.0.0.1:{}", server.http_port)]))
    );
    (
        data["opaqued_query_plan"].as_str().unwrap().to_owned(),
        tablets.keys().map(|id| id.parse().unwrap()).collect(),
    )
}

/// Each call has a connection of its own, as it has when a connector retries.
fn call(server: &Server, method: &str, parameters: Vec<(i16, Value)>) -> Result<Value, String> {
    let body = Value::Struct(vec![(1, Value::Struct(parameters))]);
    let mut socket = TcpStream::connect(("127.0.0.1", server.http_port)).unwrap();
    socket
        .write_all(&Message { kind: Message::CALL, method: method.to_owned(), sequence: 7, body }.to_bytes())
        .unwrap();
    socket.set_nonblocking(true).unwrap();
    let read = async { Message::read(&mut tokio::net::TcpStream::from_std(socket).unwrap(), 1 << 24).await };
    let reply = server.runtime.block_on(read).unwrap();
    assert_eq!((reply.kind, reply.method.as_str(), reply.sequence), (Message::REPLY, method, 7));
    let result = reply.body.field(0).unwrap();
    match result.field(1).unwrap().field(2) {
        Some(messages) => Err(messages.items().unwrap()[0].text().unwrap().to_owned()),
        None => Ok(result.clone()),
    }
}

fn open(
    server: &Server,
    (user, password): (&str, &str),
    token: &str,
    tablets: &[i64],
) -> Result<Value, String> {
    let parameters = vec![
        (1, "default_cluster".into()),
        (2, "d".into()),
        (3, "t".into()),
        (4, Value::List(tablets.iter().copied().map(Value::I64).collect())),
        (5, token.into()),
        (6, Value::I32(100)),
        (9, user.into()),
        (10, password.into()),
        (12, Value::I32(21600)),
        (13, Value::I64(8 << 30)),
    ];
    call(server, "open_scanner", parameters)
}

fn next(server: &Server, scan: &Value, offset: usize) -> Result<Option<RecordBatch>, String> {
    let result =
        call(server, "get_next", vec![(1, scan.field(2).unwrap().clone()), (2, Value::I64(offset as i64))])?;
    Ok(match (result.field(2), result.field(3)) {
        (Some(Value::Bool(true)), None) => None,
        (Some(Value::Bool(false)), Some(Value::Binary(rows))) => {
            Some(StreamReader::try_new(&rows[..], None).unwrap().next().unwrap().unwrap())
        }
        _ => panic!("an answer has rows or ends the scan"),
    })
}

fn read(server: &Server, token: &str, tablets: &[i64]) -> Vec<String> {
    let (scan, mut rows) = (open(server, ("root", ""), token, tablets).unwrap(), Vec::new());
    while let Some(batch) = next(server, &scan, rows.len()).unwrap() {
        assert!((1..=100).contains(&batch.num_rows()));
        assert_eq!(next(server, &scan, rows.len()).unwrap().as_ref(), Some(&batch));
        let cells = |row| {
            Vec::from_iter(batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()))
        };
        rows.extend((0..batch.num_rows()).map(|row| cells(row).join("|")));
    }
    call(server, "close_scanner", vec![(1, scan.field(2).unwrap().clone())]).unwrap();
    assert_has(next(server, &scan, 0).unwrap_err(), "no such scan");
    rows
}

#[test]
fn every_tablet_is_read_from_the_snapshot_of_the_plan() {
    let server = Server::start();
    server.sql("CREATE TABLE t (k INT, v INT) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 4");
    server.sql("INSERT INTO t SELECT number, 0 FROM numbers('number' = '1000'); INSERT INTO t VALUES (5, 1); DELETE FROM t WHERE k = 6");
    let (token, tablets) = plan(&server, ROOT, "select `k`, `v` from `d`.`t` where (`k` < 900)");
    let (of_key, only) = plan(&server, ROOT, "SELECT v FROM d.t WHERE k = 5");
    assert_eq!((tablets.len(), only.len()), (4, 1));
    let mut rows = read(&server, &token, &tablets[..1]);
    server.sql("UPDATE t SET v = 9 WHERE k >= 0; ADMIN COMPACT TABLE t; ALTER TABLE t DROP COLUMN v; DROP TABLE t FORCE");
    rows.extend(read(&server, &token, &tablets[1..]));
    let mut expected =
        Vec::from_iter((0..900).filter(|k| *k != 6).map(|k| format!("{k}|{}", u8::from(k == 5))));
    (_, _) = (rows.sort(), expected.sort());
    assert_eq!(rows, expected);
    assert_eq!(read(&server, &of_key, &only), ["1"]);
}

#[test]
fn columns_have_the_types_that_the_connectors_check() {
    let server = Server::start();
    server.sql(
        r#"CREATE TABLE t (a LARGEINT, b DECIMAL(9,2), c DATE, d DATETIME(3), e STRING, f ARRAY<STRING>, g JSON, h BOOLEAN, i IPV4, j VARIANT);
        INSERT INTO t VALUES ('-170141183460469231731687303715884105727', 1.5, '2031-02-03', '2031-02-03 04:05:06.789', 'é', ['x', NULL], '{"a":1}', true, '10.0.0.1', '{"b":2}')"#,
    );
    let (token, tablets) = plan(&server, ROOT, "SELECT * FROM t");
    let scan = open(&server, ("root", ""), &token, &tablets).unwrap();
    let declared = scan
        .field(3)
        .unwrap()
        .items()
        .unwrap()
        .iter()
        .map(|column| column.field(2).unwrap().integer().unwrap());
    assert_eq!(Vec::from_iter(declared), [14, 31, 26, 27, 15, 20, 15, 2, 15, 15]);
    let schema = next(&server, &scan, 0).unwrap().unwrap().schema();
    let sent = Vec::from_iter(schema.fields().iter().map(|field| field.data_type().to_string())).join(" ");
    assert_eq!(sent, "Utf8 Decimal128(9, 2) Date32 Utf8 Utf8 List(Utf8) Utf8 Boolean Utf8 Utf8");
    assert_has(next(&server, &scan, 2).unwrap_err(), "at row 1");
    assert_eq!(
        read(&server, &token, &tablets),
        [
            r#"-170141183460469231731687303715884105727|1.50|2031-02-03|2031-02-03 04:05:06.789|é|[x, ]|{"a":1}|true|10.0.0.1|{"b":2}"#
        ]
    );
}

#[test]
fn a_plan_serves_only_its_query_and_its_user() {
    let server = Server::start();
    server.sql("CREATE TABLE t (k INT); CREATE TABLE other (k INT); INSERT INTO t VALUES (1); CREATE USER u IDENTIFIED BY 'pw'");
    assert_eq!(plan_as(&server, &basic("u", "pw"), "SELECT k FROM d.t")["code"], 401);
    for query in [
        "SELECT count(*) FROM t",
        "SELECT DISTINCT k FROM t",
        "SELECT k FROM t LIMIT 1",
        "SELECT row_number() OVER () FROM t",
        "SELECT k FROM other",
        "SELECT k FROM t WHERE k IN (SELECT k FROM t)",
        "DELETE FROM t",
    ] {
        assert_has(plan_as(&server, ROOT, query)["data"]["exception"].to_string(), "of d.t alone");
    }
    server.sql("GRANT SELECT_PRIV ON d.* TO u");
    let (token, tablets) = plan(&server, &basic("u", "pw"), "SELECT k FROM d.t");
    let refusal = |login, token: &str, tablets: &[i64]| open(&server, login, token, tablets).err().unwrap();
    assert!(open(&server, ("u", "pw"), &token, &tablets).is_ok());
    assert_has(refusal(("u", "wrong"), &token, &tablets), "Access denied");
    assert_has(refusal(("root", ""), &token, &tablets), "another user");
    assert_has(refusal(("u", "pw"), &format!("AAAA{}", &token[4..]), &tablets), "altered");
    assert_has(refusal(("u", "pw"), &token, &[1]), "no tablet 1");
    server.sql("REVOKE SELECT_PRIV ON d.* FROM u");
    assert_has(refusal(("u", "pw"), &token, &tablets), "Access denied");
}
