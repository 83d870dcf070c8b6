//! PostgreSQL, through logical replication with `pgoutput`.
//!
//! A new slot marks a place in the log, and exports a snapshot of the database at exactly that place. The copy reads
//! the snapshot, and the log goes on from the place, so each transaction is in one of them.

mod catalog;
mod connection;
mod copy;
mod evolution;
mod log;
mod slot;
mod tls;
mod tuples;
mod types;

use std::sync::Arc;

use futures::future::try_join_all;
use postgres_protocol::escape::escape_literal;
use quayside_types::{ErrorKind, Result, bail};

pub(crate) use self::catalog::Definition;
use self::catalog::Relation;
use self::connection::Connection;
pub(crate) use self::log::follow;
use self::types::Types;
use crate::options::{Offset, Options};
use crate::{Position, SourceTable, Start};

pub(crate) async fn tables(options: &Options) -> Result<Vec<SourceTable>> {
    // Logging in this way also shows that the user may replicate.
    let mut connection = Connection::open_for_replication(options).await?;
    let names = options.choose(catalog::table_names(&mut connection, options).await?)?;
    let relations = catalog::relations(&mut connection, options, &names).await?;
    check(&mut connection, options, &relations).await
}

pub(crate) async fn start(options: &Arc<Options>, names: &[String]) -> Result<Start> {
    let mut replication = Connection::open_for_replication(options).await?;
    // Publishing a table whose log lacks its key would make the source's own updates fail, so the checks come first.
    let relations = catalog::relations(&mut replication, options, names).await?;
    check(&mut replication, options, &relations).await?;
    let (system_identifier, _) = slot::identify(&mut replication).await?;
    slot::drop_own(&mut replication, options).await?;
    // The log is decoded with the catalog of its time, so the publication must be older than the slot.
    if options.publication_name.is_none() {
        slot::publish(&mut replication, options, &relations).await?;
    }
    let snapshot = slot::create(&mut replication, options).await?;
    let count = if options.offset == Offset::Initial { options.parallelism } else { 1 };
    let imports = (0..count).map(|_| import(options, &snapshot.name, &relations));
    let mut connections = try_join_all(imports).await?;
    drop(replication);

    let first = &mut connections[0];
    let relations = catalog::relations(first, options, names).await?;
    // A table that is truncated or rewritten looks empty to an older snapshot.
    if let Some(leaf) =
        relations.iter().flat_map(|relation| &relation.leaves).find(|leaf| !leaf.is_file_current)
    {
        bail!(Io, "Table {} was rewritten just as the copy began", leaf.name);
    }
    let types = Types::load(first).await?;
    let tables =
        relations.iter().map(|relation| relation.to_table(options, &types)).collect::<Result<Vec<_>>>()?;
    let copy = match options.offset {
        Offset::Initial => copy::streams(connections, options, &relations, &tables).await?,
        _ => Vec::new(),
    };
    let lsn = if let Offset::Lsn(lsn) = options.offset { lsn } else { snapshot.lsn };
    Ok(Start { position: Position::Postgres { system_identifier, lsn }, tables, copy })
}

pub(crate) async fn release(options: &Options) -> Result<()> {
    match Connection::open_for_replication(options).await {
        Ok(mut replication) => slot::drop_own(&mut replication, options).await,
        // A database takes its slots and publications with it.
        Err(error) if error.kind() == ErrorKind::UnknownDatabase => Ok(()),
        Err(error) => Err(error),
    }
}

/// Opens a connection that sees the snapshot, and keeps the tables from being altered while it does.
async fn import(options: &Options, snapshot: &str, relations: &[Relation]) -> Result<Connection> {
    let mut connection = Connection::open(options).await?;
    let mut sql = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
        escape_literal(snapshot)
    );
    for relation in relations {
        // Unlike LOCK TABLE, this needs the privilege for only some columns.
        sql += &format!("; SELECT FROM {} LIMIT 0", relation.sql_name());
    }
    connection.query(&sql).await?;
    Ok(connection)
}

async fn check(
    connection: &mut Connection,
    options: &Options,
    relations: &[Relation],
) -> Result<Vec<SourceTable>> {
    if connection.has_rows("SELECT 1 WHERE current_setting('server_version_num')::int < 140000").await? {
        bail!(Unsupported, "{options} is older than PostgreSQL 14");
    }
    if connection.has_rows("SELECT 1 WHERE current_setting('wal_level') <> 'logical'").await? {
        bail!(
            Invalid,
            "{options} needs wal_level = logical: run ALTER SYSTEM SET wal_level = logical, and restart it"
        );
    }
    let types = Types::load(connection).await?;
    let tables =
        relations.iter().map(|relation| relation.to_table(options, &types)).collect::<Result<_>>()?;
    if options.slot_name.is_some() {
        let lsn = if let Offset::Lsn(lsn) = options.offset { Some(lsn) } else { None };
        slot::check(connection, options, lsn).await?;
    }
    if options.publication_name.is_some() {
        if let Some(gap) = slot::publication_gap(connection, options, relations).await? {
            bail!(Invalid, "{gap}");
        }
    } else if relations.iter().any(|relation| !relation.is_owned)
        || connection
            .has_rows("SELECT 1 WHERE NOT has_database_privilege(current_database(), 'CREATE')")
            .await?
    {
        bail!(
            AccessDenied,
            "To publish the tables, the user must own them and have CREATE on the database. Otherwise have their \
             owner create a publication, and give its name as publication_name"
        );
    }
    Ok(tables)
}
