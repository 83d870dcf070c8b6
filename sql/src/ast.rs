//! The statements that Quayside runs. Nothing here has been checked against the catalog.

use quayside_types::{
    Aggregation, ColumnType, DefaultValue, KeyModel, Privileges, Properties, Scope, TimeUnit,
};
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
    /// Loads the rows that the load `of` rejected.
    Replay {
        of: TableName,
        label: String,
        properties: Properties,
    },
    /// An INSERT, a LOAD LABEL or a REPLAY LOAD.
    DryRun(Box<Statement>),
    SetConfig(Properties),
    /// `refine` is the WHERE, ORDER BY and LIMIT that followed, as a query over [`SHOW_TABLE`].
    Show {
        what: Show,
        like: Option<String>,
        refine: Option<Box<Query>>,
    },
    Access(Box<Access>),
    /// `COPY ... FROM STDIN`, with its options as Stream Load's headers.
    Copy {
        table: TableName,
        options: Properties,
    },
    Backup(String),
    Kill {
        id: u32,
        only_query: bool,
    },
    /// A database, `database@group` or `@group`.
    Use(String),
    /// Restores every variable, and rolls back.
    Reset,
    /// `None` is DEFAULT.
    Set(Vec<(String, Option<Expr>)>),
    /// With its label, if it has one.
    Begin(Option<String>),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// Drivers send it to drop prepared statements, which Quayside holds only in the front door.
    Deallocate,
}

pub const SHOW_TABLE: &str = "__show";

#[derive(Clone, Debug)]
pub enum Ddl {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
    },
    DropDatabase {
        name: String,
        if_exists: bool,
        force: bool,
    },
    CreateTable(Box<CreateTable>),
    CreateTableLike {
        name: TableName,
        if_not_exists: bool,
        source: TableName,
    },
    CreateView(CreateView),
    DropTable {
        name: TableName,
        if_exists: bool,
        force: bool,
    },
    DropView {
        name: TableName,
        if_exists: bool,
    },
    Truncate {
        name: TableName,
        partitions: Vec<String>,
        force: bool,
    },
    Alter {
        name: TableName,
        changes: Vec<Alteration>,
    },
    Recover {
        what: Recoverable,
        id: Option<i64>,
        new_name: Option<String>,
    },
    Compact {
        name: TableName,
        partitions: Vec<String>,
    },
    AddBrokers {
        name: String,
        addresses: Vec<String>,
    },
    /// With no addresses, all of that name.
    DropBrokers {
        name: String,
        addresses: Vec<String>,
    },
}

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
    Indexes(TableName),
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
    DynamicPartitionTables {
        database: Option<String>,
    },
    Tablets(TableName),
    RecycleBin,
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
    AlterJobs,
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
pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDef>,
    pub keys: Option<(KeyModel, Vec<String>)>,
    pub comment: String,
    pub partitioning: Option<Partitioning>,
    pub distribution: Option<Distribution>,
    pub properties: Properties,
    /// `AS SELECT`, with any names given for its columns.
    pub query: Option<(Vec<String>, Box<Query>)>,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: TableName,
    pub if_not_exists: bool,
    pub replace: bool,
    pub columns: Vec<String>,
    pub comment: String,
    /// The query in a spelling that does not depend on the session's `sql_mode`.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct ColumnDef {
    pub name: String,
    pub column_type: ColumnType,
    pub key: bool,
    pub aggregation: Option<Aggregation>,
    /// `None` if neither NULL nor NOT NULL was written.
    pub nullable: Option<bool>,
    /// The first value of an AUTO_INCREMENT column.
    pub auto_increment: Option<i64>,
    pub default: Option<DefaultValue>,
    pub on_update_now: bool,
    pub comment: String,
}

#[derive(Clone, Debug)]
pub struct Partitioning {
    pub list: bool,
    pub auto: bool,
    pub columns: Vec<String>,
    /// The unit in `date_trunc(column, 'unit')`.
    pub unit: Option<TimeUnit>,
    pub partitions: Vec<PartitionDef>,
}

#[derive(Clone, Debug)]
pub enum PartitionDef {
    Named {
        name: String,
        if_not_exists: bool,
        values: PartitionValues,
    },
    /// `FROM ("a") TO ("b") INTERVAL step [unit]`
    Series {
        from: String,
        to: String,
        step: i64,
        unit: Option<TimeUnit>,
    },
}

#[derive(Clone, Debug)]
pub enum PartitionValues {
    LessThan(Vec<Bound>),
    Range(Vec<Bound>, Vec<Bound>),
    In(Vec<Vec<Bound>>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bound {
    Null,
    Value(String),
    Max,
}

#[derive(Clone, Debug)]
pub struct Distribution {
    /// Empty for RANDOM.
    pub hash_columns: Vec<String>,
    /// `None` for AUTO, or when not given.
    pub buckets: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Position {
    First,
    After(String),
}

#[derive(Clone, Debug)]
pub enum Alteration {
    AddColumn(ColumnDef, Option<Position>),
    DropColumn(String),
    ModifyColumn(ColumnDef, Option<Position>),
    CommentColumn { name: String, comment: String },
    RenameColumn { from: String, to: String },
    AddPartition { partition: PartitionDef, temporary: bool, distribution: Option<Distribution> },
    DropPartition { name: String, temporary: bool, if_exists: bool, force: bool },
    RenamePartition { from: String, to: String },
    ReplacePartitions { old: Vec<String>, new: Vec<String>, properties: Properties },
    ReplaceWithTable { other: String, properties: Properties },
    Rename(String),
    Set(Properties),
    Comment(String),
}

#[derive(Clone, Debug)]
pub enum Recoverable {
    Database(String),
    Table(TableName),
    Partition(TableName, String),
}

#[derive(Clone)]
pub struct Load {
    /// The label, and the database that it is in.
    pub label: TableName,
    pub descriptions: Vec<DataDescription>,
    /// The word after WITH: S3, HDFS, LOCAL or BROKER.
    pub storage: &'static str,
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
