//! Presents a [`Scalar`] to DataFusion.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility, lit,
};
use quayside_types::convert::{canonical, convert};
use quayside_types::format::Formatter;
use quayside_types::{ColumnType, Result, bail, excerpt};

use crate::definition::{Arguments, Behavior, Scalar, Typing};
use crate::error::Lift;
use crate::{Env, limits};

/// Up to this many bytes, a constant pattern is left to DataFusion's LIKE, which is faster and cannot be interrupted.
pub const SHORT_PATTERN: usize = 256;

pub(crate) struct Function {
    name: String,
    definition: Arc<Scalar>,
    env: Env,
    signature: Signature,
}

impl Function {
    pub(crate) fn new(name: &str, definition: Arc<Scalar>, env: Env) -> Self {
        let volatility = match definition.behavior {
            Behavior::Volatile => Volatility::Volatile,
            Behavior::Clock => Volatility::Stable,
            _ => Volatility::Immutable,
        };
        let checked = env.checked && definition.behavior != Behavior::HandlesNull
            || name.starts_with("__checked_cast:");
        let env = Env { checked, ..env };
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], volatility);
        Self { name: name.to_owned(), definition, env, signature }
    }

    fn plain_name(&self) -> &str {
        self.name.split(':').next().unwrap_or_default().trim_start_matches('_')
    }

    fn variant(&self) -> &str {
        self.name.split_once(':').map_or("", |(_, variant)| variant)
    }

    fn resolve(&self, types: &[ColumnType]) -> Result<Typing> {
        let typing = (self.definition.resolve)(types, self.variant())
            .map_err(|error| error.about(self.plain_name()))?;
        let is_never_a_number =
            |(given, wanted): &(&ColumnType, &ColumnType)| given.is_nested() && wanted.is_number();
        match types.iter().zip(&typing.0).find(is_never_a_number) {
            Some((given, _)) if self.name.starts_with("__") => bail!(Invalid, "{given} is not a number"),
            Some((given, _)) => bail!(Invalid, "{}: {given} is not a number", self.plain_name()),
            None => Ok(typing),
        }
    }

    fn evaluate(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let given: Vec<ColumnType> =
            call.arg_fields.iter().map(|field| ColumnType::of_field(field)).collect();
        let (types, returns) = self.resolve(&given)?;
        let is_constant = self.definition.behavior != Behavior::Volatile
            && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        let mut arrays = Vec::new();
        for (at, (argument, wanted)) in call.args.into_iter().zip(&types).enumerate() {
            let array = match argument {
                ColumnarValue::Array(array) => array,
                ColumnarValue::Scalar(value) => value.to_array().lift()?,
            };
            arrays.push(if given[at] == *wanted {
                canonical(&array, wanted, self.env.casting())?
            } else {
                if self.env.checked && given[at].is_text() && *wanted == ColumnType::Double {
                    self.check_digits(&array, &given, at)?;
                }
                self.convert(&array, &given[at], wanted)?
            });
        }
        let rows = if is_constant { 1 } else { call.number_rows };
        let variant = self.variant().to_owned();
        let arguments = Arguments { arrays, types, returns, variant, rows, env: self.env, memo: None.into() };
        let result = (self.definition.body)(&arguments).map_err(|error| error.about(self.plain_name()))?;
        if self.env.checked && self.definition.behavior == Behavior::Conversion {
            let has_values = |row: &usize| {
                (1..arguments.arrays.len())
                    .all(|at| arguments.arrays[at].is_valid(arguments.position(at, *row)))
            };
            let first = arguments.full(0)?;
            if let Some(row) = lost_values(&first, &result).find(has_values) {
                bail!(
                    DataQuality,
                    "{}() cannot convert '{}'",
                    self.plain_name(),
                    self.quote(&first, &arguments.types[0], row)?
                );
            }
        }
        Ok(if is_constant {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0).lift()?)
        } else {
            ColumnarValue::Array(result)
        })
    }

    fn convert(&self, array: &ArrayRef, given: &ColumnType, wanted: &ColumnType) -> Result<ArrayRef> {
        let converted = convert(array, given, wanted, self.env.casting())
            .map_err(|error| error.about(self.plain_name()))?;
        // Nobody asked for the type in which two exact numbers meet, so it must not turn either into NULL.
        let is_meeting = is_widening(given, wanted) && !self.plain_name().ends_with("cast");
        if converted.faults.is_empty() || !self.env.checked && !is_meeting {
            return Ok(converted.array);
        }
        let array = canonical(array, given, self.env.casting())?;
        // Cutting text or a fraction is what a cast is asked for. Losing the value, or a part of it, is not.
        for fault in &converted.faults {
            let text = self.quote(&array, given, fault.row)?;
            let is_asked_for =
                converted.array.is_valid(fault.row) && !wanted.is_nested() && !wanted.is_temporal();
            if !is_asked_for && !text.is_empty() {
                bail!(DataQuality, "'{text}' {}", fault.problem.describe(wanted));
            }
        }
        Ok(converted.array)
    }

    /// Fails if text has more digits than the double that it is read as, unless a cast asked for that.
    fn check_digits(&self, texts: &ArrayRef, given: &[ColumnType], at: usize) -> Result<()> {
        if self.name.starts_with("cast:") {
            return Ok(());
        }
        // A fraction matters where a decimal would have stayed exact, as in `-x` but not in `sin(x)`.
        let as_decimal = |of: &ColumnType| if of.is_text() { ColumnType::Decimal(38, 9) } else { of.clone() };
        let keeps_decimals = self
            .resolve(&given.iter().map(as_decimal).collect::<Vec<_>>())
            .is_ok_and(|(wanted, _)| !wanted[at].is_float());
        let loses_digits = |text: &&str| {
            text.len() > 15
                && match text.trim().parse::<i128>() {
                    Ok(exact) => exact as f64 as i128 != exact,
                    Err(_) => keeps_decimals && !fits_double(text.trim()),
                }
        };
        let texts = canonical(texts, &given[at], self.env.casting())?;
        match texts.as_string::<i32>().iter().flatten().find(loses_digits) {
            Some(text) => bail!(
                DataQuality,
                "'{}' would lose digits as a double: cast it to bigint or decimal first",
                excerpt(text.as_bytes(), 256)
            ),
            None => Ok(()),
        }
    }

    fn lazy_choice(&self, mut arguments: Vec<Expr>, context: &SimplifyContext) -> DataFusionResult<Expr> {
        let types = arguments
            .iter()
            .map(|argument| Ok(ColumnType::of_arrow(&context.get_data_type(argument)?)))
            .collect::<DataFusionResult<Vec<_>>>()?;
        let (_, result) = self.resolve(&types).lift()?;
        let convert = |(branch, given): (Expr, &ColumnType)| match result {
            ColumnType::Null => Box::new(branch),
            _ => Box::new(crate::cast(
                branch,
                &result,
                Env { checked: is_widening(given, &result), ..self.env },
            )),
        };
        let branches: Vec<Box<Expr>> = arguments.drain(1..).zip(&types[1..]).map(convert).collect();
        let numbered = (1_i64..).map(|number| Box::new(lit(number))).zip(branches.clone()).collect();
        let branch = |number: &Expr| match number {
            Expr::Literal(ScalarValue::Int64(Some(number)), _) => {
                branches.get(usize::try_from(*number - 1).ok()?).cloned()
            }
            _ => None,
        };
        let direct = |case: &Case| {
            let whens = case
                .when_then_expr
                .iter()
                .map(|(when, number)| Some((when.clone(), branch(number)?)))
                .collect::<Option<_>>()?;
            Some(Case::new(case.expr.clone(), whens, Some(branch(case.else_expr.as_deref()?)?)))
        };
        Ok(Expr::Case(match arguments.remove(0) {
            Expr::Case(case) if let Some(direct) = direct(&case) => direct,
            number => Case::new(Some(Box::new(number)), numbered, None),
        }))
    }

    fn quote(&self, array: &ArrayRef, of: &ColumnType, row: usize) -> Result<String> {
        Ok(excerpt(Formatter::new(&array.slice(row, 1), of)?.text(0).unwrap_or_default().as_bytes(), 256))
    }
}

fn is_widening(given: &ColumnType, wanted: &ColumnType) -> bool {
    given.any_digits().is_some() && matches!(wanted, ColumnType::Decimal(..) | ColumnType::WideDecimal(..))
}

/// Whether the nearest double gives back the digits of a number. Text that is no number loses none.
fn fits_double(text: &str) -> bool {
    let digits = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['+', '-', '.'], "").trim_matches('0').to_owned()
    };
    let Ok(value) = text.parse::<f64>() else { return true };
    let written = digits(text);
    let places = written.len().saturating_sub(1).min(100);
    written == digits(&format!("{value:e}")) || written == digits(&format!("{value:.places$e}"))
}

/// The rows that held something and came out as NULL. An empty cell holds nothing.
fn lost_values<'a>(before: &'a ArrayRef, after: &'a ArrayRef) -> impl Iterator<Item = usize> + 'a {
    let is_empty = |row| before.as_string_opt::<i32>().is_some_and(|texts| texts.value(row).is_empty());
    (0..after.len()).filter(move |&row| after.is_null(row) && before.is_valid(row) && !is_empty(row))
}

/// `None` unless the function is one of ours.
pub fn env_of(function: &ScalarUDF) -> Option<Env> {
    function.inner().downcast_ref::<Function>().map(|ours| ours.env)
}

/// Whether a function of a time, with its other arguments constant, never falls as the time rises.
pub fn keeps_order(function: &ScalarUDF, given: &DataType, result: &DataType) -> bool {
    let name = function.inner().downcast_ref::<Function>().map(Function::plain_name);
    // The clock of a zone can go back.
    ColumnType::of_arrow(given).is_temporal()
        && match name.unwrap_or_default() {
            "cast" | "try_cast" => ColumnType::of_arrow(result).is_temporal(),
            "date" | "to_date" | "timestamp" | "date_trunc" | "last_day" | "year" => true,
            _ => false,
        }
}

/// Makes the conversions whose failure would turn `expr` into NULL fail with an error instead.
///
/// It stops at `ifnull`, `try_cast`, `CASE` and their kind, where the user has said what should happen.
pub fn checked(expr: Expr) -> Expr {
    match expr {
        Expr::Alias(mut alias) => {
            *alias.expr = checked(*alias.expr);
            Expr::Alias(alias)
        }
        Expr::ScalarFunction(ScalarFunction { func, args }) => {
            let func = match func.inner().downcast_ref::<Function>() {
                Some(ours) if ours.definition.behavior == Behavior::HandlesNull => return func.call(args),
                Some(Function { name, definition, env, .. }) => Arc::new(ScalarUDF::from(Function::new(
                    name,
                    Arc::clone(definition),
                    Env { checked: true, ..*env },
                ))),
                None => func,
            };
            func.call(args.into_iter().map(checked).collect())
        }
        other => other,
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("return_field_from_args gives the type")
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        // DataFusion types an expression again for each one around it, which for a long chain takes seconds.
        quayside_watch::check().lift()?;
        let given: Vec<ColumnType> =
            call.arg_fields.iter().map(|field| ColumnType::of_field(field)).collect();
        Ok(Arc::new(self.resolve(&given).lift()?.1.field(&self.name, true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let is_volatile = self.definition.behavior == Behavior::Volatile;
        limits::call_in_slices(self.plain_name(), is_volatile, call, &|_| 0, &|slice| self.evaluate(slice))
            .lift()
    }

    /// Drops a cast that changes nothing, so that the optimizer sees the column or condition within.
    fn simplify(
        &self,
        mut arguments: Vec<Expr>,
        context: &SimplifyContext,
    ) -> DataFusionResult<ExprSimplifyResult> {
        if let (Behavior::Clock, None, Some(start)) =
            (self.definition.behavior, self.env.now, context.query_execution_start_time())
        {
            let env = Env { now: Some(start.timestamp_micros()), ..self.env };
            let fixed = ScalarUDF::from(Self::new(&self.name, Arc::clone(&self.definition), env));
            return Ok(ExprSimplifyResult::Simplified(fixed.call(arguments)));
        }
        if let ("like", [value, pattern @ Expr::Literal(ScalarValue::Utf8(Some(text)), _)]) =
            (self.name.as_str(), arguments.as_slice())
            && text.len() <= SHORT_PATTERN
            && context.get_data_type(value)? == DataType::Utf8
        {
            return Ok(ExprSimplifyResult::Simplified(value.clone().like(pattern.clone())));
        }
        if self.name == "__choose" {
            return self.lazy_choice(arguments, context).map(ExprSimplifyResult::Simplified);
        }
        if let (Behavior::Cast, [argument]) = (self.definition.behavior, arguments.as_slice()) {
            let data_type = context.get_data_type(argument)?;
            let given = ColumnType::of_arrow(&data_type);
            if self.resolve(std::slice::from_ref(&given)).lift()?.1 == given && given.arrow() == data_type {
                return Ok(ExprSimplifyResult::Simplified(arguments.remove(0)));
            }
        }
        Ok(ExprSimplifyResult::Original(arguments))
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, self.env) == (&other.name, other.env)
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.name, self.env).hash(state);
    }
}
