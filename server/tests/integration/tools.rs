//! Real clients, each logging in with a password. The programs in `tests/clients` check their own results.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{PASSWORD, Server, assert_has, output};

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");
const ITEMS: &str = "CREATE TABLE items (id INT NOT NULL COMMENT 'the key', name VARCHAR(20) DEFAULT 'x', price DECIMAL(38,2), at DATETIME(6), ok BOOLEAN) \
    UNIQUE KEY(id) COMMENT 'for sale'; CREATE VIEW cheap AS SELECT id FROM items WHERE price < 5";

/// A server that offers TLS, with its certificate in `certificate.pem`, and the user `u`.
fn start() -> (Server, TempDir) {
    let (folder, made) = (
        TempDir::new().unwrap(),
        rcgen::generate_simple_self_signed(["localhost".to_owned(), "127.0.0.1".to_owned()]).unwrap(),
    );
    let [certificate, key] =
        [("certificate.pem", made.cert.pem()), ("key.pem", made.signing_key.serialize_pem())].map(
            |(name, text)| {
                std::fs::write(folder.path().join(name), text).unwrap();
                folder.path().join(name).display().to_string()
            },
        );
    let server = Server::with(&[
        ("QUAYSIDE_TLS_CERTIFICATE", &certificate),
        ("QUAYSIDE_TLS_KEY", &key),
        ("QUAYSIDE_ARROW_FLIGHT_SQL_PORT", "0"),
        ("QUAYSIDE_INITIAL_ROOT_PASSWORD", PASSWORD),
    ]);
    server.sql(&format!("{ITEMS}; CREATE USER u IDENTIFIED BY 'pw'; GRANT ALL ON *.*.* TO u"));
    (server, folder)
}

fn client(program: &str, server: &Server, folder: &TempDir) -> Command {
    let mut command = Command::new(program);
    let ports = [
        ("PGPORT", server.postgres_port),
        ("MYSQL_TCP_PORT", server.mysql_port),
        ("HTTP_PORT", server.http_port),
        ("FLIGHT_PORT", server.flight_port.unwrap()),
    ];
    command.current_dir(folder).envs(ports.map(|(name, port)| (name, port.to_string()))).env("no_proxy", "*");
    command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", "u"),
        ("PGPASSWORD", "pw"),
        ("PGDATABASE", "d"),
        ("PGCLIENTENCODING", "UTF8"),
    ]);
    command
}

#[test]
#[ignore = "needs psql: run with --include-ignored"]
fn psql_describes_and_copies_over_tls() {
    let (server, folder) = start();
    let psql = |line: &str| {
        let mut psql = client("psql", &server, &folder);
        output(psql.envs([("PGSSLMODE", "verify-full"), ("PGSSLROOTCERT", "certificate.pem")]).args([
            "-XAt",
            "-vON_ERROR_STOP=1",
            "-c",
            line,
        ]))
    };
    assert_has(psql("\\l"), "d|u|UTF8|");
    assert_eq!(psql("\\dn"), "d|u\n");
    assert_eq!([psql("\\dt"), psql("\\dv d.*")], ["d|items|table|u\n", "d|cheap|view|u\n"]);
    assert_eq!(
        psql("\\d items"),
        "id|integer||not null|\nname|character varying(20)|||'x'\nprice|numeric(38,2)|||\nat|timestamp(6) without time zone|||\nok|boolean|||\n"
    );
    assert_has(psql("\\d+ items"), "the key");
    assert_has(psql("\\d+ cheap"), "id|integer");
    assert_has(psql("\\dt+"), "for sale");

    std::fs::write(
        folder.path().join("a.csv"),
        "id,name,ok\r\n1,\"a,\"\"b\"\"\",t\r\n2,,f\r\n3,\"\",\r\n4,\\N,\r\n",
    )
    .unwrap();
    std::fs::write(
        folder.path().join("a.txt"),
        "5\ta\\tb\\\\\\101\\x42\t123456789012345678901234567890123456.78\t\\N\t\\N\n\\.\n",
    )
    .unwrap();
    assert_eq!(
        [psql("\\copy items (id, name, ok) FROM a.csv CSV HEADER"), psql("\\copy items FROM a.txt")],
        ["COPY 4\n", "COPY 1\n"]
    );
    assert_eq!(
        server.sql("SELECT name, ok FROM items ORDER BY id"),
        "a,\"b\"|t\nNULL|f\n|NULL\n\\N|NULL\na\tb\\AB|NULL"
    );
    std::fs::write(folder.path().join("b.csv"), "6,a\"b\"c\n").unwrap();
    let refused = client("psql", &server, &folder)
        .args(["-Xc", "\\copy items (id, name) FROM b.csv CSV"])
        .output()
        .unwrap();
    assert_has(String::from_utf8_lossy(&refused.stderr), "middle of a field");
    assert_eq!(psql("SELECT max(price) FROM items"), "123456789012345678901234567890123456.78\n");
}

#[test]
#[ignore = "needs curl, and the mysql and mariadb clients: run with --include-ignored"]
fn curl_and_the_mysql_clients_log_in_over_tls() {
    let (server, folder) = start();
    let url = format!("https://localhost:{}/api/d/items/_stream_load", server.http_port);
    std::fs::write(folder.path().join("a.txt"), "1\n2\n").unwrap();
    output(client("curl", &server, &folder).args([
        "-4fsS",
        "--cacert",
        "certificate.pem",
        "-uu:pw",
        "-Hcolumns:id",
        "-Ta.txt",
        &url,
    ]));
    let long = "x".repeat(20 << 20);
    std::fs::write(
        folder.path().join("long.sql"),
        format!("SELECT count(*), '{long}' AS long_text FROM items"),
    )
    .unwrap();
    for (program, options) in [
        ("mysql", "--ssl-mode=VERIFY_IDENTITY --ssl-ca=certificate.pem --default-auth=caching_sha2_password"),
        ("mysql", "--ssl-mode=DISABLED --default-auth=caching_sha2_password"),
        ("mysql", "--ssl-mode=DISABLED --default-auth=mysql_native_password"),
        ("mariadb", "--ssl-verify-server-cert --ssl-ca=certificate.pem"),
    ] {
        let run = |password: &str| {
            let mut command = client(program, &server, &folder);
            command.args([
                "--no-defaults",
                "-h127.0.0.1",
                &format!("-P{}", server.mysql_port),
                "-uu",
                password,
                "-N",
                "--max-allowed-packet=64M",
                "d",
            ]);
            command.args(options.split(' ')).args((program == "mysql").then_some("--commands"));
            command
        };
        let script = std::fs::File::open(folder.path().join("long.sql")).unwrap();
        assert!(output(run("-ppw").stdin(script)) == format!("2\t{long}\n"), "{program} {options}");
        assert_has(
            output(run("-ppw").args(["-e", "status"])),
            if options.contains("DISABLED") { "Not in use" } else { "Cipher in use" },
        );
        assert_has(String::from_utf8_lossy(&run("-pwrong").output().unwrap().stderr), "ERROR 1045");
    }
}

#[test]
#[ignore = "needs the mysql and mariadb clients: run with --include-ignored"]
fn a_dump_restores_its_tables_and_views() {
    let (server, folder) = start();
    server.sql(
        r#"INSERT INTO items VALUES (1, 'it\'s\\ "é"\n', 1.5, '2031-02-03 04:05:06.000007', true), (2, NULL, 9, NULL, NULL);
        CREATE TABLE others (id LARGEINT, list ARRAY<STRING>, doc JSON, bytes VARBINARY, instant TIMESTAMPTZ(6));
        CREATE TABLE computed (id INT, twice BIGINT AS (id * 2)); INSERT INTO computed (id) VALUES (4);
        INSERT INTO others (id, list, doc, bytes, instant) VALUES (7, ['a"b', NULL], '{"a":"x\\n"}', X'00FF27', '2031-02-03 04:05:06.5+08:00')"#,
    );
    server.sql("CREATE TABLE numbered (id BIGINT NOT NULL AUTO_INCREMENT, v INT) UNIQUE KEY(id); INSERT INTO numbered (v) VALUES (1), (2)");
    server.sql(
        r#"CREATE TABLE loose (id INT, single FLOAT, ratio DOUBLE, anything VARIANT);
        INSERT INTO loose VALUES (1, 'NaN', '-Infinity', '"7"'), (2, 0.1, '-0', '7'), (3, NULL, 5e-324, '{"a":"b"}')"#,
    );
    server.sql("CREATE VIEW odd AS SELECT 'a*/b;' AS text");
    server.sql("GRANT SHOW_VIEW_PRIV ON *.*.* TO u");
    let contents = "SELECT * FROM d.items ORDER BY id; SELECT * FROM d.others; SELECT * FROM d.cheap; SELECT * FROM d.odd; \
        SELECT *, variant_type(anything) FROM d.loose ORDER BY id; SHOW CREATE TABLE d.items";
    let expected = server.sql(contents);
    let login = ["--no-defaults", "-h127.0.0.1", &format!("-P{}", server.mysql_port), "-uu", "-ppw", "d"];
    for (dump, restore, options) in [
        ("mysqldump", "mysql", "--hex-blob"),
        ("mysqldump", "mysql", "--single-transaction --compress"),
        ("mariadb-dump", "mariadb", "--ignore-table=d.computed"),
    ] {
        let script = folder.path().join("dump.sql");
        output(client(dump, &server, &folder).args(login).args(options.split(' ')).arg("-r").arg(&script));
        server.sql("DROP DATABASE d FORCE; CREATE DATABASE d");
        output(client(restore, &server, &folder).args(login).stdin(std::fs::File::open(script).unwrap()));
        assert_eq!(server.sql(contents), expected, "{dump} {options}");
        assert_eq!(
            server.try_sql("SELECT * FROM d.computed").ok().as_deref(),
            (dump == "mysqldump").then_some("4|8")
        );
    }
    assert_eq!(server.sql("INSERT INTO d.numbered (v) VALUES (4); SELECT sum(v) FROM d.numbered"), "7");

    server.sql("CREATE TABLE d.visits (day INT, users BITMAP BITMAP_UNION) AGGREGATE KEY(day)");
    let refused = client("mysqldump", &server, &folder).args(login).output().unwrap();
    assert!(!refused.status.success());
    assert_has(String::from_utf8_lossy(&refused.stderr), "column users is a bitmap");
}

#[test]
fn the_flight_port_is_listed_as_minus_one_when_it_is_off() {
    assert_eq!(Server::start().field("SHOW FRONTENDS", "ArrowFlightSqlPort"), "-1");
}

/// `command` is a program's name, and then the function to run if it has several.
fn python(command: &str) {
    python_of("python3", command);
}

fn python_of(interpreter: &str, command: &str) {
    let ((server, folder), (name, function)) = (start(), command.split_once(' ').unwrap_or((command, "")));
    let mut python = client(interpreter, &server, &folder);
    python.env("SERVER_FILES", server.data().with_file_name("files"));
    output(python.args(["-BXutf8", &format!("{CLIENTS}/{name}.py"), function]));
}

macro_rules! python_tests {
    ($($name:ident: $command:literal,)+) => {$(
        #[test]
        #[ignore = "needs python3 with .ci/requirements.txt: run with --include-ignored"]
        fn $name() {
            python($command);
        }
    )+};
}

python_tests! {
    pyarrow_and_duckdb_read_exported_files: "with_exports files",
    parquet_columns_get_encodings_that_others_read: "with_exports encodings",
    spark_reads_exported_parquet: "with_spark parquet",
    copy_goes_both_ways_in_each_format: "with_exports copy",
    pandas_writes_and_reads_on_both_ports: "with_data_frames pandas",
    polars_writes_and_reads_on_both_ports: "with_data_frames polars",
    connectorx_reads_in_parts_on_both_ports: "with_data_frames connectorx",
    adbc_ingests_and_reads_arrow: "with_data_frames adbc",
    flight_runs_queries_and_prepared_statements: "with_flight statements",
    flight_ingests_once_or_not_at_all: "with_flight ingest",
    flight_has_the_same_logins_and_privileges: "with_flight access",
    flight_lists_primary_keys: "with_flight primary_keys",
    flight_queries_and_sessions_can_be_killed: "with_flight kill",
    asyncpg_pools_copies_and_binds_arrays: "with_drivers asyncpg",
    psycopg_3_has_zones_bytes_and_cursors: "with_drivers psycopg",
    psycopg_2_has_zones_bytes_and_cursors: "with_drivers psycopg2",
    mysql_connector_compresses_and_changes_its_user: "with_drivers mysql_connector",
    pymysql_gets_ids_and_primary_keys: "with_drivers pymysql",
    dlt_appends_replaces_and_merges_over_mysql: "with_dlt mysql",
    dlt_appends_replaces_and_merges_over_postgres: "with_dlt postgres",
    doris_mcp_server_describes_and_queries: "with_mcp",
    spark_writes_and_reads_over_mysql: "with_spark mysql",
    spark_writes_and_reads_over_postgres: "with_spark postgres",
    flinks_catalog_finds_each_type: "as_flink_catalog",
    ibis_creates_joins_and_caches_over_mysql: "with_data_frames ibis_mysql",
    ibis_creates_joins_and_caches_over_postgres: "with_data_frames ibis_postgres",
}

#[test]
#[ignore = "needs daft-python, which .ci/run makes: run with --include-ignored"]
fn daft_writes_and_reads_whole_or_by_tablet() {
    python_of("daft-python", "with_daft single");
    python_of("daft-python", "with_daft auto");
}

#[test]
#[ignore = "needs node, with mysql2 in NODE_PATH: run with --include-ignored"]
fn mysql2_binds_limits_changes_its_user_and_pools() {
    let (server, folder) = start();
    output(client("node", &server, &folder).arg(format!("{CLIENTS}/with_mysql2.js")));
}

#[test]
#[ignore = "needs python3 with PyMySQL: run with --include-ignored"]
fn pymysql_gets_true_error_codes_and_what_tools_ask_for() {
    python("with_pymysql");
}

#[test]
#[ignore = "needs python3 with psycopg: run with --include-ignored"]
fn psycopg_copies_and_uses_savepoints_and_binary_values() {
    python("with_psycopg");
}

#[test]
#[ignore = "needs python3 with pydoris, PyMySQL and psycopg: run with --include-ignored"]
fn pydoris_loads_and_sqlalchemy_reflects_on_both_ports() {
    python("with_sqlalchemy");
}

#[test]
#[ignore = "needs java, and the MariaDB and Postgres JDBC drivers in /usr/share/java: run with --include-ignored"]
fn both_jdbc_drivers_run_prepared_batches_and_read_metadata() {
    let (server, folder) = start();
    for url in [
        format!("jdbc:postgresql://127.0.0.1:{}/d?prepareThreshold=1", server.postgres_port),
        format!("jdbc:mariadb://127.0.0.1:{}/d?useServerPrepStmts=true", server.mysql_port),
        format!(
            "jdbc:mariadb://127.0.0.1:{}/d?rewriteBatchedStatements=true&sessionVariables=group_commit=sync_mode",
            server.mysql_port
        ),
    ] {
        server.sql("TRUNCATE TABLE items; ALTER TABLE items SET ('group_commit_interval_ms' = '10')");
        let drivers = "/usr/share/java/postgresql.jar:/usr/share/java/mariadb-java-client.jar";
        output(client("java", &server, &folder).args([
            "-cp",
            drivers,
            &format!("{CLIENTS}/Jdbc.java"),
            &url,
        ]));
        assert_eq!(server.sql("SELECT count(*), sum(id) FROM items"), "50|-25");
    }
}

#[test]
#[ignore = "needs dbt with dbt-doris: run with --include-ignored"]
fn dbt_builds_twice() {
    let (server, folder) = start();
    output(Command::new("cp").arg("-r").arg(Path::new(CLIENTS).join("dbt/.")).arg(folder.path()));
    let build = || {
        let mut dbt = client("dbt", &server, &folder);
        let ran = dbt
            .env("DO_NOT_TRACK", "1")
            .args(["--no-version-check", "build", "--profiles-dir", "."])
            .output()
            .unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stdout));
        server.sql("SELECT * FROM shop.best; SELECT * FROM shop.latest ORDER BY id")
    };
    assert_eq!(build(), "Oslo|15\n1|10\n2|7\n3|5");
    std::fs::write(folder.path().join("seeds/orders.csv"), "id,city,amount\n2,Lima,30\n4,Oslo,1\n").unwrap();
    assert_eq!(build(), "Lima|30\n1|10\n2|30\n3|5\n4|1");
}
