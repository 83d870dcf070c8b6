//! MySQL's types as ours. One parser reads them from the catalog and from ALTER TABLE.

use quayside_types::ColumnType;
use serde::{Deserialize, Serialize};

use super::tokens::{Token, Tokens};
use crate::table::{decimal, holds_all, storable, zoned_time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum SourceType {
    /// TINYINT(1).
    Boolean,
    Integer {
        bytes: u8,
        is_unsigned: bool,
    },
    Year,
    /// With `scale`, MySQL rounds each value to that many places.
    Float {
        is_double: bool,
        scale: Option<u32>,
    },
    Decimal {
        precision: u32,
        scale: u32,
    },
    Date,
    DateTime(u8),
    Timestamp(u8),
    Time(u8),
    Bit(u32),
    Text {
        length: u32,
        is_fixed: bool,
    },
    Binary {
        length: u32,
        is_fixed: bool,
    },
    Enum(Vec<String>),
    Set(Vec<String>),
    Json,
    /// One that cannot be copied, by its name.
    Other(String),
}

impl SourceType {
    /// Reads a type's name and arguments. The column's attributes follow in `tokens`, and are left there.
    pub(super) fn parse(tokens: &mut Tokens, tinyint_is_boolean: bool) -> Self {
        tokens.eat(&["NATIONAL"]);
        let name = tokens.name().unwrap_or_default().to_ascii_lowercase();
        let is_varying = tokens.eat(&["VARYING"]);
        tokens.eat(&["PRECISION"]);
        let arguments = tokens.group().map_or(&[][..], |group| group.0);
        let number =
            |token: &Token| if let Token::Word(word) = token { word.parse::<u32>().ok() } else { None };
        let first = arguments.first().and_then(number);
        let second = arguments.get(2).and_then(number);
        let label = |token: &Token| {
            if let Token::Text(text) = token { Some(text.trim_end_matches(' ').to_owned()) } else { None }
        };
        let is_unsigned = tokens.has(&["UNSIGNED"]) || tokens.has(&["ZEROFILL"]);
        let integer = |bytes| Self::Integer { bytes, is_unsigned };
        let digits = first.unwrap_or(0).min(6) as u8;
        let is_binary = name.ends_with("binary")
            || name.ends_with("blob")
            || [&["SET", "binary"][..], &["CHARSET", "binary"], &["COLLATE", "binary"], &["BYTE"]]
                .iter()
                .any(|keywords| tokens.has(keywords));
        let string = |length, is_fixed| {
            if is_binary { Self::Binary { length, is_fixed } } else { Self::Text { length, is_fixed } }
        };
        match name.as_str() {
            "bool" | "boolean" if tinyint_is_boolean => Self::Boolean,
            "tinyint" if tinyint_is_boolean && first == Some(1) && !is_unsigned => Self::Boolean,
            "tinyint" | "int1" | "bool" | "boolean" => integer(1),
            "smallint" | "int2" => integer(2),
            "mediumint" | "int3" => integer(3),
            "int" | "integer" | "int4" => integer(4),
            "bigint" | "int8" => integer(8),
            "year" => Self::Year,
            "float" => Self::Float { is_double: second.is_none() && first > Some(24), scale: second },
            "double" | "real" => Self::Float { is_double: true, scale: second },
            "decimal" | "numeric" | "dec" | "fixed" => {
                Self::Decimal { precision: first.unwrap_or(10), scale: second.unwrap_or(0) }
            }
            "date" => Self::Date,
            "datetime" => Self::DateTime(digits),
            "timestamp" => Self::Timestamp(digits),
            "time" => Self::Time(digits),
            "bit" => Self::Bit(first.unwrap_or(1).min(64)),
            "char" | "character" | "nchar" | "binary" => string(first.unwrap_or(1), !is_varying),
            "varchar" | "nvarchar" | "varbinary" => string(first.unwrap_or(1), false),
            "tinytext" | "tinyblob" => string(0xFF, false),
            "text" | "blob" => string(first.unwrap_or(0xFFFF), false),
            "mediumtext" | "mediumblob" => string(0xFF_FFFF, false),
            "longtext" | "longblob" => string(u32::MAX, false),
            "enum" => Self::Enum(arguments.iter().filter_map(label).collect()),
            "set" => Self::Set(arguments.iter().filter_map(label).collect()),
            "json" => Self::Json,
            _ => Self::Other(name),
        }
    }

    pub(super) fn column_type(&self, is_key: bool) -> ColumnType {
        let column_type = match *self {
            Self::Boolean | Self::Bit(1) => ColumnType::Boolean,
            Self::Integer { bytes, is_unsigned } => match bytes + u8::from(is_unsigned) {
                1 => ColumnType::TinyInt,
                2 => ColumnType::SmallInt,
                3 | 4 => ColumnType::Int,
                5..=8 => ColumnType::BigInt,
                _ => ColumnType::LargeInt,
            },
            Self::Year => ColumnType::SmallInt,
            Self::Float { is_double: false, .. } => ColumnType::Float,
            Self::Float { is_double: true, .. } => ColumnType::Double,
            Self::Decimal { precision, scale } => decimal(precision, scale),
            Self::Date => ColumnType::Date,
            Self::DateTime(digits) => ColumnType::DateTime(Some(digits)),
            Self::Timestamp(digits) => zoned_time(digits, is_key),
            _ => ColumnType::String,
        };
        storable(column_type, is_key)
    }

    /// Whether a column that changes to `new` keeps each value, and its spelling if we hold it as text.
    pub(super) fn widens_to(&self, new: &Self, is_key: bool) -> bool {
        let holds_all = holds_all(&self.column_type(is_key), &new.column_type(is_key));
        match (self, new) {
            _ if self == new => true,
            (
                Self::Integer { bytes, is_unsigned },
                Self::Integer { bytes: new_bytes, is_unsigned: is_new_unsigned },
            ) => bytes < new_bytes && is_unsigned >= is_new_unsigned,
            (Self::Boolean, Self::Integer { is_unsigned: false, .. })
            | (Self::Integer { .. } | Self::Decimal { .. }, Self::Decimal { .. })
            | (Self::Float { .. }, Self::Float { scale: None, .. })
            | (Self::DateTime(_), Self::DateTime(_))
            | (Self::Timestamp(_), Self::Timestamp(_)) => holds_all,
            (Self::Text { length, is_fixed }, Self::Text { length: new_length, is_fixed: is_new_fixed }) => {
                length <= new_length && is_fixed >= is_new_fixed
            }
            (Self::Binary { length, .. }, Self::Binary { length: new_length, is_fixed: false }) => {
                length <= new_length
            }
            (Self::Enum(labels), Self::Enum(new_labels)) => {
                labels.iter().all(|label| new_labels.contains(label))
            }
            (Self::Enum(labels), Self::Text { length, .. }) => {
                labels.iter().all(|label| label.len() <= *length as usize)
            }
            // A set is spelt in the order of its labels.
            (Self::Set(labels), Self::Set(new_labels)) => {
                new_labels.iter().filter(|label| labels.contains(label)).eq(labels)
            }
            _ => false,
        }
    }
}
