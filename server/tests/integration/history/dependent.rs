//! Writes that depend on what they read, among loads into the same tables. Each may fail with a conflict,
//! but none may undo a write that was acknowledged.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Mutex;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::client::Client;
use super::connection::{Answer, Connection};

const INCREMENTS: [&str; 5] = [
    "UPDATE counter SET n = n + 1",
    "INSERT INTO counter SELECT id, n + 1 FROM counter",
    "INSERT OVERWRITE TABLE counter SELECT id, n + 1 FROM counter",
    "BEGIN; UPDATE counter SET n = n + 3; UPDATE counter SET n = n - 2; COMMIT",
    "BEGIN; INSERT INTO counter SELECT id, n + 1 FROM counter; SELECT * FROM counter; COMMIT",
];
const MOVES: [&str; 3] = [
    "BEGIN; INSERT INTO archive SELECT * FROM queue; DELETE FROM queue WHERE id >= 0; COMMIT",
    "BEGIN; INSERT INTO archive SELECT * FROM queue; TRUNCATE TABLE queue FORCE; COMMIT",
    "BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO archive SELECT * FROM queue; DELETE FROM queue WHERE id >= 0; COMMIT",
];

/// What the clients have been told.
pub(super) struct Promises(Mutex<Told>);

#[derive(Default)]
struct Told {
    increments: u64,
    /// Sent, and answered with neither success nor a conflict.
    unanswered_increments: u64,
    reopened: BTreeSet<u64>,
    queued: BTreeSet<u64>,
    conflicts: u64,
}

impl Promises {
    pub(super) fn set_up(server: &Connection) -> Self {
        server.sql(
            "CREATE TABLE counter (id INT, n BIGINT) UNIQUE KEY(id); \
             CREATE TABLE tickets (id BIGINT, state STRING) UNIQUE KEY(id); \
             CREATE TABLE queue (id BIGINT); CREATE TABLE archive (id BIGINT); INSERT INTO counter VALUES (1, 0)",
        );
        Self(Mutex::default())
    }

    fn note(&self, change: impl FnOnce(&mut Told)) {
        change(&mut self.0.lock().unwrap());
    }

    pub(super) fn verify(&self, server: &Connection) {
        let mut told = self.0.lock().unwrap();
        let count: u64 = server.sql("SELECT n FROM counter").parse().unwrap();
        assert!(count >= told.increments, "lost an update: {count} of {}", told.increments);
        assert!(count <= told.increments + told.unanswered_increments, "an update that failed has counted");
        told.increments = count;
        told.unanswered_increments = 0;

        let ids = |query| server.sql(query).lines().map(|id| id.parse().unwrap()).collect::<Vec<u64>>();
        let reopened = BTreeSet::from_iter(ids("SELECT id FROM tickets WHERE state = 'reopened'"));
        assert!(told.reopened.is_subset(&reopened), "lost tickets: {:?}", &told.reopened - &reopened);
        let rows = ids("SELECT id FROM queue UNION ALL SELECT id FROM archive");
        let distinct = BTreeSet::from_iter(rows.iter().copied());
        assert_eq!(rows.len(), distinct.len(), "a move doubled a row");
        assert!(told.queued.is_subset(&distinct), "lost in a move: {:?}", &told.queued - &distinct);
    }

    pub(super) fn met_conflicts_and_made_progress(&self) -> bool {
        let told = self.0.lock().unwrap();
        told.conflicts > 0 && told.increments > 0
    }
}

impl fmt::Display for Promises {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Told { increments, reopened, queued, conflicts, .. } = &*self.0.lock().unwrap();
        write!(
            f,
            "{increments} increments, {} tickets, {} queued, {conflicts} conflicts",
            reopened.len(),
            queued.len()
        )
    }
}

impl Client<'_> {
    pub(super) fn dependent_write(&mut self) -> Answer<()> {
        let id = self.history.new_id();
        match self.random.random_range(0..3) {
            0 => {
                let increment = INCREMENTS.choose(&mut self.random).unwrap();
                self.history.promises.note(|told| told.unanswered_increments += 1);
                let has_committed = self.count_conflict(increment)?;
                self.history.promises.note(|told| {
                    told.unanswered_increments -= 1;
                    told.increments += u64::from(has_committed);
                });
            }
            1 => {
                self.stream_load("tickets", &format!("{id}\tdone\n"))?;
                self.connection.try_transaction("BEGIN; DELETE FROM tickets WHERE state = 'done'")?;
                if self.random.random() {
                    self.stream_load("tickets", &format!("{id}\treopened\n"))?;
                    self.history.promises.note(|told| _ = told.reopened.insert(id));
                }
                self.count_conflict("COMMIT")?;
            }
            _ => {
                self.stream_load("queue", &format!("{id}\n"))?;
                self.history.promises.note(|told| _ = told.queued.insert(id));
                let transaction = MOVES.choose(&mut self.random).unwrap();
                self.count_conflict(transaction)?;
            }
        }
        Ok(())
    }

    fn stream_load(&self, table: &str, body: &str) -> Answer<()> {
        self.connection.endpoint.call(&format!("PUT /api/d/{table}/_stream_load"), "", body).map(drop)
    }

    fn count_conflict(&self, script: &str) -> Answer<bool> {
        let has_committed = self.connection.try_transaction(script)?;
        self.history.promises.note(|told| told.conflicts += u64::from(!has_committed));
        Ok(has_committed)
    }
}
