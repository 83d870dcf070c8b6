//! `quayside load`.

use std::path::Path;
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};

use crate::support::files::{TABLE, TOTALS, csv, gzip, parquet, totals};
use crate::support::http::{ROOT, assert_loaded};
use crate::support::{BINARY, Server, assert_has, output, wait_until};

pub(crate) fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).env_clear().arg("load").args(arguments.split(' '));
    command
}

/// Checks the exit code, and gives all that was printed.
#[track_caller]
pub(crate) fn run(mut command: Command, code: i32) -> String {
    let ran = command.output().unwrap();
    let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    assert_eq!(ran.status.code(), Some(code), "{text}");
    text
}

pub(crate) fn on_server(server: &Server, arguments: &str) -> Command {
    command(
        &server.data().with_file_name("files"),
        &format!("{arguments} --url http://127.0.0.1:{}", server.http_port),
    )
}

#[test]
fn it_creates_a_table_that_keeps_every_value() {
    let folder = tempfile::tempdir().unwrap();
    let sql = |script| {
        output(Command::new(BINARY).current_dir(&folder).args(["sql", "--data-dir", "data", "-c", script]))
    };
    let filler = "A,1,1,1,1,true,2030-01-01,2030-01-01,2030-01-01,1,,\r\n".repeat(20_000);
    let sheet = format!(
        "\u{feff}Full name,zip,id,long,price,ok,day,at,odd,ratio,unused,\r\n{filler},,,,,,,,,,,\r\n\
         \"Bond, \"\"J\"\"\",007,9007199254740993,123456789012345678901,0.125,FALSE,,2030-01-02T03:04:05.25,2030-02-30,1e-05,,\r\n"
    );
    std::fs::write(folder.path().join("a.CSV.gz"), gzip(sheet.as_bytes())).unwrap();
    let load =
        |arguments: &str, code| run(command(folder.path(), &format!("{arguments} --data-dir data")), code);
    assert_has(load("a.CSV.gz -t new.t", 1), "add --create");
    let types = "`Full name` text,`zip` text,`id` bigint,`long` text,`price` decimal(18,3),`ok` boolean,`day` date,`at` datetime(2),`odd` text,`ratio` double,`unused` text)";
    assert_has(load("a.CSV.gz -t new.t --create --dry-run", 0).replace("\n  ", "").replace('\n', ""), types);
    let created = load("a.CSV.gz -t new.t --create", 0);
    ["zip would have a narrower type but for the value 007", "a.CSV.gz: loaded 20001 rows"]
        .iter()
        .for_each(|part| assert_has(&created, part));
    assert_has(
        sql("SELECT * FROM new.t WHERE id > 1"),
        "Bond, \"J\"\t007\t9007199254740993\t123456789012345678901\t0.125\t0\t\\N\t2030-01-02 03:04:05.25\t2030-02-30\t1e-05\t\n",
    );
    assert_has(load("a.CSV.gz -t new.t --create", 0), "0 loaded, 1 skipped");

    let documents = [
        "[\n{\"n\": 1, \"code\": \"007\", \"any\": true}\n]",
        "{\n\"n\": 2.5,\n\"any\": \"x\"\n}",
        "{\"n\": 3, \"late\": [1]}\n{\"n\": 4}",
    ];
    (0..)
        .zip(documents)
        .for_each(|(name, text)| std::fs::write(folder.path().join(format!("{name}.json")), text).unwrap());
    load("0.json 1.json 2.json -t new.j --create", 0);
    assert_eq!(
        sql("SELECT * FROM new.j WHERE n < 4 ORDER BY n"),
        "n\tcode\tany\tlate\n1.0\t007\ttrue\t\\N\n2.5\t\\N\t\"x\"\t\\N\n3.0\t\\N\t\\N\t[1]\n"
    );
}

#[test]
fn a_second_run_loads_only_what_an_interrupted_one_left() {
    let server = Server::on_faulty_disk(&[]);
    server.write_file("a.parquet", parquet(0..10));
    server.write_file("b.tsv", format!("id\tname\n{}", csv(10..20)));
    server.write_file("c.csv", "NAME,id\nn20,20\n");
    run(on_server(&server, "a.parquet -t d.t --create"), 0);
    let pause = server.pause_at("segment-synced");
    let mut first = on_server(&server, "a.parquet b.tsv c.csv -t d.t").stdout(Stdio::null()).spawn().unwrap();
    pause.reached();
    first.kill().and_then(|()| first.wait()).unwrap();
    drop(pause);
    // The server finishes a load whose body it has.
    wait_until("b.tsv is in", || server.sql(TOTALS) == totals(20));
    assert_has(
        run(on_server(&server, "a.parquet b.tsv c.csv -t d.t"), 0),
        "3 files: 1 loaded, 2 skipped, 0 left",
    );
    assert_eq!(server.sql(TOTALS), totals(21));
    server.sql(&format!("DROP TABLE t; {TABLE}"));
    assert_has(run(on_server(&server, "c.csv -t d.t"), 0), "1 loaded");
    assert_has(run(on_server(&server, "c.csv -t d.t --label-prefix again"), 0), "1 loaded");
}

#[test]
fn exit_codes_and_messages_tell_what_went_wrong() {
    let server = Server::start();
    server.sql(&format!("{TABLE}; CREATE USER u IDENTIFIED BY 'pw'; GRANT LOAD_PRIV ON d.t TO u"));
    server.write_file("bad.csv", "id,name\n1,n1\n\u{1b}[2J,n2\n");
    server.write_file("good.csv", "id,name\n0,n0\n");
    let load = |arguments: &str, code| run(on_server(&server, arguments), code);
    let failed = load("bad.csv good.csv -t d.t", 1);
    ["too many filtered rows", "line 3: column(id)", "2 left"]
        .iter()
        .for_each(|part| assert_has(&failed, part));
    assert!(!failed.contains('\u{1b}'));
    assert_has(load("good.csv -t d.t --dry-run", 0), r#"{"id":"0","name":"n0"}"#);
    assert_has(load("good.csv -t d.t --user u --password no", 1), "Access denied");
    assert_has(
        load("bad.csv good.csv -t d.t -o max_filter_ratio=0.5 --user u --password pw", 3),
        "2 rows, 1 rejected",
    );
    assert_eq!(server.sql(TOTALS), totals(2));
    assert_has(load("good.csv -t d.t -o max_filter_ration=1", 2), "max_filter_ratio");

    let files: [(&str, &[u8], &str); 8] = [
        ("t", b"id;name\n1;a\n", "column_separator=;"),
        ("t", b"id,nmae\n1,a\n", "the header has 'nmae'"),
        ("t", b"id,name,\n1,a,lost\n", "the header has 'c3'"),
        ("new", b"1,a\n2,b\n", "it may be data"),
        ("new", b"id,ID\n1,2\n", "twice"),
        ("new", b"Report\nid,name\n1,a\n", "may be a title"),
        ("new", b"Report,\nid,name\n1,a\n", "may be a title"),
        ("new", b"id,caf\xE9\n1,a\n", "encoding=windows-1252"),
    ];
    for (table, content, cause) in files {
        server.write_file("odd.csv", content);
        assert_has(load(&format!("odd.csv -t d.{table} --create"), 1), cause);
    }
    server.write_file("odd.csv", "name,id\n1,2\n");
    assert_has(load("odd.csv -t d.t -o columns=id,name", 1), "would put the field 'name' into id");
    assert_has(load("absent.csv -t d.t", 1), "absent.csv: No such file");
    assert_eq!(server.sql("SHOW TABLES"), "t");
}

const DAYS: &str = "CREATE TABLE t (day INT, n INT) DUPLICATE KEY(day) \
    PARTITION BY LIST(day) (PARTITION p1 VALUES IN (1), PARTITION p2 VALUES IN (2))";

#[test]
fn a_file_is_remembered_for_as_long_as_the_table_has_its_rows() {
    let mut server = Server::with(&[("QUAYSIDE_LABEL_KEEP_MAX_SECOND", "1")]);
    server.sql(&format!("{DAYS} PROPERTIES ('group_commit_mode' = 'async_mode')"));
    server.write_file("a.csv", "day,n\n1,1\n1,2\n2,3\n");
    run(on_server(&server, "a.csv -t d.t"), 0);
    let label = server.sql("SELECT label FROM information_schema.loads");
    wait_until("the label expires", || server.label_state(&label) == "UNKNOWN");
    // What happens to the table, then the next run's exit code and words, and the rows after it.
    let steps = [
        ("ADMIN COMPACT TABLE t", 0, "1 skipped", 3),
        ("TRUNCATE TABLE t; RECOVER TABLE t", 0, "1 skipped", 3),
        ("DROP TABLE t; RECOVER TABLE t", 0, "1 skipped", 3),
        ("ALTER TABLE t DROP PARTITION p2", 1, "some of its partitions", 2),
        ("RECOVER PARTITION p2 FROM t", 0, "1 skipped", 3),
        ("TRUNCATE TABLE t", 0, "1 loaded", 3),
        ("INSERT OVERWRITE TABLE t PARTITION (p2) VALUES (2, 9)", 1, "some of its partitions", 3),
        ("INSERT OVERWRITE TABLE t VALUES (1, 9), (2, 9)", 0, "1 loaded", 5),
        ("DELETE FROM t WHERE n = 1", 1, "rows have been deleted since", 4),
        ("DELETE FROM t WHERE n > 0; INSERT INTO t VALUES (1, 9)", 0, "1 loaded", 4),
        ("INSERT INTO t VALUES (1, 9)", 0, "1 skipped", 5),
        ("INSERT OVERWRITE TABLE t SELECT * FROM t", 1, "rows have been deleted since", 5),
    ];
    for (statements, code, words, rows) in steps {
        server.sql(&format!("SET group_commit = 'off_mode'; {statements}"));
        server = server.crash();
        assert_has(run(on_server(&server, "a.csv -t d.t"), code), words);
        assert_eq!(server.sql("SELECT count(*) FROM t"), rows.to_string(), "{statements}");
    }
}

#[test]
fn known_content_is_skipped_only_if_it_is_the_same_load() {
    let server = Server::start();
    server.sql(DAYS);
    ["a.csv", "b.csv"].iter().for_each(|name| drop(server.write_file(name, "day,n\n1,1\n2,2\n")));
    let load = |arguments: &str, code| run(on_server(&server, &format!("{arguments} -t d.t")), code);
    load("a.csv -o where=day=1", 0);
    assert_has(load("./a.csv -o where=day=1 -o max_filter_ratio=0.1", 0), "1 skipped");
    assert_has(load("a.csv", 1), "with other options: where differs");
    assert_has(load("a.csv -o where=day=2 --dry-run", 1), "with other options: where differs");
    assert_has(load("b.csv -o where=day=1", 1), "from another file");
    assert_has(load("a.csv b.csv --skip-known", 0), "2 skipped");
    for outcome in ["1 loaded", "1 skipped"] {
        assert_has(load("a.csv -o where=day=2 --label-prefix rest", 0), outcome);
    }
    assert_eq!(server.sql("SELECT * FROM t ORDER BY day"), "1|1\n2|2");

    server.sql("DROP TABLE t; CREATE TABLE t (day INT, n INT) UNIQUE KEY(day)");
    load("a.csv --label-prefix first", 0);
    server.sql("UPDATE t SET n = 5 WHERE day = 1");
    assert_has(load("a.csv", 0), "1 skipped");
    server.sql("DELETE FROM t WHERE day = 2");
    assert_has(load("a.csv", 1), "rows have been deleted since");
    assert_eq!(server.sql("SELECT * FROM t"), "1|5");
}

#[test]
fn a_file_that_has_grown_does_not_double_its_first_rows() {
    let server = Server::start();
    server.sql(&format!("{DAYS}; CREATE TABLE u (day INT, n INT) UNIQUE KEY(day)"));
    let load = |arguments: &str, code| run(on_server(&server, &format!("a.csv -t {arguments}")), code);
    let first = format!("day,n\n{}", "1,1\n".repeat(400_000));
    for content in ["day,n\n1,7\n", &first] {
        server.write_file("a.csv", content);
        ["d.t", "d.u"].iter().for_each(|table| assert_has(load(table, 0), "1 loaded"));
    }
    server.write_file("a.csv", format!("{first}2,2\n"));
    for arguments in ["d.t", "d.t --skip-known", "d.t --dry-run", "d.u"] {
        assert_has(load(arguments, 1), "has grown since its first 1600006 bytes were loaded");
    }
    server.write_file("rotated.csv", format!("{first}2,2\n"));
    assert_has(run(on_server(&server, "rotated.csv -t d.t"), 1), "has grown");
    assert_eq!(server.sql("SELECT count(*) FROM t"), "400001");
    load("d.t --label-prefix again", 0);
    server.sql("TRUNCATE TABLE t");
    load("d.t", 0);
    assert_eq!(server.sql("SELECT count(*) FROM t"), "400001");
}

#[test]
fn of_two_runs_at_once_only_one_loads_the_file() {
    let server = Server::on_faulty_disk(&[]);
    server.sql(TABLE);
    server.write_file("a.parquet", parquet(0..10));
    let pause = server.pause_at("segment-synced");
    let start = || on_server(&server, "a.parquet -t d.t").stdout(Stdio::null()).spawn().unwrap();
    let runs = [start(), start()];
    pause.reached();
    wait_until("both have read the file", || {
        server.sql("SELECT sum(loaded_rows) FROM information_schema.loads") == "20"
    });
    drop(pause);
    assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));
    assert_eq!(server.sql(TOTALS), totals(10));
}

#[test]
fn labels_of_format_4_become_receipts() {
    let server = Server::start();
    let content = "day,n\n1,1\n2,2\n";
    server.write_file("a.csv", content);
    let digest = hex::encode(&Sha256::digest(content)[..16]);
    let tables = ["kept", "emptied", "refilled"];
    for table in tables {
        server.sql(&format!("CREATE TABLE {table} (day INT, n INT)"));
        let id = &server.call(&format!("GET /api/d/{table}/_schema"), &[ROOT], "")["data"]["id"];
        let label = format!("label: load_{id}_{digest}");
        assert_loaded(
            &server.load(table, &[&label, "format: csv_with_names", "column_separator: ,"], content),
            2,
        );
    }
    server.sql("TRUNCATE TABLE emptied; INSERT OVERWRITE TABLE refilled VALUES (3, 3), (4, 4), (5, 5)");
    let server = server.crash_and(|data| {
        let catalog = rusqlite::Connection::open(data.join("catalog.db")).unwrap();
        // The checksum of a row, as the catalog computes it.
        let crc = |call: &mut rusqlite::functions::Context| {
            let mut crc = flate2::Crc::new();
            for index in 0..call.len() {
                match call.get_raw(index).as_i64() {
                    Ok(number) => crc.update(&number.to_le_bytes()),
                    Err(_) => crc.update(call.get_raw(index).as_bytes().unwrap()),
                }
                crc.update(&[0]);
            }
            Ok(crc.sum())
        };
        catalog.create_scalar_function("crc", -1, Default::default(), crc).unwrap();
        let downgrade = "DROP TABLE terms; DROP TABLE created_jobs; DROP TABLE exports; DROP TABLE receipts; DROP TABLE queued_jobs; DROP TABLE globals; DROP INDEX loads_by_job;
            ALTER TABLE loads DROP job_database; ALTER TABLE loads DROP is_insert;
            CREATE TABLE jobs (id, database_id, label, is_insert, finished_at, body);
            REPLACE INTO seals SELECT 'loads', sum(crc(position, id, label, has_rejects, finished_at, body)) FROM loads;
            INSERT INTO seals VALUES ('jobs', 0); PRAGMA user_version = 4";
        catalog.execute_batch(downgrade).unwrap();
    });
    let outcomes = [(0, "1 skipped"), (0, "1 loaded"), (1, "an earlier Quayside")];
    for (table, (code, words)) in tables.iter().zip(outcomes) {
        assert_has(run(on_server(&server, &format!("a.csv -t d.{table}")), code), words);
    }
    assert_eq!(server.sql("SELECT count(*) FROM kept; SELECT count(*) FROM emptied"), "2\n2");
}
