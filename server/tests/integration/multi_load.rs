use serde_json::{Value, json};

use crate::support::files::{TABLE, csv};
use crate::support::http::{ROOT, Request};
use crate::support::{Server, assert_has, wait_until};

fn start() -> Server {
    let server = Server::start();
    server.sql(&format!("{TABLE}; CREATE TABLE u (k INT, v STRING) UNIQUE KEY(k)"));
    assert_eq!(call(&server, "start?label=m")["status"], "OK");
    server
}

fn call(server: &Server, what: &str) -> Value {
    Request::new(server.http_port, &format!("POST /api/d/_multi_{what}"), &[ROOT]).reply()
}

fn begin_upload(server: &Server, table: &str, query: &str, body: &str) -> Request {
    let start = format!("PUT /api/d/{table}/_load?label=m&sub_label={query}");
    Request::new(server.http_port, &start, &[ROOT, "Transfer-Encoding: chunked"]).chunk(body)
}

fn upload(server: &Server, table: &str, query: &str, body: &str) -> Value {
    begin_upload(server, table, query, body).finish()
}

#[test]
fn uploads_commit_together_in_their_order() {
    let server = start();
    for (table, query, body) in [
        ("u", "z", "1\tfirst\n2\tfirst"),
        ("t", "b", &csv(0..3)),
        ("u", "a&column_separator=%2C", "1,last"),
        ("u", "x", "2\tno"),
    ] {
        assert_eq!(upload(&server, table, query, body)["status"], "Success");
    }
    assert_has(&upload(&server, "t", "b", &csv(0..3))["msg"], "already been used");
    assert_eq!(call(&server, "unload?label=m&sub_label=x")["status"], "OK");
    assert_eq!(call(&server, "desc?label=m")["labels"], json!(["z", "b", "a"]));
    assert_eq!(call(&server, "list")["labels"], json!(["m"]));
    assert_eq!(call(&server, "commit?label=m")["status"], "OK");
    assert_has(&call(&server, "commit?label=m")["msg"], "Unknown label(m)");
    let server = server.crash();
    assert_eq!(server.sql("SELECT *, (SELECT count(*) FROM t) FROM u ORDER BY k"), "1|last|3\n2|first|3");
    assert_has(server.job("m"), "dpp.norm.ALL=6");
    assert_has(&call(&server, "start?label=m")["msg"], "already been used");
}

#[test]
fn show_load_has_one_whole_job_or_none() {
    let server = start();
    for (table, query) in [("t", "a&max_filter_ratio=0.5"), ("u", "b&max_filter_ratio=0.5")] {
        assert_eq!(upload(&server, table, query, "1\tgood\nbad\tx")["status"], "Success");
    }
    for what in ["commit?label=m", "start?label=empty", "commit?label=empty"] {
        assert_eq!(call(&server, what)["status"], "OK");
    }
    assert_has(server.job("m"), "dpp.abnorm.ALL=2; dpp.norm.ALL=2");
    assert_eq!(server.sql("SHOW LOAD WARNINGS WHERE LABEL = 'm'").lines().count(), 2);
    assert_has(server.job("empty"), "|FINISHED|");
    server.sql("CREATE USER al IDENTIFIED BY 'pw'; GRANT LOAD_PRIV ON d.u TO al");
    let al = server.connect("user=al password=pw dbname=d").unwrap();
    assert_eq!(server.try_sql_on(&al, "SHOW LOAD").unwrap(), "");
}

#[test]
fn a_failed_or_unfinished_upload_holds_the_commit_back() {
    let server = start();
    assert_eq!(upload(&server, "t", "a", "bad\tx")["status"], "Fail");
    assert_has(&call(&server, "commit?label=m")["msg"], "job failed. ErrorMsg: upload a");
    let slow = begin_upload(&server, "t", "a", &csv(0..3));
    wait_until("it arrives", || call(&server, "commit?label=m")["msg"] == "upload a has not finished");
    assert_eq!(slow.finish()["status"], "Success");
    assert_eq!(call(&server, "commit?label=m")["status"], "OK");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "3");
}

#[test]
fn a_crash_or_a_timeout_aborts_the_job() {
    let server = start();
    upload(&server, "t", "a", &csv(0..3));
    let server = server.crash();
    assert_has(&call(&server, "commit?label=m")["msg"], "Unknown label(m)");
    assert_eq!(call(&server, "start?label=m&timeout=1")["status"], "OK");
    upload(&server, "t", "a", &csv(0..3));
    wait_until("it expires", || server.label_state("m") == "ABORTED" && server.segments().is_empty());
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
}
