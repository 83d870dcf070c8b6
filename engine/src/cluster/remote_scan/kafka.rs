//! A Routine Load task on a backend: it reads from the offsets that it is given, and reports those that it reaches.

use std::sync::Arc;
use std::time::Instant;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use quayside_kafka::{Offsets, Source};
use quayside_tvf::{Layout, MessageOptions, Messages, Piece, Reader};
use quayside_types::{Error, Result, bail};
use serde::{Deserialize, Serialize};

use crate::backend::blocking;
use crate::cluster::relay::LoadPart;
use crate::cluster::waiting::Waiting;
use crate::scan::kafka::{Fetcher, TaskLimits};

/// The consumers that a backend keeps connected between tasks, by their lane and the offsets that they have reached.
pub(in crate::cluster) type Consumers = Arc<Waiting<Arc<Fetcher>>>;

/// A task of a job for one table.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KafkaTask {
    /// Shared by tasks that follow one another, with the same settings.
    pub(crate) lane: String,
    pub(crate) source: Source,
    pub(crate) messages: MessageOptions,
    pub(crate) layout: Layout,
    pub(crate) from: Offsets,
    pub(crate) limits: TaskLimits,
}

struct Reading {
    task: KafkaTask,
    consumers: Consumers,
    load: Arc<LoadPart>,
    fetcher: Arc<Fetcher>,
    started: Instant,
    count: u64,
}

impl KafkaTask {
    fn consumer_key(&self, next: &Offsets) -> String {
        format!("{} {next:?}", self.lane)
    }

    pub(super) fn pieces(
        self,
        reader: Arc<Reader>,
        consumers: Consumers,
        load: Arc<LoadPart>,
    ) -> BoxStream<'static, Result<Piece>> {
        let start = async move {
            let fetcher = match consumers.take(&self.consumer_key(&self.from)) {
                Some(kept) => kept,
                None => Fetcher::connect(&self.source, &self.messages, &self.from).await?,
            };
            let reading = Reading { task: self, consumers, load, fetcher, started: Instant::now(), count: 0 };
            Ok::<_, Error>(stream::try_unfold(Some(reading), |reading| async {
                match reading {
                    Some(reading) => reading.fetch().await.map(Some),
                    None => Ok(None),
                }
            }))
        };
        let reads = stream::once(start).try_flatten();
        reads
            .try_filter_map(move |read| std::future::ready(Ok(read.map(|read| reader.read_messages(read)))))
            .boxed()
    }
}

impl Reading {
    /// The messages of one read, and itself if the task goes on.
    async fn fetch(mut self) -> Result<(Option<Messages>, Option<Self>)> {
        let layout = self.task.layout.clone();
        let mut fetched = self.fetcher.fetch(move |_| Ok(layout.clone())).await?;
        let messages = fetched.tables.pop().map(|(_, messages)| messages);
        if !fetched.tables.is_empty() || !fetched.nameless.is_empty() {
            bail!(Internal, "a backend was given a task for several tables");
        }
        self.count += fetched.count;
        let progress = self.load.meter.advance(|progress| {
            progress.bytes += fetched.bytes;
            progress.next = Some(fetched.reached.next.clone());
        });
        // The coordinator has seen new messages, which a consumer that was caught up may not have been sent yet.
        let has_moved = fetched.reached.next != self.task.from;
        let is_caught_up = has_moved && fetched.reached.is_caught_up;
        let counters = &self.load.write.counters;
        if !self.task.limits.are_reached(self.count, progress.bytes, counters, self.started, is_caught_up) {
            return Ok((messages, Some(self)));
        }
        if !has_moved {
            // A consumer that is cut off from Kafka just gets nothing. This fails instead.
            let fetcher = Arc::clone(&self.fetcher);
            blocking(move || fetcher.kafka.partitions()).await?;
        }
        self.consumers.put(&self.task.consumer_key(&fetched.reached.next), self.fetcher);
        Ok((messages, None))
    }
}
