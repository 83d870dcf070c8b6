//! Random transactions at a source, while the server is killed again and again. Every snapshot of the copy must be a
//! state that the source has committed. `QUAYSIDE_CAPTURE_SEED` and `QUAYSIDE_CAPTURE_KILLS` vary the run.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::Source;
use crate::support::{Server, wait_until};

/// So that the copy takes long enough to be killed in.
const BALLAST: usize = 1 << 16;
const SNAPSHOT: &str = "SELECT * FROM (SELECT 'a' AS t, id, n, concat(left(large, 6), length(large)) FROM a \
    UNION ALL SELECT 'b', id, n, concat(left(large, 6), length(large)) FROM b \
    UNION ALL SELECT 'z', max(tick), (SELECT count(*) FROM ballast), '' FROM clock) AS all_rows ORDER BY t, id";

/// By table and key, a number and the start of a value that PostgreSQL stores out of line.
#[derive(Clone, Default)]
struct Model(BTreeMap<(char, u32), (u32, u32)>);

impl Model {
    fn text(&self, tick: u32) -> String {
        let rows = self.0.iter().map(|((table, id), (n, large))| format!("{table}|{id}|{n}|{large}3000\n"));
        rows.chain([format!("z|{tick}|{BALLAST}|")]).collect()
    }

    /// Makes one random change, and gives its SQL.
    fn change(&mut self, random: &mut StdRng) -> String {
        let (table, id, other) =
            (random.random_range('a'..='b'), random.random_range(0..12), random.random_range(0..12));
        let (n, large) = (random.random_range(0..1000), random.random_range(100_000..1_000_000));
        let (statement, row) = match (self.0.remove(&(table, id)), random.random_range(0..5)) {
            (None, _) => (
                format!("INSERT INTO {table} VALUES ({id}, {n}, repeat('{large}', 500))"),
                Some((id, (n, large))),
            ),
            (Some(_), 0) => (format!("DELETE FROM {table}"), None),
            (Some((n, _)), 1) => {
                (format!("UPDATE {table} SET large = repeat('{large}', 500)"), Some((id, (n, large))))
            }
            (Some(row), 2) if !self.0.contains_key(&(table, other)) => {
                (format!("UPDATE {table} SET id = {other}"), Some((other, row)))
            }
            (Some((_, large)), _) => (format!("UPDATE {table} SET n = {n}"), Some((id, (n, large)))),
        };
        self.0.extend(row.map(|(id, row)| ((table, id), row)));
        if statement.starts_with("INSERT") { statement } else { format!("{statement} WHERE id = {id}") }
    }
}

/// Each state goes into `states`, with its number, before it can be seen. Gives the last.
fn write(
    source: &mut Source,
    seed: u64,
    states: &Mutex<HashMap<String, usize>>,
    stop: &AtomicBool,
) -> String {
    let (mut random, mut model, mut tick) = (StdRng::seed_from_u64(seed), Model::default(), 0);
    let allow = |state: String| {
        let mut states = states.lock().unwrap();
        let number = states.len();
        states.entry(state).or_insert(number);
    };
    while !stop.load(SeqCst) {
        let (mut changed, mut script) = (model.clone(), vec!["BEGIN".to_owned()]);
        if random.random_ratio(1, 60) {
            changed.0.retain(|(table, _), _| *table != 'b');
            // MySQL's TRUNCATE commits by itself.
            if source.kind == "mysql" {
                model = changed.clone();
                allow(model.text(tick));
                source.run("TRUNCATE TABLE b");
            } else {
                script.push("TRUNCATE TABLE b".to_owned());
            }
        }
        script.extend((0..random.random_range(1..8)).map(|_| changed.change(&mut random)));
        script.push("UPDATE clock SET tick = tick + 1".to_owned());
        let commits = random.random_ratio(9, 10);
        if commits {
            (model, tick) = (changed, tick + 1);
            allow(model.text(tick));
        }
        source.run(&format!("{}; {}", script.join("; "), if commits { "COMMIT" } else { "ROLLBACK" }));
        std::thread::sleep(Duration::from_millis(random.random_range(0..20)));
    }
    model.text(tick)
}

fn follow_while_killed(kind: &'static str) {
    let setting = |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, kills) = (setting("QUAYSIDE_CAPTURE_SEED", 1), setting("QUAYSIDE_CAPTURE_KILLS", 12));
    let mut source = Source::new(kind);
    for table in ["a", "b"] {
        source.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, n int, large text)"));
        if kind == "postgres" {
            source.run(&format!("ALTER TABLE {table} ALTER large SET STORAGE EXTERNAL"));
        }
    }
    source.run("CREATE TABLE clock (id int PRIMARY KEY, tick int); INSERT INTO clock VALUES (1, 0)");
    source.run("CREATE TABLE ballast (id int PRIMARY KEY); INSERT INTO ballast VALUES (0)");
    (0..BALLAST.ilog2()).for_each(|power| {
        drop(source.run(&format!("INSERT INTO ballast SELECT id + {} FROM ballast", 1 << power)))
    });
    let before_copy = "z|NULL|0|".to_owned();
    let states = Mutex::new(HashMap::from([(before_copy, 0), (Model::default().text(0), 1)]));
    let (create, stop, mut random) =
        (source.create_job(), AtomicBool::new(false), StdRng::seed_from_u64(seed));
    let (mut server, mut latest, mut kills_in_copy) = (Server::start(), 0, 0);
    let mut check = |server: &Server| {
        assert_eq!(server.of_job(kind, "if(Status = 'PAUSED', ErrorMsg, '')"), "", "seed {seed}");
        let snapshot = server.sql(SNAPSHOT);
        let number = states.lock().unwrap().get(&snapshot).copied();
        assert!(
            number.is_some_and(|number| number >= latest),
            "seed {seed}: after state {latest} came {number:?}:\n{snapshot}"
        );
        latest = number.unwrap();
        snapshot
    };
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(&mut source, seed, &states, &stop));
        let checks = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            server.sql(&create);
            for kill in 0..kills {
                let patience = if kill < 3 { kill * 100 } else { random.random_range(0..1500) };
                let until = Instant::now() + Duration::from_millis(patience);
                while Instant::now() < until {
                    check(&server);
                }
                if kill == kills / 2 {
                    wait_until("the copy has committed", || !check(&server).contains("NULL"));
                }
                kills_in_copy += u32::from(server.of_job(kind, "CurrentOffset") == "NULL");
                server = server.crash();
            }
            server
        }));
        stop.store(true, SeqCst);
        let (last, server) = (writer.join().unwrap(), checks.unwrap());
        wait_until("the job has caught up", || check(&server) == last);
        server.sql(&format!("DROP JOB WHERE jobName = '{kind}'"));
    });
    assert!(kills_in_copy > 0 && latest > 50, "{kills_in_copy} kills during the copy, and {latest} states");
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn every_snapshot_is_a_state_of_postgres() {
    follow_while_killed("postgres");
}

#[test]
#[ignore = "needs scripts/services: run with --include-ignored"]
fn every_snapshot_is_a_state_of_mysql() {
    follow_while_killed("mysql");
}
