//! Backups in MinIO, and `quayside restore`.

use std::path::Path;

use super::{objects, run};
use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{ROOT, Request, assert_loaded};
use crate::support::services::Service;
use crate::support::{Server, assert_has};

/// A new folder for backups.
struct Backups {
    s3: Service,
    folder: String,
}

impl Backups {
    fn new() -> Self {
        Self { s3: Service::up("s3"), folder: format!("backups-{:016x}", rand::random::<u64>()) }
    }

    fn statement(&self, verb: &str, name: &str) -> String {
        format!("{verb} 's3://private/{}/{name}' PROPERTIES ({})", self.folder, self.s3.s3_properties())
    }

    /// The numbers of segments that were sent, and that were there.
    fn make(&self, server: &Server, name: &str) -> [u64; 2] {
        let row = numbers(&server.sql(&self.statement("BACKUP TO", name)));
        assert_eq!([row[0] > 0, row[2] > 0], [row[1] > 0, row[3] > 0]);
        [row[0], row[2]]
    }

    /// Sends a statement, and does not wait for it.
    fn start(&self, server: &Server, verb: &str, name: &str) -> Request {
        let body = serde_json::json!({"stmt": self.statement(verb, name)}).to_string();
        Request::new(server.http_port, "POST /api/query/internal/d", &[ROOT, "Transfer-Encoding: chunked"])
            .chunk(body)
            .chunk("")
    }

    /// Each one's name and state.
    fn list(&self, server: &Server) -> Vec<String> {
        let rows = server.sql(&self.statement("SHOW BACKUPS FROM", ""));
        rows.lines().map(|row| Vec::from_iter(row.split('|').take(2)).join(" ")).collect()
    }

    fn files(&self, suffix: &str) -> Vec<String> {
        let keys = objects(&self.s3, &format!("{}/", self.folder)).into_iter().map(|(key, _)| key);
        keys.filter(|key| key.ends_with(suffix)).collect()
    }

    fn restore(&self, name: &str, data: &Path, storage: &[(&str, String)]) -> String {
        let keys = [
            ("QUAYSIDE_BACKUP_ENDPOINT", "QS_S3_ENDPOINT"),
            ("QUAYSIDE_BACKUP_ACCESS_KEY", "QS_S3_ACCESS_KEY"),
            ("QUAYSIDE_BACKUP_SECRET_KEY", "QS_S3_SECRET_KEY"),
        ];
        let keys = keys.map(|(variable, export)| (variable, self.s3.get(export).to_owned()));
        run(
            &["restore", &format!("s3://private/{}/{name}", self.folder)],
            data,
            &[&keys[..], storage].concat(),
        )
    }

    #[track_caller]
    fn assert_restores(&self, name: &str, storage: &[(&str, String)], rows: i64) {
        let data = tempfile::tempdir().unwrap();
        assert_has(self.restore(name, data.path(), storage), "Restored");
        assert_eq!(data.path().join("segments").read_dir().unwrap().count() == 0, !storage.is_empty());
        assert_has(
            run(&["sql", "-d", "d", "-c", TOTALS], data.path(), storage),
            &totals(rows).replace('|', "\t"),
        );
    }
}

fn numbers(row: &str) -> Vec<u64> {
    row.split('|').map(|number| number.parse().unwrap()).collect()
}

/// A segment for each hundred ids.
fn load(server: &Server, hundreds: std::ops::Range<i64>) {
    hundreds.for_each(|part| assert_loaded(&server.load("t", &[], csv(part * 100..part * 100 + 100)), 100));
}

/// With two segments, and pause points.
fn loaded_server() -> Server {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    load(&server, 0..2);
    server
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_later_backup_sends_only_what_is_new_and_a_drop_frees_only_what_is_unshared() {
    let (backups, server) = (Backups::new(), loaded_server());
    assert_eq!(backups.make(&server, "monday"), [2, 0]);
    load(&server, 2..3);
    assert_eq!(backups.make(&server, "tuesday"), [1, 2]);
    assert_has(server.error(&backups.statement("BACKUP TO", "monday")), "exists already");
    server.sql("TRUNCATE TABLE t FORCE");
    load(&server, 0..1);
    assert_eq!(backups.make(&server, "friday"), [1, 0]);
    assert_eq!(backups.list(&server), ["monday FINISHED", "tuesday FINISHED", "friday FINISHED"]);
    backups.assert_restores("monday", &[], 200);

    let shown = format!("{} WHERE Name = 'monday'", backups.statement("SHOW BACKUPS FROM", ""));
    let unshared = server.field(&shown, "UnsharedBytes");
    assert_eq!(server.sql(&backups.statement("DROP BACKUP", "monday")), format!("1|{unshared}"));
    assert_has(server.error(&backups.statement("DROP BACKUP", "monday")), "there is no backup monday");
    backups.assert_restores("tuesday", &[], 300);
    assert_eq!(numbers(&server.sql(&backups.statement("DROP BACKUP", "tuesday")))[0], 4);
    backups.assert_restores("friday", &[], 100);
    server.sql(&backups.statement("DROP BACKUP", "friday"));
    assert_eq!(backups.files(""), [""; 0]);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_server_on_s3_is_backed_up_apart_from_its_folder_and_restored_into_an_empty_one() {
    let backups = Backups::new();
    let ((folder, storage), (other_folder, other)) = (backups.s3.storage(), backups.s3.storage());
    let server = Server::on_storage(&storage, &[("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")]);
    server.sql(TABLE);
    load(&server, 0..2);
    for uri in [format!("s3://private/{folder}"), format!("s3a://private/{folder}/backups/monday")] {
        let statement = format!("BACKUP TO '{uri}' PROPERTIES ({})", backups.s3.s3_properties());
        assert_has(server.error(&statement), "the folder of storage_uri");
    }
    assert_eq!(backups.make(&server, "monday"), [2, 0]);
    let data = tempfile::tempdir().unwrap();
    assert_has(backups.restore("monday", data.path(), &storage), "empty folder");
    assert_eq!((server.sql(TOTALS), backups.s3.segments(&folder).len()), (totals(200), 2));
    backups.assert_restores("monday", &other, 200);
    assert_eq!(backups.s3.segments(&other_folder).len(), 2);
    backups.assert_restores("monday", &[], 200);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backup_that_is_cut_off_or_outrun_never_appears() {
    let (backups, server, data) = (Backups::new(), loaded_server(), tempfile::tempdir().unwrap());
    let (pause, _lost) = (server.pause_at("backup-sent"), backups.start(&server, "BACKUP TO", "monday"));
    pause.reached();
    let server = server.crash();
    drop(pause);
    assert_eq!(backups.list(&server), ["monday INCOMPLETE"]);
    assert_has(backups.restore("monday", data.path(), &[]), "there is no backup monday");
    assert_eq!(backups.make(&server, "monday"), [0, 2]);
    assert_eq!((backups.list(&server), backups.files(".db").len()), (vec!["monday FINISHED".to_owned()], 1));

    let (pause, slow) = (server.pause_at("backup-begun"), backups.start(&server, "BACKUP TO", "tuesday"));
    pause.reached();
    load(&server, 2..3);
    assert_eq!(backups.make(&server, "tuesday"), [1, 2]);
    drop(pause);
    assert_has(slow.reply(), "exists already");
    backups.assert_restores("tuesday", &[], 300);

    let (pause, dropped) = (server.pause_at("backup-sent"), backups.start(&server, "BACKUP TO", "friday"));
    pause.reached();
    server.sql(&backups.statement("DROP BACKUP", "friday"));
    drop(pause);
    assert_has(dropped.reply(), "dropped while it was being made");
    assert_eq!(backups.list(&server), ["monday FINISHED", "tuesday FINISHED"]);
    assert_eq!(backups.files(".db").len(), 2);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_drop_never_takes_the_segments_of_a_backup_that_runs_beside_it() {
    let (backups, server) = (Backups::new(), loaded_server());
    backups.make(&server, "a");
    for (point, old, new) in [("backup-planned", "a", "b"), ("backup-begun", "b", "c")] {
        let (pause, running) = (server.pause_at(point), backups.start(&server, "BACKUP TO", new));
        pause.reached();
        server.sql(&backups.statement("DROP BACKUP", old));
        drop(pause);
        assert_has(running.reply(), "SegmentsSent");
        backups.assert_restores(new, &[], 200);
    }
    let (pause, dropping) = (server.pause_at("backup-sweep"), backups.start(&server, "DROP BACKUP", "c"));
    pause.reached();
    assert_eq!(backups.make(&server, "d"), [2, 0]);
    drop(pause);
    assert_has(dropping.reply(), "BytesFreed");
    backups.assert_restores("d", &[], 200);
    assert_eq!(backups.files(".parquet").len(), 2);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_restore_finds_damage_and_overwrites_nothing() {
    let (backups, server, data) = (Backups::new(), loaded_server(), tempfile::tempdir().unwrap());
    backups.make(&server, "monday");
    assert_has(backups.restore("monday", &server.data(), &[]), "is not empty");
    let spoil = |key: &str| {
        let (_, bytes) = objects(&backups.s3, key).remove(0);
        backups.s3.put(&format!("private/{key}"), vec![b'x'; bytes as usize]);
    };
    let segment = backups.files(".parquet").remove(0);
    let name = segment.rsplit('_').next().unwrap();
    spoil(&segment);
    assert_has(
        backups.restore("monday", &data.path().join("spoilt"), &[]),
        &format!("segment {name} is damaged"),
    );

    // A restore that fails leaves the directory and the folder fit for the next.
    let (data, (folder, storage)) = (data.path().join("data"), backups.s3.storage());
    backups.s3.request(&format!("private/{segment}"), &["-X", "DELETE"]);
    assert_has(backups.restore("monday", &data, &storage), name);
    assert_eq!(objects(&backups.s3, &folder), []);
    spoil(&backups.files(".db")[0]);
    assert_has(backups.restore("monday", &data, &[]), "the catalog of backup monday is damaged");
    assert_eq!(backups.make(&server, "tuesday"), [1, 1]);
    assert_has(backups.restore("tuesday", &data, &storage), "Restored");

    backups.make(&server, "friday");
    spoil(backups.files("").iter().find(|key| key.contains("manifests/tuesday")).unwrap());
    assert_has(backups.list(&server).join(","), "tuesday UNREADABLE");
    assert_has(
        server.error(&backups.statement("DROP BACKUP", "monday")),
        "manifest of backup tuesday is damaged",
    );
    server.sql(&backups.statement("DROP BACKUP", "tuesday"));
    backups.assert_restores("friday", &[], 200);
    assert_eq!(backups.files(".db").len(), 1);
}

#[test]
fn the_statements_need_an_administrator_and_keep_their_secrets() {
    let server = Server::start();
    server.sql("CREATE USER u");
    let user = server.connect("user=u").unwrap();
    // It accepts connections and never answers, which keeps a statement running.
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", store.local_addr().unwrap());
    let keys = format!(
        "'s3.endpoint' = '{endpoint}', 's3.access_key' = 'made-up-id', 's3.secret_key' = 'made-up-key'"
    );
    let statement = |verb: &str, uri: &str, more: &str| format!("{verb} '{uri}' PROPERTIES ({keys}{more})");
    for verb in ["BACKUP TO", "DROP BACKUP", "SHOW BACKUPS FROM"] {
        assert_has(server.try_sql_on(&user, &statement(verb, "s3://b/f/a", "")).unwrap_err(), "ADMIN_PRIV");
        assert_has(server.error(&statement(verb, "s3://b/f/a", ", 'colour' = 'red'")), "colour");
        let with_password = statement(verb, "s3://id:made-up@b/f/a", "");
        assert!(!server.error(&with_password).contains("made-up"));
        assert!(!quayside_sql::redact(&with_password).unwrap().contains("made-up"));
    }
    assert_has(server.error(&statement("BACKUP TO", "s3://b", "")), "must end in the backup's name");
    assert_has(server.error(&statement("BACKUP TO", "s3://b/a.b", "")), "name must be");
    assert_has(server.error("DROP BACKUP 'monday'"), "takes a URI");

    let client = server.connect("user=root").unwrap();
    std::thread::scope(|scope| {
        let running = scope.spawn(|| server.try_sql_on(&client, &statement("BACKUP TO", "s3://b/f/a", "")));
        crate::support::wait_until("it is listed", || server.sql("SHOW PROCESSLIST").contains(&endpoint));
        assert!(!server.sql("SHOW PROCESSLIST").contains("made-up"));
        drop(store);
        assert!(!running.join().unwrap().unwrap_err().contains("made-up"));
    });
}
