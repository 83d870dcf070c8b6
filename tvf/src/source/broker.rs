//! Storage that has no client here, read through one of Doris's broker processes over their Thrift service.
//!
//! Each step of a read opens the file anew, on whichever broker answers, so no state on a broker has to outlive it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use quayside_types::properties::{hide_secrets, redact_value};
use quayside_types::{Properties, Result, bail, error};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::target::{Draft, Writable};
use super::{Access, Entry, Source, changed, collect_entry, require_usage, scheme, split_folder};
use crate::ByteStream;
use crate::pattern::Pattern;
use crate::thrift::{Message, Value};

/// JuiceFS, CHDFS, GooseFS and Baidu's AFS.
const SCHEMES: [&str; 4] = ["jfs", "ofs", "gfs", "afs"];
const STEP_BYTES: u64 = 16 << 20;
const MAX_REPLY_BYTES: usize = 512 << 20;
const PING_PATIENCE: Duration = Duration::from_secs(5);
const CALL_PATIENCE: Duration = Duration::from_secs(300);

const END_OF_FILE: i64 = 301;
const NOT_AUTHORIZED: i64 = 401;
const FILE_NOT_FOUND: i64 = 501;
const STORAGE_ERROR: i64 = 502;

pub fn needs_broker(uri: &str) -> bool {
    SCHEMES.contains(&scheme(uri).as_str())
}

#[derive(Clone)]
struct Brokers {
    /// Each process's host and port.
    addresses: Arc<[(String, u16)]>,
    /// The scheme and the volume.
    prefix: String,
    properties: Arc<Properties>,
    client_id: String,
}

/// Every property goes to the broker, which alone knows them.
pub(super) fn open(
    addresses: Vec<(String, u16)>,
    uri: &str,
    properties: Properties,
    access: &Access,
) -> Result<(Arc<dyn Source>, String)> {
    require_usage(access.hdfs, "hdfs")?;
    if properties.iter().any(|(key, _)| key.ends_with("keytab")) {
        access.require_administrator("a keytab on the broker's machine")?;
    }
    let volume = uri.find("://").map_or(0, |at| at + "://".len());
    let Some((prefix, path)) = uri[volume..].find('/').map(|slash| uri.split_at(volume + slash)) else {
        bail!(Invalid, "the path needs a slash after its volume")
    };
    let client_id = format!("quayside-{:016x}", rand::random::<u64>());
    let brokers = Brokers {
        addresses: addresses.into(),
        prefix: prefix.to_owned(),
        properties: Arc::new(properties),
        client_id,
    };
    Ok((Arc::new(brokers), path.to_owned()))
}

struct Connection<'a> {
    socket: BufReader<TcpStream>,
    brokers: &'a Brokers,
}

impl Connection<'_> {
    /// `fields` are those of the request after its version. `None` if the file, or that part of it, is not there.
    async fn call(&mut self, method: &str, fields: Vec<Value>) -> Result<Option<Value>> {
        let request = Value::Struct((1..).zip([Value::I32(1)].into_iter().chain(fields)).collect());
        let call = Message {
            kind: Message::CALL,
            method: method.to_owned(),
            sequence: 1,
            body: Value::Struct(vec![(1, request)]),
        };
        let exchange = async {
            self.socket.write_all(&call.to_bytes()).await?;
            Message::read(&mut self.socket, MAX_REPLY_BYTES).await
        };
        let reply = timeout(CALL_PATIENCE, exchange)
            .await
            .map_err(|_| error!(Io, "the broker does not answer"))??;
        let result = reply.body.field(0).filter(|_| reply.kind == Message::REPLY);
        let result = result.ok_or_else(|| error!(Io, "the broker has failed at {method}; see its log"))?;
        // Some results are a status, and the others start with one.
        let status = result.field(1).filter(|first| matches!(first, Value::Struct(_))).unwrap_or(result);
        let secrets =
            self.brokers.properties.iter().filter(|(key, value)| redact_value(key, value) != *value);
        let reason = hide_secrets(
            status.field(2).and_then(Value::text).unwrap_or_default(),
            secrets.map(|(_, value)| value),
        );
        match status.field(1).and_then(Value::integer) {
            Some(0) => Ok(Some(result.clone())),
            Some(END_OF_FILE | FILE_NOT_FOUND) => Ok(None),
            Some(NOT_AUTHORIZED) => bail!(AccessDenied, "the broker was denied access: {reason}"),
            Some(STORAGE_ERROR) => bail!(Io, "the broker's storage has failed: {reason}"),
            _ => bail!(Invalid, "the broker refuses {method}: {reason}"),
        }
    }

    /// What a pattern of Hadoop's matches in `folder`. A folder has no size.
    async fn list(&mut self, folder: &str, pattern: &str) -> Result<Vec<(String, Option<Entry>)>> {
        let path = format!("{}{}{pattern}", self.brokers.prefix, escaped(folder));
        let reply = self
            .call("listPath", vec![path.as_str().into(), Value::Bool(false), self.brokers.properties()])
            .await?;
        let describe = |status: &Value| {
            let path = format!("{folder}{}", status.field(1)?.text()?.rsplit('/').next()?);
            if matches!(status.field(2)?, Value::Bool(true)) {
                return Some((path, None));
            }
            let modified = status
                .field(6)
                .and_then(Value::integer)
                .filter(|time| *time != 0)
                .map(|time| time.to_string());
            Some((
                path.clone(),
                Some(Entry::new(path, status.field(3)?.integer()?.try_into().ok()?, modified)),
            ))
        };
        let statuses = reply.as_ref().and_then(|reply| reply.field(2)?.items()).unwrap_or_default();
        statuses
            .iter()
            .map(describe)
            .collect::<Option<_>>()
            .ok_or_else(|| error!(Io, "the broker's listing is incomplete"))
    }

    async fn find(&mut self, path: &str) -> Result<Option<Entry>> {
        let (folder, name) = split_folder(path);
        Ok(self.list(folder, &escaped(name)).await?.pop().and_then(|(_, entry)| entry))
    }
}

fn escaped(path: &str) -> String {
    path.chars()
        .flat_map(|character| "\\*?[]{}".contains(character).then_some('\\').into_iter().chain([character]))
        .collect()
}

impl Brokers {
    fn properties(&self) -> Value {
        // Our keys have lost their case, and Hadoop's have it.
        let spelling = |key| if key == "fs.defaultfs" { "fs.defaultFS" } else { key };
        Value::Map(self.properties.iter().map(|(key, value)| (spelling(key).into(), value.into())).collect())
    }

    /// To the first that answers, from a random one on.
    async fn connect(&self) -> Result<Connection<'_>> {
        let (count, mut failures) = (self.addresses.len(), Vec::new());
        for (host, port) in self.addresses.iter().cycle().skip(rand::random_range(0..count)).take(count) {
            let ping = async {
                let socket = TcpStream::connect((host.as_str(), *port)).await?;
                socket.set_nodelay(true)?;
                let mut connection = Connection { socket: BufReader::new(socket), brokers: self };
                connection.call("ping", vec![self.client_id.as_str().into()]).await.map(|_| connection)
            };
            match timeout(PING_PATIENCE, ping).await.unwrap_or_else(|_| Err(error!(Io, "it does not answer")))
            {
                Ok(connection) => return Ok(connection),
                Err(error) => failures.push(format!("{host}:{port}: {error}")),
            }
        }
        bail!(Io, "no broker is alive ({})", failures.join("; "))
    }

    async fn read_step(self, listed: Entry, range: Range<u64>) -> Result<Bytes> {
        let (mut connection, path) = (self.connect().await?, format!("{}{}", self.prefix, listed.path));
        let open = vec![
            path.as_str().into(),
            Value::I64(range.start as i64),
            self.client_id.as_str().into(),
            self.properties(),
        ];
        let reader = connection
            .call("openReader", open)
            .await?
            .and_then(|reply| reply.field(2).cloned())
            .ok_or_else(changed)?;
        let (wanted, mut bytes) = ((range.end - range.start) as usize, Vec::new());
        let read = async {
            while bytes.len() < wanted {
                let (offset, length) =
                    (range.start as i64 + bytes.len() as i64, (wanted - bytes.len()) as i64);
                let reply = connection
                    .call("pread", vec![reader.clone(), Value::I64(offset), Value::I64(length)])
                    .await?;
                match reply.as_ref().and_then(|reply| reply.field(2)) {
                    Some(Value::Binary(piece)) if !piece.is_empty() => bytes.extend_from_slice(piece),
                    _ => return Err(changed()),
                }
            }
            Ok(())
        };
        let (read, closed) = (read.await, connection.call("closeReader", vec![reader.clone()]).await);
        read.and(closed)?;
        if connection.find(&listed.path).await? != Some(listed) {
            return Err(changed());
        }
        Ok(bytes.into())
    }
}

#[async_trait]
impl Source for Brokers {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    async fn find(&self, path: &str) -> Result<Option<Entry>> {
        self.connect().await?.find(path).await
    }

    async fn list(&self, pattern: &Arc<Pattern>) -> Result<Vec<Entry>> {
        let (mut connection, mut found, mut folders) =
            (self.connect().await?, Vec::new(), vec![pattern.folder.clone()]);
        while let Some(folder) = folders.pop() {
            for (path, file) in connection.list(&folder, "*").await? {
                match file {
                    Some(file) if pattern.matches(&path) => collect_entry(&mut found, file)?,
                    None if pattern.may_match_in(&path) => folders.push(path + "/"),
                    _ => {}
                }
            }
        }
        Ok(found)
    }

    async fn read(&self, listed: &Entry, range: Range<u64>) -> Result<ByteStream> {
        let (brokers, listed) = (self.clone(), listed.clone());
        let steps = stream::iter(range.clone().step_by(STEP_BYTES as usize));
        Ok(steps
            .then(move |start| {
                brokers.clone().read_step(listed.clone(), start..range.end.min(start + STEP_BYTES))
            })
            .boxed())
    }
}

fn read_only<T>() -> Result<T> {
    bail!(Unsupported, "nothing is written through a broker")
}

#[async_trait]
impl Writable for Brokers {
    async fn draft(&self, _: &str) -> Result<Box<dyn Draft>> {
        read_only()
    }

    async fn files_below(&self, _: &str) -> Result<Vec<String>> {
        read_only()
    }

    async fn remove(&self, _: &str) -> Result<()> {
        read_only()
    }
}
