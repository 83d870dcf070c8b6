use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use quayside_types::{ColumnType, DatabaseId, PartitionId, Result, TableId, TxnId, error};
use serde::{Deserialize, Serialize};

use crate::{Bounds, Clock, Grantee, Partition, Prepared, Receipt, Routine, Segment, TableDef};

/// The whole catalog at one moment. Holding it keeps its segment files on disk.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub databases: BTreeMap<DatabaseId, Arc<Database>>,
    pub tables: BTreeMap<TableId, Arc<Table>>,
    pub views: BTreeMap<TableId, Arc<View>>,
    pub brokers: BTreeMap<i64, Arc<Broker>>,
    pub prepared: BTreeMap<TxnId, Arc<Prepared>>,
    pub routines: BTreeMap<i64, Arc<Routine>>,
    pub file_jobs: BTreeMap<i64, Arc<crate::FileJob>>,
    pub jobs: BTreeMap<i64, Arc<crate::Job>>,
    pub workers: BTreeMap<i64, Arc<Worker>>,
    pub grantees: BTreeMap<i64, Arc<Grantee>>,
    /// What SET GLOBAL has set.
    pub globals: Arc<BTreeMap<String, String>>,
    /// Shared as a whole, since there may be many and few changes touch them.
    pub receipts: Arc<Vec<Arc<Receipt>>>,
    /// Oldest first, and shared in the same way.
    pub exports: Arc<Vec<Arc<crate::ExportJob>>>,
    pub dependencies: crate::Dependencies,
    /// The engine's own, which goes on after the moment of this state.
    pub clock: Clock,
    /// The session whose temporary tables and views are found by name. It is never stored.
    pub viewer: Option<i64>,
    pub(crate) next_id: i64,
}

/// What ADD BACKEND recorded: a `quayside backend` process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Worker {
    pub id: i64,
    pub host: String,
    pub port: u16,
    pub compute_group: String,
}

/// What ADD BROKER recorded. The process is contacted only for storage that has no client here.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Broker {
    pub id: i64,
    pub name: String,
    pub host: String,
    pub port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Database {
    pub id: DatabaseId,
    pub name: String,
    /// Set while it waits in the recycle bin.
    pub dropped_at: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub database: DatabaseId,
    pub name: String,
    pub dropped_at: Option<i64>,
    pub def: Arc<TableDef>,
    /// How many AUTO_INCREMENT values have been handed out. Shared by every version of the table, and
    /// stored with each commit, so no committed value is handed out again.
    pub generated: Arc<AtomicI64>,
    /// The session that alone sees it, if it is temporary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<i64>,
    /// Temporary and dropped ones too, in no particular order.
    #[serde(skip)]
    pub partitions: Vec<Arc<Partition>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct View {
    pub id: TableId,
    pub database: DatabaseId,
    pub name: String,
    pub columns: Vec<String>,
    pub comment: String,
    /// May hold storage keys.
    pub query: String,
    /// The database that names in the query are relative to.
    pub default_database: Option<String>,
    /// The user whose privileges the query runs with.
    pub definer: i64,
    /// Its columns when it was created, for listings that must not plan every view.
    pub shape: Vec<(String, ColumnType)>,
    /// The session that alone sees it, if it is temporary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<i64>,
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl State {
    /// Reserves `count` ids and returns the first. All kinds of object share one sequence.
    pub fn new_ids(&mut self, count: i64) -> i64 {
        self.next_id += count;
        self.next_id - count
    }

    /// A copy for trying changes out, which numbers what they make from `next_id`.
    pub fn with_next_id(&self, next_id: i64) -> Self {
        Self { next_id, ..self.clone() }
    }

    pub fn new_partition(&mut self, name: String, bounds: Bounds, buckets: u32) -> Partition {
        Partition {
            id: PartitionId(self.new_ids(1 + i64::from(buckets))),
            name,
            bounds,
            temporary: false,
            dropped_at: None,
            copy_of: None,
            version: 1,
            version_time: self.clock.now(),
            cleared_through: 0,
            last_delete: 0,
            buckets,
            tablets: vec![Vec::new(); buckets as usize],
        }
    }

    /// Every segment that is needed, once for each use of it.
    pub fn segments(&self) -> impl Iterator<Item = &Arc<Segment>> {
        (self.tables.values().flat_map(|table| &table.partitions))
            .flat_map(|partition| partition.rowsets())
            .map(|rowset| &rowset.segment)
            .chain(self.prepared.values().flat_map(|load| &load.segments))
    }

    /// Also of a database in the recycle bin.
    pub fn database_name(&self, id: DatabaseId) -> &str {
        self.databases.get(&id).map_or("", |database| &database.name)
    }

    pub fn live_databases(&self) -> impl Iterator<Item = &Arc<Database>> {
        self.databases.values().filter(|database| database.dropped_at.is_none())
    }

    pub fn database(&self, name: &str) -> Result<&Arc<Database>> {
        (self.live_databases().find(|database| database.name == name))
            .ok_or_else(|| error!(UnknownDatabase, "Unknown database '{name}'"))
    }

    fn is_live(&self, table: &Table) -> bool {
        table.dropped_at.is_none()
            && self.databases.get(&table.database).is_some_and(|db| db.dropped_at.is_none())
    }

    pub fn live_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.values().filter(|table| self.is_live(table))
    }

    /// The catalog as a session with temporary tables sees it, or with `None` as any other does.
    pub fn seen_by(self: Arc<Self>, viewer: Option<i64>) -> Arc<Self> {
        if self.viewer == viewer { self } else { Arc::new(Self { viewer, ..Self::clone(&self) }) }
    }

    /// Whether a table or view of this owner has this name.
    pub fn has_name(&self, database: DatabaseId, name: &str, owner: Option<i64>) -> bool {
        self.names_of(database, owner).any(|taken| taken == name)
    }

    fn names_of(&self, database: DatabaseId, owner: Option<i64>) -> impl Iterator<Item = &str> {
        let tables = self.tables.values().filter(move |table| {
            (table.database, table.owner) == (database, owner) && table.dropped_at.is_none()
        });
        let views = self.views.values().filter(move |view| (view.database, view.owner) == (database, owner));
        tables.map(|table| &*table.name).chain(views.map(|view| &*view.name))
    }

    /// Tells by name and owner what the viewer sees. A temporary table or view hides the lasting one of its name.
    fn sight(&self, database: DatabaseId) -> impl Fn(&str, Option<i64>) -> bool {
        let temporary =
            Vec::from_iter(self.viewer.into_iter().flat_map(|viewer| self.names_of(database, Some(viewer))));
        move |name, owner| owner == self.viewer || owner.is_none() && !temporary.contains(&name)
    }

    pub fn add_table(&mut self, table: Table) -> Result<()> {
        if !self.live_databases().any(|database| database.id == table.database) {
            return Err(error!(Conflict, "the database was dropped while the statement ran"));
        }
        if self.has_name(table.database, &table.name, table.owner) {
            return Err(error!(AlreadyExists, "Table '{}' already exists", table.name));
        }
        self.tables.insert(table.id, Arc::new(table));
        Ok(())
    }

    pub fn tables_in(&self, database: DatabaseId) -> impl Iterator<Item = &Arc<Table>> {
        let is_seen = self.sight(database);
        self.tables.values().filter(move |table| {
            table.database == database && table.dropped_at.is_none() && is_seen(&table.name, table.owner)
        })
    }

    pub fn views_in(&self, database: DatabaseId) -> impl Iterator<Item = &Arc<View>> {
        let is_seen = self.sight(database);
        self.views.values().filter(move |view| view.database == database && is_seen(&view.name, view.owner))
    }

    pub fn view(&self, database: &str, name: &str) -> Option<&Arc<View>> {
        self.views_in(self.database(database).ok()?.id).find(|view| view.name == name)
    }

    pub fn table(&self, database: &str, name: &str) -> Result<&Arc<Table>> {
        self.tables_in(self.database(database)?.id).find(|table| table.name == name).ok_or_else(|| match self
            .view(database, name)
        {
            Some(_) => error!(Invalid, "[{name}] is a view, not a table"),
            None => error!(UnknownTable, "Table [{name}] does not exist in database [{database}]"),
        })
    }

    /// The present form of a table that was looked up earlier.
    pub fn current(&self, id: TableId) -> Result<&Arc<Table>> {
        (self.tables.get(&id).filter(|table| self.is_live(table)))
            .ok_or_else(|| error!(Conflict, "the table was dropped while the statement ran"))
    }

    /// Makes the next store record how many AUTO_INCREMENT values the table has used.
    pub fn keep_generated(&mut self, id: TableId) -> Result<()> {
        self.edit_table(id, |_, _| Ok(()))
    }

    /// Edits a copy of a live table, with the rest of the state at hand.
    pub fn edit_table<T>(
        &mut self,
        id: TableId,
        edit: impl FnOnce(&mut Table, &mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut table = Table::clone(self.current(id)?);
        let outcome = edit(&mut table, self)?;
        self.tables.insert(id, Arc::new(table));
        Ok(outcome)
    }
}

impl Table {
    /// A materialized view changes only by its own statements.
    pub fn refuse_view(&self) -> Result<()> {
        match self.def.is_materialized_view {
            true => Err(error!(
                Invalid,
                "[{}] is a materialized view: use REFRESH, ALTER or DROP MATERIALIZED VIEW", self.name
            )),
            false => Ok(()),
        }
    }

    pub fn regular_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions.iter().filter(|partition| partition.is_regular())
    }

    /// Regular and temporary partitions.
    pub fn live_partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.partitions.iter().filter(|partition| partition.dropped_at.is_none())
    }

    pub fn partition(&self, name: &str) -> Result<&Arc<Partition>> {
        (self.live_partitions().find(|partition| partition.name.eq_ignore_ascii_case(name)))
            .ok_or_else(|| error!(Invalid, "Unknown partition '{name}' in table '{}'", self.name))
    }

    /// The named partitions, each once, or every regular one if `names` is empty.
    pub fn choose_partitions(&self, names: &[String]) -> Result<Vec<Arc<Partition>>> {
        let ids: Vec<_> = names.iter().map(|name| Ok(self.partition(name)?.id)).collect::<Result<_>>()?;
        let chosen = |partition: &&Arc<Partition>| {
            if ids.is_empty() { partition.is_regular() } else { ids.contains(&partition.id) }
        };
        Ok(self.partitions.iter().filter(chosen).cloned().collect())
    }

    fn position_of(&self, id: PartitionId) -> Option<usize> {
        // They are in the order of their ids unless some have been replaced.
        (self.partitions.binary_search_by_key(&id, |partition| partition.id).ok())
            .or_else(|| self.partitions.iter().position(|partition| partition.id == id))
    }

    pub fn live_partition(&self, id: PartitionId) -> Option<&Arc<Partition>> {
        Some(&self.partitions[self.position_of(id)?]).filter(|partition| partition.dropped_at.is_none())
    }

    pub fn partition_mut(&mut self, id: PartitionId) -> Result<&mut Partition> {
        (self.position_of(id).map(|position| &mut self.partitions[position]))
            .filter(|partition| partition.dropped_at.is_none())
            .map(Arc::make_mut)
            .ok_or_else(|| {
                error!(Conflict, "the table or partition was truncated or dropped while the statement ran")
            })
    }
}
