//! A database of a test's own, and a mirror that applies its copy and its log.

use std::collections::{BTreeMap, HashMap};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use arrow::array::{Array, StringArray};
use futures::TryStreamExt;
use mysql_async::prelude::Queryable;
use quayside_cdc::{Chunk, ColumnChange, Log, Position, Rows, Source, SourceTable, Step};
use quayside_types::{Error, ErrorKind, Properties, Result, Zone, parse};

pub(crate) const PATIENCE: Duration = Duration::from_millis(100);
static COUNTER: AtomicU32 = AtomicU32::new(0);

#[derive(Clone)]
struct Server {
    kind: &'static str,
    port: String,
    user: String,
    password: String,
}

impl Server {
    async fn run(&self, database: &str, sql: &str) -> Vec<String> {
        let Self { kind, port, user, password } = self;
        let url = format!("{kind}://{user}:{password}@127.0.0.1:{port}/{database}");
        if *kind == "mysql" {
            let mut connection = mysql_async::Conn::from_url(url + "?prefer_socket=false").await.unwrap();
            let mut result = connection.query_iter(sql).await.unwrap();
            let mut values = Vec::new();
            while !result.is_empty() {
                values.extend(result.map(|row| row.get::<String, _>(0).unwrap()).await.unwrap());
            }
            // An error in a later statement shows only now.
            connection.query_drop("DO 1").await.unwrap();
            return values;
        }
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let value = |message| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
            _ => None,
        };
        client.simple_query(sql).await.unwrap().into_iter().filter_map(value).collect()
    }
}

pub(crate) struct Database {
    server: Server,
    pub name: String,
}

impl Database {
    /// `kind` is `postgres` or `mysql`. Besides what `sql` makes, it has a table that marks places in the log.
    pub(crate) async fn new(kind: &'static str, sql: &str) -> Self {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/services"))
            .args(["up", kind])
            .output();
        let output = output.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let exports = String::from_utf8(output.stdout).unwrap();
        let exports: HashMap<_, _> =
            exports.lines().filter_map(|line| line.rsplit_once('_')?.1.split_once('=')).collect();
        let [port, user, password] = ["PORT", "USER", "PASSWORD"].map(|name| exports[name].to_owned());
        let name = format!("cdc_{}_{}", std::process::id(), COUNTER.fetch_add(1, Ordering::Relaxed));
        let database = Self { server: Server { kind, port, user, password }, name };
        database.server.run(kind, &format!("CREATE DATABASE {}", database.name)).await;
        database.run(&format!("CREATE TABLE zz_marks (id int PRIMARY KEY); {sql}")).await;
        database
    }

    /// Gives the first value of each row.
    pub(crate) async fn run(&self, sql: &str) -> Vec<String> {
        self.server.run(&self.name, sql).await
    }

    pub(crate) fn source(&self, options: &[(&str, &str)]) -> Source {
        let Server { kind, port, user, password } = &self.server;
        let url = format!("jdbc:{}://127.0.0.1:{port}/{}", kind.replace("postgres", "postgresql"), self.name);
        let login = [("jdbc_url", url.as_str()), ("user", user), ("password", password)];
        let options: Properties = login.iter().chain(options).copied().collect();
        let job = format!("{}_{}", self.name, COUNTER.fetch_add(1, Ordering::Relaxed));
        Source::new(kind, options, &job, Zone::Fixed(8 * 3600)).unwrap()
    }

    pub(crate) async fn mirror(&self, options: &[(&str, &str)]) -> Mirror {
        Mirror::start(self.source(options)).await
    }

    /// Runs the statements one by one, and follows the log past them.
    pub(crate) async fn follow(&self, mirror: &mut Mirror, statements: &[&str]) -> Result<()> {
        for sql in statements {
            self.run(sql).await;
        }
        let mark = COUNTER.fetch_add(1, Ordering::Relaxed).to_string();
        self.run(&format!("INSERT INTO zz_marks VALUES ({mark})")).await;
        mirror
            .read_until(|mirror, _| mirror.rows.last().unwrap().contains_key(std::slice::from_ref(&mark)))
            .await
    }

    /// Checks that following the statements gives what a new copy does.
    pub(crate) async fn check(&self, mirror: &mut Mirror, statements: &[&str]) {
        self.follow(mirror, statements).await.unwrap_or_else(|error| panic!("{statements:?}: {error}"));
        let fresh = self.mirror(&[]).await;
        fresh.source.release().await.unwrap();
        for (index, table) in mirror.tables.iter().enumerate() {
            assert_eq!(
                (&table.columns, &table.key),
                (&fresh.tables[index].columns, &fresh.tables[index].key)
            );
            assert_eq!(mirror.rows[index].len(), fresh.rows[index].len(), "{statements:?}");
            for (row, fresh_row) in mirror.rows[index].values().zip(fresh.rows[index].values()) {
                for (name, value) in fresh_row {
                    assert_eq!(&row[name], value, "{name} after {statements:?}");
                }
            }
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let clean = async {
            let Self { server, name } = &*self;
            let readers = format!(
                "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'"
            );
            if server.kind == "postgres" {
                server.run(server.kind, &readers).await;
            }
            server.run(server.kind, &format!("DROP DATABASE {name}")).await;
        };
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::scope(|scope| _ = scope.spawn(|| runtime().block_on(clean)).join());
    }
}

type Row = BTreeMap<String, Option<String>>;

pub(crate) struct Mirror {
    pub source: Source,
    pub position: Position,
    pub tables: Vec<SourceTable>,
    pub rows: Vec<BTreeMap<Vec<String>, Row>>,
    pub log: Option<Log>,
}

impl Mirror {
    async fn start(source: Source) -> Self {
        let names: Vec<_> = source.tables().await.unwrap().into_iter().map(|table| table.name).collect();
        let start = source.start(&names).await.unwrap();
        let rows = vec![BTreeMap::new(); names.len()];
        let mut mirror = Self { source, position: start.position, tables: start.tables, rows, log: None };
        let mut copy = futures::stream::select_all(start.copy);
        while let Some((index, columns)) = copy.try_next().await.unwrap() {
            for (key, row) in read(&mirror.tables[index], &columns) {
                assert!(mirror.rows[index].insert(key, row).is_none());
            }
        }
        mirror
    }

    /// Connects if need be, from what a job would have stored.
    async fn connect(&self) -> Result<Log> {
        let stored = serde_json::to_string(&(&self.position, &self.tables)).unwrap();
        for _ in 0..50 {
            let (position, tables) = serde_json::from_str(&stored).unwrap();
            match self.source.follow(&position, tables).await {
                Err(error) if error.kind() == ErrorKind::Io => tokio::time::sleep(PATIENCE).await,
                outcome => return outcome,
            }
        }
        panic!("cannot follow {}", self.source)
    }

    pub(crate) async fn read_until(&mut self, mut is_done: impl FnMut(&Self, &Chunk) -> bool) -> Result<()> {
        let began = Instant::now();
        let mut log = match self.log.take() {
            Some(log) => log,
            None => self.connect().await?,
        };
        loop {
            assert!(began.elapsed() < Duration::from_secs(30), "the log never got there");
            let chunk = log.next(PATIENCE).await?;
            chunk.steps.iter().for_each(|(index, step)| self.apply(*index, step));
            if let Some(end) = &chunk.end {
                self.position = end.clone();
                log.acknowledge(end);
            }
            if is_done(self, &chunk) {
                self.log = Some(log);
                return Ok(());
            }
        }
    }

    fn apply(&mut self, index: usize, step: &Step) {
        let stored = &mut self.rows[index];
        match step {
            Step::Truncate => stored.clear(),
            Step::Rows(Rows { columns, is_deletion, unchanged }) => {
                let table = &self.tables[index];
                let mut rows = read(table, columns);
                for unchanged in unchanged {
                    for name in unchanged.columns.iter().map(|&column| &table.columns[column].name) {
                        rows[unchanged.row].1.insert(name.clone(), stored[&unchanged.key][name].clone());
                    }
                }
                for ((key, row), is_deletion) in rows.into_iter().zip(is_deletion.values()) {
                    _ = if is_deletion { stored.remove(&key) } else { stored.insert(key, row) };
                }
            }
            Step::Alter { changes, after } => {
                for row in stored.values_mut() {
                    for change in changes {
                        let replaced = match change {
                            ColumnChange::Add { column, earlier_rows } => {
                                row.insert(column.name.clone(), earlier_rows.clone())
                            }
                            ColumnChange::Drop(name) => row.remove(name).and(None),
                            ColumnChange::Rename { from, to } => {
                                row.remove(from).and_then(|value| row.insert(to.clone(), value))
                            }
                            ColumnChange::Widen(_) => None,
                        };
                        assert_eq!(replaced, None);
                    }
                }
                self.tables[index] = after.clone();
            }
        }
    }

    /// The first table's row with this key, as `type=value` for each column. Each value must load exactly.
    pub(crate) fn typed_row(&self, key: &[&str]) -> Vec<String> {
        let row = &self.rows[0][&key.iter().map(ToString::to_string).collect::<Vec<_>>()];
        let typed = self.tables[0].columns.iter().map(|column| {
            let value = row[&column.name].as_deref();
            let mark = if parse::literal(value, &column.column_type).is_ok() { "=" } else { " rejects " };
            format!("{}{mark}{}", column.column_type, value.unwrap_or("NULL"))
        });
        typed.collect()
    }
}

fn read(table: &SourceTable, columns: &[StringArray]) -> Vec<(Vec<String>, Row)> {
    assert_eq!(table.columns.len(), columns.len());
    let row = |at| {
        let values = columns.iter().map(|column| column.is_valid(at).then(|| column.value(at).to_owned()));
        let row: Row = table.columns.iter().map(|column| column.name.clone()).zip(values).collect();
        (table.key.iter().map(|name| row[name].clone().unwrap()).collect(), row)
    };
    (0..columns[0].len()).map(row).collect()
}

/// Checks that an error pauses a job, and says why.
#[track_caller]
pub(crate) fn assert_stops(error: Option<Error>, reason: &str) {
    let error = error.unwrap_or_else(|| panic!("no error says: {reason}"));
    assert!(error.kind() != ErrorKind::Io && error.to_string().contains(reason), "{error:?} lacks: {reason}");
}

/// Checks each declared type, with a literal, against `type=value` in both the copy and the log.
pub(crate) async fn check_types(
    kind: &'static str,
    setup: &str,
    session: &str,
    cases: &[(&str, &str, &str)],
) {
    let columns: Vec<_> =
        cases.iter().enumerate().map(|(index, case)| format!("c{index} {}", case.0)).collect();
    let values = cases.iter().map(|case| case.1).collect::<Vec<_>>().join(", ");
    let insert = |id| format!("{session} INSERT INTO t VALUES ({id}, {values})");
    let database = Database::new(
        kind,
        &format!("{setup} CREATE TABLE t (id int PRIMARY KEY, {}); {}", columns.join(", "), insert(1)),
    )
    .await;
    let mut mirror = database.mirror(&[]).await;
    database.follow(&mut mirror, &[&insert(2), "INSERT INTO t (id) VALUES (3)"]).await.unwrap();
    let mut wrong = Vec::new();
    for id in ["1", "2"] {
        let actual = mirror.typed_row(&[id]).into_iter().skip(1).zip(cases);
        wrong.extend(
            actual
                .filter(|(actual, case)| actual != case.2)
                .map(|(actual, case)| format!("row {id}, {}: {actual}", case.0)),
        );
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    database.check(&mut mirror, &["UPDATE t SET id = id + 10", "DELETE FROM t WHERE id = 11"]).await;
}
