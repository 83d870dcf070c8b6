//! Comparisons between different kinds of value. Where one side is a literal, that side is converted,
//! so the column stays bare and can prune.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::logical_expr::{Between, Case, Expr, ExprSchemable, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use quayside_functions::Lift;
use quayside_functions::{Env, call, cast};
use quayside_types::{ColumnType, calendar, error, parse, wide};

const TIME: ColumnType = ColumnType::DateTime(Some(6));
/// A double tells apart all numbers of this many digits.
const DOUBLE_DIGITS: u8 = 15;

const COMPARISONS: [(BinaryOperator, Operator); 7] = [
    (BinaryOperator::Eq, Operator::Eq),
    (BinaryOperator::NotEq, Operator::NotEq),
    (BinaryOperator::Lt, Operator::Lt),
    (BinaryOperator::LtEq, Operator::LtEq),
    (BinaryOperator::Gt, Operator::Gt),
    (BinaryOperator::GtEq, Operator::GtEq),
    (BinaryOperator::Spaceship, Operator::IsNotDistinctFrom),
];

#[derive(Debug)]
pub(crate) struct Coercion(pub(crate) Env);

fn type_of(expr: &Expr, schema: &DFSchema) -> Option<ColumnType> {
    let data_type = expr.get_type(schema).ok()?;
    let is_text =
        data_type.is_string() || matches!(&data_type, DataType::Dictionary(_, values) if values.is_string());
    Some(ColumnType::of_arrow(&data_type)).filter(|known| is_text || !known.is_text())
}

/// The precision and scale of an exact number. A literal has only the digits that are written.
fn digits_of(expr: &Expr, of: &ColumnType) -> Option<(u8, u8)> {
    match expr {
        Expr::Literal(ScalarValue::Int64(Some(number)), _) => {
            Some((number.unsigned_abs().to_string().len() as u8, 0))
        }
        _ => of.any_digits(),
    }
}

/// Whether a FLOAT holds the number exactly. A FLOAT is compared with any other as a DOUBLE.
fn is_exact_float(number: &ScalarValue) -> bool {
    matches!(number.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(wide))) if f64::from(wide as f32) == wide)
}

/// The type that a value becomes beside an address, a TIME, a TIMESTAMPTZ or bytes.
fn gives_way(given: &ColumnType, other: &ColumnType) -> Option<ColumnType> {
    match other {
        ColumnType::Ipv4 if given.is_text() || given.is_integer() => Some(ColumnType::Ipv4),
        ColumnType::Ipv6 if given.is_text() || *given == ColumnType::Ipv4 => Some(ColumnType::Ipv6),
        ColumnType::Time(_) if given.is_text() || given.is_number() => Some(ColumnType::Time(Some(6))),
        ColumnType::TimestampTz(_) if given.is_text() || given.is_temporal() => {
            Some(ColumnType::TimestampTz(Some(6)))
        }
        ColumnType::Varbinary if given.is_text() => Some(ColumnType::Varbinary),
        _ => None,
    }
}

impl Coercion {
    fn parse(&self, text: &str, target: &ColumnType) -> Option<ScalarValue> {
        let parsed = parse::column([Some(text.as_bytes())].into_iter(), target, self.0.casting()).ok()?;
        ScalarValue::try_from_array(&parsed.array, 0).ok().filter(|_| parsed.faults.is_empty())
    }

    /// The number that `text` spells, with every digit. It has the type `near` if that holds it.
    fn number(&self, text: &str, near: &ColumnType) -> Option<ScalarValue> {
        let places = text.trim().split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let exact = match near {
            _ if near.is_float() => Vec::new(),
            _ if let Some(wide) =
                quayside_sql::wide_type_of_number(text.trim()).filter(|_| near.is_wide()) =>
            {
                vec![wide]
            }
            _ if text.contains(['e', 'E']) || places > 38 => Vec::new(),
            _ if places == 0 => vec![near.clone(), ColumnType::BigInt, ColumnType::LargeInt],
            _ => vec![ColumnType::Decimal(text.len().min(38) as u8, places as u8)],
        };
        exact.iter().chain([&ColumnType::Double]).find_map(|target| self.parse(text, target))
    }

    /// Converts `value`, and `other` too if it must, when `value` is the one that should give way.
    fn yield_to(&self, value: &mut Expr, other: &mut Expr, schema: &DFSchema) -> Result<bool> {
        let (Some(given), Some(wanted)) = (type_of(value, schema), type_of(other, schema)) else {
            return Ok(false);
        };
        let literal = match &*value {
            Expr::Literal(ScalarValue::Int64(Some(number)), _) => Some(number.to_string()),
            Expr::Literal(text, _) => text.try_as_str().flatten().map(str::to_owned),
            _ => None,
        };
        let convert =
            |expr: &mut Expr, target: &ColumnType| *expr = cast(std::mem::take(expr), target, self.0);
        if let Some(target) = gives_way(&given, &wanted) {
            convert(value, &target);
        } else if let (true, Some((p, s)), Some((q, t))) =
            (given.is_wide() && given != wanted, given.any_digits(), wanted.any_digits())
        {
            for operand in [value, other] {
                if (p - s).max(q - t) + s.max(t) > wide::MAX_PRECISION {
                    *operand = call("__number_key", vec![std::mem::take(operand)], self.0);
                } else {
                    convert(operand, &given.common(&wanted));
                }
            }
        } else if wanted.is_temporal() && given.is_number() && !given.is_integer() {
            // As in Doris, only a whole number spells a date. Beside any other, the date is its digits.
            convert(other, &ColumnType::BigInt);
            self.yield_to(value, other, schema)?;
        } else if wanted.is_temporal() && (given.is_text() || given.is_number()) {
            match literal
                .map(|text| {
                    self.parse(&text, &TIME)
                        .ok_or_else(|| error!(Invalid, "'{text}' is not a valid {wanted}"))
                })
                .transpose()
                .lift()?
            {
                Some(ScalarValue::TimestampMicrosecond(Some(at), _))
                    if wanted == ColumnType::Date && at % calendar::DAY == 0 =>
                {
                    *value = lit(ScalarValue::Date32(Some(calendar::date_of(at))));
                    return Ok(true);
                }
                Some(time) => *value = lit(time),
                None => convert(value, &TIME),
            }
            self.yield_to(other, value, schema)?;
        } else if given == ColumnType::Date && matches!(wanted, ColumnType::DateTime(_)) {
            // DataFusion would meet in nanoseconds, which end in the year 2262.
            convert(value, &TIME);
        } else if given.is_text() && wanted == ColumnType::Boolean {
            convert(value, &wanted);
        } else if given.is_text() && wanted.is_number() {
            let digits = digits_of(other, &wanted);
            match (literal.and_then(|text| self.number(&text, &wanted)), digits) {
                (Some(number), _) => *value = lit(number),
                // Exact, so that long ids do not all compare equal, as they would as doubles.
                (None, Some((precision, _))) if precision > DOUBLE_DIGITS => {
                    for operand in [value, other] {
                        *operand = call("__number_key", vec![std::mem::take(operand)], self.0);
                    }
                    return Ok(true);
                }
                (None, _) => convert(value, &ColumnType::Double),
            }
            self.yield_to(other, value, schema)?;
        } else if given == ColumnType::Boolean && wanted.is_number() {
            convert(value, &ColumnType::TinyInt);
        } else if matches!(
            given,
            ColumnType::Decimal(..) | ColumnType::WideDecimal(..) | ColumnType::LargeInt
        ) && wanted.is_float()
        {
            let is_float = value.as_literal().is_some_and(is_exact_float);
            convert(value, if is_float { &wanted } else { &ColumnType::Double });
        } else if let (&ColumnType::Decimal(p, s), Some((q, t))) =
            (&given, digits_of(other, &wanted).filter(|_| !wanted.is_wide()))
            && let scale = s.max(t)
            && (p - s).max(q - t) + scale > 38
        {
            // DataFusion would meet in 38 digits, and overflow.
            for operand in [value, other] {
                *operand = std::mem::take(operand).cast_to(&DataType::Decimal256(76, scale as i8), schema)?;
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Makes two operands comparable, and says whether that changed either.
    pub(crate) fn align(&self, value: &mut Expr, other: &mut Expr, schema: &DFSchema) -> Result<bool> {
        if let Some(of) = [&*value, &*other]
            .into_iter()
            .filter_map(|side| type_of(side, schema))
            .find(ColumnType::is_sketch)
        {
            return Err(error!(Invalid, "a {of} cannot be compared: use its own functions")).lift();
        }
        let has_variant = crate::variant::align(value, other, schema, self.0);
        let changed = self.yield_to(other, value, schema)? || self.yield_to(value, other, schema)?;
        if let (Ok(left), Ok(right)) = (value.get_type(schema), other.get_type(schema))
            && comparison_coercion(&left, &right).is_none()
            && let (Some(left), Some(right)) = (type_of(value, schema), type_of(other, schema))
        {
            return Err(error!(Invalid, "{left} cannot be compared with {right}")).lift();
        }
        Ok(changed || has_variant)
    }

    /// Each of `others` is compared with `value` by itself, as in `city IN ('oslo', 7)`, where one comparison
    /// is of text and one of numbers. Gives the form that `value` takes for each, unless nothing changes.
    fn align_each<'a>(
        &self,
        value: &Expr,
        others: impl IntoIterator<Item = &'a mut Expr>,
        schema: &DFSchema,
    ) -> Result<Option<Vec<Expr>>> {
        let is_float = |expr: &Expr| type_of(expr, schema).is_some_and(|of| of.is_float());
        let digits = |expr: &Expr| {
            type_of(expr, schema).and_then(|of| of.digits()).map_or((0, 0), |(p, s)| (p - s, s))
        };
        let (mut forms, mut changed, (mut whole, mut scale)) = (Vec::new(), false, digits(value));
        for other in others {
            // DataFusion would meet in 38 digits, and overflow.
            (whole, scale) = (whole.max(digits(other).0), scale.max(digits(other).1));
            changed |= scale > 0 && whole + scale > 38;
            let mut form = value.clone();
            changed |= self.align(&mut form, other, schema)?;
            // DataFusion would look for one type that holds a float and the exact items too.
            if is_float(other) && type_of(&form, schema).is_some_and(|of| of.is_integer()) {
                (form, changed) = (form.cast_to(&DataType::Float64, schema)?, true);
            }
            forms.push(form);
        }
        Ok(changed.then_some(forms))
    }

    /// Settles the types of `expr`'s operands, if it compares them.
    pub(crate) fn comparison(&self, mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let is_comparison =
            |op| op == Operator::IsDistinctFrom || COMPARISONS.iter().any(|(_, known)| *known == op);
        let settled = match &mut expr {
            Expr::ScalarFunction(ScalarFunction { func, args })
                if let Some(written) = func.name().strip_prefix("__compare:")
                    && let Some((_, op)) =
                        COMPARISONS.iter().find(|(known, _)| known.to_string() == written)
                    && args.len() == 2 =>
            {
                let (mut right, mut left) = (args.remove(1), args.remove(0));
                self.align(&mut left, &mut right, schema)?;
                Some(binary_expr(left, *op, right))
            }
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                let changed = self.align(&mut binary.left, &mut binary.right, schema)?;
                return Ok(Transformed::new_transformed(expr, changed));
            }
            Expr::Between(Between { expr: value, negated, low, high }) => {
                self.align_each(value, [&mut **low, &mut **high], schema)?.map(|forms| {
                    let within =
                        forms[0].clone().gt_eq(*low.clone()).and(forms[1].clone().lt_eq(*high.clone()));
                    if *negated { !within } else { within }
                })
            }
            Expr::InList(test) => self.align_each(&test.expr, &mut test.list, schema)?.and_then(|forms| {
                let mut lists: Vec<(Expr, Vec<Expr>)> = Vec::new();
                for (form, item) in forms.into_iter().zip(test.list.drain(..)) {
                    let is_alike = |other: &Expr| type_of(other, schema) == type_of(&item, schema);
                    match lists.iter_mut().find(|(known, items)| *known == form && is_alike(&items[0])) {
                        Some((_, items)) => items.push(item),
                        None => lists.push((form, vec![item])),
                    }
                }
                let tests = lists.into_iter().map(|(form, items)| form.in_list(items, test.negated));
                tests.reduce(if test.negated { Expr::and } else { Expr::or })
            }),
            Expr::Case(Case { expr: Some(value), when_then_expr, else_expr }) => self
                .align_each(value, when_then_expr.iter_mut().map(|(when, _)| &mut **when), schema)?
                .map(|forms| {
                    let branches = forms.into_iter().zip(when_then_expr.drain(..));
                    let branches = branches.map(|(form, (when, then))| (Box::new(form.eq(*when)), then));
                    Expr::Case(Case::new(None, branches.collect(), else_expr.take()))
                }),
            _ => None,
        };
        Ok(settled.map_or(Transformed::no(expr), Transformed::yes))
    }
}

/// DataFusion refuses some comparisons as soon as it plans them. Those wait as calls until their types are settled.
impl ExprPlanner for Coercion {
    fn plan_binary_op(
        &self,
        binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_refused = || match (binary.left.get_type(schema), binary.right.get_type(schema)) {
            (Ok(left), Ok(right)) => comparison_coercion(&left, &right).is_none(),
            _ => false,
        };
        Ok(if COMPARISONS.iter().any(|(known, _)| *known == binary.op) && is_refused() {
            PlannerResult::Planned(call(
                &format!("__compare:{}", binary.op),
                vec![binary.left, binary.right],
                self.0,
            ))
        } else {
            PlannerResult::Original(binary)
        })
    }
}
