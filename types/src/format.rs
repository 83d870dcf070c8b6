//! Values to text, as Doris prints them. Parsing the text gives the value back, sketches aside.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::datatypes::{
    Date32Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, TimestampMicrosecondType,
};
use chrono::{Datelike, Timelike};

use crate::calendar::{self, DAY, SECOND};
use crate::convert::exact_values;
use crate::{ColumnType, Result, Zone, address, bail, duration, json, variant};

type WriteValue<'a> = Box<dyn Fn(usize, &mut String) + Send + Sync + 'a>;

/// Prints the rows of one array, which must have the Arrow type of its [`ColumnType`].
pub struct Formatter<'a> {
    /// `None` when every row prints as NULL.
    array: Option<&'a ArrayRef>,
    write_value: WriteValue<'a>,
    quoted_when_nested: bool,
    /// The documents of a VARIANT, which are how it looks inside another value.
    documents: Option<StringArray>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Result,
    /// A cast to text leaves out the names of a struct's members.
    Cast,
    Json,
}

impl<'a> Formatter<'a> {
    pub fn new(array: &'a ArrayRef, of: &ColumnType) -> Result<Self> {
        Self::in_zone(array, of, Zone::UTC)
    }

    /// A TIMESTAMPTZ prints as the time in `zone`.
    pub fn in_zone(array: &'a ArrayRef, of: &ColumnType, zone: Zone) -> Result<Self> {
        Self::with_style(array, of, Style::Result, zone)
    }

    /// A formatter whose [`Self::write_nested`] gives compact JSON.
    pub fn json(array: &'a ArrayRef, of: &ColumnType) -> Result<Self> {
        Self::with_style(array, of, Style::Json, Zone::UTC)
    }

    pub(crate) fn with_style(array: &'a ArrayRef, of: &ColumnType, style: Style, zone: Zone) -> Result<Self> {
        let as_json = style == Style::Json;
        if *array.data_type() != of.arrow() {
            bail!(Internal, "cannot print {} as {of}", array.data_type());
        }
        let comma = if as_json { "," } else { ", " };
        let documents = (*of == ColumnType::Variant).then(|| variant::documents(array)).transpose()?;
        let write_value: WriteValue = match of {
            _ if let Some(documents) = documents.clone() => {
                Box::new(move |row, out| variant::write(documents.value(row), out))
            }
            ColumnType::Boolean if as_json => Box::new(|row, out| {
                out.push_str(if array.as_boolean().value(row) { "true" } else { "false" })
            }),
            _ if let Some((_, scale)) = of.digits() => {
                let values = exact_values(array)?;
                Box::new(move |row, out| write_decimal(values.value(row), scale, out))
            }
            ColumnType::Float => {
                Box::new(|row, out| write_float(array.as_primitive::<Float32Type>().value(row), 7, out))
            }
            ColumnType::Double => {
                Box::new(|row, out| write_float(array.as_primitive::<Float64Type>().value(row), 16, out))
            }
            ColumnType::Date => {
                Box::new(|row, out| write_date(array.as_primitive::<Date32Type>().value(row), out))
            }
            &ColumnType::DateTime(digits) => Box::new(move |row, out| {
                write_datetime(array.as_primitive::<TimestampMicrosecondType>().value(row), digits, out);
            }),
            &ColumnType::WideDecimal(_, scale) => Box::new(move |row, out| {
                let value = array.as_primitive::<Decimal256Type>().value(row);
                write_scaled(value.is_negative(), &value.wrapping_abs().to_string(), scale, out);
            }),
            &ColumnType::Time(digits) => Box::new(move |row, out| {
                duration::write(array.as_primitive::<DurationMicrosecondType>().value(row), digits, out);
            }),
            &ColumnType::TimestampTz(digits) => Box::new(move |row, out| {
                let instant = array.as_primitive::<TimestampMicrosecondType>().value(row);
                // An offset is written in whole minutes, which the local mean times of long ago are not.
                let offset = Zone::Fixed((zone.offset_at(instant) / SECOND / 60 * 60) as i32);
                write_datetime(offset.to_local(instant), digits, out);
                append(out, format_args!(" {offset}"));
            }),
            ColumnType::Ipv4 | ColumnType::Ipv6 => {
                Box::new(|row, out| address::write(array.as_fixed_size_binary().value(row), out))
            }
            ColumnType::Varbinary => Box::new(|row, out| {
                out.push_str("0x");
                array
                    .as_binary_view()
                    .value(row)
                    .iter()
                    .for_each(|byte| append(out, format_args!("{byte:02X}")));
            }),
            ColumnType::Array(element) => {
                let list = array.as_list::<i32>();
                let elements = Self::with_style(list.values(), element, style, zone)?;
                Box::new(move |row, out| {
                    let items = list.offsets()[row] as usize..list.offsets()[row + 1] as usize;
                    write_list(['[', ']'], comma, items, out, |item, out| elements.write_nested(item, out));
                })
            }
            ColumnType::Map(key, value) => {
                let map = array.as_map();
                let mut keys = Self::with_style(crate::map::keys(array, key), key.plain_key(), style, zone)?;
                if as_json {
                    keys.quoted_when_nested = true;
                    keys.documents = None;
                }
                let values = Self::with_style(map.values(), value, style, zone)?;
                Box::new(move |row, out| {
                    let items = map.offsets()[row] as usize..map.offsets()[row + 1] as usize;
                    write_list(['{', '}'], comma, items, out, |item, out| {
                        if as_json && keys.array.is_none_or(|keys| keys.is_null(item)) {
                            out.push_str("\"null\"");
                        } else {
                            keys.write_nested(item, out);
                        }
                        out.push(':');
                        values.write_nested(item, out);
                    });
                })
            }
            ColumnType::Struct(members) => {
                let members = (members.iter().zip(array.as_struct().columns()))
                    .map(|((name, member), values)| {
                        Ok((name.clone(), Self::with_style(values, member, style, zone)?))
                    })
                    .collect::<Result<Vec<_>>>()?;
                Box::new(move |row, out| {
                    write_list(['{', '}'], comma, members.iter(), out, |(name, values), out| {
                        if style != Style::Cast {
                            json::write_string(name, out);
                            out.push(':');
                        }
                        values.write_nested(row, out);
                    });
                })
            }
            _ => Box::new(|row, out| out.push_str(array.as_string::<i32>().value(row))),
        };
        Ok(Self {
            array: (*of != ColumnType::Null && !of.is_sketch()).then_some(array),
            write_value,
            quoted_when_nested: of.is_text() || of.is_quoted() || *of == ColumnType::Varbinary,
            documents,
        })
    }

    /// Appends the value and returns true, or returns false for NULL.
    pub fn write(&self, row: usize, out: &mut String) -> bool {
        let present = self.array.is_some_and(|array| array.is_valid(row));
        if present {
            (self.write_value)(row, out);
        }
        present
    }

    pub fn text(&self, row: usize) -> Option<String> {
        let mut text = String::new();
        self.write(row, &mut text).then_some(text)
    }

    /// Appends the value as it looks inside another: text in quotes, NULL as `null`.
    pub fn write_nested(&self, row: usize, out: &mut String) {
        let start = out.len();
        if let Some(documents) = self.documents.as_ref().filter(|documents| documents.is_valid(row)) {
            out.push_str(documents.value(row));
        } else if !self.write(row, out) {
            out.push_str("null");
        } else if self.quoted_when_nested {
            let text = out.split_off(start);
            json::write_string(&text, out);
        }
    }
}

fn write_list<T>(
    [open, close]: [char; 2],
    comma: &str,
    items: impl Iterator<Item = T>,
    out: &mut String,
    write_item: impl Fn(T, &mut String),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push_str(comma);
        }
        write_item(item, out);
    }
    out.push(close);
}

fn append(out: &mut String, text: std::fmt::Arguments) {
    out.write_fmt(text).expect("writing to a String cannot fail");
}

pub fn write_decimal(unscaled: i128, scale: u8, out: &mut String) {
    write_scaled(unscaled < 0, &unscaled.unsigned_abs(), scale, out);
}

fn write_scaled(is_negative: bool, size: &impl std::fmt::Display, scale: u8, out: &mut String) {
    let width = usize::from(scale) + 1;
    append(out, format_args!("{}{size:0>width$}", if is_negative { "-" } else { "" }));
    if scale > 0 {
        out.insert(out.len() - usize::from(scale), '.');
    }
}

/// The fewest digits that read back as the same value, with an exponent where `%g` would use one.
pub fn write_float<T: Into<f64> + Copy + ryu::Float + std::fmt::LowerExp>(
    value: T,
    digits: i32,
    out: &mut String,
) {
    let size = value.into().abs();
    if size.is_infinite() {
        out.push_str(if value.into() < 0.0 { "-Infinity" } else { "Infinity" });
    } else if size != 0.0 && (size < 0.999_999e-4 || size >= 10_f64.powi(digits)) {
        let text = format!("{value:e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        append(out, format_args!("{mantissa}e{:+03}", exponent.parse::<i32>().unwrap_or(0)));
    } else {
        // Unlike the standard library, Ryu breaks a tie towards the even digit, as Doris does.
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format(value);
        out.push_str(text.strip_suffix(".0").unwrap_or(text));
    }
}

pub fn write_date(days: i32, out: &mut String) {
    let date = calendar::civil(i64::from(days).saturating_mul(DAY));
    append(out, format_args!("{:04}-{:02}-{:02}", date.year(), date.month(), date.day()));
}

pub fn write_datetime(micros: i64, digits: Option<u8>, out: &mut String) {
    write_date(calendar::date_of(micros), out);
    let time = calendar::civil(micros);
    append(out, format_args!(" {:02}:{:02}:{:02}", time.hour(), time.minute(), time.second()));
    write_fraction(micros.rem_euclid(SECOND), digits, out);
}

pub(crate) fn write_fraction(fraction: i64, digits: Option<u8>, out: &mut String) {
    let digits = digits.unwrap_or(if fraction == 0 { 0 } else { 6 });
    if digits > 0 {
        append(
            out,
            format_args!(".{:0width$}", fraction / calendar::tick(digits), width = usize::from(digits)),
        );
    }
}

pub fn datetime(micros: i64, digits: u8) -> String {
    let mut text = String::new();
    write_datetime(micros, Some(digits), &mut text);
    text
}
