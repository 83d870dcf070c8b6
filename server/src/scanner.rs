//! The Thrift calls with which Flink and Spark read tablets. They come to the HTTP port, so whoever could ask for a
//! plan can also scan it. A scan belongs to no connection, since a connector retries a call on a new one.

mod columns;

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use quayside::{ErrorKind, Proof, Result};
use quayside_tvf::thrift::{Message, Value};
use quayside_types::{bail, error};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout};

use self::columns::Columns;
use crate::connection::{Backend, Connection};
use crate::socket::{Io, PATIENCE};

/// A call holds a query and some tablet ids.
const MAX_CALL_BYTES: usize = 4 << 20;
const DEFAULT_BATCH_ROWS: i64 = 1024;
/// A connector that is held back by its job asks for nothing meanwhile.
const DEFAULT_IDLE_MINUTES: i64 = 60;

/// The open scans, by their secret ids.
#[derive(Default)]
pub(crate) struct Scans(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Scan>>>>);

/// A number of rows, as an Arrow stream.
type Batch = (i64, Bytes);

struct Scan {
    batches: BoxStream<'static, Result<Batch>>,
    /// The rows before the latest answer.
    offset: i64,
    /// It is given again to a call that repeats its offset. `Ok(None)` is the end.
    latest: Option<Result<Option<Batch>>>,
    used_at: Instant,
    _connection: Connection,
}

impl Scan {
    async fn next(&mut self, offset: i64) -> Result<Option<Batch>> {
        self.used_at = Instant::now();
        let expected = match &self.latest {
            None => 0,
            Some(Ok(Some((rows, _)))) if offset != self.offset => self.offset + rows,
            Some(latest) => return latest.clone(),
        };
        if offset != expected {
            bail!(Invalid, "the scan is at row {expected}, not at {offset}");
        }
        let answer = self.batches.try_next().await;
        (self.offset, self.used_at) = (offset, Instant::now());
        self.latest.insert(answer).clone()
    }
}

struct Caller {
    backend: Backend,
    address: SocketAddr,
    is_secure: bool,
}

impl Caller {
    /// The fields of the result that follow its status.
    async fn call(&self, method: &str, parameters: &Value) -> Result<Vec<(i16, Value)>> {
        self.backend.check_transport(self.is_secure)?;
        let id = parameters.field(1).and_then(Value::text).unwrap_or_default();
        match method {
            "open_scanner" => self.open(parameters).await,
            "get_next" => {
                let scan = self.backend.scans.0.lock().get(id).cloned();
                let scan = scan.ok_or_else(|| {
                    error!(Invalid, "there is no such scan: it was closed, killed or idle for too long")
                })?;
                let offset = parameters.field(2).and_then(Value::integer).unwrap_or(0);
                // Connectors take no rows from the answer that ends a scan.
                Ok(match scan.lock().await.next(offset).await? {
                    Some((_, rows)) => vec![(2, Value::Bool(false)), (3, Value::Binary(rows))],
                    None => vec![(2, Value::Bool(true))],
                })
            }
            "close_scanner" => {
                self.backend.scans.0.lock().remove(id);
                Ok(Vec::new())
            }
            _ => bail!(Unsupported, "the Thrift calls here are open_scanner, get_next and close_scanner"),
        }
    }

    async fn open(&self, parameters: &Value) -> Result<Vec<(i16, Value)>> {
        let text = |field| parameters.field(field).and_then(Value::text).unwrap_or_default();
        let number = |field| parameters.field(field).and_then(Value::integer).filter(|number| *number > 0);
        let engine = &self.backend.engine;
        let user = engine.authenticate(text(9), self.address.ip(), Proof::Password(text(10).as_bytes()))?;
        let connection =
            Connection::new(&self.backend, engine.connect(&user, engine.new_connection_id(), self.address)?);
        let tablets = parameters
            .field(4)
            .and_then(Value::items)
            .and_then(|ids| ids.iter().map(Value::integer).collect::<Option<Vec<_>>>());
        let tablets = tablets.ok_or_else(|| error!(Invalid, "open_scanner needs tablet_ids"))?;
        let (session, token) = (Arc::clone(&connection.session), text(5).to_owned());
        let scan = async move { session.lock().await.scan_tablets(&token, &tablets).await };
        let rows = self.backend.run_as(true, scan).await?;

        let (columns, most_rows) =
            (Columns::new(&rows.headings), number(6).unwrap_or(DEFAULT_BATCH_ROWS) as usize);
        let described = columns.describe();
        let batches = self.backend.encode(rows, move |batch| columns.encode(batch, most_rows));
        let batches = batches.map_ok(|batches| stream::iter(batches).map(Ok)).try_flatten().boxed();
        let (id, process) = (format!("{:032x}", rand::random::<u128>()), Arc::clone(&connection.process));
        let scan =
            Scan { batches, offset: 0, latest: None, used_at: Instant::now(), _connection: connection };
        let scan = Arc::new(tokio::sync::Mutex::new(scan));
        let (scans, open, key) = (Arc::clone(&self.backend.scans), Arc::downgrade(&scan), id.clone());
        scans.0.lock().insert(id.clone(), scan);
        let idle = Duration::from_secs(60 * number(11).unwrap_or(DEFAULT_IDLE_MINUTES).min(24 * 60) as u64);
        tokio::spawn(async move {
            let is_in_use = |scan: Arc<tokio::sync::Mutex<Scan>>| {
                scan.try_lock().map_or(true, |scan| scan.used_at.elapsed() < idle)
            };
            while timeout(PATIENCE, process.killed()).await.is_err() && open.upgrade().is_some_and(is_in_use)
            {
            }
            scans.0.lock().remove(&key);
        });
        Ok(vec![(2, id.as_str().into()), (3, described)])
    }
}

/// Doris's `TStatus`.
fn status<T>(outcome: &Result<T>) -> Value {
    let Err(error) = outcome else { return Value::Struct(vec![(1, Value::I32(0))]) };
    let code = match error.kind() {
        ErrorKind::Cancelled => 1,
        ErrorKind::Timeout => 8,
        _ => 6,
    };
    Value::Struct(vec![(1, Value::I32(code)), (2, Value::List(vec![error.to_string().as_str().into()]))])
}

pub(crate) async fn serve(
    mut socket: BufReader<Box<dyn Io>>,
    is_secure: bool,
    address: SocketAddr,
    backend: Backend,
) -> io::Result<()> {
    let (stopping, caller) = (backend.stopping.clone(), Caller { backend, address, is_secure });
    // A stranger's connection is not kept for long.
    let mut patience = PATIENCE;
    while let Some(Ok(Ok(call))) =
        stopping.run_until_cancelled(timeout(patience, Message::read(&mut socket, MAX_CALL_BYTES))).await
    {
        let nothing = Value::Struct(Vec::new());
        let outcome = caller.call(&call.method, call.body.field(1).unwrap_or(&nothing)).await;
        if outcome.is_ok() && call.method != "close_scanner" {
            patience = Duration::MAX;
        }
        let result = [(1, status(&outcome))].into_iter().chain(outcome.unwrap_or_default()).collect();
        let reply =
            Message { kind: Message::REPLY, body: Value::Struct(vec![(0, Value::Struct(result))]), ..call };
        socket.write_all(&reply.to_bytes()).await?;
        socket.flush().await?;
    }
    Ok(())
}
