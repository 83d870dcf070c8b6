use std::process::Command;

use tokio_postgres::types::Type;

use crate::support::{BINARY, Server, assert_has, output};

const VALUES: &str = "CREATE TABLE v (id INT, name VARCHAR(20), price DECIMAL(30,2), day DATE, tags ARRAY<INT>); \
    INSERT INTO v VALUES (1, 'café', 1234567890123456789012.50, '2030-01-02', [1, 2]), (2, NULL, NULL, NULL, NULL)";

#[test]
fn postgres_parameters_and_results_travel_in_binary() {
    let server = Server::start();
    server.sql("CREATE TABLE p (id BIGINT, name STRING, ok BOOLEAN, at DATETIME(6), ratio DOUBLE)");
    let at =
        chrono::NaiveDate::from_ymd_opt(2030, 1, 2).unwrap().and_hms_micro_opt(3, 4, 5, 678_901).unwrap();
    let name = "'); DROP TABLE p; -- \\";
    server.runtime.block_on(async {
        let insert = server.client.prepare("INSERT INTO p VALUES ($1, $2, $3, $4, $5)").await.unwrap();
        assert_eq!(insert.params(), [Type::INT8, Type::TEXT, Type::BOOL, Type::TIMESTAMP, Type::FLOAT8]);
        assert_eq!(
            server.client.execute(&insert, &[&i64::MAX, &name, &true, &at, &None::<f64>]).await.unwrap(),
            1
        );
        let row = server
            .client
            .query_one("SELECT * FROM p WHERE id = $1 AND name = $2", &[&i64::MAX, &name])
            .await
            .unwrap();
        assert_eq!(
            (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4)),
            (i64::MAX, name, true, at, None::<f64>)
        );
        assert!(server.client.query("SELECT * FROM absent", &[]).await.is_err());
        assert_eq!(server.client.query("SELECT id FROM p LIMIT $1", &[&5_i64]).await.unwrap().len(), 1);
    });
}

#[test]
fn the_shell_keeps_its_data_between_runs_and_stops_at_an_error() {
    let data = tempfile::tempdir().unwrap();
    let shell = |script: &str| {
        let mut command = Command::new(BINARY);
        command.args(["sql", "--data-dir"]).arg(data.path()).args(["-c", script]);
        command
    };
    output(&mut shell(&format!("CREATE DATABASE d; USE d; {VALUES}")));
    assert!(!shell("SELECT * FROM absent; DROP DATABASE d").output().unwrap().status.success());
    assert_has(output(&mut shell("SELECT * FROM d.v")), "1234567890123456789012.50");
}

#[test]
#[ignore = "needs curl and psql: run with --include-ignored"]
fn curl_loads_the_sample_once_and_psql_reads_it() {
    let server = Server::start();
    let psql = |query| {
        output(Command::new("psql").args([
            "-XAt",
            "-h127.0.0.1",
            "-Uroot",
            &format!("-p{}", server.postgres_port),
            "-c",
            query,
        ]))
    };
    psql("CREATE TABLE d.sales (id INT, day DATE, city VARCHAR(20), amount DECIMAL(9,2))");
    for status in ["\"Success\"", "\"Label Already Exists\""] {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--location-trusted",
            "-uroot:",
            "-HExpect:100-continue",
            "-Hlabel:first",
        ]);
        curl.args([
            "-Hformat:csv_with_names",
            "-Hcolumn_separator:,",
            "-T",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/sales.csv"),
        ]);
        assert_has(
            output(curl.arg(format!("http://127.0.0.1:{}/api/d/sales/_stream_load", server.http_port))),
            status,
        );
    }
    assert_eq!(psql("SELECT count(*), sum(\"id\") FROM d.sales"), "5|15\n");
}

#[test]
#[ignore = "needs the mysql and mariadb clients: run with --include-ignored"]
fn the_mysql_and_mariadb_clients_run_scripts() {
    let server = Server::start();
    for program in ["mysql", "mariadb"] {
        let client = |arguments: &[&str]| {
            let mut command = Command::new(program);
            command.args(["--no-defaults", "--default-character-set=utf8mb4", "-h127.0.0.1", "-uroot", "-N"]);
            command.arg(format!("-P{}", server.mysql_port)).args(arguments);
            command
        };
        assert_eq!(
            output(&mut client(&[
                "d",
                "-e",
                &format!("{VALUES}; SELECT * FROM v ORDER BY id; DROP TABLE v")
            ])),
            "1\tcafé\t1234567890123456789012.50\t2030-01-02\t[1, 2]\n2\tNULL\tNULL\tNULL\tNULL\n"
        );
        let refusal = client(&["-pwrong", "-e", "SELECT 1"]).output().unwrap().stderr;
        assert_has(String::from_utf8_lossy(&refusal), "ERROR 1045");
    }
}

#[test]
#[ignore = "needs python3 with PyMySQL: run with --include-ignored"]
fn pymysql_gets_typed_values() {
    let server = Server::start();
    server.sql(VALUES);
    let script = r#"
import sys, pymysql
cursor = pymysql.connect(host="127.0.0.1", port=int(sys.argv[1]), user="root", database="d").cursor()
print(cursor.executemany("INSERT INTO v (id, name) VALUES (%s, %s)", [(3, "it's \\ \"x\""), (4, None)]))
cursor.execute("SELECT id, name, price, day FROM v WHERE id IN %s ORDER BY id", [(1, 3)])
print(*cursor.fetchall(), sep="\n")
"#;
    assert_eq!(
        output(Command::new("python3").args(["-Xutf8", "-c", script, &server.mysql_port.to_string()])),
        "2\n(1, 'café', Decimal('1234567890123456789012.50'), datetime.date(2030, 1, 2))\n(3, 'it\\'s \\\\ \"x\"', None, None)\n"
    );
}

#[test]
#[ignore = "needs python3 with psycopg: run with --include-ignored"]
fn psycopg_works_in_the_transactions_that_it_opens() {
    let server = Server::start();
    let script = r#"
import sys, psycopg
connect = lambda: psycopg.connect(host="127.0.0.1", port=sys.argv[1], user="root", dbname="d")
db = connect()
db.execute("CREATE TABLE s (k INT, total TINYINT SUM) AGGREGATE KEY(k)")
db.execute("INSERT INTO s VALUES (%s, %s)", (1, 100))
db.commit()
db.execute("INSERT INTO s VALUES (%s, %s)", (1, 100))
try:
    db.commit()
except psycopg.Error:
    print("overflow")
db.execute("INSERT INTO s VALUES (2, 1)")
db.rollback()
db.execute("INSERT INTO s VALUES (3, 1)")
db.close()
print(connect().execute("SELECT * FROM s").fetchall())
"#;
    let printed = output(Command::new("python3").args(["-c", script, &server.postgres_port.to_string()]));
    assert_eq!(printed, "overflow\n[(1, 100)]\n");
}

#[test]
#[ignore = "needs python3 with PyMySQL and psycopg: run with --include-ignored"]
fn addresses_times_bytes_and_local_files_pass_through_real_drivers() {
    let server = Server::start();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/with_typed_values.py");
    let ports = [server.postgres_port, server.mysql_port].map(|port| port.to_string());
    output(Command::new("python3").args(["-BXutf8", script]).args(ports));
}
