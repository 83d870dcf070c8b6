//! Compaction by backend processes, with segments in MinIO.

use serde_json::Value;

use crate::support::backend::{Backend, SECRET};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

const ON_REQUEST: (&str, &str) = ("QUAYSIDE_DISABLE_AUTO_COMPACTION", "true");
const IN_THE_BACKGROUND: &str = "ADMIN SET FRONTEND CONFIG ('disable_auto_compaction' = 'false')";
const SUMS: &str = "CREATE TABLE t (k INT, n BIGINT SUM) AGGREGATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1";
const COMPACT: &str = "ADMIN COMPACT TABLE t";

/// A coordinator that compacts only when told to.
struct Coordinator {
    s3: Service,
    folder: String,
    server: Server,
}

impl Coordinator {
    fn with(environment: &[(&str, &str)]) -> Self {
        let s3 = Service::up("s3");
        let (folder, storage) = s3.storage();
        let server = Server::on_storage(&storage, &[&[SECRET, ON_REQUEST], environment].concat());
        Self { s3, folder, server }
    }

    /// With [`SUMS`], loaded twice.
    fn with_sums(environment: &[(&str, &str)]) -> Self {
        let coordinator = Self::with(environment);
        coordinator.server.sql(SUMS);
        coordinator.load_sums(2);
        coordinator
    }

    fn load_sums(&self, times: usize) {
        for _ in 0..times {
            self.server.sql("INSERT INTO t VALUES (1, 1), (2, 10)");
        }
    }

    fn add(&self, backend: Backend, group: &str) -> Backend {
        self.server.sql(&format!(
            "ALTER SYSTEM ADD BACKEND '{}' PROPERTIES ('tag.compute_group_name' = '{group}')",
            backend.address
        ));
        backend
    }

    fn new_backend(&self) -> Backend {
        self.add(Backend::start(), "default")
    }

    fn shown(&self, backend: &Backend, column: &str) -> String {
        let (_, port) = backend.address.rsplit_once(':').unwrap();
        self.server.field(&format!("SHOW BACKENDS WHERE BePort = {port}"), column)
    }

    fn tasks(&self, backend: &Backend) -> u64 {
        self.shown(backend, "Tasks").parse().unwrap()
    }

    fn segments(&self) -> Vec<String> {
        self.s3.segments(&self.folder)
    }

    fn rowsets(&self) -> usize {
        self.server.field("SHOW TABLETS FROM t", "VersionCount").parse().unwrap()
    }

    /// Checks the rows of [`SUMS`], and returns the name of its segment once the bucket has no other.
    #[track_caller]
    fn merged_sums(&self, loads: usize) -> String {
        assert_eq!(self.rowsets(), 1);
        wait_until("one segment is left", || self.segments().len() == 1);
        assert_eq!(self.server.sql("SELECT n FROM t ORDER BY k"), format!("{loads}\n{}", 10 * loads));
        self.segments().remove(0)
    }

    /// Runs `meanwhile` after `backend` has merged the rows of `t`, and before it reports.
    fn compact_around(&self, backend: &Backend, meanwhile: impl FnOnce()) -> Value {
        let pause = backend.pause_at("compaction-merged");
        let compaction = self.server.send(COMPACT);
        pause.reached();
        meanwhile();
        drop(pause);
        serde_json::from_str(&compaction.response().1).unwrap()
    }
}

fn is_by_a_backend(segment: &str) -> bool {
    segment.starts_with("attempt-")
}

#[track_caller]
fn assert_succeeds(statement: Request) {
    let reply = statement.reply();
    assert_eq!(reply["code"], 0, "{reply}");
}

/// Each type, with a value of it for the number `n`.
const TYPES: [(&str, &str); 24] = [
    ("BOOLEAN", "n % 2 = 0"),
    ("TINYINT", "n % 100"),
    ("SMALLINT", "n % 30000"),
    ("INT", "-n"),
    ("BIGINT", "n * 1000000007"),
    ("LARGEINT", "concat(n, '000000000000000000000001')"),
    ("FLOAT", "n / 4"),
    ("DOUBLE", "n / 7"),
    ("DECIMAL(12, 2)", "concat(n, '.25')"),
    ("DECIMAL(60, 10)", "concat(n, repeat('9', 40), '.5')"),
    ("DATE", "date_add('2001-01-01', INTERVAL n DAY)"),
    ("DATETIME(6)", "concat(from_unixtime(n * 999), '.000123')"),
    ("TIMESTAMPTZ(3)", "concat(from_unixtime(n * 999), '+02:00')"),
    ("TIME", "concat(n % 800, ':01:02')"),
    ("IPV4", "concat('10.0.0.', n % 256)"),
    ("IPV6", "concat('fd00::', n % 9999)"),
    ("VARBINARY", "concat('b', n)"),
    ("CHAR(8)", "concat('é', n)"),
    ("STRING", "repeat('ab', n % 9)"),
    ("ARRAY<INT>", "concat('[', n, ', null]')"),
    ("MAP<STRING, INT>", "concat('{\"a\": ', n, '}')"),
    ("STRUCT<a:INT, b:STRING>", "concat('{\"a\": ', n, ', \"b\": \"x\"}')"),
    ("JSON", "concat('{\"a\": [', n, ']}')"),
    ("VARIANT", "concat('{\"a\": ', n, ', \"b\": {\"c\": \"x\"}}')"),
];

/// The columns that only fold, each with its value and a way to read it.
const FOLDED: [(&str, &str, &str); 7] = [
    ("total BIGINT SUM", "n", "total"),
    ("low INT MIN", "n", "low"),
    ("high VARCHAR(9) MAX", "concat('h', n)", "high"),
    ("known INT REPLACE_IF_NOT_NULL", "nullif(n % 3, 0)", "known"),
    ("seen BITMAP BITMAP_UNION", "to_bitmap(n)", "bitmap_to_string(seen)"),
    ("users HLL HLL_UNION", "hll_hash(n)", "hll_cardinality(users)"),
    ("spread QUANTILE_STATE QUANTILE_UNION", "to_quantile_state(n, 2048)", "quantile_percent(spread, 0.5)"),
];

/// Fills the table `name` with overlapping loads, deletes and a new column. Returns the query for its rows.
fn fill(server: &Server, name: &str, model: &str, properties: &str) -> String {
    let (folded, fold) = if model == "AGGREGATE" { (&FOLDED[..], " REPLACE") } else { (&[][..], "") };
    let (mut columns, mut values, mut read) = (String::new(), String::new(), String::new());
    for (index, (kind, value)) in TYPES.iter().enumerate() {
        columns += &format!(", c{index} {kind}{fold}");
        values += &format!(", CAST(CASE WHEN n % 29 <> {index} THEN {value} END AS {kind})");
        read += &format!(", c{index}");
    }
    for (column, value, reading) in folded {
        columns += &format!(", {column}");
        values += &format!(", {value}");
        read += &format!(", {reading}");
    }
    server.sql(&format!(
        "CREATE TABLE {name} (k INT{columns}) {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 3 {properties}"
    ));
    for load in 0..3 {
        server.sql(&format!(
            "INSERT INTO {name} SELECT k{values} FROM \
             (SELECT number + {load} * 100 AS k, number * 3 + {load} AS n FROM numbers('number' = '300')) given"
        ));
        server.sql(&format!("DELETE FROM {name} WHERE k % 11 = {load}"));
    }
    server.sql(&format!("ALTER TABLE {name} ADD COLUMN added INT{fold} DEFAULT '7'"));
    format!("SELECT k, added{read} FROM {name} ORDER BY k, c3, c4")
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn every_model_and_type_merges_as_it_does_in_one_process() {
    let (coordinator, alone) = (Coordinator::with(&[]), Server::with(&[ON_REQUEST]));
    let tables = [
        ("plain", "DUPLICATE", ""),
        ("latest", "UNIQUE", ""),
        ("sequenced", "UNIQUE", "PROPERTIES ('function_column.sequence_col' = 'c1')"),
        ("folded", "AGGREGATE", ""),
    ];
    let queries = tables.map(|(name, model, properties)| {
        fill(&alone, name, model, properties);
        fill(&coordinator.server, name, model, properties)
    });
    let backend = coordinator.new_backend();
    for ((name, ..), query) in tables.iter().zip(&queries) {
        let (unmerged, tasks) = (alone.sql(query), coordinator.tasks(&backend));
        assert!(unmerged.lines().count() > 300, "{name}: {unmerged}");
        alone.sql(&format!("ADMIN COMPACT TABLE {name}"));
        coordinator.server.sql(&format!("ADMIN COMPACT TABLE {name}"));
        assert_eq!(coordinator.tasks(&backend), tasks + 1, "{name}");
        assert_eq!(coordinator.server.sql(query), unmerged, "{name}");
        // Tombstones too.
        let stored = format!("SET show_hidden_columns = true; {query}; SET show_hidden_columns = false");
        assert_eq!(coordinator.server.sql(&stored), alone.sql(&stored), "{name}");
    }
    wait_until("each table has one segment", || coordinator.segments().len() == tables.len());
    assert!(coordinator.segments().iter().all(|name| is_by_a_backend(name)));
    let server = coordinator.server.crash();
    queries.iter().for_each(|query| assert_eq!(server.sql(query), alone.sql(query)));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_segment_that_partitions_share_stays_while_one_needs_it() {
    let coordinator = Coordinator::with(&[]);
    let server = &coordinator.server;
    server.sql(
        "CREATE TABLE t (k INT NOT NULL, n BIGINT SUM) AGGREGATE KEY(k) \
         PARTITION BY LIST (k) (PARTITION one VALUES IN (1), PARTITION two VALUES IN (2)) DISTRIBUTED BY HASH(k) BUCKETS 1",
    );
    coordinator.load_sums(2);
    let _backend = coordinator.new_backend();
    server.sql(COMPACT);
    let shared = coordinator.merged_sums(2);
    server.sql(&format!("ALTER TABLE t DROP PARTITION one FORCE; {COMPACT}"));
    wait_until("it is rewritten", || matches!(&coordinator.segments()[..], [only] if *only != shared));
    assert_eq!(server.sql("SELECT * FROM t"), "2|20");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn the_background_merges_on_a_backend_and_loads_wait_if_it_is_far_behind() {
    let coordinator = Coordinator::with_sums(&[]);
    coordinator.load_sums(198);
    let (server, backend) = (&coordinator.server, coordinator.new_backend());
    let pause = backend.pause_at("compaction-merged");
    server.sql(IN_THE_BACKGROUND);
    pause.reached();
    assert_failed(&server.load("t", &["timeout: 1"], "1\t1\n2\t10\n"), "[TIMEOUT]");
    drop(pause);
    assert_loaded(&server.load("t", &[], "1\t1\n2\t10\n"), 2);
    assert!(coordinator.rowsets() < 200);
    wait_until("the background has caught up", || coordinator.rowsets() < 12);
    assert!(coordinator.segments().iter().any(|name| is_by_a_backend(name)));
    assert_eq!(server.sql("SELECT n FROM t ORDER BY k"), "201\n2010");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn backends_merge_more_at_once_than_the_coordinator_could() {
    // With this memory, the coordinator merges one batch at a time.
    let coordinator = Coordinator::with(&[("QUAYSIDE_MEM_LIMIT", &(512 << 20).to_string())]);
    let server = &coordinator.server;
    server.sql("CREATE TABLE t (k BIGINT, noise STRING) DUPLICATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 3");
    // Each tablet is large enough to be a batch by itself.
    for load in 0..2 {
        server.sql(&format!(
            "INSERT INTO t SELECT number, sha2(concat(number, '-{load}'), 512) FROM numbers('number' = '75000')"
        ));
    }
    let totals = "SELECT count(*), sum(k), min(noise), max(noise) FROM t";
    let expected = server.sql(totals);
    let backends = [(); 3].map(|()| coordinator.new_backend());
    let pauses = backends.each_ref().map(|backend| backend.pause_at("compaction-merged"));
    let compaction = server.send(COMPACT);
    pauses.iter().for_each(|pause| pause.reached());
    drop(pauses);
    assert_succeeds(compaction);
    assert_eq!(backends.each_ref().map(|backend| coordinator.tasks(backend)), [1, 1, 1]);
    assert_eq!(server.sql(totals), expected);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_killed_in_a_merge_leaves_it_to_another_and_the_last_to_the_coordinator() {
    let coordinator = Coordinator::with_sums(&[]);
    let kill_in_a_merge = |victim: &Backend, meanwhile: &dyn Fn()| {
        let (pause, before) = (victim.pause_at("segment-synced"), coordinator.segments());
        let compaction = coordinator.server.send(COMPACT);
        pause.reached();
        assert_eq!(coordinator.segments().len(), before.len() + 1);
        meanwhile();
        victim.signal("KILL");
        assert_succeeds(compaction);
    };
    let (first, second) = (coordinator.new_backend(), Backend::start());
    let add_second = format!("ALTER SYSTEM ADD BACKEND '{}'", second.address);
    kill_in_a_merge(&first, &|| _ = coordinator.server.sql(&add_second));
    assert_eq!((coordinator.tasks(&first), coordinator.tasks(&second)), (1, 1));
    assert!(is_by_a_backend(&coordinator.merged_sums(2)));

    coordinator.load_sums(1);
    kill_in_a_merge(&second, &|| {});
    assert!(!is_by_a_backend(&coordinator.merged_sums(3)));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_frozen_in_a_merge_cannot_publish_it_and_works_again_when_it_wakes() {
    let coordinator = Coordinator::with_sums(&[("QUAYSIDE_BACKEND_TIMEOUT_SECOND", "4")]);
    let late = coordinator.new_backend();
    let (before_upload, after_upload) = (late.pause_at("segment-written"), late.pause_at("segment-synced"));
    let compaction = coordinator.server.send(COMPACT);
    before_upload.reached();
    let other = coordinator.new_backend();
    late.signal("STOP");
    assert_succeeds(compaction);
    let kept = coordinator.merged_sums(2);
    assert!(is_by_a_backend(&kept));

    drop(before_upload);
    late.signal("CONT");
    after_upload.reached();
    drop(after_upload);
    assert_eq!(coordinator.merged_sums(2), kept);

    coordinator.server.sql(&format!("ALTER SYSTEM DROP BACKEND '{}'", other.address));
    wait_until("it is given a merge", || {
        coordinator.load_sums(1);
        coordinator.server.sql(COMPACT);
        coordinator.tasks(&late) > 1
    });
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_backend_that_cannot_reach_the_storage_is_passed_over() {
    // As a proxy, it hangs up on every request.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", proxy.local_addr().unwrap());
    std::thread::spawn(move || proxy.incoming().for_each(drop));
    let coordinator = Coordinator::with_sums(&[]);
    let isolated = coordinator.add(Backend::with(&[("http_proxy", &address)]).unwrap(), "default");
    let sound = coordinator.new_backend();
    coordinator.server.sql(COMPACT);
    assert_eq!((coordinator.tasks(&isolated), coordinator.tasks(&sound)), (1, 1));
    assert!(is_by_a_backend(&coordinator.merged_sums(2)));
    assert_has(coordinator.server.log(), &format!("a merge failed on backend {}", isolated.address));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn another_compute_group_merges_only_when_the_default_has_no_backend() {
    let coordinator = Coordinator::with_sums(&[]);
    let (etl, plain) = (coordinator.add(Backend::start(), "etl"), coordinator.new_backend());
    coordinator.server.sql(COMPACT);
    assert_eq!((coordinator.tasks(&plain), coordinator.tasks(&etl)), (1, 0));
    plain.signal("KILL");
    wait_until("it is known to be down", || coordinator.shown(&plain, "Alive") == "false");
    coordinator.load_sums(1);
    coordinator.server.sql(COMPACT);
    assert_eq!((coordinator.tasks(&plain), coordinator.tasks(&etl)), (1, 1));
    assert!(is_by_a_backend(&coordinator.merged_sums(3)));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn statements_that_commit_during_a_merge_keep_their_effect() {
    let coordinator = Coordinator::with(&[]);
    let (server, backend) = (&coordinator.server, coordinator.new_backend());
    for (model, statement, expected) in [
        ("DUPLICATE", "DELETE FROM t WHERE k = 2", "1|1\n3|2"),
        ("UNIQUE", "DELETE FROM t WHERE k = 2", "1|1\n3|2"),
        ("UNIQUE", "UPDATE t SET a = a + 5 WHERE k < 3", "1|6\n2|7\n3|2"),
        ("UNIQUE", "ALTER TABLE t ADD COLUMN b INT DEFAULT '9'", "1|1|9\n2|2|9\n3|2|9"),
        ("UNIQUE", "ALTER TABLE t MODIFY COLUMN a DECIMAL(14, 1)", "1|1.0\n2|2.0\n3|2.0"),
        ("DUPLICATE", "ALTER TABLE t DROP COLUMN a", "1\n2\n2\n3"),
        ("UNIQUE", "TRUNCATE TABLE t; INSERT INTO t VALUES (4, 4)", "4|4"),
    ] {
        server.sql(&format!(
            "CREATE TABLE t (k INT, a INT) {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1; \
             INSERT INTO t VALUES (1, 1), (2, 1)"
        ));
        server.sql("INSERT INTO t VALUES (2, 2), (3, 2)");
        let reply = coordinator.compact_around(&backend, || _ = server.sql(statement));
        assert_eq!(reply["code"], 0, "{statement}: {reply}");
        assert_eq!(server.sql("SELECT * FROM t ORDER BY k"), expected, "{statement}");
        server.sql("DROP TABLE t FORCE");
    }
    wait_until("no merge has left a file", || coordinator.segments().is_empty());
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_transaction_that_deletes_during_a_merge_keeps_its_rows_in_place() {
    let coordinator = Coordinator::with_sums(&[]);
    let (server, backend) = (&coordinator.server, coordinator.new_backend());
    let reply = coordinator.compact_around(&backend, || _ = server.sql("BEGIN; DELETE FROM t WHERE k = 2"));
    assert_has(reply, "an open transaction has deleted from the table");
    server.sql("COMMIT");
    assert_eq!((server.sql("SELECT * FROM t"), coordinator.rowsets()), ("1|2".to_owned(), 2));
    wait_until("the merged segment is deleted", || coordinator.segments().len() == 2);
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_shutdown_does_not_wait_for_a_merge_and_the_next_start_does_it_again() {
    let coordinator = Coordinator::with_sums(&[]);
    coordinator.load_sums(4);
    let backend = coordinator.new_backend();
    let pause = backend.pause_at("segment-synced");
    coordinator.server.sql(IN_THE_BACKGROUND);
    pause.reached();
    coordinator.server.terminate();
    let coordinator = Coordinator { server: coordinator.server.restart_after_exit(), ..coordinator };
    drop(pause);
    coordinator.server.sql(COMPACT);
    assert!(is_by_a_backend(&coordinator.merged_sums(6)));
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn a_sum_that_overflows_only_in_part_is_merged_whole() {
    let coordinator = Coordinator::with(&[]);
    let (server, backend) = (&coordinator.server, coordinator.new_backend());
    server.sql(&SUMS.replace("BIGINT", "TINYINT"));
    // One merge takes the last 32.
    for value in [-100, 100, 100].into_iter().chain([0; 30]) {
        server.sql(&format!("INSERT INTO t VALUES (1, {value})"));
    }
    server.sql(COMPACT);
    assert_eq!((coordinator.tasks(&backend), coordinator.rowsets()), (2, 1));
    assert_eq!(server.sql("SELECT n FROM t"), "100");
}
