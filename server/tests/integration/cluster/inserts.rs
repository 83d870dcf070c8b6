//! INSERTs whose queries run on backends.

use super::{Cluster, ROWS, SMALL};
use crate::support::backend::Backend;
use crate::support::files::{csv, parquet};
use crate::support::{Server, assert_has};

const TABLES: &str = "
    CREATE TABLE log (k INT, id BIGINT) DUPLICATE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 4;
    CREATE TABLE latest (k INT, id BIGINT) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 3;
    CREATE TABLE numbered (k INT, id BIGINT, n BIGINT NOT NULL AUTO_INCREMENT);
    CREATE TABLE parts (k INT NOT NULL, id BIGINT) AUTO PARTITION BY LIST (k) ()";

const GROUPED: &str = "INSERT INTO latest SELECT id % 700, sum(id) FROM t GROUP BY 1";

fn total(cluster: &Cluster, backends: &[Backend], column: &str) -> u64 {
    backends.iter().map(|backend| cluster.count(backend, column)).sum()
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn joins_and_groups_write_what_one_process_would() {
    let backends = [(); 3].map(|()| Backend::start());
    let (cluster, alone) = (Cluster::of(&backends, &[]), Server::with(&SMALL));
    let (s3, input) = (&cluster.s3, format!("private/in-{}", cluster.folder));
    (0..6)
        .for_each(|part| s3.put(&format!("{input}/{part}.parquet"), parquet(part * 2000..(part + 1) * 2000)));
    s3.put(&format!("{input}/marked.csv"), csv(0..ROWS).replace("000\tn", "000x\tn"));
    let files = format!("S3('uri' = 's3://{input}/*.parquet', 'format' = 'parquet', {})", s3.s3_properties());
    let marked = format!(
        "S3('uri' = 's3://{input}/marked.csv', 'format' = 'csv', 'csv_schema' = 'id:int;name:string', {})",
        s3.s3_properties()
    );
    alone.sql(crate::support::files::TABLE);
    for server in [&cluster.server, &alone] {
        server.sql(&format!("{TABLES}; INSERT INTO t SELECT * FROM {files}"));
    }
    // Each statement, the table that it fills, and whether the backends write that too.
    for (statement, table, is_written_there) in [
        (GROUPED.to_owned(), "latest", true),
        (
            "INSERT INTO log SELECT a.id % 50, b.id FROM t a JOIN t b ON a.id = b.id + 7".to_owned(),
            "log",
            true,
        ),
        (
            "INSERT INTO parts SELECT id % 5, count(*) FROM t GROUP BY id % 5, id % 300".to_owned(),
            "parts",
            true,
        ),
        (format!("INSERT OVERWRITE TABLE log SELECT id % 9, max(id) FROM {files} GROUP BY 1"), "log", true),
        (
            format!("INSERT INTO latest SELECT f.id % 40, f.id FROM {files} f JOIN log ON f.id % 9 = k"),
            "latest",
            true,
        ),
        (
            "CREATE TABLE made AS SELECT id % 99 AS k, count(*) AS id FROM t GROUP BY 1".to_owned(),
            "made",
            true,
        ),
        (
            "INSERT INTO latest SELECT id % 10, id FROM t ORDER BY id DESC LIMIT 500".to_owned(),
            "latest",
            false,
        ),
        (
            "INSERT INTO numbered (k, id) SELECT id % 30, sum(id) FROM t GROUP BY 1".to_owned(),
            "numbered",
            false,
        ),
    ] {
        let [tasks, written] = ["Tasks", "RowsWritten"].map(|column| total(&cluster, &backends, column));
        [&cluster.server, &alone].iter().for_each(|server| _ = server.sql(&statement));
        assert!(total(&cluster, &backends, "Tasks") > tasks, "{statement}");
        assert_eq!(total(&cluster, &backends, "RowsWritten") > written, is_written_there, "{statement}");
        let rows = format!("SELECT k, id FROM {table} ORDER BY 1, 2");
        assert_eq!(cluster.server.sql(&rows), alone.sql(&rows), "{statement}");
    }

    let lenient = "SET enable_insert_strict = false; SET insert_max_filter_ratio = 1";
    let counts = "SELECT loaded_rows, filtered_rows FROM information_schema.loads LIMIT 1";
    for server in [&cluster.server, &alone] {
        let grouped = format!("INSERT INTO log SELECT id % 3, count(*) FROM {marked} GROUP BY 1");
        assert_has(server.error(&grouped), "filtered data in strict mode: 11 of");
        assert_has(
            server.error("INSERT INTO log SELECT min(name), id % 20 FROM t GROUP BY 2"),
            "20 of 20 rows",
        );
        server.sql(&format!("{lenient}; {grouped}"));
        assert_eq!(server.sql(counts), "3|11");
    }
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn an_insert_outlives_a_backend_and_then_all() {
    let mut backends = Vec::from([(); 3].map(|()| Backend::start()));
    let cluster = Cluster::of(&backends, &[]);
    cluster.submit("fill");
    cluster.assert_loaded_once("fill");
    cluster.server.sql(TABLES);
    let (query, sum) = ("SELECT count(*), sum(id) FROM log", ROWS * (ROWS - 1) / 2);
    let (insert, victim) = (GROUPED.replace("latest", "log"), backends.remove(0));
    let pause = victim.pause_at("segment-written");
    std::thread::scope(|scope| {
        scope.spawn(move || {
            pause.reached();
            drop(victim);
        });
        cluster.server.sql(&insert);
    });
    assert_eq!(cluster.server.sql(query), format!("700|{sum}"));
    assert_has(cluster.server.log(), "has lost a backend");

    drop(backends);
    crate::support::wait_until("all are down", || {
        cluster.server.sql("SHOW BACKENDS WHERE BePort > 0 AND Alive = 'true'").is_empty()
    });
    cluster.server.sql(&insert);
    assert_eq!(cluster.server.sql(query), format!("1400|{}", 2 * sum));
}
