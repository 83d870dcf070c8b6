//! One pass over a parsed query that leaves only what DataFusion reads as Doris would.

mod special_syntax;

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr,
    GroupByWithModifier, Ident, JoinConstraint, Query, Select, SelectItem, SetExpr, SetOperator, Subscript,
    TableFactor, TableWithJoins, UnaryOperator, Value, VisitorMut,
};
use quayside_sql::build::{self, call, literal_text, number};
use quayside_types::{ColumnType, Error, Properties, Result, TimeUnit, bail, error};

use self::special_syntax::special_syntax;
use crate::Session;
use crate::names::Names;
use crate::provider::Provider;
use crate::{calls, hidden, lambdas, lateral_view, outer_aggregates, rows, using, windows};

/// Something that the query reads from.
pub enum Relation {
    /// A table, a view, or a name from a WITH clause.
    Named {
        parts: Vec<String>,
        partitions: Vec<String>,
        /// Empty for all of them.
        tablets: Vec<String>,
        /// The hidden columns that the query names, in lower case.
        hidden: Vec<String>,
    },
    Function {
        name: String,
        properties: Properties,
    },
}

pub(crate) struct Rewriter<'a> {
    session: &'a dyn Session,
    database: Option<&'a str>,
    provider: &'a Provider<'a>,
    /// For each subquery around the present expression, whether it has an aggregate or window function.
    subqueries: Vec<bool>,
    pub(crate) names: Names,
    /// Each with the name under which the rewritten query asks for it.
    pub(crate) relations: Vec<(String, Relation)>,
    pub(crate) has_wildcard: bool,
    /// Whether it has a USING or NATURAL join.
    pub(crate) merges_keys: bool,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(
        session: &'a dyn Session,
        database: Option<&'a str>,
        provider: &'a Provider<'a>,
    ) -> Self {
        Self {
            session,
            database,
            provider,
            subqueries: Vec::new(),
            names: Names::default(),
            relations: Vec::new(),
            has_wildcard: false,
            merges_keys: false,
        }
    }

    fn relation(&mut self, factor: &mut TableFactor) -> Result<()> {
        lateral_view::prepare(factor, &mut self.names)?;
        if is_dual(factor) {
            let (subquery, alias) =
                (build::select(vec![number(1)], Vec::new(), None)?, Some(build::table_alias("dual")));
            *factor = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        }
        let TableFactor::Table { name, alias, args, partitions, version, sample, .. } = factor else {
            return Ok(());
        };
        if version.is_some() || sample.is_some() {
            bail!(Unsupported, "TABLESAMPLE and time travel are not supported");
        }
        let parts: Vec<String> =
            name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect();
        let last = parts.last().cloned().unwrap_or_default();
        let relation = match args {
            Some(arguments) if takes_properties(&last) => Relation::Function {
                properties: build::properties(&last, &arguments.args)?,
                name: last.to_lowercase(),
            },
            Some(_) => {
                *name = vec![Ident::new(last.to_lowercase())].into();
                return Ok(());
            }
            None => {
                let marked = |mark: &str| {
                    partitions
                        .iter()
                        .filter_map(|name| Some(name.value.strip_prefix(mark)?.to_owned()))
                        .collect()
                };
                let (tablets, hidden) = (marked(quayside_sql::TABLET), marked(hidden::COLUMN));
                let partitions = partitions
                    .drain(..)
                    .map(|name| name.value)
                    .filter(|name| !name.starts_with('#'))
                    .collect();
                Relation::Named { parts: parts.clone(), partitions, tablets, hidden }
            }
        };
        let key = match &relation {
            Relation::Named { partitions, tablets, hidden, .. }
                if [partitions, tablets, hidden].iter().all(|list| list.is_empty()) =>
            {
                parts.join(".")
            }
            _ => {
                // The properties, which hold secrets, leave the statement here.
                let key = format!("{last}#{}", self.relations.len() + 1);
                let needs_alias = args.take().is_none();
                *alias = alias.take().or(needs_alias.then(|| build::table_alias(&last)));
                *name = vec![build::column_name(&key)].into();
                key
            }
        };
        self.relations.push((key, relation));
        Ok(())
    }

    fn variable(&self, name: &str) -> Result<Expr> {
        let Some(name) = name.strip_prefix("@@") else {
            return Ok(match self.session.user_variable(&name.to_lowercase()) {
                None => build::null(),
                Some((value, of)) if of.is_text() => build::text(value),
                Some((value, ColumnType::Varbinary)) => call("__unhex", [build::text(&value[2..])]),
                Some((value, ColumnType::DateTime(None))) => call("timestamp", [build::text(value)]),
                Some((value, ColumnType::BigInt)) => number(value),
                Some((value, of)) => cast(build::text(value), &of.to_string()),
            });
        };
        let value = self.session.variable(name)?;
        Ok(if value.parse::<i64>().is_ok() { number(value) } else { build::text(value) })
    }

    fn is_wide(&self) -> bool {
        self.session.variable("enable_decimal256").is_ok_and(|value| value == "true")
    }

    /// Under `enable_decimal256`, a sum, product or quotient of decimals may have 76 digits.
    fn widen(&self, expr: &mut Expr) {
        let Expr::Function(function) = expr else { return };
        match (calls::name(function).as_str(), &mut function.args) {
            (name @ ("add" | "subtract" | "multiply" | "divide"), _) if self.is_wide() => {
                function.name = vec![build::column_name(&format!("{name}:wide"))].into();
            }
            ("sum", FunctionArguments::List(list)) if self.is_wide() => {
                if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(value))] = &mut list.args[..] {
                    *value = call("__widen", [std::mem::replace(value, build::null())]);
                }
            }
            _ => {}
        }
    }

    fn expr(&mut self, expr: Expr) -> Result<Expr> {
        Ok(match expr {
            Expr::Identifier(name) if name.quote_style.is_none() && name.value.starts_with('@') => {
                self.variable(&name.value)?
            }
            Expr::CompoundIdentifier(parts)
                if parts[0].quote_style.is_none() && parts[0].value.starts_with("@@") =>
            {
                let scope = if parts[0].value.eq_ignore_ascii_case("@@global") { "global." } else { "" };
                self.variable(&format!("@@{scope}{}", parts[parts.len() - 1].value))?
            }
            Expr::Identifier(name)
                if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("current_user") =>
            {
                build::text(self.session.user())
            }
            Expr::Identifier(name)
                if name.quote_style.is_none() && name.value.eq_ignore_ascii_case("current_schema") =>
            {
                self.database.map_or(cast(build::null(), "text"), build::text)
            }
            Expr::Identifier(name) => Expr::Identifier(self.names.column(name)),
            // Strings are bytes in UTF-8 already.
            Expr::Prefixed { prefix, value }
                if ["_binary", "_utf8", "_utf8mb4"].contains(&prefix.value.to_lowercase().as_str()) =>
            {
                *value
            }
            Expr::CompoundIdentifier(parts) => Expr::CompoundIdentifier(self.names.qualified(parts)),
            Expr::CompoundFieldAccess { root, access_chain } => self.accesses(*root, access_chain)?,
            Expr::Value(value) => match value.value {
                Value::HexStringLiteral(digits) => call(
                    "__unhex",
                    [build::text(format!("{}{digits}", if digits.len() % 2 == 1 { "0" } else { "" }))],
                ),
                Value::Number(digits, _) if let Some(of) = type_of_number(&digits) => {
                    cast(build::text(digits), &of.to_string())
                }
                Value::DoubleQuotedString(text) => build::text(text),
                other => Expr::value(other),
            },
            Expr::Cast { kind, expr, data_type, .. } => {
                let target = data_type.to_string();
                let value = if target.starts_with("numeric") { call("__numeric", [*expr]) } else { *expr };
                call(
                    &format!("{}:{target}", if kind == CastKind::TryCast { "try_cast" } else { "cast" }),
                    [value],
                )
            }
            Expr::TypedString(literal) => {
                let target = match quayside_sql::parse_type(&literal.data_type.to_string())? {
                    ColumnType::DateTime(_) => None,
                    other => Some(other),
                };
                let text = literal.value.into_string().unwrap_or_default();
                quayside_types::parse::literal(
                    Some(&text),
                    target.as_ref().unwrap_or(&ColumnType::DateTime(None)),
                )?;
                target.map_or_else(
                    || call("timestamp", [build::text(&text)]),
                    |target| cast(build::text(&text), &target.to_string()),
                )
            }
            Expr::BinaryOp { left, op, right } => binary(*left, op, *right)?,
            Expr::InList { ref expr, list, negated } if let Expr::Tuple(row) = &**expr => {
                rows::is_among(row, list).map(|found| if negated { not(found) } else { found })?
            }
            Expr::IsNotDistinctFrom(left, right) => binary(*left, BinaryOperator::Spaceship, *right)?,
            Expr::IsDistinctFrom(left, right) => not(binary(*left, BinaryOperator::Spaceship, *right)?),
            Expr::UnaryOp { op: UnaryOperator::Not | UnaryOperator::BangNot, expr } => not(truth(*expr)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr }
                if !matches!(*expr, Expr::Interval(_)) && !is_number(&expr) =>
            {
                call("subtract", [number(0), *expr])
            }
            Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("bitnot", [*expr]),
            Expr::IsTrue(expr) => Expr::IsTrue(Box::new(truth(*expr))),
            Expr::IsNotTrue(expr) => Expr::IsNotTrue(Box::new(truth(*expr))),
            Expr::IsFalse(expr) => Expr::IsFalse(Box::new(truth(*expr))),
            Expr::IsNotFalse(expr) => Expr::IsNotFalse(Box::new(truth(*expr))),
            // DataFusion would give a CASE the type of its first branch, so it only numbers the branch.
            Expr::Case { case_token, end_token, operand, mut conditions, else_result } => {
                let mut branches = Vec::new();
                for branch in &mut conditions {
                    branches.push(std::mem::replace(&mut branch.result, number(branches.len() + 1)));
                    if operand.is_none() {
                        make_condition(&mut branch.condition);
                    }
                }
                branches.push(else_result.map_or(build::null(), |result| *result));
                let else_result = Some(Box::new(number(branches.len())));
                call(
                    "__choose",
                    std::iter::once(Expr::Case { case_token, end_token, operand, conditions, else_result })
                        .chain(branches),
                )
            }
            Expr::Function(function) => {
                let may_be_outer = !self.subqueries.is_empty()
                    && (function.over.is_some() || self.provider.is_aggregate(&calls::name(&function)));
                let mut call = calls::rewrite(function, self.session, self.database)?;
                if may_be_outer {
                    self.widen(&mut call);
                }
                if !may_be_outer {
                    return Ok(call);
                }
                self.subqueries.fill(true);
                outer_aggregates::mark_call(call)
            }
            other => special_syntax(other),
        })
    }

    fn accesses(&mut self, mut value: Expr, chain: Vec<AccessExpr>) -> Result<Expr> {
        for access in chain {
            value = match (value, access) {
                (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
                    Expr::CompoundIdentifier(self.names.requalified(vec![first, next]))
                }
                (Expr::CompoundIdentifier(parts), AccessExpr::Dot(Expr::Identifier(next))) => {
                    Expr::CompoundIdentifier(self.names.requalified([parts, vec![next]].concat()))
                }
                (value, AccessExpr::Dot(Expr::Identifier(member))) => {
                    call("get_field", [value, build::text(member.value)])
                }
                (value, AccessExpr::Subscript(Subscript::Index { index })) => {
                    call("element_at", [value, index])
                }
                // As in Doris, the second number is a length.
                (
                    value,
                    AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride: None }),
                ) => call(
                    "array_slice",
                    [value, lower_bound.unwrap_or(number(1))].into_iter().chain(upper_bound),
                ),
                (_, other) => bail!(Unsupported, "{other} is not supported after a value"),
            };
        }
        Ok(value)
    }
}

/// Whether it is one of the table functions whose arguments are `"key" = "value"` pairs.
pub fn takes_properties(name: &str) -> bool {
    ["s3", "hdfs", "local", "file", "http_stream", "numbers", "jobs", "tasks", "mv_infos"]
        .iter()
        .any(|known| name.eq_ignore_ascii_case(known))
}

pub(crate) fn cast(value: Expr, target: &str) -> Expr {
    call(&format!("cast:{target}"), [value])
}

pub(crate) fn not(condition: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(condition) }
}

fn has_own_query(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Subquery(_)
            | Expr::Exists { .. }
            | Expr::InSubquery { .. }
            | Expr::AnyOp { .. }
            | Expr::AllOp { .. }
    )
}

fn is_dual(factor: &TableFactor) -> bool {
    matches!(factor, TableFactor::Table { name, args: None, .. } if name.to_string().eq_ignore_ascii_case("dual"))
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(value) if matches!(value.value, Value::Number(..)))
}

/// Any number is a condition in Doris. What is plainly one already is left for the optimizer to see.
pub(crate) fn truth(expr: Expr) -> Expr {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or, Spaceship};
    match expr {
        Expr::Nested(inner) => Expr::Nested(Box::new(truth(*inner))),
        Expr::BinaryOp { op: And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship, .. }
        | Expr::UnaryOp { op: UnaryOperator::Not, .. }
        | Expr::IsNull(_)
        | Expr::IsNotNull(_)
        | Expr::IsDistinctFrom(..)
        | Expr::IsNotDistinctFrom(..)
        | Expr::InList { .. }
        | Expr::InSubquery { .. }
        | Expr::Between { .. }
        | Expr::Like { .. }
        | Expr::AnyOp { .. }
        | Expr::AllOp { .. }
        | Expr::Exists { .. } => expr,
        other => call("__truth", [other]),
    }
}

fn make_condition(expr: &mut Expr) {
    *expr = truth(std::mem::replace(expr, build::null()));
}

fn make_join_conditions(table: &mut TableWithJoins) {
    for join in &mut table.joins {
        if let Some(JoinConstraint::On(condition)) = using::constraint(&mut join.join_operator) {
            make_condition(condition);
        }
    }
}

/// The count and unit of `INTERVAL n unit` or `INTERVAL 'n unit'`.
pub(crate) fn interval(expr: &Expr) -> Option<(Expr, TimeUnit)> {
    let Expr::Interval(interval) = expr else { return None };
    let unit = |word: &str| TimeUnit::from_keyword(word.trim_end_matches(['s', 'S']));
    match &interval.leading_field {
        Some(field) if let Some((_, smallest)) = field.to_string().split_once('_') => {
            let unit = unit(smallest).filter(|unit| matches!(unit, TimeUnit::Month | TimeUnit::Microsecond));
            Some((
                call(&format!("__interval:{field}"), [*interval.value.clone()]),
                unit.unwrap_or(TimeUnit::Second),
            ))
        }
        Some(field) if interval.last_field.is_none() => {
            Some((*interval.value.clone(), unit(&field.to_string())?))
        }
        Some(_) => None,
        None => {
            let text = literal_text(&interval.value)?;
            let (count, word) = text.trim().split_once(' ')?;
            Some((number(count.parse::<i64>().ok()?), unit(word.trim())?))
        }
    }
}

/// `<unit>s_<operation>`, such as `days_add`.
pub(crate) fn shift(time: Expr, (count, unit): (Expr, TimeUnit), operation: &str) -> Expr {
    let arguments = [time, count];
    call(
        &calls::specialize(&format!("{}s_{operation}", unit.keyword().to_lowercase()), &arguments),
        arguments,
    )
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Result<Expr> {
    let join = build::binary;
    let name = match (&op, interval(&left), interval(&right)) {
        (BinaryOperator::Plus, None, Some(interval)) => return Ok(shift(left, interval, "add")),
        (BinaryOperator::Plus, Some(interval), None) => return Ok(shift(right, interval, "add")),
        (BinaryOperator::Minus, None, Some(interval)) => return Ok(shift(left, interval, "sub")),
        _ if matches!(left, Expr::Interval(_)) || matches!(right, Expr::Interval(_)) => {
            return Ok(join(left, op, right));
        }
        _ if matches!(left, Expr::Tuple(_)) => return rows::compare(left, &op, right),
        (BinaryOperator::And | BinaryOperator::Or, ..) => {
            return Ok(join(truth(left), op, truth(right)));
        }
        (BinaryOperator::Xor, ..) => return Ok(join(truth(left), BinaryOperator::NotEq, truth(right))),
        (BinaryOperator::PGRegexNotMatch, ..) => return Ok(not(call("regexp", [left, right]))),
        (BinaryOperator::Arrow, ..) => "json_extract",
        (BinaryOperator::LongArrow, ..) => "json_extract_string",
        (BinaryOperator::PGRegexMatch, ..) => "regexp",
        (BinaryOperator::Plus, ..) => "add",
        (BinaryOperator::Minus, ..) => "subtract",
        (BinaryOperator::Multiply, ..) => "multiply",
        (BinaryOperator::Divide, ..) => "divide",
        (BinaryOperator::MyIntegerDivide, ..) => "int_divide",
        (BinaryOperator::Modulo, ..) => "mod",
        (BinaryOperator::BitwiseAnd, ..) => "bitand",
        (BinaryOperator::BitwiseOr, ..) => "bitor",
        (BinaryOperator::BitwiseXor, ..) => "bitxor",
        (BinaryOperator::StringConcat, ..) => "concat",
        _ => return Ok(join(left, op, right)),
    };
    Ok(call(name, [left, right]))
}

fn minus_as_except(mut body: &mut SetExpr) {
    while let SetExpr::SetOperation { op, left, right, .. } = body {
        if *op == SetOperator::Minus {
            *op = SetOperator::Except;
        }
        minus_as_except(right);
        body = left;
    }
}

pub(crate) fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let tables = query.with.iter_mut().flat_map(|with| &mut with.cte_tables);
        tables.for_each(|table| self.names.alias_columns(&mut table.alias));
        minus_as_except(&mut query.body);
        match query.body.as_ref() {
            SetExpr::Select(select) => flow(windows::spell_out(&mut query.order_by, &select.named_window)),
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                ControlFlow::Break(error!(
                    Unsupported,
                    "WITH before a write is not supported: put it inside the subquery"
                ))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } = factor
        {
            self.names.alias_columns(alias);
        }
        flow(self.relation(factor))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select.from.retain(|table| !is_dual(&table.relation) || !table.joins.is_empty());
        self.has_wildcard |= select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
        self.names.select_list(&mut select.projection);
        // DataFusion puts an alias's value in its place first, and would then take a number for a position.
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, alias } = item
                && let GroupByExpr::Expressions(keys, _) = &select.group_by
                && is_bare_number(expr)
                && keys.iter().any(|key| matches!(key, Expr::Identifier(name) if name.value.eq_ignore_ascii_case(&alias.value)))
            {
                *expr = call("coalesce", [expr.clone()]);
            }
        }
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by
            && modifiers.pop_if(|last| *last == GroupByWithModifier::Rollup).is_some()
        {
            *keys = vec![Expr::Rollup(keys.drain(..).map(|key| vec![key]).collect())];
        }
        if matches!(&select.group_by, GroupByExpr::Expressions(_, modifiers) if !modifiers.is_empty()) {
            return ControlFlow::Break(error!(
                Unsupported,
                "GROUP BY is not supported WITH anything but ROLLUP"
            ));
        }
        let named = std::mem::take(&mut select.named_window);
        flow(windows::spell_out(select, &named))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        select.selection.iter_mut().chain(&mut select.having).for_each(make_condition);
        select.from.iter_mut().for_each(make_join_conditions);
        self.merges_keys |= select.from.iter_mut().any(using::merges_keys);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            make_join_conditions(table_with_joins);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(rows::compare_with_subquery(expr))?;
        lambdas::rename(expr);
        if has_own_query(expr) {
            self.subqueries.push(false);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let has_call = has_own_query(expr) && self.subqueries.pop() == Some(true);
        let rewritten = self.expr(std::mem::replace(expr, build::null()));
        flow(rewritten.map(|mut rewritten| {
            self.widen(&mut rewritten);
            let numbered = self.names.tell_subqueries_apart(rewritten);
            *expr = if has_call { outer_aggregates::mark_subquery(numbered) } else { numbered };
        }))
    }
}

fn is_subquery(expr: &Expr) -> bool {
    build::call_parts(outer_aggregates::unmarked(expr))
        .is_some_and(|(name, _)| name.trim_start_matches('`').starts_with("__subquery:"))
}

fn is_bare_number(expr: &Expr) -> bool {
    if let Expr::Nested(inner) = expr { is_bare_number(inner) } else { build::literal_number(expr).is_some() }
}

/// Doris makes a DOUBLE of a number with more than 38 digits, which a wide column's neighbours would equal too.
fn type_of_number(digits: &str) -> Option<ColumnType> {
    let narrow = quayside_sql::type_of_number(digits)?;
    Some(quayside_sql::wide_type_of_number(digits).unwrap_or(narrow))
}
