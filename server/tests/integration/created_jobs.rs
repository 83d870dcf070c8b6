//! CREATE JOB with an INSERT, and the materialized views that refresh by themselves.

use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

impl Server {
    /// Columns of a job's row in `jobs()`.
    pub(crate) fn of_job(&self, name: &str, columns: &str) -> String {
        self.sql(&format!("SELECT {columns} FROM jobs('type' = 'insert') WHERE Name = '{name}'"))
    }

    #[track_caller]
    pub(crate) fn await_result(&self, query: &str, rows: &str) {
        wait_until(&format!("{query} gives {rows}"), || self.sql(query) == rows);
    }
}

#[test]
fn a_run_commits_once_wherever_the_server_is_killed() {
    for point in ["commit-begun", "commit-stored"] {
        let server = Server::on_faulty_disk(&[]);
        server.sql("CREATE TABLE t (n INT)");
        let pause = server.pause_at(point);
        server.sql("CREATE JOB once ON SCHEDULE AT CURRENT_TIMESTAMP DO INSERT INTO t SELECT 1");
        pause.reached();
        let server = server.crash_and(|_| drop(pause));
        wait_until("the job ends", || server.of_job("once", "Status") == "FINISHED");
        assert_eq!(server.sql("SELECT n FROM t"), "1", "{point}");
        assert_eq!(server.of_job("once", "ExecuteType, SucceedTaskCount, FailedTaskCount"), "ONE_TIME|1|0");
    }
}

#[test]
fn a_recurring_job_is_paused_altered_and_dropped() {
    let server = Server::start();
    server.sql("CREATE TABLE t (n INT NOT NULL); CREATE TABLE next (n INT); INSERT INTO next VALUES (1)");
    for (rest, cause) in [
        ("AT '2001-01-01 00:00:00' DO INSERT INTO t SELECT 1", "no run left"),
        ("EVERY 1 MONTH DO INSERT INTO t SELECT 1", "EVERY takes"),
        ("EVERY 1 DAY DO INSERT INTO t SELECT 1, 2", "Column count"),
        ("EVERY 1 DAY DO INSERT INTO t WITH LABEL x SELECT 1", "label of its own"),
        ("EVERY 1 DAY DO DELETE FROM t WHERE n = 1", "runs an INSERT"),
    ] {
        assert_has(server.error(&format!("CREATE JOB j ON SCHEDULE {rest}")), cause);
    }
    server.sql("CREATE JOB j ON SCHEDULE EVERY 1 SECOND STARTS CURRENT_TIMESTAMP COMMENT 'c' DO INSERT INTO t SELECT n FROM next");
    assert_has(
        server.error("CREATE JOB j ON SCHEDULE EVERY 1 DAY DO INSERT INTO t SELECT 1"),
        "job name exist",
    );
    assert_has(server.error("ALTER JOB j INSERT INTO t SELECT 2"), "only a paused job");
    server.await_result("SELECT count(*) >= 2 FROM t", "t");
    // A task that fails does not stop the schedule.
    server.sql("INSERT OVERWRITE TABLE next VALUES (NULL)");
    wait_until("two tasks fail", || server.of_job("j", "FailedTaskCount >= 2") == "t");
    server.sql("PAUSE JOB WHERE jobName = 'j'");
    let server = server.crash();
    assert_eq!(
        server.of_job("j", "Status, SucceedTaskCount"),
        format!("PAUSED|{}", server.sql("SELECT count(*) FROM t"))
    );
    assert_has(
        server.sql("SELECT ErrorMsg FROM tasks('type' = 'insert') WHERE Status = 'FAILED' LIMIT 1"),
        "filtered data",
    );
    server.sql("ALTER JOB j INSERT OVERWRITE TABLE t SELECT 7; RESUME JOB WHERE jobName = 'j'");
    server.await_result("SELECT n FROM t", "7");
    server.sql("DROP JOB WHERE jobName = 'j'; DROP JOB IF EXISTS WHERE jobName = 'j'");
    assert_eq!(server.sql("SELECT count(*) FROM jobs('type' = 'insert')"), "0");
}

#[test]
fn a_running_task_is_cancelled() {
    let server = Server::start();
    server.sql("CREATE TABLE t (n BIGINT)");
    server.sql("CREATE JOB j ON SCHEDULE EVERY 1 DAY STARTS CURRENT_TIMESTAMP DO INSERT INTO t SELECT max(number % 7) FROM numbers('number' = '9000000000000')");
    server.await_result("SELECT Status FROM tasks('type' = 'insert')", "RUNNING");
    server.sql(&format!(
        "CANCEL TASK WHERE jobName = 'j' AND taskId = {}",
        server.sql("SELECT TaskId FROM tasks('type' = 'insert')")
    ));
    assert_eq!(server.sql("SELECT Status FROM tasks('type' = 'insert')"), "CANCELED");
    assert_eq!(server.of_job("j", "Status, CanceledTaskCount, FailedTaskCount"), "RUNNING|1|0");
}

#[test]
fn a_streaming_insert_loads_each_file_once_whatever_its_name() {
    let server = Server::start();
    server.sql("CREATE TABLE t (a INT, b INT)");
    server.write_file("file2.json", r#"{"a": 1, "b": 2}"#);
    let create =
        "ON STREAMING DO INSERT INTO t SELECT * FROM LOCAL('file_path' = '*.json', 'format' = 'json')";
    server.sql(&format!("CREATE JOB inbox PROPERTIES ('max_interval' = '1') {create}"));
    server.await_result("SELECT * FROM t", "1|2");
    let server = server.crash();
    server.write_file("file10.json", r#"{"b": 4, "a": 3}"#);
    server.write_file("file11.json", r#"{"b": 6}"#);
    server.write_file("bad.json", r#"{"a": "x", "b": 0}"#);
    server.await_result("SELECT * FROM t ORDER BY b", "1|2\n3|4\nNULL|6");
    assert_eq!(
        server.sql(
            "SELECT path LIKE '%bad.json' FROM information_schema.file_load_ledger WHERE state = 'FAILED'"
        ),
        "t"
    );
    server.write_file("bad.json", r#"{"a": 7, "b": 8}"#);
    server.await_result("SELECT sum(a), count(*) FROM t", "11|4");
    assert_eq!(server.of_job("inbox", "SucceedTaskCount, FailedTaskCount"), "4|1");

    server.sql("DROP JOB WHERE jobName = 'inbox'; TRUNCATE TABLE t");
    let after = r#"'offset' = '{"fileName": "file10.json"}'"#;
    server.sql(&format!(
        "CREATE JOB rest PROPERTIES ('max_interval' = '1', 's3.ingestion_mode' = 'ONE_TIME', {after}) {}",
        create.replace("SELECT *", "SELECT NULL, b")
    ));
    wait_until("the job ends", || server.of_job("rest", "Status") == "FINISHED");
    assert_eq!(server.sql("SELECT b FROM t ORDER BY b"), "2\n6");
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn a_job_on_s3_is_its_creators_and_shows_no_key() {
    let (server, s3) = (Server::start(), Service::up("s3"));
    let folder = format!("private/inbox-{:x}", rand::random::<u64>());
    s3.put(&format!("{folder}/a.csv"), "1\n2\n");
    server.sql("CREATE TABLE t (n INT); CREATE USER u; CREATE USER other; GRANT LOAD_PRIV ON d.* TO u; GRANT LOAD_PRIV ON d.* TO other");
    let [user, other] = ["u", "other"].map(|name| server.connect(&format!("user={name} dbname=d")).unwrap());
    let source = format!("S3('uri' = 's3://{folder}/*', 'format' = 'csv', {})", s3.s3_properties());
    let create = format!(
        "CREATE JOB inbox PROPERTIES ('max_interval' = '1') ON STREAMING DO INSERT INTO t SELECT c1 FROM {source}"
    );
    assert_has(server.try_sql_on(&user, &create).unwrap_err(), "USAGE_PRIV");
    server.sql("GRANT USAGE_PRIV ON RESOURCE 's3' TO u");
    server.try_sql_on(&user, &create).unwrap();
    server.await_result("SELECT sum(n) FROM t", "3");
    let shown = server.of_job("inbox", "*");
    assert!(shown.contains(&folder) && !shown.contains(s3.get("QS_S3_SECRET_KEY")), "{shown}");
    assert_eq!(server.try_sql_on(&other, "SELECT count(*) FROM jobs('type' = 'insert')").unwrap(), "0");
    assert_has(server.try_sql_on(&other, "DROP JOB WHERE jobName = 'inbox'").unwrap_err(), "job not exist");
    server.sql("REVOKE LOAD_PRIV ON d.* FROM u");
    s3.put(&format!("{folder}/b.csv"), "4\n");
    wait_until("the job is denied", || server.of_job("inbox", "ErrorMsg").contains("Access denied"));
    server.sql("GRANT LOAD_PRIV ON d.* TO u");
    server.await_result("SELECT sum(n) FROM t", "7");
}

#[test]
fn views_refresh_on_commit_and_on_schedule() {
    let server = Server::start();
    server.sql("CREATE TABLE t (n INT); CREATE VIEW plain AS SELECT n FROM t");
    server.sql("CREATE MATERIALIZED VIEW total REFRESH AUTO ON COMMIT AS SELECT sum(n) AS n FROM plain");
    server.sql(
        "CREATE MATERIALIZED VIEW twice REFRESH AUTO ON COMMIT AS SELECT 2 * (SELECT n FROM total) AS n",
    );
    server.sql("CREATE MATERIALIZED VIEW timed BUILD DEFERRED REFRESH COMPLETE ON SCHEDULE EVERY 1 SECOND AS SELECT count(*) AS n FROM t");
    server.sql("INSERT INTO t VALUES (1), (2)");
    let server = server.crash();
    server.await_result("SELECT * FROM twice, timed", "6|2");
    server.sql("TRUNCATE TABLE t");
    server.await_result("SELECT * FROM twice, timed", "NULL|0");
    // Each has been built, and has then followed two commits.
    assert_eq!(
        server.sql("SELECT count(*) FROM tasks('type' = 'mv') WHERE MvName = 'twice' AND Status = 'SUCCESS'"),
        "3"
    );
    let shown = server.field("SHOW CREATE MATERIALIZED VIEW timed", "Create Materialized View");
    server.sql(&format!("DROP MATERIALIZED VIEW timed; {shown}"));
    assert_eq!(server.sql("SELECT * FROM timed"), "0");
}
