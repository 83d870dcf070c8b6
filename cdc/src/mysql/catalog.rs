//! What MySQL says of itself and of its tables now.

use std::collections::HashMap;

use quayside_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

use super::charset::Charset;
use super::connection::{Connection, literal};
use super::gtid::GtidSet;
use super::tokens::{Tokens, tokenize};
use super::types::SourceType;
use crate::errors::{malformed, table_is_gone, unfit_table};
use crate::options::Options;
use crate::table::Definition;
use crate::{BinlogPlace, SourceColumn, SourceTable};

/// A column as the log has it at some position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Field {
    pub(super) name: String,
    pub(super) source_type: SourceType,
    pub(super) is_nullable: bool,
    /// Whether it is generated or AUTO_INCREMENT.
    pub(super) is_computed: bool,
    pub(super) is_copied: bool,
}

pub(super) fn fields(table: &SourceTable) -> Result<&[Field]> {
    match &table.definition {
        Definition::Mysql(fields) => Ok(fields),
        Definition::Postgres(_) => Err(error!(Invalid, "Table '{}' was copied from PostgreSQL", table.name)),
    }
}

/// The server's global settings.
pub(super) struct Server(HashMap<String, String>);

impl Server {
    /// Checks that its log has whole rows.
    pub(super) async fn load(connection: &mut Connection, options: &Options) -> Result<Self> {
        let server = Self(connection.query_map("SHOW GLOBAL VARIABLES").await?);
        if server.get("log_bin") != "ON" {
            bail!(Invalid, "{options} has no binary log: start it with --log-bin");
        }
        let needs = [("binlog_format", "ROW"), ("binlog_row_image", "FULL"), ("binlog_row_metadata", "FULL")];
        for (name, value) in needs.into_iter().chain([("binlog_row_value_options", "")]) {
            // A later version may drop a setting once it has only the one value.
            if server.0.get(name).is_some_and(|actual| actual != value) {
                bail!(
                    Invalid,
                    "{options} needs {name} = '{value}': run SET PERSIST {name} = '{value}', and have its writers reconnect"
                );
            }
        }
        if server.get("log_replica_updates") == "OFF"
            && !connection.query("SHOW REPLICA STATUS").await?.is_empty()
        {
            bail!(
                Invalid,
                "{options} is a replica that does not log what it applies: start it with --log-replica-updates"
            );
        }
        Ok(server)
    }

    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    /// The end of the log, which must not leave the database out.
    pub(super) async fn place(&self, connection: &mut Connection, options: &Options) -> Result<BinlogPlace> {
        let is_old = connection.driver()?.server_version() < (8, 2, 0);
        let status = connection
            .query(if is_old { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" })
            .await?
            .concat();
        let [name, offset, only, ignored, gtids, ..] = &status[..] else {
            return Err(malformed("log status"));
        };
        let is_in = |list: &str| list.split(',').any(|database| database == options.database);
        if is_in(ignored) || !only.is_empty() && !is_in(only) {
            bail!(
                Invalid,
                "The log leaves out {options}: change the server's binlog-do-db or binlog-ignore-db"
            );
        }
        Ok(if self.get("gtid_mode") == "ON" {
            BinlogPlace::Gtids(GtidSet::parse(gtids)?.to_string())
        } else {
            BinlogPlace::File {
                name: name.clone(),
                offset: offset.parse().map_err(|_| malformed("log status"))?,
            }
        })
    }
}

/// A table, with what only the copy needs.
pub(super) struct Described {
    pub table: SourceTable,
    /// One for each column that is copied.
    pub charsets: Vec<Charset>,
    pub estimated_rows: u64,
}

pub(super) async fn table_names(connection: &mut Connection, options: &Options) -> Result<Vec<String>> {
    let sql = format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = {} AND table_type = 'BASE TABLE' ORDER BY 1",
        literal(&options.database)
    );
    Ok(connection.query(&sql).await?.concat())
}

/// Checks that the tables of these names can be copied and followed.
pub(super) async fn describe(
    connection: &mut Connection,
    options: &Options,
    names: &[String],
) -> Result<Vec<Described>> {
    let mut by_table =
        async |columns: &str, from: &str, rest: &str| -> Result<HashMap<String, Vec<Vec<String>>>> {
            let sql = format!(
                "SELECT {columns}, table_name FROM information_schema.{from} = {} {rest}",
                literal(&options.database)
            );
            let mut grouped = HashMap::<_, Vec<_>>::new();
            for mut row in connection.query(&sql).await? {
                grouped.entry(row.pop().unwrap_or_default()).or_default().push(row);
            }
            Ok(grouped)
        };
    let mut tables = by_table("engine, table_rows", "tables WHERE table_schema", "").await?;
    let mut columns = by_table(
        "column_name, column_type, character_set_name, is_nullable, extra",
        "columns WHERE table_schema",
        "ORDER BY ordinal_position",
    )
    .await?;
    let mut keys = by_table(
        "column_name",
        "statistics WHERE table_schema",
        "AND index_name = 'PRIMARY' ORDER BY seq_in_index",
    )
    .await?;
    let cascades = by_table(
        "constraint_name",
        "referential_constraints WHERE constraint_schema",
        "AND (update_rule NOT IN ('RESTRICT', 'NO ACTION') OR delete_rule NOT IN ('RESTRICT', 'NO ACTION'))",
    )
    .await?;
    let describe = |name: &String| {
        let [engine, rows] = &tables.remove(name).unwrap_or_default().concat()[..] else {
            return Err(table_is_gone(name, options));
        };
        let key = keys.remove(name).unwrap_or_default().concat();
        let obstacle = match cascades.get(name) {
            _ if engine != "InnoDB" => Some("it is not an InnoDB table".to_owned()),
            _ if key.is_empty() => Some("it has no primary key".to_owned()),
            Some(keys) => {
                Some(format!("the log may not show what foreign key '{}' cascades into it", keys[0].concat()))
            }
            None => None,
        };
        if let Some(obstacle) = obstacle {
            return Err(unfit_table(name, &obstacle));
        }
        let (table, charsets) = to_table(options, name, key, &columns.remove(name).unwrap_or_default())?;
        Ok(Described { table, charsets, estimated_rows: rows.parse().unwrap_or(0) })
    };
    names.iter().map(describe).collect()
}

fn to_table(
    options: &Options,
    table: &str,
    key: Vec<String>,
    rows: &[Vec<String>],
) -> Result<(SourceTable, Vec<Charset>)> {
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    let mut charsets = Vec::new();
    for row in rows {
        let [name, declared, charset, is_nullable, extra] = &row[..] else {
            return Err(malformed("catalog"));
        };
        let source_type = SourceType::parse(&mut Tokens(&tokenize(declared, 0)), options.tinyint_is_boolean);
        let is_copied = !options.is_excluded(table, name);
        if is_copied {
            let refusal = |what: String| {
                let remedy = format!("Change it, or name it in table.{table}.exclude_columns");
                error!(
                    Unsupported,
                    "Column '{name}' of table '{table}' has {what}, which cannot be copied. {remedy}"
                )
            };
            if let SourceType::Other(type_name) = &source_type {
                return Err(refusal(format!("the type {type_name}")));
            }
            let known = if charset.is_empty() { Some(Charset::Binary) } else { Charset::named(charset) };
            charsets.push(known.ok_or_else(|| refusal(format!("the character set {charset}")))?);
            columns.push(SourceColumn {
                name: name.clone(),
                column_type: source_type.column_type(key.contains(name)),
            });
        }
        let is_computed = extra.contains("auto_increment") || extra.contains(" GENERATED");
        fields.push(Field {
            name: name.clone(),
            source_type,
            is_nullable: is_nullable == "YES",
            is_computed,
            is_copied,
        });
    }
    let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
    options.check_exclusions(table, &names, &key)?;
    let definition = Definition::Mysql(fields);
    Ok((
        SourceTable { name: table.to_owned(), target: options.target(table), columns, key, definition },
        charsets,
    ))
}
