//! Calls with a lambda, such as `array_filter(x -> x > n, a)`.
//!
//! The lambda is worked out once, over the elements of every row, with the row's columns repeated beside them. The
//! function's ordinary definition then gets the results as an array.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{take, take_arrays};
use datafusion::arrow::datatypes::{FieldRef, Float64Type};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{
    ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
    HigherOrderUDFImpl, LambdaArgument, LambdaParametersProgress, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ValueOrLambda, Volatility,
};
use quayside_types::convert::convert;
use quayside_types::parse::assemble;
use quayside_types::{ColumnType, Result, bail, size};

use crate::array::element_type;
use crate::definition::{INT, array_of};
use crate::registry::{find, scalar};
use crate::{Env, Lift, limits};

const PREFIX: &str = "__lambda:";

/// What a function's ordinary definition is given in place of a lambda and its arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lambda {
    Results,
    /// The first array, and the results.
    ArrayAndResults,
    /// The lambda compares each pair of elements, and the array is sorted by their ranks.
    Comparator,
}

/// The name to plan a call under, if the function takes a lambda.
pub fn with_lambda(name: &str) -> Option<String> {
    find(name)?.lambda.map(|_| format!("{PREFIX}{name}"))
}

/// The function with a name that [`with_lambda`] gave.
pub fn higher_order(name: &str, env: Env) -> Option<Arc<HigherOrderUDF>> {
    let plain = name.strip_prefix(PREFIX)?;
    let lambda = find(plain)?.lambda?;
    let function = scalar(if lambda == Lambda::Comparator { "array_sortby" } else { plain }, env)?;
    let signature = HigherOrderSignature::variadic_any(Volatility::Immutable);
    Some(Arc::new(HigherOrderUDF::new_from_impl(WithLambda {
        name: name.to_owned(),
        lambda,
        function,
        env,
        signature,
    })))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct WithLambda {
    name: String,
    lambda: Lambda,
    function: Arc<ScalarUDF>,
    env: Env,
    signature: HigherOrderSignature,
}

/// The lambda, and the arrays after it.
fn parts<'a, V, L>(arguments: &'a [ValueOrLambda<V, L>]) -> Result<(&'a L, Vec<&'a V>)> {
    let array = |argument: &'a ValueOrLambda<V, L>| {
        if let ValueOrLambda::Value(array) = argument { Some(array) } else { None }
    };
    match arguments {
        [ValueOrLambda::Lambda(lambda), rest @ ..]
            if !rest.is_empty()
                && let Some(arrays) = rest.iter().map(array).collect() =>
        {
            Ok((lambda, arrays))
        }
        _ => bail!(Invalid, "a lambda must be the first argument, and be followed by arrays"),
    }
}

fn element_of(array: &FieldRef) -> Result<ColumnType> {
    element_type(&ColumnType::of_field(array))
}

impl WithLambda {
    fn named(&self, error: quayside_types::Error) -> quayside_types::Error {
        error.about(&self.name[PREFIX.len()..])
    }

    /// The types of the ordinary definition's arguments.
    fn fields(&self, given: &[ValueOrLambda<FieldRef, FieldRef>]) -> Result<Vec<FieldRef>> {
        let (result, arrays) = parts(given)?;
        let element = if self.lambda == Lambda::Comparator {
            INT
        } else {
            element_type(&array_of(ColumnType::of_field(result)))?
        };
        let first = (self.lambda != Lambda::Results).then(|| element_of(arrays[0])).transpose()?;
        Ok(first.into_iter().chain([element]).map(|of| Arc::new(array_of(of).field("", true))).collect())
    }

    /// The lambda's results. For each parameter, `places` has the elements to take. `owners` has their rows.
    fn apply(
        &self,
        lambda: &LambdaArgument,
        places: &[(&ArrayRef, Vec<u32>)],
        owners: Vec<u32>,
    ) -> Result<ArrayRef> {
        let owners = UInt32Array::from(owners);
        let repeated = |values: &ArrayRef| size::of_array(values) / values.len().max(1) * owners.len();
        let parameter = |(lists, places): &(&ArrayRef, Vec<u32>)| {
            let elements = lists.as_list::<i32>().values();
            limits::reserve(repeated(elements))?;
            let values = take(elements, &UInt32Array::from(places.clone()), None)?;
            Ok(move || Ok(Arc::clone(&values)))
        };
        let parameters = places.iter().map(parameter).collect::<Result<Vec<_>>>()?;
        let parameters =
            Vec::from_iter(parameters.iter().map(|one| one as &dyn Fn() -> DataFusionResult<ArrayRef>));
        let spread = |columns: &[ArrayRef]| {
            limits::reserve(columns.iter().map(repeated).sum()).lift()?;
            Ok(take_arrays(columns, &owners, None)?)
        };
        lambda.evaluate(&parameters, spread).and_then(|results| results.into_array(owners.len())).lift()
    }

    fn evaluate(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let ((lambda, values), (result, fields)) = (parts(&call.args)?, parts(&call.arg_fields)?);
        let options = self.env.casting();
        let array = |(value, field): (&ColumnarValue, &FieldRef)| {
            let wanted = array_of(element_of(field)?);
            Ok(convert(
                &value.to_array(call.number_rows).lift()?,
                &ColumnType::of_field(field),
                &wanted,
                options,
            )?
            .array)
        };
        let arrays = values.into_iter().zip(fields).map(array).collect::<Result<Vec<_>>>()?;
        let nulls = arrays.iter().fold(None, |all, one| NullBuffer::union(all.as_ref(), one.nulls()));
        let items = |array: &ArrayRef, row: usize| match array.as_list::<i32>().offsets() {
            _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => 0..0,
            offsets => offsets[row] as u32..offsets[row + 1] as u32,
        };
        let (rows, first) = (0..call.number_rows, &arrays[0]);
        if rows
            .clone()
            .any(|row| arrays.iter().any(|array| items(array, row).len() != items(first, row).len()))
        {
            bail!(Invalid, "the arrays must have the same size");
        }
        let fields = self.fields(&call.arg_fields)?;
        let (of, given) = (ColumnType::of_field(&fields[fields.len() - 1]), ColumnType::of_field(result));
        let results: ArrayRef = if self.lambda == Lambda::Comparator {
            let mut ranks = Vec::new();
            // An element at a time would be slow, and a batch at a time would have the square of its elements.
            let all =
                Vec::from_iter(rows.clone().flat_map(|row| items(first, row).map(move |item| (row, item))));
            let longest = rows.clone().map(|row| items(first, row).len()).max().unwrap_or(0);
            for some in all.chunks(((1 << 16) / longest.max(1)).max(1)) {
                limits::spend(all.len() * longest, 0)?;
                let pairs = || {
                    some.iter().flat_map(|&(row, item)| {
                        items(first, row).map(move |other| (row as u32, item, other))
                    })
                };
                let places = [
                    (first, pairs().map(|pair| pair.1).collect()),
                    (first, pairs().map(|pair| pair.2).collect()),
                ];
                let signs = self.apply(lambda, &places, pairs().map(|pair| pair.0).collect())?;
                let signs = convert(&signs, &given, &ColumnType::Double, options)?.array;
                let mut is_later = signs
                    .as_primitive::<Float64Type>()
                    .iter()
                    .zip(pairs())
                    .map(|(sign, pair)| sign > Some(0.0) && pair.1 != pair.2);
                let rank = |&(row, _): &(usize, u32)| {
                    is_later.by_ref().take(items(first, row).len()).filter(|later| *later).count() as i64
                };
                ranks.extend(some.iter().map(rank));
            }
            Arc::new(Int64Array::from(ranks))
        } else {
            let places = Vec::from_iter(
                arrays.iter().map(|array| (array, rows.clone().flat_map(|row| items(array, row)).collect())),
            );
            let owners = rows.clone().flat_map(|row| items(first, row).map(move |_| row as u32)).collect();
            convert(&self.apply(lambda, &places, owners)?, &given, &element_type(&of)?, options)?.array
        };
        let offsets = OffsetBuffer::from_lengths(rows.map(|row| items(first, row).len()));
        let results = assemble(&of, vec![results], offsets, nulls.clone(), Vec::new())?.array;
        let args = (fields.len() == 2)
            .then(|| Arc::clone(first))
            .into_iter()
            .chain([results])
            .map(ColumnarValue::Array)
            .collect();
        let HigherOrderFunctionArgs { number_rows, return_field, config_options, .. } = call;
        self.function
            .invoke_with_args(ScalarFunctionArgs {
                args,
                arg_fields: fields,
                number_rows,
                return_field,
                config_options,
            })
            .lift()
    }
}

impl HigherOrderUDFImpl for WithLambda {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.signature
    }

    fn lambda_parameters(
        &self,
        _: usize,
        given: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> DataFusionResult<LambdaParametersProgress> {
        let parameter = |array: &FieldRef| Ok(Arc::new(element_of(array)?.field("", true)));
        let parameters = parts(given).and_then(|(_, arrays)| {
            let arrays = if self.lambda == Lambda::Comparator { vec![arrays[0]; 2] } else { arrays };
            arrays.into_iter().map(parameter).collect::<Result<_>>()
        });
        Ok(LambdaParametersProgress::Complete(vec![parameters.map_err(|error| self.named(error)).lift()?]))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let arg_fields = &self.fields(call.arg_fields).map_err(|error| self.named(error)).lift()?;
        self.function.return_field_from_args(ReturnFieldArgs {
            arg_fields,
            scalar_arguments: &vec![None; arg_fields.len()],
        })
    }

    fn clear_null_values(&self) -> bool {
        false
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> DataFusionResult<ColumnarValue> {
        self.evaluate(call).map_err(|error| self.named(error)).lift()
    }
}
