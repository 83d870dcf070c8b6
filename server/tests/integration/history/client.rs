//! One of the history's clients. It notes each batch before sending it, and then what it was told.

use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::checker::{Batch, History, ROWS, TABLES, Told};
use super::connection::{Answer, Connection, Endpoint, Failure};
use super::methods::Method;

pub(super) struct Client<'a> {
    pub(super) connection: Connection,
    pub(super) history: &'a History,
    pub(super) random: StdRng,
    /// A PEM file that vouches for every node, for the loads that are redirected.
    pub(super) authority: Option<&'a Path>,
}

impl<'a> Client<'a> {
    pub(super) fn connect(endpoint: Endpoint, history: &'a History, random: StdRng) -> Answer<Self> {
        Ok(Self { connection: Connection::open(endpoint)?, history, random, authority: None })
    }

    /// Does one thing at random. After a failure the session may be in any state.
    pub(super) fn step(&mut self, methods: &[Method]) -> Answer<()> {
        let (table, server) = (TABLES.choose(&mut self.random).unwrap().0, &self.connection);
        match self.random.random_range(0..18) {
            0 => server.rows(&format!("ADMIN COMPACT TABLE {table}")).map(drop),
            1 => {
                let column = format!("extra{}", self.history.new_id());
                let alter = format!(
                    "ALTER TABLE plain ADD COLUMN {column} INT; ALTER TABLE plain DROP COLUMN {column}"
                );
                server.rows(&alter).map(drop)
            }
            2 => {
                // It changes nothing, unless it loses a batch that is loaded while it runs.
                let columns = "batch, n, times";
                let overwrite =
                    format!("INSERT OVERWRITE TABLE {table} ({columns}) SELECT {columns} FROM {table}");
                server.try_transaction(&overwrite).map(drop)
            }
            3 => self.read_across_tables(),
            4 | 5 => self.history.read_latest(server),
            6 | 7 => self.dependent_write(),
            _ => {
                let method = *methods.choose(&mut self.random).unwrap();
                self.load(method).map(drop)
            }
        }
    }

    fn read_across_tables(&self) -> Answer<()> {
        let oldest = self.history.new_id().saturating_sub(1000);
        let counts = TABLES.map(|(table, _)| {
            format!("SELECT count(*) FROM {table} WHERE batch % 2 = 1 AND batch > {oldest}")
        });
        let counts = self.connection.try_sql(&counts.join(" UNION ALL "))?;
        let counts = Vec::from_iter(counts.lines().map(|count| count.parse::<u64>().unwrap()));
        assert!(
            counts.iter().all(|count| *count == counts[0] && count % ROWS == 0),
            "a query saw part of a commit: {counts:?}"
        );
        Ok(())
    }

    /// Sends a new batch, and returns its label.
    pub(super) fn load(&mut self, method: Method) -> Answer<String> {
        let is_for_all = matches!(method, Method::Multi | Method::Transaction | Method::LoadLabel);
        let mut tables = TABLES.map(|(table, _)| table).to_vec();
        if !is_for_all {
            tables = vec![*tables.choose(&mut self.random).unwrap()];
        }
        let id = self.history.new_id() + u64::from(is_for_all);
        let mut batch = Batch { id, tables, method, told: Told::Nothing, error: None };
        let index = self.history.add(batch.clone());
        let outcome = self.send(&mut batch);
        if let Err(failure) = &outcome {
            batch.error = Some(failure.message().to_owned());
            batch.told = match (batch.told, failure) {
                (told, Failure::Unknown(_)) => told,
                (Told::Nothing, _) => Told::Failed,
                (Told::Committing, _) => Told::Prepared,
                (told, _) => told,
            };
        }
        let label = batch.label();
        self.history.batches()[index] = batch;
        outcome.map(|()| label)
    }
}
