//! The logical and physical plan of each way of loading, as the server logs it.
//!
//! `QUAYSIDE_REWRITE=1` writes the files in `tests/plans` anew.

use std::path::Path;

use serde_json::Value;

use crate::support::backend::{Backend, SECRET};
use crate::support::files::{TABLE, csv, parquet};
use crate::support::http::{ROOT, assert_loaded};
use crate::support::kafka::Kafka;
use crate::support::services::Service;
use crate::support::{Server, wait_until};

const SETTINGS: [(&str, &str); 3] =
    [("QUAYSIDE_LOG_LEVEL", "debug"), ("QUAYSIDE_LOG_FORMAT", "json"), ("QUAYSIDE_BACKENDS", "2")];

struct Recorder<'a> {
    server: &'a Server,
    seen: usize,
    text: String,
}

impl Recorder<'_> {
    fn plans(&self) -> Vec<String> {
        let log = self.server.log();
        let entries = serde_json::Deserializer::from_str(&log).into_iter::<Value>();
        entries.filter_map(|entry| Some(entry.unwrap()["plan"].as_str()?.to_owned())).collect()
    }

    /// Takes the plan of the one load that has been started since the last call.
    fn record(&mut self, method: &str) {
        wait_until(&format!("{method} has a plan"), || self.plans().len() > self.seen);
        self.text += &format!("== {method}\n{}\n", self.plans()[self.seen]);
        self.seen += 1;
    }

    fn statement(&mut self, method: &str, sql: &str) {
        self.server.sql(sql);
        self.record(method);
    }

    /// The methods that read files. `function` calls a table function on `a.parquet`, and `storage` follows WITH.
    fn file_methods(&mut self, function: &str, csv_path: &str, storage: &str) {
        let files = format!(
            "(DATA INFILE ('{csv_path}') INTO TABLE t (id, raw) SET (name = upper(raw)) WHERE id > 1) WITH {storage}"
        );
        self.statement(
            "INSERT from a table function",
            &format!("INSERT INTO t SELECT id + 1, name FROM {function} WHERE id > 1"),
        );
        self.statement("CREATE TABLE AS", &format!("CREATE TABLE made AS SELECT name, id FROM {function}"));
        self.server.load_label("job", &files);
        self.record("LOAD LABEL");
        self.statement(
            "File job",
            &format!("CREATE FILE LOAD watch {files} PROPERTIES ('poll_interval' = '1')"),
        );
    }

    /// The methods whose rows come through the coordinator.
    fn other_methods(&mut self) {
        let server = self.server;
        server.sql(
            "CREATE TABLE u (id BIGINT, name VARCHAR(2)) UNIQUE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1",
        );
        self.statement("INSERT VALUES", "INSERT INTO u VALUES (1, 'a'), (2, 'b')");
        self.statement("INSERT from a table", "INSERT INTO t SELECT * FROM u");
        self.statement("UPDATE", "UPDATE u SET name = 'c' WHERE id < 2");
        self.statement("UPDATE of one key", "UPDATE u SET name = 'c' WHERE id = 1");
        assert_loaded(&server.load("t", &["group_commit: async_mode"], csv(0..3)), 3);
        self.record("Group Commit");
        server.call("POST /api/d/_multi_start?label=multi", &[ROOT], "");
        server.call("PUT /api/d/t/_load?label=multi&sub_label=a", &[ROOT], csv(0..3));
        self.record("Multi Load");
        server.runtime.block_on(async {
            let mut rows = std::pin::pin!(server.client.copy_in("COPY t FROM STDIN").await.unwrap());
            futures::SinkExt::send(&mut rows, bytes::Bytes::from(csv(0..3))).await.unwrap();
            assert_eq!(rows.finish().await.unwrap(), 3);
        });
        self.record("COPY");
        assert_loaded(&server.load("u", &["label: partly", "max_filter_ratio: 0.5"], "3\td\n4\tlong\n"), 1);
        self.record("Stream Load");
        self.statement(
            "REPLAY LOAD",
            "ALTER TABLE u MODIFY COLUMN name VARCHAR(9); REPLAY LOAD partly WITH LABEL rest",
        );
        let insert = "sql: INSERT INTO d.t SELECT c1, c2 FROM http_stream('format' = 'csv') WHERE c1 <> '0'";
        assert_loaded(&server.call("PUT /api/_http_stream", &[ROOT, insert], csv(0..3)), 2);
        self.record("_http_stream");
        let kafka = Kafka::mock(1);
        kafka.send(0, ["1\ta"]);
        self.statement("Routine Load", &format!("CREATE ROUTINE LOAD topic ON t {}", kafka.whole_topic()));
    }

    fn compare(text: &str, name: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/plans").join(name);
        if std::env::var_os("QUAYSIDE_REWRITE").is_some() {
            std::fs::write(&path, text).unwrap();
        }
        assert!(text == std::fs::read_to_string(path).unwrap(), "the plans are now:\n{text}");
    }
}

#[test]
fn in_one_process() {
    let server = Server::with(&SETTINGS);
    server.sql(TABLE);
    server.write_file("a.parquet", parquet(0..10));
    server.write_file("a.csv", csv(0..10));
    let mut recorder = Recorder { server: &server, seen: 0, text: String::new() };
    recorder.file_methods("LOCAL('file_path' = 'a.parquet', 'format' = 'parquet')", "a.csv", "LOCAL");
    recorder.other_methods();
    Recorder::compare(&recorder.text, "local.txt");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn over_backends() {
    let (s3, backends) = (Service::up("s3"), [Backend::start(), Backend::start()]);
    let (folder, storage) = s3.storage();
    let server = Server::on_storage(&storage, &[&SETTINGS[..], &[SECRET]].concat());
    for backend in &backends {
        server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", backend.address));
    }
    server.sql(TABLE);
    let (input, keys) = (format!("private/in-{folder}"), s3.s3_properties());
    s3.put(&format!("{input}/a.parquet"), parquet(0..10));
    s3.put(&format!("{input}/a.csv"), csv(0..10));
    let mut recorder = Recorder { server: &server, seen: 0, text: String::new() };
    let function = format!("S3('uri' = 's3://{input}/a.parquet', 'format' = 'parquet', {keys})");
    recorder.file_methods(&function, &format!("s3://{input}/a.csv"), &format!("S3 ({keys})"));
    recorder.other_methods();
    assert!(!server.log().contains(s3.get("QS_S3_SECRET_KEY")));
    Recorder::compare(&recorder.text.replace(&folder, "FOLDER"), "backends.txt");
}
