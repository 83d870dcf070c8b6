//! What the clients sent and were told, and the check of the tables against it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::connection::{Answer, Connection, Failure};
use super::dependent::Promises;
use super::inputs::Inputs;
use super::methods::Method;
use crate::support::wait_until;

pub(super) const ROWS: u64 = 6;
/// A row that is loaded twice shows in the first two. The third must show each key once.
pub(super) const TABLES: [(&str, &str); 3] = [
    ("plain", "times INT) DUPLICATE"),
    ("summed", "times INT SUM) AGGREGATE"),
    ("keyed", "times INT) UNIQUE"),
];
/// The table `seeds` has each `n` this many times, with `k` counting its rows. That is enough to be worth
/// sharing among backends, however many cores the coordinator has.
pub(super) const SEED_COPIES: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Told {
    Committed,
    Prepared,
    /// It was prepared, and its second phase got no answer.
    Committing,
    /// Its job exists, and has not ended.
    Accepted,
    /// Or the client knows that it never finished sending.
    Failed,
    Nothing,
}

/// [`ROWS`] rows for each of some tables. Its id is odd if it is for all three.
#[derive(Clone, Debug)]
pub(super) struct Batch {
    pub(super) id: u64,
    pub(super) tables: Vec<&'static str>,
    pub(super) method: Method,
    pub(super) told: Told,
    /// The error that the client got, if any.
    pub(super) error: Option<String>,
}

impl Batch {
    pub(super) fn label(&self) -> String {
        format!("b{}", self.id)
    }

    pub(super) fn csv(&self) -> String {
        (0..ROWS).map(|n| format!("{}\t{n}\t1\n", self.id)).collect()
    }

    pub(super) fn values(&self) -> String {
        Vec::from_iter((0..ROWS).map(|n| format!("({}, {n}, 1)", self.id))).join(",")
    }

    pub(super) fn transaction(&self) -> String {
        let insert = |table| format!("INSERT INTO {table} (batch, n, times) VALUES {};", self.values());
        format!(
            "BEGIN WITH LABEL {}; {} COMMIT",
            self.label(),
            String::from_iter(self.tables.iter().map(insert))
        )
    }

    /// What the server says of the batch's job. `Nothing` if it has none.
    pub(super) fn job_state(&self, server: &Connection) -> Answer<(Told, String)> {
        let label = self.label();
        let row = server.try_sql(&match self.method {
            Method::ScheduledJob => format!(
                "SELECT Name, Status, SucceedTaskCount, FailedTaskCount FROM jobs('type' = 'insert') \
                 WHERE Name = '{label}'"
            ),
            _ => format!("SHOW LOAD WHERE LABEL = '{label}' ORDER BY JobId DESC LIMIT 1"),
        })?;
        let told = match row {
            _ if row.is_empty() => Told::Nothing,
            _ if row.contains("|CANCELLED|") || row.contains("|FINISHED|0|") => Told::Failed,
            _ if row.contains("|FINISHED|") => Told::Committed,
            _ => Told::Accepted,
        };
        Ok((told, row))
    }

    /// The state of a job that has ended, or does not exist.
    pub(super) fn await_job(&self, server: &Connection) -> Answer<(Told, String)> {
        let mut state = self.job_state(server);
        wait_until(&format!("the job of {self:?} ends"), || {
            if matches!(state, Ok((Told::Accepted, _))) {
                state = self.job_state(server);
            }
            !matches!(state, Ok((Told::Accepted, _)))
        });
        state
    }

    /// Waits until the server has stopped working on it.
    fn await_outcome(&mut self, server: &Connection) {
        let label = self.label();
        if self.method.is_job() {
            let (state, row) = self.await_job(server).unwrap();
            match self.told {
                Told::Accepted if state == Told::Nothing => panic!("lost its job: {self:?}"),
                Told::Accepted | Told::Nothing if state == Told::Committed => self.told = state,
                Told::Accepted | Told::Nothing => (self.told, self.error) = (Told::Failed, Some(row)),
                _ => {}
            }
        } else if self.told != Told::Committed || self.method.is_asynchronous() {
            if self.method == Method::Multi {
                // It may still hold the label.
                _ = server.endpoint.call(&format!("POST /api/d/_multi_abort?label={label}"), "", "");
            }
            wait_until(&format!("{self:?} is no longer running"), || {
                !["PREPARE", "COMMITTED"].contains(&server.endpoint.label_state(&label).unwrap().as_str())
            });
        }
    }

    /// Brings it into its tables as a client would, by sending it again. The label must stop a second copy.
    fn send_again(&mut self, server: &Connection, is_found: bool) {
        let label = self.label();
        let is_prepared = !is_found && server.endpoint.label_state(&label).unwrap() == "PRECOMMITTED";
        assert!(
            is_prepared || is_found || !matches!(self.told, Told::Prepared | Told::Committing),
            "lost its prepared state: {self:?}"
        );
        if is_prepared {
            assert_ne!(self.told, Told::Failed, "prepared though it failed: {self:?}");
            server.endpoint.commit(&label).unwrap_or_else(|failure| panic!("{self:?}: {failure:?}"));
        }
        let is_scheduled = self.method == Method::ScheduledJob;
        if is_scheduled {
            server.sql(&format!("DROP JOB IF EXISTS WHERE jobName = '{label}'"));
        }
        // A job's run has a label of its own.
        if !(is_scheduled && is_found) {
            match server.try_sql(&self.transaction()) {
                Ok(_) => assert!(!is_found && !is_prepared, "doubled by sending it again: {self:?}"),
                Err(refusal) => assert!(
                    refusal.message().contains("already been used") && (is_found || is_prepared),
                    "{self:?}: {refusal:?}"
                ),
            }
        }
        self.told = Told::Committed;
    }
}

pub(super) struct History {
    pub(super) inputs: Inputs,
    pub(super) promises: Promises,
    next_id: AtomicU64,
    batches: Mutex<Vec<Batch>>,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// How many batches have been checked and sent again.
    verified: usize,
    told: BTreeMap<Method, BTreeMap<Told, u64>>,
    /// Queries for what had just been acknowledged, which were answered.
    fresh_reads: u64,
    redirects: u64,
    /// By message, without its numbers.
    refusals: BTreeMap<String, u64>,
}

/// The batches in a table. One that is there in part, or twice, fails here.
fn present(server: &Connection, table: &str) -> Vec<u64> {
    let lines = server.sql(&format!(
        "SELECT batch, count(*), sum(times), sum(n) FROM {table} GROUP BY batch ORDER BY batch"
    ));
    let whole = format!("{ROWS}|{ROWS}|{}", ROWS * (ROWS - 1) / 2);
    let id = |line: &str| {
        let (id, totals) = line.split_once('|').unwrap();
        assert_eq!(totals, whole, "batch {id} is partial or doubled in {table}");
        id.parse().unwrap()
    };
    lines.lines().map(id).collect()
}

impl History {
    pub(super) fn set_up(server: &Connection, inputs: Inputs) -> Self {
        for (table, model) in TABLES {
            server.sql(&format!(
                "CREATE TABLE {table} (batch BIGINT, n INT, {model} KEY(batch, n) DISTRIBUTED BY HASH(n) BUCKETS 2 \
                 PROPERTIES ('group_commit_interval_ms' = '30')"
            ));
        }
        server.sql("CREATE TABLE seeds (k INT, n INT) DISTRIBUTED BY HASH(k) BUCKETS 3");
        server.sql(&format!(
            "INSERT INTO seeds SELECT number, number % {ROWS} FROM numbers('number' = '{}')",
            ROWS * SEED_COPIES
        ));
        Self {
            inputs,
            promises: Promises::set_up(server),
            next_id: 1.into(),
            batches: Mutex::default(),
            tally: Mutex::default(),
        }
    }

    /// An even number that is greater than all before.
    pub(super) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed) * 2
    }

    pub(super) fn batches(&self) -> MutexGuard<'_, Vec<Batch>> {
        self.batches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A batch is noted before it is sent. Returns its index.
    pub(super) fn add(&self, batch: Batch) -> usize {
        let mut batches = self.batches();
        batches.push(batch);
        batches.len() - 1
    }

    pub(super) fn note_redirects(&self, count: u64) {
        self.tally.lock().unwrap().redirects += count;
    }

    pub(super) fn redirects(&self) -> u64 {
        self.tally.lock().unwrap().redirects
    }

    pub(super) fn note_refusal(&self, refusal: &Failure) {
        let words = refusal.message().split_whitespace().take(24);
        let words = words.map(|word| match word.split_once(|c: char| c.is_ascii_digit()) {
            Some((start, _)) => format!("{start}#"),
            None => word.to_owned(),
        });
        *self.tally.lock().unwrap().refusals.entry(Vec::from_iter(words).join(" ")).or_default() += 1;
    }

    /// Queries for the latest batches that were acknowledged as visible. An answer that lacks one fails here.
    pub(super) fn read_latest(&self, server: &Connection) -> Answer<()> {
        let is_visible = |batch: &&Batch| batch.told == Told::Committed && !batch.method.is_asynchronous();
        let latest = Vec::from_iter(self.batches().iter().rev().filter(is_visible).take(8).cloned());
        let Some(table) = latest.first().map(|batch| batch.tables[0]) else { return Ok(()) };
        let expected = Vec::from_iter(latest.iter().filter(|batch| batch.tables.contains(&table)));
        let ids = Vec::from_iter(expected.iter().map(|batch| batch.id.to_string())).join(", ");
        let found = server.try_sql(&format!("SELECT batch FROM {table} WHERE batch IN ({ids})"))?;
        for batch in expected {
            let rows = found.lines().filter(|id| *id == batch.id.to_string()).count() as u64;
            assert_eq!(rows, ROWS, "a stale or wrong read of {table} at {}: {batch:?}", server.endpoint.host);
        }
        self.tally.lock().unwrap().fresh_reads += 1;
        Ok(())
    }

    /// Checks every batch so far, and then sends the recent ones again. No client may be at work.
    pub(super) fn verify(&self, server: &Connection) {
        let (mut batches, mut tally) = (self.batches(), self.tally.lock().unwrap());
        for batch in &mut batches[tally.verified..] {
            *tally.told.entry(batch.method).or_default().entry(batch.told).or_default() += 1;
            batch.await_outcome(server);
        }
        let tables = BTreeMap::from_iter(TABLES.map(|(table, _)| (table, present(server, table))));
        let mut expected = 0;
        for (index, batch) in batches.iter_mut().enumerate() {
            let found =
                batch.tables.iter().filter(|table| tables[*table].binary_search(&batch.id).is_ok()).count();
            expected += found;
            assert!(found == 0 || found == batch.tables.len(), "not atomic: {batch:?}");
            assert!(found > 0 || batch.told != Told::Committed, "lost: {batch:?}");
            assert!(
                found == 0 || !matches!(batch.told, Told::Prepared | Told::Failed),
                "visible though not committed: {batch:?}"
            );
            if index >= tally.verified {
                batch.send_again(server, found > 0);
            }
        }
        assert_eq!(tables.values().map(Vec::len).sum::<usize>(), expected, "there are rows that nobody sent");
        tally.verified = batches.len();
        self.promises.verify(server);
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Tally { verified, told, fresh_reads, redirects, refusals } = &*self.tally.lock().unwrap();
        writeln!(
            f,
            "{verified} batches, {redirects} redirects, {fresh_reads} reads of the latest, {}",
            self.promises
        )?;
        writeln!(f, "What clients were told, by method:")?;
        told.iter().try_for_each(|(method, told)| writeln!(f, "  {:22}{told:?}", format!("{method:?}")))?;
        if !refusals.is_empty() {
            writeln!(f, "Errors that clients got:")?;
        }
        refusals.iter().try_for_each(|(message, count)| writeln!(f, "{count:6}  {message}"))
    }
}
