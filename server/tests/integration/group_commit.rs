use crate::support::files::{TABLE, TOTALS, csv, totals};
use crate::support::http::{Request, assert_failed, assert_loaded};
use crate::support::{Server, wait_until};

fn start(interval: u32, environment: &[(&str, &str)]) -> Server {
    let server = Server::with(environment);
    server.sql(&format!("{TABLE} PROPERTIES ('group_commit_interval_ms' = '{interval}')"));
    server
}

#[test]
fn kills_at_any_moment_keep_each_acknowledged_row_once() {
    let mut server = start(15, &[]);
    for round in 0..10 {
        let request = |port, index: i64| {
            let (label, first) = (format!("label: r{round}_{index}"), (round * 8 + index) * 10);
            Request::load(port, "t", &["group_commit: async_mode", &label]).chunk(csv(first..first + 10))
        };
        (0..7).for_each(|index| assert_loaded(&request(server.http_port, index).finish(), 10));
        let _unanswered = request(server.http_port, 7).chunk("");
        std::thread::sleep(std::time::Duration::from_millis(round as u64 * 3));
        server = server.crash();
        assert_eq!(request(server.http_port, 6).finish()["ExistingJobStatus"], "FINISHED");
        assert_ne!(request(server.http_port, 7).finish()["Status"], "Fail");
    }
    assert_eq!(server.crash().sql(TOTALS), totals(800));
}

#[test]
fn the_log_is_replayed_in_order_and_once() {
    let server = Server::start();
    server.sql(
        "CREATE TABLE u (k INT, v INT, n BIGINT NOT NULL AUTO_INCREMENT) UNIQUE KEY(k) \
         PROPERTIES ('group_commit_interval_ms' = '3600000'); SET group_commit = async_mode",
    );
    server.sql("INSERT INTO u (k, v) VALUES (1, 1), (2, 1)");
    server.sql("INSERT INTO u (k, v) VALUES (1, 2)");
    assert_eq!(server.sql("SELECT count(*) FROM u"), "0");
    let server = server.crash();
    server.sql("DELETE FROM u WHERE k = 2; INSERT INTO u (k, v) VALUES (3, 3)");
    assert_eq!(server.crash().sql("SELECT * FROM u ORDER BY k"), "1|2|3\n3|3|4");
}

#[test]
fn requests_share_a_segment_and_a_bad_one_harms_none() {
    let server = start(3_600_000, &[]);
    let send = |body: String| Request::load(server.http_port, "t", &["group_commit: async_mode"]).chunk(body);
    let good: Vec<_> = (0..8).map(|index| send(csv(index * 10..index * 10 + 10)).chunk("")).collect();
    drop(send(csv(500..600)));
    assert_failed(&send(csv(600..700) + "bad").finish(), "[DATA_QUALITY_ERROR]");
    good.into_iter().map(Request::reply).for_each(|reply| assert_eq!(reply["GroupCommit"], true, "{reply}"));
    server.sql("ALTER TABLE t SET ('group_commit_interval_ms' = '20')");
    assert_eq!((server.sql(TOTALS), server.segments().len()), (totals(80), 1));

    assert_loaded(&server.load("t", &["group_commit: sync_mode", "label: sync"], csv(80..90)), 10);
    assert_eq!((server.sql(TOTALS), server.label_state("sync")), (totals(90), "VISIBLE".into()));
    assert_loaded(&send(csv(90..100)).finish(), 10);
    wait_until("the interval passes", || server.sql(TOTALS) == totals(100));
}

#[test]
fn a_full_backlog_is_published_early_and_a_large_request_goes_alone() {
    let server = start(3_600_000, &[("QUAYSIDE_GROUP_COMMIT_QUEUE_MEM_LIMIT", "1024")]);
    (0..5).for_each(|index| {
        assert_loaded(
            &server.load("t", &["group_commit: async_mode"], csv(index * 100..index * 100 + 100)),
            100,
        )
    });
    assert!(["400", "500"].contains(&server.sql("SELECT count(*) FROM t").as_str()));
    let reply = server.load("t", &["group_commit: async_mode"], csv(500..500_000));
    assert!(reply["GroupCommit"].is_null(), "{reply}");
    assert_eq!(server.sql(TOTALS), totals(500_000));
}

const SUMS: &str =
    "CREATE TABLE s (k INT, total TINYINT SUM) AGGREGATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1";

#[test]
fn sums_are_grouped_while_they_cannot_overflow() {
    let server = Server::start();
    server.sql(&format!(
        "{SUMS} PROPERTIES ('group_commit_interval_ms' = '3600000'); INSERT INTO s VALUES (1, 20)"
    ));
    let send = |rows: &str| server.load("s", &["group_commit: async_mode"], rows);
    assert_eq!(send("1\t50")["GroupCommit"], true);
    assert_eq!(send("1\t25\n1\t25")["GroupCommit"], true);
    assert_eq!(server.sql("SELECT total FROM s"), "20");
    assert_eq!(send("1\t8")["Status"], "Fail");
    for fitting in ["1\t7", "2\t127"] {
        assert_eq!(send(fitting)["Status"], "Success");
    }
    assert_eq!(send("1\t1")["Status"], "Fail");
    assert_eq!(server.crash().sql("SELECT * FROM s ORDER BY k"), "1|127\n2|127");
}

#[test]
fn racing_sums_fill_their_column_and_never_overflow_it() {
    let server = Server::start();
    server.sql(&format!("{SUMS} PROPERTIES ('group_commit_interval_ms' = '20')"));
    let client = |mode: &str| {
        let header = format!("group_commit: {mode}");
        (0..15).filter(|_| server.load("s", &[&header], "1\t3")["Status"] == "Success").count()
    };
    let loaded: usize = std::thread::scope(|threads| {
        let modes = ["async_mode", "sync_mode", "off_mode", "off_mode"];
        modes
            .map(|mode| threads.spawn(move || client(mode)))
            .map(|thread| thread.join().unwrap())
            .iter()
            .sum()
    });
    assert_eq!((loaded, server.crash().sql("SELECT total FROM s").as_str()), (42, "126"));
}
