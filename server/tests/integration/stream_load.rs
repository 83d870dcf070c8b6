use std::io::Write;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{ROOT, Request, assert_failed, assert_loaded};
use crate::support::{Server, assert_has, wait_until};

fn server() -> Server {
    let server = Server::with(&[("QUAYSIDE_WRITE_BUFFER_SIZE", "65536")]);
    server.sql(TABLE);
    server
}

#[test]
fn a_body_cut_anywhere_into_chunks_loads_once() {
    let server = server();
    let request = Request::load(server.http_port, "t", &["label: once"]);
    assert_loaded(&csv(0..2000).as_bytes().chunks(7).fold(request, Request::chunk).finish(), 2000);
    let again = server.load("t", &["label: once"], csv(0..5));
    assert!(again["Status"] == "Label Already Exists" && again["ExistingJobStatus"] == "FINISHED", "{again}");
    assert_has(server.error("INSERT INTO t WITH LABEL once VALUES (1, 'x')"), "has already been used");
    assert_eq!(server.label_state("once"), "VISIBLE");
    assert_eq!(server.sql(TOTALS), totals(2000));
}

#[test]
fn a_label_in_flight_refuses_a_second_load_and_shows_no_rows() {
    let server = server();
    let first = Request::load(server.http_port, "t", &["label: slow"]).chunk(csv(0..10));
    wait_until("the load begins", || server.label_state("slow") == "PREPARE");
    assert_eq!(server.load("t", &["label: slow"], csv(0..5))["ExistingJobStatus"], "RUNNING");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
    assert_loaded(&first.chunk(csv(10..20)).finish(), 20);
}

#[test]
fn of_many_racing_for_a_label_one_wins() {
    let server = server();
    let port = server.http_port;
    let racers = [(); 12].map(|()| {
        std::thread::spawn(move || Request::load(port, "t", &["label: race"]).chunk(csv(0..100)).finish())
    });
    let statuses = racers.map(|racer| racer.join().unwrap()["Status"].clone());
    assert_eq!(statuses.iter().filter(|status| *status == "Label Already Exists").count(), 11);
    assert_eq!(server.sql(TOTALS), totals(100));
}

#[test]
fn a_client_that_goes_away_leaves_no_rows_no_files_and_a_free_label() {
    let server = server();
    let body = csv(0..900_000);
    let length = format!("Content-Length: {}", body.len() + 1);
    let sized = || {
        let mut request =
            Request::new(server.http_port, "PUT /api/d/t/_stream_load", &[ROOT, "label: cut", &length]);
        request.0.write_all(body.as_bytes()).unwrap();
        request
    };
    let chunked = || Request::load(server.http_port, "t", &["label: cut"]).chunk(&body);
    for start in [&sized as &dyn Fn() -> Request, &chunked] {
        let request = start();
        wait_until("a segment is written", || !server.segments().is_empty());
        drop(request);
        wait_until("the load is undone", || {
            server.label_state("cut") != "PREPARE" && server.segments().is_empty()
        });
    }
    assert_loaded(&server.load("t", &["label: cut"], csv(0..3)), 3);
    assert_eq!(server.sql(TOTALS), totals(3));
}

#[test]
fn a_client_still_sending_hears_why_it_was_refused() {
    let server = server();
    assert_failed(&server.load("absent", &[], vec![b'x'; 40 << 20]), "absent");
    server.sql("ADMIN SET FRONTEND CONFIG ('streaming_load_max_mb' = '1')");
    assert_failed(&server.load("t", &[], csv(0..200_000)), "streaming_load_max_mb");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_stalled_body_times_out() {
    let server = server();
    assert_failed(
        &Request::load(server.http_port, "t", &["timeout: 1"]).chunk(csv(0..5)).reply(),
        "[TIMEOUT]",
    );
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_wrong_or_missing_account_is_refused() {
    let server = server();
    // root:x, bob: and none.
    for account in ["Authorization: Basic cm9vdDp4", "Authorization: Basic Ym9iOg==", "Accept: */*"] {
        let headers = [account, "Transfer-Encoding: chunked"];
        let request = Request::new(server.http_port, "PUT /api/d/t/_stream_load", &headers);
        assert_failed(&request.chunk(csv(0..5)).finish(), "[NOT_AUTHORIZED]");
    }
    assert_eq!(server.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn the_error_url_names_the_line_however_the_body_was_shared_out() {
    let server = server();
    let reply = server.load("t", &[], format!("{}oops\tn\n{}", csv(0..400_000), csv(0..9)));
    assert_failed(&reply, "[DATA_QUALITY_ERROR]");
    let name = reply["ErrorURL"].as_str().unwrap().split_once("file=").unwrap().1;
    let fetch = |name| {
        Request::new(server.http_port, &format!("GET /api/_load_error_log?file={name}"), &[]).response()
    };
    let (_, log) = fetch(name);
    ["line 400001", "column(id)", "oops"].iter().for_each(|part| assert_has(&log, part));
    assert_eq!(fetch("../catalog.db").0, 404);
}

#[test]
fn http_stream_runs_its_insert_over_the_body_once() {
    let server = server();
    let send = |more: &[&str], body: &str| {
        let sql = "sql: INSERT INTO d.t WITH LABEL once SELECT c2, lower(c1) FROM http_stream('format' = 'csv', \
                   'column_separator' = ',') WHERE c1 <> 'skip'";
        let headers = [&[ROOT, sql, "Transfer-Encoding: chunked"], more].concat();
        Request::new(server.http_port, "PUT /api/_http_stream", &headers).chunk(body).finish()
    };
    let body = "N0,0\nskip,9\nN1,1\nN2,oops\n";
    assert_failed(&send(&[], body), "oops");
    assert_failed(&send(&["where: id > 0"], body), "the where header");
    assert_loaded(&send(&["max_filter_ratio: 0.5", "group_commit: async_mode"], body), 2);
    assert_eq!(send(&[], body)["Status"], "Label Already Exists");
    assert_has(server.error("SELECT * FROM http_stream('format' = 'csv')"), "/api/_http_stream");
    assert_eq!(server.crash().sql(TOTALS), totals(2));
}

#[test]
fn the_history_lists_successes_and_failures() {
    let server = server();
    server.load("t", &["label: good", "comment: first try"], csv(0..3));
    server.load("t", &["label: bad"], "x\ty");
    let good = server.sql("SHOW STREAM LOAD FROM d WHERE STATUS = 'SUCCESS'");
    assert!(
        good.starts_with("good|d|t|127.0.0.1|Success|OK|N/A|3|3|0|0|15|")
            && good.ends_with("|root|first try"),
        "{good}"
    );
    assert_has(
        server.sql("SHOW STREAM LOAD WHERE LABEL LIKE 'ad' ORDER BY StartTime LIMIT 1"),
        "|Fail|too many filtered rows",
    );
}
