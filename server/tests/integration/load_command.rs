//! `quayside load`.

use std::path::Path;
use std::process::{Command, Stdio};

use quayside::datafusion::arrow::ipc::CompressionType;
use quayside::datafusion::arrow::ipc::writer::{FileWriter, IpcWriteOptions};
use sha2::{Digest, Sha256};

use crate::support::files::{TABLE, TOTALS, batch, csv, gzip, parquet, sample, totals};
use crate::support::http::{ROOT, assert_loaded};
use crate::support::services::Service;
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
    [
        "zip would have a narrower type but for the value 007",
        "a.CSV.gz: loaded 20,001 rows, 0 rejected, 1 unselected",
    ]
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
    assert!(!load("good.csv -t d.t -o s3.secret_key:hush", 2).contains("hush"));

    let files: [(&str, &[u8], &str); 17] = [
        ("new", b"1.000000000000000056e-01\n2.5e-01\n", "it may be data"),
        ("new", b"2030-01-01T10:00:00Z,login\n2030-01-01T11:00:00Z,logout\n", "it may be data"),
        ("new", b"02134,Boston\n10001,NYC\n", "it may be data"),
        ("new", b"31/01/2030,rent\n01/02/2030,food\n", "it may be data"),
        ("new", b"ann,yes\nbob,no\ncy,yes\n", "it may be data"),
        ("new", b"name;amount, net\na;1,5\n", "both ',' and ';'"),
        ("t", b"id;name\n1;a;b\n", "column_separator=;"),
        ("t", b"id,nmae\n1,a\n", "the header has 'nmae'"),
        ("t", b"id,name,\n1,a,lost\n", "the header has 'c3'"),
        ("new", b"1,a\n2,b\n", "it may be data"),
        ("new", b"1,NA\n2,3\n", "it may be data"),
        ("new", b"1,2,3\n7,1,5\n", "it may be data"),
        ("new", b"a,1990,1995\nb,1991,2001\n", "it may be data"),
        ("new", b"Sales,2030-01-01,\n,,\nid,name,n\n1,a,2\n", "may be a title"),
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

#[test]
fn headings_that_cannot_be_names_get_names() {
    let server = Server::start();
    let long = "é".repeat(200);
    let (two_long, cut) = (format!("{long}a,{long}b\n1,2\n"), "é".repeat(125));
    let two_cut = format!("{cut}|{cut}_2");
    // A file, the columns that it gets, its first row, and a part of what is printed.
    let cases = [
        (
            ",name,,c3,\n0,a,5,x,\n",
            "c1|name|c3_2|c3",
            "0|a|5|x",
            "field 3 has no heading, and is loaded as `c3_2`",
        ),
        ("a,A,a_2,a\n1,2,3,4\n", "a|A_3|a_2|a_4", "1|2|3|4", "field 2 is headed 'A', and is loaded as `A_3`"),
        ("\"net\r\n weight\",b\r\n1,2\r\n", "net weight|b", "1|2", "loaded as `net weight`"),
        (&two_long, &two_cut, "1|2", "_2`"),
        ("country,1990,1991\nChad,5,4\n", "country|1990|1991", "Chad|5|4", ""),
        ("id,10,7.5\n1,NA,2\n", "id|10|7.5", "1|NA|2", ""),
        ("place,2030-01-01\nRome,3\n", "place|2030-01-01", "Rome|3", ""),
        (",0,1,2\n0,5,3,1\n", "c1|0|1|2", "0|5|3|1", ""),
        ("id,note\r1,\"a\nb\"\r", "id|note", "1|a\nb", ""),
        ("id, note\n1, \"a,b\"\n  \n", "id|note", "1|a,b", ""),
        ("place,0-4,1/22/20\nRome,3,4\n", "place|0-4|1/22/20", "Rome|3|4", ""),
        ("sep=;\r\nid;a,b\r\n1;2,5\r\n", "id|a,b", "1|2,5", ""),
        ("id;price\n1;2,5\n", "id|price", "1|2,5", ""),
    ];
    for (number, (content, columns, row, note)) in cases.into_iter().enumerate() {
        server.write_file("a.csv", content);
        assert_has(run(on_server(&server, &format!("a.csv -t d.t{number} --create")), 0), note);
        let names = format!(
            "SELECT column_name FROM information_schema.columns WHERE table_name = 't{number}' ORDER BY ordinal_position"
        );
        assert_eq!(server.sql(&names).replace('\n', "|"), columns);
        assert_eq!(server.sql(&format!("SELECT * FROM t{number}")), row);
        assert_has(
            run(on_server(&server, &format!("a.csv -t d.t{number} --label-prefix again")), 0),
            "loaded 1 row,",
        );
    }
    server.write_file("a.csv", "A 5\" title, of two\n\nid;n\n1;2\nx;y;z\n3;4\n");
    let printed = run(
        on_server(
            &server,
            "a.csv -t d.titled --create -o title_lines=2 -o column_separator=; -o max_filter_ratio=1",
        ),
        3,
    );
    ["line 5:", "REPLAY LOAD `d`.`load_"].iter().for_each(|part| assert_has(&printed, part));
    assert_eq!(server.sql("SELECT id, n FROM titled ORDER BY id"), "1|2\n3|4");
    let bare = "5.5,1,a\n0.5,2,b\n1.0,3,a\n2.0,4,b\n3.0,5,b\n4.0,6,b\n";
    server.write_file("a.csv", bare);
    for outcome in ["has no header", "1 skipped"] {
        assert_has(run(on_server(&server, "a.csv -t d.bare --create"), 0), outcome);
    }
    assert_eq!(server.sql("SELECT sum(c1), sum(c2), count(c3) FROM bare"), "16.0|21|6");
    assert_has(run(on_server(&server, "a.csv -t d.titled"), 1), "may be data");
    server.write_file("a.csv", format!("400,410,420\n{}", "7,3,5\n".repeat(9)));
    assert_has(run(on_server(&server, "a.csv -t d.scale --create"), 1), "may be data");
    server.sql("CREATE TABLE known (`1` INT, `5` INT)");
    server.write_file("a.csv", "5,1\n2,3\n");
    run(on_server(&server, "a.csv -t d.known"), 0);
    assert_eq!(server.sql("SELECT * FROM known"), "3|2");
}

#[test]
fn standard_input_is_told_by_its_first_bytes_and_leaves_no_copy() {
    let (server, scratch) = (Server::start(), tempfile::tempdir().unwrap());
    server.sql(TABLE);
    let bodies = [
        parquet(0..2),
        gzip(format!("id\tname\n{}", csv(2..4)).as_bytes()),
        b"{\"id\":4,\"name\":\"n4\"}\r{\"id\":5,\"name\":\"n5\"}\r".to_vec(),
    ];
    for outcome in ["standard input: loaded 2 rows", "1 skipped"] {
        for body in &bodies {
            server.write_file("body", body);
            let mut load = on_server(&server, "- -t d.t");
            load.env("TMPDIR", scratch.path());
            load.stdin(std::fs::File::open(server.data().with_file_name("files").join("body")).unwrap());
            assert_has(run(load, 0), outcome);
        }
    }
    assert_eq!(server.sql(TOTALS), totals(6));
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_folder_gives_its_files_and_the_values_in_their_paths() {
    let server = Server::start();
    server.write_file("in[1]/day=1/at=12%3A00/a.parquet", parquet(0..2));
    server.write_file("in[1]/day=2/at=__HIVE_DEFAULT_PARTITION__/a.parquet", parquet(0..2));
    server.write_file("in[1]/day=3/at=x/own.csv", "id,day\n7,30\n");
    for name in ["_SUCCESS", ".a.crc", "_temporary/a.csv", "b.csv.tmp", "README.txt"] {
        server.write_file(&format!("in[1]/{name}"), "not data");
    }
    let load = |arguments: &str, code| run(on_server(&server, arguments), code);
    let printed = load("in[1] -t d.t --create", 0);
    ["b.csv.tmp is left out", "3 files: 3 loaded"].iter().for_each(|part| assert_has(&printed, part));
    let all = "SELECT day, `at`, count(*) FROM t GROUP BY 1, 2 ORDER BY 1";
    assert_eq!(server.sql(all), "1|12:00|2\n2|NULL|2\n30|x|1");
    assert_has(load("./in[1]/ in[1]/day=3/at=x/own.csv -t d.t", 0), "4 skipped");

    server.write_file("more/day=007/a.json", "{\"id\": 8}");
    assert_has(load("more -t d.t", 1), "the column day would not keep '007'");
    load("more -t d.t --create", 0);
    assert_eq!(server.sql("SELECT day FROM t WHERE id = 8"), "007");
    server.write_file("other/region=x/a.csv", "id\n9\n");
    assert_has(load("other -t d.t", 1), "region=..., but the table has no such column");
    assert_has(load("other/region=x/a.csv -t d.t", 0), "region=... gives no value");
    server.write_file("under/_source=a/b.csv", "id\n1\n");
    for (path, table) in [("under", "listed"), ("under/_source=a/b.csv", "typed")] {
        load(&format!("{path} -t d.{table} --create"), 0);
        assert_eq!(server.sql(&format!("SELECT id, _source FROM {table}")), "1|a");
    }
    server.write_file("empty/_SUCCESS", "");
    assert_has(load("empty -t d.t", 1), "no files");
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn objects_are_read_with_the_keys_of_the_environment() {
    let (s3, server) = (Service::up("s3"), Server::start());
    server.sql(TABLE);
    s3.put("private/command/a.parquet", parquet(0..3));
    s3.put("private/command/deeper/b.tsv.gz", gzip(format!("id\tname\n{}", csv(3..5)).as_bytes()));
    s3.put("private/command-2/c.parquet", parquet(5..9));
    let secret = s3.get("QS_S3_SECRET_KEY");
    let load = |arguments: &str, code| {
        let mut command = on_server(&server, &format!("{arguments} -t d.t"));
        command.env("AWS_ENDPOINT_URL", s3.get("QS_S3_ENDPOINT"));
        command.env("AWS_ACCESS_KEY_ID", s3.get("QS_S3_ACCESS_KEY")).env("AWS_SECRET_ACCESS_KEY", secret);
        run(command, code)
    };
    assert_has(load("s3://private/command/a.parquet", 0), "1 loaded");
    assert_has(load("s3://private/command", 0), "2 files: 1 loaded, 1 skipped");
    let keys = format!("-o s3.access_key={} -o s3.secret_key=", s3.get("QS_S3_ACCESS_KEY"));
    let refusal = load(&format!("s3://private/command*/*.parquet {keys}hush"), 1);
    assert!(refusal.contains("SignatureDoesNotMatch") && !refusal.contains("hush"), "{refusal}");
    assert_has(load(&format!("s3://private/command*/*.parquet {keys}{secret}"), 0), "1 loaded, 1 skipped");
    assert_has(load("s3://private/command/absent.csv", 1), "no files");
    assert_has(load("s3://private/command -o s3.regoin=x", 1), "s3.regoin");
    assert_eq!(server.sql(TOTALS), totals(9));
}

#[test]
fn feather_is_read_as_pyarrow_and_polars_write_it() {
    let (server, rows) = (Server::start(), batch(0..100, ["id", "name"]));
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME)).unwrap();
    let mut writer = FileWriter::try_new_with_options(Vec::new(), &rows.schema(), options).unwrap();
    writer.write(&rows).unwrap();
    server.write_file("a.feather", writer.into_inner().unwrap());
    run(on_server(&server, "a.feather -t d.t --create"), 0);
    assert_eq!(server.sql(TOTALS), totals(100));
    server.write_file("polars.feather", sample("polars.feather"));
    run(on_server(&server, "polars.feather -t d.polars --create"), 0);
    assert_eq!(server.sql("SELECT * FROM polars ORDER BY id"), "1|a|x\n2|NULL|y");
    server.write_file("old.feather", b"FEA1\0\0\0\0");
    assert_has(run(on_server(&server, "old.feather -t d.t"), 1), "version 1 of Feather");
}

#[test]
fn the_advice_for_a_timestamp_loads_it() {
    let server = Server::start();
    server.sql("CREATE TABLE t (at DATETIME(3))");
    let stamps = [
        ("1900000000", "seconds"),
        ("1900000000123", "milliseconds"),
        ("1900000000123000", "microseconds"),
        ("1900000000123000000", "nanoseconds"),
    ];
    for (stamp, unit) in stamps {
        server.write_file("a.csv", format!("at\n{stamp}\n"));
        let refusal = run(on_server(&server, "a.csv -t d.t"), 1);
        let advice = refusal.split_once(&format!("For {unit} since 1970, map it in columns: ")).unwrap().1;
        let mut mapped = on_server(&server, "a.csv -t d.t -o timezone=UTC");
        mapped
            .arg("-o")
            .arg(format!("columns=at,{}", &advice[..=advice.lines().next().unwrap().rfind(')').unwrap()]));
        run(mapped, 0);
    }
    assert_eq!(
        server.sql("SELECT at, count(*) FROM t GROUP BY 1 ORDER BY 1"),
        "2030-03-17 17:46:40.000|1\n2030-03-17 17:46:40.123|3"
    );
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
