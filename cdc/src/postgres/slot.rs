//! The replication slot, which keeps the log, and the publication, which says what the log shows.

use postgres_protocol::escape::{escape_identifier, escape_literal};
use quayside_types::{Result, bail};
use serde::Deserialize;

use super::catalog::Relation;
use super::connection::Connection;
use crate::errors::{WORK_TIMEOUT, malformed, must_copy_again};
use crate::options::Options;
use crate::position::{lsn_text, parse_lsn};

/// The database as of a place in the log. It can be imported until its connection runs another command.
pub(super) struct Snapshot {
    pub lsn: u64,
    pub name: String,
}

/// The server's system identifier, and the end of its log.
pub(super) async fn identify(replication: &mut Connection) -> Result<(String, u64)> {
    match &replication.query("IDENTIFY_SYSTEM").await?.concat()[..] {
        [system, _, end, ..] => Ok((system.clone(), parse_lsn(end).ok_or_else(|| malformed("position"))?)),
        _ => Err(malformed("identity")),
    }
}

/// Makes the job's slot. A user's slot has no snapshot to give, so a temporary one gives it instead. The user's is
/// older, and so it has all that comes after.
pub(super) async fn create(replication: &mut Connection, options: &Options) -> Result<Snapshot> {
    let slot = if options.slot_name.is_some() {
        format!(
            "quayside_snapshot_{} TEMPORARY",
            replication.query("SELECT pg_backend_pid()").await?.concat().concat()
        )
    } else {
        escape_identifier(&options.own_name)
    };
    let command = format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT");
    let rows = replication.query_within(WORK_TIMEOUT, &command).await;
    match &rows.map_err(|error| error.about("Making a slot, which waits for open transactions"))?.concat()[..]
    {
        [_, lsn, name, ..] => {
            Ok(Snapshot { lsn: parse_lsn(lsn).ok_or_else(|| malformed("position"))?, name: name.clone() })
        }
        _ => Err(malformed("slot")),
    }
}

/// Ends the session of a reader that still holds the job's own slot, as a frozen or cut-off coordinator does.
pub(super) async fn evict_reader(connection: &mut Connection, options: &Options) -> Result<()> {
    if options.slot_name.is_some() {
        return Ok(());
    }
    let sql = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
        WHERE slot_name = {} AND usename = current_user",
        escape_literal(&options.own_name)
    );
    connection.query(&sql).await.map(drop)
}

/// Drops the slot and the publication, unless they are the user's.
pub(super) async fn drop_own(replication: &mut Connection, options: &Options) -> Result<()> {
    let name = escape_identifier(&options.own_name);
    let is_users = |named: &Option<String>| named.as_ref() == Some(&options.own_name);
    let exists =
        format!("SELECT 1 FROM pg_replication_slots WHERE slot_name = {}", escape_literal(&options.own_name));
    if !is_users(&options.slot_name) && replication.has_rows(&exists).await? {
        // The server may not have noticed yet that the slot's last reader has gone.
        replication.query(&format!("DROP_REPLICATION_SLOT {name} WAIT")).await?;
    }
    if !is_users(&options.publication_name) {
        replication.query(&format!("DROP PUBLICATION IF EXISTS {name}")).await?;
    }
    Ok(())
}

pub(super) async fn publish(
    connection: &mut Connection,
    options: &Options,
    relations: &[Relation],
) -> Result<()> {
    let tables: Vec<_> = relations.iter().map(Relation::sql_name).collect();
    let sql = format!(
        "CREATE PUBLICATION {} FOR TABLE {} WITH (publish_via_partition_root = true)",
        escape_identifier(&options.own_name),
        tables.join(", ")
    );
    connection.query(&sql).await.map(drop)
}

/// Checks that the slot is there, and still has the log after `lsn`.
pub(super) async fn check(connection: &mut Connection, options: &Options, lsn: Option<u64>) -> Result<()> {
    #[derive(Deserialize)]
    struct Slot {
        is_usable: Option<bool>,
        wal_status: Option<String>,
        confirmed_flush_lsn: Option<String>,
    }
    let name = options.slot();
    let sql = format!(
        "SELECT plugin = 'pgoutput' AND database = current_database() AS is_usable, wal_status, confirmed_flush_lsn
        FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(name)
    );
    let problem = match connection.query_as::<Slot>(&sql).await?.pop() {
        None => "does not exist".to_owned(),
        Some(slot) if slot.is_usable != Some(true) => "is not a pgoutput slot of this database".to_owned(),
        Some(slot) if slot.wal_status.as_deref() == Some("lost") => {
            "has lost the log that it was keeping".to_owned()
        }
        Some(slot) => match slot.confirmed_flush_lsn.as_deref().and_then(parse_lsn).zip(lsn) {
            Some((confirmed, lsn)) if confirmed > lsn => {
                format!(
                    "has been confirmed up to {}, past the job's position {}",
                    lsn_text(confirmed),
                    lsn_text(lsn)
                )
            }
            _ => return Ok(()),
        },
    };
    if lsn.is_none() {
        bail!(Invalid, "Replication slot '{name}' {problem}. Create it anew, or leave out slot_name");
    }
    Err(must_copy_again(format_args!("Replication slot '{name}' {problem}")))
}

/// What keeps the publication from showing every change to these tables, if anything does.
pub(super) async fn publication_gap(
    connection: &mut Connection,
    options: &Options,
    relations: &[Relation],
) -> Result<Option<String>> {
    let name = options.publication();
    // PostgreSQL 14 has no columns for filters, so they are looked up by name in the row.
    let sql = format!(
        "SELECT t.tablename FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
        WHERE pubname = {} AND t.schemaname = {} AND pubinsert AND pubupdate AND pubdelete AND pubtruncate
            AND NOT EXISTS (
                SELECT FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid
                    JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE r.prpubid = p.oid AND c.relname = t.tablename AND n.nspname = t.schemaname
                    AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)",
        escape_literal(name),
        escape_literal(&options.schema)
    );
    let covered = connection.query(&sql).await?.concat();
    Ok(relations.iter().find(|relation| !covered.contains(&relation.name)).map(|relation| {
        let root = if relation.is_partitioned { ", and with publish_via_partition_root" } else { "" };
        format!(
            "Publication '{name}' must publish table '{}' with all four operations, no row filter and no column list{root}",
            relation.name
        )
    }))
}
