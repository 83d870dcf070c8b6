//! Stream Load's bodies on backends, relayed and redirected.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::Value;

use super::{Cluster, ROWS, TABLES, certify};
use crate::support::backend::Backend;
use crate::support::files::{TABLE, TOTALS, batch, csv, gzip, orc, parquet, totals};
use crate::support::http::{ROOT, Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, output, wait_until};

const REDIRECT: (&str, &str) = ("QUAYSIDE_STREAM_LOAD_REDIRECT", "true");
const EXPECT: &str = "Expect: 100-continue";
const CHUNKED: &str = "Transfer-Encoding: chunked";

/// The reply, and how many redirects led to it.
fn curl(server: &Server, table: &str, headers: &[&str], body: &[u8], flags: &[&str]) -> (Value, u32) {
    let mut command = Command::new("curl");
    command.args(["-sS", "--noproxy", "*", "--expect100-timeout", "100", "-w", "%{num_redirects}"]);
    command.args(["-u", "root:", "-H", EXPECT]).args(flags).arg("-T").arg(server.write_file("body", body));
    command.args(headers.iter().flat_map(|header| ["-H", header]));
    let text =
        output(command.arg(format!("http://127.0.0.1:{}/api/d/{table}/_stream_load", server.http_port)));
    let (reply, redirects) = text.rsplit_once('\n').unwrap();
    (serde_json::from_str(reply).unwrap(), redirects.parse().unwrap())
}

/// Asks to load into `t`, and gives the port and the request line that the client is sent to.
fn redirected(server: &Server) -> (u16, String) {
    let mut lines =
        BufReader::new(Request::load(server.http_port, "t", &[EXPECT]).0).lines().map(Result::unwrap);
    assert_has(lines.next().unwrap(), " 307 ");
    let location = lines.find_map(|line| Some(line.strip_prefix("location: http://127.0.0.1:")?.to_owned()));
    let (port, path) = location.as_ref().unwrap().split_once('/').unwrap();
    (port.parse().unwrap(), format!("PUT /{path}"))
}

/// Starts a chunked load into `t`.
fn open(server: &Server, is_redirected: bool, label: &str) -> Request {
    let label = format!("label: {label}");
    if is_redirected {
        let (port, start) = redirected(server);
        Request::new(port, &start, &[CHUNKED, &label])
    } else {
        Request::load(server.http_port, "t", &[&label])
    }
}

/// Without what differs from run to run.
fn steady(mut reply: Value) -> Value {
    let fields = reply.as_object_mut().unwrap();
    fields.retain(|name, _| !name.ends_with("Ms") && name != "TxnId");
    fields.entry("ErrorURL").and_modify(|url| *url = true.into());
    reply["Message"] = reply["Message"].as_str().unwrap().split("txn [").next().into();
    reply
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn relayed_and_redirected_bodies_give_the_replies_and_rows_of_one_process() {
    let backends = [(); 2].map(|()| Backend::start());
    let settings = [("QUAYSIDE_WRITE_BUFFER_SIZE", "20000"), ("QUAYSIDE_STREAMING_LOAD_MAX_MB", "4")];
    let relaying = Cluster::of(&backends, &settings);
    let redirecting = Cluster::of(&backends, &[&settings[..], &[REDIRECT]].concat());
    let alone = Server::with(&settings);
    alone.sql(TABLE);
    let servers = [&alone, &relaying.server, &redirecting.server];
    for server in servers {
        server.sql(TABLES);
        server.sql("CREATE TABLE numbered (n BIGINT NOT NULL AUTO_INCREMENT, id BIGINT, name STRING)");
    }
    let rows = csv(0..ROWS);
    let spoilt = rows.replace("000\tn", "000x\tn");
    let json: String =
        (0..ROWS).map(|id| format!("{{\"id\":{id},\"name\":\"n{id}\",\"more\":1}}\n")).collect();
    let deep = format!("where: id{} > 0", " + id".repeat(60));
    let days = "columns: id, note, day = date_add('2030-12-31', INTERVAL -(id DIV 40) DAY)";
    // Each has whether a backend does the load.
    let loads: [(&str, &[&str], Vec<u8>, bool); 20] = [
        ("t", &["where: id % 3 = 0"], rows.clone().into(), true),
        ("t", &["compress_type: gz", CHUNKED], gzip(rows.as_bytes()), true),
        ("t", &["format: json", "read_json_by_line: true"], json.clone().into(), true),
        ("t", &["format: parquet"], parquet(0..ROWS), true),
        ("t", &["format: orc"], orc(&batch(0..ROWS, ["id", "name"])), true),
        ("t", &["format: parquet"], rows.clone().into(), true),
        ("t", &[], spoilt.clone().into(), true),
        ("t", &["max_filter_ratio: 0.1"], spoilt.into(), true),
        ("t", &["two_phase_commit: true"], rows.clone().into(), true),
        ("sales", &[days], rows.clone().into(), true),
        ("latest", &["columns: id, kept, k = id % 500"], csv(0..200_000).into(), true),
        ("latest", &["partial_columns: true", "columns: k, kept"], csv(400..700).into(), true),
        ("latest", &["merge_type: MERGE", "delete: k % 2 = 0", "columns: k, kept"], csv(0..200).into(), true),
        (
            "sums",
            &["columns: last, name, k = last % 9, total = last, seen = to_bitmap(last)"],
            rows.clone().into(),
            true,
        ),
        ("t", &[], csv(0..5).into(), false),
        ("t", &["dry_run: true"], rows.clone().into(), false),
        ("t", &["group_commit: sync_mode"], csv(0..200).into(), false),
        ("t", &[&deep], rows.clone().into(), false),
        ("numbered", &["columns: id, name"], rows.clone().into(), false),
        ("t", &["format: json", "read_json_by_line: true", "unknown_fields: add"], json.into(), false),
    ];
    let tasks =
        |cluster: &Cluster| backends.iter().map(|backend| cluster.count(backend, "Tasks")).sum::<u64>();
    for (number, (table, headers, body, is_remote)) in loads.iter().enumerate() {
        let label = format!("label: load{number}");
        let headers = [headers, &[label.as_str()][..]].concat();
        let before = [&relaying, &redirecting].map(tasks);
        let [expected, relayed, redirected] =
            servers.map(|server| curl(server, table, &headers, body, &["-L"]));
        let steady = |mut reply: Value| {
            reply
                .as_object_mut()
                .unwrap()
                .retain(|name, _| name != "Label" || !headers.contains(&"dry_run: true"));
            steady(reply)
        };
        eprintln!("{label}: {}", expected.0["Message"]);
        assert_eq!((steady(relayed.0), relayed.1), (steady(expected.0.clone()), 0), "{headers:?}");
        assert_eq!(steady(redirected.0), steady(expected.0), "{headers:?}");
        assert!(redirected.1 == 1 || !is_remote, "{headers:?}");
        let has_worked = [tasks(&relaying) > before[0], tasks(&redirecting) > before[1]];
        assert_eq!(has_worked, [*is_remote; 2], "{headers:?}");
    }
    for server in servers {
        let load = |headers: &[&str], body: &str| curl(server, "t", headers, body.as_bytes(), &["-L"]).0;
        assert_eq!(load(&["label: load0"], &rows)["ExistingJobStatus"], "FINISHED");
        assert_failed(&load(&[CHUNKED, "columns: id, name"], &csv(0..600_000)), "body exceed max size");
        let commit = [ROOT, "txn_operation: commit", "label: load8"];
        assert_has(&server.call("PUT /api/d/_stream_load_2pc", &commit, "")["msg"], "successfully");
    }
    let queries = [
        TOTALS,
        "SELECT * FROM latest ORDER BY k",
        "SELECT k, total, last, bitmap_count(seen) FROM sums ORDER BY k",
        "SELECT date_trunc(day, 'month'), count(*), max(note) FROM sales GROUP BY 1 ORDER BY 1",
        "SELECT count(DISTINCT n) FROM numbered",
        "SELECT column_name, raw_row FROM information_schema.load_rejects WHERE label = 'load7' ORDER BY 2",
    ];
    for cluster in [&relaying, &redirecting] {
        queries.iter().for_each(|query| assert_eq!(cluster.server.sql(query), alone.sql(query), "{query}"));
        assert!(backends.iter().all(|backend| cluster.count(backend, "RowsWritten") > 0));
    }
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_body_that_is_cut_off_or_loses_its_backend_loads_nothing() {
    for is_redirected in [false, true] {
        let backend = Backend::start();
        let cluster = Cluster::of(std::slice::from_ref(&backend), &[REDIRECT]);
        let server = &cluster.server;
        let begin = || {
            let before = cluster.count(&backend, "Tasks");
            let request = open(server, is_redirected, "once").chunk(csv(0..ROWS));
            wait_until("the backend has the load", || cluster.count(&backend, "Tasks") > before);
            request
        };
        let await_failure = |cause: &str| {
            let history = "SELECT * FROM information_schema.loads WHERE label = 'once'";
            wait_until(cause, || server.sql(history).contains(cause));
            wait_until("the label is free", || server.label_state("once") != "PREPARE");
            assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
        };
        drop(begin());
        await_failure("the body ended early");

        let request = begin();
        backend.signal("KILL");
        await_failure("send it again under the same label");
        if !is_redirected {
            assert_failed(&request.finish(), "send it again under the same label");
        }
        // With no backend alive, the coordinator takes the body.
        let (reply, redirects) = curl(server, "t", &["label: once"], csv(0..ROWS).as_bytes(), &[]);
        assert_loaded(&reply, ROWS as u64);
        assert_eq!((server.sql(TOTALS), redirects), (totals(ROWS), 0));
    }
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_takes_a_body_only_under_a_fresh_ticket() {
    let backend = Backend::start();
    let cluster = Cluster::of(std::slice::from_ref(&backend), &[REDIRECT]);
    let server = &cluster.server;
    let (port, start) = redirected(server);
    let ticket = start.rsplit('/').next().unwrap();
    for stranger in ["PUT /bodies", "GET /bodies", "PUT /redirects"] {
        assert_eq!(Request::new(port, &format!("{stranger}/{ticket}"), &[ROOT]).response().0, 401);
    }
    assert_eq!(Request::new(port, "PUT /api/d/t/_stream_load", &[ROOT]).response().0, 404);
    assert_failed(&Request::new(port, "PUT /api/_stream_load/0", &[ROOT]).reply(), "a redirect serves once");
    assert_loaded(&Request::new(port, &start, &[CHUNKED]).chunk(csv(0..10)).finish(), 10);
    assert_failed(&Request::new(port, &start, &[]).reply(), "a redirect serves once");
    assert!(!server.log().contains(ticket));

    let rows = csv(10..ROWS);
    assert_failed(&curl(server, "t", &[], rows.as_bytes(), &[]).0, "follow the redirect");
    let (refused, redirects) = curl(server, "t", &[], rows.as_bytes(), &["-L", "-u", "root:wrong"]);
    assert_failed(&refused, "NOT_AUTHORIZED");
    assert_eq!((server.sql(TOTALS), redirects), (totals(10), 0));

    // One row to a chunk, from a client that cannot be redirected.
    let request = rows.split_inclusive('\n').fold(open(server, false, "trickle"), Request::chunk);
    assert_loaded(&request.finish(), ROWS as u64 - 10);
    assert_eq!((server.sql(TOTALS), cluster.count(&backend, "RowsWritten")), (totals(ROWS), ROWS as u64));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_redirected_load_holds_up_a_clean_stop_and_gets_no_reply_after_a_crash() {
    let backend = Backend::start();
    let Cluster { server, .. } = Cluster::of(std::slice::from_ref(&backend), &[REDIRECT]);
    let begin = |server: &Server, label: &str| {
        let request = open(server, true, label).chunk(csv(0..10));
        wait_until("the load has begun", || server.label_state(label) == "PREPARE");
        request
    };
    let request = begin(&server, "whole");
    server.terminate();
    wait_until("it is stopping", || server.log().contains("stopping"));
    assert_loaded(&request.chunk(csv(10..20)).finish(), 20);

    let server = server.restart_after_exit();
    let mut request = begin(&server, "lost");
    let server = server.crash();
    _ = request.0.write_all(b"0\r\n\r\n");
    let answer: String = BufReader::new(request.0).lines().map_while(Result::ok).collect();
    assert!(!answer.contains("Status"), "{answer}");
    assert_eq!(server.sql(TOTALS), totals(20));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn bodies_reach_a_backend_over_its_tls() {
    let folder = tempfile::tempdir().unwrap();
    let [chain, key] = &certify(folder.path(), "ours");
    let trust = ("QUAYSIDE_CLUSTER_TLS_CA", chain.as_str());
    let backend =
        Backend::with(&[trust, ("QUAYSIDE_TLS_CERTIFICATE", chain), ("QUAYSIDE_TLS_KEY", key)]).unwrap();
    let cluster = Cluster::of(std::slice::from_ref(&backend), &[trust, REDIRECT]);
    assert_loaded(&cluster.server.load("t", &[], csv(0..1000)), 1000);
    for (first, version) in [(1000, "--http1.1"), (2000, "--http2")] {
        let flags = ["--location-trusted", "--cacert", chain, version];
        let (reply, redirects) = curl(&cluster.server, "t", &[], csv(first..first + 1000).as_bytes(), &flags);
        assert_loaded(&reply, 1000);
        assert_eq!(redirects, 1);
    }
    assert_eq!((cluster.server.sql(TOTALS), cluster.count(&backend, "RowsWritten")), (totals(3000), 3000));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn bodies_that_commit_later_are_relayed_too() {
    let backend = Backend::start();
    let cluster = Cluster::of(std::slice::from_ref(&backend), &[]);
    let server = &cluster.server;
    server.call("POST /api/d/_multi_start?label=multi", &[ROOT], "");
    server.call("PUT /api/d/t/_load?label=multi&sub_label=a", &[ROOT], csv(0..1000));
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
    server.call("POST /api/d/_multi_commit?label=multi", &[ROOT], "");
    for (ending, rows) in [("ROLLBACK", 1000), ("COMMIT", 2000)] {
        server.sql("BEGIN");
        server.runtime.block_on(async {
            let mut copy = std::pin::pin!(server.client.copy_in("COPY t FROM STDIN").await.unwrap());
            futures::SinkExt::send(&mut copy, bytes::Bytes::from(csv(1000..2000))).await.unwrap();
            assert_eq!(copy.finish().await.unwrap(), 1000);
        });
        assert_eq!(server.sql(TOTALS), totals(2000));
        server.sql(ending);
        assert_eq!(server.sql(TOTALS), totals(rows));
    }
    assert_loaded(&server.load("t", &["label: prepared", "two_phase_commit: true"], csv(2000..3000)), 1000);
    assert_eq!(cluster.count(&backend, "RowsWritten"), 4000);
    let server = cluster.server.crash();
    server.call("PUT /api/d/_stream_load_2pc", &[ROOT, "txn_operation: commit", "label: prepared"], "");
    assert_eq!(server.sql(TOTALS), totals(3000));
}
