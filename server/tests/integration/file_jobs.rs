//! CREATE FILE LOAD.

use crate::support::files::{TABLE, TOTALS, csv, gzip, totals};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

const CREATE: &str = "CREATE FILE LOAD watch (DATA INFILE ('*.csv*') INTO TABLE t) WITH LOCAL PROPERTIES ('poll_interval' = '1')";

fn await_ledger(server: &Server, expected: &str) {
    let ledger = "SELECT state, count(*) FROM information_schema.file_load_ledger GROUP BY 1 ORDER BY 1";
    wait_until(&format!("the ledger has {expected}"), || server.sql(ledger) == expected);
}

#[test]
fn every_file_loads_once_through_kills_at_each_step() {
    let mut server = Server::on_faulty_disk(&[]);
    server.sql(&format!("{TABLE}; {CREATE}"));
    let steps = ["segment-written", "segment-synced", "commit-begun", "commit-stored"];
    for (round, step) in (0..).zip(steps) {
        let pause = server.pause_at(step);
        // Each round's names sort before the last's.
        for part in round * 5..round * 5 + 5 {
            server.write_file(&format!("{:02}.csv", 99 - part), csv(part * 100..part * 100 + 100));
        }
        pause.reached();
        server = server.crash();
    }
    await_ledger(&server, "LOADED|20");
    let server = server.crash();
    server.write_file("00.csv.gz", gzip(csv(2000..2100).as_bytes()));
    await_ledger(&server, "LOADED|21");
    assert_eq!(server.sql(TOTALS), totals(2100));
    assert_eq!(server.sql("SELECT count(*), count(DISTINCT path), sum(total_rows) FROM information_schema.load_files WHERE state = 'FINISHED'"), "21|21|2100");
}

#[test]
fn a_changed_file_is_flagged_and_a_failed_one_waits_for_a_mend() {
    let server = Server::start();
    server.sql(&format!("{TABLE}; {CREATE}"));
    assert_has(server.error(CREATE), "exists already");
    server.write_file("a.csv", csv(0..10));
    server.write_file("b.csv", "bad");
    server.write_file("c.csv", csv(20..30).replace('\t', ","));
    await_ledger(&server, "FAILED|2\nLOADED|1");
    assert_has(
        server.sql("SELECT error FROM information_schema.file_load_ledger WHERE path = 'b.csv'"),
        "Column count mismatch",
    );
    server.write_file("a.csv", csv(0..11));
    server.write_file("b.csv", csv(10..20));
    await_ledger(&server, "CHANGED|1\nFAILED|1\nLOADED|1");
    assert_eq!(server.sql("SELECT count(*) FROM information_schema.loads WHERE state = 'FAILED'"), "2");

    server.sql(
        &CREATE
            .replace("CREATE", "CREATE OR REPLACE")
            .replace("TABLE t", "TABLE t COLUMNS TERMINATED BY ','"),
    );
    await_ledger(&server, "CHANGED|1\nLOADED|2");
    assert_eq!(server.sql(TOTALS), totals(30));
    assert_has(server.sql("SHOW FILE LOAD FOR watch"), "watch|d|t|RUNNING|*.csv*|1|3|0|1|0|30|0|");
    server.sql("STOP FILE LOAD FOR watch");
    assert_eq!(server.sql("SHOW FILE LOAD; SELECT * FROM information_schema.file_load_ledger"), "");
}

#[test]
fn nothing_commits_after_pause_returns() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(&format!("{TABLE}; {CREATE}"));
    let pause = server.pause_at("segment-synced");
    server.write_file("a.csv", csv(0..10));
    pause.reached();
    server.sql("PAUSE FILE LOAD FOR watch");
    drop(pause);
    wait_until("the load has given up", || {
        server.sql("SELECT state FROM information_schema.loads") == "FAILED"
    });
    let server = server.crash();
    assert_eq!(
        (server.field("SHOW FILE LOAD", "State"), server.sql("SELECT count(*) FROM t")),
        ("PAUSED".into(), "0".into())
    );
    server.sql("RESUME FILE LOAD FOR watch");
    await_ledger(&server, "LOADED|1");
    assert_eq!(server.sql(TOTALS), totals(10));
    server.sql("DROP TABLE t");
    wait_until("the job says why it waits", || {
        server.field("SHOW FILE LOAD", "LastError").contains("dropped")
    });
}

#[test]
#[ignore = "needs MinIO and HDFS: run with --include-ignored"]
fn it_watches_s3_and_hdfs_and_hides_its_keys() {
    let (s3, hdfs, server) = (Service::up("s3"), Service::up("hdfs"), Server::start());
    let folder = format!("watched-{}", rand::random::<u64>());
    let create = |name: &str, path: String, storage: String| {
        format!(
            "CREATE FILE LOAD {name} (DATA INFILE ('{path}/{folder}/*') INTO TABLE t) WITH {storage} PROPERTIES ('poll_interval' = '1')"
        )
    };
    let (on_s3, secret) = (
        create("a", "s3://private".into(), format!("S3 ({})", s3.s3_properties())),
        s3.get("QS_S3_SECRET_KEY"),
    );
    server.sql(TABLE);
    assert_has(server.error(&on_s3.replace(secret, "wrong")), "SignatureDoesNotMatch");
    server.sql(&format!("{on_s3}; {}", create("b", hdfs.get("QS_HDFS_URL").into(), "HDFS".into())));
    s3.put(&format!("private/{folder}/a.csv"), csv(0..10));
    hdfs.put(&format!("/{folder}/b.csv"), csv(10..20));
    await_ledger(&server, "LOADED|2");
    s3.put(&format!("private/{folder}/a.csv"), csv(0..10).replace('n', "m"));
    await_ledger(&server, "CHANGED|1\nLOADED|1");
    assert_eq!(server.sql(TOTALS), totals(20));
    assert!(
        !(server.sql("SHOW FILE LOAD; SELECT * FROM information_schema.loads") + &server.log())
            .contains(secret)
    );
}
