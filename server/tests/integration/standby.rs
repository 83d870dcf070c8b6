//! Two coordinators on one folder of MinIO. The history checker puts them under random faults.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::stored_data::{FIXTURES, FOR_EVER, assert_whole, copy};
use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{ROOT, Request, assert_loaded};
use crate::support::memory_store::MemoryStore;
use crate::support::services::Service;
use crate::support::{BINARY, Server, assert_has, output, wait_until};

pub(crate) const STANDBY: (&str, &str) = ("QUAYSIDE_STANDBY", "true");

fn serve(data: &Path, storage: &[(&str, String)]) -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().envs(storage.iter().cloned()).stderr(Stdio::piped());
    command.args("serve --pg-port 0 --mysql-port 0 --http-port 0 --data-dir".split(' ')).arg(data);
    command
}

fn refusal(command: &mut Command) -> String {
    let ran = command.output().unwrap();
    assert!(!ran.status.success());
    String::from_utf8(ran.stderr).unwrap()
}

pub(crate) fn signal(pid: u32, name: &str) {
    output(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]));
}

fn in_memory(store: &MemoryStore) -> [(&'static str, String); 4] {
    let storage = [
        ("QUAYSIDE_STORAGE_URI", "s3://b/folder"),
        ("QUAYSIDE_STORAGE_ENDPOINT", &store.endpoint),
        ("QUAYSIDE_STORAGE_ACCESS_KEY", "id"),
        ("QUAYSIDE_STORAGE_SECRET_KEY", "key"),
    ];
    storage.map(|(name, value)| (name, value.to_owned()))
}

fn health(port: u16) -> (u16, String) {
    Request::new(port, "GET /api/health", &[]).response()
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_standby_has_all_that_a_lost_leader_acknowledged_and_the_leader_then_stands_by() {
    let s3 = Service::up("s3");
    let (folder, storage) = s3.storage();
    let leader = Server::on_storage(&storage, &[]);
    leader.sql(&format!("{TABLE} PROPERTIES ('group_commit_interval_ms' = '3600000')"));
    leader.sql("CREATE USER reader IDENTIFIED BY 'pw'; GRANT SELECT_PRIV ON d.* TO reader");
    assert_loaded(&leader.load("t", &["label: first"], csv(0..10)), 10);
    assert_loaded(&leader.load("t", &["two_phase_commit: true", "label: prepared"], csv(10..20)), 10);
    assert_loaded(&leader.load("t", &["group_commit: async_mode"], csv(20..30)), 10);
    let unfinished = Request::load(leader.http_port, "t", &["label: late"]).chunk(csv(90..95));

    signal(leader.pid(), "STOP");
    let standby = Server::on_storage(&storage, &[STANDBY]);
    assert_eq!(standby.load("t", &["label: first"], csv(0..10))["Status"], "Label Already Exists");
    let commit = [ROOT, "label: prepared", "txn_operation: commit"];
    assert_eq!(standby.call("PUT /api/d/_stream_load_2pc", &commit, "")["status"], "Success");
    assert_loaded(&standby.load("t", &["label: late"], csv(30..40)), 10);
    let reader = standby.connect("user=reader password=pw dbname=d").unwrap();
    assert_eq!(standby.try_sql_on(&reader, TOTALS).unwrap(), totals(40));

    let (segments, unfinished) = (s3.segments(&folder), unfinished.chunk(""));
    signal(leader.pid(), "CONT");
    assert!(leader.try_sql(TOTALS).is_err(), "it would have missed the standby's rows");
    assert_has(&unfinished.reply()["Message"], "another coordinator has taken over");
    wait_until("the old leader stands by", || leader.log().contains("standing by"));
    assert_has(leader.log(), "can neither commit nor delete");
    assert!(segments.iter().all(|name| s3.segments(&folder).contains(name)));
    assert_eq!(standby.sql(TOTALS), totals(40));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_clean_stop_hands_over_and_only_the_leader_is_healthy() {
    let (s3, data) = (Service::up("s3"), tempfile::tempdir().unwrap());
    let (_, storage) = s3.storage();
    let mut standby = serve(data.path(), &storage).arg("--standby").spawn().unwrap();
    let mut lines = BufReader::new(standby.stderr.take().unwrap()).lines().map_while(Result::ok);
    let port: u16 = lines.next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    wait_until("it finds the folder empty", || health(port).1.contains("has no catalog yet"));

    let leader = Server::on_storage(&storage, &[]);
    leader.sql(&format!("{TABLE}; INSERT INTO t VALUES (0, 'n0')"));
    wait_until("it follows", || health(port).1.contains("has followed the log"));
    assert_eq!((health(leader.http_port).0, health(port).0), (200, 503));
    let other = tempfile::tempdir().unwrap();
    assert_has(refusal(&mut serve(other.path(), &storage)), "holds files of another data directory");
    assert_has(refusal(serve(other.path(), &[]).arg("--standby")), "a standby needs storage_uri");

    leader.terminate();
    assert_has(lines.next().unwrap(), "ready on");
    assert_eq!(health(port).0, 200);
    assert_loaded(&Request::load(port, "t", &[]).chunk(csv(1..5)).finish(), 4);
    let leader = leader.crash_and(|old| {
        assert_has(refusal(&mut serve(&old, &storage)), "another coordinator leads");
        signal(standby.id(), "TERM");
        assert!(standby.wait().unwrap().success());
    });
    assert_eq!(leader.sql(TOTALS), totals(5));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_directory_of_format_4_on_s3_moves_its_catalog_up() {
    let s3 = Service::up("s3");
    let ((_, first), (folder, storage)) = (s3.storage(), s3.storage());
    let (data, fixture) = (tempfile::tempdir().unwrap(), Path::new(FIXTURES).join("format-4"));
    copy(&fixture, data.path());
    assert_has(refusal(serve(data.path(), &first).arg("--standby")), "it has a catalog of its own");

    // This is how that release left a directory whose segments it had moved.
    for file in data.path().join("segments").read_dir().unwrap().map(Result::unwrap) {
        s3.put(&format!("private/{folder}/{}", file.file_name().display()), fs::read(file.path()).unwrap());
        fs::remove_file(file.path()).unwrap();
    }
    s3.put(&format!("private/{folder}/OWNER-token"), "");
    fs::write(data.path().join("STORAGE"), format!("token\ns3://private/{folder}/\n")).unwrap();
    let mut sql = Command::new(BINARY);
    sql.env_clear().envs(storage.iter().cloned()).envs(FOR_EVER);
    output(sql.args(["sql", "-c", "SELECT 1", "--data-dir"]).arg(data.path()));

    drop(data);
    assert_whole(&Server::on_storage(&storage, &[&FOR_EVER[..], &[STANDBY]].concat()));
}

#[test]
fn a_store_without_conditional_puts_is_refused_and_nothing_changes() {
    let (store, data) = (MemoryStore::start(), tempfile::tempdir().unwrap());
    store.state().ignores_conditions = true;
    let fixture = Path::new(FIXTURES).join("format-4");
    copy(&fixture, data.path());
    let storage = in_memory(&store);
    assert_has(refusal(&mut serve(data.path(), &storage)), "ignores conditional puts");
    assert!(store.state().objects.is_empty());
    assert!(
        fs::read(data.path().join("catalog.db")).unwrap() == fs::read(fixture.join("catalog.db")).unwrap()
    );
}

#[test]
fn a_scheduled_run_outlasts_an_outage_of_the_store() {
    let store = MemoryStore::start();
    let server = Server::on_storage(&in_memory(&store), &[]);
    server.sql(TABLE);
    store.state().refuses_segments = true;
    server.sql("CREATE JOB once ON SCHEDULE AT CURRENT_TIMESTAMP DO INSERT INTO t VALUES (0, 'n0')");
    wait_until("a try fails", || server.log().contains("a load failed"));
    store.state().refuses_segments = false;
    wait_until("it has run", || server.sql("SELECT Status FROM jobs('type' = 'insert')") == "FINISHED");
    assert_eq!(server.sql(TOTALS), totals(1));
}
