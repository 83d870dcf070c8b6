//! PostgreSQL's types as ours, and its text for a value as text that our loads read.

use std::collections::HashMap;

use quayside_types::{ColumnType, Result, Zone};
use serde::{Deserialize, Serialize};

use super::connection::Connection;
use crate::cursor::Cursor;
use crate::errors::malformed;
use crate::spelling::{self, Civil};
use crate::table::{decimal, holds_all, storable, zoned_time};

const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const TEXT: u32 = 25;
const JSON: u32 = 114;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const VARCHAR: u32 = 1043;
const DATE: u32 = 1082;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const BIT: u32 = 1560;
const NUMERIC: u32 = 1700;
const JSONB: u32 = 3802;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TypeId {
    pub oid: u32,
    /// The declared length or digits, or -1.
    pub modifier: i32,
}

/// What is done to a value's text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Format {
    Plain,
    Bytes,
    Instant { is_key: bool },
    Array(Box<Format>),
}

/// A domain or an array, and the type that it is made of.
#[derive(Deserialize)]
struct Derived {
    oid: u32,
    is_array: bool,
    base: TypeId,
}

pub(super) struct Types(HashMap<u32, Derived>);

impl Types {
    pub(super) async fn load(connection: &mut Connection) -> Result<Self> {
        let sql = "SELECT oid::int8, typtype <> 'd' AS is_array,
                json_build_object('oid', (CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END)::int8,
                    'modifier', typtypmod) AS base
            FROM pg_type WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND typdelim = ','";
        let derived: Vec<Derived> = connection.query_as(sql).await?;
        Ok(Self(derived.into_iter().map(|derived| (derived.oid, derived)).collect()))
    }

    fn without_domains(&self, mut id: TypeId) -> TypeId {
        for _ in 0..self.0.len() {
            let Some(domain) = self.0.get(&id.oid).filter(|derived| !derived.is_array) else { break };
            id = domain.base;
        }
        id
    }

    pub(super) fn map(&self, id: TypeId, dimensions: i32, is_key: bool) -> (ColumnType, Format) {
        let id = self.without_domains(id);
        let (column_type, format) = match self.0.get(&id.oid) {
            Some(array) if !is_key && dimensions <= 1 => {
                let (element, format) =
                    scalar(self.without_domains(TypeId { oid: array.base.oid, ..id }), false);
                // In a list, JSON's null could not be told from NULL.
                let element = if element == ColumnType::Json { ColumnType::String } else { element };
                (ColumnType::Array(Box::new(element)), Format::Array(Box::new(format)))
            }
            // As in Doris. The job stops at a value that this would round.
            _ if id.oid == NUMERIC && id.modifier < 0 => (decimal(38, 9), Format::Plain),
            _ => scalar(id, is_key),
        };
        (storable(column_type, is_key), format)
    }

    /// Whether a column keeps each value when its type changes so. From `int` to `bigint` it need not, since the
    /// rewrite that this takes would hide a USING.
    pub(super) fn is_widening(&self, old: TypeId, new: TypeId, is_key: bool) -> bool {
        let old = self.without_domains(old);
        let new = self.without_domains(new);
        match (old.oid, new.oid) {
            _ if old == new => true,
            (TEXT | VARCHAR, TEXT | VARCHAR) => {
                new.modifier < 0 || (0..=new.modifier).contains(&old.modifier)
            }
            _ if old.oid == new.oid => holds_all(&self.map(old, 0, is_key).0, &self.map(new, 0, is_key).0),
            _ => false,
        }
    }
}

fn scalar(TypeId { oid, modifier }: TypeId, is_key: bool) -> (ColumnType, Format) {
    let digits = if (0..6).contains(&modifier) { modifier as u8 } else { 6 };
    let column_type = match oid {
        BYTEA => return (ColumnType::String, Format::Bytes),
        TIMESTAMPTZ => return (zoned_time(digits, is_key), Format::Instant { is_key }),
        BOOL => ColumnType::Boolean,
        BIT if modifier == 1 => ColumnType::Boolean,
        INT2 => ColumnType::SmallInt,
        INT4 => ColumnType::Int,
        INT8 => ColumnType::BigInt,
        FLOAT4 => ColumnType::Float,
        FLOAT8 => ColumnType::Double,
        NUMERIC if modifier >= 4 => {
            let precision = (modifier - 4) >> 16;
            // The scale has eleven bits with a sign, and may exceed the precision.
            let scale = (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400;
            decimal((precision - scale.min(0)).max(scale) as u32, scale.max(0) as u32)
        }
        DATE => ColumnType::Date,
        TIMESTAMP => ColumnType::DateTime(Some(digits)),
        JSON | JSONB => ColumnType::Json,
        _ => ColumnType::String,
    };
    (column_type, Format::Plain)
}

impl Format {
    /// A value that our type cannot hold, such as `infinity`, keeps its text, and so the load rejects it.
    #[inline]
    pub(super) fn write(&self, text: &[u8], zone: Zone, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Plain => out.extend_from_slice(text),
            Self::Bytes => write_bytes(text, out).ok_or_else(|| malformed("bytea"))?,
            Self::Instant { is_key } => {
                match text.strip_suffix(b"+00").and_then(|utc| Civil::parse(utc)?.to_micros()) {
                    Some(micros) => spelling::instant(micros, *is_key, zone, out),
                    None => out.extend_from_slice(text),
                }
            }
            Self::Array(element) => match text {
                [b'{', elements @ .., b'}'] if !elements.starts_with(b"{") => {
                    element.write_list(elements, zone, out)?
                }
                _ => out.extend_from_slice(text),
            },
        }
        Ok(())
    }

    pub(super) fn text(&self, text: &[u8], zone: Zone) -> Result<String> {
        let mut out = Vec::new();
        self.write(text, zone, &mut out)?;
        String::from_utf8(out).map_err(|_| malformed("text"))
    }

    /// Turns `a,NULL,"b c"` into `["a",null,"b c"]`.
    fn write_list(&self, elements: &[u8], zone: Zone, out: &mut Vec<u8>) -> Result<()> {
        let mut rest = Cursor(elements);
        let mut unquoted = Vec::new();
        let mut written = Vec::new();
        out.push(b'[');
        while !rest.is_empty() {
            let element = if rest.0.starts_with(b"\"") {
                unquoted.clear();
                rest.byte()?;
                loop {
                    match rest.byte()? {
                        b'"' => break Some(&unquoted[..]),
                        b'\\' => unquoted.push(rest.byte()?),
                        byte => unquoted.push(byte),
                    }
                }
            } else {
                Some(rest.take(memchr::memchr(b',', rest.0).unwrap_or(rest.0.len()))?)
                    .filter(|word| word != b"NULL")
            };
            if let Some(element) = element {
                written.clear();
                self.write(element, zone, &mut written)?;
                spelling::json_string(&written, out);
            } else {
                out.extend_from_slice(b"null");
            }
            if !rest.is_empty() {
                out.push(rest.byte()?);
            }
        }
        out.push(b']');
        Ok(())
    }
}

/// Turns `\x00ff` into Base64, in pieces of whole groups of three bytes.
fn write_bytes(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut buffer = [0; 192];
    for digits in text.strip_prefix(b"\\x")?.chunks(2 * buffer.len()) {
        let bytes = &mut buffer[..digits.len() / 2];
        hex::decode_to_slice(digits, bytes).ok()?;
        spelling::base64(bytes, out);
    }
    Some(())
}
