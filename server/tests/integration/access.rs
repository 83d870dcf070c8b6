use std::process::Command;

use quayside::{Engine, Proof, Settings, User};
use serde_json::json;

use crate::support::http::{ROOT, basic};
use crate::support::services::Service;
use crate::support::{Server, assert_has};

const OBJECTS: &str = "DROP DATABASE IF EXISTS p FORCE; DROP DATABASE IF EXISTS q FORCE; DROP USER IF EXISTS v; DROP USER IF EXISTS w; \
    CREATE USER w; CREATE DATABASE p; CREATE TABLE p.t (k INT, v INT) UNIQUE KEY(k); CREATE VIEW p.view AS SELECT k FROM p.t";
const ORDINARY: [&str; 7] = ["SELECT", "LOAD", "ALTER", "CREATE", "DROP", "SHOW_VIEW", "GRANT"];
const KAFKA: &str =
    "CREATE ROUTINE LOAD p.j ON t FROM KAFKA ('kafka_broker_list' = '127.0.0.1:1', 'kafka_topic' = 'x'";

/// What each statement needs. Port 1 is closed, so those that go there pass the check and then fail.
fn table() -> Vec<(&'static [&'static str], String)> {
    let rows: &[(&[&str], &str)] = &[
        (&["SELECT ON p.t"], "SELECT * FROM p.t"),
        (&["SELECT ON p.t"], "EXPLAIN SELECT (SELECT max(k) FROM internal.p.t)"),
        (&["SELECT ON p.view"], "SELECT * FROM p.view"),
        (&["SHOW_VIEW ON p.view"], "SHOW CREATE VIEW p.view"),
        (&["LOAD ON p.t"], "INSERT INTO p.t VALUES (1, 1)"),
        (&["LOAD ON p.t", "SELECT ON p.view"], "INSERT OVERWRITE TABLE p.t SELECT k, k FROM p.view"),
        (&["LOAD ON p.t", "SELECT ON p.t"], "UPDATE p.t SET v = 1 WHERE k = 1"),
        (&["LOAD ON p.t", "SELECT ON p.t"], "DELETE FROM p.t WHERE k = 1"),
        (&["LOAD ON p.t"], "TRUNCATE TABLE p.t"),
        (&["LOAD ON p.t"], "SHOW TRANSACTION FROM p"),
        (&["LOAD ON p.*"], "CLEAN LABEL FROM p"),
        (&["ALTER ON p.t"], "ALTER TABLE p.t ADD COLUMN c INT"),
        (&["ALTER ON p.*", "CREATE ON p.*"], "ALTER TABLE p.t RENAME other"),
        (&["ALTER ON p.view", "SELECT ON p.t"], "ALTER VIEW p.view AS SELECT v FROM p.t"),
        (&["CREATE ON q.*"], "CREATE DATABASE q"),
        (&["CREATE ON p.*"], "CREATE TABLE p.n (k INT)"),
        (&["CREATE ON p.n", "LOAD ON p.n", "SELECT ON p.t"], "CREATE TABLE p.n AS SELECT * FROM p.t"),
        (&["CREATE ON p.n", "SELECT ON p.t"], "CREATE VIEW p.n AS SELECT * FROM p.t"),
        (&["DROP ON p.t"], "DROP TABLE p.t"),
        (&["DROP ON p.*"], "DROP DATABASE p"),
        (&["GRANT ON p.*", "SELECT ON p.*"], "GRANT SELECT_PRIV ON p.t TO w"),
        (&["GRANT ON *.*.*"], "CREATE USER v"),
        (&["ADMIN ON *.*.*"], "GRANT 'admin' TO w"),
        (&["ADMIN ON *.*.*"], "SET PASSWORD FOR w = PASSWORD('x')"),
        (&["ADMIN ON *.*.*"], "SHOW GRANTS FOR w"),
        (&["ADMIN ON *.*.*"], "ADMIN SET FRONTEND CONFIG ('strict_mode' = 'true')"),
        (&["ADMIN ON *.*.*"], "SHOW CATALOG RECYCLE BIN"),
        (&["ADMIN ON *.*.*"], "BACKUP TO 'b'"),
        (&["ADMIN ON *.*.*"], "SELECT * FROM LOCAL('file_path' = 'a.csv')"),
        (&["ADMIN ON *.*.*"], "DESC FUNCTION HDFS('uri' = 'hdfs://127.0.0.1:1/a', 'kerberos_keytab' = 'k')"),
        (
            &["ADMIN ON *.*.*"],
            "SELECT * FROM S3('uri' = 'http://127.0.0.1:1/b/k', 's3.credentials_provider_type' = 'ENV')",
        ),
        (&["USAGE ON RESOURCE 's3'"], "SELECT * FROM S3('uri' = 'http://127.0.0.1:1/b/k', 'unknown' = '1')"),
        (
            &["USAGE ON RESOURCE 'hdfs'", "LOAD ON p.t"],
            "LOAD LABEL p.l (DATA INFILE('hdfs://127.0.0.1:1/a') INTO TABLE t) WITH HDFS ('unknown' = '1')",
        ),
        (&["USAGE ON COMPUTE GROUP 'etl'"], "USE @etl"),
    ];
    let kafka: [(&[&str], String); 2] = [
        (&["USAGE ON RESOURCE 'kafka'", "LOAD ON p.t"], format!("{KAFKA}, 'property.unknown' = '1')")),
        (
            &["ADMIN ON *.*.*"],
            format!("{KAFKA}, 'property.ssl.ca.location' = 'ca.pem', 'property.unknown' = '1')"),
        ),
    ];
    rows.iter().map(|(needs, statement)| (*needs, (*statement).to_owned())).chain(kafka).collect()
}

fn start() -> Server {
    Server::with(&[("QUAYSIDE_COMPUTE_GROUPS", "etl=1")])
}

/// Makes `u` anew, with these grants.
fn grant(server: &Server, grants: impl IntoIterator<Item = impl std::fmt::Display>) {
    let grants: String = grants.into_iter().map(|grant| format!("; GRANT {grant} TO u")).collect();
    server.sql(&format!("DROP USER IF EXISTS u; CREATE USER u IDENTIFIED BY 'pw'{grants}"));
}

/// `door` runs a statement as `u`, and gives its error.
fn check_table(door: impl Fn(&Server, &str) -> Option<String>) {
    let server = start();
    for (needs, statement) in table() {
        server.sql(OBJECTS);
        for missing in needs {
            // Everything else that could be granted short of administration does not make up for it.
            let others = ORDINARY
                .iter()
                .filter(|other| !missing.starts_with(**other))
                .map(|other| format!("{other} ON *.*.*"));
            let usages = ["RESOURCE 's3'", "RESOURCE 'hdfs'", "RESOURCE 'kafka'", "COMPUTE GROUP 'etl'"]
                .map(|name| format!("USAGE ON {name}"));
            grant(&server, others.chain(usages.into_iter().filter(|usage| usage != missing)));
            let error = door(&server, &statement).unwrap_or_default();
            assert!(error.contains("Access denied"), "{statement} without {missing}: {error}");
        }
        grant(&server, needs);
        let error = door(&server, &statement);
        let may_fail =
            statement.contains("127.0.0.1:1") || statement.contains("LOCAL") || statement.contains("BACKUP");
        assert!(
            error.as_ref().is_none_or(|error| may_fail && !error.contains("Access denied")),
            "{statement}: {error:?}"
        );
    }
}

fn as_u(server: &Server, statement: &str) -> Result<String, String> {
    server.try_sql_on(&server.connect("user=u password=pw").unwrap(), statement)
}

#[test]
fn each_statement_needs_its_privileges_over_postgres() {
    check_table(|server, statement| as_u(server, statement).err());
}

#[test]
fn each_statement_needs_its_privileges_over_http() {
    check_table(|server, statement| {
        let reply = server.call(
            "POST /api/query/internal/information_schema",
            &[&basic("u", "pw")],
            json!({"stmt": statement}).to_string(),
        );
        (reply["code"] != 0).then(|| reply["msg"].to_string())
    });
}

#[test]
#[ignore = "needs the mariadb client: run with --include-ignored"]
fn each_statement_needs_its_privileges_over_mysql() {
    check_table(|server, statement| {
        let mut client = Command::new("mariadb");
        let output = client
            .args([
                "--no-defaults",
                "-h127.0.0.1",
                &format!("-P{}", server.mysql_port),
                "-uu",
                "-ppw",
                "-e",
                statement,
            ])
            .output()
            .unwrap();
        (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
    });
}

#[test]
fn each_http_call_needs_load_priv_on_its_table() {
    let (server, login) = (start(), basic("u", "pw"));
    server.sql(&format!("{OBJECTS}; CREATE TABLE p.other (k INT)"));
    server.call("PUT /api/p/t/_stream_load", &[ROOT, "two_phase_commit: true", "label: held"], "1\t1");
    let calls: [(&str, &[&str], &str); 7] = [
        ("PUT /api/p/t/_stream_load", &[], "2\t2"),
        (
            "PUT /api/_http_stream",
            &["sql: insert into p.t select * from http_stream('format' = 'csv')"],
            "3\t3",
        ),
        ("PUT /api/p/_stream_load_2pc", &["txn_operation: commit", "label: held"], ""),
        ("GET /api/p/t/_schema", &[], ""),
        ("POST /api/p/_multi_start?label=m", &[], ""),
        ("PUT /api/p/t/_load?label=m&sub_label=a", &[], "4\t4"),
        ("GET /api/p/get_load_state?label=held", &[], ""),
    ];
    let denials = |count: usize| {
        let is_denied = |(start, headers, body): &(&str, &[&str], &str)| {
            server
                .call(start, &[headers, &[login.as_str()][..]].concat(), body)
                .to_string()
                .contains("Access denied")
        };
        calls[..count].iter().map(is_denied).collect::<Vec<_>>()
    };
    grant(&server, ["SELECT ON q.*"]);
    assert_eq!(denials(7), [true; 7]);
    server.sql("GRANT LOAD_PRIV ON p.other TO u");
    assert_eq!(denials(7), [true, true, true, true, false, true, false]);
    server.sql("CREATE ROLE loader; GRANT LOAD_PRIV ON p.t TO ROLE 'loader'; GRANT 'loader' TO u");
    assert_eq!(denials(7), [false; 7]);
    server.sql("GRANT 'loader' TO w");
    assert_has(server.call("POST /api/p/_multi_commit?label=m", &[&basic("w", "")], ""), "Unknown label");
    server.call("POST /api/p/_multi_commit?label=m", &[&login], "");
    assert_eq!(server.sql("SELECT sum(k) FROM p.t"), "10");
    server.sql("DROP ROLE loader");
    assert_eq!(denials(2), [true; 2]);
}

#[test]
fn listings_show_only_what_the_user_may_see() {
    let server = start();
    server.sql(&format!("{OBJECTS}; CREATE TABLE p.hush (hush INT); CREATE DATABASE hush; INSERT INTO p.hush WITH LABEL hush VALUES (1)"));
    server.call("PUT /api/p/hush/_stream_load", &[ROOT], "hush");
    server.sql(&format!("{})", KAFKA.replace("ON t", "ON hush")));
    grant(&server, ["ALL ON p.t"]);
    for statement in [
        "SHOW DATABASES",
        "SHOW TABLES FROM p",
        "SHOW TABLE STATUS FROM p",
        "SHOW LOAD FROM p",
        "SHOW STREAM LOAD FROM p",
        "SHOW ROUTINE LOAD FROM p",
        "SELECT * FROM information_schema.columns",
        "SELECT * FROM information_schema.schemata",
        "SELECT * FROM information_schema.routine_load_job",
        "SELECT relname FROM pg_catalog.pg_class",
    ] {
        assert_has(server.sql(statement), "hush");
        assert!(!as_u(&server, statement).unwrap().contains("hush"), "{statement}");
    }
    assert!(!as_u(&server, "SHOW PROCESSLIST").unwrap().contains("root"));
    let kill = format!("KILL {}", server.sql("SELECT connection_id()"));
    for statement in [
        "DESC p.hush",
        "SELECT * FROM p.absent",
        "USE hush",
        "STOP ROUTINE LOAD FOR p.j",
        "SHOW PARTITIONS FROM p.hush",
        &kill,
    ] {
        assert_has(as_u(&server, statement).unwrap_err(), "Access denied");
    }
}

#[test]
fn no_grant_can_be_stretched() {
    let server = start();
    server.sql(OBJECTS);
    grant(&server, ["ALTER, CREATE ON p.*", "SELECT ON p.mine", "GRANT ON *.*.*"]);
    for statement in [
        "ALTER TABLE p.t RENAME mine",
        "CREATE VIEW p.mine AS SELECT * FROM p.t",
        "GRANT ADMIN_PRIV ON *.*.* TO u",
        "CREATE USER root@'127.0.0.1'",
    ] {
        assert_has(as_u(&server, statement).unwrap_err(), "Access denied");
    }
    let session = server.connect("user=u password=pw").unwrap();
    server.sql("GRANT SELECT_PRIV ON p.t TO u");
    server.try_sql_on(&session, "CREATE VIEW p.mine AS SELECT * FROM p.t; SELECT * FROM p.mine").unwrap();
    server.sql("REVOKE SELECT_PRIV ON p.t FROM u");
    assert_has(server.try_sql_on(&session, "SELECT * FROM p.mine").unwrap_err(), "Access denied");
}

#[test]
fn a_load_runs_on_the_group_that_is_named_first() {
    let server = Server::with(&[("QUAYSIDE_BACKENDS", "2"), ("QUAYSIDE_COMPUTE_GROUPS", "etl=1,adhoc=1")]);
    server.write_file("a.csv", "1");
    server.sql("CREATE TABLE t (k INT)");
    let backend = |label: &str| {
        let job = server.load_label(label, "(DATA INFILE('a.csv') INTO TABLE t) WITH LOCAL");
        job.split("BackendBytes\":{\"").nth(1).unwrap()[..1].to_owned()
    };
    assert_eq!(backend("a"), "1");
    server.sql("SET PROPERTY 'default_compute_group' = 'etl'");
    assert_eq!(backend("b"), "3");
    server.sql("USE d@adhoc");
    assert_eq!(backend("c"), "4");
    grant(&server, ["LOAD ON d.t", "USAGE ON COMPUTE GROUP 'etl'"]);
    server.sql("SET PROPERTY FOR u 'default_compute_group' = 'adhoc'");
    let load = |header| {
        server.call("PUT /api/d/t/_stream_load", &[&basic("u", "pw"), header], "1")["Message"].clone()
    };
    assert_has(load("comment: x"), "USAGE_PRIV on COMPUTE GROUP 'adhoc'");
    assert_eq!(load("compute_group: etl"), "OK");
}

#[test]
fn a_web_page_cannot_drive_the_server_and_passwords_are_not_kept() {
    let server = Server::start();
    let query = |headers: &[&str]| {
        server.call("POST /api/query/internal/d", headers, r#"{"stmt": "SELECT 1"}"#)["code"].clone()
    };
    assert_eq!(query(&[ROOT, "Host: localhost:1", "Origin: http://localhost:1"]), 0);
    assert_eq!(query(&[ROOT, "Origin: http://elsewhere.test"]), 401);
    assert_eq!(query(&[ROOT, "Host: rebound.test", "Origin: http://rebound.test"]), 401);
    server.sql("CREATE USER u IDENTIFIED BY 'open-sesame'");
    server.sql("GRANT SELECT_PRIV ON d.* TO u");
    assert_eq!(
        [basic("u", "open-sesame"), basic("u", "open")]
            .map(|login| query(&[&login, "Host: named.test"]).to_string()),
        ["0", "401"]
    );
    assert!(
        server.connect("user=u password=open").is_err()
            && server.connect("user=nobody password=open").is_err()
    );
    let errors =
        ["CREATE USER x IDENTIFIED BY open-sesame", "SET PASSWORD FOR u = 'open-sesame' 'open-sesame'"]
            .map(|wrong| server.error(wrong));
    let files = ["catalog.db", "catalog.db-wal"]
        .map(|name| String::from_utf8_lossy(&std::fs::read(server.data().join(name)).unwrap()).into_owned());
    assert!(
        !format!("{errors:?}{files:?}{}{}", server.log(), server.sql("SHOW ALL GRANTS")).contains("sesame")
    );
}

/// The addresses are only passed as values. Nothing connects to or from them.
#[tokio::test]
async fn nobody_logs_in_from_outside_without_a_password() {
    let directory = tempfile::tempdir().unwrap();
    let engine = Engine::open(directory.path(), Settings::default()).await.unwrap();
    let log_in = |name, address: &str, password: &str| {
        engine.authenticate(name, address.parse().unwrap(), Proof::Password(password.as_bytes())).is_ok()
    };
    assert_eq!(
        ["127.0.0.1", "::ffff:127.0.0.1", "192.0.2.1"].map(|address| log_in("root", address, "")),
        [true, true, false]
    );
    assert!(engine.scram_salt("root", "192.0.2.1".parse().unwrap()).is_some());
    engine.set_initial_password("a").await.unwrap();
    engine.set_initial_password("b").await.unwrap();
    assert_eq!(
        [
            log_in("admin", "192.0.2.1", "a"),
            log_in("root", "192.0.2.1", "b"),
            log_in("admin", "127.0.0.1", "")
        ],
        [true, false, false]
    );
    let users =
        "CREATE USER u@'192.0.2.%' IDENTIFIED BY 'near'; CREATE USER 'u'@'192.0.%' IDENTIFIED BY 'far'";
    engine.session(&User::root()).sql(users).await.unwrap();
    assert_eq!(
        [("192.0.2.1", "near"), ("192.0.2.1", "far"), ("198.51.100.1", "far")]
            .map(|(address, password)| log_in("u", address, password)),
        [true, false, false]
    );
    engine.close().await;
}

#[test]
#[ignore = "needs MinIO: run with --include-ignored"]
fn the_servers_own_keys_are_used_only_when_enabled_and_asked_for() {
    let s3 = Service::up("s3");
    s3.put("private/identity/a.csv", "1");
    let keys = [
        ("AWS_ACCESS_KEY_ID", s3.get("QS_S3_ACCESS_KEY")),
        ("AWS_SECRET_ACCESS_KEY", s3.get("QS_S3_SECRET_KEY")),
    ];
    let query = |more| {
        format!("SELECT * FROM S3('uri' = '{}/private/identity/a.csv'{more})", s3.get("QS_S3_ENDPOINT"))
    };
    let asking = query(", 's3.credentials_provider_type' = 'ENV'");
    assert_has(Server::with(&keys).error(&asking), "enable_cloud_identity");
    let server = Server::with(&[keys[0], keys[1], ("QUAYSIDE_ENABLE_CLOUD_IDENTITY", "true")]);
    assert_eq!((server.sql(&asking), server.try_sql(&query("")).is_err()), ("1".to_owned(), true));
}
