//! Prints the log's binary JSON as the server does, so that a document reads the same from the copy.

use std::io::Write;

use quayside_types::Result;

use super::table_map::code;
use super::values::{unpack_datetime, unpack_time, write_decimal};
use crate::cursor::Cursor;
use crate::errors::malformed;
use crate::spelling;

/// The server's own limit is 100.
const MAX_DEPTH: usize = 128;
/// The length of the lines that the server breaks Base64 into.
const BASE64_LINE: usize = 76;

pub(super) fn write(document: &[u8], out: &mut Vec<u8>) -> Result<()> {
    // Parts that point at the same bytes could otherwise print without end.
    let limit = out.len() + 64 + 16 * document.len();
    match document.split_first() {
        Some((&kind, value)) => Printer { out, limit }.value(kind, Cursor(value), 0),
        None => Ok(out.write_all(b"null")?),
    }
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    limit: usize,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, mut data: Cursor, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH || self.out.len() > self.limit {
            return Err(malformed("JSON document"));
        }
        let out = &mut *self.out;
        match kind {
            0..=3 => self.container(kind, data.0, depth)?,
            4 => out.extend_from_slice(match data.byte()? {
                0 => b"null",
                1 => b"true",
                _ => b"false",
            }),
            5 => spelling::integer(data.little_endian(2)? as i16, out),
            6 => spelling::integer(data.little_endian(2)?, out),
            7 => spelling::integer(data.little_endian(4)? as i32, out),
            8 => spelling::integer(data.little_endian(4)?, out),
            9 => spelling::integer(data.little_endian(8)? as i64, out),
            10 => spelling::integer(data.little_endian(8)?, out),
            11 => double(f64::from_bits(data.little_endian(8)?), out),
            12 => spelling::json_string(sized(&mut data)?, out),
            15 => opaque(data.byte()?, Cursor(sized(&mut data)?), out)?,
            _ => return Err(malformed("JSON document")),
        }
        Ok(())
    }

    /// A count and a size, an entry for each key, an entry for each value, and then what the entries point at.
    fn container(&mut self, kind: u8, data: &[u8], depth: usize) -> Result<()> {
        let is_object = kind < 2;
        let width = if kind & 1 == 0 { 2 } else { 4 };
        let at =
            |offset: u64| data.get(offset as usize..).map(Cursor).ok_or_else(|| malformed("JSON document"));
        let mut entries = Cursor(data);
        let count = entries.little_endian(width)? as usize;
        entries.take(width)?;
        let mut keys = Cursor(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            if is_object {
                let key = at(keys.little_endian(width)?)?.take(keys.little_endian(2)? as usize)?;
                spelling::json_string(key, self.out);
                self.out.extend_from_slice(b": ");
            }
            let kind = entries.byte()?;
            let mut entry = Cursor(entries.take(width)?);
            let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            self.value(kind, if is_inline { entry } else { at(entry.little_endian(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}

/// Bytes after their length, which has seven bits in a byte.
fn sized<'a>(data: &mut Cursor<'a>) -> Result<&'a [u8]> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = data.byte()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            break;
        }
    }
    data.take(length)
}

fn double(value: f64, out: &mut Vec<u8>) {
    let size = value.abs();
    let is_whole = value.fract() == 0.0;
    _ = if size != 0.0 && size < 1e-15 || size >= 1e15 && is_whole {
        write!(out, "{value:e}")
    } else {
        write!(out, "{value}{}", if is_whole { ".0" } else { "" })
    };
}

/// A value of one of SQL's types.
fn opaque(column_type: u8, mut data: Cursor, out: &mut Vec<u8>) -> Result<()> {
    if column_type == code::DECIMAL {
        let precision = data.byte()?.into();
        let scale = data.byte()?.into();
        return write_decimal(data.0, precision, scale, out);
    }
    out.push(b'"');
    match column_type {
        code::DATE => unpack_datetime(data.little_endian(8)?).write_date(out),
        code::OLD_DATETIME | code::OLD_TIMESTAMP => {
            let civil = unpack_datetime(data.little_endian(8)?);
            civil.write_date(out);
            out.push(b' ');
            civil.write_time(6, out);
        }
        code::OLD_TIME => {
            let packed = data.little_endian(8)? as i64;
            out.extend((packed < 0).then_some(b'-'));
            unpack_time(packed.unsigned_abs()).write_time(6, out);
        }
        _ => {
            write!(out, "base64:type{column_type}:")?;
            for (index, line) in data.0.chunks(BASE64_LINE / 4 * 3).enumerate() {
                if index > 0 {
                    out.extend_from_slice(br"\n");
                }
                spelling::base64(line, out);
            }
        }
    }
    out.push(b'"');
    Ok(())
}
