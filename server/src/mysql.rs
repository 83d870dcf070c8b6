//! The MySQL client/server protocol.

mod binary;
mod compression;
mod fields;
mod handshake;
mod local_file;
mod login;
mod packet;
mod prepared;
mod raw_bytes;
mod reply;

use std::io;
use std::net::SocketAddr;

use futures::TryStreamExt;
use quayside::datafusion::arrow::array::RecordBatch;
use quayside::{Heading, Outcome, Result, Rows};
use quayside_types::{bail, error};
use tokio::net::TcpStream;

use self::packet::Packets;
use self::prepared::Statements;
use crate::connection::{Backend, Connection};
use crate::socket;

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PROCESS_KILL: u8 = 0x0c;
const PING: u8 = 0x0e;
const CHANGE_USER: u8 = 0x11;
const STMT_PREPARE: u8 = 0x16;
const STMT_EXECUTE: u8 = 0x17;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const STMT_RESET: u8 = 0x1a;
const SET_OPTION: u8 = 0x1b;
const RESET_CONNECTION: u8 = 0x1f;

const IN_TRANSACTION: u16 = 0x0001;
const AUTOCOMMIT: u16 = 0x0002;
const MORE_RESULTS: u16 = 0x0008;
const NO_BACKSLASH_ESCAPES: u16 = 0x0200;

struct Client {
    packets: Packets,
    connection: Connection,
    statements: Statements,
    multi_statements: bool,
    sends_files: bool,
}

pub(crate) async fn serve(socket: TcpStream, address: SocketAddr, backend: Backend) -> io::Result<()> {
    let (socket, hung_up) = socket::watch(socket)?;
    let mut hung_up = std::pin::pin!(hung_up);
    let mut admitted = login::log_in(Packets::new(socket), address, &backend).await?;
    while let Some(mut client) = admitted {
        let process = std::sync::Arc::clone(&client.connection.process);
        let change = tokio::select! {
            change = client.serve() => change?,
            outcome = &mut hung_up => return outcome,
            () = process.killed() => None,
        };
        let Some(request) = change else { break };
        admitted = login::change_user(client, address, &request).await?;
    }
    Ok(())
}

fn not_utf8() -> quayside::Error {
    error!(Invalid, "the statement is not UTF-8: connect with utf8mb4")
}

/// A packet for each row of a batch.
type Encoding = fn(&[Heading], &RecordBatch) -> Result<Vec<Vec<u8>>>;

impl Client {
    /// Until the session ends. Gives the request, if that is for a change of user.
    async fn serve(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let command = tokio::select! {
                command = self.packets.read_command() => command?,
                () = self.connection.dismissed() => return Ok(None),
            };
            let outcome = match command.split_first() {
                None | Some((&QUIT, _)) => return Ok(None),
                Some((&CHANGE_USER, request)) => return Ok(Some(request.to_vec())),
                Some((&QUERY, _)) => self.query_command(command).await,
                Some((&kind, body)) => self.command(kind, body).await,
            };
            if let Err(error) = outcome {
                self.packets.write(&reply::error(&error)).await?;
            }
            self.packets.flush().await?;
        }
    }

    async fn status(&self) -> u16 {
        let session = self.connection.session.lock().await;
        // Clients escape their parameters by this flag.
        let escapes = if session.sql_mode().no_backslash_escapes { NO_BACKSLASH_ESCAPES } else { 0 };
        // Some drivers leave out SET autocommit and ROLLBACK where these say that there is no need.
        let autocommit = if session.has_autocommit() { AUTOCOMMIT } else { 0 };
        autocommit | escapes | if session.awaits_commit() { IN_TRANSACTION } else { 0 }
    }

    async fn command(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        let text = || std::str::from_utf8(body).map_err(|_| not_utf8());
        let reply = match kind {
            STMT_PREPARE => return self.prepare(text()?).await,
            STMT_EXECUTE => {
                let outcome = self.connection.execute(self.statements.bind(body)?).await?;
                return self.send(outcome, 0, binary::rows).await;
            }
            // These two have no reply, even when they are wrong.
            STMT_CLOSE => {
                self.statements.close(body);
                return Ok(());
            }
            STMT_SEND_LONG_DATA => {
                self.statements.add_long_data(body);
                return Ok(());
            }
            STMT_RESET => {
                self.statements.reset(body)?;
                reply::ok(&quayside::Done::default(), self.status().await)
            }
            PROCESS_KILL => {
                return self
                    .query(format!("KILL {}", body.first_chunk().map_or(0, |id| u32::from_le_bytes(*id))))
                    .await;
            }
            PING => reply::ok(&quayside::Done::default(), self.status().await),
            INIT_DB => {
                self.connection.session.lock().await.use_database(text()?)?;
                reply::ok(&quayside::Done::default(), self.status().await)
            }
            FIELD_LIST => {
                let table = text()?.split('\0').next().unwrap_or_default().replace('`', "``");
                for statement in self.connection.statements(format!("SELECT * FROM `{table}`")).await? {
                    for heading in self.connection.describe(statement, Vec::new()).await?.headings {
                        // This one command also expects each column's default.
                        self.packets.write(&[reply::column(&heading), vec![reply::NULL]].concat()).await?;
                    }
                }
                reply::end(self.status().await)
            }
            SET_OPTION => {
                self.multi_statements = body.first() == Some(&0);
                reply::end(self.status().await)
            }
            RESET_CONNECTION => {
                self.connection.session.lock().await.reset();
                self.statements = Statements::default();
                reply::ok(&quayside::Done::default(), AUTOCOMMIT)
            }
            STATISTICS => concat!("Quayside ", env!("CARGO_PKG_VERSION")).into(),
            _ => bail!(Unsupported, "the command {kind:#04x} is not supported"),
        };
        Ok(self.packets.write(&reply).await?)
    }

    /// It may be long, and so is not copied.
    async fn query_command(&mut self, mut command: Vec<u8>) -> Result<()> {
        command.remove(0);
        let script = match String::from_utf8(command) {
            Ok(script) => script,
            Err(fault) => {
                let mode = self.connection.session.lock().await.sql_mode();
                let respell =
                    async move { raw_bytes::as_hex_literals(fault.as_bytes(), mode).ok_or_else(not_utf8) };
                self.connection.backend.run(respell).await?
            }
        };
        self.query(script).await
    }

    async fn query(&mut self, script: String) -> Result<()> {
        let statements = self.connection.statements(script).await?;
        let count = statements.len();
        if count > 1 && !self.multi_statements {
            bail!(
                Syntax,
                "Syntax error: there is more than one statement, and the client has not enabled multi-statements"
            );
        }
        if count == 0 {
            self.packets.write(&reply::ok(&quayside::Done::default(), self.status().await)).await?;
        }
        for (index, statement) in statements.into_iter().enumerate() {
            let outcome = match statement.local_file()? {
                Some(file) => self.load_local_file(statement, &file).await?,
                None => self.connection.execute(statement).await?,
            };
            self.send(outcome, if index + 1 < count { MORE_RESULTS } else { 0 }, reply::rows).await?;
        }
        Ok(())
    }

    async fn prepare(&mut self, text: &str) -> Result<()> {
        let mut statements = self.connection.statements(text.to_owned()).await?;
        let (Some(statement), true) = (statements.pop(), statements.is_empty()) else {
            bail!(Syntax, "Syntax error: a prepared statement must be exactly one statement")
        };
        let statement = statement.number_parameters()?;
        let description = self.connection.describe(statement.clone(), Vec::new()).await?;
        let parameters = vec![
            Heading { name: "?".to_owned(), column_type: quayside::ColumnType::String };
            description.parameters.len()
        ];
        let columns = u16::try_from(description.headings.len())
            .map_err(|_| error!(Limit, "the statement has too many columns to prepare"))?;
        let (id, status) = (self.statements.add(statement)?, self.status().await);
        self.packets
            .write(
                &[
                    &[0][..],
                    &id.to_le_bytes(),
                    &columns.to_le_bytes(),
                    &(parameters.len() as u16).to_le_bytes(),
                    &[0; 3],
                ]
                .concat(),
            )
            .await?;
        for list in [parameters, description.headings].iter().filter(|list| !list.is_empty()) {
            for packet in list.iter().map(reply::column).chain([reply::end(status)]) {
                self.packets.write(&packet).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, outcome: Outcome, flags: u16, encoding: Encoding) -> Result<()> {
        let status = self.status().await | flags;
        match outcome {
            Outcome::Done(done) => Ok(self.packets.write(&reply::ok(&done, status)).await?),
            Outcome::Rows(rows) => self.send_rows(rows, status, encoding).await,
        }
    }

    async fn send_rows(&mut self, rows: Rows, status: u16, encoding: Encoding) -> Result<()> {
        let headings = rows.headings.clone();
        let mut header = vec![reply::count(headings.len() as u64)];
        header.extend(headings.iter().map(reply::column).chain([reply::end(status)]));
        let mut batches = self.connection.backend.encode(rows, move |batch| encoding(&headings, batch));
        // Most failures come with the first batch, and clients report those best before any header.
        let mut next = Some([header, batches.try_next().await?.unwrap_or_default()].concat());
        while let Some(packets) = next {
            for packet in &packets {
                self.packets.write(packet).await?;
            }
            next = batches.try_next().await?;
        }
        Ok(self.packets.write(&reply::end(status)).await?)
    }
}
