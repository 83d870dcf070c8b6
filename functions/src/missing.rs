//! Doris's functions that are not implemented. DataFusion has some of their names with another meaning, so a
//! call is refused. `missing.txt` lists them, and a name leaves that list when it enters the registry.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result as DataFusionResult;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
};
use quayside_types::{Error, error};

use crate::Lift;
use crate::registry::{Kind, find, is_datafusions};

static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| include_str!("missing.txt").lines().collect());

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    NAMES.iter().copied()
}

/// The error for a call of this name, if it is one of Doris's that is not implemented.
pub fn refusal(name: &str) -> Option<Error> {
    // Doris makes further functions from each aggregate, mostly for its type AGG_STATE.
    let combined =
        ["_state", "_merge", "_union", "_foreach"].iter().find_map(|suffix| name.strip_suffix(suffix));
    let is_combinator = find(name).is_none()
        && combined.and_then(find).is_some_and(|of| matches!(of.kind, Kind::Aggregate(_)));
    (is_combinator || NAMES.contains(name)).then(|| refuse(name))
}

fn refuse(name: &str) -> Error {
    error!(Unsupported, "Doris's function {name} is not supported yet")
}

/// What a missing name is planned as, unless the embedding program has registered a function under it.
pub fn refused(name: &str, state: &SessionState) -> Option<Arc<ScalarUDF>> {
    refusal(name)?;
    let is_added = state
        .scalar_functions()
        .get(name)
        .is_some_and(|one| !is_datafusions(one.inner().as_ref()))
        || state.aggregate_functions().get(name).is_some_and(|one| !is_datafusions(one.inner().as_ref()))
        || state.window_functions().get(name).is_some_and(|one| !is_datafusions(one.inner().as_ref()))
        || state.higher_order_functions().get(name).is_some_and(|one| !is_datafusions(one.inner().as_ref()));
    let signature =
        Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile);
    (!is_added).then(|| Arc::new(Refused { name: name.to_owned(), signature }.into()))
}

/// DataFusion's look-up of a function cannot fail with a message, so it finds this.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Refused {
    name: String,
    signature: Signature,
}

impl Refused {
    pub(crate) fn fail<T>(&self) -> DataFusionResult<T> {
        Err(refuse(&self.name)).lift()
    }
}

impl ScalarUDFImpl for Refused {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        self.fail()
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.fail()
    }
}
