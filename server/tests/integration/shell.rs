//! `quayside sql`, on a data directory and on a server.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use crate::support::{BINARY, Server, assert_has, output, wait_until};

const TABLE: &str = r#"CREATE DATABASE IF NOT EXISTS d; USE d; -- a comment; with a semicolon
    CREATE TABLE t (id INT, big LARGEINT, ok BOOLEAN, x DOUBLE, note STRING, raw VARBINARY);
    INSERT INTO t VALUES (1, 170141183460469231731687303715884105727, true, 'nan', 'é;"a",\n\tb', X'00AB'),
        (2, NULL, false, 0.5, '', NULL)"#;

fn sql(place: &[&str], arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.env_clear().arg("sql").args(place).args(arguments);
    command
}

#[test]
fn each_format_is_exact_and_the_same_through_a_server() {
    let (server, data) = (Server::start(), tempfile::tempdir().unwrap());
    let http = format!("http://127.0.0.1:{}", server.http_port);
    let mysql = format!("mysql://127.0.0.1:{}", server.mysql_port);
    let places = [["--data-dir", data.path().to_str().unwrap()], ["--url", &http], ["--url", &mysql]];
    places[..2].iter().for_each(|place| _ = output(&mut sql(place, &["-c", TABLE])));
    let big = i128::MAX;
    for place in &places {
        let printed = |format, query| output(&mut sql(place, &["-d", "d", "--format", format, "-c", query]));
        let all = "SELECT * FROM t ORDER BY id";
        assert_eq!(
            printed("csv", all),
            format!("id,big,ok,x,note,raw\n1,{big},1,NaN,\"é;\"\"a\"\",\n\tb\",0x00AB\n2,,0,0.5,\"\",\n")
        );
        assert_eq!(
            printed("json", all).lines().collect::<Vec<_>>(),
            [
                &format!(
                    r#"{{"id":1,"big":{big},"ok":true,"x":"NaN","note":"é;\"a\",\n\tb","raw":"0x00AB"}}"#
                ),
                r#"{"id":2,"big":null,"ok":false,"x":0.5,"note":"","raw":null}"#
            ]
        );
        assert_eq!(printed("tsv", "SELECT note, big FROM t WHERE id = 2"), "note\tbig\n\t\\N\n");
        assert_eq!(
            printed("table", "SELECT id, '日本' AS s FROM t WHERE id = 2"),
            "┌────┬──────┐\n│ id │ s    │\n├────┼──────┤\n│  2 │ 日本 │\n└────┴──────┘\n"
        );
        assert_eq!(printed("csv", r"SELECT '\G' AS a, 2 AS bb\G"), "──── row 1 ────\n a: G\nbb: 2\n");
        assert_eq!(
            printed("csv", r"SELECT 1 a; SELECT 2 b\G SELECT 3 c"),
            "a\n1\n──── row 1 ────\nb: 2\nc\n3\n"
        );
        let script = "-- first\n\\format json\nSELECT '\nexit\n' a;\nexit\nSELECT 2";
        assert_eq!(printed("csv", script), "{\"a\":\"\\nexit\\n\"}\n");
        assert_eq!(printed("json", "SELECT 1 a, 2 a"), "{\"a\":1,\"a_2\":2}\n");
        assert_has(printed("csv", r"\dt"), "d,t,base table,2");
        assert_has(printed("csv", r"\d t"), "big,largeint");
        assert_has(printed("csv", r"\df bitmap_cou"), "bitmap_count");

        let failed =
            sql(place, &["-c", "BEGIN; INSERT INTO d.t (id) VALUES (3); SELECT nothing; COMMIT"]).output();
        assert_eq!(failed.unwrap().status.code(), Some(1));
        assert_eq!(printed("tsv", "SELECT count(*) AS n FROM t"), "n\n2\n");
    }
    let refused =
        sql(&["--url", &mysql], &["--password", "hush", "--user", "nobody", "-c", "SELECT 1"]).output();
    let refusal = String::from_utf8(refused.unwrap().stderr).unwrap();
    assert!(refusal.contains("Access denied") && !refusal.contains("hush"), "{refusal}");
}

/// The shell on a pseudo-terminal, which `script` provides.
struct Terminal {
    process: Child,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open(place: [&str; 2], home: &Path, first_words: &str) -> Self {
        let mut script = Command::new("script");
        script.args([
            "--quiet",
            "--return",
            "--command",
            r#"stty cols 100 rows 50; exec "$BINARY" sql "$FLAG" "$PLACE""#,
            "/dev/null",
        ]);
        script.envs([("BINARY", BINARY), ("FLAG", place[0]), ("PLACE", place[1]), ("TERM", "xterm")]);
        let mut process =
            script.env("HOME", home).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut shown, screen) = (process.stdout.take().unwrap(), Arc::<Mutex<Vec<u8>>>::default());
        let copy = Arc::clone(&screen);
        std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(length @ 1..) = shown.read(&mut piece) {
                copy.lock().unwrap().extend(&piece[..length]);
            }
        });
        let mut terminal = Self { process, screen };
        terminal.type_until("", &[first_words]);
        terminal
    }

    /// Gives what has appeared since the last keys, once it has these parts in order.
    fn type_until(&mut self, keys: &str, parts: &[&str]) -> String {
        self.process.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        let shown = || String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
        wait_until(&format!("the terminal shows {parts:?}"), || {
            parts.iter().try_fold(&*shown(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
        });
        String::from_utf8_lossy(&std::mem::take(&mut *self.screen.lock().unwrap())).into_owned()
    }

    /// Waits for the next prompt too. Before that, the terminal itself would act on control keys.
    fn enter(&mut self, keys: &str, expected: &str) -> String {
        self.type_until(keys, &[expected, "> "])
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
#[ignore = "needs util-linux's script: run with --include-ignored"]
fn at_a_terminal_an_error_or_ctrl_c_ends_only_the_statement() {
    let (server, data) = (Server::start(), tempfile::tempdir().unwrap());
    let (url, home) = (format!("http://127.0.0.1:{}", server.http_port), tempfile::tempdir().unwrap());
    for place in [["--data-dir", data.path().to_str().unwrap()], ["--url", &url]] {
        let mut terminal = Terminal::open(place, home.path(), "quayside> ");
        terminal.enter("help\n", "Describe a table");
        terminal.enter("CREATE DATABASE e; USE e; SELECT concat(database(), '!');\n", "e!");
        terminal.enter("SELECT nothing;\n", "ERROR: ");
        let shown = terminal.enter("SELECT number\nFROM numbers('number' = '1000') ORDER BY 1;\n", " s)");
        ["⋮", "999 │", "1,000 rows, of which 100 are shown"].iter().for_each(|part| assert_has(&shown, part));

        terminal.enter("SET @kept = 41; CREATE TABLE t (n BIGINT); SELECT 6 * 7;\n", "42");
        terminal
            .type_until("INSERT INTO t SELECT * FROM numbers('number' = '100000000000');\n", &["rows read"]);
        terminal.enter("\x03", "ERROR: ");
        terminal.enter("SELECT concat(@kept + 1, '/', count(*)) FROM t;\n", "42/0");
        terminal.type_until("exit\n", &[]);
        assert!(terminal.process.wait().unwrap().success());
    }
}

#[test]
#[ignore = "needs util-linux's script: run with --include-ignored"]
fn the_prompt_completes_recalls_and_keeps_secrets_out_of_its_history() {
    const UP: &str = "\x1b[A";
    let (server, home) = (Server::start(), tempfile::tempdir().unwrap());
    server.sql("CREATE TABLE orders (amount INT, `unit price` INT); INSERT INTO orders VALUES (1000, 3)");
    let url = format!("http://127.0.0.1:{}", server.http_port);
    let mut terminal = Terminal::open(["--url", &url], home.path(), "quayside> ");
    // A table, a keyword, a function, and columns of a table that is named after the cursor.
    terminal.enter(" FROM d.ord\t\x01SELE\t bit_cou\t7) + amou\t * `unit\t\x05;\n", "3003");
    terminal.enter("SELECT 20\n+ 22;\n", "42");
    terminal.enter(&format!("{UP}\x7f + 100;\n"), "142");
    terminal.enter("SELECT 'never\x03", "never");
    terminal.enter("SELECT 50 + 5;\nSELECT 60 + 6\\G\n", ": 66");
    terminal.enter("CREATE USER v IDENTIFED BY 'hush';\n", "ERROR");
    terminal.enter("SET PASSWORD = PASSWORD('hush'); SELECT 70 + 7;\n", "77");
    terminal.type_until("\x04", &[]);
    assert!(terminal.process.wait().unwrap().success());
    let history = std::fs::read_to_string(home.path().join(".quayside_history")).unwrap();
    assert!(
        history.contains("50 + 5") && !history.contains("hush") && !history.contains("never"),
        "{history}"
    );

    let mut terminal = Terminal::open(["--url", &url], home.path(), "Password for root: ");
    terminal.enter("hush\n", "semicolon");
    terminal.enter("\x12+ 100\n", "142");
}
