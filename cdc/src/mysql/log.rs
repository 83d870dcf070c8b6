//! Streams the binary log. A transaction begins with a GTID event, even when GTIDs are off, and is either one
//! statement of DDL or all from BEGIN to a commit.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use mysql_async::binlog::EventType;
use mysql_async::binlog::events::{Event, EventData};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use quayside_types::calendar::SECOND;
use quayside_types::{Result, Zone, error};

use super::catalog::Server;
use super::charset::Collations;
use super::connection::{Connection, failure, literal};
use super::gtid::{GtidSet, Origin};
use super::row_events::{Operation, RowDecoder};
use super::statement::{Chosen, Statement};
use crate::chunk::ChunkBuilder;
use crate::cursor::Cursor;
use crate::errors::{ANSWER_TIMEOUT, another_server, cannot_follow, malformed, must_copy_again, within};
use crate::log::Reader;
use crate::options::Options;
use crate::{BinlogPlace, Log, Position, SourceTable, Step};

/// Asks for a heartbeat each second. The name has changed between versions.
const HEARTBEAT: &str = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000";
/// The flag of an event that a reader may skip if it does not know its type.
const IGNORABLE: u16 = 0x80;
const HEARTBEAT_V2: u8 = 41;

pub(crate) async fn follow(
    options: &Arc<Options>,
    position: &Position,
    tables: Vec<SourceTable>,
) -> Result<Log> {
    let mut connection = Connection::open(options).await?;
    let server = Server::load(&mut connection, options).await?;
    let (server_uuid, place) = match position {
        Position::Mysql { server_uuid, place } if server_uuid == server.get("server_uuid") => {
            (server_uuid.clone(), place)
        }
        _ => return Err(another_server(options)),
    };
    let end = server.place(&mut connection, options).await?;
    let collations = Collations::load(&mut connection).await?;
    connection.query(HEARTBEAT).await?;
    let request = BinlogStreamRequest::new(options.server_id);
    let (request, progress) = match place {
        BinlogPlace::Gtids(gtids) => {
            let sql = format!(
                "SELECT GTID_SUBSET({0}, @@gtid_executed) AND GTID_SUBSET(@@gtid_purged, {0})",
                literal(gtids)
            );
            if !matches!(end, BinlogPlace::Gtids(_)) || connection.query(&sql).await?.concat() != ["1"] {
                let cause = "it was purged or reset, or gtid_mode is off";
                return Err(must_copy_again(format_args!(
                    "The log of {options} lacks the job's position: {cause}"
                )));
            }
            let set = GtidSet::parse(gtids)?;
            (request.with_gtid().with_gtid_set(set.sids()?), Progress::Gtids(set))
        }
        BinlogPlace::File { name, offset } => {
            let progress = Progress::File { name: name.clone(), offset: *offset };
            (request.with_filename(name.as_bytes()).with_pos(*offset), progress)
        }
    };
    let stream = connection.into_driver()?.get_binlog_stream(request);
    let count = tables.len();
    let reader = BinlogReader {
        stream: within(ANSWER_TIMEOUT, async { stream.await.map_err(failure) }).await?,
        arrived: None,
        options: options.clone(),
        collations,
        ignores_case: server.get("lower_case_table_names") != "0",
        // Any other is an abbreviation, which may stand for several zones.
        system_zone: (server.get("system_time_zone") == "UTC").then_some(Zone::UTC),
        server_uuid,
        progress,
        has_format: false,
        transaction: None,
        mapped: Vec::new(),
        decoders: tables.iter().map(|_| None).collect(),
        tables,
    };
    Ok(Log::spawn(reader, count))
}

enum Progress {
    Gtids(GtidSet),
    File { name: String, offset: u64 },
}

struct BinlogReader {
    stream: BinlogStream,
    /// An event that ended a wait.
    arrived: Option<Event>,
    options: Arc<Options>,
    collations: Collations,
    ignores_case: bool,
    system_zone: Option<Zone>,
    server_uuid: String,
    progress: Progress,
    /// Whether the event that says how the others are framed has come.
    has_format: bool,
    transaction: Option<Transaction>,
    /// The ids of the transaction's tables, each with its index if it is chosen.
    mapped: Vec<(u64, Option<usize>)>,
    tables: Vec<SourceTable>,
    decoders: Vec<Option<RowDecoder>>,
}

struct Transaction {
    gtid: Option<(Origin, u64)>,
    committed_at: i64,
    /// Where its last event so far ends. Offsets have 32 bits, so they may wrap in a huge transaction.
    end: u64,
    has_begun: bool,
    is_xa: bool,
    /// A chosen table that it has changed.
    changed: Option<usize>,
}

impl Reader for BinlogReader {
    async fn decode(&mut self, chunk: &mut ChunkBuilder) -> Result<bool> {
        if self.arrived.is_none() {
            self.wait().now_or_never().transpose()?;
        }
        let Some(event) = self.arrived.take() else { return Ok(false) };
        self.apply(&event, chunk)?;
        Ok(true)
    }

    async fn wait(&mut self) -> Result<()> {
        let event = self.stream.next().await.ok_or_else(|| error!(Io, "The source ended its log"))?;
        self.arrived = Some(event.map_err(failure)?);
        Ok(())
    }

    /// MySQL expects nothing of its readers.
    async fn report(&mut self, _: u64, _: bool) -> Result<()> {
        Ok(())
    }

    fn position(&self) -> Position {
        let place = match &self.progress {
            Progress::Gtids(set) => BinlogPlace::Gtids(set.to_string()),
            Progress::File { name, offset } => BinlogPlace::File { name: name.clone(), offset: *offset },
        };
        Position::Mysql { server_uuid: self.server_uuid.clone(), place }
    }
}

impl BinlogReader {
    fn apply(&mut self, event: &Event, chunk: &mut ChunkBuilder) -> Result<()> {
        use EventType::*;
        let header = event.header();
        let mut body = Cursor(event.data());
        let kind = match header.event_type() {
            Ok(kind) => kind,
            Err(_) if header.event_type_raw() == HEARTBEAT_V2 => HEARTBEAT_EVENT,
            Err(_) if header.flags_raw() & IGNORABLE != 0 => return Ok(()),
            Err(_) => {
                return Err(must_copy_again(format_args!(
                    "The log has an event of the unknown type {}",
                    header.event_type_raw()
                )));
            }
        };
        // The events within a compressed transaction have no offsets.
        if let Some(transaction) =
            self.transaction.as_mut().filter(|_| header.log_pos() != 0 && kind != HEARTBEAT_EVENT)
        {
            transaction.end += u64::from(header.log_pos().wrapping_sub(transaction.end as u32));
        }
        match kind {
            HEARTBEAT_EVENT => chunk.is_current = true,
            FORMAT_DESCRIPTION_EVENT => self.has_format = true,
            // The first one only repeats the request.
            ROTATE_EVENT if self.has_format => {
                if let Progress::File { name, offset } = &mut self.progress {
                    *offset = body.little_endian(8)?;
                    *name = String::from_utf8_lossy(body.0).into_owned();
                    chunk.is_whole = self.transaction.is_none();
                }
            }
            GTID_EVENT | GTID_TAGGED_LOG_EVENT | ANONYMOUS_GTID_EVENT => self.begin(event)?,
            QUERY_EVENT | EXECUTE_LOAD_QUERY_EVENT => self.statement(event, kind, chunk)?,
            TABLE_MAP_EVENT => self.map(body)?,
            WRITE_ROWS_EVENT | WRITE_ROWS_EVENT_V1 => self.rows(kind, Operation::Insert, body, chunk)?,
            UPDATE_ROWS_EVENT | UPDATE_ROWS_EVENT_V1 | PARTIAL_UPDATE_ROWS_EVENT => {
                self.rows(kind, Operation::Update, body, chunk)?;
            }
            DELETE_ROWS_EVENT | DELETE_ROWS_EVENT_V1 => self.rows(kind, Operation::Delete, body, chunk)?,
            XID_EVENT | XA_PREPARE_LOG_EVENT => self.commit(chunk)?,
            INCIDENT_EVENT => {
                return Err(must_copy_again("The source says that changes are missing from its log"));
            }
            _ => {}
        }
        Ok(())
    }

    fn begin(&mut self, event: &Event) -> Result<()> {
        let (gtid, is_named) = match event.read_data() {
            Ok(Some(EventData::GtidEvent(gtid))) => (gtid, true),
            Ok(Some(EventData::AnonymousGtidEvent(anonymous))) => (anonymous.0, false),
            _ => return Err(malformed("GTID")),
        };
        if self.transaction.is_some() {
            return Err(must_copy_again("A transaction in the source's log has no end"));
        }
        let origin = (gtid.sid(), gtid.tag().map(ToString::to_string).unwrap_or_default());
        let committed_at = match gtid.immediate_commit_timestamp() {
            0 => i64::from(event.header().timestamp()) * SECOND,
            micros => micros as i64,
        };
        self.transaction = Some(Transaction {
            gtid: is_named.then_some((origin, gtid.gno())),
            committed_at,
            end: event.header().log_pos().into(),
            has_begun: false,
            is_xa: false,
            changed: None,
        });
        Ok(())
    }

    fn commit(&mut self, chunk: &mut ChunkBuilder) -> Result<()> {
        let transaction = self.transaction.take().ok_or_else(outside_transaction)?;
        self.mapped.clear();
        match (&mut self.progress, transaction.gtid) {
            (Progress::Gtids(set), Some((origin, number))) => set.insert(origin, number, number),
            (Progress::Gtids(_), None) => {
                return Err(must_copy_again("The log has a transaction without a GTID"));
            }
            // No request can name so large an offset. The file is full, so the end comes with the next one's name.
            (Progress::File { .. }, _) if transaction.end > u32::MAX.into() => return Ok(()),
            (Progress::File { offset, .. }, _) => *offset = transaction.end,
        }
        chunk.commit(transaction.committed_at, chrono::Utc::now().timestamp_micros());
        Ok(())
    }

    fn chosen(&self) -> Chosen<'_> {
        Chosen {
            options: &self.options,
            tables: &self.tables,
            ignores_case: self.ignores_case,
            system_zone: self.system_zone,
        }
    }

    fn statement(&mut self, event: &Event, kind: EventType, chunk: &mut ChunkBuilder) -> Result<()> {
        // LOAD DATA has more fields, about its file, before the settings.
        let extra = if kind == EventType::QUERY_EVENT { 0 } else { 13 };
        let statement = Statement::parse(Cursor(event.data()), extra, event.header().timestamp())?;
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let text = statement.text;
        if text == b"BEGIN" || text.starts_with(b"XA START") {
            transaction.has_begun = true;
            transaction.is_xa = text != b"BEGIN";
            return Ok(());
        }
        // A rollback is logged only if a table without transactions was written too.
        if let Some(index) = transaction.changed.filter(|_| text.starts_with(b"ROLLBACK")) {
            return Err(cannot_follow(
                &self.tables[index].name,
                "the log has changes to it that may have been rolled back",
            ));
        }
        // CREATE TABLE ... SELECT logs its rows after the statement.
        transaction.has_begun |= text.starts_with(b"CREATE TABLE") && text.ends_with(b" START TRANSACTION");
        let is_last = !transaction.has_begun || text == b"COMMIT" || text == b"ROLLBACK";
        if let Some((index, step)) = statement.effect(&self.chosen(), &self.collations)? {
            if let Step::Alter { after, .. } = &step {
                self.tables[index].clone_from(after);
                self.decoders[index] = None;
            }
            chunk.push(index, step)?;
        }
        if is_last { self.commit(chunk) } else { Ok(()) }
    }

    fn map(&mut self, mut body: Cursor) -> Result<()> {
        let id = body.little_endian(6)?;
        let _flags = body.take(2)?;
        let database = body.counted(1)?;
        body.byte()?;
        let name = body.counted(1)?;
        body.byte()?;
        let index = self.chosen().find(database, name);
        if let Some(index) = index
            && self.decoders[index].as_ref().is_none_or(|decoder| decoder.table_map != body.0)
        {
            self.decoders[index] =
                Some(RowDecoder::new(&self.tables[index], body.0, &self.collations, self.options.zone)?);
        }
        self.mapped.retain(|(other, _)| *other != id);
        self.mapped.push((id, index));
        Ok(())
    }

    fn rows(
        &mut self,
        kind: EventType,
        operation: Operation,
        mut body: Cursor,
        chunk: &mut ChunkBuilder,
    ) -> Result<()> {
        let transaction = self.transaction.as_mut().ok_or_else(outside_transaction)?;
        let id = body.little_endian(6)?;
        let (_, index) =
            self.mapped.iter().rfind(|(other, _)| *other == id).ok_or_else(|| malformed("row"))?;
        let Some(index) = *index else { return Ok(()) };
        let table = &self.tables[index];
        if transaction.is_xa {
            return Err(cannot_follow(
                &table.name,
                "an XA transaction wrote to it, which is logged before it is decided",
            ));
        }
        if kind == EventType::PARTIAL_UPDATE_ROWS_EVENT {
            return Err(cannot_follow(
                &table.name,
                "a session wrote to it with binlog_row_value_options = PARTIAL_JSON",
            ));
        }
        transaction.changed = Some(index);
        let _flags = body.take(2)?;
        if kind as u8 >= EventType::WRITE_ROWS_EVENT as u8 {
            let extra = body.little_endian(2)? as usize;
            body.take(extra.saturating_sub(2))?;
        }
        let decoder = self.decoders[index].as_mut().ok_or_else(|| malformed("row"))?;
        chunk.write_rows(index, table.columns.len(), |rows| decoder.decode(operation, body.0, rows))
    }
}

fn outside_transaction() -> quayside_types::Error {
    must_copy_again("The job's position in the log is not between two transactions")
}
