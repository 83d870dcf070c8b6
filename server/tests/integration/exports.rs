//! INTO OUTFILE and EXPORT TABLE. `clients/with_exports.py` has other programs read the files.

use std::path::PathBuf;

use crate::support::backend::{Backend, SECRET};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

const KINDS: &str = r#"CREATE TABLE kinds (id INT, ok BOOLEAN, tiny TINYINT, big BIGINT, large LARGEINT, single FLOAT, ratio DOUBLE,
        price DECIMAL(9,2), long_price DECIMAL(38,9), wide DECIMAL(60,20), day DATE, at DATETIME(6), instant TIMESTAMPTZ(3), code CHAR(3),
        name STRING, bytes VARBINARY, v4 IPV4, v6 IPV6, doc JSON, loose VARIANT, list ARRAY<ARRAY<STRING>>, pairs MAP<STRING, DATE>,
        point STRUCT<x: LARGEINT, y: DATETIME(3)>);
    INSERT INTO kinds VALUES
    (1, true, -128, -9223372036854775808, -170141183460469231731687303715884105728, 0.1, 5e-324, -0.01, 12345678901234567890123456789.123456789,
        '1234567890123456789012345678901234567890.00000000000000000001', '0001-01-01', '0001-01-01 00:00:00.000001', '1969-12-31 23:59:58.5+00:00', 'a',
        'tab\t"quote" \\ line\r\né', 'a,b', '10.0.0.1', '::1', '{"a":[1,"x\\ty"]}', '{"b":1}', [['a,"b"', NULL], [], NULL], {'k': '2031-02-03', 'n': NULL},
        named_struct('x', 1, 'y', '1969-12-31 23:59:59.001')),
    (2, false, 127, 9223372036854775807, 0, 'NaN', '-Infinity', 0, 0, 0, '9999-12-31', '9999-12-31 23:59:59.999999', '2031-02-03 04:05:06+08:00', '',
        '\\N', '', '0.0.0.0', '::', '"7"', '7', [], {}, named_struct('x', NULL, 'y', NULL));
    INSERT INTO kinds (id) VALUES (3);
    CREATE TABLE copied LIKE kinds"#;

/// About 18 MB that do not compress much.
const MANY: &str = "CREATE TABLE many AS SELECT number AS id, sha2(CAST(number AS STRING), 512) AS name FROM numbers('number' = '130000')";
const TOTALS: &str = "SELECT count(*), sum(CAST(id AS BIGINT)), sum(crc32(name)) FROM";

fn folder(server: &Server) -> PathBuf {
    server.data().with_file_name("files")
}

fn uri(server: &Server, start: &str) -> String {
    format!("file://{}/{start}", folder(server).display())
}

/// With the hidden ones.
fn sizes(server: &Server, name: &str) -> Vec<u64> {
    let entries = folder(server).join(name).read_dir().into_iter().flatten();
    entries.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len())).collect()
}

fn state(server: &Server, label: &str) -> String {
    server.field(&format!("SHOW EXPORT WHERE LABEL = '{label}'"), "State")
}

#[test]
fn every_type_survives_a_round_trip() {
    let server = Server::start();
    server.sql(KINDS);
    let expected = server.sql("SELECT * FROM kinds ORDER BY id");
    let codecs = [
        ("csv_with_names", &["plain", "gz", "bz2", "zstd", "lz4block", "snappyblock"][..]),
        ("csv_with_names_and_types", &["plain"]),
        ("parquet", &["snappy", "gzip", "brotli", "zstd", "lz4", "plain"]),
        ("orc", &["zlib", "snappy", "zstd", "plain"]),
    ];
    for (format, codec) in
        codecs.iter().flat_map(|(format, codecs)| codecs.iter().map(move |codec| (format, codec)))
    {
        let mut properties = format!("'compress_type' = '{codec}'");
        let mut reading = String::new();
        if format.starts_with("csv") {
            properties += ", 'enclose' = '\"', 'column_separator' = ','";
            reading = format!(", {properties}");
        }
        let start = format!("{format}-{codec}/a_");
        let export = format!(
            "SELECT * FROM kinds INTO OUTFILE '{}' FORMAT AS {format} PROPERTIES ({properties})",
            uri(&server, &start)
        );
        assert_eq!(server.field(&export, "TotalRows"), "3");
        let files = format!("LOCAL('file_path' = '{start}*', 'format' = '{format}'{reading})");
        let load =
            format!("INSERT OVERWRITE TABLE copied SELECT * FROM {files}; SELECT * FROM copied ORDER BY id");
        assert_eq!(server.sql(&load), expected, "{format} {codec}");
    }
}

#[test]
fn sketches_survive_in_their_encodings() {
    let server = Server::start();
    let rows = "SELECT bitmap_from_string('1,5000000000') AS ids, hll_hash('a') AS seen";
    for (format, text) in
        [("csv_with_names", ""), ("parquet", "to_base64_binary"), ("orc", "to_base64_binary")]
    {
        server.sql(&format!(
            "{rows} INTO OUTFILE '{}' FORMAT AS {format}",
            uri(&server, &format!("{format}/"))
        ));
        let values = format!(
            "bitmap_to_string(bitmap_from_base64({text}(ids))), hll_cardinality(hll_from_base64({text}(seen)))"
        );
        let files = format!("LOCAL('file_path' = '{format}/*', 'format' = '{format}')");
        assert_eq!(server.sql(&format!("SELECT {values} FROM {files}")), "1,5000000000|1");
    }
}

#[test]
fn files_keep_to_their_size_and_replace_others_only_when_asked() {
    let server = Server::with(&[("QUAYSIDE_ENABLE_DELETE_EXISTING_FILES", "true")]);
    server.sql(MANY);
    for (round, format) in ["csv_with_names", "parquet", "orc"].into_iter().enumerate() {
        let export = format!(
            "SELECT * FROM many INTO OUTFILE '{}' FORMAT AS {format} PROPERTIES ('max_file_size' = '5MB', 'compress_type' = 'plain', 'success_file_name' = 'DONE'",
            uri(&server, "out/a_")
        );
        if round > 0 {
            assert_has(server.error(&format!("{export})")), "a_DONE exists already");
        }
        let count = server.field(&format!("{export}, 'delete_existing_files' = 'true')"), "FileNumber");
        let sizes = sizes(&server, "out");
        assert_eq!(count, (sizes.len() - 1).to_string());
        assert!(sizes.len() > 4 && sizes.iter().all(|size| *size <= 5 << 20), "{sizes:?}");
        let files = format!("LOCAL('file_path' = 'out/a_*_*', 'format' = '{format}')");
        assert_eq!(server.sql(&format!("{TOTALS} {files}")), server.sql(&format!("{TOTALS} many")));
    }
}

#[test]
fn a_refused_or_failed_export_leaves_nothing() {
    let server = Server::start();
    server.sql(&format!("{MANY}; CREATE USER u IDENTIFIED BY 'pw'; GRANT SELECT_PRIV ON d.* TO u"));
    let to = format!("INTO OUTFILE '{}'", uri(&server, "out/"));
    let late = "SELECT id, if(id = 129999, 'a\tb', name) AS name FROM many ORDER BY id";
    for (statement, cause) in [
        (
            format!("{late} {to} PROPERTIES ('max_file_size' = '5MB', 'success_file_name' = 'DONE')"),
            "column name: the value 'a",
        ),
        (
            format!("SELECT 1 {to} PROPERTIES ('delete_existing_files' = 'true')"),
            "enable_delete_existing_files",
        ),
        (format!("SELECT 1 {to} PROPERTIES ('max_file_size' = '1KB')"), "between 5MB and 2GB"),
        (format!("SELECT 1 {to} PROPERTIES ('colum_separator' = ',')"), "colum_separator"),
        (format!("SELECT 1 {to} PROPERTIES ('success_file_name' = '../a')"), "part of a file's name"),
        (format!("SELECT 1 AS a, 2 AS A {to} FORMAT AS parquet"), "two columns are called"),
        (format!("SELECT 1 {to} FORMAT AS json"), "format:json is not supported"),
        (format!("SELECT 1 INTO OUTFILE '{}'", uri(&server, "../out/")), "may not contain '..'"),
    ] {
        assert_has(server.error(&statement), cause);
    }
    let reader = server.connect("user=u password=pw dbname=d").unwrap();
    assert_has(server.try_sql_on(&reader, &format!("SELECT 1 {to}")).unwrap_err(), "ADMIN");
    wait_until("the drafts have gone", || sizes(&server, "out").is_empty());
    assert!(!folder(&server).with_file_name("out").exists());
}

#[test]
fn a_job_exports_the_snapshot_of_its_statement_and_can_be_stopped() {
    let server = Server::start();
    server.sql("CREATE TABLE t (id INT, name STRING); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    let export = |table: &str, label: &str, more: &str| {
        format!(
            "EXPORT TABLE {table} TO '{}' PROPERTIES ('label' = '{label}'{more})",
            uri(&server, &format!("{label}/"))
        )
    };
    server.sql(&format!("{}; DELETE FROM t", export("t WHERE id > 1", "first", ", 'columns' = 'name'")));
    wait_until("it ends", || state(&server, "first") == "FINISHED");
    assert_eq!(
        server.sql("SELECT * FROM LOCAL('file_path' = 'first/*', 'format' = 'csv') ORDER BY 1"),
        "b\nc"
    );
    assert_has(server.field("SHOW EXPORT", "OutfileInfo"), r#""totalRows":"2""#);
    assert_has(server.error(&export("t", "first", "")), "has already been used");
    assert_has(server.error(&export("t WHERE nothing", "wrong", "")), "nothing");

    server.sql("CREATE VIEW endless AS SELECT * FROM numbers('number' = '1000000000000') WHERE crc32(CAST(number AS STRING)) = 1");
    server.sql(&["cancelled", "cut"].map(|label| export("endless", label, "")).join(";"));
    server.sql(&export("endless", "late", ", 'timeout' = '1'"));
    server.sql("CANCEL EXPORT WHERE LABEL = 'cancelled'");
    assert_eq!([state(&server, "cancelled"), state(&server, "cut")], ["CANCELLED", "EXPORTING"]);
    wait_until("it times out", || state(&server, "late") == "CANCELLED");
    wait_until("the drafts have gone", || sizes(&server, "cancelled").is_empty());

    let server = server.crash();
    wait_until("the restart ends it", || state(&server, "cut") == "CANCELLED");
    assert_eq!(state(&server, "first"), "FINISHED");
    assert_has(server.error("SELECT * FROM LOCAL('file_path' = 'cut/*', 'format' = 'csv')"), "cut/*");
}

#[test]
#[ignore = "needs MinIO and HDFS: run with --include-ignored"]
fn s3_and_hdfs_get_whole_exports_or_nothing() {
    let (s3, hdfs, server) = (
        Service::up("s3"),
        Service::up("hdfs"),
        Server::with(&[("QUAYSIDE_ENABLE_DELETE_EXISTING_FILES", "true")]),
    );
    server.sql(MANY);
    let (name, expected) =
        (format!("export-{}", rand::random::<u64>()), server.sql(&format!("{TOTALS} many")));
    for (kind, start, keys) in [
        ("S3", format!("s3://private/{name}/a_"), s3.s3_properties()),
        (
            "HDFS",
            format!("{}/{name}/a_", hdfs.get("QS_HDFS_URL")),
            format!("'fs.defaultFS' = '{}'", hdfs.get("QS_HDFS_URL")),
        ),
    ] {
        let totals = |format: &str| {
            server.try_sql(&format!("{TOTALS} {kind}('uri' = '{start}*_*', 'format' = '{format}', {keys})"))
        };
        let failing = "SELECT id, if(id = 129999, '\t', name) FROM many ORDER BY id";
        assert_has(
            server.error(&format!(
                "{failing} INTO OUTFILE '{start}' PROPERTIES ('max_file_size' = '5MB', {keys})"
            )),
            "read back",
        );
        assert_has(totals("csv").unwrap_err(), &name);

        server.sql(&format!("SELECT * FROM many INTO OUTFILE '{start}' FORMAT AS csv_with_names PROPERTIES ('success_file_name' = 'DONE', {keys})"));
        assert_eq!(totals("csv_with_names").unwrap(), expected);

        let properties = format!(
            "'label' = '{kind}', 'format' = 'parquet', 'max_file_size' = '5MB', 'delete_existing_files' = 'true'"
        );
        server.sql(&format!("EXPORT TABLE many TO '{start}' PROPERTIES ({properties}) WITH {kind} ({keys})"));
        wait_until("it ends", || state(&server, kind) != "EXPORTING");
        assert_eq!(totals("parquet").unwrap(), expected, "{}", server.sql("SHOW EXPORT"));
    }
    assert!(!server.sql("SHOW EXPORT").contains(s3.get("QS_S3_SECRET_KEY")));
}

/// A coordinator with the table `many`, which is large enough for a task on each backend.
fn coordinator(s3: &Service, backends: &[Backend]) -> Server {
    let server = Server::on_storage(&s3.storage().1, &[SECRET, ("QUAYSIDE_MIN_ROWS_PER_SCANNER", "10")]);
    for backend in backends {
        server.sql(&format!("ALTER SYSTEM ADD BACKEND '{}'", backend.address));
    }
    server.sql("CREATE TABLE many (id BIGINT, name STRING) DISTRIBUTED BY HASH(id) BUCKETS 12");
    server.sql(
        "INSERT INTO many SELECT number, sha2(CAST(number AS STRING), 512) FROM numbers('number' = '150000')",
    );
    server
}

/// The keys in a listing of the bucket `private`, each without `folder`.
fn keys_in(s3: &Service, listing: &str, folder: &str) -> Vec<String> {
    let reply = s3.request(&format!("private?{listing}"), &[]);
    let keys = reply.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap());
    keys.filter_map(|key| key.strip_prefix(folder)).map(str::to_owned).collect()
}

fn objects(s3: &Service, folder: &str) -> Vec<String> {
    keys_in(s3, &format!("list-type=2&prefix={folder}"), folder)
}

fn uploads(s3: &Service, folder: &str) -> Vec<String> {
    keys_in(s3, "uploads=", folder)
}

#[test]
#[ignore = "needs MinIO and HDFS: run with --include-ignored"]
fn backends_write_the_files_and_none_appears_until_all_are_whole() {
    let (s3, hdfs) = (Service::up("s3"), Service::up("hdfs"));
    let backends = [(); 2].map(|()| Backend::start());
    let server = coordinator(&s3, &backends);
    let session = server.connect("user=root dbname=d").unwrap();
    let expected = server.sql(&format!("{TOTALS} many"));
    let name = format!("export-{}", rand::random::<u64>());
    let url = hdfs.get("QS_HDFS_URL");
    for (kind, start, keys) in [
        ("S3", format!("s3://private/{name}/"), s3.s3_properties()),
        ("HDFS", format!("{url}/{name}/"), format!("'fs.defaultFS' = '{url}'")),
    ] {
        let files = format!("{kind}('uri' = '{start}*_*', 'format' = 'csv_with_names', {keys})");
        let export = format!(
            "SELECT *, to_bitmap(id) AS seen FROM many INTO OUTFILE '{start}' FORMAT AS csv_with_names \
             PROPERTIES ('success_file_name' = 'DONE', 'max_file_size' = '12MB', {keys})"
        );
        let [first, last] = backends.each_ref().map(|backend| backend.pause_at("share-written"));
        let summary = std::thread::scope(|scope| {
            let running = scope.spawn(|| server.try_sql_on(&session, &export));
            first.reached();
            last.reached();
            drop(first);
            assert_has(server.error(&format!("{TOTALS} {files}")), &name);
            drop(last);
            running.join().unwrap().unwrap()
        });
        assert_has(summary, "|150000|");
        assert_eq!(server.sql(&format!("{TOTALS} {files}")), expected, "{kind}");
        let sets = format!("SELECT count(*) FROM {files} WHERE bitmap_min(bitmap_from_base64(seen)) = id");
        assert_eq!(server.sql(&sets), "150000");
        assert_has(server.error(&export), "DONE exists already");
    }

    // A backend's file is called id_task_number, and the coordinator's id_number.
    let keys = s3.s3_properties();
    let endings = |case: &str, query: &str| {
        let folder = format!("{name}-{case}");
        server.sql(&format!(
            "{query} INTO OUTFILE 's3://private/{folder}/' FORMAT AS parquet PROPERTIES ({keys})"
        ));
        let files = format!("S3('uri' = 's3://private/{folder}/*', 'format' = 'parquet', {keys})");
        let rows = server.sql(&format!("SELECT count(*) FROM {files}"));
        let names = objects(&s3, &folder);
        format!(
            "{rows}: {}",
            Vec::from_iter(names.iter().map(|key| key.split_once('_').unwrap().1)).join(" ")
        )
    };
    assert_eq!(
        endings("groups", "SELECT id % 1000 AS k, count(*) AS n FROM many GROUP BY 1"),
        "1000: 0_0.parquet 1_0.parquet"
    );
    let one = endings("one", "SELECT id FROM many WHERE id % 150000 = 7");
    assert!(["1: 0_0.parquet", "1: 1_0.parquet"].contains(&one.as_str()), "{one}");
    assert_eq!(endings("none", "SELECT id FROM many WHERE id % 7 = 7"), "0: 0.parquet");
    assert_eq!(endings("sorted", "SELECT id FROM many ORDER BY id"), "150000: 0.parquet");
    assert_eq!(endings("limited", "SELECT id FROM many LIMIT 99999"), "99999: 0.parquet");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn an_export_outlives_a_backend_and_a_failed_one_leaves_nothing() {
    let s3 = Service::up("s3");
    let backends = [(); 3].map(|()| Backend::start());
    let server = coordinator(&s3, &backends);
    let (folder, keys) = (format!("export-{}", rand::random::<u64>()), s3.s3_properties());
    let export = |table: &str, label: &str| {
        server.sql(&format!(
            "EXPORT TABLE {table} TO 's3://private/{folder}/' \
             PROPERTIES ('label' = '{label}', 'format' = 'csv_with_names', 'success_file_name' = 'DONE') WITH S3 ({keys})"
        ))
    };

    server.sql("CREATE VIEW flawed AS SELECT id, if(id > 149000, '\t', name) AS name FROM many");
    export("flawed", "failed");
    wait_until("it fails", || state(&server, "failed") == "CANCELLED");
    assert_has(server.sql("SHOW EXPORT WHERE LABEL = 'failed'"), "read back");
    wait_until("the drafts have gone", || uploads(&s3, &folder).is_empty());

    let pause = backends[0].pause_at("share-written");
    export("many", "cancelled");
    pause.reached();
    wait_until("each backend has a draft", || uploads(&s3, &folder).len() == 3);
    server.sql("CANCEL EXPORT WHERE LABEL = 'cancelled'");
    drop(pause);
    assert_eq!(objects(&s3, &folder), [""; 0]);

    let pause = backends[1].pause_at("share-written");
    export("many", "whole");
    pause.reached();
    backends[1].signal("KILL");
    wait_until("it ends", || state(&server, "whole") != "EXPORTING");
    let files = format!("S3('uri' = 's3://private/{folder}/*_*', 'format' = 'csv_with_names', {keys})");
    assert_eq!(server.sql(&format!("{TOTALS} {files}")), server.sql(&format!("{TOTALS} many")));
    let names = objects(&s3, &folder);
    assert!(names.len() == 3 && names.contains(&"/DONE".to_owned()), "{names:?}");
}
