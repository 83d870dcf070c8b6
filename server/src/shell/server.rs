//! A session on a server's MySQL port, which unlike HTTP keeps transactions and variables, and streams its rows.

use std::time::Duration;

use futures::{StreamExt, stream};
use mysql_async::consts::ColumnType as Wire;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder, SslOpts, Value};
use quayside::{Error, Result};
use quayside_types::{bail, error};
use reqwest::Url;

use super::link::{Column, Kind, Reply};
use crate::load::{Destination, Remote};
use crate::terminal::ask_password;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const BATCH_ROWS: usize = 1024;
/// MySQL's number for the character set of bytes.
const BINARY: u16 = 63;

#[derive(Clone)]
pub(crate) struct Login {
    url: Url,
    pub(super) user: String,
    password: String,
}

impl Login {
    pub(crate) fn new(url: &str, user: String, password: String) -> Result<Self> {
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https" | "mysql" | "mysqls")
                && url.has_host()
                && url.username().is_empty()
                && url.password().is_none()
                && matches!(url.path(), "" | "/")
        };
        let url = Url::parse(url).ok().filter(is_plain).ok_or_else(|| {
            error!(
                Invalid,
                "--url must look like http://host:8030 or mysql://host:9030, with no user or database in it"
            )
        })?;
        Ok(Self { url, user, password })
    }

    /// An HTTP port is asked for the MySQL port of the same host.
    async fn on_mysql_port(mut self) -> Result<Self> {
        let Some(secure) = self.url.scheme().strip_prefix("http") else { return Ok(self) };
        let server =
            Destination::Server(Remote::new(self.url.as_str(), self.user.clone(), self.password.clone())?);
        let frontends = server.sql("SHOW FRONTENDS").await?;
        let port = frontends.first().and_then(|frontend| frontend.get(3)).map_or("", String::as_str);
        self.url = Url::parse(&format!("mysql{secure}://{}:{port}", self.url.host_str().unwrap_or_default()))
            .map_err(|_| {
                error!(Io, "{} does not tell its MySQL port: give --url mysql://host:port", self.url)
            })?;
        Ok(self)
    }

    async fn connect(&self, database: Option<&str>) -> Result<Conn> {
        let tls = (self.url.scheme() == "mysqls").then(|| {
            let roots = rustls_native_certs::load_native_certs().certs;
            SslOpts::default()
                .with_disable_built_in_roots(true)
                .with_root_certs(roots.iter().map(|root| root.to_vec().into()).collect())
        });
        let options = OptsBuilder::default()
            .ip_or_hostname(self.url.host_str().unwrap_or_default().trim_matches(['[', ']']))
            .tcp_port(self.url.port().unwrap_or(9030))
            .user(Some(&self.user))
            .pass(Some(&self.password))
            .db_name(database)
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .ssl_opts(tls);
        let connected = match tokio::time::timeout(CONNECT_TIMEOUT, Conn::new(options)).await {
            Ok(connected) => connected.map_err(|cause| failure(&cause)),
            Err(_) => Err(error!(Timeout, "no answer within {} s", CONNECT_TIMEOUT.as_secs())),
        };
        connected.map_err(|error| error.about(format_args!("cannot connect to {}", self.url)))
    }
}

fn failure(cause: &mysql_async::Error) -> Error {
    match cause {
        mysql_async::Error::Server(refusal) => error!(Invalid, "{}", refusal.message),
        other => error!(Io, "{}", quayside_types::root_cause(other)),
    }
}

/// For a session that was open.
fn loss(cause: &mysql_async::Error) -> Error {
    match cause {
        mysql_async::Error::Server(_) => failure(cause),
        _ => failure(cause).about("the connection was lost, with any open transaction"),
    }
}

pub(crate) struct ServerSession {
    pub(super) login: Login,
    pub(super) database: Option<String>,
    /// The next statement makes a new one, if this is missing or closed.
    connection: Option<Conn>,
}

fn describe(column: &mysql_async::Column) -> Column {
    let kind = match column.column_type() {
        Wire::MYSQL_TYPE_TINY if column.column_length() == 1 => Kind::Boolean,
        wire if wire.is_numeric_type() => Kind::Number,
        _ => Kind::Text,
    };
    Column { name: column.name_str().into_owned(), kind }
}

fn text((value, column): (Value, &mysql_async::Column)) -> Option<String> {
    let Value::Bytes(bytes) = value else { return None };
    Some(if column.column_type() == Wire::MYSQL_TYPE_VAR_STRING && column.character_set() == BINARY {
        format!("0x{}", hex::encode_upper(bytes))
    } else {
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

impl ServerSession {
    pub(super) async fn open(login: Login) -> Result<Self> {
        let login = login.on_mysql_port().await?;
        Ok(Self { connection: Some(login.connect(None).await?), login, database: None })
    }

    pub(super) async fn log_in(login: Login) -> Result<Self> {
        match Self::open(login.clone()).await {
            Err(refusal) => match ask_password(&login.user, &login.password, &refusal)? {
                Some(password) => Self::open(Login { password, ..login }).await,
                None => Err(refusal),
            },
            opened => opened,
        }
    }

    pub(super) fn id(&self) -> Option<u32> {
        self.connection.as_ref().map(Conn::id)
    }

    pub(super) fn disconnect(&mut self) {
        self.connection = None;
    }

    pub(super) async fn execute(&mut self, statement: String) -> Result<Reply<'_>> {
        if self.connection.as_ref().is_none_or(Conn::is_disconnected) {
            self.connection = Some(self.login.connect(self.database.as_deref()).await?);
            eprintln!("Connected again, in a new session.");
        }
        let Some(connection) = &mut self.connection else { bail!(Internal, "there is no connection") };
        let may_move = statement.get(..3).is_some_and(|verb| verb.eq_ignore_ascii_case("use"));
        if may_move {
            connection.query_drop(statement).await.map_err(|cause| loss(&cause))?;
            let current = connection.query_first("SELECT database()").await.map_err(|cause| loss(&cause))?;
            self.database = current.flatten();
            return Ok(Reply::Done { rows: 0, filtered: 0, info: String::new() });
        }
        let result = connection.query_iter(statement).await.map_err(|cause| loss(&cause))?;
        let Some(wire) = result.columns().filter(|columns| !columns.is_empty()) else {
            let (rows, filtered, info) =
                (result.affected_rows(), result.warnings(), result.info().into_owned());
            result.drop_result().await.map_err(|cause| loss(&cause))?;
            return Ok(Reply::Done {
                rows,
                filtered: if info.is_empty() { 0 } else { filtered.into() },
                info,
            });
        };
        let columns = wire.iter().map(describe).collect();
        let rows = stream::try_unfold(result, async |mut result| {
            Ok(result.next().await.map_err(|cause| loss(&cause))?.map(|row| (row, result)))
        });
        let as_text = move |rows: Vec<Result<mysql_async::Row>>| {
            rows.into_iter()
                .map(|row| Ok(row?.unwrap().into_iter().zip(&*wire).map(text).collect()))
                .collect()
        };
        Ok(Reply::Rows { columns, batches: rows.ready_chunks(BATCH_ROWS).map(as_text).boxed() })
    }
}
