//! Streams a slot. The server sends whole transactions, in the order of their commits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use postgres_protocol::escape::escape_identifier;
use quayside_types::{Result, bail};

use super::catalog::{self, Definition};
use super::connection::Connection;
use super::evolution::{self, Description};
use super::slot;
use super::tuples::TupleDecoder;
use crate::chunk::ChunkBuilder;
use crate::cursor::Cursor;
use crate::errors::{ANSWER_TIMEOUT, another_server, cannot_follow, malformed, must_copy_again, within};
use crate::log::Reader;
use crate::options::Options;
use crate::position::lsn_text;
use crate::{Log, Position, SourceTable, Step, table};

/// 2000-01-01, which PostgreSQL counts from, in microseconds since 1970.
const EPOCH: i64 = 946_684_800_000_000;
/// How often the catalog is searched for changes that the log does not show, such as a dropped table.
const AUDIT_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn follow(
    options: &Arc<Options>,
    position: &Position,
    tables: Vec<SourceTable>,
) -> Result<Log> {
    let mut stream = Connection::open_for_replication(options).await?;
    let (system, end) = slot::identify(&mut stream).await?;
    let lsn = match position {
        Position::Postgres { system_identifier, lsn } if *system_identifier == system => *lsn,
        _ => return Err(another_server(options)),
    };
    slot::check(&mut stream, options, Some(lsn)).await?;
    if lsn > end {
        return Err(must_copy_again(format_args!("The log of {options} ends before the job's position")));
    }
    slot::evict_reader(&mut stream, options).await?;
    let command = format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names '{}')",
        escape_identifier(options.slot()),
        lsn_text(lsn),
        escape_identifier(options.publication()).replace('\'', "''")
    );
    stream.send_query(&command).await?;
    while within(ANSWER_TIMEOUT, stream.receive()).await?.0 != b'W' {}
    // Until the slot was ours, another reader could still move it.
    let mut catalog = Connection::open(options).await?;
    slot::check(&mut catalog, options, Some(lsn)).await?;
    let count = tables.len();
    let reader = SlotReader {
        options: options.clone(),
        stream,
        catalog,
        system_identifier: system,
        lsn,
        acknowledged: 0,
        transaction: None,
        decoders: HashMap::new(),
        tables,
        audited_at: Instant::now(),
    };
    Ok(Log::spawn(reader, count))
}

struct SlotReader {
    options: Arc<Options>,
    stream: Connection,
    catalog: Connection,
    system_identifier: String,
    /// Every transaction whose commit begins before this place has been read.
    lsn: u64,
    acknowledged: u64,
    transaction: Option<Transaction>,
    tables: Vec<SourceTable>,
    /// By oid, for each table that has been described. One that is chosen has its index and a decoder.
    decoders: HashMap<u32, Option<(usize, TupleDecoder)>>,
    audited_at: Instant,
}

#[derive(Clone, Copy)]
struct Transaction {
    id: u32,
    /// Whether it is from before the position that reading began at.
    is_skipped: bool,
}

impl Reader for SlotReader {
    async fn decode(&mut self, chunk: &mut ChunkBuilder) -> Result<bool> {
        let (tag, body) = loop {
            match self.stream.buffered()? {
                Some(message) => break message,
                None if self.is_audit_due(chunk) => Box::pin(self.audit(chunk)).await?,
                None if self.stream.fill().now_or_never().transpose()?.is_none() => return Ok(false),
                None => {}
            }
        };
        let mut body = Cursor(&body);
        match (tag, body.byte()) {
            (b'd', Ok(b'w')) => {
                body.take(16)?;
                let sent_at = time(&mut body)?;
                match body.byte()? {
                    b'R' => Box::pin(self.describe(Description::parse(body)?, chunk)).await?,
                    kind => self.apply(kind, body, sent_at, chunk)?,
                }
            }
            (b'd', Ok(b'k')) => {
                let sent = body.big_endian(8)?;
                if self.transaction.is_none() && sent >= self.lsn {
                    self.lsn = sent;
                    chunk.is_current = true;
                }
                time(&mut body)?;
                if body.byte()? != 0 {
                    self.report(self.acknowledged, false).await?;
                }
            }
            (b'd', _) => return Err(malformed("message")),
            (b'c' | b'C', _) => bail!(Io, "The source ended its log, as it does when it shuts down"),
            _ => {}
        }
        Ok(true)
    }

    async fn wait(&mut self) -> Result<()> {
        self.stream.fill().await
    }

    async fn report(&mut self, acknowledged: u64, wants_reply: bool) -> Result<()> {
        self.acknowledged = acknowledged;
        let now = chrono::Utc::now().timestamp_micros() - EPOCH;
        let mut status = vec![b'r'];
        // Written, flushed and applied. Only the second lets the server discard its log.
        for field in [self.lsn, acknowledged, acknowledged, now as u64] {
            status.extend(field.to_be_bytes());
        }
        status.push(wants_reply.into());
        self.stream.send_copy_data(&status).await
    }

    fn position(&self) -> Position {
        Position::Postgres { system_identifier: self.system_identifier.clone(), lsn: self.lsn }
    }
}

impl SlotReader {
    fn apply(&mut self, kind: u8, mut body: Cursor, sent_at: i64, chunk: &mut ChunkBuilder) -> Result<()> {
        match (kind, self.transaction) {
            (b'B', None) => {
                let is_skipped = body.big_endian(8)? < self.lsn;
                time(&mut body)?;
                self.transaction = Some(Transaction { id: body.big_endian(4)? as u32, is_skipped });
            }
            (b'C', Some(_)) => {
                body.take(9)?;
                let end = body.big_endian(8)?;
                chunk.commit(time(&mut body)?, sent_at);
                self.lsn = self.lsn.max(end);
                self.transaction = None;
            }
            // Origins and types say nothing about rows.
            (b'O' | b'Y', _) | (b'I' | b'U' | b'D' | b'T', Some(Transaction { is_skipped: true, .. })) => {}
            (b'I' | b'U' | b'D', Some(_)) => {
                let decoder = self.decoders.get_mut(&(body.big_endian(4)? as u32));
                if let Some((index, decoder)) = decoder.ok_or_else(|| malformed("row"))? {
                    chunk.write_rows(*index, self.tables[*index].columns.len(), |rows| {
                        decoder.decode(body.0, rows)
                    })?;
                }
            }
            (b'T', Some(_)) => {
                let count = body.big_endian(4)?;
                let _options = body.byte()?;
                for _ in 0..count {
                    if let Some(Some((index, _))) = self.decoders.get(&(body.big_endian(4)? as u32)) {
                        chunk.push(*index, Step::Truncate)?;
                    }
                }
            }
            _ => return Err(malformed("transaction")),
        }
        Ok(())
    }

    async fn describe(&mut self, logged: Description, chunk: &mut ChunkBuilder) -> Result<()> {
        let has_oid =
            |table: &SourceTable| Definition::of(table).is_ok_and(|stored| stored.oid == logged.oid);
        let has_name =
            |table: &SourceTable| table.name == logged.name && self.options.schema == logged.schema;
        let Some(index) = self.tables.iter().position(|table| has_oid(table) || has_name(table)) else {
            self.decoders.insert(logged.oid, None);
            return Ok(());
        };
        let table = &mut self.tables[index];
        if !has_oid(table) || !has_name(table) {
            return Err(cannot_follow(&table.name, "it was dropped or renamed"));
        }
        let transaction = self.transaction.ok_or_else(|| malformed("transaction"))?;
        await_visible(&mut self.catalog, transaction.id).await?;
        let live =
            catalog::relations(&mut self.catalog, &self.options, std::slice::from_ref(&table.name)).await?;
        let (changes, after) =
            evolution::evolve(&mut self.catalog, &self.options, table, &logged, &live[0]).await?;
        if after != *table {
            table.clone_from(&after);
            chunk.push(index, Step::Alter { changes, after })?;
        }
        self.decoders.insert(logged.oid, Some((index, TupleDecoder::new(table, self.options.zone)?)));
        Ok(())
    }

    /// A backlog is given some time first, since it is from before whatever the audit finds.
    fn is_audit_due(&self, chunk: &ChunkBuilder) -> bool {
        self.transaction.is_none()
            && self.audited_at.elapsed() > AUDIT_INTERVAL * if chunk.is_current { 1 } else { 12 }
    }

    async fn audit(&mut self, chunk: &mut ChunkBuilder) -> Result<()> {
        let names: Vec<_> = self.tables.iter().map(|table| table.name.clone()).collect();
        let relations = catalog::relations(&mut self.catalog, &self.options, &names).await?;
        if let Some(gap) = slot::publication_gap(&mut self.catalog, &self.options, &relations).await? {
            return Err(must_copy_again(gap));
        }
        for (index, (table, live)) in self.tables.iter_mut().zip(&relations).enumerate() {
            let definition =
                table::Definition::Postgres(evolution::verify(&mut self.catalog, table, live).await?);
            if definition != table.definition {
                table.definition = definition;
                chunk.push(index, Step::Alter { changes: Vec::new(), after: table.clone() })?;
                chunk.is_whole = true;
            }
        }
        self.audited_at = Instant::now();
        Ok(())
    }
}

/// A commit reaches the log a moment before other connections see what it did to the catalog.
async fn await_visible(catalog: &mut Connection, transaction: u32) -> Result<()> {
    let sql =
        format!("SELECT 1 FROM pg_locks WHERE transactionid = '{transaction}' AND mode = 'ExclusiveLock'");
    let wait = async {
        while catalog.has_rows(&sql).await? {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    within(ANSWER_TIMEOUT, wait).await
}

fn time(body: &mut Cursor) -> Result<i64> {
    Ok((body.big_endian(8)? as i64).saturating_add(EPOCH))
}
