//! Reads one Kafka topic from offsets that the caller keeps. Every call blocks.
//!
//! Only the `librdkafka` feature gives a working client, so that people who embed the engine need not
//! compile it.

#[cfg(feature = "librdkafka")]
mod client;
#[cfg(feature = "librdkafka")]
mod headers;
mod settings;
#[cfg(feature = "librdkafka")]
mod topic_id;

use std::collections::BTreeMap;
use std::time::Duration;

use quayside_types::{Properties, Result, bail};

/// An offset for each partition.
pub type Offsets = BTreeMap<i32, i64>;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Source {
    pub brokers: String,
    pub topic: String,
    /// librdkafka's settings.
    pub settings: Properties,
}

#[derive(Clone, Copy)]
pub enum Point {
    Beginning,
    End,
    /// Milliseconds since the Unix epoch.
    Time(i64),
}

/// A header's name and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

pub struct Message<'a> {
    pub partition: i32,
    pub offset: i64,
    pub value: &'a [u8],
    pub key: Option<&'a [u8]>,
    /// Milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
    /// They are parsed only on request.
    pub headers: &'a dyn Fn() -> Vec<Header<'a>>,
}

/// What one [`Consumer::read`] got through.
pub struct Reached {
    /// The next offset of every assigned partition.
    pub next: Offsets,
    /// Whether every partition has been read to its end.
    pub is_caught_up: bool,
}

/// Errors are `Io` if trying again may help, and `Invalid` if it cannot.
pub trait Consumer: Send + Sync {
    fn partitions(&self) -> Result<Vec<i32>>;

    /// What tells the topic from an earlier one of the same name. `None` if the brokers keep no ids.
    fn topic_id(&self) -> Result<Option<String>>;

    /// Leaves out the partitions that have no message at or after a time.
    fn offsets(&self, partitions: &[i32], point: Point) -> Result<Offsets>;

    /// Fails if an offset is no longer, or not yet, in its partition.
    fn assign(&self, next: &Offsets) -> Result<()>;

    /// Passes on messages until they come to `bytes`, the consumer has caught up, or `time` is over.
    /// `take` says how many bytes each counts for.
    fn read(
        &self,
        bytes: usize,
        time: Duration,
        take: &mut dyn FnMut(Message) -> Result<usize>,
    ) -> Result<Reached>;

    /// Tells the consumer group, for Kafka's own monitoring tools. Nothing is ever read back.
    fn announce(&self, next: &Offsets);
}

impl Source {
    /// Checks the settings without touching the network.
    pub fn check(&self) -> Result<()> {
        if self.brokers.contains('@') {
            bail!(
                Invalid,
                "kafka_broker_list may not hold a login: use property.sasl.username and property.sasl.password"
            );
        }
        for (key, value) in self.settings.iter() {
            if !settings::is_allowed(key) {
                bail!(
                    Unsupported,
                    "property.{key} is not supported. Leave it out, or set it to \"\" with ALTER ROUTINE LOAD"
                );
            }
            if key.ends_with(".location") && value.starts_with("FILE:") {
                bail!(
                    Unsupported,
                    "property.{key}: FILE: is not supported. Give a path on the server, or the text in a setting such as ssl.ca.pem"
                );
            }
        }
        client::check(self)
    }

    /// The first setting that names a file on the server.
    pub fn local_file(&self) -> Option<&str> {
        self.settings.iter().map(|(key, _)| key).find(|key| key.ends_with(".location"))
    }

    pub fn connect(&self) -> Result<Box<dyn Consumer>> {
        self.check().and_then(|()| client::connect(self))
    }
}

#[cfg(not(feature = "librdkafka"))]
mod client {
    use super::{Consumer, Result, Source, bail};

    pub(crate) fn check(source: &Source) -> Result<()> {
        connect(source).map(drop)
    }

    pub(crate) fn connect(_: &Source) -> Result<Box<dyn Consumer>> {
        bail!(Unsupported, "Routine Load needs Quayside to be built with its kafka feature")
    }
}
