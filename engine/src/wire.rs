//! The form in which values, expressions and functions travel to a backend process.
//!
//! DataFusion's own encoding would find functions by name, and so swap Doris's for DataFusion's. It would also drop
//! the field metadata that types depend on.

pub(crate) mod expression;
pub(crate) mod reports;
pub(crate) mod rowset;

use std::sync::Arc;

use datafusion::error::Result as DataFusionResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use quayside_functions::{self as functions, Env, Lift};
use quayside_types::{Result, error};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::expression::BUILT_IN;
use crate::operator::Plan;
use crate::watching::window_calls::{checked_aggregate, unchecked_aggregate};

pub(crate) fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(|cause| error!(Internal, "cannot encode a message: {cause}"))
}

/// The library's message could quote a storage key.
pub(crate) fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|_| {
        error!(Internal, "cannot decode a message: the coordinator and its backends must be the same build")
    })
}

/// Encodes functions. For a whole plan it also needs a codec for operators.
#[derive(Debug)]
pub(crate) struct Codec(pub(crate) Option<Box<dyn PhysicalExtensionCodec>>);

impl Codec {
    fn operators(&self) -> DataFusionResult<&dyn PhysicalExtensionCodec> {
        self.0.as_deref().ok_or_else(|| error!(Internal, "an expression has no operators")).lift()
    }
}

/// A function of DataFusion's goes by name. One that an embedding program added cannot go.
fn require_built_in(name: &str, is_built_in: bool) -> DataFusionResult<()> {
    if is_built_in {
        Ok(())
    } else {
        Err(error!(Unsupported, "backends do not have the function {name}")).lift()
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<()> {
        self.operators()?.try_encode(plan, out, converter)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DataFusionResult<Plan> {
        self.operators()?.try_decode(bytes, inputs, context, converter)
    }

    fn try_encode_udf(&self, function: &ScalarUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        let is_built_in = |function: &ScalarUDF| {
            BUILT_IN.scalar_functions().get(function.name()).is_some_and(|known| **known == *function)
        };
        match functions::env_of(function) {
            Some(env) => to_json(&env).map(|json| *out = json).lift(),
            // One that has taken in the session's options is no longer the one that a backend has.
            None if functions::lender_of(function).is_some_and(is_built_in) => {
                to_json(&None::<Env>).map(|json| *out = json).lift()
            }
            None => require_built_in(function.name(), is_built_in(function)),
        }
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<ScalarUDF>> {
        let function = match from_json(bytes).lift()? {
            Some(env) => functions::scalar(name, env),
            None => BUILT_IN.scalar_functions().get(name).map(functions::borrowed),
        };
        function.ok_or_else(|| error!(Internal, "there is no function {name}")).lift()
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> DataFusionResult<()> {
        let within = unchecked_aggregate(function);
        let function = within.unwrap_or(function);
        let is_ours = functions::aggregates().any(|ours| **ours == *function);
        out.extend([u8::from(is_ours), u8::from(within.is_some())]);
        let is_known =
            || BUILT_IN.aggregate_functions().get(function.name()).is_some_and(|known| **known == *function);
        require_built_in(function.name(), is_ours || is_known())
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> DataFusionResult<Arc<AggregateUDF>> {
        let function = match bytes {
            [1, _] => functions::aggregates().find(|ours| ours.name() == name),
            _ => BUILT_IN.aggregate_functions().get(name),
        };
        let function =
            function.cloned().ok_or_else(|| error!(Internal, "there is no function {name}")).lift()?;
        Ok(if bytes.ends_with(&[1]) { checked_aggregate(function) } else { function })
    }

    fn try_encode_udwf(&self, function: &WindowUDF, _: &mut Vec<u8>) -> DataFusionResult<()> {
        require_built_in(
            function.name(),
            BUILT_IN.window_functions().get(function.name()).is_some_and(|known| **known == *function),
        )
    }

    fn try_encode_higher_order_function(
        &self,
        function: &HigherOrderUDF,
        _: &mut Vec<u8>,
    ) -> DataFusionResult<()> {
        require_built_in(function.name(), false)
    }
}
