//! Copies tables with COPY TO, in ranges of pages.

use std::collections::VecDeque;

use postgres_protocol::escape::escape_identifier;
use quayside_types::{Result, Zone};
use serde::Deserialize;

use super::catalog::{Definition, Relation};
use super::connection::Connection;
use super::types::Format;
use crate::SourceTable;
use crate::copy::{self, Batcher, CopyStream, MAX_PIECES, Piece};
use crate::errors::{WORK_TIMEOUT, malformed, within};
use crate::options::Options;
use crate::rows::Column;

pub(super) async fn streams(
    mut connections: Vec<Connection>,
    options: &Options,
    relations: &[Relation],
    tables: &[SourceTable],
) -> Result<Vec<CopyStream>> {
    let mut pieces = VecDeque::new();
    let mut formats = Vec::<Vec<_>>::new();
    for (index, (relation, table)) in relations.iter().zip(tables).enumerate() {
        let columns: Vec<_> = table.columns.iter().map(|column| escape_identifier(&column.name)).collect();
        let select = format!("SELECT {} FROM {}", columns.join(", "), relation.sql_name());
        for range in copy::ranges("ctid", &bounds(&mut connections[0], relation, options.split_size).await?) {
            pieces.push_back(Piece { table: index, query: format!("COPY ({select}{range}) TO STDOUT") });
        }
        formats.push(Definition::of(table)?.fields.iter().filter_map(|field| field.format.clone()).collect());
    }
    Ok(copy::streams(connections, pieces, |connection, batcher| {
        read(connection, batcher, formats.clone(), options.zone)
    }))
}

/// The row addresses that cut a table into pieces of about `split_size` rows. A piece spans all partitions.
async fn bounds(connection: &mut Connection, relation: &Relation, split_size: u64) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Size {
        pages: u64,
        rows: u64,
    }
    let leaves: Vec<_> = relation.leaves.iter().map(|leaf| leaf.oid.to_string()).collect();
    // A table that was never analysed is taken to have 50 rows in a page.
    let sql = format!(
        "SELECT pages, (pages * CASE WHEN reltuples > 0 AND relpages > 0 THEN reltuples / relpages ELSE 50 END)::int8 AS rows
        FROM pg_class, LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int AS pages) size
        WHERE oid = ANY ('{{{}}}')",
        leaves.join(",")
    );
    let sizes: Vec<Size> = connection.query_as(&sql).await?;
    let pages = sizes.iter().map(|size| size.pages).max().unwrap_or(0);
    let rows = sizes.iter().fold(0, |sum, size| size.rows.saturating_add(sum));
    let count = rows.div_ceil(split_size).min(pages).min(MAX_PIECES);
    Ok((1..count).map(|piece| format!("'({},0)'", pages.saturating_mul(piece) / count)).collect())
}

async fn read(
    mut connection: Connection,
    mut batcher: Batcher,
    formats: Vec<Vec<Format>>,
    zone: Zone,
) -> Result<()> {
    let mut unescaped = Vec::new();
    while let Some(piece) = batcher.next_piece().await? {
        let formats = &formats[piece.table];
        connection.send_query(&piece.query).await?;
        loop {
            match connection.buffered()? {
                // Each message is one row.
                Some((b'd', line)) => {
                    write_row(&line, formats, zone, batcher.columns(formats.len()), &mut unescaped)?
                }
                Some((b'Z', _)) => break,
                Some(_) => {}
                None if batcher.is_full() => batcher.send().await?,
                None => within(WORK_TIMEOUT, connection.fill()).await?,
            }
        }
    }
    Ok(())
}

fn write_row(
    line: &[u8],
    formats: &[Format],
    zone: Zone,
    columns: &mut [Column],
    unescaped: &mut Vec<u8>,
) -> Result<()> {
    let line = line.strip_suffix(b"\n").ok_or_else(|| malformed("row"))?;
    let has_escapes = memchr::memchr(b'\\', line).is_some();
    let mut ends = memchr::memchr_iter(b'\t', line).chain([line.len()]);
    let mut start = 0;
    for (column, format) in columns.iter_mut().zip(formats) {
        let end = ends.next().ok_or_else(|| malformed("row"))?;
        let mut cell = &line[start..end];
        start = end + 1;
        if has_escapes {
            if cell == b"\\N" {
                column.push_null();
                continue;
            }
            cell = unescape(cell, unescaped);
        }
        column.push(|out| format.write(cell, zone, out))?;
    }
    ends.next().map_or(Ok(()), |_| Err(malformed("row")))
}

fn unescape<'a>(mut cell: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    buffer.clear();
    while let Some(at) = memchr::memchr(b'\\', cell)
        && let Some(&letter) = cell.get(at + 1)
    {
        buffer.extend_from_slice(&cell[..at]);
        buffer.push(match letter {
            b'b' => 8,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 11,
            b'f' => 12,
            b'r' => b'\r',
            itself => itself,
        });
        cell = &cell[at + 2..];
    }
    if buffer.is_empty() {
        return cell;
    }
    buffer.extend_from_slice(cell);
    buffer
}
