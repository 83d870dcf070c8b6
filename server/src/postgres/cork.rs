//! Sends the replies to a run of extended-query messages in one write, as Postgres does. pgwire flushes after each.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use pgwire::tokio::server::MaybeTls;
use tokio::io::{AsyncRead, AsyncWrite, BufWriter, ReadBuf};

pub(super) struct Corked {
    socket: BufWriter<MaybeTls>,
    /// While it is set, only a full buffer is sent.
    pub(super) holds_back: bool,
}

impl Corked {
    pub(super) fn new(socket: MaybeTls) -> Self {
        Self { socket: BufWriter::new(socket), holds_back: false }
    }
}

impl AsyncRead for Corked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl AsyncWrite for Corked {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if self.holds_back { Poll::Ready(Ok(())) } else { Pin::new(&mut self.socket).poll_flush(context) }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
