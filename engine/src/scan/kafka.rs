//! A Routine Load task's reads from Kafka, each made into records for the tables that they are for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use quayside_kafka::{Consumer, Offsets, Reached, Source};
use quayside_tvf::{
    Envelope, Layout, Message, MessageOptions, Messages, Registry, Stray, Translated, Translator,
};
use quayside_types::Result;
use serde::{Deserialize, Serialize};

use crate::backend::blocking;
use crate::pipeline::counters::LoadCounters;
use crate::pipeline::rejects::Reject;

const READ_TIME: Duration = Duration::from_millis(100);

/// When a task stops reading.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TaskLimits {
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
    /// With more bad rows than this, its commit would be refused.
    pub(crate) errors: u64,
    pub(crate) longest: Duration,
    /// For so long it reads on even if it has caught up.
    pub(crate) shortest: Duration,
}

impl TaskLimits {
    pub(crate) fn are_reached(
        &self,
        messages: u64,
        bytes: u64,
        counters: &LoadCounters,
        started: Instant,
        is_caught_up: bool,
    ) -> bool {
        let elapsed = started.elapsed();
        let is_full = messages >= self.messages || bytes >= self.bytes || elapsed >= self.longest;
        is_full || counters.counts().filtered > self.errors || is_caught_up && elapsed >= self.shortest
    }
}

pub(crate) struct Fetcher {
    pub(crate) kafka: Box<dyn Consumer>,
    registry: Option<Registry>,
    options: MessageOptions,
}

/// The messages of one read.
pub(crate) struct Fetched {
    /// By the table that they name. In a job for one table, that is the empty name.
    pub(crate) tables: Vec<(Vec<u8>, Messages)>,
    pub(crate) nameless: Vec<Reject>,
    pub(crate) count: u64,
    pub(crate) bytes: u64,
    pub(crate) reached: Reached,
}

impl Fetcher {
    pub(crate) async fn connect(
        source: &Source,
        options: &MessageOptions,
        first: &Offsets,
    ) -> Result<Arc<Self>> {
        let (source, options, first) = (source.clone(), options.clone(), first.clone());
        blocking(move || {
            let kafka = source.connect()?;
            kafka.assign(&first)?;
            let is_debezium = options.envelope == Some(Envelope::Debezium);
            let registry = options.registry.as_ref().map(|address| Registry::new(address, is_debezium));
            Ok(Arc::new(Self { kafka, registry: registry.transpose()?, options }))
        })
        .await
    }

    /// `layout_of` is given a table's name. After an error the consumer is past messages that nobody has, so it must
    /// not be read again.
    pub(crate) async fn fetch(
        self: &Arc<Self>,
        layout_of: impl Fn(&[u8]) -> Result<Layout> + Send + 'static,
    ) -> Result<Fetched> {
        let fetcher = Arc::clone(self);
        blocking(move || fetcher.read(&layout_of)).await
    }

    fn read(&self, layout_of: &dyn Fn(&[u8]) -> Result<Layout>) -> Result<Fetched> {
        let options = &self.options;
        let mut translator = Translator::new(options, self.registry.as_ref(), layout_of);
        let mut count = 0;
        let mut bytes = 0;
        let reached = self.kafka.read(Messages::FULL, READ_TIME, &mut |message| {
            let quayside_kafka::Message { partition, offset, value, key, timestamp, headers } = message;
            if value.is_empty() {
                return Ok(0);
            }
            count += 1;
            bytes += value.len() as u64;
            let headers = &if options.reads_headers() { headers() } else { Vec::new() };
            let made = translator.add(&Message { partition, offset, value, key, timestamp, headers })?;
            Ok(made.max(value.len()))
        })?;
        let Translated { tables, strays } = translator.finish();
        let reject = |Stray { partition, offset, reason, record }| Reject {
            message: Some((partition, offset)),
            record,
            ..Reject::because(reason)
        };
        Ok(Fetched { tables, nameless: strays.into_iter().map(reject).collect(), count, bytes, reached })
    }
}
