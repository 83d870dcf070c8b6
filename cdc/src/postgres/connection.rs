//! A connection to PostgreSQL, for simple queries, COPY TO and replication.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use quayside_types::{Error, ErrorKind, Result, bail, error};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::tls;
use crate::cursor::{Cursor, big_endian};
use crate::errors::{ANSWER_TIMEOUT, malformed, must_copy_again, within};
use crate::options::{Options, SslMode};

/// They fix how values are spelt, and keep the server's own limits from hiding rows or ending a long copy.
const SETTINGS: [(&str, &str); 14] = [
    ("application_name", "quayside"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("row_security", "off"),
    ("jit", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("default_transaction_read_only", "off"),
];
/// Older servers lack these, and would refuse them at login.
const NEWER_SETTINGS: &str = "SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";
const READ_BYTES: usize = 256 << 10;

trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// A message's tag and its body.
pub(super) type Message = (u8, BytesMut);

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    input: BytesMut,
}

impl Connection {
    pub(super) async fn open(options: &Options) -> Result<Self> {
        Self::open_as(options, "false").await
    }

    /// A connection that takes the commands of logical replication as well as SQL.
    pub(super) async fn open_for_replication(options: &Options) -> Result<Self> {
        Self::open_as(options, "database").await
    }

    async fn open_as(options: &Options, replication: &str) -> Result<Self> {
        let open = async {
            let mut connection = Self { socket: connect(options).await?, input: BytesMut::new() };
            let login =
                [("user", &*options.user), ("database", &options.database), ("replication", replication)];
            connection.send(|out| frontend::startup_message(login.into_iter().chain(SETTINGS), out)).await?;
            connection.log_in(options).await?;
            connection.query(NEWER_SETTINGS).await?;
            Ok(connection)
        };
        within(ANSWER_TIMEOUT, open)
            .await
            .map_err(|error| error.about(format_args!("Cannot connect to {options}")))
    }

    async fn log_in(&mut self, options: &Options) -> Result<()> {
        let password = options.password.as_bytes();
        let refused = |cause| error!(AccessDenied, "The server failed the password exchange: {cause}");
        let mut scram = None;
        loop {
            let (tag, body) = self.receive().await?;
            let mut body = Cursor(&body);
            match tag {
                b'R' => {}
                b'Z' if scram.is_none() => return Ok(()),
                b'Z' => return Err(malformed("password exchange")),
                _ => continue,
            }
            match (body.big_endian(4)?, &mut scram) {
                (0, None) => {}
                (3, None) => self.send(|out| frontend::password_message(password, out)).await?,
                (5, None) => {
                    let salt = (body.big_endian(4)? as u32).to_be_bytes();
                    let hash = md5_hash(options.user.as_bytes(), password, salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (10, None) => {
                    let exchange = scram.insert(ScramSha256::new(password, ChannelBinding::unsupported()));
                    self.send(|out| frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out))
                        .await?;
                }
                (11, Some(exchange)) => {
                    exchange.update(body.0).map_err(refused)?;
                    self.send(|out| frontend::sasl_response(exchange.message(), out)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(body.0).map_err(refused)?;
                    scram = None;
                }
                _ => bail!(
                    Unsupported,
                    "The server asks for a login other than by password: see its pg_hba.conf"
                ),
            }
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|cause| error!(Invalid, "{cause}"))?;
        let send = async {
            self.socket.write_all(&message).await?;
            Ok(self.socket.flush().await?)
        };
        within(ANSWER_TIMEOUT, send).await
    }

    pub(super) async fn send_query(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out)).await
    }

    pub(super) async fn send_copy_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }

    /// Waits for more bytes. It is cancel-safe.
    pub(super) async fn fill(&mut self) -> Result<()> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
            self.input.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut self.input).await {
            Ok(0) => bail!(Io, "The source closed the connection"),
            Ok(_) => Ok(()),
            Err(cause) => bail!(Io, "The connection to the source was lost: {cause}"),
        }
    }

    /// The next message, if all of it has been read. The server's errors become ours.
    #[inline]
    pub(super) fn buffered(&mut self) -> Result<Option<Message>> {
        let Some(&[tag, ref length @ ..]) = self.input.first_chunk::<5>() else { return Ok(None) };
        let length @ 4..=0x4000_0004 = big_endian(length) as usize else { return Err(malformed("message")) };
        if self.input.len() <= length {
            return Ok(None);
        }
        self.input.advance(5);
        let body = self.input.split_to(length - 4);
        if tag == b'E' { Err(server_error(Cursor(&body))?) } else { Ok(Some((tag, body))) }
    }

    pub(super) async fn receive(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            self.fill().await?;
        }
    }

    /// The rows of one or more statements, with NULL as empty text. After an error the connection is of no use.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.query_within(ANSWER_TIMEOUT, sql).await
    }

    pub(super) async fn query_within(&mut self, limit: Duration, sql: &str) -> Result<Vec<Vec<String>>> {
        self.send_query(sql).await?;
        let read = async {
            let mut rows = Vec::new();
            loop {
                match self.receive().await? {
                    (b'D', body) => rows.push(data_row(Cursor(&body))?),
                    (b'Z', _) => return Ok(rows),
                    _ => {}
                }
            }
        };
        within(limit, read).await
    }

    /// The rows of a query, each read into a struct by the names of its columns.
    pub(super) async fn query_as<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.query(&format!("SELECT to_json(found) FROM ({sql}) found")).await?;
        rows.iter()
            .flatten()
            .map(|json| serde_json::from_str(json).map_err(|_| malformed("catalog")))
            .collect()
    }

    pub(super) async fn has_rows(&mut self, sql: &str) -> Result<bool> {
        Ok(!self.query(sql).await?.is_empty())
    }
}

async fn connect(options: &Options) -> Result<Box<dyn Socket>> {
    let mut socket = TcpStream::connect((options.host.as_str(), options.port)).await?;
    socket.set_nodelay(true)?;
    if options.ssl_mode == SslMode::Disable {
        return Ok(Box::new(socket));
    }
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => Ok(Box::new(tls::secure(socket, options).await?)),
        b'N' if options.ssl_mode == SslMode::Prefer => Ok(Box::new(socket)),
        b'N' => bail!(Invalid, "The server has no TLS, which ssl_mode asks for"),
        b'E' => bail!(Io, "The server cannot take a connection now"),
        _ => bail!(Invalid, "The server is not PostgreSQL"),
    }
}

fn data_row(mut body: Cursor) -> Result<Vec<String>> {
    let count = body.big_endian(2)?;
    let cell = |_| {
        let length = (body.big_endian(4)? as i32).max(0);
        Ok(String::from_utf8_lossy(body.take(length as usize)?).into_owned())
    };
    (0..count).map(cell).collect()
}

fn server_error(mut body: Cursor) -> Result<Error> {
    let mut code = String::new();
    let mut parts = Vec::new();
    loop {
        match body.byte()? {
            0 => break,
            b'C' => code = body.terminated()?,
            b'M' | b'D' | b'H' => parts.push(body.terminated()?.trim_end_matches('.').to_owned()),
            _ => _ = body.terminated()?,
        }
    }
    let message = format!("PostgreSQL says: {}", parts.join(". "));
    let kind = match code.as_bytes() {
        // A slot that is invalid or missing, a missing publication, or a log file that is gone.
        b"55000" | b"42704" | b"58P01" => return Ok(must_copy_again(message)),
        b"3D000" => ErrorKind::UnknownDatabase,
        [b'2', b'8', ..] | b"42501" => ErrorKind::AccessDenied,
        b"08P01" | b"53400" => ErrorKind::Invalid,
        // Lost connections, deadlocks, a lack of resources, restarts, and a slot or a lock that another holds.
        [b'0', b'8', ..] | [b'4', b'0', ..] | [b'5', b'3' | b'7', ..] | b"55006" | b"55P03" => ErrorKind::Io,
        _ => ErrorKind::Invalid,
    };
    Ok(Error::new(kind, message))
}
