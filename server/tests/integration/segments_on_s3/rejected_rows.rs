//! Rejected rows in the folder of `storage_uri`.

use serde_json::Value;

use super::{objects, run};
use crate::rejects::{MEND, marked};
use crate::support::backend::{Backend, SECRET};
use crate::support::files::{TABLE, TOTALS, gzip, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

fn log_of(reply: &Value) -> &str {
    reply["ErrorURL"].as_str().unwrap().rsplit('=').next().unwrap()
}

fn fetch(server: &Server, log: &str) -> (u16, String) {
    Request::new(server.http_port, &format!("GET /api/_load_error_log?file={log}"), &[]).response()
}

fn rejects(server: &Server, label: &str) -> String {
    server.sql(&format!(
        "SELECT count(*), count(DISTINCT raw_row) FROM information_schema.load_rejects WHERE label = '{label}'"
    ))
}

fn stored_bytes(s3: &Service, folder: &str) -> u64 {
    objects(s3, &format!("{folder}/rejected-rows/")).iter().map(|(_, bytes)| bytes).sum()
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn they_are_in_the_bucket_when_a_load_is_answered_and_outlast_the_coordinator() {
    let s3 = Service::up("s3");
    let (folder, storage) = s3.storage();
    let server = Server::on_storage(&storage, &[]);
    server.sql(TABLE);
    assert_loaded(&server.load("t", &["label: day", "max_filter_ratio: 0.1"], marked(300_000)), 270_000);
    assert!(objects(&s3, &format!("{folder}/rejected-rows/")).len() > 1);
    assert_has(server.sql("DRY RUN INSERT INTO t VALUES ('x', 'y')"), "reject|Reason: column(id)");
    let failed = server.load("t", &[], marked(30));
    assert_failed(&failed, "3 of 30");

    drop(server);
    let server = Server::on_storage(&storage, &[("QUAYSIDE_STANDBY", "true")]);
    let (status, lines) = fetch(&server, log_of(&failed));
    assert_eq!((status, lines.matches("Reason: ").count()), (200, 3));
    assert_has(server.sql(&format!("SHOW LOAD WARNINGS ON {}", failed["ErrorURL"])), "#23");
    assert_eq!(fetch(&server, &format!("error_log_{:032}", 0)).0, 404);
    assert_eq!(rejects(&server, "day"), "30000|30000");
    server.sql(&format!("REPLAY LOAD day WITH LABEL mended {MEND}"));
    assert_eq!(server.sql(TOTALS), totals(300_000));

    let reply = server.load("t", &["label: spoilt", "max_filter_ratio: 1"], marked(10));
    let (part, _) = objects(&s3, &format!("{folder}/rejected-rows/{}", log_of(&reply))).remove(0);
    let (part, replay) = (format!("private/{part}"), format!("REPLAY LOAD spoilt WITH LABEL a {MEND}"));
    s3.put(&part, s3.request(&part, &[]).replace("n3", "n4"));
    assert_has(server.error(&replay), "damaged");
    s3.request(&part, &["-X", "DELETE"]);
    assert_has(server.error(&replay), "have expired");

    let _open = Request::load(server.http_port, "t", &["label: open"]).chunk(marked(100_000));
    wait_until("the rows of a running load show", || rejects(&server, "open") != "0|0");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn the_bucket_keeps_them_within_their_limits() {
    let s3 = Service::up("s3");
    let (folder, storage) = s3.storage();
    let limits =
        [("QUAYSIDE_LOAD_ERROR_LOG_LIMIT_BYTES", "10000"), ("QUAYSIDE_LOAD_ERROR_LOG_TOTAL_BYTES", "50000")];
    let server = Server::on_storage(&storage, &limits);
    server.sql(TABLE);
    let replies: Vec<_> = (0..12).map(|_| server.load("t", &[], "bad\n".repeat(1000))).collect();
    assert!((1..=50_000).contains(&stored_bytes(&s3, &folder)));
    assert_eq!(fetch(&server, log_of(&replies[0])).0, 404);
    assert_has(fetch(&server, log_of(&replies[11])).1, "load_error_log_limit_bytes");

    // A part's name says when it was written.
    let old = format!("error_log_{:032}", 7);
    s3.put(&format!("private/{folder}/rejected-rows/{old}/00000000000000001-0"), "old");
    let server = server.crash();
    wait_until("the old log expires", || objects(&s3, &format!("{folder}/rejected-rows/{old}")).is_empty());
    assert_eq!(fetch(&server, log_of(&replies[11])).0, 200);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn those_of_a_disk_move_up_with_its_segments() {
    let (s3, server) = (Service::up("s3"), Server::start());
    let (folder, storage) = s3.storage();
    server.sql(TABLE);
    assert_loaded(&server.load("t", &["label: day", "max_filter_ratio: 0.1"], marked(300_000)), 270_000);
    let moved = tempfile::tempdir().unwrap();
    let data = moved.path().join("data");
    server.crash_and(|own| std::fs::rename(own, &data).unwrap());
    let file = data.join("rejected-rows").read_dir().unwrap().next().unwrap().unwrap();
    let bytes = file.metadata().unwrap().len();

    let script = format!("REPLAY LOAD day WITH LABEL mended {MEND}; {TOTALS}");
    assert_has(run(&["sql", "-d", "d", "-c", &script], &data, &storage), &totals(300_000).replace('|', "\t"));
    assert_eq!((stored_bytes(&s3, &folder), file.path().exists()), (bytes, false));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn backends_write_their_own_and_a_lost_attempt_adds_none() {
    let (s3, backends) = (Service::up("s3"), [(); 3].map(|()| Backend::start()));
    let (folder, storage) = s3.storage();
    let server = Server::on_storage(&storage, &[SECRET, ("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "1000")]);
    backends
        .iter()
        .for_each(|backend| _ = server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", backend.address)));
    server.sql(TABLE);
    s3.put(&format!("private/in-{folder}/all.csv"), marked(12_000));
    let load = |label: &str, ratio: f64| {
        server.sql(&format!(
            "LOAD LABEL {label} (DATA INFILE ('s3://private/in-{folder}/all.csv') INTO TABLE t) WITH S3 ({}) \
             PROPERTIES ('max_filter_ratio' = '{ratio}')",
            s3.s3_properties()
        ))
    };
    let parts = |label: &str| {
        let url = server.field(&format!("SHOW LOAD WHERE LABEL = '{label}'"), "URL");
        objects(&s3, &format!("{folder}/rejected-rows/{}", url.rsplit('=').next().unwrap()))
    };

    let pause = backends[1].pause_at("segment-synced");
    load("day", 0.1);
    pause.reached();
    wait_until("the first attempt stores rejected rows", || stored_bytes(&s3, &folder) > 0);
    backends[1].signal("KILL");
    assert_has(server.ended_job("day"), "|FINISHED|");
    assert_eq!(rejects(&server, "day"), "1200|1200");
    let mut writers =
        Vec::from_iter(parts("day").iter().map(|(name, _)| name.rsplit('-').next().unwrap().to_owned()));
    writers.dedup();
    assert!(writers.len() > 1, "{writers:?}");
    server.sql(&format!("REPLAY LOAD day WITH LABEL mended {MEND}"));
    assert_eq!(server.sql(TOTALS), totals(12_000));

    load("strict", 0.0);
    assert_has(server.ended_job("strict"), "1200 of 12000, with max_filter_ratio 0. The first is line");
    assert_eq!(rejects(&server, "strict"), "1200|1200");

    let body = gzip(marked(1_000_000).as_bytes());
    let broken = server.load("t", &["compress_type: gz"], &body[..body.len() - 100]);
    let (_, lines) = fetch(&server, log_of(&broken));
    assert_eq!(broken["NumberFilteredRows"], lines.matches("Reason: ").count(), "{broken}");
    assert!(!broken["Message"].as_str().unwrap().contains("too many filtered rows"), "{broken}");

    server.sql("ADMIN SET FRONTEND CONFIG ('load_error_log_limit_bytes' = '20000')");
    load("cut", 0.1);
    assert_has(server.ended_job("cut"), "dpp.abnorm.ALL=1200");
    assert!(parts("cut").iter().map(|(_, bytes)| bytes).sum::<u64>() < 21_000);
    let warnings = server.sql("SHOW LOAD WARNINGS WHERE LABEL = 'cut'");
    assert_eq!(warnings.matches("load_error_log_limit_bytes").count(), 1, "{warnings}");
    assert_has(server.error("REPLAY LOAD cut WITH LABEL more"), "of its 1200 rejected rows were kept");
}
