//! Plans as bytes.
//!
//! datafusion-distributed cannot be given [`Codec`] for functions and expressions. So each stage is encoded here,
//! and the library carries it as one opaque node: the envelope.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion_distributed::{BroadcastExec, DistributedCodec};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_proto_converter, physical_plan_to_bytes_with_proto_converter,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::PhysicalPlanNode;
use prost::Message;
use quayside_dialect::PassExec;
use quayside_functions::Lift;
use quayside_storage::{BucketLocation, Storage};
use quayside_tvf::{Access, Blob};
use quayside_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

use super::bodies::routes::Bodies;
use super::channel;
use super::export::{ExportExec, PackedExport};
use super::merge::{self, PackedMerge};
use super::process::Resources;
use super::relay::{LoadHeading, LoadPart, RelayExec};
use super::remote_scan::kafka::Consumers;
use super::remote_scan::{PackedRemoteScan, RemoteScanExec};
use super::stage::StageExec;
use crate::backend::Backends;
use crate::operator;
use crate::operator::{BatchStream, Operator, Plan};
use crate::pipeline::mapper::packed::PackedMapper;
use crate::plan::operators::ConvertExec;
use crate::scan::file_scan::{FileScan, PackedFileScan};
use crate::scan::tablet_scan::{PackedTabletScan, TabletScanExec};
use crate::scan::view_barrier::{ViewAccess, ViewExec};
use crate::wire::expression::Converter;
use crate::wire::{Codec, from_json, to_json};

/// What a backend, which keeps nothing, is told with each plan.
#[derive(Serialize, Deserialize)]
pub(super) struct Heading {
    pub(super) bucket_location: BucketLocation,
    /// Which start of which coordinator the plan's ids belong to.
    pub(super) run: String,
    pub(super) load: Option<LoadHeading>,
}

/// What a backend gives the operators of one plan.
#[derive(Clone)]
pub(crate) struct Host {
    pub(super) storage: Arc<Storage>,
    pub(crate) backends: Backends,
    pub(crate) access: Access,
    pub(super) bodies: Bodies,
    pub(super) consumers: Consumers,
    pub(crate) load: Option<Arc<LoadPart>>,
}

impl Host {
    /// A load whose rows go straight from its scan to its writer.
    fn plain_load(&self) -> Option<&LoadPart> {
        self.load.as_deref().filter(|load| !load.is_query)
    }

    pub(crate) fn load(&self) -> Result<&Arc<LoadPart>> {
        self.load.as_ref().ok_or_else(|| error!(Internal, "a query's plan has a load's operator"))
    }
}

#[derive(Serialize, Deserialize)]
enum Node {
    Files(Box<PackedFileScan>),
    Tablets(PackedTabletScan),
    Stream(Box<PackedRemoteScan>),
    Convert(Box<PackedMapper>),
    Relay,
    Export(Box<PackedExport>),
    Merge(Box<PackedMerge>),
    Pass {
        is_once: bool,
    },
    View(String, ViewAccess),
    /// One of the library's.
    Network(Blob),
}

/// Encodes Quayside's operators. It has a host only while it decodes them.
struct OperatorCodec(Option<Host>);

impl std::fmt::Debug for OperatorCodec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("OperatorCodec")
    }
}

impl PhysicalExtensionCodec for OperatorCodec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        let node = if let Some(scan) = operator::find::<FileScan>(&plan) {
            Node::Files(Box::new(scan.pack().lift()?))
        } else if let Some(scan) = operator::find::<TabletScanExec>(&plan) {
            Node::Tablets(scan.pack().lift()?)
        } else if let Some(scan) = operator::find::<RemoteScanExec>(&plan) {
            Node::Stream(Box::new(scan.pack().lift()?))
        } else if let Some(convert) = operator::find::<ConvertExec>(&plan) {
            Node::Convert(Box::new(convert.pack().lift()?))
        } else if operator::find::<RelayExec>(&plan).is_some() {
            Node::Relay
        } else if let Some(export) = operator::find::<ExportExec>(&plan) {
            Node::Export(Box::new(export.pack()))
        } else if let Some(merge) = merge::pack(&plan).lift()? {
            Node::Merge(Box::new(merge))
        } else if let Some(pass) = plan.downcast_ref::<PassExec>() {
            Node::Pass { is_once: pass.is_once() }
        } else if let Some(view) = operator::find::<ViewExec>(&plan) {
            Node::View(view.name.clone(), view.access)
        } else {
            let mut bytes = Vec::new();
            DistributedCodec.try_encode(plan, &mut bytes, converter)?;
            Node::Network(Blob(bytes))
        };
        to_json(&node).map(|json| *out = json).lift()
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Plan> {
        let decode = || {
            let (Some(host), inputs) = (&self.0, inputs.to_vec()) else {
                bail!(Internal, "only a backend decodes plans")
            };
            Ok(match from_json(bytes)? {
                Node::Files(scan) => operator::plan(
                    FileScan::unpack(
                        *scan,
                        &host.backends,
                        &host.access,
                        host.plain_load().map(|load| &*load.write),
                    )?,
                    inputs,
                ),
                Node::Tablets(scan) => operator::plan(TabletScanExec::unpack(scan, &host.storage)?, inputs),
                Node::Stream(scan) => operator::plan(RemoteScanExec::unpack(*scan, host)?, inputs),
                Node::Convert(mapper) => {
                    operator::plan(ConvertExec::unpack(*mapper, &host.load()?.write)?, inputs)
                }
                Node::Relay => operator::plan(RelayExec(host.load.clone()), inputs),
                Node::Export(export) => operator::plan(ExportExec::unpack(*export, &host.access)?, inputs),
                Node::Merge(packed) => merge::unpack(*packed, host)?,
                Node::Pass { is_once } => match &inputs[..] {
                    [input] if is_once => PassExec::once(Arc::clone(input)),
                    [input] => PassExec::forget(Arc::clone(input)),
                    _ => bail!(Internal, "PassExec has one input"),
                },
                Node::View(name, access) => match &inputs[..] {
                    [input] => ViewExec::plan(name, access, Arc::clone(input)),
                    _ => bail!(Internal, "a view has one input"),
                },
                Node::Network(node) => {
                    DistributedCodec.try_decode(&node.0, &inputs, context, converter).lift()?
                }
            })
        };
        decode().lift()
    }
}

/// Whether the step has a window function that ignores NULLs, or that the optimizer has reversed. The library's
/// encoding drops both facts, and only the function's debug text tells them.
fn has_marked_window(step: &Plan) -> bool {
    let mut functions = quayside_dialect::window_calls(step)
        .iter()
        .filter_map(|window| window.as_any().downcast_ref::<StandardWindowExpr>());
    functions.any(|function| {
        !format!("{:?}", function.get_standard_func_expr())
            .ends_with("is_reversed: false, ignore_nulls: false }")
    })
}

fn encode(plan: &Plan) -> Result<Vec<u8>> {
    if plan.exists(|step| Ok(has_marked_window(step))).lift()? {
        bail!(Unsupported, "backends cannot be told that a window function is reversed or ignores NULLs");
    }
    Ok(physical_plan_to_bytes_with_proto_converter(
        Arc::clone(plan),
        &Codec(Some(Box::new(OperatorCodec(None)))),
        &Converter,
    )
    .lift()?
    .into())
}

/// Whether a backend could be sent the plan, and would have its files and functions.
pub(crate) fn can_travel(plan: &Plan) -> bool {
    // Decoding refuses what is nested too deeply.
    let outcome = encode(plan)
        .and_then(|bytes| PhysicalPlanNode::decode(&bytes[..]).map_err(|cause| error!(Limit, "{cause}")));
    outcome.inspect_err(|error| tracing::debug!("a plan stays on the coordinator: {error}")).is_ok()
}

/// A heading and a stage.
struct Envelope(Vec<u8>);

pub(super) fn seal(heading: &Heading, stage: &Plan) -> Result<Plan> {
    // JSON has no line break of its own.
    Ok(operator::plan(Envelope([to_json(heading)?, encode(stage)?].join(&b'\n')), Vec::new()))
}

impl Operator for Envelope {
    const NAME: &'static str = "Envelope";

    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn partitions(&self) -> Option<usize> {
        Some(1)
    }

    fn describe(&self) -> String {
        format!("bytes={}", self.0.len())
    }

    fn execute(self: Arc<Self>, _: usize, _: &[Plan], _: Arc<TaskContext>) -> Result<BatchStream> {
        bail!(Internal, "an envelope is for sending")
    }
}

/// The one codec that the library is given. It has resources on a backend, where it opens envelopes.
pub(super) struct EnvelopeCodec(pub(super) Option<Arc<Resources>>);

impl std::fmt::Debug for EnvelopeCodec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("EnvelopeCodec")
    }
}

impl EnvelopeCodec {
    fn open(&self, bytes: &[u8], context: &TaskContext) -> Result<Plan> {
        let (Some(resources), Some(end)) = (&self.0, bytes.iter().position(|byte| *byte == b'\n')) else {
            bail!(Internal, "only a backend opens envelopes")
        };
        let host = resources.host(from_json(&bytes[..end])?)?;
        let is_load = host.plain_load().is_some();
        let codec = Codec(Some(Box::new(OperatorCodec(Some(host)))));
        let stage =
            physical_plan_from_bytes_with_proto_converter(&bytes[end + 1..], context, &codec, &Converter)
                .lift()?;
        let guard = |plan: &Plan| StageExec::plan(plan, is_load, resources.mem_limit);
        // The library replaces these two, if it finds them on top.
        match stage.children()[..] {
            [input] if stage.is::<RepartitionExec>() || stage.is::<BroadcastExec>() => Arc::clone(&stage)
                .replace_children(
                    vec![guard(input)?],
                    ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
                )
                .lift(),
            _ => guard(&stage),
        }
    }
}

impl PhysicalExtensionCodec for EnvelopeCodec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        operator::find::<Envelope>(&plan)
            .map(|envelope| out.clone_from(&envelope.0))
            .ok_or_else(|| error!(Internal, "a plan is not in an envelope"))
            .lift()
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Plan> {
        self.open(bytes, context).map_err(channel::wrap).lift()
    }
}
