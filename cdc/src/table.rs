//! A source's table, and the changes to its columns that can be followed.

use quayside_types::{ColumnType, MAX_PRECISION, MAX_VARCHAR, Result};
use serde::{Deserialize, Serialize};

use crate::errors::cannot_follow;
use crate::{mysql, postgres};

/// A table as the source defines it at some position. It is stored with that position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: String,
    /// The name of the table that it is copied to.
    pub target: String,
    /// In the source's order, without those that are left out.
    pub columns: Vec<SourceColumn>,
    /// The names of the primary key's columns, in its order.
    pub key: Vec<String>,
    pub(crate) definition: Definition,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceColumn {
    pub name: String,
    /// The type that holds its values. For a key, it is one that Quayside's keys can have.
    pub column_type: ColumnType,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnChange {
    /// `earlier_rows` is the value that the rows from before have in it.
    Add {
        column: SourceColumn,
        earlier_rows: Option<String>,
    },
    Drop(String),
    Rename {
        from: String,
        to: String,
    },
    /// To a type that holds every value of the old one.
    Widen(SourceColumn),
}

/// What it takes to read the table's rows in the log, in the source's own terms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Definition {
    Postgres(postgres::Definition),
    Mysql(Vec<mysql::Field>),
}

/// Where a column of an altered table comes from.
pub(crate) enum Origin {
    /// The column that had this name.
    Kept(String),
    /// It is new, with this value in the earlier rows.
    Added(Option<String>),
}

impl SourceTable {
    /// The table with other columns, and the changes that lead there in an order that frees each name before its use.
    pub(crate) fn altered(
        &self,
        columns: Vec<(Origin, SourceColumn)>,
        definition: Definition,
    ) -> Result<(Vec<ColumnChange>, Self)> {
        let successor = |name: &str| {
            let found = columns.iter().find(|(origin, _)| matches!(origin, Origin::Kept(old) if old == name));
            found.map(|(_, column)| column)
        };
        let mut changes = Vec::new();
        let mut renames = Vec::new();
        let mut widenings = Vec::new();
        for old in &self.columns {
            let Some(new) = successor(&old.name) else {
                changes.push(ColumnChange::Drop(old.name.clone()));
                continue;
            };
            if new.name != old.name {
                renames.push((old.name.clone(), new.name.clone()));
            }
            if new.column_type != old.column_type {
                widenings.push(ColumnChange::Widen(new.clone()));
            }
        }
        while !renames.is_empty() {
            let is_free = |name: &String| renames.iter().all(|(from, _)| from != name);
            let next = renames.iter().position(|(_, to)| is_free(to));
            let (from, to) =
                renames.remove(next.ok_or_else(|| cannot_follow(&self.name, "columns swapped names"))?);
            changes.push(ColumnChange::Rename { from, to });
        }
        changes.extend(widenings);
        let key = self.key.iter().map(|name| Some(successor(name)?.name.clone())).collect::<Option<_>>();
        let key = key.ok_or_else(|| cannot_follow(&self.name, "its primary key changed"))?;
        for (origin, column) in &columns {
            if let Origin::Added(earlier_rows) = origin {
                changes
                    .push(ColumnChange::Add { column: column.clone(), earlier_rows: earlier_rows.clone() });
            }
        }
        let columns = columns.into_iter().map(|(_, column)| column).collect();
        Ok((changes, Self { name: self.name.clone(), target: self.target.clone(), columns, key, definition }))
    }
}

/// The type for a column with these values, which is text if it is in the key and no key can have them.
pub(crate) fn storable(column_type: ColumnType, is_key: bool) -> ColumnType {
    if is_key && !column_type.can_be_key() { ColumnType::Varchar(MAX_VARCHAR) } else { column_type }
}

pub(crate) fn decimal(precision: u32, scale: u32) -> ColumnType {
    if (1..=MAX_PRECISION.into()).contains(&precision) && scale <= precision {
        ColumnType::Decimal(precision as u8, scale as u8)
    } else {
        ColumnType::String
    }
}

pub(crate) fn zoned_time(digits: u8, is_key: bool) -> ColumnType {
    if is_key { ColumnType::TimestampTz(Some(digits)) } else { ColumnType::DateTime(Some(digits)) }
}

/// Whether `new` holds each number or time that `old` does. Text has no answer here, as only its source knows.
pub(crate) fn holds_all(old: &ColumnType, new: &ColumnType) -> bool {
    match (old, new) {
        (ColumnType::Float, ColumnType::Float | ColumnType::Double)
        | (ColumnType::Double, ColumnType::Double) => true,
        (ColumnType::DateTime(old), ColumnType::DateTime(new))
        | (ColumnType::TimestampTz(old), ColumnType::TimestampTz(new)) => old <= new,
        _ => old.digits().zip(new.digits()).is_some_and(|((old_digits, old_scale), (digits, scale))| {
            old_scale <= scale && old_digits - old_scale <= digits - scale
        }),
    }
}
