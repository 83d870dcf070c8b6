//! Jobs that follow real PostgreSQL and MySQL servers.

mod history;

use mysql_async::prelude::Queryable;
use tokio::runtime::Runtime;

use crate::standby::{STANDBY, signal};
use crate::support::services::Service;
use crate::support::{Server, assert_has, wait_until};

enum Client {
    Postgres(tokio_postgres::Client),
    MySql(mysql_async::Conn),
}

/// A new database at a source, which is dropped with this.
struct Source {
    kind: &'static str,
    service: Service,
    database: String,
    client: Client,
    runtime: Runtime,
}

impl Source {
    /// `kind` is `postgres` or `mysql`.
    fn new(kind: &'static str) -> Self {
        let (service, runtime) =
            (Service::up(kind), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
        let database = format!("followed_{:x}", rand::random::<u32>());
        let client = connect(kind, &service, &runtime, kind);
        let mut source = Self { kind, service, database, client, runtime };
        source.run(&format!("CREATE DATABASE {}", source.database));
        source.client = connect(kind, &source.service, &source.runtime, &source.database);
        source
    }

    /// Gives the first value of the last row.
    fn try_run(&mut self, script: &str) -> Result<Option<String>, String> {
        self.runtime.block_on(async {
            match &mut self.client {
                Client::Postgres(client) => {
                    let messages = client.simple_query(script).await.map_err(|error| format!("{error:?}"))?;
                    Ok(messages.iter().rev().find_map(|message| match message {
                        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                        _ => None,
                    }))
                }
                Client::MySql(client) => {
                    client.query_drop(script).await.map(|()| None).map_err(|error| error.to_string())
                }
            }
        })
    }

    #[track_caller]
    fn run(&mut self, script: &str) -> String {
        self.try_run(script).unwrap_or_else(|error| panic!("{error}\n{script}")).unwrap_or_default()
    }

    fn create_job(&self) -> String {
        let ([port, user, password], kind) = (login(self.kind, &self.service), self.kind);
        let scheme = if kind == "postgres" { "postgresql" } else { kind };
        let url = format!("jdbc:{scheme}://127.0.0.1:{port}/{}", self.database);
        format!(
            "CREATE JOB {kind} ON STREAMING FROM {kind} ('jdbc_url' = '{url}', 'driver_url' = 'x.jar', 'user' = '{user}', \
             'password' = '{password}', 'database' = '{}') TO DATABASE d",
            self.database
        )
    }

    fn slots(&mut self) -> String {
        self.run("SELECT count(*) FROM pg_replication_slots WHERE database = current_database()")
    }
}

fn login<'a>(kind: &str, service: &'a Service) -> [&'a str; 3] {
    ["PORT", "USER", "PASSWORD"].map(|part| service.get(&format!("QS_{}_{part}", kind.to_uppercase())))
}

fn connect(kind: &str, service: &Service, runtime: &Runtime, database: &str) -> Client {
    let [port, user, password] = login(kind, service);
    let url = format!("{kind}://{user}:{password}@127.0.0.1:{port}/{database}");
    runtime.block_on(async {
        if kind == "mysql" {
            return Client::MySql(mysql_async::Conn::from_url(url + "?prefer_socket=false").await.unwrap());
        }
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        Client::Postgres(client)
    })
}

impl Drop for Source {
    fn drop(&mut self) {
        self.client = connect(self.kind, &self.service, &self.runtime, self.kind);
        let force = if self.kind == "postgres" { "(FORCE)" } else { "" };
        _ = self.try_run(&format!("DROP DATABASE {} {force}", self.database));
    }
}

impl Server {
    /// Fails at once if the job pauses.
    #[track_caller]
    fn await_copy_of(&self, source: &Source, query: &str, rows: &str) {
        wait_until(&format!("{query} gives {rows}"), || {
            assert_eq!(self.of_job(source.kind, "if(Status = 'PAUSED', ErrorMsg, '')"), "");
            self.try_sql(query).as_deref() == Ok(rows)
        });
    }

    fn await_pause(&self, source: &Source) -> String {
        wait_until("the job pauses", || self.of_job(source.kind, "Status") == "PAUSED");
        self.of_job(source.kind, "ErrorMsg")
    }
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn common_types_are_alike_from_the_copy_and_from_the_log() {
    for (kind, columns, values, expected) in [
        (
            "postgres",
            "a bool, b int2, c int8, d float8, e numeric(12,3), f numeric, g text, h bytea, i date, j timestamp, k timestamptz, l jsonb, m int4[], n text[], o uuid, p time",
            r#"true, -5, 9223372036854775807, 0.1, 12.5, 3.25, E'é\t\\N', '\x00ff', '2031-02-03', '2031-02-03 04:05:06.789', '2031-02-03 04:05:06+02', '{"a": [1]}', '{1,NULL}', '{"a\"b",""}', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '04:05'"#,
            "t|-5|9223372036854775807|0.1|12.500|3.250000000|é\t\\N|AP8=|2031-02-03|2031-02-03 04:05:06.789000|2031-02-03 02:05:06.000000|{\"a\":[1]}|[1, null]|[\"a\\\"b\", \"\"]|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|04:05:00",
        ),
        (
            "mysql",
            "a bool, b tinyint unsigned, c bigint unsigned, d double, e decimal(12,3), f year, g text, h varbinary(9), i date, j datetime(3), l json, m enum('x','y'), n set('x','y'), p time",
            r#"true, 255, 18446744073709551615, 0.1, 12.5, 2031, 'é\t\\N', x'00ff', '2031-02-03', '2031-02-03 04:05:06.789', '[1]', 'y', 'x,y', '-104:05:00'"#,
            "t|255|18446744073709551615|0.1|12.500|2031|é\t\\N|AP8=|2031-02-03|2031-02-03 04:05:06.789|[1]|y|x,y|-104:05:00",
        ),
    ] {
        let (mut source, server) = (Source::new(kind), Server::start());
        source.run(&format!(
            "CREATE TABLE t ({columns}, id int PRIMARY KEY); INSERT INTO t VALUES ({values}, 1)"
        ));
        server.sql(&source.create_job());
        server.await_copy_of(&source, "SELECT count(*) FROM t", "1");
        source.run(&format!("INSERT INTO t VALUES ({values}, 2); INSERT INTO t (id) VALUES (3)"));
        server.await_copy_of(&source, "SELECT count(*) FROM t", "3");
        let nulls = "|NULL".repeat(expected.split('|').count());
        assert_eq!(
            server.sql("SELECT * FROM t ORDER BY id"),
            format!("1|{expected}\n2|{expected}\n3{nulls}")
        );
    }
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn changes_of_columns_are_followed_or_pause_the_job() {
    for kind in ["postgres", "mysql"] {
        let (mut source, server) = (Source::new(kind), Server::start());
        source.run(
            "CREATE TABLE t (id int PRIMARY KEY, a int, b int, c varchar(5)); INSERT INTO t VALUES (1, 1, 1, '1')",
        );
        server.sql(&source.create_job());
        server.await_copy_of(&source, "SELECT * FROM t", "1|1|1|1");
        let retype = |column, to| {
            if kind == "mysql" {
                format!("MODIFY {column} {to}")
            } else {
                format!("ALTER {column} TYPE {to} USING {column}::{to}")
            }
        };
        for (change, row, rows) in [
            ("ADD d int NOT NULL DEFAULT 7".to_owned(), "2, 2, 2, '2', 2", "1|1|1|1|7"),
            ("DROP b".to_owned(), "3, 3, '3', 3", "1|1|1|7"),
            ("RENAME COLUMN a TO e".to_owned(), "4, 4, '4', 4", "1|1|1|7"),
            (retype("c", "varchar(9)"), "5, 5, '555555555', 5", "1|1|1|7"),
        ] {
            source.run(&format!("ALTER TABLE t {change}"));
            source.run(&format!("INSERT INTO t VALUES ({row})"));
            let newest = row.replace(", ", "|").replace('\'', "");
            server.await_copy_of(
                &source,
                &format!("SELECT * FROM t WHERE id IN (1, {}) ORDER BY id", &row[..1]),
                &format!("{rows}\n{newest}"),
            );
        }
        source.run(&format!("ALTER TABLE t {}", retype("c", "int")));
        source.run("DELETE FROM t WHERE id > 1");
        assert_has(server.await_pause(&source), "column 'c'");
        assert_eq!(server.sql("SELECT count(*) FROM t"), "5");
        server.sql(&format!(
            "ALTER JOB {kind} PROPERTIES ('offset' = 'initial'); RESUME JOB WHERE jobName = '{kind}'"
        ));
        server.await_copy_of(&source, "SELECT * FROM t", "1|1|7|1");
        assert_has(server.sql("DESC t"), "c|int|");

        source.run(&format!("ALTER TABLE t {}", retype("id", "bigint")));
        source.run("UPDATE t SET id = 5000000000");
        assert_has(server.await_pause(&source), "initial");
        server.sql(&format!(
            "ALTER JOB {kind} PROPERTIES ('offset' = 'initial'); RESUME JOB WHERE jobName = '{kind}'"
        ));
        server.await_copy_of(&source, "SELECT * FROM t", "5000000000|1|1|7");
        assert_has(
            server.error(&source.create_job().replacen(kind, "second", 1)),
            "another job already writes table t",
        );
        source.run(if kind == "mysql" {
            "DELETE FROM t"
        } else {
            r#"ALTER TABLE t ADD "E" int; DELETE FROM t"#
        });
        match kind {
            "mysql" => server.await_copy_of(&source, "SELECT count(*) FROM t", "0"),
            _ => assert_has(server.await_pause(&source), "but for their case"),
        }
    }
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn the_slot_keeps_no_more_than_the_job_needs_and_goes_with_it() {
    let (mut source, server) = (Source::new("postgres"), Server::start());
    source.run("CREATE TABLE t (id int PRIMARY KEY, n numeric); CREATE TABLE keyless (n int)");
    assert_has(server.error(&source.create_job()), "keyless");
    let create = source.create_job().replace("'user'", "'exclude_tables' = 'keyless', 'user'");
    server.sql("CREATE TABLE t (id TINYINT) UNIQUE KEY(id)");
    assert_has(server.error(&create), "with the key (id int)");
    server.sql("DROP TABLE t; CREATE USER u; GRANT ALL ON d.* TO u");
    let user = server.connect("user=u dbname=d").unwrap();
    assert_has(server.try_sql_on(&user, &create).unwrap_err(), "USAGE_PRIV on RESOURCE 'postgres'");
    assert!(!server.error(&create.replace("TO DATABASE", "TO")).contains("quayside-secret"));
    server.sql("GRANT USAGE_PRIV ON RESOURCE 'postgres' TO u");
    server.try_sql_on(&user, &create).unwrap();
    wait_until("the job has caught up", || server.of_job("postgres", "LagMs") == "0");

    let written =
        source.run("INSERT INTO keyless SELECT generate_series(1, 10000); SELECT pg_current_wal_lsn()");
    let is_confirmed = format!(
        "SELECT confirmed_flush_lsn >= '{written}' FROM pg_replication_slots WHERE database = current_database()"
    );
    wait_until("the slot has moved on", || source.run(&is_confirmed) == "t");

    source.run("INSERT INTO t VALUES (1, 0.12345678901)");
    assert_has(server.await_pause(&source), "more decimals");
    server.sql("ALTER JOB postgres FROM POSTGRES TO DATABASE d ('load.strict_mode' = 'false'); RESUME JOB WHERE jobName = 'postgres'");
    server.await_copy_of(&source, "SELECT n FROM t", "0.123456789");
    assert!(!(server.of_job("postgres", "*") + &server.log()).contains("quayside-secret"));
    assert_eq!(source.slots(), "1");
    server.sql("DROP JOB WHERE jobName = 'postgres'");
    assert_eq!((source.slots(), source.run("SELECT count(*) FROM pg_publication")), ("0".into(), "0".into()));
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn a_lost_position_pauses_the_job() {
    let (mut source, server) = (Source::new("postgres"), Server::start());
    source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    // A session that uses no database.
    server.try_sql_on(&server.connect("user=root").unwrap(), &source.create_job()).unwrap();
    server.await_copy_of(&source, "SELECT * FROM t", "1");
    let drop_slot = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()";
    let server =
        server.crash_and(|_| wait_until("the slot is dropped", || source.try_run(drop_slot).is_ok()));
    assert_has(server.await_pause(&source), "slot");
    assert_has(server.sql("SHOW STATUS LIKE '%paused_jobs'"), "|1");
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn a_slot_passes_to_the_standby_of_a_frozen_leader_but_not_to_a_backup() {
    let (s3, backups) = (Service::up("s3"), tempfile::tempdir().unwrap());
    let ((_, storage), mut source) = (s3.storage(), Source::new("postgres"));
    source.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let leader = Server::on_storage(&storage, &[("QUAYSIDE_BACKUP_DIR", backups.path().to_str().unwrap())]);
    leader.sql(&source.create_job());
    leader.await_copy_of(&source, "SELECT count(*) FROM t", "1");
    leader.sql("BACKUP TO 'drill'");
    let drill =
        Server::start().crash_and(|data| crate::stored_data::copy(&backups.path().join("drill"), &data));
    assert_has(drill.await_pause(&source), "it is from a backup");
    drill.sql("DROP JOB WHERE jobName = 'postgres'");
    assert_eq!(source.slots(), "1");

    let reader = "SELECT active_pid FROM pg_replication_slots WHERE database = current_database()";
    wait_until("the leader reads the slot", || !source.run(reader).is_empty());
    signal(leader.pid(), "STOP");
    let standby = Server::on_storage(&storage, &[STANDBY]);
    source.run("INSERT INTO t VALUES (2)");
    standby.await_copy_of(&source, "SELECT count(*) FROM t", "2");
    assert!(standby.log().matches("is active for PID").count() < 3, "it waited for the source's timeout");
    standby.sql("DROP JOB WHERE jobName = 'postgres'");
    assert_eq!(source.slots(), "0");
}
