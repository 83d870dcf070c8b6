//! The catalog's file: opening it, migrating it, and reading the state whole at start.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quayside_types::{DatabaseId, Error, Result, RowsetId, TableId, TxnId, bail, error};
use roaring::RoaringBitmap;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checksums::{self, CommitCounter};
use crate::log::TermChange;
use crate::{
    Broker, Clock, Database, EndedLoad, FileJob, Grantee, LedgerEntry, Logged, Partition, Prepared,
    QueuedJob, Receipt, Reclaim, Routine, Rowset, Segment, SegmentFile, State, Table, View, Worker,
};

/// The format of [`SCHEMA`].
const FIRST_FORMAT: u32 = 4;
const SCHEMA: &str = include_str!("../schema.sql");
/// Each brings the format one version further.
const MIGRATIONS: &[&str] = &[
    include_str!("../migrations/5.sql"),
    include_str!("../migrations/6.sql"),
    include_str!("../migrations/7.sql"),
    include_str!("../migrations/8.sql"),
    include_str!("../migrations/9.sql"),
    include_str!("../migrations/10.sql"),
];
pub(crate) const FORMAT: u32 = FIRST_FORMAT + MIGRATIONS.len() as u32;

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
    Job(Box<QueuedJob>),
    Log(Logged),
    Unlog(i64),
    Load(EndedLoad),
    Ledger {
        job: i64,
        path: String,
        entry: LedgerEntry,
    },
    ForgetFailedFiles(i64),
    Term(TermChange),
}

pub(crate) fn failure(error: rusqlite::Error) -> Error {
    error!(Io, "catalog: {error}")
}

pub(crate) fn connect(path: &Path) -> Result<Connection> {
    Connection::open(path).map_err(failure)
}

pub(crate) fn open(path: &Path) -> Result<(Connection, CommitCounter)> {
    let mut connection = connect(path)?;
    // Closing would fold the log into the file. A catalog that is refused must stay as it was.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(failure)?;
    let version: u32 =
        connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failure)?;
    let is_new = version == 0;
    if version > FORMAT {
        bail!(
            Unsupported,
            "the data has format version {version}, but this Quayside reads up to {FORMAT}: upgrade it"
        );
    }
    if !is_new && version < FIRST_FORMAT {
        bail!(Unsupported, "the data has format version {version}, which no release wrote");
    }
    checksums::register(&connection).map_err(failure)?;
    let (commit_counter, mut commits) = (CommitCounter::open(path)?, 0);
    if !is_new {
        checksums::verify(&connection)?;
        commits = self::commits(&connection)?;
    }
    commit_counter.confirm(commits)?;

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
    if version < FORMAT {
        migrate(&mut connection, version)?;
    }
    checksums::maintain(&connection)?;
    // After a kill, the log may end in a commit that was written but not synced. It is about to be believed.
    sync_log(path)?;
    commit_counter.record(commits);
    Ok((connection, commit_counter))
}

/// The number of the last commit.
pub(crate) fn commits(connection: &Connection) -> Result<i64> {
    connection.query_row("SELECT commits FROM store", (), |row| row.get(0)).map_err(failure)
}

/// Whether the catalog has had a log in a bucket.
pub(crate) fn has_terms(connection: &Connection) -> Result<bool> {
    connection.query_row("SELECT count(*) > 0 FROM terms", (), |row| row.get(0)).map_err(failure)
}

fn with_suffix(catalog: &Path, suffix: &str) -> PathBuf {
    let mut path = catalog.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn sync_log(catalog: &Path) -> Result<()> {
    Ok(std::fs::File::options().append(true).open(with_suffix(catalog, "-wal"))?.sync_all()?)
}

/// Deletes the files that go with the catalog's, before another takes its place.
pub(crate) fn remove_companions(catalog: &Path) -> Result<()> {
    let companions =
        [with_suffix(catalog, "-wal"), with_suffix(catalog, "-shm"), CommitCounter::path(catalog)];
    Ok(companions.iter().filter(|path| path.exists()).try_for_each(std::fs::remove_file)?)
}

fn migrate(connection: &mut Connection, version: u32) -> Result<()> {
    let transaction = connection.transaction().map_err(failure)?;
    if version == 0 {
        transaction.execute_batch(SCHEMA).map_err(failure)?;
        transaction
            .execute("INSERT INTO store VALUES (?, 10001, 1, 0)", [uuid::Uuid::new_v4().to_string()])
            .map_err(failure)?;
    }
    let applied = version.saturating_sub(FIRST_FORMAT) as usize;
    transaction.execute_batch(&MIGRATIONS[applied..].concat()).map_err(failure)?;
    checksums::renew(&transaction)?;
    transaction
        .pragma_update(None, "user_version", FORMAT)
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

pub(crate) fn run(connection: &Connection, statement: &str, parameters: impl Params) -> Result<()> {
    connection
        .prepare_cached(statement)
        .and_then(|mut statement| statement.execute(parameters))
        .map(drop)
        .map_err(failure)
}

pub(crate) fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| error!(Internal, "cannot store a catalog entry: {cause}"))
}

pub(crate) fn load(connection: &Connection, reclaim: &Reclaim, clock: &Clock) -> Result<Stored> {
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
    let query = "SELECT id, partition_id, bucket, version, run, segment, extent, deleted FROM rowsets";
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
    for (table, mut partition) in partitions.into_values() {
        for rowsets in &mut partition.tablets {
            rowsets.sort_by_key(|rowset| (rowset.version, rowset.run, rowset.extent.piece));
        }
        let table = tables.get_mut(&table).ok_or_else(|| orphan("partition"))?;
        Arc::make_mut(table).partitions.push(Arc::new(partition));
    }
    let databases = objects(connection, "databases", |database: &Database| database.id)?;
    let views = objects(connection, "views", |view: &View| view.id)?;
    let brokers = objects(connection, "brokers", |broker: &Broker| broker.id)?;
    let routines = objects(connection, "routines", |routine: &Routine| routine.id)?;
    let file_jobs = objects(connection, "file_jobs", |job: &FileJob| job.id)?;
    let workers = objects(connection, "workers", |worker: &Worker| worker.id)?;
    let grantees = objects(connection, "grantees", |grantee: &Grantee| grantee.id)?;
    let receipts = objects(connection, "receipts", |receipt: &Receipt| receipt.txn)?;
    let mut prepared = BTreeMap::new();
    for (body, files) in rows::<(String, String)>(connection, "SELECT body, segments FROM prepared", ())? {
        let mut load: Prepared = decode(&body)?;
        load.segments.extend(decode::<Vec<_>>(&files)?.into_iter().map(&mut stored_segment));
        prepared.insert(load.txn, Arc::new(load));
    }
    Ok(Stored {
        id,
        next_txn,
        state: State {
            clock: clock.clone(),
            dependencies: Default::default(),
            databases,
            tables,
            views,
            brokers,
            prepared,
            routines,
            file_jobs,
            jobs: objects(connection, "created_jobs", |job: &crate::Job| job.id)?,
            workers,
            grantees,
            globals: objects(connection, "globals", |_| ())?.remove(&()).unwrap_or_default(),
            receipts: Arc::new(receipts.into_values().collect()),
            exports: Arc::new(
                objects(connection, "exports", |job: &crate::ExportJob| job.id)?.into_values().collect(),
            ),
            viewer: None,
            next_id,
        },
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
