//! MySQL, through its binary log of rows.
//!
//! A brief lock keeps writers from the chosen tables while the end of the log is noted and each connection of the
//! copy starts its transaction. So all of them see the tables as they are at exactly that place.

mod alter;
mod catalog;
mod charset;
mod connection;
mod copy;
mod defaults;
mod gtid;
mod json;
mod log;
mod row_events;
mod statement;
mod table_map;
mod tokens;
mod types;
mod values;

use std::sync::Arc;

use futures::future::try_join_all;
use quayside_types::Result;

pub(crate) use self::catalog::Field;
use self::catalog::Server;
use self::connection::{Connection, quoted};
use self::gtid::GtidSet;
pub(crate) use self::log::follow;
use crate::options::{Offset, Options};
use crate::{BinlogPlace, Position, SourceTable, Start};

pub(crate) async fn tables(options: &Options) -> Result<Vec<SourceTable>> {
    let mut connection = Connection::open(options).await?;
    Server::load(&mut connection, options).await?.place(&mut connection, options).await?;
    // It needs the privilege that reading the log does.
    connection.query("SHOW BINLOG EVENTS LIMIT 1").await?;
    let names = options.choose(catalog::table_names(&mut connection, options).await?)?;
    let described = catalog::describe(&mut connection, options, &names).await?;
    Ok(described.into_iter().map(|described| described.table).collect())
}

pub(crate) async fn start(options: &Arc<Options>, names: &[String]) -> Result<Start> {
    let mut locker = Connection::open(options).await?;
    let server = Server::load(&mut locker, options).await?;
    catalog::describe(&mut locker, options, names).await?;
    let count = if options.offset == Offset::Initial { options.parallelism } else { 0 };
    let mut connections = try_join_all((0..count).map(|_| Connection::open(options))).await?;
    let sql_names: Vec<_> = names.iter().map(|name| sql_name(options, name)).collect();

    let locked = locker.query(&format!("LOCK TABLES {} READ", sql_names.join(" READ, "))).await;
    locked.map_err(|error| error.about("Locking the tables, which waits for their open transactions"))?;
    let end = server.place(&mut locker, options).await?;
    try_join_all(connections.iter_mut().map(|connection| begin(connection, &sql_names))).await?;
    let described = catalog::describe(&mut locker, options, names).await?;
    // It fails if the lock was lost with its connection.
    locker.query("UNLOCK TABLES").await?;

    let place = match &options.offset {
        Offset::Binlog(BinlogPlace::Gtids(gtids)) => BinlogPlace::Gtids(GtidSet::parse(gtids)?.to_string()),
        Offset::Binlog(place) => place.clone(),
        _ => end,
    };
    let position = Position::Mysql { server_uuid: server.get("server_uuid").to_owned(), place };
    let copy = copy::streams(connections, options, &described).await?;
    Ok(Start { position, tables: described.into_iter().map(|described| described.table).collect(), copy })
}

/// Starts a snapshot, and keeps the tables from being altered until it ends.
async fn begin(connection: &mut Connection, tables: &[String]) -> Result<()> {
    connection.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await?;
    for table in tables {
        connection.query(&format!("SELECT 1 FROM {table} LIMIT 0")).await?;
    }
    Ok(())
}

fn sql_name(options: &Options, table: &str) -> String {
    format!("{}.{}", quoted(&options.database), quoted(table))
}
