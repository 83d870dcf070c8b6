//! A coordinator, backend processes and MinIO.

mod inserts;
mod routine_load;
mod stream_load;

use std::collections::HashSet;
use std::path::Path;

use crate::interruption::{BIG, HASH_JOIN};
use crate::support::backend::{Backend, SECRET};
use crate::support::caps::{assert_idle_within_a_second, wait_until_busy};
use crate::support::files::{TABLE, TOTALS, csv, parquet, totals};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

/// Small inputs are shared out as large ones would be.
const SMALL: [(&str, &str); 2] =
    [("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "1000"), ("QUAYSIDE_MIN_ROWS_PER_SCANNER", "10")];
const ROWS: i64 = 12_000;

struct Cluster {
    s3: Service,
    /// Of its segments. Its input is beside it.
    folder: String,
    server: Server,
}

impl Cluster {
    fn of(backends: &[Backend], environment: &[(&str, &str)]) -> Self {
        let s3 = Service::up("s3");
        let (folder, storage) = s3.storage();
        let server = Server::on_storage(
            &storage,
            &[&SMALL[..], &[SECRET, ("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true")], environment].concat(),
        );
        backends
            .iter()
            .for_each(|backend| _ = server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", backend.address)));
        s3.put(&format!("private/in-{folder}/all.csv"), csv(0..ROWS));
        server.sql(TABLE);
        Self { s3, folder, server }
    }

    fn submit(&self, label: &str) {
        self.server.sql(&format!(
            "LOAD LABEL {label} (DATA INFILE ('s3://private/in-{}/all.csv') INTO TABLE t) WITH S3 ({})",
            self.folder,
            self.s3.s3_properties()
        ));
    }

    fn field(&self, backend: &Backend, column: &str) -> String {
        self.server.field(
            &format!("SHOW BACKENDS WHERE BePort = {}", backend.address.rsplit(':').next().unwrap()),
            column,
        )
    }

    fn count(&self, backend: &Backend, column: &str) -> u64 {
        self.field(backend, column).parse().unwrap()
    }

    /// The attempts that have files in the store.
    fn attempts(&self) -> HashSet<String> {
        self.s3.segments(&self.folder).iter().map(|name| name.split_once('_').unwrap().0.to_owned()).collect()
    }

    #[track_caller]
    fn assert_loaded_once(&self, label: &str) {
        assert_has(self.server.ended_job(label), &format!("dpp.norm.ALL={ROWS}|"));
        assert_eq!(self.server.sql(TOTALS), totals(ROWS));
        assert_eq!(
            self.server.sql("SELECT total_rows FROM information_schema.load_files WHERE state = 'FINISHED'"),
            ROWS.to_string()
        );
    }
}

/// The paths of a new certificate for 127.0.0.1, and of its key.
fn certify(folder: &Path, name: &str) -> [String; 2] {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    [("pem", made.cert.pem()), ("key", made.signing_key.serialize_pem())].map(|(suffix, text)| {
        let path = folder.join(format!("{name}.{suffix}"));
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    })
}

const TABLES: &str = "
    CREATE TABLE sales (day DATE NOT NULL, id BIGINT, shop INT, note VARCHAR(12) DEFAULT 'none', doc JSON, at DATETIME(3)) DUPLICATE KEY(day)
    AUTO PARTITION BY RANGE (date_trunc(day, 'month')) () DISTRIBUTED BY HASH(id) BUCKETS 3;
    CREATE TABLE latest (k INT, id BIGINT, kept STRING) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 4;
    CREATE TABLE sums (k INT, total BIGINT SUM, last BIGINT REPLACE, seen BITMAP BITMAP_UNION) AGGREGATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 4";

const QUERIES: [&str; 12] = [
    "SELECT date_format(day, '%Y-%m'), count(*), sum(id), min(note), max(at), count(DISTINCT shop) FROM sales GROUP BY 1 ORDER BY 1",
    "SELECT id, doc, json_extract(doc, '$.n'), concat(at, '!'), concat(note, NULL) FROM sales WHERE id % 997 = 0 ORDER BY id",
    "SELECT * FROM latest ORDER BY k",
    "SELECT k, total, last, bitmap_count(seen) FROM sums ORDER BY k",
    "SELECT bitmap_union_count(seen), sum(total) / 7 FROM sums",
    "SELECT l.k % 5, count(*), sum(s.id) FROM sales s JOIN latest l ON s.shop = l.k GROUP BY 1 ORDER BY 1",
    "SELECT count(*), count(b.id) FROM sales a LEFT JOIN sales b ON a.id = b.id + 5000",
    "SELECT count(*) FROM sales WHERE shop NOT IN (SELECT k FROM sums WHERE k % 2 = 0)",
    "SELECT shop, id FROM (SELECT shop, id, row_number() OVER (PARTITION BY shop ORDER BY id DESC) AS n FROM sales) s WHERE n = 2 ORDER BY 1",
    "SELECT k, count(*) FROM (SELECT k FROM latest UNION ALL SELECT shop FROM sales UNION ALL SELECT 1) u GROUP BY k ORDER BY k LIMIT 9",
    "SELECT count(*), sum(id) FROM (SELECT id FROM sales ORDER BY id DESC LIMIT 100 OFFSET 7) s",
    "SELECT count(*), sum(length(name)) FROM S3('uri' = '@/*.parquet', 'format' = 'parquet', KEYS) WHERE id > 4500",
];

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn three_backends_each_take_a_share_and_answer_as_one_process_does() {
    let backends = [(); 3].map(|()| Backend::start());
    let (cluster, alone) = (Cluster::of(&backends, &[]), Server::with(&SMALL));
    let (s3, input) = (&cluster.s3, format!("private/in-{}", cluster.folder));
    (0..6)
        .for_each(|part| s3.put(&format!("{input}/{part}.parquet"), parquet(part * 2000..(part + 1) * 2000)));
    s3.put(&format!("{input}/shop%3D7/marked.csv"), csv(0..ROWS).replace("000\tn", "000x\tn"));
    let filled = |sql: &str| sql.replace('@', &format!("s3://{input}")).replace("KEYS", &s3.s3_properties());
    let files = "FROM S3('uri' = '@/*.parquet', 'format' = 'parquet', KEYS)";
    for server in [&cluster.server, &alone] {
        server.sql(TABLES);
        let job = "(DATA INFILE ('@/shop=*/*') INTO TABLE sales (id, name) COLUMNS FROM PATH AS (shop) \
              SET (shop = shop + id % 300, day = date_add('2030-12-31', INTERVAL -(id DIV 40) DAY), doc = json_object('n', name), \
                   at = cast(from_unixtime(id) AS DATETIME(3))) WHERE id <> 5, \
            DATA INFILE ('@/all.csv') INTO TABLE latest (id, kept) SET (k = id % 500)) WITH S3 (KEYS) PROPERTIES ('max_filter_ratio' = '0.1')";
        assert_has(
            server.load_label("job", &filled(job)),
            "unselected.rows=1; dpp.abnorm.ALL=11; dpp.norm.ALL=23988",
        );
        server.sql(&filled(&format!(
            "INSERT INTO sums SELECT id % 200, id, id, to_bitmap(id % 777) {files} WHERE id >= 1000"
        )));
        server.sql(&filled(&format!("SET enable_unique_key_partial_update = true; INSERT INTO latest (k, id) SELECT id % 100, -id {files}")));
        server.sql("DELETE FROM sales WHERE id % 10 = 9; DELETE FROM latest WHERE k = 3");
        assert_has(
            server.error(&filled(&format!("INSERT INTO latest SELECT name, id, name {files}"))),
            "12000 of 12000 rows",
        );
    }
    let written = backends.each_ref().map(|backend| cluster.count(backend, "RowsWritten"));
    assert!(written.iter().all(|rows| *rows > 3000), "{written:?}");
    backends.iter().for_each(|backend| {
        assert_has(cluster.server.job("job"), &format!("\"{}\":", cluster.field(backend, "BackendId")))
    });

    let tasks = || backends.each_ref().map(|backend| cluster.count(backend, "Tasks"));
    for query in QUERIES.map(filled) {
        let before = tasks();
        assert_eq!(cluster.server.sql(&query), alone.sql(&query), "{query}");
        assert!(
            tasks().iter().zip(before).all(|(after, before)| *after > before),
            "not every backend worked on {query}"
        );
    }
    let rejects =
        "SELECT column_name, raw_row FROM information_schema.load_rejects WHERE label = 'job' ORDER BY 2";
    let overflow = "SELECT sum(id * 9223372036854775807) FROM sales WHERE id = 2";
    assert_eq!(
        (cluster.server.sql(rejects), cluster.server.error(overflow)),
        (alone.sql(rejects), alone.error(overflow))
    );
    let plan = cluster.server.sql(&filled(&format!("EXPLAIN VERBOSE INSERT INTO t SELECT * {files}")));
    assert_has(&plan, "RemoteWriteExec");
    let shown = plan + &cluster.server.sql("SHOW FRONTEND CONFIG") + &cluster.server.log();
    assert!(!shown.contains(s3.get("QS_S3_SECRET_KEY")) && !shown.contains(SECRET.1));
    let server = cluster.server.crash();
    assert_eq!(server.sql(QUERIES[0]), alone.sql(QUERIES[0]));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_killed_in_a_load_leaves_it_to_the_others() {
    let backends = [(); 3].map(|()| Backend::start());
    let (cluster, victim) = (Cluster::of(&backends, &[]), &backends[1]);
    let pause = victim.pause_at("segment-synced");
    cluster.submit("job");
    pause.reached();
    let first = cluster.attempts();
    victim.signal("KILL");
    cluster.assert_loaded_once("job");
    assert_eq!(
        backends.each_ref().map(|backend| cluster.count(backend, "RowsWritten") > 0),
        [true, false, true]
    );
    assert_eq!(cluster.field(victim, "Alive"), "false");
    wait_until("the first attempt's files are swept", || cluster.attempts().is_disjoint(&first));

    backends.iter().for_each(|backend| backend.signal("KILL"));
    cluster.submit("stranded");
    let job = cluster.server.ended_job("stranded");
    ["CANCELLED", "no backend of compute group default is left", "Connection refused"]
        .iter()
        .for_each(|part| assert_has(&job, part));
    // With none alive, a query runs on the coordinator.
    assert_eq!(cluster.server.sql(TOTALS), totals(ROWS));
    let port = victim.address.rsplit(':').next().unwrap();
    let _again = Backend::with(&[("QUAYSIDE_BE_PORT", port)]).unwrap();
    cluster.submit("stranded");
    assert_has(cluster.server.ended_job("stranded"), "FINISHED");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_query_that_loses_a_backend_starts_again_on_the_others() {
    let backends = [(); 3].map(|()| Backend::start());
    let cluster = Cluster::of(&backends, &[]);
    cluster.submit("job");
    cluster.assert_loaded_once("job");
    let session = cluster.server.connect("user=root dbname=d").unwrap();
    // The victims fall silent together, and each is killed once it has been given a task.
    let losing = |victims: &[Backend]| {
        let tasks = Vec::from_iter(victims.iter().map(|victim| cluster.count(victim, "Tasks")));
        victims.iter().for_each(|victim| victim.signal("STOP"));
        std::thread::scope(|scope| {
            let query = scope.spawn(|| cluster.server.try_sql_on(&session, TOTALS));
            for (victim, before) in victims.iter().zip(&tasks) {
                wait_until("it has a task", || cluster.count(victim, "Tasks") > *before);
                victim.signal("KILL");
            }
            query.join().unwrap()
        })
    };
    assert_eq!(losing(&backends[..1]), Ok(totals(ROWS)));
    assert_has(losing(&backends[1..]).unwrap_err(), "lost its last backend");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_query_stops_on_the_backends_and_does_not_outlive_two_of_them() {
    let backends = [(); 3].map(|()| Backend::start());
    let (cluster, pids) = (Cluster::of(&backends, &[]), backends.each_ref().map(Backend::pid));
    cluster.server.sql(BIG);
    let session = cluster.server.connect("user=root dbname=d").unwrap();
    let id = cluster.server.try_sql_on(&session, "SELECT connection_id()").unwrap();
    let run = |meanwhile: &dyn Fn()| {
        std::thread::scope(|scope| {
            let query = scope.spawn(|| cluster.server.try_sql_on(&session, HASH_JOIN));
            wait_until_busy(&pids);
            meanwhile();
            query.join().unwrap().unwrap_err()
        })
    };
    assert_has(run(&|| _ = cluster.server.sql(&format!("KILL QUERY {id}"))), "interrupted");
    pids.iter().for_each(|&pid| assert_idle_within_a_second(pid, HASH_JOIN));

    let lose_two = || {
        let tasks = cluster.count(&backends[1], "Tasks");
        backends[0].signal("KILL");
        wait_until("it starts again", || cluster.count(&backends[1], "Tasks") > tasks);
        wait_until_busy(&pids[1..]);
        backends[1].signal("KILL");
    };
    assert_has(run(&lose_two), "lost a backend twice");
    assert_idle_within_a_second(pids[2], HASH_JOIN);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_that_was_cut_off_cannot_publish_and_its_late_files_are_swept() {
    let backends = [(); 2].map(|()| Backend::start());
    let (cluster, late) = (
        Cluster::of(
            &backends,
            &[
                ("QUAYSIDE_BACKEND_TIMEOUT_SECOND", "4"),
                ("QUAYSIDE_DEFAULT_LOAD_PARALLELISM", "1"),
                ("QUAYSIDE_BACKENDS", "1"),
            ],
        ),
        &backends[0],
    );
    let (before_upload, after_upload) = (late.pause_at("segment-written"), late.pause_at("segment-synced"));
    cluster.submit("job");
    before_upload.reached();
    late.signal("STOP");
    cluster.assert_loaded_once("job");
    wait_until("the first attempt's files are swept", || cluster.attempts().len() == 1);
    let kept = cluster.s3.segments(&cluster.folder);
    drop(before_upload);
    late.signal("CONT");
    after_upload.reached();
    drop(after_upload);
    wait_until("it is back, and its file is gone", || {
        cluster.field(late, "Alive") == "true" && cluster.s3.segments(&cluster.folder) == kept
    });
    cluster.assert_loaded_once("job");
}

#[test]
#[ignore = "needs MinIO and HDFS: run with --include-ignored"]
fn backends_read_hdfs_and_one_that_cannot_reach_the_storage_is_passed_over() {
    // As a proxy, it hangs up on every request.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let isolated =
        Backend::with(&[("http_proxy", &format!("http://{}", proxy.local_addr().unwrap()))]).unwrap();
    std::thread::spawn(move || proxy.incoming().for_each(drop));
    let (backends, hdfs) = ([isolated, Backend::start()], Service::up("hdfs"));
    let cluster = Cluster::of(&backends, &[]);
    hdfs.put(&format!("/{}/all.csv", cluster.folder), csv(0..ROWS));
    cluster.server.load_label(
        "job",
        &format!(
            "(DATA INFILE ('{}/{}/all.csv') INTO TABLE t) WITH HDFS",
            hdfs.get("QS_HDFS_URL"),
            cluster.folder
        ),
    );
    assert_eq!(
        backends
            .each_ref()
            .map(|backend| (cluster.count(backend, "Tasks") > 0, cluster.count(backend, "RowsWritten"))),
        [(true, 0), (true, ROWS as u64)]
    );
    cluster.server.sql(&format!("ALTER SYSTEM DROP BACKEND {}", cluster.field(&backends[0], "BackendId")));
    cluster.assert_loaded_once("job");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn each_process_can_reach_the_segments_with_its_own_identity() {
    let s3 = Service::up("s3");
    let identity = [
        ("AWS_ACCESS_KEY_ID", s3.get("QS_S3_ACCESS_KEY")),
        ("AWS_SECRET_ACCESS_KEY", s3.get("QS_S3_SECRET_KEY")),
    ];
    let willing =
        Backend::with(&[&identity[..], &[("QUAYSIDE_ENABLE_CLOUD_IDENTITY", "true")]].concat()).unwrap();
    let unwilling = Backend::with(&identity).unwrap();
    let without_keys = [
        ("QUAYSIDE_STORAGE_ACCESS_KEY", ""),
        ("QUAYSIDE_STORAGE_SECRET_KEY", ""),
        ("QUAYSIDE_STORAGE_CREDENTIALS_PROVIDER_TYPE", "ENV"),
    ];
    let cluster = Cluster::of(std::slice::from_ref(&willing), &[&identity[..], &without_keys].concat());
    cluster.submit("job");
    cluster.assert_loaded_once("job");
    assert_eq!(cluster.count(&willing, "RowsWritten"), ROWS as u64);
    cluster.server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", unwilling.address));
    cluster.submit("refused");
    assert_has(cluster.server.ended_job("refused"), "enable_cloud_identity");
    // Users do not get the identity along with it.
    let borrowed = format!(
        "SELECT * FROM S3('uri' = 's3://private/x', 's3.endpoint' = '{}', 's3.credentials_provider_type' = 'ENV')",
        s3.get("QS_S3_ENDPOINT")
    );
    assert_has(cluster.server.error(&borrowed), "enable_cloud_identity");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn compute_groups_keep_their_backends_apart() {
    let (plain, etl) = (Backend::start(), Backend::start());
    let cluster = Cluster::of(std::slice::from_ref(&plain), &[]);
    let add =
        format!("ALTER SYSTEM ADD BACKEND '{}' PROPERTIES ('tag.compute_group_name' = 'etl')", etl.address);
    cluster.server.sql(&format!("{add}; CREATE USER u; USE d@etl"));
    assert_has(cluster.server.error(&add), "already exists");
    assert_has(
        cluster.server.try_sql_on(&cluster.server.connect("user=u").unwrap(), &add).unwrap_err(),
        "ADMIN_PRIV",
    );
    assert_has(cluster.server.sql("SHOW COMPUTE GROUPS"), "etl|true|1");
    cluster.submit("job");
    cluster.assert_loaded_once("job");
    assert_eq!((cluster.count(&plain, "Tasks"), cluster.count(&etl, "RowsWritten")), (0, ROWS as u64));
    cluster.server.sql(&format!(
        "INSERT INTO t VALUES (-1, 'here'); USE d@default; ALTER SYSTEM DROP BACKEND '{}'",
        etl.address
    ));
    assert_has(cluster.server.error("USE d@etl"), "Unknown compute group");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn plans_need_the_secret_and_beyond_loopback_tls() {
    let stranger = Backend::with(&[(SECRET.0, "some other cluster's secret")]).unwrap();
    let cluster = Cluster::of(std::slice::from_ref(&stranger), &[]);
    assert_has(cluster.field(&stranger, "ErrMsg"), "another cluster_secret");
    // This address is not loopback, though it would lead back here.
    assert_has(
        cluster.server.error(&format!(
            "ALTER SYSTEM ADD BACKEND '{}'",
            stranger.address.replace("127.0.0.1", "0.0.0.0")
        )),
        "needs TLS",
    );
    assert_has(
        Backend::with(&[("QUAYSIDE_BIND_ADDRESS", "0.0.0.0")]).err().unwrap(),
        "needs tls_certificate",
    );
    assert_has(Backend::with(&[(SECRET.0, "short")]).err().unwrap(), "at least 16");

    let folder = tempfile::tempdir().unwrap();
    let (ours, theirs) = (certify(folder.path(), "ours"), certify(folder.path(), "theirs"));
    let trust = ("QUAYSIDE_CLUSTER_TLS_CA", ours[0].as_str());
    let backends = [&ours, &ours, &theirs].map(|[chain, key]| {
        Backend::with(&[trust, ("QUAYSIDE_TLS_CERTIFICATE", chain), ("QUAYSIDE_TLS_KEY", key)]).unwrap()
    });
    let cluster = Cluster::of(&backends, &[trust]);
    assert_has(cluster.field(&backends[2], "ErrMsg"), "certificate");
    cluster.submit("job");
    cluster.assert_loaded_once("job");
    // This shuffles between the backends.
    assert_eq!(
        cluster.server.sql("SELECT count(*) FROM (SELECT name FROM t GROUP BY name) names"),
        ROWS.to_string()
    );
    assert_eq!(backends.each_ref().map(|backend| cluster.count(backend, "Tasks") > 0), [true, true, false]);
}
