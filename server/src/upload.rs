//! The data that a SQL client sends after its statement, on the way to the load.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream;
use quayside::{Outcome, Result, Session, Unparsed};
use quayside_types::error;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::connection::Backend;

/// Clients may send one row at a time, which is too little to pass between threads.
const PIECE_BYTES: usize = 256 << 10;

/// Dropping it aborts the load.
pub(crate) struct Upload {
    /// `None` marks the end, so that a channel that just closes is a body cut short.
    pieces: mpsc::Sender<Option<Bytes>>,
    unsent: Vec<u8>,
    load: AbortOnDropHandle<Result<Outcome>>,
}

impl Upload {
    pub(crate) fn start(backend: &Backend, session: Arc<Mutex<Session>>, statement: Unparsed) -> Self {
        let (pieces, receiver) = mpsc::channel(4);
        let body = stream::try_unfold(receiver, |mut receiver| async move {
            let piece: Option<Bytes> =
                receiver.recv().await.ok_or_else(|| error!(Io, "the data ended early"))?;
            Ok(piece.map(|piece| (piece, receiver)))
        });
        let load = backend.runtime.spawn(async move { session.lock().await.copy(statement, body).await });
        Self { pieces, unsent: Vec::new(), load: AbortOnDropHandle::new(load) }
    }

    /// Takes the data at once. The future waits until the load has room for more.
    pub(crate) fn add(&mut self, data: &[u8]) -> impl Future<Output = ()> + use<> {
        self.unsent.extend_from_slice(data);
        let full = (self.unsent.len() >= PIECE_BYTES)
            .then(|| (self.pieces.clone(), std::mem::take(&mut self.unsent)));
        async move {
            if let Some((pieces, piece)) = full {
                // A load that has failed says why at the end.
                _ = pieces.send(Some(piece.into())).await;
            }
        }
    }

    pub(crate) async fn finish(self) -> Result<Outcome> {
        for piece in [Some(self.unsent.into()), None] {
            _ = self.pieces.send(piece).await;
        }
        self.load.await.map_err(|cause| error!(Internal, "{cause}")).flatten()
    }
}
