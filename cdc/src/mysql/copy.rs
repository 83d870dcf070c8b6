//! Copies tables with SELECT, in ranges of the key's first column where that is an integer.

use std::collections::VecDeque;
use std::pin::pin;

use futures::FutureExt;
use mysql_async::Value;
use mysql_async::prelude::Queryable;
use quayside_types::Result;

use super::catalog::{Described, fields};
use super::connection::{Connection, failure, quoted};
use super::sql_name;
use super::types::SourceType;
use super::values::Format;
use crate::copy::{self, Batcher, CopyStream, MAX_PIECES, Piece};
use crate::errors::{WORK_TIMEOUT, malformed, within};
use crate::options::Options;
use crate::spelling::{self, Civil};

pub(super) async fn streams(
    mut connections: Vec<Connection>,
    options: &Options,
    tables: &[Described],
) -> Result<Vec<CopyStream>> {
    let Some(first) = connections.first_mut() else { return Ok(Vec::new()) };
    let mut pieces = VecDeque::new();
    let mut formats = Vec::<Vec<_>>::new();
    for (index, described) in tables.iter().enumerate() {
        let table = &described.table;
        let columns: Vec<_> = table.columns.iter().map(|column| quoted(&column.name)).collect();
        let select = format!("SELECT {} FROM {}", columns.join(", "), sql_name(options, &table.name));
        for range in copy::ranges(&quoted(&table.key[0]), &bounds(first, options, described).await?) {
            pieces.push_back(Piece { table: index, query: format!("{select}{range}") });
        }
        let copied = fields(table)?.iter().filter(|field| field.is_copied).zip(&described.charsets);
        formats
            .push(copied.map(|(field, charset)| Format::new(field, table, *charset, options.zone)).collect());
    }
    Ok(copy::streams(connections, pieces, |connection, batcher| read(connection, batcher, formats.clone())))
}

/// Evenly spaced values of the key's first column.
async fn bounds(
    connection: &mut Connection,
    options: &Options,
    described: &Described,
) -> Result<Vec<String>> {
    let table = &described.table;
    let count = i128::from(described.estimated_rows.div_ceil(options.split_size).min(MAX_PIECES));
    if count < 2
        || !table.columns.iter().any(|column| column.name == table.key[0] && column.column_type.is_integer())
    {
        return Ok(Vec::new());
    }
    let sql =
        format!("SELECT MIN({0}), MAX({0}) FROM {1}", quoted(&table.key[0]), sql_name(options, &table.name));
    let ends = connection.query_within(WORK_TIMEOUT, &sql).await?.concat();
    let ends: Vec<_> = ends
        .iter()
        .filter_map(|end| end.parse::<i128>().ok().filter(|end| end.unsigned_abs() >> 64 == 0))
        .collect();
    let [least, most] = ends[..] else { return Ok(Vec::new()) };
    let is_year = |field: &super::Field| field.name == table.key[0] && field.source_type == SourceType::Year;
    // MySQL would read a small number as a year of two digits.
    let count = if fields(table)?.iter().any(is_year) { 0 } else { count.min(most - least) };
    Ok((1..count).map(|piece| (least + (most - least) * piece / count).to_string()).collect())
}

async fn read(mut connection: Connection, mut batcher: Batcher, formats: Vec<Vec<Format>>) -> Result<()> {
    connection.query("SET character_set_results = NULL").await?;
    while let Some(piece) = batcher.next_piece().await? {
        let formats = &formats[piece.table];
        // A prepared statement gives floats with all their bits.
        let query = connection.driver()?.exec_iter(piece.query, ());
        let mut result = within(WORK_TIMEOUT, async { query.await.map_err(failure) }).await?;
        loop {
            let mut next = pin!(result.next().map(|row| row.map_err(failure)));
            // Most rows have arrived already, and need no timer.
            let row = match next.as_mut().now_or_never() {
                Some(row) => row?,
                None => within(WORK_TIMEOUT, next).await?,
            };
            let Some(row) = row else { break };
            for (index, (column, format)) in
                batcher.columns(formats.len()).iter_mut().zip(formats).enumerate()
            {
                match row.as_ref(index).ok_or_else(|| malformed("row"))? {
                    Value::NULL => column.push_null(),
                    value => column.push(|out| write(value, format, out))?,
                }
            }
            if batcher.is_full() {
                batcher.send().await?;
            }
        }
    }
    connection.query("COMMIT").await.map(drop)
}

fn write(value: &Value, format: &Format, out: &mut Vec<u8>) -> Result<()> {
    match *value {
        Value::NULL => {}
        Value::Int(number) => spelling::integer(number, out),
        Value::UInt(number) => spelling::integer(number, out),
        Value::Float(number) => spelling::float(number, out),
        Value::Double(number) => spelling::float(number, out),
        Value::Date(year, month, day, hour, minute, second, micros) => {
            let date = [year.into(), month.into(), day.into()];
            format.write_civil(Civil { date, time: [hour, minute, second].map(u32::from), micros }, out);
        }
        Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
            out.extend(is_negative.then_some(b'-'));
            let time = [days.saturating_mul(24).saturating_add(hours.into()), minutes.into(), seconds.into()];
            format.write_civil(Civil { time, micros, ..Civil::default() }, out);
        }
        Value::Bytes(ref bytes) if matches!(format.source_type, SourceType::Decimal { .. }) => {
            // ZEROFILL pads the copy's text, and not the log's.
            let zeros = bytes.windows(2).take_while(|pair| pair[0] == b'0' && pair[1] != b'.').count();
            out.extend_from_slice(&bytes[zeros..]);
        }
        Value::Bytes(ref bytes) => format.write_bytes(bytes, out)?,
    }
    Ok(())
}
