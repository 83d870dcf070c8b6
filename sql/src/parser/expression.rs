//! Types, and the expressions that sqlparser does not read as Doris does.

use quayside_types::{ColumnType, MAX_VARCHAR, Numeral, Result, TimeUnit, bail};
use sqlparser::ast::{
    CastKind, DataType, DateTimeField, Expr, Ident, Interval, LambdaFunction, LambdaFunctionParameter,
    LambdaSyntax, ObjectName, OneOrManyWithParens,
};
use sqlparser::dialect::Precedence;
use sqlparser::tokenizer::Token;

use super::Parser;
use crate::build;
use crate::precedence;

const MAX_TYPE_NESTING: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
enum TypeUse {
    Column,
    Cast,
    /// `value::type`
    PostgresCast,
}

/// A unit such as DAY, or two such as DAY_SECOND, in capitals.
pub(crate) fn interval_unit(word: &str) -> Option<String> {
    let word = word.to_uppercase();
    let singular = word.trim_end_matches('S');
    singular.splitn(2, '_').all(|unit| TimeUnit::from_keyword(unit).is_some()).then(|| singular.to_owned())
}

/// The type is carried as a custom type whose name [`crate::parse_type`] reads.
fn cast_to(kind: CastKind, value: Expr, target: String) -> Expr {
    let data_type = DataType::Custom(ObjectName::from(vec![Ident::new(target)]), Vec::new());
    Expr::Cast { kind, expr: Box::new(value), data_type, array: false, format: None }
}

/// Postgres's NUMERIC without a precision never rounds. A literal gets a type that holds it. For any other value the
/// cast keeps the name `numeric`, and goes by the value's type.
fn numeric_cast(kind: CastKind, value: Expr, target: &ColumnType) -> Result<Expr> {
    if target.is_nested() {
        return Ok(cast_to(kind, build::postgres_array(&value).unwrap_or(value), "numeric[]".to_owned()));
    }
    let text = build::literal_text(&value).unwrap_or_default();
    let Some(number) = Numeral::parse(text.trim()) else {
        return Ok(cast_to(kind, value, "numeric".to_owned()));
    };
    match crate::numeric_type(number.whole_digits(), number.places()) {
        Some(exact) => Ok(cast_to(kind, build::text(text), exact.to_string())),
        None => bail!(Invalid, "a NUMERIC can have at most 76 digits: cast the number to DOUBLE"),
    }
}

impl Parser<'_, '_> {
    pub(crate) fn lambda(&mut self) -> Result<Expr> {
        let parameter = |parser: &mut Self| {
            Ok(LambdaFunctionParameter { name: Ident::new(parser.name()?), data_type: None })
        };
        let params = match self.peek() {
            Token::LParen => OneOrManyWithParens::Many(self.bracketed_list(parameter)?),
            _ => OneOrManyWithParens::One(parameter(self)?),
        };
        self.expect_token(&Token::Arrow)?;
        Ok(Expr::Lambda(LambdaFunction { params, body: Box::new(self.expr()?), syntax: LambdaSyntax::Arrow }))
    }

    pub(crate) fn interval(&mut self) -> Result<Expr> {
        self.expect("INTERVAL")?;
        let value = Box::new(self.expr()?);
        let Some(unit) = self.eat_keyword(interval_unit) else { return self.expected("a unit of time") };
        let leading_field = Some(DateTimeField::Custom(Ident::new(unit)));
        Ok(Expr::Interval(Interval {
            value,
            leading_field,
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        }))
    }

    /// `overlay(a PLACING b FROM n FOR m)` and `char(n USING utf8)`, or either with plain arguments.
    pub(crate) fn worded_call(&mut self) -> Result<Expr> {
        let name = self.name()?.to_lowercase();
        self.bracketed(|parser| {
            let mut arguments = parser.list(Self::expr)?;
            if parser.eat("PLACING") {
                let new = parser.expr()?;
                parser.expect("FROM")?;
                arguments.push(parser.expr()?);
                arguments.push(if parser.eat("FOR") { parser.expr()? } else { build::number(-1) });
                arguments.push(new);
            } else if parser.eat("USING") && !parser.name_or_string()?.to_lowercase().starts_with("utf8") {
                bail!(Unsupported, "{name}: only the character set utf8 is supported");
            }
            Ok(build::call(&name, arguments))
        })
    }

    /// `DATEV2 '2024-03-09'`
    pub(crate) fn old_typed_literal(&mut self) -> Result<Expr> {
        let function = if self.name()?.len() == "datev2".len() { "date" } else { "timestamp" };
        Ok(build::call(function, [build::text(self.string()?)]))
    }

    /// `CAST(x AS type)`, `TRY_CAST(x AS type)` or `CONVERT(x, type)`.
    pub(crate) fn cast(&mut self) -> Result<Expr> {
        let kind =
            if self.name()?.eq_ignore_ascii_case("try_cast") { CastKind::TryCast } else { CastKind::Cast };
        self.bracketed(|parser| {
            let value = parser.expr()?;
            if parser.eat("USING") {
                let charset = parser.name_or_string()?.to_lowercase();
                return Ok(if charset.starts_with("utf8") {
                    build::call("concat", [value])
                } else {
                    build::call("convert_to", [value, build::text(charset)])
                });
            }
            if !parser.eat_token(&Token::Comma) {
                parser.expect("AS")?;
            }
            parser.cast_of(kind, value, TypeUse::Cast)
        })
    }

    pub(crate) fn postgres_cast(&mut self, value: Expr) -> Result<Expr> {
        self.cast_of(CastKind::Cast, value, TypeUse::PostgresCast)
    }

    fn cast_of(&mut self, kind: CastKind, mut value: Expr, usage: TypeUse) -> Result<Expr> {
        let is_numeric = (self.at("NUMERIC") || usage == TypeUse::PostgresCast && self.at("DECIMAL"))
            && self.inner.peek_nth_token_ref(1).token != Token::LParen;
        let target = self.type_for(usage)?;
        if is_numeric {
            return numeric_cast(kind, value, &target);
        }
        if (usage, &target) == (TypeUse::PostgresCast, &ColumnType::Varbinary)
            && let Some(text) = build::literal_text(&value).filter(|text| text.contains('\\'))
        {
            let is_hex = |digits: &&str| {
                digits.len().is_multiple_of(2) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
            };
            let Some(digits) = text.strip_prefix("\\x").filter(is_hex) else {
                bail!(Invalid, "bytea with a backslash must be \\x and pairs of hexadecimal digits");
            };
            value = Expr::value(sqlparser::ast::Value::HexStringLiteral(digits.to_owned()));
        }
        if let (ColumnType::Array(_), Some(array)) = (&target, build::postgres_array(&value)) {
            value = array;
        }
        if target.is_integer()
            && let Some(digits) =
                build::literal_number(&value).and_then(|text| crate::whole_number_digits(&text))
        {
            value = build::number(digits);
        }
        // No number's own type may have all the digits.
        if let Some(digits) = build::literal_number(&value).filter(|_| target.is_wide()) {
            value = build::text(digits);
        }
        Ok(cast_to(kind, value, target.to_string()))
    }

    /// `position(part IN text)`, or a plain call with the arguments in that order.
    pub(crate) fn position_call(&mut self) -> Result<Expr> {
        let name = self.name()?;
        self.bracketed(|parser| {
            let part =
                parser.inner.parse_subexpr(precedence::of(Precedence::Between)).map_err(super::syntax)?;
            if parser.eat("IN") {
                return Ok(Expr::Position { expr: Box::new(part), r#in: Box::new(parser.expr()?) });
            }
            parser.expect_token(&Token::Comma)?;
            let mut call = build::call(&name, [vec![part], parser.list(Self::expr)?].concat());
            if let Expr::Function(function) = &mut call {
                function.name = vec![Ident::new(&name)].into();
            }
            Ok(call)
        })
    }

    pub(crate) fn struct_call(&mut self) -> Result<Expr> {
        self.name()?;
        Ok(build::call("struct", self.bracketed_list(Self::expr)?))
    }

    /// `{key: value, ...}` is a map and `{value, ...}` a struct.
    pub(crate) fn braces(&mut self) -> Result<Expr> {
        self.expect_token(&Token::LBrace)?;
        let mut items = Vec::new();
        let mut is_map = true;
        while !self.eat_token(&Token::RBrace) {
            if !items.is_empty() {
                self.expect_token(&Token::Comma)?;
            }
            // A whole expression would swallow the colon as a JSON access.
            items.push(self.inner.parse_subexpr(u8::MAX).map_err(super::syntax)?);
            if items.len() == 1 {
                is_map = self.peek() == &Token::Colon;
            }
            if is_map {
                self.expect_token(&Token::Colon)?;
                items.push(self.expr()?);
            }
        }
        Ok(build::call(if is_map { "map" } else { "struct" }, items))
    }

    pub(crate) fn column_type(&mut self) -> Result<ColumnType> {
        self.type_for(TypeUse::Column)
    }

    fn type_for(&mut self, usage: TypeUse) -> Result<ColumnType> {
        let mut half_closed = false;
        let parsed = self.nested_type(usage, 0, &mut half_closed)?;
        if half_closed { self.expected("one '>' fewer") } else { Ok(parsed) }
    }

    /// `half_closed` is set while the second half of a `>>` token is still to be used.
    fn nested_type(&mut self, usage: TypeUse, depth: usize, half_closed: &mut bool) -> Result<ColumnType> {
        if matches!(self.peek(), Token::Word(word) if word.value == "pg_catalog") {
            self.name()?;
            self.expect_token(&Token::Period)?;
        }
        // In a cast, CHAR and VARCHAR without a length never cut.
        let is_unsized = self.inner.peek_nth_token_ref(1).token != Token::LParen;
        if usage != TypeUse::Column
            && is_unsized
            && !self.at("CHARACTER VARYING")
            && self.eat_any(&["CHAR", "CHARACTER", "VARCHAR", "UUID"]).is_some()
        {
            return self.or_array(ColumnType::String);
        }
        if usage == TypeUse::Cast && is_unsized && self.eat("BINARY") {
            return Ok(ColumnType::Varbinary);
        }
        let Some(kind) = self.eat_any(&["ARRAY", "MAP", "STRUCT"]) else {
            // Drivers write their values so, and Postgres keeps every digit of them.
            let scalar = match self.scalar_type()? {
                ColumnType::TimestampTz(_) if usage == TypeUse::PostgresCast && is_unsized => {
                    ColumnType::TimestampTz(Some(6))
                }
                ColumnType::Time(_) if usage == TypeUse::PostgresCast && is_unsized => {
                    ColumnType::Time(Some(6))
                }
                other => other,
            };
            return self.or_array(scalar);
        };
        if depth >= MAX_TYPE_NESTING {
            bail!(Limit, "types nest at most {MAX_TYPE_NESTING} deep");
        }
        self.expect_token(&Token::Lt)?;
        let mut members: Vec<(String, ColumnType)> = Vec::new();
        loop {
            let mut name = String::new();
            if kind == "STRUCT" {
                name = self.name_or_string()?.to_lowercase();
                self.eat_token(&Token::Colon);
                if members.iter().any(|(known, _)| *known == name) {
                    bail!(Invalid, "the STRUCT has two members named '{name}'");
                }
            }
            let member = self.nested_type(usage, depth + 1, half_closed)?;
            if member.is_sketch() {
                bail!(Invalid, "{member} cannot be part of an {kind} type");
            }
            members.push((name, member));
            if std::mem::take(half_closed) {
                break;
            }
            self.optional_comment()?;
            if !self.eat_token(&Token::Comma) {
                *half_closed = self.eat_token(&Token::ShiftRight);
                if !*half_closed {
                    self.expect_token(&Token::Gt)?;
                }
                break;
            }
        }
        Ok(match (kind, members.as_slice()) {
            ("ARRAY", [(_, element)]) => ColumnType::Array(Box::new(element.clone())),
            ("MAP", [(_, key), (_, value)]) if !key.is_nested() && *key != ColumnType::Json => {
                ColumnType::Map(Box::new(key.clone()), Box::new(value.clone()))
            }
            ("STRUCT", _) => ColumnType::Struct(members),
            _ => bail!(Invalid, "write ARRAY<element> or MAP<key, value>, with a key that is not nested"),
        })
    }

    /// Postgres's `element[]`.
    fn or_array(&mut self, element: ColumnType) -> Result<ColumnType> {
        let is_array =
            self.peek() == &Token::LBracket && self.inner.peek_nth_token_ref(1).token == Token::RBracket;
        if !is_array || element.is_sketch() {
            return Ok(element);
        }
        self.expect_token(&Token::LBracket)?;
        self.expect_token(&Token::RBracket).map(|()| ColumnType::Array(Box::new(element)))
    }

    fn scalar_type(&mut self) -> Result<ColumnType> {
        let name = self.name()?.to_uppercase();
        match name.as_str() {
            "CHARACTER" if self.eat("VARYING") => return self.sized_type("VARCHAR"),
            "SIGNED" | "UNSIGNED" => self.eat_any(&["INTEGER", "INT"]),
            "DOUBLE" => self.eat_any(&["PRECISION"]),
            _ => None,
        };
        Ok(match self.sized_type(&name)? {
            ColumnType::DateTime(digits) if self.eat("WITH TIME ZONE") => ColumnType::TimestampTz(digits),
            plain @ (ColumnType::DateTime(_) | ColumnType::Time(_)) if self.eat("WITHOUT TIME ZONE") => plain,
            other => other,
        })
    }

    fn sized_type(&mut self, name: &str) -> Result<ColumnType> {
        let sizes: Vec<u32> = match self.peek() {
            Token::LParen => self.bracketed_list(|parser| {
                if parser.eat_token(&Token::Mul) { Ok(MAX_VARCHAR) } else { parser.number() }
            })?,
            _ => Vec::new(),
        };
        Ok(match (name, sizes.as_slice()) {
            ("BOOLEAN" | "BOOL" | "BIT", []) | ("BIT", [1]) => ColumnType::Boolean,
            ("TINYINT", [] | [_]) => ColumnType::TinyInt,
            ("SMALLINT" | "INT2", [] | [_]) => ColumnType::SmallInt,
            ("INT" | "INTEGER" | "INT4" | "MEDIUMINT", [] | [_]) => ColumnType::Int,
            ("BIGINT" | "SIGNED" | "INT8", [] | [_]) => ColumnType::BigInt,
            ("LARGEINT" | "UNSIGNED", [] | [_]) => ColumnType::LargeInt,
            ("FLOAT" | "FLOAT4", []) | ("FLOAT", [1..=24]) => ColumnType::Float,
            ("DOUBLE" | "REAL" | "FLOAT8", []) | ("FLOAT", [25..=53]) => ColumnType::Double,
            ("DECIMALV2", []) => ColumnType::Decimal(27, 9),
            ("DECIMAL" | "DECIMALV2" | "DECIMALV3" | "NUMERIC", sizes) => match *sizes {
                [] => ColumnType::Decimal(38, 9),
                [precision @ 1..=76] => ColumnType::decimal(precision as u8, 0),
                [precision @ 1..=76, scale] if scale <= precision => {
                    ColumnType::decimal(precision as u8, scale as u8)
                }
                _ => bail!(Invalid, "DECIMAL takes a precision from 1 to 76 and a scale no larger than that"),
            },
            ("DATE" | "DATEV1" | "DATEV2", []) => ColumnType::Date,
            ("DATETIME" | "DATETIMEV1" | "DATETIMEV2", []) => ColumnType::DateTime(Some(0)),
            ("TIMESTAMP", []) => ColumnType::DateTime(Some(6)),
            ("DATETIME" | "DATETIMEV2" | "TIMESTAMP", sizes) => match *sizes {
                [digits @ 0..=6] => ColumnType::DateTime(Some(digits as u8)),
                _ => bail!(Invalid, "DATETIME takes a precision from 0 to 6"),
            },
            ("TIME" | "TIMEV2", []) => ColumnType::Time(Some(0)),
            ("TIMESTAMPTZ", []) => ColumnType::TimestampTz(Some(0)),
            ("TIME" | "TIMEV2", &[digits @ 0..=6]) => ColumnType::Time(Some(digits as u8)),
            ("TIMESTAMPTZ", &[digits @ 0..=6]) => ColumnType::TimestampTz(Some(digits as u8)),
            ("TIME" | "TIMEV2" | "TIMESTAMPTZ", _) => bail!(Invalid, "{name} takes a precision from 0 to 6"),
            ("IPV4", []) => ColumnType::Ipv4,
            ("IPV6", []) => ColumnType::Ipv6,
            ("VARBINARY", [] | [_]) | ("BYTEA" | "BLOB" | "TINYBLOB" | "MEDIUMBLOB" | "LONGBLOB", []) => {
                ColumnType::Varbinary
            }
            ("QUANTILE_STATE", []) => ColumnType::QuantileState,
            ("CHAR" | "CHARACTER", []) => ColumnType::Char(1),
            ("CHAR" | "CHARACTER", &[length @ 1..=255]) => ColumnType::Char(length),
            ("CHAR" | "CHARACTER", _) => bail!(Invalid, "CHAR takes a length from 1 to 255"),
            ("VARCHAR", []) => ColumnType::Varchar(MAX_VARCHAR),
            ("VARCHAR", &[length @ 1..=MAX_VARCHAR]) => ColumnType::Varchar(length),
            ("VARCHAR", _) => {
                bail!(Invalid, "VARCHAR takes a length from 1 to {MAX_VARCHAR}; STRING holds more")
            }
            ("STRING" | "TEXT" | "TINYTEXT" | "MEDIUMTEXT" | "LONGTEXT", []) => ColumnType::String,
            ("UUID", []) => ColumnType::Varchar(36),
            ("JSON" | "JSONB", []) => ColumnType::Json,
            ("VARIANT", []) if self.peek() == &Token::Lt => {
                bail!(Unsupported, "VARIANT<...> is not supported: declare VARIANT, and cast its paths")
            }
            ("VARIANT", []) => ColumnType::Variant,
            ("BITMAP", []) => ColumnType::Bitmap,
            ("HLL", []) => ColumnType::Hll,
            (_, []) => bail!(Unsupported, "the type {name} is not supported"),
            _ => {
                let sizes: Vec<String> = sizes.iter().map(ToString::to_string).collect();
                bail!(Unsupported, "the type {name}({}) is not supported", sizes.join(","))
            }
        })
    }
}
