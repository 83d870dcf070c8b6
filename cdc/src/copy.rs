//! The first copy. Tables are cut into pieces, and each connection takes the next piece that is left.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::StringArray;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use quayside_types::{Result, error};
use tokio::sync::mpsc;

use crate::rows::Column;
use crate::task::Producer;

const BATCH_BYTES: usize = 4 << 20;
/// A table is cut into no more pieces than this, however small `snapshot_split_size` is.
pub(crate) const MAX_PIECES: u64 = 4096;

type Batch = (usize, Vec<StringArray>);

/// What one connection copies. Dropping it closes the connection.
pub type CopyStream = BoxStream<'static, Result<Batch>>;

/// A query for some of a table's rows.
pub(crate) struct Piece {
    pub table: usize,
    pub query: String,
}

/// The conditions that cut the values of `column` at ascending `bounds`. The first and last are open.
pub(crate) fn ranges(column: &str, bounds: &[String]) -> Vec<String> {
    let range = |piece: usize| {
        let from = piece.checked_sub(1).map(|before| format!("{column} >= {}", bounds[before]));
        let until = bounds.get(piece).map(|bound| format!("{column} < {bound}"));
        let conditions: Vec<_> = from.into_iter().chain(until).collect();
        if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) }
    };
    (0..=bounds.len()).map(range).collect()
}

/// One connection's share of the copy. It gathers rows into batches, across the pieces of a table.
pub(crate) struct Batcher {
    pieces: Arc<Mutex<VecDeque<Piece>>>,
    sender: mpsc::Sender<Result<Batch>>,
    table: usize,
    columns: Vec<Column>,
}

impl Batcher {
    /// `None` once every piece is taken, and this connection's rows are sent.
    pub(crate) async fn next_piece(&mut self) -> Result<Option<Piece>> {
        let piece = self.pieces.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        if piece.as_ref().is_none_or(|piece| piece.table != self.table) {
            self.send().await?;
        }
        self.table = piece.as_ref().map_or(0, |piece| piece.table);
        Ok(piece)
    }

    pub(crate) fn columns(&mut self, width: usize) -> &mut [Column] {
        self.columns.resize_with(width, Column::new);
        &mut self.columns
    }

    pub(crate) fn is_full(&self) -> bool {
        self.columns.iter().map(Column::bytes).sum::<usize>() >= BATCH_BYTES
    }

    pub(crate) async fn send(&mut self) -> Result<()> {
        let columns: Vec<_> = self.columns.drain(..).map(Column::finish).collect::<Result<_>>()?;
        if columns.is_empty() {
            return Ok(());
        }
        self.sender
            .send(Ok((self.table, columns)))
            .await
            .map_err(|_| error!(Cancelled, "The copy was dropped"))
    }
}

/// Runs `read` on each connection, in a task of its own.
pub(crate) fn streams<C, F>(
    connections: Vec<C>,
    pieces: VecDeque<Piece>,
    read: impl Fn(C, Batcher) -> F,
) -> Vec<CopyStream>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let pieces = Arc::new(Mutex::new(pieces));
    let spawn = |connection| {
        let producer = Producer::spawn(|sender| {
            read(connection, Batcher { pieces: pieces.clone(), sender, table: 0, columns: Vec::new() })
        });
        let next = async |mut producer: Producer<Batch>| Some((producer.items.recv().await?, producer));
        stream::unfold(producer, next).fuse().boxed()
    };
    connections.into_iter().map(spawn).collect()
}
