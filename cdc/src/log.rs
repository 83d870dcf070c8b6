//! Reads a source's log in a task, and hands it over in chunks.
//!
//! The task goes on gathering while the caller writes, so a slow caller gets few large chunks and a quick one gets
//! each transaction at once. It holds one finished chunk and one unfinished, and then stops reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use quayside_types::{Result, bail, error};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::chunk::ChunkBuilder;
use crate::task::Producer;
use crate::{Chunk, Position};

const TICK: Duration = Duration::from_millis(250);
/// A source that is silent for this long is asked for a sign of life.
const QUIET: Duration = Duration::from_secs(10);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);

/// A connection that streams a log.
pub(crate) trait Reader: Send + 'static {
    /// Decodes one message. It gives false, without waiting, if none has arrived.
    fn decode(&mut self, chunk: &mut ChunkBuilder) -> impl Future<Output = Result<bool>> + Send;

    /// Waits for more to arrive. It is cancel-safe.
    fn wait(&mut self) -> impl Future<Output = Result<()>> + Send;

    /// Called at each tick, even while nothing is read.
    fn report(&mut self, acknowledged: u64, wants_reply: bool) -> impl Future<Output = Result<()>> + Send;

    /// The end of the last transaction that was decoded.
    fn position(&self) -> Position;
}

/// What a chunk without steps says. It is true once every chunk that was sent has been received.
struct Idle {
    end: Option<Position>,
    is_caught_up: bool,
}

/// The log from some position on. It reads ahead, within a bound, while the caller writes.
pub struct Log {
    chunks: Producer<Chunk>,
    idle: watch::Receiver<Idle>,
    is_wanted: watch::Sender<bool>,
    acknowledged: Arc<AtomicU64>,
}

impl Log {
    pub(crate) fn spawn(reader: impl Reader, tables: usize) -> Self {
        let (idle_sender, idle) = watch::channel(Idle { end: Some(reader.position()), is_caught_up: false });
        let is_wanted = watch::Sender::new(false);
        let acknowledged = Arc::new(AtomicU64::new(0));
        let chunks = Producer::spawn(|sender| {
            let task = ReadAhead {
                reader,
                chunk: ChunkBuilder::new(tables),
                sender,
                idle: idle_sender,
                is_wanted: is_wanted.clone(),
                acknowledged: acknowledged.clone(),
            };
            task.run()
        });
        Self { chunks, idle, is_wanted, acknowledged }
    }

    /// What has arrived, as soon as that is a whole transaction or a full chunk. If nothing comes for `patience`,
    /// the chunk has no steps, and its end may still have moved past what other tables wrote. It is cancel-safe.
    pub async fn next(&mut self, patience: Duration) -> Result<Chunk> {
        if self.chunks.items.is_empty() {
            self.is_wanted.send_replace(true);
        }
        if let Ok(chunk) = timeout(patience, self.chunks.items.recv()).await {
            return chunk.unwrap_or_else(|| Err(error!(Io, "The source's log is closed")));
        }
        // While this is borrowed no chunk can be sent, so the position never passes one that is waiting.
        let idle = self.idle.borrow();
        self.chunks.items.try_recv().unwrap_or_else(|_| {
            let end = idle.end.clone();
            Ok(Chunk { steps: Vec::new(), end, committed_at: None, is_caught_up: idle.is_caught_up })
        })
    }

    /// Lets the source discard its log up to `position`.
    pub fn acknowledge(&self, position: &Position) {
        // MySQL keeps its log for a time, whatever its readers do.
        if let Position::Postgres { lsn, .. } = position {
            self.acknowledged.fetch_max(*lsn, Ordering::Relaxed);
        }
    }
}

struct ReadAhead<R> {
    reader: R,
    chunk: ChunkBuilder,
    sender: mpsc::Sender<Result<Chunk>>,
    idle: watch::Sender<Idle>,
    is_wanted: watch::Sender<bool>,
    acknowledged: Arc<AtomicU64>,
}

impl<R: Reader> ReadAhead<R> {
    async fn run(mut self) -> Result<()> {
        let outcome = self.read().await;
        // The transactions before a failure are still good.
        if self.chunk.is_whole && !self.chunk.is_empty() {
            let chunk = self.chunk.take(self.reader.position(), false);
            _ = self.sender.send(chunk).await;
        }
        outcome
    }

    async fn read(&mut self) -> Result<()> {
        let mut demand = self.is_wanted.subscribe();
        let mut next_tick = Instant::now();
        let mut silence = Duration::ZERO;
        // Whether the chunk has taken what there was, or has been gathered for a whole tick.
        let mut is_ripe = false;
        for turn in 0_u64.. {
            let is_drained = !self.reader.decode(&mut self.chunk).await?;
            let is_tick = (is_drained || turn % 64 == 0) && Instant::now() >= next_tick;
            if !is_drained {
                silence = Duration::ZERO;
            }
            if is_tick {
                next_tick = Instant::now() + TICK;
                silence += TICK;
                if silence > SILENCE_TIMEOUT {
                    bail!(Io, "The source has sent nothing for {} s", SILENCE_TIMEOUT.as_secs());
                }
                self.reader.report(self.acknowledged.load(Ordering::Relaxed), silence > QUIET).await?;
            }
            if self.chunk.is_empty() {
                if is_drained || is_tick {
                    let is_caught_up = is_drained && self.chunk.is_current;
                    self.idle.send_replace(Idle { end: Some(self.reader.position()), is_caught_up });
                }
            } else {
                is_ripe |= is_drained || is_tick;
                if self.chunk.is_full() || is_ripe && self.chunk.is_whole && *demand.borrow_and_update() {
                    self.send(is_drained).await?;
                    is_ripe = false;
                }
            }
            if is_drained {
                tokio::select! {
                    arrival = self.reader.wait() => arrival?,
                    _ = demand.changed() => {}
                    () = sleep_until(next_tick) => {}
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, is_drained: bool) -> Result<()> {
        let permit = loop {
            match timeout(TICK, self.sender.reserve()).await {
                Ok(permit) => break permit.map_err(|_| error!(Cancelled, "The log was dropped"))?,
                Err(_) => self.reader.report(self.acknowledged.load(Ordering::Relaxed), false).await?,
            }
        };
        let chunk = self.chunk.take(self.reader.position(), is_drained);
        // A chunk that could not be finished has lost rows, so nothing may follow it.
        let chunk = chunk.inspect_err(|_| self.chunk.is_whole = false)?;
        self.is_wanted.send_replace(false);
        self.idle.send_modify(|idle| {
            *idle = Idle { end: chunk.end.clone(), is_caught_up: chunk.is_caught_up };
            permit.send(Ok(chunk));
        });
        Ok(())
    }
}
