//! [`Consumer`] on librdkafka. Partitions are assigned by hand, so no group ever rebalances them.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quayside_types::{Error, Result, bail, error};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::metadata::Metadata;
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

use crate::{Consumer, Message, Offsets, Point, Reached, Source, headers, topic_id};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MEND_OFFSET: &str = "Set kafka_partitions and kafka_offsets with ALTER ROUTINE LOAD, then RESUME";

/// Keeps librdkafka's latest words, which say more than its error codes.
#[derive(Default)]
struct Reasons(Mutex<String>);

impl ClientContext for Reasons {
    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(error.rdkafka_error_code(), Some(Code::AllBrokersDown | Code::PartitionEOF) | None) {
            reason.clone_into(&mut self.0.lock());
        }
    }
}

impl ConsumerContext for Reasons {}

/// Closing a consumer waits on the brokers, so this leaves that to a thread of its own.
struct Handle(Option<BaseConsumer<Reasons>>);

impl std::ops::Deref for Handle {
    type Target = BaseConsumer<Reasons>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("only dropping takes the consumer")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let consumer = self.0.take();
        _ = std::thread::Builder::new().name("quayside-kafka-close".to_owned()).spawn(|| drop(consumer));
    }
}

struct Client {
    consumer: Handle,
    topic: String,
    /// Whether the user has asked to jump past an offset that is out of range.
    may_reset: bool,
    announces: bool,
    reading: Mutex<Reading>,
}

#[derive(Default)]
struct Reading {
    next: Offsets,
    behind: BTreeSet<i32>,
}

fn config(source: &Source) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("auto.offset.reset", "error").set("isolation.level", "read_committed");
    config.set("check.crcs", "true");
    // The default stops fetching for a whole second each time the local queue fills.
    config.set("fetch.queue.backoff.ms", "10").set("client.id", "quayside");
    // The end of a partition is known only from a fetch that comes back empty, and a commit waits for that.
    config.set("fetch.wait.max.ms", "100");
    for (key, value) in source.settings.iter() {
        config.set(key, value);
    }
    config.set("bootstrap.servers", &source.brokers).set("enable.partition.eof", "true");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    config
}

fn bad_setting(error: KafkaError) -> Error {
    match error {
        // Its own text would show the value.
        KafkaError::ClientConfig(_, why, key, _) => error!(Invalid, "property.{key}: {why}"),
        other => error!(Invalid, "cannot set up the Kafka client: {other}"),
    }
}

pub(crate) fn check(source: &Source) -> Result<()> {
    config(source).create_native_config().map(drop).map_err(bad_setting)
}

pub(crate) fn connect(source: &Source) -> Result<Box<dyn Consumer>> {
    Ok(Box::new(Client {
        consumer: Handle(Some(config(source).create_with_context(Reasons::default()).map_err(bad_setting)?)),
        topic: source.topic.clone(),
        may_reset: source.settings.get("auto.offset.reset").is_some_and(|policy| policy != "error"),
        announces: source.settings.get("enable.auto.commit") != Some("false"),
        reading: Mutex::default(),
    }))
}

impl Client {
    fn failure(&self, cause: KafkaError) -> Error {
        // Reasons are delivered by polling. A consumer that has failed is never read from again.
        for _ in 0..100 {
            self.consumer.poll(Duration::ZERO);
        }
        let reason = self.consumer.context().0.lock().clone();
        error!(Io, "Kafka topic {}: {cause}{}{reason}", self.topic, if reason.is_empty() { "" } else { ": " })
    }

    fn metadata(&self) -> Result<Metadata> {
        self.consumer.fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT).map_err(|cause| self.failure(cause))
    }

    fn list(&self, offsets: impl Iterator<Item = (i32, Offset)>) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            list.add_partition_offset(&self.topic, partition, offset).map_err(|cause| self.failure(cause))?;
        }
        Ok(list)
    }

    fn exact_list(&self, offsets: &Offsets) -> Result<TopicPartitionList> {
        self.list(offsets.iter().map(|(&partition, &offset)| (partition, Offset::Offset(offset))))
    }

    fn check_in_range(&self, next: &Offsets) -> Result<()> {
        let partitions: Vec<i32> = next.keys().copied().collect();
        let (firsts, ends) =
            (self.offsets(&partitions, Point::Beginning)?, self.offsets(&partitions, Point::End)?);
        for (partition, offset) in next {
            let (first, end) = (firsts[partition], ends[partition]);
            if !(first..=end).contains(offset) {
                bail!(
                    Invalid,
                    "Offset out of range: partition {partition} of {} is to be read from {offset}, but it runs from {first} to {end}. {MEND_OFFSET}",
                    self.topic
                );
            }
        }
        Ok(())
    }
}

fn known_offsets(list: &TopicPartitionList) -> Offsets {
    let known = |entry: &rdkafka::topic_partition_list::TopicPartitionListElem| match entry.offset() {
        Offset::Offset(offset) => Some((entry.partition(), offset)),
        _ => None,
    };
    list.elements().iter().filter_map(known).collect()
}

impl Consumer for Client {
    fn partitions(&self) -> Result<Vec<i32>> {
        // Unpolled, its notices would pile up.
        while self.reading.lock().next.is_empty() && self.consumer.poll(Duration::ZERO).is_some() {}
        let metadata = self.metadata()?;
        let mut partitions = Vec::new();
        for topic in metadata.topics() {
            if let Some(code) = topic.error() {
                return Err(self.failure(KafkaError::MetadataFetch(code.into())));
            }
            partitions.extend(topic.partitions().iter().map(|partition| partition.id()));
        }
        if partitions.is_empty() {
            bail!(Io, "Kafka topic {} has no partitions", self.topic);
        }
        partitions.sort_unstable();
        Ok(partitions)
    }

    fn topic_id(&self) -> Result<Option<String>> {
        let topic =
            CString::new(self.topic.as_str()).map_err(|cause| error!(Invalid, "kafka_topic: {cause}"))?;
        let metadata = self.metadata()?;
        // The broker that has just answered is up, but a bootstrap address has no id.
        let brokers = metadata.brokers().iter().map(|broker| broker.id());
        let Some(broker) = brokers.max_by_key(|id| *id == metadata.orig_broker_id()) else {
            bail!(Io, "Kafka topic {}: the cluster names no broker", self.topic)
        };
        topic_id::fetch(self.consumer.client(), broker, &topic, REQUEST_TIMEOUT)
            .map_err(|code| self.failure(KafkaError::MetadataFetch(code)))
    }

    fn offsets(&self, partitions: &[i32], point: Point) -> Result<Offsets> {
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        let time = match point {
            Point::Beginning => Offset::Beginning,
            Point::End => Offset::End,
            Point::Time(millis) => Offset::Offset(millis.max(0)),
        };
        let asked = self.list(partitions.iter().map(|&partition| (partition, time)))?;
        let found =
            self.consumer.offsets_for_times(asked, REQUEST_TIMEOUT).map_err(|cause| self.failure(cause))?;
        found.elements().iter().try_for_each(|entry| entry.error()).map_err(|cause| self.failure(cause))?;
        let found = known_offsets(&found);
        if !matches!(point, Point::Time(_))
            && partitions.iter().any(|partition| !found.contains_key(partition))
        {
            bail!(Io, "Kafka topic {} did not give the offsets of all its partitions", self.topic);
        }
        Ok(found)
    }

    fn assign(&self, next: &Offsets) -> Result<()> {
        if !self.may_reset {
            self.check_in_range(next)?;
        }
        *self.reading.lock() = Reading { next: next.clone(), behind: next.keys().copied().collect() };
        self.consumer.assign(&self.exact_list(next)?).map_err(|cause| self.failure(cause))
    }

    fn read(
        &self,
        mut bytes: usize,
        time: Duration,
        take: &mut dyn FnMut(Message) -> Result<usize>,
    ) -> Result<Reached> {
        let (deadline, mut reading) = (Instant::now() + time, self.reading.lock());
        let Reading { next, behind } = &mut *reading;
        let (mut left, mut last_partition) = (time, None);
        for turn in 1_usize.. {
            // Asking the clock costs as much as taking a message that is waiting.
            let mut polled = self.consumer.poll(Duration::ZERO);
            if polled.is_none() || turn % 256 == 0 {
                left = deadline.saturating_duration_since(Instant::now());
                polled = polled.or_else(|| self.consumer.poll(left));
            }
            match polled {
                Some(Ok(message)) => {
                    let (partition, offset) = (message.partition(), message.offset());
                    if let Some(next) =
                        next.get_mut(&partition).filter(|next| offset >= **next || self.may_reset)
                    {
                        *next = offset + 1;
                        if last_partition.replace(partition) != Some(partition) {
                            behind.insert(partition);
                        }
                        bytes = bytes.saturating_sub(take(Message {
                            partition,
                            offset,
                            value: message.payload().unwrap_or_default(),
                            key: message.key(),
                            timestamp: message.timestamp().to_millis(),
                            headers: &|| headers::of(&message),
                        })?);
                    }
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    behind.remove(&partition);
                    last_partition = None;
                    // This also counts the markers that end a producer's transactions.
                    let position = self.consumer.position().map_err(|cause| self.failure(cause))?;
                    if let (Some(next), Some(&past)) =
                        (next.get_mut(&partition), known_offsets(&position).get(&partition))
                    {
                        *next = past.max(*next);
                    }
                    if behind.is_empty() {
                        break;
                    }
                }
                // The client reconnects by itself, and carries on from where it was.
                None
                | Some(Err(KafkaError::MessageConsumption(
                    Code::BrokerTransportFailure
                    | Code::AllBrokersDown
                    | Code::Resolve
                    | Code::OperationTimedOut,
                ))) => {}
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    let reason = self.consumer.context().0.lock().clone();
                    bail!(Invalid, "Offset out of range in {}: {reason}. {MEND_OFFSET}", self.topic)
                }
                Some(Err(KafkaError::MessageConsumption(Code::BadMessage))) => {
                    bail!(
                        Io,
                        "Kafka topic {}: a batch of messages is damaged, or fails its CRC check",
                        self.topic
                    )
                }
                // After some errors, such as a batch that will not decompress, the client skips messages.
                Some(Err(cause)) => return Err(self.failure(cause)),
            }
            if bytes == 0 || left.is_zero() {
                break;
            }
        }
        Ok(Reached { next: next.clone(), is_caught_up: behind.is_empty() })
    }

    fn announce(&self, next: &Offsets) {
        if self.announces
            && let Ok(list) = self.exact_list(next)
        {
            _ = self.consumer.commit(&list, CommitMode::Async);
        }
    }
}
