//! The statements that define databases, tables, partitions and views.

use quayside_types::{
    Aggregation, ColumnType, DeclarationKind, DefaultValue, KeyModel, Properties, TimeUnit,
};
use sqlparser::ast::Query;

use super::TableName;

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
        temporary: bool,
        source: TableName,
    },
    CreateView(CreateView),
    DropTable {
        name: TableName,
        if_exists: bool,
        only_temporary: bool,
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
        if_exists: bool,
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

impl Ddl {
    pub fn creates_temporary(&self) -> bool {
        match self {
            Self::CreateTable(table) => table.temporary,
            Self::CreateTableLike { temporary, .. } | Self::CreateView(CreateView { temporary, .. }) => {
                *temporary
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: TableName,
    pub if_not_exists: bool,
    pub temporary: bool,
    pub columns: Vec<ColumnDef>,
    pub declarations: Vec<Declaration>,
    pub keys: Option<(KeyModel, Vec<String>)>,
    pub comment: String,
    pub partitioning: Option<Partitioning>,
    pub distribution: Option<Distribution>,
    pub properties: Properties,
    /// `AS SELECT`, with any names given for its columns.
    pub query: Option<(Vec<String>, Box<Query>)>,
}

impl CreateTable {
    /// With no columns or clauses yet.
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            if_not_exists: false,
            temporary: false,
            columns: Vec::new(),
            declarations: Vec::new(),
            keys: None,
            comment: String::new(),
            partitioning: None,
            distribution: None,
            properties: Properties::default(),
            query: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: TableName,
    pub if_not_exists: bool,
    pub replace: bool,
    pub temporary: bool,
    pub columns: Vec<String>,
    pub comment: String,
    /// The query in a spelling that does not depend on the session's `sql_mode`.
    pub text: String,
    /// Where the query starts in the statement.
    pub(crate) start: sqlparser::tokenizer::Location,
}

#[derive(Clone, Debug)]
pub struct Declaration {
    pub kind: DeclarationKind,
    pub name: String,
    pub if_not_exists: bool,
    pub columns: Vec<String>,
    /// An index's method, a constraint's kind with what it references, or a materialized view's query.
    pub detail: String,
    pub properties: Properties,
    pub comment: String,
}

#[derive(Clone, Debug)]
pub struct ColumnDef {
    pub name: String,
    pub column_type: ColumnType,
    /// The type as it was written, if that is one of Doris's old ones.
    pub old_type: Option<String>,
    /// The expression of a generated column, for [`crate::parse_stored_expression`].
    pub generated: Option<String>,
    pub key: bool,
    pub aggregation: Option<Aggregation>,
    /// `None` if neither NULL nor NOT NULL was written.
    pub nullable: Option<bool>,
    /// The first value of an AUTO_INCREMENT column.
    pub auto_increment: Option<i64>,
    pub default: Option<DefaultValue>,
    pub on_update_now: bool,
    /// The parser turns it into a constraint of the table.
    pub is_unique: bool,
    pub comment: String,
}

impl ColumnDef {
    pub fn new(name: String, column_type: ColumnType) -> Self {
        Self {
            name,
            column_type,
            old_type: None,
            generated: None,
            key: false,
            aggregation: None,
            nullable: None,
            auto_increment: None,
            default: None,
            on_update_now: false,
            is_unique: false,
            comment: String::new(),
        }
    }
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
    /// With no tuples, the default partition.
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
    AddColumn {
        column: ColumnDef,
        position: Option<Position>,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
    },
    OrderColumns(Vec<String>),
    /// Adds the hidden sequence column, of this type.
    AddSequence(String),
    Declare(Declaration),
    Undeclare {
        kind: DeclarationKind,
        name: String,
        if_exists: bool,
    },
    RenameRollup {
        from: String,
        to: String,
    },
    /// Replaces or edits the columns of a rollup.
    ChangeRollup {
        name: String,
        change: RollupChange,
    },
    BuildIndex(Option<String>),
    /// Sets properties that have no effect on these partitions, or on all.
    ModifyPartitions(Vec<String>),
    /// The buckets of later partitions.
    Distribute(Distribution),
    ModifyColumn(ColumnDef, Option<Position>),
    CommentColumn {
        name: String,
        comment: String,
    },
    RenameColumn {
        from: String,
        to: String,
    },
    AddPartition {
        partition: PartitionDef,
        temporary: bool,
        distribution: Option<Distribution>,
    },
    DropPartition {
        name: String,
        temporary: bool,
        if_exists: bool,
        force: bool,
    },
    RenamePartition {
        from: String,
        to: String,
    },
    ReplacePartitions {
        old: Vec<String>,
        new: Vec<String>,
        properties: Properties,
    },
    ReplaceWithTable {
        other: String,
        properties: Properties,
    },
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

#[derive(Clone, Debug)]
pub enum RollupChange {
    Add(String),
    Drop(String),
    Order(Vec<String>),
}
