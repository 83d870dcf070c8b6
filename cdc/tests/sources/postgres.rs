use quayside_cdc::Position;

use crate::support::{Database, PATIENCE, assert_stops, check_types};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(5)); INSERT INTO t VALUES (1, 1, 'x'), (2, 2, 'y');";
const PARTITIONED: &str = "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
    CREATE TABLE p0 PARTITION OF p FOR VALUES FROM (-10) TO (0); INSERT INTO p VALUES (1);";
const TOUCH: &str = "UPDATE t SET id = id WHERE id = 1";

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn every_type_reads_alike_from_the_copy_and_the_log() {
    let cases = [
        ("bool", "true", "boolean=t"),
        ("bit(1)", "'1'", "boolean=1"),
        ("bit(3)", "'101'", "text=101"),
        ("int2", "-32768", "smallint=-32768"),
        ("int8", "9223372036854775807", "bigint=9223372036854775807"),
        ("float4", "1.2345678", "float=1.2345678"),
        ("float8", "'-Infinity'", "double=-Infinity"),
        ("numeric(10,2)", "-1.5", "decimal(10,2)=-1.50"),
        ("numeric(2,-3)", "12345", "decimal(5,0)=12000"),
        ("numeric(50,1)", "1", "text=1.0"),
        ("numeric", "0.125", "decimal(38,9)=0.125"),
        ("char(3)", "'é'", "text=é  "),
        ("text", r"E'a\tb\n\\N'", "text=a\tb\n\\N"),
        ("bytea", r"'\x00ff10'", "text=AP8Q"),
        ("date", "'2024-02-29'", "date=2024-02-29"),
        ("date", "'0044-03-15 BC'", "date rejects 0044-03-15 BC"),
        ("timestamp(3)", "'2024-01-01 01:02:03.5'", "datetime(3)=2024-01-01 01:02:03.5"),
        ("timestamptz", "'2024-01-01 20:00:00.25+01'", "datetime(6)=2024-01-02 03:00:00.250000"),
        ("timestamptz", "'infinity'", "datetime(6) rejects infinity"),
        ("interval", "'1 day 2 hours'", "text=1 day 02:00:00"),
        ("jsonb", r#"'{"a":[1,"\n"]}'"#, r#"json={"a": [1, "\n"]}"#),
        ("mood", "'ok'", "text=ok"),
        ("price", "2", "decimal(5,1)=2.0"),
        ("int[]", "'{1,NULL}'", r#"array<int>=["1",null]"#),
        ("int[]", "'{{1},{2}}'", "array<int> rejects {{1},{2}}"),
        ("int[]", "'[0:0]={1}'", "array<int> rejects [0:0]={1}"),
        ("int[][]", "'{{1},{2}}'", "text={{1},{2}}"),
        ("text[]", r#"ARRAY['a,"b\', 'NULL', '']"#, r#"array<text>=["a,\"b\\","NULL",""]"#),
        ("bytea[]", r"ARRAY['\x00'::bytea]", r#"array<text>=["AA=="]"#),
        ("timestamptz[]", "'{2024-01-01Z}'", r#"array<datetime(6)>=["2024-01-01 08:00:00"]"#),
    ];
    check_types("postgres", "CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN price numeric(5,1);", "", &cases)
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn unchanged_large_values_follow_their_keys() {
    let database = Database::new(
        "postgres",
        r#"CREATE TABLE "T'1" (at timestamptz DEFAULT '2024-01-01Z', k text, a text, b text, n int, PRIMARY KEY (k, at));
        ALTER TABLE "T'1" ALTER a SET STORAGE EXTERNAL, ALTER b SET STORAGE EXTERNAL;
        INSERT INTO "T'1" (k, a, b) SELECT i, repeat('a' || i, 3000), repeat('b' || i, 3000) FROM generate_series(1, 3) i;
        CREATE VIEW t AS TABLE "T'1""#,
    )
    .await;
    let mut mirror = database.mirror(&[]).await;
    let key = ["1", "2024-01-01 00:00:00+00:00"];
    assert_eq!(mirror.typed_row(&key)[..2], ["timestamptz(6)=2024-01-01 00:00:00+00:00", "varchar(65533)=1"]);
    let chain =
        "UPDATE t SET k = 'x' WHERE k = '1'; UPDATE t SET k = '1', a = repeat('c', 5000) WHERE k = '2';
        UPDATE t SET k = '2' WHERE k = 'x'; UPDATE t SET n = 1; UPDATE t SET k = 'y' WHERE k = '1';
        INSERT INTO t (k, a) VALUES ('1', repeat('d', 5000)); UPDATE t SET n = 2";
    database.check(&mut mirror, &[chain]).await;
    database
        .check(&mut mirror, &[r#"ALTER TABLE "T'1" REPLICA IDENTITY FULL"#, "UPDATE t SET k = k || 'z'"])
        .await;
    database
        .check(&mut mirror, &[r#"UPDATE t SET n = 3; TRUNCATE "T'1"; INSERT INTO t (k) VALUES ('n')"#])
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn columns_are_added_dropped_renamed_and_widened() {
    let database = Database::new("postgres", &format!("{TABLE} {PARTITIONED}")).await;
    let mut mirror = database.mirror(&[]).await;
    for changes in [
        &[
            "ALTER TABLE t ADD c text DEFAULT 'a\"b', ADD d int[] DEFAULT '{1,2}', ADD e timestamptz DEFAULT now(), ADD f int",
        ][..],
        &["ALTER TABLE t RENAME a TO a2; ALTER TABLE t RENAME b TO a"],
        &["ALTER TABLE t DROP f, ADD g int DEFAULT 7"],
        &["ALTER TABLE t ALTER a TYPE text, ADD h int"],
        &[
            "VACUUM FULL t",
            TOUCH,
            "ALTER TABLE t ADD i int",
            TOUCH,
            "ALTER TABLE t DROP c",
            TOUCH,
            "ALTER TABLE t RENAME i TO j",
        ],
        &[
            "ALTER TABLE p ADD v int DEFAULT 4; CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (20, 5)",
        ],
        &["VACUUM FULL p1", "INSERT INTO p VALUES (2)"],
        &["UPDATE p SET id = 21 WHERE id = 1"],
        &["TRUNCATE p; INSERT INTO p VALUES (3)"],
    ] {
        mirror.log = None;
        database.check(&mut mirror, &[changes, &[TOUCH]].concat()).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn what_cannot_be_followed_stops_the_log() {
    let cases = [
        ("ALTER TABLE t ADD c float DEFAULT random(); DELETE FROM t WHERE id = 1", "volatile"),
        (
            "ALTER TABLE t ADD c float DEFAULT random(); ALTER TABLE t ALTER c DROP DEFAULT; DELETE FROM t WHERE id = 1",
            "volatile",
        ),
        ("ALTER TABLE t ALTER a TYPE text; DELETE FROM t", "column 'a'"),
        ("ALTER TABLE t ALTER a TYPE bigint USING a * 100; DELETE FROM t", "column 'a'"),
        ("ALTER TABLE t ALTER b TYPE text USING upper(b); DELETE FROM t", "column 'b'"),
        ("ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'", "of an enum"),
        (
            "DO $$ DECLARE own text = (SELECT pubname FROM pg_publication); BEGIN
                EXECUTE format('ALTER PUBLICATION %I DROP TABLE t; DELETE FROM t; ALTER PUBLICATION %1$I ADD TABLE t', own);
            END $$",
            "publication",
        ),
        ("ALTER TABLE p DETACH PARTITION p1; DELETE FROM p1; ALTER TABLE p ATTACH PARTITION p1 DEFAULT", "attachment"),
        ("ALTER TABLE t ALTER a TYPE int USING a * 2", "rewritten"),
        ("ALTER TABLE t DROP b, ADD b varchar(5); DELETE FROM t", "in doubt"),
        ("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (a); DELETE FROM t", "primary key changed"),
        ("ALTER TABLE t RENAME TO u; DELETE FROM u", "renamed"),
        ("DROP TABLE t", "dropped"),
        ("TRUNCATE p1", "truncated"),
        (
            "CREATE TABLE p3 (LIKE p); INSERT INTO p3 VALUES (30); COMMIT; ALTER TABLE p ATTACH PARTITION p3 DEFAULT",
            "attached",
        ),
        ("DROP TABLE p1", "partition was dropped"),
    ];
    let check = async |(sql, reason)| {
        let moods = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE m (id int PRIMARY KEY, m mood);";
        let database = Database::new("postgres", &format!("{TABLE} {PARTITIONED} {moods}")).await;
        let mut mirror = database.mirror(&[]).await;
        database.run(sql).await;
        assert_stops(mirror.read_until(|_, _| false).await.err(), reason);
        // Dropping it blocks this thread, and waits for the logins of the others.
        database
    };
    futures::future::join_all(cases.map(check)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn tables_that_cannot_be_followed_are_never_published() {
    let database = Database::new(
        "postgres",
        "CREATE TABLE a (id int); CREATE TABLE b (id int PRIMARY KEY DEFERRABLE); CREATE UNLOGGED TABLE c (id int PRIMARY KEY);
        CREATE TABLE d (id int PRIMARY KEY, u int NOT NULL UNIQUE); ALTER TABLE d REPLICA IDENTITY USING INDEX d_u_key",
    )
    .await;
    for (table, reason) in
        [("a", "no primary key"), ("b", "deferrable"), ("c", "unlogged"), ("d", "replica identity")]
    {
        assert_stops(database.source(&[]).start(&[table.to_owned()]).await.err(), reason);
    }
    assert!(database.run("SELECT 1 FROM pg_publication").await.is_empty());
    assert_stops(database.source(&[("password", "wrong")]).tables().await.err(), "authentication failed");
    assert_stops(database.source(&[("ssl_mode", "require")]).tables().await.err(), "no TLS");
    assert_stops(database.source(&[("include_tables", "e")]).tables().await.err(), "'e'");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn the_slot_moves_only_as_far_as_is_acknowledged() {
    let database = Database::new("postgres", &format!("{TABLE} CREATE TABLE other (id int)")).await;
    let mut mirror = database.mirror(&[("exclude_tables", "other"), ("table.t.exclude_columns", "b")]).await;
    let first = mirror.position.clone();
    let mut log = mirror.source.follow(&first, mirror.tables.clone()).await.unwrap();
    database.run("UPDATE t SET a = 5").await;
    while log.next(PATIENCE).await.unwrap().steps.is_empty() {}
    drop(log);
    database.follow(&mut mirror, &[]).await.unwrap();
    assert_eq!(mirror.typed_row(&["2"]), ["int=2", "int=5"]);

    let written =
        database.run("INSERT INTO other VALUES (1); SELECT pg_current_wal_insert_lsn()").await.concat();
    let is_past = format!(
        "SELECT 1 FROM pg_replication_slots WHERE database = current_database() AND confirmed_flush_lsn > '{written}'"
    );
    while database.run(&is_past).await.is_empty() {
        mirror.read_until(|_, chunk| chunk.steps.is_empty()).await.unwrap();
    }
    mirror.log = None;
    assert_stops(mirror.source.follow(&first, Vec::new()).await.err(), "confirmed up to");
    let elsewhere = Position::Postgres { system_identifier: "1".into(), lsn: 1 };
    assert_stops(mirror.source.follow(&elsewhere, Vec::new()).await.err(), "another server");
    mirror.source.release().await.unwrap();
    assert_stops(mirror.source.follow(&mirror.position, Vec::new()).await.err(), "does not exist");
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn a_users_slot_and_publication_are_checked_and_kept() {
    let publications = "CREATE PUBLICATION every FOR ALL TABLES; CREATE PUBLICATION part FOR TABLE zz_marks, t WHERE (id > 1)";
    let database = Database::new("postgres", &format!("{TABLE} {publications}")).await;
    let slot = database.name.as_str();
    database.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    assert_stops(database.source(&[("publication_name", "part")]).tables().await.err(), "row filter");
    database.run("DROP PUBLICATION part; TRUNCATE t; INSERT INTO t VALUES (7)").await;
    let mut mirror = database.mirror(&[("slot_name", slot), ("publication_name", "every")]).await;
    database.check(&mut mirror, &["INSERT INTO t VALUES (8)"]).await;
    mirror.source.release().await.unwrap();
    database.check(&mut mirror, &["DELETE FROM t WHERE id = 7"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run with --include-ignored"]
async fn a_large_table_is_copied_in_pieces_and_a_large_transaction_in_chunks() {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, a text); INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 30000) i";
    let database = Database::new("postgres", sql).await;
    let mut mirror = database.mirror(&[("snapshot_split_size", "7000"), ("snapshot_parallelism", "3")]).await;
    assert_eq!(mirror.rows[0].len(), 30_000);
    database.run("UPDATE t SET id = -id").await;
    mirror.read_until(|_, chunk| chunk.end.is_none()).await.unwrap();
    database.check(&mut mirror, &[]).await;
}
