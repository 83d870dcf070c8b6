//! A producer, and librdkafka's mock cluster inside it.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::bindings::{
    rd_kafka_handle_mock_cluster, rd_kafka_mock_partition_delete_records, rd_kafka_mock_topic_delete,
};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};

pub(crate) struct Kafka {
    producer: BaseProducer,
    pub(crate) brokers: String,
    pub(crate) topic: String,
}

impl Kafka {
    /// With the topic `events`.
    pub(crate) fn mock(partitions: i32) -> Self {
        let producer: BaseProducer =
            ClientConfig::new().set("test.mock.num.brokers", "1").set("log_level", "0").create().unwrap();
        let brokers = producer.client().mock_cluster().unwrap().bootstrap_servers();
        let kafka = Self { producer, brokers, topic: "events".to_owned() };
        kafka.cluster().create_topic("events", partitions, 1).unwrap();
        kafka
    }

    pub(crate) fn at(brokers: &str, topic: &str) -> Self {
        let producer = ClientConfig::new().set("bootstrap.servers", brokers).create().unwrap();
        Self { producer, brokers: brokers.to_owned(), topic: topic.to_owned() }
    }

    pub(crate) fn cluster(&self) -> MockCluster<'_, DefaultProducerContext> {
        self.producer.client().mock_cluster().unwrap()
    }

    /// The FROM KAFKA clause. `more` is further properties, each after a comma.
    pub(crate) fn source(&self, more: &str) -> String {
        format!(
            "FROM KAFKA ('kafka_broker_list' = '{}', 'kafka_topic' = '{}'{more})",
            self.brokers, self.topic
        )
    }

    pub(crate) fn whole_topic(&self) -> String {
        self.source(", 'property.kafka_default_offsets' = 'OFFSET_BEGINNING'")
    }

    pub(crate) fn send(&self, partition: i32, values: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for value in values {
            let record = BaseRecord::<(), _>::to(&self.topic).partition(partition).payload(value.as_ref());
            self.producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    /// Sends one message to partition 0. `timestamp` is in milliseconds.
    pub(crate) fn send_with(
        &self,
        key: &[u8],
        timestamp: i64,
        headers: &[(&str, Option<&[u8]>)],
        value: Option<&[u8]>,
    ) {
        let add =
            |all: OwnedHeaders, &(key, value): &(&str, Option<&[u8]>)| all.insert(Header { key, value });
        let headers = headers.iter().fold(OwnedHeaders::new(), add);
        let mut record =
            BaseRecord::to(&self.topic).partition(0).key(key).timestamp(timestamp).headers(headers);
        record.payload = value;
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
        self.producer.flush(Duration::from_secs(60)).unwrap();
    }

    /// Another producer, which knows nothing yet of the topic.
    pub(crate) fn new_producer(&self) -> Self {
        Self::at(&self.brokers, &self.topic)
    }

    /// What retention does.
    pub(crate) fn delete_before(&self, partition: i32, offset: i64) {
        // SAFETY: the cluster lives as long as the producer, and the name is a C string.
        let outcome = unsafe {
            let cluster = rd_kafka_handle_mock_cluster(self.producer.client().native_ptr());
            rd_kafka_mock_partition_delete_records(cluster, c"events".as_ptr(), partition, offset)
        };
        assert_eq!(outcome as i32, 0);
    }

    /// Deletes the topic and makes it again. It gets four partitions, as it would if the mock made it first,
    /// on a client's request.
    pub(crate) fn replace_topic(&self) {
        // SAFETY: as above.
        let outcome = unsafe {
            rd_kafka_mock_topic_delete(
                rd_kafka_handle_mock_cluster(self.producer.client().native_ptr()),
                c"events".as_ptr(),
            )
        };
        assert_eq!(outcome as i32, 0);
        _ = self.cluster().create_topic("events", 4, 1);
    }
}
