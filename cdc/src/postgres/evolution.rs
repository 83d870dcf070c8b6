//! Works out how a table was altered. The log has no DDL: it only describes a table again before its next row.
//!
//! From `(id, a)` to `(id, b)` may be a rename, or a drop and an addition. Column numbers tell which, but only the
//! catalog has them, and it may be further on than the log. So each column in the log is matched with a number in a
//! way that agrees with both the stored definition and the catalog. If there is not exactly one way, reading stops.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use quayside_types::Result;

use super::catalog::{Attribute, Definition, Field, Relation};
use super::connection::Connection;
use super::types::{Format, TypeId, Types};
use crate::cursor::Cursor;
use crate::errors::{cannot_follow, malformed};
use crate::options::Options;
use crate::table::{self, Origin};
use crate::{ColumnChange, SourceColumn, SourceTable};

/// Each subset of the dropped columns that the log may still have is tried, so their count is limited.
const MAX_DOUBTFUL: usize = 12;

/// A Relation message.
pub(super) struct Description {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    columns: Vec<LoggedColumn>,
}

struct LoggedColumn {
    name: String,
    type_id: TypeId,
}

impl Description {
    pub(super) fn parse(mut body: Cursor) -> Result<Self> {
        let oid = body.big_endian(4)? as u32;
        let schema = body.terminated()?;
        let name = body.terminated()?;
        let _replica_identity = body.byte()?;
        let mut columns = Vec::new();
        for _ in 0..body.big_endian(2)? {
            let _flags = body.byte()?;
            let name = body.terminated()?;
            let type_id = TypeId { oid: body.big_endian(4)? as u32, modifier: body.big_endian(4)? as i32 };
            columns.push(LoggedColumn { name, type_id });
        }
        Ok(Self { oid, schema, name, columns })
    }
}

/// Looks for what changes a table's rows or key and leaves nothing in the log. It gives the definition with the
/// partitions that are new.
pub(super) async fn verify(
    connection: &mut Connection,
    table: &SourceTable,
    live: &Relation,
) -> Result<Definition> {
    let mut stored = Definition::of(table)?.clone();
    let stop = |change: &str| Err(cannot_follow(&table.name, change));
    if live.oid != stored.oid {
        return stop("it was dropped or renamed, and another has its name");
    }
    if live.key != stored.key {
        return stop("its primary key changed");
    }
    if let Some(obstacle) = live.obstacle() {
        return stop(obstacle);
    }
    if stored.files.iter().any(|(oid, _)| live.leaves.iter().all(|leaf| leaf.oid != *oid)) {
        return stop("a partition was dropped or detached");
    }
    for (part, mark) in &live.marks {
        if stored.marks.entry(part.clone()).or_insert_with(|| mark.clone()) != mark {
            return stop(&format!("{part} was changed, and the log does not show what that did to its rows"));
        }
    }
    let files = live.files();
    let is_partly_rewritten = stored.files.iter().any(|file| files.contains(file));
    for leaf in &live.leaves {
        match stored.files.iter().find(|(oid, _)| *oid == leaf.oid) {
            Some((_, file)) if *file == leaf.file => {}
            Some(_) => {
                // The log shows only a TRUNCATE of the whole table. A rewrite by VACUUM FULL keeps the old rows.
                let is_older = format!("NOT xmin = {}", escape_literal(&leaf.version));
                if is_partly_rewritten
                    && !has_older_rows(connection, &leaf.name, &leaf.version, &is_older).await?
                {
                    return stop(&format!("partition {} seems to have been truncated", leaf.name));
                }
                // ALTER COLUMN ... USING can give a column other values, and leaves no sign but the rewrite.
                let is_recomputed = |field: &&Field| {
                    live.attribute(field.number).is_some_and(|now| {
                        let is_touched =
                            field.version.as_ref().is_some_and(|version| *version != now.version);
                        is_touched && now.version == leaf.version && now.name == field.name
                    })
                };
                if let Some(field) =
                    stored.fields.iter().filter(|field| field.format.is_some()).find(is_recomputed)
                {
                    return stop(&format!("column '{}' was altered as the table was rewritten", field.name));
                }
            }
            None => {
                if let Some(transaction) = &leaf.attached_by
                    && has_older_rows(connection, &leaf.name, transaction, "true").await?
                {
                    return stop(&format!("partition {} was attached with rows in it", leaf.name));
                }
                stored.files.push((leaf.oid, leaf.file));
            }
        }
    }
    Ok(stored)
}

/// The table as `logged` describes it, and the changes that lead there.
pub(super) async fn evolve(
    connection: &mut Connection,
    options: &Options,
    table: &SourceTable,
    logged: &Description,
    live: &Relation,
) -> Result<(Vec<ColumnChange>, SourceTable)> {
    let stored = verify(connection, table, live).await?;
    let Some(attributes) = match_columns(&stored, logged, live) else {
        return Err(cannot_follow(&table.name, "its columns changed in a way that the log leaves in doubt"));
    };
    let mut types = None;
    let mut columns = Vec::new();
    let mut fields = Vec::new();
    for (column, attribute) in logged.columns.iter().zip(&attributes) {
        let LoggedColumn { name, type_id } = column;
        let old = stored.fields.iter().find(|field| field.number == attribute.number);
        let is_copied = match old {
            Some(old) => old.format.is_some(),
            None => {
                !attribute.is_dropped && !attribute.is_generated && !options.is_excluded(&table.name, name)
            }
        };
        let mut format = None;
        if let Some(old) = old.filter(|old| is_copied && old.type_id == *type_id) {
            let kept = table
                .columns
                .iter()
                .find(|column| column.name == old.name)
                .ok_or_else(|| malformed("table"))?;
            columns
                .push((Origin::Kept(old.name.clone()), SourceColumn { name: name.clone(), ..kept.clone() }));
            format.clone_from(&old.format);
        } else if is_copied {
            let types = match &mut types {
                Some(types) => types,
                unloaded => unloaded.insert(Types::load(connection).await?),
            };
            let is_key = stored.key.contains(&attribute.number);
            let (column_type, new_format) = types.map(*type_id, attribute.dimensions, is_key);
            let origin = match old {
                Some(old) if types.is_widening(old.type_id, *type_id, is_key) => {
                    Origin::Kept(old.name.clone())
                }
                Some(_) => {
                    return Err(cannot_follow(
                        &table.name,
                        format_args!("the type of column '{name}' changed"),
                    ));
                }
                None => Origin::Added(
                    earlier_value(connection, options, &stored, live, attribute, &new_format).await?,
                ),
            };
            columns.push((origin, SourceColumn { name: name.clone(), column_type }));
            format = Some(new_format);
        }
        let version = attribute.stable_version();
        fields.push(Field {
            number: attribute.number,
            name: name.clone(),
            type_id: *type_id,
            format,
            version,
        });
    }
    let last_number = fields.iter().map(|field| field.number).fold(stored.last_number, i16::max);
    // While the catalog has columns that the log has yet to add, the files from before them must be remembered.
    let is_ahead =
        live.attributes.iter().any(|now| now.number > last_number && !now.is_dropped && !now.is_generated);
    let files = if is_ahead { stored.files } else { live.files() };
    table.altered(columns, table::Definition::Postgres(Definition { files, last_number, fields, ..stored }))
}

/// The catalog's entry for each column in the log, if only one matching is possible.
fn match_columns<'a>(
    stored: &Definition,
    logged: &Description,
    live: &'a Relation,
) -> Option<Vec<&'a Attribute>> {
    let old_name =
        |number| stored.fields.iter().find(|field| field.number == number).map(|field| &field.name);
    let is_logged = |name: &String| logged.columns.iter().any(|column| column.name == *name);
    // A name that neither side knows was only held for a time, so it may be that of any column.
    let is_passing = |name: &String| {
        stored.fields.iter().all(|field| field.name != *name)
            && live.attributes.iter().all(|now| now.name != *name)
    };
    let has_passing = logged.columns.iter().any(|column| is_passing(&column.name));
    let is_doubtful = |attribute: &&Attribute| {
        let is_new = attribute.number > stored.last_number;
        attribute.is_dropped
            && old_name(attribute.number).map_or(is_new, |name| has_passing || is_logged(name))
    };
    let doubtful: Vec<_> =
        live.attributes.iter().filter(is_doubtful).map(|attribute| attribute.number).collect();
    if doubtful.len() > MAX_DOUBTFUL {
        return None;
    }
    let has_drops =
        !doubtful.is_empty() || stored.fields.iter().any(|field| live.attribute(field.number).is_none());
    let matching = |subset: usize| {
        let is_present =
            |attribute: &&Attribute| match doubtful.iter().position(|&number| number == attribute.number) {
                Some(bit) => subset >> bit & 1 == 1,
                None => !attribute.is_dropped && (!attribute.is_generated || is_logged(&attribute.name)),
            };
        let mut present: Vec<_> = live.attributes.iter().filter(is_present).collect();
        let later = present.split_off(logged.columns.len().min(present.len()));
        let fits = |(attribute, column): (&&Attribute, &LoggedColumn)| match old_name(attribute.number) {
            // Without drops, places alone decide, whatever names a column has had in between.
            _ if !has_drops || attribute.name == column.name || is_passing(&column.name) => true,
            Some(name) => *name == column.name,
            None => attribute.is_dropped,
        };
        let is_possible = present.len() == logged.columns.len()
            && present.iter().zip(&logged.columns).all(fits)
            && later.iter().all(|attribute| !attribute.is_dropped && attribute.number > stored.last_number);
        is_possible.then_some(present)
    };
    let mut matchings = (0..1 << doubtful.len()).filter_map(matching);
    matchings.next().filter(|_| matchings.next().is_none())
}

/// The value that a new column has in the rows from before it.
async fn earlier_value(
    connection: &mut Connection,
    options: &Options,
    stored: &Definition,
    live: &Relation,
    attribute: &Attribute,
    format: &Format,
) -> Result<Option<String>> {
    if let Some(value) = &attribute.missing_value {
        return format.text(value.as_bytes(), options.zone).map(Some);
    }
    // A default that differs by row rewrites the table. So do other commands, after which the rows must be asked.
    let is_rewritten = live.files().iter().any(|file| !stored.files.contains(file));
    let has_value = format!("num_nonnulls({}) = 1", escape_identifier(&attribute.name));
    if attribute.number <= stored.last_number
        || is_rewritten
            && (attribute.is_filled
                || has_older_rows(connection, &live.sql_name(), &attribute.version, &has_value).await?)
    {
        let change = format!(
            "the log lacks the earlier rows' values of the new column '{}', as after a volatile default",
            attribute.name
        );
        return Err(cannot_follow(&live.name, change));
    }
    Ok(None)
}

/// Whether a row that meets the condition was written by that transaction or an earlier one.
async fn has_older_rows(
    connection: &mut Connection,
    table: &str,
    transaction: &str,
    condition: &str,
) -> Result<bool> {
    let transaction = escape_literal(transaction);
    connection
        .has_rows(&format!(
            "SELECT 1 FROM {table} WHERE age(xmin) >= age({transaction}::xid) AND {condition} LIMIT 1"
        ))
        .await
}
