//! Random histories on each key model, compared after every step with rows kept in a `Vec`.
//! `QUAYSIDE_TEST_SEEDS=500` runs more of them.

mod expected;

use std::path::Path;

use futures::StreamExt;
use quayside::{Engine, Session, Settings, StreamLoad};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::expected::{Change, Column, Expected, Kind};

const KEYS: i64 = 40;
/// Keys below this are in the partition `low`.
const BOUNDARY: i64 = 15;

struct History {
    random: StdRng,
    engine: Engine,
    session: Session,
    expected: Expected,
    steps: Vec<String>,
}

async fn open(directory: &Path) -> (Engine, Session) {
    let mut settings = Settings::default();
    settings.write_buffer_size = 1;
    let engine = Engine::open(directory, settings).await.unwrap();
    let mut session = engine.session(&quayside::User::root());
    session.sql("CREATE DATABASE IF NOT EXISTS d; USE d").await.unwrap();
    (engine, session)
}

fn text(value: Option<i64>, null: &str) -> String {
    value.map_or(null.to_owned(), |value| value.to_string())
}

impl History {
    async fn sql(&mut self, statement: String) -> Vec<Vec<Option<i64>>> {
        self.steps.push(statement.clone());
        let rows = async { self.session.sql(&statement).await?.text().await }.await;
        let rows = rows.unwrap_or_else(|error| panic!("{error}\n{}", self.steps.join("\n")));
        rows.iter()
            .map(|row| row.iter().map(|cell| Some(cell.as_ref()?.parse().unwrap())).collect())
            .collect()
    }

    async fn stream(&mut self, options: &[(&str, &str)], lines: Vec<String>) {
        self.steps.push(format!("{options:?} {lines:?}"));
        let request = options
            .iter()
            .fold(StreamLoad::new("d", "t"), |request, (name, value)| request.option(name, value));
        let body = futures::stream::iter(lines).map(|line| Ok((line + "\n").into()));
        let report = self.engine.stream_load(request, body).await;
        assert!(report.error.is_none(), "{report:?}\n{}", self.steps.join("\n"));
    }

    /// Changes that give the columns for which `is_given` holds. A sequence column is always given.
    fn changes(
        &mut self,
        deletes: bool,
        mut is_given: impl FnMut(&mut StdRng, usize) -> bool,
    ) -> Vec<Change> {
        let (random, expected) = (&mut self.random, &self.expected);
        let count = random.random_range(1..30);
        let mut change = || {
            let mut values = vec![Some(Some(random.random_range(0..KEYS)))];
            for index in 1..expected.columns.len() {
                let is_sequence = expected.sequence() == Some(index);
                let value = (is_sequence || random.random_bool(0.85)).then(|| random.random_range(0..50));
                values.push((is_sequence || is_given(random, index)).then_some(value));
            }
            Change { values, is_delete: deletes && random.random_bool(0.25) }
        };
        (0..count).map(|_| change()).collect()
    }

    fn names(&self, change: &Change) -> String {
        let given = self.expected.columns.iter().zip(&change.values).filter(|(_, value)| value.is_some());
        given.map(|(column, _)| column.name.as_str()).collect::<Vec<_>>().join(",")
    }

    async fn load_csv(&mut self, changes: Vec<Change>, options: &[(&str, &str)]) {
        let columns = format!("{},gone", self.names(&changes[0]));
        let line = |change: &Change| {
            let fields: String =
                change.values.iter().flatten().map(|value| text(*value, "\\N") + "\t").collect();
            format!("{fields}{}", u8::from(change.is_delete))
        };
        self.stream(&[options, &[("columns", &columns)]].concat(), changes.iter().map(line).collect()).await;
        changes.into_iter().for_each(|change| self.expected.apply(change));
    }

    async fn insert(&mut self, verb: &str) {
        let changes = self.changes(false, |_, _| true);
        let row = |change: &Change| {
            change.values.iter().flatten().map(|value| text(*value, "NULL")).collect::<Vec<_>>().join(", ")
        };
        self.sql(format!(
            "INSERT {verb} t VALUES ({})",
            changes.iter().map(row).collect::<Vec<_>>().join("), (")
        ))
        .await;
        changes.into_iter().for_each(|change| self.expected.apply(change));
    }

    async fn load_flexibly(&mut self) {
        let changes = self.changes(false, |random, _| random.random_bool(0.5));
        let line = |change: &Change| {
            let fields = self.expected.columns.iter().zip(&change.values);
            let fields = fields.filter_map(|(column, value)| Some((column.name.clone(), (*value)?.into())));
            serde_json::Value::Object(fields.collect()).to_string()
        };
        let options = [
            ("format", "json"),
            ("read_json_by_line", "true"),
            ("unique_key_update_mode", "UPDATE_FLEXIBLE_COLUMNS"),
        ];
        self.stream(&options, changes.iter().map(line).collect()).await;
        changes.into_iter().for_each(|change| self.expected.apply(change));
    }

    async fn alter(&mut self) {
        let (name, columns) = (format!("c{}", self.steps.len()), &mut self.expected.columns);
        // The key and the first value, which may be the sequence, stay as they are.
        let index = self.random.random_range(2..columns.len());
        let clause = match self.random.random_range(0..4) {
            0 if columns.len() > 3 => {
                self.expected.rows.iter_mut().for_each(|(row, _)| _ = row.remove(index));
                format!("DROP COLUMN {}", columns.remove(index).name)
            }
            1 => {
                format!("RENAME COLUMN {} {name}", std::mem::replace(&mut columns[index].name, name.clone()))
            }
            2 => format!("MODIFY COLUMN {}", columns[index].definition("BIGINT")),
            _ => {
                let folds = if self.expected.kind == Kind::Aggregate {
                    &["MIN", "MAX", "REPLACE", "REPLACE_IF_NOT_NULL"][..]
                } else {
                    &[""]
                };
                let column = Column {
                    name,
                    fold: folds.choose(&mut self.random).unwrap(),
                    default: self.random.random_bool(0.5).then_some(7),
                };
                self.expected.rows.iter_mut().for_each(|(row, _)| row.push(column.default));
                let clause = format!("ADD COLUMN {}", column.definition("INT"));
                columns.push(column);
                clause
            }
        };
        self.sql(format!("ALTER TABLE t {clause}")).await;
    }

    async fn step(&mut self) {
        let (kind, key, chosen) =
            (self.expected.kind, self.random.random_range(0..KEYS), self.random.random::<u64>());
        let is_unique = matches!(kind, Kind::Unique | Kind::Sequenced);
        let last = self.expected.columns.last().unwrap().name.clone();
        match self.random.random_range(0..24) {
            0..=3 if is_unique => {
                let changes = self.changes(true, |_, _| true);
                self.load_csv(changes, &[("merge_type", "MERGE"), ("delete", "gone = 1")]).await;
            }
            4..=6 if is_unique => {
                let changes = self.changes(false, |_, index| chosen >> index & 1 == 1);
                self.load_csv(changes, &[("partial_columns", "true")]).await;
            }
            7 | 8 if is_unique => self.load_flexibly().await,
            9 if is_unique => {
                self.sql(format!("UPDATE t SET {last} = k + 1 WHERE k < {key}")).await;
                for (row, _) in self.expected.rows.iter_mut().filter(|(row, _)| row[0] < Some(key)) {
                    *row.last_mut().unwrap() = row[0].map(|k| k + 1);
                }
            }
            10 if kind != Kind::Aggregate => {
                self.sql(format!("DELETE FROM t WHERE {last} > {key}")).await;
                self.expected.delete(|row| row[row.len() - 1] > Some(key));
            }
            11 => {
                self.sql(format!("DELETE FROM t WHERE k >= {key} AND k < {key} + 9")).await;
                self.expected.delete(|row| (Some(key)..Some(key + 9)).contains(&row[0]));
            }
            12 | 13 => self.alter().await,
            14 | 15 => _ = self.sql("ADMIN COMPACT TABLE t".into()).await,
            16 => match chosen % 4 {
                0 => _ = self.sql("DROP TABLE t; RECOVER TABLE t".into()).await,
                1 => {
                    _ = self
                        .sql("ALTER TABLE t DROP PARTITION low; RECOVER PARTITION low FROM t".into())
                        .await
                }
                2 => {
                    self.sql("TRUNCATE TABLE t PARTITION (low)".into()).await;
                    self.expected.rows.retain(|(row, _)| row[0] >= Some(BOUNDARY));
                }
                _ => {
                    self.expected.rows.clear();
                    self.insert("OVERWRITE TABLE").await;
                }
            },
            17..=19 => self.insert("INTO").await,
            _ => {
                let changes = self.changes(false, |_, _| true);
                self.load_csv(changes, &[]).await;
            }
        }
    }

    /// The whole table, and filters that pruning acts on.
    async fn check(&mut self) {
        let (column, value) =
            (self.random.random_range(0..self.expected.columns.len()), self.random.random_range(0..KEYS));
        let name = self.expected.columns[column].name.clone();
        let all = self.expected.visible();
        let matching = all.iter().filter(|row| row[column] == Some(value)).cloned().collect();
        for (filter, expected) in [(String::new(), all), (format!("WHERE {name} = {value}"), matching)] {
            let mut rows = self.sql(format!("SELECT * FROM t {filter}")).await;
            rows.sort();
            assert_eq!(rows, expected, "\n{}", self.steps.join("\n"));
            self.steps.pop();
        }
    }
}

async fn run(kind: Kind, seed: u64) {
    let directory = tempfile::tempdir().unwrap();
    let (engine, session) = open(directory.path()).await;
    let (random, steps) = (StdRng::seed_from_u64(seed), vec![format!("-- seed {seed}")]);
    let mut history = History { random, engine, session, expected: Expected::new(kind), steps };
    history.sql(history.expected.create_table(BOUNDARY, KEYS)).await;
    for _ in 0..60 {
        history.step().await;
        if history.random.random_bool(0.06) {
            history.steps.push("-- restart".into());
            drop(history.session);
            history.engine.close().await;
            (history.engine, history.session) = open(directory.path()).await;
        }
        history.check().await;
    }
    history.engine.close().await;
}

fn agrees(kind: Kind) {
    let runtime = quayside_server::runtime().unwrap();
    let seeds = std::env::var("QUAYSIDE_TEST_SEEDS").map_or(3, |count| count.parse().unwrap());
    (0..seeds).for_each(|seed| runtime.block_on(runtime.spawn(run(kind, seed))).unwrap());
}

#[test]
fn a_duplicate_table_agrees() {
    agrees(Kind::Duplicate);
}

#[test]
fn a_unique_table_agrees() {
    agrees(Kind::Unique);
}

#[test]
fn a_unique_table_with_a_sequence_column_agrees() {
    agrees(Kind::Sequenced);
}

#[test]
fn an_aggregate_table_agrees() {
    agrees(Kind::Aggregate);
}
