//! Comparisons between different kinds of value. Where one side is a literal, that side is converted,
//! so the column stays bare and can prune.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use quayside_types::{ColumnType, calendar, error, parse};

use crate::error::Lift;
use crate::functions::{Env, cast};

const TIME: ColumnType = ColumnType::DateTime(Some(6));

#[derive(Debug)]
pub(super) struct Coercion(pub(super) Env);

fn type_of(expr: &Expr, schema: &DFSchema) -> Option<ColumnType> {
    let data_type = expr.get_type(schema).ok()?;
    let is_text = data_type.is_string()
        || matches!(&data_type, datafusion::arrow::datatypes::DataType::Dictionary(_, values) if values.is_string());
    Some(ColumnType::of_arrow(&data_type)).filter(|known| is_text || !known.is_text())
}

impl Coercion {
    fn parse(&self, text: &str, target: &ColumnType) -> Option<ScalarValue> {
        let parsed = parse::column([Some(text.as_bytes())].into_iter(), target, self.0.casting()).ok()?;
        ScalarValue::try_from_array(&parsed.array, 0).ok().filter(|_| parsed.faults.is_empty())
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
        if wanted.is_temporal() && (given.is_text() || given.is_integer()) {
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
            match literal.and_then(|text| {
                self.parse(&text, &wanted).filter(|_| !matches!(wanted, ColumnType::Decimal(..)))
            }) {
                Some(number) => *value = lit(number),
                // Exact, so that long ids do not all compare equal, as they would as doubles.
                None if !wanted.is_float() => convert(
                    value,
                    &ColumnType::Decimal(38, wanted.digits().map_or(0, |(_, scale)| scale).max(9)),
                ),
                None => convert(value, &ColumnType::Double),
            }
        } else if given == ColumnType::Boolean && wanted.is_number() {
            convert(value, &ColumnType::TinyInt);
        } else if matches!(given, ColumnType::Decimal(..) | ColumnType::LargeInt) && wanted.is_float() {
            let is_literal = matches!(value, Expr::Literal(..));
            convert(value, if is_literal { &wanted } else { &ColumnType::Double });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn align<'a>(
        &self,
        value: &mut Expr,
        others: impl IntoIterator<Item = &'a mut Expr>,
        schema: &DFSchema,
    ) -> Result<bool> {
        let (mut others, mut changed) = (others.into_iter().collect::<Vec<_>>(), false);
        // A later item may change `value`, which the earlier ones must then be fitted to.
        for _ in 0..others.len().min(2) {
            for other in &mut others {
                changed |= self.yield_to(other, value, schema)? || self.yield_to(value, other, schema)?;
            }
        }
        Ok(changed)
    }

    /// Gives the branches of a CASE one type, if DataFusion would choose another or none.
    fn unify<'a>(&self, branches: impl Iterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
        let branches: Vec<_> = branches
            .filter_map(|branch| {
                Some((type_of(branch, schema).filter(|of| *of != ColumnType::Null)?, branch))
            })
            .collect();
        let common = branches.iter().fold(ColumnType::Null, |all, (one, _)| all.common(one));
        let mut changed = false;
        for (_, branch) in branches
            .into_iter()
            .filter(|(given, _)| *given != common && (common.is_text() || common.is_temporal()))
        {
            (*branch, changed) = (cast(std::mem::take(branch), &common, self.0), true);
        }
        changed
    }
}

/// Acts while the SQL is planned, because DataFusion refuses some of these comparisons right then.
impl ExprPlanner for Coercion {
    fn plan_binary_op(
        &self,
        mut binary: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship};
        if matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship) {
            self.align(&mut binary.left, [&mut binary.right], schema)?;
        }
        Ok(PlannerResult::Original(binary))
    }
}

/// Acts on the finished plan, where aliases have types too.
impl FunctionRewrite for Coercion {
    fn name(&self) -> &'static str {
        "doris_comparisons"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
        let changed = match &mut expr {
            Expr::BinaryExpr(binary)
                if matches!(
                    binary.op,
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
                ) =>
            {
                self.align(&mut binary.left, [&mut *binary.right], schema)?
            }
            Expr::Between(between) => {
                self.align(&mut between.expr, [&mut *between.low, &mut *between.high], schema)?
            }
            Expr::InList(list) => self.align(&mut list.expr, &mut list.list, schema)?,
            Expr::Case(case) => {
                let (whens, thens): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(when, then)| (&mut **when, &mut **then)).unzip();
                let unified = self.unify(thens.into_iter().chain(case.else_expr.as_deref_mut()), schema);
                case.expr.as_deref_mut().map_or(Ok(false), |value| self.align(value, whens, schema))?
                    || unified
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expr, changed))
    }
}
