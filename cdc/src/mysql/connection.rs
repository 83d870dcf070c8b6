//! A connection to MySQL, with timeouts and our kinds of error.

use std::collections::HashMap;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, OptsBuilder, Row, SslOpts, Value};
use quayside_types::{Error, ErrorKind, Result, error};

use crate::errors::{ANSWER_TIMEOUT, must_copy_again, within};
use crate::options::{Options, SslMode};

/// They fix how values are spelt, and keep the server's own limits from cutting a copy short or a slow reader off.
/// A lock that is awaited blocks the source's writers, so that wait is short.
const SETTINGS: &str =
    "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', sql_select_limit = 18446744073709551615,
    sql_big_selects = 1, max_execution_time = 0, net_write_timeout = 86400, wait_timeout = 86400,
    lock_wait_timeout = 5, transaction_isolation = 'REPEATABLE-READ', autocommit = 1";

pub(super) struct Connection(Option<Conn>);

impl Connection {
    pub(super) async fn open(options: &Options) -> Result<Self> {
        let open = async {
            let plain = OptsBuilder::default()
                .ip_or_hostname(&options.host)
                .tcp_port(options.port)
                .user(Some(&options.user))
                .pass(Some(&options.password))
                .prefer_socket(false)
                .max_allowed_packet(Some(1 << 30))
                .stmt_cache_size(4);
            let connection = match Conn::new(plain.clone().ssl_opts(tls(options))).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if options.ssl_mode == SslMode::Prefer =>
                {
                    Conn::new(plain).await
                }
                outcome => outcome,
            };
            Ok(Self(Some(connection.map_err(failure)?)))
        };
        let opened = within(ANSWER_TIMEOUT, open).await;
        let mut connection =
            opened.map_err(|error| error.about(format_args!("Cannot connect to {options}")))?;
        let version = connection.query("SELECT VERSION()").await?.concat().concat();
        if version.contains("MariaDB") || version.starts_with("5.") {
            return Err(error!(
                Unsupported,
                "{options} is version {version}, and only MySQL 8.0 or later can be followed"
            ));
        }
        connection.query(SETTINGS).await?;
        Ok(connection)
    }

    pub(super) fn driver(&mut self) -> Result<&mut Conn> {
        self.0.as_mut().ok_or_else(|| error!(Internal, "The connection is closed"))
    }

    pub(super) fn into_driver(mut self) -> Result<Conn> {
        self.0.take().ok_or_else(|| error!(Internal, "The connection is closed"))
    }

    /// The rows of a statement, with NULL as empty text.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        self.query_within(ANSWER_TIMEOUT, sql).await
    }

    pub(super) async fn query_within(&mut self, limit: Duration, sql: &str) -> Result<Vec<Vec<String>>> {
        let driver = self.driver()?;
        let rows: Vec<Row> = within(limit, async { driver.query(sql).await.map_err(failure) }).await?;
        let text = |value| match value {
            Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        };
        Ok(rows.into_iter().map(|row| row.unwrap().into_iter().map(text).collect()).collect())
    }

    /// The rows of a statement with two columns.
    pub(super) async fn query_map(&mut self, sql: &str) -> Result<HashMap<String, String>> {
        let pairs = self.query(sql).await?.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok());
        Ok(pairs.map(<(String, String)>::from).collect())
    }
}

impl Drop for Connection {
    /// Within a runtime the driver would first read the rest of a result, which may be a whole table.
    fn drop(&mut self) {
        if let Some(driver) = self.0.take() {
            _ = std::thread::Builder::new().spawn(move || drop(driver));
        }
    }
}

fn tls(options: &Options) -> Option<SslOpts> {
    Some(match options.ssl_mode {
        SslMode::Disable => return None,
        SslMode::Prefer | SslMode::Require => SslOpts::default().with_danger_accept_invalid_certs(true),
        mode => SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(options.trusted_roots().iter().map(|root| root.to_vec().into()).collect())
            .with_danger_skip_domain_validation(mode == SslMode::VerifyCa),
    })
}

pub(super) fn failure(error: mysql_async::Error) -> Error {
    use mysql_async::Error::{Driver, Io, Server};
    let server = match error {
        Server(server) => server,
        Io(IoError::Io(cause)) if cause.kind() != std::io::ErrorKind::InvalidData => {
            return error!(Io, "{cause}");
        }
        Driver(DriverError::ConnectionClosed) => return error!(Io, "The source closed the connection"),
        Io(cause) => {
            return error!(Invalid, "{cause}. If this is about TLS, check ssl_mode and ssl_rootcert");
        }
        other => return error!(Invalid, "{other}"),
    };
    let message = format!("MySQL says: {}", server.message.trim_end_matches('.'));
    let kind = match server.code {
        1236 if message.contains("same server_uuid") => {
            return error!(
                Invalid,
                "{message}. Give the job a server_id that no other reader of this source has"
            );
        }
        1236 => return must_copy_again(message),
        1044 | 1045 | 1142 | 1143 | 1227 => {
            let needs = "The user needs SELECT and LOCK TABLES on the database, and REPLICATION SLAVE and REPLICATION CLIENT";
            return error!(AccessDenied, "{message}. {needs}");
        }
        // Too many connections, a shutdown, the network, a lock, a kill, or a table that changed under a snapshot.
        1040 | 1053 | 1152..=1161 | 1203 | 1205 | 1213 | 1317 | 1412 | 3032 | 3169 | 4031 => ErrorKind::Io,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, message)
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Text as a literal that no setting reads otherwise.
pub(super) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
