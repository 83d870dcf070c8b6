//! What the protocols share below their messages: TLS, and noticing that a client has gone.

use std::io;
use std::time::Duration;

use quayside_types::Result;
use tokio::io::{AsyncRead, AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

/// How long a client may take to log in, or to send a request's head.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) const LARGE_MESSAGE_BYTES: usize = 1 << 20;

/// Fails if the server has no room for more of a message, of which it has `bytes` so far.
pub(crate) fn claim_for_message(bytes: usize) -> Result<()> {
    if bytes < LARGE_MESSAGE_BYTES {
        return Ok(());
    }
    quayside_watch::claim(bytes).map_err(|error| error.about("the message is too long for now"))
}

pub(crate) trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

/// One port serves both, since no HTTP request starts as a TLS handshake does. Also says whether it has TLS.
pub(crate) async fn with_or_without_tls(
    socket: TcpStream,
    tls: Option<&TlsAcceptor>,
) -> io::Result<(Box<dyn Io>, bool)> {
    const HANDSHAKE: u8 = 0x16;
    let mut first = [0];
    tokio::time::timeout(PATIENCE, socket.peek(&mut first)).await??;
    Ok(match tls {
        Some(tls) if first == [HANDSHAKE] => {
            (Box::new(tokio::time::timeout(PATIENCE, tls.accept(socket)).await??), true)
        }
        _ => (Box::new(socket), false),
    })
}

/// The socket, and a future that ends once its client has hung up. Nobody reads the socket while a
/// statement runs, so this watches a copy of it.
pub(crate) fn watch(socket: TcpStream) -> io::Result<(TcpStream, impl Future<Output = io::Result<()>>)> {
    let socket = socket.into_std()?;
    let copy = TcpStream::from_std(socket.try_clone()?)?;
    let hung_up = async move {
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            if copy.ready(Interest::READABLE).await?.is_read_closed() {
                return Ok(());
            }
        }
    };
    Ok((TcpStream::from_std(socket)?, hung_up))
}
