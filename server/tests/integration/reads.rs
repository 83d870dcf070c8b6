//! Scans, their caches, and the compaction of many tablets.

use std::process::Command;

use crate::support::files::csv;
use crate::support::http::assert_loaded;
use crate::support::mock_store::MockStore;
use crate::support::{Server, assert_has, output, wait_until};

const DAYS: &str = "CREATE TABLE days (day DATE NOT NULL, id INT, note STRING) DUPLICATE KEY(day) \
    AUTO PARTITION BY RANGE (date_trunc(day, 'day')) () DISTRIBUTED BY HASH(id) BUCKETS";

fn fill_days(server: &Server, days: usize, rows: usize) {
    server.sql(&format!(
        "INSERT INTO days SELECT days_add(DATE '2030-01-01', number % {days}), number, md5(number) \
         FROM numbers('number' = '{rows}')"
    ));
}

fn stored_bytes(server: &Server) -> u64 {
    server.segments().iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
#[ignore = "needs python3 with PyMySQL and DuckDB: run with --include-ignored"]
fn tables_of_many_blocks_answer_as_duckdb_does() {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/against_duckdb.py");
    // The second has a cache that holds a part of the tables.
    for (seed, mem_limit) in [("1", "4294967296"), ("2", "50000000")] {
        let server =
            Server::with(&[("QUAYSIDE_MEM_LIMIT", mem_limit), ("QUAYSIDE_MIN_ROWS_PER_SCANNER", "8000")]);
        output(
            Command::new("python3")
                .args([program, seed, "10"])
                .env("MYSQL_TCP_PORT", server.mysql_port.to_string()),
        );
    }
}

#[test]
fn one_load_fills_more_tablets_than_a_file_may_have_row_groups() {
    let server = Server::start();
    server.sql(&format!("{DAYS} 64"));
    fill_days(&server, 601, 100_000);
    let filled = server.sql("SHOW TABLETS FROM days WHERE RowCount > 0").lines().count();
    assert!(filled > 32_767, "{filled} tablets");
    let server = server.crash();
    assert_eq!(server.sql("SELECT count(*), sum(id) FROM days WHERE id >= 0"), "100000|4999950000");
    assert_eq!(server.sql("SELECT day FROM days WHERE id = 602"), "2030-01-02");
}

#[test]
fn small_tablets_are_compacted_into_one_segment() {
    let server = Server::start();
    server.sql(&format!("{DAYS} 4 PROPERTIES ('disable_auto_compaction' = 'true')"));
    (0..3).for_each(|_| fill_days(&server, 50, 3000));
    server.sql("DELETE FROM days WHERE id = 7; ADMIN COMPACT TABLE days");
    wait_until("one segment is left", || server.segments().len() == 1);
    assert_eq!(server.crash().sql("SELECT count(*), sum(id) FROM days WHERE id >= 0"), "8997|13495479");
}

#[test]
fn a_dropped_partition_frees_its_part_of_a_shared_segment() {
    let server = Server::start();
    server.sql(&format!("{DAYS} 2"));
    fill_days(&server, 2, 20_000);
    let before = stored_bytes(&server);
    server.sql("ALTER TABLE days DROP PARTITION p20300101000000 FORCE");
    wait_until("the space is freed", || stored_bytes(&server) < before * 6 / 10);
    assert_eq!(server.sql("SELECT count(*), min(id) FROM days"), "10000|1");
}

#[test]
fn a_table_whose_lock_is_taken_holds_up_no_other_compaction() {
    let server = Server::start();
    for table in ["slow", "other"] {
        server.sql(&format!(
            "CREATE TABLE {table} (k INT, v INT) UNIQUE KEY(k) DISTRIBUTED BY HASH(k) BUCKETS 1"
        ));
        (1..=2).for_each(|k| _ = server.sql(&format!("INSERT INTO {table} VALUES ({k}, {k})")));
    }
    let [updater, compactor] = [(); 2].map(|()| server.connect("user=root dbname=d").unwrap());
    let store = MockStore::serving(csv(0..10));
    store.state().stalled = true;
    let update = format!(
        "SET query_timeout = 100, insert_timeout = 100; UPDATE slow SET v = 0 WHERE k IN (SELECT id FROM \
         S3('uri' = 's3://b/a.csv', 'format' = 'csv', 'csv_schema' = 'id:int;name:string', 's3.endpoint' = '{}', \
         's3.access_key' = 'id', 's3.secret_key' = 'key'))",
        store.endpoint
    );
    std::thread::scope(|threads| {
        threads.spawn(|| server.try_sql_on(&updater, &update).unwrap());
        wait_until("the UPDATE reads", || store.state().requests.iter().any(|head| head.starts_with("get ")));
        let waiting = threads.spawn(|| server.try_sql_on(&compactor, "ADMIN COMPACT TABLE slow").unwrap());
        wait_until("the merge is written", || server.segments().len() == 5);
        server.sql("ADMIN COMPACT TABLE other");
        assert!(!waiting.is_finished());
        store.resume();
    });
    assert_eq!(server.sql("SELECT * FROM slow ORDER BY k"), "1|0\n2|0");
}

#[test]
fn a_load_cannot_pass_the_limit_on_partitions() {
    let server = Server::start();
    server.sql(
        "CREATE TABLE t (k INT NOT NULL) AUTO PARTITION BY LIST (k) () DISTRIBUTED BY HASH(k) BUCKETS 1",
    );
    let keys = |first: usize, count| (first..first + count).map(|key| format!("{key}\n")).collect::<String>();
    (0..10).for_each(|load| assert_loaded(&server.load("t", &[], keys(load * 2000, 2000)), 2000));
    assert_has(server.error("INSERT INTO t VALUES (20000)"), "at most 20000 partitions");
    server.sql("INSERT INTO t VALUES (19999)");
}

#[test]
fn a_second_scan_reads_no_file_and_the_cache_stays_within_its_share() {
    let server = Server::with(&[("QUAYSIDE_MEM_LIMIT", "16000000")]);
    server.sql(&format!("{DAYS} 1"));
    fill_days(&server, 1, 400_000);
    let analyzed = |query: &str| server.sql(&format!("EXPLAIN ANALYZE {query}"));
    let (ids, notes) = ("SELECT sum(id) FROM days", "SELECT sum(length(note)) FROM days");
    assert!(!analyzed(ids).contains("file_reads=0"));
    assert_has(analyzed(ids), "file_reads=0");
    assert_eq!([server.sql(notes), server.sql(notes)], ["12800000"; 2]);
    assert!(!analyzed(notes).contains("file_reads=0"));
}

#[test]
fn many_groups_have_the_same_results_in_buckets_after_merging_those_and_on_disk() {
    const ROWS: i64 = 600_000;
    const KEYS: i64 = 150_001;
    let rows = format!(
        "(SELECT nullif(number % {KEYS}, 5) AS k, concat('the key ', number % {KEYS} DIV 3) AS name, \
         nullif(number, 7) AS v FROM numbers('number' = '{ROWS}')) AS t"
    );
    let groups = format!(
        "(SELECT k, name, count(v) AS n, sum(v) AS s, max(v) AS m, avg(v) AS a FROM {rows} GROUP BY k, name)"
    );
    let query = format!(
        "SELECT count(*), count(k), sum(n * n), sum(s * (k % 10)), sum(m), sum(floor(a)) FROM {groups} AS g"
    );
    let mut totals = [0; 4];
    for key in 0..KEYS {
        let values = Vec::from_iter((key..ROWS).step_by(KEYS as usize).filter(|&value| value != 7));
        let (count, sum) = (values.len() as i64, values.iter().sum::<i64>());
        let own = [
            count * count,
            if key == 5 { 0 } else { sum * (key % 10) },
            values[values.len() - 1],
            sum / count,
        ];
        totals.iter_mut().zip(own).for_each(|(total, own)| *total += own);
    }
    let wanted = format!("{KEYS}|{}|{}", KEYS - 1, totals.map(|total| total.to_string()).join("|"));
    for (mem_limit, stays_in_memory) in [("8000000000", true), ("400000000", true), ("60000000", false)] {
        let server = Server::with(&[("QUAYSIDE_MEM_LIMIT", mem_limit)]);
        assert_eq!(server.sql(&query), wanted, "{mem_limit}");
        let plan = server.sql(&format!("EXPLAIN ANALYZE {query}"));
        let second = plan.lines().find(|line| line.contains("mode=FinalPartitioned")).unwrap();
        assert_eq!(second.contains("output_rows=0,"), stays_in_memory, "{mem_limit}: {plan}");
        // Each side's partitions must hold the keys that the other's do.
        let sums = format!("(SELECT k, sum(v) AS s FROM {rows} GROUP BY k)");
        let joined =
            format!("SELECT count(*) FROM {sums} AS a JOIN {sums} AS b USING (k) WHERE a.s = b.s + a.k * 0");
        assert_eq!(server.sql(&joined), (KEYS - 1).to_string());
    }
}

#[test]
fn the_join_that_leaves_few_rows_goes_first() {
    let server = Server::start();
    for (table, columns, rows) in [
        ("sales", "number % 1000 AS day, number % 499 AS shop", 50_000),
        ("days", "number % 7 AS weekday", 1000),
        ("shops", "number % 100 AS city", 499),
    ] {
        server.sql(&format!(
            "CREATE TABLE {table} AS SELECT number AS id, {columns} FROM numbers('number' = '{rows}')"
        ));
    }
    let query = "SELECT count(*), sum(weekday), sum(s.id) FROM sales s JOIN days d ON s.day = d.id \
        JOIN shops p ON s.shop = p.id AND weekday + city > 5 WHERE city = 3";
    let sales = Vec::from_iter((0..50_000).filter(|id| id % 499 % 100 == 3 && id % 1000 % 7 > 2));
    let (weekdays, ids): (i64, i64) = (sales.iter().map(|id| id % 1000 % 7).sum(), sales.iter().sum());
    assert_eq!(server.sql(query), format!("{}|{weekdays}|{ids}", sales.len()));
    let plan = server.sql(&format!("EXPLAIN {query}"));
    assert_has(plan.lines().rfind(|line| line.contains("HashJoinExec")).unwrap(), "shop");
}

#[test]
fn a_common_member_of_a_variant_is_read_without_its_documents() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id INT, v VARIANT) DUPLICATE KEY(id) DISTRIBUTED BY HASH(id) BUCKETS 1");
    server.sql(
        r#"INSERT INTO t SELECT number, concat('{"a":{"b":', number % 3, '},"note":"', md5(number), '"}')
           FROM numbers('number' = '9000')"#,
    );
    server.sql("ADMIN COMPACT TABLE t");
    wait_until("one segment is left", || server.segments().len() == 1);
    let segment = server.segments().remove(0);
    let mut bytes = std::fs::read(&segment).unwrap();
    let among_documents = bytes.len() / 2;
    bytes[among_documents] ^= 1;
    std::fs::write(&segment, bytes).unwrap();
    assert_eq!(server.sql("SELECT sum(CAST(v['a']['b'] AS INT)) FROM t"), "9000");
    assert_has(server.error("SELECT max(CAST(v['note'] AS STRING)) FROM t"), "damaged");
}
