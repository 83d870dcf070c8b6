//! The value that ADD COLUMN gives to a table's rows. The log has only the statement.

use quayside_types::Zone;
use quayside_types::calendar::tick;

use super::catalog::Field;
use super::charset::Charset;
use super::statement::{Chosen, Statement};
use super::tokens::{Token, Tokens};
use super::types::SourceType;
use super::values::Format;
use crate::cursor::big_endian;
use crate::spelling::{self, Civil, parse_time};

enum Literal {
    Null,
    /// What a NOT NULL column without a default gets: zero, empty, or the first label.
    Implicit,
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    Now,
}

/// `None` unless the value is certain, which it is not if MySQL computes it or might round it.
pub(super) fn earlier_value(
    field: &Field,
    attributes: Tokens,
    statement: &Statement,
    chosen: &Chosen,
) -> Option<Option<String>> {
    let literal = match attributes.after(&["DEFAULT"]) {
        _ if field.is_computed => return None,
        Some(rest) => parse(rest)?,
        None if field.is_nullable => Literal::Null,
        None => Literal::Implicit,
    };
    if matches!(literal, Literal::Null) {
        return Some(None);
    }
    let session_zone = statement.time_zone.and_then(|name| match name {
        b"SYSTEM" => chosen.system_zone,
        _ => Zone::from_bytes(name),
    });
    let format = Format {
        source_type: field.source_type.clone(),
        charset: Charset::Utf8,
        is_key: false,
        zone: chosen.options.zone,
    };
    let mut out = Vec::new();
    match field.source_type {
        SourceType::Date | SourceType::DateTime(_) | SourceType::Timestamp(_) | SourceType::Time(_) => {
            format.write_civil(
                civil(&literal, &field.source_type, statement.started_at, session_zone)?,
                &mut out,
            );
        }
        _ => write(&literal, &format, &mut out)?,
    }
    String::from_utf8(out).ok().map(Some)
}

fn parse(mut tokens: Tokens) -> Option<Literal> {
    // An expression will do if it is no more than a literal.
    let Some(mut expression) = tokens.group() else { return literal(&mut tokens) };
    literal(&mut expression).filter(|literal| expression.is_empty() && !matches!(literal, Literal::Now))
}

fn literal(tokens: &mut Tokens) -> Option<Literal> {
    let sign = if tokens.eat_symbol('-') { "-" } else { "" };
    let is_digits = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let bits = |digits: &str| {
        u64::from_str_radix(digits, 2).ok().map(|value| {
            let length = digits.len().div_ceil(8).min(8);
            Literal::Bytes(value.to_be_bytes()[8 - length..].to_vec())
        })
    };
    tokens.eat_any(&["_utf8mb4", "_utf8mb3", "_utf8", "N"]);
    let (literal, rest) = match tokens.0 {
        [Token::Word(whole), Token::Symbol('.'), Token::Word(fraction), rest @ ..]
            if is_digits(whole) && is_digits(fraction) =>
        {
            (Literal::Number(format!("{sign}{whole}.{fraction}")), rest)
        }
        [Token::Word(whole), rest @ ..] if is_digits(whole) => {
            (Literal::Number(format!("{sign}{whole}")), rest)
        }
        _ if !sign.is_empty() => return None,
        [Token::Text(text), rest @ ..] => (Literal::Text(text.clone()), rest),
        [Token::Word(prefix), Token::Text(digits), rest @ ..] => match prefix.as_str() {
            "x" | "X" => (Literal::Bytes(hex::decode(digits).ok()?), rest),
            "b" | "B" => (bits(digits)?, rest),
            _ => return None,
        },
        [Token::Word(word), rest @ ..] => match word.to_ascii_lowercase().as_str() {
            "null" => (Literal::Null, rest),
            "true" => (Literal::Number("1".into()), rest),
            "false" => (Literal::Number("0".into()), rest),
            "current_timestamp" | "now" | "localtime" | "localtimestamp" => (Literal::Now, rest),
            word => (Literal::Bytes(hex::decode(word.strip_prefix("0x")?).ok()?), rest),
        },
        _ => return None,
    };
    tokens.0 = rest;
    (!matches!(rest, [Token::Text(_) | Token::Symbol('.'), ..])).then_some(literal)
}

fn write(literal: &Literal, format: &Format, out: &mut Vec<u8>) -> Option<()> {
    let number = match literal {
        Literal::Implicit => Some("0".to_owned()),
        Literal::Number(text) | Literal::Text(text) => Some(text.clone()),
        Literal::Bytes(bytes) if bytes.len() <= 8 => Some(big_endian(bytes).to_string()),
        _ => None,
    };
    let text = match literal {
        Literal::Implicit => Some(""),
        Literal::Text(text) => Some(text.as_str()),
        Literal::Number(text) if text.parse::<i64>().is_ok_and(|value| value.to_string() == *text) => {
            Some(text.as_str())
        }
        _ => None,
    };
    let label = |labels: &[String], text: &str| {
        let exact = labels.iter().position(|label| label == text);
        exact.or_else(|| labels.iter().position(|label| label.eq_ignore_ascii_case(text)))
    };
    match (&format.source_type, literal) {
        (SourceType::Boolean | SourceType::Integer { .. }, _) => {
            spelling::integer(number?.parse::<i128>().ok()?, out)
        }
        (SourceType::Year, Literal::Implicit) => out.push(b'0'),
        (SourceType::Year, _) => {
            spelling::integer(number?.parse::<u16>().ok().filter(|&year| year > 1900)?, out)
        }
        (SourceType::Float { is_double, scale }, _) => {
            let number = number?;
            let places = number.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            let value =
                number.parse::<f64>().ok().filter(|_| scale.is_none_or(|scale| places <= scale as usize))?;
            if *is_double { spelling::float(value, out) } else { spelling::float(value as f32, out) }
        }
        (SourceType::Decimal { scale, .. }, _) => {
            let number = number?;
            let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
            let fraction = fraction.trim_end_matches('0');
            let zeros = (*scale as usize)
                .checked_sub(fraction.len())
                .filter(|_| fraction.bytes().all(|byte| byte.is_ascii_digit()))?;
            let whole_value = whole.parse::<i128>().ok()?;
            out.extend((whole.starts_with('-') && whole_value == 0 && !fraction.is_empty()).then_some(b'-'));
            spelling::integer(whole_value, out);
            out.extend((*scale > 0).then_some(b'.'));
            out.extend(fraction.bytes().chain(std::iter::repeat_n(b'0', zeros.min(30))));
        }
        (SourceType::Bit(bits), Literal::Implicit | Literal::Number(_) | Literal::Bytes(_)) => {
            let bytes = number?.parse::<u64>().ok()?.to_be_bytes();
            format.write_bytes(&bytes[8 - bits.div_ceil(8) as usize..], out).ok()?;
        }
        (SourceType::Text { is_fixed: true, .. }, _) => out.extend(text?.trim_end_matches(' ').bytes()),
        (SourceType::Text { .. }, _) => out.extend(text?.bytes()),
        (SourceType::Binary { .. }, Literal::Bytes(bytes)) => format.write_bytes(bytes, out).ok()?,
        (SourceType::Binary { .. }, _) => {
            format.write_bytes(text.filter(|text| text.is_ascii())?.as_bytes(), out).ok()?
        }
        (SourceType::Enum(labels), Literal::Implicit) => out.extend(labels.first()?.bytes()),
        (SourceType::Enum(labels), Literal::Text(text)) => out.extend(labels[label(labels, text)?].bytes()),
        (SourceType::Set(labels), Literal::Implicit | Literal::Text(_)) => {
            let members = text?.split_terminator(',').map(|member| label(labels, member));
            let members = members.collect::<Option<std::collections::BTreeSet<_>>>()?;
            out.extend(
                members.iter().map(|&index| labels[index].as_str()).collect::<Vec<_>>().join(",").bytes(),
            );
        }
        (SourceType::Json, Literal::Implicit) => out.extend(b"null"),
        (SourceType::Json, Literal::Text(text)) if text == "{}" || text == "[]" => out.extend(text.bytes()),
        _ => return None,
    }
    Some(())
}

/// A TIMESTAMP comes in UTC.
fn civil(literal: &Literal, source_type: &SourceType, now: i64, session_zone: Option<Zone>) -> Option<Civil> {
    let step = match source_type {
        SourceType::DateTime(digits) | SourceType::Timestamp(digits) | SourceType::Time(digits) => {
            tick(*digits)
        }
        _ => 1,
    };
    let civil = match (literal, source_type) {
        (Literal::Implicit, _) => Civil::default(),
        (Literal::Now, SourceType::Timestamp(_)) => Civil::of_micros(now - now % step),
        (Literal::Now, SourceType::DateTime(_)) => Civil::of_micros(session_zone?.to_local(now - now % step)),
        (Literal::Text(text), SourceType::Time(_)) => {
            let (time, micros) = parse_time(text.as_bytes())?;
            Civil { time, micros, ..Civil::default() }
        }
        (Literal::Text(text), SourceType::Timestamp(_)) => {
            Civil::of_micros(session_zone?.to_instant(Civil::parse(text.as_bytes())?.to_micros()?))
        }
        (Literal::Text(text), _) => Civil::parse(text.as_bytes())?,
        _ => return None,
    };
    (i64::from(civil.micros) % step == 0).then_some(civil)
}
