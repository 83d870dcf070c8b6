//! Leaves out the interim reply `100 Continue` once a request's body has begun, as RFC 9110 allows.
//!
//! Fluent Bit sends `Expect: 100-continue` with its body right behind, takes the interim reply for the
//! final one, and so sends rows again that were loaded. hyper writes that reply as soon as a body is read,
//! and has no setting for it. So the socket holds the reply back while the request waits a moment for the
//! first bytes of its body, and drops it if they come. It is also dropped if the request is answered without its body,
//! as by a redirect.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, Request, header};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Visitor;

const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

pub(super) fn expects_continue(headers: &HeaderMap) -> bool {
    headers.get(header::EXPECT).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"))
}

/// How long to look out for a body that the client sends unasked. `None` if it is to be asked at once.
fn grace_period(headers: &HeaderMap) -> Option<Duration> {
    if !expects_continue(headers) {
        return None;
    }
    let agent = headers.get(header::USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    match agent.split('/').next() {
        // These wait for the reply, so any delay would be added to each of their loads.
        Some("curl" | "Apache-HttpClient") => None,
        // This never waits, but TCP may hold its body back until the head has been acknowledged.
        Some("Fluent-Bit") => Some(Duration::from_secs(5)),
        _ => Some(Duration::from_millis(10)),
    }
}

/// Tells a connection's socket whether to ask for the body of its present request.
#[derive(Clone, Default)]
pub(super) struct ContinueGate(Arc<Mutex<Option<oneshot::Receiver<()>>>>);

impl ContinueGate {
    /// Must be called before hyper next writes. The future gives the request back with its body whole.
    pub(super) fn watch(&self, request: Request<Body>) -> impl Future<Output = Request<Body>> + use<> {
        let (ask, outcome) = oneshot::channel();
        let grace_period = grace_period(request.headers());
        *self.0.lock() = grace_period.map(|_| outcome);
        async move {
            let Some(grace_period) = grace_period else { return request };
            let (mut head, body) = request.into_parts();
            let mut pieces = body.into_data_stream().peekable();
            if timeout(grace_period, Pin::new(&mut pieces).peek()).await.is_ok() {
                if let Some(visitor) = head.extensions.get_mut::<Visitor>() {
                    visitor.awaits_continue = false;
                }
                return Request::from_parts(head, Body::from_stream(pieces));
            }
            let on_first_read = async move {
                _ = ask.send(());
                pieces
            };
            Request::from_parts(head, Body::from_stream(on_first_read.flatten_stream()))
        }
    }

    /// Whether `bytes` start with an interim reply that is to be left out. Only the first write after a
    /// request's head can be one.
    fn poll_omits(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<bool> {
        let mut outcome = self.0.lock();
        let omits = match outcome.as_mut().filter(|_| bytes.starts_with(CONTINUE)) {
            Some(asked) => ready!(Pin::new(asked).poll(context)).is_err(),
            None => false,
        };
        *outcome = None;
        Poll::Ready(omits)
    }
}

pub(super) struct GatedSocket<T> {
    pub(super) socket: T,
    pub(super) gate: ContinueGate,
}

impl<T: AsyncRead + Unpin> AsyncRead for GatedSocket<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for GatedSocket<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let Some(first) = slices.first()
            && ready!(self.gate.poll_omits(context, first))
        {
            return Poll::Ready(Ok(CONTINUE.len()));
        }
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
