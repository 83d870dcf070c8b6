use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{quantiles, variant, wide};

pub const MAX_VARCHAR: u32 = 65_533;
/// The most digits that a DECIMAL has in 128 bits.
pub const MAX_PRECISION: u8 = 38;

/// Field metadata for what an Arrow type cannot say. It guides printing; the catalog decides storage.
/// It names the type or, for a nested one, each type inside it, with `;` between.
const HINT: &str = "quayside.type";

/// The zone in the Arrow type of a TIMESTAMPTZ. Other programs write `UTC`, and their times become DATETIMEs.
const INSTANT_ZONE: &str = "Etc/UTC";

/// A Doris type. Each is held in exactly one Arrow type: see [`ColumnType::arrow`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ColumnType {
    /// The type of a bare `NULL`. No column has it.
    Null,
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    LargeInt,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    Date,
    /// Digits of fraction. An expression may not declare any; it then prints those it has.
    DateTime(Option<u8>),
    /// Lengths count bytes.
    Char(u32),
    Varchar(u32),
    String,
    Json,
    /// See [`crate::variant`].
    Variant,
    Bitmap,
    Hll,
    Array(Box<ColumnType>),
    Map(Box<ColumnType>, Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
    /// Bytes that need not be UTF-8.
    Varbinary,
    /// A DECIMAL of 39 to 76 digits: see [`crate::wide`].
    WideDecimal(u8, u8),
    /// A time of day or a duration, with digits as a DATETIME has.
    Time(Option<u8>),
    /// An instant, which prints in the session's zone.
    TimestampTz(Option<u8>),
    Ipv4,
    Ipv6,
    QuantileState,
}

/// A fraction of up to this many digits is kept, whatever other decimal it meets.
const KEPT_PLACES: u8 = 18;

impl ColumnType {
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::TinyInt => DataType::Int8,
            Self::SmallInt => DataType::Int16,
            Self::Int => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::LargeInt => DataType::Decimal256(39, 0),
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(*precision, *scale as i8),
            Self::Date => DataType::Date32,
            Self::DateTime(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::Char(_) | Self::Varchar(_) | Self::String | Self::Json => DataType::Utf8,
            Self::Variant => DataType::Struct(variant::FIELDS.clone()),
            // Two binary types, so that no operator can lose track of which sketch it carries.
            Self::Bitmap => DataType::Binary,
            Self::Hll => DataType::LargeBinary,
            Self::QuantileState => DataType::Struct(quantiles::FIELDS.clone()),
            Self::Varbinary => DataType::BinaryView,
            // With 39 digits it would be a LARGEINT.
            Self::WideDecimal(39, 0) => DataType::Decimal256(40, 0),
            Self::WideDecimal(precision, scale) => DataType::Decimal256(*precision, *scale as i8),
            Self::Time(_) => DataType::Duration(TimeUnit::Microsecond),
            Self::TimestampTz(_) => DataType::Timestamp(TimeUnit::Microsecond, Some(INSTANT_ZONE.into())),
            Self::Ipv4 => DataType::FixedSizeBinary(4),
            Self::Ipv6 => DataType::FixedSizeBinary(16),
            Self::Array(element) => DataType::List(element.list_field()),
            Self::Map(key, value) => DataType::Map(Self::map_entries(key, value).0, false),
            Self::Struct(members) => DataType::Struct(Self::struct_fields(members)),
        }
    }

    /// The DECIMAL with these digits, of either width.
    pub fn decimal(precision: u8, scale: u8) -> Self {
        if precision > MAX_PRECISION {
            Self::WideDecimal(precision, scale)
        } else {
            Self::Decimal(precision, scale)
        }
    }

    pub(crate) fn list_field(&self) -> FieldRef {
        Arc::new(Field::new_list_field(self.arrow(), true))
    }

    pub(crate) fn map_entries(key: &Self, value: &Self) -> (FieldRef, Fields) {
        let fields = Fields::from(vec![
            Field::new("key", key.arrow(), false),
            Field::new("value", value.arrow(), true),
        ]);
        (Arc::new(Field::new("entries", DataType::Struct(fields.clone()), false)), fields)
    }

    pub(crate) fn struct_fields(members: &[(String, Self)]) -> Fields {
        members.iter().map(|(name, member)| Field::new(name, member.arrow(), true)).collect()
    }

    pub fn field(&self, name: impl Into<String>, nullable: bool) -> Field {
        let field = Field::new(name, self.arrow(), nullable);
        let hints = self.hints();
        if hints.iter().all(String::is_empty) {
            return field;
        }
        field.with_metadata(HashMap::from([(HINT.to_owned(), hints.join(";"))]))
    }

    /// A hint for each leaf, in the order of [`Self::map_leaves`]. It is empty if Arrow's type says all.
    fn hints(&self) -> Vec<String> {
        match self {
            Self::Array(element) => element.hints(),
            Self::Map(key, value) => [key.hints(), value.hints()].concat(),
            Self::Struct(members) => members.iter().flat_map(|(_, member)| member.hints()).collect(),
            Self::DateTime(Some(_)) | Self::Time(Some(_)) | Self::TimestampTz(Some(_)) => {
                vec![self.to_string()]
            }
            Self::Char(_) | Self::Varchar(_) | Self::Json | Self::WideDecimal(39, 0) => {
                vec![self.to_string()]
            }
            _ => vec![String::new()],
        }
    }

    /// `None` if the hint is not one for this type, as after a cast that kept its operand's metadata.
    fn with_hint(&self, hint: &str) -> Option<Self> {
        let (name, size) = hint.trim_end_matches(')').split_once('(').unwrap_or((hint, "0"));
        match (name, self) {
            ("datetime", Self::DateTime(_)) => Some(Self::DateTime(Some(size.parse::<u8>().ok()?.min(6)))),
            ("time", Self::Time(_)) => Some(Self::Time(Some(size.parse::<u8>().ok()?.min(6)))),
            ("timestamptz", Self::TimestampTz(_)) => {
                Some(Self::TimestampTz(Some(size.parse::<u8>().ok()?.min(6))))
            }
            ("decimal", Self::WideDecimal(40, 0)) => Some(Self::WideDecimal(39, 0)),
            ("char", Self::String) => Some(Self::Char(size.parse().ok()?)),
            ("varchar", Self::String) => Some(Self::Varchar(size.parse().ok()?)),
            ("json", Self::String) => Some(Self::Json),
            _ => None,
        }
    }

    /// The inverse of [`Self::field`], and otherwise [`Self::of_arrow`].
    pub fn of_field(field: &Field) -> Self {
        let plain = Self::of_arrow(field.data_type());
        let Some(hints) = field.metadata().get(HINT).map(|hints| hints.split(';')) else { return plain };
        if hints.clone().count() != plain.hints().len() {
            return plain;
        }
        let hints = RefCell::new(hints);
        plain.map_leaves(&|leaf| {
            let hint = hints.borrow_mut().next();
            hint.and_then(|hint| leaf.with_hint(hint)).unwrap_or_else(|| leaf.clone())
        })
    }

    /// The type that holds every value of an Arrow type. What Doris has no type for becomes text.
    pub fn of_arrow(data_type: &DataType) -> Self {
        match data_type {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean,
            DataType::Int8 => Self::TinyInt,
            DataType::Int16 | DataType::UInt8 => Self::SmallInt,
            DataType::Int32 | DataType::UInt16 => Self::Int,
            DataType::Int64 | DataType::UInt32 => Self::BigInt,
            DataType::UInt64 | DataType::Decimal256(39, 0) => Self::LargeInt,
            DataType::Float16 | DataType::Float32 => Self::Float,
            DataType::Float64 => Self::Double,
            DataType::Decimal32(precision, scale)
            | DataType::Decimal64(precision, scale)
            | DataType::Decimal128(precision, scale)
            | DataType::Decimal256(precision, scale)
                if (0..=*precision as i8).contains(scale) =>
            {
                Self::decimal(*precision, *scale as u8)
            }
            DataType::Timestamp(TimeUnit::Microsecond, Some(zone)) if **zone == *INSTANT_ZONE => {
                Self::TimestampTz(None)
            }
            DataType::Duration(TimeUnit::Microsecond) => Self::Time(None),
            DataType::FixedSizeBinary(4) => Self::Ipv4,
            DataType::FixedSizeBinary(16) => Self::Ipv6,
            DataType::BinaryView => Self::Varbinary,
            DataType::Struct(members) if *members == *quantiles::FIELDS => Self::QuantileState,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(..) => Self::DateTime(None),
            DataType::Binary => Self::Bitmap,
            DataType::LargeBinary => Self::Hll,
            DataType::Struct(members) if *members == *variant::FIELDS => Self::Variant,
            DataType::Struct(members) => {
                Self::Struct(members.iter().map(|m| (m.name().to_lowercase(), Self::of_field(m))).collect())
            }
            DataType::Dictionary(_, values) => Self::of_arrow(values),
            other => Self::of_collection(other, Self::of_field).unwrap_or(Self::String),
        }
    }

    /// The type of what another program wrote. Its bytes are no sketches, and its members keep their case.
    pub fn of_file(data_type: &DataType) -> Self {
        let of_part = |part: &Field| Self::of_file(part.data_type());
        match data_type {
            DataType::Binary | DataType::LargeBinary => Self::Varbinary,
            DataType::FixedSizeBinary(_) | DataType::Duration(_) => Self::String,
            DataType::Timestamp(..) => Self::DateTime(None),
            DataType::Struct(members) => {
                Self::Struct(members.iter().map(|member| (member.name().clone(), of_part(member))).collect())
            }
            DataType::Dictionary(_, values) => Self::of_file(values),
            other => Self::of_collection(other, of_part).unwrap_or_else(|| Self::of_arrow(other)),
        }
    }

    /// The type of a list, a map or a run of values, given the types of its parts.
    fn of_collection(data_type: &DataType, of_part: fn(&Field) -> Self) -> Option<Self> {
        match data_type {
            DataType::List(element)
            | DataType::LargeList(element)
            | DataType::ListView(element)
            | DataType::LargeListView(element)
            | DataType::FixedSizeList(element, _) => Some(Self::Array(Box::new(of_part(element)))),
            DataType::Map(entries, _) => match entries.data_type() {
                DataType::Struct(pair) if pair.len() == 2 => {
                    Some(Self::Map(Box::new(of_part(&pair[0])), Box::new(of_part(&pair[1]))))
                }
                _ => None,
            },
            DataType::RunEndEncoded(_, values) => Some(of_part(values)),
            _ => None,
        }
    }

    /// Text in place of a type that is held as bytes, and otherwise the same type.
    #[must_use]
    pub fn bytes_as_text(&self) -> Self {
        if self.is_sketch() || *self == Self::Varbinary { Self::String } else { self.clone() }
    }

    /// This type with `change` applied to it or, if it is nested, to each type inside it.
    #[must_use]
    pub fn map_leaves(&self, change: &impl Fn(&Self) -> Self) -> Self {
        match self {
            Self::Array(element) => Self::Array(Box::new(element.map_leaves(change))),
            Self::Map(key, value) => {
                Self::Map(Box::new(key.map_leaves(change)), Box::new(value.map_leaves(change)))
            }
            Self::Struct(members) => {
                Self::Struct(members.iter().map(|(name, m)| (name.clone(), m.map_leaves(change))).collect())
            }
            leaf => change(leaf),
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt | Self::LargeInt)
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Self::Decimal(..) | Self::WideDecimal(..))
    }

    pub fn is_wide(&self) -> bool {
        matches!(self, Self::WideDecimal(..))
    }

    pub fn is_address(&self) -> bool {
        matches!(self, Self::Ipv4 | Self::Ipv6)
    }

    /// Whether a value is written as a string, although it is not text.
    pub fn is_quoted(&self) -> bool {
        self.is_temporal() || self.is_address() || matches!(self, Self::Time(_) | Self::TimestampTz(_))
    }

    pub fn is_temporal(&self) -> bool {
        matches!(self, Self::Date | Self::DateTime(_))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_) | Self::String)
    }

    pub fn is_sketch(&self) -> bool {
        matches!(self, Self::Bitmap | Self::Hll | Self::QuantileState)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Struct(_))
    }

    /// Whether its values are JSON, in which a string has quotes.
    pub fn is_document(&self) -> bool {
        matches!(self, Self::Json | Self::Variant)
    }

    /// Whether a table may sort, partition and bucket by it.
    pub fn can_be_key(&self) -> bool {
        self.any_digits().is_some() || self.is_quoted() || matches!(self, Self::Char(_) | Self::Varchar(_))
    }

    /// Like [`Self::digits`], and for a wide decimal too.
    pub fn any_digits(&self) -> Option<(u8, u8)> {
        if let Self::WideDecimal(precision, scale) = self {
            Some((*precision, *scale))
        } else {
            self.digits()
        }
    }

    /// Precision and scale, for types that hold numbers exactly in 128 bits.
    pub fn digits(&self) -> Option<(u8, u8)> {
        Some(match self {
            Self::Boolean => (1, 0),
            Self::TinyInt => (3, 0),
            Self::SmallInt => (5, 0),
            Self::Int => (10, 0),
            Self::BigInt => (19, 0),
            Self::LargeInt => (39, 0),
            Self::Decimal(precision, scale) => (*precision, *scale),
            _ => return None,
        })
    }

    /// The unscaled values that an exact type holds.
    pub fn exact_range(&self) -> Option<std::ops::RangeInclusive<i128>> {
        Some(match self {
            Self::Boolean => 0..=1,
            Self::TinyInt => i8::MIN.into()..=i8::MAX.into(),
            Self::SmallInt => i16::MIN.into()..=i16::MAX.into(),
            Self::Int => i32::MIN.into()..=i32::MAX.into(),
            Self::BigInt => i64::MIN.into()..=i64::MAX.into(),
            Self::LargeInt => i128::MIN..=i128::MAX,
            Self::Decimal(precision, _) => {
                let largest = 10_i128.pow((*precision).into()) - 1;
                -largest..=largest
            }
            _ => return None,
        })
    }

    /// The most bytes that a CHAR or VARCHAR holds.
    pub fn max_bytes(&self) -> Option<usize> {
        match self {
            Self::Char(length) | Self::Varchar(length) => Some(*length as usize),
            _ => None,
        }
    }

    /// The type in which values of both types meet, as the branches of `if` do.
    ///
    /// It has room for the whole digits of both, and gives up digits of fraction if it must. The members
    /// of two structs meet by position.
    #[must_use]
    pub fn common(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => Self::Array(Box::new(a.common(b))),
            (Self::Map(a, x), Self::Map(b, y)) => {
                Self::Map(Box::new(a.unite_keys(b, Self::common)), Box::new(x.common(y)))
            }
            (Self::Struct(a), Self::Struct(b)) if a.len() == b.len() => {
                Self::Struct(a.iter().zip(b).map(|((name, a), (_, b))| (name.clone(), a.common(b))).collect())
            }
            _ => self.unite(other, Self::common_scalar),
        }
    }

    /// The type that holds every value of both types unchanged. That is text where no number does.
    /// The members of two structs meet by name, as those of two files do.
    #[must_use]
    pub fn lossless_common(&self, other: &Self) -> Self {
        self.unite(other, |a, b| {
            let common = a.common_scalar(b);
            let holds = |of: &Self| match (of.any_digits(), &common) {
                // A double holds every integer of 15 digits, and few fractions.
                (Some((precision, scale)), Self::Double) => precision <= 15 && scale == 0,
                (Some((precision, scale)), Self::Decimal(most, places) | Self::WideDecimal(most, places)) => {
                    precision - scale <= most - places && scale <= *places
                }
                (Some(_), Self::Variant) => false,
                _ => true,
            };
            if holds(a) && holds(b) { common } else { Self::String }
        })
    }

    /// Unites nested types part by part, and leaves the other types that differ to `scalars`.
    fn unite(&self, other: &Self, scalars: fn(&Self, &Self) -> Self) -> Self {
        let unite = |a: &Self, b: &Self| a.unite(b, scalars);
        match (self, other) {
            (a, b) if a == b => a.clone(),
            (Self::Null, known) | (known, Self::Null) => known.clone(),
            (Self::Array(a), Self::Array(b)) => Self::Array(Box::new(unite(a, b))),
            (Self::Map(a, x), Self::Map(b, y)) => {
                Self::Map(Box::new(a.unite_keys(b, unite)), Box::new(unite(x, y)))
            }
            (Self::Struct(a), Self::Struct(b)) => {
                let mut members = a.clone();
                for (name, member) in b {
                    match members.iter_mut().find(|(known, _)| known == name) {
                        Some((_, known)) => *known = unite(known, member),
                        None => members.push((name.clone(), member.clone())),
                    }
                }
                Self::Struct(members)
            }
            (a, b) => scalars(a, b),
        }
    }

    fn common_scalar(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Date, Self::DateTime(digits)) | (Self::DateTime(digits), Self::Date) => {
                Self::DateTime(*digits)
            }
            (Self::DateTime(a), Self::DateTime(b)) => Self::DateTime(a.zip(*b).map(|(a, b)| a.max(b))),
            (Self::Time(a), Self::Time(b)) => Self::Time(a.zip(*b).map(|(a, b)| a.max(b))),
            (Self::TimestampTz(a), Self::TimestampTz(b) | Self::DateTime(b))
            | (Self::DateTime(a), Self::TimestampTz(b)) => {
                Self::TimestampTz(a.zip(*b).map(|(a, b)| a.max(b)))
            }
            (instant @ Self::TimestampTz(_), Self::Date) | (Self::Date, instant @ Self::TimestampTz(_)) => {
                instant.clone()
            }
            (a, b) if a.is_address() && b.is_address() => Self::Ipv6,
            (Self::Varbinary, text) | (text, Self::Varbinary) if text.is_text() => Self::Varbinary,
            (a, b)
                if (a.is_wide() || b.is_wide())
                    && let (Some((p, s)), Some((q, t))) = (a.any_digits(), b.any_digits()) =>
            {
                Self::WideDecimal(((p - s).max(q - t) + s.max(t)).min(wide::MAX_PRECISION), s.max(t))
            }
            (Self::WideDecimal(..), float) | (float, Self::WideDecimal(..)) if float.is_float() => {
                Self::Double
            }
            (Self::Variant, other) | (other, Self::Variant) if other.arrow() != DataType::Utf8 => {
                Self::Variant
            }
            // No DECIMAL has all of a LARGEINT's digits. Few values need them, and many need the fraction.
            (Self::LargeInt, Self::Decimal(_, scale)) | (Self::Decimal(_, scale), Self::LargeInt) => {
                if *scale == 0 {
                    Self::LargeInt
                } else {
                    Self::Decimal(MAX_PRECISION, (*scale).min(KEPT_PLACES))
                }
            }
            (a, b) => match (a.digits(), b.digits()) {
                (Some((p, s)), Some((q, t)))
                    if matches!(a, Self::Decimal(..)) || matches!(b, Self::Decimal(..)) =>
                {
                    let whole = (p - s).max(q - t);
                    // A sum has 38 digits by its type alone. To round every value for their sake would be worse
                    // than to fail on the rare one that needs them.
                    let scale = match (s.max(t), MAX_PRECISION - whole) {
                        (scale @ ..=KEPT_PLACES, _) => scale,
                        (_, 0) => KEPT_PLACES,
                        (scale, room) => scale.min(room),
                    };
                    Self::Decimal((whole + scale).min(MAX_PRECISION), scale)
                }
                (Some((p, _)), Some((q, _))) => if p > q { a } else { b }.clone(),
                (x, y) if (x.is_some() || a.is_float()) && (y.is_some() || b.is_float()) => Self::Double,
                _ => Self::String,
            },
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Null => "null",
            Self::Boolean => "boolean",
            Self::TinyInt => "tinyint",
            Self::SmallInt => "smallint",
            Self::Int => "int",
            Self::BigInt => "bigint",
            Self::LargeInt => "largeint",
            Self::Float => "float",
            Self::Double => "double",
            Self::Date => "date",
            Self::DateTime(Some(0)) => "datetime",
            Self::String => "text",
            Self::Json => "json",
            Self::Variant => "variant",
            Self::Bitmap => "bitmap",
            Self::Hll => "hll",
            Self::Varbinary => "varbinary",
            Self::Ipv4 => "ipv4",
            Self::Ipv6 => "ipv6",
            Self::QuantileState => "quantile_state",
            Self::Time(digits) => return write!(f, "time({})", digits.unwrap_or(6)),
            Self::TimestampTz(digits) => return write!(f, "timestamptz({})", digits.unwrap_or(6)),
            Self::Decimal(precision, scale) | Self::WideDecimal(precision, scale) => {
                return write!(f, "decimal({precision},{scale})");
            }
            Self::DateTime(digits) => return write!(f, "datetime({})", digits.unwrap_or(6)),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::Array(element) => return write!(f, "array<{element}>"),
            Self::Map(key, value) => return write!(f, "map<{},{value}>", key.plain_key()),
            Self::Struct(members) => {
                let member = |(name, member): &(String, Self)| {
                    let plain = name.starts_with(char::is_alphabetic)
                        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
                    if plain {
                        format!("{name}:{member}")
                    } else {
                        format!("`{}`:{member}", name.replace('`', "``"))
                    }
                };
                return write!(f, "struct<{}>", members.iter().map(member).collect::<Vec<_>>().join(","));
            }
        };
        f.write_str(name)
    }
}
