//! Stores the difference between two states, and the rows that go with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_types::Result;
use rusqlite::{Connection, Params};
use serde::Serialize;

use crate::persist::{Record, encode, rows, run};
use crate::{History, Logged, Partition, Segment, State, history};

/// Transaction ids are stored only by commits, so a restart skips those that may have been seen since.
const TXN_GAP: i64 = 1000;

/// The segments of the rowsets that a change added and removed, once for each rowset.
#[derive(Default)]
pub(crate) struct Difference {
    pub(crate) added: Vec<Arc<Segment>>,
    pub(crate) removed: Vec<Arc<Segment>>,
}

type Pair<'a, T> = (i64, Option<&'a Arc<T>>, Option<&'a Arc<T>>);

/// Pairs objects by id, leaving out those that both sides share.
fn changed<'a, T: 'a>(
    old: impl IntoIterator<Item = &'a Arc<T>>,
    new: impl IntoIterator<Item = &'a Arc<T>>,
    id: fn(&T) -> i64,
) -> Vec<Pair<'a, T>> {
    let (mut old, mut new) = (old.into_iter().peekable(), new.into_iter().peekable());
    let mut pairs: BTreeMap<i64, Pair<T>> = BTreeMap::new();
    while old.peek().is_some() || new.peek().is_some() {
        let (before, after) = (old.next(), new.next());
        if !before.zip(after).is_some_and(|(before, after)| Arc::ptr_eq(before, after)) {
            before.inspect(|object| pairs.entry(id(object)).or_insert((id(object), None, None)).1 = before);
            after.inspect(|object| pairs.entry(id(object)).or_insert((id(object), None, None)).2 = after);
        }
    }
    pairs.into_values().filter(|pair| !matches!(pair, (_, Some(a), Some(b)) if Arc::ptr_eq(a, b))).collect()
}

struct Store<'a> {
    connection: &'a Connection,
    difference: Difference,
}

/// Also returns the number of this commit.
pub(crate) fn store(
    connection: &Connection,
    old: &State,
    new: &State,
    records: &[Record],
    history: &History,
    next_txn: i64,
) -> Result<(Difference, i64)> {
    let mut store = Store { connection, difference: Difference::default() };
    for (id, _, database) in changed(old.databases.values(), new.databases.values(), |database| database.id.0)
    {
        store.object("databases", id, database)?;
    }
    for (id, _, view) in changed(old.views.values(), new.views.values(), |view| view.id.0) {
        store.object("views", id, view)?;
    }
    for (id, _, broker) in changed(old.brokers.values(), new.brokers.values(), |broker| broker.id) {
        store.object("brokers", id, broker)?;
    }
    for (id, _, routine) in changed(old.routines.values(), new.routines.values(), |routine| routine.id) {
        store.object("routines", id, routine)?;
    }
    for (id, _, job) in changed(old.file_jobs.values(), new.file_jobs.values(), |job| job.id) {
        store.object("file_jobs", id, job)?;
    }
    for (id, _, job) in changed(old.jobs.values(), new.jobs.values(), |job| job.id) {
        store.object("created_jobs", id, job)?;
    }
    for (id, _, worker) in changed(old.workers.values(), new.workers.values(), |worker| worker.id) {
        store.object("workers", id, worker)?;
    }
    for (id, _, grantee) in changed(old.grantees.values(), new.grantees.values(), |grantee| grantee.id) {
        store.object("grantees", id, grantee)?;
    }
    if !Arc::ptr_eq(&old.globals, &new.globals) {
        store.object("globals", 0, Some(&new.globals))?;
    }
    if !Arc::ptr_eq(&old.receipts, &new.receipts) {
        for (id, _, receipt) in changed(old.receipts.iter(), new.receipts.iter(), |receipt| receipt.txn.0) {
            store.object("receipts", id, receipt)?;
        }
    }
    if !Arc::ptr_eq(&old.exports, &new.exports) {
        for (id, _, job) in changed(old.exports.iter(), new.exports.iter(), |job| job.id) {
            store.object("exports", id, job)?;
        }
    }
    for (id, before, after) in changed(old.tables.values(), new.tables.values(), |table| table.id.0) {
        let same_entry = before.zip(after).is_some_and(|(before, after)| {
            Arc::ptr_eq(&before.def, &after.def)
                && (&before.name, before.dropped_at) == (&after.name, after.dropped_at)
                && after.def.columns.iter().all(|column| column.auto_increment.is_none())
        });
        if !same_entry {
            store.object("tables", id, after)?;
        }
        let [before, after] =
            [before, after].map(|table| table.into_iter().flat_map(|table| &table.partitions));
        for pair in changed(before, after, |partition| partition.id.0) {
            store.partition(id, pair)?;
        }
    }
    for (id, before, after) in changed(old.prepared.values(), new.prepared.values(), |load| load.txn.0) {
        if let Some(load) = before {
            store.run("DELETE FROM prepared WHERE id = ?", [id])?;
            store.difference.removed.extend_from_slice(&load.segments);
        }
        if let Some(load) = after {
            let files: Vec<_> = load.segments.iter().map(|segment| &segment.file).collect();
            store.run("INSERT INTO prepared VALUES (?, ?, ?)", (id, encode(load)?, encode(&files)?))?;
            store.difference.added.extend_from_slice(&load.segments);
        }
    }
    for record in records {
        store.record(record, history, new.clock.now())?;
    }
    let is_gone = |job: &&i64| !new.file_jobs.contains_key(job) && !new.jobs.contains_key(job);
    for job in old.file_jobs.keys().chain(old.jobs.keys()).filter(is_gone) {
        store.run("DELETE FROM ledger WHERE job_id = ?", [job])?;
    }
    let advance = "UPDATE store SET next_id = ?, next_txn = ?, commits = commits + 1 RETURNING commits";
    let counted = rows::<(i64,)>(connection, advance, (new.next_id, next_txn + TXN_GAP))?;
    Ok((store.difference, counted.first().map_or(0, |row| row.0)))
}

impl Store<'_> {
    fn record(&self, record: &Record, history: &History, now: i64) -> Result<()> {
        match record {
            Record::Label { database, label, txn } => {
                self.run("REPLACE INTO labels VALUES (?, ?, ?, ?)", (database.0, label, txn.0, now))?;
            }
            Record::ExpireLabels { before } => {
                self.run("DELETE FROM labels WHERE committed_at < ?", [before])?;
                history::expire(self.connection, *before)?;
            }
            Record::ForgetLabels { database, label } => {
                let forget = "DELETE FROM labels WHERE database_id = ?1 AND (?2 IS NULL OR label = ?2)";
                self.run(forget, (database.0, label))?;
                let unlist = "UPDATE loads SET job_database = NULL WHERE job_database = ?1 AND (?2 IS NULL OR label = ?2)";
                self.run(unlist, (database.0, label))?;
            }
            Record::Log(Logged { position, table, txn, batches }) => {
                self.run("INSERT INTO group_log VALUES (?, ?, ?, ?)", (position, table.0, txn.0, batches))?;
            }
            Record::Unlog(position) => self.run("DELETE FROM group_log WHERE position = ?", [position])?,
            Record::Load(load) => history.store(self.connection, load)?,
            Record::Ledger { job, path, entry } => {
                self.run("REPLACE INTO ledger VALUES (?, ?, ?)", (job, path, encode(entry)?))?
            }
            Record::ForgetFailedFiles(job) => {
                self.run("DELETE FROM ledger WHERE job_id = ? AND body ->> 'state' = 'Failed'", [job])?
            }
            Record::Term(change) => change.store(self.connection)?,
            Record::Job(job) => self.object("queued_jobs", job.id, Some(job))?,
        }
        Ok(())
    }

    fn run(&self, statement: &str, parameters: impl Params) -> Result<()> {
        run(self.connection, statement, parameters)
    }

    fn object(&self, kind: &str, id: i64, object: Option<&impl Serialize>) -> Result<()> {
        match object {
            Some(object) => self.run(&format!("REPLACE INTO {kind} VALUES (?, ?)"), (id, encode(object)?)),
            None => self.run(&format!("DELETE FROM {kind} WHERE id = ?"), [id]),
        }
    }

    fn partition(&mut self, table: i64, (id, before, after): Pair<Partition>) -> Result<()> {
        match after {
            Some(partition) => {
                self.run("REPLACE INTO partitions VALUES (?, ?, ?)", (id, table, encode(partition)?))?
            }
            None => self.run("DELETE FROM partitions WHERE id = ?", [id])?,
        }
        for bucket in 0..before.or(after).map_or(0, |partition| partition.buckets) {
            let [old, new] =
                [before, after].map(|side| side.into_iter().flat_map(|side| &side.tablets[bucket as usize]));
            for (rowset_id, old, new) in changed(old, new, |rowset| rowset.id.0) {
                if let Some(rowset) = old {
                    self.run("DELETE FROM rowsets WHERE id = ?", [rowset_id])?;
                    self.difference.removed.push(Arc::clone(&rowset.segment));
                }
                if let Some(rowset) = new {
                    let mut deleted = None;
                    if let Some(rows) = &rowset.deleted {
                        rows.serialize_into(deleted.insert(Vec::new()))?;
                    }
                    let (segment, extent) = (encode(&rowset.segment.file)?, encode(&rowset.extent)?);
                    let row = (rowset_id, id, bucket, rowset.version, rowset.run, segment, extent, deleted);
                    self.run("INSERT INTO rowsets VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)?;
                    self.difference.added.push(Arc::clone(&rowset.segment));
                }
            }
        }
        Ok(())
    }
}
