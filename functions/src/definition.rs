//! A compact way to define a scalar function, by the row or by the array.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, TimestampMicrosecondArray, UInt32Array};
use datafusion::arrow::compute::{max, min, take};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DurationMicrosecondType, Field, Float64Type, Int8Type,
    Int16Type, Int32Type, Int64Type, TimestampMicrosecondType,
};
use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};
use quayside_types::convert::convert;
use quayside_types::{ColumnType, Result, bail, calendar};

pub(crate) use crate::registry::Definition;
use crate::registry::{Kind, datafusion_scalar};
use crate::value::build;
pub(crate) use crate::value::{Value, attempt, bytes, fail, float, int, large, list, text};
use crate::{Env, Lift};

/// The types that the arguments are converted to, and the type of the result.
pub(crate) type Typing = (Vec<ColumnType>, ColumnType);
type Resolve = Box<dyn Fn(&[ColumnType], &str) -> Result<Typing> + Send + Sync>;
type Body = Box<dyn Fn(&Arguments) -> Result<ArrayRef> + Send + Sync>;

pub(crate) struct Scalar {
    /// Takes the arguments' types, and what follows the colon in the name.
    pub(crate) resolve: Resolve,
    pub(crate) body: Body,
    pub(crate) behavior: Behavior,
}

/// What the optimizer and a strict load may assume of a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Behavior {
    /// NULL in, NULL out.
    Plain,
    /// Likewise, and any other NULL out means that the first argument did not convert.
    Conversion,
    /// Returns its first argument, converted.
    Cast,
    /// Takes NULL as a value, so an argument that failed to convert is the caller's to deal with.
    HandlesNull,
    /// Gives NULL for some arguments, but is called for NULL ones too.
    SeesNull,
    Clock,
    Volatile,
}

pub(crate) struct Builder {
    name: &'static str,
    behavior: Behavior,
    resolve: Resolve,
}

/// The most arguments of a function that takes any number.
pub(crate) const MANY: usize = usize::MAX;

/// Stands for any time: a DATETIME stays as it is, and anything else becomes one.
pub(crate) const TIME: ColumnType = ColumnType::DateTime(None);
pub(crate) const TEXT: ColumnType = ColumnType::String;
pub(crate) const BYTES: ColumnType = ColumnType::Varbinary;
pub(crate) const INT: ColumnType = ColumnType::BigInt;
/// Stands for any type.
pub(crate) const ANY: ColumnType = ColumnType::Null;

pub(crate) fn array_of(element: ColumnType) -> ColumnType {
    ColumnType::Array(Box::new(element))
}

pub(crate) fn expect_count<T>(arguments: &[T], least: usize, most: usize) -> Result<()> {
    match arguments.len() {
        count if (least..=most).contains(&count) => Ok(()),
        count if least == most => bail!(Invalid, "it takes {least} arguments, not {count}"),
        count if most == MANY => bail!(Invalid, "it takes at least {least} arguments, not {count}"),
        count => bail!(Invalid, "it takes {least} to {most} arguments, not {count}"),
    }
}

/// `wanted` gives each argument's type; its last entry stands for any further arguments.
pub(crate) fn parameters(types: &[ColumnType], wanted: &[ColumnType]) -> Vec<ColumnType> {
    let parameter = |(index, given): (usize, &ColumnType)| match (&wanted[index.min(wanted.len() - 1)], given)
    {
        (&ANY, _) | (&TIME, ColumnType::DateTime(_)) => given.clone(),
        (&TIME, ColumnType::TimestampTz(digits)) => ColumnType::DateTime(*digits),
        (&TIME, ColumnType::Date) => ColumnType::DateTime(Some(0)),
        (wanted, _) => wanted.clone(),
    };
    types.iter().enumerate().map(parameter).collect()
}

/// A function with fixed types that takes exactly the arguments in `wanted`.
pub(crate) fn define(name: &'static str, wanted: &[ColumnType], returns: ColumnType) -> Builder {
    define_varying(name, wanted.len(), wanted.len(), wanted, returns)
}

pub(crate) fn define_varying(
    name: &'static str,
    least: usize,
    most: usize,
    wanted: &[ColumnType],
    returns: ColumnType,
) -> Builder {
    let wanted = wanted.to_vec();
    define_typed(name, move |types, _| {
        expect_count(types, least, most).map(|()| (parameters(types, &wanted), returns.clone()))
    })
}

pub(crate) fn define_typed(
    name: &'static str,
    resolve: impl Fn(&[ColumnType], &str) -> Result<Typing> + Send + Sync + 'static,
) -> Builder {
    Builder { name, behavior: Behavior::Plain, resolve: Box::new(resolve) }
}

impl Builder {
    pub(crate) fn behavior(self, behavior: Behavior) -> Self {
        Self { behavior, ..self }
    }

    pub(crate) fn by_array(
        self,
        body: impl Fn(&Arguments) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Definition {
        let scalar = Scalar { resolve: self.resolve, body: Box::new(body), behavior: self.behavior };
        Definition::new(self.name, Kind::Scalar(Arc::new(scalar)))
    }

    pub(crate) fn by_row(
        self,
        body: impl for<'a> Fn(Row<'a>) -> Option<Value<'a>> + Send + Sync + 'static,
    ) -> Definition {
        let sees_null = matches!(self.behavior, Behavior::HandlesNull | Behavior::SeesNull);
        self.by_array(move |arguments| {
            let skips_nulls = !sees_null && arguments.have_nulls();
            arguments.map_all_rows(|row| if skips_nulls && row.has_null() { None } else { body(row) })
        })
    }

    /// Like [`Self::by_row`], for a function of a time that is constant over each `period` of so many microseconds.
    /// Where the other arguments are constants, it is worked out once for each period that the times span.
    pub(crate) fn by_period(
        self,
        period: impl Fn(Row) -> Option<i64> + Send + Sync + 'static,
        body: impl for<'a> Fn(Row<'a>) -> Option<Value<'a>> + Send + Sync + 'static,
    ) -> Definition {
        self.by_array(move |arguments| {
            let first = Row { arguments, index: 0 };
            let periods =
                (arguments.rows > 1 && !first.has_null()).then(|| arguments.periods(period(first)?));
            match periods.flatten() {
                Some((starts, numbers)) => Ok(take(&starts.map_rows(&body)?, &numbers, None)?),
                None => arguments.map_rows(&body),
            }
        })
    }

    /// Runs DataFusion's function of this name on the converted arguments.
    pub(crate) fn by_datafusion(self, name: &'static str) -> Definition {
        let config_options = Arc::new(ConfigOptions::default());
        self.by_array(move |arguments| {
            let Some(function) = datafusion_scalar(name) else { bail!(Internal, "DataFusion lacks {name}") };
            let value = |array: &ArrayRef| match array.len() {
                1 => ScalarValue::try_from_array(array, 0).map(ColumnarValue::Scalar).lift(),
                _ => Ok(ColumnarValue::Array(Arc::clone(array))),
            };
            let field = |of: &ColumnType| Arc::new(Field::new(name, of.arrow(), true));
            let call = ScalarFunctionArgs {
                args: arguments.arrays.iter().map(value).collect::<Result<_>>()?,
                arg_fields: arguments.types.iter().map(field).collect(),
                number_rows: arguments.rows,
                return_field: field(&arguments.returns),
                config_options: Arc::clone(&config_options),
            };
            // The result may have another Arrow type than ours, which `ScalarUDF` would refuse.
            let result =
                function.inner().invoke_with_args(call).and_then(|result| result.into_array(arguments.rows));
            let result: ArrayRef = result.lift()?;
            let given = ColumnType::of_arrow(result.data_type());
            Ok(convert(&result, &given, &arguments.returns, arguments.env.casting())?.array)
        })
    }
}

/// Converted arguments. A constant is an array of one value.
pub(crate) struct Arguments {
    pub(crate) arrays: Vec<ArrayRef>,
    pub(crate) types: Vec<ColumnType>,
    pub(crate) returns: ColumnType,
    /// What follows the colon in the function's name.
    pub(crate) variant: String,
    pub(crate) rows: usize,
    pub(crate) env: Env,
    pub(crate) memo: RefCell<Option<(String, Rc<dyn Any>)>>,
}

impl Arguments {
    /// An argument with one value for each row.
    pub(crate) fn full(&self, argument: usize) -> Result<ArrayRef> {
        let array = &self.arrays[argument];
        Ok(if array.len() == self.rows {
            Arc::clone(array)
        } else {
            take(array, &UInt32Array::from_value(0, self.rows), None)?
        })
    }

    /// As many rows of other arguments.
    pub(crate) fn with_arrays(
        &self,
        arrays: Vec<ArrayRef>,
        types: Vec<ColumnType>,
        returns: ColumnType,
    ) -> Self {
        Self {
            arrays,
            types,
            returns,
            variant: self.variant.clone(),
            rows: self.rows,
            env: self.env,
            memo: None.into(),
        }
    }

    /// The elements of all the rows of an argument that is an array.
    pub(crate) fn elements(&self, argument: usize) -> &ArrayRef {
        self.arrays[argument].as_list::<i32>().values()
    }

    /// The results of `body`, or NULL for the rows that have a NULL argument.
    pub(crate) fn map_rows<'a>(&'a self, body: impl Fn(Row<'a>) -> Option<Value<'a>>) -> Result<ArrayRef> {
        self.map_all_rows(|row| if row.has_null() { None } else { body(row) })
    }

    pub(crate) fn map_all_rows<'a>(
        &'a self,
        body: impl Fn(Row<'a>) -> Option<Value<'a>>,
    ) -> Result<ArrayRef> {
        build(self.rows, |index| body(Row { arguments: self, index }), &self.returns)
    }

    /// The arguments with a row for the start of each period that their times span, and each row's period among
    /// those. `None` if that would save little, or if more than the time varies.
    fn periods(&self, length: i64) -> Option<(Self, UInt32Array)> {
        let mut varying = (0..self.arrays.len()).filter(|&argument| self.arrays[argument].len() > 1);
        let (Some(argument), None) = (varying.next(), varying.next()) else { return None };
        let times = self.arrays[argument].as_primitive_opt::<TimestampMicrosecondType>()?;
        let (first, last) = (min(times)?.div_euclid(length), max(times)?.div_euclid(length));
        let count = usize::try_from(last - first + 1).ok().filter(|count| *count <= self.rows / 2)?;
        let number =
            |length: i64| move |time: i64| (time.wrapping_sub(first * length) as u64 / length as u64) as u32;
        // Dividing by a constant is several times as fast.
        let numbers = if length == calendar::DAY {
            times.unary(number(calendar::DAY))
        } else {
            times.unary(number(length))
        };
        let mut arrays = self.arrays.clone();
        arrays[argument] =
            Arc::new(TimestampMicrosecondArray::from_iter_values((first..=last).map(|at| at * length)));
        Some((
            Self { rows: count, ..self.with_arrays(arrays, self.types.clone(), self.returns.clone()) },
            numbers,
        ))
    }

    fn have_nulls(&self) -> bool {
        self.arrays.iter().any(|array| array.null_count() > 0) || self.types.contains(&ColumnType::Null)
    }

    pub(crate) fn position(&self, argument: usize, row: usize) -> usize {
        if self.arrays[argument].len() == 1 { 0 } else { row }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) arguments: &'a Arguments,
    pub(crate) index: usize,
}

impl<'a> Row<'a> {
    pub(crate) fn len(self) -> usize {
        self.arguments.arrays.len()
    }

    pub(crate) fn env(self) -> Env {
        self.arguments.env
    }

    fn cell(self, argument: usize) -> (&'a ArrayRef, usize) {
        (&self.arguments.arrays[argument], self.arguments.position(argument, self.index))
    }

    pub(crate) fn is_null(self, argument: usize) -> bool {
        let (array, row) = self.cell(argument);
        array.is_null(row) || self.arguments.types[argument] == ColumnType::Null
    }

    pub(crate) fn has_null(self) -> bool {
        (0..self.len()).any(|argument| self.is_null(argument))
    }

    /// Where an array's elements are among [`Arguments::elements`]. `None` if it is NULL.
    pub(crate) fn items(self, argument: usize) -> Option<Range<usize>> {
        let (array, row) = self.cell(argument);
        let offsets = array.as_list::<i32>().offsets();
        array.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
    }

    /// The elements of an array of text.
    pub(crate) fn texts(self, argument: usize) -> Option<impl Iterator<Item = Option<&'a str>> + Clone> {
        let texts = self.arguments.elements(argument).as_string::<i32>();
        Some(self.items(argument)?.map(move |item| texts.is_valid(item).then(|| texts.value(item))))
    }

    /// The elements of an array of DOUBLEs.
    pub(crate) fn floats(self, argument: usize) -> Option<impl Iterator<Item = Option<f64>> + Clone> {
        let floats = self.arguments.elements(argument).as_primitive::<Float64Type>();
        Some(self.items(argument)?.map(move |item| floats.is_valid(item).then(|| floats.value(item))))
    }

    /// The elements of an array of BOOLEANs.
    pub(crate) fn truths(
        self,
        argument: usize,
    ) -> Option<impl DoubleEndedIterator<Item = Option<bool>> + ExactSizeIterator + Clone> {
        let truths = self.arguments.elements(argument).as_boolean();
        Some(self.items(argument)?.map(move |item| truths.is_valid(item).then(|| truths.value(item))))
    }

    /// An integer, or the unscaled value of a DECIMAL.
    pub(crate) fn exact(self, argument: usize) -> i128 {
        let (array, row) = self.cell(argument);
        match array.data_type() {
            DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value(row),
            DataType::Decimal256(..) => array.as_primitive::<Decimal256Type>().value(row).as_i128(),
            DataType::Int8 => array.as_primitive::<Int8Type>().value(row).into(),
            DataType::Int16 => array.as_primitive::<Int16Type>().value(row).into(),
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
            _ => self.int(argument).into(),
        }
    }

    pub(crate) fn text(self, argument: usize) -> &'a str {
        let (array, row) = self.cell(argument);
        array.as_string::<i32>().value(row)
    }

    pub(crate) fn bytes(self, argument: usize) -> &'a [u8] {
        let (array, row) = self.cell(argument);
        match array.data_type() {
            DataType::BinaryView => array.as_binary_view().value(row),
            DataType::LargeBinary => array.as_binary::<i64>().value(row),
            DataType::FixedSizeBinary(_) => array.as_fixed_size_binary().value(row),
            DataType::Struct(_) => quayside_types::quantiles::bytes(array).value(row),
            _ => array.as_binary::<i32>().value(row),
        }
    }

    pub(crate) fn int(self, argument: usize) -> i64 {
        let (array, row) = self.cell(argument);
        array.as_primitive::<Int64Type>().value(row)
    }

    pub(crate) fn float(self, argument: usize) -> f64 {
        let (array, row) = self.cell(argument);
        array.as_primitive::<Float64Type>().value(row)
    }

    pub(crate) fn time(self, argument: usize) -> i64 {
        let (array, row) = self.cell(argument);
        match array.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(times) => times.value(row),
            None => array.as_primitive::<DurationMicrosecondType>().value(row),
        }
    }

    pub(crate) fn is_true(self, argument: usize) -> bool {
        let (array, row) = self.cell(argument);
        array.as_boolean().value(row)
    }

    pub(crate) fn text_or(self, argument: usize, default: &'a str) -> &'a str {
        if argument < self.len() { self.text(argument) } else { default }
    }

    pub(crate) fn int_or(self, argument: usize, default: i64) -> i64 {
        if argument < self.len() { self.int(argument) } else { default }
    }

    /// Runs `body` with a pattern or path, which is compiled again only when its text changes.
    pub(crate) fn with_compiled<T: 'static>(
        self,
        argument: usize,
        compile: impl Fn(&str) -> Result<T>,
        body: impl FnOnce(&T) -> Option<Value<'a>>,
    ) -> Option<Value<'a>> {
        self.with_memo(self.text(argument), compile, body)
    }

    /// Like [`Self::with_compiled`], for a text that is not an argument.
    pub(crate) fn with_memo<T: 'static>(
        self,
        text: &str,
        compile: impl Fn(&str) -> Result<T>,
        body: impl FnOnce(&T) -> Option<Value<'a>>,
    ) -> Option<Value<'a>> {
        let mut memo = self.arguments.memo.borrow_mut();
        if memo.as_ref().is_none_or(|(known, _)| known != text) {
            match compile(text) {
                Ok(compiled) => *memo = Some((text.to_owned(), Rc::new(compiled))),
                Err(error) => return Some(Value::Error(error)),
            }
        }
        body(memo.as_ref()?.1.downcast_ref()?)
    }
}
