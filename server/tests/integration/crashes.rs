//! The server killed at named points, and a disk that fails at every call in turn.

use std::process::Command;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::kafka::Kafka;
use crate::support::{BINARY, Server, assert_has, wait_until};

impl Server {
    fn power_cut(self, luck: f64, seed: u64) -> Self {
        let disk = self.disk();
        self.crash_and(|_| disk.lose_power(luck, &mut StdRng::seed_from_u64(seed)))
    }

    /// Starts a statement whose reply nobody waits for.
    pub(crate) fn send(&self, statement: &str) -> Request {
        let body = serde_json::json!({ "stmt": statement }).to_string();
        let headers =
            [crate::support::http::ROOT, "Content-Type: application/json", "Transfer-Encoding: chunked"];
        Request::new(self.http_port, "POST /api/query/internal/d", &headers).chunk(body).chunk("")
    }
}

#[test]
fn a_load_cut_off_at_each_step_is_whole_or_absent() {
    let mut server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    assert_loaded(&server.load("t", &[], csv(0..10)), 10);
    let points = ["segment-written", "segment-synced", "commit-begun", "commit-stored"];
    for (round, (point, luck)) in (1..).zip(points.into_iter().flat_map(|point| [(point, 0.0), (point, 1.0)]))
    {
        let (label, body, files) =
            (format!("label: l{round}"), csv(round * 10..round * 10 + 10), server.segments().len());
        let pause = server.pause_at(point);
        let _unanswered = Request::load(server.http_port, "t", &[&label]).chunk(&body).chunk("");
        pause.reached();
        assert_eq!(server.sql(TOTALS), totals(round * 10), "at {point}");
        server = server.power_cut(luck, 0);
        drop(pause);
        if point == "commit-stored" {
            assert_eq!(server.load("t", &[&label], &body)["ExistingJobStatus"], "FINISHED");
        } else {
            assert_eq!(
                (server.sql(TOTALS), server.segments().len()),
                (totals(round * 10), files),
                "after {point}"
            );
            assert_loaded(&server.load("t", &[&label], &body), 10);
        }
        assert_eq!(server.sql(TOTALS), totals(round * 10 + 10), "after {point}");
    }
}

#[test]
fn acknowledged_drops_and_truncations_outlast_a_power_cut() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(&format!(
        "{TABLE}; CREATE TABLE u LIKE t; INSERT INTO t VALUES (1, 'a'); TRUNCATE TABLE t FORCE"
    ));
    let server = server.power_cut(0.0, 0);
    assert_eq!(server.sql("SELECT count(*) FROM t; DROP TABLE u FORCE"), "0");
    assert_eq!(server.power_cut(0.0, 0).sql("SHOW TABLES"), "t");
}

#[test]
fn compaction_and_recovery_cut_off_at_each_step_change_no_answer() {
    let mut server = Server::on_faulty_disk(&[]);
    server.sql("CREATE TABLE a (k INT, n BIGINT SUM) AGGREGATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1");
    for (round, point) in (1..).zip([
        "compaction-merged",
        "segment-synced",
        "commit-begun",
        "commit-stored",
        "segment-unneeded",
    ]) {
        server.sql(
            "INSERT INTO a VALUES (1, 1), (2, 10); INSERT INTO a VALUES (1, 1); INSERT INTO a VALUES (2, 10)",
        );
        let pause = server.pause_at(point);
        let _unanswered = server.send("ADMIN COMPACT TABLE a");
        pause.reached();
        let (disk, sweep) = (server.disk(), server.pause_at("recovery-sweep"));
        server = server.crash_and(|data| {
            drop(pause);
            disk.lose_power(0.5, &mut StdRng::seed_from_u64(round));
            let mut recovery = Command::new(BINARY);
            recovery.args(["sql", "-c", "SELECT 1", "--data-dir"]).arg(&data).envs(disk.environment());
            let mut recovery = recovery.env("QUAYSIDE_PAUSE_DIR", data.parent().unwrap()).spawn().unwrap();
            sweep.reached();
            recovery.kill().and_then(|()| recovery.wait()).unwrap();
            drop(sweep);
        });
        assert_eq!(
            server.sql("SELECT n FROM a ORDER BY k"),
            format!("{}\n{}", 2 * round, 20 * round),
            "after {point}"
        );
    }
    server.sql("ADMIN COMPACT TABLE a");
    wait_until("one segment is left", || server.segments().len() == 1);
}

#[test]
fn upserts_deletes_and_patches_commit_while_a_compaction_runs() {
    let server = Server::on_faulty_disk(&[]);
    for (table, model, expected) in
        [("u", "UNIQUE", "1|9|9\n3|7|2"), ("p", "DUPLICATE", "1|1|1\n1|9|9\n3|2|2")]
    {
        server.sql(&format!(
            "CREATE TABLE {table} (k INT, a INT, b INT) {model} KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1; \
             INSERT INTO {table} VALUES (1, 1, 1), (2, 1, 1)"
        ));
        server.sql(&format!("INSERT INTO {table} VALUES (2, 2, 2), (3, 2, 2)"));
        let pause = server.pause_at("compaction-merged");
        let compaction = server.send(&format!("ADMIN COMPACT TABLE {table}"));
        pause.reached();
        server.sql(&format!("INSERT INTO {table} VALUES (1, 9, 9); DELETE FROM {table} WHERE k = 2"));
        if model == "UNIQUE" {
            assert_loaded(&server.load(table, &["partial_columns: true", "columns: k, a"], "3\t7"), 1);
        }
        drop(pause);
        assert_eq!(compaction.reply()["code"], 0);
        assert_eq!(server.sql(&format!("SELECT * FROM {table} ORDER BY k, a")), expected);
    }
}

#[test]
fn a_full_disk_at_any_write_fails_the_load_and_nothing_else() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    assert_loaded(&server.load("t", &[], csv(0..10)), 10);
    let (disk, mut rows, mut failures) = (server.disk(), 10, 0);
    for times in [1, u64::MAX] {
        for after in 0.. {
            let (label, body) = (format!("label: l{rows}"), csv(rows..rows + 10));
            disk.fail("write", "data", after, times);
            let reply = server.load("t", &[&label], &body);
            let is_loaded = reply["Status"] == "Success";
            assert_eq!(server.sql(TOTALS), totals(rows + if is_loaded { 10 } else { 0 }), "{reply}");
            let was_reached = disk.mend();
            if !is_loaded {
                assert_failed(&reply, "[IO_ERROR]");
                assert_loaded(&server.load("t", &[&label], &body), 10);
                failures += 1;
            }
            rows += 10;
            if is_loaded && !was_reached {
                break;
            }
        }
    }
    assert!(failures > 10, "only {failures} writes were failed");
    assert_eq!(server.power_cut(0.5, 0).sql(TOTALS), totals(rows));
}

#[test]
fn a_failed_sync_never_gets_success_and_recovery_decides() {
    let mut server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    server.disk().fail("sync", "segments", 0, 1);
    assert_failed(&server.load("t", &[], csv(0..10)), "[IO_ERROR]");
    assert_loaded(&server.load("t", &[], csv(0..10)), 10);
    // With less than full luck, the log's last record is torn.
    for (round, luck) in (1..).zip([0.0, 0.5, 0.8, 1.0]) {
        let (label, body) = (format!("label: l{round}"), csv(round * 10..round * 10 + 10));
        server.disk().fail("sync", "-wal", 0, 1);
        assert_failed(&server.load("t", &[&label], &body), "may or may not have reached the disk");
        assert_ne!(server.label_state(&label[7..]), "ABORTED");
        assert_has(server.error("INSERT INTO t VALUES (0, 'x')"), "restart Quayside");
        assert_eq!(server.sql(TOTALS), totals(round * 10));
        server = server.power_cut(luck, round as u64);
        assert_ne!(server.load("t", &[&label], &body)["Status"], "Fail");
        assert_eq!(server.sql(TOTALS), totals(round * 10 + 10));
    }
}

/// The shell replays Group Commit's log as it opens the directory, and checkpoints the catalog as it closes.
#[test]
fn replay_and_checkpoint_may_stop_at_any_call() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(&format!("{TABLE} PROPERTIES ('group_commit_interval_ms' = '3600000')"));
    (0..3).for_each(|part| {
        assert_loaded(&server.load("t", &["group_commit: async_mode"], csv(part * 10..part * 10 + 10)), 10)
    });
    let (disk, mut random) = (server.disk(), StdRng::seed_from_u64(8));
    let server = server.crash_and(|data| {
        for after in 0.. {
            disk.fail("write,sync", "data", after, u64::MAX);
            let mut shell = Command::new(BINARY);
            shell
                .args(["sql", "-c", "SELECT 1", "--data-dir"])
                .arg(&data)
                .envs(disk.environment())
                .output()
                .unwrap();
            let was_reached = disk.mend();
            disk.lose_power(0.5, &mut random);
            if !was_reached {
                return assert!(after > 10, "only {after} calls were failed");
            }
        }
    });
    assert_eq!(server.sql(TOTALS), totals(30));
}

#[test]
fn routine_load_offsets_move_only_with_their_rows() {
    let (mut server, kafka) = (Server::on_faulty_disk(&[]), Kafka::mock(1));
    server.sql(&format!("{TABLE}; CREATE ROUTINE LOAD job ON t {}", kafka.whole_topic()));
    for (round, point) in (0..).zip(["commit-begun", "commit-stored", "segment-synced"]) {
        let pause = server.pause_at(point);
        kafka.send(0, csv(round * 10..round * 10 + 10).lines());
        pause.reached();
        if point == "segment-synced" {
            server.sql("PAUSE ROUTINE LOAD FOR job; RESUME ROUTINE LOAD FOR job");
        } else {
            server = server.power_cut(0.0, 0);
        }
        drop(pause);
        wait_until("the job catches up", || {
            server.field("SHOW ROUTINE LOAD", "Progress") == format!(r#"{{"0":"{}"}}"#, round * 10 + 9)
        });
        assert_eq!(server.sql(TOTALS), totals(round * 10 + 10), "after {point}");
    }
}

#[test]
fn a_rewrite_cut_off_at_each_step_leaves_the_old_table_or_the_new() {
    let mut server = Server::on_faulty_disk(&[]);
    server
        .sql("CREATE TABLE t (k INT, n VARCHAR(9)) UNIQUE KEY(k); INSERT INTO t VALUES (1, '07'), (2, '08')");
    for (point, rows) in [("segment-synced", "07\n08"), ("commit-begun", "07\n08"), ("commit-stored", "7\n8")]
    {
        let pause = server.pause_at(point);
        let _unanswered = server.send("ALTER TABLE t MODIFY COLUMN n INT");
        pause.reached();
        assert_eq!(server.sql("SELECT n FROM t ORDER BY k"), "07\n08", "at {point}");
        server = server.power_cut(0.0, 0);
        drop(pause);
        assert_eq!(server.sql("SELECT n FROM t ORDER BY k"), rows, "after {point}");
    }
}
