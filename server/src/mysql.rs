//! The MySQL client/server protocol, text form.

mod login;
mod packet;
mod reply;

use std::io;

use futures::TryStreamExt;
use quayside::{Outcome, Result, Rows};
use quayside_types::{bail, error};
use tokio::net::TcpStream;

use self::packet::Packets;
use crate::connection::{Backend, Connection};

const QUIT: u8 = 0x01;
const INIT_DB: u8 = 0x02;
const QUERY: u8 = 0x03;
const FIELD_LIST: u8 = 0x04;
const STATISTICS: u8 = 0x09;
const PING: u8 = 0x0e;
const STMT_PREPARE: u8 = 0x16;
const STMT_SEND_LONG_DATA: u8 = 0x18;
const STMT_CLOSE: u8 = 0x19;
const SET_OPTION: u8 = 0x1b;
const RESET_CONNECTION: u8 = 0x1f;

const IN_TRANSACTION: u16 = 0x0001;
const AUTOCOMMIT: u16 = 0x0002;
const MORE_RESULTS: u16 = 0x0008;
const NO_BACKSLASH_ESCAPES: u16 = 0x0200;

struct Client {
    packets: Packets,
    connection: Connection,
    user: String,
    multi_statements: bool,
}

pub(crate) async fn serve(socket: TcpStream, backend: Backend) -> io::Result<()> {
    let Some(mut client) = login::log_in(Packets::new(socket), &backend).await? else { return Ok(()) };
    loop {
        let command = client.packets.read_command().await?;
        let outcome = match command.split_first() {
            None | Some((&QUIT, _)) => return Ok(()),
            Some((&kind, body)) => client.command(kind, body).await,
        };
        if let Err(error) = outcome {
            client.packets.write(&reply::error(&error)).await?;
        }
        client.packets.flush().await?;
    }
}

impl Client {
    async fn status(&self) -> u16 {
        let session = self.connection.session.lock().await;
        // Clients escape their parameters by this flag.
        let escapes = if session.sql_mode().no_backslash_escapes { NO_BACKSLASH_ESCAPES } else { 0 };
        AUTOCOMMIT | escapes | if session.in_transaction() { IN_TRANSACTION } else { 0 }
    }

    async fn command(&mut self, kind: u8, body: &[u8]) -> Result<()> {
        let text = || {
            std::str::from_utf8(body)
                .map_err(|_| error!(Invalid, "the statement is not UTF-8: connect with utf8mb4"))
        };
        let reply = match kind {
            QUERY => return self.query(text()?).await,
            STMT_CLOSE | STMT_SEND_LONG_DATA => return Ok(()),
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
                let mut session = self.connection.session.lock().await;
                let old =
                    std::mem::replace(&mut *session, self.connection.backend.engine.session(&self.user));
                old.database().map_or(Ok(()), |database| session.use_database(database))?;
                reply::ok(&quayside::Done::default(), AUTOCOMMIT)
            }
            STATISTICS => concat!("Quayside ", env!("CARGO_PKG_VERSION")).into(),
            STMT_PREPARE => bail!(
                Unsupported,
                "server-side prepared statements are not supported on the MySQL port: let the driver fill in parameters"
            ),
            _ => bail!(Unsupported, "the command {kind:#04x} is not supported"),
        };
        Ok(self.packets.write(&reply).await?)
    }

    async fn query(&mut self, script: &str) -> Result<()> {
        let statements = self.connection.statements(script.to_owned()).await?;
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
            let outcome = self.connection.execute(statement).await?;
            let status = self.status().await | if index + 1 < count { MORE_RESULTS } else { 0 };
            match outcome {
                Outcome::Done(done) => self.packets.write(&reply::ok(&done, status)).await?,
                Outcome::Rows(rows) => self.send_rows(rows, status).await?,
            }
        }
        Ok(())
    }

    async fn send_rows(&mut self, rows: Rows, status: u16) -> Result<()> {
        let headings = rows.headings.clone();
        let mut header = vec![reply::count(headings.len() as u64)];
        header.extend(headings.iter().map(reply::column).chain([reply::end(status)]));
        let mut batches = self.connection.backend.encode(rows, move |batch| reply::rows(&headings, batch));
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
