//! A lane's reads from Kafka, each made into records for the tables that they are for.

use std::sync::Arc;
use std::time::Duration;

use quayside_kafka::{Consumer, Offsets, Reached};
use quayside_tvf::{Envelope, Layout, Message, Messages, Registry, Stray, Translated, Translator};
use quayside_types::Result;

use super::spec::Spec;
use crate::backend::blocking;
use crate::pipeline::options::UpdateMode;
use crate::pipeline::rejects::Reject;
use crate::txn::TxnManager;

const READ_TIME: Duration = Duration::from_millis(100);

pub(super) struct Fetcher {
    pub(super) kafka: Box<dyn Consumer>,
    registry: Option<Registry>,
    spec: Arc<Spec>,
    txns: Arc<TxnManager>,
}

/// The messages of one read.
pub(super) struct Fetched {
    /// By the table that they name. In a job for one table, that is the empty name.
    pub(super) tables: Vec<(Vec<u8>, Messages)>,
    pub(super) nameless: Vec<Reject>,
    pub(super) count: u64,
    pub(super) bytes: u64,
    pub(super) reached: Reached,
}

impl Fetcher {
    pub(super) async fn connect(
        spec: &Arc<Spec>,
        txns: &Arc<TxnManager>,
        first: Offsets,
    ) -> Result<Arc<Self>> {
        let spec = Arc::clone(spec);
        let txns = Arc::clone(txns);
        blocking(move || {
            let kafka = spec.source.connect()?;
            kafka.assign(&first)?;
            let is_debezium = spec.messages.envelope == Some(Envelope::Debezium);
            let registry = spec.messages.registry.as_ref().map(|address| Registry::new(address, is_debezium));
            Ok(Arc::new(Self { kafka, registry: registry.transpose()?, spec, txns }))
        })
        .await
    }

    /// After an error the consumer is past messages that nobody has, so it must not be read again.
    pub(super) async fn fetch(self: &Arc<Self>) -> Result<Fetched> {
        let fetcher = Arc::clone(self);
        blocking(move || fetcher.read()).await
    }

    fn read(&self) -> Result<Fetched> {
        let options = &self.spec.messages;
        let layout_of = |table: &[u8]| self.layout(table);
        let mut translator = Translator::new(options, self.registry.as_ref(), &layout_of);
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

    fn layout(&self, name: &[u8]) -> Result<Layout> {
        let table = self.spec.table_for(&self.txns, name)?;
        let (_, reader, _) = self.spec.plan(&self.txns, &table)?;
        let keeps_absent = self.spec.options.update_mode == UpdateMode::FlexibleColumns;
        Ok(Layout::new(&reader, &self.spec.rows.key_fields(&table.def), keeps_absent))
    }
}
