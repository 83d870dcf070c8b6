//! Requests to a server that may die, freeze or refuse at any moment.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::time::Duration;

use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{NoTls, SimpleQueryMessage, SimpleQueryRow};

use crate::support::Server;
use crate::support::http::basic;

/// Far longer than any fault lasts. A request that takes this long has hung.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub(super) enum Failure {
    /// The request may or may not have taken effect.
    Unknown(String),
    Conflict(String),
    /// The server said that it had no effect.
    Refused(String),
}

pub(super) type Answer<T> = Result<T, Failure>;

impl Failure {
    pub(super) fn unknown(cause: impl ToString) -> Self {
        Self::Unknown(cause.to_string())
    }

    /// For an error that the server sent.
    pub(super) fn reported(message: impl ToString) -> Self {
        let message = message.to_string();
        if message.contains("may or may not") { Self::Unknown(message) } else { Self::Refused(message) }
    }

    pub(super) fn message(&self) -> &str {
        let (Self::Unknown(message) | Self::Conflict(message) | Self::Refused(message)) = self;
        message
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        assert_ne!(error.kind(), ErrorKind::WouldBlock, "a request has hung");
        Self::unknown(error)
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        // A fatal error ends the session, and says nothing of the statement.
        match error.as_db_error().filter(|sent| sent.parsed_severity() != Some(Severity::Fatal)) {
            Some(sent) if *sent.code() == SqlState::T_R_SERIALIZATION_FAILURE => {
                Self::Conflict(sent.message().to_owned())
            }
            Some(sent) => Self::reported(sent.message()),
            None => Self::unknown(error.as_db_error().map_or(error.to_string(), ToString::to_string)),
        }
    }
}

/// Where a server listens, and root's password there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Endpoint {
    pub(super) host: IpAddr,
    pub(super) postgres_port: u16,
    pub(super) mysql_port: u16,
    pub(super) http_port: u16,
    pub(super) flight_port: Option<u16>,
    pub(super) password: &'static str,
}

impl Endpoint {
    pub(super) fn of(server: &Server) -> Self {
        let &Server { postgres_port, mysql_port, http_port, flight_port, .. } = server;
        Self {
            host: Ipv4Addr::LOCALHOST.into(),
            postgres_port,
            mysql_port,
            http_port,
            flight_port,
            password: "",
        }
    }

    /// `start` is the method and the path, and each header ends in a newline. The request promises `length` bytes.
    pub(super) fn send(&self, start: &str, headers: &str, body: &str, length: usize) -> Answer<TcpStream> {
        let Self { host, http_port, password, .. } = *self;
        let mut socket = TcpStream::connect((host, http_port))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        let head = format!(
            "{start} HTTP/1.1\nHost: {host}:{http_port}\nConnection: close\n{}\n{headers}Content-Length: {length}\n\n",
            basic("root", password)
        );
        socket.write_all((head.replace('\n', "\r\n") + body).as_bytes())?;
        Ok(socket)
    }

    /// The status and the body.
    pub(super) fn request(&self, start: &str, headers: &str, body: &str) -> Answer<(u16, String)> {
        let mut reply = String::new();
        self.send(start, headers, body, body.len())?.read_to_string(&mut reply)?;
        let (head, body) = reply.split_once("\r\n\r\n").ok_or_else(|| Failure::unknown("no reply came"))?;
        Ok((head[9..12].parse().unwrap(), body.to_owned()))
    }

    /// The reply to a call of the load API, if it reports success.
    pub(super) fn call(&self, start: &str, headers: &str, body: &str) -> Answer<Value> {
        successful(&self.request(start, headers, body)?.1)
    }

    pub(super) fn label_state(&self, label: &str) -> Answer<String> {
        let (status, body) = self.request(&format!("GET /api/d/get_load_state?label={label}"), "", "")?;
        let reply =
            serde_json::from_str::<Value>(&body).ok().filter(|reply| status == 200 && reply["code"] == 0);
        reply.and_then(|reply| reply["data"].as_str().map(str::to_owned)).ok_or(Failure::Refused(body))
    }

    /// The second phase of a prepared load.
    pub(super) fn commit(&self, label: &str) -> Answer<()> {
        self.call("PUT /api/d/_stream_load_2pc", &format!("label: {label}\ntxn_operation: commit\n"), "")
            .map(drop)
    }
}

pub(super) fn successful(body: &str) -> Answer<Value> {
    let reply: Value = serde_json::from_str(body).map_err(|_| Failure::unknown(body))?;
    if reply["Status"] == "Success" || reply["status"] == "Success" || reply["status"] == "OK" {
        return Ok(reply);
    }
    Err(Failure::reported(reply["Message"].as_str().or(reply["msg"].as_str()).unwrap_or(body)))
}

/// A session on the Postgres port, using the database `d`.
pub(super) struct Connection {
    pub(super) endpoint: Endpoint,
    pub(super) session: tokio_postgres::Client,
    runtime: Runtime,
}

impl Connection {
    pub(super) fn open(endpoint: Endpoint) -> Answer<Self> {
        Self::open_with(endpoint, "USE d")
    }

    /// In Doris's SQL mode, for a server that must be working.
    pub(super) fn for_checker(endpoint: Endpoint) -> Self {
        Self::open_with(endpoint, "SET sql_mode = ''; CREATE DATABASE IF NOT EXISTS d; USE d").unwrap()
    }

    fn open_with(endpoint: Endpoint, script: &str) -> Answer<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut config = tokio_postgres::Config::new();
        config.hostaddr(endpoint.host).port(endpoint.postgres_port).user("root").password(endpoint.password);
        let (session, socket) = runtime.block_on(patiently(config.connect(NoTls)))?;
        runtime.spawn(socket);
        let connection = Self { endpoint, session, runtime };
        connection.rows(script)?;
        Ok(connection)
    }

    pub(super) fn wait<T>(&self, request: impl Future<Output = T>) -> T {
        self.runtime.block_on(patiently(request))
    }

    pub(super) fn rows(&self, script: &str) -> Answer<Vec<SimpleQueryRow>> {
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(self.wait(self.session.simple_query(script))?.into_iter().filter_map(row).collect())
    }

    /// A line for each row, with `|` between its values.
    pub(super) fn try_sql(&self, script: &str) -> Answer<String> {
        let line = |row: &SimpleQueryRow| {
            Vec::from_iter((0..row.len()).map(|index| row.get(index).unwrap_or("NULL"))).join("|")
        };
        Ok(Vec::from_iter(self.rows(script)?.iter().map(line)).join("\n"))
    }

    #[track_caller]
    pub(super) fn sql(&self, script: &str) -> String {
        self.try_sql(script).unwrap_or_else(|failure| panic!("{}\n{script}", failure.message()))
    }

    /// Whether the script ran to its end, rather than meeting a conflict.
    pub(super) fn try_transaction(&self, script: &str) -> Answer<bool> {
        match self.rows(script) {
            Err(Failure::Conflict(_)) => self.rows("ROLLBACK").map(|_| false),
            outcome => outcome.map(|_| true),
        }
    }
}

async fn patiently<T>(request: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, request).await.expect("a request has hung")
}
