use quayside_cdc::{BinlogPlace, Position};

use crate::support::{Database, assert_stops, check_types};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(5)); INSERT INTO t VALUES (1, 1, 'x'), (2, 2, 'y');";

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn every_type_reads_alike_from_the_copy_and_the_log() {
    let numbers = "[1, -70000, 18446744073709551615, 1.0, 0.1, 1e15, 100000000000000.0, 1e-15, 1e-16, 1234567890123456.8, -1.5e300]";
    let (numbers, printed) = (format!("'{numbers}'"), numbers.replace("1e-15", "0.000000000000001"));
    let printed = format!("text={printed}");
    let cases = [
        ("tinyint(1)", "1", "boolean=1"),
        ("tinyint(1)", "2", "boolean rejects 2"),
        ("bit(1)", "1", "boolean=1"),
        ("bit(12)", "258", "text=AQI="),
        ("tinyint unsigned", "255", "smallint=255"),
        ("mediumint", "-8388608", "int=-8388608"),
        ("mediumint unsigned", "16777215", "int=16777215"),
        ("int unsigned", "4294967295", "bigint=4294967295"),
        ("bigint", "-9223372036854775808", "bigint=-9223372036854775808"),
        ("bigint unsigned", "18446744073709551615", "largeint=18446744073709551615"),
        ("year", "2024", "smallint=2024"),
        ("float", "1.2345678", "float=1.2345678"),
        ("double", "-1e300", "double=-1e300"),
        ("decimal(22,11)", "-1000000000.00000000001", "decimal(22,11)=-1000000000.00000000001"),
        ("decimal(6,2) zerofill", "0.5", "decimal(6,2)=0.50"),
        ("decimal(65,0)", "12", "text=12"),
        ("date", "'2024-02-29'", "date=2024-02-29"),
        ("date", "'0000-00-00'", "date rejects 0000-00-00"),
        ("datetime(3)", "'9999-12-31 23:59:59.5'", "datetime(3)=9999-12-31 23:59:59.500000"),
        ("timestamp(6)", "'2024-01-01 20:00:00.000001'", "datetime(6)=2024-01-02 03:00:00.000001"),
        ("timestamp", "0", "datetime rejects 0000-00-00 00:00:00"),
        ("time", "'-838:59:59'", "text=-838:59:59"),
        ("time(1)", "'-00:00:01.5'", "text=-00:00:01.5"),
        ("time(6)", "'-25:00:00.000001'", "text=-25:00:00.000001"),
        ("char(100)", "'é😀 '", "text=é😀"),
        ("varchar(300) charset latin1", "'é€ '", "text=é€ "),
        ("text charset gbk", "'中文'", "text=中文"),
        ("char(4) charset utf16", "'a😀'", "text=a😀"),
        ("binary(4)", "'a'", "text=YQAAAA=="),
        ("longblob", "x'00ff10'", "text=AP8Q"),
        ("enum('a','é''') charset latin1", "'é'''", "text=é'"),
        ("set('a','b','c')", "'c,a'", "text=a,c"),
        ("int AS (id * 0 + 5)", "DEFAULT", "int=5"),
        (
            "json",
            r#"'{"bb":[true,null,{}],"c":"é\\n\\u0001/"}'"#,
            r#"text={"c": "é\n\u0001/", "bb": [true, null, {}]}"#,
        ),
        ("json", &numbers, &printed),
        (
            "json",
            "JSON_ARRAY(1.50, DATE '2024-01-02', TIME '-01:02:03', TIMESTAMP '2024-01-02 03:04:05', x'00')",
            r#"text=[1.50, "2024-01-02", "-01:02:03.000000", "2024-01-02 03:04:05.000000", "base64:type15:AA=="]"#,
        ),
    ];
    check_types("mysql", "", "SET sql_mode = '', time_zone = '+01:00';", &cases).await;
}

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn keys_transactions_and_rotations_are_followed_by_gtid_and_by_file() {
    let sql = "CREATE TABLE t (k varchar(9) PRIMARY KEY, j json, INDEX ((length(k)))); INSERT INTO t (k) VALUES ('a'), ('b')";
    for by_file in [false, true] {
        let database = Database::new("mysql", sql).await;
        let mut mirror = database.mirror(&[]).await;
        if let Position::Mysql { place, .. } = &mut mirror.position
            && by_file
        {
            let status = "SELECT local ->> '$.binary_log_file' FROM performance_schema.log_status";
            let name = database.run(&format!("FLUSH BINARY LOGS; {status}")).await.concat();
            *place = BinlogPlace::File { name, offset: 4 };
        }
        for sql in [
            "UPDATE t SET k = 'A' WHERE k = 'a'",
            "SET binlog_transaction_compression = ON; UPDATE t SET j = JSON_ARRAY(repeat('x', 70000), 70000, CAST(repeat('y', 99) AS BINARY))",
            "FLUSH BINARY LOGS; BEGIN; DELETE FROM t WHERE k = 'b'; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT",
            "CREATE TABLE u SELECT 1 AS id; DROP TABLE u; /* all */ TRUNCATE `t`; INSERT INTO t (k) VALUES ('c')",
            "SET gtid_next = 'AUTOMATIC:tagged'; INSERT INTO t (k) VALUES ('d')",
            "INSERT INTO t (k) VALUES ('e')",
        ] {
            database.check(&mut mirror, &[sql]).await;
            mirror.log = None;
        }
        mirror.read_until(|_, chunk| chunk.is_caught_up).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn columns_are_added_dropped_renamed_and_widened() {
    let database = Database::new("mysql", TABLE).await;
    let mut mirror = database.mirror(&[]).await;
    for change in [
        r"ADD c varchar(9) NOT NULL DEFAULT 'it''s\n' COMMENT 'first, null' AFTER id, ADD d int NOT NULL FIRST, ADD e text",
        "ADD (f decimal(5,2) DEFAULT -0.5, g enum('x','Y') DEFAULT 'y', h set('p','q') DEFAULT 'q,p', INDEX (f))",
        "ADD i bit(9) DEFAULT b'101', ADD j binary(3) DEFAULT 'a', ADD k bool DEFAULT true, ADD l float DEFAULT 0.1",
        "ADD m timestamp(6) DEFAULT CURRENT_TIMESTAMP(6), ADD n datetime DEFAULT now() ON UPDATE now()",
        "ADD o timestamp DEFAULT '2024-01-01 00:00:00', ADD p time(2) DEFAULT '01:02:03', ADD q date DEFAULT '2024-01-01'",
        "CHANGE a a2 bigint AFTER d, RENAME COLUMN b TO a, DROP c, ADD c json DEFAULT ('[]'), ALGORITHM = COPY",
        "MODIFY a mediumtext, MODIFY g enum('w','x','Y'), MODIFY id bigint, DROP INDEX f, ENGINE = InnoDB",
        "DROP e, ADD e text",
        "CONVERT TO CHARACTER SET latin1",
    ] {
        let alter = format!("SET time_zone = '-03:00'; ALTER TABLE {}.t {change}", database.name);
        database.check(&mut mirror, &[&alter, "UPDATE t SET d = d + 1 WHERE id = 1"]).await;
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn what_cannot_be_followed_stops_the_log() {
    for (sql, reason) in [
        ("ALTER TABLE t ADD c double DEFAULT (a + 1)", "earlier rows"),
        ("ALTER TABLE t MODIFY a smallint", "type of column 'a'"),
        ("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (a)", "primary key"),
        ("ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES t (id) ON DELETE CASCADE", "cascades"),
        (
            "ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2; ALTER TABLE t TRUNCATE PARTITION p0",
            "partition",
        ),
        ("RENAME TABLE t TO u", "renamed"),
        ("DROP TABLE t", "dropped"),
        ("SET binlog_format = STATEMENT; DELETE FROM t", "binlog_format"),
        ("SET binlog_row_image = MINIMAL; DELETE FROM t", "binlog_row_image"),
        ("XA START 'cdc'; DELETE FROM t; XA END 'cdc'; XA PREPARE 'cdc'; XA ROLLBACK 'cdc'", "XA"),
    ] {
        let database = Database::new("mysql", TABLE).await;
        let mut mirror = database.mirror(&[]).await;
        assert_stops(
            database
                .follow(&mut mirror, &[&sql.replace("'cdc'", &format!("'{}'", database.name))])
                .await
                .err(),
            reason,
        );
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn tables_and_positions_that_cannot_be_followed_are_refused() {
    let database = Database::new(
        "mysql",
        "CREATE TABLE a (id int); CREATE TABLE b (id int PRIMARY KEY) ENGINE = MyISAM;
        CREATE TABLE c (id int PRIMARY KEY, g point, v text); CREATE TABLE d (id int PRIMARY KEY, s text CHARSET swe7);
        CREATE TABLE e (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES c (id) ON DELETE CASCADE)",
    )
    .await;
    for (table, reason) in
        [("a", "no primary key"), ("b", "InnoDB"), ("c", "point"), ("d", "swe7"), ("e", "cascades")]
    {
        assert_stops(database.source(&[("include_tables", table)]).tables().await.err(), reason);
    }
    assert_stops(database.source(&[("password", "wrong")]).tables().await.err(), "Access denied");
    assert_stops(database.source(&[("ssl_mode", "verify-full")]).tables().await.err(), "ssl_rootcert");
    let options = [("include_tables", "c,zz_marks"), ("table.c.exclude_columns", "g"), ("offset", "latest")];
    let mut mirror = database.mirror(&options).await;
    database.follow(&mut mirror, &["INSERT INTO c VALUES (1, point(1, 2), 'v')"]).await.unwrap();
    assert_eq!(mirror.typed_row(&["1"]), ["int=1", "text=v"]);

    let Position::Mysql { server_uuid, place } = mirror.position.clone() else { unreachable!() };
    for (server_uuid, place, reason) in [
        ("other".to_owned(), place, "another server"),
        (
            server_uuid.clone(),
            BinlogPlace::Gtids(format!("{server_uuid}:999999999999")),
            "lacks the job's position",
        ),
        (server_uuid, BinlogPlace::File { name: "gone.000001".into(), offset: 4 }, "copy the tables again"),
    ] {
        mirror.log = None;
        mirror.position = Position::Mysql { server_uuid, place };
        assert_stops(mirror.read_until(|_, _| false).await.err(), reason);
    }
}

#[tokio::test]
#[ignore = "needs MySQL: run with --include-ignored"]
async fn a_large_table_is_copied_in_pieces_and_a_large_transaction_in_chunks() {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, a text); SET cte_max_recursion_depth = 30000;
        INSERT INTO t WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000) SELECT i, repeat('x', 1000) FROM n;
        ANALYZE TABLE t";
    let database = Database::new("mysql", sql).await;
    let mut mirror = database.mirror(&[("snapshot_split_size", "7000"), ("snapshot_parallelism", "3")]).await;
    assert_eq!(mirror.rows[0].len(), 30_000);
    database.run("UPDATE t SET id = -id").await;
    mirror.read_until(|_, chunk| chunk.end.is_none()).await.unwrap();
    database.check(&mut mirror, &[]).await;
}
