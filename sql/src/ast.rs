//! The statements that Quayside runs. Nothing here has been checked against the catalog.

mod ddl;
mod job;

pub use ddl::*;
pub use job::*;

use quayside_types::{Privileges, Properties, Scope};
use sqlparser::ast::{Expr, Query, TableWithJoins};

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        verbose: bool,
        statement: Box<Statement>,
    },
    Insert(Box<Insert>),
    Update {
        target: Box<RowTarget>,
        assignments: Vec<(String, Expr)>,
    },
    Delete(Box<RowTarget>),
    Merge(Box<Merge>),
    Ddl(Box<Ddl>),
    Load(Box<Load>),
    /// `chosen` is the WHERE clause, as a query over what SHOW LOAD lists.
    CancelLoad {
        database: Option<String>,
        chosen: Box<Query>,
    },
    CleanLabel {
        database: String,
        label: Option<String>,
    },
    Routine(Box<Routine>),
    FileJob(FileJob),
    Job(Box<Job>),
    /// Loads the rows that the load `of` rejected.
    Replay {
        of: TableName,
        label: String,
        properties: Properties,
    },
    /// An INSERT, a LOAD LABEL or a REPLAY LOAD.
    DryRun(Box<Statement>),
    Backends(BackendChange),
    SetConfig(Properties),
    /// `refine` is the WHERE, ORDER BY and LIMIT that followed, as a query over [`SHOW_TABLE`].
    Show {
        what: Show,
        like: Option<String>,
        refine: Option<Box<Query>>,
    },
    Access(Box<Access>),
    /// `COPY ... FROM STDIN` or `LOAD DATA LOCAL INFILE`, with its options as Stream Load's headers.
    Copy {
        table: TableName,
        /// The client's file, for LOAD DATA.
        file: Option<String>,
        options: Properties,
    },
    /// `COPY ... TO STDOUT`, with its options named as they are for a load.
    CopyOut {
        query: Box<Query>,
        options: Properties,
    },
    Outfile(Box<Outfile>),
    Export(Box<Export>),
    /// `chosen` is the WHERE clause, as a query over what SHOW EXPORT lists.
    CancelExport {
        database: Option<String>,
        chosen: Box<Query>,
    },
    Backup(Backup),
    Kill {
        id: u32,
        only_query: bool,
    },
    /// A database, `database@group` or `@group`.
    Use(String),
    /// Restores every variable, and rolls back.
    Reset,
    Set(Vec<Assignment>),
    Begin {
        label: Option<String>,
        /// Its isolation level and READ ONLY, as the variables that hold them.
        modes: Vec<Assignment>,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// If all the locks are for reading, `modes` are those of the transaction that stands in for them.
    LockTables {
        tables: Vec<TableName>,
        modes: Option<Vec<Assignment>>,
    },
    UnlockTables,
    /// One that finds nothing to do here, such as SYNC or ANALYZE. The table that it names must exist.
    Nothing {
        verb: &'static str,
        table: Option<TableName>,
    },
}

#[derive(Clone, Debug)]
pub enum Backup {
    Make(BackupLocation),
    Drop(BackupLocation),
}

#[derive(Clone, Debug)]
pub struct BackupLocation {
    /// A URI, or else a name under `backup_dir`.
    pub path: String,
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Outfile {
    pub query: Box<Query>,
    /// A folder, and the start of each file's name.
    pub path: String,
    pub format: String,
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Export {
    pub table: TableName,
    /// These three are in the query too, and stand here to be shown.
    pub partitions: Vec<String>,
    pub columns: Vec<String>,
    pub condition: Option<String>,
    pub files: Outfile,
    pub storage_properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    /// `None` is DEFAULT.
    pub value: Option<Expr>,
    pub scope: SetScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetScope {
    /// For this session and all later ones.
    Global,
    Session,
    /// `SET LOCAL`, which is for the transaction in Postgres and for the session in MySQL.
    Local,
    Transaction,
}

#[derive(Clone, Debug)]
pub enum BackendChange {
    Add {
        addresses: Vec<String>,
        properties: Properties,
    },
    /// By address or by id.
    Drop(Vec<String>),
}

pub const SHOW_TABLE: &str = "__show";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub database: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug)]
pub enum Show {
    Databases,
    Tables {
        database: Option<String>,
        full: bool,
    },
    Columns {
        table: TableName,
        full: bool,
    },
    Describe(TableName),
    /// `DESC ... ALL`
    DescribeAll(TableName),
    /// `SHOW KEYS`, by which drivers ask for a primary key, is `with_key`.
    Indexes {
        table: TableName,
        with_key: bool,
    },
    Constraints(TableName),
    /// The jobs that made indexes, or else rollups and materialized views.
    Builds {
        database: Option<String>,
        of_indexes: bool,
    },
    CreateMaterializedView {
        name: String,
        table: TableName,
    },
    /// Of an asynchronous materialized view.
    CreateRefreshedView(TableName),
    Data {
        database: Option<String>,
        table: Option<String>,
    },
    Views {
        database: Option<String>,
    },
    Functions,
    Exports {
        database: Option<String>,
    },
    TableStatus {
        database: Option<String>,
    },
    CreateDatabase(String),
    Function {
        name: String,
        properties: Properties,
    },
    CreateTable(TableName),
    Partitions {
        table: TableName,
        temporary: bool,
    },
    SchemaChanges {
        database: Option<String>,
    },
    DynamicPartitionTables {
        database: Option<String>,
    },
    Tablets(TableName),
    RecycleBin,
    /// Those in a folder of an object store.
    Backups(BackupLocation),
    Server(ServerListing),
    /// `None` is the session's own user.
    Grants(Option<UserName>),
    AllGrants,
    Roles,
    Property(Option<String>),
    Loads {
        database: Option<String>,
    },
    /// The rejected rows behind `url`, or else those of the jobs that `chosen` picks from SHOW LOAD.
    LoadWarnings {
        database: Option<String>,
        url: Option<String>,
        chosen: Option<Box<Query>>,
    },
    CreateLoad(TableName),
    StreamLoads {
        database: Option<String>,
    },
    Transactions {
        database: Option<String>,
    },
    /// `all` includes the jobs that have ended.
    Routines {
        all: bool,
        database: Option<String>,
        name: Option<String>,
    },
    RoutineTasks {
        database: Option<String>,
        name: String,
    },
    CreateRoutine {
        all: bool,
        name: TableName,
    },
    FileJobs {
        database: Option<String>,
        name: Option<String>,
    },
    LastInsert,
    Help(String),
    /// Postgres's `SHOW name`.
    Variable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerListing {
    Backends,
    Brokers,
    Catalogs,
    Charsets,
    Collations,
    ComputeGroups,
    Config,
    Engines,
    Frontends,
    Plugins,
    Privileges,
    Processes,
    GlobalVariables,
    Routines,
    Status,
    Triggers,
    Variables,
    Warnings,
}

/// An entry of a load's column list: a field, or with `value` a column derived from fields.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub name: String,
    pub value: Option<Expr>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PartitionChoice {
    #[default]
    All,
    Named {
        names: Vec<String>,
        temporary: bool,
    },
    /// `PARTITION (*)`: those that receive rows.
    Touched,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub table: TableName,
    pub overwrite: bool,
    pub partitions: PartitionChoice,
    pub label: Option<String>,
    pub columns: Option<Vec<String>>,
    pub source: Box<Query>,
    /// If it is set, `source` is VALUES with only the first row.
    pub more_rows: Option<crate::MoreRows>,
}

impl Insert {
    /// The rows, if the source is plain VALUES.
    pub fn values(&self) -> Option<&sqlparser::ast::Values> {
        let Query { body, with: None, order_by: None, limit_clause: None, .. } = &*self.source else {
            return None;
        };
        if let sqlparser::ast::SetExpr::Values(values) = &**body { Some(values) } else { None }
    }
}

/// The rows that an UPDATE or DELETE acts on.
#[derive(Clone, Debug)]
pub struct RowTarget {
    pub table: TableName,
    pub partitions: Vec<String>,
    pub alias: Option<String>,
    /// The tables after FROM or USING.
    pub others: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Merge {
    pub with: Option<sqlparser::ast::With>,
    /// Its `others` is the source, and its condition is what follows ON.
    pub target: RowTarget,
    /// Each with the condition after AND. The first that applies to a row is taken.
    pub actions: Vec<(Option<Expr>, MergeAction)>,
}

#[derive(Clone, Debug)]
pub enum MergeAction {
    Update(Vec<(String, Expr)>),
    Delete,
    /// For a row of the source that matches none.
    Insert(Option<Vec<String>>, Vec<Expr>),
}

#[derive(Clone)]
pub struct Load {
    /// The label, and the database that it is in.
    pub label: TableName,
    pub descriptions: Vec<DataDescription>,
    /// The word after WITH: S3, HDFS, LOCAL or BROKER.
    pub storage: &'static str,
    /// The name after WITH BROKER.
    pub broker: Option<String>,
    pub storage_properties: Properties,
    pub properties: Properties,
    pub comment: String,
    /// The statement, secrets included, for [`crate::parse_stored_load`].
    pub text: String,
}

impl std::fmt::Debug for Load {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.label.fmt(f)
    }
}

#[derive(Clone, Debug, Default)]
pub struct DataDescription {
    pub paths: Vec<String>,
    pub table: String,
    pub partitions: PartitionChoice,
    /// The field list, then the SET entries.
    pub mappings: Vec<Mapping>,
    pub path_columns: Vec<String>,
    pub preceding_filter: Option<Expr>,
    pub condition: Option<Expr>,
    pub delete_on: Option<Expr>,
    /// Its PROPERTIES, and its other clauses under the names of Stream Load's headers.
    pub properties: Properties,
    /// For [`crate::parse_stored_description`].
    pub text: String,
}

#[derive(Clone, Debug)]
pub enum FileJob {
    /// The load's label is the job's name.
    Create {
        replace: bool,
        load: Box<Load>,
    },
    Control {
        verb: Control,
        name: TableName,
    },
}

#[derive(Clone, Debug)]
pub enum Routine {
    Create {
        name: TableName,
        table: Option<TableName>,
        /// For [`crate::parse_stored_clauses`].
        clauses: String,
        properties: Properties,
        source: Properties,
        comment: String,
    },
    Alter {
        name: TableName,
        properties: Properties,
        source: Properties,
    },
    /// With no name, every job of the current database.
    Control {
        verb: Control,
        name: Option<TableName>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Pause,
    Resume,
    Stop,
}

#[derive(Clone, Debug)]
pub struct UserName {
    pub name: String,
    pub host: String,
}

#[derive(Clone, Debug)]
pub enum Grantee {
    User(UserName),
    Role(String),
}

#[derive(Clone, Default)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(crate::HIDDEN)
    }
}

#[derive(Clone, Debug)]
pub enum Access {
    Create {
        grantee: Grantee,
        if_not_exists: bool,
        password: Password,
        roles: Vec<String>,
    },
    Drop {
        grantee: Grantee,
        if_exists: bool,
    },
    SetPassword {
        user: Option<UserName>,
        password: Password,
    },
    SetProperty {
        user: Option<String>,
        properties: Properties,
    },
    /// An empty database in `scope` is the current one.
    Grant {
        revoke: bool,
        privileges: Privileges,
        scope: Scope,
        grantee: Grantee,
    },
    GrantRoles {
        revoke: bool,
        roles: Vec<String>,
        user: UserName,
    },
}
