//! What PostgreSQL's catalog says of tables now, and what is stored of them with a position.

use std::collections::BTreeMap;

use postgres_protocol::escape::{escape_identifier, escape_literal};
use quayside_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use super::types::{Format, TypeId, Types};
use crate::errors::{table_is_gone, unfit_table};
use crate::options::Options;
use crate::{SourceColumn, SourceTable, table};

/// A table as the log has it at some position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(super) oid: u32,
    /// The oid and file number of each leaf. A rewrite gives a leaf a new file.
    pub(super) files: Vec<(u32, u32)>,
    /// The highest number that a column is known to have had. Numbers are never used again.
    pub(super) last_number: i16,
    pub(super) key: Vec<i16>,
    /// The columns that the log has, in its order.
    pub(super) fields: Vec<Field>,
    /// See [`Relation::marks`].
    pub(super) marks: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Field {
    pub number: i16,
    pub name: String,
    pub type_id: TypeId,
    /// `None` if the column is left out.
    pub format: Option<Format>,
    pub version: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Relation {
    pub oid: u32,
    pub name: String,
    pub schema: String,
    pub is_partitioned: bool,
    pub key: Vec<i16>,
    is_key_deferrable: bool,
    hides_rows: bool,
    is_readable: bool,
    pub is_owned: bool,
    /// The partitions that hold rows, or the table itself.
    pub leaves: Vec<Leaf>,
    /// With those that were dropped.
    pub attributes: Vec<Attribute>,
    /// By what they stand for, values that change when rows do so without the log, as when an enum's label is renamed.
    pub marks: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Leaf {
    pub oid: u32,
    /// Quoted, with its schema.
    pub name: String,
    pub file: u32,
    /// The transaction that last changed its row in the catalog.
    pub version: String,
    /// False if it was rewritten or truncated after the snapshot that this was read in.
    pub is_file_current: bool,
    is_logged: bool,
    logs_key: bool,
    /// The transaction that made it a partition, unless that one also created it.
    pub attached_by: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Attribute {
    pub number: i16,
    pub name: String,
    pub type_id: TypeId,
    pub dimensions: i32,
    /// The transaction that last changed its row in the catalog.
    pub version: String,
    pub is_dropped: bool,
    pub is_generated: bool,
    /// Whether it has a default or is NOT NULL.
    pub is_filled: bool,
    /// Its value in the rows that are older than it. A rewrite stores that in them, and forgets it here.
    pub missing_value: Option<String>,
}

impl Attribute {
    /// The version that a rewrite of other columns leaves alone, if there is one.
    pub(super) fn stable_version(&self) -> Option<String> {
        self.missing_value.is_none().then(|| self.version.clone())
    }
}

pub(super) async fn table_names(connection: &mut Connection, options: &Options) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE nspname = {} AND relkind IN ('r', 'p') AND NOT relispartition ORDER BY 1",
        escape_literal(&options.schema)
    );
    Ok(connection.query(&sql).await?.into_iter().flatten().collect())
}

/// The tables of these names, in this order.
pub(super) async fn relations(
    connection: &mut Connection,
    options: &Options,
    names: &[String],
) -> Result<Vec<Relation>> {
    let listed: Vec<_> = names.iter().map(|name| escape_literal(name)).collect();
    let sql = format!(
        "{} AND n.nspname = {} AND c.relname = ANY (ARRAY[{}]::name[])",
        include_str!("relations.sql").replace("$publication", &escape_literal(options.publication())),
        escape_literal(&options.schema),
        listed.join(", ")
    );
    let mut found: Vec<Relation> = connection.query_as(&sql).await?;
    let take = |name: &String| match found.iter().position(|relation| relation.name == *name) {
        Some(index) => Ok(found.swap_remove(index)),
        None => Err(table_is_gone(name, options)),
    };
    names.iter().map(take).collect()
}

impl Relation {
    /// How a statement names the table, without the tables that inherit from it.
    pub(super) fn sql_name(&self) -> String {
        let only = if self.is_partitioned { "" } else { "ONLY " };
        format!("{only}{}.{}", escape_identifier(&self.schema), escape_identifier(&self.name))
    }

    pub(super) fn files(&self) -> Vec<(u32, u32)> {
        self.leaves.iter().map(|leaf| (leaf.oid, leaf.file)).collect()
    }

    pub(super) fn attribute(&self, number: i16) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.number == number && !attribute.is_dropped)
    }

    /// Why its log would not say which row changed, if so.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        Some(if self.key.is_empty() {
            "it has no primary key"
        } else if self.is_key_deferrable {
            "its primary key is deferrable"
        } else if self
            .key
            .iter()
            .any(|&number| self.attribute(number).is_none_or(|column| column.is_generated))
        {
            "its primary key has a generated column"
        } else if self.leaves.iter().any(|leaf| !leaf.is_logged) {
            "it or a partition is unlogged or foreign"
        } else if self.leaves.iter().any(|leaf| !leaf.logs_key) {
            "its replica identity lacks the primary key, which ALTER TABLE ... REPLICA IDENTITY DEFAULT would give it"
        } else {
            return None;
        })
    }

    /// Checks that the table can be copied and followed.
    pub(super) fn to_table(&self, options: &Options, types: &Types) -> Result<SourceTable> {
        let name = &self.name;
        if let Some(obstacle) = self.obstacle() {
            return Err(unfit_table(name, obstacle));
        }
        if !self.is_readable || self.hides_rows {
            bail!(
                AccessDenied,
                "The user cannot read all of table '{name}': it needs SELECT, and BYPASSRLS for row security"
            );
        }
        let key: Vec<_> =
            self.key.iter().filter_map(|&number| Some(self.attribute(number)?.name.clone())).collect();
        let names: Vec<_> = self.attributes.iter().map(|attribute| attribute.name.as_str()).collect();
        options.check_exclusions(name, &names, &key)?;
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        // The log does not have generated columns.
        for attribute in
            self.attributes.iter().filter(|attribute| !attribute.is_dropped && !attribute.is_generated)
        {
            let Attribute { number, type_id, dimensions, .. } = *attribute;
            let (column_type, format) = types.map(type_id, dimensions, self.key.contains(&number));
            let format = (!options.is_excluded(name, &attribute.name)).then_some(format);
            if format.is_some() {
                columns.push(SourceColumn { name: attribute.name.clone(), column_type });
            }
            let version = attribute.stable_version();
            fields.push(Field { number, name: attribute.name.clone(), type_id, format, version });
        }
        let last_number = self.attributes.last().map_or(0, |attribute| attribute.number);
        let definition = Definition {
            oid: self.oid,
            files: self.files(),
            last_number,
            key: self.key.clone(),
            fields,
            marks: self.marks.clone(),
        };
        let definition = table::Definition::Postgres(definition);
        Ok(SourceTable { name: name.clone(), target: options.target(name), columns, key, definition })
    }
}

impl Definition {
    pub(super) fn of(table: &SourceTable) -> Result<&Self> {
        match &table.definition {
            table::Definition::Postgres(definition) => Ok(definition),
            table::Definition::Mysql(_) => {
                Err(error!(Invalid, "Table '{}' was copied from MySQL", table.name))
            }
        }
    }
}
