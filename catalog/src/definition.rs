use std::collections::BTreeMap;
use std::sync::Arc;

use quayside_types::{
    Aggregation, ColumnId, ColumnType, DeclarationKind, DefaultValue, KeyModel, Result, TimeUnit, error,
};
use serde::{Deserialize, Serialize};

/// The hidden column of every Unique table. A row with a non-zero sign deletes its key.
pub const DELETE_SIGN: &str = "__DORIS_DELETE_SIGN__";
/// The hidden column that `function_column.sequence_type` adds.
pub const SEQUENCE: &str = "__DORIS_SEQUENCE_COL__";

/// Older schema changes of a table are forgotten.
const KEPT_SCHEMA_CHANGES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDef {
    /// Keys first, hidden columns last.
    pub columns: Vec<Column>,
    pub next_column_id: i64,
    pub model: KeyModel,
    /// The column whose highest value wins in a Unique table.
    pub sequence: Option<ColumnId>,
    pub partitioning: Option<Partitioning>,
    /// Empty for RANDOM distribution.
    pub hash_columns: Vec<ColumnId>,
    /// For new partitions.
    pub buckets: u32,
    pub comment: String,
    pub properties: BTreeMap<String, String>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schema_changes: Vec<SchemaChange>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub declarations: Vec<Declaration>,
    /// Counts the changes for which the rows were written anew. Rows made for an earlier count do not fit.
    #[serde(default)]
    pub rebuilds: u32,
    /// The time zone in which generated columns are computed, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// Whether only its job's refreshes may write it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_materialized_view: bool,
    /// Set in the private definition of a load that [changes columns](crate::Table::with_proposed).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub based_on: Option<Arc<TableDef>>,
}

/// An index, rollup, materialized view or constraint. Nothing is stored or checked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declaration {
    pub job_id: i64,
    pub kind: DeclarationKind,
    pub name: String,
    pub columns: Vec<ColumnId>,
    /// An index's method, a constraint's kind with what it references, or a materialized view's query.
    pub detail: String,
    pub properties: BTreeMap<String, String>,
    pub comment: String,
    pub created_at: i64,
}

/// An ALTER TABLE that added, dropped or modified columns.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchemaChange {
    pub job_id: i64,
    /// Counts the table's schema changes from 1.
    pub schema_version: i64,
    pub finished_at: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
    pub key: bool,
    pub hidden: bool,
    pub aggregation: Option<Aggregation>,
    pub default: Option<DefaultValue>,
    /// What rows written before the column was added hold: its default, as it was at that moment.
    pub backfill: Option<String>,
    /// The first value, for an AUTO_INCREMENT column.
    pub auto_increment: Option<i64>,
    pub on_update_now: bool,
    pub comment: String,
    /// The type as it was declared, if that is one of Doris's old ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_type: Option<String>,
    /// The expression of a generated column.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partitioning {
    pub list: bool,
    /// Whether loads create the partitions that they need.
    pub auto: bool,
    pub columns: Vec<ColumnId>,
    /// The width of automatic ranges.
    pub unit: Option<TimeUnit>,
}

impl Column {
    /// Whether a later row for the same key replaces its value, in a table that has one row for each key.
    pub fn is_replaced(&self) -> bool {
        !self.key
            && matches!(self.aggregation, None | Some(Aggregation::Replace | Aggregation::ReplaceIfNotNull))
    }

    /// The id of [`Self::version`]. A table's own ids start at 1.
    pub const VERSION_ID: ColumnId = ColumnId(-3);

    /// The version of its partition at which a row of a Unique table was written. No definition lists this
    /// column: a load's rows have the version of their rowset, and only compaction has to store it.
    pub fn version() -> Self {
        Self {
            id: Self::VERSION_ID,
            name: "__DORIS_VERSION_COL__".to_owned(),
            column_type: ColumnType::BigInt,
            nullable: false,
            key: false,
            hidden: true,
            aggregation: None,
            default: Some(DefaultValue::Literal("0".to_owned())),
            backfill: None,
            auto_increment: None,
            on_update_now: false,
            comment: "doris version hidden column".to_owned(),
            old_type: None,
            generated: None,
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.chars().flat_map(char::to_lowercase).eq(name.chars().flat_map(char::to_lowercase))
    }
}

impl TableDef {
    pub fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| error!(UnknownColumn, "Unknown column '{name}'"))
    }

    /// The positions of columns that the definition itself refers to.
    pub fn positions(&self, ids: &[ColumnId]) -> Vec<usize> {
        ids.iter().filter_map(|id| self.columns.iter().position(|column| column.id == *id)).collect()
    }

    /// Whether the order of two writes to one key matters.
    pub fn replaces_values(&self) -> bool {
        self.model != KeyModel::Duplicate && self.columns.iter().any(Column::is_replaced)
    }

    /// Whether a row that deletes its key needs its value of this column.
    pub fn tombstones_keep(&self, column: &Column) -> bool {
        column.key || column.hidden || Some(column.id) == self.sequence
    }

    pub fn key_count(&self) -> usize {
        self.columns.iter().take_while(|column| column.key).count()
    }

    pub fn visible_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| !column.hidden)
    }

    /// The columns that a query sees. Doris puts the version right after the delete sign.
    pub fn query_columns(&self, show_hidden: bool) -> Vec<Column> {
        let mut columns: Vec<_> =
            self.columns.iter().filter(|column| show_hidden || !column.hidden).cloned().collect();
        if let Some(sign) = columns.iter().position(|column| column.name == DELETE_SIGN) {
            columns.insert(sign + 1, Column::version());
        }
        // In Doris, a table whose sequence is one of its own columns has a hidden copy of that.
        let mapped =
            self.sequence_column().map(|at| &self.columns[at]).filter(|column| show_hidden && !column.hidden);
        columns.extend(mapped.map(|column| Column {
            name: SEQUENCE.to_owned(),
            hidden: true,
            ..column.clone()
        }));
        columns
    }

    pub fn declared(&self, kind: DeclarationKind) -> impl Iterator<Item = &Declaration> {
        self.declarations.iter().filter(move |declared| declared.kind == kind)
    }

    pub fn record_schema_change(&mut self, job_id: i64, finished_at: i64) {
        let schema_version = self.schema_changes.last().map_or(1, |last| last.schema_version + 1);
        if self.schema_changes.len() == KEPT_SCHEMA_CHANGES {
            self.schema_changes.remove(0);
        }
        self.schema_changes.push(SchemaChange { job_id, schema_version, finished_at });
    }

    pub fn partition_columns(&self) -> Vec<usize> {
        self.partitioning.as_ref().map_or_else(Vec::new, |partitioning| self.positions(&partitioning.columns))
    }

    pub fn sequence_column(&self) -> Option<usize> {
        self.positions(self.sequence.as_slice()).pop()
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.properties.get(key).map(String::as_str)
    }
}
