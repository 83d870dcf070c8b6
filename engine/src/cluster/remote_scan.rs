//! The scan of a stream that only one backend can read: a body that is parked there, or its consumer's messages.

pub(crate) mod kafka;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use quayside_catalog::TableDef;
use quayside_tvf::Reader;
use quayside_types::{Error, Result, bail};
use serde::{Deserialize, Serialize};

use self::kafka::KafkaTask;
use super::bodies::lost_with_body;
use super::codec::Host;
use crate::backend::Placement;
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::mapper::Mapper;
use crate::pipeline::mapper::packed::PackedMapper;
use crate::pipeline::sink::RowSink;
use crate::scan::body::BodyReader;
use crate::scan::stream_scan::{StreamMeter, map_pieces};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RemoteSource {
    Body { ticket: String, limit: u64 },
    Kafka(Box<KafkaTask>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct PackedRemoteScan {
    source: RemoteSource,
    reader: Reader,
    mapper: PackedMapper,
}

/// Gives routed rows, as `StreamScanExec` does on the coordinator.
pub(crate) struct RemoteScanExec {
    source: RemoteSource,
    reader: Arc<Reader>,
    mapper: Arc<Mapper>,
    /// On the coordinator, it follows the backend's.
    pub(super) meter: Arc<StreamMeter>,
    /// Set on a backend.
    host: Option<Host>,
}

/// Only the coordinator can hand out AUTO_INCREMENT values.
pub(crate) fn draws_ids(def: &TableDef) -> bool {
    def.columns.iter().any(|column| column.auto_increment.is_some())
}

/// Whether a backend could convert rows as `mapper` does. Decoding refuses an expression that is nested too deeply.
pub(crate) fn can_map_remotely(mapper: &Mapper) -> bool {
    !draws_ids(&mapper.target.table.def)
        && PackedMapper::new(mapper).and_then(|packed| packed.unpack(&mapper.target)).is_ok()
}

impl RemoteScanExec {
    pub(crate) fn new(
        source: RemoteSource,
        reader: Arc<Reader>,
        mapper: Mapper,
        meter: &Arc<StreamMeter>,
    ) -> Self {
        Self { source, reader, mapper: Arc::new(mapper), meter: Arc::clone(meter), host: None }
    }

    pub(super) fn pack(&self) -> Result<PackedRemoteScan> {
        Ok(PackedRemoteScan {
            source: self.source.clone(),
            reader: Reader::clone(&self.reader),
            mapper: PackedMapper::new(&self.mapper)?,
        })
    }

    pub(super) fn unpack(packed: PackedRemoteScan, host: &Host) -> Result<Self> {
        let load = host.load()?;
        let mapper = packed.mapper.unpack(&load.write.target)?;
        let scan = Self::new(packed.source, Arc::new(packed.reader), mapper, &load.meter);
        Ok(Self { host: Some(host.clone()), ..scan })
    }

    /// The load's error, if its backend has stopped answering.
    pub(super) fn explain_loss(&self, cause: Error) -> Error {
        match self.source {
            RemoteSource::Body { .. } => lost_with_body(cause),
            RemoteSource::Kafka(_) => cause,
        }
    }
}

impl Operator for RemoteScanExec {
    const NAME: &'static str = "RemoteScanExec";

    fn schema(&self) -> SchemaRef {
        self.mapper.schema()
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        self.mapper.describe()
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        let Some(host) = &self.host else { bail!(Internal, "a backend's work was left on the coordinator") };
        let reader = Arc::clone(&self.reader);
        let pieces = match &self.source {
            RemoteSource::Body { ticket, limit } => {
                let bodies = BodyReader { limit: *limit, scratch: host.access.scratch.clone() };
                let body = bodies.metered(host.bodies.take(ticket), &self.meter);
                bodies.pieces(reader, body)
            }
            RemoteSource::Kafka(task) => {
                KafkaTask::clone(task).pieces(reader, Arc::clone(&host.consumers), Arc::clone(host.load()?))
            }
        };
        let placement = Placement::LeastBusy(host.backends.clone());
        Ok(map_pieces(pieces, &self.mapper, placement, &host.load()?.write.counters))
    }
}
