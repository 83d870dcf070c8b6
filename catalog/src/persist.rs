//! The state's form in SQLite: reading it whole at start, and storing the difference between two.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use quayside_types::{DatabaseId, Error, Result, RowsetId, TableId, TxnId, bail, error};
use roaring::RoaringBitmap;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::seal::{self, Witness};
use crate::{
    Broker, Database, Grantee, Job, Logged, Partition, Prepared, Reclaim, Routine, Rowset, Segment,
    SegmentFile, State, Table, View,
};

/// Migration n brings the format from version n - 1 to n.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/1.sql"),
    include_str!("../migrations/2.sql"),
    include_str!("../migrations/3.sql"),
];
/// Transaction ids are stored only by commits, so a restart skips those that may have been seen since.
const TXN_GAP: i64 = 1000;

/// A row that is stored with a change but is not part of the state.
pub(crate) enum Record {
    Label {
        database: DatabaseId,
        label: String,
        txn: TxnId,
    },
    ExpireLabels {
        before: i64,
    },
    /// One label, or with `None` all of the database's.
    ForgetLabels {
        database: DatabaseId,
        label: Option<String>,
    },
    Job(Box<Job>),
    Log(Logged),
    Unlog(i64),
}

pub(crate) fn failure(error: rusqlite::Error) -> Error {
    error!(Io, "catalog: {error}")
}

pub(crate) fn connect(path: &Path) -> Result<Connection> {
    Connection::open(path).map_err(failure)
}

/// The first version with seals.
const SEALED: u32 = 3;

pub(crate) fn open(path: &Path) -> Result<(Connection, Witness)> {
    let mut connection = connect(path)?;
    // Closing would fold the log into the file. A catalog that is refused must stay as it was.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failure)?;
    let version: u32 =
        connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
    let known = MIGRATIONS.len() as u32;
    if version > known {
        bail!(
            Unsupported,
            "the data has format version {version}, but this Quayside reads up to {known}: upgrade it"
        );
    }
    seal::register(&connection).map_err(failure)?;
    let (witness, mut commits) = (Witness::open(path)?, 0);
    if version >= SEALED {
        seal::verify(&connection)?;
        commits = connection.query_row("SELECT commits FROM store", (), |row| row.get(0)).map_err(failure)?;
    }
    witness.confirm(commits)?;

    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(failure)?;
    let pragmas = [
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",
        "secure_delete = FAST",
        "temp_store = MEMORY",
    ];
    pragmas
        .iter()
        .try_for_each(|pragma| connection.execute_batch(&format!("PRAGMA {pragma}")))
        .map_err(failure)?;
    if version < known {
        migrate(&mut connection, version)?;
    }
    seal::maintain(&connection)?;
    // After a kill, the log may end in a commit that was written but not synced. It is about to be believed.
    sync_log(path)?;
    witness.record(commits);
    Ok((connection, witness))
}

fn sync_log(catalog: &Path) -> Result<()> {
    let mut log = catalog.as_os_str().to_owned();
    log.push("-wal");
    Ok(std::fs::File::options().append(true).open(log)?.sync_all()?)
}

fn migrate(connection: &mut Connection, version: u32) -> Result<()> {
    let transaction = connection.transaction().map_err(failure)?;
    transaction.execute_batch(&MIGRATIONS[version as usize..].concat()).map_err(failure)?;
    if version == 0 {
        transaction
            .execute("INSERT INTO store VALUES (?, 10001, 1, 0)", [uuid::Uuid::new_v4().to_string()])
            .map_err(failure)?;
    }
    seal::renew(&transaction)?;
    transaction
        .pragma_update(None, "user_version", MIGRATIONS.len() as u32)
        .and_then(|()| transaction.commit())
        .map_err(failure)
}

pub(crate) struct Stored {
    pub(crate) id: String,
    pub(crate) next_txn: i64,
    pub(crate) state: State,
}

pub(crate) fn rows<T>(connection: &Connection, query: &str, parameters: impl Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
{
    let mut query = connection.prepare_cached(query).map_err(failure)?;
    query.query_map(parameters, |row| row.try_into()).and_then(Iterator::collect).map_err(failure)
}

pub(crate) fn decode<T: DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body)
        .map_err(|cause| error!(Corrupt, "the catalog holds an unreadable entry: {cause}"))
}

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Internal, "cannot store a catalog entry: {cause}"))
}

pub(crate) fn load(connection: &Connection, reclaim: &Reclaim) -> Result<Stored> {
    let orphan = |kind: &str| error!(Corrupt, "the catalog holds a {kind} that belongs to nothing");
    let Some((id, next_id, next_txn)) =
        rows(connection, "SELECT id, next_id, next_txn FROM store", ())?.pop()
    else {
        bail!(Corrupt, "the catalog has no identity");
    };
    let mut partitions = BTreeMap::new();
    for (table, body) in rows::<(i64, String)>(connection, "SELECT table_id, body FROM partitions", ())? {
        let mut partition: Partition = decode(&body)?;
        partition.tablets = vec![Vec::new(); partition.buckets as usize];
        partitions.insert(partition.id.0, (TableId(table), partition));
    }
    let mut segments: HashMap<String, Arc<Segment>> = HashMap::new();
    let mut stored_segment = |file: SegmentFile| {
        let segment = segments.entry(file.name.clone()).or_insert_with(|| Segment::new(file, reclaim));
        segment.count_stored_rowsets(1);
        Arc::clone(segment)
    };
    let query = "SELECT id, partition_id, bucket, version, run, segment, extent, deleted FROM rowsets ORDER BY version, run";
    for (id, partition, bucket, version, run, file, extent, deleted) in
        rows::<(i64, i64, u32, i64, i64, String, String, Option<Vec<u8>>)>(connection, query, ())?
    {
        let segment = stored_segment(decode(&file)?);
        let deleted =
            deleted.map(|bytes| RoaringBitmap::deserialize_from(&bytes[..]).map(Arc::new)).transpose()?;
        (partitions
            .get_mut(&partition)
            .and_then(|(_, partition)| partition.tablets.get_mut(bucket as usize)))
        .ok_or_else(|| orphan("rowset"))?
        .push(Arc::new(Rowset {
            id: RowsetId(id),
            version,
            run,
            segment,
            extent: decode(&extent)?,
            deleted,
        }));
    }
    let mut tables = objects(connection, "tables", |table: &Table| table.id)?;
    for (table, partition) in partitions.into_values() {
        let table = tables.get_mut(&table).ok_or_else(|| orphan("partition"))?;
        Arc::make_mut(table).partitions.push(Arc::new(partition));
    }
    let databases = objects(connection, "databases", |database: &Database| database.id)?;
    let views = objects(connection, "views", |view: &View| view.id)?;
    let brokers = objects(connection, "brokers", |broker: &Broker| broker.id)?;
    let routines = objects(connection, "routines", |routine: &Routine| routine.id)?;
    let grantees = objects(connection, "grantees", |grantee: &Grantee| grantee.id)?;
    let mut prepared = BTreeMap::new();
    for (body, files) in rows::<(String, String)>(connection, "SELECT body, segments FROM prepared", ())? {
        let mut load: Prepared = decode(&body)?;
        load.segments.extend(decode::<Vec<_>>(&files)?.into_iter().map(&mut stored_segment));
        prepared.insert(load.txn, Arc::new(load));
    }
    Ok(Stored {
        id,
        next_txn,
        state: State { databases, tables, views, brokers, prepared, routines, grantees, next_id },
    })
}

fn objects<K: Ord, V: DeserializeOwned>(
    connection: &Connection,
    kind: &str,
    id: fn(&V) -> K,
) -> Result<BTreeMap<K, Arc<V>>> {
    (rows::<(String,)>(connection, &format!("SELECT body FROM {kind}"), ())?.iter())
        .map(|(body,)| decode(body).map(|object| (id(&object), Arc::new(object))))
        .collect()
}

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
    for (id, _, grantee) in changed(old.grantees.values(), new.grantees.values(), |grantee| grantee.id) {
        store.object("grantees", id, grantee)?;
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
        match record {
            Record::Label { database, label, txn } => {
                store.run(
                    "REPLACE INTO labels VALUES (?, ?, ?, ?)",
                    (database.0, label, txn.0, crate::now()),
                )?;
            }
            Record::ExpireLabels { before } => {
                store.run("DELETE FROM labels WHERE committed_at < ?", [before])?;
                store.run("DELETE FROM jobs WHERE finished_at < ?", [before])?;
            }
            Record::ForgetLabels { database, label } => {
                let chosen = "database_id = ?1 AND (?2 IS NULL OR label = ?2)";
                store.run(&format!("DELETE FROM labels WHERE {chosen}"), (database.0, label))?;
                store.run(
                    &format!("DELETE FROM jobs WHERE {chosen} AND finished_at IS NOT NULL"),
                    (database.0, label),
                )?;
            }
            Record::Log(Logged { position, table, txn, batches }) => {
                store
                    .run("INSERT INTO group_log VALUES (?, ?, ?, ?)", (position, table.0, txn.0, batches))?;
            }
            Record::Unlog(position) => store.run("DELETE FROM group_log WHERE position = ?", [position])?,
            Record::Job(job) => {
                let row = (
                    job.id,
                    job.database.0,
                    &job.label,
                    job.statement.is_none(),
                    job.finished_at,
                    encode(job)?,
                );
                store.run("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)", row)?;
            }
        }
    }
    let advance = "UPDATE store SET next_id = ?, next_txn = ?, commits = commits + 1 RETURNING commits";
    let counted = rows::<(i64,)>(connection, advance, (new.next_id, next_txn + TXN_GAP))?;
    Ok((store.difference, counted.first().map_or(0, |row| row.0)))
}

impl Store<'_> {
    fn run(&self, statement: &str, parameters: impl Params) -> Result<()> {
        self.connection
            .prepare_cached(statement)
            .and_then(|mut s| s.execute(parameters))
            .map(drop)
            .map_err(failure)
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
