//! The Postgres protocol, as pgwire handlers. Each connection has its own.

mod catalog;
mod copy;
mod copy_binary;
mod copy_out;
mod cork;
mod cursors;
mod login;
mod numeric;
mod parameters;
mod query;
mod results;
mod startup;
mod status;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use futures::{SinkExt, StreamExt};
use parking_lot::Mutex;
use pgwire::api::{ClientInfo, PgWireConnectionState as State};
use pgwire::error::{ErrorInfo, PgWireError};
use pgwire::messages::extendedquery::MESSAGE_TYPE_BYTE_SYNC;
use pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage as Message};
use pgwire::tokio::server::{PgWireMessageServerCodec, negotiate_tls, process_error, process_message};
use quayside::{Error, ErrorKind, Result};
use quayside_types::error;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::codec::{Framed, FramedParts};

use self::cork::Corked;
use crate::connection::{Backend, Connection};
use crate::socket::{self, LARGE_MESSAGE_BYTES, PATIENCE};

type Socket = Framed<Corked, PgWireMessageServerCodec<query::Prepared>>;

const MAX_LOGIN_BYTES: usize = 64 << 10;
const MAX_MESSAGE_BYTES: usize = 64 << 20;

struct Shared {
    backend: Backend,
    connection: OnceLock<Connection>,
    login: Mutex<Option<login::Exchange>>,
    copy: Mutex<Option<copy::CopyIn>>,
    cursors: Mutex<cursors::Cursors>,
    /// The parameters as the client last heard of them.
    reported: Mutex<status::Parameters>,
}

#[derive(Clone)]
struct Handler(Arc<Shared>);

pub(crate) async fn serve(socket: TcpStream, _: SocketAddr, backend: Backend) -> io::Result<()> {
    let (socket, hung_up) = socket::watch(socket)?;
    let handler = Handler(Arc::new(Shared {
        backend,
        connection: OnceLock::new(),
        login: Mutex::default(),
        copy: Mutex::default(),
        cursors: Mutex::default(),
        reported: Mutex::default(),
    }));
    let Some(mut socket) = timeout(PATIENCE, handler.greet(socket)).await?? else { return Ok(()) };
    let connection = handler.connection().map_err(io::Error::other)?;
    tokio::select! {
        outcome = handler.converse(&mut socket, connection) => outcome,
        outcome = hung_up => outcome,
        () = connection.process.killed() => Ok(()),
    }
}

impl Handler {
    fn connection(&self) -> Result<&Connection> {
        self.0.connection.get().ok_or_else(|| error!(AccessDenied, "the connection has not logged in"))
    }

    async fn process(&self, socket: &mut Socket, message: Message) -> Result<(), PgWireError> {
        let handler = || Arc::new(self.clone());
        process_message(message, socket, handler(), handler(), handler(), handler(), handler()).await
    }

    /// `None` if the client was refused, or only came to cancel a query.
    async fn greet(&self, socket: TcpStream) -> io::Result<Option<Socket>> {
        let Some(socket) = negotiate_tls(socket, self.0.backend.tls.clone()).await? else {
            return Ok(None);
        };
        let FramedParts { io, codec, read_buf, .. } = socket.into_parts();
        let mut parts = FramedParts::new::<PgWireBackendMessage>(Corked::new(io), codec);
        parts.read_buf = read_buf;
        let mut socket = Framed::from_parts(parts);
        while self.0.connection.get().is_none() {
            let Some(message) = receive(&mut socket, MAX_LOGIN_BYTES).await else { return Ok(None) };
            if let Err(error) = self.process(&mut socket, message).await {
                return process_error(&mut socket, error, true).await.map(|()| None);
            }
        }
        Ok(Some(socket))
    }

    async fn converse(&self, socket: &mut Socket, connection: &Connection) -> io::Result<()> {
        let mut is_idle = true;
        loop {
            let message = tokio::select! {
                message = receive(socket, MAX_MESSAGE_BYTES) => message,
                () = connection.dismissed(), if is_idle => None,
            };
            let Some(message) = message.filter(|message| !matches!(message, Message::Terminate(_))) else {
                return socket.close().await;
            };
            let is_extended = if let State::CopyInProgress(is_extended) = socket.state() {
                is_extended
            } else {
                message.is_extended_query()
            };
            let ends_exchange = !is_extended || matches!(message, Message::Sync(_));
            // A statement with Sync right behind it, as most have, needs no transaction around it.
            if matches!(message, Message::Execute(_))
                && matches!(socket.state(), State::ReadyForQuery)
                && socket.read_buffer().first() != Some(&MESSAGE_TYPE_BYTE_SYNC)
            {
                connection.session.lock().await.begin_batch();
            }
            let awaits_reply = ends_exchange || matches!(message, Message::Flush(_));
            socket.get_mut().holds_back = true;
            let outcome = self.process(socket, message).await;
            socket.get_mut().holds_back = false;
            if let Err(error) = outcome {
                self.0.copy.lock().take();
                connection.session.lock().await.fail_transaction();
                self.report_status(socket).await?;
                process_error(socket, error, is_extended).await?;
            }
            if awaits_reply || socket.read_buffer().is_empty() {
                socket.flush().await?;
            }
            is_idle = ends_exchange && matches!(socket.state(), State::ReadyForQuery);
        }
    }
}

/// `None` ends the connection. pgwire alone would buffer a gigabyte for anyone.
async fn receive(socket: &mut Socket, limit: usize) -> Option<Message> {
    let next = std::future::poll_fn(|context| match socket.poll_next_unpin(context) {
        Poll::Pending => match socket.read_buffer().len() {
            bytes if bytes > limit => {
                Poll::Ready(Err(error!(Limit, "a message may be at most {limit} bytes long")))
            }
            bytes => socket::claim_for_message(bytes)
                .map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
        },
        polled => polled.map(Ok),
    });
    let refusal = match next.await {
        Ok(message) => {
            // The buffer would keep the size of the largest message for as long as the connection lasts.
            if socket.read_buffer().len() < LARGE_MESSAGE_BYTES
                && socket.read_buffer_mut().try_reclaim(LARGE_MESSAGE_BYTES)
            {
                *socket.read_buffer_mut() = socket.read_buffer()[..].into();
            }
            return message?.ok();
        }
        Err(error) => error_info("FATAL", &error),
    };
    *socket.read_buffer_mut() = bytes::BytesMut::new();
    socket.send(PgWireBackendMessage::ErrorResponse((*refusal).into())).await.ok()?;
    // The client is still sending, and would otherwise get a reset instead of the reason.
    _ = timeout(PATIENCE, tokio::io::copy(socket.get_mut(), &mut tokio::io::sink())).await;
    None
}

fn error_info(severity: &str, error: &Error) -> Box<ErrorInfo> {
    let state = match error.kind() {
        ErrorKind::Syntax => "42601",
        ErrorKind::Unsupported => "0A000",
        ErrorKind::UnknownDatabase if severity == "FATAL" => "3D000",
        // After the login, each database is a schema.
        ErrorKind::UnknownDatabase | ErrorKind::NoDatabase => "3F000",
        ErrorKind::DatabaseExists => "42P04",
        ErrorKind::UnknownTable => "42P01",
        ErrorKind::UnknownColumn => "42703",
        ErrorKind::AlreadyExists => "42P07",
        ErrorKind::LabelInUse { .. } => "23505",
        ErrorKind::AccessDenied if severity == "FATAL" => "28P01",
        ErrorKind::Limit if severity == "FATAL" => "53300",
        ErrorKind::AccessDenied => "42501",
        ErrorKind::Conflict => "40001",
        ErrorKind::ReadOnly => "25006",
        ErrorKind::TransactionFailed => "25P02",
        ErrorKind::Timeout | ErrorKind::Cancelled => "57014",
        ErrorKind::Limit => "54000",
        ErrorKind::Io => "58030",
        ErrorKind::Corrupt => "XX001",
        ErrorKind::Internal => "XX000",
        _ => "22000",
    };
    // A zero byte would end the message early.
    Box::new(ErrorInfo::new(severity.to_owned(), state.to_owned(), error.to_string().replace('\0', "\\0")))
}

fn failure(error: Error) -> PgWireError {
    PgWireError::UserError(error_info("ERROR", &error))
}
