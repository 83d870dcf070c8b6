use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

const ENDLESS: &str = "SELECT sum(number) FROM numbers('number' = '1000000000000000')";

fn running(server: &Server) -> String {
    server.sql("SELECT Id FROM information_schema.processlist WHERE Info LIKE 'SELECT sum%'")
}

#[test]
fn a_query_ends_on_kill_on_a_cancel_request_and_with_its_client() {
    let server = Server::start();
    let client = std::sync::Arc::new(server.connect("user=root").unwrap());
    let stop_by = |stop: &dyn Fn(String)| {
        let client = std::sync::Arc::clone(&client);
        let query = server.runtime.spawn(async move { client.simple_query(ENDLESS).await });
        wait_until("the query runs", || !running(&server).is_empty());
        stop(running(&server));
        server.runtime.block_on(query).unwrap().unwrap_err().code().map(|state| state.code().to_owned())
    };
    assert_eq!(stop_by(&|id| _ = server.sql(&format!("KILL QUERY {id}"))).unwrap(), "57014");
    assert_eq!(
        stop_by(&|_| server
            .runtime
            .block_on(client.cancel_token().cancel_query(tokio_postgres::NoTls))
            .unwrap())
        .unwrap(),
        "57014"
    );
    stop_by(&|id| _ = server.sql(&format!("KILL {id}")));
    wait_until("the connection closes", || server.sql("SHOW PROCESSLIST").lines().count() == 1);

    let mut socket = std::net::TcpStream::connect(("127.0.0.1", server.postgres_port)).unwrap();
    let framed = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    socket
        .write_all(
            &[framed(b"\0\x03\0\0user\0root\0\0"), b"Q".to_vec(), framed(format!("{ENDLESS}\0").as_bytes())]
                .concat(),
        )
        .unwrap();
    wait_until("the query runs", || !running(&server).is_empty());
    drop(socket);
    wait_until("the query ends", || running(&server).is_empty());
    assert_has(server.error(&format!("SET statement_timeout = 50; {ENDLESS}")), "statement_timeout");
}

#[test]
fn sigterm_lets_a_load_finish_and_aborts_one_that_takes_too_long() {
    let mut server = Server::with(&[("QUAYSIDE_GRACE_SHUTDOWN_WAIT_SECONDS", "5")]);
    server.sql(TABLE);
    let [quick, slow] = [("quick", 0..10), ("slow", 50..60)].map(|(label, ids)| {
        let request = Request::load(server.http_port, "t", &[&format!("label: {label}")]).chunk(csv(ids));
        wait_until("the load begins", || server.label_state(label) == "PREPARE");
        request
    });
    server.terminate();
    wait_until("the port closes", || std::net::TcpStream::connect(("127.0.0.1", server.http_port)).is_err());
    assert_loaded(&quick.chunk(csv(10..20)).finish(), 20);
    assert_failed(&slow.reply(), "cancelled");
    server = server.restart_after_exit();
    assert_eq!(server.sql(TOTALS), totals(20));
}

#[test]
fn a_backup_taken_during_loads_restores_whole() {
    let backups = tempfile::tempdir().unwrap();
    let server = Server::with(&[("QUAYSIDE_BACKUP_DIR", backups.path().to_str().unwrap())]);
    server.sql(&format!("{TABLE}; CREATE USER kept"));
    server.load("t", &["two_phase_commit: true", "label: held"], csv(-1..0));
    let port = server.http_port;
    let load = move |n: i64| {
        Request::load(port, "t", &[&format!("label: l{n}")]).chunk(csv(n * 100..n * 100 + 100)).finish()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| (0..60).for_each(|n| assert_loaded(&load(n), 100)));
        wait_until("some loads are in", || server.label_state("l9") == "VISIBLE");
        server.sql("BACKUP TO 'first'; ADMIN COMPACT TABLE t");
    });
    assert_has(server.error("BACKUP TO 'first'"), "exists already");
    assert_has(server.error("BACKUP TO '../out'"), "name must be");

    let server = server.crash_and(|data| {
        std::fs::remove_dir_all(&data).unwrap();
        crate::support::output(
            std::process::Command::new("cp").arg("-a").arg(backups.path().join("first")).arg(data),
        );
    });
    let loads = (0..60).take_while(|n| server.label_state(&format!("l{n}")) == "VISIBLE").count() as i64;
    assert!(loads >= 10);
    assert_eq!(
        (server.sql(TOTALS), server.label_state("held")),
        (totals(loads * 100), "PRECOMMITTED".into())
    );
    assert_has(server.sql("SHOW ALL GRANTS"), "kept");
}

#[test]
fn settings_come_from_a_file_and_the_server_reports_on_itself() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(b"log_format = 'json'\nlog_level = 'debug'\nqe_max_connection = 1\n").unwrap();
    let server = Server::with(&[("QUAYSIDE_CONFIG", file.path().to_str().unwrap())]);
    assert_eq!(server.connect("user=root").err().unwrap().code().unwrap().code(), "53300");
    server.sql(TABLE);
    server.load("t", &["label: logged"], csv(0..7));
    assert_has(
        Request::new(server.http_port, "GET /metrics", &[]).response().1,
        "\nquayside_committed_rows_total 7\n",
    );
    wait_until("the load is logged", || server.log().contains("logged"));
    let log = server.log();
    let mut lines = serde_json::Deserializer::from_str(&log).into_iter::<Value>().map(Result::unwrap);
    assert!(lines.any(|line| line["report.label"] == "logged" && line["rows"] == 7), "{log}");
    for name in ["", "catalog.db", "catalog.db-wal", "segments", "rejected-rows"] {
        assert_eq!(server.data().join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}
