//! The scenarios of the Broker Load guides, against MinIO and HDFS.

use base64::Engine;

use crate::support::files::{TABLE, TOTALS, batch, csv, gzip, orc, parquet, totals};
use crate::support::services::{Service, services};
use crate::support::{Server, assert_has};

const AS_HDFS: &str = "WITH HDFS ('hadoop.username' = 'hdfs')";

/// Creates `t`, puts each file under `/name/`, runs the job with `@` for that folder, and gives the rows.
fn on_hdfs(name: &str, files: &[(&str, &[u8])], create: &str, job: &str) -> (Server, String) {
    let (hdfs, server) = (Service::up("hdfs"), Server::start());
    files.iter().for_each(|(path, content)| hdfs.put(&format!("/{name}/{path}"), content));
    server.sql(create);
    let job = job.replace('@', &format!("{}/{name}", hdfs.get("QS_HDFS_URL")));
    server.load_label("job", &format!("({job}) {AS_HDFS}"));
    let rows = server.sql("SELECT * FROM t ORDER BY 1");
    (server, rows)
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn compressed_csv_from_s3() {
    let (s3, server) = (Service::up("s3"), Server::start());
    s3.put("private/guide/people", gzip(b"\"ann\",1\n\"bo\",2\n"));
    server.sql(TABLE);
    let keys = s3.s3_properties().replace("s3.", "AWS_");
    let data = "DATA INFILE ('s3://private/guide/people') INTO TABLE t COLUMNS TERMINATED BY ',' FORMAT AS 'CSV' (name, id)";
    let storage =
        format!("WITH S3 ('provider' = 'S3', {keys}, 'AWS_REGION' = 'us-east-1', 'compress_type' = 'GZ'");
    server.load_label("plain", &format!("({data}) {storage}) PROPERTIES ('timeout' = '3600')"));
    server.load_label(
        "trimmed",
        &format!("({data} PROPERTIES ('trim_double_quotes' = 'true')) {storage}, 'use_path_style' = 'true')"),
    );
    assert_eq!(server.sql("SELECT * FROM t ORDER BY 1, 2"), "1|\"ann\"\n1|ann\n2|\"bo\"\n2|bo");

    // MinIO checks the token, and has not issued this one.
    server.sql(&format!("LOAD LABEL token ({data}) {storage}, 'AWS_TOKEN' = 'expired')"));
    assert_has(server.ended_job("token"), "|CANCELLED|");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn text_across_blocks_by_host_and_port() {
    let (hdfs, server) =
        (Service::up("hdfs"), Server::with(&[("QUAYSIDE_MIN_BYTES_PER_BROKER_SCANNER", "700000")]));
    hdfs.put("/blocks/a.txt", csv(0..200_000) + "bad\n");
    server.sql(TABLE);
    let url = hdfs.get("QS_HDFS_URL");
    let data =
        format!("DATA INFILE ('{url}/blocks/a.txt') INTO TABLE t COLUMNS TERMINATED BY '\\t' (id, name)");
    let job = server.load_label(
        "job",
        &format!("({data}) {AS_HDFS} PROPERTIES ('timeout' = '1200', 'max_filter_ratio' = '0.1')"),
    );
    assert_has(job, "dpp.abnorm.ALL=1;");
    assert_eq!(server.sql(TOTALS), totals(200_000));
    let function = format!(
        "HDFS('uri' = '{url}/blocks/*', 'fs.defaultFS' = '{url}', 'format' = 'csv', 'column_separator' = '|')"
    );
    assert_eq!(server.sql(&format!("SELECT count(*) FROM {function}")), "200001");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn a_nameservice_is_read_before_and_after_a_failover() {
    let (hdfs, server) = (Service::up("hdfs-ha"), Server::start());
    hdfs.put("/ha/before", csv(0..10));
    hdfs.put("/ha/after", csv(10..20));
    server.sql(TABLE);
    let storage = format!(
        "WITH HDFS ('fs.defaultFS' = 'hdfs://Cluster', 'hadoop.username' = 'hdfs', 'dfs.nameservices' = 'Cluster', \
         'dfs.ha.namenodes.Cluster' = 'NN1, NN2', 'dfs.namenode.rpc-address.Cluster.NN1' = '{}', \
         'dfs.namenode.rpc-address.Cluster.NN2' = '{}', 'dfs.client.failover.proxy.provider.Cluster' = \
         'org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider')",
        hdfs.get("QS_HDFS_HA_NN1"),
        hdfs.get("QS_HDFS_HA_NN2"),
    );
    server.load_label("one", &format!("(DATA INFILE ('hdfs://Cluster/ha/before') INTO TABLE t) {storage}"));
    services(&["failover"]);
    server.load_label("two", &format!("(DATA INFILE ('hdfs://Cluster/ha/after') INTO TABLE t) {storage}"));
    assert_eq!(server.sql(TOTALS), totals(20));
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn two_globs_into_two_tables() {
    let (server, rows) = on_hdfs(
        "globs",
        &[("file-10a", b"1,5\n"), ("file-10b", b"2,6\n"), ("file-20a", b"7,8\n")],
        "CREATE TABLE t (a INT, b INT) PARTITION BY RANGE(a) (PARTITION p1 VALUES LESS THAN ('5'), \
         PARTITION p2 VALUES LESS THAN ('9')); CREATE TABLE u LIKE t",
        "DATA INFILE ('@/file-10*') INTO TABLE t PARTITION (p1) COLUMNS TERMINATED BY ',' (a, tmp_b) SET (b = tmp_b + 1), \
         DATA INFILE ('@/file-20*') INTO TABLE u COLUMNS TERMINATED BY ',' (a, b)",
    );
    assert_eq!((rows, server.sql("SELECT * FROM u")), ("1|6\n2|7".into(), "7|8".into()));
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn hive_text_and_parquet_without_a_suffix() {
    let (_, rows) = on_hdfs(
        "hive",
        &[
            ("text/day=1/000000_0", b"1\x01a\n"),
            ("text/day=2/000000_0", b"2\x01b\n"),
            ("typed", &parquet(3..4)),
        ],
        TABLE,
        r"DATA INFILE ('@/text/*/*') INTO TABLE t COLUMNS TERMINATED BY '\\x01', DATA INFILE ('@/typed') INTO TABLE t FORMAT AS 'parquet' (id, name)",
    );
    assert_eq!(rows, "1|a\n2|b\n3|n3");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn columns_from_the_path() {
    let (_, rows) = on_hdfs(
        "path",
        &[("city=x/day=2031-01-02/0", b"1\t2\t3\n"), ("city=y/day=2031-01-03/0", b"4\t5\t6\n")],
        "CREATE TABLE t (a INT, b INT, c INT, city VARCHAR(9), day DATE)",
        "DATA INFILE ('@/city=x/*/*') INTO TABLE t FORMAT AS 'csv' (a, b, c) COLUMNS FROM PATH AS (city, day)",
    );
    assert_eq!(rows, "1|2|3|x|2031-01-02");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn filters_before_and_after_the_mapping() {
    let (_, rows) = on_hdfs(
        "filters",
        &[("a", b"1\t-1\t7\n1\t0\t8\n5\t0\t9\n")],
        "CREATE TABLE t (a INT, b INT, c INT)",
        "DATA INFILE ('@/a') INTO TABLE t (a, b, c) SET (b = b + 1) PRECEDING FILTER a = 1 WHERE a > b",
    );
    assert_eq!(rows, "1|0|7");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn a_time_in_a_folders_name() {
    let (_, rows) = on_hdfs(
        "time",
        &[("ts=2031-02-03 04%3A05%3A06/a", b"1,2\n")],
        "CREATE TABLE t (ts DATETIME, a INT, b INT) DISTRIBUTED BY HASH(ts) BUCKETS 10 PROPERTIES ('replication_num' = '3')",
        "DATA INFILE ('@/*/a') INTO TABLE t COLUMNS TERMINATED BY ',' (a, b) COLUMNS FROM PATH AS (ts) \
         SET (ts = str_to_date(ts, '%Y-%m-%d %H%%3A%i%%3A%s'))",
    );
    assert_eq!(rows, "2031-02-03 04:05:06|1|2");
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn merge_and_a_sequence_column() {
    let (server, rows) = on_hdfs(
        "merge",
        &[("changes", b"1\t101\t0\n2\t5\t6\n"), ("versions", b"1\t9\tnew\n1\t3\told\n")],
        "CREATE TABLE t (k INT, v1 INT, v2 INT) UNIQUE KEY(k); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2); \
         CREATE TABLE u (k INT, v STRING) UNIQUE KEY(k) PROPERTIES ('function_column.sequence_type' = 'int')",
        "MERGE DATA INFILE ('@/changes') INTO TABLE t (k, v2, v1) DELETE ON v2 > 100, \
         DATA INFILE ('@/versions') INTO TABLE u (k, seq, v) ORDER BY seq",
    );
    assert_eq!((rows, server.sql("SELECT * FROM u")), ("2|6|5".into(), "1|new".into()));
}

#[test]
#[ignore = "needs HDFS: run with --include-ignored"]
fn json_paths_pair_with_fields_by_position() {
    let paths = r#"PROPERTIES ('json_root' = '$.item', 'jsonpaths' = '["$.id", "$.city", "$.code"]')"#;
    let (_, rows) = on_hdfs(
        "json",
        &[("a.json", br#"{"item": {"id": 1, "city": "x", "code": "c"}}"#)],
        "CREATE TABLE t (id INT, city STRING, code STRING)",
        &format!(
            "DATA INFILE ('@/a.json') INTO TABLE t FORMAT AS 'json' {paths}, \
             DATA INFILE ('@/a.json') INTO TABLE t FORMAT AS 'json' (id, code, city) SET (id = id * 10) {paths}"
        ),
    );
    assert_eq!(rows, "1|x|c\n10|c|x");
}

#[test]
#[ignore = "needs HDFS and Kerberos: run with --include-ignored"]
fn a_hive_table_through_a_broker_with_kerberos() {
    let hdfs = Service::up("hdfs-kerberos");
    let server = Server::with(&[("KRB5_CONFIG", hdfs.get("KRB5_CONFIG"))]);
    hdfs.put("/warehouse/text/c4=2022-04-10/000000_0", "1,a\n");
    hdfs.put("/warehouse/orc/c4=2022-04-11/000000_0", orc(&batch(2..3, ["_col0", "_col1"])));
    server.sql(
        "CREATE TABLE t (c1 INT NOT NULL, c4 DATE, c2 STRING) UNIQUE KEY(c1, c4) \
         PARTITION BY RANGE(c4) (PARTITION P_202204 VALUES [('2022-04-01'), ('2022-05-01'))) DISTRIBUTED BY HASH(c1) BUCKETS 1 \
         PROPERTIES ('dynamic_partition.enable' = 'true', 'dynamic_partition.time_unit' = 'MONTH', \
         'dynamic_partition.start' = '-2147483648', 'dynamic_partition.end' = '2', 'dynamic_partition.prefix' = 'P_')",
    );
    let [url, principal, keytab] =
        ["URL", "PRINCIPAL", "KEYTAB"].map(|name| hdfs.get(&format!("QS_HDFS_KERBEROS_{name}")));
    let job = |folder: &str, format: &str, login: &str| {
        let [c1, c2] = if folder == "orc" { ["_col0", "_col1"] } else { ["c1", "c2"] };
        format!(
            "(DATA INFILE ('{url}/warehouse/{folder}/*/*') INTO TABLE t {format} ({c1}, {c2}) COLUMNS FROM PATH AS (c4) \
             SET (c4 = str_to_date(c4, '%Y-%m-%d'), c1 = {c1}, c2 = {c2})) WITH BROKER 'broker1' ({login})"
        )
    };
    let login = format!(
        "'hadoop.security.authentication' = 'kerberos', 'kerberos_principal' = '{principal}', \
         'dfs.data.transfer.protection' = 'authentication'"
    );
    let content = base64::prelude::BASE64_STANDARD.encode(std::fs::read(keytab).unwrap());
    server.load_label(
        "text",
        &job("text", "COLUMNS TERMINATED BY ','", &format!("{login}, 'kerberos_keytab' = '{keytab}'")),
    );
    server.load_label(
        "orc",
        &job("orc", "FORMAT AS 'orc'", &format!("{login}, 'kerberos_keytab_content' = '{content}'")),
    );
    assert_eq!(server.sql("SELECT * FROM t ORDER BY 1"), "1|2022-04-10|a\n2|2022-04-11|n2");

    server.sql(&format!(
        "LOAD LABEL simple {}",
        job("orc", "FORMAT AS 'orc'", "'username' = 'hdfs', 'password' = ''")
    ));
    assert_has(server.ended_job("simple"), "HDFS refused access");
    assert_has(server.error("CANCEL LOAD FROM d WHERE LABEL = 'orc'"), "no uncompleted job");
    assert!(!format!("{}{}", server.sql("SHOW LOAD"), server.log()).contains(&content));
}
