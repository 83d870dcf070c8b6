use std::process::Command;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{Request, assert_loaded};
use crate::support::{BINARY, Server, assert_has, wait_until};

#[test]
fn kill_9_keeps_what_was_acknowledged_and_nothing_else() {
    let server = Server::with(&[("QUAYSIDE_WRITE_BUFFER_SIZE", "65536")]);
    server.sql(TABLE);
    assert_loaded(&server.load("t", &["label: kept"], csv(0..100)), 100);
    let kept = server.segments().len();
    let _unfinished = Request::load(server.http_port, "t", &["label: lost"]).chunk(csv(100..900_000));
    wait_until("a segment is written", || server.segments().len() > kept);

    let server = server.crash();
    assert_eq!(server.sql(TOTALS), totals(100));
    wait_until("the stray segments are swept", || server.segments().len() == kept);
    assert_eq!(server.load("t", &["label: kept"], csv(0..100))["Status"], "Label Already Exists");
    assert_loaded(&server.load("t", &["label: lost"], csv(100..200)), 100);
    assert_eq!(server.crash().sql(TOTALS), totals(200));
}

#[test]
fn resending_after_kills_at_any_moment_loads_each_batch_once() {
    let mut server = Server::start();
    server.sql(TABLE);
    for round in 0..16 {
        let (label, body) = (format!("label: batch{round}"), csv(round * 500..(round + 1) * 500));
        let _unanswered = Request::load(server.http_port, "t", &[&label]).chunk(&body).chunk("");
        std::thread::sleep(std::time::Duration::from_millis(round as u64 * 3));
        server = server.crash();
        assert_ne!(server.load("t", &[&label], &body)["Status"], "Fail");
    }
    assert_eq!(server.sql(TOTALS), totals(8000));
}

#[test]
fn a_flipped_byte_is_an_error_that_names_the_file() {
    let server = Server::start();
    server.sql(TABLE);
    assert_loaded(&server.load("t", &[], csv(0..5000)), 5000);
    let segment = server.segments().remove(0);
    let server = server.crash_and(|_| {
        let mut bytes = std::fs::read(&segment).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(&segment, bytes).unwrap();
    });
    assert_has(server.error(TOTALS), segment.file_name().unwrap().to_str().unwrap());
}

fn refusal(data: &std::path::Path) -> String {
    let output =
        Command::new(BINARY).args(["sql", "--data-dir"]).arg(data).args(["-c", "SELECT 1"]).output().unwrap();
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_directory_in_use_is_refused() {
    assert_has(refusal(&Server::start().data()), "another Quayside has it open");
}

#[test]
fn a_lost_catalog_is_refused_before_its_segments_are_swept() {
    let server = Server::start();
    server.sql(TABLE);
    assert_loaded(&server.load("t", &[], csv(0..50)), 50);
    let server = server.crash_and(|data| {
        let copy = tempfile::tempdir().unwrap();
        std::fs::rename(data.join("segments"), copy.path().join("segments")).unwrap();
        assert_has(refusal(copy.path()), "catalog");
        std::fs::rename(copy.path().join("segments"), data.join("segments")).unwrap();
    });
    assert_eq!(server.sql(TOTALS), totals(50));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = tempfile::tempdir().unwrap();
    crate::support::output(
        Command::new(BINARY).args(["sql", "--data-dir"]).arg(data.path()).args(["-c", "CREATE DATABASE d"]),
    );
    let path = data.path().join("catalog.db");
    let mut catalog = std::fs::read(&path).unwrap();
    // The last byte of SQLite's user_version.
    catalog[63] = 99;
    std::fs::write(&path, &catalog).unwrap();
    assert_has(refusal(data.path()), "format");
    assert!(std::fs::read(&path).unwrap() == catalog);
}
